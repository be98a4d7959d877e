"""Lazy matrices, which stay factored until a product so that sparse ones stay sparse."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minigcn.kernels import Array
from minigcn.onnx.builder import Builder, Size, Value
from minigcn.onnx.sparse import Csr

UNROLLED_ENTRIES = 1 << 20  # above this a loop is as fast, and takes a third of the memory
# Below this, the three more kernel launches of a Scaled product cost a GPU more than it saves.
FACTORED_ENTRIES = 30_000


@dataclass(frozen=True, eq=False)
class ScaledCsr:
    """diag(rows) · inner · diag(columns). Each scale is a column vector, or None."""

    rows: Value | None
    inner: Csr
    columns: Value | None

    def matmul(self, x: Value, width: Size) -> Value:
        y = self.inner.matmul(x * self.columns if self.columns else x, width)
        return y * self.rows if self.rows else y

    def to_dense(self, width: int) -> Value:
        y = self.inner.to_dense(width)
        y = y * self.columns.reshape(-1) if self.columns else y
        return y * self.rows if self.rows else y


@dataclass(frozen=True, eq=False)
class HybridMatrix:
    """Sparse features, plus the few `dense_columns` that scaling has shifted or appended."""

    sparse: ScaledCsr
    block: Value
    dense_columns: Array
    sparse_width: int

    def matmul(self, x: Value, width: Size) -> Value:
        y = self.sparse.matmul(x[: self.sparse_width], width)
        return y + self.block @ x[x.g.constant(self.dense_columns)]

    def to_dense(self, width: int) -> Value:
        y = self.sparse.to_dense(self.sparse_width)
        y = y.g.Pad(y, [0, 0, 0, width - self.sparse_width])
        return y + self.block @ build_selector(self.dense_columns, width).T


@dataclass(frozen=True, eq=False)
class HStackedMatrix:
    """[left | right], where `left` has `width` columns."""

    left: Matrix
    right: Matrix
    width: int

    def matmul(self, x: Value, width: Size) -> Value:
        left, right = x[: self.width], x[self.width :]
        return matmul(self.left, left, width) + matmul(self.right, right, width)

    def to_dense(self, width: int) -> Value:
        left = to_dense(self.left, self.width)
        return left.g.Concat(left, to_dense(self.right, width - self.width), axis=1)


Matrix = Value | Csr | ScaledCsr | HybridMatrix | HStackedMatrix


def matmul(a: Matrix, x: Value, width: Size) -> Value:
    return a @ x if isinstance(a, Value) else a.matmul(x, width)


def to_dense(a: Matrix, width: int) -> Value:
    return a if isinstance(a, Value) else a.to_dense(width)


def ell_to_csr(columns: Value, values: Value | None = None) -> Csr:
    """Convert from ELL format, with equal-length rows in which the column -1 is padding."""
    g, count, width = columns.g, columns.length(), columns.length(1)
    is_entry = (columns >= 0).astype(np.float32)
    entries = g.Max(columns, 0).reshape(-1), (is_entry * values if values else is_entry).reshape(-1)
    return Csr(g.arange(count) * width, g.full(np.int64(0), count) + width, *entries)


def build_selector(columns: Array, width: int) -> Array:
    """Return the matrix S for which X S is X[:, columns]."""
    return np.asarray(np.arange(width)[:, None] == columns, np.float32)


def embed_sparse(g: Builder, csr: Any) -> Matrix:
    """Embed a SciPy matrix as a constant. An unweighted graph needs only one scale per node."""
    csr = csr.copy()
    csr.eliminate_zeros()
    lengths = np.diff(csr.indptr).astype(np.int64)
    arrays = csr.indptr[:-1].astype(np.int64), lengths, csr.indices.astype(np.int32)
    starts, row_lengths, columns = map(g.constant, arrays)
    pattern = Csr(starts, row_lengths, columns, None, unrolled=csr.nnz <= UNROLLED_ENTRIES)
    weighted = replace(pattern, values=g.constant(csr.data.astype(np.float32)))
    if g.portable and csr.nnz < FACTORED_ENTRIES:
        return weighted
    reciprocals = 1 / np.maximum(lengths, 1).astype(np.float32)
    if np.allclose(csr.data, np.repeat(reciprocals, lengths), rtol=1e-6, atol=0):
        return ScaledCsr(g.constant(reciprocals[:, None]), pattern, None)
    if csr.shape[0] == csr.shape[1]:
        root = np.sqrt(reciprocals)
        if np.allclose(csr.data, np.repeat(root, lengths) * root[csr.indices], rtol=1e-6, atol=0):
            scale = g.constant(root[:, None])
            return ScaledCsr(scale, pattern, scale)
    return weighted
