"""Any number of binary labels for each example."""

from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from minigcn import ops
from minigcn.autograd import Tensor
from minigcn.kernels import Array
from minigcn.tasks import labels, metrics
from minigcn.tasks.targets import common
from minigcn.tasks.targets.calibration import CalibrationData
from minigcn.tasks.targets.common import AttributionTarget, ClassificationTarget, Loss
from minigcn.tasks.targets.multiclass import MulticlassTarget

MIN_POSITIVE_ONLY_COUNT = 10  # fewer known labels in a column can all be 1 by chance


@dataclass
class MultilabelTarget(ClassificationTarget):
    """A column of 0s and 1s for each label, with NaN where it is unknown."""

    KIND = "flags"

    binary_targets: list[MulticlassTarget] = field(default_factory=list)  # in training
    metric_name = "auc"

    @classmethod
    def fit(cls, y: Array, regressor: str, names: Any) -> MultilabelTarget:
        has_names = names is not None and len(names) == y.shape[1]
        target = cls(np.array(list(map(str, names))) if has_names else np.arange(y.shape[1]))
        values = labels.to_floats(y)
        if values is None or not np.isin(values[~np.isnan(values)], (0, 1)).all():
            raise ValueError(f"A 2-D y must hold labels of 0 or 1. For numbers, use {regressor}.")
        has_negatives = (values == 0).any(axis=0)
        is_positive_only = ~has_negatives & ((values == 1).sum(axis=0) >= MIN_POSITIVE_ONLY_COUNT)
        is_positive_only = (is_positive_only & np.isnan(values).any(axis=0)) | ~has_negatives.any()
        if is_positive_only.any():
            raise ValueError(
                f"The column {target.classes.tolist()[is_positive_only.argmax()]!r} of y has only "
                "one class, 1, and a blank means unlabelled. Write 0 for the negative labels."
            )
        return target

    def encode(self, y: Array) -> Array:
        return common.to_matrix(y, self.width)

    def get_strata(self, codes: Array) -> Array:
        return np.zeros(len(codes), np.intp)

    def fit_class_statistics(self, codes: Array, weights: Array, options: dict[str, Any]) -> None:
        self.binary_targets = [MulticlassTarget(np.arange(2)) for _ in range(self.width)]
        for binary, column in zip(self.binary_targets, codes.T, strict=True):
            is_known = ~np.isnan(column)
            binary.fit_class_statistics(
                column[is_known].astype(np.intp), weights[is_known], options
            )
        self.is_rare = np.array([binary.is_rare[1] for binary in self.binary_targets])

    def build_loss(self, codes: Array, weights: Array) -> Loss:
        # Each has a row for the negatives and one for the positives.
        class_weights = np.array([binary.weights for binary in self.binary_targets]).T
        priors = np.array([binary.prior_logits for binary in self.binary_targets]).T
        cell_weights = (codes == 0) * class_weights[0] + (codes == 1) * class_weights[1]
        loss = common.build_weighted_loss(ops.sigmoid_loss, codes, cell_weights * weights[:, None])
        return lambda logits: loss(logits + (priors[1] - priors[0]))

    def score_logits(self, logits: Array, codes: Array, weights: Array | None) -> float:
        return metrics.compute_macro_average(metrics.compute_roc_auc, codes, logits, weights)

    def calibrate(self, examples: CalibrationData, options: dict[str, Any]) -> list[str]:
        """Calibrate each label on the validation examples, and set its threshold."""
        scale, shift, thresholds = np.repeat([[1], [0], [0.5]], self.width, axis=1)
        notes, threshold = [], options["threshold"]
        if isinstance(threshold, Real):  # for the positive class, even if it is the common one
            thresholds[:], options = threshold, options | {"threshold": None}
        for j, binary in enumerate(self.binary_targets):
            is_known = ~np.isnan(examples.codes[:, j])
            logits, codes = examples.logits[is_known, j, None] * [0, 1], examples.codes[is_known, j]
            data = CalibrationData(logits, codes.astype(np.intp), examples.weights[is_known])
            notes += [f"{self.classes[j]}: {note}" for note in binary.calibrate(data, options)]
            if binary.scale is not None and binary.shift is not None:
                scale[j], shift[j] = binary.scale[1], binary.shift[1] - binary.shift[0]
            if binary.thresholds is not None:
                thresholds[j] = binary.thresholds[1]
        self.scale, self.shift, self.thresholds = scale, shift, thresholds
        return notes if len(notes) < 5 else [*notes[:3], f"{len(notes) - 3} more are similar."]

    def compute_outputs(self, logits: Tensor) -> dict[str, Tensor]:
        logits = self.apply_calibration(logits)
        return {"logits": logits, "probabilities": ops.sigmoid(logits)}

    def decode(self, probabilities: Array) -> Array:
        thresholds = 0.5 if self.thresholds is None else self.thresholds
        return (probabilities > thresholds).astype(np.int64)

    def build_attribution_target(self, probabilities: Array, label: Any) -> AttributionTarget:
        index = common.find_output_index(label, self.classes.tolist(), probabilities.argmax())
        gradient = np.arange(self.width) == index
        return self._build_attribution_target(probabilities, index, gradient, lambda z: z[index])

    def score_outputs(self, probabilities: Array, y: Array, weights: Array | None) -> float:
        codes = self.encode(y)
        is_correct = ((self.decode(probabilities) == codes) | np.isnan(codes)).all(axis=1)
        return float(np.average(is_correct, weights=weights))
