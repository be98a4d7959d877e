"""Optimizers and learning-rate schedulers, with PyTorch's arguments and update rules."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from minigcn.alternatives import make_attribute_error
from minigcn.optim.adam import Adam, AdamW
from minigcn.optim.optimizer import Optimizer

if TYPE_CHECKING:  # the others are imported on first use, since no estimator needs them
    from minigcn.optim import lr_scheduler
    from minigcn.optim.sgd import SGD, RMSprop

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "lr_scheduler":
            return import_module(".lr_scheduler", __name__)
        if name in __all__:
            return getattr(import_module(".sgd", __name__), name)
        advice = "Use SGD, Adam, AdamW or RMSprop, or subclass Optimizer and define update."
        raise make_attribute_error(__name__, name, advice)

    def __dir__() -> list[str]:
        return __all__
