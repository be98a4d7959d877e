"""An estimate of each edge's and each feature's attribution: gradient × input.

It takes one backward pass for all of them, but can be far off, even in its sign. So it only selects
the candidates for ablation.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array

from minigcn import ops
from minigcn.autograd import Tensor, history, set_recording
from minigcn.graph import Graph
from minigcn.graph.pairs import get_unique_edges
from minigcn.kernels import Array
from minigcn.kernels.dense import dot_row_pairs
from minigcn.kernels.entries import dot_by_head
from minigcn.ops.edges import typed_sum
from minigcn.planning.steps import get_inputs, is_output_of


def compute_attributions(
    network: Callable[[Tensor, Graph], Tensor], x: Tensor, graph: Graph, row: int, gradient: Array
) -> tuple[coo_array, Array]:
    """The attributions of `gradient · logits[row]`: to the edges, and to the columns of `x`.

    Entry (i, j) of the first is for the messages from j to i.
    """
    with set_recording(True):
        logits = network(x, graph)
        # Sparse features that are only multiplied by weights need no dense gradient: see below.
        if not x.is_sparse or not all(
            is_output_of(t, ops.matmul) and t.requires_grad and get_inputs(t)[0] is x
            for t in history(logits)
            if x in set(get_inputs(t))
        ):
            x = Tensor(ops.densify(x).data, requires_grad=True)
            logits = network(x, graph)
    seed = np.zeros(logits.shape)
    seed[row] = gradient
    entries = graph.adjacency.csr.tocoo()
    edge_scores, feature_scores = np.zeros(entries.nnz), np.zeros(x.shape[1])
    for y, dy in logits.backward_steps(seed):
        assert y.step
        left, right = y.step.inputs[0], y.step.inputs[-1]
        if graph.find_kind(left.data):
            edge_scores += left.data.values * _compute_entry_gradients(y, dy, *entries.coords)
        elif left is x and x.is_sparse:
            # Y = X W, so the sum of X ⊙ dL/dX down a column is that of W ⊙ XᵀdY along a row
            feature_scores += ((x.data.T @ dy) * right.data).sum(axis=1)
    if x.grad is not None:
        feature_scores += (x.data * x.grad).sum(axis=0)
    return coo_array((edge_scores, entries.coords), entries.shape), feature_scores


def _compute_entry_gradients(y: Tensor, dy: Array, rows: Array, columns: Array) -> Any:
    """dL/dAᵢⱼ for a step that sums messages: dYᵢ · the message from j."""
    _, *operands = (source.data for source in get_inputs(y))
    if is_output_of(y, ops.propagate, ops.matmul):
        return dot_row_pairs(dy, rows, operands[0], columns)
    if is_output_of(y, ops.weighted_sum):
        weights, h = operands
        return (weights * dot_by_head(get_inputs(y)[0].data, dy, h, weights.shape[1])).sum(axis=1)
    if is_output_of(y, typed_sum):
        (type_weights, h, w), scores = operands, np.zeros(len(rows))
        entries = type_weights.csr.tocoo()
        for edge_type in np.unique(entries.col):
            is_of_type = entries.col == edge_type
            indices = entries.row[is_of_type]
            products = dot_row_pairs(dy, rows[indices], h @ w[edge_type], columns[indices])
            scores[indices] += entries.data[is_of_type] * products
        return scores
    if is_output_of(y, ops.aggregate):
        assert y.step
        scores = (dy[rows] * operands[0]).reshape(len(rows), -1).sum(axis=1)
        return scores if y.step.options["how"] == "sum" else scores / np.bincount(rows)[rows]
    return 0


def sum_by_edge(
    scores: coo_array, graph: Graph, node: int | None, both_directions: bool
) -> tuple[Array, Array]:
    """The edges that have a nonzero score or lead to `node`, and their scores.

    An undirected edge gets the sum of both directions, and is listed in the stronger one.
    """
    outgoing = csr_array(scores.T)
    if both_directions:  # one edge of `graph` sends both ways
        edges = get_unique_edges(graph)
        totals = (outgoing + outgoing.T)[tuple(edges)] if edges.size else np.zeros(0)
        keep = (totals != 0) | (edges == node).any(axis=0) | (node is None)
        return edges[:, keep], totals[keep]
    target, source = scores.coords
    forward, backward = scores.data, outgoing[target, source] * (not graph.directed)
    margin = np.abs(forward) - np.abs(backward)
    wins_tie = (source != node) & ((target == node) | (source > target))
    is_listed = (margin > 0) | ((margin == 0) & wins_tie)
    keep = (source != target) & (is_listed | graph.directed)
    keep &= (forward + backward != 0) | (target == node) | (node is None)  # it changes a degree
    return np.array([source[keep], target[keep]]), (forward + backward)[keep]
