"""Products of vectors, matrices and batches of matrices, and the parts of a matrix."""

from typing import Any

import numpy as np

from minigcn import ops
from minigcn.autograd import Tensor
from minigcn.ops.operands import convert_operand, promote_dtypes


def matmul(a: Any, b: Any) -> Tensor:
    """A vector is a row on the left and a column on the right. Leading dimensions broadcast."""
    a, b = promote_dtypes(a, b)
    if a.ndim == b.ndim == 2:
        return ops.matmul(a, b)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(
            f"Cannot multiply tensors of shapes {a.shape} and {b.shape}, whose inner sizes differ. "
            "For an element-wise product, use *."
        )
    if b.ndim == 1:
        return ops.squeeze(matmul(a, ops.expand_dims(b, 1)), -1)
    if a.ndim == 1:
        return ops.squeeze(matmul(ops.expand_dims(a, 0), b), -2)
    return ops.batch_matmul(a, b)


mm = mv = bmm = matmul


def dot(a: Any, b: Any) -> Tensor:
    if (dim_counts := (convert_operand(a).ndim, convert_operand(b).ndim)) != (1, 1):
        raise ValueError(f"dot takes two vectors, but got {dim_counts} dimensions. Use @.")
    return matmul(a, b)


def outer(a: Tensor, b: Tensor) -> Tensor:
    if (a.ndim, b.ndim) != (1, 1):
        raise ValueError(f"outer takes two vectors, but got shapes {a.shape} and {b.shape}.")
    return ops.expand_dims(a, 1) * b


def diag(x: Tensor) -> Tensor:
    """The diagonal matrix of a vector, or the diagonal of a matrix."""
    if x.ndim == 1:
        return ops.where(np.eye(len(x), dtype=bool), x, False)
    if x.ndim != 2:
        raise ValueError(f"diag takes a vector or a matrix, but got shape {x.shape}.")
    return x[np.diag_indices(min(x.shape))]


def trace(x: Tensor) -> Tensor:
    return diag(x).sum()


def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    return ops.where(np.tri(x.shape[-2], x.shape[-1], diagonal), x, False)


def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    return ops.where(np.tri(x.shape[-2], x.shape[-1], diagonal - 1), False, x)
