"""Describing the keys and the times that were found."""

import numpy as np

from minigcn.columns.column import is_id_name
from minigcn.database.keys import UNMATCHED
from minigcn.database.linking import Database, LinkedTable, is_back_reference
from minigcn.database.schema import ROWS, SchemaSections, format_advice
from minigcn.database.values import get_override
from minigcn.errors import Message
from minigcn.tables.options import TableOptions


def describe_table(table: LinkedTable, stated: SchemaSections, options: TableOptions) -> list[str]:
    if table.layout.is_implied:
        return [f"{table.name} has no table, and links the rows with the same value."]
    layout, parts = table.layout, [f"{table.row_count:,} rows"]
    parts += [f"primary key {', '.join(layout.primary_key)}"] * bool(layout.primary_key)
    if layout.time:
        parser = layout.time.parser
        parts.append(f"time {' and '.join(filter(None, [parser.name, parser.clock_name]))}")
    elif layout.time_key:
        parts.append(f"the time of {layout.keys[layout.time_key].table}")
    else:
        parts.append("no time, so all rows always count" if table.name != ROWS else "no time")
    parts += [f"{name} -> {key.table}" for name, key in layout.keys.items()]
    notes: list[str] = [f"{table.name}: {'; '.join(parts)}."]
    resolved = stated.get(table.name, {}).get("foreign_keys", {})
    for name in (column.name for column in table.list_columns()):
        is_known = name in (*layout.keys, *resolved, table.table.names[0])
        if is_id_name(name) and not (is_known or get_override(options, table.name, name)):
            advice = format_advice(table.name, "foreign_keys", {name: "TABLE"})
            notes.append(Message(t"{table.name}.{name} refers to no table. {advice}"))
    return notes


def describe_unusable_rows(database: Database, table: LinkedTable) -> list[str]:
    """Count the blank times, and the keys that lead to no row that can be used."""
    notes = []
    if table.has_time and (count := np.count_nonzero(np.isnan(table.times))):
        notes.append(f"{count:,} rows of {table.name} have no time, so they are not aggregated.")
    for name, key in table.layout.keys.items():
        subject, rows = f"{table.name}.{name}", table.parents[name][: table.row_count]
        if is_back_reference(database, table, name):
            notes.append(f"{subject} points back to {key.table}, so it is not used.")
        is_unmatched = (rows == UNMATCHED) | (rows >= database[key.table].row_count)
        if (count := np.count_nonzero(is_unmatched)) and not database[key.table].layout.is_implied:
            notes.append(f"{subject}: {count:,} of {len(rows):,} match no row of {key.table}.")
        if table.name == ROWS:
            is_later = (table.get_parent_times(database, name) >= table.times) & (rows >= 0)
            if count := np.count_nonzero(is_later):
                notes.append(
                    f"{subject}: {count:,} of {len(rows):,} name a row of {key.table} that is not "
                    "strictly earlier than their time, so they use neither it nor its keys."
                )
    return notes
