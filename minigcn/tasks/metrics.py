"""Metrics. Validation and `evaluate` share them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from minigcn.kernels import Array


def compute_roc_auc(is_positive: Array, scores: Array, weights: Array | None = None) -> float:
    """The probability that a positive outscores a negative. Ties count half. NaN without both."""
    if is_positive.all() or not is_positive.any():
        return float("nan")
    positives, positive_totals = _sort_scores(scores, weights, is_positive)
    negatives, totals = _sort_scores(scores, weights, ~is_positive)
    below, not_above = (totals[negatives.searchsorted(positives, s)] for s in ("left", "right"))
    return float(np.average(below + not_above, weights=np.diff(positive_totals)) / 2 / totals[-1])


def compute_average_precision(
    is_positive: Array, scores: Array, weights: Array | None = None
) -> float:
    """The mean, over the positives, of the precision down to that one. NaN without any."""
    if not is_positive.any():
        return float("nan")
    positives, positive_totals = _sort_scores(scores, weights, is_positive)
    all_scores, totals = _sort_scores(scores, weights, slice(None))
    true_positives = positive_totals[-1] - positive_totals[positives.searchsorted(positives)]
    predicted_positives = totals[-1] - totals[all_scores.searchsorted(positives)]
    precisions = true_positives / np.maximum(predicted_positives, 1e-300)
    return float(np.average(precisions, weights=np.diff(positive_totals)))


def _sort_scores(scores: Array, weights: Array | None, rows: Any) -> tuple[Array, Array]:
    """The sorted `scores[rows]`, and for each k the total weight of the first k of them."""
    scores = scores[rows]
    if weights is None:
        return np.sort(scores), np.arange(len(scores) + 1)
    order = scores.argsort()
    return scores[order], np.cumulative_sum(weights[rows][order], include_initial=True)


def compute_r2(y_true: Array, predicted: Array, weights: Array | None = None) -> float:
    """The explained fraction of the variance, as a mean over the columns. NaN is no label."""
    residual = compute_column_means((y_true - predicted) ** 2, weights)
    total = compute_column_means((y_true - compute_column_means(y_true, weights)) ** 2, weights)
    explained = np.where(total > 0, 1 - residual / np.where(total > 0, total, 1), residual == 0)
    return float(explained.mean())


def compute_column_means(values: Array, weights: Array | None = None) -> Array:
    """Over the entries that are not NaN, and 0 where there are none."""
    factors = 1 if weights is None else weights[:, None]
    totals = (~np.isnan(values) * factors).sum(0)
    return np.asarray(np.nansum(values * factors, 0) / np.where(totals > 0, totals, 1))


def compute_macro_average(
    metric: Callable[..., float], y_true: Array, scores: Array, weights: Array | None = None
) -> float:
    """The mean over the columns of 0s and 1s for which `metric` is defined. NaN is no label."""
    values = [
        metric(y_true[rows, j] == 1, scores[rows, j], None if weights is None else weights[rows])
        for j, rows in enumerate(~np.isnan(y_true).T)
    ]
    defined = [value for value in values if value == value]
    return float(np.mean(defined)) if defined else float("nan")


def compute_precision_recall_f1(is_true: Array, is_predicted: Array) -> dict[str, float]:
    tp, actual, predicted = (int(a.sum()) for a in (is_true & is_predicted, is_true, is_predicted))
    f1 = 2 * tp / max(actual + predicted, 1)
    return {"precision": tp / max(predicted, 1), "recall": tp / max(actual, 1), "f1": f1}
