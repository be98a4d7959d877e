"""The kinds of target: one class, several binary labels, or numbers.

Each fits its encoding on the training labels. It then encodes labels, gives a loss and scores for
logits, and decodes outputs into predictions. NodeTask and GraphTask share them.
"""

from typing import Any

from minigcn.tasks.targets.multiclass import MulticlassTarget
from minigcn.tasks.targets.multilabel import MultilabelTarget
from minigcn.tasks.targets.regression import RegressionTarget

__all__ = ["MulticlassTarget", "MultilabelTarget", "RegressionTarget", "Target", "from_json"]

Target = MulticlassTarget | MultilabelTarget | RegressionTarget
_KINDS: dict[str, type[Target]] = {
    kind.KIND: kind for kind in (MulticlassTarget, MultilabelTarget, RegressionTarget)
}


def from_json(header: dict[str, Any]) -> Target:
    return _KINDS[header["target"]].from_json(header)
