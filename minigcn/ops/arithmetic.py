"""Products and sums of two tensors."""

from typing import Any

import numpy as np

from minigcn.autograd import Tensor, record
from minigcn.kernels import Array, map_rows, multiply_matrices, sum_columns
from minigcn.ops.declaration import primitive
from minigcn.ops.operands import convert_to_float, densify, promote_dtypes

__all__ = ["add", "divide", "matmul", "multiply", "propagate", "subtract"]


@primitive(row_wise=True, saves="inputs")
def matmul(x: Any, w: Any) -> Tensor:
    """Y = X W, for X of shape (nodes, in), dense or sparse, and W of shape (in, out)."""
    x, w = _check_operands(x, w, "x.shape[1] must equal w.shape[0], and both must be 2-D.")
    return record(
        "matmul",
        multiply_matrices(x.data, w.data),
        (x, lambda dy: multiply_matrices(dy, densify(w).data.T)),  # dL/dX = dL/dY Wᵀ
        (w, lambda dy: multiply_matrices(x.data.T, dy)),  # dL/dW = Xᵀ dL/dY
    )


@primitive(row_wise=False, saves="nothing")
def propagate(adj: Any, x: Any) -> Tensor:
    """Y = Â X: each node takes a weighted sum of its neighbours' rows.

    `adj` is a `Graph`, or a precomputed matrix of shape (nodes, nodes), which is used as given.
    """
    adj, x = _check_operands(adj, x, "Pass a Graph or square adj, and x with a row for each node.")
    a_hat = adj.data
    return record(
        "propagate",
        multiply_matrices(a_hat, x.data),
        (adj, None),
        (x, lambda dy: multiply_matrices(a_hat.T, dy)),  # dL/dX = Âᵀ dL/dY: each edge is reversed
    )


@primitive(row_wise=True, saves="nothing")
def add(a: Any, b: Any) -> Tensor:
    """Y = A + B, with NumPy's broadcasting."""
    a, b = map(densify, promote_dtypes(a, b))
    return record(
        "add",
        map_rows(np.add, a.data, b.data),
        (a, lambda dy: unbroadcast(dy, a.shape)),
        (b, lambda dy: unbroadcast(dy, b.shape)),
    )


@primitive(row_wise=True, saves="inputs")
def multiply(a: Any, b: Any) -> Tensor:
    """Y = A ⊙ B, element-wise, with NumPy's broadcasting."""
    a, b = map(densify, promote_dtypes(a, b))
    return record(
        "multiply",
        map_rows(np.multiply, a.data, b.data),
        (a, lambda dy: unbroadcast(map_rows(np.multiply, dy, b.data), a.shape)),
        (b, lambda dy: unbroadcast(map_rows(np.multiply, dy, a.data), b.shape)),
    )


def subtract(a: Any, b: Any) -> Tensor:
    """Y = A + (−1) B."""
    if isinstance(b, Tensor):
        return add(a, multiply(b, -1))
    return add(a, -b if isinstance(b, int) else -1.0 * np.asarray(b))


@primitive(row_wise=True, saves="inputs")
def divide(a: Any, b: Any) -> Tensor:
    """Y = A / B, element-wise. It rounds once, so A / A is exactly 1, unlike A ⊙ B⁻¹."""
    operands = promote_dtypes(a, b if isinstance(b, Tensor) else np.asarray(b, np.float64))
    a, b = (convert_to_float(densify(x)) for x in operands)
    return record(
        "divide",
        map_rows(np.divide, a.data, b.data),
        (a, lambda dy: unbroadcast(map_rows(np.divide, dy, b.data), a.shape)),
        (b, lambda dy: unbroadcast(-dy * (a.data / b.data) / b.data, b.shape)),
    )


def unbroadcast(dy: Array, shape: tuple[int, ...]) -> Array:
    """Sum `dy` over the axes along which an input of `shape` was broadcast."""
    if dy.shape == shape:
        return dy
    if dy.ndim == 2 and dy.shape[1:] == shape:  # a bias
        return sum_columns(dy)
    padded = (1,) * (dy.ndim - len(shape)) + shape
    return np.reshape(dy.sum(tuple(axis for axis, size in enumerate(padded) if size == 1)), shape)


def _check_operands(left: Any, right: Any, hint: str) -> tuple[Tensor, Tensor]:
    a, b = promote_dtypes(left, right)
    if a.data.ndim != 2 or b.data.ndim != 2 or a.data.shape[1] != b.data.shape[0]:
        raise ValueError(f"Cannot multiply matrices of shapes {a.shape} and {b.shape}. {hint}")
    return a, b if a.is_sparse else densify(b)
