"""The lowering rules of ops/elementary.py, ops/selection.py and ops/axes.py.

Between two primitives, masks and indices are float32, like every other value of the file.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from minigcn.autograd import Tensor
from minigcn.onnx.builder import Builder, Value

_COMPARISON_OPERATORS = {
    **{"equal": "Equal", "not_equal": "Equal", "less": "Less", "less_equal": "LessOrEqual"},
    **{"greater": "Greater", "greater_equal": "GreaterOrEqual"},
}


def lower_compare(g: Builder, y: Tensor, a: Value, b: Value, relation: str) -> Value:
    mask = g.op(_COMPARISON_OPERATORS[relation], a, b)
    return (g.Not(mask) if relation == "not_equal" else mask).astype(np.float32)


def lower_argsort(g: Builder, y: Tensor, x: Value, axis: int) -> Value:
    inputs, dtypes = [x, x.length(axis % y.ndim)], [x.dtype, np.int64]
    return g.add_node("TopK", inputs, dtypes, axis=axis, largest=0)[1].astype(np.float32)


def lower_floor_divide(g: Builder, y: Tensor, a: Value, b: Value) -> Value:
    """As NumPy does it: a / b alone could round up to an integer, as 1 / 0.1 does."""
    remainder = g.Mod(a, b, fmod=1)
    has_other_sign = (g.Sign(remainder) * g.Sign(b) < 0).astype(np.float32)
    return g.Round((a - remainder) / b) - has_other_sign


TENSOR_RULES: dict[str, Callable[..., Any]] = {
    "absolute": lambda g, y, x: g.Abs(x),
    "sin": lambda g, y, x: g.Sin(x),
    "cos": lambda g, y, x: g.Cos(x),
    "log1p": lambda g, y, x: g.Where(g.Abs(x) < 1e-3, x - x * x / 2, g.Log(x + 1)),
    "expm1": lambda g, y, x: g.Where(g.Abs(x) < 1e-3, x + x * x / 2, g.Exp(x) - 1),
    "erf": lambda g, y, x: g.Erf(x),
    "rint": lambda g, y, x: g.Round(x),
    "floor_divide": lower_floor_divide,
    "tensor_power": lambda g, y, a, b: g.Pow(a, b),
    "compare": lower_compare,
    "where": lambda g, y, mask, a, b: g.Where(mask.astype(np.bool_), a, b),
    "maximum": lambda g, y, a, b: g.Max(a, b),
    "argmax": lambda g, y, x, axis: g.ArgMax(x, axis=axis).astype(np.float32),
    "argsort": lower_argsort,
    "take_along_axis": lambda g, y, x, indices, axis: g.GatherElements(
        x, indices.astype(np.int64), axis=axis
    ),
    "add_along_axis": lambda g, y, x, indices, source, axis: g.ScatterElements(
        x, indices.astype(np.int64), source, axis=axis, reduction="add"
    ),
    "lookup": lambda g, y, table, indices: g.Gather(table, indices.astype(np.int64)),
    "permute": lambda g, y, x, axes: g.Transpose(x, perm=[axis % y.ndim for axis in axes]),
    "expand_dims": lambda g, y, x, axis: x.unsqueeze(axis),
    "squeeze": lambda g, y, x, axis: g.Squeeze(x, [axis]),
    "batch_matmul": lambda g, y, a, b: a @ b,
    "cumsum": lambda g, y, x, axis: g.CumSum(x, np.int64(axis)),
    "product": lambda g, y, x, axis: g.ReduceProd(x, axes=[axis]),
}
