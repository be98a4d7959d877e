"""Node ids, which are text and are matched exactly, except that 3.0 finds 3."""

from collections import Counter
from functools import cached_property, partial
from string.templatelib import Template

import numpy as np

from minigcn.columns.column import Array, Column
from minigcn.columns.parsing import find_respelled_id
from minigcn.columns.schema import qualify_ids
from minigcn.errors import Option
from minigcn.graph.types import BIPARTITE_TYPES

ID_NAMES = "id", "node_id", "node", "nodeid"
GRAPH_NAMES = "graph", "graph_id"
INDEX_ADVICE = 'call .reset_index(names="id") on the frame'


class NodeIds:
    """The ids in the order of the nodes. `table_name` is their source, for error messages."""

    def __init__(self, names: list[str], table_name: str) -> None:
        self.names, self.table_name = names, table_name
        self.is_for_prediction = False
        # Other columns that may hold the intended ids, each with the advice for that case.
        self.alternatives: list[tuple[Column, Template]] = []
        self.graph_column: str | None = None  # set if ids are unique only within a graph

    @classmethod
    def from_column(cls, column: Column, has_index: bool = False) -> NodeIds:
        """Check that the ids are present and unique. `has_index` is for a frame's integer index."""
        ids = cls(column.strings, column.source.name)
        if not ids.names:
            raise ValueError(f"{ids.table_name} has no rows. It needs at least one.")
        if column.missing.any():
            raise column.make_error(column.missing, "the id is blank. Give every row an id.")
        column.check_exact_ids()
        if len(ids.index_of) < len(ids.names):
            duplicate = next(name for name, count in Counter(ids.names).items() if count > 1)
            first_row = ids.names.index(duplicate)
            index_advice = f" If the index holds them, {INDEX_ADVICE}." * has_index
            raise column.make_error(
                ids.names.index(duplicate, first_row + 1),
                t"the id {duplicate!r} is also at {column.format_location(first_row)}. Keep one "
                t"row for each, or name the column of ids with {Option('id')}.{index_advice}",
            )
        return ids

    @cached_property
    def index_of(self) -> dict[str, int]:
        return dict(zip(self.names, range(len(self.names)), strict=True))

    def get_indices(self, column: Column) -> Array:
        """Return the node index of each id in `column`, or -1."""
        column.check_exact_ids()
        if (indices := column.look_up(self.index_of)).min(initial=0) < 0:
            unknown = column.take(rows := np.flatnonzero(indices < 0))
            indices[rows] = unknown.map_strings(partial(find_respelled_id, self.index_of), np.int64)
        return indices

    def get_unknown_node_advice(self) -> Template:
        drop = Option("drop_unknown_nodes", True)
        if self.is_for_prediction:
            return (
                t"The table also needs a row for each old node that an edge names, since "
                t"predictions depend on the neighbours' features. {drop} would change them."
            )
        return t"Add the nodes, or pass {drop}."


def concatenate_sides(sources: NodeIds, targets: NodeIds) -> NodeIds:
    """Return the ids "source:5", ..., "target:5", ... An id with no prefix finds a source."""
    sides = zip(BIPARTITE_TYPES, (sources, targets), strict=True)
    names = [f"{side}:{name}" for side, side_ids in sides for name in side_ids.names]
    ids = NodeIds(names, sources.table_name)
    ids.index_of = sources.index_of | ids.index_of
    return ids


def prefix_with_graph(ids: Column, graphs: Column) -> Column:
    return ids.with_strings(qualify_ids(graphs.strings, ids.strings))
