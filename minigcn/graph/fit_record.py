"""The examples that a model was trained and validated on, over a chain of warm starts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from minigcn.graph.graph import Graph
from minigcn.graph.identity import hash_examples, hash_pairs
from minigcn.graph.splitting import Examples
from minigcn.graph.times import split_by_time, to_seconds
from minigcn.graph.warning import warn
from minigcn.kernels import Array

TRAIN, VAL, UNSEEN = range(3)
NO_HASHES = np.empty(0, np.uint64)
UNRECORDED_WEIGHT = 0.25  # below 1, since labels can arrive late for the trained period
MIN_MATCHED_FRACTION = 0.25  # of the recorded examples, or of the current ones if those are fewer


@dataclass(frozen=True, eq=False)
class FitRecord:
    """`hashes` has those of "train" and "val", or nothing if the model file does not list them.

    Its "labels" are the hashes of the last fit's training examples together with their labels.
    """

    hashes: Mapping[str, Array]
    is_matched: bool = True

    def match(self, hashes: Array) -> FitRecord:
        """Return the record for data whose nodes or edges have these `hashes`.

        If few of them are recorded, their ids or times may have changed, which hides the examples
        that were trained on. The record is then not comparable.
        """
        recorded = np.concatenate([self.hashes.get(name, NO_HASHES) for name in ("train", "val")])
        match_count = np.count_nonzero(np.isin(hashes, recorded, kind="sort"))
        min_count = MIN_MATCHED_FRACTION * min(len(hashes), len(recorded))
        return replace(self, is_matched=bool(match_count > min_count))

    def match_rows(self, graph: Graph, batch: Array | None, pairs: Graph | None) -> FitRecord:
        """`match`, for the arguments of `hash_rows`. A whole graph has no id that could change."""
        if pairs is not None:
            return self.match(hash_edges(pairs))
        if batch is not None:
            return self
        return self.match(hash_rows(graph, None, None, np.arange(graph.num_nodes)))

    def is_comparable(self, hashes: Array) -> bool:
        """Whether the record identifies examples as `hashes` do."""
        return self.is_matched and self._has_kind_of(hashes)

    def _has_kind_of(self, hashes: Array) -> bool:
        return bool(self.hashes) and are_indices(self.hashes["train"]) == are_indices(hashes)

    def compute_new_fraction(self, hashes: Mapping[str, Array]) -> float:
        """The fraction of a later fit's training examples that are new, or have another label."""
        name = "labels" if "labels" in hashes else "train"
        if name not in self.hashes or not self.is_comparable(hashes["train"]):
            return 1.0
        return float(np.isin(hashes[name], self.hashes[name], invert=True, kind="sort").mean())

    def find_parts(self, hashes: Array) -> Array:
        """TRAIN, VAL or UNSEEN for each. Without a comparable record, any may have been TRAIN."""
        if not self.is_comparable(hashes):
            return np.full(len(hashes), TRAIN)
        masks = [np.isin(hashes, self.hashes[name], kind="sort") for name in ("train", "val")]
        return np.select(masks, [TRAIN, VAL], UNSEEN)

    def extend(self, hashes: Mapping[str, Array]) -> dict[str, Array]:
        """The union with the `hashes` of a later fit. It lists each example once."""
        earlier = self.hashes if self._has_kind_of(hashes["train"]) else {}
        train, val = (
            np.union1d(earlier.get(name, NO_HASHES), hashes[name]) for name in ("train", "val")
        )
        return {**hashes, "train": train, "val": np.setdiff1d(val, train, assume_unique=True)}

    def extend_split(self, examples: Examples, fractions: list[float], seed: int) -> Array:
        """Return each example's part: 0 to train on, and then one for each of `fractions`.

        A recorded example keeps its part, and so does its group. Random groups of the others fill
        each held-out part up to its fraction of all examples.
        """
        own_parts = self.find_parts(examples.hashes)
        group_parts = examples.reduce_groups(own_parts)
        unseen = np.flatnonzero(group_parts == UNSEEN)
        unseen = unseen[np.argsort(examples.draw_group_keys(seed)[unseen])]
        sizes = np.bincount(examples.groups)[unseen]
        counts = np.multiply(fractions, len(own_parts))
        counts[0] = max(counts[0] - np.count_nonzero(own_parts == VAL), 0)
        # Training gets as many as validation lacks, or a third. More would shrink the test set.
        available_count = sizes.sum() - min(counts[0], sizes.sum() / 3)
        counts *= min(1, available_count / max(counts.sum(), 1))
        parts = 1 + np.searchsorted(np.cumsum(counts), np.cumsum(sizes) - sizes / 2)
        group_parts[unseen] = parts % (len(fractions) + 1)
        return np.where(own_parts == UNSEEN, group_parts[examples.groups], own_parts)

    def extend_time_split(
        self, hashes: Array, times: Array, fractions: list[float], is_by_content: bool
    ) -> Array:
        """As `extend_split`, with the latest examples held out. Each part ends before the next.

        If `is_by_content`, a later duplicate of a recorded example has its hash. It does not move
        the boundaries, and its part is -1 where it would be held out.
        """
        parts = split_by_time(times, (1 - sum(fractions), *fractions))
        recorded = self.find_parts(hashes)
        for part in VAL, TRAIN:
            is_recorded = recorded <= part
            if is_by_content:
                is_recorded = _find_trained_period(hashes, times, is_recorded)
            is_earlier = times <= times[is_recorded].max(initial=-np.inf)
            parts[is_earlier] = np.minimum(parts[is_earlier], part)
        return np.where(parts > recorded, -1, parts)

    def find_later_edges(self, graph: Graph) -> Array:
        """A mask of the edges of `graph` that are later than all that were trained on."""
        assert graph.edge_time is not None
        seconds = to_seconds(graph.edge_time)
        is_trained = self.find_parts(hash_edges(graph)) == TRAIN
        return np.asarray(seconds > seconds[is_trained].max(initial=-np.inf))


def _find_trained_period(hashes: Array, times: Array, is_recorded: Array) -> Array:
    """`is_recorded`, without the examples that only duplicate the content of an earlier one.

    The period ends where first occurrences stop being mostly recorded, which also holds if the
    original of a duplicate has left the data.
    """
    order = np.argsort(times, kind="stable")
    first = order[np.sort(np.unique(hashes[order], return_index=True)[1])]
    balance = np.r_[0, np.cumsum(np.where(is_recorded[first], 1, -UNRECORDED_WEIGHT))]
    return np.asarray(is_recorded & (times <= np.r_[-np.inf, times[first]][balance.argmax()]))


def warn_of_trained_rows(is_kept: Array, noun: str) -> None:
    if count := np.count_nonzero(~is_kept):
        note = f"{count:,} of the {len(is_kept):,} {noun} are not scored, because the earlier model"
        warn([f"{note} may have been fitted on them."])


def are_indices(hashes: Array) -> bool:
    """A node with no id is recorded by its index. The largest of some hashes is far above any."""
    return bool(hashes.max(initial=0) < 2**32)


def identify_examples(
    graph: Graph, batch: Array | None, pairs: Graph | None, rows: Array
) -> Examples:
    """`hash_rows`, with a group for each set of duplicates."""
    hashes = hash_rows(graph, batch, pairs, rows)
    if batch is None and pairs is None:
        return Examples.from_graph(graph, None, rows, hashes)
    return Examples(hashes, np.unique(hashes, return_inverse=True)[1])


def hash_edges(graph: Graph, has_times: bool = True) -> Array:
    """Identify all edges of `graph`. With `has_times`, each time of a pair is another edge."""
    times = graph.edge_time if has_times else None
    return hash_pairs(graph, graph.edge_index, None if times is None else to_seconds(times))


def hash_rows(graph: Graph, batch: Array | None, pairs: Graph | None, rows: Array) -> Array:
    """Identify `rows` of the edges of `pairs`, of the graphs in `batch`, or else of the nodes."""
    if pairs is not None:
        seconds = None if pairs.edge_time is None else to_seconds(pairs.edge_time[rows])
        return hash_pairs(pairs, pairs.edge_index[:, rows], seconds)
    hashes = hash_examples(graph, batch, rows)
    return rows.astype(np.uint64) if hashes is None else hashes
