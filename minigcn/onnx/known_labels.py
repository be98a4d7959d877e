"""The optional input `known_labels` of a model of nodes."""

from dataclasses import dataclass, replace

import numpy as np

from minigcn.autograd import Tensor
from minigcn.graph import Graph
from minigcn.kernels import Array
from minigcn.onnx.adjacency import EdgeList
from minigcn.onnx.builder import Builder, Value

INPUT_NAME = "known_labels"


@dataclass
class TracedCorrection:
    """The corrected `outputs`, and the inputs that they were traced from, besides the features.

    `codes` is the sample of the file's input that gave `values` and `mask`.
    """

    outputs: dict[str, Tensor]
    logits: Tensor
    values: Tensor
    mask: Tensor
    graph: Graph
    codes: Array
    is_binary: bool


def declare_known_labels(g: Builder, traced: TracedCorrection) -> Value:
    """Its default value has no rows. A portable file has none, since OpenVINO would freeze it."""
    empty = traced.codes[:0]
    shape = ["known_rows", *empty.shape[1:]]
    return g.input(INPUT_NAME, empty.dtype, shape, default=None if g.portable else empty)


def split_known_labels(codes: Value, count: Value, traced: TracedCorrection) -> list[Value]:
    """Return the values and the mask, as `KnownLabels.from_codes` does, and the checked `count`."""
    g, width, size = codes.g, traced.logits.shape[1], codes.length()
    message = f"{INPUT_NAME} needs a row for each node, or none"
    count = g.add_check(count, g.Equal(size, count) | g.Equal(size, 0), message)
    if traced.codes.ndim == 1:
        indices = g.concat(codes, g.full(np.int64(-1), count))[:count].unsqueeze(1)
        is_valid, expected = (indices >= -1) & (indices < width), "a class index, or -1"
        values = g.Equal(indices, np.arange(width)).astype(np.float32)
        mask = (indices >= np.zeros(width, np.int64)).astype(np.float32)
    else:
        values = g.concat(codes, g.full(codes.dtype.type(np.nan), count, width))[:count]
        is_known = g.Equal(values, values)  # CUDA has no IsNaN in this opset
        values, mask = g.Where(is_known, values, 0), is_known.astype(np.float32)
        is_valid, expected = g.Abs(values) < np.inf, "a finite number, or NaN"
        if traced.is_binary:
            is_valid, expected = g.Equal(values, 0) | g.Equal(values, 1), "0, 1 or NaN"
    message = f"each of {INPUT_NAME} must be {expected}"
    return [values, mask, g.add_check(count, g.all(is_valid), message, defer=True)]


def keep_earlier_senders(edges: EdgeList, node_time: Value) -> EdgeList:
    """As in tasks/known_labels.py. The times are as for `keep_past_messages`."""
    g = node_time.g
    is_missing = node_time < 0 if node_time.dtype == np.int64 else g.IsNaN(node_time)
    is_earlier = node_time[edges.source] < node_time[edges.target]
    is_kept = (is_earlier & g.Not(is_missing[edges.source])) | g.all(is_missing)
    kept = g.Compress(g.arange(edges.source.length()), is_kept, axis=0)
    weights = edges.weights and edges.weights[kept]
    return replace(edges, source=edges.source[kept], target=edges.target[kept], weights=weights)
