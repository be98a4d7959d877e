"""Encoding the feature columns of a table, and the matrix or table that `features=` adds."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack, issparse

from minigcn.columns import encoders
from minigcn.columns.column import Array, Column, normalize_column_name
from minigcn.columns.encoders import (
    ColumnEncoder,
    DateEncoder,
    LongTableEncoder,
    MatrixEncoder,
    SparseEntries,
)
from minigcn.columns.parsing import is_number
from minigcn.columns.schema import TARGET_PREFIX, ColumnSpec, TableName
from minigcn.columns.type_inference import DATES, Inference, infer_encoder
from minigcn.errors import InputError, Option
from minigcn.graph.validation import find_large_offsets, find_sparse_offsets
from minigcn.progress import track_progress
from minigcn.tables.date_columns import encode_date_column, encode_time_column, is_named_date
from minigcn.tables.dialect import Row
from minigcn.tables.edges import check_known_nodes
from minigcn.tables.header_detection import has_any_name, open_node_keyed_table
from minigcn.tables.leakage import check_no_leakage
from minigcn.tables.matrices import is_matrix, read_matrix
from minigcn.tables.node_ids import ID_NAMES, NodeIds
from minigcn.tables.options import TableOptions
from minigcn.tables.sources import load_source
from minigcn.tables.table import Table
from minigcn.tables.times import NO_TIMES, RowTimes

FEATURE_NAMES = (
    *("feature", "feature_id", "word", "word_id"),
    *("term", "token", "tag", "key", "attribute"),
)
VALUE_NAMES = "value", "count", "weight"
# What an exported file calls the matrix or the long table, unless a column has such a name.
_FEATURES_INPUT_NAMES = "features", "features_indptr", "features_indices", "features_values"
MAX_VOCABULARY_SIZE = 20_000
MAX_EDGE_FEATURE_VALUES = 1 << 24  # for one column, since edge features are dense


@dataclass
class Features:
    """The specs of some columns, and a block of features for each with the role "feature"."""

    specs: list[ColumnSpec] = field(default_factory=list)
    blocks: list[Any] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __add__(self, other: Features) -> Features:
        blocks = self.blocks + other.blocks
        return Features(self.specs + other.specs, blocks, self.notes + other.notes)

    def add(
        self, table: TableName, encoder: ColumnEncoder, block: Any, column_count: int | None = None
    ) -> None:
        self.specs.append(ColumnSpec(encoder.name, "feature", table, encoder, "", column_count))
        self.blocks.append(block)

    def take(self, rows: Array) -> Features:
        return replace(self, blocks=[block[rows] for block in self.blocks])

    def get_encoders(self) -> list[ColumnEncoder]:
        return [spec.encoder for spec in self.specs if spec.role == "feature"]

    def get_feature_names(self) -> list[str] | None:
        names: dict[str, None] = {}
        for encoder in self.get_encoders():
            for name in encoder.get_feature_names():
                names[f"{name} ({len(names)})" if name in names else name] = None
        return list(names) or None

    def to_dense(self) -> Array | None:
        has_columns = any(block.shape[1] for block in self.blocks)
        return np.hstack(list(map(encoders.to_dense, self.blocks))) if has_columns else None

    def to_matrix(self) -> Any:
        """Dense if it is narrow or mostly nonzero, so that an export takes the simpler input."""
        width = sum(block.shape[1] for block in self.blocks)
        if width and len(self.blocks) == 1 and self.get_encoders()[0].IS_MATRIX:
            return self.blocks[0]
        if width > 100:
            nonzero_count = sum(b.nnz if issparse(b) else np.count_nonzero(b) for b in self.blocks)
            if nonzero_count < 0.1 * width * self.blocks[0].shape[0]:
                return hstack([csr_array(block) for block in self.blocks], "csr", np.float32)
        return self.to_dense()


class FeatureSources:
    """The candidate feature columns of one table, and for nodes any matrix or long table."""

    def __init__(
        self,
        columns: list[Column],
        table: TableName,
        table_name: str,
        options: TableOptions,
        times: RowTimes = NO_TIMES,
    ) -> None:
        self.times = times
        self.table, self.table_name, self.options = table, table_name, options
        self.matrix: Any = None
        self.long_table: _NodeKeyedTable | None = None
        self.columns: dict[str, Column] = {}
        self._add_columns(columns)

    def add_node_features(self, features: Any, ids: NodeIds) -> None:
        """Add the `features` argument of `read_tables`."""

        def is_header(row: Row) -> bool:
            return row[0] not in ids.index_of and has_any_name(row, ID_NAMES + FEATURE_NAMES)

        if features is not None and is_matrix(features):
            self.matrix = read_matrix(features, len(ids.names))
        elif source := load_source(features, "features", self.options.encoding):
            table = open_node_keyed_table(source, is_header, ids)
            keyed_table = _NodeKeyedTable(table, ids, self.options)
            if _is_long_table(table):
                self.long_table = keyed_table
            else:
                self._add_columns(keyed_table.join_columns())

    def fit(self, overrides: dict[str, str], labels: list[Array]) -> Features:
        """Fit an encoder to each column. `overrides` has a kind or "ignore" by normalized name."""
        features, decimal, times = Features(), self.options.decimal, self.times
        date_order = self.options.date_order
        # Sorted by name, so that the order of the columns does not change the features.
        for key, column in track_progress(sorted(self.columns.items()), "encoding columns"):
            if column.name in times.time_names:
                continue
            if overrides.get(key) == "number" and is_named_date(column, times):
                inference: Inference = DATES
            elif key in overrides:
                inference = encoders.ENCODER_CLASSES.get(overrides[key], "")
                if inference is encoders.NumberEncoder and _has_lists(column):
                    inference = encoders.VectorEncoder
            elif (
                isinstance(source := column.source, Table) and column.name in source.ignore_reasons
            ):
                inference = source.ignore_reasons[column.name]
            else:
                inference, column = infer_encoder(column, decimal)
            if inference == DATES:
                result = encode_date_column(column, times, date_order, labels, key in overrides)
                if not isinstance(result, str):
                    features.add(self.table, *result, _count_numbered_columns(column))
                    continue
                inference = result
            if isinstance(inference, str):
                spec = ColumnSpec(column.name, "ignored", self.table, reason=inference)
                features.specs.append(spec)
                continue
            column = inference.cast(column, decimal)
            if key not in overrides:
                check_no_leakage(
                    column,
                    labels,
                    column.is_numeric and issubclass(inference, encoders.NumberEncoder),
                )
            max_size = MAX_VOCABULARY_SIZE
            if self.table == "edge":
                max_size = min(max(MAX_EDGE_FEATURE_VALUES // (len(column) or 1), 64), 1024)
            training_column = column
            if times.is_training is not None:
                training_column = column.take(np.flatnonzero(times.is_training))
            encoder = inference.fit(training_column, max_size)
            block = encoder.transform(encoder.parse(column))
            features.add(self.table, encoder, block, _count_numbered_columns(column))
            if isinstance(encoder, encoders.VocabularyEncoder) and encoder.width == max_size:
                features.notes.append(
                    f"{'edge.' * (self.table == 'edge')}{column.name}: only the {max_size:,} most "
                    f"frequent values have a feature, and {np.sum(np.diff(block.indptr) == 0):,} "
                    "rows have none of them."
                )
        # Nodes with no other features learn a vector each, which tells more than a weekday.
        if features.blocks or self.matrix is not None or self.long_table or self.table != "node":
            for key, column in sorted(self.columns.items()):
                if column.name in times.time_names and overrides.get(key) != "ignore":
                    result = encode_time_column(column, times, date_order)
                    if not isinstance(result, str):
                        features.add(self.table, *result)
        has_conflict = any(spec.name in _FEATURES_INPUT_NAMES for spec in features.specs)
        name = "extra features" if has_conflict else "features"
        if self.matrix is not None:
            is_float64 = self.matrix.dtype == np.float64
            offsets = find_large_offsets(self.matrix)[0].tolist() if is_float64 else []
            center = offsets if any(offsets) else None
            encoder = MatrixEncoder(name, self.matrix.shape[1], center)
            features.add("node", encoder, encoder.transform(self.matrix))
        if self.long_table:
            long_encoder, block = self.long_table.encode_long(None, times.is_training)
            features.add("node", replace(long_encoder, name=name), block)
        return features

    def transform(self, specs: list[ColumnSpec]) -> Features:
        """Apply fitted encoders. Other columns are not read."""
        features, option = Features(), Option("features")
        for spec in track_progress(specs, "encoding columns"):
            encoder = spec.encoder
            if isinstance(encoder, MatrixEncoder):
                if (block := self.matrix) is None or block.shape[1] != encoder.width:
                    width = encoder.width
                    raise InputError(
                        t"The model needs a matrix of {width} features. Pass {option}."
                    )
                block = encoder.transform(block)
            elif isinstance(encoder, LongTableEncoder):
                if self.long_table is None:
                    raise InputError(t"The model needs a long table of features. Pass {option}.")
                _, block = self.long_table.encode_long(encoder)
            else:
                column = self._require_column(spec.name)
                self._check_column_count(column, spec)
                if isinstance(encoder, DateEncoder):
                    ordered = replace(encoder, order=self.options.date_order or encoder.order)
                    block = encoder.transform(ordered.parse(column, row_times=self.times.dates))
                else:
                    block = encoder.transform(encoder.parse(column, self.options.decimal))
                if isinstance(encoder, encoders.CategoryEncoder):
                    features.notes += format_unseen_notes(column.name, len(column) - block.nnz)
            features.add(self.table, encoder, block)
        return features

    def _add_columns(self, columns: list[Column]) -> None:
        for column in columns:
            if self.columns.setdefault(normalize_column_name(column.name), column) is not column:
                raise ValueError(
                    f"{column.source.name}: two columns are named {column.name!r}. Rename one."
                )

    def _check_column_count(self, column: Column, spec: ColumnSpec) -> None:
        """Columns without names are matched by position. Only labels at the end may be absent."""
        names, labels = column.source.get_numbered_names(), self.options.fitted_schema.label_names
        if not (names and spec.column_count) or len(names) == spec.column_count:
            return
        if len(names) > spec.column_count or not labels or set(labels) & set(names):
            raise ValueError(
                f"{column.source.name} has {len(names)} columns and no header, but the model was "
                f"trained on {spec.column_count} columns. Give the same columns in the same order; "
                "the cells of the labels may be blank."
            )

    def _require_column(self, name: str) -> Column:
        if column := self.columns.get(normalize_column_name(name)):
            return column
        if name.startswith(TARGET_PREFIX):
            name = name.removeprefix(TARGET_PREFIX)
            raise InputError(
                t"The model uses the targets' column {name!r} as a feature. Add it to their "
                t"table, {Option('target_nodes')}; its cells may be blank."
            )
        raise ValueError(
            f"{self.table_name} has no column {name!r}, which the model uses as a feature. "
            f"Add it to the {self.table}s table; its cells may be blank."
        )


class _NodeKeyedTable:
    """A table of further features, whose rows each name a node."""

    def __init__(self, table: Table, ids: NodeIds, options: TableOptions) -> None:
        self.table, self.node_count, self.decimal = table, len(ids.names), options.decimal
        id_index = table.find_column(*ID_NAMES)
        id_index = table.get_named_indices()[0] if id_index is None else id_index
        self.other_indices = [index for index in table.get_named_indices() if index != id_index]
        self.id_column = table.get_column(id_index)
        nodes, drop = ids.get_indices(self.id_column), options.drop_unknown_nodes
        is_known = check_known_nodes(nodes[None], [self.id_column], ids, drop, "rows")
        self.rows, self.nodes = np.flatnonzero(is_known), nodes[is_known]

    def join_columns(self) -> list[Column]:
        """Return the columns of a table with one row for each node, in the order of the nodes."""
        NodeIds.from_column(self.id_column, bool(self.table.index))  # rejects duplicates
        row_of_node = np.full(self.node_count, -1)
        row_of_node[self.nodes] = self.rows
        return [self.table.get_column(index).take(row_of_node) for index in self.other_indices]

    def encode_long(
        self, fitted: LongTableEncoder | None, is_training: Array | None = None
    ) -> tuple[LongTableEncoder, csr_array]:
        """Encode rows of id, feature and an optional value. Without `fitted`, fit an encoder."""

        def get_rank(index: int) -> tuple[bool, bool]:
            key = normalize_column_name(self.table.names[index])
            return key not in FEATURE_NAMES, key in VALUE_NAMES

        names, *rest = map(self.table.get_column, sorted(self.other_indices, key=get_rank))
        if names.missing.any():
            problem = "the feature is blank. Fill it in, or remove the row."
            raise names.make_error(names.missing, problem)
        encoder, values, mark = fitted or LongTableEncoder("features"), None, None
        if rest:
            numbers = encoder.cast_values(rest[0], self.decimal)
            values, mark = numbers.to_floats()[self.rows], numbers.decimal_mark
        names = names if len(self.rows) == len(names) else names.take(self.rows)
        known = (
            names if is_training is None else names.take(np.flatnonzero(is_training[self.nodes]))
        )
        encoder = fitted or LongTableEncoder("features", sorted(known.unique_strings), mark)
        indices = encoder.get_indices(names.strings)
        if fitted is None and values is not None:
            rows = (indices >= 0) & (True if is_training is None else is_training[self.nodes])
            offsets = find_sparse_offsets(values[rows], indices[rows], encoder.width)
            encoder = replace(encoder, center=offsets.tolist() if offsets.any() else None)
        entries = SparseEntries(self.node_count, self.nodes, indices, values)
        return encoder, encoder.transform(entries)


def format_unseen_notes(column_name: str, unseen_count: int) -> list[str]:
    return [f"{column_name}: {unseen_count:,} values are new to the model."] * bool(unseen_count)


def _count_numbered_columns(column: Column) -> int | None:
    return len(column.source.get_numbered_names()) or None


def _has_lists(column: Column) -> bool:
    is_text = column.dtype == "text" and not column.missing.all()
    return column.dtype == "vector" or (
        is_text and column.values[column.missing.argmin()][0] == "["
    )


def _is_long_table(table: Table) -> bool:
    """Whether the rows are id, feature and an optional value, and not one column per feature."""
    indices = table.get_named_indices()
    if len(indices) not in (2, 3):
        return False
    if table.find_column(*FEATURE_NAMES) is not None:
        return True
    ids = table.get_column(indices[0])
    if len(ids.unique_strings) < len(ids):
        return True
    return not (table.has_header or all(map(is_number, table.get_strings(indices[1]))))
