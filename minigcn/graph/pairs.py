"""Node pairs for link prediction: validation, edge removal and negative sampling."""

from typing import Any

import numpy as np

from minigcn.graph.graph import Graph
from minigcn.graph.node_selection import Positions, get_end_names, transpose_frame
from minigcn.graph.signature import decode_schema
from minigcn.graph.types import BIPARTITE_TYPES
from minigcn.graph.validation import check_integer_array, check_node_indices
from minigcn.kernels import Array
from minigcn.randomness import get_generator

MAX_MATCH_ATTEMPT_COUNT = 20  # a dense graph may have no matching non-edge


def check_pairs(pairs: Any, graph: Graph, name: str = "pairs") -> Array:
    """Return the node indices of `pairs`, whose two rows are read as `Graph.select` reads nodes."""
    rows = transpose_frame(pairs)
    rows = list(rows) if np.iterable(rows) else []
    ends = [np.asarray(row) for row in rows[:3]]
    if len(ends) != 2 or ends[0].ndim != 1 or ends[0].shape != ends[1].shape:
        shapes = " and ".join(dict.fromkeys(str(end.shape) for end in ends)) or "()"
        raise ValueError(
            f"{name} has {len(rows)} rows of shape {shapes}, but needs shape (2, k): sources, then "
            "targets. Transpose a list of pairs with np.transpose."
        )
    if graph.encoding and (names := get_end_names(pairs)):
        source, target = map(decode_schema(graph.encoding).get_name, BIPARTITE_TYPES)
        if names[0] == target or names[1] == source:  # as the edge table named them
            ends, rows = ends[::-1], rows[::-1]
    for end, row, side in zip(ends, rows, BIPARTITE_TYPES, strict=True):
        if graph.node_ids and end.dtype.kind in "iuf" and not isinstance(row, Positions):
            graph._check_not_ids(np.unique(end).tolist(), name, side)
    ends = [
        graph.select(end, name, side) if end.dtype.kind in "OUT" else check_integer_array(end, name)
        for end, side in zip(ends, BIPARTITE_TYPES, strict=True)
    ]
    return check_node_indices(ends, graph.num_nodes, name)


def encode_pairs(pairs: Array, graph: Graph) -> Array:
    """Encode each pair as one integer, which ignores direction unless the graph is directed."""
    first, second = pairs if graph.directed else (pairs.min(axis=0), pairs.max(axis=0))
    return np.asarray(first * graph.num_nodes + second)


def get_unique_edges(graph: Graph) -> Array:
    """Return the edges in a fixed order, without duplicates, self loops or zero weights."""
    entries = graph.adjacency.csr.tocoo()
    source, target = entries.col, entries.row
    is_edge = source != target if graph.directed else source < target
    return np.array([source[is_edge], target[is_edge]], np.int64)


def remove_edges(graph: Graph, pairs: Array) -> Graph:
    """Remove `pairs` from `graph` in both directions, since a reverse edge would leak them."""
    removed_keys = encode_pairs(np.hstack([pairs, pairs[::-1]]), graph)
    edge_mask = ~np.isin(encode_pairs(graph.edge_index, graph), removed_keys, kind="sort")
    return filter_edges(graph, edge_mask)


def filter_edges(graph: Graph, edge_mask: Array) -> Graph:
    """Return `graph` with only the edges that `edge_mask` selects."""
    return graph.replace(**graph.take_edges(edge_mask))


def orient_pairs(pairs: Array, sides: Array | None) -> Array:
    """For a bipartite graph, put each pair's source first. `sides` is higher for a target."""
    if sides is None:
        return pairs
    return np.where(sides[pairs[0]] > sides[pairs[1]], pairs[::-1], pairs)


class NegativeSampler:
    """Samples pairs of distinct nodes that are neither edges of `graph` nor in `excluded`.

    With `is_target`, each pair connects a source to a target. With `is_active`, both nodes are in
    that mask or in `excluded`, unless most such pairs are edges. With `allow_repeats`, a complete
    graph is no error, and its edges are sampled.
    """

    def __init__(
        self,
        graph: Graph,
        excluded: Array,
        is_target: Array | None = None,
        is_active: Array | None = None,
        allow_repeats: bool = False,
    ) -> None:
        self.graph, self.node_sets = graph, [np.arange(graph.num_nodes)] * 2
        self.is_active = is_active
        if is_target is not None:
            self.node_sets = [np.flatnonzero(~is_target), np.flatnonzero(is_target)]
        keys = np.sort(encode_pairs(np.hstack([get_unique_edges(graph), excluded]), graph))
        if is_active is not None:
            active_nodes = np.union1d(np.flatnonzero(is_active), excluded)
            node_sets = [np.intersect1d(nodes, active_nodes) for nodes in self.node_sets]
            if len(keys) < len(node_sets[0]) * (len(node_sets[1]) - 1) / 2:
                self.node_sets = node_sets
        self._pool: Array | None = None
        # In a dense graph rejection sampling would be slow, so enumerate the candidates.
        if len(keys) >= len(self.node_sets[0]) * (len(self.node_sets[1]) - 1) / 4:
            pairs = np.reshape(np.meshgrid(*self.node_sets, indexing="ij"), (2, -1))
            pairs = pairs[:, pairs[0] != pairs[1]]
            is_free = ~np.isin(encode_pairs(pairs, graph), keys)
            if not (is_free.any() or allow_repeats):
                raise ValueError("Every pair of nodes is an edge, so there is no link to predict.")
            self._pool = pairs[:, is_free] if is_free.any() else pairs
        # A Bloom filter with one hash accepts most samples. Only the rest need a binary search.
        self._keys, self._bloom = np.append(keys, -1), np.zeros(8 * len(keys) + 1, bool)
        self._bloom[keys % len(self._bloom)] = True

    def sample(self, size: int) -> Array:
        rng = get_generator()
        if self._pool is not None:
            return self._pool[:, rng.integers(self._pool.shape[1], size=size)]
        pairs, pending = np.empty((2, size), np.int64), np.arange(size)
        while len(pending):
            sample = np.array(
                [end[rng.integers(len(end), size=len(pending))] for end in self.node_sets]
            )
            pairs[:, pending] = sample
            pending = pending[self._find_rejected(sample)]
        return pairs

    def sample_matched(self, edges: Array) -> Array:
        """A non-edge for each of `edges`, whose ends are outside `is_active` where the edge's are.

        Otherwise, if the edges come from new nodes, a degree of 0 would identify them.
        """
        rng, pairs = get_generator(), self.sample(edges.shape[1])
        if self.is_active is None:
            return pairs
        is_new, is_active = ~self.is_active[edges], self.is_active
        pending = np.flatnonzero((is_new == is_active[pairs]).any(axis=0))
        pools = [
            (ends[~is_active[ends]], nodes[is_active[nodes]])
            for ends, nodes in zip(edges, self.node_sets, strict=True)
        ]
        for _ in range(MAX_MATCH_ATTEMPT_COUNT):
            sample = edges[:, pending]
            for ends, mask, (new_nodes, active_nodes) in zip(
                sample, is_new[:, pending], pools, strict=True
            ):
                ends[mask] = rng.choice(new_nodes, mask.sum())
                ends[~mask] = rng.choice(active_nodes, (~mask).sum())
            is_rejected = self._find_rejected(sample)
            pairs[:, pending[~is_rejected]], pending = sample[:, ~is_rejected], pending[is_rejected]
        return pairs

    def _find_rejected(self, pairs: Array) -> Array:
        """A mask of the edges, the excluded pairs and the self loops."""
        keys = encode_pairs(pairs, self.graph)
        is_edge = self._bloom[keys % len(self._bloom)]
        hits = keys[is_edge]
        is_edge[is_edge] = self._keys[np.searchsorted(self._keys[:-1], hits)] == hits
        return np.asarray(is_edge | (pairs[0] == pairs[1]))
