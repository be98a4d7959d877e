"""Correcting a node's logits with the known labels near it (Correct and Smooth, Huang et al. 2021).

With M the mask of the known labels and Â the mean over each node's neighbours, P(V) is the result
of `STEP_COUNT` steps of C ← Â (M V + (1 − M) C) from C = 0. For logits Z and residuals R:

    Z′ = Z + (1 − M) · strength · (P(R − offset) + smoothing · (P(Z) − P(1) Z))

The first term corrects a node by the errors around it. The second smooths a number towards those
around it, which recovers a part of the errors that training has removed from the known nodes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple, Self

import numpy as np

from minigcn import ops
from minigcn.autograd import Tensor
from minigcn.columns.time_filter import to_seconds
from minigcn.graph import Graph
from minigcn.graph.pairs import filter_edges
from minigcn.kernels import Array
from minigcn.planning.blocks import has_many_edges
from minigcn.tasks.targets import MulticlassTarget, RegressionTarget, Target
from minigcn.tasks.targets.common import decode_vector

STEP_COUNT = 4
FOLD_COUNT = 3
VALIDATION_SAMPLE_SIZE = 10_000  # each fold costs a propagation over the whole graph
MIN_T_STATISTIC = 3.0  # of the correction's covariance with the validation residuals
MAX_RESIDUAL = 6.0  # in standard deviations of the labels, so that a typo has a bounded effect
# Training shrinks its own residuals, so a larger strength would overcorrect from other labels.
MAX_NUMBER_STRENGTH, MAX_CLASS_STRENGTH = 1.0, 5.0
SMOOTHING_CANDIDATES = 0.0, 0.1, 0.2, 0.3, 0.5
MAX_DISTANCE_WIDTH = 64  # with more features, distances are costly and nearly equal
DISTANCE_BLOCK_WIDTH = 8  # features for each edge at a time; 1 if the graph `has_many_edges`
MIN_SIMILARITY = 0.01  # a node that is less similar to its neighbours receives less

NeighbourMean = Callable[[Tensor], Tensor]


class KnownLabels(NamedTuple):
    """Both have the shape of the logits. Classes are one-hot, and an unknown label is 0."""

    values: Tensor
    mask: Tensor

    @classmethod
    def from_codes(cls, codes: Array, width: int) -> Self:
        """`codes` has class indices with -1 for unknown, or a row of numbers with NaN for it."""
        if codes.ndim == 1:
            values = (codes[:, None] == np.arange(width)).astype(np.float32)
            codes = np.where(codes[:, None] < 0, np.nan, values)
        return cls(Tensor(np.nan_to_num(codes)), Tensor((codes == codes).astype(np.float32)))


class Validation(NamedTuple):
    """The validation nodes, with a fold and a weight for each."""

    nodes: Array
    folds: Array
    weights: Array

    def sample_folds(self, mask: Array) -> Validation:
        """The first folds that have `VALIDATION_SAMPLE_SIZE` labels in each column of `mask`."""
        label_counts = np.eye(FOLD_COUNT)[self.folds].T @ mask[self.nodes]
        earlier_counts = np.cumsum(label_counts, axis=0) - label_counts
        is_kept = (earlier_counts.min(axis=1) < VALIDATION_SAMPLE_SIZE)[self.folds]
        return Validation(*(values[is_kept] for values in self))


@dataclass(frozen=True, eq=False)
class LabelCorrection:
    """Each array has an entry for each column of the logits.

    With a `bandwidth`, a neighbour's weight in Â is also multiplied by exp(−d / bandwidth), where
    d is the distance between the two nodes' scaled features.
    """

    strength: Array
    smoothing: Array
    offset: Array
    bandwidth: float | None = None

    @classmethod
    def build_identity(cls, width: int) -> Self:
        return cls(*np.zeros((3, width)))

    def correct_logits(
        self, target: Target, logits: Tensor, known: KnownLabels, graph: Graph, x: Tensor | None
    ) -> Tensor:
        """`logits` are calibrated, `x` is scaled, and only the edges of `graph` carry labels."""
        if not self.strength.any():
            return logits
        distances = _compute_distances(graph, x) if self.bandwidth else None
        average = _build_neighbour_mean(graph, distances, self.bandwidth)
        residuals = _compute_residuals(target, logits, known.values) - self.offset
        if self.smoothing.any():
            errors, differences, _ = _propagate_terms(average, residuals, logits, known.mask)
            direction = errors + differences * self.smoothing
        else:
            direction = _propagate(average, residuals, known.mask)
        corrected: Tensor = logits + direction * self.strength * (1 - known.mask)
        return corrected

    def to_json(self) -> dict[str, Any]:
        return vars(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any], width: int) -> Self:
        arrays = (decode_vector(stored, key, width) for key in ("strength", "smoothing", "offset"))
        strength, smoothing, offset = arrays
        if (bandwidth := stored["bandwidth"]) is not None and not 0 < bandwidth < np.inf:
            raise ValueError(f"bandwidth is {bandwidth}, but must be finite and above 0")
        return cls(strength, smoothing, offset, bandwidth)


def compute_outputs(target: Target, logits: Tensor) -> dict[str, Tensor]:
    """`target.compute_outputs`, for `logits` that are already calibrated."""
    if not isinstance(target, RegressionTarget):
        target = replace(target, scale=None)
    return target.compute_outputs(logits)


def keep_earlier_senders(graph: Graph) -> Graph:
    """Return a time-filtered `graph` with only the edges from a strictly earlier time."""
    if graph.node_time is None or np.isnan(graph.node_time).all():
        return graph
    sent, received = to_seconds(graph.node_time, np.nan)[graph.edge_index]
    return filter_edges(graph, sent < received)


def fit_correction(
    target: Target,
    logits: Tensor,
    known: KnownLabels,
    graph: Graph,
    x: Tensor | None,
    validation: Validation,
    keeps_total: bool,
) -> LabelCorrection:
    """Predict each validation fold from all other labels, and fit the correction to the result.

    With the features `x`, similar neighbours count more. With `keeps_total`, the predictions of a
    logged column add up as they do without the correction.
    """
    nodes, folds, weights = validation.sample_folds(known.mask.data)
    is_regression = isinstance(target, RegressionTarget)
    weights = known.mask.data[nodes] * weights[:, None]

    def apply_weights(terms: Array) -> Array:
        """The classes of a softmax share one strength, so their terms are added."""
        if isinstance(target, MulticlassTarget):
            return np.asarray((terms * weights).sum(axis=1, keepdims=True))
        return np.asarray(terms * weights)

    def compute_mean(values: Array) -> Array:
        return _divide((values * weights).sum(axis=0), weights.sum(axis=0))

    distances, bandwidth = None if x is None else _compute_distances(graph, x), None
    if distances is not None and (count := np.count_nonzero(distances.data)):
        bandwidth = float(distances.data.sum(dtype=np.float64) / count / 2)
    average = _build_neighbour_mean(graph, distances, bandwidth)
    residuals = _compute_residuals(target, logits, known.values)
    residuals = residuals - (offset := compute_mean(residuals.data[nodes]))
    errors, differences, coverage = terms = np.zeros((3, *weights.shape), np.float32)
    for fold in np.unique(folds):
        mask, is_held_out = known.mask.data.copy(), folds == fold
        mask[rows := nodes[is_held_out]] = 0
        if is_regression:
            parts = _propagate_terms(average, residuals, logits, Tensor(mask))
            terms[:, is_held_out] = [part.data[rows] for part in parts]
        else:
            errors[is_held_out] = _propagate(average, residuals, Tensor(mask)).data[rows]

    val_residuals, smoothing = residuals.data[nodes], np.zeros(target.width)

    def compute_gain(smoothing: float) -> Array:
        """The decrease in squared error, at the best strength."""
        direction = errors + differences * smoothing
        return _divide(compute_mean(direction * val_residuals) ** 2, compute_mean(direction**2))

    if is_regression:
        gains = list(map(compute_gain, SMOOTHING_CANDIDATES))
        smoothing = np.take(SMOOTHING_CANDIDATES, np.argmax(gains, axis=0))
    direction = (errors + differences * smoothing).astype(np.float32)
    products = apply_weights(direction * val_residuals)
    is_significant = products.sum(0) ** 2 > MIN_T_STATISTIC**2 * (products**2).sum(0)
    if not is_significant.any():
        return LabelCorrection.build_identity(target.width)

    # Bisect for the strength that leaves no covariance, where the loss is least.
    val_logits, val_labels = Tensor(logits.data[nodes]), Tensor(known.values.data[nodes])
    strength = np.zeros(target.width)
    limit = MAX_NUMBER_STRENGTH if is_regression else MAX_CLASS_STRENGTH
    for step in limit / 2.0 ** np.arange(1, 9):
        remaining = _compute_residuals(target, val_logits + direction * strength, val_labels).data
        strength += step * np.sign(apply_weights(direction * (remaining - offset)).sum(0))
    strength *= is_significant
    if isinstance(target, RegressionTarget) and keeps_total:
        slope = strength * target.deviation * target.is_logged
        shares = np.exp((val_logits.data * target.deviation * target.is_logged).clip(-30, 30))
        shares = _divide(shares, compute_mean(shares))
        ratio = compute_mean(shares * np.exp(direction * slope)).clip(1e-30)
        offset = offset + _divide(np.log(ratio), slope * compute_mean(shares * coverage))
    return LabelCorrection(strength, smoothing * is_significant, offset, bandwidth)


def _compute_residuals(target: Target, logits: Tensor, labels: Tensor) -> Tensor:
    """Each label minus its prediction: as a probability, or in the units of the logits."""
    if not isinstance(target, RegressionTarget):
        return ops.subtract(labels, compute_outputs(target, logits)["probabilities"])
    residuals = ops.clip(target.to_logits(labels) - logits, -MAX_RESIDUAL, MAX_RESIDUAL)
    if (is_poisson := target.is_poisson.astype(np.float32)).any():  # a label can then be 0
        relative_errors = ops.clip(ops.exp(residuals) - 1, -1, MAX_RESIDUAL)
        residuals = relative_errors * is_poisson + residuals * (1 - is_poisson)
    return residuals


def _propagate(average: NeighbourMean, values: Tensor, mask: Tensor) -> Tensor:
    """P(`values`). A known node sends its own value, and any other relays what it has received."""
    sources, is_unknown = values * mask, 1 - mask
    received = average(sources)
    for _ in range(STEP_COUNT - 1):
        received = average(sources + received * is_unknown)
    return received


def _propagate_terms(
    average: NeighbourMean, residuals: Tensor, logits: Tensor, mask: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """P(R), P(Z) − P(1) Z and P(1), in one pass."""
    width = logits.shape[1]
    terms = _propagate(average, ops.concat([residuals, logits, mask]), ops.concat([mask] * 3))
    errors, means, coverage = (terms[:, i * width : (i + 1) * width] for i in range(3))
    return errors, means - coverage * logits, coverage


def _compute_distances(graph: Graph, x: Any) -> Tensor:
    """The Euclidean distance between the features at the two ends of each entry of Â."""
    adjacency, features = ops.normalization(graph, "mean"), ops.densify(x)
    width = 1 if has_many_edges(graph) else DISTANCE_BLOCK_WIDTH

    def sum_squares(start: int) -> Tensor:
        block = features[:, start : start + width]
        gaps = ops.senders(adjacency, block) + ops.receivers(adjacency, -block)
        return ops.matmul(gaps * gaps, np.ones((block.shape[1], 1), np.float32))

    return ops.power(reduce(ops.add, map(sum_squares, range(0, features.shape[1], width))), 0.5)


def _build_neighbour_mean(
    graph: Graph, distances: Tensor | None, bandwidth: float | None
) -> NeighbourMean:
    adjacency = ops.normalization(graph, "mean")
    if distances is None or bandwidth is None:
        return partial(ops.propagate, adjacency)
    similarities = ops.exp(distances * (-1 / bandwidth))
    scale = 1 / (ops.aggregate(adjacency, similarities) + MIN_SIMILARITY)
    return lambda values: ops.weighted_sum(adjacency, similarities, values) * scale


def _divide(numerators: Array, denominators: Array) -> Array:
    """The quotients, with 0 for a denominator of 0."""
    return np.asarray(numerators / np.where(denominators, denominators, np.inf))
