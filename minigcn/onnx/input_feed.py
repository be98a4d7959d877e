"""From a `Graph` to the arrays that an exported file takes."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from minigcn.columns.encoders import UNSEEN
from minigcn.graph import Graph
from minigcn.graph.edge_preprocessing import preprocess_edges
from minigcn.graph.signature import InputSignature
from minigcn.graph.times import to_seconds
from minigcn.graph.types import encode_types
from minigcn.kernels import Array

DTYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64}


def build_feed(
    session: Any,
    x: Any,
    edge_index: Array | None,
    edge_weight: Array | None,
    /,
    **extra_inputs: Any,
) -> dict[str, Any]:
    """Return the inputs that `session` takes, whether `x` is dense or sparse.

    `extra_inputs` take precedence, since a column can have any name.
    """
    types = {declared.name: declared.type for declared in session.get_inputs()}
    arrays: dict[str, Any] = {"edge_index": edge_index, "edge_weight": edge_weight}
    if "x" in types and "x" not in extra_inputs:
        arrays["x"] = np.asarray(x.toarray() if issparse(x) else x, DTYPES[types["x"]])
    if "x_values" in types and "x_values" not in extra_inputs:
        arrays |= _to_csr_inputs(x)
    for declared in (arg for arg in session.get_inputs() if arg.name == "known_labels"):
        arrays[declared.name] = np.empty(
            [0, *declared.shape[1:]], DTYPES.get(declared.type, np.int64)
        )
    arrays |= extra_inputs
    optional = {declared.name for declared in session.get_overridable_initializers()}
    return {name: arrays[name] for name in (*types, *optional & arrays.keys())}


def build_graph_feed(
    session: Any, signature: InputSignature, graph: Graph, columns: bool, **indices: Array
) -> dict[str, Any]:
    """Return the inputs for all fields of `graph`. With `columns`, its features are decoded."""
    types = {declared.name: declared.type for declared in session.get_inputs()}
    arrays: dict[str, Any] = {"edge_attr": graph.edge_attr, "pairs": np.empty((2, 0), np.int64)}
    for name, names in ("edge_type", signature.edge_types), ("node_type", signature.node_types):
        if names and (graph_types := getattr(graph, name)) is not None:
            arrays[name] = encode_types(graph_types, names)
    if "node_index" in types:
        has_vectors = signature.num_nodes or signature.num_vectors
        arrays["node_index"] = (
            signature.get_node_indices(graph) if has_vectors else np.full(graph.num_nodes, -1)
        )
    if "pair_features" in types:  # zeros give the network's logits, to which a caller adds the rest
        width = next(arg.shape[1] for arg in session.get_inputs() if arg.name == "pair_features")
        arrays["pair_features"] = np.zeros(((arrays | indices)["pairs"].shape[1], width))
    if signature.time_filter and graph.node_time is not None:
        arrays |= _get_time_inputs(graph.node_time, graph, has_ranks="node_time_rank" in types)
    if "degrees" in types:
        arrays |= _get_full_graph_degrees(graph, signature)
    elif graph.outside is not None and graph.outside.any():
        raise ValueError(
            "This piece has no padding, and the file takes no degrees. Extract the piece with "
            "padding=True, or export the model with degrees=True."
        )
    if columns:
        arrays = arrays | _decode_columns(signature, graph, arrays, indices.get("batch"))
    inputs = build_feed(session, graph.x, graph.edge_index, graph.edge_weight, **arrays | indices)
    for name, array in inputs.items():
        if dtype := DTYPES.get(types.get(name, "")):
            inputs[name] = array.astype(dtype, copy=False)
    return inputs


def _get_time_inputs(node_time: Array, graph: Graph, has_ranks: bool) -> dict[str, Array]:
    edge_time = np.empty(0) if graph.edge_time is None else graph.edge_time
    times = np.concatenate([to_seconds(node_time, np.nan), to_seconds(edge_time, np.nan)])
    if has_ranks:
        times = np.where(np.isnan(times), -1, np.unique(times, return_inverse=True)[1])
    names = ["{}_time_rank"] if has_ranks else ["{}_time", "minigcn.{}_time"]
    parts = {"node": times[: len(node_time)], "edge": times[len(node_time) :]}
    return {name.format(table): part for name in names for table, part in parts.items()}


def _get_full_graph_degrees(graph: Graph, signature: InputSignature) -> dict[str, Array]:
    if graph.outside is None:
        return dict.fromkeys(["degrees", "weighted_degrees"], np.zeros(0, np.float32))
    if signature.both_directions or signature.time_filter:
        graph = preprocess_edges(graph, replace(signature, weight_unit=1.0, num_edge_features=0))
    assert graph.outside is not None
    weights = graph.get_adjacency("sum").csr.sum(axis=1) + graph.outside[:, 1]
    return {"degrees": graph.degrees[:, 0], "weighted_degrees": weights}


def _decode_columns(
    signature: InputSignature, graph: Graph, arrays: dict[str, Array], batch: Array | None
) -> dict[str, Any]:
    """Return column inputs that the file encodes to the features and types of `graph`."""
    schema, inputs = signature.input_schema, dict[str, Array]()
    first_nodes = slice(None) if batch is None else np.unique(batch, return_index=True)[1]
    for x, slices in (
        (graph.x, schema.get_feature_slices("graph", "node")),
        (graph.edge_attr, schema.get_feature_slices("edge")),
    ):
        for spec, columns in slices:
            assert x is not None
            block = x[:, columns][first_nodes] if spec.table == "graph" else x[:, columns]
            inputs |= spec.encoder.to_feed(spec.input_name, spec.encoder.inverse_transform(block))
    for spec in schema.specs:
        if spec.role in ("edge_type", "node_type") and spec.role in arrays:
            names = np.array([*spec.type_encoder.vocabulary, UNSEEN], object)
            inputs[spec.input_name] = names[arrays[spec.role]]
    return inputs


def _to_csr_inputs(x: Any) -> dict[str, Array]:
    csr = csr_array(x, dtype=np.float32)
    indptr, indices = csr.indptr.astype(np.int64), csr.indices.astype(np.int64)
    return {"x_indptr": indptr, "x_indices": indices, "x_values": csr.data}
