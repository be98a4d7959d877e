"""Detecting outliers, such as an income that was entered in cents."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import issparse

from minigcn.kernels import Array
from minigcn.kernels.dense import compute_column_bounds

MIN_VALUE_COUNT = 20  # fewer values cannot define a range
MIN_GAP_RATIO = 10
MAX_EXAMPLE_COUNT = 3

Ranges = Sequence[tuple[int, float, float]]  # a column, and its lowest and highest inlier


def compute_trimmed_range(values: Array) -> tuple[float, float]:
    """The range of sorted `values`, without the outer half percent or any beyond a wide gap."""
    count, full_range = len(values), (float(values[0]), float(values[-1]))
    if count < MIN_VALUE_COUNT:
        return full_range
    max_trim, min_trim = max(count // 50, min(count // 25, 3), 1), max(1, count // 200)
    ends = np.r_[values[: max_trim + 1], values[-max_trim - 1 :]].astype(np.float64)
    lows, highs = ends[max_trim::-1], ends[max_trim + 1 :]  # ordered outward
    low = values[max(min_trim, _count_beyond_gap(lows, highs[0]))]
    high = values[-1 - max(min_trim, _count_beyond_gap(highs, lows[0]))]
    return (float(low), float(high)) if low < high else full_range


def _count_beyond_gap(tail: Array, other_end: float) -> int:
    """How many of `tail`, ordered outward, follow a step far wider than the range inside it."""
    is_gap = np.abs(np.diff(tail)) > MIN_GAP_RATIO * np.abs(tail[:-1] - other_end)
    return len(is_gap) - int(is_gap.argmax()) if is_gap.any() and tail[0] != other_end else 0


def compute_inlier_range(sorted_values: Array) -> tuple[float, float]:
    """The trimmed range, extended by three times its width, or by more along a long tail."""
    low, high = compute_trimmed_range(sorted_values)
    q1, median, q3 = (float(sorted_values[len(sorted_values) * k // 4]) for k in (1, 2, 3))
    spread = max(q3 - q1, (high - low) / 100, 1e-300)
    below, above = (max(3, tail / spread) * (high - low) for tail in (median - low, high - median))
    return low - below, high + above


def find_outliers(x: Any, ranges: Array, bounds: Array | None = None) -> tuple[Array, Array]:
    """The rows and the columns of the cells of `x` that are outside their ranges.

    `ranges` is `Ranges` as an array. `bounds` is a lower and an upper bound for each column.
    """
    no_cells = np.empty(0, np.intp), np.empty(0, np.intp)
    if len(ranges) == 0 or x.shape[0] == 0:
        return no_cells
    columns, low, high = ranges[:, 0].astype(np.intp), ranges[:, 1], ranges[:, 2]
    if issparse(x):
        values = x[:, columns].toarray()
        candidates = np.arange(len(columns))
    else:
        lowest, highest = compute_column_bounds(x) if bounds is None else bounds
        candidates = np.flatnonzero((lowest[columns] < low) | (highest[columns] > high))
        if len(candidates) == 0:
            return no_cells
        values = x[:, columns[candidates]]
    rows, indices = np.nonzero((values < low[candidates]) | (values > high[candidates]))
    is_padding = abs(x[rows]).sum(axis=1) == 0  # as in a piece
    return rows[~is_padding], columns[candidates[indices[~is_padding]]]


def format_examples(count: int, describe: Callable[[int], str]) -> str:
    """Describe the first few of `count` items."""
    examples = "; ".join(map(describe, range(min(count, MAX_EXAMPLE_COUNT))))
    return examples + f"; and {count - MAX_EXAMPLE_COUNT:,} more" * (count > MAX_EXAMPLE_COUNT)
