"""Batching: the disjoint union of graphs, its inverse, and induced subgraphs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

from minigcn.graph.graph import EDGE_FIELDS, NODE_FIELDS, Graph
from minigcn.graph.signature import InputSignature, check_is_graph
from minigcn.graph.times import check_comparable_times
from minigcn.kernels import Array


def join(graphs: Sequence[Graph]) -> tuple[Graph, Array]:
    """Return the disjoint union of `graphs`, and the batch vector: each node's graph index."""
    if isinstance(graphs, Graph) or len(graphs) == 0:
        raise ValueError(
            "This takes a list of one or more graphs. To predict for each node of one graph, "
            "use NodeClassifier or NodeRegressor."
        )
    first = graphs[0]
    check_is_graph(first)
    signature, missing_fields = (
        InputSignature.from_graph(first, use_node_ids=False),
        _get_missing_fields(first),
    )
    for index, graph in enumerate(graphs):
        check_is_graph(graph)
        try:
            signature.check(graph)
            if _get_missing_fields(graph) != missing_fields:
                raise ValueError
        except ValueError:
            raise ValueError(
                f"Graph {index} is {graph}, unlike graph 0, {first}. Use the same options."
            ) from None
    if first.node_time is not None or first.edge_time is not None:
        for name in ("node_time", "edge_time"):
            times = {f"{name} of graph {i}": getattr(g, name) for i, g in enumerate(graphs)}
            check_comparable_times(**times)
    sizes = np.array([graph.num_nodes for graph in graphs])
    edges = np.hstack([graph.edge_index for graph in graphs])
    edges += np.repeat(np.cumsum(sizes) - sizes, [graph.edge_index.shape[1] for graph in graphs])
    arrays = {
        name: stack_rows([getattr(g, name) for g in graphs]) for name in EDGE_FIELDS + NODE_FIELDS
    }
    union = first.replace(edge_index=edges, num_nodes=int(sizes.sum()), node_ids=None, **arrays)
    return union, np.repeat(np.arange(len(graphs)), sizes)


def unbatch(
    union: Graph, batch: Array, get_ids: Callable[[int], list[Any]] | None = None
) -> list[Graph]:
    """Split `union` by the graph indices in `batch`. No edge may connect two graphs."""
    num_graphs = batch.max() + 1
    node_groups = _group_indices(batch, num_graphs)
    edge_groups = _group_indices(batch[union.edge_index[0]], num_graphs)
    local_index = np.empty(union.num_nodes, np.int64)
    graphs = []
    for index, (nodes, edges) in enumerate(zip(node_groups, edge_groups, strict=True)):
        local_index[nodes] = np.arange(len(nodes))
        ids = union.node_ids and [union.node_ids[node] for node in nodes]
        ids = get_ids(index) if get_ids else ids
        changes = {"edge_index": local_index[union.edge_index[:, edges]], "node_ids": ids}
        graphs.append(union.replace(**union.take_nodes(nodes) | union.take_edges(edges) | changes))
    return graphs


def induce_subgraph(graph: Graph, nodes: Array) -> Graph:
    """Return the subgraph induced by the distinct `nodes`, in their order."""
    local_index = np.full(graph.num_nodes, -1)
    local_index[nodes] = np.arange(len(nodes))
    edges = local_index[graph.edge_index]
    edge_mask = (edges >= 0).all(axis=0)
    arrays = graph.take_nodes(nodes) | graph.take_edges(edge_mask)
    return graph.replace(**arrays | {"edge_index": edges[:, edge_mask]})


def _get_missing_fields(graph: Graph) -> tuple[bool, ...]:
    fields = graph.edge_attr, graph.edge_type, graph.node_type, graph.edge_time, graph.node_time
    return tuple(field is None for field in fields)


def stack_rows(parts: list[Any]) -> Any:
    """Stack dense or sparse arrays vertically. Return None if the first is None."""
    if parts[0] is None:
        return None
    if any(map(issparse, parts)):
        return vstack(list(map(csr_array, parts)), "csr")
    return np.concatenate([part for part in parts if len(part)] or parts[:1])  # [] has any dtype


def _group_indices(groups: Array, group_count: int) -> list[Array]:
    ends = np.cumsum(np.bincount(groups, minlength=group_count))
    return np.split(np.argsort(groups, kind="stable"), ends[:-1])
