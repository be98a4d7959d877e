"""Reading the tables that the flags name."""

from argparse import Namespace
from typing import Any

import numpy as np

from minigcn.cli.database import check_database_flags, read_database_rows
from minigcn.cli.flags import format_for_command_line
from minigcn.columns.column import Array, normalize_column_name
from minigcn.columns.schema import TableSchema
from minigcn.graph.dataset import Dataset
from minigcn.graph.types import BIPARTITE_TYPES
from minigcn.tables.edges import Edges, read_edges
from minigcn.tables.header_detection import open_id_list, open_with_header
from minigcn.tables.node_ids import GRAPH_NAMES, ID_NAMES, NodeIds
from minigcn.tables.options import TableOptions
from minigcn.tables.reader import read_tables
from minigcn.tables.sources import load_source
from minigcn.tasks.linking.bipartite import get_typed_targets

TABLE_FLAGS = (
    *("edges", "nodes", "features", "graphs", "id", "graph_column"),
    *("source", "target", "weight", "header", "drop_unknown_nodes", "decimal", "encoding"),
    *("time", "date_order"),
    *("target_nodes", "smiles", "skip_bad_smiles", "edge_type", "node_type", "two_sided"),
)


def read_dataset(args: Namespace, **options: Any) -> Dataset:
    if check_database_flags(args, options.get("like"), TABLE_FLAGS):
        data = read_database_rows(args, **options)
    else:
        data = read_tables(**{name: getattr(args, name) for name in TABLE_FLAGS} | options)
    data.columns.update({name: format_for_command_line(use) for name, use in data.columns.items()})
    return data


def read_selected_rows(
    path: str | None, data: Dataset, args: Namespace, side: str = BIPARTITE_TYPES[0]
) -> Array | None:
    """Return the row indices of the ids in a file, in its order.

    In a two-sided graph they are on `side`, unless the header or a column "side" names another.
    """
    if (source := load_source(path, "ids", args.encoding)) is None:
        return None
    names = (data.ids if data.graphs else data.graph.node_ids) or ()
    row_of, schema = (
        {n: row for row, n in enumerate(names)},
        TableSchema.from_json(data.graph.encoding),
    )
    side_of = {
        schema.get_name(s) or s: s
        for s in (BIPARTITE_TYPES if side == BIPARTITE_TYPES[0] else BIPARTITE_TYPES[::-1])
    }
    id_names = [*side_of, schema.get_name("id"), *ID_NAMES, *GRAPH_NAMES]
    table, column = open_id_list(source, id_names, {*names, *(data.ids or ())})
    header = normalize_column_name(column.name)
    if table.has_header and header not in map(normalize_column_name, filter(None, id_names)):
        data.notes.append(f"{table.name}: {column.name!r} was read as a header.")
    side = next((s for name, s in side_of.items() if normalize_column_name(name) == header), side)
    sides = [side] * len(column)
    if table.has_header and (side_index := table.find_column("side")) is not None:
        sides = table.get_strings(side_index)
    pairs = zip(column.strings, sides, strict=True)
    rows = [row_of.get(name, row_of.get(f"{s}:{name}")) for name, s in pairs]
    if None in rows:
        name = column.strings[row := rows.index(None)]
        raise column.make_error(row, f"{name!r} is not in the tables. Add it there, or remove it.")
    return np.array(rows)


def read_edge_table(path: str, data: Dataset, args: Namespace) -> Edges:
    """Read a table of pairs of the nodes of `data`, such as --pairs."""
    table_name, names, sides = args.nodes or args.edges, np.array(data.ids, object), None
    if (is_target := get_typed_targets(data.graph)) is not None:
        sources, targets = names[~is_target].tolist(), names[is_target].tolist()
        sides = NodeIds(sources, table_name), NodeIds(targets, table_name)
    flags = {n: getattr(args, n) for n in ("source", "target", "header", "drop_unknown_nodes")}
    options = TableOptions(**flags, weight=False, time=False, edge_features=(), one_sided=True)
    options.fitted_schema = TableSchema.from_json(data.graph.encoding)  # for the endpoints' names
    source = load_source(path, "edges", args.encoding, data.graph.directed)
    return read_edges(source, NodeIds(names.tolist(), table_name), options, sides)


def has_column(path: str | None, name: str, args: Namespace) -> bool:
    source = load_source(path, "", args.encoding)
    return source is not None and open_with_header(source, [name]).find_column(name) is not None
