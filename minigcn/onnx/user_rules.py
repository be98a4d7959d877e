"""Lowering rules for user-defined primitives. Registering one does not need the onnx extra."""

from collections.abc import Callable
from typing import Any

USER_RULES: dict[str, Callable[..., Any]] = {}


def register_lowering(primitive: str, rule: Callable[..., Any]) -> None:
    """Register the ONNX lowering of a custom primitive, under the name in its `record` call.

    `rule(g, *inputs, **options)` returns the output. Any operator of opset 17 is a method of `g`,
    as in `g.Softplus(x)`, and values take `+ - * / @`.
    """
    USER_RULES[primitive] = rule
