"""Real-valued targets."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from minigcn import ops
from minigcn.autograd import Tensor, no_grad
from minigcn.columns.placeholders import mask_placeholders
from minigcn.errors import Message, Option, OptionName
from minigcn.graph.validation import FLOAT32_MAX
from minigcn.kernels import Array
from minigcn.precision import MAX_OFFSET_RATIO
from minigcn.preprocessing import outliers
from minigcn.tasks import labels, metrics
from minigcn.tasks.targets import common
from minigcn.tasks.targets.calibration import CalibrationData
from minigcn.tasks.targets.common import AttributionTarget, Loss, to_matrix
from minigcn.tasks.targets.label_outliers import is_real_tail

NO_LIMIT = float(FLOAT32_MAX)
MAX_ZERO_FRACTION = 0.1  # with more labels at or below 0, their logarithms predict the mean poorly
EXPONENTS = np.linspace(0.8, 1.5, 36)  # the candidates in calibration
MIN_TOTAL_FRACTION = 0.96  # of the labels' total, that the predictions reach
MIN_LOWER_FRACTION = 0.75  # the same for the lower half of the predictions
RARE_CODE = 4  # a stratified split spreads the labels beyond it
# Each key of a model file's header, and the field of RegressionTarget that it holds.
_FIELD_OF_KEY = {
    "target_mean": "mean",
    "target_deviation": "deviation",
    "target_is_logged": "is_logged",
    "target_offset": "offset",
    "target_factor": "factor",
    "target_floor": "floor",
}


@dataclass
class RegressionTarget:
    """The network learns standardized values, and predictions are in the labels' units.

    Each array has an entry for each column. A heavy-tailed column `is_logged`: the network gives
    the logarithm of y + `offset`, or with `uses_poisson_loss` that of its mean. A prediction is
    multiplied by `factor`, and is never below `floor`.
    """

    KIND = "quantities"

    mean: Array
    deviation: Array
    is_logged: Array
    offset: Array
    factor: Array
    floor: Array
    output_name = "logits"  # so that unscaling runs in float64
    uses_poisson_loss = False  # which matters only in training

    @classmethod
    def fit(cls, values: Array, estimate: str) -> RegressionTarget:
        """`values` is from `to_columns`, without erroneous outliers."""
        columns = [np.sort(column[column == column]) for column in values.T]
        floors = list(map(_find_log_floor, columns))
        uses_poisson_loss = any(
            estimate == "mean" or (estimate == "auto" and np.mean(y <= 0) > MAX_ZERO_FRACTION)
            for y, floor in zip(columns, floors, strict=True)
            if floor is not None
        )
        fields = [_fit_column(*p, uses_poisson_loss) for p in zip(columns, floors, strict=True)]
        target = cls(*np.array(fields).T)
        target.uses_poisson_loss = uses_poisson_loss
        return target

    @property
    def metric_name(self) -> str:
        return "d2" if self.uses_poisson_loss else "r2_of_logs" if self.is_logged.any() else "r2"

    @property
    def width(self) -> int:
        return len(self.mean)

    @property
    def is_poisson(self) -> Array:
        """The columns that the Poisson loss has trained, whose logarithms have no margin."""
        return np.asarray((self.is_logged > 0) & (self.offset <= -self.floor))

    @property
    def large_offset(self) -> Array:
        """Each mean that is too large for float32, or 0."""
        is_large = np.abs(self.mean) > MAX_OFFSET_RATIO * self.deviation
        return np.asarray(self.mean * (is_large & (self.is_logged == 0)))

    def to_model_scale(self, values: Array) -> Array:
        """The logarithms of the heavy-tailed columns, and the others as they are."""
        return np.log(self._shift(values), out=values.astype(float), where=self.is_logged > 0)

    def encode(self, y: Array) -> Array:
        """The targets of the loss. For the Poisson loss, that is y over its overall mean."""
        values = to_matrix(y, self.width)
        if not self.uses_poisson_loss:
            return np.asarray((self.to_model_scale(values) - self.mean) / self.deviation)
        ratios = self._shift(values) / np.exp(self.mean * self.is_logged)
        return np.asarray(np.where(self.is_logged, ratios, (values - self.mean) / self.deviation))

    def decode_codes(self, codes: Array) -> Array:
        """The inverse of `encode`."""
        values = codes * self.deviation + self.mean
        with np.errstate(over="ignore", invalid="ignore"):
            shifted = np.where(self.is_poisson, codes * np.exp(self.mean), np.exp(values))
        return np.where(self.is_logged, shifted - self.offset, values)

    def _shift(self, values: Array) -> Array:
        return np.asarray(np.maximum(values, self.floor) + self.offset)

    def get_strata(self, codes: Array) -> Array:
        return np.asarray((np.abs(codes) > RARE_CODE).any(axis=1), np.intp)

    def fit_class_statistics(self, codes: Array, weights: Array, options: dict[str, Any]) -> None:
        pass

    def build_loss(self, codes: Array, weights: Array) -> Loss:
        cell_weights = ~np.isnan(codes) * weights[:, None]
        loss = self._compute_deviance if self.uses_poisson_loss else ops.squared_loss
        return common.build_weighted_loss(loss, codes, cell_weights)

    def _compute_deviance(self, z: Tensor, y: Array, loss_weights: Array) -> Tensor:
        """The Poisson deviance for a logged column, which is least where exp Z is the mean of Y."""
        minimum = y * np.log(np.where(y > 0, y, 1)) - y
        poisson = 2 * (ops.exp(ops.clip(z, -30, 30)) - z * y + minimum)
        deviances = poisson * self.is_logged + (z - y) ** 2 * (1 - self.is_logged)
        return ops.total(deviances * loss_weights)

    def score_logits(self, logits: Array, codes: Array, weights: Array | None) -> float:
        """R² on the scale that is learned. For the Poisson loss, D²: the same in deviance."""
        if not self.uses_poisson_loss:
            return metrics.compute_r2(codes, logits, weights)
        loss = self.build_loss(codes, np.ones(len(codes)) if weights is None else weights)
        return 1 - loss(Tensor(logits)).item() / max(loss(Tensor(0 * logits)).item(), 1e-30)

    def calibrate(self, examples: CalibrationData, options: dict[str, Any]) -> list[str]:
        """Make the predictions for `examples` add up to their labels.

        The exponential of a mean logarithm is below the mean, and early stopping adds a bias.
        """
        if not self.is_logged.any():
            option = OptionName("estimate")
            unused = Message(t"The option {option} has no effect: the labels have no heavy tail.")
            return [unused] * (options["estimate"] != "auto")
        if options["estimate"] == "typical":
            note = (
                t"The labels are heavy-tailed, so their typical value is below their mean. "
                t"For totals, use {Option('estimate', 'mean')}."
            )
            return [Message(note)]
        for j in np.flatnonzero(self.is_logged):
            is_known = ~np.isnan(examples.codes[:, j])
            logs = (examples.logits[is_known, j] * self.deviation[j]).clip(-30, 30).astype(float)
            y, weights = examples.codes[is_known, j], examples.weights[is_known]
            if self.uses_poisson_loss:
                self.factor[j] = (weights @ y) / (weights @ np.exp(logs))
            else:
                y = np.exp(y * self.deviation[j])
                is_typical, totals = _is_plausible(np.log(y) - logs), weights * y
                if not is_real_tail(totals[~is_typical], totals[is_typical]):
                    weights = weights * is_typical
                exponent, self.factor[j] = _fit_power_law(logs, y, weights)
                self.deviation[j] *= exponent
        return []

    def compute_outputs(self, logits: Tensor) -> dict[str, Tensor]:
        return {"logits": logits, "predictions": self._unscale(logits)}

    def decode(self, logits: Array) -> Array:
        values = self._to_values(logits)
        return values[:, 0] if self.width == 1 else values

    def build_attribution_target(self, logits: Array, column: Any) -> AttributionTarget:
        index = common.find_output_index(column, list(range(self.width)), 0)
        value = float(self._to_values(logits[None])[0, index])
        slope = self.deviation * np.where(self.is_logged, value + self.offset, 1)
        gradient = slope * (np.arange(self.width) == index)

        def evaluate(z: Array) -> Any:
            return self._to_values(z[None])[0, index]

        return AttributionTarget(value, value, gradient, evaluate)

    def score_outputs(self, logits: Array, y: Array, weights: Array | None) -> float:
        y_true = mask_placeholders(to_matrix(y, self.width))
        return metrics.compute_r2(y_true, self._to_values(logits), weights)

    def to_json(self) -> dict[str, Any]:
        return {"target": self.KIND} | {k: getattr(self, name) for k, name in _FIELD_OF_KEY.items()}

    @classmethod
    def from_json(cls, header: dict[str, Any]) -> RegressionTarget:
        width = len(header["target_mean"])
        return cls(
            **{name: common.decode_vector(header, k, width) for k, name in _FIELD_OF_KEY.items()}
        )

    def _to_values(self, logits: Array) -> Array:
        with no_grad():
            return np.asarray(self._unscale(Tensor(logits.astype(np.float64))).data)

    def to_logits(self, values: Tensor) -> Tensor:
        """The inverse of `_unscale`."""
        if (large_offset := self.large_offset).any():
            values = ops.cast(ops.rescale(values, large_offset, np.ones(self.width)), np.float32)
        if self.is_logged.any():
            shifted = ops.clip(values, self.floor, np.inf) + self.offset
            logs = ops.log(ops.clip(shifted, 1e-30, np.inf)) - np.log(self.factor)
            values = logs * self.is_logged + values * (1 - self.is_logged)
        return ops.divide(values - (self.mean - large_offset), self.deviation)

    def _unscale(self, logits: Tensor) -> Tensor:
        """An offset too large for float32 is added last, which gives a float64 result."""
        large_offset = self.large_offset
        values: Tensor = logits * self.deviation + (self.mean - large_offset)
        if self.is_logged.any():
            exponentials = ops.exp(ops.clip(values, -80, 80)) * self.factor - self.offset
            values = exponentials * self.is_logged + values * (1 - self.is_logged)
        if (self.floor > -NO_LIMIT).any():
            values = ops.clip(values, np.maximum(self.floor - large_offset, -NO_LIMIT), np.inf)
        if large_offset.any():
            values = ops.rescale(values, -large_offset, np.ones(self.width))
        return values


def to_columns(y: Array, classifier: str) -> Array:
    """The labels as a new float64 matrix."""
    values = labels.parse_floats(y)
    if values is None or y.dtype == bool:
        raise ValueError(
            f"y holds labels that are not numbers. Predict classes with {classifier}, or "
            "read numbers from a table with numeric_label=True."
        )
    if np.isinf(values).any():
        raise ValueError("y holds an infinite value. Correct it, or use NaN for no label.")
    return values.reshape(len(y), -1)


def _fit_column(y: Array, log_floor: float | None, uses_poisson_loss: bool) -> list[float]:
    """The fields of `RegressionTarget` for one column, from its sorted labels `y`."""
    if len(y) == 0:
        return [0, 1, False, 0, 1, -NO_LIMIT]
    if log_floor is None:
        is_non_negative = len(y) >= outliers.MIN_VALUE_COUNT and y[-1] > 0 and y[0] >= 0
        return [y.mean(), y.std() or 1, False, 0, 1, 0 if is_non_negative else -NO_LIMIT]
    shifted, positive = np.maximum(y - log_floor, 0), y[y > 0]
    if uses_poisson_loss:
        return [np.log(shifted.mean()), 1, True, abs(log_floor), 1, log_floor]
    # The margin allows zeros, and hardly changes the other values.
    margin = positive[len(positive) // 20] if y[0] <= 0 else positive[0] / 10
    logs = np.log(shifted + margin)
    return [logs.mean(), logs.std() or 1, True, margin - log_floor, 1, log_floor]


def _find_log_floor(y: Array) -> float | None:
    """The lowest prediction for the sorted labels `y`, or None if they need no logarithm.

    Small negative labels lower it below 0. Larger ones must be rare, and a small part of the total.
    """
    positive = y[y > 0]
    if len(y) < outliers.MIN_VALUE_COUNT or len(positive) == 0 or not _is_heavy_tailed(y):
        return None
    floor = min(0, max(y[0], min(y[max(len(y) // 50, 1)], -positive[len(positive) // 10])))
    is_negligible = np.maximum(floor - y, 0).sum() < 0.05 * positive.sum()
    return float(floor) if is_negligible and -floor <= positive[len(positive) // 2] else None


def _is_plausible(residuals: Array) -> Array:
    """False for a logarithm so far above its prediction that one typo could multiply the total."""
    centred = residuals - np.median(residuals)
    deviation = np.quantile(np.abs(centred), 0.95) / 2
    return np.asarray(centred <= max(4 * deviation, np.log(20)))


def _fit_power_law(logs: Array, y: Array, weights: Array) -> tuple[float, float]:
    """The a and c in c exp(a `logs`) that keep the total of `y`, with the least logarithmic error.

    An a above 1 adds the missing total to the large predictions, and hardly changes the others.
    """
    candidates, log_y = [], np.log(y)
    lower_weights = weights * (logs <= np.median(logs[weights > 0]))
    for exponent in EXPONENTS.tolist():
        residuals, predicted = log_y - exponent * logs, np.exp(exponent * logs)
        total_ratio, lower_ratio = (w @ y / (w @ predicted) for w in (weights, lower_weights))
        typical_ratio = np.exp(np.average(residuals, weights=weights))
        lowest = max(MIN_TOTAL_FRACTION * total_ratio, MIN_LOWER_FRACTION * lower_ratio)
        factor = max(lowest, min(typical_ratio, total_ratio))
        error = weights @ (residuals - np.log(factor)) ** 2
        candidates.append((error, exponent, float(min(factor, total_ratio))))
    return min(candidates)[1:]


def _is_heavy_tailed(sorted_values: Array) -> bool:
    """Whether the top hundredth is far above the typical value, and further than the low end.

    Where an outlier was found to be real, it stands for that hundredth.
    """
    positive, tail_length = sorted_values[sorted_values > 0], max(1, len(sorted_values) // 100)
    low, median, top = sorted_values[[tail_length, len(sorted_values) // 2, -1 - tail_length]]
    if sorted_values[-2] > outliers.compute_inlier_range(sorted_values)[1]:
        top = sorted_values[-2]
    return bool(top > 6 * positive[len(positive) // 2] and top - median > 4 * (median - low))
