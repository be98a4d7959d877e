"""The Graph class. It is immutable, so its cached adjacency matrices cannot go stale."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any, get_args

import numpy as np
from scipy.sparse import issparse

from minigcn.autograd import Tensor
from minigcn.graph import validation
from minigcn.graph.adjacency import (
    WEIGHT_MESSAGE,
    AdjacencyKind,
    build_adjacency,
    find_diagonal,
    find_invalid_weight,
)
from minigcn.graph.alignment import RowKeys, align_all_rows, align_mask, is_pandas
from minigcn.graph.node_selection import Positions
from minigcn.graph.times import check_comparable_times, check_times
from minigcn.graph.types import BIPARTITE_TYPES, check_types
from minigcn.kernels import Array, SparseMatrix
from minigcn.kernels.sparse import set_read_only

FIELDS = (
    *("x", "edge_index", "edge_weight", "num_nodes", "directed"),
    *("node_ids", "feature_names", "encoding"),
    *("edge_attr", "edge_type", "node_type", "outside"),
    *("node_time", "edge_time", "edge_label"),
)
EDGE_FIELDS = "edge_weight", "edge_attr", "edge_type", "edge_time", "edge_label"
NODE_FIELDS = "x", "node_type", "outside", "node_time"
ADJACENCY_FIELDS = "edge_index", "edge_weight", "num_nodes", "directed", "outside"


class Graph:
    """Nodes, their features and the edges between them. The arrays are validated and copied.

    x: features of shape (nodes, features), dense or scipy.sparse. None means the identity.
    edge_index: shape (2, edges), sources, then targets. Unless `directed`, an edge may be listed
        in either direction or both. Without weights, duplicates count once.
    edge_weight: shape (edges,). Duplicates are summed, and an edge of weight 0 is dropped.
    num_nodes: needed only if neither `x`, `node_ids` nor the highest index gives it.
    node_ids, feature_names: names for the rows and the columns of `x`.
    encoding: how `read_tables` encoded `x`, which a fitted model reuses for new tables.
    edge_attr: the edges' features, of shape (edges, features). Duplicates are averaged.
    edge_type, node_type: an integer or a string for each edge, and for each node.
    outside: for a subgraph, the count and the total weight of each node's incoming edges from
        the rest of the graph, of shape (nodes, 2). They are added to its degree.
    node_time, edge_time: a date or a number for each node, and for each listed edge. Dates are
        stored as datetime64 in UTC. NaT or NaN means no time. Each duplicate keeps its time.
    edge_label: each edge's known label, or None or NaN, for a fitted EdgeClassifier or
        EdgeRegressor to predict from.
    """

    x: Any
    edge_index: Array
    edge_weight: Array | None
    num_nodes: int
    directed: bool
    node_ids: tuple[Any, ...] | None
    feature_names: tuple[str, ...] | None
    encoding: dict[str, Any] | None
    edge_attr: Array | None
    edge_type: Array | None
    node_type: Array | None
    outside: Array | None
    node_time: Array | None
    edge_time: Array | None
    edge_label: Array | None
    feature_bounds: Array | None  # a dense x's minimum and maximum: by column, unless it is small
    _frame_index: Any  # the index of x, if that was a DataFrame
    _matrices: dict[AdjacencyKind, SparseMatrix]
    _cache: dict[Any, Any]

    def __init__(
        self,
        x: Any = None,
        edge_index: Any = None,
        edge_weight: Any = None,
        num_nodes: int | None = None,
        directed: bool = False,
        node_ids: Iterable[Any] | None = None,
        feature_names: Iterable[str] | None = None,
        encoding: dict[str, Any] | None = None,
        edge_attr: Any = None,
        edge_type: Any = None,
        node_type: Any = None,
        outside: Any = None,
        node_time: Any = None,
        edge_time: Any = None,
        edge_label: Any = None,
    ) -> None:
        arguments = locals()
        self._set_fields({name: arguments[name] for name in FIELDS}, validated={})

    def replace(self, **changes: Any) -> Graph:
        """Return a graph with `changes` applied to the constructor's arguments.

        It shares the unchanged arrays, and Â if the edges are unchanged. Features of another width
        do not inherit `feature_names` and `encoding`.
        """
        if unknown := changes.keys() - set(FIELDS):
            raise ValueError(f"A Graph has no {min(unknown)}. It has: {', '.join(FIELDS)}.")
        for name in EDGE_FIELDS if "edge_index" in changes else ():
            if getattr(self, name) is not None and name not in changes:
                raise ValueError(f"{name} belongs to the old edges. Pass {name} too, or None.")
        fields = {name: getattr(self, name) for name in FIELDS}
        if "x" in changes:
            if np.shape(changes["x"])[1:] != np.shape(self.x)[1:]:
                fields |= {"feature_names": None, "encoding": None}
            if _get_column_names(changes["x"]) is not None:
                fields["feature_names"] = None
        if changes.get("x") is not None or changes.get("node_ids") is not None:
            fields["num_nodes"] = None  # inferred from x or node_ids
        graph = object.__new__(Graph)
        graph._set_fields(fields | changes, validated=vars(self))
        return graph

    def take_edges(self, rows: Any) -> dict[str, Any]:
        """Return the per-edge arrays at `rows`, as keyword arguments for `replace`."""
        return self._take_rows(EDGE_FIELDS, rows) | {"edge_index": self.edge_index[:, rows]}

    def take_nodes(self, rows: Array) -> dict[str, Any]:
        """Return the per-node arrays at `rows` in the same form, without the node ids."""
        return self._take_rows(NODE_FIELDS, rows) | {"num_nodes": len(rows), "node_ids": None}

    def _take_rows(self, names: Iterable[str], rows: Any) -> dict[str, Any]:
        return {name: None if (a := getattr(self, name)) is None else a[rows] for name in names}

    def with_edges_of(self, other: Graph) -> Graph:
        """Combine these nodes with the edges of `other`, of equal num_nodes, without copying."""
        names = *ADJACENCY_FIELDS, *EDGE_FIELDS, "_matrices", "_cache"
        graph = object.__new__(Graph)
        vars(graph).update(vars(self), **{name: vars(other)[name] for name in names})
        return graph

    def _set_fields(self, fields: dict[str, Any], validated: dict[str, Any]) -> None:
        """Validate and copy `fields`, except those that are identical to the `validated` ones."""
        unchanged = {name for name in FIELDS & validated.keys() if fields[name] is validated[name]}
        x, ids, edges = fields["x"], fields["node_ids"], fields["edge_index"]
        weights, columns = fields["edge_weight"], fields["feature_names"]
        if "node_ids" not in unchanged:
            ids = _check_names(ids, "node_ids")
        if "feature_names" not in unchanged or columns is None:
            columns = _get_column_names(x) if columns is None else columns
            columns = _check_names(columns, "feature_names")
            columns = columns and tuple(map(str, columns))
        frame_index = validated.get("_frame_index") if "x" in unchanged else None
        bounds = validated.get("feature_bounds") if "x" in unchanged else None
        if "x" not in unchanged and x is not None:
            if is_pandas(x) or (ids and isinstance(x, Mapping)):
                x = align_all_rows(x, RowKeys(len(ids or x), ids), "x")
                frame_index = x.index if is_pandas(x) else None
            x, bounds = validation.check_features_with_bounds(x, validated.get("x"))
        if columns is not None and (x is None or len(columns) != x.shape[1]):
            raise ValueError(f"There are {len(columns)} feature_names: x needs a column for each.")

        edges = _check_edge_index(edges)
        num_nodes = _infer_num_nodes(fields["num_nodes"], x, ids, edges)
        if num_nodes == validated.get("num_nodes"):
            unchanged.add("num_nodes")
        if not unchanged.issuperset(["edge_index", "num_nodes"]):
            edges = validation.check_node_indices(edges, num_nodes, "edge_index")
        if weights is not None and not unchanged.issuperset(["edge_weight", "edge_index"]):
            weights = _check_edge_weight(weights, edges)
        for name in "node_type", "node_time":
            if fields[name] is not None:
                keys = RowKeys(num_nodes, ids, frame_index)
                fields[name] = align_all_rows(fields[name], keys, name)
        for name, (check, dependency) in _FIELD_CHECKS.items():
            if fields[name] is not None and not unchanged.issuperset([name, dependency]):
                size = num_nodes if dependency == "num_nodes" else edges.shape[1]
                previous = [validated.get(name)] * (name == "edge_attr")
                fields[name] = check(fields[name], size, *previous)
        check_comparable_times(node_time=fields["node_time"], edge_time=fields["edge_time"])
        vars(self).update(
            fields,
            x=x,
            edge_index=set_read_only(edges),
            edge_weight=weights,
            num_nodes=num_nodes,
            directed=bool(fields["directed"]),
            node_ids=ids,
            feature_names=columns,
            feature_bounds=bounds if bounds is None else set_read_only(bounds),
            _frame_index=frame_index,
            _matrices=validated["_matrices"] if unchanged.issuperset(ADJACENCY_FIELDS) else {},
            _cache=validated["_cache"]
            if unchanged.issuperset(ADJACENCY_FIELDS + EDGE_FIELDS)
            else {},
        )
        if self.weighted:
            _ = self.adjacency  # raises now, not at first use, if the weights are asymmetric

    @property
    def row_keys(self) -> RowKeys:
        return RowKeys(self.num_nodes, self.node_ids, self._frame_index)

    @property
    def weighted(self) -> bool:
        return self.edge_weight is not None

    @property
    def num_edge_features(self) -> int:
        return 0 if self.edge_attr is None else int(self.edge_attr.shape[1])

    @property
    def adjacency(self) -> SparseMatrix:
        """Â. Its `.csr` is the SciPy array."""
        return self.get_adjacency("gcn")

    @property
    def pattern(self) -> SparseMatrix:
        """Any cached adjacency matrix, for a caller that needs only the sparsity pattern."""
        cached = list(self._matrices.values())
        return cached[0] if cached else self.get_adjacency("ones")

    def get_adjacency(self, kind: AdjacencyKind) -> SparseMatrix:
        """Return Â for "gcn", or another kind from adjacency.py. Each is cached."""
        if kind not in self._matrices:
            if kind not in get_args(AdjacencyKind):
                raise ValueError(f"kind is {kind!r}, but must be one of {get_args(AdjacencyKind)}.")
            edges = self.edge_index, self.edge_weight, self.num_nodes, self.directed
            outside = None if self.outside is None else self.outside[:, 1]
            pattern = self.pattern.csr if self._matrices else None
            matrix = build_adjacency(*edges, self.node_ids, kind, outside, pattern)
            is_symmetric = not self.directed and kind != "mean"
            self._matrices.setdefault(kind, SparseMatrix(matrix, is_symmetric))
        return self._matrices[kind]

    def has_adjacency(self, kind: AdjacencyKind) -> bool:
        """Return whether `get_adjacency(kind)` is already cached."""
        return kind in self._matrices

    def get_cached[Value](self, key: Any, compute: Callable[[], Value]) -> Value:
        """Memoize `compute()`, a function of the edges, for all graphs that share those edges."""
        if key not in self._cache:
            self._cache.setdefault(key, compute())
        value: Value = self._cache[key]
        return value

    @property
    def diagonal_indices(self) -> Array:
        """The index of each diagonal entry among the entries of Â."""
        return self.get_cached("diagonal", lambda: find_diagonal(self.pattern.csr))

    @property
    def degrees(self) -> Array:
        """The in-degrees without self loops, of shape (nodes, 1)."""

        def compute() -> Any:
            inside = np.diff(self.pattern.csr.indptr) - 1  # minus the self loop
            total = inside if self.outside is None else inside + self.outside[:, 0]
            return set_read_only(total.astype(np.float32)[:, None])

        column: Array = self.get_cached("degrees", compute)
        return column

    def find_kind(self, matrix: object) -> AdjacencyKind | None:
        """Return the kind of `matrix` if it is one of this graph's, to identify it on a tape."""
        return next((kind for kind, cached in self._matrices.items() if cached is matrix), None)

    def select(self, nodes: Any, name: str = "nodes", side: str = BIPARTITE_TYPES[0]) -> Array:
        """Return the indices of `nodes`: a boolean mask, node indices, or string ids.

        Bipartite tables give ids such as "source:5". An unprefixed "5" is looked up on `side`.
        """
        array = np.atleast_1d(nodes := align_mask(nodes, self.row_keys, name))
        if array.dtype.kind not in "OUT" or not all(isinstance(v, str) for v in array.tolist()):
            if self.node_ids and array.dtype.kind in "iuf" and not isinstance(nodes, Positions):
                self._check_not_ids(array.ravel().tolist(), name, side)
            return validation.check_node_mask(np.asarray(nodes), self.num_nodes, name)
        indices = [self._find_node(node, side) for node in array.tolist()]
        for row in [row for row, index in enumerate(indices) if index is None]:
            from minigcn.columns.parsing import find_ids  # a slow import

            node = str(array[row])
            if (index := max(find_ids(self._index_by_id, [node, f"{side}:{node}"]))) < 0:
                raise ValueError(f"Node {node!r} is not in the graph. Check its spelling.")
            indices[row] = index
        return np.array(indices, np.int64)

    def _find_node(self, node_id: str, side: str) -> int | None:
        return self._index_by_id.get(node_id, self._index_by_id.get(f"{side}:{node_id}"))

    def _check_not_ids(self, numbers: list[Any], name: str, side: str) -> None:
        for number in numbers:
            text = str(number).removesuffix(".0")
            if (index := self._find_node(text, side)) not in (None, number):
                raise ValueError(
                    f"The number {text} in `{name}` could be a position, or the id of the node at "
                    f"position {index}. Say which, with minigcn.ids(...) or minigcn.positions(...)."
                )

    @cached_property
    def _index_by_id(self) -> dict[str, int]:
        return {str(node): i for i, node in enumerate(self.node_ids or range(self.num_nodes))}

    def __matmul__(self, x: Any) -> Tensor:
        """Return Â X, so that `adj @ x` works for both a matrix and a Graph."""
        product: Tensor = Tensor(self.adjacency) @ x
        return product

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A Graph is immutable. Use graph.replace({name}=...) for a new one.")

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph, tuple(getattr(self, name) for name in FIELDS)

    def __repr__(self) -> str:
        features = "no" if self.x is None else f"{self.x.shape[1]:,}"
        parts = [
            f"{self.num_nodes:,} nodes",
            f"{self.edge_index.shape[1]:,} {'weighted ' * self.weighted}edges",
            f"{features} {'sparse ' * issparse(self.x)}features",
            *([] if self.edge_attr is None else [f"{self.edge_attr.shape[1]:,} edge features"]),
            *(
                f"{len(set(types.tolist())):,} types of {noun}"
                for noun, types in (("node", self.node_type), ("edge", self.edge_type))
                if types is not None
            ),
            *(
                f"{noun} times"
                for noun in ("node", "edge")
                if vars(self)[f"{noun}_time"] is not None
            ),
            "directed" if self.directed else "undirected",
        ]
        return f"Graph({', '.join(parts)})"


def _get_column_names(x: Any) -> Any:
    """Return a DataFrame's string column names, so that a reordering can be detected."""
    columns = getattr(x, "columns", None)
    return columns if columns is None or all(isinstance(name, str) for name in columns) else None


def _check_edge_index(edge_index: Any) -> Array:
    edges = validation.check_integer_array([] if edge_index is None else edge_index, "edge_index")
    if edges.size == 0:
        return np.empty((2, 0), np.int64)
    if edges.ndim != 2 or len(edges) != 2:
        raise ValueError(
            f"edge_index has shape {edges.shape}, but needs shape (2, edges): sources, then "
            "targets. Transpose a list of pairs with np.transpose."
        )
    return edges


def _infer_num_nodes(
    num_nodes: int | None, x: Any, ids: tuple[Any, ...] | None, edges: Array
) -> int:
    row_count = None if x is None else x.shape[0]
    counts = {"num_nodes": num_nodes, "x": row_count, "node_ids": None if ids is None else len(ids)}
    specified = {name: count for name, count in counts.items() if count is not None}
    if len(set(specified.values())) > 1:
        details = ", ".join(f"{name} gives {count}" for name, count in specified.items())
        raise ValueError(f"The number of nodes is inconsistent: {details}. Make them agree.")
    specified = specified or {"edge_index": int(edges.max(initial=-1)) + 1}
    origin, count = next(iter(specified.items()))
    if count != int(count) or count < 1:
        raise ValueError(f"The node count must be an integer, 1 or more; {origin} gives {count}.")
    return validation.check_node_count(int(count), origin)


def _check_edge_weight(edge_weight: Any, edges: Array) -> Any:
    weights = validation.check_real_array(edge_weight, "edge_weight")
    if weights.shape != edges.shape[1:]:
        raise ValueError(
            f"edge_weight has shape {weights.shape}. Give one for each of {edges.shape[1]} edges."
        )
    if (edge := find_invalid_weight(weights)) is not None:
        ends = f"{edges[0, edge]}→{edges[1, edge]}"
        raise ValueError(f"edge_weight[{edge}] is {weights[edge]} (edge {ends}). {WEIGHT_MESSAGE}.")
    return set_read_only(weights.astype(np.float32))


def _check_edge_label(values: Any, num_edges: int) -> Any:
    labels = np.array(values) if hasattr(values, "__array__") else np.array(values, object)
    if labels.shape[:1] != (num_edges,) or labels.ndim > 2:
        raise ValueError(
            f"edge_label has shape {labels.shape}. Give a label for each of {num_edges} edges."
        )
    return set_read_only(labels)


def _check_outside(values: Any, num_nodes: int) -> Any:
    outside = validation.check_real_array(values, "outside").astype(np.float64)
    if outside.shape != (num_nodes, 2) or not ((outside >= 0) & np.isfinite(outside)).all():
        raise ValueError(f"outside needs shape ({num_nodes}, 2), and finite, non-negative values.")
    return set_read_only(outside)


def _check_names(values: Any, name: str) -> tuple[Any, ...] | None:
    if values is None:
        return None
    names = tuple(values.tolist() if hasattr(values, "tolist") else values)
    if not set(map(type, names)) <= {str, int}:
        names = _to_builtin(names)
    if len(set(map(str, names))) < len(names):
        duplicate = next(text for text, count in Counter(map(str, names)).items() if count > 1)
        raise ValueError(f"{name} holds {duplicate!r} more than once. Make each one unique.")
    return names


def _to_builtin(name: Any) -> Any:
    """Convert NumPy scalars to Python scalars, which round-trip through a model file."""
    if isinstance(name, tuple):
        return tuple(map(_to_builtin, name))
    return name.item() if isinstance(name, np.generic) else name


# For each optional array: its validation, and the field that gives its length.
_FIELD_CHECKS: dict[str, tuple[Callable[..., Any], str]] = {
    "edge_attr": (validation.check_edge_attr, "edge_index"),
    "edge_type": (partial(check_types, name="edge_type"), "edge_index"),
    "node_type": (partial(check_types, name="node_type"), "num_nodes"),
    "outside": (_check_outside, "num_nodes"),
    "node_time": (partial(check_times, name="node_time"), "num_nodes"),
    "edge_time": (partial(check_times, name="edge_time"), "edge_index"),
    "edge_label": (_check_edge_label, "edge_index"),
}
