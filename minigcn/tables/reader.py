"""`read_tables`: from tables of edges, nodes and features to a graph, its labels and a split."""

from dataclasses import fields
from typing import Any, Literal

from minigcn.errors import InputError, Option
from minigcn.graph.dataset import Dataset
from minigcn.tables.assembly import build_graph_dataset, build_molecule_dataset
from minigcn.tables.edge_labels import build_edge_dataset, has_edge_labels
from minigcn.tables.matrices import is_matrix
from minigcn.tables.options import Names, TableOptions
from minigcn.tables.sdf import STRUCTURE_COLUMN, is_sdf
from minigcn.tables.sources import enable_bytes_repr


def read_tables(
    edges: Any = None,
    nodes: Any = None,
    features: Any = None,
    graphs: Any = None,
    *,
    target_nodes: Any = None,
    label: Names = (),
    numeric_label: bool | None = None,
    split: str | None = None,
    time: Names | Literal[False] | None = None,
    date_order: str | None = None,
    groups: str | None = None,
    sample_weight: str | None = None,
    id: str | None = None,
    graph_column: str | None = None,
    ignore: Names = (),
    number: Names = (),
    category: Names = (),
    text: Names = (),
    missing: Names | None = None,
    source: str | None = None,
    target: str | None = None,
    weight: str | bool | None = None,
    edge_type: str | bool | None = None,
    edge_features: Names | None = None,
    node_type: str | None = None,
    graph_features: Names = (),
    smiles: str | None = None,
    skip_bad_smiles: bool = False,
    header: bool | None = None,
    directed: bool | None = None,
    one_sided: bool = False,
    two_sided: bool = False,
    drop_unknown_nodes: bool = False,
    encoding: str | None = None,
    decimal: str | None = None,
    random_state: int = 0,
    like: Any = None,
) -> Dataset:
    """Read a graph, its labels and a split from tables.

    A table is a path, any Arrow-compatible frame, or a dict of columns. A column is named by its
    header, in any letter case, or by its number from 1, as text.

    Args:
        edges: A table with a row for each edge.
        nodes: A table with a row for each node: its id, and any labels and features.
        features: More features for the nodes, as a table or as a matrix in the order of `nodes`.
        graphs: A table with a row for each graph, where there are many. It holds the labels.
            It can be an SDF file of molecules.
        target_nodes: In a two-sided graph, a table with a row for each target, such as each film.
            It implies `two_sided`, and `nodes` is then for the sources.
        label: The column to predict, or several. If only the edges have it, or it is written
            `edge.NAME`, the labels belong to the edges.
        numeric_label: Whether the labels are numbers to predict, and not classes. By default only
            labels on edges are, if they are too many different numbers for classes.
        split: A column that says train, val or test. By default the split follows any time, or else
            it is drawn. "random" draws it anyway, and "scaffold" is the default for molecules.
        time: The column of the moments at which the rows are predicted, or one for each table.
            Write `edge.NAME` to mean only the edges' column. By default it is a column of dates
            named `time`, `timestamp`, `date` or `datetime`, or the edges' only column of dates.
            False uses none.
        date_order: The order in ambiguous dates such as 03/04/2024: "dmy", "mdy" or "ymd".
        groups: A column whose values are never split between training, validation and testing.
        sample_weight: A column that says how much each label counts.
        id: The column of ids. By default it is `id`, `node_id`, `node` or `nodeid`, or else the
            first.
        graph_column: The nodes' column that names each one's graph. By default it is `graph`.
        ignore: Columns to leave out. Write `edge.NAME` to mean only the edges' column.
        number: Columns to use as numbers. A date that is named here is known in advance.
        category: Columns to use as categories.
        text: Columns to use as bags of words.
        missing: Labels that mean that there is none, such as NA.
        source: The column where an edge starts. By default it is `source`, or else the first.
        target: The column where an edge ends. By default it is `target`, or else the second.
        weight: The column of the edges' weights. By default it is `weight`, if there is one.
            False uses none.
        edge_type: The column of the edges' types. By default it is `type`, if there is one.
            False uses none.
        edge_features: The edges' columns to use as their features. By default all others are used,
            but link prediction uses only those that are named here. The name `repeats` stands for
            how often each pair is listed.
        node_type: The column of the nodes' types. By default it is `type`, if both the nodes and
            the edges have one. Nodes of a type that has no features learn a vector each.
        graph_features: Columns of the graphs table to use as features. By default none is used,
            since they are often other measured labels.
        smiles: The column of the graphs table that holds molecules. It needs the extra `chem`.
        skip_bad_smiles: Whether to leave out rows whose SMILES cannot be read.
        header: Whether the edges have a header, where that is unclear.
        directed: Whether messages go only from an edge's source to its target. By default they
            do if the file declares that it is directed, unless the graph is two-sided.
        one_sided: Whether an id is known to mean the same node at both ends of the edges.
        two_sided: Whether sources and targets are different nodes even if their ids are equal, as
            with users and films.
        drop_unknown_nodes: Whether to skip rows that name a node that the nodes table lacks.
        encoding: The encoding of text files, such as cp1252. By default it is UTF-8.
        decimal: The decimal mark, where that is unclear.
        random_state: The seed for a drawn split.
        like: A fitted model. The tables are then encoded just as its training tables were.
    """
    if like is not None:
        if "signature_" not in dir(like):
            raise ValueError(
                f"like is a {type(like).__name__}, but must be a fitted estimator. "
                "Open a model file with minigcn.load."
            )
        like = like.signature_
    arguments: dict[str, Any] = locals() | {"two_sided": two_sided or target_nodes is not None}
    arguments["directed"] = bool(directed)
    arguments["uses_declared_direction"] = directed is None and like is None
    options = TableOptions(**{field.name: arguments[field.name] for field in fields(TableOptions)})
    tables = {name: arguments[name] for name in ("edges", "nodes", "features", "target_nodes")}
    if is_sdf(graphs):
        options.smiles = options.smiles or STRUCTURE_COLUMN
    options.check_applicable()
    if options.smiles:
        if graphs is None or any(table is not None for table in tables.values()):
            raise InputError(
                t"Molecules come from one table, with a SMILES in each row. Pass it as "
                t"{Option('graphs')}, and omit {Option('edges')}, {Option('nodes')} and "
                t"{Option('features')}."
            )
        return build_molecule_dataset(graphs, options)
    if nodes is None and features is not None and is_matrix(features):
        raise InputError(
            t"The rows of a feature matrix follow those of the nodes table. Pass {Option('nodes')}."
        )
    tables["graphs"] = graphs
    if options.fitted_schema.uses_bytes_repr:
        tables |= {k: enable_bytes_repr(t, k) for k, t in tables.items() if not is_matrix(t)}
    if has_edge_labels(tables, options):
        return build_edge_dataset(tables, options)
    return build_graph_dataset(tables, options)
