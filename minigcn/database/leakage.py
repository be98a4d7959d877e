"""Guards against inputs that would show a row its future, or the labels of other rows."""

import re
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from minigcn.columns.column import Array, Column, to_snake_case
from minigcn.columns.date_parsing import SECONDS_PER_DAY
from minigcn.columns.time_column import TIME_NAMES, holds_dates
from minigcn.database.encoder import DatabaseEncoder
from minigcn.database.keys import find_references, remove_fraction
from minigcn.database.linking import Database, LinkedTable
from minigcn.database.schema import ROWS, SchemaSections, find_table, format_advice
from minigcn.database.times import may_hold_numeric_dates
from minigcn.database.values import get_override
from minigcn.errors import InputError, Message, Option, OptionName
from minigcn.tables.labels import Labels
from minigcn.tables.leakage import find_leaking_feature
from minigcn.tables.options import TableOptions

SAMPLE_SIZE = 1000  # training rows, that are searched for in a table with the label's name
MAX_LATER_FRACTION = 0.75  # of the rows that refer to a table, and are earlier than its time
_TIME_NAME = re.compile(r"(?:^|_)(?:date|datetime|timestamp|at|[a-z]+ed_on)$")


def check_times(database: Database, sections: SchemaSections, options: TableOptions) -> None:
    """Reject a default that could let a row see its future."""
    has_dated_rows = bool((time := database[ROWS].layout.time) and time.parser.date_format)
    for name, table in database.items():
        if table.layout.time:
            for key in table.layout.keys:
                _check_time_order(database, table, key, sections)
        elif database[ROWS].has_time and "time" not in sections.get(name, {}):
            if table.layout.keys and not table.has_time:
                _check_time_not_ignored(database, table, options)
            for column in table.list_columns() if table.layout.keys else ():
                if column.missing.all() or get_override(options, name, column.name):
                    continue
                if _TIME_NAME.search(to_snake_case(column.name)) or (
                    column.name not in table.layout.keys
                    and has_dated_rows
                    and may_hold_numeric_dates(column, database[ROWS].times.min())
                ):
                    raise column.make_error(
                        ~column.missing,
                        t"this may be the table's time, but is not a date. Convert it to ISO 8601 "
                        t"or to a Unix time, or else say that it has none. "
                        t"{format_advice(name, 'time', False)}",
                    )


def _check_time_order(
    database: Database, table: LinkedTable, key: str, stated: SchemaSections
) -> None:
    """A table's only date, such as a last login, is not always when its rows are recorded."""
    parent = database[table.layout.keys[key].table]
    defaults = [
        format_advice(other.name, "time", False, time.parser.name)
        for other in (parent, table)
        if (time := other.layout.time) and other.name != ROWS
        if "time" not in stated.get(other.name, {}) and time.parser.name.lower() not in TIME_NAMES
    ]
    if not (defaults and (time := parent.layout.time)) or table.layout.keys[key].is_cyclic:
        return
    delays = table.get_parent_times(database, key) - table.times
    delays = delays[np.isfinite(delays)]
    later_count = np.count_nonzero(delays > SECONDS_PER_DAY * bool(time.parser.date_format))
    if later_count > MAX_LATER_FRACTION * len(delays):
        raise InputError(
            t"{parent.name}.{time.parser.name} is later than most of the {table.name} that refer "
            t"to it, so one of their times may not be when a row is recorded. "
            + defaults[0]
            + (t" Or else: {defaults[1]}" if defaults[1:] else t"")
        )


def _check_time_not_ignored(database: Database, table: LinkedTable, options: TableOptions) -> None:
    """Without its date, or the key that gives it a time, all of a table would count as the past."""
    timed = [name for name, other in database.items() if other.has_time and name != ROWS]
    ignored = [name for name, option in options.overrides.items() if option == "ignore"]
    references = (find_references(table.table, n) for n in ignored if not find_table(database, n))
    sources = [name for names in references for name in names]
    keys = {name for parent in timed for name in find_references(table.table, parent)}
    is_entity = any(key.table == table.name for key in database[ROWS].layout.keys.values())
    for column in table.list_columns():
        if get_override(options, table.name, column.name) == "ignore":
            is_event_time = not is_entity and holds_dates(column)
            sources += [column.name] * (is_event_time or column.name in keys)
    if sources := [name for name in sources if name not in table.layout.keys]:
        raise InputError(
            t"{table.name} may take its time from {sources[0]!r}, which {OptionName('ignore')} "
            t"prevents, so a prediction could use its later rows. Ignore {table.name} too, or "
            t"ignore less, or say that it has no time. {format_advice(table.name, 'time', False)}"
        )


def exclude_label_columns(
    database: Database, labels: list[Column], train: Array, options: TableOptions
) -> Iterator[str]:
    """Reserve each column that the `labels` of the rows were selected from, and yield a note."""
    rows, sample = database[ROWS], train[:: len(train) // SAMPLE_SIZE + 1]
    has_dates = rows.layout.time and rows.layout.time.parser.date_format

    def list_records(table: LinkedTable, keys: Array, column: Column, indices: Array) -> list[Any]:
        times = table.times[indices]
        times = np.floor(times / SECONDS_PER_DAY) if has_dates else times
        cells = map(remove_fraction, column.take(indices).strings)
        return list(zip(keys[indices].tolist(), times.tolist(), cells, strict=True))

    def is_copy(table: LinkedTable, column: Column, label: Column) -> bool:
        """Whether most rows have a row in `table` with the same entity, day and label."""
        all_keys = [(key.table, table.parents[name]) for name, key in table.layout.keys.items()]
        all_keys.append((table.name, np.arange(table.row_count)))
        for (name, key), (parent, keys) in product(rows.layout.keys.items(), all_keys):
            if key.table == parent:
                indices = np.flatnonzero(np.isin(keys, rows.parents[name][sample]) & (keys >= 0))
                actual = set(list_records(table, keys, column, indices))
                expected = list_records(rows, rows.parents[name], label, sample)
                if 2 * sum(record in actual for record in expected) > len(expected):
                    return True
        return False

    for table, label in product(database.values(), labels):
        if table.has_time and table is not rows:
            index = table.table.find_column(label.name)
            if index is None or get_override(options, table.name, table.table.names[index]):
                continue
            if is_copy(table, column := table.table.get_column(index), label):
                table.reserved.add(column.name)
                name = f"{table.name}.{column.name}"
                yield Message(
                    t"{name} holds the labels of the rows, so it is not used. If each is known "
                    t"as soon as its row is recorded, name it with {Option('number')} or "
                    t"{Option('category')}."
                )


def check_no_label_copy(
    database: Database,
    encoder: DatabaseEncoder,
    x: Array,
    labels: Labels,
    train: Array,
    options: TableOptions,
) -> None:
    """A column such as customers.churned is overwritten, long after its row is recorded."""
    found = {
        index: feature.find_column(database)
        for index, feature in enumerate(encoder.features)
        if feature.statistic == "value"
    }
    indices = [index for index, column in found.items() if not get_override(options, *column)]
    leak = find_leaking_feature(x[:, indices], train, labels.get_numeric_labels(train))
    if leak is not None:
        name = ".".join(found[indices[leak]])
        raise InputError(
            t"{name} is the label under another coding, so the model would only copy it. Pass "
            t"{Option('ignore', name)} to leave it out, or name it with {Option('number')} or "
            t"{Option('category')} if it is a real feature."
        )
