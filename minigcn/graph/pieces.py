"""Pieces: k-hop subgraphs on which a model gives the same outputs as on the full graph.

An induced subgraph would be wrong, since its boundary nodes lose neighbours, which changes their
degrees. A piece records those neighbours in its graph's `outside`, or adds padding nodes for them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from minigcn.graph.collection import stack_rows
from minigcn.graph.graph import EDGE_FIELDS, NODE_FIELDS, Graph
from minigcn.graph.node_selection import positions
from minigcn.graph.sampling import ReceptiveField
from minigcn.graph.signature import InputSignature
from minigcn.graph.times import has_dates
from minigcn.graph.validation import check_node_indices
from minigcn.kernels import Array


class Piece(NamedTuple):
    """graph: an ordinary Graph, which can be pickled.
    targets: the indices of the query nodes in `graph`.
    nodes: the full graph's index for each leading node of `graph`. Any further nodes are padding.
    """

    graph: Graph
    targets: Array
    nodes: Array


def extract_k_hop_subgraph(
    graph: Graph,
    nodes: Array,
    hops: int,
    prepare: Callable[[Graph], Graph],
    signature: InputSignature,
) -> Piece:
    """Return the subgraph induced by the nodes within `hops` edges of `nodes`.

    `prepare` applies the edge preprocessing of the model that has `signature`.
    """
    unique_nodes, targets = np.unique(nodes, return_inverse=True)
    full_graph = prepare(graph)
    field = ReceptiveField(full_graph, unique_nodes, hops)
    subset = field.nodes
    edges = np.sort(graph.get_cached("incidence", lambda: _build_incidence(graph))[subset].indices)
    edges = edges[field.to_local_indices(graph.edge_index[0, edges]) >= 0]
    if signature.time_filter and graph.edge_time is not None and _loses_all_times(graph, subset):
        edges = edges[np.isnan(graph.edge_time[edges])]  # in a snapshot, the others would count
    arrays = graph.take_nodes(subset) | graph.take_edges(edges)
    arrays["edge_index"] = field.to_local_indices(arrays["edge_index"])
    subgraph = graph.replace(**arrays | {"node_ids": _get_node_ids(graph, subset), "outside": None})
    removed = _compute_in_degrees(full_graph, subset) - _compute_in_degrees(
        prepare(subgraph), np.arange(len(subset))
    )
    outside = np.where(removed[:, :1] > 0, np.maximum(removed, 0) * [1, signature.weight_unit], 0)
    return Piece(subgraph.replace(outside=outside), positions(targets), subset)


def build_new_node_piece(
    graph: Graph, new: dict[str, Any], extract: Callable[[Array], Piece]
) -> Piece:
    """Return a piece for nodes that are not in `graph`, in time independent of its size.

    `new` maps Graph's argument names to their arrays. `extract` gives a piece for existing nodes.
    """
    old_count, edges = graph.num_nodes, np.asarray(new["edge_index"]).reshape(2, -1)
    sizes = [np.shape(new[name])[0] for name in ("x", "node_type") if new[name] is not None]
    new_count = sizes[0] if sizes else max(int(edges.max(initial=0)) + 1 - old_count, 1)
    edges = check_node_indices(edges, old_count + new_count, "edge_index")
    if not (is_new := edges >= old_count).any(axis=0).all():
        raise ValueError(
            f"Edge {is_new.any(axis=0).argmin()} joins two old nodes. The new nodes are numbered "
            f"from {old_count}, and each new edge needs one."
        )
    edge_fields = [name for name in EDGE_FIELDS if name in new]  # a node model reads no edge_label
    for name in ("x", "node_type", *edge_fields, *["node_time"] * (new["node_time"] is not None)):
        is_used = edges.size or name in NODE_FIELDS
        if is_used and (new[name] is None) != (getattr(graph, name) is None):
            raise ValueError(f"Pass {name} if and only if the graph has {name}.")

    old, endpoints, nodes = extract(edges[~is_new] if (~is_new).any() else np.zeros(1, np.int64))
    edges[is_new] += old.num_nodes - old_count
    edges[~is_new] = endpoints[: np.count_nonzero(~is_new)]
    arrays = {name: new[name] for name in edge_fields if new[name] is not None}
    node_arrays = {name: new[name] for name in ("x", "node_type", "node_time")}
    new_nodes = Graph(num_nodes=new_count, **node_arrays)  # validates them
    new_edges = Graph(None, edges, num_nodes=old.num_nodes + new_count, directed=True, **arrays)
    if old.node_time is not None and new_nodes.node_time is None:
        latest = _find_later_time(old.node_time, old.edge_time, new_edges.edge_time)
        new_nodes = new_nodes.replace(node_time=np.full(new_count, latest))
    if old.x is not None and new_nodes.x.shape[1] != old.x.shape[1]:
        raise ValueError(f"x has {new_nodes.x.shape[1]} columns; the graph has {old.x.shape[1]}.")
    joined = {name: stack_rows([getattr(old, name), getattr(new_edges, name)]) for name in arrays}
    piece = old.replace(
        node_ids=[*(old.node_ids or ()), *(f"new node {i}" for i in range(new_count))],
        outside=stack_rows([old.outside, np.zeros((new_count, 2))]),
        edge_index=np.hstack([old.edge_index, edges]),
        **{name: stack_rows([getattr(g, name) for g in (old, new_nodes)]) for name in node_arrays},
        **{name: getattr(old, name) for name in edge_fields} | joined,
        edge_label=None,
    )
    offsets = np.arange(new_count)
    return Piece(piece, positions(old.num_nodes + offsets), np.r_[nodes, old_count + offsets])


def pad_piece(piece: Piece, full_graph: Graph) -> Piece:
    """Replace `outside` with padding nodes, for runtimes that take only plain arrays.

    Their features are zero, and they are outside the targets' receptive field. Each reuses the id
    of a node that is not in the piece, since a featureless model accepts only known ids.
    """
    graph = piece.graph
    assert graph.outside is not None and graph.node_ids is not None
    counts = graph.outside[:, 0].astype(np.int64)
    padding = np.setdiff1d(np.arange(graph.num_nodes + counts.max()), piece.nodes)[: counts.max()]
    types = None if full_graph.node_type is None else full_graph.node_type[padding]
    targets = np.repeat(np.arange(graph.num_nodes), counts)
    sources = graph.num_nodes + np.arange(len(targets)) - (np.cumsum(counts) - counts)[targets]
    padding_edges = full_graph.take_edges(np.zeros(len(targets), np.int64))
    padding_edges["edge_weight"] = graph.outside[targets, 1] / counts[targets]
    padding_edges["edge_time"] = _build_missing_times(graph.edge_time, len(targets))
    zeros = None if graph.x is None else csr_array((len(padding), graph.x.shape[1]), dtype="f")
    padded_graph = graph.replace(
        x=stack_rows([graph.x, zeros if zeros is None or issparse(graph.x) else zeros.toarray()]),
        node_type=stack_rows([graph.node_type, types]),
        node_time=stack_rows(
            [graph.node_time, _build_missing_times(graph.node_time, len(padding))]
        ),
        node_ids=[*graph.node_ids, *_get_node_ids(full_graph, padding)],
        outside=None,
        edge_index=np.hstack([graph.edge_index, [sources, targets]]),
        **{name: stack_rows([getattr(graph, name), padding_edges[name]]) for name in EDGE_FIELDS},
    )
    return piece._replace(graph=padded_graph)


def _loses_all_times(graph: Graph, subset: Array) -> bool:
    times = graph.node_time
    return times is not None and bool(np.isnan(times[subset]).all() and not np.isnan(times).all())


def _find_later_time(node_time: Array, *edge_times: Array | None) -> Any:
    """Return a time after all that are given, for new nodes that have none."""
    parts = [np.zeros(1, node_time.dtype), node_time, *(t for t in edge_times if t is not None)]
    step = np.timedelta64(1, "us") if has_dates(node_time) else 1
    return np.fmax.reduce(stack_rows(parts)) + step


def _build_missing_times(times: Array | None, count: int) -> Array | None:
    return None if times is None else np.full(count, None, times.dtype)


def _get_node_ids(graph: Graph, nodes: Array) -> list[Any]:
    return [graph.node_ids[node] if graph.node_ids else node for node in nodes.tolist()]


def _build_incidence(graph: Graph) -> csr_array:
    """Return a matrix whose row i has a column for each edge with target i."""
    num_edges = graph.edge_index.shape[1]
    coords = graph.edge_index[1], np.arange(num_edges)
    return csr_array((np.ones(num_edges, bool), coords), (graph.num_nodes, num_edges))


def _compute_in_degrees(graph: Graph, nodes: Array) -> Array:
    """Return the in-degree and the weighted in-degree of `nodes`, without self loops."""
    counts = weights = graph.degrees[nodes, 0].astype(np.float64)
    if graph.weighted:
        weights = graph.get_adjacency("sum").csr[nodes].astype(np.float64).sum(axis=1)
        weights += 0 if graph.outside is None else graph.outside[nodes, 1]
    return np.column_stack([counts, weights])
