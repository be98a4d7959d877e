"""Reusing a network's traces and plans. On a few thousand nodes, building one takes most of the
time of a prediction."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from minigcn.autograd import Tensor
from minigcn.nn import Module

MAX_WEIGHT_SIZE = 1 << 19  # elements; comparing a larger weight takes longer than tracing
_SCALAR_CLASSES = frozenset([type(None), bool, int, float, str])
_SCALAR_BASES = int, float, str, np.number


class PlanCache:
    """It holds values for one state of a network, and a copy or a pickle of it is empty."""

    def __init__(self) -> None:
        self._entry: tuple[list[Any], dict[Hashable, Any]] = [], {}

    def get[Value](
        self, state: list[Any] | None, key: Hashable, build: Callable[[], Value]
    ) -> Value:
        """Memoize `build()` until `state`, from `snapshot_state`, changes. None disables that."""
        if state is None:
            return build()
        cached_state, values = self._entry
        if cached_state != state:
            self._entry = state, (values := {})
        if key not in values:
            values[key] = build()
        value: Value = values[key]
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return PlanCache, ()


def snapshot_state(network: Module) -> list[Any] | None:
    """Return all attributes and weights of `network`, to detect any change that a user makes.

    Return None if a weight is too large, or if it holds a user's code, which can read other state.
    """
    state: list[Any] = []
    members: list[Any] = [network]
    for member in members:
        state.append(member_class := type(member))
        if member_class in _SCALAR_CLASSES:
            state.append(member)
        elif isinstance(member, Tensor):
            data = member.data
            if type(data) is not np.ndarray or data.size > MAX_WEIGHT_SIZE:
                return None
            state += id(member), id(data), data.shape, data.tobytes()
        elif isinstance(member, _SCALAR_BASES):
            state.append(member)
        elif member_class is list:
            members += member
            state.append(len(member))
        elif isinstance(member, Module) and member_class.__module__.startswith("minigcn."):
            members += vars(member).values()
            state.append(tuple(vars(member)))
        else:
            return None
    return state
