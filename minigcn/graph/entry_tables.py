"""Edge features and edge types, as tables with a row for each entry of Â.

Both directions of an undirected edge get its attributes, and an added self loop gets none.
Duplicate edges coalesce into one entry, with the mean of their features and all of their types.
"""

from typing import Any, Literal

import numpy as np
from scipy.sparse import csr_array, get_index_dtype

from minigcn.graph.adjacency import SYMMETRY_RTOL, number_entries, sort_entries
from minigcn.graph.graph import Graph
from minigcn.graph.types import encode_types, get_type_names
from minigcn.kernels import Array, SparseMatrix
from minigcn.kernels.dense import split_rows
from minigcn.kernels.sparse import get_row_view, set_read_only

BLOCK_ENTRIES = 1 << 21  # of Â, which bounds the temporary arrays of a large graph

TableKind = Literal["features", "types", "shares"]


def get_entry_table(graph: Graph, table: TableKind, width: int) -> Any:
    """Return a cached table: dense "features", or sparse with `width` columns, one for each type.

    "types" is multi-hot. "shares" holds each entry's weight in the mean over the incoming edges of
    that type at its target node.
    """
    builders = {"features": _build_features, "types": _build_types, "shares": _build_type_weights}
    return graph.get_cached((table, width), lambda: builders[table](graph, width))


def _build_features(graph: Graph, width: int) -> Any:
    assert graph.edge_attr is not None
    edges, entries = _map_edges_to_entries(graph)
    shape, is_listed = (len(graph.pattern.values), len(graph.edge_attr)), edges >= 0
    if len(edges) == shape[0] and shape[1]:  # no entry has several edges
        table = graph.edge_attr.astype(np.float32, copy=False).take(edges, 0)
        table[np.flatnonzero(~is_listed)] = 0
        return set_read_only(table)
    edges, entries = edges[is_listed], entries[is_listed]
    averaging = csr_array((np.ones(len(edges), bool), (entries, edges)), shape)
    del edges, entries
    counts = np.diff(averaging.indptr)
    averaging.data = np.repeat(1 / np.maximum(counts, 1, dtype=np.float32), counts)
    return set_read_only((averaging @ graph.edge_attr).astype(np.float32, copy=False))


def _build_types(graph: Graph, width: int) -> SparseMatrix:
    types = graph.edge_type
    if types is None:  # all edges are of one type
        types = np.zeros(graph.edge_index.shape[1], np.int64)
    elif types.dtype == object:
        types = encode_types(types, get_type_names(types, "edge_type"))
    if types.max(initial=0) >= width:
        raise ValueError(
            f"The graph has edges of type number {types.max()}, and the layer has {width} "
            "types, numbered from 0. Build it with more edge_types."
        )
    edges, entries = _map_edges_to_entries(graph)
    types = np.append(types, -1).astype(entries.dtype)[edges]
    del edges
    entries, types = entries[types >= 0], types[types >= 0]
    shape = len(graph.pattern.values), width
    table = csr_array((np.ones(len(types), bool), (entries, types)), shape)  # duplicates count once
    table.data = table.data.astype(np.float32)
    return SparseMatrix(table)


def _build_type_weights(graph: Graph, width: int) -> SparseMatrix:
    types = _build_types(graph, width).csr
    a = graph.get_adjacency("none" if graph.weighted else "ones").csr
    shares = np.empty(types.nnz, np.float32)
    for rows in split_rows(graph.num_nodes, a.nnz // BLOCK_ENTRIES):
        entries = a.indptr[[rows.start, rows.stop]]
        blocks = get_row_view(types, slice(*entries), width), get_row_view(a, rows, a.shape[1])
        weights = compute_type_weights(*map(SparseMatrix, blocks))
        shares[slice(*types.indptr[entries])] = weights.values
    types.data = shares
    return SparseMatrix(types)


def compute_type_weights(types: SparseMatrix, a: SparseMatrix) -> SparseMatrix:
    """Return the table "shares", from some rows `a` of A + I and the `types` of their entries."""
    weights, width = a.values[types.entry_rows].astype(np.float64), types.shape[1]
    groups = a.entry_rows[types.entry_rows] * width + types.csr.indices
    if a.shape[0] * width > 8 * len(groups):  # most nodes lack most types
        groups = np.unique(groups, return_inverse=True)[1]
    weights /= np.bincount(groups, weights)[groups]
    table: SparseMatrix = types.with_values(weights.astype(np.float32))
    return table


def _map_edges_to_entries(graph: Graph) -> tuple[Array, Array]:
    """Return the index of each edge, twice if undirected, and that of its entry in Â.

    They are in the order of the entries, and include an edge -1 for each added self loop.
    """
    node_count, edge_count = graph.num_nodes, graph.edge_index.shape[1]
    dtype = get_index_dtype(maxval=2 * edge_count + node_count)
    listed, ends = np.arange(edge_count, dtype=dtype), graph.edge_index.astype(dtype)
    if graph.edge_weight is not None:
        listed, ends = listed[graph.edge_weight > 0], ends[:, graph.edge_weight > 0]
    directions = [ends] if graph.directed else [ends, ends[::-1]]
    nodes = np.arange(node_count, dtype=dtype)
    sources, targets = (np.concatenate([*(d[end] for d in directions), nodes]) for end in (0, 1))
    edges = np.concatenate([*[listed] * len(directions), np.full(node_count, -1, dtype)])
    del listed, ends, directions
    a = sort_entries(sources, targets, edges, node_count)
    has_duplicates = len(edges) > len(graph.pattern.values)
    return a.data, number_entries(a) if has_duplicates else np.arange(len(edges), dtype=dtype)


def count_duplicates(edge_index: Array, weights: Array | None, count: int, directed: bool) -> Array:
    """Return each edge's multiplicity. The reverse of an undirected edge is not a duplicate."""
    if edge_index.size == 0:
        return np.zeros(0)
    counts = np.ones(edge_index.shape[1]) if weights is None else 1.0 * (weights > 0)
    a = csr_array((counts, tuple(edge_index)), (count, count))
    return np.asarray((a if directed else a.maximum(a.T))[tuple(edge_index)])


def find_asymmetric_edges(graph: Graph) -> Array:
    """Return the indices of the edges whose reverse is listed with other mean features."""
    assert graph.edge_attr is not None
    edges = np.flatnonzero(graph.edge_index[0] != graph.edge_index[1])
    if graph.edge_weight is not None:
        edges = edges[graph.edge_weight[edges] > 0]
    source, target = graph.edge_index[:, edges].astype(np.int64)
    keys = np.minimum(source, target) * graph.num_nodes + np.maximum(source, target)
    groups = 2 * np.unique(keys, return_inverse=True)[1] + (source > target)  # reverse: groups ^ 1
    counts = np.bincount(groups, minlength=2 * len(groups))
    has_reverse = counts[groups ^ 1] > 0
    edges, groups = edges[has_reverse], groups[has_reverse]
    is_asymmetric = np.zeros(len(edges), bool)
    for column in graph.edge_attr.T:
        means = np.bincount(groups, column[edges] / counts[groups], len(counts))
        is_asymmetric |= ~np.isclose(means[groups], means[groups ^ 1], SYMMETRY_RTOL, 0)
    return np.asarray(edges[is_asymmetric])
