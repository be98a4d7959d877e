"""Adjacency normalization: from an edge list to Â = D^-1/2 (A + I) D^-1/2.

Row i of Â holds the incoming edges of node i, and D holds the row sums of A + I.
"""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from scipy.sparse import coo_array, csc_array, csr_array, diags_array, issparse

from minigcn.errors import InputError, Option
from minigcn.graph.validation import FLOAT32_MAX, check_csr, check_node_count, check_real_array
from minigcn.kernels import Array

# "gcn" is Â, "none" is A + I, and "ones" is the sparsity pattern of both. The others omit self
# loops, since their layers have a separate root weight: "sum" is A, "mean" is D^-1 A and
# "symmetric" is D^-1/2 A D^-1/2, with D the row sums of A.
AdjacencyKind = Literal["gcn", "none", "ones", "sum", "mean", "symmetric"]
LOOPLESS_KINDS = "sum", "mean", "symmetric"

SYMMETRY_RTOL = 1e-5  # between the weights of the two directions of an edge
WEIGHT_MESSAGE = "Edge weights must be finite and not negative"


def normalize_adjacency(A: Any, directed: bool = False) -> csr_array:
    """Return Â as float32 CSR. `A[i, j]`, dense or sparse, is the weight of the edge i→j."""
    return build_adjacency(*extract_edges(A), directed)


def extract_edges(A: Any) -> tuple[Array, Array, int]:
    """Validate an adjacency matrix, and return its edge index, edge weights and node count."""
    matrix = A if issparse(A) else check_real_array(A, "A")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(
            f"A has shape {matrix.shape}, but must be square. "
            "For a list of edges, use Graph(edge_index=...)."
        )
    num_nodes = check_node_count(matrix.shape[0], "The shape of A")
    edges = check_csr(matrix if issparse(A) else coo_array(matrix, dtype=np.float64), "A").tocoo()
    if (edge := find_invalid_weight(edges.data)) is not None:
        location = f"A[{edges.row[edge]}, {edges.col[edge]}]"
        raise ValueError(f"{location} is {edges.data[edge]}. {WEIGHT_MESSAGE}.")
    is_nonzero = edges.data != 0
    return np.array(edges.coords)[:, is_nonzero], edges.data[is_nonzero], num_nodes


def find_invalid_weight(weights: Array) -> int | None:
    is_valid = (weights >= 0) & (weights <= FLOAT32_MAX)
    return None if is_valid.all() else int(is_valid.argmin())


def build_adjacency(
    edge_index: Array,
    weights: Array | None,
    num_nodes: int,
    directed: bool,
    node_ids: Sequence[Any] | None = None,
    kind: AdjacencyKind = "gcn",
    outside: Array | None = None,
    pattern: csr_array | None = None,
) -> csr_array:
    """Build Â, or another `kind`, from validated edges. `node_ids` are for error messages.

    All kinds share one sparsity pattern, with explicit zeros for the entries that they omit.
    Passing the `pattern` of another kind therefore avoids sorting the edges again.
    `outside` is the weight of each node's incoming edges from outside a subgraph.
    """
    has_loops = kind not in LOOPLESS_KINDS
    if weights is not None:
        a = _build_weighted(edge_index, weights, num_nodes, directed, node_ids)
    elif pattern is None:
        a = _build_unweighted(edge_index, num_nodes, directed, has_loops)
    else:
        ones = np.ones(pattern.nnz, np.float32)
        a = csr_array((ones, pattern.indices, pattern.indptr), pattern.shape)
    row_lengths, values = a.indptr[1:] - a.indptr[:-1], a.data
    if not has_loops and (weights is not None or pattern is not None):
        values[find_diagonal(a)] = 0
    if weights is None:
        degrees = (row_lengths - (not has_loops)).astype(np.float32)
    else:
        degrees = np.add.reduceat(values, a.indptr[:-1])  # no row is empty
    if outside is not None:
        degrees += outside
    degrees[degrees == 0] = 1
    if kind == "mean":
        values /= np.repeat(degrees, row_lengths)
    elif kind == "ones":
        values[:] = 1
    elif kind in ("gcn", "symmetric"):
        # Fixed-graph ONNX files hold a hash of Â, so this rounding must never change.
        sqrt_degrees = np.sqrt(degrees, dtype=np.float64)
        divisors = sqrt_degrees.take(a.indices)
        divisors *= np.repeat(sqrt_degrees, row_lengths)
        values /= divisors
    return a.astype(np.float32, copy=False)


def _build_unweighted(
    edge_index: Array, num_nodes: int, directed: bool, has_loops: bool
) -> csr_array:
    """Build A + I without duplicates, by sorting the keys `row << bits | column`.

    Unless `has_loops`, the entries of the diagonal are 0.
    """
    bits = num_nodes.bit_length()
    edges = edge_index.astype(np.uint32 if bits <= 16 else np.int64, copy=False)
    (source, target), nodes = edges, np.arange(num_nodes, dtype=edges.dtype)
    pairs = [(nodes, nodes), (target, source)] + [(source, target)] * (not directed)
    keys, start = np.concatenate([rows for rows, _ in pairs]), 0
    keys <<= bits
    for _, columns in pairs:
        keys[start : start + len(columns)] |= columns
        start += len(columns)
    keys.sort()
    if (is_duplicate := keys[1:] == keys[:-1]).any():
        keys = keys.compress(np.append(True, ~is_duplicate))
    indices = np.empty(len(keys), np.int32 if len(keys) < 1 << 31 else np.int64)
    np.bitwise_and(keys, (1 << bits) - 1, out=indices, casting="unsafe")
    keys >>= bits  # each entry's row; no row is empty
    indptr = np.zeros(num_nodes + 1, indices.dtype)
    indptr[1:-1], indptr[-1] = np.flatnonzero(keys[1:] != keys[:-1]) + 1, len(keys)
    if has_loops:
        values = np.ones(len(keys), np.float32)
    else:
        values = (keys.view(f"i{keys.itemsize}") != indices).astype(np.float32)
    return csr_array((values, indices, indptr), (num_nodes, num_nodes))


def _build_weighted(
    edge_index: Array, weights: Array, num_nodes: int, directed: bool, ids: Sequence[Any] | None
) -> csr_array:
    """Build A + I in float64, summing duplicate edges. An explicit self loop keeps its weight."""
    source, target = edge_index.astype(np.int32)
    a = csr_array((weights.astype(np.float64), (target, source)), (num_nodes, num_nodes))
    a.eliminate_zeros()
    if not directed:
        reverse = a.T.tocsr()
        _check_symmetric(a, reverse, ids or range(num_nodes))
        a = a.maximum(reverse)
    return a + diags_array(a.diagonal() == 0, dtype=a.dtype, format="csr")


def sort_entries(rows: Array, columns: Array, values: Array, node_count: int) -> csc_array:
    """Return a square matrix of integer `values`, sorted by column and row, with any duplicates.

    A conversion to CSC is a stable counting sort, so two take linear time, unlike `argsort`.
    """
    indptr = np.arange(len(rows) + 1, dtype=values.dtype)
    a = csr_array((columns, rows, indptr), (len(rows), node_count)).tocsc()
    a = csr_array((values.take(a.indices), a.data, a.indptr), (node_count, node_count))
    return a.tocsc()


def number_entries(a: csc_array) -> Array:
    """Return each entry's index after the duplicates in `a`, from `sort_entries`, are merged."""
    is_first = np.ones(a.nnz + 1, bool)
    is_first[1:-1] = a.indices[1:] != a.indices[:-1]
    is_first[a.indptr] = True
    return np.asarray(np.cumsum(is_first[:-1], dtype=a.indptr.dtype) - 1)


def expand_row_indices(a: csr_array, dtype: Any = np.int64) -> Array:
    """Return the row of each entry, as in COO format."""
    return np.repeat(np.arange(a.shape[0], dtype=dtype), np.diff(a.indptr))


def compute_entry_keys(a: csr_array) -> Array:
    """Return row · num_columns + column for each entry. These ascend, so they can be searched."""
    return np.asarray(expand_row_indices(a) * a.shape[1] + a.indices)


def find_diagonal(a: csr_array) -> Array:
    """Return the index in `a.data` of each diagonal entry."""
    return np.flatnonzero(a.indices == expand_row_indices(a, a.indices.dtype))


def _check_symmetric(a: csr_array, reverse: csr_array, ids: Sequence[Any]) -> None:
    smaller = a.minimum(reverse)  # nonzero only for edges that are listed in both directions
    mismatches = (a.maximum(reverse).multiply(smaller > 0) * (1 - SYMMETRY_RTOL) > smaller).tocoo()
    if mismatches.nnz:
        i, j = mismatches.row[0], mismatches.col[0]
        raise InputError(
            t"The edge {ids[i]}→{ids[j]} has weight {a[j, i]:g}, but {ids[j]}→{ids[i]} "
            t"has weight {a[i, j]:g}. Make the graph directed ({Option('directed', True)}), "
            t"or combine the two into one weight."
        )
