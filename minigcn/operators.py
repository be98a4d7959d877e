"""The arithmetic operators of `Tensor`, and how an update in place reaches its views.

Tensors call primitives, and primitives create tensors. To avoid a circular import, this module
resolves `minigcn.ops` at call time.
"""

# inspect.signature would evaluate the annotations, and only type checkers import Tensor here.
from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakValueDictionary

import minigcn
from minigcn.methods import Methods

if TYPE_CHECKING:
    from minigcn.autograd import Tensor


class Operators(Methods):
    """Each operator calls a primitive in `ops/`."""

    # For the in-place operators: see `update_in_place`.
    previous: Tensor | None = None  # this tensor before its last recorded update
    base: Tensor | None = None  # of a reshape or a slice, or of a view of another view
    key: Any = None  # of a slice: the tuple that indexes `base`
    views: Any = None  # its live views, each keyed by the function of this tensor that gives it
    is_view = False  # whether an update is refused, since it cannot be passed on to a base
    is_buffer = False

    def __getstate__(self) -> dict[str, Any]:
        """A copy is independent of the base and the views of this tensor."""
        return {k: v for k, v in vars(self).items() if k not in ("base", "key", "views")}

    def __add__(self, other: Any) -> Tensor:
        is_mask = self.data.dtype.kind == "b"
        return minigcn.functions.add(self, other) if is_mask else minigcn.ops.add(self, other)

    def __sub__(self, other: Any) -> Tensor:
        return minigcn.ops.subtract(self, other)

    def __rsub__(self, other: Any) -> Tensor:
        return minigcn.ops.subtract(other, self)

    def __mul__(self, other: Any) -> Tensor:
        return minigcn.ops.multiply(self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Any) -> Tensor:
        return minigcn.ops.divide(self, other)

    def __rtruediv__(self, other: Any) -> Tensor:
        return minigcn.ops.divide(other, self)

    def __matmul__(self, other: Any) -> Tensor:
        return _multiply_matrices(self, other)

    def __rmatmul__(self, other: Any) -> Tensor:
        return _multiply_matrices(other, self)

    def __iadd__(self, other: Any) -> Tensor:
        return update_in_place(self, Operators.__add__, other)

    def __isub__(self, other: Any) -> Tensor:
        return update_in_place(self, minigcn.ops.subtract, other)

    def __imul__(self, other: Any) -> Tensor:
        return update_in_place(self, minigcn.ops.multiply, other)

    def __itruediv__(self, other: Any) -> Tensor:
        return update_in_place(self, minigcn.ops.divide, other)

    def __ipow__(self, exponent: Any) -> Tensor:  # type: ignore[misc]
        return update_in_place(self, minigcn.functions.pow, exponent)

    def __iand__(self, other: Any) -> Tensor:  # type: ignore[misc]
        return update_in_place(self, minigcn.functions.bitwise_and, other)

    def __ior__(self, other: Any) -> Tensor:  # type: ignore[misc]
        return update_in_place(self, minigcn.functions.bitwise_or, other)

    def __neg__(self) -> Tensor:
        return minigcn.ops.multiply(self, -1)


def _multiply_matrices(a: Any, b: Any) -> Tensor:
    is_2d = getattr(a, "ndim", None) == getattr(b, "ndim", None) == 2
    return minigcn.ops.matmul(a, b) if is_2d else minigcn.functions.matmul(a, b)


def mark_as_view(tensor: Tensor) -> Tensor:
    tensor.is_view = True
    return tensor


def create_view(
    base: Tensor, compute: Callable[[Tensor], Tensor], is_reshape: bool = False, key: Any = None
) -> Tensor:
    """Return `compute(base)`, which an in-place update of `base` computes again.

    `compute` must be a new function object. Only a reshape, or a slice with its `key`, passes its
    own updates on to `base`.
    """
    view = compute(base)
    if base.views is None:
        base.views = WeakValueDictionary()
    base.views[compute], view.key, view.is_view = view, key, not is_reshape and key is None
    if not view.is_view or base.is_view or base.base is not None:
        view.base = base  # it stays alive to pass an update on
    return view


def update_in_place(tensor: Any, operation: Callable[[Tensor, Any], Tensor], other: Any) -> Tensor:
    """Make `tensor` the result of `operation`, for every reference to it, as PyTorch does."""
    if tensor.is_view:
        raise TypeError(
            "An in-place operator cannot update the input features, or the result of .T, "
            ".permute(), .expand() or .detach(). Write y = y + value, or update a .clone()."
        )
    previous = _copy_state(tensor) if tensor.base is None else tensor
    result = operation(previous, previous if other is tensor else other)
    if result.data.shape != tensor.data.shape:
        raise ValueError(
            f"An in-place operator cannot broadcast the shape {tensor.shape} to {result.shape}. "
            "Write y = y + value."
        )
    if tensor.data.dtype.kind not in ("f", result.data.dtype.kind):
        raise TypeError(
            f"An in-place operator cannot store {result.dtype} in a tensor of {tensor.dtype}. "
            "Write y = y + value."
        )
    result = minigcn.ops.cast(result, tensor.data.dtype)
    if tensor.base is None:
        _set_state(tensor, result, previous)
    elif tensor.key is not None:  # an update of `base` reaches `tensor` too, as one of its views
        tensor.base[tensor.key] = result
    else:
        update_in_place(tensor.base, lambda x, _: minigcn.ops.reshape(result, x.data.shape), None)
    return cast("Tensor", tensor)


def _copy_state(tensor: Tensor) -> Tensor:
    copy = object.__new__(minigcn.Tensor)
    vars(copy).update(vars(tensor), retains_grad=False, views=None)
    return copy


def _set_state(tensor: Any, result: Tensor, previous: Tensor) -> None:
    """Give `tensor` and its views the values of `result`.

    A weight's array is overwritten. Any other tensor gets a new array, and its former state moves
    to `previous`, so the steps that have read it keep their gradients.
    """
    if tensor.is_buffer or (tensor.requires_grad and tensor.is_leaf):
        if result.requires_grad:
            raise RuntimeError(
                "An in-place update of a parameter or a buffer has no gradient. "
                "Run it under no_grad(), or write y = y + value."
            )
        tensor.data[...] = result.data
    else:
        tensor.data = result.data
        if result.step:
            tensor.step, tensor.requires_grad = result.step, result.requires_grad
            tensor.previous = previous
    tensor.version += 1
    for compute, view in list((tensor.views or {}).items()):
        _set_state(view, compute(tensor), _copy_state(view))


def restore_input(step: Any, index: int) -> Tensor:
    """Make input `index` of `step` the state of that tensor that `step` read, and return it."""
    original = x = step.inputs[index]
    while original.previous is not None and original.version > step.versions[index]:
        original = original.previous
    if original is not x:
        step.inputs = (*step.inputs[:index], original, *step.inputs[index + 1 :])
        step.gradients = tuple(
            g and partial(_call_with_data, g, x, original) for g in step.gradients
        )
    return cast("Tensor", original)


def _call_with_data(gradient: Callable[[Any], Any], x: Tensor, original: Tensor, dy: Any) -> Any:
    """A gradient function refers to `x` itself, so `x` holds its former data during the call."""
    data, x.data = x.data, original.data
    try:
        return gradient(dy)
    finally:
        x.data = data
