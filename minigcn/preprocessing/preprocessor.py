"""Everything between a user's graph and the network's inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from minigcn.graph import Graph
from minigcn.graph.edge_preprocessing import preprocess_edges
from minigcn.graph.signature import InputSignature, check_is_graph, decode_schema
from minigcn.graph.types import encode_types
from minigcn.kernels import Array
from minigcn.preprocessing.outliers import find_outliers, format_examples
from minigcn.preprocessing.scaling import FeatureScaler, fit_scaler, is_bag_of_words

MAX_SPARSE_DENSITY = 0.1  # below this fraction of nonzero entries, CSR trains faster


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """`signature` describes the valid graphs. Only `validate` checks a graph against it.

    `node_scaler` runs on the tape, so that plans and exports include it.
    """

    signature: InputSignature
    node_scaler: FeatureScaler
    edge_scaler: FeatureScaler

    @classmethod
    def fit(
        cls,
        graph: Graph,
        x: Any,
        options: dict[str, Any],
        edge_inputs: tuple[str, ...],
        identifies_nodes: bool,
    ) -> Preprocessor:
        """`x` is `compact_features(graph.x)`, and `edge_inputs` says what the network uses.

        With `identifies_nodes`, a graph without features gets a learned vector for each node.
        """
        if options["both_directions"] and not graph.directed:
            raise ValueError(
                "both_directions distinguishes an edge from its reverse, so it needs a directed "
                "graph. Build the graph with directed=True."
            )
        signature = InputSignature.from_graph(graph, identifies_nodes)
        start, end_count = signature.direct_column_counts
        x = compact_features(x[:, start:-end_count]) if start else x
        node_scaler, ranges = fit_scaler(options["scaling"], x, is_bag_of_words(x))
        node_scaler = replace(node_scaler, skipped_counts=(start, end_count))
        median_weight = _compute_median_weight(graph)
        signature = replace(
            signature,
            weight_unit=(median_weight or 1.0) if options["scale_weights"] else 1.0,
            median_weight=median_weight,
            usual_ranges=tuple((start + column, low, high) for column, low, high in ranges),
            both_directions=bool(options["both_directions"]),
            num_edge_features=signature.num_edge_features * ("edge_features" in edge_inputs),
            edge_types=signature.edge_types * ("edge_types" in edge_inputs),
        )
        edge_scaler = FeatureScaler("none")
        if signature.num_edge_features and options["scaling"] != "none":
            edge_scaler, _ = fit_scaler("columns", graph.edge_attr, has_words=False)
            if callable(options["model"]):  # it may rely on the width of edge_attr
                edge_scaler = edge_scaler.drop_rank_columns()
        return cls(signature, node_scaler, edge_scaler)

    def with_node_vectors(self, graph: Graph, node_vectors: Any) -> Preprocessor:
        """With indicator columns for the node types, and for that value of the option."""
        signature = self.signature
        if node_vectors and graph.x is not None:
            nodes = np.arange(graph.num_nodes)
            if node_vectors == "auto":
                nodes = _find_featureless_nodes(graph, signature.node_types)
            signature = signature.with_vectors(graph, nodes)
        node_scaler = replace(self.node_scaler, indicator_count=signature.indicator_count)
        return replace(self, signature=signature, node_scaler=node_scaler)

    def validate(self, graph: Graph) -> Graph:
        """Return `graph`, without any features of molecules that are newer than the model."""
        check_is_graph(graph)
        if all(e and e.get("smiles") for e in (self.signature.encoding, graph.encoding)):
            graph = _select_molecule_features(graph, self.signature)
        self.signature.check(graph)
        return graph

    def get_features(self, graph: Graph) -> Any:
        """The unscaled input matrix: `graph.x`, and then any indicator columns."""
        if graph.x is not None and not self.signature.indicator_count:
            return graph.x
        if "inputs" not in (cache := self.signature.get_cache(graph)):
            cache["inputs"] = self.signature.build_features(graph)
        return cache["inputs"]

    def transform_graph(self, graph: Graph) -> Graph:
        """`graph` with its edges in the network's units, types and directions."""
        return preprocess_edges(graph, self.signature, self.edge_scaler.transform_array)

    @property
    def edge_width(self) -> int:
        """The number of edge features after `transform_graph`."""
        return self.signature.get_edge_sizes(len(self.edge_scaler.skewed))["edge_features"]

    @property
    def network_signature(self) -> InputSignature:
        """The signature of the inputs after scaling and `transform_graph`."""
        raw = self.signature
        width = (raw.num_features or 0) + len(self.node_scaler.skewed) + raw.indicator_count
        width -= sum(self.node_scaler.skipped_counts)
        return InputSignature(
            width or None,
            raw.sparse or bool(raw.indicator_count),
            raw.directed or bool(raw.time_filter),
            raw.weighted,
            num_nodes=raw.num_nodes,
            num_edge_features=self.edge_width,
            edge_types=tuple(map(str, range(raw.get_edge_sizes()["edge_types"]))),
        )

    @cached_property
    def _usual_ranges(self) -> Array:
        return np.array(self.signature.usual_ranges, np.float64)

    @cached_property
    def _common_range(self) -> tuple[float, float]:
        """The values that are usual in every column."""
        _, lows, highs = self._usual_ranges.reshape(-1, 3).T
        return float(lows.max(initial=-np.inf)), float(highs.min(initial=np.inf))

    def describe_outliers(
        self, x: Any, describe_row: Callable[[int], str], bounds: Array | None = None
    ) -> list[str]:
        """A note on the cells of `x` that are far outside the training range, if there are any."""
        if bounds is not None and bounds.shape[1] == 1:  # those of all columns together
            low, high = self._common_range
            if low <= bounds.item(0) and bounds.item(1) <= high:
                return []
            bounds = None
        rows, columns = find_outliers(x, self._usual_ranges, bounds)
        if len(rows) == 0:
            return []

        def describe_cell(index: int) -> str:
            row, column, names = rows[index], columns[index], self.signature.feature_names
            name = names[column] if names else f"feature {column}"
            return f"{name} of {describe_row(int(row))} is {x[row, column]:g}"

        cells = format_examples(len(rows), describe_cell)
        return [f"Outliers in the features: {cells}. Scaling clips them, but check these values."]


def compact_features(x: Any) -> Any:
    """`x` as CSR if it is nearly all zeros, and as a dense array otherwise."""
    if issparse(x):
        return x if x.nnz < MAX_SPARSE_DENSITY * x.shape[0] * x.shape[1] else x.toarray()
    if x is None or isinstance(x, np.memmap):
        return x
    sample = x[:: max(1, len(x) // 256)]
    return csr_array(x) if np.count_nonzero(sample) < MAX_SPARSE_DENSITY * sample.size else x


def _select_molecule_features(graph: Graph, signature: InputSignature) -> Graph:
    """Drop the columns from RDKit that the model lacks, and check that it reproduces the others."""
    from minigcn.columns.molecules import check_featurizer  # a slow import

    expected, encoding = signature.encoding, graph.encoding
    assert expected and encoding
    if expected.get("featurizer") and encoding.get("featurizer"):
        check_featurizer(expected["featurizer"], encoding["featurizer"])
    if encoding["columns"] == expected["columns"] or graph.x is None:
        return graph
    schema, fitted_names = decode_schema(encoding), [data["name"] for data in expected["columns"]]
    kept_names = {*fitted_names, *(spec.name for spec in schema.get_user_graph_features())}
    slices = [
        (spec, columns)
        for spec, columns in schema.get_feature_slices("graph", "node")
        if spec.name in kept_names
    ]
    if [spec.name for spec, _ in slices] != fitted_names:
        return graph  # which the signature refuses
    return graph.replace(
        x=graph.x[:, np.r_[*(columns for _, columns in slices)]],
        feature_names=signature.feature_names,
        encoding=encoding
        | {"columns": [spec.to_json() for spec, _ in slices]}
        | {"featurizer": expected.get("featurizer")},
    )


def _find_featureless_nodes(graph: Graph, type_names: tuple[str, ...]) -> Array:
    """The nodes of each type whose feature rows are all equal."""
    if graph.node_type is None:
        return np.empty(0, np.int64)
    codes = encode_types(graph.node_type, type_names)
    _, first_indices, inverse = np.unique(codes, return_index=True, return_inverse=True)
    # Only equal rows have equal products with a random vector.
    x, direction = graph.x, np.random.default_rng(0).normal(size=graph.x.shape[1])
    digests = x @ direction if issparse(x) else np.einsum("ij,j->i", x, direction)
    differs = ~np.isclose(digests, digests[first_indices][inverse], rtol=1e-12, atol=0)
    return np.flatnonzero(np.bincount(inverse, differs)[inverse] == 0)


def describe_node(graph: Graph, node: int) -> str:
    return f"node {graph.node_ids[node] if graph.node_ids else int(node)!r}"


def describe_union_row(graphs: Sequence[Graph], batch: Array, offset: int, row: int) -> str:
    """A node of the union of `graphs`, for a note. The graphs are numbered from `offset`."""
    index = batch[row]
    node = row - int(np.searchsorted(batch, index))
    return f"{describe_node(graphs[index], node)} in graph {offset + index}"


def _compute_median_weight(graph: Graph) -> float | None:
    """The median of the positive edge weights, without self loops."""
    if graph.edge_weight is None:
        return None
    weights = graph.edge_weight[(graph.edge_weight > 0) & np.not_equal(*graph.edge_index)]
    return float(np.quantile(weights, 0.5, method="lower")) if len(weights) else None
