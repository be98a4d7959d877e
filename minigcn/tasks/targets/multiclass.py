"""One class for each example."""

from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from minigcn import ops
from minigcn.autograd import Tensor
from minigcn.errors import Message, OptionName
from minigcn.kernels import Array
from minigcn.kernels.activations import compute_log_softmax
from minigcn.tasks import labels, metrics
from minigcn.tasks.targets import calibration, common
from minigcn.tasks.targets.calibration import CalibrationData, apply_thresholds, find_rare_classes
from minigcn.tasks.targets.common import AttributionTarget, ClassificationTarget, Loss


@dataclass
class MulticlassTarget(ClassificationTarget):
    """A label's code is its index in the sorted `classes`."""

    KIND = "classes"

    # Only training needs these, so a model file lacks them.
    counts: Array = field(init=False, repr=False)
    weights: Array = field(init=False, repr=False)
    prior_logits: Array = field(init=False, repr=False)  # added to the logits in the loss

    @classmethod
    def fit(cls, y: Array, regressor: str, is_categorical: bool) -> MulticlassTarget:
        """Unless their type `is_categorical`, many distinct fractions are not classes."""
        if isinstance(y[0], list | set):
            raise ValueError(
                f"y holds collections such as {y[0]!r}. For several labels, pass a column of 0s "
                "and 1s for each, as scikit-learn's MultiLabelBinarizer gives."
            )
        classes = labels.find_classes(y)
        _check_distinct_spellings(classes)
        numbers = None if is_categorical else labels.to_floats(classes)
        has_fractions = numbers is not None and (numbers != numbers.round()).any()
        if has_fractions and len(classes) > min(20, max(2, len(y) / 2)):
            raise ValueError(
                f"y holds {len(classes)} different real numbers. Predict them with {regressor}."
            )
        if len(classes) < 2:
            raise ValueError(f"y has only one class, {classes.tolist()[0]!r}. Label another too.")
        return cls(classes)

    def encode(self, y: Array) -> Array:
        return labels.encode_labels(self.classes, y)

    def get_strata(self, codes: Array) -> Array:
        return codes

    def fit_class_statistics(self, codes: Array, weights: Array, options: dict[str, Any]) -> None:
        """Learn the counts, weights and prior logits from the training labels."""
        counts = np.bincount(codes, weights, self.width)
        self.counts = np.where(counts > 0, counts * len(codes) / (counts.sum() or 1), 1)
        self.weights = self._compute_class_weights(options["class_weight"])
        self.is_rare = find_rare_classes(self.counts)
        self.prior_logits = np.zeros(self.width, np.float32)
        if options["calibrate"] and self.is_rare.any():
            # With the class rates as a prior, the network need not learn them.
            rates = self.counts * self.weights
            self.prior_logits[:] = np.log(rates / rates.max())

    @property
    def metric_name(self) -> str:
        """The score that suits the training labels."""
        if self.is_rare.any():
            return "average_precision"
        is_imbalanced = self.width == 2 and self.counts.max() > 2 * self.counts.min()
        return "auc" if is_imbalanced else "accuracy"

    def build_loss(self, codes: Array, weights: Array) -> Loss:
        loss_weights = weights * self.weights[codes]
        loss_weights /= loss_weights.sum()
        if not self.prior_logits.any():
            return lambda logits: ops.softmax_loss(logits, codes, loss_weights)
        return lambda logits: ops.softmax_loss(logits + self.prior_logits, codes, loss_weights)

    def score_logits(self, logits: Array, codes: Array, weights: Array | None) -> float:
        if (metric_name := self.metric_name) == "accuracy":
            return float(np.average(logits.argmax(axis=1) == codes, weights=weights))
        if metric_name == "auc":
            return metrics.compute_roc_auc(codes == 1, logits[:, 1] - logits[:, 0], weights)
        rare = np.flatnonzero(self.is_rare)
        y_true = (codes[:, None] == rare).astype(float)
        scores = compute_log_softmax(logits + self.prior_logits)[:, rare]
        return metrics.compute_macro_average(
            metrics.compute_average_precision, y_true, scores, weights
        )

    def calibrate(self, examples: CalibrationData, options: dict[str, Any]) -> list[str]:
        """Calibrate on the validation examples, and set the thresholds. Returns notes."""
        notes = self._fit_calibration(examples) if options["calibrate"] else []
        if (threshold := options["threshold"]) is None:
            return notes
        if not isinstance(threshold, Real):
            return notes + self._choose_thresholds(examples)
        # It is for the classes with under half the labels of the largest, or the second of two.
        is_small = self.counts < self.counts.max() / 2
        if self.width == 2 and not is_small.any():
            is_small[1] = True
        return notes + self._set_thresholds(is_small, threshold, "as given")

    def _fit_calibration(self, examples: CalibrationData) -> list[str]:
        self.scale = np.ones(self.width)
        self.shift = shift = self.prior_logits - np.log(self.weights)  # which undoes class weights
        if not calibration.has_enough_labels(examples.codes, self.is_rare):
            return ["There are too few validation labels to calibrate the probabilities."]
        expected = self.counts * len(examples.codes) / self.counts.sum()
        is_missing = (np.bincount(examples.codes, minlength=self.width) == 0) & (expected >= 5)
        fits_shift = not is_missing.any()
        self.scale[:], self.shift = calibration.fit_calibration(examples, shift, fits_shift)
        return [
            f"No validation label is {name!r}, so the classes keep their rates from training."
            for name in self.classes[is_missing].tolist()[:1]
        ]

    def _choose_thresholds(self, examples: CalibrationData) -> list[str]:
        if np.ptp(self.weights) > 0:
            if self.scale is not None:  # or else the probabilities still have the weights in them
                self.thresholds = 1 / self.weights / np.sum(1 / self.weights)
            option = OptionName("class_weight")
            return [Message(t"The predictions follow {option}, so no threshold was chosen.")]
        if not self.is_rare.any():
            return []
        if calibration.has_enough_labels(examples.codes, self.is_rare):
            calibrated = examples._replace(
                logits=self.apply_calibration(Tensor(examples.logits)).data
            )
            threshold = calibration.find_best_f1_threshold(calibrated, self.is_rare)
            origin = "which gave the best F1 on the validation labels"
        else:
            threshold = calibration.estimate_threshold_from_rates(self.counts, self.is_rare)
            origin = "set from the training rates, since too few validation labels are rare"
        return self._set_thresholds(self.is_rare, threshold, origin)

    def _set_thresholds(self, classes: Array, threshold: Any, origin: str) -> list[str]:
        if not classes.any():
            option = OptionName("threshold")
            return [Message(t"{option} has no effect, since none of the classes is rare.")]
        self.thresholds = calibration.build_thresholds(classes, float(threshold))
        names = self.classes[classes].tolist()
        subject = repr(names[0]) if self.width == 2 else "a rare class, against the majority,"
        return [f"The prediction is {subject} above a probability of {threshold:.3g}, {origin}."]

    def _compute_class_weights(self, class_weight: Any) -> Array:
        if class_weight == "balanced":
            return np.asarray(self.counts.max() / self.counts)
        weights = class_weight if isinstance(class_weight, dict) else {}
        classes = self.classes.tolist()
        if invalid := [c for c, weight in weights.items() if c not in classes or not weight > 0]:
            raise ValueError(
                f"class_weight needs weights above 0 for any of {classes}, not for {invalid}."
            )
        return np.array([weights.get(label, 1.0) for label in classes])

    def compute_outputs(self, logits: Tensor) -> dict[str, Tensor]:
        logits = self.apply_calibration(logits)
        return {"logits": logits, "probabilities": ops.softmax(logits)}

    def predict_indices(self, probabilities: Array) -> Array:
        """Each row's prediction, as an index into `classes`."""
        return apply_thresholds(probabilities, self.thresholds)

    def decode(self, probabilities: Array) -> Array:
        return np.asarray(self.classes[self.predict_indices(probabilities)])

    def build_attribution_target(self, probabilities: Array, label: Any) -> AttributionTarget:
        predicted = self.predict_indices(probabilities[None])[0]
        index = common.find_output_index(label, self.classes.tolist(), predicted)
        is_selected = np.arange(self.width) == index
        others = (probabilities.astype(np.float64) + 1e-300) * ~is_selected
        gradient = is_selected - others / others.sum()
        return self._build_attribution_target(
            probabilities,
            index,
            gradient,
            lambda z: z[index] - np.logaddexp.reduce(z[~is_selected]),
        )

    def score_outputs(self, probabilities: Array, y: Array, weights: Array | None) -> float:
        is_correct = self.predict_indices(probabilities) == self.encode_true_labels(y)
        return float(np.average(is_correct, weights=weights))

    def encode_true_labels(self, y: Array) -> Array:
        """`encode`, for labels to score against, of which at least one must be a known class."""
        codes = self.encode(y)
        if (codes < 0).all():
            raise ValueError(
                f"No label is a class of the model: they are like {y[:1].tolist()[0]!r}, and its "
                f"classes like {self.classes[:1].tolist()[0]!r}. Give them as in training."
            )
        return codes


def _check_distinct_spellings(classes: Array) -> None:
    """Reject 1 beside "1", and "a" beside "a ", which would split one class in two."""
    class_of: dict[str, Any] = {}
    for label in classes.tolist():
        if (other := class_of.setdefault(str(label).strip(), label)) is not label:
            raise ValueError(
                f"y holds {other!r} and {label!r}, which would be two classes. Use one spelling."
            )
