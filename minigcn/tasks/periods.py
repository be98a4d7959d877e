"""What a fit on nodes or graphs may see, where they have times."""

from collections.abc import Callable

import numpy as np

from minigcn.columns.time_filter import find_past_messages, to_node_seconds, to_seconds
from minigcn.graph import Graph
from minigcn.graph.collection import induce_subgraph
from minigcn.graph.pairs import filter_edges
from minigcn.graph.times import split_by_time
from minigcn.kernels import Array


def get_example_times(
    graph: Graph, batch: Array | None, rows: Array, describe: Callable[[int], str]
) -> Array | None:
    """Return the seconds of the labelled `rows`. A graph's time is that of its latest node."""
    if graph.node_time is None or np.isnan(graph.node_time).all():
        return None
    times = to_seconds(graph.node_time)
    if batch is not None:
        times = np.maximum.reduceat(times, np.flatnonzero(np.diff(batch, prepend=-1)))
    if (is_missing := np.isinf(times[rows])).any():
        raise ValueError(
            f"node_time is missing for {describe(int(rows[is_missing.argmax()]))}, which has a "
            "label. Give it a time, or remove its label."
        )
    return np.asarray(times[rows])


def hold_out_latest(rows: Array, times: Array, fraction: float) -> tuple[Array, Array | None]:
    """Return the earlier `rows` and the latest `fraction`, or None if no time can divide them."""
    if not (fraction and np.ptp(times)):
        return rows, None
    is_latest = split_by_time(times, (1 - fraction, fraction)) > 0
    return rows[~is_latest], rows[is_latest]


def find_nodes_until(graph: Graph, end: float) -> Array:
    assert graph.node_time is not None
    return to_seconds(graph.node_time) <= end


def remove_later_edges(graph: Graph, end: float) -> Graph:
    """Return `graph` without the edges that are later than `end`, or that have such a node."""
    is_known = find_nodes_until(graph, end)[graph.edge_index].all(axis=0)
    if graph.edge_time is not None:
        is_known &= to_seconds(graph.edge_time) <= end
    return graph if is_known.all() else filter_edges(graph, is_known)


def take_period(graph: Graph, end: float) -> Graph:
    """Return the nodes and edges until `end`. A node with no id gets its old index as one."""
    graph, nodes = remove_later_edges(graph, end), np.flatnonzero(find_nodes_until(graph, end))
    if len(nodes) == graph.num_nodes:
        return graph
    ids = graph.node_ids or range(graph.num_nodes)
    return induce_subgraph(graph, nodes).replace(node_ids=[ids[node] for node in nodes.tolist()])


def describe_time_filter(graph: Graph, time_filter: str, both_directions: bool) -> str:
    assert graph.node_time is not None
    seconds, edges = to_node_seconds(graph.node_time, time_filter), graph.edge_index
    is_used = find_past_messages(edges, seconds, graph.edge_time)
    suffix = ""
    if both_directions or not graph.directed:
        is_reversed = find_past_messages(edges[::-1], seconds, graph.edge_time)
        suffix = f", and {np.count_nonzero(is_used ^ is_reversed):,} others send only one way"
        is_used |= is_reversed
    counts = f"{np.count_nonzero(~is_used):,} of {len(is_used):,}"
    return f"A prediction uses only its past. That removes {counts} edges{suffix}."
