"""Explaining a link model's logit for one pair, which is a sum of terms."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from minigcn.explain.result import Explanation
from minigcn.graph import Graph, link_heuristics
from minigcn.graph.pairs import orient_pairs
from minigcn.kernels import Array
from minigcn.model import ranking
from minigcn.model.fitted import FittedModel
from minigcn.tasks.link import LinkTask

BASE_RATE = "base rate for these degrees"

type Scores = Iterator[tuple[str | tuple[int, int], Any]]  # of named terms, and of edges


def explain_link(model: FittedModel[LinkTask], graph: Graph, pair: Array) -> Explanation:
    """`pair` has shape (2, 1). The features' scores add up to its logit.

    An edge's score is how far the terms of the paths, and of the pair's own edges, would fall
    without it. The embeddings and the degrees are held constant.
    """
    pair = orient_pairs(pair, ranking.get_sides(model, graph))
    ids, (source, target) = graph.node_ids or range(graph.num_nodes), pair[:, 0].tolist()
    if not ranking.find_possible_pairs(model, graph, pair).all():
        raise ValueError(
            f"No edge joins the sides or types of {ids[source]!r} and {ids[target]!r}, so their "
            "probability is 0. Name another pair."
        )
    totals: dict[Any, float] = defaultdict(float)
    for key, score in (*_score_network(model, graph, pair), *_score_history(model, graph, pair)):
        totals[key] += float(score)
    scores = sorted((item for item in totals.items() if item[1]), key=lambda item: -item[1])
    return Explanation(
        node=None,
        prediction="an edge",
        value=ranking.predict_pairs(model, graph, pair).item(),
        edges=[(ids[k[0]], ids[k[1]], score) for k, score in scores if isinstance(k, tuple)],
        features=[(key, score) for key, score in scores if isinstance(key, str)],
        pair=(ids[source], ids[target]),
    )


def _score_network(model: FittedModel[LinkTask], graph: Graph, pair: Array) -> Scores:
    ranker, (source, target) = ranking.get_ranker(model, graph), pair[:, 0].tolist()
    if not (ranker.scorer and ranker.message_graph):
        yield "embeddings", ranking.compute_network_logits(model, graph, pair).item()
        return
    products = ranker.left[source] * ranker.right[target]
    width = model.get_embeddings(graph).shape[1]
    yield from [("embeddings", products[:width].sum()), (BASE_RATE, products[width:].sum())]
    first = link_heuristics.get_out_neighbours(ranker.message_graph, pair[0])
    paths = first.multiply(link_heuristics.get_second_hop(ranker.message_graph, pair[1]).T).tocoo()
    yield "shared neighbours", ranker.scorer.score_shared(paths.sum())
    for middle, score in _ablate_entries(paths, ranker.scorer.score_shared):
        yield from [((source, middle), score), ((middle, target), score)]


def _score_history(model: FittedModel[LinkTask], graph: Graph, pair: Array) -> Scores:
    if not (scorer := model.task.history):
        return
    (history, weights, _), (source, target) = (
        ranking.get_history_terms(model, graph),
        pair[:, 0].tolist(),
    )
    products = history.compute_pair_features(pair)[0] * weights
    for name, columns in scorer.layout.groups.items():
        yield BASE_RATE if name == "bias" else name, products[columns].sum()
    yield (source, target), scorer.layout.split_weights(products)[-1].sum()
    for path, weight in zip(history.paths, scorer.layout.split_weights(weights)[-2], strict=True):
        for start, end in (source, target), (target, source):
            paths = path.ends[[start]].multiply(path.ends[[end]] @ path.middle).tocoo()
            for middle, score in _ablate_entries(paths, path.transform):
                if middle != end:
                    yield (source, middle) if start == source else (middle, target), weight * score


def _ablate_entries(paths: Any, transform: Callable[[Array], Array]) -> Iterator[tuple[int, float]]:
    """For a sparse row, each column and how far `transform` of the sum falls without it."""
    total = paths.sum()
    scores = transform(total) - transform(np.maximum(total - paths.data, 0))
    return zip(paths.col.tolist(), scores.tolist(), strict=True)
