"""Lowering rules for feature scaling, which preserve sparsity. See ops/features.py."""

import math
from dataclasses import replace

import numpy as np

from minigcn.autograd import Tensor
from minigcn.errors import InputError, Option
from minigcn.graph.validation import FLOAT32_MAX
from minigcn.kernels import Array
from minigcn.onnx.builder import Builder, Value
from minigcn.onnx.matrices import (
    HStackedMatrix,
    HybridMatrix,
    Matrix,
    ScaledCsr,
    build_selector,
    matmul,
    to_dense,
)
from minigcn.onnx.sparse import Csr


def lower_take_columns(g: Builder, y: Tensor, x: Matrix, columns: Array) -> Value:
    assert y.step
    if isinstance(x, Value):
        return g.Gather(x, g.constant(columns.astype(np.int64)), axis=1)
    selection = build_selector(columns.ravel(), y.step.inputs[0].shape[1])
    return x.matmul(g.constant(selection), columns.size).reshape(-1, *columns.shape)


def lower_rescale(
    g: Builder, y: Tensor, x: Matrix, shift: Array, scale: Array, limit: float
) -> Matrix:
    def clamp(values: Value) -> Value:
        return values if limit == math.inf else g.Clip(values, -float(limit), float(limit))

    if shift.dtype == np.float64:
        if g.portable:
            raise InputError(
                t"The model has a feature or a label near {np.abs(shift).max():.3g}, whose "
                t"differences need float64 precision. Leave out {Option('portable', True)}, or "
                t"subtract that offset and fit again."
            )
        return clamp((to_dense(x, len(shift)).astype(np.float64) - shift) * scale.astype(float))
    if not isinstance(x, Csr) or x.values is None:
        x = to_dense(x, len(shift))
        return clamp((x - shift if shift.any() else x) * scale)
    shifted, entries = np.flatnonzero(shift), x
    if limit < math.inf:  # clamp before scaling: ones then stay ones, which is faster
        with np.errstate(all="ignore"):
            bounds = np.minimum(limit / np.abs(scale), FLOAT32_MAX).astype(np.float32)
        entries = replace(x, bounds=bounds)
        entries = entries if bounds.min() >= 1 else entries.clamp_values()
    unshifted = ScaledCsr(None, entries, g.constant((scale * (shift == 0))[:, None]))
    if len(shifted) == 0:
        return unshifted
    columns = x.matmul(g.constant(build_selector(shifted, len(shift))), len(shifted))
    block = clamp((columns - shift[shifted]) * scale[shifted])
    return HybridMatrix(unshifted, block, shifted, len(shift))


def lower_interpolate(g: Builder, y: Tensor, x: Value, knots: Array, values: Array) -> Value:
    """Find each value's segment by binary search, so that no tensor has an axis for the knots."""
    steps = [1 << power for power in reversed(range((knots.shape[1] - 1).bit_length()))]
    padding = (0, 0), (0, 2 * steps[0] + 1 - knots.shape[1])
    knots, values = (np.pad(table, padding, "edge").astype(np.float32) for table in (knots, values))
    gaps, rises = np.diff(knots), np.diff(values)
    starts, gap, value, rise = (
        g.constant(table.ravel())
        for table in (knots[:, :-1], np.where(gaps > 0, gaps, np.float32(1)), values[:, :-1], rises)
    )
    x = g.Min(g.Max(x, knots[:, 0]), knots[:, -1])
    segment = g.constant(np.arange(len(knots)) * 2 * steps[0])
    for step in steps:
        segment = segment + (x >= starts[segment + step]).astype(np.int64) * step
    return value[segment] + (x - starts[segment]) / gap[segment] * rise[segment]


def lower_column_range(g: Builder, y: Tensor, x: Matrix, start: int, stop: int) -> Matrix:
    if isinstance(x, HStackedMatrix) and x.width in (
        start,
        stop,
    ):  # splits off the indicator columns
        return x.right if start else x.left
    if isinstance(x, Csr) and x.values is not None:  # the entries outside the range become zeros
        is_inside = (x.columns >= start) & (x.columns < stop)
        columns = (x.columns - start) * is_inside.astype(np.int64)
        return Csr(x.starts, x.lengths, columns, x.values * is_inside.astype(x.values.dtype))
    return lower_take_columns(g, y, x, np.arange(start, stop))


def lower_append_columns(g: Builder, y: Tensor, x: Matrix, extra: Matrix) -> Matrix:
    assert y.step
    width = y.step.inputs[0].shape[1]
    if not isinstance(extra, Value) or isinstance(x, Csr):
        return HStackedMatrix(x, extra, width)
    added_columns = np.arange(width, y.shape[1])
    if isinstance(x, ScaledCsr):
        return HybridMatrix(x, extra, added_columns, width)
    if isinstance(x, HybridMatrix):
        block = g.Concat(x.block, extra, axis=1)
        return replace(x, block=block, dense_columns=np.r_[x.dense_columns, added_columns])
    return g.Concat(to_dense(x, width), extra, axis=1)


def lower_normalize_rows(g: Builder, y: Tensor, x: Value | Csr) -> Matrix:
    magnitudes = g.Abs(x) if isinstance(x, Value) else replace(x, values=g.Abs(x.values))
    sums = matmul(magnitudes, g.constant(np.ones((y.shape[1], 1), np.float32)), 1)
    scale = g.Reciprocal(sums.replace_zeros())
    return x * scale if isinstance(x, Value) else ScaledCsr(scale, x, None)
