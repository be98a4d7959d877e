"""Layers and models. They define only forward passes: gradients and exports come from the tape."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from minigcn.alternatives import make_attribute_error
from minigcn.autograd import Buffer as Buffer, Parameter as Parameter

# ruff: noqa: F403
if TYPE_CHECKING:  # at run time, each name is imported on first use
    from minigcn.nn import functional as functional, init as init, utils as utils
    from minigcn.nn.containers import *
    from minigcn.nn.edge_layers import *
    from minigcn.nn.edge_models import *
    from minigcn.nn.init import *
    from minigcn.nn.layers import *
    from minigcn.nn.models import *
    from minigcn.nn.module import *
    from minigcn.nn.tabular import *
    from minigcn.nn.words import *
    from minigcn.nn.wrappers import *

_NAMES_BY_MODULE = {
    "containers": "ModuleDict ModuleList ParameterDict ParameterList Sequential",
    "edge_layers": "GATLayer GINELayer RGCNLayer",
    "edge_models": "GAT GINE RGCN ResRGCN",
    "init": "xavier_uniform",
    "layers": "BatchNorm BatchNorm1d ChebLayer GCNLayer LayerNorm Linear SAGELayer",
    "models": "APPNP GCN GCNII MLP SAGE SGC ChebNet Ensemble LightGCN Network ResGCN",
    "module": "Module",
    "tabular": "ResMLP ResSAGE Structure StructureNet",
    "words": "WordSAGE",
    "wrappers": """
        ELU GELU BCELoss BCEWithLogitsLoss CrossEntropyLoss Dropout Embedding Flatten HuberLoss
        Identity KLDivLoss L1Loss LeakyReLU LogSigmoid LogSoftmax MSELoss NLLLoss ReLU Sigmoid SiLU
        SmoothL1Loss Softmax Softplus Tanh
    """,
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}
_MODULES = "functional", "init", "utils"

if not TYPE_CHECKING:
    __all__ = ["Buffer", "Parameter", *_MODULE_OF, *_MODULES]

    def __getattr__(name: str) -> Any:
        if name in _MODULES or name in _NAMES_BY_MODULE:
            return import_module(f"{__name__}.{name}")
        if name not in _MODULE_OF:
            advice = "dir(minigcn.nn) lists the layers. To define another, subclass Module."
            raise make_attribute_error(__name__, name, advice)
        globals()[name] = getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
