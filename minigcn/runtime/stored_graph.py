"""Exact predictions for new nodes of a graph in memory, from only their k-hop neighbourhoods.

The nodes at the frontier lose neighbours, so the file also takes each node's full-graph degree.
"""

from typing import Any

import numpy as np

from minigcn.columns.column import Array
from minigcn.columns.rows import ENDPOINTS, Rows, RowTable, build_index
from minigcn.columns.time_filter import find_past_messages, merge_listed_directions, to_node_seconds
from minigcn.errors import InputError, Option
from minigcn.runtime.rows import get_codec, predict_rows


class StoredGraph:
    """The rows of a graph, indexed by each node's incoming edges. `model` is from `open_model`."""

    def __init__(self, model: Any, nodes: Rows, edges: Rows) -> None:
        self.model, self.nodes, self.edges, self._codec = model, nodes, edges, get_codec(model)
        self._metadata, input_names = self._codec.metadata, self._codec.input_names
        if "degrees" not in input_names or self._metadata["hops"] is None:
            raise InputError(t"A stored graph needs an export with {Option('degrees', True)}.")
        if input_names & {"batch", "pairs"} or self._codec.is_two_sided:
            raise ValueError("A stored graph needs a model of the nodes of a one-sided graph.")
        self._index_of = build_index(self._codec.get_ids(RowTable("nodes", nodes), "id"), "node")
        self._times = self._codec.get_times("node", RowTable("nodes", nodes))
        messages = self._list_messages(edges, self._index_of, self._times)
        senders, receivers, edge_rows, weights = messages
        order = np.argsort(receivers, kind="stable")
        self._senders, self._edge_rows = senders[order], edge_rows[order]
        self._indptr = np.searchsorted(receivers[order], np.arange(len(nodes) + 1))
        self._degrees = self._compute_degrees(senders, receivers, weights, len(nodes))
        self._self_loops: dict[int, list[int]] = {}
        for node, row in np.c_[senders, edge_rows][senders == receivers].tolist():
            self._self_loops.setdefault(node, []).append(row)

    def predict(self, nodes: Rows, edges: Rows) -> Rows:
        """Return the predictions for new `nodes`, as if they and `edges` were in the graph."""
        ids = self._codec.get_ids(RowTable("nodes", nodes), "id")
        if not ids or any(node in self._index_of for node in ids):
            raise ValueError("Give at least one node, and none whose id is in the stored graph.")
        table = RowTable("edges", edges)
        endpoints = self._codec.get_ids(table, "source") + self._codec.get_ids(table, "target")
        neighbors = {node: self._index_of[node] for node in endpoints if node in self._index_of}
        local_index_of = build_index([*ids, *neighbors], "node")
        times = self._codec.get_times("node", RowTable("nodes", nodes))
        if times is not None and self._times is not None:
            times = np.concatenate([times, self._times[list(neighbors.values())]])
        senders, receivers, edge_rows, weights = self._list_messages(edges, local_index_of, times)
        if (is_stored := np.minimum(senders, receivers) >= len(ids)).any():
            raise ValueError(f"edges[{edge_rows[is_stored][0]}] joins two stored nodes.")
        stored_nodes, stored_edges = self._find_subgraph(list(neighbors.values()))
        degrees = self._compute_degrees(senders, receivers, weights, len(ids) + len(stored_nodes))
        degrees[len(ids) :] += self._degrees[stored_nodes]
        inputs: dict[str, Any] = {"degrees": degrees[:, 0]}
        if self._metadata["weighted"]:
            inputs["weighted_degrees"] = degrees[:, 1]
        nodes = nodes + [self.nodes[row] for row in stored_nodes]
        edges = edges + [self.edges[row] for row in stored_edges]
        return predict_rows(self.model, nodes, edges, **inputs)[: len(ids)]

    def _find_subgraph(self, frontier: list[int]) -> tuple[list[int], list[int]]:
        """Return the nodes and edges within the model's hops, given the nodes at the first hop."""
        nodes, edges = dict.fromkeys(frontier), set[int]()
        for _ in range(self._metadata["hops"] - 1):
            spans = [slice(self._indptr[node], self._indptr[node + 1]) for node in frontier]
            edges.update(row for span in spans for row in self._edge_rows[span].tolist())
            senders = {node for span in spans for node in self._senders[span].tolist()}
            frontier = [node for node in senders if node not in nodes]
            nodes.update(dict.fromkeys(frontier))
        edges.update(row for node in frontier for row in self._self_loops.get(node, ()))
        return list(nodes), sorted(edges)

    def _list_messages(
        self, edges: Rows, index_of: dict[str, int], times: Array | None
    ) -> list[Array]:
        """Return the sender, receiver, row and weight for each direction in which an edge sends."""
        table, codec, metadata = RowTable("edges", edges), self._codec, self._metadata
        ids = [codec.get_ids(table, role) for role in ENDPOINTS]
        edge_index = codec.index_endpoints(table, ids, index_of)
        weights = codec.get_weights(table) if metadata["weighted"] else np.ones(len(edges))
        messages = np.vstack([edge_index, np.arange(len(edges))])[:, weights != 0]
        kept = np.arange(listed_count := messages.shape[1])
        if metadata["both_directions"] or not metadata["directed"]:
            messages, kept = np.hstack([messages, messages[[1, 0, 2]]]), np.arange(2 * listed_count)
        if metadata.get("time_filter") and times is not None:
            seconds, edge_time = to_node_seconds(times, "nodes"), codec.get_times("edge", table)
            edge_time = None if edge_time is None else edge_time[messages[2]]
            kept = kept[find_past_messages(messages[:2], seconds, edge_time)]
        messages = messages[:, kept]
        weights = weights[messages[2]]
        if metadata["weighted"] and not metadata["directed"]:
            weights = merge_listed_directions(messages[:2], weights, kept >= listed_count)
        return [*messages, weights]

    def _compute_degrees(
        self, senders: Array, receivers: Array, weights: Array, count: int
    ) -> Array:
        """Return the in-degree and the weighted in-degree of `count` nodes, without self loops."""
        pairs, pair_indices = np.unique(receivers * count + senders, return_inverse=True)
        totals = np.bincount(pair_indices, weights, len(pairs))
        receivers, senders = np.divmod(pairs, count)
        columns = senders != receivers, totals * (senders != receivers)
        degrees = [np.bincount(receivers, column, count) for column in columns]
        return np.stack(degrees, axis=1, dtype=np.float64)
