"""An estimator's methods on a Dask cluster, with the results that it gives on one machine.

Each function takes the estimator, its graph or list of graphs, a `dask.distributed.Client`, and
then the other arguments of the method of the same name. The scheduler holds the inputs of each
unfinished task, so it can repeat the task if a worker dies.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from scipy.sparse.csgraph import reverse_cuthill_mckee

from minigcn.estimators.base import Estimator, check_top_k
from minigcn.extras import import_optional
from minigcn.graph import Graph
from minigcn.graph.node_selection import positions
from minigcn.graph.pairs import check_pairs, filter_edges
from minigcn.graph.pieces import Piece
from minigcn.kernels import Array
from minigcn.kernels.dense import split_rows
from minigcn.model.fitted import FittedModel
from minigcn.tasks.row_selection import list_graphs

__all__ = ["predict", "predict_proba", "recommend", "transform"]

TASKS_PER_THREAD = 2  # at least so many are made, and at most so many are unfinished
MAX_TASK_ROW_COUNT = 100_000


def predict(model: Estimator, graph: Any, client: Any, *args: Any, **options: Any) -> Any:
    """`model.predict(graph, ...)`."""
    return call_method("predict", model, graph, client, *args, **options)


def predict_proba(model: Estimator, graph: Any, client: Any, *args: Any, **options: Any) -> Any:
    """`model.predict_proba(graph, ...)`."""
    return call_method("predict_proba", model, graph, client, *args, **options)


def transform(model: Estimator, graph: Any, client: Any, *args: Any, **options: Any) -> Any:
    """`model.transform(graph, ...)`."""
    return call_method("transform", model, graph, client, *args, **options)


def recommend(model: Estimator, graph: Graph, client: Any, *args: Any, **options: Any) -> Any:
    """`model.recommend(graph, ...)`. Each worker holds the whole graph."""
    return call_method("recommend", model, graph, client, *args, **options)


def call_method(name: str, model: Any, graph: Any, client: Any, *args: Any, **options: Any) -> Any:
    if not isinstance(client, import_optional("distributed").Client):
        raise ValueError(
            f"client is a {type(client).__name__}, but must be a dask.distributed.Client. "
            "Connect with Client(address)."
        )
    if not hasattr(type(model), name):
        raise ValueError(f"A {type(model).__name__} has no method {name}.")
    cluster, task = _Cluster(client), model.fitted_.task
    if task.is_graph_level:
        return _call_on_graphs(cluster, model, name, graph, *args, **options)
    if model.predicts_edge_labels:
        return _call_on_edges(cluster, model, name, graph, *args, **options)
    if name == "recommend":
        return _recommend(cluster, model, graph, *args, **options)
    if task.predicts_links and name != "transform":
        return _call_on_pairs(cluster, model, name, graph, *args, **options)
    model = type(model).from_fitted(replace(model.fitted_, backend=_PieceBackend(cluster, model)))
    return getattr(model, name)(graph, *args, **options)


class _Cluster:
    def __init__(self, client: Any) -> None:
        self._client = client
        self._task_limit = TASKS_PER_THREAD * max(sum(client.nthreads().values()), 1)

    def split_rows(self, row_count: int) -> list[slice]:
        return split_rows(row_count, max(self._task_limit, -(-row_count // MAX_TASK_ROW_COUNT)))

    def map_parts(
        self, function: Callable[..., Any], model: Any, shared: Any, parts: Iterable[Any]
    ) -> list[Any]:
        """`function(model, shared, part)` for each of `parts`, which are consumed lazily."""
        as_completed = import_optional("distributed").as_completed
        fitted = model.fitted_
        if fitted.options["n_jobs"] is None:  # Dask runs a task on each core
            fitted = replace(fitted, options=fitted.options | {"n_jobs": 1})
        inputs = self._submit(pickle.loads, (type(model).from_fitted(fitted), shared))
        index_of, results = {}, {}

        def submit_parts() -> Iterator[Any]:
            for index, part in enumerate(parts):
                index_of[future := self._submit(_run_part, (function, part), inputs)] = index
                yield future

        futures = submit_parts()
        unfinished = as_completed(list(islice(futures, self._task_limit)), loop=self._client.loop)
        for future in unfinished:
            results[index_of.pop(future)] = future.result()
            unfinished.update(list(islice(futures, 1)))
        return [results[index] for index in range(len(results))]

    def _submit(self, function: Callable[..., Any], value: Any, *futures: Any) -> Any:
        """Unlike `Client.scatter`, this does not leave the only copy of `value` on a worker."""
        import dask

        content = import_optional("distributed.protocol.pickle").dumps(value)
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
            return self._client.submit(function, content, *futures, pure=False)


def _run_part(content: bytes, inputs: tuple[Any, Any]) -> Any:
    function, part = pickle.loads(content)
    return function(*inputs, part)


@dataclass
class _PieceBackend:
    """Sends each worker only pieces. Validation, warnings and decoding stay on this machine."""

    cluster: _Cluster
    estimator: Any
    fixed_graph: str | None = None

    def compute(
        self, model: FittedModel, graph: Graph, output: str, rows: Array | None, **indices: Array
    ) -> Array:
        model = self.estimator.fitted_
        if model.backend.fixed_graph:
            raise ValueError(
                "This file has a graph built in, so it cannot run on a piece of it. Use the .npz "
                "file, or export the model with no graph."
            )
        hops, padding = model.require_hops(), not getattr(model.backend, "takes_degrees", True)
        # Neighbours are near each other in this order, so the pieces overlap less.
        order = reverse_cuthill_mckee(model.preprocessor.transform_graph(graph).pattern.csr, True)
        order = order if rows is None else order[np.isin(order, rows)]
        if len(order) == 0:
            return np.asarray(model.backend.compute(model, graph, output, rows))
        parts = self.cluster.split_rows(len(order))
        pieces = (model.extract_piece(graph, order[part], hops, padding) for part in parts)
        outputs = self.cluster.map_parts(_compute_piece, self.estimator, output, pieces)
        row_of = np.zeros(graph.num_nodes, np.intp)
        row_of[order] = np.arange(len(order))
        return np.asarray(np.concatenate(outputs)[row_of if rows is None else row_of[rows]])


def _compute_piece(estimator: Any, output: str, piece: Piece) -> Any:
    model = estimator.fitted_
    return model.backend.compute(model, piece.graph, output, np.asarray(piece.targets))


def _call_on_graphs(cluster: _Cluster, model: Any, name: str, graphs: Sequence[Graph]) -> Array:
    graphs = list_graphs(graphs)
    if isinstance(graphs, Graph):
        return getattr(model, name)(graphs)  # type: ignore[no-any-return]  # which raises
    parts = (graphs[rows] for rows in cluster.split_rows(len(graphs)))
    return np.concatenate(
        cluster.map_parts(lambda model, _, part: getattr(model, name)(part), model, None, parts)
    )


def _call_on_edges(
    cluster: _Cluster,
    model: Any,
    name: str,
    graph: Graph,
    pairs: Any,
    time: Any = None,
    edge_attr: Any = None,
) -> Array:
    def call_on_rows(model: Any, graphs: tuple[Graph, Graph], rows: Any) -> Any:
        return getattr(model, name)(graphs[0], filter_edges(graphs[1], rows))

    pairs = model._build_pairs(graph, pairs, time, edge_attr)
    parts = cluster.split_rows(pairs.edge_index.shape[1])
    return np.concatenate(cluster.map_parts(call_on_rows, model, (graph, pairs), parts))


def _call_on_pairs(cluster: _Cluster, model: Any, name: str, graph: Graph, pairs: Any) -> Array:
    def call_on_part(model: Any, graph: Graph, pairs: Array) -> Any:
        return getattr(model, name)(graph, positions(pairs))

    pairs = check_pairs(pairs, model.fitted_.preprocessor.validate(graph))
    parts = (pairs[:, rows] for rows in cluster.split_rows(pairs.shape[1]))
    return np.concatenate(cluster.map_parts(call_on_part, model, graph, parts))


def _recommend(
    cluster: _Cluster,
    model: Any,
    graph: Graph,
    k: int = 10,
    nodes: Any = None,
    candidates: Any = None,
) -> tuple[Array, Array]:
    def recommend_part(model: Any, shared: tuple[Graph, Any], nodes: Array) -> Any:
        return model.recommend(shared[0], k, positions(nodes), shared[1])

    check_top_k(k)
    fitted, graph = model.fitted_, model.fitted_.preprocessor.validate(graph)
    queries = np.arange(graph.num_nodes) if nodes is None else graph.select(nodes)
    rows = np.arange(len(queries))
    if nodes is None and (is_target := fitted.task.find_targets(graph)) is not None:
        rows = rows[~is_target]  # a target gets suggestions only if it is named
    parts = [rows[part] for part in cluster.split_rows(len(rows))]
    results = cluster.map_parts(
        recommend_part, model, (graph, candidates), map(queries.take, parts)
    )
    shape = len(queries), max(indices.shape[1] for indices, _ in results)
    top_nodes, probabilities = np.full(shape, -1), np.zeros(shape, np.float32)
    for part, (indices, values) in zip(parts, results, strict=True):
        columns = slice(indices.shape[1])
        top_nodes[part, columns], probabilities[part, columns] = indices, values
    return top_nodes, probabilities
