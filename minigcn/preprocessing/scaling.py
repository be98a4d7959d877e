"""Feature scaling. No other module changes the scale of the features."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from minigcn import ops
from minigcn.autograd import Tensor, no_grad
from minigcn.graph.validation import find_large_offsets
from minigcn.kernels import Array, sum_columns
from minigcn.kernels.dense import BLOCK_ELEMENTS, split_rows
from minigcn.kernels.threads import map_parallel
from minigcn.preprocessing import outliers

CLIP_LIMIT = 4.0  # standard deviations
SAMPLE_CELL_COUNT = 1 << 20  # enough to estimate the distribution of each column
MAX_MEASUREMENTS_AMONG_WORDS = 50  # with more varying columns, they are word counts
MIN_NORMAL_CORRELATION = 0.97  # the correlation of a column with its normal scores
MIN_TAIL_VALUE_COUNT = 5  # distinct outliers; fewer may be typos
MIN_WORDS_PER_NODE = 5
_RANK_KEYS = "skewed", "knots", "scores"
_KNOT_COUNT = 32


@dataclass(frozen=True, eq=False)
class FeatureScaler:
    """`kind` is "columns", "rows" (each sums to 1) or "none".

    For "columns", `arrays` holds a `shift` and a `scale` for each column, and the clipping `limit`.
    The columns `skewed` are appended again as normal scores, interpolated from `knots` to `scores`.
    Any `offset` is subtracted before all that, in float64. The result is always float32.
    The last `indicator_count` columns encode a node's type and vector, and are not scaled.
    `skipped_counts` columns at the start and at the end of the features are left out.
    """

    kind: str
    arrays: dict[str, Array] = field(default_factory=dict)
    indicator_count: int = 0
    skipped_counts: tuple[int, int] = 0, 0

    @property
    def skewed(self) -> Array:
        return self.arrays.get("skewed", np.empty(0, np.int64))

    def __call__(self, x: Tensor) -> Tensor:
        if not self.indicator_count or self.kind == "none":
            return self._scale(x)
        width, end = x.shape[1] - self.indicator_count, x.shape[1]
        scaled = self._scale(ops.column_range(x, 0, width))
        return ops.append_columns(scaled, ops.cast(ops.column_range(x, width, end), np.float32))

    def transform_array(self, x: Array) -> Array:
        with no_grad():
            return np.asarray(self(Tensor(x)).data)

    def drop_rank_columns(self) -> FeatureScaler:
        """A scaler whose output is as wide as its input."""
        empty = {name: self.arrays[name][:0] for name in _RANK_KEYS if name in self.arrays}
        return replace(self, arrays=self.arrays | empty)

    def drop_offset(self) -> FeatureScaler:
        """A scaler for the output of `subtract_offset`."""
        return replace(self, arrays={k: a for k, a in self.arrays.items() if k != "offset"})

    def _scale(self, x: Tensor) -> Tensor:
        if any(self.skipped_counts):
            x = ops.column_range(x, self.skipped_counts[0], x.shape[1] - self.skipped_counts[1])
        if "offset" in self.arrays:
            x = ops.rescale(x, self.arrays["offset"], self._unit_scale)
        x = ops.cast(x, np.float32)
        if self.kind != "columns":
            return ops.normalize_rows(x) if self.kind == "rows" else x
        arrays = self.arrays
        scaled = ops.rescale(x, arrays["shift"], arrays["scale"], self._limit)
        if len(self.skewed) == 0:
            return scaled
        skewed = ops.take_columns(x, self.skewed)
        ranked = ops.interpolate(skewed, arrays["knots"], arrays["scores"])
        return ops.append_columns(scaled, ranked)

    @cached_property
    def _limit(self) -> float:
        """One object for all traces, whose identity lets their plans share this step."""
        return float(self.arrays.get("limit", math.inf))

    @cached_property
    def _unit_scale(self) -> Array:
        return np.ones_like(self.arrays["offset"])

    def sum_by_input_column(self, scores: Array) -> Array:
        """Add up `scores` of the scaled columns, by the input column that each comes from."""
        scores = scores[: len(scores) - self.indicator_count]
        totals = scores[: len(scores) - len(self.skewed)].copy()
        totals[self.skewed] += scores[len(totals) :]
        return np.pad(totals, self.skipped_counts)

    def get_baseline_values(self, width: int) -> Array:
        """A measurement's mean, or if it is skewed its median. For words and flags, 0."""
        width -= sum(self.skipped_counts)
        values = self.arrays.get("shift", np.zeros(width, np.float32)).copy()
        for j, column in enumerate(self.skewed):
            knots, scores = self.arrays["knots"][j], self.arrays["scores"][j]
            values[column] = knots[np.abs(scores).argmin()]
        return np.pad(values + self.arrays.get("offset", 0), self.skipped_counts)

    def sample_features(self, width: int, count: int, rng: np.random.Generator) -> Array:
        """Random features at the scale of the training data."""
        rows = rng.normal(size=(count, width)) * (rng.random((count, width)) < 20 / width)
        if self.kind != "columns":
            return rows
        shift, scale = self.arrays["shift"] + self.arrays.get("offset", 0), self.arrays["scale"]
        shift, scale = np.pad(shift, self.skipped_counts), np.pad(scale, self.skipped_counts)
        return np.asarray(shift + rows / np.where(scale > 0, scale, 1))

    def check_arrays(self, width: int, prefix: str) -> None:
        """Check the arrays that a file holds under `prefix` against `width` features."""
        width -= sum(self.skipped_counts)
        expected: dict[str, tuple[int, ...]] = {}
        if self.kind == "columns":
            expected = {"shift": (width,), "scale": (width,)}
            expected |= {"offset": (width,)} if "offset" in self.arrays else {}
            if "limit" in self.arrays:  # format version 1 has none
                tables = dict.fromkeys(["knots", "scores"], (self.skewed.size, _KNOT_COUNT))
                expected |= {"limit": (), "skewed": (self.skewed.size,), **tables}
        if (actual := {name: array.shape for name, array in self.arrays.items()}) != expected:
            raise ValueError(f"{prefix}/ has the shapes {actual}, but needs {expected}")
        if self.skewed.dtype.kind != "i" or not np.isin(self.skewed, np.arange(width)).all():
            raise ValueError(f"{prefix}/skewed must hold column indices below {width}")


def is_bag_of_words(x: Any) -> bool:
    return bool(issparse(x) and x.nnz >= MIN_WORDS_PER_NODE * x.shape[0])


def subtract_offset(x: Any, offset: Array) -> Any:
    """`x` less `offset` in each row, as float32."""
    offsets = csr_array(np.ones((x.shape[0], 1))) @ csr_array([offset]) if issparse(x) else offset
    return (x - offsets).astype(np.float32)


def fit_scaler(kind: str, x: Any, has_words: bool) -> tuple[FeatureScaler, outliers.Ranges]:
    """The scaler for `x`, which is independent of its storage format, and its inlier ranges.

    A measurement gets mean 0 and variance 1, estimated after clipping outliers. The other columns
    are words or flags, whose zeros stay zero. Each is divided by its typical entry, and then all by
    one factor, so that together they give the typical node a norm of 1.
    """
    if x is None or kind != "columns":
        return FeatureScaler("none" if x is None else kind), ()
    if x.dtype == np.float64:
        offset, spreads = find_large_offsets(x)
        if (offset := offset * (spreads > 0)).any():
            centred, inliers = fit_scaler(kind, subtract_offset(x, offset), has_words)
            inliers = [(j, low + offset[j], high + offset[j]) for j, low, high in inliers]
            return FeatureScaler(kind, centred.arrays | {"offset": offset}), tuple(inliers)
    count, width = x.shape
    nonzero_counts, lowest, highest, log_sums = _compute_column_statistics(x)
    is_numeric = (lowest < highest) & (nonzero_counts >= count / 50)  # a flag has just one value
    if has_words and np.count_nonzero(lowest < highest) > MAX_MEASUREMENTS_AMONG_WORDS:
        is_numeric[:] = False
    measured = np.flatnonzero((nonzero_counts > count / 2) | is_numeric)

    is_word = nonzero_counts > 0
    is_word[measured] = False
    word_count = nonzero_counts[is_word].sum()
    words_per_node = word_count / max(min(count, word_count), 1)
    geometric_means = np.exp(log_sums / np.maximum(nonzero_counts, 1)) * (nonzero_counts > 0)
    shift, unit = np.zeros(width), geometric_means * np.sqrt(words_per_node)

    ranges, curves = [], {}
    for column, values in zip(measured.tolist(), _sample_sorted_columns(x, measured), strict=True):
        if values[0] == values[-1]:  # any other values are too rare for the sample
            shift[column], unit[column] = values[0], (highest[column] - lowest[column]) / CLIP_LIMIT
            continue
        clipped = values.clip(*outliers.compute_trimmed_range(values)).astype(np.float64)
        shift[column], unit[column] = clipped.mean(), clipped.std()
        if len(values) >= outliers.MIN_VALUE_COUNT:
            ranges.append((column, *outliers.compute_inlier_range(values)))
            if curve := _compute_normal_scores(values, shift[column], unit[column]):
                curves[column] = curve
    # A constant column has untrained weights, so it is scaled to 0.
    varies = unit > np.maximum(1e-7 * np.abs(shift), 1e-37)  # less is rounding error
    knots, scores = np.reshape(list(curves.values()), (-1, 2, _KNOT_COUNT)).swapaxes(0, 1)
    arrays = {
        "shift": shift,
        "scale": np.divide(1, unit, out=np.zeros(width), where=varies),
        "limit": np.array(CLIP_LIMIT),
        "knots": knots,
        "scores": scores,
    }
    arrays = {name: array.astype(np.float32, order="C") for name, array in arrays.items()}
    return FeatureScaler(kind, arrays | {"skewed": np.array(list(curves), np.int64)}), tuple(ranges)


def _compute_normal_scores(values: Array, mean: float, std: float) -> tuple[Array, Array] | None:
    """Quantiles of sorted `values`, and the matching ones of the standard normal distribution.

    None if standardizing gives about the same. Outliers, which that clips to one value, get
    higher scores by their logarithm. A few repeated values may be placeholders, and do not.
    """
    from statistics import NormalDist  # a slow import, which prediction does not need

    count, normal = len(values), NormalDist()
    levels = np.array([normal.cdf(z) for z in np.linspace(-3, 3, _KNOT_COUNT).tolist()])
    quantiles = values[(levels * count).astype(np.intp)]
    after_ties = np.searchsorted(values, quantiles[1:][np.diff(quantiles) == 0], "right")
    low, high = outliers.compute_inlier_range(values)
    extremes = np.unique(values[(values < low) | (values > high)])
    if has_tail := len(extremes) >= MIN_TAIL_VALUE_COUNT:
        quantiles[[0, -1]] = values[[0, -1]]
    knots = np.union1d(quantiles, values[after_ties[after_ties < count]])
    if len(knots) < 3:
        return None
    ranks = np.searchsorted(values, knots, "left") + np.searchsorted(values, knots, "right")
    scores = np.clip([normal.inv_cdf(rank / 2 / count) for rank in ranks.tolist()], -3, 3)
    if has_tail:
        for is_outside, sign in (knots < low, -1), (knots > high, 1):
            distances = np.abs(knots[is_outside] - mean)
            logs = np.log(distances / distances.min(initial=np.inf))
            scores[is_outside] += sign * np.minimum(1 + logs, CLIP_LIMIT)
    sample = values[:: max(1, count // 500)][1:-1].astype(np.float64)
    standard = np.clip((sample - mean) / std, -CLIP_LIMIT, CLIP_LIMIT)
    ranked = np.interp(sample, knots, scores)
    is_redundant = (
        np.ptp(ranked) == 0 or np.corrcoef(standard, ranked)[0, 1] > MIN_NORMAL_CORRELATION
    )
    if is_redundant and not has_tail:
        return None
    padding = 0, _KNOT_COUNT - len(knots)
    return np.pad(knots, padding, "edge"), np.pad(scores, padding, "edge")


def _sample_sorted_columns(x: Any, columns: Array) -> Array:
    """A row for each of the columns, with its values in all of the nodes or in a fixed sample."""
    count, max_row_count = x.shape[0], max(2000, SAMPLE_CELL_COUNT // max(len(columns), 1))
    rows = np.arange(count)
    if count > max_row_count:
        rows = np.sort(np.random.default_rng(0).choice(count, max_row_count, replace=False))
    sample = x[:, columns][rows].toarray() if issparse(x) else x[rows][:, columns]
    sorted_values = np.array(sample.T, np.float32, order="C")
    sorted_values.sort(axis=1)
    return sorted_values


def _compute_column_statistics(x: Any) -> Array:
    """For each column's nonzero entries: the count, the minimum, the maximum and Σ log |x|."""
    width = x.shape[1]
    if issparse(x):
        lowest, highest = np.full((2, width), [[np.inf], [-np.inf]], x.dtype)
        np.minimum.at(lowest, x.indices, x.data)
        np.maximum.at(highest, x.indices, x.data)
        log_sums = np.bincount(x.indices, np.log(np.abs(x.data)), width)
        return np.array([np.bincount(x.indices, minlength=width), lowest, highest, log_sums])

    def summarize_block(rows: slice) -> list[Any]:
        block = np.asarray(x[rows], np.float32)
        is_nonzero = block != 0
        entries = block if is_nonzero.all() else np.where(is_nonzero, block, np.nan)
        counts = np.ones(len(block), np.float32) @ is_nonzero
        log_sums = sum_columns(np.log(np.abs(block) + ~is_nonzero))
        return [counts, np.fmin.reduce(entries), np.fmax.reduce(entries), log_sums]

    blocks = np.array(map_parallel(summarize_block, split_rows(len(x), x.size // BLOCK_ELEMENTS)))
    counts, lows, highs, log_sums = blocks.swapaxes(0, 1)
    return np.array([counts.sum(0), np.fmin.reduce(lows), np.fmax.reduce(highs), log_sums.sum(0)])
