"""Predicting a class, labels or numbers for each pair of nodes."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NoReturn, Self

import numpy as np

from minigcn.errors import InputError, Option
from minigcn.estimators.base import expose_fitted
from minigcn.estimators.option_docs import with_options_in_help
from minigcn.estimators.supervised import Classifier, Regressor, Supervised
from minigcn.explain.result import Explanation
from minigcn.graph import Graph
from minigcn.graph.node_selection import Positions
from minigcn.graph.warning import warn
from minigcn.history.durations import normalize_duration
from minigcn.history.pairs import (
    align_to_pairs,
    build_labelled_pairs,
    build_pair_graph,
    has_only_edges_of,
)
from minigcn.io.atomic import FilePath
from minigcn.kernels import Array, limit_threads
from minigcn.model.edges import predict_edges
from minigcn.tasks import row_selection
from minigcn.tasks.edge import EdgeTask
from minigcn.tasks.supervised import LabelledData


@dataclass(kw_only=True, eq=False, repr=False)
class EdgeEstimator(Supervised):
    """Each method takes a `graph`, which is the history, and the `pairs` to predict.

    `pairs` has shape (2, k), with `time` and `edge_attr` for each pair. Pairs that are edges of
    `graph` take their columns from it. `pairs` can also be a Graph, whose edges are the pairs.

    The known labels are `graph.edge_label`, which `read_tables(like=model)` sets. For a graph
    without it, they are those of the fit, which the model stores.
    """

    label_delay: str | float | timedelta = 0
    """How long after its edge's time a label becomes known, such as "14d" for chargebacks. The
    units are w, d, h, min and s, or none if the times are numbers. "inf" hides every label."""

    task_class = EdgeTask
    predicts_edge_labels = True

    signature_ = expose_fitted("task.encoder.signature")
    feature_names_ = expose_fitted("signature.feature_names")

    def fit(
        self,
        graph: Graph,
        pairs: Any,
        y: Any,
        train_mask: Any = None,
        val_mask: Any = None,
        sample_weight: Any = None,
        *,
        time: Any = None,
        edge_attr: Any = None,
    ) -> Self:
        """`y`, the masks and `sample_weight` have a row for each pair, as they do for nodes.

        With times, each pair sees the strictly earlier edges and labels, in any mask or none, and
        by default the latest labels validate. Without, it sees the training labels of other pairs.
        """
        arguments = {"y": y, "train_mask": train_mask, "val_mask": val_mask}
        pair_graph, *aligned = build_labelled_pairs(
            graph, pairs, **arguments, sample_weight=sample_weight, time=time, edge_attr=edge_attr
        )
        data = LabelledData._make([graph, *aligned, str(getattr(y, "dtype", "")) == "category"])
        return self._fit(EdgeTask(self.is_regression), data, pair_graph)

    def predict(self, graph: Graph, pairs: Any, time: Any = None, edge_attr: Any = None) -> Array:
        """The prediction for each pair. One with no time comes after everything in `graph`."""
        target = self.fitted_.task.target
        outputs = self._compute_output(target.output_name, graph, pairs, time, edge_attr)
        return target.decode(outputs)  # type: ignore[no-any-return]

    def transform(  # type: ignore[override]
        self, graph: Graph, pairs: Any, time: Any = None, edge_attr: Any = None
    ) -> Array:
        """An embedding for each pair."""
        return self._compute_output("embeddings", graph, pairs, time, edge_attr)

    def compute_features(
        self, graph: Graph, pairs: Any, time: Any = None, edge_attr: Any = None
    ) -> Any:
        """The input `x` of an exported file: a row for each pair, with `feature_names_`."""
        task, pair_graph = self.fitted_.task, self._build_pairs(graph, pairs, time, edge_attr)
        with limit_threads(self.fitted_.options["n_jobs"]):
            rows = task.encoder.transform(task.prepare_inputs(graph, pair_graph))
        return rows.x[: pair_graph.edge_index.shape[1]]

    def score(
        self,
        graph: Graph,
        pairs: Any,
        y: Any,
        mask: Any = None,
        sample_weight: Any = None,
        *,
        time: Any = None,
        edge_attr: Any = None,
    ) -> float:
        """Accuracy, or R² for a regressor, on the labelled pairs in `mask`."""
        y = self.fitted_.task.order_label_columns(y)
        arguments = {"y": y, "mask": mask, "sample_weight": sample_weight}
        pair_graph, y, mask, sample_weight = build_labelled_pairs(
            graph, pairs, **arguments, time=time, edge_attr=edge_attr
        )
        examples, target = range(pair_graph.edge_index.shape[1]), self.fitted_.task.target
        rows, y_true = row_selection.select_labels(y, examples, mask)
        weights = row_selection.select_weights(sample_weight, examples, rows)
        scored = self.fitted_.task.select_scored_pairs(pair_graph, rows)
        outputs = predict_edges(self.fitted_, graph, scored, target.output_name, is_scored=True)
        return float(target.score_outputs(outputs, y_true, weights))

    def explain(
        self, graph: Graph, pair: Any, time: Any = None, edge_attr: Any = None, output: Any = None
    ) -> Explanation:
        """The earlier edges, columns and aggregates behind the prediction for (source, target).

        `output` is the class to explain, or a regressor's column. By default it is the predicted
        class, or the first column.
        """
        from minigcn.explain.edges import explain_pair

        if not isinstance(pair, Graph) and np.shape(pair) == (2,):
            pair = pair[:, None] if isinstance(pair, Positions) else [[end] for end in pair]
        edge_attr = None if edge_attr is None else np.atleast_2d(edge_attr)
        pair_graph = self._build_pairs(graph, pair, time, edge_attr, warns=False)
        return explain_pair(self.fitted_, graph, pair_graph, output)

    def to_onnx(
        self,
        path: FilePath,
        graph: Graph | None = None,
        features: str | None = None,
        portable: bool = False,
        degrees: bool = False,
        known_labels: bool | None = None,
    ) -> None:
        """Write an ONNX file that takes `compute_features`. `load` computes those for `predict`."""
        options = {Option("graph"): graph, Option("degrees", True): degrees}
        options[Option("features", "columns")] = features == "columns"
        if option := next((option for option, value in options.items() if value), None):
            raise InputError(
                t"The file takes each pair's aggregates, which minigcn computes from the history "
                t"when it predicts. Leave out {option}."
            )
        super().to_onnx(path, None, features, portable, known_labels=known_labels)

    def _build_pairs(
        self, graph: Graph, pairs: Any, time: Any, edge_attr: Any, warns: bool = True
    ) -> Graph:
        has_times = self.fitted_.task.encoder.aggregator.time_type is not None
        if time is not None and not has_times:
            raise ValueError("The model was fitted without times. Omit time, or fit it with them.")
        columns = align_to_pairs(pairs, time=time, edge_attr=edge_attr)
        pair_graph = build_pair_graph(graph, pairs, *columns, infers_time=False)
        if (
            warns
            and has_times
            and pair_graph.edge_time is None
            and has_only_edges_of(pair_graph, graph)
        ):
            note = "Every pair is an edge of the graph and has no time, so it is predicted as a new"
            warn([f"{note} event that sees that edge's label. To score past edges, pass time=."])
        return pair_graph

    def _compute_output(
        self, output: str, graph: Graph, pairs: Any, time: Any, edge_attr: Any
    ) -> Array:
        pair_graph = self._build_pairs(graph, pairs, time, edge_attr)
        return predict_edges(self.fitted_, graph, pair_graph, output)

    def _validate(self, graph: Graph) -> NoReturn:
        """Only the methods for nodes call it."""
        raise ValueError("This model predicts for pairs, so it has no node embeddings or pieces.")

    def _get_options(self) -> dict[str, Any]:
        return super()._get_options() | {"label_delay": normalize_duration(self.label_delay)}


@with_options_in_help
@dataclass(kw_only=True, eq=False, repr=False)
class EdgeClassifier(EdgeEstimator, Classifier):
    """Learns the classes of some edges, such as fraud, and predicts them for any pair of nodes.

    It uses a pair's own columns, the columns and neighbourhoods of its ends, and the known labels
    around it. A 2-D `y` of 0s and 1s gives each pair several labels.
    """

    def predict_proba(
        self, graph: Graph, pairs: Any, time: Any = None, edge_attr: Any = None
    ) -> Array:
        """A row for each pair, and a column for each of `classes_`."""
        return self._compute_output("probabilities", graph, pairs, time, edge_attr)


@with_options_in_help
@dataclass(kw_only=True, eq=False, repr=False)
class EdgeRegressor(EdgeEstimator, Regressor):
    """Learns a number for some edges, such as a rating, and predicts it for any pair of nodes.

    It uses a pair's own columns, the columns and neighbourhoods of its ends, and the known labels
    around it. A 2-D `y` gives each pair several numbers.
    """
