"""Primitives for tensors with any number of axes. They name axes, so exports take any sizes."""

from typing import Any

import numpy as np

from minigcn.autograd import Tensor, record
from minigcn.kernels import Array
from minigcn.ops.arithmetic import unbroadcast
from minigcn.ops.declaration import primitive
from minigcn.ops.operands import densify, promote_dtypes
from minigcn.ops.selection import is_within_rows

__all__ = ["batch_matmul", "cumsum", "expand_dims", "permute", "product", "squeeze"]


@primitive(row_wise=lambda x, axes: axes[:1] == (0,), saves="nothing")
def permute(x: Any, axes: tuple[int, ...]) -> Tensor:
    """Y = X with its axis axes[i] as axis i. The gradient takes the inverse permutation."""
    x = densify(x)
    y, inverse = x.data.transpose(axes), np.argsort(np.mod(axes, x.ndim))
    return record("permute", y, (x, lambda dy: dy.transpose(inverse)), axes=axes)


@primitive(row_wise=lambda x, axis: axis % (x.ndim + 1) > 0, saves="nothing")
def expand_dims(x: Any, axis: int) -> Tensor:
    """Y = X with a new `axis` of size 1."""
    x = densify(x)
    y = np.expand_dims(x.data, axis)
    return record("expand_dims", y, (x, lambda dy: dy.squeeze(axis)), axis=axis)


@primitive(row_wise=is_within_rows, saves="nothing")
def squeeze(x: Any, axis: int) -> Tensor:
    """Y = X without `axis`, which has size 1."""
    x = densify(x)
    y = x.data.squeeze(axis)
    return record("squeeze", y, (x, lambda dy: np.expand_dims(dy, axis)), axis=axis)


@primitive(row_wise=lambda a, b: max(a.ndim, b.ndim) > 2, saves="inputs")
def batch_matmul(a: Any, b: Any) -> Tensor:
    """Y = A B for each pair of matrices in the last two axes. The other axes broadcast."""
    a, b = map(densify, promote_dtypes(a, b))
    return record(
        "batch_matmul",
        a.data @ b.data,
        (a, lambda dy: unbroadcast(dy @ b.data.mT, a.shape)),
        (b, lambda dy: unbroadcast(a.data.mT @ dy, b.shape)),
    )


@primitive(row_wise=is_within_rows, saves="nothing")
def cumsum(x: Any, axis: int) -> Tensor:
    """Y[i] = X[0] + … + X[i] along `axis`. So dL/dX[i] is the sum of dL/dY[i:]."""
    x = densify(x)

    def compute_gradient(dy: Array) -> Array:
        return np.flip(np.flip(dy, axis).cumsum(axis), axis)

    return record("cumsum", x.data.cumsum(axis), (x, compute_gradient), axis=axis)


@primitive(row_wise=is_within_rows, saves="inputs")
def product(x: Any, axis: int) -> Tensor:
    """Y = Π X along `axis`, which is kept with size 1."""
    x = densify(x)

    def compute_gradient(dy: Array) -> Any:  # the product of the other factors, also if one is 0
        factors = np.moveaxis(x.data, axis, 0)
        before = np.cumulative_prod(factors[:-1], axis=0, include_initial=True)
        after = np.cumulative_prod(factors[:0:-1], axis=0, include_initial=True)[::-1]
        return dy * np.moveaxis(before * after, 0, axis)

    return record("product", x.data.prod(axis, keepdims=True), (x, compute_gradient), axis=axis)
