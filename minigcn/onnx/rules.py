"""The lowering rule of each primitive.

A rule takes the builder, the traced output (for its width and its step's options) and the
primitive's inputs. Only the rules in SPARSE_PRIMITIVES receive inputs that are not dense.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from minigcn.autograd import Step, Tensor
from minigcn.kernels import Array
from minigcn.onnx import features
from minigcn.onnx.builder import Builder, Value
from minigcn.onnx.edges import EDGE_RULES, CsrEntries
from minigcn.onnx.inputs import count_graph_nodes
from minigcn.onnx.matrices import Matrix, matmul, to_dense
from minigcn.onnx.sparse import Csr
from minigcn.onnx.tensor_rules import TENSOR_RULES
from minigcn.onnx.user_rules import USER_RULES
from minigcn.ops.norms import EPSILON


def lower_matmul(g: Builder, y: Tensor, a: Matrix, x: Matrix) -> Value:
    assert y.step
    factor, (rows, width) = to_dense(x, y.shape[1]), y.step.inputs[1].shape
    # A square factor may have a column for each node, so its width must be read at run time.
    return matmul(a, factor, factor.length(1) if rows == width else width)


def lower_take_rows(g: Builder, y: Tensor, x: Value, rows: Array | slice) -> Value:
    return x[rows] if isinstance(rows, slice) else x[_as_indices(g, rows)]


def lower_sum(g: Builder, y: Tensor, x: Value, axis: int | None, keepdims: bool) -> Value:
    axes = [] if axis is None else [np.ravel(axis).tolist()]  # an input of ReduceSum only
    return g.ReduceSum(x, *axes, keepdims=int(keepdims))


def make_reduction_rule(operator: str) -> Callable[..., Value]:
    def rule(g: Builder, y: Tensor, x: Value, axis: int | None, keepdims: bool) -> Value:
        axes = {} if axis is None else {"axes": np.ravel(axis).tolist()}
        return g.op(operator, x, keepdims=int(keepdims), **axes)

    return rule


def lower_pool(g: Builder, y: Tensor, x: Value, batch: Value | Array, how: str) -> Value:
    batch = _as_indices(g, batch)
    sizes, width = count_graph_nodes(batch), y.shape[1]
    lengths = sizes.astype(np.int64)
    starts, (graphs, nodes) = g.CumSum(lengths, np.int64(0), exclusive=1), g.sort(batch)
    membership = Csr(starts, lengths, nodes, None, graphs)
    if how == "max":
        padded = g.concat(x, np.full((1, width), -np.inf, np.float32))
        return membership.max_rows(padded, width)
    sums = membership.matmul(x, width)
    return sums / sizes.unsqueeze(1) if how == "mean" else sums


def lower_count_indices(g: Builder, y: Tensor, x: Value, batch: Value | Array, width: int) -> Value:
    batch = _as_indices(g, batch)
    indices = g.Clip(x, 0.0, width - 0.5).astype(np.int64) + batch.unsqueeze(1) * width
    is_counted = ((x >= 0) & (x < width)).astype(np.float32)
    size = (g.ReduceMax(batch) + 1) * width
    return g.scatter_add(is_counted.reshape(-1), indices.reshape(-1), size).reshape(-1, width)


def lower_pair_products(g: Builder, y: Tensor, a: Value, b: Value, pairs: Value | Array) -> Value:
    pairs = _as_indices(g, pairs)
    return g.ReduceSum(a[pairs[0]] * b[pairs[1]], [1], keepdims=0)


def lower_cast(g: Builder, y: Tensor, x: Matrix, dtype: Any) -> Matrix:
    """The file computes in float32, except that `rescale` keeps a float64 shift's precision."""
    if (kind := np.dtype(dtype).kind) != "f":
        values = to_dense(x, y.shape[-1] if y.shape else 0)
        return values.astype(np.bool_ if kind == "b" else np.int64).astype(np.float32)
    return x.astype(np.float32) if isinstance(x, Value) and dtype == np.float32 else x


def _as_indices(g: Builder, indices: Value | Array) -> Value:
    """Return an input of the model unchanged, and an array as a constant."""
    if isinstance(indices, Value):
        return indices
    array = np.asarray(indices)
    return g.constant(np.flatnonzero(array) if array.dtype == bool else array.astype(np.int64))


RULES: dict[str, Callable[..., Any]] = {
    "propagate": lower_matmul,
    "matmul": lower_matmul,
    "add": lambda g, y, a, b: a + b,
    "multiply": lambda g, y, a, b: a * b,
    "divide": lambda g, y, a, b: a / b,
    "total": lower_sum,
    "mean": make_reduction_rule("ReduceMean"),
    "max": make_reduction_rule("ReduceMax"),
    "exp": lambda g, y, x: g.Exp(x),
    "log": lambda g, y, x: g.Log(x),
    "detach": lambda g, y, x: x,
    "relu": lambda g, y, x: g.Relu(x),
    "elu": lambda g, y, x: g.Elu(x),
    "tanh": lambda g, y, x: g.Tanh(x),
    "softmax": lambda g, y, x: g.Softmax(x, axis=-1),
    "cast": lower_cast,
    "densify": lambda g, y, x: to_dense(x, y.shape[1]),
    "take_rows": lower_take_rows,
    "take_columns": features.lower_take_columns,
    "concat": lambda g, y, *parts, axis: g.Concat(*parts, axis=axis),
    "reshape": lambda g, y, x, shape: x.reshape(*shape),
    "rescale": features.lower_rescale,
    "interpolate": features.lower_interpolate,
    "column_range": features.lower_column_range,
    "append_columns": features.lower_append_columns,
    "clip": lambda g, y, x, low, high: g.Min(g.Max(x, np.float32(low)), np.float32(high)),
    "sigmoid": lambda g, y, x: g.Sigmoid(x),
    "leaky_relu": lambda g, y, x, slope: g.LeakyRelu(x, alpha=float(slope)),
    "power": lambda g, y, x, exponent: g.Pow(x, float(exponent)),
    "transpose": lambda g, y, x: g.Transpose(x),
    "layer_norm": lambda g, y, x, gain, shift: g.LayerNormalization(
        x, gain, shift, epsilon=EPSILON
    ),
    "unit_rows": lambda g, y, x: x / g.Sqrt(g.ReduceSum(x * x, [1]) + EPSILON**2),
    "pool": lower_pool,
    "count_indices": lower_count_indices,
    "pair_products": lower_pair_products,
    "normalize_rows": features.lower_normalize_rows,
    **EDGE_RULES,
    **TENSOR_RULES,
}
SPARSE_PRIMITIVES = {
    *("propagate", "matmul", "cast", "detach", "densify", "take_columns"),
    *("rescale", "normalize_rows", "append_columns", "column_range", "typed_sum"),
}


def apply_rule(
    g: Builder, y: Tensor, step: Step, operands: list[Any], options: dict[str, Any]
) -> Any:
    name = step.primitive
    if step.declaration and not step.declaration.pure:
        raise ValueError(f"The model applies {name} in eval mode. Make it depend on self.training.")
    if name not in SPARSE_PRIMITIVES:
        operands = [
            a if isinstance(a, CsrEntries) else to_dense(a, x.shape[-1] if x.shape else 0)
            for a, x in zip(operands, step.inputs, strict=True)
        ]
    if name in USER_RULES:
        return USER_RULES[name](g, *operands, **options)
    if name not in RULES:
        raise ValueError(
            f"The primitive {name!r} has no ONNX lowering. Write it in ONNX's operators, as in: "
            f'minigcn.register_lowering("{name}", lambda g, x: g.Relu(x) * 2)'
        )
    return RULES[name](g, y, *operands, **options)
