"""Which graph each node belongs to, where the tables hold many graphs."""

from minigcn.columns.column import Array, Column
from minigcn.tables.edges import Edges
from minigcn.tables.node_ids import NodeIds


def read_membership(column: Column, ids: NodeIds | None, edges: Edges) -> tuple[NodeIds, Array]:
    """Return the graphs' ids and each node's graph index. `ids` are those of any graphs table."""
    if column.missing.any():
        raise column.make_error(column.missing, "the graph is blank. Name this node's graph.")
    ids = ids or NodeIds(list(dict.fromkeys(column.strings)), column.source.name)
    batch = ids.get_indices(column)
    if batch.min() < 0:
        name = column.strings[batch.argmin()]
        raise column.make_error(name, f"graph {name!r} is not in {ids.table_name}. Add it there.")
    if empty_graphs := ids.index_of.keys() - column.unique_strings:
        raise ValueError(
            f"{ids.table_name}: graph {min(empty_graphs)!r} has no node. "
            "Add its nodes, or remove it."
        )
    if (is_crossing := batch[edges.index[0]] != batch[edges.index[1]]).any():
        source, target = (edges.ids.names[node] for node in edges.index[:, is_crossing.argmax()])
        raise ValueError(
            f"{edges.table.name}: the edge from {source!r} to {target!r} joins two graphs. "
            "Remove it, or put both nodes in one graph."
        )
    return ids, batch
