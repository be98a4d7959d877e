"""Masks and indices that are computed from tensors, and selection by them.

They are on the tape, so that plans and exports compute them for each input. Those store them as
floats, so a primitive accepts a mask or indices of any dtype.
"""

from typing import Any, Literal

import numpy as np

from minigcn.autograd import Tensor, record
from minigcn.kernels import Array
from minigcn.kernels.dense import scatter_add
from minigcn.ops.arithmetic import unbroadcast
from minigcn.ops.declaration import primitive
from minigcn.ops.operands import densify, mark_constant, promote_dtypes

__all__ = [
    "add_along_axis",
    "argmax",
    "argsort",
    "compare",
    "lookup",
    "maximum",
    "take_along_axis",
    "where",
]

Relation = Literal["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]


def is_within_rows(x: Tensor, *others: Tensor, axis: int, **options: Any) -> bool:
    return axis % x.ndim > 0


@primitive(row_wise=True, saves="nothing")
def compare(a: Any, b: Any, relation: Relation) -> Tensor:
    """Y = a boolean mask of the elements for which NumPy's function `relation` holds."""
    a, b = map(densify, promote_dtypes(a, b))
    y = getattr(np, relation)(a.data, b.data)
    inputs = (a, np.zeros_like), (b, np.zeros_like)
    return mark_constant(record("compare", y, *inputs, relation=relation), y)


@primitive(row_wise=True, saves="inputs")
def where(mask: Any, a: Any, b: Any) -> Tensor:
    """Y = A where `mask` is true, and B elsewhere. The gradient goes to the selected element."""
    mask, a, b = map(densify, (mask, *promote_dtypes(a, b)))
    return record(
        "where",
        np.where(mask.data, a.data, b.data),
        (mask, None),
        (a, lambda dy: unbroadcast(np.where(mask.data, dy, 0), a.shape)),
        (b, lambda dy: unbroadcast(np.where(mask.data, 0, dy), b.shape)),
    )


@primitive(row_wise=True, saves="inputs")
def maximum(a: Any, b: Any) -> Tensor:
    """Y = max(A, B), element-wise. Equal elements split the gradient equally."""
    a, b = map(densify, promote_dtypes(a, b))

    def compute_gradient(dy: Array, x: Array, other: Array) -> Array:
        return unbroadcast(np.where(x < other, 0, np.where(x == other, dy / 2, dy)), x.shape)

    return record(
        "maximum",
        np.maximum(a.data, b.data),
        (a, lambda dy: compute_gradient(dy, a.data, b.data)),
        (b, lambda dy: compute_gradient(dy, b.data, a.data)),
    )


@primitive(row_wise=is_within_rows, saves="nothing")
def argmax(x: Any, axis: int) -> Tensor:
    """Y = the index of the first maximum along `axis`, which is kept with size 1."""
    x = densify(x)
    y = x.data.argmax(axis, keepdims=True)
    return mark_constant(record("argmax", y, (x, np.zeros_like), axis=axis), y)


@primitive(row_wise=is_within_rows, saves="nothing")
def argsort(x: Any, axis: int) -> Tensor:
    """Y = the indices that sort X along `axis`. Equal elements keep their order."""
    x = densify(x)
    y = x.data.argsort(axis, kind="stable")
    return mark_constant(record("argsort", y, (x, np.zeros_like), axis=axis), y)


@primitive(row_wise=is_within_rows, saves="inputs")
def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Y[i, j] = X[i, indices[i, j]] for axis 1, and likewise for another axis."""
    x = densify(x)
    key = _build_key(indices, axis, x.shape)

    def compute_gradient(dy: Array) -> Array:
        dx = np.zeros(x.shape, dy.dtype)
        np.add.at(dx, key, dy)
        return dx

    inputs = (x, compute_gradient), (indices, None)
    return record("take_along_axis", x.data[key], *inputs, axis=axis)


@primitive(row_wise=is_within_rows, saves="inputs")
def add_along_axis(x: Tensor, indices: Tensor, source: Tensor, axis: int) -> Tensor:
    """Y = X, with each source[i, j] added to Y[i, indices[i, j]] for axis 1."""
    x, source = map(densify, promote_dtypes(x, source))
    if source.shape != indices.shape:
        raise ValueError(f"src has shape {source.shape}, but must have index's, {indices.shape}.")
    y, key = x.data.copy(), _build_key(indices, axis, x.shape)
    np.add.at(y, key, source.data)
    inputs = (x, lambda dy: dy), (indices, None), (source, lambda dy: dy[key])
    return record("add_along_axis", y, *inputs, axis=axis)


@primitive(row_wise=True, saves="inputs")
def lookup(table: Tensor, indices: Tensor) -> Tensor:
    """Y = table[indices], for a table of weights. The gradients of a repeated row are summed."""
    rows = _read_indices(indices, table.shape[0])
    inputs = (table, lambda dy: scatter_add(dy, rows, table.shape)), (indices, None)
    return record("lookup", table.data[rows], *inputs)


def _read_indices(indices: Tensor, size: int) -> Array:
    array: Array = indices.data.astype(np.intp)
    if (invalid := indices.data[(array < 0) | (array >= size) | (array != indices.data)]).size:
        raise IndexError(f"An index is {invalid[0]}, but must be an integer from 0 to {size - 1}.")
    return array


def _build_key(indices: Tensor, axis: int, shape: tuple[int, ...]) -> tuple[Array, ...]:
    """Return the NumPy index that has `indices` on `axis`, and each position on the other axes."""
    if indices.ndim != len(shape):
        raise ValueError(
            f"index has shape {indices.shape}, but must have as many dimensions as the input, "
            f"of shape {shape}. Add one with unsqueeze."
        )
    key = list(np.indices(indices.shape, sparse=True))
    key[axis] = _read_indices(indices, shape[axis])
    return tuple(key)
