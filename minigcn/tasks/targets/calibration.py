"""Calibrating probabilities, and choosing decision thresholds.

Both are fitted on validation labels, after training. In a multilabel target, each label is a binary
problem.
"""

from typing import Any, NamedTuple

import numpy as np

from minigcn.kernels import Array
from minigcn.kernels.activations import compute_log_softmax

MIN_LABEL_COUNT, MIN_RARE_COUNT = 50, 10  # in validation; with fewer, both steps would fit noise
PRIOR_PRECISION = 4.0  # of a normal prior on each change, which regularizes a small class


class CalibrationData(NamedTuple):
    """Validation examples: a row of logits, a class and a weight of about 1 for each."""

    logits: Array
    codes: Array
    weights: Array


def find_rare_classes(counts: Array) -> Array:
    """If one class has over 80% of the labels, all the others are rare."""
    return np.asarray((counts < counts.max()) & (counts.max() > 0.8 * counts.sum()))


def has_enough_labels(codes: Array, is_rare: Array) -> bool:
    is_mixed = len(codes) >= MIN_LABEL_COUNT and codes.min() < codes.max()
    return bool(is_mixed and (not is_rare.any() or is_rare[codes].sum() >= MIN_RARE_COUNT))


def fit_calibration(
    examples: CalibrationData, shift: Array, fits_shift: bool = True
) -> tuple[float, Array]:
    """The a and b for which softmax(a Z + b) has the least loss, by Newton's method.

    It starts from a = 1 and b = `shift`. The loss is convex in them.
    """
    z, weights = examples.logits.astype(np.float64), examples.weights
    z -= z.mean(axis=1, keepdims=True)
    correct, start = (np.arange(len(z)), examples.codes), np.r_[1, shift]
    prior = np.r_[PRIOR_PRECISION, np.full(len(shift), PRIOR_PRECISION if fits_shift else 1e9)]

    def evaluate(params: Array) -> tuple[float, Array]:
        log_p = compute_log_softmax(params[0] * z + params[1:])
        return prior @ (params - start) ** 2 / 2 - weights @ log_p[correct], np.exp(log_p)

    params, (loss, p) = start, evaluate(start)
    for _ in range(30):
        weighted, centred = p * weights[:, None], z - np.einsum("ij,ij->i", p, z)[:, None]
        counts = np.bincount(examples.codes, weights, len(shift))
        gradient = np.r_[-weights @ centred[correct], weighted.sum(0) - counts]
        gradient += prior * (params - start)
        hessian = np.diag(np.r_[np.sum(weighted * centred**2), weighted.sum(0)] + prior)
        hessian[0, 1:] = hessian[1:, 0] = np.einsum("ij,ij->j", weighted, centred)
        hessian[1:, 1:] -= weighted.T @ p
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step < 1e-3:
            break
        while (result := evaluate(params - step))[0] > loss + 1e-9:
            step /= 2
        params, (loss, p) = params - step, result
    return max(float(params[0]), 1e-3), params[1:]  # a negative scale would reverse the ranking


def apply_thresholds(probabilities: Array, thresholds: Array | None) -> Array:
    """The class with the largest ratio to its threshold, or without thresholds the argmax."""
    ratios = probabilities if thresholds is None else probabilities / thresholds
    return np.asarray(ratios.argmax(1))


def build_thresholds(is_rare: Array, threshold: float) -> Array:
    """A rare class then wins if p(rare) / (p(rare) + p(common)) is above `threshold`."""
    return np.where(is_rare, threshold, 1 - threshold)


def estimate_threshold_from_rates(counts: Array, is_rare: Array) -> float:
    """As if each rare class were a quarter as common as the largest."""
    odds = min(1, 4 * counts[is_rare].mean() / counts.max())
    return float(odds / (1 + odds))


def find_best_f1_threshold(examples: CalibrationData, is_rare: Array) -> float:
    """The threshold with the best mean F1 of the rare classes. The logits are calibrated."""
    z, codes, weights = examples
    rare = np.flatnonzero(is_rare)
    top_rare_class, log_odds = rare[z[:, rare].argmax(1)], z[:, rare].max(1) - z[:, ~is_rare].max(1)
    totals = np.bincount(codes, weights, len(is_rare))
    present = rare[totals[rare] > 0]

    def compute_f1(cutoff: float) -> Any:
        predicted_weights = weights * (log_odds >= cutoff)
        predicted_totals = np.bincount(top_rare_class, predicted_weights, len(is_rare))
        correct_weights = predicted_weights * (top_rare_class == codes)
        true_positives = np.bincount(top_rare_class, correct_weights, len(is_rare))
        return np.mean(2 * true_positives[present] / (predicted_totals + totals)[present])

    # The best cutoff is just below some rare example. Halfway to the next gives the most margin.
    cutoffs = np.quantile(log_odds[is_rare[codes]], np.linspace(0, 1, 200), method="lower")
    best = max(np.unique(cutoffs), key=compute_f1)
    below = log_odds[log_odds < best]
    middle = (best + below.max()) / 2 if len(below) else best - 1
    return float(1 / (1 + np.exp(-np.clip(middle, -12, 12))))
