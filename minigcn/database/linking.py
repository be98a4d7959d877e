"""Tables as arrays: each row's time, the rows that its keys refer to, and its encoded columns."""

from dataclasses import dataclass, field
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from minigcn.columns.column import Array, Column
from minigcn.database.keys import BLANK, UNMATCHED, KeyIndex, join_columns, remove_fraction
from minigcn.database.schema import ROWS, Layout, Names, get_columns
from minigcn.database.sources import SqliteTable
from minigcn.graph.times import to_seconds
from minigcn.tables.frames import FrameTable
from minigcn.tables.table import Table
from minigcn.tables.times import Times

type Database = dict[str, LinkedTable]


@dataclass(eq=False)
class LinkedTable:
    """times: the seconds at which each row was recorded. In a table with no time they are -inf.
        NaN is a blank: a key can lead to such a row, but it is never aggregated.
    parents: for each key, the row that each row refers to, or a negative number.
    columns: the result of `encode_column` for each column that is used.
    unlisted: an index, from `row_count` on, for each key value that other tables have and this one
        lacks. It has no columns, but it groups the rows that refer to it.
    reserved: the columns that have another role, such as the label.
    events: the cached results of `get_events`, by their paths of keys.
    """

    name: str
    table: Table
    layout: Layout
    times: Array
    parents: dict[str, Array] = field(default_factory=dict)
    columns: dict[str, Any] = field(default_factory=dict)
    unlisted: dict[tuple[Names, str], int] = field(default_factory=dict)
    reserved: set[str] = field(default_factory=set)
    events: dict[tuple[Names, ...], tuple[Array, Array]] = field(default_factory=dict)
    cache: dict[Any, Any] = field(default_factory=dict)

    @cached_property
    def row_count(self) -> int:
        return len(self.table.get_column(0))

    @property
    def has_time(self) -> bool:
        return bool(self.layout.time or self.layout.time_key)

    def list_columns(self) -> list[Column]:
        """Return the possible features by name, which include a foreign key of one column."""
        layout, names = self.layout, set(self.reserved)
        names.update(layout.primary_key, *(key.columns for key in layout.keys.values()))
        names -= layout.keys.keys() - self.reserved
        if layout.time:
            names |= {layout.time.parser.name, layout.time.parser.clock_name or ""}
        columns = map(self.table.get_column, self.table.get_named_indices())
        return sorted((c for c in columns if c.name not in names), key=lambda c: c.name)

    @cached_property
    def last_time(self) -> float:
        return float(self.times.max(initial=-np.inf, where=np.isfinite(self.times)))

    def get_index(self, names: Names) -> KeyIndex:
        if (key := (KeyIndex, names)) not in self.cache:
            self.cache[key] = KeyIndex(self.name, get_columns(self.table, names))
        index: KeyIndex = self.cache[key]
        return index

    def match_keys(self, database: Database) -> None:
        for name, key in self.layout.keys.items():
            index = database[key.table].get_index(key.targets)
            self.parents[name] = index.find_rows(get_columns(self.table, key.columns))

    def match_unlisted(self, database: Database, name: str) -> None:
        """Only a table with no time has unlisted rows. The rows to predict add none."""
        key, rows = self.layout.keys[name], np.flatnonzero(self.parents[name] == UNMATCHED)
        if (parent := database[key.table]).has_time or not len(rows):
            return

        def find_row(cell: str) -> int:
            value, unlisted = (key.targets, remove_fraction(cell)), parent.unlisted
            if self.name == ROWS:
                return unlisted.get(value, UNMATCHED)
            return unlisted.setdefault(value, parent.row_count + len(unlisted))

        columns = [column.take(rows) for column in get_columns(self.table, key.columns)]
        self.parents[name][rows] = join_columns(columns).map_strings(find_row, np.int32)

    def get_parent_times(self, database: Database, key: str) -> Array:
        """A row that is missing may be one that is not yet recorded, so its time is infinite."""
        times = database[self.layout.keys[key].table].times
        padded = np.append(times, [0.0, 0.0])
        padded[[UNMATCHED, BLANK]] = np.inf, np.nan
        return np.asarray(padded[self.parents[key]])


def link_tables(
    tables: dict[str, Table], layouts: dict[str, Layout], times: dict[str, Array]
) -> Database:
    """`times` has the seconds of each table with a time column. This sets any unset `time_key`."""
    tables = tables | {n: FrameTable({n: []}, n) for n in layouts if layouts[n].is_implied}
    database = {
        name: LinkedTable(name, table, layouts[name], np.full(len(table.get_column(0)), -np.inf))
        for name, table in tables.items()
    }
    for name, table in database.items():
        table.times = times.get(name, table.times)
        table.match_keys(database)
        declared = table.table.primary_key if isinstance(table.table, SqliteTable) else ()
        if table.layout.primary_key and table.layout.primary_key != declared:
            table.get_index(table.layout.primary_key)  # which rejects duplicates
    parents = {
        name: [key.table for key in table.layout.keys.values() if not key.is_cyclic]
        for name, table in database.items()
    }
    for name in TopologicalSorter(parents).static_order():
        if name not in times:
            _inherit_times(database, database[name])
    for table in database.values():
        for name, key in table.layout.keys.items():
            if is_back_reference(database, table, name):
                table.parents[name][:] = BLANK
            elif key.is_cyclic:  # a reference to a later row was written at an unknown time
                rows = table.parents[name]
                is_later = table.get_parent_times(database, name) > np.fmax(table.times, -np.inf)
                rows[is_later & (rows >= 0)] = BLANK
            table.match_unlisted(database, name)
    for table in (table for table in database.values() if table.unlisted):
        padding = np.full(len(table.unlisted), BLANK, np.int32)
        table.times = np.full(table.row_count + len(padding), -np.inf)
        table.parents = {name: np.append(rows, padding) for name, rows in table.parents.items()}
    return database


def is_back_reference(database: Database, table: LinkedTable, name: str) -> bool:
    """Whether the key `name` is overwritten as rows arrive, as customers.last_order_id is."""
    key = table.layout.keys[name]
    return key.is_cyclic and key.table != table.name and database[key.table].has_time


def link_rows(database: Database, table: Table, layout: Layout, times: Times | None) -> Database:
    """Return `database` with the table ROWS. A row with no time comes after all others."""
    last_time = max(other.last_time for other in database.values())
    end = np.floor(last_time) + 1 if np.isfinite(last_time) else 0.0
    seconds = to_seconds(times.values, end) if times else np.full(len(table.get_column(0)), end)
    rows = LinkedTable(ROWS, table, layout, seconds)
    rows.match_keys(database)
    for name in layout.keys:
        rows.match_unlisted(database, name)
    return database | {ROWS: rows}


def _inherit_times(database: Database, table: LinkedTable) -> None:
    """A row cannot have been recorded before the rows that it refers to."""
    layout = table.layout
    by_key = {
        name: table.get_parent_times(database, name)
        for name, key in layout.keys.items()
        if database[key.table].has_time and not key.is_cyclic
    }
    if by_key:
        latest = np.fmax.reduce(list(by_key.values()))
        layout.time_key = layout.time_key or max(by_key, key=lambda k: np.sum(by_key[k] == latest))
        table.times = np.maximum(by_key[layout.time_key], latest)
