"""Element-wise and row-wise functions."""

from typing import Any

import numpy as np

from minigcn.autograd import Tensor, record
from minigcn.kernels import Array, map_rows, sum_rows
from minigcn.kernels.activations import apply_mask, compute_relu, sample_dropout_mask, shift_logits
from minigcn.ops.declaration import primitive
from minigcn.ops.operands import as_tensor, densify
from minigcn.randomness import get_generator

__all__ = [
    "clip",
    "dropout",
    "elu",
    "exp",
    "leaky_relu",
    "log",
    "power",
    "relu",
    "sigmoid",
    "softmax",
    "tanh",
]


@primitive(row_wise=True, saves="output")
def relu(x: Any) -> Tensor:
    """Y = max(X, 0)."""
    x = densify(x)
    y = compute_relu(x.data)

    def gradient(dy: Array, y: Array) -> Any:
        return dy * (y > 0)

    return record("relu", y, (x, lambda dy: map_rows(gradient, dy, y)))


@primitive(row_wise=True, saves="inputs")
def leaky_relu(x: Any, slope: float = 0.25) -> Tensor:
    """Y = max(X, slope · X), for a slope between 0 and 1."""
    x = densify(x)
    if not 0 <= (slope := float(slope)) <= 1:
        raise ValueError(f"slope is {slope}, but must be from 0 to 1.")

    def gradient(dy: Array, x: Array) -> Any:  # the derivative is 1 where X > 0
        return dy * (slope + (1 - slope) * (x > 0).astype(dy.dtype))

    y = map_rows(lambda x: np.maximum(x, slope * x), x.data)
    return record("leaky_relu", y, (x, lambda dy: map_rows(gradient, dy, x.data)), slope=slope)


@primitive(row_wise=True, saves="output")
def elu(x: Any) -> Tensor:
    """Y = X where X is positive, and exp X − 1 elsewhere."""
    x = densify(x)
    y = map_rows(lambda x: np.maximum(x, np.exp(x.clip(-np.inf, 0)) - 1), x.data)

    def gradient(dy: Array, y: Array) -> Any:  # the derivative is 1, or else exp X = Y + 1
        return dy * (y.clip(-np.inf, 0) + 1)

    return record("elu", y, (x, lambda dy: map_rows(gradient, dy, y)))


@primitive(row_wise=True, saves="output")
def tanh(x: Any) -> Tensor:
    """Y = tanh X."""
    x = densify(x)
    y = map_rows(np.tanh, x.data)

    def gradient(dy: Array, y: Array) -> Any:
        return dy * (1 - y * y)

    return record("tanh", y, (x, lambda dy: map_rows(gradient, dy, y)))


@primitive(row_wise=True, saves="output")
def sigmoid(x: Any) -> Tensor:
    """Y = 1 / (1 + exp −X)."""
    x = densify(x)
    with np.errstate(over="ignore"):  # 1 / inf correctly gives 0
        y = 1 / (1 + np.exp(-x.data))
    return record("sigmoid", y, (x, lambda dy: dy * y * (1 - y)))


@primitive(row_wise=True, saves="output")
def exp(x: Any) -> Tensor:
    """Y = exp X, which is its own derivative."""
    x = densify(x)
    y = map_rows(np.exp, x.data)
    return record("exp", y, (x, lambda dy: map_rows(np.multiply, dy, y)))


@primitive(row_wise=True, saves="inputs")
def log(x: Any) -> Tensor:
    """Y = log X, the natural logarithm."""
    x = densify(x)
    return record("log", map_rows(np.log, x.data), (x, lambda dy: map_rows(np.divide, dy, x.data)))


@primitive(row_wise=True, saves="inputs")
def clip(x: Any, low: Any, high: Any) -> Tensor:
    """Y = X clipped to the constants [low, high]. Clipped elements have zero gradient."""
    x = densify(x)
    y = np.clip(x.data, low, high).astype(x.data.dtype, copy=False)
    return record("clip", y, (x, lambda dy: dy * (x.data == y)), low=low, high=high)


@primitive(row_wise=True, saves="inputs")
def power(x: Any, exponent: float) -> Tensor:
    """Y = Xᵖ, element-wise."""
    x = densify(x)
    lowered = exponent - (exponent != 0)  # p − 1, but the derivative of X⁰ is 0 at X = 0 too
    return record(
        "power",
        x.data**exponent,
        (x, lambda dy: dy * exponent * x.data**lowered),
        exponent=exponent,
    )


@primitive(row_wise=lambda x: x.ndim > 1, saves="output")
def softmax(x: Any) -> Tensor:
    """Y = exp X, with each row scaled to sum to 1."""
    x = densify(x)
    y = np.exp(shift_logits(x.data))
    y /= sum_rows(y)
    return record("softmax", y, (x, lambda dy: y * (dy - sum_rows(dy * y))))


@primitive(row_wise=True, saves="nothing", pure=False)
def dropout(x: Any, p: float = 0.5, training: bool = True) -> Tensor:
    """Y = X with each element zeroed with probability p, and the rest scaled to keep the mean."""
    if not 0 <= p < 1:
        raise ValueError(f"The dropout rate p is {p}, but must be at least 0 and below 1.")
    if p == 0 or not training:
        return as_tensor(x)
    x = as_tensor(x)
    values = x.data.values if x.is_sparse else x.data  # implicit zeros are unaffected
    mask, scale = sample_dropout_mask(get_generator(), values.shape, p), float(1 / (1 - p))
    masked = apply_mask(values, mask, scale)
    y = x.data.with_values(masked) if x.is_sparse else masked
    return record("dropout", y, (x, lambda dy: apply_mask(dy, mask, scale)), p=p, training=True)
