"""Inspecting one step of the tape, and replaying it on other inputs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse

from minigcn.autograd import Buffer, Tensor
from minigcn.kernels import SparseMatrix, gather
from minigcn.operators import mark_as_view
from minigcn.ops.declaration import Declaration


class Call(partial[Any]):
    """A hashable `partial`. Two are equal if their function and arguments are identical."""

    def _get_key(self) -> tuple[object, ...]:
        return self.func, *map(id, (*self.args, *self.keywords.values()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and self._get_key() == other._get_key()

    def __hash__(self) -> int:
        return hash(self._get_key())


def get_inputs(tensor: Tensor) -> tuple[Tensor, ...]:
    return tensor.step.inputs if tensor.step else ()


def is_output_of(tensor: Tensor, *primitives: Callable[..., Tensor]) -> bool:
    declared = tensor.step.declaration if tensor.step else None
    return declared is not None and declared.function in primitives


def get_declaration(tensor: Tensor) -> Declaration:
    """Return the declaration of the primitive that computed `tensor`."""
    assert tensor.step
    declared: Declaration = tensor.step.declaration
    return declared


def make_replay_call(tensor: Tensor, *first_inputs: Any) -> Call:
    """Return the primitive that computed `tensor`, with its options and `first_inputs` bound."""
    assert tensor.step
    return Call(get_declaration(tensor).function, *first_inputs, **tensor.step.options)


def is_variable(tensor: Tensor) -> bool:
    """Return whether `tensor` is a weight, a running statistic or the output of an impure step."""
    is_state = tensor.requires_grad or isinstance(tensor, Buffer)
    return is_state or (tensor.step is not None and not get_declaration(tensor).pure)


def load_rows(x: Any, rows: Any) -> Tensor:
    """Return `x[rows]` as a float tensor. Only those rows are read from a memory map."""
    is_all = isinstance(rows, slice) and rows == slice(None)
    features = x if is_all else gather(x, rows)
    if features.dtype != np.float64:  # which scaling centres before it casts
        features = features.astype(np.float32, copy=False)
    # A graph's features are immutable, so sparse ones need no defensive copy.
    return mark_as_view(Tensor(SparseMatrix(features) if issparse(features) else features))
