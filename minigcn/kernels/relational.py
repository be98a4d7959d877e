"""The R-GCN product Σₜ Aₜ H Wₜ over edge types t, without an array of per-edge messages.

Both implementations have `forward(h, w)` and `backward(h, w, dy)`. With Gₜ = Aₜᵀ dY, the gradients
are dH = Σₜ Gₜ Wₜᵀ and dWₜ = Hᵀ Gₜ.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from minigcn.kernels.dense import Array, gather, multiply_matrices, split_rows
from minigcn.kernels.sparse import SparseMatrix, get_row_view
from minigcn.kernels.threads import map_parallel

# The stacked matrix has a row per (node, type) pair. Up to this ratio, its empty rows cost little.
MAX_STACKED_ROWS_PER_EDGE = 3
STACKED_ROWS_PER_BLOCK = 1 << 13


def get_relation_product(
    a: SparseMatrix, type_weights: SparseMatrix
) -> StackedRelationProduct | PerRelationProduct:
    """Return the cached product. `type_weights[e, t]` scales entry e of `a` in Aₜ."""
    cache, type_count = type_weights.cache, type_weights.shape[1]
    if cache.get("adjacency") is not a:
        entries, types = type_weights.entry_rows, type_weights.csr.indices
        values = type_weights.values * a.values[entries]
        coo = a.entry_rows[entries], a.csr.indices[entries], types, values
        # A row block of a large graph has fewer entries than columns, and no backward pass.
        row_count = a.shape[0] if len(a.values) < a.shape[1] else a.shape[1]
        should_stack = row_count * type_count <= MAX_STACKED_ROWS_PER_EDGE * len(entries)
        product_class = StackedRelationProduct if should_stack else PerRelationProduct
        cache.update(product=product_class(a.shape, type_count, *coo), adjacency=a)
    cached: StackedRelationProduct | PerRelationProduct = cache["product"]
    return cached


class StackedRelationProduct:
    """[A₀H | A₁H | …] times the stacked weights, in row blocks."""

    def __init__(self, shape: tuple[int, int], type_count: int, *coo: Array) -> None:
        self.shape, self.type_count, self.coo = shape, type_count, coo

    def forward(self, h: Array, w: Array) -> Array:
        h, stacked = np.ascontiguousarray(h), w.reshape(-1, w.shape[2])
        y = np.empty((self.shape[0], w.shape[2]), np.result_type(h, w))

        def compute_block(block: tuple[slice, csr_array]) -> None:
            rows, matrix = block
            np.matmul((matrix @ h).reshape(-1, len(stacked)), stacked, out=y[rows])

        map_parallel(compute_block, self._forward_blocks)
        return y

    def backward(self, h: Array, w: Array, dy: Array) -> tuple[Array, Array]:
        dy, stacked = np.ascontiguousarray(dy), w.transpose(0, 2, 1).reshape(-1, w.shape[1])
        dh = np.empty(h.shape, dy.dtype)

        def compute_block(block: tuple[slice, csr_array]) -> Any:
            rows, matrix = block
            g = (matrix @ dy).reshape(-1, len(stacked))
            np.matmul(g, stacked, out=dh[rows])
            return h[rows].T @ g

        terms = map_parallel(compute_block, self._backward_blocks)
        dw = sum(terms, np.zeros(stacked.shape[::-1], dy.dtype))
        return dh, dw.reshape(w.shape[1], self.type_count, -1).transpose(1, 0, 2)

    @cached_property
    def _forward_blocks(self) -> list[tuple[slice, csr_array]]:
        return self._build_blocks(self.coo[0], self.coo[1], *self.shape)

    @cached_property
    def _backward_blocks(self) -> list[tuple[slice, csr_array]]:
        return self._build_blocks(self.coo[1], self.coo[0], *self.shape[::-1])

    def _build_blocks(
        self, rows: Array, columns: Array, row_count: int, column_count: int
    ) -> list[Any]:
        """Row i · types + t of a block holds row i of Aₜ."""
        type_count, (*_, types, values) = self.type_count, self.coo
        dtype = np.int32 if row_count * type_count < 2**31 else np.int64
        coords = (rows.astype(dtype) * type_count + types).astype(dtype), columns.astype(dtype)
        stacked = csr_array((values, coords), (row_count * type_count, column_count))
        return [
            (
                block,
                get_row_view(
                    stacked, slice(block.start * type_count, block.stop * type_count), column_count
                ),
            )
            for block in split_rows(row_count, row_count * type_count // STACKED_ROWS_PER_BLOCK)
        ]


class PerRelationProduct:
    """Computes each type's term on only the nodes that it connects. Faster for rare types."""

    def __init__(self, shape: tuple[int, int], type_count: int, *coo: Array) -> None:
        (rows, columns, types, values), self.row_count = coo, shape[0]
        order, self.relations = np.argsort(types.astype(np.int16), kind="stable"), []
        bounds = np.searchsorted(types[order], np.arange(type_count + 1)).tolist()
        for edge_type, entries in enumerate(order[start:stop] for start, stop in pairwise(bounds)):
            if len(entries):
                receivers, i = np.unique(rows[entries], return_inverse=True)
                senders, j = np.unique(columns[entries], return_inverse=True)
                matrix = SparseMatrix(csr_array((values[entries], (i, j))))
                self.relations.append((edge_type, receivers, senders, matrix))

    def forward(self, h: Array, w: Array) -> Array:
        y = np.zeros((self.row_count, w.shape[2]), np.result_type(h, w))
        for edge_type, receivers, senders, matrix in self.relations:
            if len(receivers) <= len(senders):  # multiply the fewer rows by W
                y[receivers] += multiply_matrices(matrix @ gather(h, senders), w[edge_type])
            else:
                y[receivers] += matrix @ multiply_matrices(gather(h, senders), w[edge_type])
        return y

    def backward(self, h: Array, w: Array, dy: Array) -> tuple[Array, Array]:
        dh, dw = np.zeros(h.shape, dy.dtype), np.zeros(w.shape, dy.dtype)
        for edge_type, receivers, senders, matrix in self.relations:
            g = matrix.T @ gather(dy, receivers)
            dw[edge_type] = multiply_matrices(gather(h, senders).T, g)
            dh[senders] += multiply_matrices(g, w[edge_type].T)
        return dh, dw


def memoize_last_call(compute: Callable[[Array], Any]) -> Callable[[Array], Any]:
    """Cache the last result of `compute`, for gradient functions that share one computation."""
    cache: list[Any] = [None, None]

    def memoized(dy: Array) -> Any:
        if cache[0] is not dy:
            cache[:] = dy, compute(dy)
        return cache[1]

    return memoized
