"""The time filter of columns/time_filter.py, in ONNX operators."""

from dataclasses import replace

import numpy as np

from minigcn.onnx.adjacency import CsrLayout, EdgeList
from minigcn.onnx.builder import Value


def keep_past_messages(
    edges: EdgeList, node_time: Value, edge_time: Value | None, time_filter: str
) -> EdgeList:
    """Return the directed edges whose sender and own time are not later than their receiver.

    The times are float64 with NaN for none, or int64 ranks with -1 for none.
    """
    g, has_ranks = node_time.g, node_time.dtype == np.int64
    limits = [-1, 2**31 - 1] if has_ranks else [-np.inf, np.inf]
    earliest, latest = (np.full(1, limit, node_time.dtype) for limit in limits)
    is_missing = node_time < 0 if has_ranks else g.IsNaN(node_time)
    fill = latest if time_filter == "graphs" else g.Where(g.all(is_missing), latest, earliest)
    node_time = g.Where(is_missing, fill, node_time)

    rows = g.arange(size := edges.source.length())
    source, target = edges.source, edges.target
    if not edges.directed:
        source, target = g.concat(source, target), g.concat(target, source)
        rows = g.concat(rows, rows)
    received = node_time[target]
    is_past = node_time[source] <= received
    if edge_time:  # a comparison with NaN is false
        is_past = is_past & g.Not(edge_time[rows] > received)
    kept = g.Compress(g.arange(rows.length()), is_past, axis=0)
    rows = rows[kept]
    messages = replace(
        edges,
        source=source[kept],
        target=target[kept],
        directed=True,
        weights=edges.weights and edges.weights[rows],
        features=edges.features and edges.features[rows],
        types=edges.types and edges.types[rows],
    )
    if edges.directed or not messages.weights:
        return messages
    pairs, weights = CsrLayout(messages), messages.weights.astype(g.sum_dtype)
    forward, reverse = (
        pairs.sum_weights(weights * is_listed.astype(g.sum_dtype))[0]
        for is_listed in (kept < size, kept >= size)
    )
    factors = g.Max(forward, reverse) / (forward + reverse).replace_zeros()
    return replace(messages, weights=weights * factors[pairs.slots[0]])
