"""Kernels for activations, dropout and losses."""

import math

import numpy as np

from minigcn.kernels.dense import Array, map_rows, multiply_tall, sum_rows

MAX_NARROW_WIDTH = 16


def compute_relu(x: Array) -> Array:
    """`np.maximum(x, 0)`, which takes up to four times as long as `clip` does."""
    return map_rows(lambda x: x.clip(0, np.inf), x)


def apply_mask(x: Array, mask: Array, scale: float) -> Array:
    """`x * mask * scale` for a boolean `mask`, with no temporary array."""

    def mask_block(x: Array, mask: Array) -> Array:
        y = mask.astype(x.dtype)
        y *= x
        y *= scale
        return y

    return map_rows(mask_block, x, mask)


def sample_dropout_mask(rng: np.random.Generator, shape: tuple[int, ...], p: float) -> Array:
    """Like `rng.random(shape) >= p`, from raw bits, which are far cheaper than random floats."""
    count, random_raw = math.prod(shape), rng.bit_generator.random_raw
    if p == 0.5:  # one bit per element
        bits = np.unpackbits(random_raw(count // 64 + 1).view(np.uint8), count=count)
        return bits.view(bool).reshape(shape)
    samples = random_raw(count // 4 + 1).view(np.uint16)
    return samples[:count].reshape(shape) >= int(p * 2**16)


def shift_logits(z: Array) -> Array:
    """Return `z`, minus the maximum of each row if exp could overflow or underflow."""
    is_safe = -60 < z.min(initial=0) <= z.max(initial=0) < 60
    return z if is_safe else np.asarray(z - z.max(axis=-1, keepdims=True))


def compute_softmax(z: Array, out: Array | None = None) -> Array:
    """`exp(z) / exp(z).sum(axis=-1, keepdims=True)`.

    A product repeats each sum along a narrow row, which is faster than broadcasting it.
    """
    y, width = np.exp(shift_logits(z), out=out), z.shape[-1]
    is_narrow = z.ndim == 2 and width <= MAX_NARROW_WIDTH
    y /= multiply_tall(y, np.ones((width, width), y.dtype)) if is_narrow else sum_rows(y)
    return np.asarray(y)


def compute_log_softmax(z: Array) -> Array:
    """`z - log(exp(z).sum(axis=1))`, on a transposed copy: NumPy is slow along short rows."""
    columns = z.T.copy()
    columns -= columns.max(axis=0)
    columns -= np.log(np.exp(columns).sum(axis=0))
    return columns.T
