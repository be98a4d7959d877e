"""Displaying the tape as a table or a diagram."""

import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from minigcn.autograd import GradientFunction, Parameter, Step, Tensor
from minigcn.inspection.diagram import Box, render_svg
from minigcn.inspection.hooks import forward_hook, get_stored_values, wrap_gradients
from minigcn.io.atomic import FilePath, open_atomic
from minigcn.io.text import format_table
from minigcn.kernels import Array
from minigcn.nn import Module


@dataclass(eq=False)  # == on its tensor is element-wise
class Entry:
    """A tensor on the tape: a primitive's output or a leaf. `backward` sets its gradient."""

    tensor: Tensor
    name: str
    inputs: list[int] = field(default_factory=list)
    seconds: float | None = None
    backward_seconds: float | None = None
    gradient: Array | None = None

    @property
    def grad(self) -> Array | None:
        return self.gradient if self.inputs else self.tensor.grad


class Tape:
    """Records the steps computed inside its `with` block, and keeps every value and gradient.

        with Tape(model) as tape:
            loss = cross_entropy(model(x, adj), y)
        loss.backward()
        print(tape)              # a table; a notebook shows the diagram
        tape.save("tape.svg")

    `model` only provides parameter names. A step is timed from the end of the previous step.
    """

    def __init__(self, model: Module | None = None) -> None:
        self.entries: list[Entry] = []
        self._indices: dict[Tensor | Step, int] = {}  # an in-place operator moves a step
        self._names = (
            {tensor: name for name, tensor in model.named_tensors().items()} if model else {}
        )
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        self._exit_stack.enter_context(forward_hook(self._record_step))
        self._step_start = time.perf_counter()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._exit_stack.close()

    def __getitem__(self, index: int) -> Entry:
        return self.entries[index]

    def __str__(self) -> str:
        rows = [
            {
                "#": index,
                "step": entry.name,
                "inputs": " ".join(map(str, entry.inputs)),
                "shape": _format_shape(entry.tensor),
                "|value|": _format_norm(get_stored_values(entry.tensor)),
                "|gradient|": _format_norm(entry.grad),
                "forward": _format_duration(entry.seconds),
                "backward": _format_duration(entry.backward_seconds),
            }
            for index, entry in enumerate(self.entries)
        ]
        return format_table(rows, right=["|value|", "|gradient|", "forward", "backward"])

    __repr__ = __str__

    def to_svg(self) -> str:
        boxes = []
        for index, entry in enumerate(self.entries):
            value_norm = _format_norm(get_stored_values(entry.tensor))
            detail = f"{_format_shape(entry.tensor)}   |y| {value_norm}"
            detail += "" if entry.grad is None else f"   |dy| {_format_norm(entry.grad)}"
            has_gradient = entry.tensor.requires_grad
            kind = "step" if entry.inputs else "parameter" if has_gradient else "constant"
            boxes.append(Box(f"{index}  {entry.name}", detail, kind, entry.inputs, has_gradient))
        return render_svg(boxes)

    _repr_svg_ = to_svg

    def save(self, path: FilePath) -> None:
        """Write the diagram as SVG."""
        if Path(path).suffix.lower() != ".svg":
            raise ValueError(f"path is {path}, but must have the extension .svg.")
        with open_atomic(path) as file:
            file.write(self.to_svg().encode())

    def _record_step(self, output: Tensor) -> None:
        assert output.step
        seconds = time.perf_counter() - self._step_start
        if output.step.primitive == "propagate":
            self._names.setdefault(output.step.inputs[0], "adjacency")
        for x in output.step.inputs:
            if (x.step or x) not in self._indices:
                kind = "input" if x.requires_grad else "constant"
                kind = "parameter" if isinstance(x, Parameter) else kind
                self._add_entry(Entry(x, self._names.get(x, kind)))
            self.entries[self._indices[x.step or x]].tensor = x
        input_indices = [self._indices[x.step or x] for x in output.step.inputs]
        entry = Entry(output, output.step.primitive, input_indices, seconds)
        self._add_entry(entry)

        def time_gradient(input_index: int, gradient: GradientFunction, dy: Array) -> Array:
            start = time.perf_counter()
            dx = gradient(dy)
            entry.backward_seconds = (entry.backward_seconds or 0) + time.perf_counter() - start
            entry.gradient = dy
            return dx

        wrap_gradients(output, time_gradient)
        self._step_start = time.perf_counter()

    def _add_entry(self, entry: Entry) -> None:
        self._indices[entry.tensor.step or entry.tensor] = len(self.entries)
        self.entries.append(entry)


def _format_shape(tensor: Tensor) -> str:
    return ("×".join(map(str, tensor.shape)) or "scalar") + " sparse" * tensor.is_sparse


def _format_norm(values: Array | None) -> str:
    return "" if values is None else f"{np.linalg.norm(np.ravel(values)):.3g}"


def _format_duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds * 1e6:.0f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.1f} ms"
