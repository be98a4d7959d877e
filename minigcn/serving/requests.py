"""Validating a JSON request, and encoding its rows as the model's tables were."""

from collections import ChainMap
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from minigcn.columns.column import Array, format_value, normalize_column_name
from minigcn.columns.encoders import RepeatsEncoder
from minigcn.columns.parsing import find_ids
from minigcn.columns.rows import ENDPOINTS, RowReader, Rows, RowTable, Tables, build_index
from minigcn.errors import Message
from minigcn.graph import Graph
from minigcn.graph.adjacency import WEIGHT_MESSAGE, find_invalid_weight
from minigcn.graph.collection import stack_rows
from minigcn.graph.entry_tables import count_duplicates
from minigcn.graph.extension import Extension, find_unique
from minigcn.graph.graph import EDGE_FIELDS
from minigcn.graph.signature import InputSignature
from minigcn.tables.features import Features

type Request = dict[str, Any]
type IndexOf = Mapping[str, int]
type NodeDates = Mapping[str, Mapping[str, str]]

MAX_LIST_LENGTH = 10_000
NODE_TABLES = "nodes", "target_nodes"
ID_LISTS = "ids", "target_ids"


def check_request(request: Any, keys: Collection[str]) -> None:
    """Raise unless `request` is an object with only those `keys`, each of the right type."""
    expected = f"This model takes the keys {', '.join(keys)}."
    if not isinstance(request, dict) or not request:
        raise ValueError(f"The request must be a JSON object with at least one key. {expected}")
    for key, items in request.items():
        if key not in keys:
            raise ValueError(f"The key {key[:60]!r} is not used. {expected}")
        if key == "k":
            continue
        holds_ids = key in (*ID_LISTS, "candidates")
        noun = "an id, which is a string or a number" if holds_ids else "an object of cells"
        if not isinstance(items, list):
            raise ValueError(f"{key} must be a list, and each item {noun}.")
        if len(items) > MAX_LIST_LENGTH:
            raise ValueError(
                f"{key} has {len(items):,} items, and the limit is {MAX_LIST_LENGTH:,}. "
                "Split the request."
            )
        types = (str, int, float) if holds_ids else (dict,)
        for index in (index for index, item in enumerate(items) if type(item) not in types):
            raise ValueError(f"{key}[{index}] must be {noun}.")


def transpose_rows(name: str, rows: Rows) -> dict[str, list[Any]]:
    """Return a column for each key of any row. Raise if another row lacks that key."""
    if not (keys := dict.fromkeys(key for row in rows for key in row)):
        raise ValueError(f"{name}[0] has no cells. Give it the columns of the training table.")
    return {key: RowTable(name, rows).get_cells(key) for key in keys}


def remove_option_advice(error: Exception) -> str:
    """Return the message without the clauses that name an option, which a client cannot pass."""
    text = "".join(part if isinstance(part, str) else "\0" for part in Message(error).parts)
    sentences = (
        ", or ".join(clause for clause in sentence.split(", or ") if "\0" not in clause)
        for sentence in text.removesuffix(".").split(". ")
    )
    return " ".join(f"{sentence}." for sentence in sentences if sentence) or str(error)


class NewNodes(NamedTuple):
    """A request's encoded nodes and edges. The fields are arguments of `Graph`.

    edge_index: indices of the stored graph, which continue with those of `ids`.
    """

    ids: list[str]
    edge_index: Array
    node_fields: dict[str, Any]
    edge_fields: dict[str, Any]


class RequestReader(RowReader):
    """Reads the nodes and edges that a request adds to `graph`, which has node ids.

    `node_dates` has the stored nodes' cells by id, for the features of labelled edges that are
    dates of their ends, such as "source.joined".
    """

    def __init__(
        self,
        signature: InputSignature,
        graph: Graph,
        uses_times: bool,
        node_dates: NodeDates | None = None,
    ) -> None:
        schema = signature.input_schema
        super().__init__(schema, schema.get_needed_times(uses_times))
        self.graph, self._node_dates = graph, node_dates or {}
        self._needs_pair_time = "edge" in schema.get_needed_times(False)
        self._ids = list(map(str, graph.node_ids or ()))
        self.index_of = dict(zip(self._ids, range(len(self._ids)), strict=True))
        # Without a node that has a time, an extension would count as a snapshot.
        self._anchor = None if graph.node_time is None else np.isnan(graph.node_time).argmin()

    def read_new_nodes(self, request: Request) -> tuple[NewNodes | None, IndexOf]:
        """Return any new nodes, and the index of each stored or new node's id."""
        tables = {name: RowTable(name, request.get(name, [])) for name in (*NODE_TABLES, "edges")}
        if not any(table.rows for table in tables.values()):
            return None, self.index_of
        new_ids, index_of = self._read_new_ids(tables)
        edge_index = self.read_endpoints(tables["edges"], index_of)
        if (is_stored := (edge_index < self.graph.num_nodes).all(axis=0)).any():
            raise ValueError(
                f"edges[{is_stored.argmax()}] joins two stored nodes. Each edge of a request needs "
                "a new node. Add this one to the stored tables, and reload them."
            )
        return self._encode_new_nodes(tables, new_ids, edge_index), index_of

    def read_pair_graph(self, request: Request) -> Graph:
        """For a model of labelled edges, return `pairs` as the edges of a graph of their ends."""
        tables = {name: RowTable(name, request.get(name, [])) for name in NODE_TABLES}
        tables["edges"] = pairs = self.read_pairs(request)
        has_types = self.schema.get_spec("node_type") and not self.is_two_sided
        if not (self._node_dates or has_types or self.schema.get_features("node")):
            self._add_unlisted_nodes(tables)  # they have no cells to give
        new_ids, index_of = self._read_new_ids(tables)
        edge_index = self.read_endpoints(pairs, index_of)
        for name, stored in self._node_dates.items():
            end, _, column = name.partition(".")
            is_target = self.is_two_sided and end == ENDPOINTS[1]
            padding = [None] * len(tables["nodes"].rows) * is_target
            new = padding + tables[NODE_TABLES[is_target]].get_cells(column)
            for row, node in zip(pairs.rows, edge_index[ENDPOINTS.index(end)], strict=True):
                index = node - len(self._ids)
                row[name] = stored[self._ids[node]] if index < 0 else new[index]
        new_nodes = self._encode_new_nodes(tables, new_ids, edge_index)
        return self.build_extension([new_nodes], directed=True).graph

    def build_extension(self, parts: list[NewNodes], directed: bool) -> Extension:
        """The new nodes of `parts` are numbered in order. A repeated id gets a suffix."""
        stored, edge_indices, new_ids = self.graph, [], dict[str, None]()
        for index, (ids, edges, _, _) in enumerate(parts):
            edge_indices.append(edges + len(new_ids) * (edges >= stored.num_nodes))
            for node in ids:
                while node in new_ids or node in self.index_of:
                    node += f" (request {index})"
                new_ids[node] = None
        edge_index, count = np.hstack(edge_indices), len(new_ids)
        has_ends = (edge_index < stored.num_nodes).any()
        anchors = [self._anchor or 0] * (self._anchor is not None or not has_ends)
        extra_nodes = np.array([*anchors, *range(stored.num_nodes, stored.num_nodes + count)], int)
        nodes, inverse = find_unique(np.concatenate([edge_index.ravel(), extra_nodes]))
        stored_nodes = nodes[: len(nodes) - count]
        fields = stored.take_nodes(stored_nodes)
        for name in parts[0].node_fields:
            fields[name] = stack_rows([fields[name], *(part.node_fields[name] for part in parts)])
        for name in EDGE_FIELDS:
            fields[name] = stack_rows([part.edge_fields[name] for part in parts])
        fields["node_ids"] = [*(self._ids[node] for node in stored_nodes.tolist()), *new_ids]
        fields["edge_index"] = inverse[: edge_index.size].reshape(2, -1)
        fields |= {"num_nodes": len(nodes), "directed": directed}
        return Extension(stored.replace(**fields), nodes)

    def read_pairs(self, request: Request) -> RowTable:
        """Return the table `pairs`. Unless a feature needs its time, that can be left out."""
        if not (rows := request.get("pairs")):
            raise ValueError("This model predicts for pairs. List at least one in pairs.")
        spec = None if self._needs_pair_time else self.time_columns.get("edge")
        for name in filter(None, (spec.name, spec.clock_name) if spec else ()):
            key = normalize_column_name(name)
            for row in rows:
                if name not in row and key not in map(normalize_column_name, row):
                    row[name] = None
        return RowTable("pairs", rows)

    def read_endpoints(self, table: RowTable, index_of: IndexOf) -> Array:
        return self.index_endpoints(
            table, [self.get_ids(table, end) for end in ENDPOINTS], index_of
        )

    def find_nodes(self, request: Request, key: str, side: str, index_of: IndexOf) -> list[int]:
        """Return the index of each id in the list `key`. `side` matters if the graph has two."""
        prefix, ids = f"{side}:" * self.is_two_sided, list(map(format_value, request.get(key, [])))
        if -1 in (indices := find_ids(index_of, [prefix + node for node in ids])):
            row, noun = indices.index(-1), side if self.is_two_sided else "node"
            raise ValueError(
                f"{key}[{row}]: {noun} {ids[row][:60]!r} is not in the graph. Check its spelling, "
                "or send its row as a new node."
            )
        return indices

    def get_node_id(self, node: int, new_ids: list[str]) -> str:
        """Return the id in the model, which in a two-sided graph starts with the side."""
        return self._ids[node] if node < len(self._ids) else new_ids[node - len(self._ids)]

    def _add_unlisted_nodes(self, tables: Tables) -> None:
        for end, side in enumerate(ENDPOINTS):
            table, prefix = (
                tables[NODE_TABLES[end * self.is_two_sided]],
                f"{side}:" * self.is_two_sided,
            )
            listed = set(self.get_ids(table, "target_id" if table.name != "nodes" else "id", "id"))
            ids = list(dict.fromkeys(self.get_ids(tables["edges"], side)))
            indices = find_ids(self.index_of, [prefix + node for node in ids])
            new_ids = (node for node, index in zip(ids, indices, strict=True) if index < 0)
            table.rows = table.rows + [{"id": n} for n in new_ids if n and n not in listed]

    def _read_new_ids(self, tables: Tables) -> tuple[list[str], IndexOf]:
        ids, keys = self.read_nodes(tables)
        for row, (key, index) in enumerate(zip(keys, find_ids(self.index_of, ids), strict=True)):
            if index >= 0 or not key["id"]:
                is_target = row >= (count := len(tables["nodes"].rows))
                location = f"{NODE_TABLES[is_target]}[{row - count * is_target}]"
                raise ValueError(
                    f"{location}: node {key['id']!r} is already in the stored graph. To predict "
                    f"for it, list it in {ID_LISTS[is_target]}."
                    if key["id"]
                    else f"{location}: the id is blank. Give each new node one."
                )
        new_index_of = {key: len(self._ids) + i for key, i in build_index(ids, "node").items()}
        return ids, ChainMap(self.index_of, new_index_of)

    def _encode_new_nodes(self, tables: Tables, ids: list[str], edge_index: Array) -> NewNodes:
        times = self.read_times(tables, len(ids), None)
        node_fields = self._encode_nodes(tables, ids, times) if ids else {}
        return NewNodes(ids, edge_index, node_fields, self._encode_edges(tables, edge_index, times))

    def _encode_nodes(
        self, tables: Tables, ids: list[str], times: dict[str, Array]
    ) -> dict[str, Any]:
        types: Any = [""] * len(ids)
        if self.is_two_sided:
            types = [node.partition(":")[0] for node in ids]
        elif self.graph.node_type is not None and (spec := self.schema.get_spec("node_type")):
            types = spec.parse(self.get_column(spec, tables), None, None)
        fields = {"x": self._encode_columns(tables, "node", times).to_matrix()}
        if (stored_times := self.graph.node_time) is not None:
            fields["node_time"] = times.get("node", np.full(len(ids), None, stored_times.dtype))
        return fields | {"node_type": np.array(types, object)}

    def _encode_edges(
        self, tables: Tables, edge_index: Array, times: dict[str, Array]
    ) -> dict[str, Any]:
        stored, fields = self.graph, dict[str, Any].fromkeys(EDGE_FIELDS)
        weights = self.get_weights(tables["edges"]) if stored.weighted else None
        if weights is not None and (row := find_invalid_weight(weights)) is not None:
            raise ValueError(f"edges[{row}] has the weight {weights[row]:g}. {WEIGHT_MESSAGE}.")
        features = self._encode_columns(tables, "edge", times)
        if any(spec.encoder == RepeatsEncoder() for spec in self.schema.get_features("edge")):
            nodes, inverse = find_unique(edge_index.ravel())
            repeats = count_duplicates(inverse.reshape(2, -1), weights, len(nodes), stored.directed)
            features.add("edge", RepeatsEncoder(), repeats[:, None].astype(np.float32))
        if spec := self.schema.get_spec("edge_type"):
            fields["edge_type"] = spec.parse(self.get_column(spec, tables), None, None)
        if stored.edge_time is not None and "edge" not in times:  # the model does not read them
            times = {"edge": np.full(edge_index.shape[1], None, stored.edge_time.dtype)}
        fields |= {"edge_weight": weights, "edge_time": times.get("edge")}
        return fields | {"edge_attr": features.to_dense()}

    def _encode_columns(self, tables: Tables, table: Any, times: dict[str, Array]) -> Features:
        features = Features()
        for spec in self.schema.inputs:
            if spec.role == "feature" and spec.table == table:
                parsed = spec.parse(self.get_column(spec, tables), None, times.get(table))
                features.add(table, spec.encoder, spec.encoder.transform(parsed))
        return features
