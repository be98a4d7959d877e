"""Predicting edges."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from minigcn.estimators.base import Estimator, check_top_k
from minigcn.estimators.option_docs import with_options_in_help
from minigcn.estimators.options import Auto
from minigcn.explain.result import Explanation
from minigcn.graph import Graph
from minigcn.graph.pairs import check_pairs
from minigcn.kernels import Array
from minigcn.model import ranking
from minigcn.tasks.link import LinkTask
from minigcn.tasks.linking.validation import compute_pair_auc


@with_options_in_help
@dataclass(kw_only=True, eq=False, repr=False)
class LinkPredictor(Estimator):
    """Scores pairs of nodes, and recommends new neighbours.

    Its probabilities are for an even mix of edges and non-edges.
    """

    loss: Literal["pairs", "ranking"] | Auto = "auto"
    """The loss "pairs" learns to tell each edge from a random other pair. "ranking" learns to put
    each edge's target above many others, and is the default for lightgcn."""
    temperature: float | Auto = "auto"
    """How soft the ranking loss is. By default it falls from 0.25 to 0.1 as the number of possible
    targets grows."""
    two_sided: bool | Auto = "auto"
    """Whether edges always join two kinds of node, such as users and films. By default a graph is
    two-sided if it was read as such, or if no node is both a source and a target."""
    allow_repeats: bool = False
    """Whether a node's current neighbours can be suggested to it, such as products to buy again.
    If the edges have times, the model then also learns from each pair's earlier edges."""

    task_class = LinkTask

    def fit(self, graph: Graph, val_pairs: Any = None) -> Self:
        """Learn from the graph's edges.

        It holds out 5% of them, or with `edge_time` the latest 15%, to choose the model and its
        scorer, and then learns from those too.
        `val_pairs`, of shape (2, k), are edges to hold out instead. They are never trained on.
        """
        return self._fit(LinkTask(), graph, val_pairs)

    def predict_proba(self, graph: Graph, pairs: Any) -> Array:
        """For each column of `pairs`, of shape (2, k), the probability that it is an edge.

        As in `nodes=`, text is an id and an integer is a position.
        """
        fitted, graph = self._validate(graph)
        return ranking.predict_pairs(fitted, graph, check_pairs(pairs, graph))

    def predict(self, graph: Graph, pairs: Any) -> Array:
        """For each column of `pairs`, whether it is likelier to be an edge than not."""
        return self.predict_proba(graph, pairs) > 0.5

    def score(self, graph: Graph, pairs: Any) -> float:
        """The AUC of `pairs`, real edges that `graph` lacks, against as many random non-edges."""
        fitted, graph = self._validate(graph)
        pairs = ranking.append_negatives(fitted, graph, pairs)
        return compute_pair_auc(ranking.predict_pairs(fitted, graph, pairs))

    def compute_features(self, graph: Graph, pairs: Any) -> Array:
        """For a model of edges with times, the input `pair_features` of its exported file."""
        fitted, graph = self._validate(graph)
        return ranking.compute_history_features(fitted, graph, check_pairs(pairs, graph))

    def explain(self, graph: Graph, pair: Any) -> Explanation:
        """The terms and the edges behind the probability of one pair: (source, target)."""
        from minigcn.explain.links import explain_link

        fitted, graph = self._validate(graph)
        if np.shape(pair) not in ((2,), (2, 1)):
            raise ValueError(f"pair has shape {np.shape(pair)}, but must be (source, target).")
        if np.ndim(pair) == 1:
            pair = pair[:, None] if isinstance(pair, np.ndarray) else [[end] for end in pair]
        return explain_link(fitted, graph, check_pairs(pair, graph, "pair"))

    def get_index_vectors(self, graph: Graph) -> tuple[Array, Array]:
        """Queries and items for an inner-product index, as float32 with a row for each node.

        `queries[i] @ items[j]` is the logit of `recommend`, less any terms that belong to the pair:
        shared neighbours in a one-sided graph, and with times its paths and earlier edges. With
        those, pass the index's results to `recommend` as `candidates`.
        """
        return ranking.compute_index_vectors(*self._validate(graph))

    def recommend(
        self, graph: Graph, k: int = 10, nodes: Any = None, candidates: Any = None
    ) -> tuple[Array, Array]:
        """The positions of each node's `k` likeliest new neighbours, and their probabilities.

        Both have a row for each node, or for each of `nodes`, with the best first. They have no
        more columns than there are `candidates`, which by default are all nodes. Where a node has
        too few left, the rest is -1 with probability 0. In a two-sided graph the candidates are
        the other side, and a target gets suggestions only if it is among `nodes`. Of candidates
        with equal scores, the one with the lowest position comes first.
        """
        check_top_k(k)
        return ranking.recommend(*self._validate(graph), k, nodes, candidates)
