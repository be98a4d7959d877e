"""Finding and reading the time column of each table."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array

from minigcn.columns.column import Array, Column, normalize_column_name
from minigcn.columns.date_features import DAY
from minigcn.columns.date_parsing import parse_dates
from minigcn.columns.schema import TARGET_PREFIX, ColumnSpec
from minigcn.columns.time_column import TIME_NAMES, TimeColumn, holds_clock_times, holds_dates
from minigcn.columns.time_filter import find_past_messages
from minigcn.errors import InputError, Message, Option
from minigcn.graph.times import has_dates, to_seconds
from minigcn.tables.options import EDGE_PREFIX, TableOptions
from minigcn.tables.table import Table


class Times(NamedTuple):
    """A table's time column, how it is parsed, and its datetime64 or float64 values."""

    column: Column
    spec: TimeColumn
    values: Array


class RowTimes(NamedTuple):
    """What the encoders of one table need to know about time.

    values: each row's time, if the table has one.
    is_training: the rows of the training period, which are all rows if it is None.
    time_names: the columns that hold `values`.
    compute_first_uses: calls that method of `DatasetTimes`, if only some nodes have a time.
    """

    values: Array | None = None
    is_training: Array | None = None
    time_names: tuple[str, ...] = ()
    compute_first_uses: Callable[[], Array] | None = None

    @property
    def dates(self) -> Array | None:
        return self.values if self.values is not None and has_dates(self.values) else None

    @property
    def training_rows(self) -> Any:
        return slice(None) if self.is_training is None else self.is_training


NO_TIMES = RowTimes()


@dataclass
class DatasetTimes:
    """The times of the tables "node", "target", "edge" and "graph" that have one."""

    options: TableOptions
    by_table: dict[str, Times] = field(default_factory=dict)
    training_end: float | None = None  # the latest time of a training label, as `to_seconds` has it
    notes: list[str] = field(default_factory=list)

    def read(self, table: str, columns: list[Column]) -> Times | None:
        """Read the time among `columns`. With a model, it gets its name of training in the list."""
        names = [column.name for column in columns]
        index = _find_time(table, names, columns.__getitem__, self.options)
        if index is None:
            return None
        times = self.parse(table, index, names, columns.__getitem__)
        columns[index] = replace(times.column, name=times.spec.name)
        return times

    def parse(
        self, table: str, index: int, names: list[str], get_column: Callable[[int], Column]
    ) -> Times:
        """Parse the column `index`, with any time of day that another of `names` holds."""
        column = get_column(index)

        def get_clock(name: str) -> Column:
            keys = list(map(normalize_column_name, names))
            if (key := normalize_column_name(name)) not in keys:
                raise ValueError(
                    f"{column.source.name} has no column {name!r}, which the model takes as the "
                    f"time of day of {column.name!r}. Add it."
                )
            return get_column(keys.index(key))

        if spec := self.options.fitted_schema.times.get(table):
            values = spec.parse(column, self.options.date_order)
        else:
            try:
                spec, values = TimeColumn.fit(column, self.options.date_order)
            except InputError as error:
                option = Option("time", False)
                raise InputError(t"{error} To use no times, pass {option}.") from None
            free_names = _list_free_names(table, names, self.options)
            if clock_name := find_clock_name(column.name, values, free_names, get_clock):
                spec = replace(spec, clock_name=clock_name)
                self.notes.append(
                    f"In {column.source.name}, {clock_name!r} is the time of day of {spec.name!r}."
                )
        values = spec.add_clock(values, get_clock)
        for other in self.by_table.values():
            if has_dates(other.values) != has_dates(values) and len(values):
                raise InputError(
                    t"Of the times {other.column.name!r} in {other.column.source.name} and "
                    t"{column.name!r} in {column.source.name}, only one holds dates. Convert the "
                    t"other, or leave one out with {Option('ignore')}."
                )
        return self.by_table.setdefault(table, Times(column, spec, values))

    def is_edge_time_optional(self, name: str) -> bool:
        """Whether the edges' time `name` is a default that labelled rows with no time ignore."""
        options, like = self.options, self.options.like
        if self.by_table or options.time:
            return False
        if like is None:
            return bool(options.label) and normalize_column_name(name) not in TIME_NAMES
        needed = like.input_schema.get_needed_times(like.time_filter)
        return bool(options.fitted_schema.label_names) and not needed

    def check_complete(self, edge_count: int) -> None:
        """Reject a name that no table has, and tables that lack a time that the model needs."""
        found = {normalize_column_name(times.column.name) for times in self.by_table.values()}
        for name in self.options.time or ():
            if normalize_column_name(name.removeprefix(EDGE_PREFIX)) not in found:
                raise InputError(
                    t"{Option('time')} names {name!r}, which is not an unassigned column of the "
                    t"edges or of the table of labels. Check its spelling."
                )
        like = self.options.like
        needed = like.input_schema.get_needed_times(like.time_filter) if like else {}
        for table, spec in needed.items():
            if table not in self.by_table and (table != "edge" or edge_count):
                advice = t"Add it, or name it with {Option('time')}"
                advice = t"Omit {Option('time', False)}" if self.options.time is False else advice
                raise InputError(
                    t"The model needs each {table}'s time, the column {spec.name!r}. {advice}."
                )

    def check_edge_resolution(self, edge_index: Array, node_time: Array | None) -> None:
        """Reject edges with only a day, if a node of that day has an hour and could be earlier."""
        edges = self.by_table.get("edge")
        if edges is None or node_time is None or not _has_only_days(edges.values):
            return
        elapsed = node_time[edge_index] - edges.values
        is_same_day = (elapsed > np.timedelta64(0, "D")) & (elapsed < DAY)
        if (is_ambiguous := is_same_day.any(axis=0)).any():
            option = Option("ignore", EDGE_PREFIX + edges.column.name)
            raise edges.column.make_error(
                is_ambiguous,
                t"this edge has no time of day, so it could be before or after its node's time on "
                t"the same day. Add the time of day, which is 23:59:59 if it is unknown. If each "
                t"edge is known by the time of its later node, pass {option}.",
            )

    def get_values(self, table: str) -> Array | None:
        return times.values if (times := self.by_table.get(table)) else None

    def get_node_times(self, node_count: int, batch: Array | None) -> Array | None:
        """Return each node's time: that of its graph, or its own, with any targets last."""
        own, target = self.by_table.get("node"), self.get_values("target")
        if batch is not None:
            if (graph_times := self.get_values("graph")) is None:
                return None
            if own and (is_later := own.values > graph_times[batch]).any():
                raise own.column.make_error(
                    is_later,
                    t"this node is later than its graph's time. Remove it, or pass "
                    t"{Option('number', own.column.name)} if it is known in advance.",
                )
            return np.asarray(graph_times[batch])
        if own is None:
            return None
        padding = np.full(node_count - len(own.values), None, own.values.dtype)
        return np.concatenate([own.values, padding if target is None else target])

    def get_row_times(self, table: str, values: Array | None) -> RowTimes:
        """Return the `RowTimes` of `table`, whose rows have the times `values`."""
        if values is None:
            return NO_TIMES
        names = [times.spec.name] if (times := self.by_table.get(table)) else []
        if table == "node" and (target := self.by_table.get("target")):
            names.append(TARGET_PREFIX + target.spec.name)
        if table == "node" and "graph" in self.by_table:  # the nodes' own times are features
            names = []
        is_training = None if self.training_end is None else to_seconds(values) <= self.training_end
        return RowTimes(values, is_training, tuple(names))

    def compute_first_uses(self, edge_index: Array, nodes: RowTimes) -> Array:
        """For each node with no time, the seconds of the earliest training node that it reaches.

        It is infinite if there is none, and for the other nodes.
        """
        from scipy.sparse.csgraph import connected_components  # a slow import

        assert nodes.values is not None
        seconds, edge_time = to_seconds(nodes.values), self.get_values("edge")
        is_undated, count = np.isinf(seconds), len(seconds)
        messages = np.hstack([edge_index, edge_index[::-1]])
        edge_time = None if edge_time is None else np.tile(edge_time, 2)
        is_sent = is_undated[messages[0]] & find_past_messages(messages, seconds, edge_time)
        senders, receivers = messages = messages[:, is_sent]
        relays = messages[:, is_undated[receivers]]
        adjacency = coo_array((np.ones(relays.shape[1]), tuple(relays)), (count, count))
        components = connected_components(adjacency, directed=False)[1]
        uses, first_uses = np.full((2, count), np.inf)
        uses[nodes.training_rows] = np.where(is_undated, np.inf, seconds)[nodes.training_rows]
        np.minimum.at(first_uses, components[senders], uses[receivers])
        return np.asarray(first_uses[components])

    def get_edge_times(self, edge_index: Array, nodes: RowTimes) -> RowTimes:
        """An edge is in the training period only if both of its nodes are too."""
        edges = self.get_row_times("edge", self.get_values("edge"))
        if nodes.is_training is None:
            return edges
        is_training = nodes.is_training[edge_index].all(axis=0)
        return edges._replace(
            is_training=is_training & (True if edges.is_training is None else edges.is_training)
        )

    def get_specs(self) -> list[ColumnSpec]:
        return [
            ColumnSpec(
                TARGET_PREFIX * (table == "target") + times.spec.name,
                "time",
                "edge" if table == "edge" else "node",
            )
            for table, times in self.by_table.items()
        ]

    def to_json(self) -> dict[str, Any]:
        """Return its attributes of the `TableSchema`."""
        entries = {table: times.spec.to_json() for table, times in self.by_table.items()}
        return {"times": entries} if entries else {}

    def list_notes(self, has_labels: bool) -> list[str]:
        if self.options.like is not None:
            nodes = self.by_table.get("node") if "graph" not in self.by_table else None
            if nodes and (count := np.count_nonzero(np.isnan(nodes.values))):
                if count == len(nodes.values) and "target" not in self.by_table:
                    return ["No node has a time, so all edges count."]
                return [f"{count:,} nodes have no time, so they count as earlier than all others."]
        elif has_labels and self.by_table.keys() == {"edge"}:
            note = t"The labelled rows have no time, so all edges count, whatever their "
            name = self.by_table["edge"].column.name
            return [Message(note + t"{name!r}. Name the rows' time with {Option('time')}.")]
        return self.notes


def find_edge_time(table: Table, indices: Iterable[int], options: TableOptions) -> int | None:
    """Return the one of the columns `indices` that is the edges' time, from their first rows."""
    indices = list(indices)
    names = [table.names[index] for index in indices]
    index = _find_time("edge", names, lambda i: _get_head(table, indices[i]), options)
    return None if index is None else indices[index]


def check_edges_need_no_time(table: Table, indices: Iterable[int], options: TableOptions) -> None:
    """Edges that have dates but no time would bring the future to nodes that have a time."""
    heads = (_get_head(table, i) for i in indices if not _is_overridden(table.names[i], options))
    if names := [column.name for column in heads if holds_dates(column)]:
        raise InputError(
            t"{table.name} has the dates {', '.join(map(repr, names))}. Add the one at which an "
            t"edge becomes known to {Option('time')}, as 'edge.{names[0]}', or name them all with "
            t"{Option('number')} if every edge is known in advance."
        )


def _find_time(
    table: str, names: list[str], get_column: Callable[[int], Column], options: TableOptions
) -> int | None:
    """Return the index of the column that an option or the model names, or else the default."""
    keys, fitted = list(map(normalize_column_name, names)), options.fitted_schema.times
    if options.time is False or (options.like and options.like.encoding and table not in fitted):
        return None
    given = [normalize_column_name(name) for name in options.time]
    if table == "edge":
        given = [k.removeprefix(EDGE_PREFIX) for k in given if k.startswith(EDGE_PREFIX)] or given
    if len(matches := [index for index, key in enumerate(keys) if key in given]) > 1:
        first, second = (names[index] for index in matches[:2])
        raise InputError(t"{Option('time')} names {first!r} and {second!r} of one table. Omit one.")
    if table in fitted and not matches:
        matches = [
            i for i, key in enumerate(keys) if key == normalize_column_name(fitted[table].name)
        ]
    if matches or table in fitted:
        return matches[0] if matches else None

    free = [i for i, name in enumerate(names) if not _is_overridden(name, options, table)]
    named = [i for name in TIME_NAMES for i in free if keys[i] == name]
    if named := [index for index in named if holds_dates(get_column(index))]:
        _check_same_days(list(map(get_column, named)))
        return named[0]
    dated = [index for index in free if table == "edge" and holds_dates(get_column(index))]
    return dated[0] if len(dated) == 1 else None


def find_clock_name(
    date_name: str, dates: Array, names: list[str], get_column: Callable[[str], Column]
) -> str | None:
    """Return the one of `names` that holds the time of day, as order_time does for order_date."""
    stem = re.sub("_?(?:date|day|on)$", "", normalize_column_name(date_name))
    keys = f"{stem}_time", f"{stem}time", "time", "time_of_day"
    names = sorted((n for n in names if normalize_column_name(n) in keys), key=len, reverse=True)
    clock = next(filter(holds_clock_times, map(get_column, names)), None)
    return clock.name if clock and _has_only_days(dates) else None


def _list_free_names(table: str, names: list[str], options: TableOptions) -> list[str]:
    labels = {normalize_column_name(name.removeprefix(EDGE_PREFIX)) for name in options.label}
    names = [name for name in names if normalize_column_name(name) not in labels]
    return [name for name in names if not _is_overridden(name, options, table)]


def _check_same_days(columns: list[Column]) -> None:
    """Columns such as timestamp and date are one time if they agree, in some time zone."""
    first, *others = columns
    for other in others:
        with suppress(InputError):
            if not (np.abs(parse_dates(first)[0] - parse_dates(other)[0]) > 2 * DAY).any():
                continue
        raise InputError(
            t"{first.source.name}: both {first.name!r} and {other.name!r} could be the time. "
            t"Pass {Option('time', first.name)} or {Option('time', other.name)}."
        )


def _has_only_days(times: Array) -> bool:
    """Whether `times` are dates, and none has a time of day."""
    return has_dates(times) and not (times > times.astype("M8[D]")).any()


def _is_overridden(name: str, options: TableOptions, table: str = "edge") -> bool:
    key = normalize_column_name(name)
    return not options.overrides.keys().isdisjoint([key, f"{table}.{key}"])


def _get_head(table: Table, index: int) -> Column:
    return Column.from_strings(table.names[index], table.get_first_strings(index), table)
