"""Link prediction heuristics that use only the graph: degrees and common neighbours."""

import numpy as np
from scipy.sparse import csr_array

from minigcn.graph.adjacency import compute_entry_keys, expand_row_indices
from minigcn.graph.graph import Graph
from minigcn.kernels import Array
from minigcn.kernels.dense import split_rows
from minigcn.kernels.threads import map_parallel

PATHS_PER_BLOCK = 1 << 15


def get_out_degrees(graph: Graph) -> Array:
    """Return the out-degrees without self loops, of shape (nodes, 1)."""
    if not graph.directed:
        return graph.degrees
    indptr = _get_out_adjacency(graph).indptr
    return np.asarray(graph.get_cached("out degrees", lambda: np.diff(indptr).astype("f")[:, None]))


def compute_resource_allocation(graph: Graph, pairs: Array) -> Array:
    """For each pair (i, j), sum 1 / degree(k) over the paths i→k→j (Zhou et al. 2009)."""
    successors, predecessors = _get_out_adjacency(graph), _get_in_adjacency(graph)
    # Each pair starts from its end of lower degree, so that a hub is not expanded for every pair.
    is_forward = get_out_degrees(graph)[pairs[0], 0] <= graph.degrees[pairs[1], 0]
    scores = np.zeros(pairs.shape[1], np.float32)
    scores[is_forward] = _sum_paths(graph, successors, predecessors, pairs[:, is_forward])
    scores[~is_forward] = _sum_paths(graph, predecessors, successors, pairs[::-1, ~is_forward])
    return scores


def _sum_paths(graph: Graph, first: csr_array, last: csr_array, pairs: Array) -> Array:
    """Sum 1 / degree(k) over the columns k that row i of `first` and row j of `last` share."""
    if pairs.size == 0:
        return np.zeros(0, np.float32)
    keys = graph.get_cached(("keys", id(last)), lambda: np.r_[compute_entry_keys(last), -1])
    starts, ends = pairs
    order = ends.argsort()  # sorted queries have better cache locality
    scores = np.zeros(len(ends), np.float32)

    def score_block(block: slice) -> None:
        first_hops, rows = first[starts[order[block]]], ends[order[block]].astype(np.int64)
        pair, middle = expand_row_indices(first_hops), first_hops.indices
        queries = (rows * graph.num_nodes)[pair] + middle
        block_keys = keys[last.indptr[rows[0]] : last.indptr[rows[-1] + 1] + 1]
        is_path = block_keys[np.searchsorted(block_keys[:-1], queries)] == queries
        weights = 1 / graph.degrees[middle[is_path], 0]
        scores[order[block]] = np.bincount(pair[is_path], weights, first_hops.shape[0])

    path_count = int((first.indptr[starts + 1] - first.indptr[starts]).sum())
    map_parallel(score_block, split_rows(len(starts), path_count // PATHS_PER_BLOCK))
    return scores


def get_second_hop(graph: Graph, targets: Array) -> csr_array:
    """Return M, for which `get_out_neighbours(graph, sources) @ M` is that score for all pairs.

    It has a column for each of `targets`, which are distinct.
    """

    def build() -> csr_array:
        columns = _get_in_adjacency(graph)[targets]
        columns.data /= np.maximum(graph.degrees[columns.indices, 0], 1)
        return csr_array(columns.T)

    is_all = np.array_equal(targets, np.arange(graph.num_nodes))
    return graph.get_cached("second hop", build) if is_all else build()


def get_out_neighbours(graph: Graph, sources: Array) -> csr_array:
    """Return a sparse 0/1 row of out-neighbours for each of `sources`, without self loops."""
    return _get_out_adjacency(graph)[sources]


def _get_in_adjacency(graph: Graph) -> csr_array:
    a = _get_out_adjacency(graph)
    return graph.get_cached("in adjacency", lambda: csr_array(a.T)) if graph.directed else a


def _get_out_adjacency(graph: Graph) -> csr_array:
    def build() -> csr_array:
        a = csr_array(graph.adjacency.T.csr, copy=True)
        a.data[:] = expand_row_indices(a) != a.indices
        a.eliminate_zeros()
        return a

    return graph.get_cached("out adjacency", build)
