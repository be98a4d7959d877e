"""Scoring a fitted model on labelled nodes or graphs."""

from typing import Any

import numpy as np

from minigcn.columns.placeholders import mask_placeholders
from minigcn.kernels import Array
from minigcn.model.fitted import FittedModel
from minigcn.model.known_labels import predict_with_labels
from minigcn.tasks import labels, metrics
from minigcn.tasks.supervised import SupervisedTask
from minigcn.tasks.targets import MulticlassTarget, RegressionTarget
from minigcn.tasks.targets.common import to_matrix


def compute_outputs(
    model: FittedModel[SupervisedTask], data: Any, pairs: Any = None, known_labels: Any = None
) -> Array:
    """Probabilities from a classifier, and predictions from a regressor.

    For labels on edges, `pairs` is the graph of those to predict.
    """
    target = model.task.target
    if pairs is None:
        outputs = predict_with_labels(model, data, target.output_name, known_labels)
    else:
        from minigcn.model.edges import predict_edges  # only edge models pay for it

        outputs = predict_edges(model, data, pairs, target.output_name, True)  # type: ignore[arg-type]
    return target.decode(outputs) if isinstance(target, RegressionTarget) else outputs


def compute_scores(model: FittedModel[SupervisedTask], outputs: Array, y: Array) -> dict[str, Any]:
    target = model.task.target
    if not isinstance(target, RegressionTarget):
        return _compute_class_scores(target, outputs, y)
    y_true, outputs = mask_placeholders(to_matrix(y, target.width)), outputs.reshape(len(y), -1)
    scores = {
        "count": int(labels.has_label(y_true).sum()),
        "r2": metrics.compute_r2(y_true, outputs),
    }
    if target.is_logged.any() and not target.is_poisson.any():  # which has no logarithm of 0
        scores["r2_of_logs"] = metrics.compute_r2(*map(target.to_model_scale, (y_true, outputs)))
    scores["rmse"] = float(np.sqrt(np.nanmean((outputs - y_true) ** 2)))
    return scores | {"mae": float(np.nanmean(np.abs(outputs - y_true)))}


def _compute_class_scores(target: Any, probabilities: Array, y: Array) -> dict[str, Any]:
    """`y_true` and `predicted` get a column of 0s and 1s for each class."""
    names, is_rare = target.classes.tolist(), target.is_rare
    if isinstance(target, MulticlassTarget):
        # A class that the model has never seen gets a row of its own, and is never predicted.
        is_unseen = target.encode_true_labels(y) < 0
        unseen = labels.find_classes(y[is_unseen]).tolist() if is_unseen.any() else []
        names, columns = names + unseen, np.arange(len(names) + len(unseen))
        is_true = labels.encode_labels(np.fromiter(names, object), y)[:, None] == columns
        predicted = target.predict_indices(probabilities)[:, None] == columns
        probabilities = np.pad(probabilities, ((0, 0), (0, len(unseen))))
        y_true, is_rare = is_true.astype(float), np.pad(is_rare, (0, len(unseen)))
        likelihoods, majority_count = probabilities[is_true], is_true.sum(axis=0).max()
    else:
        y_true, predicted = target.encode(y), target.decode(probabilities) == 1
        likelihoods = np.where(y_true == 1, probabilities, 1 - probabilities)[~np.isnan(y_true)]
        majority_count = np.unique(np.nan_to_num(y_true), axis=0, return_counts=True)[1].max()

    rows, is_known = [], ~np.isnan(y_true)
    for j, (name, known_rows) in enumerate(zip(names, is_known.T, strict=True)):
        is_true, is_predicted = y_true[known_rows, j] == 1, predicted[known_rows, j]
        if is_true.any() or is_predicted.any():
            row = {"class": name, "count": int(is_true.sum())}
            row |= metrics.compute_precision_recall_f1(is_true, is_predicted)
            row["auc"] = metrics.compute_roc_auc(is_true, column := probabilities[known_rows, j])
            row["average_precision"] = metrics.compute_average_precision(is_true, column)
            rows.append(row)
    scores = {
        "count": len(y_true),
        "accuracy": float(((y_true == predicted) | ~is_known).all(axis=1).mean()),
        "macro_f1": float(np.mean([row["f1"] for row in rows])) if rows else float("nan"),
        "auc": metrics.compute_macro_average(metrics.compute_roc_auc, y_true, probabilities),
    }
    if is_rare.any():
        scores["average_precision"] = metrics.compute_macro_average(
            metrics.compute_average_precision, y_true[:, is_rare], probabilities[:, is_rare]
        )
    scores["log_loss"] = float(-np.log(likelihoods.astype(np.float64).clip(1e-15)).mean())
    return scores | {"majority_baseline": float(majority_count / len(y_true)), "classes": rows}
