"""Predicting a class, labels or numbers for each of many graphs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from minigcn.estimators.option_docs import with_options_in_help
from minigcn.estimators.supervised import Classifier, Regressor, Supervised
from minigcn.explain.result import Explanation
from minigcn.graph import Graph
from minigcn.kernels import Array
from minigcn.tasks.graph import GraphTask
from minigcn.tasks.supervised import LabelledData
from minigcn.tasks.targets import MultilabelTarget


class LabelName:
    """Compares, hashes and prints as the string `name`."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __eq__(self, other: object) -> bool:
        return other == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return repr(self.name)


@dataclass(kw_only=True, eq=False, repr=False)
class GraphEstimator(Supervised):
    pooling: Literal["auto", "sum", "mean", "max", "both"] = "auto"
    """How the vectors of a graph's nodes become one. "both" puts their sum beside their mean, and
    adds a hidden layer. By default it is "both" for gine, and "sum" for the other networks."""

    task_class = GraphTask

    def fit(
        self,
        graphs: Sequence[Graph],
        y: Any,
        train_mask: Any = None,
        val_mask: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Learn from a list of graphs. `y` has a label for each, with None or NaN for none.

        A mask is a boolean for each graph, or a list of their positions. With no `train_mask` every
        labelled graph is used, and with no `val_mask` a fraction of them is held out to validate.
        `sample_weight` says how much each graph's label counts.
        """
        data = LabelledData(graphs, y, train_mask, val_mask, sample_weight)
        return self._fit(GraphTask(self.is_regression), data)

    def predict(self, graphs: Sequence[Graph]) -> Array:
        """The prediction for each graph."""
        return self._predict(graphs)

    def transform(self, graphs: Sequence[Graph]) -> Array:  # type: ignore[override]
        """An embedding for each graph."""
        return self.fitted_.predict(graphs, "embeddings")

    def score(
        self, graphs: Sequence[Graph], y: Any, mask: Any = None, sample_weight: Any = None
    ) -> float:
        """Accuracy, or R² for a regressor, on the labelled graphs in `mask`."""
        return self._score(graphs, y, mask, sample_weight)

    def explain(self, graph: Graph, output: Any = None) -> Explanation:
        """The nodes, edges and columns behind the prediction for one graph.

        `output` is the class to explain, or a regressor's column. By default it is the predicted
        class, or the first column.
        """
        from minigcn.explain.predictions import explain_graph

        return explain_graph(self.fitted_, graph, output)


@with_options_in_help
@dataclass(kw_only=True, eq=False, repr=False)
class GraphClassifier(GraphEstimator, Classifier):
    """Learns a class, or with a 2-D `y` several labels, for each graph in a list."""

    @property
    def classes_(self) -> Array:
        """The classes, or the names of several labels.

        scikit-learn takes two integers or strings for a binary problem, and then scores only the
        second column of `predict_proba`. So the names of two labels are objects of other types.
        """
        target = self.fitted_.task.target
        if not (isinstance(target, MultilabelTarget) and target.width == 2):
            return np.asarray(target.classes)
        names = target.classes.tolist()
        return np.array([LabelName(n) if isinstance(n, str) else n for n in names], object)

    def predict_proba(self, graphs: Sequence[Graph]) -> Array:
        """A row for each graph, and a column for each of `classes_`."""
        return self.fitted_.predict(graphs, "probabilities")


@with_options_in_help
@dataclass(kw_only=True, eq=False, repr=False)
class GraphRegressor(GraphEstimator, Regressor):
    """Learns a number, or with a 2-D `y` several, for each graph in a list."""
