"""Predicting a class, labels or numbers for each node."""

from dataclasses import dataclass, replace
from typing import Any, Self

from minigcn.estimators.option_docs import with_options_in_help
from minigcn.estimators.supervised import Classifier, Regressor, Supervised
from minigcn.explain.result import Explanation
from minigcn.graph import Graph
from minigcn.graph.signature import check_is_graph, decode_schema
from minigcn.kernels import Array
from minigcn.model.fitted import FittedModel
from minigcn.model.known_labels import predict_with_labels
from minigcn.tasks.node import NodeTask
from minigcn.tasks.supervised import LabelledData
from minigcn.tasks.tabular import DatabaseTask
from minigcn.training.options import Settings


class NodeEstimator(Supervised):
    task_class = NodeTask

    @property
    def known_label_strength_(self) -> Array | None:
        """How much `known_labels` corrects each output. None for a file of an earlier version."""
        correction = self.fitted_.correction
        return correction.strength if correction else None

    def fit(
        self,
        graph: Graph,
        y: Any,
        train_mask: Any = None,
        val_mask: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """`y` has a label for each node, with None, NaN or "" for none.

        A mask is a boolean for each node, or a list of node numbers. With no `train_mask` every
        labelled node is used, and with no `val_mask` a fraction of them is held out to validate.
        `sample_weight` says how much each node's label counts.
        """
        data = LabelledData(graph, y, train_mask, val_mask, sample_weight)
        check_is_graph(graph)
        task_class = DatabaseTask if decode_schema(graph.encoding).has_database else NodeTask
        return self._fit(task_class(self.is_regression), data)

    @classmethod
    def from_fitted(cls, fitted: FittedModel) -> Self:
        if fitted.signature.schema.has_database:  # which a warm start needs to know
            fitted = replace(fitted, task=DatabaseTask(**vars(fitted.task)))
        return super().from_fitted(fitted)

    def predict(self, graph: Graph, nodes: Any = None, *, known_labels: Any = None) -> Array:
        """The prediction for each node, or for each of `nodes` from their neighbourhoods alone.

        `known_labels` is like `y`, with None or NaN for unknown. The errors on those labels correct
        the other nodes, in a pass over the whole graph. A known node is not corrected.
        """
        return self._predict(graph, nodes, known_labels)

    def score(
        self,
        graph: Graph,
        y: Any,
        mask: Any = None,
        sample_weight: Any = None,
        *,
        known_labels: Any = None,
    ) -> float:
        """Accuracy, or R² for a regressor, on the labelled nodes in `mask`.

        `known_labels` is as in `predict`, so it improves only the nodes that it leaves unknown.
        """
        return self._score(graph, y, mask, sample_weight, known_labels)

    def explain(self, graph: Graph, node: Any, output: Any = None) -> Explanation:
        """The edges and columns behind the prediction for `node`, named as in `nodes=`.

        `output` is the class to explain, or a regressor's column. By default it is the predicted
        class, or the first column.
        """
        from minigcn.explain.predictions import explain_node

        return explain_node(self.fitted_, graph, node, output)


@with_options_in_help
@dataclass(kw_only=True, eq=False, repr=False)
class NodeClassifier(NodeEstimator, Classifier):
    """Learns the classes of some nodes, of any type, and predicts them for any node.

    A 2-D `y` of 0s and 1s gives each node several labels.
    """

    @classmethod
    def kipf2017(cls, **options: Any) -> Self:
        """The recipe of Kipf and Welling (2017). `options` take precedence.

        One thing differs from their code, which adds I on top of any listed self loop. Here such a
        loop replaces the added one, which changes Â on Citeseer.
        """
        recipe: Settings = {
            "model": "gcn",
            "hidden_dim": 16,
            "use_bias": False,
            "scaling": "rows",
            "dropout": 0.5,
            "input_dropout": 0.5,
            "lr": 0.01,
            "weight_decay": 5e-4,
            "inner_weight_decay": 0.0,
            "max_epochs": 200,
            "patience": 10,
            "stopping": "recent_mean",
            "class_weight": None,
            "calibrate": False,
            "threshold": None,
            "scale_weights": False,
        }
        return cls(**recipe | options)

    def predict_proba(self, graph: Graph, nodes: Any = None, *, known_labels: Any = None) -> Array:
        """A row for each node, or for each of `nodes`, and a column for each of `classes_`.

        `known_labels` is as in `predict`.
        """
        return predict_with_labels(self.fitted_, graph, "probabilities", known_labels, nodes)


@with_options_in_help
@dataclass(kw_only=True, eq=False, repr=False)
class NodeRegressor(NodeEstimator, Regressor):
    """Learns a number, or with a 2-D `y` several, for each node, in the units of `y`."""
