"""The table of edges: its endpoint and weight columns, and the edge index."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from minigcn.columns.column import Array, Column, normalize_column_name
from minigcn.columns.parsing import is_number, parse_number_column
from minigcn.errors import InputError, Option
from minigcn.graph.adjacency import WEIGHT_MESSAGE, find_invalid_weight
from minigcn.graph.types import BIPARTITE_TYPES
from minigcn.tables import edge_checks
from minigcn.tables.delimited import FileTable
from minigcn.tables.dialect import Row
from minigcn.tables.endpoints import (
    ENDPOINT_NAMES,
    find_endpoint_columns,
    find_named_pair,
)
from minigcn.tables.fast_edges import has_plain_fractions, read_edges_fast
from minigcn.tables.frames import FrameTable
from minigcn.tables.header_detection import open_node_keyed_table
from minigcn.tables.node_ids import GRAPH_NAMES, NodeIds, concatenate_sides, prefix_with_graph
from minigcn.tables.options import TableOptions
from minigcn.tables.sources import Source
from minigcn.tables.table import Table
from minigcn.tables.times import find_edge_time

NO_WEIGHT = Option("weight", False)


@dataclass
class Edges:
    table: Table
    name_of_role: dict[str, str | None]  # the header of the source, target and weight columns
    attribute_indices: dict[str, int]  # the columns that may be features, by normalized name
    unused_names: list[str]  # the columns that cannot be
    time_index: int | None
    index: Array
    ids: NodeIds
    weights: Array | None = None
    decimal_mark: str | None = None  # of the weights
    retained_rows: Array | None = None  # if some rows were dropped
    dropped_count: int = 0
    sides: tuple[NodeIds, NodeIds] | None = None  # if the graph is two-sided

    def get_column(self, index: int) -> Column:
        column = self.table.get_column(index)
        return column if self.retained_rows is None else column.take(self.retained_rows)


def read_edges(
    source: Source | None,
    ids: NodeIds | None,
    options: TableOptions,
    sides: tuple[NodeIds | None, NodeIds | None] | None = None,
    reserved_names: Sequence[str | None] = (),
) -> Edges:
    """With no `ids`, the nodes are those that the edges name. A `source` of None has no edges.

    In a two-sided graph, `sides` has the ids of the sources and of the targets instead.
    The columns `reserved_names`, such as a label, are not candidates for the endpoints.
    """
    if sides:
        ids = sides[0] or sides[1]
    if source is None:
        if ids is None:
            raise InputError(t"There is no graph to read. Pass {Option('edges')}.")
        header = [*BIPARTITE_TYPES, "weight"] if options.weight else BIPARTITE_TYPES
        source = FrameTable(dict.fromkeys(header, ()), "edges")
    table, ends, weight = _open_edge_table(source, ids, options, reserved_names)
    name_of_role = {
        role: table.names[index] if index is not None and table.has_header else None
        for role, index in zip((*BIPARTITE_TYPES, "weight"), (*ends, weight), strict=True)
    }
    used = *ends, weight, table.find_column(ids.graph_column if ids else None)
    rest = [index for index in table.get_named_indices() if index not in used]
    time = find_edge_time(table, rest, options)
    rest = [index for index in rest if index != time]
    named = [index for index in rest if table.has_header or not table.names[index].isdecimal()]
    attributes = {normalize_column_name(table.names[index]): index for index in named}
    for name in (*GRAPH_NAMES, *["weight", "weights"] * (options.weight is False)):
        attributes.pop(name, None)
    prefix = "" if table.has_header else "column "
    unused = [prefix + table.names[index] for index in rest if index not in attributes.values()]
    layout = table, name_of_role, attributes, unused, time
    may_be_two_sided = not (options.one_sided or sides) and options.like is None
    if may_be_two_sided:
        edge_checks.check_one_sided(table, ends)

    fitted_mark = options.fitted_schema.weight_decimal_mark
    may_use_comma = table.delimiter == ";" or "," in (options.decimal, fitted_mark)
    is_plain = weight is None or not may_use_comma
    if ids and not (sides or ids.graph_column) and isinstance(table, FileTable) and is_plain:
        names = options.edge_features
        names = names if options.like is None else [s.name for s in options.fitted_schema.specs]
        needed = attributes if names is None else ["type", *map(normalize_column_name, names)]
        may_be_float = options.like is None and not (may_use_comma or options.overrides)
        prefetch = {
            index: may_be_float and has_plain_fractions(table, index)
            for name, index in attributes.items()
            if name in needed
        }
        prefetch |= {} if time is None else {time: False}
        result = read_edges_fast(table, ends, weight, prefetch, ids)
        if result and (result[1] is None or find_invalid_weight(result[1]) is None):
            return Edges(*layout, result[0], ids, result[1], ".")

    columns, drop = _read_endpoints(table, ends, ids), options.drop_unknown_nodes
    has_nodes = any(sides) if sides else ids is not None or table.declared_nodes
    if not (len(columns[0]) or has_nodes):
        raise InputError(t"{table.name} lists no edge. Add some, or pass {Option('nodes')}.")
    if sides:
        source_ids = sides[0] or _collect_ids(columns[:1], drop)
        target_ids = sides[1] or _collect_ids(columns[1:], drop)
    else:
        if ids is None:
            edge_checks.check_single_graph(table, columns)
            ids = NodeIds(table.declared_nodes, table.name) if table.declared_nodes else None
        source_ids = target_ids = ids or _collect_ids(columns, drop)
    index = np.stack([source_ids.get_indices(columns[0]), target_ids.get_indices(columns[1])])
    edges = Edges(*layout, index, source_ids)
    if sides:
        is_known = check_known_nodes(index[:1], columns[:1], source_ids, drop, "edges")
        is_known &= check_known_nodes(index[1:], columns[1:], target_ids, drop, "edges")
        index[1] += len(source_ids.names)
        edges.sides, edges.ids = (source_ids, target_ids), concatenate_sides(source_ids, target_ids)
    else:
        is_known = check_known_nodes(index, columns, source_ids, drop, "edges")
    if not is_known.all():
        edges.index, edges.retained_rows = index[:, is_known], np.flatnonzero(is_known)
        edges.dropped_count = len(is_known) - len(edges.retained_rows)
    if may_be_two_sided and ids is None:
        edge_checks.check_single_numbering(table, ends, edges.ids, edges.index)
    if weight is not None:
        weights = _parse_weights(table.get_column(weight), options.decimal, fitted_mark)
        edges.weights = weights.to_floats()[is_known]
        edges.decimal_mark = fitted_mark or weights.decimal_mark
    return edges


def check_known_nodes(
    indices: Array, columns: list[Column], ids: NodeIds, drop: bool, row_noun: str
) -> Array:
    """Return the mask of rows that name only known nodes. Others are an error, unless `drop`."""
    is_known = np.asarray((indices >= 0).all(axis=0))
    if is_known.all() or (drop and is_known.mean() > 0.5):
        return is_known
    names = set().union(*(column.unique_strings for column in columns))
    advice, best_count = None, max(len(names & ids.index_of.keys()), 0.9 * len(names))
    for alternative, alternative_advice in ids.alternatives:
        if (match_count := len(names.intersection(alternative.unique_strings))) > best_count:
            advice, best_count = alternative_advice, match_count
    if advice is None and drop and is_known.any():
        return is_known
    if advice is None and not is_known.any() and (drop or not ids.is_for_prediction):
        advice = t"None of the {row_noun} matches, so check that both tables spell the ids alike."
    row = int(is_known.argmin())
    column = columns[int(indices[:, row].argmin())]
    raise InputError(
        t"{column.format_location(row)}: node {column.strings[row]!r} is not in {ids.table_name} "
        t"({np.count_nonzero(~is_known):,} such {row_noun}). "
        t"{advice or ids.get_unknown_node_advice()}"
    )


def _open_edge_table(
    source: Source, ids: NodeIds | None, options: TableOptions, reserved_names: Sequence[str | None]
) -> tuple[Table, tuple[int, int], int | None]:
    """Return the table, and the indices of its endpoint columns and of its weight column."""
    fitted_names = tuple(map(options.fitted_schema.get_name, BIPARTITE_TYPES))
    given = [name for name in (options.source, options.target) if name and not name.isdigit()]
    reserved = [name for name in reserved_names if name and not name.isdigit()]

    def is_header(row: Row) -> bool:
        keys = set(map(normalize_column_name, row))
        return any(
            all(name and normalize_column_name(name) in keys for name in names)
            for names in [fitted_names, *ENDPOINT_NAMES, given or [None], reserved[:1] or [None]]
        )

    table = open_node_keyed_table(source, is_header, ids, options.header)
    if not ((options.source and options.target) or find_named_pair(table, fitted_names)):
        edge_checks.check_not_matrix(table)
        edge_checks.check_not_cytoscape_table(table)
    edge_checks.check_same_index_base(table, ids)
    if options.header is None:
        edge_checks.check_no_size_line(table)
    if "Type" in table.names:  # Gephi's column of directions
        directions = set(table.get_first_strings(table.names.index("Type")))
        table.is_declared_directed |= directions == {"Directed"}
    weight = _find_weight_column(table, options)
    excluded = weight, *map(table.find_column, reserved_names)
    return table, find_endpoint_columns(table, options, fitted_names, excluded, ids), weight


def _find_weight_column(table: Table, options: TableOptions) -> int | None:
    if options.weight is False:
        return None
    if isinstance(options.weight, str):
        return table.require_column(options.weight, Option("weight"))
    index = table.find_column(options.fitted_schema.get_name("weight"), "weight", "weights")
    has_third_number = False
    if isinstance(table, FileTable) and not table.has_header and len(table.names) > 2:
        has_third_number = any(cell and is_number(cell) for cell in table.head[-1][1][2:3])
    if options.weight and index is None:
        if has_third_number:
            return 2
        raise InputError(
            t"The model was trained on weighted edges, and {table.name} has no column of weights. "
            t"Add it, or name it with {Option('weight')}."
        )
    if has_third_number and not options.weight and {"3", "edge.3"}.isdisjoint(options.time or ()):
        raise InputError(
            t"{table.name} has no header, so its third column could be weights, times or types. "
            t"Pass {Option('weight', '3')} if it holds weights, {Option('time', '3')} for times, "
            t"or {NO_WEIGHT}."
        )
    return index


def _read_endpoints(table: Table, ends: tuple[int, int], ids: NodeIds | None) -> list[Column]:
    columns = [table.get_column(index) for index in ends]
    for column in columns:
        if column.missing.any():
            problem = "this endpoint is blank. Fill it in, or remove the row."
            raise column.make_error(column.missing, problem)
    if ids and ids.graph_column and len(columns[0]):
        advice = f"Ids repeat in {ids.table_name}, so each edge must name its graph too."
        graphs = table.get_column(table.require_column(ids.graph_column, advice))
        return [prefix_with_graph(column, graphs) for column in columns]
    return columns


def _collect_ids(columns: list[Column], drop_missing: bool) -> NodeIds:
    """Return the ids that `columns` name, without those that stand for a missing value."""
    names = set().union(*(column.unique_strings for column in columns))
    edge_checks.check_header_not_repeated(columns, names)
    for column in columns:
        edge_checks.check_not_id_lists(column, names)
    if (markers := edge_checks.find_missing_markers(names)) and not drop_missing:
        column = next(column for column in columns if min(markers) in column.unique_strings)
        raise column.make_error(
            min(markers),
            t"{min(markers)!r} seems to mark a missing endpoint. To skip such rows, pass "
            t"{Option('drop_unknown_nodes', True)}. If it is an id, list it in {Option('nodes')}.",
        )
    names -= markers
    if name := min((n for n in names if n.endswith(".0") and n[:-2] in names), default=""):
        column = columns[0] if name in columns[0].unique_strings else columns[-1]
        problem = f"{name!r} and {name[:-2]!r} would be two nodes. Use one spelling."
        raise column.make_error(name, problem)
    for numbers, text in permutations(columns, 2):
        if numbers.dtype == "number" and text.dtype != "number":  # its loader dropped any zeros
            padded = {n.lstrip("0") or "0": n for n in text.unique_strings if n.startswith("0")}
            shared = padded.keys() & set(numbers.unique_strings) - set(text.unique_strings)
            if name := min(shared, default=""):
                problem = (
                    f"{padded[name]!r} and the number {name} in the column {numbers.name!r} would "
                    "be two nodes. Load both columns as text."
                )
                raise text.make_error(padded[name], problem)
    return NodeIds(sorted(names), columns[0].source.name)


def _parse_weights(column: Column, decimal: str | None, fitted_mark: str | None) -> Column:
    weights = parse_number_column(column, decimal, t"Correct it, or pass {NO_WEIGHT}.", fitted_mark)
    if (row := find_invalid_weight(weights.to_floats())) is not None:
        problem = t"the weight is {column.strings[row]!r}. {WEIGHT_MESSAGE}; or pass {NO_WEIGHT}."
        raise column.make_error(row, problem)
    return weights
