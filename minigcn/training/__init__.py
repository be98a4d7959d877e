"""Model specifications, the training loop and model selection."""

from minigcn.training.data_profile import DataProfile
from minigcn.training.options import Settings, is_auto
from minigcn.training.specs import ModelSpec
from minigcn.training.split import Split
from minigcn.training.trainer import Objective

__all__ = ["DataProfile", "ModelSpec", "Objective", "Settings", "Split", "is_auto"]
