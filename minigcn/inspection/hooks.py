"""Hooks that run when a step is recorded, and when a gradient is computed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from minigcn.autograd import GradientFunction, Hook, Tensor, forward_hooks
from minigcn.kernels import Array


@contextmanager
def forward_hook(hook: Hook) -> Iterator[None]:
    with forward_hooks.set((*forward_hooks.get(), hook)):
        yield


def wrap_gradients(
    output: Tensor, wrapper: Callable[[int, GradientFunction, Array], Array]
) -> None:
    assert output.step
    wrapped = tuple(g and partial(wrapper, i, g) for i, g in enumerate(output.step.gradients))
    output.step.gradients = wrapped


def get_stored_values(tensor: Tensor) -> Any:
    return tensor.data.values if tensor.is_sparse else tensor.data
