"""ONNX export of a `Module`, as opposed to an estimator."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, issparse
from scipy.sparse.linalg import lgmres

from minigcn.autograd import Tensor, history, set_recording
from minigcn.graph import Graph
from minigcn.graph.adjacency import normalize_adjacency
from minigcn.graph.signature import InputSignature
from minigcn.graph.types import get_type_names
from minigcn.graph.validation import check_features
from minigcn.io.atomic import FilePath
from minigcn.kernels import Array
from minigcn.nn import Module
from minigcn.ops import as_tensor, densify
from minigcn.ops.edges import of_edges
from minigcn.planning.steps import is_output_of


def export_onnx(
    model: Module,
    path: FilePath,
    example: tuple[Any, ...],
    *,
    directed: bool | None = None,
    weighted: bool | None = None,
    fixed_graph: bool = False,
    features: str | None = None,
    portable: bool = False,
) -> None:
    """Write `model` as an ONNX file that takes any graph and outputs `logits`, in eval mode.

    example: the `(x, adj)`, or `(x, adj, batch)` for `pool`, that the model takes.
        Sparse `x` makes the file take sparse features, unless `features` is "dense".
    directed, weighted: the rules by which the file builds Â from its edges. They must give the
        example's `adj`. A `Graph` has its own; for a matrix, both default to False.
    fixed_graph: embed the example's `adj` in the file, which then takes only the features.
    portable: write it with no loops and no float64, for GPUs and OpenVINO.
    """
    from minigcn.onnx.export import Exporter  # imported lazily: they need the onnx extra
    from minigcn.onnx.inputs import ExportOptions

    if len(example) not in (2, 3):
        raise ValueError("example must be (x, adj), or (x, adj, batch).")
    x, adj, *batch = (_unwrap_tensor(part) for part in example)
    signature = _get_signature(adj, directed, weighted, fixed_graph)
    num_nodes = adj.num_nodes if isinstance(adj, Graph) else adj.shape[0]
    if x is not None:
        x = check_features(x)
        signature = replace(signature, num_features=x.shape[1], sparse=issparse(x))
    if x is None or fixed_graph:
        signature = replace(signature, num_nodes=num_nodes)

    def sample_features(rows: int, rng: np.random.Generator) -> Array:
        sample = x[rng.integers(x.shape[0], size=rows)]
        sample = sample.toarray() if issparse(x) else sample
        return np.asarray(sample * rng.uniform(0.5, 1.5, sample.shape))

    def forward(x: Tensor, graph: Any, *indices: Array) -> dict[str, Tensor]:
        # If the example has a matrix, pass one: given a Graph, some layers use another kind.
        adjacency = graph if isinstance(adj, Graph) else as_tensor(graph)
        return {"logits": densify(model(x, adjacency, *indices))}

    fixed = (adj if isinstance(adj, Graph) else as_tensor(adj)) if fixed_graph else None
    export = Exporter(
        forward,
        signature.with_feature_layout(features),
        sample_features,
        fixed,
        "batch" if batch else None,
        ExportOptions(portable=portable),
    )
    modes = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        if isinstance(adj, Graph) and (adj.edge_attr is not None or adj.edge_type is not None):
            with set_recording(True):
                tape = history(model(x, adj, *batch))
            export.signature = _add_edge_inputs(export.signature, adj, tape)
        keys = ["directed", "weighted"] + ["edge_types"] * bool(export.signature.edge_types)
        export.write(path, {key: getattr(export.signature, key) for key in keys})
    finally:
        for module, mode in modes:
            module.training = mode


def _add_edge_inputs(signature: InputSignature, graph: Graph, tape: list[Tensor]) -> InputSignature:
    """Add edge features and edge types to `signature` only if the tape uses them."""
    for step in (tensor.step for tensor in tape if tensor.step and is_output_of(tensor, of_edges)):
        if step.options["table"] == "features":
            signature = replace(signature, num_edge_features=graph.num_edge_features)
        elif (types := graph.edge_type) is not None:
            indices = np.arange(step.options["width"])
            names = get_type_names(types if types.dtype == object else indices, "edge_type")
            signature = replace(signature, edge_types=names)
    return signature


def _unwrap_tensor(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return value.data.csr if value.is_sparse else value.data


def _get_signature(
    adj: Any, directed: bool | None, weighted: bool | None, fixed: bool
) -> InputSignature:
    if isinstance(adj, Graph):
        if directed not in (None, adj.directed) or weighted not in (None, adj.weighted):
            raise ValueError(f"directed= or weighted= contradicts {adj}. Leave them out.")
        return InputSignature(None, directed=adj.directed, weighted=adj.weighted)
    directed, weighted = bool(directed), bool(weighted)
    if not fixed and not _is_normalized(csr_array(adj, dtype=np.float64), directed, weighted):
        raise ValueError(
            f"The file rebuilds Â from the edges, and with directed={directed} and "
            f"weighted={weighted} that does not give the example's adj. Set those two as for "
            "normalize_adjacency, or pass fixed_graph=True to build this adj into the file."
        )
    return InputSignature(None, directed=directed, weighted=weighted)


def _is_normalized(adj: csr_array, directed: bool, weighted: bool) -> bool:
    """Whether the edges recovered from `adj` normalize to `adj` again."""
    if adj.shape[0] != adj.shape[1] or not (adj.diagonal() > 0).all():
        return False
    edges = adj != 0
    if weighted:
        # A + I = S Â S for S = √D, and Â s = s. The first guess is exact unless loops were listed.
        guess = adj.diagonal() ** -0.5
        laplacian = eye_array(len(guess)) - adj
        atol = 2e-7 * np.linalg.norm(guess)
        correction, _ = lgmres(laplacian, laplacian @ guess, rtol=0, atol=atol, maxiter=100)
        edges = diags_array(guess - correction) @ adj @ diags_array(guess - correction)
    try:
        return bool(abs(normalize_adjacency(edges.T, directed) - adj).max() < 1e-5)
    except ValueError:
        return False
