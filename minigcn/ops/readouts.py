"""Readouts: from node embeddings to one output per graph or per node pair."""

from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array

from minigcn.autograd import Tensor, record
from minigcn.graph import Graph, link_heuristics
from minigcn.kernels import Array, SparseMatrix
from minigcn.kernels.dense import dot_row_pairs
from minigcn.ops.declaration import primitive
from minigcn.ops.features import degrees
from minigcn.ops.operands import densify, normalization

__all__ = ["count_indices", "out_degrees", "pair_products", "pool", "shared_neighbours"]

POOLING_MODES = "sum", "mean", "max"


@primitive(row_wise=False, saves="inputs")
def pool(x: Any, batch: Array, how: str = "sum") -> Tensor:
    """Y[g] = the sum, mean or max of the rows X[i] with batch[i] = g, for g = 0, 1, 2…"""
    x, batch = densify(x), np.asarray(batch)
    sizes = np.bincount(batch)
    if how not in POOLING_MODES or len(batch) != len(x.data) or not sizes.all():
        raise ValueError(
            f"how must be one of {POOLING_MODES}, and batch must hold a graph index for each row "
            "of x, with no gaps."
        )
    weights = (1 / sizes[batch] if how == "mean" else np.ones(len(batch))).astype(x.data.dtype)
    membership = csc_array((weights, batch, np.arange(len(batch) + 1)), (len(sizes), len(batch)))
    if how != "max":
        y = membership @ x.data
        return record("pool", y, (x, lambda dy: dy[batch] * weights[:, None]), batch=batch, how=how)

    y = np.maximum.reduceat(x.data[np.argsort(batch, kind="stable")], np.cumsum(sizes) - sizes)

    def gradient(dy: Array) -> Array:  # tied maxima split the gradient equally
        is_max = (x.data == y[batch]).astype(dy.dtype)
        return np.asarray(is_max * (dy / (membership @ is_max))[batch])

    return record("pool", y, (x, gradient), batch=batch, how=how)


@primitive(row_wise=False, saves="nothing")
def count_indices(x: Any, batch: Array, width: int) -> Tensor:
    """Y[g, k] = how many elements of the rows X[i] with batch[i] = g round down to k < `width`.

    It has no gradient.
    """
    x, batch = densify(x), np.asarray(batch)
    rows, columns = np.nonzero((x.data >= 0) & (x.data < width))
    y = np.zeros((batch.max() + 1, width), x.data.dtype)
    np.add.at(y, (batch[rows], x.data[rows, columns].astype(np.int64)), 1)
    return record("count_indices", y, (x, None), batch=batch, width=width)


@primitive(row_wise=False, saves="inputs")
def pair_products(a: Tensor, b: Tensor, pairs: Array) -> Tensor:
    """y[k] = A[i] · B[j], for the pair (i, j) in column k of `pairs`."""
    left, right = pairs

    def scatter(dy: Array, rows: Array, columns: Array, row_count: int, other: Array) -> Any:
        """S @ other, where S[rows[k], columns[k]] = dy[k]."""
        return SparseMatrix(csr_array((dy, (rows, columns)), (row_count, len(other)))) @ other

    return record(
        "pair_products",
        dot_row_pairs(a.data, left, b.data, right),
        (a, lambda dy: scatter(dy, left, right, len(a.data), b.data)),  # dL/dA = S B
        (b, lambda dy: scatter(dy, right, left, len(b.data), a.data)),  # dL/dB = Sᵀ A
        pairs=pairs,
    )


def shared_neighbours(adj: Graph, pairs: Array) -> Tensor:
    """y[k] = Σ 1 / degree over the common neighbours of pair k. It has no gradient."""
    scores, inputs = (
        link_heuristics.compute_resource_allocation(adj, pairs),
        [normalization(adj, "sum"), degrees(adj)],
    )
    options = {"pairs": pairs, "directed": adj.directed}
    return record("shared_neighbours", scores, *((x, None) for x in inputs), **options)


def out_degrees(adj: Graph) -> Tensor:
    """A column of unweighted out-degrees, excluding self loops."""
    return record(
        "out_degrees", link_heuristics.get_out_degrees(adj), (normalization(adj, "sum"), None)
    )
