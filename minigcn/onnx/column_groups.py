"""Encoding a table's columns into one feature matrix, with shared operators if it is wide.

A column's own operators and checks take about 17 nodes, and onnxruntime's time to open a file grows
faster than its node count. So a wide table's similar columns are stacked, and encoded as a matrix.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, batched
from typing import Any, NamedTuple

import numpy as np

from minigcn.columns.encoders import CategoryEncoder, NumberEncoder, OnnxBlock
from minigcn.columns.encoders.base import select_input_dtype
from minigcn.columns.schema import ColumnSpec
from minigcn.kernels import Array
from minigcn.onnx.builder import Value
from minigcn.onnx.columns import ColumnInputs
from minigcn.onnx.matrices import ell_to_csr
from minigcn.onnx.sparse import Csr, concatenate_columns

MAX_GROUP_SIZE = 64  # columns. A failed check names a whole group, so narrower tables have none.


class EncodedGroup(NamedTuple):
    block: OnnxBlock
    table: str
    features: Array  # the index in the feature matrix of each column of `block`


def encode_columns(
    specs: Sequence[ColumnSpec], inputs: Mapping[str, ColumnInputs]
) -> list[EncodedGroup]:
    """Declare and encode the columns of `specs`, given the `inputs` of each table."""
    bounds = [0, *accumulate(spec.encoder.width for spec in specs)]
    indices_by_key = defaultdict[Hashable, list[int]](list)
    for index, spec in enumerate(specs):
        key = _get_group_key(spec) if len(specs) > MAX_GROUP_SIZE else None
        indices_by_key[key or index].append(index)
    groups = []
    for similar_indices in indices_by_key.values():
        for indices in batched(similar_indices, MAX_GROUP_SIZE, strict=False):
            encoders: list[Any] = [specs[index].encoder for index in indices]
            table = specs[indices[0]].table
            ranges = [np.arange(bounds[index], bounds[index + 1]) for index in indices]
            if len(encoders) == 1:
                block = encoders[0].to_onnx(inputs[table])
            elif isinstance(encoders[0], CategoryEncoder):
                block = _encode_categories(encoders, inputs[table])
            else:  # all values come before all missing indicators
                block, ranges = _encode_numbers(encoders, inputs[table]), list(np.transpose(ranges))
            groups.append(EncodedGroup(block, table, np.concatenate(ranges)))
    return groups


def _get_group_key(spec: ColumnSpec) -> Hashable:
    """Return a key that is equal for columns that can be stacked, or None if `spec` cannot be."""
    encoder = spec.encoder
    if isinstance(encoder, NumberEncoder) and not np.ndim(encoder.fill) and encoder.scale is None:
        return spec.table, encoder.has_missing_indicator, encoder.center is None
    return (spec.table,) if isinstance(encoder, CategoryEncoder) else None


def _encode_numbers(encoders: Sequence[NumberEncoder], inputs: ColumnInputs) -> OnnxBlock:
    g, first, names = inputs.builder, encoders[0], [encoder.name for encoder in encoders]
    dtype = select_input_dtype(inputs, first.name, first.center)
    values = inputs.stack(names, [inputs.declare(name, dtype) for name in names])
    center = None if first.center is None else [encoder.center for encoder in encoders]
    merged = replace(first, fill=[encoder.fill for encoder in encoders], center=center)
    features = inputs.check_finite(merged.normalize_onnx(values), *names)
    if first.has_missing_indicator:
        features = g.Concat(features, g.IsNaN(values).astype(np.float32), axis=1)
    return None, features


def _encode_categories(encoders: Sequence[CategoryEncoder], inputs: ColumnInputs) -> OnnxBlock:
    names = [encoder.name for encoder in encoders]
    indices = inputs.stack(names, [encoder.to_onnx_indices(inputs) for encoder in encoders])
    starts = np.cumsum([0, *(encoder.width for encoder in encoders[:-1])], dtype=np.int64)
    return inputs.builder.Where(indices >= 0, indices + starts, indices), None


def concatenate_groups(
    groups: Sequence[EncodedGroup], row_count: Value, sparse: bool, batch: Value | None = None
) -> Value | Csr:
    """Return the feature matrix, in the order of the columns. `batch` has each node's graph."""
    g, matrix = row_count.g, _concatenate_blocks(groups, row_count, sparse, batch)
    features = np.concatenate([group.features for group in groups], dtype=np.int64)
    if (np.diff(features) > 0).all():
        return matrix
    if isinstance(matrix, Csr):
        return replace(matrix, columns=g.constant(features).take(matrix.columns))
    return g.Gather(matrix, np.argsort(features).astype(np.int64), axis=1)


def _concatenate_blocks(
    groups: Sequence[EncodedGroup], row_count: Value, sparse: bool, batch: Value | None
) -> Value | Csr:
    g, all_indices, all_values, matrices, start = row_count.g, [], [], [], 0
    for block, table, features in groups:
        if (width := len(features)) == 0:
            continue

        def align_rows(part: Value, *sizes: Value, table: str = table) -> Value:
            return (part[batch] if batch and table == "graph" else part).reshape(row_count, *sizes)

        if isinstance(block, Csr) and sparse:
            starts, lengths = align_rows(block.starts), align_rows(block.lengths)
            matrices.append(Csr(starts, lengths, block.columns + start, block.values))
        else:
            parts = (None, block.to_dense(width)) if isinstance(block, Csr) else block
            indices, values = (part and align_rows(part, part.length(1)) for part in parts)
            if not sparse:
                all_values.append(ell_to_csr(indices).to_dense(width) if indices else values)
            elif indices:
                all_indices.append(g.Where(indices >= 0, indices + start, indices))
                all_values.append((indices >= 0).astype(np.float32))
            else:
                all_indices.append(g.Expand(np.arange(start, start + width)[None], g.Shape(values)))
                all_values.append(values)
        start += width
    if not sparse:
        return g.Concat(*all_values, axis=1)
    if not all_indices:
        return concatenate_columns(matrices)
    padded = ell_to_csr(g.Concat(*all_indices, axis=1), g.Concat(*all_values, axis=1))
    return concatenate_columns([padded, *matrices]) if matrices else padded
