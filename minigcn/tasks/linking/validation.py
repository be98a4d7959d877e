"""Scoring embeddings on held-out edges."""

import math
from dataclasses import replace

import numpy as np

from minigcn.autograd import Tensor
from minigcn.graph import Graph, link_heuristics
from minigcn.kernels import Array, multiply_matrices
from minigcn.kernels.dense import dot_row_pairs
from minigcn.nn.heads import align_target_embeddings
from minigcn.randomness import get_generator
from minigcn.tasks.linking.scorer import PRODUCT, LinkScorer, PairFeatures
from minigcn.tasks.metrics import compute_roc_auc

MAX_PAIR_COUNT = 20_000  # to fit the scorer on, and as many non-edges


class RankingValidator:
    """Ranks some held-out edges' targets among a sample of the candidates, as the scorer would.

    `pairs` are those edges and then as many non-edges. It costs a fraction of an epoch.
    """

    def __init__(self, graph: Graph, pairs: Array, candidates: Array, is_bipartite: bool) -> None:
        self.directed, pairs = graph.directed, truncate_pairs(pairs)
        self.features = PairFeatures(graph, pairs, is_bipartite)

        budget = max(200_000, 10 * len(graph.adjacency.values))
        queries = pairs[:, : min(pairs.shape[1] // 2, int(2 * math.sqrt(budget)))]
        negatives = get_generator().permutation(candidates)[: budget // queries.shape[1]]
        sources, inverse = np.unique(queries[0], return_inverse=True)
        neighbours = link_heuristics.get_out_neighbours(graph, sources)
        self.is_negative = neighbours[:, negatives].toarray()[inverse] == 0
        self.is_negative &= (negatives != queries[:, :, None]).all(axis=0)
        self.shared = None
        if not is_bipartite:
            shared = neighbours @ link_heuristics.get_second_hop(graph, negatives)
            self.shared = shared[inverse].tocoo()
            self.positive_shared = link_heuristics.compute_resource_allocation(graph, queries)

        self.nodes, rows = np.unique(np.r_[pairs.ravel(), negatives], return_inverse=True)
        self.pairs, self.negatives = rows[: pairs.size].reshape(2, -1), rows[pairs.size :]
        self.queries = self.pairs[:, : queries.shape[1]]
        self.degrees = link_heuristics.get_out_degrees(graph)[self.nodes], graph.degrees[self.nodes]

    def compute_score(self, z: Array) -> float:
        """1 over the geometric mean of the ranks. Unlike MRR, it counts the low ranks too."""
        if not np.isfinite(z).all():
            return math.nan
        products = compute_products(z, z, self.pairs, self.directed)
        scorer, (sources, targets) = self.features.fit(products), self.queries
        left, right = scorer.compute_factors(Tensor(z), self.degrees, self.directed)
        scores = multiply_matrices(left.data[sources], right.data[self.negatives].T)
        positive_scores = dot_row_pairs(left.data, sources, right.data, targets)
        if self.shared is not None:
            scores[self.shared.coords] += scorer.score_shared(self.shared.data)
            positive_scores += scorer.score_shared(self.positive_shared)
        above = np.count_nonzero((scores >= positive_scores[:, None]) & self.is_negative, axis=1)
        return float(np.exp(-np.log1p(above).mean()))


def fit_scorer(
    graph: Graph, pairs: Array, is_bipartite: bool, z: Array, cold_z: Array | None
) -> LinkScorer:
    """`pairs` are edges and then as many non-edges. `cold_z` embeds each node's features alone."""
    pairs, directed = truncate_pairs(pairs), graph.directed
    features = PairFeatures(graph, pairs, is_bipartite)
    scorer = features.fit(compute_products(z, z, pairs, directed))
    products, limit = np.zeros(pairs.shape), 0.0
    if cold_z is not None and (cold_norm := np.linalg.norm(cold_z)):
        products[0] = compute_products(cold_z, z, pairs, directed)
        products[1] = compute_products(z, cold_z, pairs, directed)
        # Features alone must not count for more than features and edges do.
        limit = max(scorer.weights[PRODUCT], 0) * float(np.linalg.norm(z) / cold_norm)
    return replace(scorer, cold_weights=features.fit_cold_weights(products, limit))


def truncate_pairs(pairs: Array) -> Array:
    """Keep at most MAX_PAIR_COUNT of each half."""
    return pairs.reshape(2, 2, -1)[..., :MAX_PAIR_COUNT].reshape(2, -1)


def compute_products(source_z: Array, target_z: Array, pairs: Array, directed: bool) -> Array:
    keys = align_target_embeddings(Tensor(target_z), directed).data
    return dot_row_pairs(source_z, pairs[0], keys, pairs[1])


def compute_pair_auc(scores: Array) -> float:
    """The AUC if the first half are edges and the second half are not."""
    return compute_roc_auc(np.arange(len(scores)) < len(scores) / 2, scores)
