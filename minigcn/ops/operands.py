"""Converting arguments to tensors of compatible format and dtype."""

from typing import Any

import numpy as np

from minigcn.autograd import Tensor, record
from minigcn.graph import Graph
from minigcn.graph.adjacency import AdjacencyKind
from minigcn.kernels import SparseMatrix
from minigcn.ops.declaration import primitive

__all__ = ["as_tensor", "cast", "densify", "detach", "normalization"]


def as_tensor(value: Any) -> Tensor:
    """Return a tensor unchanged, an array as a constant, or a graph as its Â."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, Graph):
        return Tensor(value.adjacency)
    return Tensor(np.float64(value) if isinstance(value, float) else value)


def normalization(adj: Any, kind: AdjacencyKind) -> Tensor:
    """Return the graph's adjacency matrix with normalization `kind`. A matrix is used as given."""
    return Tensor(adj.get_adjacency(kind)) if isinstance(adj, Graph) else as_tensor(adj)


def densify(value: Any) -> Tensor:
    """`as_tensor`, converted to dense if it is sparse."""
    x = value if isinstance(value, Tensor) else as_tensor(value)
    return _densify(x) if isinstance(x.data, SparseMatrix) else x


@primitive(row_wise=True, saves="nothing")
def _densify(x: Tensor) -> Tensor:
    return record("densify", x.data.toarray(), (x, None))


@primitive(row_wise=True, saves="nothing")
def cast(x: Tensor, dtype: Any) -> Tensor:
    """Y = X converted to `dtype`. Integers and booleans are constants."""
    if x.data.dtype == dtype:
        return x
    is_float = np.dtype(dtype).kind == "f"
    y = (x := x if is_float else densify(x)).data.astype(dtype)
    output = record("cast", y, (x, lambda dy: dy.astype(x.data.dtype)), dtype=dtype)
    return output if is_float else mark_constant(output, y)


@primitive(row_wise=True, saves="nothing")
def detach(x: Any) -> Tensor:
    """Y = X, as a constant."""
    x = as_tensor(x)
    y = x.data if x.is_sparse else x.data.copy()
    return mark_constant(record("detach", y, (x, np.zeros_like)))


def mark_constant(y: Tensor, integers: Any = None) -> Tensor:
    """Stop gradients at `y`. It stays on the tape, so that plans and exports still compute it.

    `integers` is its value, if that must not be converted to floats.
    """
    y.data, y.requires_grad = y.data if integers is None else np.asarray(integers), False
    if y.step:
        y.step.is_constant = True
    return y


def convert_operand(value: Any) -> Tensor:
    """`as_tensor`, except that integers and booleans keep their dtype, and a float is float32."""
    if isinstance(value, Tensor):
        return value
    if not isinstance(value, int | float | list | tuple | np.ndarray | np.generic):
        return as_tensor(value)
    x = Tensor(value)
    return mark_constant(x, value) if np.asarray(value).dtype.kind in "biu" else x


def convert_to_float(value: Any) -> Tensor:
    x = convert_operand(value)
    return x if x.data.dtype.kind == "f" else cast(x, np.float32)


def find_common_dtype(*tensors: Tensor) -> Any:
    """Return the widest float dtype among `tensors`, or with no floats the widest dtype."""
    dtypes = [x.data.dtype for x in tensors]
    return np.result_type(bool, *([dtype for dtype in dtypes if dtype.kind == "f"] or dtypes))


def promote_dtypes(left: Any, right: Any) -> tuple[Tensor, Tensor]:
    """Cast two operands to one dtype. A float64 constant does not upcast a float32 tensor."""
    a, b = as_tensor(left), as_tensor(right)
    if a.data.dtype == b.data.dtype:
        return a, b
    if a.data.dtype.kind != "f" or b.data.dtype.kind != "f":  # a mask or indices
        a, b = convert_operand(left), convert_operand(right)
        dtype = find_common_dtype(a, b)
        if dtype == np.float64 and not (a is left and b is right):
            dtype = np.dtype(np.float32)
        return cast(a, dtype), cast(b, dtype)
    # Priority: the operand that requires a gradient, then an existing tensor, then the wider dtype.
    dtype = max((x.requires_grad, x is left or x is right, x.data.dtype) for x in (a, b))[2]
    if a.is_sparse and dtype == np.float64:  # SciPy upcasts, so the graph's Â needs no copy
        return a, b
    return cast(a, dtype), cast(b, dtype)
