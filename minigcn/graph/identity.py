"""Hashes that identify an example, whatever its row index: a node by id, a graph by content."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from minigcn.graph.graph import Graph
from minigcn.kernels import Array

HASH_HOP_COUNT = 6  # graphs that differ only beyond this many hops have equal hashes
MAX_DUPLICATE_COUNT = 20  # a more frequent row of node features is a default, such as all blanks
MAX_CHANCE_MATCHES = 0.05  # the expected number of rows that equal a duplicate by coincidence
_PREFIX_WIDTH = 4  # columns, which already tell most rows of measurements apart
_BLOCK_SIZE = 1 << 20  # elements of a dense matrix that are hashed at once


def hash_strings(strings: Sequence[Any]) -> Array:
    """Return the CRC-32 of each string. Saved splits depend on it."""
    return np.fromiter(map(zlib.crc32, map(str.encode, map(str, strings))), np.uint64, len(strings))


def shuffle_hashes(hashes: Array, seed: int) -> Array:
    """Return a random sort key for each hash. Equal hashes get equal keys."""
    for factor in np.random.SeedSequence(seed).generate_state(2, np.uint64) | np.uint64(1):
        hashes = hashes * factor
        hashes ^= hashes >> np.uint64(31)
    return hashes


def hash_examples(graph: Graph, batch: Array | None, rows: Array) -> Array | None:
    """Return a 64-bit hash for `rows` of the graphs in `batch`, or else of the nodes' ids."""
    if batch is not None:
        return np.asarray(hash_graphs(graph, batch)[rows])
    if graph.node_ids is None:
        return None
    return _hash_ids([graph.node_ids[row] for row in rows.tolist()])


def hash_pairs(graph: Graph, pairs: Array, seconds: Array | None = None) -> Array:
    """Return a 64-bit hash of each pair's two ids, in either order, and of any time."""
    nodes = _mix_bits(_hash_ids(graph.node_ids or range(graph.num_nodes)))
    hashes = nodes[pairs[0]] + nodes[pairs[1]]
    if seconds is not None:
        hashes += _mix_bits(seconds.astype(np.float64).view(np.uint64))
    return np.asarray(hashes)


def hash_with_values(hashes: Array, values: Array) -> Array:
    """Return a hash of each of `hashes` together with its row of `values`."""
    return _mix_bits(hashes) + _hash_rows(values, np.arange(len(hashes)))


def _hash_ids(node_ids: Sequence[Any]) -> Array:
    ids = [str(node).removesuffix(".0") for node in node_ids]  # pandas writes 3 as 3.0
    return np.asarray(hash_strings(ids) << np.uint64(32) | hash_strings([s[::-1] for s in ids]))


def hash_graphs(union: Graph, batch: Array) -> Array:
    """Return a hash of each graph's features and edges that ignores the order of both."""
    nodes = _hash_attributes(union.num_nodes, union.x, union.node_type)
    weights = None if union.edge_weight is None else union.edge_weight[:, None]
    edges = _hash_attributes(union.edge_index.shape[1], union.edge_attr, union.edge_type)
    edges = _mix_bits(edges) + _hash_attributes(len(edges), weights, None)
    ends = union.edge_index if union.directed else np.sort(union.edge_index, axis=0)
    # An undirected edge may be listed in one direction or in both.
    pairs = (ends[0] * union.num_nodes + ends[1]).astype(np.uint64)
    _, distinct = np.unique(_mix_bits(pairs) + _mix_bits(_mix_bits(edges)), return_index=True)
    return _hash_structure(nodes, ends[:, distinct], edges[distinct], batch, union.directed)


def rank_graphs(union: Graph, batch: Array, rows: Array, hashes: Array) -> Array:
    """Return the rank of each of `rows` in an order that ignores the graphs' indices and units.

    The order is by structure, then by the maxima of some features, and last by content `hashes`.
    """
    edge_batch, keys = batch[union.edge_index[0]], [hashes]
    weights = None if union.edge_weight is None else union.edge_weight[:, None]
    for matrix, members in (weights, edge_batch), (union.edge_attr, edge_batch), (union.x, batch):
        if matrix is not None:
            columns: Any = matrix[:, :_PREFIX_WIDTH]
            maxima = np.full((batch.max() + 1, columns.shape[1]), -np.inf, columns.dtype)
            np.maximum.at(maxima, members, columns.toarray() if issparse(columns) else columns)
            keys += list(maxima[rows].T)
    structure = Graph(None, union.edge_index, None, union.num_nodes, union.directed)
    return np.argsort(np.lexsort([*keys, hash_graphs(structure, batch)[rows]]))


def _hash_structure(nodes: Array, ends: Array, edges: Array, batch: Array, directed: bool) -> Array:
    """The Weisfeiler-Lehman hash: each hop mixes a node's hash with the sum of its neighbours'."""
    reverse_edges = _mix_bits(edges) if directed else edges
    for _ in range(HASH_HOP_COUNT):
        totals = _mix_bits(nodes)
        np.add.at(totals, ends[1], _mix_bits(_mix_bits(edges) + nodes[ends[0]]))
        np.add.at(totals, ends[0], _mix_bits(_mix_bits(reverse_edges) + nodes[ends[1]]))
        nodes = _mix_bits(totals)
    hashes = np.zeros(batch.max() + 1, np.uint64)
    np.add.at(hashes, batch, nodes)
    return hashes


def find_duplicate_nodes(x: Any, rows: Array) -> Array:
    """Return a group index for each of `rows`, shared by those that repeat one row of `x`.

    Rows of a few categories are often equal by coincidence. So equal rows are duplicates only if
    the product of their values' frequencies makes that unlikely.
    """
    singletons = np.arange(len(rows))
    if x is None:
        return singletons
    hashes = _hash_rows(x[:, :_PREFIX_WIDTH], rows)
    _, inverse, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
    if not (is_candidate := sizes[inverse] > 1).any():
        return singletons
    hashes[is_candidate] = _hash_rows(x, rows[is_candidate])
    _, first, inverse, sizes = np.unique_all(hashes)
    is_duplicate = (sizes > 1) & (sizes <= MAX_DUPLICATE_COUNT)
    # The frequencies are those among the repeated rows and a sample of the other distinct rows.
    sample = np.flatnonzero(is_duplicate | (np.arange(len(sizes)) < 2000))
    entries = csr_array(x[rows[first[sample]]])
    entries.eliminate_zeros()
    keys = _hash_entries(entries.data, entries.indices)
    _, value_indices, counts = np.unique(keys, return_inverse=True, return_counts=True)
    entries.data = np.log(counts[value_indices] / len(sample))
    is_duplicate[sample] &= len(sample) * np.exp(entries.sum(axis=1)) < MAX_CHANCE_MATCHES
    return np.where(is_duplicate[inverse], first[inverse], singletons)


def _hash_attributes(count: int, matrix: Any, types: Array | None) -> Array:
    hashes = np.zeros(count, np.uint64) if matrix is None else _hash_rows(matrix, np.arange(count))
    return hashes if types is None else hashes + _mix_bits(hash_strings(types.tolist()))


def _hash_rows(matrix: Any, rows: Array) -> Array:
    """Return the sum of the hashes of each row's nonzero entries, for either layout."""
    if issparse(matrix):
        csr = matrix[rows]
        totals = np.cumsum(np.r_[np.uint64(0), _hash_entries(csr.data, csr.indices)])
        return np.asarray(np.diff(totals[csr.indptr]))
    hashes, columns = np.zeros(len(rows), np.uint64), np.arange(matrix.shape[1])
    for start in range(0, len(rows), step := _BLOCK_SIZE // max(len(columns), 1) + 1):
        block = slice(start, start + step)
        hashes[block] = _hash_entries(matrix[rows[block]], columns).sum(axis=1)
    return hashes


def _hash_entries(values: Array, columns: Array) -> Array:
    rounded = np.asarray(values, np.float32)
    keys = columns.astype(np.uint64) << np.uint64(32) | rounded.view(np.uint32)
    if values.dtype == np.float64:  # values with a large offset differ only in these bits
        keys ^= (values - rounded).view(np.uint64)
    return np.asarray(_mix_bits(keys) * (values != 0))


def _mix_bits(hashes: Array) -> Array:
    """SplitMix64, a bijection in which each input bit affects every output bit."""
    hashes = hashes + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        hashes ^= hashes >> np.uint64(shift)
        hashes *= np.uint64(factor)
    hashes ^= hashes >> np.uint64(31)
    return hashes
