"""Inference with onnxruntime."""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np

from minigcn.graph import Graph
from minigcn.graph.edge_preprocessing import preprocess_edges
from minigcn.graph.entry_tables import get_entry_table
from minigcn.graph.signature import InputSignature
from minigcn.graph.types import encode_types
from minigcn.kernels import Array
from minigcn.onnx.builder import Builder, onnx
from minigcn.onnx.cuda_limits import CudaLimits
from minigcn.onnx.input_feed import build_graph_feed
from minigcn.onnx.pruning import prune_graph
from minigcn.runtime.session import open_session as open_session


class CudaSessions:
    """Runs `model` on CUDA, with a session for each requested output that computes no other.

    `settings` are those of the estimator that it was exported from.
    """

    def __init__(self, model: bytes, settings: dict[str, Any], portable: bool) -> None:
        self._model, self._sessions = model, dict[str, Any]()
        self._limits = CudaLimits.from_model(onnx.load_from_string(model), settings, portable)

    def run(
        self, signature: InputSignature, graph: Graph, output: str, columns: bool, **indices: Array
    ) -> Array:
        self._limits.check(graph, signature, indices.get("pairs"))
        if output not in self._sessions:
            proto = onnx.load_from_string(self._model)
            prune_graph(proto.graph, [output])
            self._sessions[output] = open_session(proto.SerializeToString(), "cuda")
        session = self._sessions[output]
        inputs = build_graph_feed(session, signature, graph, columns, **indices)
        if any(array.dtype == object for array in inputs.values()):  # strings cannot be bound
            return np.asarray(session.run([output], inputs)[0])
        binding = session.io_binding()
        # A binding does not own its inputs, and reads them as if they were contiguous.
        inputs = {name: np.ascontiguousarray(array) for name, array in inputs.items()}
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output(output, "cpu")
        session.run_with_iobinding(binding)
        return np.asarray(binding.get_outputs()[0].numpy())


def check_cuda_available() -> None:
    """Raise RuntimeError unless a session opens on CUDA. The provider may be listed and fail."""
    g = Builder()
    model = g.build_model({"y": (g.Relu(g.input("x", np.float32, [1])), [1])})
    open_session(model.SerializeToString(), "cuda")


def hash_adjacency(graph: Graph) -> str:
    """Return a hash of Â, which does not depend on the order or direction of listed edges."""
    csr = graph.adjacency.csr.sorted_indices()
    return _hash_arrays(csr.indptr.astype("<i8"), csr.indices.astype("<i8"), csr.data.astype("<f4"))


def hash_attributes(graph: Graph, signature: InputSignature) -> dict[str, str]:
    """Return a hash of each field of `graph` that the model reads, besides `x` and the edges."""
    arrays = {}
    if signature.node_types and graph.node_type is not None:
        arrays["node_type"] = [encode_types(graph.node_type, signature.node_types).astype("<i8")]
    if not graph.edge_index.size:
        return {name: _hash_arrays(*parts) for name, parts in arrays.items()}
    if signature.time_filter:
        messages = preprocess_edges(graph, replace(signature, num_edge_features=0))
        csr = messages.get_adjacency("none").csr.sorted_indices()
        arrays["times"] = [csr.indices.astype("<i8"), csr.indptr.astype("<i8")]
    if graph.weighted:  # Â alone loses the scale of the weights if they include self loops
        arrays["edge_weight"] = [graph.get_adjacency("none").values.astype("<f4")]
    if signature.num_edge_features and graph.edge_attr is not None:
        # Sorted, so that the rounding of the mean of duplicates does not depend on their order.
        ordered = graph.replace(**graph.take_edges(np.lexsort(graph.edge_attr.T)))
        features = get_entry_table(ordered, "features", signature.num_edge_features)
        arrays["edge_attr"] = [features.astype("<f4")]
    if (names := signature.edge_types) and graph.edge_type is not None:
        encoded = graph.replace(edge_type=encode_types(graph.edge_type, names) + 1)
        types = get_entry_table(encoded, "types", len(names) + 1).csr
        arrays["edge_type"] = [types.indptr.astype("<i8"), types.indices.astype("<i8")]
    return {name: _hash_arrays(*parts) for name, parts in arrays.items()}


def _hash_arrays(*arrays: Array) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
