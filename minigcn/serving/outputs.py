"""A model's output for the nodes of a stored graph, and for new nodes."""

from functools import partial

import numpy as np

from minigcn.autograd import Tensor, no_grad
from minigcn.graph import Graph
from minigcn.graph.extension import Extension, find_receptive_field
from minigcn.graph.pairs import filter_edges
from minigcn.graph.pieces import pad_piece
from minigcn.graph.warning import warn
from minigcn.kernels import Array, limit_threads
from minigcn.model.fitted import FittedModel, NumpyBackend, check_finite
from minigcn.planning import Trace
from minigcn.planning.incremental import ActivationCache
from minigcn.preprocessing.preprocessor import describe_node

MAX_BATCHED_SIZE = 2000  # of a request's nodes and entries of Â; a larger one would delay its batch


class NodeOutputs:
    """The output `name` of `model`, for a validated `graph`.

    New nodes take the stored activations, if the network has a trace. An ONNX file has none, and
    runs on their neighbourhood. A network with an obstacle runs on the whole graph.
    """

    def __init__(self, model: FittedModel, graph: Graph, name: str) -> None:
        self.model, self.graph, self.name = model, graph, name
        is_embedding = name == "embeddings"  # which a ranker shares
        self._values = (
            model.get_embeddings(graph) if is_embedding else model.predict_rows(graph, name)
        )
        self._cache = self._build_cache()
        times = graph.node_time if model.signature.time_filter else None
        # In a snapshot, the first node with a time changes every node's messages.
        is_snapshot = times is not None and bool(np.isnan(times).all())
        can_extract = self._cache or not model.task.predicts_links
        self._is_local = bool(model.hops is not None and not is_snapshot and can_extract)
        self._pattern = model.preprocessor.transform_graph(graph).pattern.csr

    def find_read_nodes(self, nodes: Array, endpoints: Array) -> set[int] | None:
        """The stored nodes that the rows of `nodes` depend on, or None if they are many.

        `endpoints` has the stored node of each new edge.
        """
        if not self._is_local:
            return None
        hops = self.model.require_hops()
        return find_receptive_field(self._pattern, nodes, endpoints, hops, MAX_BATCHED_SIZE)

    def compute_rows(self, nodes: Array, extension: Extension | None) -> Array:
        if extension is None:
            return np.asarray(self._values[nodes])
        if self._is_local:
            if self._cache:
                return self._compute_from_cache(self._cache, nodes, extension)
            return self._compute_from_piece(nodes, extension)
        return self.model.predict_rows(extension.append_to(self.graph), self.name, nodes)

    def prefill_cache(self, graph: Graph, extension: Extension) -> None:
        """Give the model this output of `graph`, the extended graph, from stored activations."""
        if self._cache and self._is_local:
            compute = partial(self.compute_rows, np.arange(graph.num_nodes), extension)
            self.model.get_cached(graph, self.name, compute)

    def _build_cache(self) -> ActivationCache | None:
        model, preprocessor = self.model, self.model.preprocessor
        if model.hops is None or not isinstance(model.backend, NumpyBackend):
            return None

        def forward(x: Tensor, graph: Graph) -> Tensor:
            return model.forward(x, graph)[self.name]

        x = preprocessor.get_features(self.graph)
        with no_grad(), limit_threads(model.options["n_jobs"]):
            trace = Trace(forward, x, fold_constants=False, edge_features=preprocessor.edge_width)
            graph = preprocessor.transform_graph(self.graph)
            return ActivationCache(trace, x, graph, stores_all=model.task.predicts_links)

    def _compute_from_cache(
        self, cache: ActivationCache, nodes: Array, extension: Extension
    ) -> Array:
        preprocessor, graph = self.model.preprocessor, extension.graph
        x, start = graph.x, int(np.searchsorted(extension.nodes, self.graph.num_nodes))
        if preprocessor.signature.usual_ranges:
            warn(
                preprocessor.describe_outliers(x[start:], lambda i: describe_node(graph, start + i))
            )
        if x is None or preprocessor.signature.indicator_count:
            # Without edges, it is no error that the model knows none of these ids.
            x = preprocessor.signature.build_features(filter_edges(graph, np.arange(0)))
        extension = extension._replace(graph=preprocessor.transform_graph(graph))
        with no_grad(), limit_threads(self.model.options["n_jobs"]):
            return check_finite(cache.compute_rows(extension, x, nodes), self.name)

    def _compute_from_piece(self, nodes: Array, extension: Extension) -> Array:
        model, stored, graph = self.model, self.graph, extension.graph
        all_nodes = np.union1d(extension.nodes, nodes)
        stored_nodes = all_nodes[all_nodes < stored.num_nodes]
        hops = model.require_hops() - int(nodes.min() >= stored.num_nodes)
        piece = model.extract_piece(stored, stored_nodes, max(hops, 0))
        new_indices = piece.graph.num_nodes + np.arange(len(all_nodes) - len(stored_nodes))
        indices = np.concatenate([piece.targets, new_indices])  # of `all_nodes` in the piece
        graph = graph.replace(outside=np.zeros((graph.num_nodes, 2)))
        extension = Extension(graph, indices[all_nodes.searchsorted(extension.nodes)])
        piece = piece._replace(graph=extension.append_to(piece.graph))
        if not getattr(model.backend, "takes_degrees", True):
            piece = pad_piece(piece, stored)
        targets = indices[all_nodes.searchsorted(nodes)]
        return check_finite(
            model.backend.compute(model, piece.graph, self.name, targets), self.name
        )
