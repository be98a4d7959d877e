"""The edges' remaining columns, as edge types and edge features. Node types use the same rules."""

from dataclasses import dataclass

import numpy as np

from minigcn.columns.column import Array, Column, normalize_column_name
from minigcn.columns.encoders import CategoryEncoder, RepeatsEncoder
from minigcn.columns.parsing import normalize_category
from minigcn.columns.schema import ColumnSpec, TableName
from minigcn.errors import Message, Option
from minigcn.graph.entry_tables import count_duplicates
from minigcn.graph.types import MAX_TYPES
from minigcn.tables.edges import Edges
from minigcn.tables.features import Features, FeatureSources, format_unseen_notes
from minigcn.tables.leakage import check_no_leakage
from minigcn.tables.options import TableOptions
from minigcn.tables.times import NO_TIMES, RowTimes

REPEATS = RepeatsEncoder().name


@dataclass
class EdgeAttributes:
    """`features.specs` also has the spec of the column of `types`."""

    features: Features
    types: Array | None = None


def fit_edge_attributes(
    edges: Edges,
    options: TableOptions,
    labels: list[Array],
    times: RowTimes = NO_TIMES,
    counts_repeats: bool = True,
) -> EdgeAttributes:
    """Use the columns in `options.edge_features`, or else all. `labels` are those of the nodes."""
    table, candidates = edges.table, dict(edges.attribute_indices)
    overrides = options.edge_overrides
    endpoint_labels = [label[endpoints] for label in labels for endpoints in edges.index]

    type_column = None
    if isinstance(options.edge_type, str):
        type_column = edges.get_column(table.require_column(options.edge_type, Option("edge_type")))
    elif options.edge_type is not False and "type" in candidates and "type" not in overrides:
        type_column = edges.get_column(candidates["type"])
        if not 1 < len(type_column.unique_strings) <= MAX_TYPES:
            type_column = None
    if type_column:
        if labels:
            check_no_leakage(type_column, endpoint_labels, is_numeric=False)
        candidates.pop(normalize_column_name(type_column.name), None)
    requests_repeats = False
    if (names := options.edge_features) is not None:
        if counts_repeats and table.find_column(REPEATS) is None:
            requests_repeats, names = REPEATS in names, [n for n in names if n != REPEATS]
        indices = [table.require_column(name, Option("edge_features")) for name in names]
        candidates = {normalize_column_name(table.names[index]): index for index in indices}

    features = Features()
    for _, index in sorted(candidates.items()):
        try:
            sources = FeatureSources([edges.get_column(index)], "edge", table.name, options, times)
            features += sources.fit(overrides, endpoint_labels)
        except ValueError as error:
            if labels or options.edge_features:
                raise
            # With no labels the task may be link prediction, which uses only named columns.
            reason = Message(t"{error}")
            features.specs.append(ColumnSpec(table.names[index], "ignored", "edge", reason=reason))
    if requests_repeats or (features.blocks and counts_repeats):
        repeats = _count_repeats(edges, options)
        if requests_repeats or repeats[times.training_rows].max(initial=0) > 1:
            features.add("edge", RepeatsEncoder(), repeats)
    if not (features.blocks or type_column) and edges.weights is None and times.values is None:
        features.notes += _list_repeat_notes(edges)
    types = read_types(type_column, "edge", (), features) if type_column else None
    return EdgeAttributes(features, types)


def transform_edge_attributes(
    edges: Edges, options: TableOptions, times: RowTimes = NO_TIMES
) -> EdgeAttributes:
    """Encode the edges as those of `options.like` were."""
    assert options.like
    table, signature, schema = edges.table, options.like, options.fitted_schema
    specs = schema.get_features("edge") if signature.num_edge_features else []
    if signature.num_edge_features and not specs:
        raise ValueError("The model's edge features came from an array. Give it a Graph in Python.")
    column_specs = [spec for spec in specs if spec.encoder != RepeatsEncoder()]
    if edges.index.size:
        indices = (table.find_column(spec.name) for spec in column_specs)
        columns = [edges.get_column(index) for index in indices if index is not None]
    else:  # a table with no rows needs no columns
        columns = [Column.from_strings(spec.name, [], table) for spec in column_specs]
    features = FeatureSources(columns, "edge", table.name, options, times).transform(column_specs)
    if len(column_specs) < len(specs):
        features.add("edge", RepeatsEncoder(), _count_repeats(edges, options))
    if not (signature.edge_types and edges.index.size):
        return EdgeAttributes(features, np.empty(0, object) if signature.edge_types else None)
    name = options.edge_type if isinstance(options.edge_type, str) else schema.get_name("edge_type")
    advice = t"The model needs each edge's type. Add it, or pass {Option('edge_type')}."
    column = edges.get_column(table.require_column(name or "type", advice))
    return EdgeAttributes(features, read_types(column, "edge", signature.edge_types, features))


def read_types(
    column: Column, table: TableName, fitted_types: tuple[str, ...], report: Features
) -> Array:
    """Return each row's type, and add the column's spec and notes to `report`.

    Types are normalized like categories, but take the spelling of `fitted_types`.
    """
    spelling_of = {normalize_category(t): t for t in fitted_types} | {t: t for t in fitted_types}
    category_of = {cell: normalize_category(cell) for cell in column.unique_strings}
    if fitted_types and (column.dtype == "number" or column.load_objects):
        parsed = CategoryEncoder(column.name, fitted_types).parse(column)
        category_of = dict(zip(column.strings, parsed.tolist(), strict=True))
    type_of = {cell: spelling_of.get(c, c) for cell, c in category_of.items()}
    type_of |= {cell: spelling_of[cell] for cell in type_of.keys() & spelling_of}
    spellings = sorted(cell for cell, category in category_of.items() if cell != category)
    encoder = CategoryEncoder(column.name, sorted(set(type_of.values())), spellings)
    report.specs.append(ColumnSpec(column.name, f"{table}_type", table, encoder))
    types = column.look_up(type_of, object)
    if fitted_types:
        unseen_count = len(types) - sum(map(set(fitted_types).__contains__, types))
        report.notes += format_unseen_notes("edge." * (table == "edge") + column.name, unseen_count)
    return types


def _list_repeat_notes(edges: Edges) -> list[str]:
    """With no weights or features, a pair is one edge however often it is listed."""
    keys = np.sort(edges.index[0].astype(np.int64) * len(edges.ids.names) + edges.index[1])
    if not (repeat_count := np.count_nonzero(keys[1:] == keys[:-1])):
        return []
    note = (
        t"{repeat_count:,} rows of {edges.table.name} repeat an earlier pair, which is one edge. "
        t"To use their count as a feature of that edge, pass {Option('edge_features', REPEATS)}."
    )
    return [Message(note)]


def _count_repeats(edges: Edges, options: TableOptions) -> Array:
    """Return how often each edge's pair is listed with a nonzero weight, as one feature."""
    weights, node_count = edges.weights, len(edges.ids.names)
    counts = (np.ones(edges.index.shape[1]) if weights is None else weights > 0).astype(np.float32)
    # One sort finds the nodes that have duplicates, and only their edges need the exact count.
    low, high = np.minimum(*edges.index), np.maximum(*edges.index)
    keys = np.sort(low.astype(np.int64) * node_count + high)
    rows = np.isin(low, keys[1:][keys[1:] == keys[:-1]] // node_count, kind="table")
    weights = None if weights is None else weights[rows]
    counts[rows] = count_duplicates(edges.index[:, rows], weights, node_count, options.directed)
    return counts[:, None]
