"""The flag `--known-labels`, and the score with known labels in a report."""

from argparse import Namespace
from typing import Any

import numpy as np

from minigcn.cli.flags import refuse_flags
from minigcn.cli.scores import parse_labels
from minigcn.cli.tables import has_column
from minigcn.evaluation.labels import compute_outputs, compute_scores
from minigcn.graph.dataset import Dataset
from minigcn.kernels import Array
from minigcn.model.known_labels import check_takes_labels
from minigcn.tasks.labels import has_label
from minigcn.tasks.targets import MulticlassTarget


def get_label_options(model: Any, table: str | None, args: Namespace) -> dict[str, Any]:
    """The arguments of `read_tables` for the labels and the split, by default as in training."""
    schema, split = model.signature_.schema, args.split
    if not (label := args.label or schema.label_names):
        raise ValueError("Name the column of true labels with --label.")
    names = [schema.get_name("split")]
    if args.known_labels:  # a test label must not be used, even if the fit drew its own split
        features = {spec.name.casefold() for spec in schema.inputs}
        names += [name for name in ("split", "train_mask", "is_train") if name not in features]
    split = split or next((name for name in names if name and has_column(table, name, args)), None)
    options = {"label": label, "split": split, "missing": args.missing}
    return options | {"numeric_label": model.is_regression}


def check_known_labels_flag(model: Any, args: Namespace) -> dict[str, Any]:
    """For `predict` and `serve`. Return the arguments of `read_tables` that the flag needs."""
    if not args.known_labels:
        refuse_flags(args, "only --known-labels reads labels", "label", "split", "missing")
        return {}
    check_takes_labels(model.fitted_)
    return get_label_options(model, args.nodes, args)


def select_known_labels(model: Any, data: Dataset, options: dict[str, Any]) -> Array:
    """All labels, except the test rows of a split column. `options` are those that read `data`."""
    y = parse_labels(model, data)
    test_mask = data.test_mask if options["split"] else None
    known = y if test_mask is None else _hide_labels(y, test_mask)
    note = f"{np.count_nonzero(has_label(known)):,} known labels correct the other nodes"
    if test_mask is not None:
        note += f". {np.count_nonzero(test_mask):,} labels of test rows are left out"
    data.notes.append(f"{note}.")
    return known


def score_with_known_labels(model: Any, data: Dataset, scores: dict[str, Any]) -> dict[str, Any]:
    """Score the last split of `scores` again, with all other labels known."""
    split, fitted = list(scores)[-1], model.fitted_
    if not fitted.correction.strength.any():
        return dict(scores[split])
    y, is_scored = parse_labels(model, data), getattr(data, f"{split}_mask")
    is_hidden = is_scored
    if isinstance(target := fitted.task.target, MulticlassTarget):
        is_hidden = is_scored | (target.encode(y) < 0)  # a score allows unseen classes
    outputs = compute_outputs(fitted, data.graph, known_labels=_hide_labels(y, is_hidden))
    return compute_scores(fitted, outputs[is_scored], y[is_scored])


def _hide_labels(y: Array, mask: Array) -> Array:
    known = y.copy()
    known[mask] = np.nan
    return known
