"""Receptive fields: the k-hop neighbourhoods of target nodes, with neighbour sampling."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from minigcn.graph.adjacency import AdjacencyKind
from minigcn.graph.graph import Graph
from minigcn.kernels import Array, SparseMatrix, gather
from minigcn.kernels.sparse import get_row_view
from minigcn.randomness import get_generator

MIN_DEDUP_FRACTION = 1 / 8  # of all nodes: a smaller sample rarely has duplicates
MAX_TARGET_FRACTION = 2 / 3  # of all nodes: with more targets, copying Â costs more than it saves


class ReceptiveField:
    """The nodes within `hops` edges of the distinct `targets`, in breadth-first order.

    In that order, the rows that each layer needs are a prefix of those of the previous layer:
    `nodes` starts with the targets, and the first `sizes[k]` of them are within k hops.

    `fanout[k]` limits the neighbours of the nodes at k hops to a random sample; its last value
    applies to all later hops. With 0, a node's own features approximate those of its neighbours.

    The cost is proportional to the field, not to the graph. A sampled last frontier that is a
    small fraction of the graph is not deduplicated: it lists a node once for each outgoing edge.
    """

    def __init__(self, graph: Graph, targets: Array, hops: int, fanout: Sequence[int] = ()) -> None:
        self.graph, self.sizes = graph, [len(targets)]
        frontiers, self._rows, self._columns = [targets], [], []
        with _borrow_buffer(graph) as index:  # 1-based, with 0 for an unvisited node
            index[targets] = np.arange(1, len(targets) + 1)
            visited_count = len(targets)
            for hop in range(hops):
                limit = fanout[min(hop, len(fanout) - 1)] if fanout else None
                self._rows.append(_RowSample(graph, frontiers[-1], limit))
                frontier = sources = self._rows[-1].sources
                is_small = len(sources) < MIN_DEDUP_FRACTION * graph.num_nodes
                if limit and hop == hops - 1 and is_small:
                    self._columns.append(np.arange(len(frontier), dtype=np.int32) + self.sizes[-1])
                else:
                    frontier = _sort_unique(sources[index.take(sources) == 0], graph.num_nodes)
                    index[frontier] = np.arange(1, len(frontier) + 1) + self.sizes[-1]
                    self._columns.append(index.take(sources) - 1)
                    visited_count += len(frontier)
                frontiers.append(frontier)
                self.sizes.append(self.sizes[-1] + len(frontier))
            self.nodes = np.concatenate(frontiers)
            index[self.nodes[:visited_count]] = 0
        self.entry_counts = list(accumulate(len(rows.entries) for rows in self._rows))
        self._relabeled: dict[AdjacencyKind, csr_array] = {}
        self._blocks: dict[tuple[AdjacencyKind, int, int], SparseMatrix] = {}

    def to_local_indices(self, nodes: Array) -> Array:
        """Map the graph's node indices to the field's, or to -1 outside it."""
        with _borrow_buffer(self.graph) as index:
            index[self.nodes] = np.arange(1, len(self.nodes) + 1)
            local_indices: Array = index.take(nodes) - 1
            index[self.nodes] = 0
        return local_indices

    def get_block(self, kind: AdjacencyKind, hops: int) -> SparseMatrix:
        """Return the submatrix that maps the nodes within `hops` + 1 to those within `hops`.

        It is sliced from the full graph's matrix, so it is normalized by the true degrees.
        """
        key = kind, self.sizes[hops], self.sizes[hops + 1]
        if key not in self._blocks:
            self._blocks[key] = SparseMatrix(
                get_row_view(self._get_relabeled(kind), slice(0, key[1]), key[2])
            )
        return self._blocks[key]

    def take_entry_rows(self, table: Any, hops: int) -> Any:
        """Select the block's entries from a table with a row for each entry of Â."""
        return gather(table, np.concatenate([rows.entries for rows in self._rows[: hops + 1]]))

    def _get_relabeled(self, kind: AdjacencyKind) -> csr_array:
        if kind not in self._relabeled:
            matrix = self.graph.get_adjacency(kind)
            values = np.concatenate([rows.get_values(matrix, kind) for rows in self._rows])
            columns = np.concatenate(self._columns)
            lengths = np.concatenate([[0], *(rows.lengths for rows in self._rows)])
            indptr = np.cumsum(lengths, dtype=self.graph.pattern.csr.indptr.dtype)
            self._relabeled[kind] = csr_array((values, columns, indptr), tuple(self.sizes[-2:]))
        return self._relabeled[kind]


class FullGraphField:
    """A receptive field of all nodes, in their original order. It copies no matrix."""

    def __init__(self, graph: Graph, hops: int) -> None:
        self.graph, self.nodes = graph, np.arange(graph.num_nodes)
        self.sizes = [graph.num_nodes] * (hops + 1)
        self.entry_counts = [len(graph.pattern.values) for _ in range(hops)]

    def take_entry_rows(self, table: Any, hops: int) -> Any:
        return table

    def get_block(self, kind: AdjacencyKind, hops: int) -> SparseMatrix:
        return self.graph.get_adjacency(kind)


Field = ReceptiveField | FullGraphField


def build_field(
    graph: Graph, target_sets: Sequence[Array], hops: int
) -> tuple[Field, Sequence[Array | slice]]:
    """Return the unsampled field of disjoint target sets, and each set's indices in it."""
    bounds = [0, *accumulate(map(len, target_sets))]
    if hops and bounds[-1] > MAX_TARGET_FRACTION * graph.num_nodes:
        return FullGraphField(graph, hops), target_sets
    field = ReceptiveField(graph, np.concatenate(target_sets), hops)
    return field, [slice(*ends) for ends in pairwise(bounds)]


class _RowSample:
    """The entries of some rows of Â: all, or the diagonal and a sample of `limit` others."""

    def __init__(self, graph: Graph, nodes: Array, limit: int | None) -> None:
        csr, self.self_only_nodes = graph.pattern.csr, nodes if limit == 0 else None
        starts = csr.indptr[nodes]
        degrees = csr.indptr[nodes + 1] - starts
        self.lengths = degrees if limit is None else np.minimum(degrees, limit + 1)
        row_starts = np.cumsum(self.lengths) - self.lengths
        ranks = np.arange(self.lengths.sum())
        self.weights: Array | None = None
        if limit is None:
            self.entries = ranks + np.repeat(starts - row_starts, self.lengths)
        else:
            # Systematic sampling from a random start gives every neighbour the same probability.
            # Weighting each by `stride` keeps the sum unbiased. For 2 of 6, the stride is 3 and the
            # sample is 0 and 3, or 1 and 4, or 2 and 5.
            stride = np.maximum(degrees - 1, 1) / np.maximum(self.lengths - 1, 1)
            start = get_generator().integers(np.maximum(degrees - 1, 1)) + 0.5
            offset = starts + start / np.maximum(self.lengths - 1, 1) - (row_starts + 1) * stride
            weights, diagonal = np.repeat(stride, self.lengths), graph.diagonal_indices[nodes]
            self.entries = (np.repeat(offset, self.lengths) + ranks * weights).astype(np.int64)
            self.entries += self.entries >= np.repeat(diagonal, self.lengths)
            self.entries[row_starts], weights[row_starts] = diagonal, 1
            self.weights = weights.astype(np.float32)
        self.sources = csr.indices.take(self.entries)

    def get_values(self, matrix: SparseMatrix, kind: AdjacencyKind) -> Array:
        if self.self_only_nodes is not None:  # a hub's row sum exceeds 1 and would compound
            totals = matrix.row_sums.take(self.self_only_nodes)
            return np.minimum(totals, 1) if kind in ("gcn", "symmetric") else totals
        values = matrix.values.take(self.entries)
        return np.asarray(values if self.weights is None else values * self.weights)


@contextmanager
def _borrow_buffer(graph: Graph) -> Iterator[Array]:
    """Borrow a pooled zero array of length num_nodes, which the caller must reset to zero."""
    pool: list[Array] = graph.get_cached("index buffers", list)  # allocating one costs O(nodes)
    try:
        buffer = pool.pop()
    except IndexError:  # other threads are using all of them
        buffer = np.zeros(graph.num_nodes, np.int32)
    yield buffer
    pool.append(buffer)


def _sort_unique(nodes: Array, num_nodes: int) -> Array:
    """Return the unique `nodes`, sorted for memory locality."""
    if len(nodes) > num_nodes / 16:
        is_present = np.zeros(num_nodes, bool)
        is_present[nodes] = True
        return np.flatnonzero(is_present)
    nodes = np.sort(nodes)
    return nodes[np.diff(nodes, prepend=-1) > 0]
