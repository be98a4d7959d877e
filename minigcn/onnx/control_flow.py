"""ONNX's If and Loop, written with Python functions as their bodies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigcn.onnx.builder import Branch, Builder, Value, onnx, to_onnx_dtype


def build_if(condition: Value, then: Branch, otherwise: Branch) -> list[Value]:
    """Add an If node. Both branches must return the same number and types of outputs."""
    g = condition.g
    (first, outputs), (second, _) = g.trace_subgraph(then), g.trace_subgraph(otherwise)
    dtypes = [y.dtype for y in outputs]
    return g.add_node("If", [condition], dtypes, then_branch=first, else_branch=second)


@dataclass(frozen=True)
class SequenceGroup:
    """A list of `count` tuples of tensors, stored as one ONNX sequence for each tuple field."""

    count: Value
    sequences: list[Value]

    @classmethod
    def build(
        cls, end: Value, step: Callable[[Value], tuple[list[Value], Value]], dtypes: Sequence[Any]
    ) -> SequenceGroup:
        """Loop from position 0 to `end`. `step(position)` returns an item and the next position."""
        g = end.g

        def body(_: Value, position: Value, *sequences: Value) -> list[Value]:
            item, next_position = step(position)
            condition = g.Squeeze(next_position < end)
            return [condition, next_position, *map(_append, sequences, item, strict=True)]

        state = [g.constant([0]), *(_new_sequence(g, dtype) for dtype in dtypes)]
        _, *sequences = _build_loop(None, body, state)
        return cls(g.add_node("SequenceLength", sequences[:1], [np.int64])[0], sequences)

    def map(self, function: Callable[..., Value]) -> Value:
        """Return the sequence of `function(*item)`, which must return float32."""
        g = self.count.g

        def body(iteration: Value, results: Value) -> list[Value]:
            item = [g.SequenceAt(sequence, iteration) for sequence in self.sequences]
            return [g.constant(np.True_), _append(results, function(*item))]

        return _build_loop(self.count, body, [_new_sequence(g, np.float32)])[0]


class _Sequence(Value):
    def to_value_info(self, shape: Any = None) -> Any:
        make_info = onnx.helper.make_tensor_sequence_value_info
        return make_info(self.name, to_onnx_dtype(self.dtype), None)


class _Scalar(Value):
    def to_value_info(self, shape: Any = None) -> Any:
        return super().to_value_info([])


def _build_loop(trip_count: Value | None, body: Branch, state: list[Value]) -> list[Value]:
    """Add a Loop node. `body(iteration, *state)` returns the condition and the next state."""
    g = state[0].g
    iteration = _cast(_Scalar, g.create_value("turn", np.int64))
    condition = _cast(_Scalar, g.create_value("going", np.bool_))
    loop_state = [_cast(type(x), g.create_value("state", x.dtype)) for x in state]
    graph, _ = g.trace_subgraph(lambda i, _, *xs: body(i, *xs), iteration, condition, *loop_state)
    return g.add_node("Loop", [trip_count, np.True_, *state], [x.dtype for x in state], body=graph)


def _new_sequence(g: Builder, dtype: Any) -> Value:
    return _cast(_Sequence, g.add_node("SequenceEmpty", [], [dtype], dtype=to_onnx_dtype(dtype))[0])


def _append(sequence: Value, tensor: Value) -> Value:
    return _cast(_Sequence, sequence.g.SequenceInsert(sequence, tensor))


def _cast(cls: type[Value], value: Value) -> Value:
    return cls(value.g, value.name, value.dtype)
