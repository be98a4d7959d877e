"""Finding the keys of a database, and the row that each value of a key refers to."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from minigcn.columns.column import Array, Column, is_id_name, to_snake_case
from minigcn.columns.parsing import MISSING_STRINGS, find_ids
from minigcn.columns.time_column import holds_dates
from minigcn.database.schema import (
    ROWS,
    ForeignKey,
    Layout,
    Names,
    SchemaSections,
    find_table,
    format_advice,
    get_columns,
    require_table,
)
from minigcn.database.sources import SqliteTable
from minigcn.errors import InputError, Option
from minigcn.tables.table import Table

BLANK, UNMATCHED = -1, -2  # in place of a row's index
MIN_UNIQUE_FRACTION = 0.95
_STATED_NAME_ADVICE = t"Correct its name in the file of {Option('schema')}."


class KeyIndex:
    """The rows of a table by the values of its unique `columns`."""

    def __init__(self, table_name: str, columns: list[Column]) -> None:
        self._column = column = join_columns(columns)
        self._rows = np.flatnonzero(~column.missing)
        if column.values.dtype.kind == "i":
            self._rows = self._rows[np.argsort(column.values[self._rows], kind="stable")]
            self._sorted = column.values[self._rows]
            duplicates = self._rows[1:][self._sorted[1:] == self._sorted[:-1]]
        else:
            duplicates = column.look_up(self._row_of)[self._rows]
            duplicates = duplicates[duplicates != self._rows]
        if len(duplicates):
            advice = format_advice(table_name, "primary_key", False)
            raise column.make_error(
                row := int(duplicates.min()),
                t"the primary key {column.take(np.array([row])).strings[0]!r} is a duplicate "
                t"({len(duplicates):,} rows affected). Remove those, or set primary_key to "
                t"another column, a list of columns, or false. {advice}",
            )

    @cached_property
    def _row_of(self) -> dict[str, int]:
        return dict(zip(self._column.strings, range(len(self._column)), strict=True))

    def find_rows(self, columns: list[Column]) -> Array:
        """Return the row that each value of `columns` names, or else BLANK or UNMATCHED."""
        column, rows = join_columns(columns), np.full(len(columns[0]), UNMATCHED, np.int32)
        if not column.values.dtype.kind == self._column.values.dtype.kind == "i":
            cells = column.unique_strings
            row_of = {
                cell: row
                if row >= 0
                else BLANK
                if cell.casefold() in MISSING_STRINGS
                else UNMATCHED
                for cell, row in zip(cells, find_ids(self._row_of, cells), strict=True)
            }
            rows = column.look_up(row_of, np.int32)
        elif len(self._rows):
            indices = np.searchsorted(self._sorted[:-1], column.values)
            np.copyto(rows, self._rows[indices], where=self._sorted[indices] == column.values)
        rows[column.missing] = BLANK
        return rows


def join_columns(columns: list[Column]) -> Column:
    """Return a key as one column. As in SQL, a composite key is blank if any part is."""
    for column in columns:
        column.check_exact_ids()
    if len(columns) == 1:
        return columns[0]
    parts = [column.map_strings(_format_key_part).tolist() for column in columns]
    joined = [", ".join(cells) if all(cells) else "" for cells in zip(*parts, strict=True)]
    return replace(columns[0].with_strings(joined), name=", ".join(c.name for c in columns))


def _format_key_part(cell: str) -> str:
    return cell and (repr(cell) if "," in cell else remove_fraction(cell))


def remove_fraction(cell: str) -> str:
    """pandas writes the id 3 as 3.0 in a column with blanks."""
    return cell[:-2] if cell.endswith(".0") and cell[:-2].isdecimal() else cell


def find_keys(
    tables: dict[str, Table], sections: SchemaSections, is_excluded: Callable[[str, str], bool]
) -> dict[str, Layout]:
    """A schema file overrides SQLite's declarations, and those override the columns' names.

    `is_excluded` takes the names of a table and of a column that may be no key, such as the label.
    """
    layouts, candidate_keys = _find_primary_keys(tables, sections)

    def add_key(name: str, columns: Names, parent: str, targets: Names = ()) -> None:
        if not (targets or layouts[parent].primary_key):
            layouts[parent].primary_key = candidate_keys.get(parent, ())
        if len(targets := targets or layouts[parent].primary_key) != len(columns):
            advice = format_advice(
                parent, "primary_key", list(columns) if columns[1:] else "COLUMN"
            )
            raise InputError(
                t"{tables[name].name}: {', '.join(columns)!r} refers to {parent}, which has no "
                t"primary key of {len(columns)} column{'s' * (len(columns) > 1)}. {advice}"
            )
        columns = _resolve_names(tables[name], columns)
        key = ForeignKey(columns, parent, _resolve_names(tables[parent], targets))
        if not any((name, column) in excluded for column in columns):
            layouts[name].keys[", ".join(columns)] = key

    excluded = {(n, c) for n, table in tables.items() for c in table.names if is_excluded(n, c)}
    resolved = set(excluded)  # the columns that are not matched by name
    for name, table in tables.items():
        for columns, parent, targets in getattr(table, "foreign_keys", ()):
            if found := find_table(tables, parent):
                add_key(name, columns, found, targets)
        for joined, parent in sections.get(name, {}).get("foreign_keys", {}).items():
            parts = [joined] if table.find_column(joined) is not None else joined.split(",")
            columns = _resolve_names(table, tuple(parts))
            layouts[name].keys.pop(", ".join(columns), None)
            if parent:
                add_key(name, columns, require_table(tables.keys() - {ROWS}, parent))
            resolved |= {(name, column) for column in columns}
        resolved |= {(name, c) for key in layouts[name].keys.values() for c in key.columns}

    declared = [k for name in tables for k in layouts[name].keys.values() if k.table != name]
    unique_keys = {
        name: layouts[name].primary_key or candidate_keys.get(name, ()) for name in tables
    }
    unique_keys = {
        n: key for n, key in unique_keys.items() if ", ".join(key) not in layouts[n].keys
    }
    for name, table in tables.items():
        aliases = [] if layouts[name].keys and name != ROWS else declared
        for column in sorted(table.names, key=lambda column: _fold_name(column) == "id"):
            # Beside another key, the id of ROWS is the row's own.
            if (name, column) in resolved or (_fold_name(column) == "id" and layouts[name].keys):
                continue
            if len(matches := _match_column(name, column, unique_keys, aliases)) > 1:
                others = [parent for parent in matches if parent != name]
                options = ({column: parent} for parent in [*others, False])
                own_role = f", or be the primary key of {name}" * (name in matches)
                raise InputError(
                    t"{table.name}: the key {column!r} is ambiguous, since it could refer to "
                    t"{' or '.join(others)}{own_role}. "
                    t"{format_advice(name, 'foreign_keys', *options)}"
                )
            for parent, targets in matches.items():
                add_key(name, (column,), parent, targets)
    for name, table in tables.items():
        for parent, key in unique_keys.items():
            # A table that only links two others is not what their ids refer to elsewhere.
            is_entity = name == ROWS or not set(key) <= layouts[parent].keys.keys()
            if len(key) > 1 and is_entity and None not in map(table.find_column, key):
                columns = _resolve_names(table, key)
                is_own = set(columns) == set(layouts[name].primary_key)
                if not is_own and not all((name, column) in resolved for column in columns):
                    add_key(name, columns, parent)
        resolved |= {(name, c) for key in layouts[name].keys.values() for c in key.columns}
    for column in (c for c in tables[ROWS].names if is_id_name(c) and (ROWS, c) not in resolved):
        owners = {
            name: table.names[index]
            for name, table in tables.items()
            if (index := table.find_column(column)) is not None
            and (name, table.names[index]) not in resolved
        }
        if len(owners) > 1 and _fold_name(column) != "id" and column not in tables:
            layouts[column] = Layout((column,), is_implied=True)  # such as user_id, with no users
            for name, own in owners.items():
                layouts[name].keys[own] = ForeignKey((own,), column, (column,))
    _break_cycles(tables, layouts)
    return layouts


def _break_cycles(tables: dict[str, Table], layouts: dict[str, Layout]) -> None:
    """Set `is_cyclic` on one key of each cycle: the one with the fewest repeated values.

    A customer has many orders and one last order, so that key is customers.last_order_id.
    """

    def is_in_cycle(table: str, key: str) -> bool:
        return table in _find_ancestors(layouts, layouts[table].keys[key].table)

    def measure_key(table: str, key: str) -> float:
        column = join_columns(get_columns(tables[table], layouts[table].keys[key].columns))
        return _measure_uniqueness(column.take(np.flatnonzero(~column.missing)))

    keys = [(table, key) for table in layouts for key in layouts[table].keys]
    for table, key in sorted((k for k in keys if is_in_cycle(*k)), key=lambda k: -measure_key(*k)):
        if is_in_cycle(table, key):
            layouts[table].keys[key] = layouts[table].keys[key]._replace(is_cyclic=True)


def find_references(table: Table, parent: str) -> list[str]:
    """Return the columns of `table` that are declared to refer to `parent`, or named after it."""
    declared = (
        key
        for key in getattr(table, "foreign_keys", ())
        if _fold_name(key[1]) == _fold_name(parent)
    )
    named = [name for name in table.names if _is_named_after(name, parent)]
    return [", ".join(key[0]) for key in declared] or named


def _match_column(
    table: str, column: str, unique_keys: dict[str, Names], declared: list[ForeignKey]
) -> dict[str, Names]:
    """Return the tables that the name `column` refers to, by the first rule that finds any."""
    folded, words = _fold_name(column), to_snake_case(column).split("_")
    keys = {name: key for name, key in unique_keys.items() if len(key) == 1}
    is_own = keys.get(table) == (column,)
    if is_own and (folded == "id" or _is_named_after(column, table)):
        return {}

    def find_named(name: str) -> list[str]:
        """Such as customer_id, for customers.id."""
        return [
            parent
            for parent, (key,) in keys.items()
            if _is_named_after(name, parent) and _fold_name(key) in ("id", _fold_name(name))
        ]

    equal = [parent for parent, (key,) in keys.items() if _fold_name(key) == folded]
    equal = equal if folded != "id" or table == ROWS else []
    if is_own:  # two tables with the same unique id are linked, but in which direction?
        equal = equal if len(equal) > 1 and is_id_name(column) else []
        equal = [] if any(key.table == table for key in declared) else equal
    suffixed = (find_named("_".join(words[start:])) for start in range(1, len(words) - 1))
    for parents in find_named(column), equal, *suffixed:
        if parents:
            return dict.fromkeys(parents, ())
    aliases = (key for key in declared if list(map(_fold_name, key.columns)) == [folded])
    return {} if is_own or folded == "id" else {key.table: key.targets for key in aliases}


def _fold_name(name: str) -> str:
    return to_snake_case(name).replace("_", "")


def _is_named_after(column: str, table: str) -> bool:
    """Whether `column` is the singular or the plural of `table`, followed by "id"."""
    name = _fold_name(table)
    stems = name, name.removesuffix("s"), name.removesuffix("es"), re.sub("ies$", "y", name)
    return _fold_name(column) in (f"{stem}id" for stem in stems)


def _find_primary_keys(
    tables: dict[str, Table], sections: SchemaSections
) -> tuple[dict[str, Layout], dict[str, Names]]:
    """Also return each other table's first column, if it can be a key that others refer to.

    One with a few duplicates counts, so that they are reported, unless another table's has none.
    """
    layouts, firsts = {name: Layout() for name in tables}, dict[str, tuple[str, float]]()
    for name, table in tables.items():
        if (stated := sections.get(name, {}).get("primary_key")) is not None:
            stated = [stated] if isinstance(stated, str) else stated or ()
            layouts[name].primary_key = _resolve_names(table, tuple(stated))
        elif isinstance(table, SqliteTable) and table.primary_key:
            layouts[name].primary_key = table.primary_key
        elif name != ROWS:
            if named := [
                c for c in table.names if _is_named_after(c, name) or _fold_name(c) == "id"
            ]:
                layouts[name].primary_key = (min(named, key=len),)
            elif _can_hold_ids(first := table.get_column(table.get_named_indices()[0])):
                firsts[name] = first.name, _measure_uniqueness(first)
    unique = {_fold_name(c) for layout in layouts.values() for c in layout.primary_key}
    unique |= {_fold_name(column) for column, fraction in firsts.values() if fraction == 1}
    return layouts, {
        name: (column,)
        for name, (column, fraction) in firsts.items()
        if fraction == 1 or (fraction >= MIN_UNIQUE_FRACTION and _fold_name(column) not in unique)
    }


def _can_hold_ids(column: Column) -> bool:
    is_complete = len(column) > 0 and not column.missing.any()
    return is_complete and column.values.dtype.kind in "iuO" and not holds_dates(column)


def _measure_uniqueness(column: Column) -> float:
    """Return the fraction of distinct values, which is 1 for an empty column."""
    is_text = column.values.dtype == object
    distinct = column.unique_strings if is_text else np.unique_values(column.values)
    return len(distinct) / len(column) if len(column) else 1


def _resolve_names(table: Table, names: Names) -> Names:
    return tuple(column.name for column in get_columns(table, names, _STATED_NAME_ADVICE))


def _find_ancestors(layouts: dict[str, Layout], table: str) -> set[str]:
    """Return `table` and all tables that its keys lead to, except through cyclic keys."""
    found, pending = {table}, [table]
    while pending:
        keys = layouts[pending.pop()].keys.values()
        parents = {key.table for key in keys if not key.is_cyclic} - found
        found, pending = found | parents, pending + list(parents)
    return found
