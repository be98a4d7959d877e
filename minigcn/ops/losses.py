"""Loss functions. Each returns a scalar."""

from typing import Any

import numpy as np

from minigcn.autograd import Tensor, record
from minigcn.graph.validation import check_node_mask
from minigcn.kernels import Array, map_rows
from minigcn.kernels.activations import compute_log_softmax
from minigcn.kernels.dense import BLOCK_ELEMENTS, split_rows, sum_rows
from minigcn.kernels.threads import map_parallel
from minigcn.ops.activations import sigmoid
from minigcn.ops.declaration import primitive
from minigcn.ops.operands import densify
from minigcn.ops.shapes import take_rows

__all__ = ["contrast_loss", "cross_entropy", "sigmoid_loss", "softmax_loss", "squared_loss"]


def cross_entropy(logits: Any, y: Any, mask: Any = None, weight: Any = None) -> Tensor:
    """The mean of −log softmax(logits)[i, y[i]] over the nodes i in `mask`.

    logits: shape (nodes, classes).
    y: a class index for each node. Those outside the mask are never read.
    mask: a boolean for each node, or a list of node indices. None means all nodes.
    weight: one value per class, for a weighted mean.
    """
    logits, y = densify(logits), np.asarray(y)
    if logits.data.ndim != 2 or y.shape != logits.shape[:1]:
        raise ValueError(
            f"logits has shape {logits.shape} and y has shape {y.shape}. "
            "Expected (nodes, classes) and (nodes,)."
        )
    node_count, class_count = logits.shape
    nodes = np.arange(node_count) if mask is None else check_node_mask(mask, node_count, "mask")
    if len(nodes) == 0:
        raise ValueError("mask selects no node. Select at least one labelled node.")
    labels = y[nodes]
    if not (is_valid := _is_valid_class(labels, class_count)).all():
        node = nodes[is_valid.argmin()]
        raise ValueError(
            f"y[{node}] is {y[node]}, but class indices are 0 to {class_count - 1}. "
            "Exclude unlabelled nodes with mask=."
        )
    if weight is not None and np.shape(weight) != (class_count,):
        raise ValueError(f"weight has shape {np.shape(weight)}, but must be ({class_count},).")
    labels = labels.astype(np.intp)
    rows = logits if mask is None else take_rows(logits, nodes)
    weights = np.ones(len(labels)) if weight is None else np.asarray(weight)[labels]
    return softmax_loss(rows, labels, weights / weights.sum())


def _is_valid_class(labels: Array, class_count: int) -> Array:
    if labels.dtype.kind in "biu":
        return (labels >= 0) & (labels < class_count)
    return np.isin(labels, np.arange(class_count))


@primitive(row_wise=False, saves="inputs")
def softmax_loss(logits: Tensor, labels: Array, weights: Array) -> Tensor:
    """L = −Σᵢ weights[i] log P[i, labels[i]], where P = softmax(Z) for the logits Z."""
    log_p = map_rows(compute_log_softmax, logits.data)
    correct = np.arange(len(labels)), labels

    def gradient(dy: Array) -> Array:  # dL/dZ[i] = weights[i] (P[i] − onehot(labels[i]))
        dz = map_rows(np.exp, log_p)
        dz[correct] -= 1
        dz *= (weights * dy).astype(dz.dtype)[:, None]
        return dz

    loss = -(weights @ log_p[correct]).astype(log_p.dtype)
    return record("cross_entropy", loss, (logits, gradient), labels=labels, weights=weights)


@primitive(row_wise=False, saves="inputs")
def sigmoid_loss(logits: Tensor, y: Array | float, weights: Array | float) -> Tensor:
    """L = −Σ weights ⊙ (Y log P + (1 − Y) log(1 − P)), where P = sigmoid(Z) for the logits Z."""
    z = logits.data
    losses = np.maximum(z, 0) - z * y + np.log1p(np.exp(-np.abs(z)))  # numerically stable form

    def gradient(dy: Array) -> Any:  # dL/dZ = weights ⊙ (P − Y)
        return ((sigmoid(z).data - y) * (weights * dy)).astype(z.dtype)

    loss = np.sum(weights * losses, dtype=z.dtype)
    return record("binary_cross_entropy", loss, (logits, gradient), y=y, weights=weights)


@primitive(row_wise=False, saves="inputs")
def squared_loss(predictions: Tensor, y: Array, weights: Array | float) -> Tensor:
    """L = Σ weights ⊙ (Z − Y)², for the predictions Z."""
    error, dtype = predictions.data - y, predictions.data.dtype

    def gradient(dy: Array) -> Any:
        return (error * (2 * weights * dy)).astype(dtype)

    loss = np.sum(weights * error**2, dtype=dtype)
    return record("squared_error", loss, (predictions, gradient), y=y, weights=weights)


@primitive(row_wise=False, saves="output")
def contrast_loss(queries: Tensor, keys: Tensor, weights: Array) -> Tensor:
    """L = Σᵢ weights[i] log Σⱼ exp(Q[i] · K[j]). The products must not overflow exp.

    With P = weights ⊙ softmax(Q Kᵀ), dL/dQ = P K and dL/dK = Pᵀ Q. Both are computed during the
    forward pass, in row blocks, so that P is never materialized.
    """
    q, k = queries.data, keys.data
    dq = np.empty_like(q)

    def compute_block(rows: slice) -> tuple[Any, Array]:
        p = q[rows] @ k.T
        sums = sum_rows(np.exp(p, out=p))
        factors = (weights[rows, None] / sums).astype(p.dtype)
        dq[rows] = (p @ k) * factors
        return weights[rows] @ np.log(sums[:, 0]), p.T @ (q[rows] * factors)

    results = map_parallel(
        compute_block, split_rows(len(q), len(q) * len(k) // (4 * BLOCK_ELEMENTS))
    )
    loss, dk = (np.sum(terms, axis=0, dtype=q.dtype) for terms in zip(*results, strict=True))
    gradients = (queries, lambda dy: dq * dy), (keys, lambda dy: dk * dy)
    return record("contrast_loss", loss, *gradients, weights=weights)
