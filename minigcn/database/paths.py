"""The paths of keys from a row to predict to the rows that describe it."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from minigcn.columns.column import Array
from minigcn.database.linking import Database, LinkedTable
from minigcn.database.schema import ROWS, Names
from minigcn.history.aggregates import EventIndex
from minigcn.history.feature_blocks import find_relevant_rows

MAX_KEY_COUNT = 3  # of a path, after the row's entity
NEIGHBOUR_COUNT = 8  # the latest rows of an entity that a path continues from
MAX_CACHED_EVENT_COUNT = 1 << 26  # for one table, at up to 16 bytes each


class Step(NamedTuple):
    """Along `key` of `table`, or with a `last_count` against it, to that many latest rows."""

    table: str
    key: str
    last_count: int = 0


type Path = tuple[Step, ...]


class Group(NamedTuple):
    """The rows of `table` whose `key_paths` lead to the same rows as `paths` do from a row.

    With no paths those are all its rows. With no `table`, it is the row at the end of one path.
    A group that `precedes_entity` is as of the entity's own time, so it does not hold the entity.
    """

    paths: tuple[Path, ...]
    table: str | None = None
    key_paths: tuple[Names, ...] = ()
    precedes_entity: bool = False

    @property
    def is_direct(self) -> bool:
        """Whether it holds the row's entity, or rows that refer to its entities."""
        return bool(self.paths) and all(len(path) <= 1 for path in self.paths)

    def describe(self) -> str:
        """Such as "orders by customer_id", for the orders with the row's own customer_id."""
        conditions = list(map(_describe_condition, self.key_paths, self.paths, strict=True))
        rows = f"{'earlier ' * self.precedes_entity}{self.table}"
        return f"{rows} by {' and '.join(conditions)}" if conditions else f"all {rows}"


def describe_path(path: Path) -> str:
    """Such as "flight_id.origin", or "constructor_id of the last results by driver_id"."""
    if len(path) == 3 and (count := path[1].last_count):
        rows = f"the last {f'{count} ' * (count > 1)}{path[1].table}"
        return f"{path[2].key} of {rows} by {_describe_condition((path[1].key,), path[:1])}"
    return ".".join(step.key for step in path)


def _describe_condition(keys: Names, path: Path) -> str:
    own, other = ".".join(keys), describe_path(path)
    return own if keys[-1] == other else f"{own} = {other}"


def get_target(database: Database, path: Path) -> LinkedTable:
    """`path` is empty, or ends with a step along a key."""
    return database[database[path[-1].table].layout.keys[path[-1].key].table if path else ROWS]


def list_groups(database: Database, limit: int) -> list[Group]:
    """Return the `limit` nearest groups within `MAX_KEY_COUNT` keys of the row's entities."""

    def iterate_paths(table: str, length: int) -> Iterator[Path]:
        for name, key in database[table].layout.keys.items() if length else ():
            yield (step := Step(table, name),)
            yield from ((step, *rest) for rest in iterate_paths(key.table, length - 1))

    referrers = defaultdict[str, list[tuple[str, Names]]](list)  # by the table that they lead to
    for name in sorted(database.keys() - {ROWS}):
        for path in iterate_paths(name, 2):
            referrers[get_target(database, path).name].append((name, tuple(s.key for s in path)))
    for name, found in referrers.items():  # or a hub table would give millions of pairs
        nearest = set(sorted(found, key=lambda referrer: len(referrer[1]))[:limit])
        referrers[name] = [referrer for referrer in found if referrer in nearest]

    def find_referrers(path: Path, length: int) -> list[tuple[str, Names]]:
        found = referrers[get_target(database, path).name] if length else []
        return [(table, keys) for table, keys in found if len(keys) <= length]

    paths = list(iterate_paths(ROWS, 1 + MAX_KEY_COUNT))
    groups = [Group((path,)) for path in [(), *paths]]
    entities = [path for path in paths if len(path) == 1]
    for entity in entities:
        for table, (key,) in find_referrers(entity, 1):
            counts = [*[1] * database[table].has_time, NEIGHBOUR_COUNT]
            others = [other for other in database[table].layout.keys if other != key]
            for count, other in product(counts, others):
                paths.append((*entity, Step(table, key, count), Step(table, other)))
    for path in paths:
        found = find_referrers(path, 1 + MAX_KEY_COUNT - len(path))
        groups += [Group((path,), table, (keys,)) for table, keys in found]
        if len(path) == 2 and database[path[1].table].has_time:
            groups.append(Group((path,), path[1].table, ((path[1].key,),), precedes_entity=True))
    groups += [Group((), name) for name, t in database.items() if t.has_time and name != ROWS]
    # The rows that share two keys with the row, or with its entity.
    for first, second in combinations((path for path in paths if len(path) <= 2), 2):
        if first[:-1] == second[:-1]:
            pairs = product(find_referrers(first, 2), find_referrers(second, 2))
            for (table, keys), (other_table, other_keys) in pairs:
                is_parallel = keys[:-1] == other_keys[:-1]
                is_parallel &= (keys[-1], other_keys[-1]) == (first[-1].key, second[-1].key)
                if table == other_table and keys != other_keys and (is_parallel or not first[1:]):
                    groups.append(Group((first, second), table, (keys, other_keys)))

    def count_keys(group: Group) -> int:
        lengths = (max(map(len, parts), default=1) for parts in (group.paths, group.key_paths))
        return sum(lengths) + (len(group.paths) != 1)

    return sorted(groups, key=count_keys)[:limit]


def follow_path(database: Database, path: Path, rows: Array) -> tuple[Array, Array]:
    """Return ascending indices into `rows`, and a row at the end of `path` for each, or -1.

    A row that is not earlier than the time of the row to predict ends the path.
    """
    times, indices = database[ROWS].times[rows], np.arange(len(rows))
    for step in path:
        table, found = database[step.table], np.flatnonzero(rows >= 0)
        keys = table.parents[step.key]
        if step.last_count:
            events = np.flatnonzero(find_events(keys, table.times, rows[found], np.inf))
            index = EventIndex(keys[events], table.times[events])
            queries, last = index.find_last_events(rows[found], times[found], step.last_count)
            without_events = np.setdiff1d(indices, found[queries])
            indices = np.concatenate([found[queries], without_events])
            order = np.argsort(indices, kind="stable")
            indices, rows = indices[order], np.r_[events[last], without_events * 0 - 1][order]
        else:
            parents, rows = keys[rows[found]], np.full(len(rows), -1)
            found, parents = found[parents >= 0], parents[parents >= 0]
            parent_times = database[table.layout.keys[step.key].table].times[parents]
            rows[found] = np.where(parent_times >= times[indices[found]], -1, parents)
    return indices, rows


def find_events(keys: Array, times: Array, query_keys: Array, end: float) -> Array:
    """Return a mask that includes the events before `end` with one of `query_keys`."""
    query_keys = query_keys[query_keys >= 0]
    low, high = query_keys.min(initial=2**62), query_keys.max(initial=-1)
    mask = (keys >= low) & (keys <= high) & (times < end)
    if not isinstance(relevant := find_relevant_rows(keys[mask], query_keys), slice):
        mask[np.flatnonzero(mask)] = relevant
    return np.asarray(mask)


def get_events(database: Database, group: Group) -> tuple[Array, Array]:
    """Return the key of each row of `group.table`, or -1, and the time from which it counts."""
    table = database[group.table or ROWS]
    if group.key_paths in table.events:
        return table.events[group.key_paths]
    times, ends = table.times, []
    for first, *others in group.key_paths:
        rows, parent = table.parents[first], database[table.layout.keys[first].table]
        for key in others:  # a row counts only once the row that it refers through does
            if parent.has_time:
                parent_times = table.get_parent_times(database, first)
                times = np.where(parent_times > times, parent_times, times)
            rows = np.append(parent.parents[key], np.full(2, -1, np.int32))[rows]
        ends.append(rows)
    events = combine_keys(database, group, ends, len(times)), times
    if (len(table.events) + 1) * len(times) <= MAX_CACHED_EVENT_COUNT:
        table.events[group.key_paths] = events
    return events


def combine_keys(database: Database, group: Group, ends: list[Array], count: int) -> Array:
    """Return one key for the rows `ends` of the paths of `group`. It is negative if any is."""
    if len(ends) < 2:
        return ends[0] if ends else np.zeros(count, np.int32)
    size = np.int64(len(get_target(database, group.paths[1]).times))
    return np.where((ends[0] < 0) | (ends[1] < 0), -1, ends[0] * size + ends[1])
