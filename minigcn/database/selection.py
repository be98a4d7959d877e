"""Choosing a bounded number of features among thousands, from a sample of the training rows.

The rows are in order of time. Each feature is centered in each of a few periods, and its score is
the t-statistic of its covariance with the labels, over shorter blocks of rows. So a feature that
only tells the date, or that fits a few unusual days, has a low score.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from minigcn.columns.column import Array
from minigcn.database.features import Feature
from minigcn.tables.targets import Targets

SAMPLE_SIZE, MAX_LABEL_WIDTH = 16_384, 16
PERIOD_COUNT, BLOCK_COUNT, MIN_BLOCK_SIZE = 8, 32, 20
MIN_AUTOCORRELATION, MAX_PERIOD_VARIANCE = 0.8, 0.1
MAX_PER_VALUE, MAX_PER_GROUP = 3, 40  # features that pass `screen_features`
MAX_TREND = 0.7  # a feature's correlation with the order of the rows
MIN_NEW_VARIANCE = 0.01  # of a feature, beside those that are already selected
SHRINKAGE = 0.1  # is added to that variance, so that a small difference of two features scores less
ROWS_PER_FEATURE, MIN_COUNT, MAX_COUNT = 40, 24, 64  # of the features that add to a linear model


class ScreenedFeatures(NamedTuple):
    """Some features, their standardized values of shape (features, rows), and their scores."""

    features: list[Feature]
    values: Array
    scores: Array


def sample_rows(rows: Array, times: Array, targets: Targets) -> tuple[Array, Array]:
    """Return a sample of `rows` that favours rare classes, by time, and its labels as a matrix."""
    strata = targets.strata[rows]
    priorities = np.random.default_rng(0).exponential(size=len(rows)) * np.bincount(strata)[strata]
    rows = rows[np.argsort(priorities)]
    rows = rows[: min(len(rows), SAMPLE_SIZE)]
    rows = rows[np.argsort(times[rows], kind="stable")]
    if targets.y.dtype == object:
        classes, counts = np.unique_counts(targets.strata[rows])
        classes = classes[np.argsort(-counts, kind="stable")][: 1 if len(classes) == 2 else None]
        columns = [targets.strata[rows] == code for code in classes]
    else:  # ranks, so that a few large labels do not decide
        columns = [_compute_ranks(column[rows]) for column in targets.numeric_columns]
    return rows, _center_periods(_standardize(np.array(columns[:MAX_LABEL_WIDTH], np.float32)))


def screen_features(
    features: list[Feature], values: Array, y: Array, has_times: bool
) -> ScreenedFeatures:
    """Keep the best features of one group, with few windows for each of its columns."""
    is_usable = np.ptp(values, axis=1) > 1e-5 * np.abs(values).max(axis=1)
    values = _standardize(values).clip(-4, 4)
    if has_times:
        is_phase = [feature.statistic in ("sine", "cosine") for feature in features]
        is_usable &= ~_find_drifting(values) | is_phase
    scores = _score_covariances(
        _multiply_blocks(values := _center_periods(values), y), 1, y.shape[1]
    )
    counts, kept, is_lookup = Counter[object](), list[int](), features[0].group.table is None
    for index in np.argsort(-scores, kind="stable").tolist():
        value = features[index].value
        is_allowed = counts[value] < MAX_PER_VALUE and len(kept) < MAX_PER_GROUP * (1 + is_lookup)
        if is_usable[index] and (value is None or is_allowed):
            counts[value] += 1
            kept.append(index)
    return ScreenedFeatures([features[index] for index in kept], values[kept], scores[kept])


def select_features(groups: list[ScreenedFeatures], y: Array, train_count: int) -> list[Feature]:
    """Return the features that add most to a linear model, the best alone, and the basic ones.

    The basic ones are the columns, counts and ages of the row's own entities. A linear model would
    miss those that matter only in combination.
    """
    features = [feature for group in groups for feature in group.features]
    values, scores = (np.concatenate([group[part] for group in groups]) for part in (1, 2))
    count = int(np.clip(train_count / ROWS_PER_FEATURE, MIN_COUNT, MAX_COUNT))
    selected = _select_forward(values, y, count)
    is_basic = [f.group.is_direct and not (f.group.table and f.value) for f in features]
    ranked = np.argsort(-scores, kind="stable").tolist()
    best = [i for i in ranked if i not in selected][: 4 * count]
    for candidates, limit in (
        (best, count),
        ([i for i in ranked if is_basic[i]], count // 2),
    ):
        limit += len(selected)
        for index in candidates:
            if len(selected) < limit and not _is_duplicate(values[index], values[selected]):
                selected.append(index)
    return [features[index] for index in sorted(selected)]


def _select_forward(values: Array, y: Array, count: int) -> list[int]:
    """Forward stepwise regression, with one pass over `values` for each selected feature."""
    covariances, residuals = _multiply_blocks(values, y), y.copy()
    variances = _multiply_rows(values, values) / y.shape[1]
    basis = np.empty((0, y.shape[1]), np.float32)
    loadings, selected = np.empty((len(values), 0), np.float32), list[int]()
    while len(selected) < count and (variances > MIN_NEW_VARIANCE).any():
        partial = covariances - loadings @ _multiply_blocks(basis, residuals)
        gains = _score_covariances(partial, variances.clip(0) + SHRINKAGE, y.shape[1])
        selected.append(best := int(np.where(variances > MIN_NEW_VARIANCE, gains, -1).argmax()))
        vector = (values[best] - loadings[best] @ basis)[None] / np.sqrt(variances[best])
        products, weights = _multiply_blocks(values, vector), residuals @ vector.T / y.shape[1]
        residuals -= weights * vector
        covariances -= products * weights.T
        basis, loadings = np.vstack([basis, vector]), np.hstack([loadings, products.sum(axis=0)])
        variances -= loadings[:, -1] ** 2
    return selected


def _score_covariances(covariances: Array, variances: Array | float, row_count: int) -> Array:
    """Return the squared t-statistics of an array of (blocks, features, labels).

    The error between blocks has that of independent rows added, which is a floor for it.
    """
    errors = covariances.var(axis=0) * len(covariances) + np.reshape(variances, (-1, 1)) / row_count
    return np.asarray((covariances.sum(axis=0) ** 2 / errors).sum(axis=1))


def _split_rows(row_count: int, part_count: int) -> list[slice]:
    part_count = min(part_count, row_count // MIN_BLOCK_SIZE + 1)
    bounds = np.linspace(0, row_count, part_count + 1).astype(int)
    return list(map(slice, bounds[:-1], bounds[1:], strict=True))


def _multiply_blocks(values: Array, others: Array) -> Array:
    blocks = _split_rows(count := values.shape[1], BLOCK_COUNT)
    return np.array([values[:, rows] @ others[:, rows].T / count for rows in blocks])


def _find_drifting(values: Array) -> Array:
    """Return a mask of the features that follow the date, so that later rows are out of range.

    One that all rows of a time share, such as the temperature, is held to a stricter limit.
    """
    count, squares = values.shape[1], _multiply_rows(values, values)
    has_trend = (
        np.abs(values @ _standardize(np.arange(count, dtype=np.float32)[None])[0])
        > MAX_TREND * count
    )
    is_shared = _multiply_rows(values[:, 1:], values[:, :-1]) > MIN_AUTOCORRELATION * squares
    means = np.array([values[:, rows].mean(axis=1) for rows in _split_rows(count, PERIOD_COUNT)])
    return np.asarray(has_trend | (is_shared & (means.var(axis=0) > MAX_PERIOD_VARIANCE)))


def _multiply_rows(first: Array, second: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", first, second))


def _center_periods(values: Array) -> Array:
    for rows in _split_rows(values.shape[1], PERIOD_COUNT):
        values[:, rows] -= values[:, rows].mean(axis=1, keepdims=True)
    return values


def _standardize(values: Array) -> Array:
    values = values - values.mean(axis=1, keepdims=True)
    scales = np.abs(values).max(axis=1, keepdims=True)  # or the squares could overflow
    values /= np.where(scales > 0, scales, 1)
    values /= np.sqrt(_multiply_rows(values, values) / values.shape[1])[:, None] + 1e-12
    return values


def _compute_ranks(values: Array) -> Array:
    ordered = np.sort(values[~np.isnan(values)])
    ranks = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, side="right")
    return np.where(np.isnan(values), len(ordered), ranks)


def _is_duplicate(vector: Array, others: Array) -> bool:
    squares = _multiply_rows(others, others) * (vector @ vector)
    return bool(((others @ vector) ** 2 > (1 - MIN_NEW_VARIANCE) * squares).any())
