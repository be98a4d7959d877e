"""The features of a group: the columns of one row, or as-of aggregates of many."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from minigcn.columns.column import Array
from minigcn.database import paths
from minigcn.database.linking import Database, LinkedTable
from minigcn.database.paths import Group, Step
from minigcn.database.schema import ROWS
from minigcn.database.values import Candidate, Value, apply_signed_log, read_values
from minigcn.history.aggregates import EventIndex, Windows, sort_events, standardize_values
from minigcn.history.durations import format_duration
from minigcn.history.events import PRIOR_COUNT

LAST_COUNTS = 1, 4, 16, 64
MAX_VALUE_COUNT, MAX_INDIRECT_VALUE_COUNT, MAX_LOOKUP_COUNT = 48, 24, 256  # of one group
PARENT_RANK = 4  # a parent's columns come after that many categories of each own column
BLOCK_SIZE, MAX_CELL_COUNT = 1 << 17, 1 << 23  # of queries, and of events times values


class TimeScale(NamedTuple):
    """A table's windows, its unit of ages, and the age of an event that has never happened."""

    durations: tuple[float, ...] = ()
    step: float = 1.0
    span: float = 1.0


class Feature(NamedTuple):
    """One `statistic` of `group`, over the last `duration` or `last_count`, or else all history.

    Of many rows: "count", "first" and "last" (their ages), or the "mean" or "sum" of `value`.
    Of one row: "exists", its "age", its "value", the age of its "date" (or its "due" date, which is
    known in advance), or the "sine" or "cosine" of its time in the period `duration`.

    Counts, sums and ages are logarithms. An age is in units of `step`, and at most `span`.
    """

    group: Group
    statistic: str
    value: Value | None = None
    duration: float = 0.0
    last_count: int = 0
    step: float = 0.0
    span: float = 0.0

    def find_column(self, database: Database) -> tuple[str, str]:
        """Return the table and the name of the column that `value` is from."""
        assert self.value
        table = self.group.table or paths.get_target(database, self.group.paths[0]).name
        for key in self.value.keys:
            table = database[table].layout.keys[key].table
        return table, self.value.column

    def describe(self, database: Database, has_dates: bool) -> str:
        """Name the table, the column and the window."""
        group, statistic, value = self[:3]
        duration = format_duration(self.duration, has_dates)
        if group.table is None:
            table = paths.get_target(database, path := group.paths[0])
            owner = f" of {paths.describe_path(path)}" * bool(path)
            time = table.layout.time.parser.name if table.layout.time else table.layout.time_key
            column = f"{table.name}." * bool(path) + str(value.name if value else time) + owner
            return {
                "exists": f"{table.name} has the row{owner}",
                "value": column,
                **dict.fromkeys(["sine", "cosine"], f"{column} within {duration} ({statistic})"),
            }.get(statistic, f"time since {column}")
        rows = group.describe()
        if statistic in ("first", "last"):
            return f"time since the {statistic} of {rows}"
        rows = f"the last {self.last_count} of {rows}" if self.last_count else rows
        rows += f" in the last {duration}" * bool(self.duration)
        if value is None:
            return f"number of {rows}"
        return f"{statistic} {'log ' * value.is_logged}{value.name} of {rows}"

    def to_json(self) -> dict[str, Any]:
        group, value = self.group, self.value
        return self._asdict() | {
            "group": {
                "paths": [list(map(list, path)) for path in group.paths],
                "table": group.table,
                "key_paths": list(map(list, group.key_paths)),
                "precedes_entity": group.precedes_entity,
            },
            "value": value and value._asdict() | {"keys": list(value.keys)},
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        group, value = data["group"], data["value"]
        steps = tuple(tuple(Step(*step) for step in path) for path in group["paths"])
        group = Group(
            steps, group["table"], tuple(map(tuple, group["key_paths"])), group["precedes_entity"]
        )
        value = value and Value(**value | {"keys": tuple(value["keys"])})
        return cls(**{**data, "group": group, "value": value})


def list_lookups(
    group: Group, table: LinkedTable, candidates: list[Candidate], time_scale: TimeScale
) -> Iterator[Feature]:
    ages: dict[str, Any] = {"step": time_scale.step, "span": time_scale.span}
    if table.name != ROWS:
        yield Feature(group, "exists")
        yield from [Feature(group, "age", **ages)] * table.has_time
    for value, kind, _ in sorted(candidates, key=lambda item: item.rank)[:MAX_LOOKUP_COUNT]:
        if kind in ("date", "due"):
            yield Feature(group, kind, value, step=3600, span=200 * 365 * 86_400)
        elif not value.is_logged:
            yield Feature(group, "value", value)


def list_aggregates(
    database: Database, group: Group, candidates: dict[str, list[Candidate]], time_scale: TimeScale
) -> Iterator[Feature]:
    """All rows of a table get only its durations, since their whole history just grows."""
    table = database[group.table or ROWS]
    values = list(candidates[table.name])
    for name, key in table.layout.keys.items() if group.is_direct else ():
        if all(name != keys[0] for keys in group.key_paths):
            is_shared = [other.table for other in table.layout.keys.values()].count(key.table) > 1
            suffix = f" (through {name})" * is_shared
            for value, _, rank in (c for c in candidates[key.table] if c.kind in _NUMERIC_KINDS):
                value = value._replace(keys=(name,), name=f"{key.table}.{value.name}{suffix}")
                values.append(Candidate(value, "partial", rank + PARENT_RANK))
    values = sorted((c for c in values if c.kind in _NUMERIC_KINDS), key=lambda item: item.rank)
    values = values[: MAX_VALUE_COUNT if group.is_direct else MAX_INDIRECT_VALUE_COUNT]
    durations = [*[0.0] * bool(group.paths), *time_scale.durations]
    last_counts = LAST_COUNTS if table.has_time and group.paths else ()
    yield from (Feature(group, "count", None, duration) for duration in durations)
    for statistic in ("first", "last") if last_counts else ():
        yield Feature(group, statistic, step=time_scale.step, span=time_scale.span)
    for value, kind, _ in values:
        yield from (Feature(group, "mean", value, duration) for duration in durations)
        yield from (Feature(group, "mean", value, last_count=count) for count in last_counts)
        if kind != "partial" and group.is_direct:
            yield from (Feature(group, "sum", value, duration) for duration in durations)


_NUMERIC_KINDS = "number", "partial", "flag"


def compute_features(database: Database, features: list[Feature], rows: Array) -> Array:
    """Return an array of shape (features, rows) for those `rows` to predict, of one group."""
    group = features[0].group
    found = [paths.follow_path(database, path, rows) for path in group.paths]
    indices = found[0][0] if found else np.arange(len(rows))
    ends, times = [end for _, end in found], database[ROWS].times[rows[indices]]
    result = np.empty((len(features), len(indices)), np.float32)
    if group.table is None:
        table = paths.get_target(database, group.paths[0])
        for feature, output in zip(features, result, strict=True):
            output[:] = _look_up(database, table, feature, ends[0], times)
        return result
    if group.precedes_entity:
        entities = paths.follow_path(database, group.paths[0][:1], rows)[1]
        times = np.fmin(times, np.append(database[group.table].times, np.nan)[entities])
    keys = paths.combine_keys(database, group, ends, len(indices)).astype(np.int64)
    order, events = sort_events(keys, times), paths.get_events(database, group)
    for start in range(0, len(order), BLOCK_SIZE):  # a block needs only the events of its keys
        block = order[start : start + BLOCK_SIZE]
        for index, values in _aggregate(database, features, *events, keys[block], times[block]):
            result[index, block] = values
    if len(indices) == len(rows):
        return result
    starts = np.searchsorted(indices, np.arange(len(rows)))  # the mean over a path's ends
    return np.asarray(np.add.reduceat(result, starts, 1) / np.bincount(indices), np.float32)


def _look_up(
    database: Database, table: LinkedTable, feature: Feature, rows: Array, times: Array
) -> Array:
    statistic, value, exists = (
        feature.statistic,
        feature.value,
        (rows >= 0) & (rows < table.row_count),
    )
    if statistic == "exists":
        return np.asarray(exists)
    if statistic in ("sine", "cosine"):
        angles = 2 * np.pi * (times % feature.duration) / feature.duration
        return np.asarray(np.sin(angles) if statistic == "sine" else np.cos(angles))
    values = np.full(len(rows), np.nan)
    if value and statistic == "value":
        values[exists] = read_values(database, table, value, rows[exists])
        return np.asarray(np.nan_to_num(values, nan=value.center))
    values[exists] = (table.columns[value.column] if value else table.times)[rows[exists]]
    ages = times - values
    return _encode_ages(ages if statistic == "due" else np.where(ages > 0, ages, np.nan), feature)


def _aggregate(
    database: Database,
    features: list[Feature],
    event_keys: Array,
    event_times: Array,
    keys: Array,
    times: Array,
) -> Iterator[tuple[int, Array]]:
    """Yield the index of each feature, and its value for each query (key, time)."""
    group = features[0].group
    table = database[group.table or ROWS]
    durations = tuple(sorted({feature.duration for feature in features} - {0}))
    windows = Windows(durations, tuple(sorted({feature.last_count for feature in features} - {0})))
    mask = paths.find_events(event_keys, event_times, keys, times.max())
    if not group.paths:
        mask &= event_times >= times.min() - max(durations)
    events = np.flatnonzero(mask)
    index = EventIndex(event_keys[events], event_times[events])
    values = list(dict.fromkeys(feature.value for feature in features if feature.value))
    size = max(MAX_CELL_COUNT // max(len(events), 4 * len(keys)), 1)
    for start in range(0, max(len(values), 1), size):
        batch = {value: column for column, value in enumerate(values[start : start + size])}
        matrix = np.empty((len(batch), len(events)), np.float32)
        for value, column in batch.items():
            raw = read_values(database, table, value, events)
            matrix[column] = standardize_values(raw, value.center, value.deviation)
        counts, ages, means = index.aggregate(matrix.T, keys, times, windows, PRIOR_COUNT)
        counts, means = counts.T.copy(), means.transpose(1, 2, 0).copy()
        for number, feature in enumerate(features):
            window = (0, *durations).index(feature.duration)
            if feature.last_count:
                window = 1 + len(durations) + windows.last_counts.index(feature.last_count)
            if (own := feature.value) and own in batch:
                mean = means[window, batch[own]] * own.deviation + own.center
                if feature.statistic == "sum":  # without the prior, and without its rounding error
                    total = mean * (counts[window] + PRIOR_COUNT) - PRIOR_COUNT * own.center
                    mean = apply_signed_log(total * (np.abs(total) > 1e-3 * own.deviation))
                yield number, mean
            elif start == 0 and feature.statistic == "count":
                yield number, np.log1p(counts[window])
            elif start == 0 and not own:
                is_last = feature.statistic == "last"
                age = ages[:, 1] if is_last else np.nan_to_num(ages[:, 0])
                yield number, _encode_ages(age, feature)


def _encode_ages(ages: Array, feature: Feature) -> Array:
    return apply_signed_log(np.fmin(ages, feature.span) / feature.step)
