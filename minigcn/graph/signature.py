"""The inputs that a fitted model accepts, so that an incompatible graph raises an error."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import csr_array, hstack, issparse

from minigcn.errors import InputError, Option
from minigcn.graph.graph import NODE_FIELDS, Graph
from minigcn.graph.types import encode_types, get_type_names
from minigcn.graph.warning import warn
from minigcn.kernels import Array

if TYPE_CHECKING:
    from minigcn.columns.schema import TableSchema

MAX_WEIGHT_RATIO = 5

# Each key of a model file's header, and the field that it holds.
_FIELD_OF_KEY = {
    "num_features": "num_features",
    "sparse": "sparse",
    "directed": "directed",
    "weighted": "weighted",
    "feature_names": "feature_names",
    "encoding": "encoding",
    "num_nodes": "num_nodes",
    "node_ids": "node_ids",
    "weight_unit": "weight_unit",
    "median_weight": "median_weight",
    "usual_ranges": "usual_ranges",
    "num_edge_features": "num_edge_features",
    "edge_types": "edge_types",
    "both_directions": "both_directions",
    "node_types": "node_types",
    "time_filter": "time_filter",
    "uses_edge_time": "uses_edge_time",
}


@dataclass(frozen=True)
class InputSignature:
    """A featureless model has `num_features` None, and takes one-hot node ids instead.

    A featureless graph-level model has no node ids, and takes a column of ones.

    weight_unit: the edge weight that is scaled to 1, the weight of an added self loop.
    median_weight: the median edge weight in training, if it is known.
    usual_ranges: (column, minimum, maximum) for each continuous feature.
    node_ids: the nodes that have a learned vector. With features, `num_nodes` is then None.
    edge_types, node_types: the type names, in the order of their indices.
    time_filter: "nodes" or "graphs", if those have times and get messages only from their past.
    """

    num_features: int | None
    sparse: bool = False
    directed: bool = False
    weighted: bool = False
    feature_names: tuple[str, ...] | None = None
    encoding: dict[str, Any] | None = None
    num_nodes: int | None = None
    node_ids: tuple[Any, ...] | None = None
    weight_unit: float = 1.0
    usual_ranges: tuple[tuple[int, float, float], ...] = ()
    num_edge_features: int = 0
    edge_types: tuple[str, ...] = ()
    both_directions: bool = False
    node_types: tuple[str, ...] = ()
    time_filter: str | None = None
    uses_edge_time: bool = False
    median_weight: float | None = None

    @classmethod
    def from_graph(cls, graph: Graph, use_node_ids: bool = True) -> InputSignature:
        width = None if graph.x is None else graph.x.shape[1]
        options = graph.directed, graph.weighted, graph.feature_names, graph.encoding
        edge_width = graph.num_edge_features
        signature = cls(width, issparse(graph.x), *options, num_edge_features=edge_width)
        if graph.edge_type is not None:
            signature = replace(signature, edge_types=get_type_names(graph.edge_type, "edge_type"))
        if graph.x is None and use_node_ids:  # a node's learned vector subsumes its type
            return signature.with_node_ids(graph)
        if graph.node_type is not None:
            signature = replace(signature, node_types=get_type_names(graph.node_type, "node_type"))
        return signature

    def to_json(self) -> dict[str, Any]:
        """Return its part of a model file's header, as in docs/model-file.md."""
        return {key: getattr(self, field) for key, field in _FIELD_OF_KEY.items()}

    @classmethod
    def from_json(cls, header: dict[str, Any], decode: Callable[[Any], Any]) -> InputSignature:
        """`decode` maps each JSON value to that of its field."""
        return cls(**{field: decode(header[key]) for key, field in _FIELD_OF_KEY.items()})

    def with_vectors(self, graph: Graph, nodes: Array) -> InputSignature:
        """Return a copy with a learned vector for each of `nodes`, in addition to features."""
        ids = graph.node_ids or range(graph.num_nodes)
        return replace(self, node_ids=tuple(ids[node] for node in nodes.tolist()) or None)

    def with_node_ids(self, graph: Graph) -> InputSignature:
        return replace(self, num_nodes=graph.num_nodes, node_ids=graph.node_ids)

    def with_feature_layout(self, layout: str | None) -> InputSignature:
        """Return a copy with the feature layout requested for an export, if any."""
        if layout not in (None, "dense", "sparse"):
            raise ValueError(
                f"features is {layout!r}, but must be 'dense', 'sparse' or None, or 'columns' for "
                "an estimator that was fitted on tables."
            )
        return replace(self, sparse=layout == "sparse") if layout else self

    @property
    def schema(self) -> TableSchema:
        return decode_schema(self.encoding)

    @cached_property
    def input_schema(self) -> TableSchema:
        """The schema of only the columns that the model takes."""
        from minigcn.columns.schema import TableSchema

        return TableSchema.from_metadata(self.to_json())

    @property
    def direct_column_counts(self) -> tuple[int, int]:
        """As in `TableSchema`, which arrays never import."""
        return self.schema.direct_column_counts if self.encoding else (0, 0)

    @property
    def input_width(self) -> int:
        return (self.num_features or 0) + self.indicator_count or self.num_nodes or 1

    @property
    def num_vectors(self) -> int:
        """The number of nodes that have a learned vector in addition to features."""
        return 0 if self.num_nodes else len(self.node_ids or ())

    @property
    def indicator_count(self) -> int:
        """The number of indicator columns after the features: node types, then node vectors."""
        return len(self.node_types) + self.num_vectors

    def get_edge_sizes(self, extra_features: int = 0) -> dict[str, int]:
        """Return the network's edge feature and edge type counts."""
        direction_count = 1 + self.both_directions
        return {
            "edge_features": direction_count * (self.num_edge_features + extra_features),
            "edge_types": direction_count * (len(self.edge_types) or int(self.both_directions)),
        }

    @property
    def edge_cache_key(self) -> tuple[Any, ...]:
        """The fields that determine edge preprocessing, as a cache key."""
        directions = self.both_directions, self.time_filter
        return self.weight_unit, self.num_edge_features, self.edge_types, *directions

    def check(self, graph: Graph) -> None:
        check_is_graph(graph)
        if graph.directed != self.directed:
            raise ValueError(
                f"The model was trained with directed={self.directed}, and this graph has "
                f"directed={graph.directed}. Build it with directed={self.directed}."
            )
        if graph.weighted != self.weighted:
            raise ValueError(
                "The model was trained on weighted edges. Give this graph its edge_weight."
                if self.weighted
                else "The model was trained on unweighted edges. Omit this graph's edge_weight."
            )
        width = None if graph.x is None else graph.x.shape[1]
        if width != self.num_features:
            raise ValueError(
                f"The model was trained on {self.num_features or 'no'} features, and this graph "
                f"has {width or 'none'}. Give it the same features as in training."
            )
        if self.num_edge_features not in (0, edge_width := graph.num_edge_features):
            raise ValueError(
                f"The model was trained on {self.num_edge_features} edge features, and this graph "
                f"has {edge_width or 'none'}. Give it the same edge_attr as in training."
            )
        for noun, names in ("edge", self.edge_types), ("node", self.node_types):
            if names and getattr(graph, f"{noun}_type") is None:
                raise ValueError(
                    f"The model was trained on types of {noun}. Give this graph its {noun}_type."
                )
        if self.time_filter:
            self._check_times(graph)
        if self.encoding and graph.encoding and not self._matches_encoding(graph.encoding):
            raise ValueError(
                "This graph's encoding differs from the model's, because its tables were encoded "
                "afresh. Read them with read_tables(..., like=model)."
            )
        if (weights := graph.edge_weight) is not None and (median := self.median_weight):
            key = "median weight", median
            graph.get_cached(key, lambda: self._warn_of_other_weight_unit(weights, median))
        # Many small graphs share one tuple of names, which need not be compared with itself.
        actual, expected = graph.feature_names, self.feature_names
        if actual and expected and actual is not expected:
            for i, name in enumerate(actual):
                if name != expected[i]:
                    raise ValueError(
                        f"Feature {i} is {name!r}, but in training it was {expected[i]!r}. "
                        "Put the columns in the order of training."
                    )

    def _check_times(self, graph: Graph) -> None:
        if graph.node_time is None:
            raise ValueError("The model was trained with times. Give this graph its node_time.")
        if graph.edge_index.size and self.uses_edge_time != (graph.edge_time is not None):
            raise ValueError(
                "The model was trained on edges with times. Give this graph its edge_time."
                if self.uses_edge_time
                else "The model was trained on edges without times. Omit this graph's edge_time."
            )

    def _warn_of_other_weight_unit(self, weights: Array, expected: float) -> None:
        """Warn if three quarters of `weights` are far to one side of the `expected` median."""
        sample = weights[:: len(weights) // 1000 + 1]
        if len(sample := np.sort(sample[sample > 0])) < 10:
            return
        low, median, high = (float(sample[len(sample) * k // 4]) for k in (1, 2, 3))
        if low > MAX_WEIGHT_RATIO * expected or high < expected / MAX_WEIGHT_RATIO:
            note = f"The median edge weight is {median:g}, and in training it was"
            warn([f"{note} {expected:g}. If the unit differs, convert edge_weight to it."])

    def _matches_encoding(self, actual: dict[str, Any]) -> bool:
        if actual is self.encoding:
            return True
        from minigcn.columns.schema import have_same_features

        return have_same_features(actual, self.encoding or {}, bool(self.num_edge_features))

    def get_cache(self, graph: Graph) -> dict[str, Any]:
        """Return the cache of whole-graph results for `graph`, freed when it is collected."""
        return self._caches.setdefault(graph, {})

    def build_features(self, graph: Graph) -> Any:
        """Build the model's input matrix, without validation or caching."""
        if self.num_nodes and graph.x is None:
            return _encode_one_hot(self.get_node_indices(graph), self.num_nodes)
        parts = [] if graph.x is None else [csr_array(graph.x)]
        if graph.node_type is not None and (names := self.node_types):
            parts.append(_encode_one_hot(encode_types(graph.node_type, names), len(names)))
        if self.num_vectors:
            parts.append(_encode_one_hot(self.get_node_indices(graph), self.num_vectors))
        if not parts:
            return np.ones((graph.num_nodes, 1), np.float32)
        return hstack(parts, "csr")

    def get_node_indices(self, graph: Graph) -> Array:
        """Return each node's index among the model's nodes, or -1 if it is unseen."""
        if graph.node_ids is None and self.num_nodes:
            indices = np.arange(graph.num_nodes)
            indices[self.num_nodes :] = -1
        elif graph.node_ids and graph.node_ids == self.node_ids and self._has_string_ids:
            indices = np.arange(graph.num_nodes)
        else:
            from minigcn.columns.parsing import find_ids

            ids = map(str, graph.node_ids or range(graph.num_nodes))
            indices = np.array(find_ids(self._index_by_id, ids), np.int64)
        known_count, count = np.count_nonzero(indices >= 0), self.num_nodes or self.num_vectors
        if graph.node_ids is None and known_count < count:
            raise ValueError(
                f"The model has learned vectors for its own {count} nodes, and this graph has "
                f"{graph.num_nodes} nodes with no ids. Give it node_ids. For other graphs, train "
                "with features and node_vectors=False."
            )
        if self.num_nodes and known_count == 0 and graph.edge_index.size:
            raise ValueError(
                f"The model matches nodes by id, and node {str((graph.node_ids or [0])[0])!r} is "
                "new to it, like all the others. Check their spelling, or fit it again."
            )
        return indices

    def warn_unseen_nodes(self, graph: Graph, require_ids: bool) -> None:
        """Warn once about the nodes that have no learned vector, unlike others of their type."""
        is_featureless = self.num_nodes and graph.x is None
        if (
            require_ids
            and is_featureless
            and not graph.node_ids
            and self.num_nodes != graph.num_nodes
        ):
            raise ValueError(
                f"The model has vectors for {self.num_nodes} nodes, but this graph has "
                f"{graph.num_nodes}. Give it node_ids, or train with features for other graphs."
            )
        if not (self.num_vectors or is_featureless) or "warned" in self.get_cache(graph):
            return
        is_new = self.get_node_indices(graph) < 0
        if graph.node_type is not None and self.num_vectors:
            is_new &= np.isin(graph.node_type, list(set(graph.node_type[~is_new].tolist())))
        self.get_cache(graph)["warned"] = True
        if count := np.count_nonzero(is_new):
            first = (graph.node_ids or range(graph.num_nodes))[int(is_new.argmax())]
            note = f"{count:,} nodes, such as {first!r}, are new to the model, and have no learned"
            warn([f"{note} vector. Their predictions use only their edges and any features."])

    def relabel_edges(self, graph: Graph) -> Graph:
        """Return the edges of `graph`, relabelled with the model's node indices."""
        indices = self.get_node_indices(graph)
        if indices.min() < 0:
            node = (graph.node_ids or range(graph.num_nodes))[int(indices.argmin())]
            raise InputError(
                t"Node {node!r} is new to the model, and this ONNX file holds only its own nodes. "
                t"Use the .npz file, or export it with {Option('features', 'columns')} and no "
                t"graph."
            )
        edges = graph.take_edges(slice(None)) | {"edge_index": indices[graph.edge_index]}
        nodes: dict[str, Any] = dict.fromkeys(["node_ids", *NODE_FIELDS])
        if graph.outside is not None:
            nodes["outside"] = np.zeros((self.num_nodes or 0, 2))
            nodes["outside"][indices] = graph.outside
        if self.time_filter and graph.node_time is not None:
            nodes["node_time"] = np.full(self.num_nodes or 0, None, graph.node_time.dtype)
            nodes["node_time"][indices] = graph.node_time
        return graph.replace(**edges, **nodes, num_nodes=self.num_nodes)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @cached_property
    def _caches(self) -> WeakKeyDictionary[Graph, dict[str, Any]]:
        return WeakKeyDictionary()

    @cached_property
    def _has_string_ids(self) -> bool:
        """Equal ids of other types, such as 1 and True, can differ as strings."""
        return all(isinstance(node, str) for node in self.node_ids or ())

    @cached_property
    def _index_by_id(self) -> dict[str, int]:
        """Keyed by string, since ids from a file are strings. A node's default id is its index."""
        ids = self.node_ids or range(self.num_nodes or 0)
        return {str(node): index for index, node in enumerate(ids)}


def decode_schema(encoding: dict[str, Any] | None) -> TableSchema:
    from minigcn.columns.schema import TableSchema  # a slow import, which arrays never need

    return TableSchema.from_json(encoding)


def _encode_one_hot(columns: Array, width: int) -> csr_array:
    """One-hot encode `columns`. An index of -1 gives a row of zeros."""
    is_known = columns >= 0
    indptr = np.r_[0, np.cumsum(is_known)].astype(np.int32)
    parts = np.ones(indptr[-1], np.float32), columns[is_known].astype(np.int32), indptr
    return csr_array(parts, (len(columns), width))


def check_is_graph(graph: Any) -> None:
    if isinstance(graph, list | tuple) and graph and isinstance(graph[0], Graph):
        raise ValueError(
            "This takes one Graph, but got a list. To predict for each graph, use "
            "GraphClassifier or GraphRegressor."
        )
    if not isinstance(graph, Graph):
        type_name = f"{type(graph).__module__.partition('.')[0]}.{type(graph).__name__}"
        raise ValueError(
            f"Expected a minigcn.Graph, but got {type_name}. Build one with "
            "Graph(x=..., edge_index=...), from_networkx(...) or read_tables(...).graph."
        )
