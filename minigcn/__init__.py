"""Graph convolutional networks from scratch on NumPy and SciPy.

Start with `read_tables` or `Graph`, and then an estimator such as `NodeClassifier`.

Each name is imported when it is first used, so a program waits only for the parts that it needs.
"""

import concurrent.futures.thread  # noqa: F401  (too late once the main thread has ended)
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # the same names, for editors and type checkers
    from minigcn import (
        autograd as autograd,
        datasets as datasets,
        functions as functions,
        nn as nn,
        ops as ops,
        optim as optim,
        plot as plot,
    )
    from minigcn.autograd import (
        Buffer as Buffer,
        Parameter as Parameter,
        Tensor as Tensor,
        no_grad as no_grad,
        record as record,
    )
    from minigcn.database.reader import read_database as read_database
    from minigcn.estimators.edges import (
        EdgeClassifier as EdgeClassifier,
        EdgeRegressor as EdgeRegressor,
    )
    from minigcn.estimators.embedder import NodeEmbedder as NodeEmbedder
    from minigcn.estimators.evaluation import cross_validate as cross_validate, evaluate as evaluate
    from minigcn.estimators.graphs import (
        GraphClassifier as GraphClassifier,
        GraphRegressor as GraphRegressor,
    )
    from minigcn.estimators.links import LinkPredictor as LinkPredictor
    from minigcn.estimators.loading import load as load
    from minigcn.estimators.nodes import (
        NodeClassifier as NodeClassifier,
        NodeRegressor as NodeRegressor,
    )
    from minigcn.functions import *  # noqa: F403
    from minigcn.graph import Graph as Graph
    from minigcn.graph.adjacency import normalize_adjacency as normalize_adjacency
    from minigcn.graph.convert import (
        from_networkx as from_networkx,
        from_pyg as from_pyg,
        from_scipy as from_scipy,
    )
    from minigcn.graph.dataset import Dataset as Dataset
    from minigcn.graph.holdout import split_edges as split_edges
    from minigcn.graph.node_selection import ids as ids, positions as positions
    from minigcn.graph.pieces import Piece as Piece
    from minigcn.graph.warning import DataWarning as DataWarning
    from minigcn.inspection.anomaly import detect_anomaly as detect_anomaly
    from minigcn.inspection.gradcheck import gradcheck as gradcheck
    from minigcn.inspection.tape import Tape as Tape
    from minigcn.nn import (
        GCN as GCN,
        GCNLayer as GCNLayer,
        Linear as Linear,
        Module as Module,
        xavier_uniform as xavier_uniform,
    )
    from minigcn.onnx.modules import export_onnx as export_onnx
    from minigcn.onnx.user_rules import register_lowering as register_lowering
    from minigcn.ops import (
        cross_entropy as cross_entropy,
        dropout as dropout,
        pool as pool,
        propagate as propagate,
    )
    from minigcn.ops.declaration import primitive as primitive
    from minigcn.optim import Adam as Adam
    from minigcn.randomness import manual_seed as manual_seed
    from minigcn.tables.molecules import from_smiles as from_smiles
    from minigcn.tables.reader import read_tables as read_tables
    from minigcn.version import __version__ as __version__

_NAMES_BY_MODULE = {
    "autograd": "Buffer Parameter Tensor no_grad record",
    "database.reader": "read_database",
    "estimators.edges": "EdgeClassifier EdgeRegressor",
    "estimators.embedder": "NodeEmbedder",
    "estimators.evaluation": "cross_validate evaluate",
    "estimators.graphs": "GraphClassifier GraphRegressor",
    "estimators.links": "LinkPredictor",
    "estimators.loading": "load",
    "estimators.nodes": "NodeClassifier NodeRegressor",
    "functions": "softmax",
    "graph": "Graph",
    "graph.adjacency": "normalize_adjacency",
    "graph.convert": "from_networkx from_pyg from_scipy",
    "graph.dataset": "Dataset",
    "graph.node_selection": "ids positions",
    "graph.holdout": "split_edges",
    "graph.pieces": "Piece",
    "graph.warning": "DataWarning",
    "inspection.anomaly": "detect_anomaly",
    "inspection.gradcheck": "gradcheck",
    "inspection.tape": "Tape",
    "nn": "GCN GCNLayer Linear Module xavier_uniform",
    "onnx.modules": "export_onnx",
    "onnx.user_rules": "register_lowering",
    "ops": "cross_entropy dropout pool propagate relu sigmoid tanh",
    "ops.declaration": "primitive",
    "optim": "Adam",
    "randomness": "manual_seed",
    "tables.molecules": "from_smiles",
    "tables.reader": "read_tables",
    "version": "__version__",
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}
_MODULES = "autograd", "datasets", "functions", "nn", "ops", "optim", "plot"
# PyTorch's names. `import *` omits them, since some would shadow Python's.
_FUNCTION_NAMES = """
    tensor as_tensor from_numpy zeros ones empty full eye arange linspace rand randn randint
    randperm zeros_like ones_like empty_like full_like rand_like randn_like clone detach numel
    is_tensor device enable_grad set_grad_enabled is_grad_enabled inference_mode get_rng_state
    set_rng_state add sub mul div neg pow floor_divide remainder lerp addcmul addcdiv abs sign sqrt
    rsqrt square reciprocal floor ceil round exp expm1 log log1p log2 log10 sin cos tan erf clamp
    clip maximum minimum where nan_to_num eq ne lt le gt ge isnan isinf isfinite isclose allclose
    equal logical_and logical_or logical_xor logical_not matmul mm mv bmm dot outer diag trace tril
    triu sum mean prod var std norm max min amax amin argmax argmin median sort argsort topk any all
    cumsum count_nonzero bincount unique nonzero log_softmax logsumexp reshape flatten unflatten
    ravel squeeze unsqueeze permute transpose t flip roll narrow cat concat concatenate stack hstack
    vstack split chunk unbind repeat_interleave gather index_select index_add masked_select scatter
    scatter_add
"""
_NUMPY_NAMES = {
    **{name: name for name in ("float32", "float64", "int32", "int64", "bool", "inf", "nan", "pi")},
    **{"float": "float32", "double": "float64", "int": "int32", "long": "int64"},
}

if not TYPE_CHECKING:
    __all__ = [*_MODULE_OF, "datasets"]
    _MODULE_OF |= dict.fromkeys(_FUNCTION_NAMES.split(), "functions")

    def __getattr__(name: str) -> Any:
        if name in _MODULES or name in ("runtime", "distributed"):  # dir() omits those of extras
            return import_module(f"minigcn.{name}")
        if name in _NUMPY_NAMES:
            return getattr(import_module("numpy"), _NUMPY_NAMES[name])
        if name not in _MODULE_OF:
            raise import_module("minigcn.alternatives").make_attribute_error("minigcn", name)
        globals()[name] = getattr(import_module(f"minigcn.{_MODULE_OF[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*_MODULE_OF, *_MODULES, *_NUMPY_NAMES]
