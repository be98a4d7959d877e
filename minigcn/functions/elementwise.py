"""Element-wise arithmetic, comparisons and selection, with broadcasting."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigcn import ops
from minigcn.autograd import Tensor
from minigcn.functions.creation import full_like, to
from minigcn.ops.operands import convert_operand, convert_to_float
from minigcn.ops.selection import Relation


def add(a: Any, b: Any, *, alpha: Any = 1) -> Tensor:
    if all(isinstance(x, Tensor | np.ndarray) and x.dtype == bool for x in (a, b)):
        return logical_or(a, b)
    return ops.add(a, b if alpha == 1 else b * alpha)


def sub(a: Any, b: Any, *, alpha: Any = 1) -> Tensor:
    return ops.subtract(a, b if alpha == 1 else b * alpha)


def div(a: Any, b: Any, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode not in (None, "floor"):
        raise ValueError(f'rounding_mode is {rounding_mode!r}. Use None or "floor".')
    return ops.floor_divide(a, b) if rounding_mode else ops.divide(a, b)


def neg(x: Any) -> Tensor:
    return ops.multiply(x, -1)


def pow(x: Any, exponent: Any) -> Tensor:
    if isinstance(exponent, Tensor):
        return ops.tensor_power(x, exponent)
    is_natural = isinstance(exponent, int) and exponent >= 0
    return ops.power(x if is_natural else convert_to_float(x), exponent)


def remainder(a: Any, b: Any) -> Tensor:
    return ops.subtract(a, ops.floor_divide(a, b) * b)


def lerp(start: Tensor, end: Any, weight: Any) -> Tensor:
    return ops.add(start, (end - start) * weight)


def addcmul(x: Tensor, a: Tensor, b: Tensor, *, value: float = 1) -> Tensor:
    return x + a * b * value


def addcdiv(x: Tensor, a: Tensor, b: Tensor, *, value: float = 1) -> Tensor:
    return x + a / b * value


def _accept_integers(function: Callable[[Tensor], Tensor]) -> Callable[[Any], Tensor]:
    return lambda x: function(convert_to_float(x))


exp, expm1, log, log1p = map(_accept_integers, (ops.exp, ops.expm1, ops.log, ops.log1p))
sin, cos, erf = map(_accept_integers, (ops.sin, ops.cos, ops.erf))
sigmoid, tanh = map(_accept_integers, (ops.sigmoid, ops.tanh))
abs, maximum, mul, floor_divide = ops.absolute, ops.maximum, ops.multiply, ops.floor_divide


def relu(x: Any) -> Tensor:
    return ops.relu(x) if convert_operand(x).is_floating_point() else clamp(x, 0)


def sqrt(x: Any) -> Tensor:
    return pow(x, 0.5)


def rsqrt(x: Any) -> Tensor:
    return pow(x, -0.5)


def square(x: Any) -> Tensor:
    return pow(x, 2)


def reciprocal(x: Any) -> Tensor:
    return pow(x, -1)


def log2(x: Any) -> Tensor:
    return log(x) / math.log(2)


def log10(x: Any) -> Tensor:
    return log(x) / math.log(10)


def tan(x: Any) -> Tensor:
    return sin(x) / cos(x)


def round(x: Any, *, decimals: int = 0) -> Tensor:
    return ops.rint(x * 10**decimals) / 10**decimals if decimals else ops.rint(x)


def floor(x: Any) -> Tensor:
    nearest = ops.rint(x)
    return ops.where(nearest > x, nearest - 1, nearest)


def ceil(x: Any) -> Tensor:
    return -floor(neg(x))


def sign(x: Tensor) -> Tensor:
    return ops.where(x > 0, 1, ops.where(x < 0, -1, ops.where(False, x, 0)))


def minimum(a: Any, b: Any) -> Tensor:
    return -ops.maximum(neg(a), neg(b))


def clamp(x: Any, min: Any = None, max: Any = None) -> Tensor:
    """An element that equals a bound keeps its gradient."""
    if min is None and max is None:
        raise ValueError("clamp requires min or max.")
    result = convert_operand(x)
    if min is not None:
        result = ops.where(result < min, min, result)
    return result if max is None else ops.where(result > max, max, result)


clip = clamp_min = clamp


def clamp_max(x: Any, max: Any) -> Tensor:
    return clamp(x, max=max)


def _create_comparison(relation: Relation) -> Callable[[Any, Any], Tensor]:
    return lambda a, b: ops.compare(a, b, relation)


eq, ne = _create_comparison("equal"), _create_comparison("not_equal")
lt, le = _create_comparison("less"), _create_comparison("less_equal")
gt, ge = _create_comparison("greater"), _create_comparison("greater_equal")


def isnan(x: Any) -> Tensor:
    return ne(x, x)


def isinf(x: Any) -> Tensor:
    return eq(abs(x), math.inf)


def isfinite(x: Any) -> Tensor:
    return lt(abs(x), math.inf)


def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Tensor:
    is_finite = isfinite(b)
    finite_b = ops.where(is_finite, b, 0)
    return ops.where(is_finite, abs(a - finite_b) <= atol + rtol * abs(finite_b), eq(a, b))


def allclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> bool:
    return bool(isclose(a, b, rtol, atol).all())


def equal(a: Any, b: Any) -> bool:
    a, b = convert_operand(a), convert_operand(b)
    return a.shape == b.shape and bool(eq(a, b).all())


def logical_not(x: Any) -> Tensor:
    return eq(x, 0)


def logical_and(a: Any, b: Any) -> Tensor:
    return ops.where(ne(a, 0), ne(b, 0), False)


def logical_or(a: Any, b: Any) -> Tensor:
    return ops.where(ne(a, 0), True, ne(b, 0))


def logical_xor(a: Any, b: Any) -> Tensor:
    return ne(ne(a, 0), ne(b, 0))


def _check_mask(mask: Any) -> Tensor:
    result = convert_operand(mask)
    if result.dtype != bool:
        raise TypeError(f"A mask must be boolean, but has dtype {result.dtype}. Use .bool().")
    return result


def _require_masks(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *masks: function(*map(_check_mask, masks))


bitwise_not, bitwise_and = _require_masks(logical_not), _require_masks(logical_and)
bitwise_or, bitwise_xor = _require_masks(logical_or), _require_masks(logical_xor)


def where(condition: Any, a: Any = None, b: Any = None) -> Any:
    """`a` where `condition` is true, and `b` elsewhere. With no `a`, the indices of the former."""
    if a is None and b is None:
        return convert_operand(condition).nonzero(as_tuple=True)
    has_tensor = isinstance(a, Tensor) or isinstance(b, Tensor)
    return ops.where(_check_mask(condition), a if has_tensor else convert_operand(a), b)


def masked_fill(x: Tensor, mask: Any, value: Any) -> Tensor:
    return to(where(mask, value, x), x.dtype)


def nan_to_num(
    x: Tensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    limits = np.finfo(x.dtype)
    x = masked_fill(x, eq(x, math.inf), limits.max if posinf is None else posinf)
    x = masked_fill(x, eq(x, -math.inf), limits.min if neginf is None else neginf)
    return ops.where(isnan(x), full_like(x, nan), x)
