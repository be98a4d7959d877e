"""Embeddings that need no labels."""

from dataclasses import dataclass
from typing import Any, Self

from minigcn.estimators.base import Estimator
from minigcn.estimators.option_docs import with_options_in_help
from minigcn.graph import Graph
from minigcn.kernels import Array
from minigcn.tasks.embedding import EmbeddingTask


@with_options_in_help
@dataclass(kw_only=True, eq=False, repr=False)
class NodeEmbedder(Estimator):
    """Learns a vector of length 1 and width `hidden_dim` for each node.

    With features it learns by Deep Graph Infomax, and can embed nodes and graphs that it has not
    seen. Without, there is nothing to shuffle, and it learns to predict the edges instead.
    """

    task_class = EmbeddingTask

    def fit(self, graph: Graph, y: Any = None) -> Self:
        """`y` is ignored, as it is by scikit-learn's transformers."""
        return self._fit(EmbeddingTask(), graph)

    def fit_transform(self, graph: Graph, y: Any = None) -> Array:
        return self.fit(graph).transform(graph)
