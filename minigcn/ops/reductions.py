"""The sum, mean or maximum of a tensor, over all elements or along one axis."""

from typing import Any

import numpy as np

from minigcn.autograd import Tensor, record
from minigcn.kernels import Array
from minigcn.ops.declaration import primitive
from minigcn.ops.operands import densify

__all__ = ["amax", "mean", "total"]


def _reduces_within_rows(x: Tensor, axis: int | None, keepdims: bool) -> bool:
    return axis is not None and bool(np.all(np.mod(axis, x.ndim) > 0))


@primitive(row_wise=_reduces_within_rows, saves="nothing")
def total(x: Any, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Y = Σ X. Each term gets the gradient of its sum."""
    x = densify(x)

    def gradient(dy: Array) -> Array:
        return _broadcast_reduced(dy, x.shape, axis, keepdims)

    y = x.data.sum(axis, keepdims=keepdims)
    return record("total", y, (x, gradient), axis=axis, keepdims=keepdims)


@primitive(row_wise=_reduces_within_rows, saves="nothing")
def mean(x: Any, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Y = Σ X / n. It is a primitive so that an export does not make a node count n constant."""
    x = densify(x)
    y = x.data.mean(axis, keepdims=keepdims)
    count = x.data.size // max(y.size, 1)

    def gradient(dy: Array) -> Array:
        return _broadcast_reduced(dy / count, x.shape, axis, keepdims)

    return record("mean", y, (x, gradient), axis=axis, keepdims=keepdims)


@primitive(row_wise=_reduces_within_rows, saves="inputs")
def amax(x: Any, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Y = max X. Tied maxima split the gradient equally."""
    x = densify(x)
    y = x.data.max(axis, keepdims=keepdims)

    def gradient(dy: Array) -> Any:
        is_max = (x.data == _broadcast_reduced(y, x.shape, axis, keepdims)).astype(dy.dtype)
        weights = is_max / is_max.sum(axis, keepdims=True)
        return weights * _broadcast_reduced(dy, x.shape, axis, keepdims)

    return record("max", y, (x, gradient), axis=axis, keepdims=keepdims)


def _broadcast_reduced(y: Array, shape: tuple[int, ...], axis: int | None, keepdims: bool) -> Array:
    """Broadcast the result `y` of a reduction back to the input's `shape`."""
    return np.full(shape, y if keepdims or axis is None else np.expand_dims(y, axis))
