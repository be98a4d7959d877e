"""Building a `Dataset` from the tables of nodes and edges, or from a table of molecules."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from minigcn.columns.column import Array, normalize_column_name
from minigcn.columns.schema import TARGET_PREFIX, ColumnSpec, TableSchema, describe_columns
from minigcn.errors import InputError, Message, Option
from minigcn.graph import Graph
from minigcn.graph.collection import unbatch
from minigcn.graph.dataset import Dataset
from minigcn.graph.types import BIPARTITE_TYPES
from minigcn.tables import edge_attributes, molecules
from minigcn.tables.edges import Edges, read_edges
from minigcn.tables.endpoints import ENDPOINT_NAMES
from minigcn.tables.features import Features, FeatureSources
from minigcn.tables.header_detection import open_with_header
from minigcn.tables.labels import Labels, read_labels
from minigcn.tables.leakage import check_long_table_leakage, check_matrix_leakage, check_no_leakage
from minigcn.tables.membership import read_membership
from minigcn.tables.node_ids import GRAPH_NAMES, ID_NAMES, NodeIds
from minigcn.tables.options import OVERRIDE_OPTIONS, TableOptions
from minigcn.tables.roles import ColumnRoles, assign_roles
from minigcn.tables.sdf import SdfTable
from minigcn.tables.sources import load_source
from minigcn.tables.times import DatasetTimes, RowTimes, check_edges_need_no_time


def build_graph_dataset(tables: dict[str, Any], options: TableOptions) -> Dataset:
    """`tables` has the table arguments of `read_tables`, by name."""
    fitted, like = options.fitted_schema, options.like
    graph_name = options.graph_column or fitted.get_name("graph_column")
    graph_names = [graph_name] if options.graph_column else [graph_name, *GRAPH_NAMES]
    has_graphs = tables["graphs"] is not None or bool(graph_name)
    _check_table_arguments(tables, options, has_graphs)

    def read_roles(name: str, id: str | None, id_names: list[Any], **kwargs: Any) -> ColumnRoles:
        source = load_source(tables[name], name.removeprefix("target_"), options.encoding)
        return assign_roles(source, name, id, id_names, **kwargs)

    # The labels belong to the nodes, unless the tables hold many graphs.
    label_arguments = _get_label_arguments(options)
    arguments = {"graph_names": graph_names} if has_graphs else label_arguments
    node_roles = read_roles("nodes", options.id, [fitted.get_name("id"), *ID_NAMES], **arguments)
    graph_roles = ColumnRoles()
    if has_graphs:
        graph_roles = read_roles("graphs", None, [*graph_names, "id"], **label_arguments)
    target_roles = read_roles("target_nodes", None, [fitted.get_name("target_id"), *ID_NAMES])
    for ids in filter(None, (node_roles.ids, target_roles.ids)):
        ids.is_for_prediction = like is not None

    source = load_source(tables["edges"], "edges", options.encoding, options.directed)
    sides = (node_roles.ids, target_roles.ids) if options.two_sided else None
    edges = read_edges(source, node_roles.ids, options, sides)
    times = _read_times(node_roles, target_roles, graph_roles, edges, has_graphs, options)
    if options.uses_declared_direction and not edges.sides:
        options.directed = edges.table.is_declared_directed
    row_ids, batch = edges.ids, None
    if edges.sides:
        node_roles = concatenate_sides(node_roles, target_roles, edges.sides)
    if has_graphs:
        graph_id_name = graph_roles.id.name if graph_roles.id else None
        if not (column := node_roles.pop_column(*graph_names, graph_id_name, role="graph_column")):
            raise InputError(
                t"The nodes table needs a column of each node's graph. "
                t"Name it with {Option('graph_column')}."
            )
        row_ids, batch = read_membership(column, graph_roles.ids, edges)
    node_time = times.get_node_times(len(edges.ids.names), batch)
    if options.label and like is None:
        times.check_edge_resolution(edges.index, node_time)
    row_times = times.by_table.get("graph" if has_graphs else "node")
    if row_times and node_time is not None and edges.sides:
        row_times = row_times._replace(values=node_time)
    label_roles = graph_roles if has_graphs else node_roles
    labels = read_labels(label_roles, row_ids.names, options, row_times)
    node_labels, times.training_end = labels.get_numeric_labels(batch), labels.training_end
    node_times = times.get_row_times("node", node_time)
    if options.label and node_times.dates is not None and np.isnat(node_times.dates).any():
        compute = cache(partial(times.compute_first_uses, edges.index, node_times))
        node_times = node_times._replace(compute_first_uses=compute)
    edge_times = times.get_edge_times(edges.index, node_times)

    node_types, type_report = read_node_types(node_roles, edges, node_labels, options)
    node_features = encode_nodes(
        node_roles, tables["features"], edges, labels, type_report.specs, batch, node_times, options
    )
    graph_features, features = Features(), node_features
    if batch is not None:
        graph_features = _encode_graphs(graph_roles, labels, times, options)
        features = graph_features.take(batch) + node_features
    if like is None:
        # The count of a pair's edges would include those after a node's time.
        counts_repeats = node_time is None or edge_times.values is None
        attributes = edge_attributes.fit_edge_attributes(
            edges, options, node_labels, edge_times, counts_repeats
        )
    else:
        attributes = edge_attributes.transform_edge_attributes(edges, options, edge_times)
    edge_specs = attributes.features.specs if like is None else []

    specs = node_roles.get_specs() + type_report.specs + graph_roles.get_specs("graph_id")
    specs += times.get_specs() + node_features.specs + graph_features.specs + edge_specs
    encoding = like.encoding if like else None
    if like is None:
        saved_specs = specs + target_roles.get_specs("target_id")
        encoding = build_encoding(saved_specs, edges, labels, options) | times.to_json()
    try:
        graph = Graph(
            *(features.to_matrix(), edges.index, edges.weights, None, options.directed),
            *(edges.ids.names, features.get_feature_names() if encoding else None, encoding),
            *(attributes.features.to_dense(), attributes.types, node_types),
            node_time=node_time,
            edge_time=edge_times.values,
        )
    except ValueError as error:
        raise InputError(t"{edges.table.name}: {error}") from None
    labels.assign_split(graph, batch)
    if like is None and encoding:
        graph = graph.replace(encoding=encoding | {"drawn": labels.attributes["drawn"]})
    notes = _list_edge_notes(edges, edge_specs, graph, times)
    notes += _list_unused_notes(graph_roles, times) + times.list_notes(labels.targets is not None)
    return labels.build_dataset(
        graph,
        graphs=None if batch is None else unbatch(graph, batch),
        ids=[name for side in edges.sides for name in side.names] if edges.sides else row_ids.names,
        columns=describe_columns(specs),
        notes=notes + type_report.notes + features.notes + attributes.features.notes,
    )


def build_molecule_dataset(graphs: Any, options: TableOptions) -> Dataset:
    source, fitted = load_source(graphs, "graphs", options.encoding), options.fitted_schema
    assert source and options.smiles
    if options.like and isinstance(source, SdfTable) and not source.find_column(options.smiles):
        source.names[0] = options.smiles  # the structures, under the model's name for them
    method, arguments = fitted.molecule_split_method, _get_label_arguments(options)
    is_method = options.split in ("scaffold", "random")
    if is_method and open_with_header(source, [options.smiles]).find_column(options.split) is None:
        method, arguments["split"] = options.split, None
    arguments |= {"smiles": options.smiles, "is_data": molecules.contains_molecule}
    default_ids = [fitted.get_name("id"), *GRAPH_NAMES, "id"]
    roles = assign_roles(source, "graphs", options.id, default_ids, **arguments)
    assert roles.id and roles.ids
    column = roles.pop_column(options.smiles) or roles.id
    id_role = "graph_id" if column is roles.id else "id"
    parsed = molecules.read_molecules(column, options.skip_bad_smiles, fitted)
    ids, notes = [roles.ids.names[row] for row in parsed.rows], []
    if len(skipped := np.setdiff1d(np.arange(len(column)), parsed.rows)):
        location = column.format_location(skipped[0])
        notes.append(f"Skipped {len(skipped):,} bad SMILES, from {location} on.")
        roles = roles.take(parsed.rows)
    times = DatasetTimes(options)
    labels = read_labels(roles, ids, options, times.read("graph", roles.unassigned))
    times.check_complete(0)
    times.training_end = labels.training_end
    method = labels.attributes.setdefault("draw", method)
    scaffolds = parsed.compute_scaffolds() if roles.labels and method == "scaffold" else None
    union = parsed.build_union(Features())
    labels.assign_split(union, parsed.batch, scaffolds)
    _check_overrides(options, [other.name for other in roles.unassigned], column.source.name)
    graph_features = _encode_graphs(roles, labels, times, options)
    specs = [*roles.get_specs(id_role), ColumnSpec(column.name, "smiles"), *times.get_specs()]
    schema = parsed.build_schema(specs, graph_features, labels.attributes | times.to_json())
    specs += graph_features.specs
    encoding = options.like.encoding if options.like else schema.to_json()
    union = parsed.build_union(graph_features) if graph_features.blocks else union
    union = union.replace(encoding=encoding, node_time=times.get_node_times(0, parsed.batch))
    return labels.build_dataset(
        union,
        graphs=parsed.split_union(union),
        ids=ids,
        columns=describe_columns(specs),
        notes=notes + times.notes + _list_unused_notes(roles, times) + graph_features.notes,
    )


def _check_table_arguments(tables: dict[str, Any], options: TableOptions, has_graphs: bool) -> None:
    graphs, nodes, two_sided = Option("graphs"), Option("nodes"), Option("two_sided", True)
    if has_graphs and options.two_sided:
        raise InputError(t"{two_sided} is for one graph. Omit it, or omit {graphs}.")
    if options.graph_features and not has_graphs:
        raise InputError(t"{Option('graph_features')} names columns of the graphs. Pass {graphs}.")
    if options.label and tables["nodes"] is None and tables["target_nodes"] is not None:
        raise InputError(
            t"Labels are read from {nodes}, the table of the sources. To label the targets, pass "
            t"their table as {nodes}, and swap {Option('source')} and {Option('target')}."
        )


def _get_label_arguments(options: TableOptions) -> dict[str, Any]:
    return {"labels": options.label, "split": options.split, "overridden": options.overrides}


def _read_times(
    nodes: ColumnRoles,
    targets: ColumnRoles,
    graphs: ColumnRoles,
    edges: Edges,
    has_graphs: bool,
    options: TableOptions,
) -> DatasetTimes:
    """The nodes and the targets have times only if the table of labels has one."""
    times = DatasetTimes(options)
    may_have_times = not has_graphs or times.read("graph", graphs.unassigned)
    if may_have_times and times.read("node", nodes.unassigned):
        times.read("target", targets.unassigned)
    if (index := edges.time_index) is not None:
        try:
            times.parse("edge", index, edges.table.names, edges.get_column)
        except ValueError:
            if not times.is_edge_time_optional(name := edges.table.names[index]):
                raise
            edges.unused_names.append(f"{name} (dates that cannot be parsed)")
    elif times.by_table and options.label and options.like is None:
        check_edges_need_no_time(edges.table, edges.attribute_indices.values(), options)
    times.check_complete(edges.index.shape[1])
    return times


def concatenate_sides(
    sources: ColumnRoles, targets: ColumnRoles, sides: tuple[NodeIds, NodeIds]
) -> ColumnRoles:
    """Return one table of the sources and the targets. Each is missing in the other's columns."""
    source_rows, target_rows = (np.arange(len(side.names)) for side in sides)
    roles = sources.take(np.r_[source_rows, np.full(len(target_rows), -1)])
    for column in targets.take(np.r_[np.full(len(source_rows), -1), target_rows]).unassigned:
        roles.unassigned.append(replace(column, name=TARGET_PREFIX + column.name))
    return roles


def read_node_types(
    roles: ColumnRoles, edges: Edges, labels: list[Array], options: TableOptions
) -> tuple[Array | None, Features]:
    """Return each node's type, and the spec and notes of its column."""
    report, option = Features(), Option("node_type")
    if edges.sides:
        if options.node_type:
            raise InputError(t"In a two-sided graph, the sides are the node types. Omit {option}.")
        return np.repeat(
            np.array(BIPARTITE_TYPES, object), [len(s.names) for s in edges.sides]
        ), report
    fitted_types = options.like.node_types if options.like else ()
    name = options.node_type
    if fitted_types:
        name = name or options.fitted_schema.get_name("node_type") or "type"
    elif not options.like and "type" in edges.attribute_indices.keys() - options.overrides:
        # If the edges have types, the nodes' column "type" holds types too, and is not a feature.
        has_column = any(normalize_column_name(c.name) == "type" for c in roles.unassigned)
        name = name or ("type" if has_column else None)
    if not name:
        return None, report
    if (column := roles.pop_column(name)) is None:
        raise InputError(
            t"The nodes table has no column {name!r} for the node types. "
            t"Add it, or name it with {option}."
        )
    if options.like is None and options.overrides.get(normalize_column_name(name)) != "category":
        check_no_leakage(column, labels, is_numeric=False)
    return edge_attributes.read_types(column, "node", fitted_types, report), report


def _check_overrides(options: TableOptions, column_names: Iterable[str], table_name: str) -> None:
    keys = set(map(normalize_column_name, [*column_names, *options.graph_features]))
    for option in OVERRIDE_OPTIONS if options.like is None else ():
        for name in getattr(options, option):
            if keys.isdisjoint([key := normalize_column_name(name), TARGET_PREFIX + key]):
                raise InputError(
                    t"{Option(option)} names {name!r}, "
                    t"which is not among the feature columns of {table_name}."
                )


def encode_nodes(
    roles: ColumnRoles,
    extra_features: Any,
    edges: Edges,
    labels: Labels,
    type_specs: list[ColumnSpec],
    batch: Array | None,
    times: RowTimes,
    options: TableOptions,
) -> Features:
    sources = FeatureSources(roles.unassigned, "node", edges.ids.table_name, options, times)
    sources.add_node_features(extra_features, edges.ids)
    if options.like is not None:
        return sources.transform(options.fitted_schema.get_features("node"))
    edge_names = [prefix + name for name in edges.attribute_indices for prefix in ("", "edge.")]
    matrix_names = ["features"] * (sources.matrix is not None)
    names = [*sources.columns, *edge_names, *matrix_names, *(spec.name for spec in type_specs)]
    _check_overrides(options, names, edges.ids.table_name)
    if matrix_names and options.overrides.get("features") != "number":
        check_matrix_leakage(sources.matrix, labels.get_numeric_labels(batch))
    overrides = {TARGET_PREFIX + name: kind for name, kind in options.overrides.items()}
    features = sources.fit(overrides | options.overrides, labels.get_numeric_labels(batch))
    if sources.long_table and labels.targets and (y := labels.targets.y).dtype == object:
        names, table_name = (
            features.specs[-1].encoder.get_feature_names(),
            sources.long_table.table.name,
        )
        y = y if batch is None else y[batch]
        check_long_table_leakage(features.blocks[-1], names, y, table_name)
    return features


def _encode_graphs(
    roles: ColumnRoles, labels: Labels, times: DatasetTimes, options: TableOptions
) -> Features:
    """Encode the named columns of the graphs table."""
    specs, columns = options.fitted_schema.get_user_graph_features(), []
    for name in [spec.name for spec in specs] if options.like else options.graph_features:
        if (column := roles.pop_column(name)) is None:
            raise InputError(
                t"The feature {name!r} must be a column of the graphs table ({Option('graphs')}), "
                t"and not its id, label or split."
            )
        columns.append(column)
    row_times = times.get_row_times("graph", times.get_values("graph"))
    sources = FeatureSources(columns, "graph", "graphs", options, row_times)
    if options.like:
        return sources.transform(specs)
    return sources.fit(options.overrides, labels.get_numeric_labels())


def build_encoding(
    specs: list[ColumnSpec], edges: Edges, labels: Labels, options: TableOptions
) -> dict[str, Any]:
    specs = specs + [ColumnSpec(n, role, "edge") for role, n in edges.name_of_role.items() if n]
    named = ["edge_features"] * bool(options.edge_features)
    attributes = {
        **dict.fromkeys(["target_id", "graph_column", "edge_type", "edge_type_spellings"]),
        **({"node_type": "side_of_graph"} if edges.sides else {}),
        "edges": edges.name_of_role | {"decimal": edges.decimal_mark},
        "two_sided": options.two_sided,
        "one_sided": options.one_sided,
        "edges_named": named + ["edge_types"] * isinstance(options.edge_type, str),
    }
    return TableSchema(specs, labels.attributes | attributes).to_json()


def list_endpoint_notes(edges: Edges) -> list[str]:
    notes = []
    if edges.dropped_count:
        notes.append(f"Dropped {edges.dropped_count:,} edges to unknown nodes.")
    source, target = (edges.name_of_role[side] or "" for side in BIPARTITE_TYPES)
    keys = normalize_column_name(source), normalize_column_name(target)
    if source and target and keys not in ENDPOINT_NAMES:
        notes.append(f"Edges run from the column {source!r} to the column {target!r}.")
    return notes


def _list_edge_notes(
    edges: Edges, edge_specs: list[ColumnSpec], graph: Graph, times: DatasetTimes
) -> list[str]:
    table, notes, options = edges.table, list_endpoint_notes(edges), times.options
    names = [table.names[index] for index in edges.attribute_indices.values()]
    reported = {spec.name for spec in edge_specs}
    reported |= {time.spec.clock_name or ""} if (time := times.by_table.get("edge")) else set()
    unused = edges.unused_names + [name for name in names if name not in reported]
    has_attributes = graph.edge_attr is not None or graph.edge_type is not None
    if unused and edges.index.size and not (options.like and has_attributes):
        notes.append(f"Not used from {table.name}: {', '.join(unused)}.")
    if table.is_declared_directed and options.uses_declared_direction:
        effect, option = "follow the edges", Option("directed", not options.directed)
        effect = effect if options.directed else "go both ways between the two sides"
        notes.append(Message(t"{table.name} is directed, and messages {effect}. See {option}."))
    return notes


def _list_unused_notes(graph_roles: ColumnRoles, times: DatasetTimes) -> list[str]:
    time_names = times.get_row_times("graph", times.get_values("graph")).time_names
    used_names = [*time_names, *(time.spec.clock_name for time in times.by_table.values())]
    if not (columns := [c for c in graph_roles.unassigned if c.name not in used_names]):
        return []
    return [f"Not used from {columns[0].source.name}: {', '.join(c.name for c in columns)}."]
