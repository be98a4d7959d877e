"""Holding out edges of a graph: the latest ones, or a random fraction."""

from typing import NamedTuple

import numpy as np

from minigcn.graph import link_heuristics
from minigcn.graph.fit_record import TRAIN, UNSEEN, FitRecord, warn_of_trained_rows
from minigcn.graph.graph import Graph
from minigcn.graph.identity import hash_pairs
from minigcn.graph.node_selection import positions
from minigcn.graph.pairs import (
    encode_pairs,
    filter_edges,
    get_unique_edges,
    orient_pairs,
    remove_edges,
)
from minigcn.graph.times import split_by_time, to_seconds
from minigcn.kernels import Array
from minigcn.randomness import get_generator, use_seed

MIN_EDGE_COUNT = 10  # with fewer held-out edges, a validation score would follow noise
NO_EDGES = np.empty((2, 0), np.int64)
LATEST_FRACTION = 0.15  # of the edges, for validation and again for a test


class Holdout(NamedTuple):
    """`graph` lacks `val_edges`. In a split by time, `later_edges` are those and any repeats."""

    graph: Graph
    val_edges: Array = NO_EDGES
    later_edges: Array | None = None

    @classmethod
    def by_time(cls, graph: Graph, is_later: Array, allow_repeats: bool) -> Holdout:
        past, pairs = hold_out_edges(graph, is_later, allow_repeats)
        if pairs.shape[1] < MIN_EDGE_COUNT or not find_events(past).any():
            return cls(graph, NO_EDGES, NO_EDGES)
        new_pairs = pairs[:, ~find_edges(past, pairs)]
        return cls(past, new_pairs if new_pairs.shape[1] >= MIN_EDGE_COUNT else NO_EDGES, pairs)


def split_edges(
    graph: Graph, share: float = 0.1, random_state: int | None = None, allow_repeats: bool = False
) -> tuple[Graph, Array]:
    """Hold out a fraction `share` of the edges. Return the rest of the graph, and their pairs.

    They are random, or with `edge_time` the latest. Of those, the pairs of a node with no earlier
    edge are left out, and without `allow_repeats` so are the pairs that have an earlier edge.
    """
    if not 0 <= share < 1:
        raise ValueError(f"share is {share}, but must be at least 0 and below 1.")
    if has_time_order(graph):
        graph, pairs = hold_out_edges(graph, find_latest_edges(graph, share), allow_repeats)
    elif allow_repeats:
        raise ValueError("allow_repeats needs edge_time, to tell a repeat from the earlier edge.")
    else:
        with use_seed(random_state):
            graph, pairs = hold_out_random_edges(graph, share)
    return graph, positions(pairs)


def hold_out_random_edges(
    graph: Graph, share: float, record: FitRecord | None = None, is_test: bool = False
) -> tuple[Graph, Array]:
    """With `record`, they are edges that it has not trained on, and at most half of its unseen.

    With `is_test` they exclude its validation edges too, on which the scorer was fitted.
    """
    edges = eligible = _sort_by_ids(get_unique_edges(graph), graph)
    count = int(share * edges.shape[1])
    if record:
        parts = record.find_parts(hash_pairs(graph, edges))
        eligible = edges[:, parts == UNSEEN if is_test else parts != TRAIN]
        count = min(count, eligible.shape[1] - int(np.sum(parts == UNSEEN)) // 2)
    held_out = get_generator().permutation(eligible, axis=1)[:, :count]
    if graph.directed:  # also hold out the reverse of each edge
        keys = encode_pairs(np.hstack([held_out, held_out[::-1]]), graph)
        held_out = edges[:, np.isin(encode_pairs(edges, graph), keys)]
    return remove_edges(graph, held_out), held_out


def _sort_by_ids(edges: Array, graph: Graph) -> Array:
    """Reorder `get_unique_edges`, so that a holdout depends on the ids and not on their order."""
    names = list(map(str, graph.node_ids or ()))
    order = np.array(sorted(range(len(names)), key=names.__getitem__))
    if (order == np.arange(len(order))).all():
        return edges
    ranks = np.argsort(order)[edges]
    ranks = ranks if graph.directed else np.sort(ranks, axis=0)
    return np.asarray(order[ranks[:, np.argsort(ranks[1] * graph.num_nodes + ranks[0])]])


def has_time_order(graph: Graph) -> bool:
    """Whether there are enough distinct times for training, validation and a test."""
    if graph.edge_time is None or not graph.edge_time.size:
        return False
    times = to_seconds(graph.edge_time)
    return bool(((times > times.min()) & (times < times.max())).any())


def find_latest_edges(graph: Graph, fraction: float, record: FitRecord | None = None) -> Array:
    """A mask of about that `fraction` of the edges. Equal times are on one side.

    With `record`, they are about half, at most, of those after the last that it has trained on.
    """
    assert graph.edge_time is not None
    if record:
        is_later = record.find_later_edges(graph)
        return np.asarray(is_later & find_latest_edges(graph, min(fraction, is_later.mean() / 2)))
    if not fraction:
        return np.zeros(len(graph.edge_time), bool)
    return split_by_time(to_seconds(graph.edge_time), (1 - fraction, fraction)).astype(bool)


def hold_out_edges(graph: Graph, is_later: Array, allow_repeats: bool) -> tuple[Graph, Array]:
    """Return the graph without the edges `is_later`, and the distinct pairs of those to predict.

    A node that has no earlier edge is in the graph only because of a later one. So its pairs are
    left out, unless too few others remain, as in a graph of citations.
    """
    past, pairs = filter_edges(graph, ~is_later), graph.edge_index[:, is_later & find_events(graph)]
    pairs = pairs[:, np.unique(encode_pairs(pairs, graph), return_index=True)[1]]
    pairs = pairs if allow_repeats else pairs[:, ~find_edges(past, pairs)]
    is_known = find_active_nodes(past)[pairs].all(axis=0)
    return past, pairs[:, is_known] if is_known.sum() >= MIN_EDGE_COUNT else pairs


def drop_trained_pairs(record: FitRecord, graph: Graph, pairs: Array, is_temporal: bool) -> Array:
    """Return the `pairs` that `record` has not trained on, and warn of the others."""
    is_kept = record.find_parts(hash_pairs(graph, pairs)) != TRAIN
    if is_temporal:
        earlier = filter_edges(graph, ~record.find_later_edges(graph))
        is_kept &= ~find_edges(earlier, pairs)
    warn_of_trained_rows(is_kept, "held-out edges")
    return pairs[:, is_kept]


def find_events(graph: Graph) -> Array:
    """A mask of the edges, without self loops and zero weights."""
    is_event = np.not_equal(*graph.edge_index)
    return np.asarray(is_event if graph.edge_weight is None else is_event & (graph.edge_weight > 0))


def find_edges(graph: Graph, pairs: Array) -> Array:
    """A mask of the `pairs` that are edges of `graph`."""
    return np.isin(encode_pairs(pairs, graph), encode_pairs(get_unique_edges(graph), graph))


def find_active_nodes(graph: Graph) -> Array:
    """A mask of the nodes that have an edge."""
    return np.asarray((graph.degrees + link_heuristics.get_out_degrees(graph))[:, 0] > 0)


def list_queries(pairs: Array, graph: Graph, sides: Array | None) -> Array:
    """Distinct pairs, with the node to rank for first. An undirected edge gives two."""
    if sides is None and not graph.directed:
        pairs = np.hstack([pairs, pairs[::-1]])
    return np.unique(orient_pairs(pairs, sides), axis=1)
