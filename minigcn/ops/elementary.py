"""Element-wise functions that cannot be composed accurately from the other primitives."""

import math
from typing import Any

import numpy as np

from minigcn.autograd import Tensor, record
from minigcn.kernels import Array
from minigcn.ops.arithmetic import unbroadcast
from minigcn.ops.declaration import primitive
from minigcn.ops.operands import densify, mark_constant, promote_dtypes

__all__ = [
    "absolute",
    "cos",
    "erf",
    "expm1",
    "floor_divide",
    "log1p",
    "rint",
    "sin",
    "tensor_power",
]


@primitive(row_wise=True, saves="inputs")
def absolute(x: Any) -> Tensor:
    """Y = |X|. The gradient at 0 is 0."""
    x = densify(x)
    return record("absolute", np.abs(x.data), (x, lambda dy: dy * np.sign(x.data)))


@primitive(row_wise=True, saves="inputs")
def sin(x: Any) -> Tensor:
    x = densify(x)
    return record("sin", np.sin(x.data), (x, lambda dy: dy * np.cos(x.data)))


@primitive(row_wise=True, saves="inputs")
def cos(x: Any) -> Tensor:
    x = densify(x)
    return record("cos", np.cos(x.data), (x, lambda dy: -dy * np.sin(x.data)))


@primitive(row_wise=True, saves="inputs")
def log1p(x: Any) -> Tensor:
    """Y = log(1 + X), which is accurate for a small X."""
    x = densify(x)
    return record("log1p", np.log1p(x.data), (x, lambda dy: dy / (1 + x.data)))


@primitive(row_wise=True, saves="inputs")
def expm1(x: Any) -> Tensor:
    """Y = exp X − 1, which is accurate for a small X."""
    x = densify(x)
    return record("expm1", np.expm1(x.data), (x, lambda dy: dy * np.exp(x.data)))


@primitive(row_wise=True, saves="inputs")
def erf(x: Any) -> Tensor:
    """Y = 2 / √π times the integral of exp −t² from 0 to X."""
    from scipy import special  # imported lazily: it is slow to import

    x, scale = densify(x), 2 / math.sqrt(math.pi)
    return record("erf", special.erf(x.data), (x, lambda dy: dy * scale * np.exp(-(x.data**2))))


@primitive(row_wise=True, saves="nothing")
def rint(x: Any) -> Tensor:
    """Y = the nearest integer to X, or the even one of two. Its gradient is 0."""
    x = densify(x)
    return record("rint", np.round(x.data), (x, np.zeros_like))


@primitive(row_wise=True, saves="nothing")
def floor_divide(a: Any, b: Any) -> Tensor:
    """Y = ⌊A / B⌋, as a constant."""
    a, b = map(densify, promote_dtypes(a, b))
    return mark_constant(
        record("floor_divide", a.data // b.data, (a, np.zeros_like), (b, np.zeros_like))
    )


@primitive(row_wise=True, saves="inputs")
def tensor_power(a: Any, b: Any) -> Tensor:
    """Y = Aᴮ, where the exponent has a gradient too."""
    a, b = map(densify, promote_dtypes(a, b))

    def compute_base_gradient(dy: Array) -> Array:  # B Aᴮ⁻¹, which is 0 where B is 0
        return unbroadcast(dy * b.data * a.data ** (b.data - (b.data != 0)), a.shape)

    def compute_exponent_gradient(dy: Array) -> Array:  # Aᴮ log A, which tends to 0 with A
        base = a.data + ((a.data == 0) & (b.data >= 0))
        return unbroadcast(dy * base**b.data * np.log(base), b.shape)

    gradients = (a, compute_base_gradient), (b, compute_exponent_gradient)
    return record("tensor_power", a.data**b.data, *gradients)
