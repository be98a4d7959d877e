"""Scoring edges, nodes and columns by removing them, one at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from minigcn.explain.columns import FeatureColumn
from minigcn.explain.result import ColumnAttribution
from minigcn.graph import Graph
from minigcn.graph.collection import induce_subgraph
from minigcn.graph.pairs import encode_pairs, filter_edges
from minigcn.kernels import Array
from minigcn.ops import densify

TOP_COUNT, BOTTOM_COUNT = 10, 3  # how many at each end of a ranking are measured
MAX_ABLATION_COUNT = 60  # of edges, and again of columns

DropFunction = Callable[[Graph], float]  # how far the output falls on a changed graph


def score_edges(
    compute_drop: DropFunction, graph: Graph, edges: Array, estimates: Array
) -> list[tuple[int, float]]:
    edge_keys, keys = encode_pairs(graph.edge_index, graph), encode_pairs(edges, graph)

    def ablate(edge: int) -> float:
        return compute_drop(filter_edges(graph, edge_keys != keys[edge]))

    return _rank_by_ablation(estimates, ablate, len(estimates) <= TOP_COUNT + BOTTOM_COUNT)


def score_nodes(
    compute_drop: DropFunction, graph: Graph, edges: Array, estimates: Array
) -> list[tuple[int, float]]:
    """A node is removed with its edges, so its estimate is the sum of their `estimates`."""
    all_nodes = np.arange(graph.num_nodes)
    if graph.num_nodes == 1:
        return []
    totals = np.bincount(edges.ravel(), np.tile(estimates, 2), graph.num_nodes)

    def ablate(node: int) -> float:
        return compute_drop(induce_subgraph(graph, np.delete(all_nodes, node)))

    return _rank_by_ablation(totals, ablate, measure_all=graph.num_nodes <= MAX_ABLATION_COUNT)


def score_columns(
    compute_drop: DropFunction,
    graph: Graph,
    node: int | None,
    columns: list[FeatureColumn],
    baseline: Array,
    estimates: Array,
) -> tuple[list[tuple[str, float]], list[ColumnAttribution]]:
    """Each column's score over all nodes, and for the top and bottom ones `node`'s own part."""

    def ablate(index: int, rows: Any = slice(None)) -> float:
        return compute_drop(graph.replace(x=columns[index].ablate(graph.x, baseline, rows)))

    totals = np.add.reduceat(estimates, [column.features.start for column in columns])
    ranking = _rank_by_ablation(totals, ablate, measure_all=len(columns) <= MAX_ABLATION_COUNT)
    named_scores = [(columns[index].name, score) for index, score in ranking]
    if node is None:
        return named_scores, []
    row, attributions = densify(graph.x[[node]]).data[0], []
    for index, score in ranking[:TOP_COUNT] + ranking[TOP_COUNT:][-BOTTOM_COUNT:]:
        column, own = columns[index], ablate(index, [node])
        attributions.append(
            ColumnAttribution(column.name, column.decode_value(row), own, score - own)
        )
    return named_scores, attributions


def _rank_by_ablation(
    estimates: Array, measure: Callable[[int], float], measure_all: bool
) -> list[tuple[int, float]]:
    """The indices and the nonzero scores, in descending order.

    An estimate at either end is replaced by a measurement, until both ends are measured.
    """
    scores, is_measured = estimates.astype(np.float64), np.zeros(len(estimates), bool)
    for _ in range(len(scores) if measure_all else MAX_ABLATION_COUNT):
        ends = order = np.argsort(-scores, kind="stable")
        if not measure_all:
            ends = np.r_[order[:3], order[::-1][:BOTTOM_COUNT], order[3:TOP_COUNT]]
        if is_measured[ends].all():
            break
        index = ends[is_measured[ends].argmin()]
        scores[index], is_measured[index] = measure(int(index)), True
    order = np.argsort(-scores, kind="stable")
    return [(int(index), float(scores[index])) for index in order if scores[index]]
