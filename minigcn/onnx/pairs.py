"""Orienting the input `pairs` of a link model, and masking those that cannot be edges."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from minigcn.kernels import Array
from minigcn.onnx.builder import Value

if TYPE_CHECKING:
    from minigcn.onnx.inputs import Inputs

MASKED_OUTPUTS = {"logits": -100.0, "probabilities": 0.0}


@dataclass(frozen=True)
class PairRules:
    """A side is -1 for a source, 1 for a target and 0 if unknown. An unknown type is -1.

    The per-node arrays are for the nodes of a built-in graph, or those with learned vectors.

    type_sides: the side of each node type. It overrides the two other sources of sides.
    has_edge_sides: whether each edge starts at a source. That overrides `node_sides`.
    is_allowed: for each two node types, whether they can be joined. The last type is unknown.
    feature_weights: those of the input `pair_features`, whose product is added to the logits.
    """

    node_types: Array | None = None
    is_allowed: Array | None = None
    type_sides: Array | None = None
    has_edge_sides: bool = False
    node_sides: Array | None = None
    feature_weights: Array | None = None


def resolve_pairs(inputs: Inputs, rules: PairRules) -> tuple[Value, Value]:
    """Return the pairs with their sources first, and a mask of those that can be edges."""
    g, pairs = inputs.g, inputs.indices["pairs"]

    def look_up(table: Array, indices: Value, default: int) -> Value:
        return g.constant(np.r_[default, table].astype(np.int64))[indices + 1]

    def get_node_values(table: Array | None, default: int) -> Value:
        """The values at both ends of each pair."""
        if table is None or not (inputs.node_index or isinstance(inputs.nodes, int)):
            return pairs * 0 + default
        return look_up(table, inputs.node_index[pairs] if inputs.node_index else pairs, default)

    types = inputs.node_types[pairs] if inputs.node_types else get_node_values(rules.node_types, -1)
    sides = get_node_values(rules.node_sides, 0)
    if rules.has_edge_sides and (edges := inputs.edges):
        ones = g.full(np.float32(1), edges.source.length())
        is_source, is_target = (
            (g.scatter_add(ones, end, inputs.count)[pairs] > 0).astype(np.int64)
            for end in (edges.source, edges.target)
        )
        sides = g.Where(is_source + is_target > 0, is_target - is_source, sides)
    if rules.type_sides is not None:
        sides = g.Where(types < 0, sides, look_up(rules.type_sides, types, 0))
    is_reversed = (sides[0] > sides[1]).astype(np.int64)

    def orient(ends: Value) -> Value:
        return ends + (ends[g.constant([1, 0])] - ends) * is_reversed

    is_possible = sides[0] * sides[1] <= 0
    if rules.is_allowed is not None:
        types, table = orient(types) + 1, np.roll(rules.is_allowed, 1, (0, 1))
        is_allowed = g.constant(table.ravel().astype(np.float32))[types[0] * len(table) + types[1]]
        is_possible &= is_allowed > 0
    return orient(pairs), is_possible


def declare_pair_features(inputs: Inputs, weights: Array) -> Value:
    """Return the term that the input `pair_features` adds to the logits."""
    g = inputs.g
    features = g.input("pair_features", np.float32, ["pairs", len(weights)])
    is_aligned = g.Equal(features.length(), inputs.indices["pairs"].length(1))
    inputs.require(is_aligned, "pair_features needs a row for each pair")
    inputs.require_finite(features, "pair_features")
    inputs.indices["pairs"] = g.Min(inputs.indices["pairs"], inputs.count)  # depends on the checks
    return g.ReduceSum(features * weights, [1], keepdims=0)


def match_resolved_outputs(name: str, expected: Array, actual: Array) -> Array:
    """For checking a file on random pairs, whose second half is the reverse of the first.

    The file may reverse or mask any of them, so return the nearest of those three values.
    """
    if name not in MASKED_OUTPUTS or expected.shape != actual.shape:
        return expected
    options = [expected, np.roll(expected, len(expected) // 2), expected * 0 + MASKED_OUTPUTS[name]]
    return np.asarray(np.choose(np.abs(np.subtract(options, actual)).argmin(axis=0), options))
