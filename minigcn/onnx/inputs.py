"""The inputs of an exported model, and the checks that make a run fail for an invalid one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minigcn.errors import InputError, Option
from minigcn.graph.signature import InputSignature
from minigcn.graph.validation import FLOAT32_MAX
from minigcn.onnx.adjacency import CsrLayout, EdgeList
from minigcn.onnx.builder import Builder, Value
from minigcn.onnx.column_groups import concatenate_groups, encode_columns
from minigcn.onnx.columns import ColumnInputs
from minigcn.onnx.matrices import HStackedMatrix, Matrix, ell_to_csr
from minigcn.onnx.sparse import Csr
from minigcn.onnx.time_filter import keep_past_messages


@dataclass(frozen=True)
class ExportOptions:
    """How a file takes its inputs, and which runtimes it is for.

    columns: the raw columns of the tables, in place of encoded matrices.
    degrees: also the degrees in the full graph, so that a piece of a graph needs no padding.
    node_index: each node's index among the training nodes, even if the network does not use it.
    float64_inputs: those of `x` and `edge_attr` from which the scaling subtracts a large offset.
    """

    columns: bool = False
    degrees: bool = False
    node_index: bool = False
    portable: bool = False
    float64_inputs: tuple[str, ...] = ()

    def get_dtype(self, input_name: str) -> Any:
        return np.float64 if input_name in self.float64_inputs else np.float32


class Inputs:
    """Declares the inputs of `signature`. Later nodes depend on `count`, and so on the checks.

    With a `fixed` number of nodes, the graph and the nodes' indicator columns are built in.
    """

    def __init__(
        self,
        g: Builder,
        signature: InputSignature,
        options: ExportOptions,
        fixed: int | None,
        indices: list[str],
    ) -> None:
        self.g, self.signature, self.options = g, signature, options
        self.schema = signature.input_schema
        self.indices: dict[str, Value] = {}
        self.output_row_name: str | None = None  # what the rows of an output are, if not nodes
        self.nodes: int | str = fixed or (not options.columns and signature.num_nodes) or "nodes"
        self.count = g.constant([self.nodes if isinstance(self.nodes, int) else 0])
        self._has_node_count = isinstance(self.nodes, int)
        self._node_columns = self._create_column_inputs("node")
        self.edges: EdgeList | None = None
        self.node_types: Value | None = None
        self.times: dict[str, Value] = {}  # of "node" and "edge"
        self.node_index: Value | None = None  # among the nodes that have learned vectors

        self.x: Matrix | None = None
        if signature.num_features and not options.columns:
            declare = (
                self._declare_sparse_features if signature.sparse else self._declare_dense_features
            )
            self.x = declare(signature.num_features)
        if "batch" in indices:
            self._declare_batch()
        if signature.num_features and options.columns:
            self.x = self._encode_node_columns()
        if not fixed:
            self._append_indicators()
        if self.x is None and "batch" in indices and not signature.num_nodes:
            self.x = g.full(np.float32(1), self.count, 1)
        if not fixed:
            self.edges = self._declare_edges()
            if signature.time_filter:
                self._declare_times(self.edges)
        if "pairs" in indices:
            pairs = g.input("pairs", np.int64, [2, "pairs"])
            pairs = self.check_range(pairs, self.count, "pairs has an index outside the graph")
            self.indices["pairs"], self.output_row_name = g.Min(pairs, self.count), "pairs"

    def require(self, condition: Value, message: str, defer: bool = False) -> None:
        self.count = self.g.add_check(self.count, condition, message, defer)

    def check_range(self, indices: Value, limit: Value | int, message: str, low: int = 0) -> Value:
        """Require `low` ≤ `indices` < `limit`. A portable file defers this, so it clips them."""
        g = self.g
        if g.portable:
            clipped = g.clip_input(indices, low, limit - 1)
            self.require(g.all(g.Equal(clipped, indices)), message, defer=True)
            return clipped
        flat = indices.reshape(-1).astype(np.float64)  # as floats they reduce several times faster
        padded = g.concat(flat, np.full(1, low, flat.dtype))  # in case there are none
        bound = limit.astype(flat.dtype) if isinstance(limit, Value) else limit
        self.require((g.ReduceMin(padded) >= low) & (g.ReduceMax(padded) < bound), message)
        return indices

    def require_finite(self, values: Value, name: str, width: int | None = None) -> None:
        """The sum is scaled down, so that it cannot overflow. Pass a matrix's `width` for speed."""
        scale = np.full(width or 1, 1e-12, np.float32)
        scaled = self.g.MatMul(values, scale[:, None]) if width else values * scale
        total = self.g.ReduceSum(scaled, keepdims=0)
        is_finite = self.g.Abs(total) <= np.full(1, FLOAT32_MAX, np.float32)
        self.require(is_finite, f"{name} holds NaN or infinity", defer=True)

    def preprocess_edges(self, scale: Callable[[Value], Value]) -> EdgeList:
        """Return the edges after the same preprocessing as in training."""
        g, signature, edges = self.g, self.signature, self.edges
        assert edges
        edges = replace(
            edges, num_nodes=self.count, features=edges.features and scale(edges.features)
        )
        if edges.weights and (unit := signature.weight_unit) != 1:
            weights, degrees = (
                w and w.astype(g.sum_dtype) / unit for w in (edges.weights, edges.weighted_degrees)
            )
            edges = replace(edges, weights=weights, weighted_degrees=degrees)
        edge_time = self.times.get("edge")
        if signature.both_directions:
            edges = self._add_reverse_edges(edges)
            edge_time = edge_time and g.concat(edge_time, edge_time)
        if signature.time_filter:
            node_time = self.times["node"].reshape(self.count)  # after the checks
            return keep_past_messages(edges, node_time, edge_time, signature.time_filter)
        return edges

    def _add_reverse_edges(self, edges: EdgeList) -> EdgeList:
        g, signature = self.g, self.signature
        types, features = edges.types or edges.source * 0, edges.features
        reverse = g.Where(types < 0, types, types + (len(signature.edge_types) or 1))
        if features:
            zeros = features * 0
            features = g.concat(
                g.Concat(features, zeros, axis=1), g.Concat(zeros, features, axis=1)
            )
        return replace(
            edges,
            source=g.concat(edges.source, edges.target),
            target=g.concat(edges.target, edges.source),
            weights=edges.weights and g.concat(edges.weights, edges.weights),
            features=features,
            types=g.concat(types, reverse),
        )

    def _check_node_count(self, length: Value, name: str) -> None:
        """Check an input's length. The first such input sets the node count."""
        if self._has_node_count:
            self.require(self.g.Equal(length, self.count), f"{name} needs a value for each node")
        else:  # the old count is 0, and carries the dependency on earlier checks
            self._set_node_count(self.count + length)

    def _set_node_count(self, count: Value) -> None:
        self.count, self._has_node_count = count, True
        self.require(count > 0, "the graph has no nodes")

    def _declare_dense_features(self, width: int) -> Value:
        x = self.g.input("x", self.options.get_dtype("x"), [self.nodes, width])
        if not (self._has_node_count and self.g.portable):
            self._set_node_count(x.length())
        self.require_finite(x.astype(np.float32), "x", width)
        return x if self.g.portable else x.reshape(self.count, width)

    def _declare_sparse_features(self, width: int, name: str = "x", dtype: Any = np.float32) -> Csr:
        g, bounds = self.g, self.nodes + 1 if isinstance(self.nodes, int) else "nodes_plus_1"
        indptr = g.input(f"{name}_indptr", np.int64, [bounds])
        indices = g.input(f"{name}_indices", np.int64, ["entries"])
        values = g.input(f"{name}_values", dtype, ["entries"])
        self._check_node_count(indptr.length() - 1, f"{name}_indptr")
        entries = values.length()
        self.require_finite(values.astype(np.float32), f"{name}_values")
        message = f"{name}_indices has an index outside the features"
        indices = self.check_range(indices, width, message)
        message = (
            f"{name}_indptr must rise from 0 to the length of {name}_indices and {name}_values"
        )
        self.require(g.Equal(indices.length(), entries), message)
        # The two inequalities at each end check that it starts with 0 and ends with `entries`.
        bounded = g.concat(indptr[:1], [0], indptr, entries, indptr[-1:])
        self.require(g.all(bounded[:-1] <= bounded[1:]), message, defer=True)
        if g.portable:
            indptr = g.clip_input(indptr, 0, entries)
        lengths = (indptr[1:] - indptr[:-1]).reshape(self.count)
        return Csr(indptr[:-1], lengths, indices, values, maybe_binary=True)

    def _create_column_inputs(self, table: str, count_repeats: Any = None) -> ColumnInputs:
        declare_sparse = self._declare_sparse_features
        return ColumnInputs(self.g, table, self.require, declare_sparse, count_repeats)

    def _encode_node_columns(self) -> Matrix:
        specs = self.schema.get_features("graph", "node")
        inputs = {"graph": self._create_column_inputs("graph"), "node": self._node_columns}
        groups = encode_columns(specs, inputs)
        for name, length in self._node_columns.lengths.items():
            self._check_node_count(length, name)
        batch = None
        if inputs["graph"].lengths:
            inputs["graph"].check_lengths(self.g.ReduceMax(self.indices["batch"]) + 1)
            batch = self.indices["batch"].reshape(self.count)
        return concatenate_groups(groups, self.count, self.signature.sparse, batch)

    def _append_indicators(self) -> None:
        """Append the indicator columns for the node type and the node vector to `x`."""
        g, signature, width = self.g, self.signature, self.signature.num_features or 0
        indicators: list[tuple[Value, int]] = []
        if names := signature.node_types:
            if self.options.columns and (spec := self.schema.get_spec("node_type")):
                name, types = spec.name, spec.type_encoder.to_onnx_indices(self._node_columns)
            else:
                name, types = "node_type", g.input("node_type", np.int64, [self.nodes])
                message = "node_type is not one of the model's"
                types = self.check_range(types, len(names), message, -1)
            self._check_node_count(types.length(), name)
            indicators.append((types, len(names)))
            self.node_types = types
        vector_count = signature.num_vectors or (self.options.columns and signature.num_nodes)
        if vector_count or self.options.node_index:
            index = g.input("node_index", np.int64, [self.nodes])
            self._check_node_count(index.length(), "node_index")
            if vector_count:
                message = "node_index is not one of the model's nodes, nor -1"
                index = self.check_range(index, vector_count, message, -1)
                indicators.append((index, vector_count))
                self.node_index = index
        if indicators:
            starts = np.cumsum([0] + [size for _, size in indicators]).tolist()
            columns = [
                g.Where(index < 0, index, index + start).reshape(self.count, 1)
                for (index, _), start in zip(indicators, starts, strict=False)
            ]
            matrix = replace(ell_to_csr(g.Concat(*columns, axis=1)), single_block=True)
            self.x = matrix if self.x is None else HStackedMatrix(self.x, matrix, width)

    def _declare_edges(self) -> EdgeList:
        g, signature = self.g, self.signature
        edge_index = g.input("edge_index", np.int64, [2, "edges"])
        edge_index = self.check_range(
            edge_index, self.count, "edge_index has an index outside the graph"
        )
        size, source, target = edge_index.length(1), edge_index[0], edge_index[1]
        if batch := self.indices.get("batch"):
            batch = batch.reshape(self.count)
            differences = g.GatherElements(batch, source) - g.GatherElements(batch, target)
            self.check_range(differences, 1, "an edge joins two graphs")

        def declare_per_edge(name: str, noun: str, dtype: Any, *width: int) -> Value:
            values = g.input(name, dtype, ["edges", *width])
            self.require(g.Equal(values.length(), size), f"{name} needs one {noun} per edge")
            return values

        weights = features = types = None
        if signature.weighted:
            weights = self._check_nonnegative(
                declare_per_edge("edge_weight", "weight", np.float32), "edge_weight", "weight"
            )
        if self.options.columns:
            features, types = self._encode_edge_columns(
                EdgeList(source, target, self.count, signature.directed), weights
            )
        if signature.num_edge_features and not self.options.columns:
            dtype = self.options.get_dtype("edge_attr")
            features = declare_per_edge("edge_attr", "row", dtype, signature.num_edge_features)
            self.require_finite(features.astype(np.float32), "edge_attr")
        if signature.edge_types and not self.options.columns:
            message = "edge_type is not one of the model's, nor -1"
            types = self.check_range(
                declare_per_edge("edge_type", "type", np.int64),
                len(signature.edge_types),
                message,
                -1,
            )
        degrees = [
            self._declare_degrees(name) if self.options.degrees and is_input else None
            for name, is_input in (("degrees", True), ("weighted_degrees", signature.weighted))
        ]
        return EdgeList(
            source, target, self.count, signature.directed, weights, features, types, *degrees
        )

    def _declare_times(self, edges: EdgeList) -> None:
        g, options = self.g, self.options
        if g.portable and options.columns:
            raise InputError(
                t"The model's times need float64, which a portable file lacks. Omit "
                t"{Option('portable', True)}, or omit {Option('features', 'columns')} for a file "
                t"that takes their ranks."
            )
        prefix, suffix = "minigcn." * options.columns, "_rank" * g.portable
        tables = [("node", self.nodes, self.count), ("edge", "edges", edges.source.length())]
        for table, rows, count in tables[: 1 + self.signature.uses_edge_time]:
            name, dtype = f"{prefix}{table}_time{suffix}", np.int64 if g.portable else np.float64
            self.times[table] = times = g.input(name, dtype, [rows])
            self.require(g.Equal(times.length(), count), f"{name} needs a value for each {table}")

    def _encode_edge_columns(
        self, edges: EdgeList, weights: Value | None
    ) -> tuple[Value | None, Value | None]:
        """Return the edge features and the edge types."""
        g, size, features = self.g, edges.source.length(), None

        def count_repeats() -> Value:
            pairs = CsrLayout(replace(edges, types=edges.source))
            counts = (weights > 0).astype(np.float32) if weights else g.full(np.float32(1), size)
            return g.Max(*pairs.sum_weights(counts))[pairs.slots[0]]

        inputs, specs = (
            self._create_column_inputs("edge", count_repeats),
            self.schema.get_features("edge"),
        )
        groups = encode_columns(specs, {"edge": inputs})
        type_spec = self.schema.get_spec("edge_type")
        types = type_spec.type_encoder.to_onnx_indices(inputs) if type_spec else None
        inputs.check_lengths(size)
        if specs:
            encoded = concatenate_groups(groups, size + self.count * 0, sparse=False)
            assert isinstance(encoded, Value)
            features = encoded
        return features, types

    def _declare_degrees(self, name: str) -> Value:
        """Return a column vector. If the input is empty or zero, the file counts its edges."""
        g = self.g
        degrees = self._check_nonnegative(g.input(name, np.float32, [name]), name, "degree")
        size = degrees.length()
        self.require(
            g.Equal(size, self.count) | g.Equal(size, 0),
            f"{name} needs a value for each node, or none",
        )
        return g.concat(degrees, g.full(np.float32(0), self.count))[: self.count].unsqueeze(1)

    def _check_nonnegative(self, values: Value, name: str, noun: str) -> Value:
        self.require_finite(values, name)
        self.require(self.g.all(values >= 0), f"{name} has a negative {noun}", defer=True)
        return values

    def _declare_batch(self) -> None:
        g, self.output_row_name = self.g, "graphs"
        batch = g.input("batch", np.int64, [self.nodes])
        self._check_node_count(batch.length(), "batch")
        batch = self.check_range(batch, self.count, "batch must number the graphs from 0")
        batch = self.indices["batch"] = batch.reshape(self.count)
        self.require(g.ReduceMin(count_graph_nodes(batch)) > 0, "batch skips a graph number")


def count_graph_nodes(batch: Value) -> Value:
    g = batch.g
    return g.scatter_add(g.full(np.float32(1), batch.length()), batch, g.ReduceMax(batch) + 1)
