"""A graph with new nodes, whose rows of Â are computed on demand without copying the graph."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from minigcn.graph.adjacency import LOOPLESS_KINDS, AdjacencyKind
from minigcn.graph.collection import stack_rows
from minigcn.graph.entry_tables import TableKind, compute_type_weights, get_entry_table
from minigcn.graph.graph import EDGE_FIELDS, NODE_FIELDS, Graph
from minigcn.kernels import Array, SparseMatrix, gather


class Extension(NamedTuple):
    """New nodes and their edges. Each edge has a new node, so it repeats no stored edge.

    graph: those edges, on some stored nodes and then the new nodes.
    nodes: the ascending index of each node of `graph`. The new ones follow all stored nodes.
    """

    graph: Graph
    nodes: Array

    def append_to(self, stored: Graph) -> Graph:
        """Return the whole graph. It takes time proportional to the size of `stored`."""
        graph, new = self.graph, slice(np.searchsorted(self.nodes, stored.num_nodes), None)
        parts = [stored, graph] if stored.edge_index.size else [graph]
        fields = {name: stack_rows([getattr(g, name) for g in parts]) for name in EDGE_FIELDS}
        for name in NODE_FIELDS:
            if (values := getattr(stored, name)) is not None:
                fields[name] = stack_rows([values, getattr(graph, name)[new]])
        return stored.replace(
            node_ids=(stored.node_ids or ()) + (graph.node_ids or ())[new],
            edge_index=np.hstack([stored.edge_index, self.nodes[graph.edge_index]]),
            **fields,
        )


class RowLookup:
    """Gathers the rows of `nodes` from stored ones, except for the ascending `updated_nodes`."""

    def __init__(self, nodes: Array, updated_nodes: Array) -> None:
        self._is_identity = np.array_equal(nodes, updated_nodes)
        if not self._is_identity:
            indices, self._is_updated = find_sorted(nodes, updated_nodes)
            self._updated_rows = indices[self._is_updated]
            self._stored_rows = np.where(self._is_updated, 0, nodes)

    def gather_rows(self, stored: Any, updated: Any) -> Any:
        """Both are dense or both are CSR. Either can be None if no row comes from it."""
        if self._is_identity:
            return updated
        count, updated_count = len(self._stored_rows), len(self._updated_rows)
        if updated_count == count:
            return gather(updated, self._updated_rows)
        rows = gather(stored, self._stored_rows)
        if updated_count and isinstance(rows, np.ndarray):
            rows[self._is_updated] = updated[self._updated_rows]
        elif updated_count:
            order = np.arange(count)
            order[self._is_updated] = count + self._updated_rows
            rows = stack_rows([rows, updated])[order]
        return rows


class ExtendedGraph:
    """`stored` and its `extension`, both with preprocessed edges."""

    def __init__(self, stored: Graph, extension: Extension) -> None:
        self.stored, (self.graph, self.nodes) = stored, extension
        self._stored_count = np.searchsorted(self.nodes, stored.num_nodes)
        self.node_count = stored.num_nodes + len(self.nodes) - self._stored_count
        a = self.graph.get_adjacency("none")
        rows, columns = a.entry_rows, a.entry_columns
        # A stored node already has its self loop.
        self.entries = np.flatnonzero((rows != columns) | (rows >= self._stored_count))
        self.receivers, self.senders = (self.nodes[end[self.entries]] for end in (rows, columns))
        self.weights = a.values[self.entries]
        self._local_receivers = rows[self.entries]

    def compute_degrees(self) -> Array:
        """`Graph.degrees`, for the nodes of the extension."""
        return self._add_stored(self.stored.degrees, self.graph.degrees)

    def compute_row_sums(self, nodes: Array, has_loops: bool) -> Array:
        """The row sums of A + I, or of A, for any `nodes`. A sum of 0 becomes 1."""
        stored = get_row_sums(self.stored, has_loops)
        weights = self.weights if has_loops else self.weights * (self.receivers != self.senders)
        added = np.bincount(self._local_receivers, weights, len(self.nodes))
        sums = RowLookup(nodes, self.nodes).gather_rows(stored, self._add_stored(stored, added))
        return np.where(sums == 0, 1, sums)

    def add_successors(self, nodes: Array) -> Array:
        """Ascending `nodes`, which include the extension's, and those that they send to."""
        stored_nodes = nodes[: np.searchsorted(nodes, self.stored.num_nodes)]
        csr = self.stored.get_adjacency("none").T.csr
        successors = csr.indices.take(_list_entries(csr.indptr, stored_nodes)[0])
        return find_unique(np.concatenate([nodes, successors]))[0]

    def _add_stored(self, stored: Array, added: Array) -> Array:
        totals = added.astype(stored.dtype)
        totals[: self._stored_count] += stored[self.nodes[: self._stored_count]]
        return totals


class AdjacencyRows:
    """The rows of the ascending `nodes` in the matrices of an `ExtendedGraph`.

    They have a column for each of the ascending `senders`, which include `nodes`.
    """

    def __init__(self, graph: ExtendedGraph, nodes: Array) -> None:
        self.graph, self.nodes, self._cache = graph, nodes, dict[Any, Any]()
        csr = graph.stored.get_adjacency("none").csr
        stored_nodes = nodes[: np.searchsorted(nodes, graph.stored.num_nodes)]
        self._stored_entries, lengths = _list_entries(csr.indptr, stored_nodes)
        new_rows, is_selected = find_sorted(graph.receivers, nodes)
        self._new_entries = graph.entries[is_selected]
        rows = np.concatenate([np.arange(len(lengths)).repeat(lengths), new_rows[is_selected]])
        self._order = rows.argsort(kind="stable")
        self._rows = rows.take(self._order)
        self._weights = self._merge(csr.data, graph.weights[is_selected])
        senders = self._merge(csr.indices, graph.senders[is_selected])
        self.senders, self._columns = find_unique(senders)
        self._indptr = np.concatenate([[0], np.bincount(rows, minlength=len(nodes)).cumsum()])

    def get_matrix(self, kind: AdjacencyKind) -> SparseMatrix:
        """These rows of `Graph.get_adjacency`."""
        return self._get_cached(kind, lambda: self._build_matrix(kind))

    def get_table(self, table: TableKind, width: int) -> Any:
        """The rows of `get_entry_table` for these entries."""
        return self._get_cached((table, width), lambda: self._build_table(table, width))

    def _build_matrix(self, kind: AdjacencyKind) -> SparseMatrix:
        values, has_loops = self._weights, kind not in LOOPLESS_KINDS
        if not has_loops:
            values = values * (self._diagonal_columns.take(self._rows) != self._columns)
        if kind == "ones":
            values = np.ones_like(values)
        elif kind == "mean":
            values = values / self.graph.compute_row_sums(self.nodes, has_loops).take(self._rows)
        elif kind in ("gcn", "symmetric"):
            roots = np.sqrt(self.graph.compute_row_sums(self.senders, has_loops))
            row_roots = roots.take(self._diagonal_columns).take(self._rows)
            values = values / (row_roots * roots.take(self._columns))
        arrays = values.astype(np.float32, copy=False), self._columns, self._indptr
        return SparseMatrix(csr_array(arrays, (len(self.nodes), len(self.senders))))

    def _build_table(self, table: TableKind, width: int) -> Any:
        if table == "shares":
            return compute_type_weights(self.get_table("types", width), self.get_matrix("none"))
        stored, new = (
            get_entry_table(g, table, width) for g in (self.graph.stored, self.graph.graph)
        )
        if table == "features":
            return self._merge(stored, new[self._new_entries])
        return SparseMatrix(self._merge(stored.csr, new.csr[self._new_entries]))

    def _merge(self, stored: Any, new: Any) -> Any:
        """From a row for each stored entry, and for each selected new one, to these entries."""
        parts = [gather(stored, self._stored_entries), new]
        is_dense = isinstance(new, np.ndarray)
        return gather(np.concatenate(parts) if is_dense else stack_rows(parts), self._order)

    @cached_property
    def _diagonal_columns(self) -> Array:
        return self.senders.searchsorted(self.nodes)

    def _get_cached[Value](self, key: Any, compute: Callable[[], Value]) -> Value:
        if key not in self._cache:
            self._cache[key] = compute()
        value: Value = self._cache[key]
        return value


def get_row_sums(graph: Graph, has_loops: bool) -> Array:
    """The float64 row sums of A + I, or of A."""

    def compute() -> Array:
        if not graph.weighted:
            return np.asarray(graph.degrees[:, 0] + np.float64(has_loops))
        csr = graph.get_adjacency("none" if has_loops else "sum").csr
        return np.add.reduceat(csr.data, csr.indptr[:-1], dtype=np.float64)

    return graph.get_cached(("row sums", has_loops), compute)


def find_receptive_field(
    csr: csr_array, targets: Array, endpoints: Array, hops: int, max_size: int
) -> set[int] | None:
    """Return a superset of the stored nodes within `hops` of `targets`, or None if it is large.

    `csr` is the stored graph's A + I, and `endpoints` are the stored nodes of the new edges.
    """
    nodes = targets[targets < csr.shape[0]]
    for hop in range(hops):
        if len(nodes):  # each row has a self loop
            if (csr.indptr.take(nodes + 1) - csr.indptr.take(nodes)).sum() > max_size:
                return None
            nodes = csr.indices.take(_list_entries(csr.indptr, nodes)[0])
        if hop == 0:
            nodes = np.concatenate([nodes, endpoints])
    return set(nodes.tolist())


def find_sorted(nodes: Array, sorted_nodes: Array) -> tuple[Array, Array]:
    """The index of each of `nodes` in `sorted_nodes`, and the mask of those that are there."""
    indices = sorted_nodes.searchsorted(nodes)
    return indices, np.concatenate([sorted_nodes, [-1]]).take(indices) == nodes


def find_unique(nodes: Array) -> tuple[Array, Array]:
    """`np.unique` with the inverse. A mask replaces its sort where `nodes` are many."""
    if 16 * len(nodes) <= (size := int(nodes.max(initial=0)) + 1):
        return np.unique(nodes, return_inverse=True)
    is_present = np.zeros(size, bool)
    is_present[nodes] = True
    return np.flatnonzero(is_present), (np.cumsum(is_present) - 1).take(nodes)


def _list_entries(indptr: Array, rows: Array) -> tuple[Array, Array]:
    """The indices of the entries in those `rows` of a CSR matrix, and each row's length."""
    starts = indptr.take(rows)
    lengths = indptr.take(rows + 1) - starts
    offsets = np.repeat(starts - lengths.cumsum() + lengths, lengths)
    return np.arange(len(offsets)) + offsets, lengths
