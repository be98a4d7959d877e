"""Kernels for arrays with one row per stored entry of a sparse matrix `a`, in CSR order."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csc_array, csr_array, get_index_dtype

from minigcn.kernels.dense import BLOCK_ELEMENTS, Array, split_rows
from minigcn.kernels.memory import allocate
from minigcn.kernels.sparse import MIN_PARALLEL_WORK, SparseMatrix
from minigcn.kernels.threads import map_parallel

# Below it, as at a sampled frontier, copying each head's columns costs more than its product.
MIN_ENTRIES_PER_COLUMN = 1.5


def gather_parallel(h: Array, rows: Array) -> Array:
    """`h[rows]`, in parallel."""
    h, size = np.ascontiguousarray(h), len(rows) * math.prod(h.shape[1:])
    if size < 4 * BLOCK_ELEMENTS:
        return h.take(rows, 0)
    out = allocate((len(rows), *h.shape[1:]), h.dtype)
    blocks = split_rows(len(rows), size // (2 * BLOCK_ELEMENTS))
    # With the default mode="raise", NumPy would write to a temporary buffer first.
    map_parallel(lambda block: h.take(rows[block], 0, out[block], "clip"), blocks)
    return out


def sum_by_row(a: SparseMatrix, terms: Array, weighted: bool = False) -> Array:
    """Sum `terms` over the entries of each row of `a`, times their values if `weighted`."""

    def build_summation_matrix() -> SparseMatrix:
        csr = a.csr
        values = csr.data if weighted else np.ones(csr.nnz, a.dtype)
        entries = np.arange(csr.nnz, dtype=csr.indptr.dtype)
        return _SegmentSumMatrix(csr_array((values, entries, csr.indptr), (a.shape[0], csr.nnz)))

    return _multiply_flattened(_get_cached(a, ("by row", weighted), build_summation_matrix), terms)


def sum_by_column(a: SparseMatrix, terms: Array) -> Array:
    """Sum `terms` over the entries of each column of `a`."""

    def build_summation_matrix() -> SparseMatrix:
        csr = a.csr
        ones, indptr = np.ones(csr.nnz, a.dtype), np.arange(csr.nnz + 1, dtype=csr.indptr.dtype)
        return SparseMatrix(csc_array((ones, csr.indices, indptr), (a.shape[1], csr.nnz)))

    return _multiply_flattened(_get_cached(a, "by column", build_summation_matrix), terms)


def gather_weighted(a: SparseMatrix, h: Array) -> Array:
    """Return `a[i, j] * h[i]` for each entry (i, j)."""
    terms = gather_parallel(h, a.entry_rows)
    non_unit = _get_cached(a, "not one", lambda: np.flatnonzero(a.values != 1))
    if len(non_unit) > len(terms) / 4:
        return scale_entries(a, terms)
    terms[non_unit] *= a.values[non_unit].reshape(-1, *[1] * (terms.ndim - 1))  # e.g. self loops
    return terms


def max_by_row(a: SparseMatrix, terms: Array) -> Array:
    """Return the maximum of `terms` over the entries of each row of `a`, or 0 for an empty row."""
    indptr = a.csr.indptr
    nonempty, out = np.diff(indptr) > 0, np.zeros((a.shape[0], *terms.shape[1:]), terms.dtype)
    if nonempty.any():
        out[nonempty] = np.maximum.reduceat(terms, indptr[:-1][nonempty])
    return out


def scale_entries(a: SparseMatrix, terms: Array) -> Array:
    """Multiply each row of `terms` by the value of its entry."""
    if _get_cached(a, "all ones", lambda: bool((a.values == 1).all())):
        return terms
    return np.asarray(terms * a.values.reshape(-1, *[1] * (terms.ndim - 1)))


def multiply_by_head(a: SparseMatrix, values: Array, h: Array, transposed: bool = False) -> Array:
    """For each head k, multiply `a.with_values(values[:, k])` by column block k of `h`."""
    csr, heads = a.csr, values.shape[1]
    if csr.nnz < len(h) and not transposed:  # a row block of a large graph reads few rows of `h`
        head_columns = np.repeat(np.eye(heads, dtype=h.dtype), h.shape[1] // heads, axis=1)
        terms = values @ head_columns
        terms *= h.take(csr.indices, 0)
        return sum_by_row(a, terms)
    if heads == 1:
        matrix = a.with_values(values[:, 0].copy())
        return np.asarray((matrix.T if transposed else matrix) @ h)
    shape = a.shape[::-1] if transposed else a.shape
    if csr.nnz < MIN_ENTRIES_PER_COLUMN * a.shape[1]:  # one product, with a row for each head
        coords = _get_cached(a, ("heads", heads), lambda: _expand_heads(a, heads))
        coords = coords[::-1] if transposed else coords
        matrix = coo_array((values.ravel(), coords), (shape[0] * heads, shape[1] * heads))
        return np.asarray(matrix @ h.reshape(-1, h.shape[1] // heads)).reshape(-1, h.shape[1])
    h_by_head = h.reshape(len(h), heads, h.shape[1] // heads)
    out = allocate((shape[0], *h_by_head.shape[1:]), np.result_type(values, h))
    sparse_class = csc_array if transposed else csr_array

    def compute_heads(head_slice: slice) -> None:
        matrix = sparse_class((csr.data, csr.indices, csr.indptr), shape)
        for head in range(heads)[head_slice]:
            matrix.data = np.ascontiguousarray(values[:, head])
            out[:, head] = matrix @ h_by_head[:, head]

    map_parallel(compute_heads, split_rows(heads, csr.nnz * h.shape[1] // MIN_PARALLEL_WORK))
    return out.reshape(shape[0], h.shape[1])


def dot_by_head(a: SparseMatrix, left: Array, right: Array, heads: int) -> Array:
    """For each entry (i, j) and head k, return `left[i] · right[j]` over column block k."""
    rows, columns, width = a.entry_rows, a.entry_columns, left.shape[1]
    left, right = np.ascontiguousarray(left), np.ascontiguousarray(right)
    out = allocate((len(rows), heads), np.result_type(left, right))
    head_sums = np.repeat(np.eye(heads, dtype=out.dtype), width // heads, axis=0)

    def compute_block(block: slice) -> None:
        terms = left.take(rows[block], 0).astype(out.dtype, copy=False)
        terms *= right.take(columns[block], 0)
        np.matmul(terms, head_sums, out=out[block])

    map_parallel(compute_block, split_rows(len(rows), len(rows) * width // BLOCK_ELEMENTS))
    return out


class _SegmentSumMatrix(SparseMatrix):
    """In CSR order it already reads the dense operand sequentially, so it is never converted."""

    def _should_use_column_order(self, other: Array) -> bool:
        return False

    def get_blocks(self, other: Array) -> list[Any]:
        return self._csr_blocks


def _expand_heads(a: SparseMatrix, heads: int) -> tuple[Array, ...]:
    """Return the coordinates (i · heads + k, j · heads + k) for each entry (i, j) and head k."""
    dtype = get_index_dtype(maxval=max(a.shape) * heads)
    offsets, coords = np.arange(heads, dtype=dtype), (a.entry_rows, a.csr.indices)
    return tuple((index.astype(dtype)[:, None] * heads + offsets).ravel() for index in coords)


def _multiply_flattened(matrix: SparseMatrix, terms: Array) -> Array:
    flat = terms.reshape(len(terms), math.prod(terms.shape[1:]))
    return np.asarray(matrix @ flat).reshape(matrix.shape[0], *terms.shape[1:])


def _get_cached(a: SparseMatrix, key: Any, compute: Callable[[], Any]) -> Any:
    if key not in a.cache:
        a.cache[key] = compute()
    return a.cache[key]
