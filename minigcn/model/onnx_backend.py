"""Predicting with an exported file, in onnxruntime."""

from typing import Any

import numpy as np

from minigcn.columns.parsing import find_ids
from minigcn.errors import Message, Option
from minigcn.graph import Graph
from minigcn.graph.signature import InputSignature
from minigcn.graph.warning import warn
from minigcn.kernels import Array
from minigcn.kernels.threads import resolve_n_jobs
from minigcn.model.fitted import FittedModel
from minigcn.model.known_labels import scatter_codes
from minigcn.onnx.input_feed import build_graph_feed
from minigcn.onnx.runtime import CudaSessions, check_cuda_available, hash_adjacency, hash_attributes
from minigcn.runtime.session import open_session, ort, read_metadata


class OnnxBackend:
    """Computes an estimator's outputs from an ONNX file, instead of from its NumPy network."""

    def __init__(self, model: bytes, device: str) -> None:
        self._init_args, options = (model, device), ort.SessionOptions()
        if device == "cuda":  # this session then only provides the metadata
            check_cuda_available()
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        self.session = open_session(model, "cpu", options)
        if "estimator" not in self.session.get_modelmeta().custom_metadata_map:
            raise ValueError("it was not exported from an estimator, so run it with onnxruntime")
        self.header = read_metadata(self.session)
        self.fixed_graph: str | None = self.header["fixed_graph"]
        self.takes_columns = "columns" in self.header
        arguments = *self.session.get_inputs(), *self.session.get_overridable_initializers()
        names = {argument.name for argument in arguments}
        self.takes_degrees, self.takes_known_labels = "degrees" in names, "known_labels" in names
        self._cuda_sessions = None
        if device == "cuda":
            portable = self.header.get("portable", False)
            self._cuda_sessions = CudaSessions(model, self.header["settings"], portable)
            hint = t"Use the .npz file, or export the model with {Option('portable', True)}."
            warn([] if portable else [Message(t"This file's loops are slow on a GPU. {hint}")])
        elif (n_jobs := self.header["options"]["n_jobs"]) is not None:
            options.intra_op_num_threads = resolve_n_jobs(n_jobs)
            self.session = open_session(model, "cpu", options)

    def __reduce__(self) -> tuple[Any, ...]:  # a session cannot be pickled
        return OnnxBackend, self._init_args

    def compute(
        self, model: FittedModel, graph: Graph, output: str, rows: Array | None, **indices: Array
    ) -> Array:
        outputs = self._compute_all(model.signature, graph, output, indices)
        return outputs if rows is None else outputs[rows]

    def _compute_all(
        self, signature: InputSignature, graph: Graph, output: str, indices: dict[str, Array]
    ) -> Array:
        if signature.num_nodes is None or (self.takes_columns and not self.fixed_graph):
            return self._run(output, signature, graph, **indices)
        # The file has its own node indices, so relabel the graph.
        if self.fixed_graph and "matches" not in (cache := signature.get_cache(graph)):
            if difference := self._compare_with_fixed_graph(signature, graph):
                raise ValueError(
                    f"This file has another graph built in: the two differ in {difference}. Give "
                    "it that graph's nodes, with the same edges or none, or export the model again."
                )
            cache["matches"] = True
        model_index, relabeled = signature.get_node_indices(graph), signature.relabel_edges(graph)
        if graph.x is not None:
            relabeled = relabeled.replace(x=graph.x[np.argsort(model_index)])
        if (codes := indices.get("known_labels")) is not None:
            codes = scatter_codes(codes, model_index, relabeled.num_nodes)
            result = self._run(output, signature, relabeled, known_labels=codes)
            return np.asarray(result[model_index])
        indices = {name: model_index[nodes] for name, nodes in indices.items()}
        result = self._run(output, signature, relabeled, **indices)
        return result[model_index] if output == "embeddings" or not indices else result

    def _run(self, output: str, signature: InputSignature, graph: Graph, **indices: Array) -> Array:
        if self._cuda_sessions:
            return self._cuda_sessions.run(signature, graph, output, self.takes_columns, **indices)
        inputs = build_graph_feed(self.session, signature, graph, self.takes_columns, **indices)
        return np.asarray(self.session.run([output], inputs)[0])

    def _compare_with_fixed_graph(self, signature: InputSignature, graph: Graph) -> str | None:
        """Return the name of the first part of `graph` that differs from the built-in one."""
        matches = graph.num_nodes == signature.num_nodes
        if signature.node_ids and graph.node_ids:  # without features, a subset is sufficient
            index_of = {str(node): index for index, node in enumerate(signature.node_ids)}
            indices = set(find_ids(index_of, map(str, graph.node_ids))) - {-1}
            matches = len(indices) == graph.num_nodes and (matches or graph.x is None)
        if not matches:
            return "nodes"
        relabeled = signature.relabel_edges(graph)
        if graph.edge_index.size and hash_adjacency(relabeled) != self.fixed_graph:
            return "edges"
        if signature.node_types and graph.node_type is not None:
            order = np.argsort(signature.get_node_indices(graph))
            relabeled = relabeled.replace(node_type=graph.node_type[order])
        expected = self.header.get("fixed_attributes", {})  # from format version 4
        hashes = hash_attributes(relabeled, signature) if expected else {}
        return next((name for name in hashes if hashes[name] != expected.get(name)), None)
