"""Features of pairs from timed edges: recent activity, recent paths, and the pair's own edges.

An edge's age is the number of later edges. So the unit of time does not matter, and neither does
a long pause or a mistyped date.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array, get_index_dtype

from minigcn.graph import Graph
from minigcn.graph.adjacency import (
    compute_entry_keys,
    expand_row_indices,
    number_entries,
    sort_entries,
)
from minigcn.graph.holdout import find_events
from minigcn.graph.times import to_seconds
from minigcn.kernels import Array

HALF_LIVES = 1 / 256, 1 / 64, 1 / 16, 1 / 4, np.inf  # as fractions of the edges in training
PATH_HALF_LIVES = 2, 3, 4  # indices in HALF_LIVES
MAX_MIDDLE_DEGREE = 256  # with no limit, the paths through a hub would take quadratic time
MAX_BLOCK_ENTRY_COUNT = 1 << 22


class HistoryLayout(NamedTuple):
    """Which features there are. `is_directed` is False for a bipartite graph."""

    edge_count: int  # the unit of HALF_LIVES
    is_bipartite: bool
    is_directed: bool
    has_repeats: bool

    @property
    def is_symmetric(self) -> bool:
        return not (self.is_bipartite or self.is_directed)

    @property
    def node_feature_count(self) -> int:
        return len(HALF_LIVES) * (2 + self.is_directed)

    @property
    def groups(self) -> dict[str, slice]:
        """The columns of `EdgeHistory.compute_pair_features`, by their meaning."""
        node_count, path_count = self.node_feature_count, len(PATH_HALF_LIVES)
        counts = {
            "bias": 1,
            "activity of the source": node_count,
            "activity of the target": node_count,
            "paths of three edges": path_count,
            "paths of two edges": path_count * (not self.is_bipartite),
            "earlier edges of the pair": (2 * len(HALF_LIVES) + 1 + node_count) * self.has_repeats,
            "earlier edges of the reverse pair": len(HALF_LIVES) * self.is_directed,
        }
        ends = zip(counts.items(), np.cumsum(list(counts.values())).tolist(), strict=True)
        return {name: slice(end - count, end) for (name, count), end in ends}

    @property
    def width(self) -> int:
        return int(list(self.groups.values())[-1].stop)

    def split_weights(self, weights: Array) -> list[Array]:
        """Views of those of the bias, the source, the target, the paths and the pair's edges."""
        bounds = [group.stop for group in self.groups.values()]
        return np.split(weights, [*bounds[:3], bounds[4]], axis=-1)


class Paths(NamedTuple):
    """The feature transform(E M Eᵀ), for E = `ends` and the symmetric M = `middle`."""

    ends: csr_array
    middle: csr_array
    transform: Callable[[Array], Array]
    costs: Array  # for each row of E M, an upper bound of its number of entries

    @classmethod
    def create(cls, ends: Any, middle: Any, transform: Callable[[Array], Array]) -> Paths:
        ends, middle = csr_array(ends, dtype=np.float32), csr_array(middle, dtype=np.float32)
        costs = _sum_segments(np.diff(middle.indptr).take(ends.indices), ends.indptr)
        return cls(ends, middle, transform, np.minimum(costs, ends.shape[0]))

    def compute_block(self, sources: Array, targets: Array) -> Array:
        block, last = np.empty((len(sources), len(targets)), np.float32), self.ends[targets]
        for rows, first in self._iterate_first_hops(sources):
            if first.shape[0] == 1 or _is_nearly_dense(first):  # which saves transposing `last`
                block[rows] = (last @ first.T.toarray(order="C")).T
            else:
                block[rows] = (first @ last.T).toarray()
        return self.transform(block)

    def compute_pairs(self, pairs: Array) -> Array:
        """Each pair starts at its end of higher degree, whose first hops many pairs share."""
        degrees = np.diff(self.ends.indptr)[pairs]
        starts, ends = np.where(degrees[0] >= degrees[1], pairs, pairs[::-1])
        order, values = np.argsort(starts), np.zeros(len(starts), np.float32)
        sources, inverse = np.unique(starts[order], return_inverse=True)
        for rows, first in self._iterate_first_hops(sources):
            look_up = _build_lookup(first)
            low, high = np.searchsorted(inverse, [rows.start, rows.stop])
            for part in _split_by_cost(degrees.min(axis=0)[order[low:high]]):
                indices = order[low:high][part]
                last = self.ends[ends[indices]]
                pair = expand_row_indices(last)
                first_rows = (inverse[low:high][part] - rows.start)[pair]
                terms = look_up(first_rows * first.shape[1] + last.indices) * last.data
                values[indices] = np.bincount(pair, terms, len(indices))
        return self.transform(values)

    def _iterate_first_hops(self, sources: Array) -> Iterator[tuple[slice, csr_array]]:
        for rows in _split_by_cost(self.costs[sources]):
            yield rows, self.ends[sources[rows]] @ self.middle


class EdgeHistory:
    """The state of a graph after its latest edge. An edge with no time counts as the earliest."""

    def __init__(self, graph: Graph, layout: HistoryLayout) -> None:
        self.layout, self.node_count = layout, graph.num_nodes
        rows = np.flatnonzero(find_events(graph))
        times = np.zeros(0) if graph.edge_time is None else to_seconds(graph.edge_time[rows])
        _, ranks, tie_counts = np.unique(times, return_inverse=True, return_counts=True)
        ages = len(times) - np.cumsum(tie_counts) + (tie_counts - 1) / 2
        forward = self._build_entries(graph.edge_index.take(rows, 1))
        # For each half-life and entry (i, j), the decayed number of edges from i to j.
        counts = np.zeros((len(HALF_LIVES), len(self.keys)), np.float32)
        for row, fraction in enumerate(HALF_LIVES):
            weights = np.exp2(-np.minimum(ages / (fraction * layout.edge_count), 60))
            counts[row] = np.bincount(forward, weights.take(ranks), len(self.keys))
        totals = counts + [row.take(self.reverse_entries) for row in counts]
        self.strengths = np.minimum(totals, 1)  # a neighbour counts at most once
        self.counts = (counts if layout.is_directed else totals).T
        per_entry = [self.strengths, totals, *[counts] * layout.is_directed]
        sums = [_sum_segments(values, self.indptr) for a in per_entry for values in a]
        self.node_features = np.log1p(np.transpose(sums)).astype(np.float32)

    def _build_entries(self, edges: Array) -> Array:
        """Store an entry for each pair with an edge in either direction. Return each edge's."""
        dtype = get_index_dtype(maxval=max(edges.size, self.node_count))
        ends = edges.astype(dtype)
        indices = np.arange(edges.size, dtype=dtype)  # of the edges, and then of their reverses
        a = sort_entries(ends[::-1].ravel(), ends.ravel(), indices, self.node_count)
        numbers, entries = number_entries(a), np.empty(edges.size, np.intp)
        entries[a.data] = numbers
        self.indptr = np.append(numbers, numbers.max(initial=-1) + 1)[a.indptr].astype(dtype)
        self.entry_rows = np.repeat(np.arange(self.node_count), np.diff(self.indptr))
        self.entry_columns = np.empty(len(self.entry_rows), dtype)
        self.entry_columns[numbers] = a.indices
        self.keys = self.entry_rows * self.node_count + self.entry_columns
        self.reverse_entries = np.empty(len(self.keys), np.intp)
        self.reverse_entries[entries] = np.roll(entries, edges.shape[1])
        return entries[: edges.shape[1]]

    @cached_property
    def paths(self) -> list[Paths]:
        three_hops, two_hops, row_lengths = [], [], np.diff(self.indptr)
        for strengths in (self.strengths[index] for index in PATH_HALF_LIVES):
            degrees = _sum_segments(strengths, self.indptr)
            scales = (degrees + 1) ** -0.5
            values = strengths * np.repeat(scales, row_lengths) * scales.take(self.entry_columns)
            ends, middle = self._to_matrix(values), self._prune_entries(values)
            # Dividing by the roots of both ends' mean values makes the typical value 1.
            means = ends @ (middle @ _sum_segments(values, self.indptr))
            means /= max(np.count_nonzero(degrees), 1)
            ends = self._to_matrix(values * np.repeat((means + 1e-12) ** -0.5, row_lengths))
            three_hops.append(Paths.create(ends, middle, np.log1p))
            if not self.layout.is_bipartite:
                two_hops.append(
                    Paths.create(self._to_matrix(strengths), diags_array(scales**2), np.sqrt)
                )
        return three_hops + two_hops

    def compute_pair_features(self, pairs: Array) -> Array:
        features = np.zeros((pairs.shape[1], self.layout.width), np.float32)
        bias, source, target, paths, own = self.layout.split_weights(features)
        bias[:], source[:], target[:] = 1, *self.node_features[pairs]
        paths[:] = np.transpose([path.compute_pairs(pairs) for path in self.paths])
        entries = _find_keys(self.keys, pairs[0].astype(np.int64) * self.node_count + pairs[1])
        own[entries >= 0] = self.compute_entry_features(entries[entries >= 0])
        return features

    def find_entries(self, sources: Array, targets: Array) -> tuple[Array, Array, Array]:
        """The pairs that have an edge: their indices in both arguments, and their entries."""
        block = self._entry_numbers[sources][:, targets].tocoo()
        return block.row, block.col, block.data - 1

    def compute_entry_features(self, entries: Array) -> Array:
        """The features of a pair that come from its own edges, and from those of its reverse."""
        parts = [np.zeros((len(entries), 0), np.float32)]
        if self.layout.has_repeats:
            counts, node_features = np.log1p(self.counts[entries]), self.node_features
            activity = node_features[self.entry_columns[entries]]
            if self.layout.is_symmetric:
                activity = (activity + node_features[self.entry_rows[entries]]) / 2
            has_edge = np.sign(counts[:, -1:])
            parts += [counts, np.sqrt(counts), has_edge, has_edge * activity]
        if self.layout.is_directed:
            parts.append(np.log1p(self.counts[self.reverse_entries[entries]]))
        return np.hstack(parts)

    @cached_property
    def _entry_numbers(self) -> csr_array:
        return self._to_matrix(np.arange(1, len(self.keys) + 1))

    def _to_matrix(self, values: Array) -> csr_array:
        return csr_array((values, self.entry_columns, self.indptr), (self.node_count,) * 2)

    def _prune_entries(self, values: Array) -> csr_array:
        """Keep the entries that are among the MAX_MIDDLE_DEGREE largest of both their ends."""
        is_kept = np.ones(len(values), bool)
        for node in np.flatnonzero(np.diff(self.indptr) > MAX_MIDDLE_DEGREE):
            row = slice(self.indptr[node], self.indptr[node + 1])
            threshold = np.partition(values[row], -MAX_MIDDLE_DEGREE - 1)[-MAX_MIDDLE_DEGREE - 1]
            is_kept[row] = values[row] > threshold * (1 + 1e-6)  # ties are dropped together
        kept = np.flatnonzero(is_kept & is_kept.take(self.reverse_entries))
        indptr = np.searchsorted(kept, self.indptr).astype(self.indptr.dtype)
        return csr_array((values[kept], self.entry_columns[kept], indptr), (self.node_count,) * 2)


class HistoryTerms(NamedTuple):
    """The features of `history` times `weights`, for many sources against many candidates."""

    history: EdgeHistory
    weights: Array
    is_transposed: bool = False  # whether the candidates are the sources of a bipartite graph

    def add_scores(self, scores: Array, sources: Array, candidates: Array) -> None:
        history = self.history
        bias, *node_weights, path_weights, own_weights = history.layout.split_weights(self.weights)
        row_weights, column_weights = node_weights[:: -1 if self.is_transposed else 1]
        scores += (history.node_features[sources] @ row_weights + bias)[:, None]
        scores += history.node_features[candidates] @ column_weights
        if path_weights.any():
            for path, weight in zip(history.paths, path_weights, strict=True):
                scores += weight * path.compute_block(sources, candidates)
        if own_weights.any():
            rows, columns, entries = history.find_entries(sources, candidates)
            entries = history.reverse_entries[entries] if self.is_transposed else entries
            scores[rows, columns] += history.compute_entry_features(entries) @ own_weights


def _sum_segments(values: Array, indptr: Array) -> Array:
    """The float64 sum of each `values[indptr[i] : indptr[i + 1]]`."""
    sums, is_nonempty = np.zeros(len(indptr) - 1), indptr[1:] > indptr[:-1]
    sums[is_nonempty] = np.add.reduceat(values, indptr[:-1][is_nonempty], dtype=np.float64)
    return sums


def _is_nearly_dense(matrix: csr_array) -> bool:
    """Such a matrix is several times faster to use as an array."""
    return bool(matrix.nnz > matrix.shape[0] * matrix.shape[1] / 20)


def _build_lookup(matrix: csr_array) -> Callable[[Array], Array]:
    """A function from flat indices to the values of `matrix`."""
    if _is_nearly_dense(matrix):
        return np.asarray(matrix.toarray()).take
    matrix.sort_indices()
    keys, values = compute_entry_keys(matrix), np.r_[matrix.data, 0]
    return lambda indices: values[_find_keys(keys, indices)]


def _find_keys(keys: Array, queries: Array) -> Array:
    """The index of each query in the sorted `keys`, or -1."""
    indices = np.searchsorted(keys, queries)
    is_found = indices < len(keys)
    is_found[is_found] = keys[indices[is_found]] == queries[is_found]
    return np.where(is_found, indices, -1)


def _split_by_cost(costs: Array) -> list[slice]:
    blocks = np.cumsum(costs) // MAX_BLOCK_ENTRY_COUNT
    bounds = [*np.flatnonzero(np.diff(blocks, prepend=-1)).tolist(), len(costs)]
    return [slice(start, stop) for start, stop in pairwise(bounds)]
