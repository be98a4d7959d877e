"""Edge preprocessing for a fitted model: weight scaling, type codes, reverse edges and times."""

from collections.abc import Callable
from typing import Any

import numpy as np

from minigcn.columns.time_filter import find_past_messages, merge_listed_directions, to_node_seconds
from minigcn.graph.graph import Graph
from minigcn.graph.signature import InputSignature
from minigcn.graph.types import encode_types
from minigcn.graph.validation import FLOAT32_MAX
from minigcn.kernels import Array

Scale = Callable[[Array], Array]


def preprocess_edges(graph: Graph, signature: InputSignature, scale: Scale | None = None) -> Graph:
    """Return `graph` with preprocessed edges. The last result is cached, for serving."""
    has_attributes = graph.edge_attr is not None or graph.edge_type is not None
    changes_directions = signature.both_directions or signature.time_filter
    if not (has_attributes or changes_directions or signature.weight_unit != 1):
        return graph
    cache: list[Any] = graph.get_cached("prepared", lambda: [(None, None, None)])
    cached_key, cached_times, edges = cache[0]
    key, times = (signature.edge_cache_key, scale), graph.node_time  # which the cache ignores
    if cached_key != key or (signature.time_filter and cached_times is not times):
        edges = _transform_edges(graph, signature, scale)
        cache[0] = key, times, edges
    return graph.with_edges_of(edges)


def _transform_edges(graph: Graph, signature: InputSignature, scale: Scale | None) -> Graph:
    edge_index, weights, outside = graph.edge_index, graph.edge_weight, graph.outside
    features = types = None
    times = graph.edge_time
    if weights is not None and (unit := signature.weight_unit) != 1:
        weights = np.minimum(weights / np.float64(unit), FLOAT32_MAX)
        outside = None if outside is None else outside / [1, unit]
    if signature.num_edge_features and graph.edge_attr is not None:
        features = scale(graph.edge_attr) if scale else graph.edge_attr
    if signature.edge_types and graph.edge_type is not None:
        types = encode_types(graph.edge_type, signature.edge_types)
    if signature.both_directions:
        # Add reverse edges with separate types and feature columns, and so separate parameters.
        types = np.zeros(edge_index.shape[1], np.int64) if types is None else types
        types = np.r_[types, np.where(types < 0, -1, types + (len(signature.edge_types) or 1))]
        edge_index = np.hstack([edge_index, edge_index[::-1]])
        weights = None if weights is None else np.tile(weights, 2)
        times = None if times is None else np.tile(times, 2)
        features = None if features is None else np.kron(np.eye(2, dtype=np.float32), features)
    if signature.time_filter and graph.node_time is not None:
        seconds = to_node_seconds(graph.node_time, signature.time_filter)
        rows = np.arange(edge_count := edge_index.shape[1])
        if not graph.directed:
            rows, edge_index = np.tile(rows, 2), np.hstack([edge_index, edge_index[::-1]])
        times = None if times is None else times[rows]
        kept = np.flatnonzero(find_past_messages(edge_index, seconds, times))
        edge_index, rows, times = edge_index[:, kept], rows[kept], None
        weights, features, types = (a if a is None else a[rows] for a in (weights, features, types))
        if weights is not None and not graph.directed:
            weights = merge_listed_directions(edge_index, weights, kept >= edge_count)
    return graph.replace(
        directed=graph.directed or bool(signature.time_filter),
        x=None,
        node_type=None,
        edge_index=edge_index,
        edge_weight=weights,
        edge_attr=features,
        edge_type=types,
        edge_time=times,
        edge_label=None,
        outside=outside,
    )
