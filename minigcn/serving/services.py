"""The responses of each kind of model. A service is immutable, so that a reload can replace it."""

from collections.abc import Set
from dataclasses import dataclass, replace
from functools import partial
from threading import Lock
from typing import Any

import numpy as np

from minigcn.columns.molecules import Featurizer
from minigcn.columns.rows import ENDPOINTS, RowReader, Rows, RowTable
from minigcn.columns.time_filter import to_seconds
from minigcn.graph import Graph
from minigcn.graph.node_selection import positions
from minigcn.graph.pairs import filter_edges
from minigcn.kernels import Array
from minigcn.model import ranking
from minigcn.model.edges import predict_edges
from minigcn.model.fitted import FittedModel, NumpyBackend
from minigcn.serving.outputs import MAX_BATCHED_SIZE, NodeOutputs
from minigcn.serving.requests import (
    ID_LISTS,
    NODE_TABLES,
    IndexOf,
    NewNodes,
    NodeDates,
    Request,
    RequestReader,
    check_request,
    remove_option_advice,
    transpose_rows,
)
from minigcn.tables.reader import read_tables
from minigcn.tasks.targets import MulticlassTarget, MultilabelTarget

DEFAULT_K, MAX_SUGGESTION_COUNT = 10, 100_000
MAX_SCORE_COUNT = 10**9  # of a request's nodes times their candidates
MAX_PAST_TIME_COUNT = 10  # of a request's pairs, since each time takes a pass over the graph


@dataclass(eq=False)
class NodeQuery:
    """A parsed request for the `output` of `nodes`, in the stored graph with any `new_nodes`.

    read_nodes: the stored nodes that its result depends on, or None if it cannot join a batch.
    changed_nodes: the stored nodes that it adds edges to.
    Both also have its new ids, if the model can have learned vectors for them.
    """

    service: NodeService
    output: str
    nodes: Array
    new_nodes: NewNodes | None
    read_nodes: Set[int | str] | None = None
    changed_nodes: Set[int | str] = frozenset()


class Service:
    """Each of `endpoints` is a method, from a request to the rows of its response."""

    endpoints: tuple[str, ...] = "predict", "embed"
    graph: Graph | None = None

    def __init__(self, estimator: Any) -> None:
        self.model: FittedModel[Any] = estimator.fitted_

    def describe(self) -> dict[str, Any]:
        graph = self.graph
        sizes = {"nodes": graph.num_nodes, "edges": graph.edge_index.shape[1]} if graph else {}
        endpoints = [f"/{name}" for name in self.endpoints]
        return {"estimator": self.model.task.estimator_name, "endpoints": endpoints} | sizes

    def start_request(self, endpoint: str, request: Request) -> Rows | NodeQuery:
        """Return the response, or a query for a batch to compute."""
        rows: Rows = getattr(self, endpoint)(request)
        return rows

    def predict(self, request: Request) -> Rows:
        return self._respond(request, self.model.task.target.output_name)

    def embed(self, request: Request) -> Rows:
        return self._respond(request, "embeddings")

    def _respond(self, request: Request, output: str) -> Rows:
        keys, values = self._compute_outputs(request, output)
        return [key | row for key, row in zip(keys, self._decode(values, output), strict=True)]

    def _compute_outputs(self, request: Request, output: str) -> tuple[Rows, Array]:
        """Return the keys that identify each row of the response, and its values of `output`."""
        raise NotImplementedError

    def _decode(self, values: Array, output: str) -> Rows:
        """In the form of `minigcn.runtime.predict_rows`."""
        if output == "embeddings":
            return [{"embedding": row} for row in values.tolist()]
        target, names = self.model.task.target, self.model.task.get_class_names()
        labels: list[Any]
        if isinstance(target, MulticlassTarget):
            labels = [names[index] for index in target.predict_indices(values)]
        elif isinstance(target, MultilabelTarget):
            labels = [[names[i] for i in np.flatnonzero(row)] for row in target.decode(values)]
        else:
            return [{"prediction": row.squeeze().tolist()} for row in target.decode(values)]
        return [
            {"label": label, "probabilities": dict(zip(names, row, strict=True))}
            for label, row in zip(labels, values.tolist(), strict=True)
        ]


class GraphService(Service):
    """For a model of whole graphs. It stores none, and each request holds its own."""

    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
        self._estimator = estimator
        self._schema = self.model.signature.schema
        if self._schema.get_name("smiles"):
            Featurizer.from_schema(self._schema)  # a missing or changed RDKit fails at the start

    def _compute_outputs(self, request: Request, output: str) -> tuple[Rows, Array]:
        smiles_name = self._schema.get_name("smiles")
        check_request(request, ["graphs"] if smiles_name else ["graphs", "nodes", "edges"])
        if not request.get(required := "graphs" if smiles_name else "nodes"):
            raise ValueError(f"List at least one row in {required}.")
        tables = {name: transpose_rows(name, rows) for name, rows in request.items() if rows}
        if smiles_name:
            RowTable("graphs", request["graphs"]).get_smiles_column(smiles_name)  # refuses a list
            data = self._read_tables(**tables)
        else:
            name = self._schema.get_name("graph_column") or "graph"
            if "edges" not in tables:
                weight = ["weight"] * self.model.signature.weighted
                tables["edges"] = {column: [] for column in (*ENDPOINTS, name, *weight)}
            data = self._read_tables(**tables, graph_column=None if self._schema.specs else name)
        return [{"id": key} for key in data.ids or ()], self.model.predict(data.graphs, output)

    def _read_tables(self, **arguments: Any) -> Any:
        try:
            return read_tables(**arguments, like=self._estimator)
        except ValueError as error:
            raise ValueError(remove_option_advice(error)) from None


class EdgeService(Service):
    """For a model of labels on edges, with the history in `graph`."""

    graph: Graph

    def __init__(self, estimator: Any, graph: Graph, node_dates: NodeDates) -> None:
        super().__init__(estimator)
        self.graph, task = graph, self.model.task
        self._reader = RequestReader(task.encoder.signature, graph, True, node_dates)
        task.prepare_inputs(graph, filter_edges(graph, np.arange(1)))  # validates the history

    def _compute_outputs(self, request: Request, output: str) -> tuple[Rows, Array]:
        check_request(request, ["pairs", "nodes", *["target_nodes"] * self._reader.is_two_sided])
        pairs = self._reader.read_pair_graph(request)
        keys = _list_pair_keys(self._reader, RowTable("pairs", request["pairs"]))
        return keys, predict_edges(self.model, self.graph, pairs, output)


class NodeService(Service):
    """For a model that labels or embeds the nodes of `graph`."""

    graph: Graph

    def __init__(self, estimator: Any, graph: Graph) -> None:
        super().__init__(estimator)
        model, self.graph = self.model, self.model.preprocessor.validate(graph)
        uses_times = bool(model.signature.time_filter or getattr(model.task, "history", None))
        self._reader = RequestReader(model.signature, self.graph, uses_times)
        self._outputs, self._lock = dict[str, NodeOutputs](), Lock()
        side_count = 1 + self._reader.is_two_sided
        self._new_keys = [*NODE_TABLES[:side_count], "edges"]
        self._node_keys = [*ID_LISTS[:side_count], *self._new_keys]
        target = getattr(model.task, "target", None)
        self._main_output = target.output_name if target else "embeddings"
        self._get_outputs(self._main_output)

    def predict(self, request: Request) -> Rows:
        return self._respond(request, self._main_output)

    def start_request(self, endpoint: str, request: Request) -> Rows | NodeQuery:
        if endpoint != "embed" and self.model.task.predicts_links:
            return super().start_request(endpoint, request)
        output = "embeddings" if endpoint == "embed" else self._main_output
        query = self._read_query(request, output)
        if (new := query.new_nodes) and len(query.nodes) + len(new.ids) <= MAX_BATCHED_SIZE:
            endpoints = new.edge_index[new.edge_index < self.graph.num_nodes]
            read_nodes = self._get_outputs(output).find_read_nodes(query.nodes, endpoints)
            if read_nodes is not None and new.edge_index.shape[1] <= MAX_BATCHED_SIZE:
                signature = self.model.signature
                ids = new.ids if signature.num_nodes or signature.num_vectors else ()
                query.read_nodes = read_nodes.union(ids)
                query.changed_nodes = {*endpoints.tolist(), *ids}
                return query
        return self.compute_responses([query])[0]

    def compute_responses(self, queries: list[NodeQuery]) -> list[Rows]:
        """For queries of one output, of which none changes a node that another reads."""
        keys, nodes, new_count, stored = [], [], 0, self.graph
        for query in queries:
            new_ids = query.new_nodes.ids if query.new_nodes else []
            keys.append([self._get_key(node, new_ids) for node in query.nodes.tolist()])
            nodes.append(query.nodes + new_count * (query.nodes >= stored.num_nodes))
            new_count += len(new_ids)
        parts, output = [query.new_nodes for query in queries if query.new_nodes], queries[0].output
        extension = self._reader.build_extension(parts, stored.directed) if parts else None
        values = self._get_outputs(output).compute_rows(np.concatenate(nodes), extension)
        rows = iter(self._decode(values, output))
        return [[key | next(rows) for key in query_keys] for query_keys in keys]

    def _respond(self, request: Request, output: str) -> Rows:
        return self.compute_responses([self._read_query(request, output)])[0]

    def _read_query(self, request: Request, output: str) -> NodeQuery:
        check_request(request, self._node_keys)
        new_nodes, index_of = self._read_new_nodes(request)
        nodes = self._select_nodes(request, index_of, len(new_nodes.ids) if new_nodes else 0)
        return NodeQuery(self, output, nodes, new_nodes)

    def _get_outputs(self, name: str) -> NodeOutputs:
        """A classifier's embeddings take memory, so they wait for their first request."""
        if name not in self._outputs:
            with self._lock:
                if name not in self._outputs:
                    self._outputs[name] = NodeOutputs(self.model, self.graph, name)
        return self._outputs[name]

    def _read_new_nodes(self, request: Request) -> tuple[NewNodes | None, IndexOf]:
        if self.model.backend.fixed_graph and any(map(request.get, self._new_keys)):
            raise ValueError(
                "This file has a graph built in, so it takes no new nodes. Serve the .npz file, "
                "or export the model with no graph."
            )
        return self._reader.read_new_nodes(request)

    def _select_nodes(self, request: Request, index_of: IndexOf, new_count: int) -> Array:
        """The nodes in the lists of ids, or without those lists, the new nodes."""
        nodes = list(range(self.graph.num_nodes, self.graph.num_nodes + new_count))
        if not request.keys().isdisjoint(ID_LISTS):
            find_nodes = partial(self._reader.find_nodes, request, index_of=index_of)
            nodes = [n for args in zip(ID_LISTS, ENDPOINTS, strict=True) for n in find_nodes(*args)]
        if not nodes:
            raise ValueError("List at least one stored node in ids, or one new node in nodes.")
        return np.array(nodes)

    def _get_key(self, node: int, new_ids: list[str]) -> dict[str, str]:
        node_id = self._reader.get_node_id(node, new_ids)
        if not self._reader.is_two_sided:
            return {"id": node_id}
        side, _, node_id = node_id.partition(":")
        return {"id": node_id, "side": side}


class LinkService(NodeService):
    """New nodes change the candidates' scores too, so it ranks them on the extended graph."""

    endpoints = "predict", "recommend", "embed"

    def __init__(self, estimator: Any, graph: Graph) -> None:
        super().__init__(estimator, graph)
        model = self._pair_model = self.model
        ranking.recommend(model, self.graph, 1, positions([0]), None)  # fills the caches
        if model.task.scorer:
            self._pair_model = replace(model, backend=_StoredEmbeddings(model))

    def predict(self, request: Request) -> Rows:
        check_request(request, ["pairs", *self._new_keys])
        table = self._reader.read_pairs(request)
        graph, index_of, _ = self._read_graph(request, bool(self.model.task.history))
        pairs = self._reader.read_endpoints(table, index_of)
        times = self._reader.get_times("edge", table) if self.model.task.history else None
        if times is None or np.isnan(times).all():
            model = self._pair_model if graph is self.graph else self.model
            probabilities = ranking.predict_pairs(model, graph, pairs)
        else:
            seconds = to_seconds(times, np.inf)
            _check_past_time_count(seconds, graph)
            probabilities = ranking.predict_pairs_as_of(self.model, graph, pairs, seconds)
        rows = zip(_list_pair_keys(self._reader, table), probabilities.tolist(), strict=True)
        return [key | {"probability": probability} for key, probability in rows]

    def recommend(self, request: Request) -> Rows:
        check_request(request, [*self._node_keys, "k", "candidates"])
        if type(k := request.get("k", DEFAULT_K)) is not int or k < 1:
            raise ValueError(f"k is {repr(k)[:60]}, but must be an integer, 1 or more.")
        graph, index_of, new_ids = self._read_graph(request, needs_all_embeddings=True)
        nodes, candidates = self._select_nodes(request, index_of, len(new_ids)), None
        if (count := len(nodes) * min(k, graph.num_nodes)) > MAX_SUGGESTION_COUNT:
            raise ValueError(
                f"The request is for {count:,} suggestions, and the limit is "
                f"{MAX_SUGGESTION_COUNT:,}. Lower k, or split the request."
            )
        if "candidates" in request:
            sides = {self._get_key(node, new_ids).get("side") for node in nodes.tolist()}
            if len(sides) > 1:
                raise ValueError("candidates are of one side. Send a request for each side.")
            side = ENDPOINTS[sides != {ENDPOINTS[1]}]
            indices = self._reader.find_nodes(request, "candidates", side, index_of)
            candidates = positions(np.array(indices, np.int64))
        _check_score_count(len(nodes), graph.num_nodes if candidates is None else len(indices))
        top_k = ranking.recommend(self.model, graph, k, positions(nodes), candidates)
        return [
            {"source": self._get_key(node, new_ids)["id"]}
            | {"target": self._get_key(other, new_ids)["id"], "probability": probability}
            for node, *row in zip(nodes.tolist(), *(a.tolist() for a in top_k), strict=True)
            for other, probability in zip(*row, strict=True)
            if other >= 0
        ]

    def _read_graph(
        self, request: Request, needs_all_embeddings: bool
    ) -> tuple[Graph, IndexOf, list[str]]:
        new_nodes, index_of = self._read_new_nodes(request)
        if new_nodes is None:
            return self.graph, index_of, []
        extension = self._reader.build_extension([new_nodes], self.graph.directed)
        graph = extension.append_to(self.graph)
        if needs_all_embeddings:
            self._get_outputs("embeddings").prefill_cache(graph, extension)
        return graph, index_of, new_nodes.ids


class _StoredEmbeddings(NumpyBackend):
    """Scores pairs from the cached embeddings of a link `model`, whichever backend it has."""

    def __init__(self, model: FittedModel) -> None:
        self._model = model

    def compute(
        self, model: FittedModel, graph: Graph, output: str, rows: Array | None, **indices: Array
    ) -> Array:
        embeddings = self._model.get_embeddings(graph)
        return embeddings if rows is None else embeddings[rows]


def _list_pair_keys(reader: RowReader, pairs: RowTable) -> Rows:
    ids = zip(*(reader.get_ids(pairs, end) for end in ENDPOINTS), strict=True)
    return [dict(zip(ENDPOINTS, pair, strict=True)) for pair in ids]


def _check_score_count(node_count: int, candidate_count: int) -> None:
    if node_count * candidate_count > MAX_SCORE_COUNT:
        raise ValueError(
            f"The request ranks up to {candidate_count:,} candidates for each of {node_count:,} "
            f"nodes, and the limit is {MAX_SCORE_COUNT:,} pairs. List candidates, or split it."
        )


def _check_past_time_count(seconds: Array, graph: Graph) -> None:
    end = -np.inf if graph.edge_time is None else to_seconds(graph.edge_time).max(initial=-np.inf)
    if (count := len(np.unique(seconds[seconds <= end]))) > MAX_PAST_TIME_COUNT:
        raise ValueError(
            f"pairs has {count:,} different times up to that of the last stored edge, and the "
            f"limit is {MAX_PAST_TIME_COUNT}. Split the request, or leave the times out."
        )
