"""Normalization of activations."""

from typing import Any

import numpy as np

from minigcn.autograd import Buffer, Tensor, record
from minigcn.kernels import Array, dot_rows, map_rows, sum_columns, sum_rows
from minigcn.ops.declaration import primitive

__all__ = ["batch_norm", "layer_norm", "unit_rows"]

EPSILON = 1e-5
MOMENTUM = 0.1  # the weight of each batch in the running statistics


@primitive(row_wise=False, batch_wise=True, saves="output", pure=False)
def batch_norm(
    x: Tensor,
    gain: Tensor,
    shift: Tensor,
    running: tuple[Buffer, Buffer],
    momentum: float = MOMENTUM,
) -> Tensor:
    """Y = X̂ ⊙ gain + shift, where X̂ = (X − μ) / σ has mean 0 and variance 1 in each column.

    It also updates the `running` mean and variance.
    """
    row_count = len(x.data)
    mean = sum_columns(x.data) / row_count
    centred = map_rows(np.subtract, x.data, mean)
    variance = sum_columns(centred, centred) / row_count
    if row_count > 1:
        running[0].update_moving_average(mean, momentum)
        running[1].update_moving_average(variance * row_count / (row_count - 1), momentum)
    sigma = np.sqrt(variance + EPSILON)
    scale = gain.data / sigma

    def gradient(dy: Array) -> Array:  # dL/dX = gain / σ · (dY − mean dY − X̂ ⊙ mean(dY ⊙ X̂))
        dy_mean = sum_columns(dy) / row_count
        slope = sum_columns(dy, centred) / sigma**2 / row_count
        return map_rows(lambda dy, centred: (dy - dy_mean - centred * slope) * scale, dy, centred)

    return record(
        "batch_norm",
        map_rows(lambda centred: centred * scale + shift.data, centred),
        (x, gradient),
        (gain, lambda dy: sum_columns(dy, centred) / sigma),
        (shift, sum_columns),
        running=running,
        momentum=momentum,
    )


@primitive(row_wise=True, saves="output")
def layer_norm(x: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    """Y = X̂ ⊙ gain + shift, where X̂ = (X − μ) / σ has mean 0 and variance 1 in each row."""
    width, gains = x.shape[1], gain.data
    centred = map_rows(np.subtract, x.data, sum_rows(x.data) / width)
    sigma = np.sqrt(dot_rows(centred, centred) / width + EPSILON)
    x_hat = map_rows(np.divide, centred, sigma)

    def gradient(dy: Array, x_hat: Array, sigma: Array) -> Any:
        d = dy * gains  # dL/dX̂, and then dL/dX = (d − mean d − X̂ ⊙ mean(d ⊙ X̂)) / σ
        return (d - sum_rows(d) / width - x_hat * (dot_rows(d, x_hat) / width)) / sigma

    return record(
        "layer_norm",
        map_rows(lambda x_hat: x_hat * gains + shift.data, x_hat),
        (x, lambda dy: map_rows(gradient, dy, x_hat, sigma)),
        (gain, lambda dy: sum_columns(dy, x_hat)),
        (shift, sum_columns),
    )


@primitive(row_wise=True, saves="output")
def unit_rows(x: Tensor) -> Tensor:
    """Y = X with each row divided by its L2 norm."""
    norms = np.sqrt(dot_rows(x.data, x.data) + EPSILON**2)
    y = map_rows(np.divide, x.data, norms)

    def gradient(dy: Array, y: Array, norms: Array) -> Any:  # removes the component along Y
        return (dy - dot_rows(dy, y) * y) / norms

    return record("unit_rows", y, (x, lambda dy: map_rows(gradient, dy, y, norms)))
