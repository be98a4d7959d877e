"""Message passing: gathering node rows onto edges, normalizing them, and aggregating them.

A per-edge tensor has a row for each entry (i, j) of Â, including self loops: j is the sender and i
the receiver. `adj` is a `Graph`, where every entry has weight 1, or one of its matrices from
`normalization`, where an entry is weighted by its value.
"""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from minigcn.autograd import Tensor, record
from minigcn.graph import Graph
from minigcn.graph.entry_tables import TableKind, get_entry_table
from minigcn.kernels import Array, entries, map_rows
from minigcn.kernels.entries import (
    gather_parallel,
    max_by_row,
    scale_entries,
    sum_by_column,
    sum_by_row,
)
from minigcn.kernels.relational import get_relation_product, memoize_last_call
from minigcn.ops.declaration import primitive
from minigcn.ops.operands import densify, normalization

__all__ = [
    "aggregate",
    "edge_features",
    "edge_softmax",
    "edge_types",
    "propagate_by_type",
    "receivers",
    "senders",
    "weighted_sum",
]


@primitive(row_wise=False, saves="nothing")
def senders(adj: Any, h: Any) -> Tensor:
    """Y[i, j] = H[j]. A node's gradient is the sum over its outgoing edges."""
    adj, h = _get_adjacency(adj), densify(h)
    a = adj.data
    _check_row_count(h, a.shape[1], "senders", "node")
    y = gather_parallel(h.data, a.entry_columns)
    return record("senders", y, (adj, None), (h, lambda dy: sum_by_column(a, dy)))


@primitive(row_wise=False, saves="nothing")
def receivers(adj: Any, h: Any) -> Tensor:
    """Y[i, j] = H[i]."""
    adj, h = _get_adjacency(adj), densify(h)
    a = adj.data
    _check_row_count(h, a.shape[0], "receivers", "node")
    y = gather_parallel(h.data, a.entry_rows)
    return record("receivers", y, (adj, None), (h, lambda dy: sum_by_row(a, dy)))


@primitive(row_wise=False, saves="output")
def edge_softmax(adj: Any, scores: Any) -> Tensor:
    """Y[i, j] = exp S[i, j] / Σₖ exp S[i, k], over the edges into i, separately for each column."""
    adj, scores = _get_adjacency(adj), densify(scores)
    a, s = adj.data, scores.data
    _check_row_count(scores, len(a.values), "edge_softmax", "edge")
    if not -40 < s.min(initial=0) <= s.max(initial=0) < 40:  # exp could overflow or underflow
        s = s - gather_parallel(max_by_row(a, s), a.entry_rows)
    y = map_rows(np.exp, s)
    y /= gather_parallel(sum_by_row(a, y, weighted=True), a.entry_rows)

    def gradient(dy: Array) -> Any:  # as for any softmax: dS = Y ⊙ dY − Y Σ (Y ⊙ dY)
        terms = map_rows(np.multiply, dy, y)
        totals = scale_entries(a, gather_parallel(sum_by_row(a, terms), a.entry_rows))
        return map_rows(lambda terms, totals, y: terms - y * totals, terms, totals, y, out=terms)

    return record("edge_softmax", y, (adj, None), (scores, gradient))


@primitive(row_wise=False, saves="nothing")
def aggregate(adj: Any, messages: Any, how: str = "sum") -> Tensor:
    """Y[i] = the "sum", "mean" or "max" of M[i, j] over the edges into i."""
    adj, messages = _get_adjacency(adj), densify(messages)
    a, m = adj.data, messages.data
    _check_row_count(messages, len(a.values), "aggregate", "edge")
    if how not in ("sum", "mean", "max"):
        raise ValueError(f"how is {how!r}, but must be 'sum', 'mean' or 'max'.")

    if how == "max":  # tied maxima split the gradient equally
        y = max_by_row(a, m)
        is_max = m == gather_parallel(y, a.entry_rows)

        def gradient(dy: Array) -> Any:
            tie_counts = sum_by_row(a, is_max.astype(dy.dtype))
            return is_max * gather_parallel(dy / np.maximum(tie_counts, 1), a.entry_rows)

    else:
        y, counts = sum_by_row(a, m, weighted=True), None
        if how == "mean":
            counts = sum_by_row(a, a.values.reshape(-1, *[1] * (m.ndim - 1)))
            counts[counts == 0] = 1
            y /= counts

        def gradient(dy: Array) -> Any:  # each message gets the gradient of its sum
            return entries.gather_weighted(a, dy if counts is None else dy / counts)

    return record("aggregate", y, (adj, None), (messages, gradient), how=how)


@primitive(row_wise=False, saves="inputs")
def weighted_sum(adj: Any, weights: Any, h: Any) -> Tensor:
    """Y[i] = Σⱼ w[i, j] H[j]: `aggregate(adj, w * senders(adj, h))` without per-edge messages.

    `weights` has one column per head, and the columns of H are split equally among the heads.
    """
    adj, weights, h = _get_adjacency(adj), densify(weights), densify(h)
    a = adj.data
    _check_row_count(weights, len(a.values), "weighted_sum", "edge")
    _check_row_count(h, a.shape[1], "weighted_sum", "node")
    if weights.ndim != 2 or h.ndim != 2 or h.shape[1] % (heads := weights.shape[1]):
        raise ValueError(
            f"weights has shape {weights.shape} and h has shape {h.shape}. Both must be 2-D, and "
            "h.shape[1] must be a multiple of the head count, weights.shape[1]."
        )
    values = scale_entries(a, weights.data)
    return record(
        "weighted_sum",
        entries.multiply_by_head(a, values, h.data),
        (adj, None),
        # dL/dw[i, j] = dY[i] · H[j], and dL/dH = Wᵀ dY as in `propagate`
        (weights, lambda dy: scale_entries(a, entries.dot_by_head(a, dy, h.data, heads))),
        (h, lambda dy: entries.multiply_by_head(a, values, dy, transposed=True)),
    )


def propagate_by_type(adj: Graph, h: Any, w: Tensor, how: str = "mean") -> Tensor:
    """Y = Σₜ Aₜ H W[t], where Aₜ takes the "mean" or the "sum" over the edges of type t.

    W is (types, in, out).
    """
    if how == "sum":
        return typed_sum(normalization(adj, "sum"), edge_types(adj, w.shape[0]), densify(h), w)
    if how != "mean":
        raise ValueError(f'how is {how!r}, but must be "mean" or "sum".')
    return typed_sum(_get_adjacency(adj), of_edges(adj, "shares", w.shape[0]), densify(h), w)


@primitive(row_wise=False, saves="inputs")
def typed_sum(adj: Any, type_weights: Tensor, h: Tensor, w: Tensor) -> Tensor:
    """`propagate_by_type`, where column t of the sparse `type_weights` holds the entries of Aₜ."""
    adj = _get_adjacency(adj)
    _check_row_count(h, adj.shape[1], "propagate_by_type", "node")
    kernel = get_relation_product(adj.data, type_weights.data)
    gradients = memoize_last_call(lambda dy: kernel.backward(h.data, w.data, dy))
    return record(
        "typed_sum",
        kernel.forward(h.data, w.data),
        (adj, None),
        (type_weights, None),
        (h, lambda dy: gradients(dy)[0]),  # dL/dH = Σₜ Aₜᵀ dY W[t]ᵀ
        (w, lambda dy: gradients(dy)[1]),  # dL/dW[t] = Hᵀ Aₜᵀ dY
    )


def edge_features(adj: Graph) -> Tensor:
    """The graph's `edge_attr` with a row for each entry of Â, and zeros for an added self loop."""
    if not getattr(adj, "num_edge_features", 0):
        raise ValueError("edge_features requires a Graph that has edge_attr.")
    return of_edges(adj, "features", adj.num_edge_features)


def edge_types(adj: Graph, count: int) -> Tensor:
    """A sparse row for each entry of Â, with a 1 for each of the `count` types that it has."""
    return of_edges(adj, "types", count)


@primitive(row_wise=False, saves="nothing")
def of_edges(adj: Graph, table: TableKind, width: int) -> Tensor:
    """A table from graph/entry_tables.py, recorded so that plans and exports recompute it."""
    if not isinstance(adj, Graph):
        raise ValueError("Edge types require a Graph. Build one with Graph(edge_type=...).")
    rows = get_entry_table(adj, table, width)
    return record("of_edges", rows, (_get_adjacency(adj), None), table=table, width=width)


def _get_adjacency(adj: Any) -> Tensor:
    matrix = normalization(adj, "ones")
    return matrix if matrix.is_sparse else Tensor(csr_array(matrix.data))


def _check_row_count(x: Tensor, expected: int, name: str, unit: str) -> None:
    if x.shape[:1] != (expected,):
        hint = " The edges are the entries of Â, as in senders(adj, h)." * (unit == "edge")
        raise ValueError(
            f"{name} expects {expected} rows, one per {unit}, but got shape {x.shape}.{hint}"
        )
