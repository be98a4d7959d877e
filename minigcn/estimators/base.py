"""What every estimator shares: its learned attributes, embeddings, pieces and files."""

from dataclasses import fields, replace
from numbers import Integral
from operator import attrgetter
from typing import Any, ClassVar, Self

import numpy as np

from minigcn.errors import InputError, OptionName
from minigcn.estimators.options import Options
from minigcn.graph import Graph
from minigcn.graph.pieces import Piece, build_new_node_piece, pad_piece
from minigcn.io.atomic import FilePath
from minigcn.kernels import Array
from minigcn.model.fitted import FittedModel
from minigcn.model.serialization import write_model
from minigcn.tasks.base import Task


class NotFittedError(ValueError, AttributeError):
    """Both, as in scikit-learn, so that `hasattr(model, "classes_")` works."""


def expose_fitted(path: str) -> Any:
    """A read-only attribute of an estimator, for that dotted `path` in its `FittedModel`."""
    return property(attrgetter(f"fitted_.{path}"), doc=f"The same as fitted_.{path}.")


def _expose_numpy_only(name: str, path: str) -> Any:
    """As `expose_fitted`, for an attribute `name` that an ONNX file does not hold."""

    def get_value(self: Estimator) -> Any:
        if self.fitted_.network is None:
            raise AttributeError(f"A model loaded from ONNX has no {name}. Load its .npz file.")
        return attrgetter(path)(self.fitted_)

    return property(get_value, doc=f"The same as fitted_.{path}.")


class Estimator(Options):
    """Holds the options, and after `fit` one `FittedModel`, which the attributes below read.

    If a custom network needs the whole graph, `obstacle_` says why and `hops_` is None.
    """

    task_class: ClassVar[type[Task]]
    predicts_edge_labels: ClassVar[bool] = False  # whether its methods take a history and pairs
    _fitted: FittedModel | None = None

    signature_ = expose_fitted("signature")
    model_ = _expose_numpy_only("model_", "network")
    scaling_ = _expose_numpy_only("scaling_", "preprocessor.node_scaler")
    settings_ = expose_fitted("settings")
    best_epoch_ = expose_fitted("best_epoch")
    hops_ = expose_fitted("hops")
    obstacle_ = expose_fitted("obstacle")
    history_ = _expose_numpy_only("history_", "report.history")
    leaderboard_ = _expose_numpy_only("leaderboard_", "report.leaderboard")
    notes_ = _expose_numpy_only("notes_", "report.notes")
    backend_ = expose_fitted("backend")

    @property
    def fitted_(self) -> FittedModel[Any]:
        """The result of `fit`, with any options that were set since, such as `n_jobs`."""
        if (fitted := self._fitted) is None:
            raise NotFittedError  # __getattr__ adds the message
        if fitted.options.items() <= vars(self).items():
            return fitted
        return replace(fitted, options=self._get_options())

    @classmethod
    def from_fitted(cls, fitted: FittedModel) -> Self:
        estimator = cls(**fitted.options)
        estimator._fitted = replace(fitted, options=estimator._get_options())
        return estimator

    def transform(self, graph: Graph, nodes: Any = None) -> Array:
        """An embedding for each node, or for each of `nodes`."""
        return self.fitted_.predict(graph, "embeddings", nodes)

    def similar(self, graph: Graph, k: int = 10, nodes: Any = None) -> tuple[Array, Array]:
        """The positions of each node's `k` nearest others by embedding, and their cosines.

        Both have a row for each node, or for each of `nodes`, with the nearest first. If nodes
        have types or sides, those others are of the same. Where too few are, the rest is -1 and 0.
        """
        from minigcn.model.ranking import find_similar

        check_top_k(k)
        if self.task_class.is_graph_level:
            raise ValueError("similar is for nodes. For whole graphs, compare rows of transform.")
        fitted, graph = self._validate(graph)
        queries = np.arange(graph.num_nodes) if nodes is None else graph.select(nodes)
        return find_similar(fitted, graph, queries, k)

    def piece(self, graph: Graph, nodes: Any, padding: bool = True) -> Piece:
        """A small graph on which this model gives `nodes` the same outputs as on `graph`.

        `predict(piece.graph, nodes=piece.targets)` equals `predict(graph, nodes=nodes)`. Without
        `padding` it is smaller, but an exported file then needs its input `degrees`.
        """
        fitted, graph = self._validate(graph)
        if len(indices := graph.select(nodes)) == 0:
            raise ValueError("nodes selects no node. A piece needs at least one.")
        return fitted.extract_piece(graph, indices, fitted.require_hops(), padding)

    def piece_for_new(
        self,
        graph: Graph,
        x: Any,
        edge_index: Any,
        edge_weight: Any = None,
        edge_attr: Any = None,
        edge_type: Any = None,
        node_type: Any = None,
        padding: bool = False,
        node_time: Any = None,
        edge_time: Any = None,
    ) -> Piece:
        """A piece whose targets are new nodes, as if they and their edges had joined `graph`.

        `x` has a row for each. In `edge_index` they are numbered from `graph.num_nodes` on. The
        work depends on their neighbourhoods, and not on the size of `graph`. If `graph` has times,
        a node with no `node_time` is later than all others.
        """
        fitted, graph = self._validate(graph)
        new = {"x": x, "edge_index": edge_index, "edge_weight": edge_weight}
        new |= {"edge_attr": edge_attr, "edge_type": edge_type, "node_type": node_type}
        new |= {"node_time": node_time, "edge_time": edge_time}
        hops = max(fitted.require_hops() - 1, 0)
        piece = build_new_node_piece(
            graph, new, lambda nodes: fitted.extract_piece(graph, nodes, hops)
        )
        return pad_piece(piece, graph) if padding else piece

    def save(self, path: FilePath) -> None:
        """Write the fitted model as an .npz of plain arrays, which `minigcn.load` opens."""
        write_model(self.fitted_, path)

    def to_onnx(
        self,
        path: FilePath,
        graph: Graph | None = None,
        features: str | None = None,
        portable: bool = False,
        degrees: bool = False,
        known_labels: bool | None = None,
    ) -> None:
        """Write a self-contained ONNX file, after checking it against NumPy.

        Args:
            path: Where to write it.
            graph: A graph to build in. By default the file takes any graph.
            features: "columns" makes the file take the raw columns of the tables that the model
                was fitted on. Otherwise it takes the encoded features, "dense" or "sparse", and
                by default in the form of training.
            portable: Whether to write it with no loops and no float64, for GPUs and OpenVINO.
            degrees: Whether it also takes the nodes' true degrees, so that a neighbourhood gives
                the outputs of the whole graph.
            known_labels: Whether the file of a model of nodes has that input. By default it does if
                their strength is not 0, unless it is `portable` and so cannot skip their work.
        """
        from minigcn.model.export import export_model

        export_model(self.fitted_, path, graph, features, portable, degrees, known_labels)

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __sklearn_tags__(self) -> Any:
        """Only scikit-learn calls this, so it need not be installed for anything else."""
        from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

        input_tags = InputTags(two_d_array=False)
        return Tags(None, TargetTags(False), TransformerTags(), input_tags=input_tags)

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and not name.startswith("_") and self._fitted is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return object.__getattribute__(self, name)  # raises again, with a property's own message

    def _fit(self, task: Task, *data: Any) -> Self:
        """With one assignment, a failed fit changes nothing."""
        from minigcn.model.fitting import fit_model  # which a loaded model never needs

        if self.warm_start and self._fitted is not None:
            from minigcn.model.warm_start import resume_fit

            self._fitted = resume_fit(self._fitted, self._get_options(), *data)
        else:
            self._fitted = fit_model(task, self._get_options(), *data)
        return self

    def _validate(self, graph: Graph) -> tuple[FittedModel[Any], Graph]:
        """Return the fitted model, and `graph` with only the features that it takes."""
        fitted = self.fitted_
        return fitted, fitted.preprocessor.validate(graph)

    def _get_options(self) -> dict[str, Any]:
        """Without any options that a user's subclass adds, which a model file cannot hold."""
        built_in = next(cls for cls in type(self).__mro__ if cls.__module__.startswith("minigcn."))
        return {option.name: getattr(self, option.name) for option in fields(built_in)}


def check_top_k(k: Any) -> None:
    if not isinstance(k, Integral) or int(k) < 1:
        raise InputError(t"{OptionName('k')} is {k!r}, but must be an integer, 1 or more.")
