"""Scoring pairs of nodes, and ranking candidates, with a `FittedModel` and a validated graph."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from minigcn import ops
from minigcn.autograd import Tensor, no_grad
from minigcn.errors import InputError, Option
from minigcn.graph import Graph, link_heuristics
from minigcn.graph.holdout import find_active_nodes, find_edges
from minigcn.graph.pairs import NegativeSampler, check_pairs, filter_edges, orient_pairs
from minigcn.graph.times import to_seconds
from minigcn.graph.types import BIPARTITE_TYPES
from minigcn.kernels import Array, limit_threads
from minigcn.kernels.threads import map_parallel
from minigcn.model.fitted import FittedModel, NumpyBackend, check_finite
from minigcn.nn.heads import align_target_embeddings
from minigcn.progress import enable_progress, track_progress
from minigcn.randomness import use_seed
from minigcn.tasks.link import LinkTask
from minigcn.tasks.linking.history import HistoryTerms
from minigcn.tasks.linking.history_scorer import HistoryScorer
from minigcn.tasks.linking.node_types import TypeFilter
from minigcn.tasks.linking.ranker import Ranker, find_nearest
from minigcn.tasks.linking.scorer import LinkScorer

MAX_PARALLEL_TIMES, MAX_PARALLEL_EDGES = 32, 1 << 22  # the latter bounds the memory of all passes


def find_similar(model: FittedModel, graph: Graph, nodes: Array, k: int) -> tuple[Array, Array]:
    with no_grad(), limit_threads(model.options["n_jobs"]):
        z = model.get_cached(
            graph, "unit rows", lambda: ops.unit_rows(Tensor(model.get_embeddings(graph))).data
        )
        return find_nearest(z, model.get_node_groups(graph), nodes, k)


def predict_pairs(model: FittedModel[LinkTask], graph: Graph, pairs: Array) -> Array:
    """The probability of each pair of node indices, which is 0 if it cannot be an edge."""
    pairs = orient_pairs(pairs, get_sides(model, graph))
    with no_grad(), limit_threads(model.options["n_jobs"]):
        logits = compute_network_logits(model, graph, pairs)
        if model.task.history:
            terms = get_history_terms(model, graph)
            logits = logits + terms.history.compute_pair_features(pairs) @ terms.weights
        return np.asarray(ops.sigmoid(logits).data * find_possible_pairs(model, graph, pairs))


def predict_pairs_as_of(
    model: FittedModel[LinkTask], graph: Graph, pairs: Array, seconds: Array
) -> Array:
    """Each pair's probability from the edges strictly before its time in `seconds`.

    It costs one pass over the graph for each distinct set of earlier edges, since one more edge
    changes the age of all others, and the mean logit. Those passes run in parallel.
    """
    _check_has_times(model, graph)
    edge_seconds = np.zeros(0) if graph.edge_time is None else to_seconds(graph.edge_time)
    order, probabilities = np.argsort(edge_seconds), np.zeros(len(seconds), np.float32)
    edge_counts = np.searchsorted(edge_seconds[order], seconds)

    def predict_from_prefix(count: int) -> None:
        past = graph if count == len(order) else filter_edges(graph, np.sort(order[:count]))
        rows = edge_counts == count
        probabilities[rows] = predict_pairs(model, past, pairs[:, rows])

    counts = np.unique(edge_counts).tolist()
    batch_size = max(1, min(MAX_PARALLEL_TIMES, MAX_PARALLEL_EDGES // (len(order) + 1)))
    with limit_threads(model.options["n_jobs"]), enable_progress(model.options["verbose"]):
        for index in track_progress(range(len(counts)), "times"):
            if index % batch_size == 0:
                map_parallel(predict_from_prefix, counts[index : index + batch_size])
    return probabilities


def compute_network_logits(model: FittedModel[LinkTask], graph: Graph, pairs: Array) -> Array:
    """The logits of oriented `pairs`, without the terms of their history."""
    if isinstance(model.backend, NumpyBackend):
        return np.asarray(_compute_pair_logits(model, graph, pairs).data)
    return check_finite(model.backend.compute(model, graph, "logits", None, pairs=pairs), "logits")


def compute_history_features(model: FittedModel[LinkTask], graph: Graph, pairs: Array) -> Array:
    """The input of an exported file. Its first column is the bias, which depends on the graph."""
    terms = get_history_terms(model, graph)
    features = terms.history.compute_pair_features(orient_pairs(pairs, get_sides(model, graph)))
    features[:, 0] = terms.weights[0]
    return features


def get_history_terms(model: FittedModel[LinkTask], graph: Graph) -> HistoryTerms:
    if (terms := get_ranker(model, graph).history) is None:
        raise ValueError("The model was trained on edges without times, so it uses no history.")
    return terms


def _check_has_times(model: FittedModel[LinkTask], graph: Graph) -> None:
    _check_has_edges(model, graph)
    if graph.edge_time is None and graph.edge_index.size:
        spec = model.signature.schema.times.get("edge")
        name = f"the column {spec.name!r}" if spec else "the graph's edge_time"
        raise ValueError(f"The model needs each edge's time, {name}. Add it.")


def find_possible_pairs(model: FittedModel[LinkTask], graph: Graph, pairs: Array) -> Array:
    """A mask without the pairs on one side, and those of two types that no edge joined."""
    is_possible = np.ones(pairs.shape[1], bool)
    if (sides := get_sides(model, graph)) is not None:
        is_possible &= sides[pairs[0]] * sides[pairs[1]] <= 0
    if type_filter := get_type_filter(model, graph):
        is_possible &= type_filter.allows(*pairs)
    return is_possible


def recommend(
    model: FittedModel[LinkTask], graph: Graph, k: int, nodes: Any, candidates: Any
) -> tuple[Array, Array]:
    """See `LinkPredictor.recommend`."""
    _check_has_edges(model, graph)
    sides = get_sides(model, graph)
    queries = np.arange(graph.num_nodes) if nodes is None else graph.select(nodes)
    is_reverse = np.zeros(len(queries), bool) if sides is None else sides[queries] > 0
    results = []
    with limit_threads(model.options["n_jobs"]), enable_progress(model.options["verbose"]):
        for rows, reverse in [(~is_reverse, False), (is_reverse & (nodes is not None), True)]:
            if rows.any():
                ranker = get_ranker(model, graph, candidates, reverse)
                results.append((rows, *ranker.select_top_k(queries[rows], k)))
    shape = len(queries), max((indices.shape[1] for _, indices, _ in results), default=0)
    top_nodes, probabilities = np.full(shape, -1), np.zeros(shape, np.float32)
    for rows, indices, logits in results:
        top_nodes[rows, : indices.shape[1]] = indices
        probabilities[rows, : indices.shape[1]] = ops.sigmoid(logits).data
    if model.task.scorer is None and (is_valid := top_nodes >= 0).any():  # they were dot products
        pairs = np.array([np.repeat(queries, is_valid.sum(axis=1)), top_nodes[is_valid]])
        probabilities[is_valid] = predict_pairs(model, graph, pairs)
    return top_nodes, probabilities


def compute_index_vectors(model: FittedModel[LinkTask], graph: Graph) -> tuple[Array, Array]:
    """See `LinkPredictor.get_index_vectors`."""
    _check_has_edges(model, graph)
    with limit_threads(model.options["n_jobs"]):
        ranker, sides = get_ranker(model, graph), get_sides(model, graph)
    left, right = ranker.left, ranker.right
    if terms := ranker.history:
        bias, source_weights, target_weights, *_ = terms.history.layout.split_weights(terms.weights)
        activity, ones = terms.history.node_features, np.ones(len(left), np.float32)
        left = np.column_stack([left, activity @ source_weights + bias, ones])
        right = np.column_stack([right, ones, activity @ target_weights])
    if sides is None:
        return left.copy(), right.copy()  # the ranker is cached, and FAISS normalizes in place
    return np.where(sides[:, None] > 0, right, left), np.where(sides[:, None] < 0, left, right)


def get_sides(model: FittedModel[LinkTask], graph: Graph) -> Array | None:
    """If the model is bipartite: -1 for a source, 1 for a target, and 0 where it is unknown."""
    if not model.task.is_bipartite:
        return None
    return model.get_cached(graph, "sides", lambda: model.task.find_sides(graph))


def get_ranker(
    model: FittedModel[LinkTask], graph: Graph, candidates: Any = None, reverse: bool = False
) -> Ranker:
    """It is cached, so that each later query costs one pass over the candidates.

    With `reverse`, it ranks the sources of a bipartite graph for its targets.
    """
    sides, repeats = get_sides(model, graph), bool(model.options.get("allow_repeats"))
    ranker = model.get_cached(
        graph, f"ranker {repeats}", partial(build_ranker, model, graph, model.task.scorer)
    )
    if reverse and sides is not None:
        forward = ranker
        ranker = model.get_cached(
            graph, f"reverse ranker {repeats}", lambda: forward.transpose(np.flatnonzero(sides < 0))
        )
    if candidates is None:
        return ranker
    indices = np.unique(graph.select(candidates, "candidates", BIPARTITE_TYPES[not reverse]))
    if sides is not None:  # a node whose side is unknown is a candidate only if it is named
        indices = indices[sides[indices] != (1 if reverse else -1)]
    return replace(ranker, candidates=indices)


def build_ranker(model: FittedModel[LinkTask], graph: Graph, scorer: LinkScorer | None) -> Ranker:
    if model.task.history:
        _check_has_times(model, graph)
    z, transformed = Tensor(model.get_embeddings(graph)), model.preprocessor.transform_graph(graph)
    with no_grad():
        if scorer:
            degrees = link_heuristics.get_out_degrees(transformed), transformed.degrees
            left, right = scorer.compute_factors(z, degrees, graph.directed)
        else:
            left, right = z, align_target_embeddings(z, graph.directed)
    sides, type_filter = get_sides(model, graph), get_type_filter(model, graph)
    candidates = np.arange(graph.num_nodes) if sides is None else np.flatnonzero(sides > 0)
    # New objects without features and ids, so that a cached ranker does not keep `graph` alive.
    known_edges, transformed = (g.replace(x=None, node_ids=None) for g in (graph, transformed))
    ranker = Ranker(
        left.data, right.data, candidates, known_edges, scorer, transformed, type_filter
    )
    if model.task.history:
        ranker.history = _build_history_terms(model.task.history, graph, ranker, sides)
    return replace(ranker, known_edges=None) if model.options.get("allow_repeats") else ranker


def get_type_filter(model: FittedModel[LinkTask], graph: Graph) -> TypeFilter | None:
    """None if the types forbid no pair that the sides allow."""
    types = model.task.link_types
    if types is None or (model.task.is_bipartite and tuple(types.names) == BIPARTITE_TYPES):
        return None
    return model.get_cached(graph, "types", partial(types.build_filter, graph, model.signature))


def append_negatives(model: FittedModel[LinkTask], graph: Graph, pairs: Any) -> Array:
    """`pairs`, and then as many non-edges, which are the same in every call."""
    _check_has_edges(model, graph)
    sides = get_sides(model, graph)
    pairs = _select_edges(model, graph, orient_pairs(check_pairs(pairs, graph), sides))
    is_target = None if sides is None else sides > 0
    is_active = find_active_nodes(graph) if model.task.history else None
    with use_seed(0):
        negatives = NegativeSampler(
            graph, pairs, is_target, is_active, model.options.get("allow_repeats", False)
        ).sample_matched(pairs)
    return np.hstack([pairs, negatives])


def _select_edges(model: FittedModel[LinkTask], graph: Graph, edges: Array) -> Array:
    """Later edges may repeat earlier ones. Those count only if the model can suggest them."""
    if not model.options.get("allow_repeats") and (is_known := find_edges(graph, edges)).any():
        if is_known.all() or not model.task.history:
            raise ValueError(
                f"{is_known.sum():,} of the pairs, such as number {is_known.argmax()}, are edges "
                "of the graph too. Hold them out of it."
            )
        edges = edges[:, ~is_known]
    if edges.size == 0:
        raise ValueError("There is no pair to score. Give at least one.")
    return edges


def _compute_pair_logits(model: FittedModel[LinkTask], graph: Graph, pairs: Array) -> Tensor:
    nodes, rows = None, pairs  # the neighbourhoods of many pairs cover the graph
    if pairs.size < graph.num_nodes / 10:
        nodes, rows = np.unique(pairs, return_inverse=True)
    if model.task.history:  # its terms need the embeddings of all nodes, which are cached
        z = Tensor(model.get_embeddings(graph)[slice(None) if nodes is None else nodes])
    else:
        z = Tensor(model.predict_rows(graph, "embeddings", nodes))
    graph, rows = model.preprocessor.transform_graph(graph), rows.reshape(pairs.shape)
    degrees = [
        d if nodes is None else d[nodes]
        for d in (link_heuristics.get_out_degrees(graph), graph.degrees)
    ]
    return model.task.compute_logits(model.network, z, degrees, rows, graph, pairs)


def _build_history_terms(
    scorer: HistoryScorer, graph: Graph, ranker: Ranker, sides: Array | None
) -> HistoryTerms:
    """With the bias that gives `graph` the mean logit of training."""
    weights, is_target = scorer.weights, None if sides is None else sides > 0
    mean_logit = scorer.compute_mean_logit(graph, ranker.left, ranker.right, is_target)
    weights[0] += scorer.mean_logit - mean_logit
    return HistoryTerms(scorer.get_history(graph), weights)


def _check_has_edges(model: FittedModel[LinkTask], graph: Graph) -> None:
    if model.backend.fixed_graph and not graph.edge_index.size:
        raise InputError(
            t"To separate new edges from the built-in ones, this needs those edges too. "
            t"Pass the graph that was built in, with {Option('graph')}."
        )
