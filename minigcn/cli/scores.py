"""The scores of a model on the splits of a dataset, and those of its baselines."""

from typing import Any

import numpy as np

from minigcn.evaluation.labels import compute_outputs, compute_scores
from minigcn.graph.dataset import Dataset
from minigcn.graph.graph import EDGE_FIELDS
from minigcn.graph.pairs import filter_edges
from minigcn.kernels import Array
from minigcn.tasks import labels, row_selection
from minigcn.tasks.metrics import compute_column_means
from minigcn.tasks.targets import MulticlassTarget, MultilabelTarget
from minigcn.training.specs import get_spec

# The first of these that a report has is the one to compare by.
METRICS = "average_precision", "accuracy", "r2_of_logs", "r2"
MARGIN = 0.02  # the fraction of a baseline's error that a better model must remove


def get_inputs(data: Dataset) -> Any:
    """What an estimator takes: the graphs if there are many, and otherwise the graph."""
    return data.graphs or data.graph


def list_inputs(data: Dataset) -> list[Any]:
    """The first arguments of `fit` and `predict`. Labelled edges are both history and pairs."""
    return [get_inputs(data)] + [data.graph] * (data.pairs is not None)


def parse_labels(model: Any, data: Dataset) -> Array:
    """`data.y` with the model's classes, which a file has as text."""
    y = data.y
    assert y is not None
    if y.dtype != object or model.is_regression:
        return y
    classes = {str(label): label for label in model.classes_.tolist()}
    return labels.to_label_array([classes.get(label, label) for label in y.tolist()], len(y))


def score_splits(model: Any, data: Dataset, history: Any = None) -> dict[str, dict[str, Any]]:
    """Without a split, all labelled rows are scored together. `history` is for labels on edges."""
    assert data.y is not None
    masks = {"train": data.train_mask, "val": data.val_mask, "test": data.test_mask}
    splits = {name: mask for name, mask in masks.items() if mask is not None}
    splits = splits or {
        "labelled": row_selection.select_labelled(None, labels.has_label(data.y), "")
    }
    fitted, y = model.fitted_, parse_labels(model, data)
    outputs = compute_outputs(fitted, *([history, data.graph] if history else list_inputs(data)))
    return {name: compute_scores(fitted, outputs[rows], y[rows]) for name, rows in splits.items()}


def score_baselines(model: Any, data: Dataset, rows: Array) -> dict[str, dict[str, Any]]:
    """A constant prediction, and models of the same family that lack some of the inputs."""
    assert data.y is not None
    y_true = data.y[rows]
    output = _compute_constant_output(model.target_, data.y[data.train_mask])
    constant = np.repeat(output[None], len(y_true), axis=0)
    scores = {"constant": compute_scores(model.fitted_, constant, y_true)}
    for name, (options, inputs) in _list_baselines(model, data).items():
        baseline = type(model)(**model.get_params() | options)
        baseline.fit(*inputs, data.y, data.train_mask, data.val_mask, data.sample_weight)
        if data.pairs is None:
            outputs = compute_outputs(baseline.fitted_, *inputs)[rows]
        else:
            outputs = compute_outputs(baseline.fitted_, inputs[0], filter_edges(data.graph, rows))
        scores[name] = compute_scores(baseline.fitted_, outputs, y_true)
    return scores


def _list_baselines(model: Any, data: Dataset) -> dict[str, tuple[dict[str, Any], list[Any]]]:
    """The changed options and the inputs of each."""
    graph, name = data.graph, model.settings_["model"]
    if data.pairs is not None:
        options = {"model": name, "label_delay": "inf"}
        baselines = {
            "no earlier labels" if graph.edge_time is not None else "no other labels": graph
        }
        if graph.x is not None or graph.edge_attr is not None:
            baselines["no edges"] = graph.replace(**graph.take_edges(slice(0)))
        return {title: (options, [history, graph]) for title, history in baselines.items()}
    if graph.x is None or not graph.edge_index.size:
        return {}
    no_edges = dict.fromkeys(["edge_index", *EDGE_FIELDS])
    graphs = [member.replace(**no_edges) for member in data.graphs or [graph]]
    inputs = graphs if data.graphs else graphs[0]
    return {"no edges": ({"model": get_spec(name).edgeless_baseline}, [inputs])}


def compare_with_baselines(
    model_scores: dict[str, Any], baselines: dict[str, dict[str, Any]], split: str
) -> list[str]:
    metric = next(name for name in METRICS if name in model_scores)
    descriptions = {
        "constant": "a constant prediction, so it has learned little",
        "no edges": "a network with no edges, so the graph adds little",
    }
    return [
        f"By {metric.replace('_', ' ')} on the {split} rows, "
        f"the model is no better than {descriptions[name]}."
        for name, scores in baselines.items()
        if name in descriptions
        and 1 - model_scores[metric] >= (1 - MARGIN) * (1 - scores.get(metric, -np.inf))
    ][:1]


def _compute_constant_output(target: Any, y: Array) -> Array:
    """The classes' rates in training, or the labels' mean on the scale that was learned."""
    codes = target.encode(y)
    if isinstance(target, MulticlassTarget):
        return np.bincount(codes[codes >= 0], minlength=target.width) / len(codes)
    if isinstance(target, MultilabelTarget):
        return compute_column_means(codes)
    return np.ravel(target.decode(np.zeros((1, target.width))))
