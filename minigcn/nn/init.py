"""Weight initialization."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from minigcn.alternatives import make_attribute_error
from minigcn.autograd import Tensor, no_grad
from minigcn.kernels import Array
from minigcn.randomness import get_generator

_use_placeholders: ContextVar[bool] = ContextVar("placeholders", default=False)


def xavier_uniform(fan_in: int, fan_out: int, *batch_shape: int) -> Array:
    """Weights of shape (in, out) with variance 2 / (in + out) (Glorot and Bengio 2010).

    That keeps the scale of activations and gradients about constant from layer to layer.
    `batch_shape` adds leading axes.
    """
    if min(fan_in, fan_out) < 1:
        raise ValueError(f"A layer needs sizes of 1 or more, but got {fan_in} and {fan_out}.")
    if _use_placeholders.get():
        return make_constant(0, *batch_shape, fan_in, fan_out)
    limit = math.sqrt(6 / (fan_in + fan_out))
    return (
        get_generator().uniform(-limit, limit, (*batch_shape, fan_in, fan_out)).astype(np.float32)
    )


def make_constant(value: float, *shape: int) -> Array:
    """An array filled with `value`, such as a zero bias."""
    repeated = np.broadcast_to(np.float32(value), shape)
    return repeated if _use_placeholders.get() else repeated.copy()


@contextmanager
def use_placeholder_weights() -> Iterator[None]:
    """Build layers whose weights have a shape but take no memory, for `load_state_dict` to fill."""
    with _use_placeholders.set(True):
        yield


@no_grad()
def constant_(tensor: Tensor, val: float) -> Tensor:
    """It overwrites `tensor`, as do the other functions whose names end in an underscore."""
    return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


@no_grad()
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    return tensor.uniform_(a, b)


@no_grad()
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    return tensor.normal_(mean, std)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    limit = gain * math.sqrt(3) * _compute_xavier_std(tensor)
    return uniform_(tensor, -limit, limit)


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    return normal_(tensor, 0, gain * _compute_xavier_std(tensor))


def _compute_xavier_std(tensor: Tensor) -> float:
    if tensor.ndim < 2:
        raise ValueError(f"tensor has shape {tensor.shape}, but needs 2 dimensions. Use zeros_.")
    return math.sqrt(2 / (sum(tensor.shape[:2]) * math.prod(tensor.shape[2:])))


if not TYPE_CHECKING:

    def __getattr__(name: str) -> NoReturn:
        raise make_attribute_error(__name__, name)
