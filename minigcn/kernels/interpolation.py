"""Piecewise linear functions of columns."""

from typing import Any

import numpy as np

from minigcn.kernels.dense import Array, split_rows
from minigcn.kernels.threads import map_parallel

MIN_ROW_COUNT = 1024  # with fewer, np.interp is faster
BLOCK_ROWS, BLOCK_COLUMNS = 1 << 13, 8
MAX_KNOT_COUNT = np.iinfo(np.uint8).max


def interpolate_columns(x: Array, knots: Array, values: Array) -> Array:
    """`np.interp(x[:, j], knots[j], values[j])` for each column j.

    A value's segment is the number of knots up to it. Counting those is vectorized, and three times
    as fast as the binary search of `np.interp`, whose branches are unpredictable.
    """
    y = np.empty(x.shape[::-1], x.dtype)
    if len(x) < MIN_ROW_COUNT or knots.shape[1] > MAX_KNOT_COUNT:
        for j, column in enumerate(x.T):
            y[j] = np.interp(column, knots[j], values[j])
        return y.T
    slopes = compute_slopes(knots.astype(np.float64), values.astype(np.float64))
    starts = np.maximum(np.arange(-1, knots.shape[1]), 0)
    intercepts = values[:, starts] - slopes * knots[:, starts]
    offsets, largest = np.arange(0, slopes.size, slopes.shape[1])[:, None], np.finfo(x.dtype).max

    knot_counts = 1 + np.count_nonzero(knots < knots[:, -1:], axis=1)  # without the padding

    def compute_block(block: tuple[slice, slice]) -> None:
        columns, rows = block
        points = x.T[block].clip(-largest, largest, order="C")  # 0 · inf would be NaN
        with np.errstate():  # restores the buffer size
            np.setbufsize(256)  # otherwise NumPy copies the broadcast knots into a buffer
            is_reached = points[:, None] >= knots[columns, : knot_counts[columns].max(), None]
        segments = is_reached.view(np.uint8).sum(axis=1, dtype=np.uint8) + offsets[columns]
        products = slopes.take(segments, mode="clip")
        products *= points
        np.add(products, intercepts.take(segments, mode="clip"), out=y[columns, rows])

    column_slices = split_rows(len(y), -(-len(y) // BLOCK_COLUMNS))
    row_slices = split_rows(len(x), -(-len(x) // BLOCK_ROWS))
    map_parallel(compute_block, [(c, rows) for rows in row_slices for c in column_slices])
    return y.T


def compute_slopes(knots: Array, values: Array) -> Any:
    """The slope of each segment, including the constant ones outside the `knots`."""
    gaps, slopes = np.diff(knots), np.zeros((len(knots), knots.shape[1] + 1), knots.dtype)
    np.divide(np.diff(values), gaps, out=slopes[:, 1:-1], where=gaps > 0)
    return slopes
