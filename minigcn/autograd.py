"""Tensors, the tape that records how each was computed, and reverse-mode differentiation.

A primitive (see `ops/`) computes its output with NumPy and calls `record` with one gradient
function per input. Each maps dL/d(output) to its contribution to dL/d(input). `backward` applies
the chain rule: it calls those functions from the loss back to the parameters, and sums the
contributions.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import issparse

from minigcn.alternatives import make_attribute_error
from minigcn.kernels import Array, SparseMatrix, map_rows
from minigcn.methods import ArraySetter, GradientArray
from minigcn.operators import Operators, restore_input

GradientFunction = Callable[[Array], Array]
type Hook = Callable[[Tensor], None]

MAX_SAMPLE_SIZE = 1024  # elements
_NO_SECOND_DERIVATIVES = (
    "Second derivatives (create_graph=True) are not supported: gradient functions are plain "
    "NumPy, and are not recorded. Write the first derivative as forward code, and differentiate it."
)

is_recording = ContextVar("is_recording", default=True)
_buffers_frozen = ContextVar("buffers_frozen", default=False)
detects_writes = ContextVar("detects_writes", default=True)  # False where no user code runs
forward_hooks: ContextVar[tuple[Hook, ...]] = ContextVar("forward_hooks", default=())


@dataclass(slots=True, eq=False)
class Step:
    """One entry of the tape. It is plain data, which the planner and the exporter also read."""

    primitive: str
    inputs: tuple[Tensor, ...]
    gradients: tuple[GradientFunction | None, ...]  # None for an input that must be a constant
    options: dict[str, Any]
    versions: list[int]  # of the inputs, when the step ran
    is_constant: bool = False  # whether no gradient flows through it
    declaration: Any = None  # properties for the planner: see ops/declaration.py
    samples: list[bytes] | None = None  # of the saved arrays, to detect a write to their `data`


class Tensor(Operators):
    """An array that records how it was computed.

    `data` is float32, unless it is given as a float64 array. SciPy sparse data stays sparse, and is
    always a constant, as are masks and indices, such as `x > 0` and `x.argmax()`. After `backward`,
    `grad` holds dL/d(data) if `requires_grad` was set.
    """

    def __init__(self, data: Any, requires_grad: bool = False) -> None:
        self.data: Any = _to_float_array(data)
        self.grad: Array | None = None
        self.requires_grad, self.retains_grad = requires_grad, False
        self.step: Step | None = None
        self.version = 0  # incremented by each update, except a direct write to `data`
        if requires_grad and type(requires_grad) is type(data) is int:
            raise TypeError("Tensor takes values, not sizes. Use minigcn.zeros(rows, columns).")
        if requires_grad and self.is_sparse:
            raise ValueError("A sparse tensor cannot have a gradient. Call .toarray() on its data.")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape)

    @property
    def ndim(self) -> int:
        dim_count: int = self.data.ndim
        return dim_count

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.data, SparseMatrix)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.data!r}, requires_grad={self.requires_grad})"

    def assign(self, values: Any) -> None:
        """Replace `data` with a copy of `values`. This invalidates tapes that read the old data."""
        self.data = np.array(values, self.data.dtype, order="C")
        self.version += 1

    def retain_grad(self) -> Tensor:
        """Make `backward` set `grad` on this tensor. By default it does so only for leaves."""
        self.retains_grad = True
        return self

    def backward(
        self, gradient: Any = None, retain_graph: bool = False, create_graph: bool = False
    ) -> None:
        """Add dL/dp to `p.grad` for every parameter p that this tensor depends on.

        Call it before the optimizer updates those parameters, since it reads their values. This
        tensor is the loss L itself, or else `gradient` is dL/d(this tensor). It frees the tape,
        unless `retain_graph` is set.
        """
        if create_graph:
            raise NotImplementedError(_NO_SECOND_DERIVATIVES)
        for _ in self.backward_steps(gradient, retain_graph):
            pass

    def backward_steps(
        self, gradient: Any = None, retain_graph: bool = False
    ) -> Iterator[tuple[Tensor, Array]]:
        """`backward` as a generator, which yields Y and dL/dY before each primitive's gradients."""
        for tensor, dy in self._propagate_gradients(gradient, retain_graph):
            if tensor.step is None or tensor.retains_grad:
                total = dy if tensor.grad is None else dy + np.asarray(tensor.grad)
                tensor.grad = np.array(total, tensor.data.dtype).view(GradientArray)
            if tensor.step is not None:
                yield tensor, dy

    def _propagate_gradients(
        self, gradient: Any, retain_graph: bool
    ) -> Iterator[tuple[Tensor, Array]]:
        """The chain rule. Yield Y and dL/dY for each tensor, from this one back to the leaves."""
        pending = {self: self._get_initial_gradient(gradient)}
        tape = history(self, constants=False)
        _check_tape(tape)
        while tape:
            tensor = tape.pop()  # its consumers are done, so its gradient is complete
            dy = pending.pop(tensor)
            yield tensor, dy
            if (step := tensor.step) is None:
                continue
            for x, gradient_function in zip(step.inputs, step.gradients, strict=True):
                if x.requires_grad and gradient_function:
                    dx = gradient_function(dy)
                    if dx.shape != x.data.shape:
                        raise _make_shape_error(step, x, dx)
                    pending[x] = map_rows(np.add, pending[x], dx) if x in pending else dx
            if not retain_graph:
                tensor.step = _FREED_STEP  # frees the tensors that were saved for this step

    def _get_initial_gradient(self, gradient: Any) -> Array:
        if not self.requires_grad:
            raise RuntimeError(
                "This tensor has no gradient: it depends on no parameter, or was computed "
                "under no_grad(). A gradient has none either: second derivatives are not supported."
            )
        if gradient is None and self.data.size == 1:
            return np.ones(self.shape, self.data.dtype)  # dL/dL
        if gradient is None or np.asarray(gradient).shape != self.shape:
            raise ValueError(
                f"backward() requires a scalar, but this tensor has shape {self.shape}. "
                "Reduce it with a loss or .sum(), or pass a gradient of that shape."
            )
        return np.asarray(gradient, self.data.dtype)


class Parameter(Tensor):
    """A trainable tensor."""

    data: Any = ArraySetter()

    def __init__(self, data: Any, requires_grad: bool = True) -> None:
        super().__init__(data, requires_grad)
        if self.data.flags.writeable or any(self.data.strides):  # not a placeholder weight
            self.data = self.data.copy()  # the optimizer must not write into the caller's array


class Buffer(Tensor):
    """A non-trainable tensor that is saved with a model."""

    is_buffer = True

    def update_moving_average(self, value: Array, momentum: float) -> None:
        if not _buffers_frozen.get():
            self.assign(self.data + momentum * (value - self.data))


_FREED_STEP = Step("freed", (), (), {}, [])


def record(
    primitive: str, value: Any, *inputs: tuple[Tensor, GradientFunction | None], **options: Any
) -> Tensor:
    """Wrap a primitive's `value` in a tensor, and record its (input, gradient function) pairs.

    Gradient functions must not modify their argument, which other inputs may share.
    """
    output = Tensor(value)
    if output.data is not value and _is_integral(value) and _has_integral_input(inputs):
        output.data = np.asarray(value)  # indices stay indices
    if is_recording.get():
        tensors, gradients, versions = [], [], []
        for x, gradient in inputs:
            if x.requires_grad:
                if gradient is None:
                    raise ValueError(
                        f"{primitive} has no gradient for this input: pass a constant."
                    )
                output.requires_grad = True
            tensors.append(x)
            gradients.append(gradient)
            versions.append(x.version)
        is_constant = not output.requires_grad
        output.step = Step(
            primitive, tuple(tensors), tuple(gradients), options, versions, is_constant
        )
        for hook in forward_hooks.get():  # see inspection/
            hook(output)
    return output


def grad(
    output: Tensor,
    inputs: Tensor | Iterable[Tensor],
    grad_outputs: Any = None,
    retain_graph: bool = False,
    create_graph: bool = False,
    allow_unused: bool = False,
) -> tuple[Tensor | None, ...]:
    """Return d(output)/dx for each x of `inputs`, as constants. No `grad` attribute changes."""
    if create_graph:
        raise NotImplementedError(_NO_SECOND_DERIVATIVES)
    if not isinstance(output, Tensor):
        raise TypeError("output must be one tensor. Pass the sum of your outputs.")
    inputs = [inputs] if isinstance(inputs, Tensor) else list(inputs)
    gradients: dict[Tensor, Tensor | None] = dict.fromkeys(inputs)
    for tensor, dy in output._propagate_gradients(grad_outputs, retain_graph):
        if tensor in gradients:
            gradients[tensor] = Tensor(np.array(dy, tensor.data.dtype))
    if not allow_unused and any(gradient is None for gradient in gradients.values()):
        raise RuntimeError("An input has no gradient from output. Pass allow_unused=True for None.")
    return tuple(gradients[x] for x in inputs)


def history(*outputs: Tensor, constants: bool = True) -> list[Tensor]:
    """Return every tensor that `outputs` depend on, in topological order.

    With `constants=False`, follow only inputs that require a gradient.
    """
    order, visited = [], set()
    stack = [(output, False) for output in outputs]
    while stack:  # iterative, because a deep model would exceed the recursion limit
        tensor, inputs_done = stack.pop()
        if inputs_done:
            order.append(tensor)
        elif tensor not in visited:
            visited.add(tensor)
            if not constants and tensor.step and tensor.step.is_constant:
                tensor.step = None  # `requires_grad` was set afterwards, which makes it a leaf
            stack.append((tensor, True))
            for index, x in enumerate(tensor.step.inputs if tensor.step else ()):
                source = x if x.previous is None else restore_input(tensor.step, index)
                if constants or source.requires_grad:
                    stack.append((source, False))
    return order


def sample_values(tensor: Tensor) -> bytes:
    """Return the elements of `data`, or if it is large evenly spaced ones, to detect a write."""
    if type(data := tensor.data) is not np.ndarray:  # sparse data is immutable
        return b""
    if data.size <= MAX_SAMPLE_SIZE:
        return data.tobytes()
    return data.flat[:: data.size // 32 | 1].tobytes()


def sample_saved_values(output: Tensor, step: Step) -> list[bytes]:
    """Return a sample of each array that the gradient functions of `step` read."""
    return list(map(sample_values, step.inputs if step.declaration.saves == "inputs" else [output]))


@contextmanager
def set_recording(enabled: bool) -> Iterator[None]:
    """Enable or disable recording on this thread."""
    with is_recording.set(enabled):
        yield


@contextmanager
def no_grad() -> Iterator[None]:
    """Compute without the tape, which saves its time and memory."""
    with set_recording(False):
        yield


@contextmanager
def freeze_buffers() -> Iterator[None]:
    """Disable updates of running statistics, for a forward pass that only traces or checks."""
    with _buffers_frozen.set(True):
        yield


def _check_tape(tape: list[Tensor]) -> None:
    for tensor in tape:
        if (step := tensor.step) is None:
            continue
        if step is _FREED_STEP:
            raise RuntimeError(
                "backward() has already run on this tape, and freed the values that it needs. "
                "Run the forward pass again, add up your losses and call backward() once, or pass "
                "retain_graph=True to the first call."
            )
        if step.versions != [x.version for x in step.inputs]:
            raise RuntimeError(
                f"An input of {step.primitive} has changed since the forward pass, so its "
                "gradients may be wrong. Call backward() before step() or load_state_dict()."
            )
        if step.samples and step.samples != sample_saved_values(tensor, step):
            raise RuntimeError(
                f"An array that the gradient of {step.primitive} reads was modified in place after "
                "the forward pass. Call backward() before writing to .data, or write to a copy."
            )


def _make_shape_error(step: Step, x: Tensor, dx: Array) -> ValueError:
    index = list(map(id, step.inputs)).index(id(x))
    return ValueError(
        f"The gradient of input {index} of {step.primitive} has shape {dx.shape}. "
        f"It must have the shape of that input, {x.shape}."
    )


def _is_integral(data: Any) -> bool:
    return isinstance(data, np.ndarray | np.generic) and data.dtype.kind in "biu"


def _has_integral_input(inputs: Iterable[tuple[Tensor, Any]]) -> bool:
    return any(x.data.dtype.kind != "f" for x, _ in inputs)


def _to_float_array(data: Any) -> Array | SparseMatrix:
    if (type(data) is np.ndarray and data.dtype.char in "fd") or isinstance(data, SparseMatrix):
        return data
    dtype = np.float64 if getattr(data, "dtype", np.float32) == np.float64 else np.float32
    if issparse(data):  # astype copies it, since SparseMatrix makes its array read-only
        return SparseMatrix(data.tocsr().astype(dtype))
    return np.asarray(data, dtype)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        advice = "Use minigcn.record for a custom gradient, and minigcn.gradcheck to check it."
        raise make_attribute_error(__name__, name, advice)
