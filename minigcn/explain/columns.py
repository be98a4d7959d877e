"""The table columns behind a graph's features, and the ablation of one column."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array, issparse

from minigcn.columns.encoders import ColumnEncoder
from minigcn.columns.schema import ColumnSpec
from minigcn.graph import Graph
from minigcn.graph.signature import InputSignature
from minigcn.kernels import Array


class FeatureColumn(NamedTuple):
    """A column of the user's table, and the slice of `x` that `encoder` made from it."""

    name: str
    features: slice
    encoder: ColumnEncoder

    def decode_value(self, row: Array) -> Any:
        """Return the column's cell, decoded from a node's row of features."""
        return self.encoder.format_features(row[self.features])

    def ablate(self, x: Any, typical: Array, rows: Any) -> Any:
        """Return `x` with this column at its typical value in `rows`, or its indicators at 0."""
        fill = typical[self.features] * (not self.encoder.IS_INDICATOR)
        if not issparse(x):
            ablated = np.array(x)
            ablated[rows, self.features] = fill
            return ablated
        row_mask = np.zeros(x.shape[0], np.float32)
        row_mask[rows] = 1
        column_mask, fill_row = np.zeros((2, x.shape[1]), np.float32)
        column_mask[self.features], fill_row[self.features] = 1, fill
        cleared = x - diags_array(row_mask) @ x @ diags_array(column_mask)
        return cleared + csr_array(row_mask[:, None]) @ csr_array(fill_row[None])


def list_feature_columns(
    signature: InputSignature, names: tuple[str, ...] | None, width: int | None = None
) -> list[FeatureColumn]:
    """Return the nodes' columns. Each feature of a matrix or a long table counts as one."""
    slices = signature.schema.get_feature_slices("graph", "node")
    columns = _list_columns(slices, width or signature.num_features or 0, names)
    if count := signature.direct_column_counts[0]:  # so correlated that no one of them matters
        columns[:count] = [FeatureColumn("rdkit.descriptors", slice(0, count), ColumnEncoder(""))]
    return columns


def list_edge_columns(signature: InputSignature, names: tuple[str, ...]) -> list[FeatureColumn]:
    return _list_columns(signature.schema.get_feature_slices("edge"), len(names), names)


def iterate_edge_ablations(
    signature: InputSignature, graph: Graph, typical: Array
) -> Iterator[tuple[str, Graph]]:
    """Yield the name of each edge column that the model takes, and the graph with it ablated."""
    schema = signature.schema
    if width := signature.num_edge_features:
        for column in _list_columns(schema.get_feature_slices("edge"), width, None):
            ablated = column.ablate(graph.edge_attr, typical, slice(None))
            yield f"edge.{column.name}", graph.replace(edge_attr=ablated)
    if signature.edge_types:
        unseen = np.full(graph.edge_index.shape[1], "\0", object)
        yield f"edge.{schema.get_name('edge_type') or 'type'}", graph.replace(edge_type=unseen)


def _list_columns(
    slices: list[tuple[ColumnSpec, slice]], width: int, names: tuple[str, ...] | None
) -> list[FeatureColumn]:
    columns = [
        FeatureColumn(spec.name, features, spec.encoder)
        for spec, features in slices
        if features.stop > features.start and not spec.encoder.IS_MATRIX
    ]
    for index in range(columns[-1].features.stop if columns else 0, width):  # a matrix comes last
        name = names[index] if names else f"feature {index}"
        columns.append(FeatureColumn(name, slice(index, index + 1), ColumnEncoder(name)))
    return columns
