"""Detecting the first NaN or infinity."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from minigcn.autograd import GradientFunction, Tensor
from minigcn.inspection.hooks import forward_hook, get_stored_values, wrap_gradients
from minigcn.kernels import Array


@contextmanager
def detect_anomaly() -> Iterator[None]:
    """Raise FloatingPointError at the first primitive that outputs NaN or infinity.

    It checks each output that is recorded inside the block, and its gradients during `backward`.
    """

    def check_output(output: Tensor) -> None:
        assert output.step
        name, inputs = output.step.primitive, output.step.inputs
        step = f"{name} of shapes {', '.join(str(x.shape) for x in inputs)}"
        if bad_value := _find_non_finite(get_stored_values(output)):
            invalid = [i for i, x in enumerate(inputs) if _find_non_finite(get_stored_values(x))]
            cause = f"input {invalid[0]} was not finite either" if invalid else "inputs were finite"
            raise FloatingPointError(f"{step} gave {bad_value} in the forward pass. Its {cause}.")

        def check_gradient(index: int, gradient: GradientFunction, dy: Array) -> Array:
            if bad_value := _find_non_finite(dx := gradient(dy)):
                raise FloatingPointError(
                    f"{step} gave {bad_value} in the gradient of its input {index}."
                )
            return dx

        wrap_gradients(output, check_gradient)

    with forward_hook(check_output), np.errstate(all="ignore"):
        yield


def _find_non_finite(values: Array) -> str | None:
    return None if np.isfinite(values).all() else "NaN" if np.isnan(values).any() else "infinity"
