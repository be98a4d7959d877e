"""The columns of edges and nodes as matrices, and the choice of those that are aggregated."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack, issparse

from minigcn.graph import Graph
from minigcn.graph.signature import InputSignature
from minigcn.graph.types import encode_types
from minigcn.history.durations import SECONDS_BY_UNIT
from minigcn.history.events import renumber_nodes
from minigcn.kernels import Array

MAX_DENSE_WIDTH = 256  # of a node's sparse features, which are copied to each of its pairs
PERIODS = {"time of day": SECONDS_BY_UNIT["d"], "time of week": SECONDS_BY_UNIT["w"]}
MIN_STEPS_PER_PERIOD = 4


def to_dense(matrix: Any) -> Array:
    return np.asarray(matrix.toarray() if issparse(matrix) else matrix)


def build_edge_matrix(graph: Graph, signature: InputSignature) -> Array:
    """Return each edge's features, weight and one-hot type, if the signature has them."""
    parts: list[Any] = [np.empty((graph.edge_index.shape[1], 0), np.float32)]
    if signature.num_edge_features:
        parts.append(graph.edge_attr)
    if signature.weighted:
        parts.append(graph.edge_weight)
    if graph.edge_type is not None and (names := signature.edge_types):
        parts.append(encode_types(graph.edge_type, names)[:, None] == np.arange(len(names)))
    return np.column_stack(parts)


def build_node_matrix(graph: Graph, signature: InputSignature, nodes: Any = slice(None)) -> Any:
    """Return the features and the one-hot type of each of `nodes`, dense or sparse."""
    parts: list[Any] = [np.empty((graph.num_nodes, 0), np.float32)[nodes]]
    if graph.x is not None:
        parts.append(graph.x[nodes])
    if graph.node_type is not None and (names := signature.node_types):
        parts.append(encode_types(graph.node_type[nodes], names)[:, None] == np.arange(len(names)))
    matrix = stack_columns(parts)
    return matrix if matrix.shape[1] > MAX_DENSE_WIDTH else to_dense(matrix)


def list_feature_names(signature: InputSignature) -> tuple[list[str], list[str]]:
    """Return the column names of `build_edge_matrix`, and those of `build_node_matrix`."""
    specs = signature.schema.get_features("edge")
    edge_names = [name for spec in specs for name in spec.encoder.get_feature_names()]
    edge_names = edge_names or [f"edge feature {i}" for i in range(signature.num_edge_features)]
    edge_names += ["weight"] * signature.weighted + [f"type={t}" for t in signature.edge_types]
    default_names = (f"feature {i}" for i in range(signature.num_features or 0))
    node_names = list(signature.feature_names or default_names)
    return edge_names, node_names + [f"type={name}" for name in signature.node_types]


def get_periods(time_step: float) -> dict[str, int]:
    """Return the calendar periods that times of that resolution can resolve."""
    return {name: p for name, p in PERIODS.items() if p > MIN_STEPS_PER_PERIOD * time_step}


def build_own_columns(
    pairs: Graph, signature: InputSignature, times: Array, periods: dict[str, int]
) -> Any:
    """Return the columns of each pair, its source and its target, and its phase in each period."""
    nodes, ends = renumber_nodes(pairs.edge_index, pairs.num_nodes)
    node_matrix = build_node_matrix(pairs, signature, nodes)
    angles = [2 * np.pi * (times % period) / period for period in periods.values()]
    phases = [
        np.column_stack([np.sin(angle), np.cos(angle)]).astype(np.float32) for angle in angles
    ]
    parts = [build_edge_matrix(pairs, signature), *(node_matrix[end] for end in ends), *phases]
    return stack_columns(parts)


def stack_columns(parts: list[Any]) -> Any:
    """The result is float64 if a part is, since that has a large offset."""
    if any(map(issparse, parts)):
        return hstack(list(map(csr_array, parts)), "csr")
    return np.hstack(parts)


def take_columns(matrix: Any, indices: list[int]) -> Any:
    """Indexing a dense matrix would transpose its memory layout, which takes far longer."""
    return matrix[:, indices] if issparse(matrix) else matrix.take(indices, axis=1)


def select_correlated(matrices: list[Any], y: Array, count: int) -> list[int]:
    """Return the `count` columns with the highest correlation to a standardized column of `y`."""
    scores = np.zeros(matrices[0].shape[1])
    for matrix in matrices:
        matrix = matrix.astype(np.float64)
        matrix = matrix if issparse(matrix) else matrix - matrix[:1]  # removes any large offset
        variances = (matrix * matrix).mean(axis=0) - matrix.mean(axis=0) ** 2
        covariances = np.abs(matrix.T @ (y - y.mean(axis=0))).max(axis=1)
        scores = np.maximum(
            scores, covariances / np.sqrt(np.where(variances > 0, variances, np.inf))
        )
    return sorted(np.argsort(-scores, kind="stable")[:count].tolist())


def find_varying(matrix: Any) -> list[int]:
    return np.flatnonzero(to_dense(matrix.max(axis=0)) > to_dense(matrix.min(axis=0))).tolist()
