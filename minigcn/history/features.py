"""The aggregates that describe a pair: of its ends, of the pair itself, and of their neighbours."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigcn.history.aggregates import Aggregates, EventIndex, Windows
from minigcn.history.durations import format_duration
from minigcn.history.events import PRIOR_COUNT, Events, History
from minigcn.history.feature_blocks import (
    Block,
    Feature,
    Scale,
    aggregate_events,
    build_count_block,
    build_mean_block,
    find_relevant_rows,
)
from minigcn.kernels import Array

ENDS, DIRECTIONS = ("source", "target"), ("outgoing", "incoming")
END_OWNERS = {
    f"{ENDS[end]}'s {DIRECTIONS[direction]}": (end, direction)
    for end in (0, 1)
    for direction in (0, 1)
}
PAIR_OWNERS = "pair's", "reverse pair's"
NEIGHBOUR_GROUPS = {f"{ENDS[end]}'s neighbours": end for end in (0, 1)}
COMMON_NEIGHBOURS = "common neighbours"
ONE_SIDED_OWNERS = "source's incoming", "target's outgoing", "reverse pair's", "common"
LAST_COUNTS = 1, 4, 16
MAX_WINDOWED_LABEL_WIDTH = 4  # more label columns get only the windows of edge columns
MAX_TRIANGLE_COUNT = 32  # the latest labelled edges of an end that are searched for triangles
TRIANGLE_BLOCK_SIZE = 1 << 15  # pairs, which bounds the memory


@dataclass(frozen=True)
class PairAggregator:
    """Without times, every event is at time 0 and every pair at time 1."""

    time_type: str | None  # "dates", "numbers" or None
    time_step: float  # the unit of ages
    durations: tuple[float, ...]
    label_delay: float
    edge_scale: Scale
    node_scale: Scale
    label_scale: Scale

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> PairAggregator:
        scales = (data[f"{name}_scale"] for name in ("edge", "node", "label"))
        return cls(
            data["time_type"],
            float(data["time_step"]),
            tuple(map(float, data["durations"])),
            float(data["label_delay"]),
            *(Scale(list(names), *np.array(arrays, np.float64)) for names, *arrays in scales),
        )

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"label_delay": str(self.label_delay)}  # JSON has no infinity

    def list_groups(self) -> list[str]:
        """Return the names of the sets of events that can be aggregated."""
        owners = [*END_OWNERS, *(PAIR_OWNERS if self.time_type else ())]
        groups = [f"{owner} {noun}" for noun in ("edges", "labels") for owner in owners]
        return [*groups, *NEIGHBOUR_GROUPS, COMMON_NEIGHBOURS]

    def list_nonempty_groups(self, history: History, ends: Array) -> list[str]:
        """Return `list_groups`, without some that cannot have an event for the pairs `ends`."""
        sources, targets = np.hstack([history.edges.ends, history.labels.ends, ends])
        is_one_sided = np.isin(sources, targets).any()
        return [
            group
            for group in self.list_groups()
            if (is_one_sided or not group.startswith(ONE_SIDED_OWNERS))
            and len((history.labels if uses_labels(group) else history.edges).times)
        ]

    def aggregate(self, group: str, history: History, ends: Array, times: Array) -> Block:
        """Return the features of `group`, for the pairs `ends` at `times`."""
        owner, noun = group.rsplit(" ", 1)
        if owner == "common":
            blocks = self._aggregate_triangles(history, ends, times - self.label_delay)
        elif noun == "neighbours":
            blocks = self._aggregate_neighbours(group, history, ends, times)
        elif noun == "labels":
            blocks = self._aggregate_labels(owner, history, ends, times - self.label_delay)
        else:
            blocks = self._aggregate_edges(owner, history, ends, times)
        features, columns = zip(*blocks, strict=True)
        return [item for items in features for item in items], np.hstack(columns, dtype=np.float32)

    def _aggregate_edges(
        self, owner: str, history: History, ends: Array, times: Array
    ) -> Iterator[Block]:
        edges, windows = history.edges, self._get_windows(LAST_COUNTS[:1])
        keys, query_keys = _get_keys(owner, history, edges, ends)
        result = aggregate_events(keys, edges, query_keys, times, windows)
        if not self.time_type:
            end, direction = END_OWNERS[owner]
            result = _exclude_pair(result, history, edges, ends if end == direction else ends[::-1])
        return self._build_window_blocks(f"{owner} edges", result, windows, self.edge_scale, False)

    def _aggregate_labels(
        self, owner: str, history: History, ends: Array, times: Array
    ) -> Iterator[Block]:
        labels, scale = history.labels, self.label_scale
        is_windowed = owner in END_OWNERS and len(scale.names) <= MAX_WINDOWED_LABEL_WIDTH
        windows = self._get_windows(LAST_COUNTS if is_windowed else LAST_COUNTS[:1])
        keys, query_keys = _get_keys(owner, history, labels, ends)
        result = aggregate_events(keys, labels, query_keys, times, windows)
        yield from self._build_window_blocks(f"{owner} labels", result, windows, scale, is_windowed)
        if owner in END_OWNERS:  # a rating says more beside the mean rating of its item
            direction = END_OWNERS[owner][1]
            events = labels._replace(values=history.label_means[:, 1 - direction])
            means = aggregate_events(keys, events, query_keys, times, Windows()).means
            yield build_mean_block([f"the other ends of {owner} edges"], scale, means)

    def _aggregate_neighbours(
        self, group: str, history: History, ends: Array, times: Array
    ) -> Iterator[Block]:
        """The degrees and the columns of the nodes at the other end of an end's edges."""
        ends = ends[::-1] if NEIGHBOUR_GROUPS[group] else ends
        edges = history.edges._replace(values=history.edges.values[:, :0]).add_reverses()
        edges = edges._replace(values=history.log_degrees[:, ::-1].reshape(-1, 1))
        events = edges.take(find_relevant_rows(edges.ends[0], ends[0]))
        node_values = history.node_values[events.ends[1]]
        events = events._replace(values=np.hstack([events.values, node_values]))
        result = aggregate_events(events.ends[0], events, ends[0], times, Windows())
        if not self.time_type:
            result = _exclude_pair(result, history, events, ends)
        yield build_count_block([group], result.counts)
        yield [Feature(f"typical degree of {group}", is_logged=True)], result.means[:, 0, :1]
        yield build_mean_block([group], self.node_scale, result.means[:, :, 1:])

    def _aggregate_triangles(self, history: History, ends: Array, times: Array) -> Iterator[Block]:
        """The labels between each end and their common neighbours, and the products of those."""
        labels = history.labels.add_reverses()
        labels = labels.take(find_relevant_rows(labels.ends[0], ends.ravel()))
        by_node = EventIndex(labels.ends[0], labels.times)
        by_pair = EventIndex(history.encode_pairs(labels.ends), labels.times)
        is_swapped = by_node.count_events(ends[0], times) > by_node.count_events(ends[1], times)
        smaller, larger = np.where(is_swapped, ends[::-1], ends)
        counts, sums = np.zeros(len(times)), np.zeros((len(times), 3, labels.values.shape[1]))
        for start in range(0, len(times), TRIANGLE_BLOCK_SIZE):
            block = slice(start, start + TRIANGLE_BLOCK_SIZE)
            rows, first = by_node.find_last_events(smaller[block], times[block], MAX_TRIANGLE_COUNT)
            rows += start
            closing_keys = history.encode_pairs(np.array([larger[rows], labels.ends[1, first]]))
            closed, second = by_pair.find_last_events(closing_keys, times[rows], 1)
            rows, first = rows[closed], first[closed]
            events = np.where(is_swapped[rows], [second, first], [first, second])
            at_source, at_target = np.nan_to_num(labels.values[events])
            np.add.at(counts, rows, 1)
            np.add.at(sums, rows, np.stack([at_source, at_target, at_source * at_target], axis=1))
        means, scale = sums / (counts[:, None, None] + PRIOR_COUNT), self.label_scale
        yield build_count_block([COMMON_NEIGHBOURS], counts[:, None])
        yield build_mean_block(
            [f"{end}'s edges to common neighbours" for end in ENDS], scale, means[:, :2]
        )
        yield [Feature(f"covariance of {n} at common neighbours") for n in scale.names], means[:, 2]

    def _get_windows(self, last_counts: tuple[int, ...]) -> Windows:
        return Windows(self.durations, last_counts) if self.time_type else Windows()

    def _build_window_blocks(
        self, group: str, result: Aggregates, windows: Windows, scale: Scale, is_windowed: bool
    ) -> Iterator[Block]:
        """Unless `is_windowed`, the durations get counts, but no means."""
        durations = [format_duration(d, self.time_type == "dates") for d in windows.durations]
        names = [group, *(f"{group} in the last {duration}" for duration in durations)]
        yield build_count_block(names, result.counts)
        if self.time_type:
            ages = [f"time since the {which} of {group}" for which in ("first", "last")]
            steps = np.nan_to_num(result.ages / self.time_step, posinf=0)
            yield [Feature(name, self.time_step, is_logged=True) for name in ages], np.log1p(steps)
        names += [f"the last {count} of {group}" for count in windows.last_counts]
        indices = [i for i in range(len(names)) if is_windowed or not 0 < i <= len(durations)]
        yield build_mean_block([names[i] for i in indices], scale, result.means[:, indices])


def uses_labels(group: str) -> bool:
    return group.endswith(("labels", COMMON_NEIGHBOURS))


def _get_keys(owner: str, history: History, events: Events, ends: Array) -> tuple[Array, Array]:
    """Return the keys of `events` and of the pairs `ends` that match for `owner`."""
    if owner in END_OWNERS:
        end, direction = END_OWNERS[owner]
        return events.ends[direction], ends[end]
    ends = ends if owner == PAIR_OWNERS[0] else ends[::-1]
    return history.encode_pairs(events.ends), history.encode_pairs(ends)


def _exclude_pair(result: Aggregates, history: History, events: Events, ends: Array) -> Aggregates:
    """Remove the events of `ends`, so that it does not matter whether the graph has that edge."""
    keys, query_keys = history.encode_pairs(events.ends), history.encode_pairs(ends)
    own = aggregate_events(keys, events, query_keys, np.ones(len(query_keys)), Windows())
    sums = [a.means * (a.counts[:, :, None] + np.float64(PRIOR_COUNT)) for a in (result, own)]
    counts = result.counts - own.counts
    factors = (counts > 0) / (counts + PRIOR_COUNT)
    return result._replace(counts=counts, means=(sums[0] - sums[1]) * factors[:, :, None])
