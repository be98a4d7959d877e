"""Building a `Dataset` whose labels are columns of the edges."""

import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from minigcn.columns.column import Array, Column, ColumnSource, normalize_column_name
from minigcn.columns.schema import TARGET_PREFIX, describe_columns
from minigcn.columns.time_column import holds_dates
from minigcn.errors import InputError, Option
from minigcn.graph import Graph
from minigcn.graph.dataset import Dataset
from minigcn.graph.identity import hash_strings
from minigcn.graph.node_selection import positions
from minigcn.tables import assembly
from minigcn.tables.edges import Edges, read_edges
from minigcn.tables.features import Features, FeatureSources
from minigcn.tables.header_detection import open_with_header
from minigcn.tables.labels import Labels, read_labels
from minigcn.tables.node_ids import ID_NAMES
from minigcn.tables.options import EDGE_PREFIX, TableOptions
from minigcn.tables.roles import ColumnRoles, assign_roles
from minigcn.tables.sources import load_source
from minigcn.tables.targets import are_continuous
from minigcn.tables.times import DatasetTimes, RowTimes


def has_edge_labels(tables: dict[str, Any], options: TableOptions) -> bool:
    """Whether the labels are the edges'. Each table that is opened stays loaded in `tables`."""
    if options.like is not None and options.like.encoding:
        return bool(options.fitted_schema.has_edge_labels)
    if not options.label or tables["edges"] is None or tables["graphs"] is not None:
        return False

    def has_label(name: str) -> bool:
        directed = options.directed if name == "edges" else None
        source = tables[name] = load_source(tables[name], name, options.encoding, directed)
        if source is None:
            return False
        label = options.label[0]
        return label.isdecimal() or open_with_header(source, [label]).find_column(label) is not None

    if has_label("nodes"):
        return False
    return options.label[0].startswith(EDGE_PREFIX) or has_label("edges")


def build_edge_dataset(tables: dict[str, Any], options: TableOptions) -> Dataset:
    """Each edge is a pair to predict. With a model, the graph gets the labels as its history."""
    fitted, like = options.fitted_schema, options.like
    if tables["graphs"] is not None or options.graph_column or options.graph_features:
        raise InputError(
            t"Labels on edges are for one graph. Omit {Option('graphs')} and its columns."
        )
    if options.weight:
        raise InputError(t"With labels on edges, a weight is a feature. Omit {Option('weight')}.")
    if tables["edges"] is None:
        raise InputError(t"The labels are columns of the edges. Pass {Option('edges')}.")
    node_roles, target_roles = (
        assign_roles(
            load_source(tables[name], "nodes", options.encoding), name, id, [known, *ID_NAMES]
        )
        for name, id, known in (
            ("nodes", options.id, fitted.get_name("id")),
            ("target_nodes", None, fitted.get_name("target_id")),
        )
    )
    label_names = [name.removeprefix(EDGE_PREFIX) for name in options.label] or fitted.label_names
    edges = read_edges(
        load_source(tables["edges"], "edges", options.encoding, options.directed),
        node_roles.ids,
        replace(options, weight=False),
        (node_roles.ids, target_roles.ids) if options.two_sided else None,
        [*label_names, options.split, options.sample_weight],
    )
    times, time = DatasetTimes(options), None
    if edges.time_index is not None:
        time = times.parse("edge", edges.time_index, edges.table.names, edges.get_column)
        edges.attribute_indices.pop(normalize_column_name(time.spec.clock_name or ""), None)
    if time and not (like or options.time) and (time.values == time.values[:1]).all():
        edges.unused_names.append(f"{time.column.name} (one value)")  # it would hide all history
        times, time = DatasetTimes(options), None
    times.check_complete(edges.index.shape[1])
    roles = _assign_edge_roles(edges, label_names, options)
    if options.numeric_label is None:
        options.numeric_label = are_continuous(roles.labels)
    names = edges.ids.names
    labels = read_labels(roles, _hash_pairs(names, edges.index), options, time)
    times.training_end = labels.training_end
    edge_times = times.get_row_times("edge", times.get_values("edge"))

    if edges.sides:
        node_roles = assembly.concatenate_sides(node_roles, target_roles, edges.sides)
    node_types, type_report = assembly.read_node_types(node_roles, edges, [], options)
    end_dates = _join_node_dates(node_roles, edges, edge_times, options)
    is_training = np.isin(np.arange(len(names)), edges.index[:, edge_times.training_rows])
    node_times = RowTimes(is_training=None if edge_times.is_training is None else is_training)
    node_features = assembly.encode_nodes(
        node_roles,
        tables["features"],
        edges,
        Labels(options),
        type_report.specs,
        None,
        node_times,
        options,
    )
    edge_features = _encode_edges(roles, end_dates, edges, labels, edge_times, options)

    specs = node_roles.get_specs() + roles.get_specs() + type_report.specs + times.get_specs()
    specs += node_features.specs + edge_features.specs
    # Without times, duplicate and reverse rows would reveal each other's labels across the split.
    pair_codes = None
    if not time and labels.groups is None:
        pair_codes = edges.index.min(axis=0) * np.int64(len(names)) + edges.index.max(axis=0)
    labels.assign_split(Graph(num_nodes=edges.index.shape[1]), None, duplicate_codes=pair_codes)
    encoding = like.encoding if like else None
    if like is None:
        encoding = assembly.build_encoding(
            specs + target_roles.get_specs("target_id"), edges, labels, options
        )
        encoding |= times.to_json() | {"edge_labels": True}
    # Without times, labels that are to be scored cannot be the history too.
    is_history = like is not None and (time is not None or not options.label)
    graph = Graph(
        node_features.to_matrix(),
        edges.index,
        directed=options.directed,
        node_ids=edges.ids.names,
        feature_names=node_features.get_feature_names() if encoding else None,
        encoding=encoding,
        edge_attr=edge_features.to_dense(),
        node_type=node_types,
        edge_time=edge_times.values,
        edge_label=labels.targets.y if labels.targets and is_history else None,
    )
    notes = assembly.list_endpoint_notes(edges) + type_report.notes + node_features.notes
    if like is None and (unused := [c.name for c in roles.unassigned] + edges.unused_names):
        notes.append(f"Not used from {edges.table.name}: {', '.join(unused)}.")
    # The columns and their table refer to each other, which would keep the file's text in memory.
    edges.table.column_cache.clear()
    time_column = replace(time.column, source=ColumnSource(edges.table.name)) if time else None
    return (labels if options.label else Labels(options)).build_dataset(
        graph,
        ids=[name for side in edges.sides for name in side.names]
        if edges.sides
        else edges.ids.names,
        pairs=positions(graph.edge_index),
        pair_time=graph.edge_time,
        time_column=time_column,
        columns=describe_columns(specs),
        notes=notes + times.notes + edge_features.notes,
    )


def _hash_pairs(names: list[str], ends: Array) -> Array:
    """Return `hash_strings` of each pair's two sorted names, joined by a tab.

    A CRC can continue from that of a prefix, so no string is built for a pair.
    """
    order = sorted(range(len(names)), key=names.__getitem__)
    ranks = np.argsort(order)[ends]
    prefixes = hash_strings([f"{names[node]}\t" for node in order])[ranks.min(axis=0)]
    suffixes = np.array([names[node].encode() for node in order], object)[ranks.max(axis=0)]
    return np.fromiter(
        map(zlib.crc32, suffixes, prefixes.data, strict=True), np.uint64, len(prefixes)
    )


def _assign_edge_roles(edges: Edges, label_names: list[str], options: TableOptions) -> ColumnRoles:
    """A table to predict from needs no labels. A weight is a column like any other."""
    table = edges.table
    for name in ("weight", "weights") if options.weight is not False or options.like else ():
        if (index := table.find_column(name)) is not None and table.names[
            index
        ] in edges.unused_names:
            edges.attribute_indices[name] = index
    indices = list(edges.attribute_indices.values())
    if not edges.index.size:
        raise ValueError(f"{table.name} lists no edge. Add at least one row.")
    if not options.label and None in map(table.find_column, label_names):
        label_names = []
    assigned = [table.require_column(name, Option("label")) for name in label_names]
    roles = ColumnRoles(labels=list(map(edges.get_column, assigned)))
    if options.split and (options.split != "random" or table.find_column("random") is not None):
        assigned.append(table.require_column(options.split, Option("split")))
        roles.split = edges.get_column(assigned[-1])
    ends = list(map(table.find_column, edges.name_of_role.values()))
    if len({*assigned} - {edges.time_index, *ends}) < len(assigned):
        raise ValueError(
            f"{table.name}: the label, split, time and ends must be different columns."
        )
    roles.unassigned = [edges.get_column(index) for index in indices if index not in assigned]
    groups_index = table.find_column(options.groups or options.fitted_schema.get_name("groups"))
    if groups_index is not None and groups_index in ends:  # such as each payment's card
        roles.unassigned.append(edges.get_column(groups_index))
    used_names = {table.names[index] for index in (*indices, *assigned)}
    edges.unused_names = [
        n for n in edges.unused_names if n.removeprefix("column ") not in used_names
    ]
    return roles


def _join_node_dates(
    roles: ColumnRoles, edges: Edges, times: RowTimes, options: TableOptions
) -> list[Column]:
    """Move the nodes' dates to their edges, whose times give their ages and hide the later ones."""
    fitted_names = {spec.name for spec in options.fitted_schema.get_features("edge")}
    joined = []
    for column in list(roles.unassigned):
        is_target_column = bool(edges.sides) and column.name.startswith(TARGET_PREFIX)
        name = column.name.removeprefix(TARGET_PREFIX) if is_target_column else column.name
        ends = [int(is_target_column)] if edges.sides else [0, 1]
        names = [f"{('source', 'target')[end]}.{name}" for end in ends]
        if options.like is None:
            is_overridden = any(
                normalize_column_name(n) in options.overrides for n in (name, column.name)
            )
            is_joined = times.dates is not None and not is_overridden and holds_dates(column)
        else:
            is_joined = names[0] in fitted_names
        if is_joined:
            roles.pop_column(column.name)
            joined += [
                replace(column.take(edges.index[end]), name=n)
                for end, n in zip(ends, names, strict=True)
            ]
    return joined


def _encode_edges(
    roles: ColumnRoles,
    end_dates: list[Column],
    edges: Edges,
    labels: Labels,
    times: RowTimes,
    options: TableOptions,
) -> Features:
    """Encode the columns in `options.edge_features` or else all, and remove them from `roles`."""
    table, overrides = edges.table, options.edge_overrides
    named = [options.edge_type] if isinstance(options.edge_type, str) else []
    overrides |= {normalize_column_name(name): "category" for name in named}
    names = [column.name for column in roles.unassigned]
    if options.edge_features is not None and options.like is None:
        names = list(options.edge_features)
    columns = []
    for name in dict.fromkeys(map(normalize_column_name, [*names, *named])):
        index = table.require_column(name, Option("edge_features"))
        if index == edges.time_index:  # the model takes its weekday and hour in any case
            continue
        if (column := roles.pop_column(table.names[index])) is None:
            raise ValueError(f"{table.name}: {name!r} has another role, so it cannot be a feature.")
        columns.append(column)
    sources = FeatureSources(columns + end_dates, "edge", table.name, options, times)
    if options.like is None:
        return sources.fit(overrides, labels.get_numeric_labels())
    return sources.transform(options.fitted_schema.get_features("edge"))
