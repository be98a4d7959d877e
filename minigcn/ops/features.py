"""Primitives for a network's inputs: feature scaling that preserves sparsity, and node degrees."""

import math
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack

from minigcn.autograd import Tensor, record
from minigcn.graph import Graph
from minigcn.kernels import Array, SparseMatrix, dot_rows, map_rows
from minigcn.kernels.dense import apply_row
from minigcn.kernels.interpolation import compute_slopes, interpolate_columns
from minigcn.ops.declaration import primitive
from minigcn.ops.operands import as_tensor

__all__ = ["append_columns", "column_range", "degrees", "interpolate", "normalize_rows", "rescale"]


@primitive(row_wise=True, saves="output")
def rescale(x: Tensor, shift: Array, scale: Array, limit: float = math.inf) -> Tensor:
    """Y = (X − shift) ⊙ scale, with a shift and a scale per column, clipped to ±limit."""

    def scale_and_clip(centred: Array, scale: Array) -> Any:
        apply_row(np.multiply, centred, scale, out=centred)
        return centred.clip(-limit, limit, out=centred)

    with np.errstate(over="ignore"):  # infinities are clipped to the limit
        if x.is_sparse:
            centred = x.data
            if shift.any():  # densifies only the columns with a nonzero shift
                ones = csr_array(np.ones((x.shape[0], 1), shift.dtype))
                centred = SparseMatrix(x.data.csr - ones @ csr_array(shift[None]))
            values = scale_and_clip(centred.values.copy(), scale.take(centred.csr.indices))
            y = centred.with_values(values)
        else:
            y = map_rows(lambda x: scale_and_clip(apply_row(np.subtract, x, shift), scale), x.data)
    options: dict[str, Any] = {"shift": shift, "scale": scale, "limit": limit}
    return record("rescale", y, (x, lambda dy: dy * scale * (abs(y) < limit)), **options)


@primitive(row_wise=True, saves="inputs")
def interpolate(x: Tensor, knots: Array, values: Array) -> Tensor:
    """Y[:, j] = np.interp(X[:, j], knots[j], values[j]), which is constant outside the knots.

    Each row of `knots` is increasing, but may repeat its last value.
    """
    y = interpolate_columns(x.data, knots, values)

    def gradient(dy: Array) -> Any:  # the slope of each element's segment
        segments = (x.data[..., None] >= knots).sum(axis=-1)
        return dy * compute_slopes(knots, values)[np.arange(len(knots)), segments]

    return record("interpolate", y, (x, gradient), knots=knots, values=values)


@primitive(row_wise=True, saves="nothing")
def append_columns(x: Tensor, other: Tensor) -> Tensor:
    """Y = [X | other]. Unlike `concat`, the result is sparse if either input is."""
    if x.is_sparse or other.is_sparse:
        parts = [part.data.csr if part.is_sparse else csr_array(part.data) for part in (x, other)]
        y: Any = SparseMatrix(hstack(parts, "csr"))
    else:
        y = np.hstack([x.data, other.data])
    width = x.shape[1]
    gradients = (x, lambda dy: dy[:, :width]), (other, lambda dy: dy[:, width:])
    return record("append_columns", y, *gradients)


@primitive(row_wise=True, saves="nothing")
def column_range(x: Tensor, start: int, stop: int) -> Tensor:
    """Y = X[:, start:stop], which is sparse if X is."""
    y = SparseMatrix(x.data.csr[:, start:stop]) if x.is_sparse else x.data[:, start:stop]
    padding = (0, 0), (start, x.shape[1] - stop)
    return record("column_range", y, (x, lambda dy: np.pad(dy, padding)), start=start, stop=stop)


@primitive(row_wise=True, saves="output")
def normalize_rows(x: Tensor) -> Tensor:
    """Y = X with each row divided by its L1 norm. All-zero rows are unchanged."""
    magnitudes = x.data.with_values(abs(x.data.values)) if x.is_sparse else abs(x.data)
    sums = magnitudes @ np.ones((x.shape[1], 1), x.data.dtype)
    sums[sums == 0] = 1
    if x.is_sparse:
        y = x.data.with_values(x.data.values / np.repeat(sums, np.diff(x.data.csr.indptr)))
    else:
        y = x.data / sums
    return record("normalize_rows", y, (x, lambda dy: (dy - dot_rows(dy, y) * np.sign(y)) / sums))


@primitive(row_wise=False, saves="nothing")
def degrees(adj: Graph) -> Tensor:
    """A column of unweighted in-degrees, excluding self loops.

    Plans and exports recompute it, unlike values that are read from the graph with NumPy.
    """
    if not isinstance(adj, Graph):
        raise ValueError("degrees requires a Graph. Build one from a matrix with from_scipy.")
    return record("degrees", adj.degrees, (as_tensor(adj), None))
