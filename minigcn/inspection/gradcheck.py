"""Checking gradient functions against finite differences."""

from collections.abc import Callable
from typing import Any

import numpy as np

from minigcn.autograd import Tensor, freeze_buffers, history, set_recording
from minigcn.kernels import Array
from minigcn.randomness import use_seed


def gradcheck(
    fn: Callable[..., Tensor], *inputs: Any, step: float = 1e-6, tolerance: float = 1e-5
) -> bool:
    """Return True if the tape's gradients of `fn(*inputs)` are correct, or raise AssertionError.

    It checks every element of each input that is a float array or a tensor with `requires_grad`,
    in float64 and with the same dropout masks each time. The inputs and any running statistics
    are left unchanged.
    """
    arguments = [Tensor(x, requires_grad=True) if _is_float_array(x) else x for x in inputs]
    checked = {i: x for i, x in enumerate(arguments) if isinstance(x, Tensor) and x.requires_grad}
    if not checked:
        raise ValueError("Nothing to check: pass an array, or a Tensor with requires_grad=True.")

    def forward() -> Tensor:
        with use_seed(0), set_recording(True), freeze_buffers():
            return fn(*arguments)

    # Convert a model's own parameters too: float32 rounding would exceed the differences.
    leaves = [x for x in history(forward(), *checked.values()) if x.requires_grad and not x.step]
    originals = [(x, x.data, x.grad) for x in leaves]
    try:
        for x in leaves:
            x.data, x.grad = x.data.astype(np.float64), None
        output = forward()
        direction = np.random.default_rng(0).normal(size=output.shape)
        output.backward(direction)
        for input_index, x in checked.items():
            expected = _estimate_gradient(lambda: np.vdot(forward().data, direction), x.data, step)
            actual = np.zeros(x.shape) if x.grad is None else x.grad
            _assert_close(input_index, actual, expected, tolerance)
    finally:
        for x, data, grad in originals:
            x.data, x.grad = data, grad
    return True


def _is_float_array(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"


def _estimate_gradient(loss: Callable[[], Any], data: Array, step: float) -> Array:
    gradient = np.empty(data.shape)
    for index in np.ndindex(data.shape):
        original = data[index]
        data[index] = original + step
        above = loss()
        data[index] = original - step
        gradient[index] = (above - loss()) / (2 * step)
        data[index] = original
    return gradient


def _assert_close(input_index: int, actual: Array, expected: Array, tolerance: float) -> None:
    error = np.abs(actual - expected) / (1 + np.abs(expected))
    if not (error <= tolerance).all():
        index = tuple(map(int, np.unravel_index(error.argmax(), error.shape)))
        raise AssertionError(
            f"The gradient of input {input_index} is wrong at {list(index)}: the tape gives "
            f"{actual[index]:.6g}, and finite differences give {expected[index]:.6g}."
        )
