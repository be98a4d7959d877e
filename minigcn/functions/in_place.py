"""Updates in place. `x.add_(y)` gives `x` the result of `x.add(y)`, and so on."""

from collections.abc import Callable
from typing import Any

import numpy as np

from minigcn import ops
from minigcn.autograd import Tensor
from minigcn.functions.creation import rand_like, randn_like, to
from minigcn.functions.indexing import convert_key
from minigcn.operators import update_in_place
from minigcn.ops.operands import convert_operand

IN_PLACE_NAMES = {
    *("add", "sub", "mul", "div", "pow", "neg", "abs", "sqrt", "exp", "log", "sign", "round"),
    *("relu", "sigmoid", "tanh", "clamp", "clip", "clamp_min", "clamp_max", "masked_fill"),
    *("lerp", "addcmul", "addcdiv", "index_add", "scatter", "scatter_add", "tril", "triu"),
}


def bind_in_place(x: Tensor, name: str) -> Callable[..., Tensor]:
    def update(*args: Any, **options: Any) -> Tensor:
        def compute(previous: Tensor, _: Any) -> Any:
            operands = [previous if operand is x else operand for operand in args]
            return getattr(previous, name)(*operands, **options)

        return update_in_place(x, compute, None)

    return update


def copy_(x: Tensor, source: Any) -> Tensor:
    """Overwrite `x` with `source`, which is broadcast and converted to its dtype."""
    return update_in_place(x, lambda x, source: to(ops.where(True, source, x), x.dtype), source)


fill_ = copy_


def zero_(x: Tensor) -> Tensor:
    return copy_(x, 0)


def uniform_(x: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    return copy_(x, a + (b - a) * rand_like(x))


def normal_(x: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    return copy_(x, mean + std * randn_like(x))


def set_item(x: Tensor, key: Any, value: Any) -> None:
    """x[key] = value. Each element of the result is taken from `x` or from `value`."""
    value = to(ops.as_tensor(value) if isinstance(value, float) else convert_operand(value), x)
    if isinstance(key, Tensor) and key.dtype == bool and key.shape == x.shape and not value.ndim:
        update_in_place(x, lambda x, value: ops.where(key, value, x), value)
        return
    sources = np.arange(x.numel()).reshape(x.shape)
    sources[convert_key(key)] = x.numel() + np.arange(value.numel()).reshape(value.shape)

    def compute(x: Tensor, value: Tensor) -> Tensor:
        return ops.take_rows(ops.concat([ops.reshape(x, -1), ops.reshape(value, -1)], 0), sources)

    update_in_place(x, compute, value)
