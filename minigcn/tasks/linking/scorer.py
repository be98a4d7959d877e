"""From embeddings to a pair's logit, adding what they encode badly: degrees and shared neighbours.

It is a logistic regression, fitted on edges that the network has not seen.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minigcn import ops
from minigcn.autograd import Tensor
from minigcn.graph import Graph, link_heuristics
from minigcn.kernels import Array
from minigcn.nn.heads import align_target_embeddings

PRIOR_PRECISION = 1.0  # of a normal prior on each standardized weight
PRODUCT, SOURCE, TARGET, SHARED, BIAS = range(5)


@dataclass(frozen=True)
class LinkScorer:
    """Each list has a weight for the embeddings' product, for the logs of 1 + the source's and the
    target's degree, for the root of `ops.shared_neighbours`, and a bias.

    heuristic_weights: those of the best rule without embeddings.
    cold_weights: those for a pair with a cold-start source, and for one with a cold-start target.
    cold_start: for the source and the target, whether degree 0 in its own direction makes it a
        cold-start node. Otherwise only an isolated node is one.
    """

    weights: list[float]
    heuristic_weights: list[float]
    cold_weights: list[list[float]]
    cold_start: list[bool]

    def to_json(self) -> dict[str, Any]:
        weights = {"weights": self.weights, "rule": self.heuristic_weights}
        return weights | {"cold_weights": self.cold_weights, "cold": self.cold_start}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> LinkScorer:
        return cls(stored["weights"], stored["rule"], stored["cold_weights"], stored["cold"])

    def compute_factors(self, z: Tensor, degrees: Any, directed: bool) -> tuple[Tensor, Tensor]:
        """Rows L and R for which a pair's logit is L[i] · R[j], without its shared neighbours.

        `degrees` holds two columns: the nodes' out-degrees and their in-degrees.
        """
        (source_scale, *left), (target_scale, *right) = self._compute_degree_terms(degrees)
        keys = align_target_embeddings(z, directed)
        return ops.concat([z * source_scale, *left]), ops.concat([keys * target_scale, *right])

    def compute_products(self, z: Tensor, degrees: Any, directed: bool, pairs: Array) -> Tensor:
        """L[i] · R[j] for `pairs`, without building those wide factors for all nodes."""
        (source_scale, *left), (target_scale, *right) = self._compute_degree_terms(degrees)
        products = ops.pair_products(z, align_target_embeddings(z, directed), pairs)
        scales = ops.pair_products(source_scale, target_scale, pairs)
        return products * scales + ops.pair_products(ops.concat(left), ops.concat(right), pairs)

    def _compute_degree_terms(self, degrees: Any) -> list[tuple[Tensor, ...]]:
        """For L and for R, the column that scales the embeddings, and then the other columns."""
        w, (u, v) = self.weights, self.cold_weights
        s, t = (ops.log(degree + 1) for degree in degrees)
        warm_s, warm_t = (ops.clip(d, 0, 1) for d in _count_edges(degrees, self.cold_start))
        cold_s, cold_t = 1 - warm_s, 1 - warm_t
        cold_scale = v[PRODUCT] / w[PRODUCT] if w[PRODUCT] else 0.0
        terms = [
            (warm_s * w[PRODUCT] + cold_s * u[PRODUCT], warm_t + cold_t * cold_scale),
            (warm_s * (s * w[SOURCE] + w[BIAS]), warm_t),
            (warm_s, t * w[TARGET]),
            (warm_s * (s * v[SOURCE] + v[BIAS]), cold_t),
            (cold_s, t * u[TARGET] + u[BIAS]),
        ]
        return list(zip(*terms, strict=True))

    def scale(self, factor: float, is_symmetric: bool) -> LinkScorer:
        """Multiply the weights by `factor`, for a sum with the score of the history.

        A cold-start source has no history, so its product is not scaled, unless `is_symmetric`.
        """
        weights, *cold_weights = np.multiply([self.weights, *self.cold_weights], factor).tolist()
        if not is_symmetric:
            cold_weights[0][PRODUCT] = self.cold_weights[0][PRODUCT]
        return replace(self, weights=weights, cold_weights=cold_weights)

    def score_shared(self, allocation: Any) -> Any:
        return allocation**0.5 * self.weights[SHARED]

    @property
    def uses_shared_neighbours(self) -> bool:
        return self.weights[SHARED] != 0


class PairFeatures:
    """The structural features of `pairs`: some edges, and then as many non-edges."""

    def __init__(self, graph: Graph, pairs: Array, is_bipartite: bool) -> None:
        self.is_symmetric, count = not (graph.directed or is_bipartite), pairs.shape[1]
        self.cold_start = [is_bipartite or graph.x is None, graph.x is None]
        degrees = link_heuristics.get_out_degrees(graph)[:, 0], graph.degrees[:, 0]
        self.degrees = np.array([d[end] for d, end in zip(degrees, pairs, strict=True)])
        edge_counts = zip(_count_edges(degrees, self.cold_start), pairs, strict=True)
        self.is_cold = np.array([counts[end] <= 0 for counts, end in edge_counts])
        self.features = x = np.zeros((count, 5))
        x[:, [SOURCE, TARGET]], x[:, BIAS] = np.log1p(self.degrees.T), 1
        if not is_bipartite:
            x[:, SHARED] = np.sqrt(link_heuristics.compute_resource_allocation(graph, pairs))
        if self.is_symmetric:  # so that both degrees get one weight
            x[:, [SOURCE, TARGET]] = x[:, [SOURCE, TARGET]].mean(1, keepdims=True)
        self.is_edge = np.arange(count) < count / 2
        # Holding out an edge lowers its source's degree. If all degrees are about equal, that would
        # give the degree a negative weight, and a new source a probability near 1.
        self.bounds = {SOURCE: (0.0, np.inf)} if is_bipartite else {}
        self.heuristic_weights = fit_bounded(x, self.is_edge, self.bounds)

    def fit(self, products: Array) -> LinkScorer:
        """`products` are those of the pairs' embeddings. A cold start is only approximated."""
        rows = ~self.is_cold[self.cold_start].any(axis=0)
        features = np.column_stack([products, self.features[:, 1:]])
        weights, rule = (
            fit_bounded(features[rows], self.is_edge[rows], self.bounds),
            self.heuristic_weights,
        )
        cold_weights = [rule if is_cold else weights for is_cold in self.cold_start]
        return LinkScorer(weights, rule, cold_weights, self.cold_start)

    def fit_cold_weights(self, products: Array, max_product_weight: float) -> list[list[float]]:
        """Fit on every pair, as if its source had no edges, and then as if its target had none.

        `products` has a row for each case, in which that end is embedded from its features alone.
        """
        cold_weights = []
        for end, degree_column in enumerate([TARGET, SOURCE]):
            ends = [0, 1] if self.is_symmetric else [end]
            is_edge, is_cold = np.tile(self.is_edge, len(ends)), self.is_cold[ends].ravel()
            x = np.zeros((len(is_edge), 5))
            x[:, PRODUCT], x[:, BIAS] = products[ends].ravel(), 1
            x[:, degree_column] = np.log1p(self.degrees[::-1][ends].ravel())
            # A positive degree weight ranks by popularity where the features say nothing.
            bounds = {PRODUCT: (0, max_product_weight), degree_column: (0.01, np.inf)}
            weights = fit_bounded(x, is_edge, bounds)
            # Add the log odds of an edge for a cold-start node. Their prior is that of
            # preferential attachment, in which a node's rate is proportional to 1 + its degree.
            prior = 1 / (1 + float(self.degrees[ends].mean()))
            odds = (np.sum(is_cold & is_edge) + prior) / (np.sum(is_cold & ~is_edge) + 1)
            weights[BIAS] += float(np.log(odds))
            cold_weights.append(weights)
        return cold_weights


def _count_edges(degrees: Any, cold_start: list[bool]) -> list[Any]:
    """For the sources and for the targets, a count that is 0 for a cold-start node."""
    pairs = zip(degrees, cold_start, strict=True)
    return [degree if is_cold else degrees[0] + degrees[1] for degree, is_cold in pairs]


def fit_bounded(x: Array, y: Array, bounds: dict[int, tuple[float, float]]) -> list[float]:
    """A weight that is outside its `bounds` is clamped, and the others are fitted again."""
    clamped, is_free = np.zeros(x.shape[1]), np.ones(x.shape[1], bool)
    while True:
        weights = clamped.copy()
        weights[is_free] = _fit_logistic_regression(x[:, is_free], y, x @ clamped)
        invalid = [i for i, (low, high) in bounds.items() if weights[i] < low or weights[i] > high]
        if not invalid:
            return list(map(float, weights))
        for index in invalid:
            clamped[index], is_free[index] = np.clip(weights[index], *bounds[index]), False


def _fit_logistic_regression(x: Array, y: Array, offset: Array) -> Array:
    """The weights of a logistic regression, by Newton's method. The last column is the bias's."""
    if len(y) == 0:
        return np.zeros(x.shape[1])
    mean, deviation = np.r_[x[:, :-1].mean(axis=0), 0], x.std(axis=0)
    deviation[deviation < 1e-12] = 1
    x, w = (x - mean) / deviation, np.zeros(x.shape[1])

    def compute_loss(w: Array) -> Any:
        margins = np.where(y, -1, 1) * (x @ w + offset)
        return np.logaddexp(0, margins).sum() + PRIOR_PRECISION / 2 * w @ w

    loss = compute_loss(w)
    for _ in range(30):
        p = 0.5 + 0.5 * np.tanh((x @ w + offset) / 2)
        gradient = x.T @ (p - y) + PRIOR_PRECISION * w
        step = np.linalg.solve(x.T * (p * (1 - p)) @ x + PRIOR_PRECISION * np.eye(len(w)), gradient)
        if not gradient @ step > 1e-2:
            break
        while (new_loss := compute_loss(w - step)) > loss + 1e-9:
            step /= 2
        w, loss = w - step, new_loss
    w /= deviation
    w[-1] -= w @ mean
    return np.asarray(w)
