"""The options and attributes of classifiers and regressors."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

from minigcn.estimators.base import Estimator, expose_fitted
from minigcn.estimators.options import Auto
from minigcn.kernels import Array
from minigcn.model.known_labels import predict_with_labels
from minigcn.tasks import row_selection


class Supervised(Estimator):
    is_regression: ClassVar[bool] = False

    target_ = expose_fitted("task.target")

    def _predict(self, data: Any, nodes: Any = None, known_labels: Any = None) -> Array:
        fitted = self.fitted_
        target = fitted.task.target
        outputs = predict_with_labels(fitted, data, target.output_name, known_labels, nodes)
        return target.decode(outputs)  # type: ignore[no-any-return]

    def _score(
        self, data: Any, y: Any, mask: Any, sample_weight: Any, known_labels: Any = None
    ) -> float:
        fitted = self.fitted_
        outputs = predict_with_labels(fitted, data, fitted.task.target.output_name, known_labels)
        rows, y_true = row_selection.select_labels(fitted.task.order_label_columns(y), data, mask)
        weights = row_selection.select_weights(sample_weight, data, rows)
        return float(fitted.task.target.score_outputs(outputs[rows], y_true, weights))


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(Supervised):
    class_weight: Literal["auto", "balanced"] | dict[Any, float] | None = "auto"
    """How much each class counts in training. By default they count alike, and a threshold finds
    the rare ones. "balanced" weighs each by its rarity, and a dict gives a weight for each."""
    calibrate: bool = True
    """Whether to adjust the probabilities so that they match the validation labels' rates."""
    threshold: float | Auto | None = "auto"
    """The probability above which a rare class is predicted. By default it is chosen for the best
    F1 on the validation labels. With None, the likeliest class is always predicted."""

    classes_ = expose_fitted("task.target.classes")
    thresholds_ = expose_fitted("task.target.thresholds")  # one for each class, or None for argmax

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, TargetTags

        tags = {
            "target_tags": TargetTags(True),
            "classifier_tags": ClassifierTags(multi_label=True),
        }
        return replace(super().__sklearn_tags__(), estimator_type="classifier", **tags)


@dataclass(kw_only=True, eq=False, repr=False)
class Regressor(Supervised):
    estimate: Literal["auto", "typical", "mean"] = "auto"
    """What to predict for heavy-tailed numbers, such as prices. By default the predictions add up
    to the true total. "mean" always reaches that by a Poisson loss, and "typical" gives values
    near the median, which add up to less."""

    is_regression = True

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags, TargetTags

        tags = {"target_tags": TargetTags(True), "regressor_tags": RegressorTags()}
        return replace(super().__sklearn_tags__(), estimator_type="regressor", **tags)
