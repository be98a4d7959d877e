"""Detecting whether a user's `forward` depends on its input outside the primitives.

A trace holds one branch of `if x.shape[0] > 1000:` or `if h.data.max() > 50:`, and no test graph
is sure to reach the other. So `forward` runs once more, and the user's code gets a placeholder for
each value or size that varies with the input. Any use of a placeholder ends that run.
"""

import re
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from traceback import walk_stack
from typing import Any, NoReturn, get_args

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from minigcn.autograd import Tensor, forward_hooks, freeze_buffers, history, set_recording
from minigcn.graph import Graph
from minigcn.graph.adjacency import AdjacencyKind
from minigcn.graph.graph import EDGE_FIELDS, NODE_FIELDS
from minigcn.kernels import SparseMatrix
from minigcn.randomness import use_seed

_GRAPH_VALUES = "edge_index", "num_nodes", "node_ids", "degrees", *EDGE_FIELDS, *NODE_FIELDS
_MATRIX_VALUES = "csr", "values", "toarray", "entry_rows", "entry_columns", "row_sums"
_FORWARDING_FUNCTION = re.compile(
    r"Tensor\.(?!ndim|is_sparse|__repr__).*|.*\.get_tracked_attribute"
)
_FORWARDING_MODULE = re.compile(r"minigcn\.(methods|functions\..*|nn\.(functional|wrappers))")


def find_input_dependence(
    forward: Callable[[Tensor, Any], Any],
    x: Tensor,
    adj: Graph | Tensor,
    weights: Iterable[Tensor] = (),
    is_graph_fixed: bool = False,
) -> str | None:
    """Describe the first use of a varying value outside a primitive, or return None.

    The values of `x` and `weights` vary. Unless `is_graph_fixed`, so do `adj` and the row counts.
    """
    variables, tracked_ids = set(weights), set[int]()
    graph_values = ("x",) if is_graph_fixed else _GRAPH_VALUES

    def substitute(owner: Any, name: str, value: Any) -> Any:
        if isinstance(owner, Graph) and name in graph_values and value is not None:
            placeholder_class = _Size if name == "num_nodes" else _Placeholder
            return placeholder_class(value, f"adj.{name}", is_graph_fixed)
        if isinstance(owner, SparseMatrix) and name in _MATRIX_VALUES:
            return _Placeholder(value, f"the adjacency matrix's .{name}", is_graph_fixed)
        if isinstance(owner, SparseMatrix) and name == "shape":
            return tuple(_Size(size, "a row count", False) for size in value)
        if isinstance(owner, Tensor) and name == "data":
            leaves = [tensor for tensor in history(owner) if tensor.step is None]
            if any(map(is_input, leaves)):
                return _Placeholder(value, "a tensor's values", is_graph_fixed)
            if not variables.isdisjoint(leaves):
                return _Placeholder(value, "a weight's values", is_shape_fixed=True)
        return value

    def is_input(leaf: Tensor) -> bool:
        is_adjacency = isinstance(adj, Graph) and adj.find_kind(leaf.data)
        return leaf is x or (bool(is_adjacency) and not is_graph_fixed)

    def make_tracking_class(cls: Any) -> Any:
        def get_tracked_attribute(owner: Any, name: str) -> Any:
            value = cls.__getattribute__(owner, name)
            return substitute(owner, name, value) if _is_called_by_user() else value

        return type(cls.__name__, (cls,), {"__getattribute__": get_tracked_attribute})

    def track(owner: Any) -> None:
        if id(owner) not in tracked_ids:
            tracked_ids.add(id(owner))
            stack.callback(object.__setattr__, owner, "__class__", type(owner))
            object.__setattr__(owner, "__class__", make_tracking_class(type(owner)))

    with ExitStack() as stack, forward_hooks.set((track,)), np.errstate(all="ignore"):
        for owner in x, adj, *variables:
            track(owner)
        if isinstance(adj, Graph) and not is_graph_fixed:
            for kind in get_args(AdjacencyKind):
                track(adj.get_adjacency(kind))
        try:
            with use_seed(0), set_recording(True), freeze_buffers():
                forward(x, adj)
        except _PlaceholderUse as use:
            return f"it uses {use} outside the primitives, where Python can branch on it"
    return None


def _is_called_by_user() -> bool:
    """Whether the caller's caller is neither minigcn nor part of a user's primitive.

    A method such as `Tensor.item`, or a function that is composed of primitives, counts as the
    code that called it.
    """
    frame: Any = sys._getframe(2)
    while _FORWARDING_FUNCTION.fullmatch(frame.f_code.co_qualname) or _FORWARDING_MODULE.fullmatch(
        frame.f_globals.get("__name__", "")
    ):
        frame = frame.f_back
    if frame.f_globals.get("__name__", "").startswith("minigcn."):
        return False
    for caller, _ in walk_stack(frame):
        if caller.f_code is find_input_dependence.__code__:
            return True
        if "record" in caller.f_code.co_names:
            return False
    return False  # another thread


class _PlaceholderUse(BaseException):
    """Not an `Exception`, so that the user's code does not catch it."""


class _Placeholder(NDArrayOperatorsMixin):
    """Has the dtype of an array, and its shape except for the row count."""

    def __init__(self, value: Any, description: str, is_shape_fixed: bool) -> None:
        self._value, self._description, self._is_shape_fixed = value, description, is_shape_fixed

    def __getattr__(self, name: str) -> Any:
        is_fixed = name in ("dtype", "ndim") or (name == "size" and self._is_shape_fixed)
        return getattr(self._value, name) if is_fixed else self._raise_use()

    def __len__(self) -> int:
        return len(self._value) if self._is_shape_fixed else self._raise_use()

    @property
    def shape(self) -> tuple[Any, ...]:
        shape: tuple[Any, ...] = self._value.shape
        if self._is_shape_fixed or not shape:
            return shape
        return _Size(shape[0], "a row count", False), *shape[1:]

    def _raise_use(self, *args: Any, **options: Any) -> NoReturn:
        raise _PlaceholderUse(self._description)

    __array__ = __array_ufunc__ = __array_function__ = __getitem__ = __setitem__ = _raise_use
    __bool__ = __int__ = __float__ = __hash__ = __call__ = _raise_use


class _Size(_Placeholder):
    """A row count, which `reshape` may take, and which equals itself."""

    def __index__(self) -> int:
        return self._raise_use() if _is_called_by_user() else int(self._value)

    def __eq__(self, other: object) -> Any:
        return (isinstance(other, _Size) and self._value == other._value) or self._raise_use()

    def __ne__(self, other: object) -> Any:
        return not self == other

    __hash__ = _Placeholder._raise_use
