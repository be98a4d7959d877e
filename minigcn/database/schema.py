"""The keys and the time of each table, and the TOML file that states them."""

import json
import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from string.templatelib import Template
from typing import Any, NamedTuple, Self

from minigcn.columns.column import Column, normalize_column_name
from minigcn.columns.time_column import TimeColumn
from minigcn.errors import InputError, Option
from minigcn.tables.table import Table

ROWS = "rows"  # the name of the table to predict for, in a schema file and in a model

type Names = tuple[str, ...]
type SchemaSections = dict[str, dict[str, Any]]  # the sections of a schema file


class ForeignKey(NamedTuple):
    """`columns` refer to the columns `targets` of `table`."""

    columns: Names
    table: str
    targets: Names
    is_cyclic: bool = False  # whether it closes a cycle, as customers.last_order_id does


class DateColumn(NamedTuple):
    """A column of times. If it `is_daily`, a date with no hour stands for the end of its day."""

    parser: TimeColumn
    is_daily: bool = False
    is_known_in_advance: bool = False

    def to_json(self) -> dict[str, Any]:
        flags = {"daily": self.is_daily, "in_advance": self.is_known_in_advance}
        return self.parser.to_json() | flags

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(TimeColumn.from_json(data), bool(data["daily"]), bool(data["in_advance"]))


@dataclass
class Layout:
    """One table's keys, by their columns' joined names, and its time.

    A table with no `time` that refers to tables with one takes the latest of those. Its `time_key`
    is the key that usually gives that, so a row in which it is blank has no time.
    A table that `is_implied` is not in the database, and all its rows are unlisted.
    """

    primary_key: Names = ()
    keys: dict[str, ForeignKey] = field(default_factory=dict)
    time: DateColumn | None = None
    time_key: str | None = None
    is_implied: bool = False

    def to_json(self) -> dict[str, Any]:
        keys = [[list(k.columns), k.table, list(k.targets), k[3]] for k in self.keys.values()]
        times = {"time": self.time and self.time.to_json(), "time_key": self.time_key}
        names = {"primary_key": list(self.primary_key), "foreign_keys": keys}
        return names | times | {"implied": self.is_implied}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        keys = {
            ", ".join(columns): ForeignKey(tuple(columns), table, tuple(targets), is_cyclic)
            for columns, table, targets, is_cyclic in data["foreign_keys"]
        }
        time = data["time"] and DateColumn.from_json(data["time"])
        return cls(tuple(data["primary_key"]), keys, time, data["time_key"], data["implied"])


def read_schema(schema: Any) -> SchemaSections:
    """`schema` is None, the path of a TOML file, or its content as a dict."""
    source = "schema" if schema is None or isinstance(schema, Mapping) else schema
    if source is schema:
        try:
            schema = tomllib.loads(Path(schema).read_text("utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeError) as error:
            raise ValueError(f"{source} is not valid TOML: {error}.") from None

    def are_names(value: Any) -> bool:
        return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)

    def is_name(value: Any) -> bool:
        return value is False or isinstance(value, str)

    for table, section in (schema or {}).items():
        if not isinstance(section, Mapping):
            raise ValueError(f"{source}: {table!r} is in no section. Put [TABLE] above it.")
        for name, value in section.items():
            is_valid = {
                "primary_key": is_name(value) or are_names(value),
                "time": is_name(value),
                "foreign_keys": isinstance(value, Mapping) and all(map(is_name, value.values())),
            }
            if not is_valid.get(name):
                raise ValueError(
                    f"{source}, [{table}]: {name} = {value!r} is not valid. A section takes "
                    'primary_key = "COLUMN", time = "COLUMN" and '
                    'foreign_keys.COLUMN = "TABLE", with false for none.'
                )
    return {table: dict(section) for table, section in (schema or {}).items()}


def check_schema(sections: SchemaSections, layouts: dict[str, Layout]) -> None:
    """A model stores its keys and times, so a schema file can only repeat them."""

    def normalize(names: Any) -> list[str]:
        names = names.split(",") if isinstance(names, str) else names or ()
        return list(map(normalize_column_name, names))

    for table, section in sections.items():
        layout = layouts[require_table(layouts, table)]
        fitted = {
            "primary_key": layout.primary_key,
            "time": layout.time and layout.time.parser.name,
        }
        parents = {str(normalize(key.columns)): key.table for key in layout.keys.values()}
        pairs = [(name, section[name], fitted[name]) for name in fitted if name in section]
        for name, parent in section.get("foreign_keys", {}).items():
            pairs.append((name, parent, parents.get(str(normalize(name)))))
        for name, stated, actual in pairs:
            if normalize(stated) != normalize(actual):
                raise InputError(
                    t"Under [{table}], the schema has {stated!r} for {name}, but the model was "
                    t"fitted with {actual or False!r}. Omit {Option('schema')}, or fit again."
                )


def format_advice(table: str, name: str, *values: Any) -> Template:
    """Return the sentence that shows the line to add to a schema file, for each of `values`."""

    def format_key(key: str) -> str:
        return (
            key if re.fullmatch(r"[\w-]+", key, re.ASCII) else json.dumps(key, ensure_ascii=False)
        )

    def format_line(key: str, value: Any) -> str:
        if not isinstance(value, dict):
            return f"`{key} = {json.dumps(value, ensure_ascii=False)}`"
        ((column, parent),) = value.items()  # a dotted key, since a section can take several
        return format_line(f"{key}.{format_key(column)}", parent)

    lines = " or ".join(format_line(name, value) for value in values)
    return t"In the file of {Option('schema')}, under [{format_key(table)}], add {lines}."


def get_columns(table: Table, names: Names, advice: Template | str = "") -> list[Column]:
    advice = advice or "The model needs it: add it."
    return [table.get_column(table.require_column(name, advice)) for name in names]


def find_table(tables: Collection[str], name: str) -> str | None:
    """Return the one of `tables` that equals `name`, in any letter case, as in SQL."""
    matches = (other for other in tables if other.casefold() == name.casefold())
    return name if name in tables else next(matches, None)


def require_table(tables: Collection[str], name: str) -> str:
    if found := find_table(tables, name):
        return found
    raise InputError(
        t"The file of {Option('schema')} names the table {name!r}, but the database has only "
        t"{', '.join(sorted(set(tables) - {ROWS}))}. Correct the name."
    )
