"""Indexing, concatenation and reshaping. Each gradient is routed back to its source element."""

import math
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from minigcn.autograd import GradientFunction, Tensor, record
from minigcn.kernels import Array, gather
from minigcn.kernels.dense import scatter_add
from minigcn.ops.declaration import primitive
from minigcn.ops.operands import as_tensor, cast, densify

__all__ = ["concat", "index", "reshape", "take_columns", "take_rows", "transpose"]


@primitive(row_wise=False, saves="nothing")
def take_rows(x: Tensor, rows: Array | slice) -> Tensor:
    """Y = X[rows]. The gradients of a repeated row are summed."""
    y = gather(x.data, rows)
    return record("take_rows", y, (x, lambda dy: scatter_add(dy, rows, x.shape)), rows=rows)


@primitive(row_wise=True, saves="nothing")
def take_columns(x: Any, columns: Array) -> Tensor:
    """Y = X[:, columns], for a matrix X and an array of column indices, of any shape."""
    x = as_tensor(x)
    if x.is_sparse:
        y = x.data.csr[:, columns.ravel()].toarray().reshape(x.shape[0], *columns.shape)
    else:
        y = x.data.take(columns, axis=1)

    def gradient(dy: Array) -> Array:
        return scatter_add(np.moveaxis(dy, 0, -1), columns, x.shape[::-1]).T

    return record("take_columns", y, (x, gradient), columns=columns)


def index(x: Any, key: Any) -> Tensor:
    """Y = X[key], for any NumPy index. Indexing an `arange` with `key` finds the elements."""
    x = as_tensor(x)
    if isinstance(key, slice) or (not isinstance(key, tuple) and np.ndim(key) == 1):  # x[mask]
        return take_rows(x, np.arange(x.shape[0])[key])
    if _selects_all_rows(key, x.ndim):  # x[:, :8], which stays row-wise
        width = math.prod(x.shape[1:])
        columns = np.arange(width).reshape(1, *x.shape[1:])[key][0]
        return take_columns(x if x.ndim == 2 else reshape(x, (-1, width)), np.asarray(columns))
    elements = np.arange(math.prod(x.shape)).reshape(x.shape)[key]  # x[rows, labels]
    return take_rows(reshape(x, -1), np.asarray(elements))


def _selects_all_rows(key: Any, ndim: int) -> bool:
    """Return whether `key` keeps axis 0 first and in order, as [:, 2:5] and [..., 0] do."""
    if not isinstance(key, tuple) or not key:
        return False
    first, *rest = key
    keys = [part for part in rest if not isinstance(part, slice | None)]
    if first is Ellipsis:
        is_full = sum(max(np.ndim(part), 1) for part in rest if part is not None) < ndim
    else:
        is_full = isinstance(first, slice) and first == slice(None)
    # With two array indices, NumPy may move their broadcast axis to the front.
    return is_full and (len(keys) < 2 or all(np.ndim(part) == 0 for part in keys))


def _preserves_rows(x: Tensor, shape: tuple[int, ...]) -> bool:
    return shape[:1] == (-1,) and math.prod(shape[1:]) == math.prod(x.shape[1:])


@primitive(row_wise=_preserves_rows, saves="nothing")
def reshape(x: Any, shape: int | tuple[int, ...]) -> Tensor:
    """Y = the elements of X in the same order and another shape, of which one size may be -1."""
    x = densify(x)
    y = x.data.reshape(shape)
    if x.ndim and y.shape[:1] == x.shape[:1]:
        shape = (-1, *y.shape[1:])  # so that plans and exports can take any number of rows
    sizes = tuple(np.ravel(shape).tolist())
    return record("reshape", y, (x, lambda dy: dy.reshape(x.shape)), shape=sizes)


@primitive(row_wise=False, saves="nothing")
def transpose(x: Any) -> Tensor:
    """Y = Xᵀ."""
    x = densify(x)
    return record("transpose", x.data.T, (x, lambda dy: dy.T))


def concat(tensors: Iterable[Any], axis: int = 1) -> Tensor:
    """Y = [A | B | …]: the tensors concatenated along `axis`."""
    parts = [densify(tensor) for tensor in tensors]
    if not parts:
        raise ValueError("concat requires at least one tensor.")
    # As in arithmetic, constants take the dtype of a tensor that requires a gradient.
    dtype = max(parts, key=lambda x: (x.requires_grad, x.data.dtype.kind == "f")).data.dtype
    return _concat(*(cast(part, dtype) for part in parts), axis=axis)


@primitive(row_wise=lambda *parts, axis: axis % parts[0].ndim > 0, saves="nothing")
def _concat(*parts: Tensor, axis: int) -> Tensor:
    y = np.concatenate([part.data for part in parts], axis)
    leading_slices = (slice(None),) * (axis % y.ndim)

    def make_slice_gradient(start: int, stop: int) -> GradientFunction:
        return lambda dy: dy[(*leading_slices, slice(start, stop))]

    bounds = pairwise([0, *accumulate(part.shape[axis] for part in parts)])
    gradients = [make_slice_gradient(*bound) for bound in bounds]
    return record("concat", y, *zip(parts, gradients, strict=True), axis=axis)
