"""A link model's scores on held-out edges, beside those of a heuristic."""

from dataclasses import replace
from typing import Any

import numpy as np

from minigcn.graph import Graph, link_heuristics
from minigcn.graph.holdout import list_queries
from minigcn.kernels import Array, limit_threads
from minigcn.kernels.dense import dot_row_pairs
from minigcn.model.fitted import FittedModel
from minigcn.model.ranking import (
    append_negatives,
    build_ranker,
    find_possible_pairs,
    get_ranker,
    get_sides,
    predict_pairs,
)
from minigcn.tasks.link import LinkTask
from minigcn.tasks.linking.ranker import Ranker, compute_recall_and_mrr
from minigcn.tasks.linking.scorer import LinkScorer
from minigcn.tasks.linking.validation import compute_pair_auc

TOP_K = 20
MAX_SCORE_COUNT = 1 << 31  # beyond this many, a sample of the sources is ranked
POPULARITY_WEIGHTS = [0, 0, 1.0, 0, 0]  # those of a LinkScorer
HEURISTIC_WEIGHTS = [0, 1.0, 1.0, 10.0, 0]


def evaluate_links(model: FittedModel[LinkTask], graph: Graph, pairs: Any) -> dict[str, Any]:
    """AUC, recall at 20 and MRR, and under "rule" the same for the heuristic."""
    graph = model.preprocessor.validate(graph)
    pairs = append_negatives(model, graph, pairs)
    edges = pairs[:, : pairs.shape[1] // 2]
    queries = list_queries(edges, graph, get_sides(model, graph))
    sources = np.random.default_rng(0).permutation(np.unique(queries[0]))
    max_source_count = max(1000, MAX_SCORE_COUNT // graph.num_nodes)
    queries = queries[:, np.isin(queries[0], sources[:max_source_count])]

    def score_ranker(ranker: Ranker, pair_scores: Array) -> dict[str, Any]:
        recall, mrr = compute_recall_and_mrr(queries[0], ranker.compute_ranks(queries), TOP_K)
        auc = compute_pair_auc(
            np.where(find_possible_pairs(model, graph, pairs), pair_scores, -np.inf)
        )
        return {"count": edges.shape[1], "auc": auc, f"recall_at_{TOP_K}": recall, "mrr": mrr}

    with limit_threads(model.options["n_jobs"]):
        scores = score_ranker(get_ranker(model, graph), predict_pairs(model, graph, pairs))
        name, rule = _build_rule(model, graph)
        logits = dot_row_pairs(rule.left, pairs[0], rule.right, pairs[1])
        if rule.scorer and rule.scorer.uses_shared_neighbours and rule.message_graph:
            shared = link_heuristics.compute_resource_allocation(rule.message_graph, pairs)
            logits += rule.scorer.score_shared(shared)
        return scores | {"rule": {name: score_ranker(rule, logits)}}


def _build_rule(model: FittedModel[LinkTask], graph: Graph) -> tuple[str, Ranker]:
    """The name of the heuristic, and its ranker."""
    task = model.task
    if task.history:
        popularity = task.history.get_history(graph).node_features[:, [task.history.half_life]]
        ones = np.ones_like(popularity)
        left, right = (
            np.c_[popularity * task.history.layout.is_symmetric, ones],
            np.c_[ones, popularity],
        )
        return "recently popular", replace(
            get_ranker(model, graph), left=left, right=right, scorer=None, history=None
        )
    weights = task.scorer.heuristic_weights if task.scorer else HEURISTIC_WEIGHTS
    weights = POPULARITY_WEIGHTS if task.is_bipartite else weights
    ranker = build_ranker(model, graph, LinkScorer(weights, weights, [weights] * 2, [False] * 2))
    left, right = ranker.left[:, -4:], ranker.right[:, -4:]  # the embeddings' columns add 0
    name = "most popular" if task.is_bipartite else "degrees and shared neighbours"
    return name, replace(ranker, left=left, right=right)
