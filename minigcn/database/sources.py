"""The tables of a SQLite file, of a directory, or of a dict."""

import re
import sqlite3
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from types import NoneType
from typing import Any

import numpy as np

from minigcn.columns.column import Array, Column, format_value
from minigcn.errors import InputError, Option
from minigcn.progress import track_progress
from minigcn.tables.header_detection import open_with_header
from minigcn.tables.sources import ARROW_MODULES, is_path, load_source
from minigcn.tables.table import Table

TABLE_SUFFIXES = ".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm", *ARROW_MODULES
DOCUMENT_NAMES = "readme.txt", "license.txt", "licence.txt"
BLOCK_SIZE = 1 << 14  # rows of SQLite that are held as Python objects at once


class SqliteTable(Table):
    """A table with its declared keys. A foreign key is its columns, its table and their columns."""

    def __init__(self, connection: sqlite3.Connection, path: Path, name: str) -> None:
        super().__init__(f"{path}, table {name}")

        def query(statement: str) -> list[Any]:
            return connection.execute(statement, [name]).fetchall()

        columns = query("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk")
        self.primary_key = tuple(column for (column,) in columns)
        references: dict[int, list[Any]] = {}
        for key, *row in query(
            'SELECT id, "from", "table", "to" FROM pragma_foreign_key_list(?) ORDER BY id, seq'
        ):
            references.setdefault(key, []).append(row)
        self.foreign_keys = [
            (own, tables[0], targets if all(targets) else ())
            for own, tables, targets in (zip(*rows, strict=True) for rows in references.values())
        ]
        quoted = '"{}"'.format(name.replace('"', '""'))
        (row_count,) = connection.execute(f"SELECT count(*) FROM {quoted}").fetchone()
        cursor = connection.execute(f"SELECT * FROM {quoted}")
        fetched = iter(lambda: cursor.fetchmany(BLOCK_SIZE), [])
        self.names = [description[0] for description in cursor.description]
        blocks: list[list[Column]] = [[] for _ in self.names]
        for rows in track_progress(fetched, f"reading {name}", row_count // BLOCK_SIZE + 1):
            for parts, cells in zip(blocks, np.array(rows, object).T, strict=True):
                parts.append(self._convert_cells(cells))
        for index, column_name in enumerate(self.names):
            self.column_cache[index] = self._concatenate(column_name, blocks.pop(0))

    def format_location(self, row: int) -> str:
        return f"{self.name}, row {row + 1}"

    def _convert_cells(self, cells: Array) -> Column:
        """SQLite types each cell, and not its column."""
        types = set(map(type, items := cells.tolist()))
        if types <= {int, float, NoneType}:
            missing = np.equal(cells, np.array(None)) if NoneType in types else False
            values = np.where(missing, 0, cells).astype(float if float in types else np.int64)
            return Column("", "number", values, np.broadcast_to(missing, len(cells)), self)
        strings = list(map(str.strip if types == {str} else format_value, items))
        shared: dict[str, str] = {}  # equal cells become one object, which saves memory
        return Column.from_strings(
            "", list(map(shared.setdefault, strings, strings, strict=True)), self
        )

    def _concatenate(self, name: str, parts: list[Column]) -> Column:
        if parts and all(part.dtype == "number" for part in parts):
            values, missing = zip(*((part.values, part.missing) for part in parts), strict=True)
            return Column(name, "number", np.concatenate(values), np.concatenate(missing), self)
        return Column.from_strings(name, [cell for part in parts for cell in part.strings], self)


def open_tables(
    database: Any, rows: Any, encoding: str | None, is_needed: Callable[[str], bool]
) -> tuple[dict[str, Table], list[str]]:
    """Return the needed tables by name, and the names of the entries that are not tables.

    A directory may hold the file `rows`, which is not one of its tables.
    """
    sources, skipped = database, []
    if is_path(database) and not (path := Path(database)).is_dir():
        return _read_sqlite(path, is_needed)
    if is_path(database):
        sources = {}
        for file in sorted(path.iterdir()):
            name = Path(re.sub(r"(?i)\.gz$", "", file.name))
            is_rows = is_path(rows) and file.resolve() == Path(rows).resolve()
            if is_rows or file.name.startswith((".", "~$")):
                continue
            is_document = name.name.lower() in DOCUMENT_NAMES
            if is_document or name.suffix.lower() not in TABLE_SUFFIXES or not file.is_file():
                skipped.append(file.name)
            elif is_needed(name.stem) and sources.setdefault(name.stem, file) != file:
                raise ValueError(f"{sources[name.stem]} and {file} are the same table. Remove one.")
    elif not isinstance(database, Mapping):
        raise InputError(
            t"{Option('database')} takes a SQLite file, a directory, or a dict of tables by name, "
            t"and not a {type(database).__name__}."
        )
    tables = {}
    for name in sorted(filter(is_needed, sources)):
        try:
            tables[name] = open_table(sources[name], name, encoding)
        except ValueError as error:
            if rows is None:  # a fitted model requires the table
                raise
            raise InputError(t"{error} Or pass {Option('ignore', name)} to leave it out.") from None
    return tables, skipped


def open_table(source: Any, name: str, encoding: str | None, *expected_names: str | None) -> Table:
    loaded = load_source(source, name, encoding)
    assert loaded is not None
    if not (table := open_with_header(loaded, expected_names)).has_header:
        raise ValueError(f"{table.name} has no header. Add a row that names its columns.")
    return table


def _read_sqlite(
    path: Path, is_needed: Callable[[str], bool]
) -> tuple[dict[str, Table], list[str]]:
    uri = f"{path.resolve(strict=True).as_uri()}?mode=ro"
    try:
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            connection.execute("BEGIN")  # all tables are read from one snapshot
            entries = connection.execute(
                "SELECT name, type FROM pragma_table_list WHERE type != 'shadow' "
                "AND name NOT GLOB 'sqlite_*' ORDER BY name"
            ).fetchall()
            names = [name for name, kind in entries if kind == "table" and is_needed(name)]
            skipped = [f"{name} ({kind})" for name, kind in entries if kind != "table"]
            return {name: SqliteTable(connection, path, name) for name in names}, skipped
    except sqlite3.Error as error:
        raise InputError(
            t"{path} cannot be read as SQLite: {error}. {Option('database')} takes a SQLite file, "
            t"or a directory with a file for each table."
        ) from None
