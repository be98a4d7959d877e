"""The tables from which the runtimes rank links, as metadata of a file with a built-in graph.

docs/model-file.md has the format.
"""

import base64
from collections.abc import Callable
from itertools import groupby
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array

from minigcn.graph import Graph, link_heuristics
from minigcn.graph.adjacency import compute_entry_keys
from minigcn.kernels import Array
from minigcn.model.fitted import FittedModel
from minigcn.model.ranking import compute_index_vectors, get_ranker, get_sides
from minigcn.onnx.builder import Builder
from minigcn.runtime.session import RECOMMENDER_KEY
from minigcn.tasks.link import LinkTask
from minigcn.tasks.linking.bipartite import get_typed_targets
from minigcn.tasks.linking.history import HistoryTerms
from minigcn.tasks.linking.scorer import SHARED

type Term = tuple[str, float, list[Any]]  # a transform, a weight, and matrices to multiply


def build_recommender_metadata(model: FittedModel[LinkTask], graph: Graph) -> dict[str, Any]:
    entries: dict[str, str] = {}  # the key of each distinct array, by its text

    def store(array: Array) -> str:
        dtype = "<f4" if array.dtype.kind == "f" else "<i4"
        text = f"{dtype[1:]}:{base64.b64encode(array.astype(dtype).tobytes()).decode()}"
        return entries.setdefault(text, f"{RECOMMENDER_KEY}.{len(entries)}")

    queries, items = compute_index_vectors(model, graph)
    sides, types = get_sides(model, graph), get_ranker(model, graph).type_filter
    if model.task.scorer is None:  # as in `PairScorer.compute_logits`
        scale, bias = model.network.sharpness.item() ** 2, model.network.bias.item()
        ones = np.ones(len(items))
        queries, items = np.c_[queries * scale, ones * bias], np.c_[items, ones]
    tables = {
        "ids": list(map(str, graph.node_ids or range(graph.num_nodes))),
        "has_side_prefixes": get_typed_targets(graph) is not None,
        "product_model": base64.b64encode(_build_product_model()).decode(),
        "queries": store(queries),
        "items": store(items),
        "sides": None if sides is None else store(sides),
        "types": types and {"codes": store(types.codes), "allowed": types.is_allowed},
        "terms": _merge_terms(_list_pair_terms(model, graph), store),
    }
    return {RECOMMENDER_KEY: tables} | {key: text for text, key in entries.items()}


def _merge_terms(terms: list[Term], store: Callable[[Array], str]) -> list[dict[str, Any]]:
    """Terms with one transform and as many matrices share a sparsity pattern, and so one pass."""
    merged = []
    for (name, _), group in groupby(terms, lambda term: (term[0], len(term[2]))):
        _, weights, chains = zip(*group, strict=True)
        steps = []
        for matrices in zip(*chains, strict=True):
            pattern = csr_array(sum(map(abs, matrices))).sorted_indices()
            keys = compute_entry_keys(pattern)
            values = np.zeros((len(keys), len(matrices)), np.float32)
            for column, matrix in zip(values.T, matrices, strict=True):
                matrix = csr_array(matrix).sorted_indices()
                matrix.eliminate_zeros()
                column[np.searchsorted(keys, compute_entry_keys(matrix))] = matrix.data
            steps.append(list(map(store, (pattern.indptr, pattern.indices, values))))
        merged.append({"transform": name, "weights": weights, "matrices": steps})
    return merged


def _build_product_model() -> bytes:
    """An ONNX model of `query @ items.T`. In JavaScript, a loop takes several times as long."""
    g = Builder(portable=False)
    query = g.input("query", np.float32, [1, "width"])
    items = g.input("items", np.float32, ["items", "width"])
    outputs: dict[str, Any] = {"products": (g.Gemm(query, items, transB=1), [1, "items"])}
    return bytes(g.build_model(outputs).SerializeToString())


def _list_pair_terms(model: FittedModel[LinkTask], graph: Graph) -> list[Term]:
    """What `Ranker.compute_scores` adds to the inner products. A target's row ranks sources."""
    ranker, nodes, sides = (
        get_ranker(model, graph),
        np.arange(graph.num_nodes),
        get_sides(model, graph),
    )
    is_target = np.zeros(len(nodes), bool) if sides is None else sides > 0
    terms = _list_history_terms(ranker.history, is_target) if ranker.history else []
    if ranker.scorer and ranker.scorer.uses_shared_neighbours and ranker.message_graph:
        first = link_heuristics.get_out_neighbours(ranker.message_graph, nodes)
        second = link_heuristics.get_second_hop(ranker.message_graph, nodes)
        terms.append(("sqrt", ranker.scorer.weights[SHARED], [first, second]))
    if ranker.known_edges:
        edges = link_heuristics.get_out_neighbours(ranker.known_edges, nodes)
        terms.append(("exclude", 1.0, [(edges + diags_array(1.0 * is_target) @ edges.T).sign()]))
    return terms


def _list_history_terms(terms: HistoryTerms, is_target: Array) -> list[Term]:
    history, nodes = terms.history, np.arange(len(is_target))
    *_, path_weights, own_weights = history.layout.split_weights(terms.weights)
    result: list[Term] = [
        (path.transform.__name__, weight, [path.ends, path.middle, path.ends.T])
        for path, weight in zip(history.paths, path_weights.tolist(), strict=True)
        if weight
    ]
    if own_weights.any():
        rows, columns, entries = history.find_entries(nodes, nodes)
        entries = np.where(is_target[rows], history.reverse_entries[entries], entries)
        values = history.compute_entry_features(entries) @ own_weights
        result.append(("identity", 1.0, [csr_array((values, (rows, columns)), (len(nodes),) * 2)]))
    return result
