"""Assigning the nodes of a bipartite ("two-sided") graph to its sources and its targets."""

from typing import Any

import numpy as np

from minigcn.columns.parsing import find_ids
from minigcn.errors import InputError, Option
from minigcn.graph import Graph
from minigcn.graph.pairs import get_unique_edges
from minigcn.graph.signature import decode_schema
from minigcn.graph.types import BIPARTITE_TYPES, encode_types, get_type_names
from minigcn.kernels import Array


def get_typed_targets(graph: Graph) -> Array | None:
    """A mask of the targets, if `node_type` holds the sides, as it does from two-sided tables."""
    types = graph.node_type
    if types is None or types.dtype != object or not set(types.tolist()) <= set(BIPARTITE_TYPES):
        return None
    return np.asarray(types == BIPARTITE_TYPES[1])


def infer_is_bipartite(graph: Graph) -> bool:
    """Whether no node is at both ends, and some source still lacks an edge to some target."""
    if get_typed_targets(graph) is not None:
        return True
    if graph.encoding and decode_schema(graph.encoding).is_one_sided:
        return False
    is_source, is_target = _find_endpoints(graph)
    is_incomplete = is_source.sum() * is_target.sum() > get_unique_edges(graph).shape[1]
    return bool(is_incomplete and not (is_source & is_target).any())


def find_sides(graph: Graph, known: list[str]) -> Array:
    """Each node's side: -1 for a source, 1 for a target, and 0 if it is unknown.

    An isolated node is a target if its id is in `known`, or else on the side of its node type.
    """
    if (is_target := get_typed_targets(graph)) is not None:
        if (is_invalid := np.equal(*is_target[graph.edge_index])).any():
            source, target = graph.edge_index[:, is_invalid.argmax()]
            edge = f"{_get_node_id(graph, source)!r}→{_get_node_id(graph, target)!r}"
            raise ValueError(f"The edge {edge} stays on one side. Remove it.")
        return np.where(is_target, np.int8(1), np.int8(-1))
    is_source, is_target = _find_endpoints(graph)
    if (is_both := is_source & is_target).any():
        raise InputError(
            t"The model is two-sided, and node {_get_node_id(graph, is_both.argmax())!r} is both "
            t"a source and a target. List each edge once, from its source. If the two sides share "
            t"ids, read them with {Option('two_sided', True)}. If they are one kind of node, fit "
            t"with {Option('two_sided', False)}."
        )
    sides = is_target.astype(np.int8) - is_source
    if len(isolated := np.flatnonzero(sides == 0)):
        if (types := graph.node_type) is not None:
            codes = encode_types(types, get_type_names(types, "node_type"))
            has_targets = np.isin(codes[isolated], codes[is_target]).astype(np.int8)
            sides[isolated] = has_targets - np.isin(codes[isolated], codes[is_source])
        ids = [str(_get_node_id(graph, node)) for node in isolated]
        sides[isolated[np.equal(find_ids(dict.fromkeys(known, 0), ids), 0)]] = 1
    return np.asarray(sides)


def _find_endpoints(graph: Graph) -> Array:
    is_end = np.zeros((2, graph.num_nodes), bool)
    is_end[[[0], [1]], graph.edge_index] = True
    return is_end


def _get_node_id(graph: Graph, node: Any) -> Any:
    return graph.node_ids[node] if graph.node_ids else int(node)
