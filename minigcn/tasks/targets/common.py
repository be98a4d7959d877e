"""What the kinds of target share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from minigcn.autograd import Tensor
from minigcn.kernels import Array
from minigcn.tasks import labels
from minigcn.tasks.targets.class_names import decode_classes, encode_classes

Loss = Callable[[Tensor], Tensor]


class AttributionTarget(NamedTuple):
    """One prediction to explain. `evaluate` turns a row of calibrated logits into its log-odds, or
    into the regression value. `gradient` is that of `evaluate`, in the network's logits.
    """

    prediction: Any
    value: float
    gradient: Array
    evaluate: Callable[[Array], Any]


@dataclass
class ClassificationTarget:
    """Classes with a scale and a shift for their logits, and thresholds for their probabilities."""

    KIND: ClassVar[str]  # the value of "target" in a model file

    classes: Array
    is_rare: Array = field(default_factory=lambda: np.zeros(0, bool))  # in training
    scale: Array | None = None
    shift: Array | None = None
    thresholds: Array | None = None
    output_name = "probabilities"

    @property
    def width(self) -> int:
        return len(self.classes)

    def apply_calibration(self, logits: Tensor) -> Tensor:
        return logits if self.scale is None else logits * self.scale + self.shift

    def _build_attribution_target(
        self, probabilities: Array, index: int, gradient: Array, evaluate: Callable[[Array], Any]
    ) -> AttributionTarget:
        """For the class at `index`. `gradient` is in the calibrated logits."""
        gradient = gradient if self.scale is None else gradient * self.scale
        label = self.classes.tolist()[index]
        return AttributionTarget(label, float(probabilities[index]), gradient, evaluate)

    def to_json(self) -> dict[str, Any]:
        names, dtype = encode_classes(self.classes)
        return {
            "target": self.KIND,
            "class_names": names,
            "class_dtype": dtype,
            "is_rare": self.is_rare,
            "logit_scale": self.scale,
            "logit_shift": self.shift,
            "thresholds": self.thresholds,
        }

    @classmethod
    def from_json(cls, header: dict[str, Any]) -> Self:
        classes = decode_classes(header["class_names"], header["class_dtype"])
        keys = "logit_scale", "logit_shift", "thresholds"
        is_rare = decode_vector(header, "is_rare", len(classes)) > 0
        return cls(classes, is_rare, *(decode_vector(header, key, len(classes)) for key in keys))


def decode_vector(header: dict[str, Any], key: str, width: int) -> Any:
    """Numbers from a header, one for each output, or None."""
    array = None if header[key] is None else np.array(header[key], float)
    if array is not None and (array.shape != (width,) or not np.isfinite(array).all()):
        raise ValueError(f"{key} must hold {width} finite numbers, one for each output")
    return array


def build_weighted_loss(loss: Callable[..., Tensor], codes: Array, weights: Array) -> Loss:
    """`loss` over the entries of `codes`. Those that are NaN must have the weight 0."""
    y = np.nan_to_num(codes).astype(np.float32)
    loss_weights = (weights / weights.sum()).astype(np.float32)
    return lambda logits: loss(logits, y, loss_weights)


def find_output_index(output: Any, choices: list[Any], default: Any) -> int:
    if output is not None and output not in choices:
        raise ValueError(f"output is {output!r}, but must be one of {choices}.")
    return int(default) if output is None else choices.index(output)


def to_matrix(y: Array, width: int) -> Array:
    values = labels.parse_floats(y)
    if values is None or values.size != len(y) * width:
        raise ValueError(f"y has shape {y.shape}, but the model needs {width} numbers per row.")
    return values.reshape(len(y), width)
