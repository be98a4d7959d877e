"""The pairs to predict, as the edges of a Graph: their ends, times and own columns."""

from typing import Any

import numpy as np

from minigcn.graph import Graph
from minigcn.graph.alignment import RowKeys, align_mask, align_rows, is_pandas
from minigcn.graph.graph import EDGE_FIELDS
from minigcn.graph.node_selection import positions
from minigcn.graph.pairs import check_pairs, orient_pairs
from minigcn.graph.signature import check_is_graph
from minigcn.graph.splitting import Examples
from minigcn.graph.times import check_comparable_times, check_times, to_seconds
from minigcn.graph.types import BIPARTITE_TYPES
from minigcn.history.aggregates import sort_events
from minigcn.kernels import Array

COLUMN_FIELDS = "edge_attr", "edge_weight", "edge_type"


def align_to_pairs(pairs: Any, **arguments: Any) -> list[Any]:
    """Return the `arguments` in the order of the first pandas index, among them or `pairs`."""
    ends = pairs if isinstance(pairs, list | tuple) else [pairs]
    if (first := next(filter(is_pandas, [*ends, *arguments.values()]), None)) is None:
        return list(arguments.values())
    keys = RowKeys(len(first), first.index.tolist(), first.index, "pair")
    return [
        (align_mask if name.endswith("mask") else align_rows)(values, keys, name)
        for name, values in arguments.items()
    ]


def build_pair_graph(
    graph: Graph, pairs: Any, time: Any = None, edge_attr: Any = None, *, infers_time: bool
) -> Graph:
    """Return a graph with an edge for each of `pairs`: a Graph, or node indices of shape (2, k).

    Pairs that are edges of `graph` take their columns from it, and with `infers_time` their times.
    """
    check_is_graph(graph)
    if isinstance(pairs, Graph):
        if time is None and edge_attr is None:
            return pairs
        raise ValueError(
            "pairs is a Graph, with its own times and columns. Omit time and edge_attr."
        )
    pairs = positions(pairs) if pairs is graph.edge_index else pairs
    ends = orient_pairs(check_pairs(pairs, graph), _find_targets(graph))
    fields: dict[str, Any] = dict.fromkeys(EDGE_FIELDS) | {"edge_attr": edge_attr}
    if time is not None:
        time = [time] * ends.shape[1] if np.ndim(time) == 0 else time
        fields["edge_time"] = time = check_times(time, ends.shape[1], "time")
        check_comparable_times(time=time, edge_time=graph.edge_time)
    names = [*COLUMN_FIELDS, *["edge_time"] * infers_time]
    if missing := [n for n in names if fields[n] is None and getattr(graph, n) is not None]:
        rows = _match_edges(graph, ends, time, missing)
        fields |= {name: getattr(graph, name)[rows] for name in missing}
    return graph.replace(edge_index=ends, directed=True, node_time=None, **fields)


def build_labelled_pairs(graph: Graph, pairs: Any, **arguments: Any) -> tuple[Any, ...]:
    """Return the pairs as a graph with their times, and the other `arguments`, aligned to them.

    The last two `arguments` are `time` and `edge_attr`. `pairs` of None means all edges of `graph`.
    """
    check_is_graph(graph)
    pairs = graph.edge_index if pairs is None else pairs
    *values, time, edge_attr = align_to_pairs(pairs, **arguments)
    return build_pair_graph(graph, pairs, time, edge_attr, infers_time=True), *values


def check_labels_have_times(pairs: Graph, rows: Array) -> None:
    """A pair with no time comes after all events, so it would see its own label."""
    if len(rows := rows if pairs.edge_time is None else rows[np.isnan(pairs.edge_time[rows])]):
        raise ValueError(
            f"{describe_pair(pairs, int(rows[0]))} has a label but no time. "
            "Give it a time, or remove its label."
        )


def group_pairs(pairs: Graph, rows: Array) -> Examples:
    """Group each of those `rows` with its duplicates and its reverse, for a split."""
    low, high = np.sort(pairs.edge_index[:, rows], axis=0)
    groups = np.unique(low * pairs.num_nodes + high, return_inverse=True)[1]
    return Examples(rows.astype(np.uint64), groups)


def has_only_edges_of(pairs: Graph, graph: Graph) -> bool:
    """Whether `pairs`, on the nodes of `graph`, has several edges and all are in `graph`."""
    if pairs.node_ids is not graph.node_ids or pairs.edge_index.shape[1] < 2:
        return False
    keys, edge_keys = (g.edge_index[0] * graph.num_nodes + g.edge_index[1] for g in (pairs, graph))
    return bool(np.isin(keys, edge_keys).all())


def describe_pair(pairs: Graph, row: int) -> str:
    names = pairs.node_ids or range(pairs.num_nodes)
    source, target = (names[node] for node in pairs.edge_index[:, row])
    return f"pair {row} ({source} -> {target})"


def _find_targets(graph: Graph) -> Array | None:
    types = graph.node_type
    is_two_sided = types is not None and set(types.tolist()) == set(BIPARTITE_TYPES)
    return np.asarray(types == BIPARTITE_TYPES[1]) if is_two_sided else None


def _match_edges(graph: Graph, ends: Array, time: Array | None, names: list[str]) -> Array:
    """Return the edge of `graph` that has each pair's ends and time, for its fields `names`.

    Repeats are matched in order, if the pairs list all of them and follow the edges' order.
    """
    edge_count = graph.edge_index.shape[1]
    all_ends = np.hstack([orient_pairs(graph.edge_index, _find_targets(graph)), ends])
    keys, times = all_ends[0] * graph.num_nodes + all_ends[1], np.zeros(all_ends.shape[1])
    if time is not None and graph.edge_time is not None:
        times = np.r_[to_seconds(graph.edge_time), to_seconds(time)]
    order = sort_events(keys, times)  # in each run of equal rows, the edges precede the pairs
    keys, times, is_pair = keys[order], times[order], order >= edge_count
    is_start = np.r_[True, (keys[1:] != keys[:-1]) | (times[1:] != times[:-1])][: len(order)]
    runs, starts = np.cumsum(is_start) - 1, np.flatnonzero(is_start)
    edge_counts, pair_counts = (np.bincount(runs, mask) for mask in (~is_pair, is_pair))
    indices = np.empty(ends.shape[1], np.intp)  # of each pair in `order`
    indices[order[is_pair] - edge_count] = np.flatnonzero(is_pair)
    pair_runs = runs[indices]

    def raise_unmatched(is_invalid: Array, problem: str) -> None:
        row, ids = int(is_invalid.argmax()), graph.node_ids or range(graph.num_nodes)
        fix = {"edge_attr": "Pass edge_attr=, or", "edge_time": "Pass time=, or"}.get(
            names[0], "So"
        )
        raise ValueError(
            f"Pair {row} ({ids[ends[0, row]]} -> {ids[ends[1, row]]}) {problem}, so its {names[0]} "
            f"is unknown. {fix} pass the pairs as the edges of a Graph, such as "
            "read_tables(new_edges, like=model).graph."
        )

    if not edge_counts[pair_runs].all():
        problem = "is not an edge of the graph" + " at its time" * (time is not None)
        raise_unmatched(edge_counts[pair_runs] == 0, problem)
    is_complete = (edge_counts == pair_counts)[pair_runs]
    offsets = edge_counts[pair_runs].astype(np.intp)
    rows = order[np.where(is_complete, indices - offsets, starts[pair_runs])]
    differs = np.zeros(len(order) - is_pair.sum(), bool)  # from the first edge of its run
    for name in names:
        values = to_seconds(graph.edge_time) if name == "edge_time" else getattr(graph, name)  # type: ignore[arg-type]
        changes = values[order[~is_pair]] != values[order[starts[runs[~is_pair]]]]
        differs |= changes.any(axis=1) if changes.ndim == 2 else changes
    is_ambiguous = np.isin(pair_runs, runs[~is_pair][differs])
    is_in_order = (np.diff(rows) > 0).all()
    if (is_ambiguous := is_ambiguous & ~(is_complete & is_in_order)).any():
        raise_unmatched(is_ambiguous, "matches several edges of the graph")
    return np.asarray(rows)
