"""A linear score on the features of an `EdgeHistory`, which is added to the network's logit.

It learns from windows: the edges up to some time are the history, and those after it are ranked.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from minigcn.graph import Graph, holdout
from minigcn.kernels import Array
from minigcn.randomness import get_generator
from minigcn.tasks.linking.history import HALF_LIVES, EdgeHistory, HistoryLayout
from minigcn.tasks.linking.scorer import fit_bounded

WINDOW_COUNT = 4
MAX_SOURCE_COUNT, MAX_PAIR_COUNT, CANDIDATE_COUNT = 500, 10_000, 600  # in each window
MIN_PROBABILITY = 0.003  # a target with less is out of reach, and barely affects the loss
TOP_K = 20
DEFAULT_HALF_LIFE = 2  # an index in HALF_LIVES
DEFAULT_NETWORK_WEIGHT = 0.25  # the prior mean, beside 1 for the history


@dataclass(frozen=True)
class HistoryScorer:
    """The weights are `scale` × those that the windows gave, plus those fitted on validation.

    half_life: the index in HALF_LIVES at which "recently popular" ranked the windows best.
    mean_logit: `compute_mean_logit` on the graph that the probabilities were calibrated on.
    """

    layout: HistoryLayout
    window_weights: list[float]
    scale: float
    extra_weights: list[float]
    half_life: int
    mean_logit: float = 0.0

    @property
    def weights(self) -> Array:
        return np.array(self.scale * np.array(self.window_weights) + self.extra_weights, np.float32)

    def compute_mean_logit(
        self, graph: Graph, left: Array, right: Array, is_target: Array | None
    ) -> float:
        """The mean of `left[i] · right[j]` and the activity terms, over the nodes with edges.

        It rises as a graph grows, which would push every probability towards 1.
        """
        activity = self.get_history(graph).node_features
        is_active = activity.any(axis=1)
        masks = (
            [is_active] * 2
            if is_target is None
            else [is_active & ~is_target, is_active & is_target]
        )
        sources, targets = (mask.astype(np.float32) / max(mask.sum().item(), 1) for mask in masks)
        _, source_weights, target_weights, *_ = self.layout.split_weights(self.weights)
        mean_activity = sources @ activity @ source_weights + targets @ activity @ target_weights
        return float((sources @ left) @ (targets @ right) + mean_activity)

    def get_history(self, graph: Graph) -> EdgeHistory:
        return graph.get_cached(self.layout, lambda: EdgeHistory(graph, self.layout))

    def refit(self, graph: Graph, is_target: Array | None) -> HistoryScorer:
        weights, half_life = _fit_windows(graph, self.layout, is_target)
        return replace(self, window_weights=weights.tolist(), half_life=half_life)

    def to_json(self) -> dict[str, Any]:
        weights = {"weights": self.window_weights, "scale": self.scale, "extra": self.extra_weights}
        keys = "edge_count", "two_sided", "directed", "repeats"
        weights |= {"half_life": self.half_life, "mean_logit": self.mean_logit}
        return dict(zip(keys, self.layout, strict=True)) | weights

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> HistoryScorer:
        layout = HistoryLayout(
            *(stored[k] for k in ("edge_count", "two_sided", "directed", "repeats"))
        )
        if not len(stored["weights"]) == len(stored["extra"]) == layout.width:
            raise ValueError(f"link_history needs {layout.width} weights")
        return cls(
            layout, *(stored[k] for k in ("weights", "scale", "extra", "half_life", "mean_logit"))
        )


class NetworkScores(NamedTuple):
    """The network's logits: for sources against distinct sorted candidates, and for pairs."""

    compute_block: Callable[[Array, Array], Array]
    compute_pairs: Callable[[Array], Array]


class Window(NamedTuple):
    """Later edges, and a sample of the candidates that their sources could have chosen instead."""

    candidates: Array  # features of shape (sources, candidates, features)
    weights: Array  # how many candidates each of those stands for, or 0 if it is not eligible
    edges: Array  # features of shape (edges, features)
    rows: Array  # each edge's source

    @property
    def edge_weights(self) -> Array:
        """Each source counts once."""
        return np.asarray(1 / np.bincount(self.rows)[self.rows])

    def project(self, matrix: Array) -> Window:
        matrix = matrix.astype(np.float32)
        return self._replace(candidates=self.candidates @ matrix, edges=self.edges @ matrix)

    def compute_loss(self, weights: Array) -> tuple[float, Array]:
        """The sum over the sources of -log(the mean softmax of a later edge), and its gradient."""
        flat = self.candidates.reshape(-1, len(weights))
        scores = (flat @ weights.astype(np.float32)).reshape(self.weights.shape)
        shifts = scores.max(axis=1, keepdims=True)
        terms = np.exp(scores - shifts) * self.weights
        totals = terms.sum(axis=1, keepdims=True) + 1e-30
        logits = self.edges @ weights - (np.log(totals) + shifts)[self.rows, 0]
        p = 0.5 + 0.5 * np.tanh(logits / 2)
        slopes = self.edge_weights * p * (1 - p) / (p + MIN_PROBABILITY)
        terms *= np.bincount(self.rows, slopes)[:, None] / totals
        loss = -self.edge_weights @ np.log(p + MIN_PROBABILITY)
        return float(loss), terms.ravel() @ flat - slopes @ self.edges

    def estimate_recall(self, weights: Array) -> float:
        scores, edge_scores = self.project(weights[:, None])[::2]
        margins = np.sign(scores[self.rows, :, 0] - edge_scores) + 1  # a tie counts half
        ranks = (margins * self.weights[self.rows]).sum(axis=1) / 2
        return float(self.edge_weights @ (ranks < TOP_K) / len(scores))


def fit_history_scorer(
    graph: Graph,
    layout: HistoryLayout,
    is_target: Array | None,
    val_edges: Array,
    pairs: Array,
    network: NetworkScores,
    earlier: HistoryScorer | None,
) -> tuple[HistoryScorer, float]:
    """Return the scorer, and the weight of the network's logits beside it.

    `val_edges` are later than `graph`, and choose the mix of the history, the network and the rule
    "recently popular". `pairs`, edges and then as many non-edges, calibrate the probabilities.
    A warm start keeps the window weights of the `earlier` scorer until its `refit`.
    """
    if earlier:
        learned, half_life = np.array(earlier.window_weights), earlier.half_life
    else:
        learned, half_life = _fit_windows(graph, layout, is_target)
    history, rule = EdgeHistory(graph, layout), _build_rule_weights(layout, half_life)
    mix = np.array([1, 0, DEFAULT_NETWORK_WEIGHT])
    if (queries := _list_reachable(val_edges, graph, is_target)).size:
        parts = np.r_[learned, 0], np.r_[rule, 0], np.eye(layout.width + 1)[-1]
        window = _sample_window(history, queries, is_target, network).project(np.transpose(parts))
        # Only the network knows the features, which are all that a node without edges has.
        lower_bounds = [0, 0, DEFAULT_NETWORK_WEIGHT * (graph.x is not None)]
        mix = _minimize_loss([window], mix, np.array(lower_bounds))

    features, rule = history.compute_pair_features(pairs), mix[1] * rule
    scores = features @ (mix[0] * learned + rule) + mix[2] * network.compute_pairs(pairs)
    # A source's activity does not change its ranking, but it does change its probabilities.
    activity = layout.split_weights(features)[1] * (not layout.is_symmetric)
    is_edge = np.arange(len(scores)) < len(scores) / 2
    x = np.column_stack([scores, activity, features[:, 0]])
    scale, *activity_weights, bias = fit_bounded(x, is_edge, {0: (0.05, np.inf)})
    extra = scale * rule
    extra[: 1 + len(activity_weights)] += [bias, *activity_weights]
    scorer = HistoryScorer(
        layout, learned.tolist(), float(scale * mix[0]), extra.tolist(), half_life
    )
    return scorer, float(scale * mix[2])


def _build_rule_weights(layout: HistoryLayout, half_life: int) -> Array:
    """The weights of "recently popular": the target's decayed number of neighbours."""
    weights = np.zeros(layout.width)
    _, source_weights, target_weights, *_ = layout.split_weights(weights)
    source_weights[half_life], target_weights[half_life] = layout.is_symmetric, 1
    return weights


def _fit_windows(graph: Graph, layout: HistoryLayout, is_target: Array | None) -> tuple[Array, int]:
    """The weights that best rank the last few windows of `graph`, and the rule's best half-life."""
    windows = []
    for _ in range(WINDOW_COUNT):
        if not (is_later := holdout.find_latest_edges(graph, holdout.LATEST_FRACTION)).any():
            break
        graph, pairs = holdout.hold_out_edges(graph, is_later, layout.has_repeats)
        if (queries := _list_reachable(pairs, graph, is_target)).size:
            windows.append(_sample_window(EdgeHistory(graph, layout), queries, is_target))
    rules = [_build_rule_weights(layout, index) for index in range(len(HALF_LIVES))]
    recalls = [sum(window.estimate_recall(rule) for window in windows) for rule in rules]
    half_life = max(range(len(rules)), key=lambda i: (recalls[i], i == DEFAULT_HALF_LIFE))
    weights = rules[half_life]
    weights = _minimize_loss(windows, weights) if windows else weights
    bias, source_weights, target_weights, *_ = layout.split_weights(weights)
    bias[:], source_weights[:] = 0, target_weights * layout.is_symmetric  # a ranking ignores both
    return weights, half_life


def _list_reachable(pairs: Array, graph: Graph, is_target: Array | None) -> Array:
    """The queries whose target has an edge in `graph`. No other target is a candidate."""
    queries = holdout.list_queries(pairs, graph, is_target)
    return queries[:, holdout.find_active_nodes(graph)[queries[1]]]


def _sample_window(
    history: EdgeHistory,
    queries: Array,
    is_target: Array | None,
    network: NetworkScores | None = None,
) -> Window:
    """With `network`, its logit is one more feature."""
    rng, layout = get_generator(), history.layout
    sources = rng.permutation(np.unique(queries[0]))[:MAX_SOURCE_COUNT]
    queries = rng.permutation(queries[:, np.isin(queries[0], sources)], axis=1)[:, :MAX_PAIR_COUNT]
    sources, rows = np.unique(queries[0], return_inverse=True)

    # Likely candidates are sampled more often, and then stand for fewer others.
    is_candidate = history.node_features.any(axis=1) & (True if is_target is None else is_target)
    rates = np.exp(history.node_features[:, DEFAULT_HALF_LIFE + 1].astype(float)) * is_candidate
    if layout.has_repeats:
        neighbours = history.find_entries(sources, np.arange(len(rates)))[1]
        rates += np.bincount(neighbours, minlength=len(rates)) * rates.sum() / (len(neighbours) + 1)
    rates = np.minimum(rates * CANDIDATE_COUNT / max(rates.sum(), 1), 1)
    rates = 1.0 * is_candidate if is_candidate.sum() <= CANDIDATE_COUNT else rates
    targets = np.union1d(np.flatnonzero(rng.random(len(rates)) < rates), rates.argmax())
    weights = ((sources[:, None] != targets) / np.maximum(rates[targets], 1e-9)).astype(np.float32)

    block = np.zeros((len(sources), len(targets), layout.width), np.float32)
    bias, source, target, paths, own = layout.split_weights(block)
    bias[:], source[:] = 1, history.node_features[sources, None]
    target[:] = history.node_features[targets]
    for index, path in enumerate(history.paths):
        paths[..., index] = path.compute_block(sources, targets)
    entry_rows, entry_columns, entries = history.find_entries(sources, targets)
    own[entry_rows, entry_columns] = history.compute_entry_features(entries)
    if not layout.has_repeats:
        weights[entry_rows, entry_columns] *= history.counts[entries, -1] == 0
    edges = history.compute_pair_features(queries)
    if network:
        block = np.dstack([block, np.nan_to_num(network.compute_block(sources, targets), neginf=0)])
        edges = np.column_stack([edges, network.compute_pairs(queries)])
    return Window(block, weights, edges, rows)


def _minimize_loss(windows: list[Window], prior: Array, lower_bound: Any = -np.inf) -> Array:
    """With a normal prior around `prior`, whose variance is 1/2 for a standardized weight."""
    from scipy.optimize import Bounds, minimize  # a slow import

    sample = np.vstack(
        [rows for w in windows for rows in (w.candidates[::8].reshape(-1, len(prior)), w.edges)]
    )
    deviations = np.maximum(sample.std(axis=0), 0.1)
    source_count = sum(len(window.weights) for window in windows)

    def compute_objective(step: Array) -> tuple[float, Array]:
        results = [window.compute_loss(prior + step / deviations) for window in windows]
        loss, gradient = (sum(parts) for parts in zip(*results, strict=True))
        gradient = gradient / deviations + 2 * step
        return (loss + step @ step) / source_count, gradient / source_count

    bounds = Bounds((lower_bound - prior) * deviations, np.inf)
    options = {"maxiter": 50, "ftol": 1e-5}
    result = minimize(compute_objective, 0 * prior, jac=True, bounds=bounds, options=options)
    return np.asarray(np.maximum(prior + result.x / deviations, lower_bound))
