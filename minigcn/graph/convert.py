"""Conversion from SciPy, NetworkX and PyTorch Geometric. The last two are never imported."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import block_diag, coo_array, csr_array, hstack, issparse

from minigcn.graph.adjacency import extract_edges
from minigcn.graph.alignment import check_unindexed_rows
from minigcn.graph.graph import Graph
from minigcn.graph.warning import warn

Names = str | Sequence[str]

# PyG's attributes that are arguments of `fit`, and no part of a graph.
_PYG_LABELS = re.compile(r"y|.*_mask|.*edge_label(_index|_time)?|(train|val|valid|test)_(idx|y)")


def from_scipy(
    adjacency: Any, x: Any = None, directed: bool = False, weighted: bool | None = None
) -> Graph:
    """`adjacency[i, j]` is the edge i→j. By default it is weighted if any entry is other than 1."""
    edges, weights, num_nodes = extract_edges(adjacency)
    if weighted is None:
        weighted = bool((weights != 1).any())
    return Graph(x, edges, weights if weighted else None, num_nodes, directed)


def from_networkx(
    graph: Any,
    x: Any = None,
    weight: str | None = "weight",
    edge_attr: Names = (),
    edge_type: str | None = None,
    node_type: str | None = None,
    node_time: str | None = None,
    edge_time: str | None = None,
    ignore: Names = (),
) -> Graph:
    """The nodes keep their order and become `node_ids`. It is weighted if any edge has `weight`.

    Parallel edges are summed, with a default weight of 1. With `weight=None` they count once.
    `x` is an array, or the names of node attributes that each hold a number or a vector.
    `edge_attr` names such attributes of the edges, and the types and times one each.
    A warning lists any other attributes, except those in `ignore`.
    """
    nodes = list(graph.nodes)
    index = {node: i for i, node in enumerate(nodes)}
    items = [((a, b), data) for a, b, data in graph.edges(data=True)]
    edges = np.array([[index[a], index[b]] for (a, b), _ in items], np.int64).reshape(-1, 2).T
    weighted = any(weight in data for _, data in items)
    if items and not weighted and weight not in ("weight", None):
        names = sorted({str(name) for _, data in items for name in data})
        raise ValueError(f"No edge has the attribute {weight!r}, only {names}. Correct weight=.")
    if weight is not None and not weighted and graph.is_multigraph():
        weighted = np.unique(edges, axis=1).size < edges.size
    weights = [data.get(weight, 1) for _, data in items] if weighted else None
    node_names = {name for _, data in graph.nodes(data=True) for name in data}
    node_names -= {node_type, node_time}
    edge_names = {name for _, data in items for name in data}
    edge_names -= {weight or "weight", edge_type, edge_time, *_to_list(edge_attr)}
    feature_names = None
    if isinstance(x, str) or (isinstance(x, Sequence) and x and isinstance(x[0], str)):
        node_names -= {*(x_names := _to_list(x))}
        x = _stack_attributes(graph.nodes(data=True), x, "node")
        feature_names = x_names if x.shape[1] == len(x_names) else None  # not for vectors
    else:
        hint = "Pass a data frame with the nodes as its index, or put x in node attributes."
        check_unindexed_rows(x, nodes, "x", hint)
    attributes: dict[str, Any] = {
        "edge_type": edge_type and _get_attribute(items, edge_type, "edge"),
        "node_type": node_type and _get_attribute(graph.nodes(data=True), node_type, "node"),
        "node_time": node_time and _get_attribute(graph.nodes(data=True), node_time, "node"),
        "edge_time": edge_time and _get_attribute(items, edge_time, "edge"),
        "edge_attr": _stack_attributes(items, edge_attr, "edge") if edge_attr else None,
    }
    _warn_unused(node_names, ignore, "node attributes", "x=, node_type=, node_time=")
    _warn_unused(
        edge_names, ignore, "edge attributes", "weight=, edge_attr=, edge_type=, edge_time="
    )
    return Graph(
        x, edges, weights, len(nodes), graph.is_directed(), nodes, feature_names, **attributes
    )


def from_pyg(
    data: Any,
    directed: bool = False,
    x: Names | None = None,
    weight: str | None = None,
    ignore: Names = (),
) -> Graph:
    """Convert PyTorch Geometric's `Data` or `HeteroData`, with its features, types and times.

    `x` names the attributes that are the nodes' features, such as ["x", "pos"].
    `weight` names that of the edges' weights, by default `edge_weight` or `weight`. `edge_attr` is
    the edges' features, unless `weight` names it. The times are `node_time`, `edge_time` or `time`.
    Attributes in `ignore` are left out, and a warning lists any other unused ones but labels.
    """
    is_hetero = hasattr(data, "node_types")
    items = [*data.node_items(), *data.edge_items()] if is_hetero else [(None, data)]
    stores = {
        key: {name: _from_torch(store[name]) for name in {*store.keys()} - {*_to_list(ignore)}}
        for key, store in items
    }
    if not is_hetero and (edges := getattr(data, "edge_index", None)) is not None:
        stores[None]["edge_index"] = _from_torch(edges)  # a subclass can compute it
    available = {name for store in stores.values() for name in store}
    if missing := {*_to_list(x or ()), *filter(None, [weight])} - available:
        raise ValueError(f"data has no attribute {min(missing)!r}, only {sorted(available)}.")
    if any("adj_t" in store and "edge_index" not in store for store in stores.values()):
        raise ValueError("This Data has adj_t in place of edge_index. Leave out ToSparseTensor.")
    feature_names = _to_list("x" if x is None else x)
    if is_hetero:
        graph = _from_hetero(data, stores, directed, feature_names, weight)
    else:
        graph = _from_store(stores[None], data.num_nodes, directed, feature_names, weight)
    unused = (  # each attribute that was used has been removed from its store
        name
        for store in stores.values()
        for name, value in store.items()
        if getattr(value, "ndim", 0) and not _PYG_LABELS.fullmatch(name)
    )
    _warn_unused(unused, (), "attributes", "x=, weight=")
    return graph


def _from_store(
    store: dict[str, Any], num_nodes: int, directed: bool, names: list[str], weight: str | None
) -> Graph:
    fields = {name: store.pop(name, None) for name in ("node_type", "node_time")}
    fields |= {"x": _pop_features(store, names), "num_nodes": num_nodes, "directed": directed}
    if fields["node_time"] is None and np.shape(store.get("time", 0)) == (num_nodes,):
        fields["node_time"] = store.pop("time")  # as in PyG, even if the edges are as many
    if "edge_index" not in store:
        if "adj" in store:
            return from_scipy(store.pop("adj"), directed=directed).replace(**fields)
        return Graph(**fields)
    fields["edge_weight"] = _pop_weights(store, weight)
    fields |= {n: store.pop(n, None) for n in ("edge_index", "edge_attr", "edge_type", "edge_time")}
    if (
        fields["edge_time"] is None
        and np.shape(store.get("time", 0)) == fields["edge_index"].shape[1:]
    ):
        fields["edge_time"] = store.pop("time")
    return Graph(**fields)


def _from_hetero(
    data: Any, stores: dict[Any, Any], directed: bool, names: list[str], weight: str | None
) -> Graph:
    """Concatenate the nodes by type, with ids such as "paper:0" and separate feature columns."""
    sizes = {name: data[name].num_nodes for name in data.node_types}
    if unsized := [name for name, size in sizes.items() if size is None]:
        raise ValueError(f"The nodes of type {unsized[0]!r} have no x. Set their num_nodes.")
    offset = dict(zip(sizes, np.cumsum([0, *sizes.values()]).tolist(), strict=False))
    counts = {k: data[k].edge_index.shape[1] for k in data.edge_types if "edge_index" in stores[k]}
    weights = [_pop_weights(stores[key], weight) for key in counts]
    edges = [stores[k].pop("edge_index") + np.c_[[offset[k[0]], offset[k[2]]]] for k in counts]
    is_weighted = any(part is not None for part in weights)
    weights = [np.ones(e.shape[1]) if w is None else w for w, e in zip(weights, edges, strict=True)]
    return Graph(
        _stack_diagonally([_pop_features(stores[key], names) for key in sizes], sizes),
        np.hstack(edges) if edges else None,
        np.concatenate(weights) if is_weighted else None,
        directed=directed,
        node_ids=[f"{name}:{i}" for name, size in sizes.items() for i in range(size)],
        edge_attr=_stack_diagonally([stores[key].pop("edge_attr", None) for key in counts], counts),
        edge_type=np.repeat(np.array(list(map("/".join, counts)), object), list(counts.values())),
        node_type=np.repeat(np.array(list(sizes), object), list(sizes.values())),
        node_time=_stack_times(stores, sizes, "node_time"),
        edge_time=_stack_times(stores, counts, "edge_time"),
    )


def _pop_features(store: dict[str, Any], names: list[str]) -> Any:
    parts = [store.pop(name) for name in names if name in store]
    parts = [part[:, None] if part.ndim == 1 else part for part in parts]
    if len(parts) < 2:
        return next(iter(parts), None)
    return hstack(list(map(csr_array, parts))) if any(map(issparse, parts)) else np.hstack(parts)


def _pop_weights(store: dict[str, Any], name: str | None) -> Any:
    count = store["edge_index"].shape[1]
    shapes = (count,), (count, 1)
    has_alias = "edge_weight" not in store and np.shape(store.get("weight", 0)) in shapes
    weights = store.pop(name or ("weight" if has_alias else "edge_weight"), None)
    return np.ravel(weights) if np.shape(weights) in shapes else weights


def _stack_times(stores: dict[Any, Any], sizes: dict[Any, int], name: str) -> Any:
    """Concatenate each type's `name` or `time`, with NaN for a type that has neither."""
    times = {key: stores[key].pop(name if name in stores[key] else "time", None) for key in sizes}
    if all(time is None for time in times.values()):
        return None
    return np.concatenate([np.full(sizes[k], np.nan) if t is None else t for k, t in times.items()])


def _stack_diagonally(matrices: list[Any], sizes: dict[Any, int]) -> Any:
    """Return the block diagonal of each type's matrix, or None if no type has one."""
    blocks = [
        csr_array((size, 0) if x is None else x[:, None] if x.ndim == 1 else x)
        for x, size in zip(matrices, sizes.values(), strict=True)
    ]
    return block_diag(blocks, "csr") if any(block.shape[1] for block in blocks) else None


def _stack_attributes(items: Any, names: Names, noun: str) -> Any:
    return np.column_stack([_get_attribute(items, name, noun) for name in _to_list(names)])


def _to_list(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _warn_unused(names: Iterable[Any], ignore: Names, noun: str, arguments: str) -> None:
    if unused := sorted(map(str, {*names} - {*_to_list(ignore)})):
        warn([f"The {noun} {unused} are not used. Name each in {arguments} or ignore=."])


def _get_attribute(items: Any, name: str, noun: str) -> Any:
    for item, data in items:
        if name not in data:
            raise ValueError(f"{noun.title()} {item!r} has no attribute {name!r}. Add it.")
    return np.array([data[name] for _, data in items])


def _from_torch(tensor: Any) -> Any:
    if not hasattr(tensor, "detach"):
        return tensor
    tensor = tensor.detach().cpu()
    if "sparse" not in str(tensor.layout):
        return tensor.numpy()
    coo = tensor.to_sparse_coo().coalesce()
    return coo_array((coo.values().numpy(), tuple(coo.indices().numpy())), tuple(coo.shape))
