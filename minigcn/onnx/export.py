"""Trace a model, lower it, check the result against NumPy, and only then write it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack

from minigcn.autograd import Tensor, no_grad, set_recording
from minigcn.columns.encoders import RepeatsEncoder
from minigcn.columns.schema import ColumnSpec, TableName
from minigcn.graph import Graph
from minigcn.graph.edge_preprocessing import preprocess_edges
from minigcn.graph.entry_tables import count_duplicates
from minigcn.graph.signature import InputSignature
from minigcn.graph.validation import FLOAT32_MAX
from minigcn.io.atomic import FilePath, check_suffix, check_writable, open_atomic
from minigcn.io.model_file import to_json
from minigcn.kernels import Array
from minigcn.onnx.builder import OPSET, onnx
from minigcn.onnx.input_feed import build_graph_feed
from minigcn.onnx.inputs import ExportOptions
from minigcn.onnx.known_labels import INPUT_NAME, TracedCorrection
from minigcn.onnx.lowering import MAX_DENSE_NODES, TracedModel, lower_model
from minigcn.onnx.pairs import PairRules, match_resolved_outputs
from minigcn.onnx.runtime import open_session
from minigcn.operators import mark_as_view
from minigcn.ops import densify
from minigcn.planning import find_input_dependence
from minigcn.version import __version__

TOLERANCE = 1e-4  # relative to the largest output, where that is above 1
TRACED_NODE_COUNT = 11
MAX_SAMPLE_SIZE = 1 << 22  # sampled feature values

Forward = Callable[..., dict[str, Tensor]]
FeatureSampler = Callable[[int, np.random.Generator], Array]


@dataclass
class Exporter:
    """forward: returns the named outputs for the features and the adjacency.
    sample_features: returns that many synthetic rows, for tracing and checking.
    fixed: the `Graph`, or the normalized adjacency as a `Tensor`, to build in.
    index_input: "batch" or "pairs", if `forward` takes that as a third argument.
    scale_edges, sample_edges: the scaling of the edges' features, and their sampler.
    positive: whether to sample no negative features, for a model that takes their logarithm.
    is_custom: whether `forward` runs a user's code, which may branch on its input.
    pair_rules: which of the input "pairs" to reverse, and which cannot be edges.
    trace_correction: from the logits, the features and the graph, for a file with known labels.
    """

    forward: Forward
    signature: InputSignature
    sample_features: FeatureSampler
    fixed: Graph | Tensor | None = None
    index_input: str | None = None
    options: ExportOptions = field(default_factory=ExportOptions)
    scale_edges: Callable[[Tensor], Tensor] = lambda features: features
    sample_edges: FeatureSampler | None = None
    positive: bool = False
    is_custom: bool = True
    pair_rules: PairRules | None = None
    trace_correction: Callable[[Tensor, Tensor, Graph], TracedCorrection] | None = None

    def write(self, path: FilePath, metadata: dict[str, Any]) -> None:
        check_suffix(path, ".onnx")
        check_writable(path)
        data = self.serialize(metadata)
        with open_atomic(path) as file:
            file.write(data)

    def serialize(self, metadata: dict[str, Any]) -> bytes:
        """Return the bytes of the ONNX file, after checking its outputs against NumPy's."""
        rng = np.random.default_rng(0)
        graph, indices = self._sample_inputs(TRACED_NODE_COUNT, rng)
        try:
            with set_recording(True), np.errstate(all="ignore"):
                traced = self._trace(graph, indices)
        except (ValueError, IndexError) as error:
            raise _make_export_error(
                f"the model fails on {graph.num_nodes} nodes ({error})"
            ) from error
        outputs = traced.outputs.values()
        if not self.positive and not all(np.isfinite(densify(y).data).all() for y in outputs):
            return replace(self, positive=True).serialize(metadata)
        model = lower_model(traced, self.signature, self.options, metadata, self.pair_rules)
        metadata = {"minigcn_version": __version__} | metadata
        onnx.helper.set_model_props(model, {key: to_json(value) for key, value in metadata.items()})
        data = model.SerializeToString()
        try:
            onnx.checker.check_model(data, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise ValueError(
                f"The export was not written, because onnx's checker rejects it ({error}). "
                f"A custom lowering rule may use only the operators of opset {OPSET}."
            ) from error
        session = open_session(data)
        # One graph for each branch of the file.
        for count in (5,) if self._fixed_node_count else (5, MAX_DENSE_NODES + 30):
            self._check_outputs(session, *self._sample_inputs(count, rng))
        if self.is_custom:
            replace(self, forward=self._check_dependence, trace_correction=None)._trace(
                graph, indices
            )
        return bytes(data)

    def _check_dependence(self, x: Tensor, adjacency: Any, *indices: Array) -> dict[str, Tensor]:
        """The file holds only the traced branch, and the sampled graphs may all take that one."""
        if cause := find_input_dependence(
            lambda x, adj: self.forward(x, adj, *indices), x, adjacency, (), self.fixed is not None
        ):
            raise _make_export_error(cause)
        return {}

    @property
    def _fixed_node_count(self) -> int | None:
        """The number of nodes, if the model accepts only one."""
        if self.fixed is None:
            return self.signature.num_nodes
        return self.fixed.num_nodes if isinstance(self.fixed, Graph) else self.fixed.shape[0]

    def _trace(self, graph: Graph, indices: dict[str, Array]) -> TracedModel:
        signature, scaled = self.signature, []
        x = Tensor(
            graph.x
            if graph.x is not None and not signature.indicator_count
            else signature.build_features(graph)
        )

        def scale(features: Array) -> Array:
            scaled.append((before := Tensor(features), self.scale_edges(before)))
            return np.asarray(scaled[0][1].data)

        adjacency = (
            self.fixed
            if isinstance(self.fixed, Tensor)
            else preprocess_edges(graph, signature, scale)
        )
        outputs = self.forward(mark_as_view(x), adjacency, *indices.values())
        input_graph = adjacency if self.fixed is None and isinstance(adjacency, Graph) else None
        traced = TracedModel(outputs, x, input_graph, indices, scaled[0] if scaled else None)
        if self.trace_correction and isinstance(adjacency, Graph):
            traced.correction = self.trace_correction(Tensor(outputs["logits"].data), x, adjacency)
        return traced

    def _check_outputs(self, session: Any, graph: Graph, indices: dict[str, Array]) -> None:
        try:
            with no_grad():
                traced = self._trace(graph, indices)
            inputs = build_graph_feed(
                session, self.signature, graph, self.options.columns, **indices
            )
            runs = [(traced.outputs, inputs)]
            if correction := traced.correction:
                runs.append((correction.outputs, inputs | {INPUT_NAME: correction.codes}))
            results = [(expected, session.run(list(expected), feed)) for expected, feed in runs]
        except Exception as error:  # onnxruntime's errors share no other base class
            raise _make_export_error(f"it fails on {graph.num_nodes} nodes ({error})") from error
        for expected, actual in results:
            self._compare_outputs(expected, actual)

    def _compare_outputs(self, expected: dict[str, Tensor], actual: list[Array]) -> None:
        # Each term of a float32 sum may lose its last bit, and a hub's sum has many terms.
        max_degree = self.fixed.degrees.max() if isinstance(self.fixed, Graph) else 0
        tolerance = max(TOLERANCE, max_degree * 2.0**-24)
        for (name, tensor), result in zip(expected.items(), actual, strict=True):
            values = tensor.data
            if self.pair_rules:
                values = match_resolved_outputs(name, values, result)
            max_error = np.abs(result - values).max() if result.shape == values.shape else np.inf
            # A probability is only as exact as its logit.
            magnitude = max(
                1, np.abs(tensor.data).max(), np.abs(next(iter(expected.values())).data).max()
            )
            if not max_error <= tolerance * magnitude:
                raise _make_export_error(f"its {name} differ from NumPy's by {max_error:.2g}")

    def _sample_inputs(
        self, count: int, rng: np.random.Generator
    ) -> tuple[Graph, dict[str, Array]]:
        """Return a random graph with a hub, repeated edges and self loops, and its index inputs."""
        signature, indices, count = self.signature, {}, self._fixed_node_count or count
        edges = (count * rng.random((2, min(3 * count, 3000))) ** 2).astype(np.int64)
        if self.index_input == "batch":
            batch = indices["batch"] = rng.permutation(count) % (count // 4 or 1)
            edges = edges[:, batch[edges[0]] == batch[edges[1]]]
        elif self.index_input == "pairs":
            pairs = rng.integers(count, size=(2, 20 + (count == 40)))
            indices["pairs"] = np.hstack([pairs, pairs[::-1]])

        x = None
        if signature.num_features:
            unique_count = min(
                count, MAX_DENSE_NODES, max(2, MAX_SAMPLE_SIZE // signature.num_features)
            )
            rows = self._match_encoders(
                self.sample_features(unique_count, rng), rng, "graph", "node"
            )
            rows = np.abs(rows) if self.positive else rows
            x = (csr_array(rows) if signature.sparse else rows)[np.arange(count) % len(rows)]
            if "batch" in indices and (slices := self._get_column_slices("graph")):
                # A graph's features come first, and are equal at all of its nodes.
                width, first_nodes = slices[-1][1].stop, np.unique(batch, return_index=True)[1]
                parts = [x[first_nodes[batch]][:, :width], x[:, width:]]
                x = hstack(parts, "csr") if signature.sparse else np.hstack(parts)
        if isinstance(self.fixed, Graph):
            return self.fixed.replace(x=x, feature_names=None), indices
        return self._build_sample_graph(x, edges, count, rng), indices

    def _build_sample_graph(
        self, x: Any, edges: Array, count: int, rng: np.random.Generator
    ) -> Graph:
        signature, size = self.signature, edges.shape[1]
        fields: dict[str, Any] = {"num_nodes": count, "directed": signature.directed}
        if signature.weighted:
            fields["edge_weight"] = rng.uniform(0.5, 2, size) * signature.weight_unit
            edges = edges if signature.directed else np.sort(edges, axis=0)
        if width := signature.num_edge_features:
            rows = self.sample_edges(size, rng) if self.sample_edges else rng.random((size, width))
            fields["edge_attr"] = rows = self._match_encoders(rows, rng, "edge")
            if any(spec.encoder == RepeatsEncoder() for spec, _ in self._get_column_slices("edge")):
                rows[:, -1] = count_duplicates(edges, None, count, signature.directed)
        if signature.edge_types:
            fields["edge_type"] = rng.choice(np.array(signature.edge_types, object), size)
        if signature.node_types:
            fields["node_type"] = rng.choice(np.array(signature.node_types, object), count)
        if signature.time_filter:
            times = [np.nan, *(1.7e9 + np.arange(5))]
            fields["node_time"] = rng.choice(times, count)
            fields["edge_time"] = rng.choice(times, size) if signature.uses_edge_time else None
        if signature.num_vectors:
            vector_indices = rng.permutation(signature.num_vectors)[: count // 2]
            ids = [(signature.node_ids or ())[i] for i in vector_indices]
            fields["node_ids"] = [*ids, *(f"new node {i}" for i in range(count - len(ids)))]
        return Graph(x, edges, **fields)

    def _match_encoders(self, rows: Array, rng: np.random.Generator, *tables: TableName) -> Array:
        """For a file that takes columns, make `rows` features that the encoders can output."""
        rows = rows.clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float32)
        for spec, columns in self._get_column_slices(*tables):
            rows[:, columns] = spec.encoder.sample_features(rows[:, columns], rng)
        return rows

    def _get_column_slices(self, *tables: TableName) -> list[tuple[ColumnSpec, slice]]:
        schema = self.signature.input_schema
        return schema.get_feature_slices(*tables) if self.options.columns else []


def _make_export_error(cause: str) -> ValueError:
    return ValueError(
        f"The export was not written, because {cause}. Check that the weights are finite, and that "
        "forward() takes every number about the graph from a primitive, not from .data or .shape. "
        "A model that is specific to one graph needs that graph built in."
    )
