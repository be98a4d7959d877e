"""Scoring an estimator: once after a fit, or by cross-validation."""

import math
import statistics
from numbers import Integral
from typing import Any

import numpy as np

from minigcn.estimators.base import Estimator
from minigcn.estimators.edges import EdgeEstimator
from minigcn.estimators.supervised import Classifier, Supervised
from minigcn.evaluation.labels import compute_outputs, compute_scores
from minigcn.graph import Graph
from minigcn.graph.collection import join
from minigcn.graph.splitting import Examples, assign_folds, split_groups
from minigcn.graph.times import split_by_time
from minigcn.history.pairs import build_labelled_pairs, group_pairs
from minigcn.kernels import Array
from minigcn.model.known_labels import check_is_node_model
from minigcn.progress import enable_progress, track_progress
from minigcn.tasks import labels, row_selection
from minigcn.tasks.periods import get_example_times
from minigcn.tasks.row_selection import select_labels


def evaluate(
    model: Any,
    data: Any,
    y: Any,
    mask: Any = None,
    *,
    pairs: Any = None,
    time: Any = None,
    known_labels: Any = None,
) -> dict[str, Any]:
    """Scores on the labelled nodes of a graph, or graphs of a list, that `mask` selects.

    For classes: accuracy, macro F1, AUC (the mean of each class against the rest), the average
    precision of the rare classes if there are any, log loss, the accuracy of always predicting the
    majority class, and a row for each class. For numbers: R², RMSE and MAE, and for heavy-tailed
    ones the R² of their logarithms.

    For a `LinkPredictor`, `y` holds real edges that the graph lacks, as pairs. The scores are AUC,
    recall at 20 and MRR, and under "rule" the same for a heuristic with no network.

    For labels on edges, `y` and `mask` have a row for each of `pairs`, at its `time`. By default
    those are the graph's edges. For nodes, `known_labels` is as in `predict`.
    """
    predicts_links = isinstance(model, Estimator) and model.task_class.predicts_links
    if not (predicts_links or isinstance(model, Supervised)):
        raise ValueError(
            f"model is a {type(model).__name__}, which predicts no labels or links to score. "
            "Pass a fitted classifier, regressor or LinkPredictor."
        )
    fitted = model.fitted_
    if known_labels is not None:
        check_is_node_model(fitted)
    y = y if predicts_links else fitted.task.order_label_columns(y)
    if _predicts_edge_labels(model, pairs, time):
        pairs, y, mask = build_labelled_pairs(
            data, pairs, y=y, mask=mask, time=time, edge_attr=None
        )
        rows, y_true = select_labels(y, range(pairs.edge_index.shape[1]), mask)
        scored = fitted.task.select_scored_pairs(pairs, rows)
        return compute_scores(fitted, compute_outputs(fitted, data, scored), y_true)
    if predicts_links:
        from minigcn.evaluation.links import evaluate_links

        if mask is not None:
            raise ValueError("For links, all pairs in y are scored. Select them there. Omit mask.")
        return evaluate_links(fitted, data, y)
    rows, y_true = select_labels(y, data, mask)
    return compute_scores(fitted, compute_outputs(fitted, data, None, known_labels)[rows], y_true)


def cross_validate(
    model: Any,
    data: Any,
    y: Any,
    folds: int = 5,
    groups: Any = None,
    mask: Any = None,
    sample_weight: Any = None,
    random_state: int | None = 0,
    *,
    pairs: Any = None,
    time: Any = None,
) -> dict[str, Any]:
    """Fit a copy of `model` for each fold, and score it on the labels that it has not seen.

    `data` is a graph or a list of graphs, and `mask` the labelled ones to use. Each fold has the
    classes in the same proportions. With `groups`, which has a value for each node or graph, a
    group is never split, not even between training and validation. Nor are duplicates.

    With times and no `groups`, the folds are expanding windows: each trains on all earlier labels.
    `pairs` and `time` are as in `evaluate`, and `time=False` draws the folds at random.

    Returns "folds", with the scores of `evaluate` for each, and their "mean" and "std".
    """
    if not isinstance(model, Supervised):
        raise ValueError("cross_validate takes a classifier or a regressor.")
    if not isinstance(folds, Integral) or int(folds) < 2:
        raise ValueError(f"folds is {folds!r}, but must be an integer, 2 or more.")
    inputs, times = [data], None  # the first arguments of `fit`, and the time of each of `rows`
    follows_time, time = time is not False, None if time is False else time
    if _predicts_edge_labels(model, pairs, time):
        arguments = {"y": y, "mask": mask, "groups": groups, "sample_weight": sample_weight}
        pairs, y, mask, groups, sample_weight = build_labelled_pairs(
            data, pairs, **arguments, time=time, edge_attr=None
        )
        inputs, data = [data, pairs], range(pairs.edge_index.shape[1])
        rows, y_true = row_selection.select_labels(y, data, mask)
        examples = group_pairs(pairs, rows)
        if groups is not None:  # repeated pairs would chain them all together
            examples = Examples(examples.hashes, np.arange(len(rows)))
        times = None if pairs.edge_time is None else pairs.edge_time[rows]
    else:
        rows, y_true = row_selection.select_labels(y, data, mask)
        graph, batch = (
            (data, None) if isinstance(data, Graph) else join(row_selection.list_graphs(data))
        )
        examples = Examples.from_graph(graph, batch, rows)
        times = get_example_times(graph, batch, rows, "row {}".format)
    times = times if follows_time and times is not None and np.ptp(times) else None
    noun = "labels that are not duplicates" if examples.has_groups else "labels"
    if groups is not None:
        examples, noun = examples.merge_groups(_encode_groups(groups, data, rows)), "groups"
        times = None
    if times is None and folds > examples.group_count:
        raise ValueError(f"There are {examples.group_count} {noun}, too few for {folds} folds.")
    strata = np.zeros(len(rows), np.intp)
    if isinstance(model, Classifier) and y_true.ndim == 1:
        strata = labels.encode_labels(labels.find_classes(y_true), y_true)
    seed = int(np.random.default_rng(random_state).integers(2**32))
    if times is None:
        fold_of = assign_folds(examples, strata, folds, seed)
    else:  # the first part only trains
        fold_of = split_by_time(times, (1 / (folds + 1),) * (folds + 1)) - 1
        if fold_of.max() < folds - 1:
            count = fold_of.max() + 2
            raise ValueError(f"The labels have {count} distinct times, too few for {folds} folds.")

    fold_scores, all_rows = [], np.arange(row_selection.count_examples(data))
    fraction = model.task_class().get_validation_fraction(model.get_params())
    with enable_progress(model.verbose):
        fold_indices = track_progress(range(folds), "folds")
    for fold in fold_indices:
        train, val = np.flatnonzero(fold_of != fold if times is None else fold_of < fold), None
        if examples.has_groups and fraction and times is None:
            is_val = split_groups(examples.take(train), strata[train], fraction, 1, seed + fold) > 0
            if is_val.any():
                train, val = train[~is_val], np.isin(all_rows, rows[train[is_val]])
        clone: Any = type(model)(**model.get_params())
        clone.fit(*inputs, y, np.isin(all_rows, rows[train]), val, sample_weight)
        test_mask = np.isin(all_rows, rows[fold_of == fold])
        fold_scores.append(evaluate(clone, inputs[0], y, test_mask, pairs=pairs))
    # A score such as AUC is undefined for a fold with no rare label, which is then skipped.
    table: dict[str, list[float]] = {}
    for scores in fold_scores:
        for name in (name for name in scores if name not in ("count", "classes")):
            table.setdefault(name, []).extend([] if math.isnan(scores[name]) else [scores[name]])
    return {
        "folds": fold_scores,
        "mean": {name: statistics.fmean(s) if s else math.nan for name, s in table.items()},
        "std": {name: statistics.stdev(s) if len(s) > 1 else math.nan for name, s in table.items()},
    }


def _predicts_edge_labels(model: Any, pairs: Any, time: Any) -> bool:
    if not (is_edge_model := isinstance(model, EdgeEstimator)) and not (pairs is time is None):
        raise ValueError("pairs and time are for an EdgeClassifier or an EdgeRegressor. Omit them.")
    return is_edge_model


def _encode_groups(groups: Any, data: Any, rows: Array) -> Array:
    """The group index of each of `rows`."""
    groups = row_selection.align_values(groups, data, "groups")
    if np.shape(groups) != (count := row_selection.count_examples(data),):
        raise ValueError(f"groups has shape {np.shape(groups)}, but needs {count} values.")
    values = labels.to_label_array(groups, count)[rows]
    if not (has_group := labels.has_label(values)).all():
        raise ValueError(f"groups[{rows[has_group.argmin()]}] is missing. Give each label a group.")
    return labels.encode_labels(labels.find_classes(values), values)
