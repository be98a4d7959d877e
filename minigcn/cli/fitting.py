"""`minigcn fit`."""

import contextlib
import copy
import io
import sys
import time
from argparse import Namespace
from typing import Any

import numpy as np

import minigcn
from minigcn.cli.arguments import MODEL_OPTIONS, TASKS
from minigcn.cli.flags import refuse_flags
from minigcn.cli.known_labels import score_with_known_labels
from minigcn.cli.links import fit_links
from minigcn.cli.report import Report
from minigcn.cli.scores import (
    compare_with_baselines,
    get_inputs,
    list_inputs,
    score_baselines,
    score_splits,
)
from minigcn.cli.tables import has_column, read_dataset
from minigcn.cli.warm_start import load_earlier_model, split_unseen_rows
from minigcn.errors import InputError, Option
from minigcn.estimators.supervised import Supervised
from minigcn.graph.dataset import Dataset
from minigcn.tables.options import EDGE_PREFIX
from minigcn.tables.sdf import is_sdf
from minigcn.tasks.targets import MulticlassTarget


def run_fit(args: Namespace) -> Report:
    start = time.perf_counter()
    earlier = load_earlier_model(args) if args.warm_start else None
    is_edge_task = args.label_delay and not (
        args.label and has_column(args.nodes, args.label[0], args)
    )
    level = "graph" if args.graphs else "edge" if is_edge_task else "node"
    task = args.task or f"{level}-classification"
    model = _create_estimator(task, args, earlier)
    _check_flags(task, args, model)
    names = "label", "split", "missing", "ignore", "number", "category", "text", "one_sided"
    options = {name: getattr(args, name) for name in (*names, "edge_features", "graph_features")}
    options["directed"] = (
        args.directed if args.directed is not None else args.both_directions or None
    )
    if isinstance(model, Supervised):
        options |= {"groups": args.groups, "sample_weight": args.sample_weight}
        options["numeric_label"] = model.is_regression
        if model.predicts_edge_labels:
            options["label"] = [EDGE_PREFIX + name.removeprefix(EDGE_PREFIX) for name in args.label]
    else:  # a label or a split is then only excluded from the features
        options |= {
            "label": (),
            "split": None,
            "edge_features": args.edge_features or (),
            "edge_type": args.edge_type or False,
            "ignore": [*args.ignore, *(args.label or ()), *{args.split} - {None, "random"}],
        }
    if earlier:
        options |= {"like": earlier, "edge_features": None, "edge_type": args.edge_type}
    data = read_dataset(args, **options, random_state=args.seed)
    if earlier and isinstance(model, Supervised):
        data = split_unseen_rows(earlier, data, args)
    if data.pairs is not None and not model.predicts_edge_labels:
        edge_task = "edge-regression" if model.is_regression else "edge-classification"
        if args.task:
            raise ValueError(
                f"{args.label[0]!r} is a column of the edges. Pass --task {edge_task}, or for "
                f"{task} pass --nodes with that column."
            )
        model = _create_estimator(edge_task, args)

    read_end = time.perf_counter()
    evaluation: Report = {"scores": {}, "notes": []}
    with contextlib.redirect_stdout(io.StringIO()):  # the leaderboard belongs in the report
        if isinstance(model, Supervised):
            model.fit(
                *list_inputs(data), data.y, data.train_mask, data.val_mask, data.sample_weight
            )
        elif model.task_class.predicts_links:
            model, evaluation = fit_links(model.get_params(), data, args, earlier)
        else:
            model.fit(data.graph)
    training_end = time.perf_counter()
    if isinstance(model, Supervised):
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation = _evaluate(model, data, args)
    figure = _draw_training(model, data) if args.plot else None
    model.set_params(verbose=False, warm_start=False)  # which describe this run, not the model
    model.save(args.output)
    if figure:
        minigcn.plot.save(figure, args.plot)
    return {
        "graph": _describe_inputs(data),
        "columns": data.columns,
        "notes": data.notes + model.notes_ + _list_hints(model) + evaluation.pop("notes"),
        "leaderboard": model.leaderboard_,
        "training": {
            "model": model.settings_["model"],
            "networks": len(model.settings_.get("members", [model.settings_])),
            "epochs": len(model.history_["loss"]),
            "kept_epoch": model.best_epoch_ + 1,
        },
        **evaluation,
        "seconds": {
            "reading": read_end - start,
            "training": training_end - read_end,
            "scoring": time.perf_counter() - training_end,
        },
        "wrote": [path for path in (args.output, args.plot) if path],
    }


def _describe_inputs(data: Dataset) -> str:
    if data.key_columns:
        return "{:,} rows, with {:,} features from the database".format(*data.graph.x.shape)
    return repr(data.graph) + (f" in {len(data.graphs):,} graphs" if data.graphs else "")


def _evaluate(model: Any, data: Dataset, args: Namespace) -> Report:
    """The scores, those of the baselines on the last split, and any cross-validation."""
    scores = score_splits(model, data)
    split = list(scores)[-1]
    baselines = score_baselines(model, data, getattr(data, f"{split}_mask"))
    notes = compare_with_baselines(scores[split], baselines, split)
    report: Report = {"scores": scores, "baselines": baselines, "notes": notes}
    if model.fitted_.correction and split != "train":
        report["with_known_labels"] = score_with_known_labels(model, data, scores)
    if args.folds is not None:
        # The folds exclude the rows that --split marks as test.
        masks = [mask for mask in (data.train_mask, data.val_mask) if mask is not None]
        mask = np.any(masks, axis=0) if args.split else None
        inputs, weights, groups = get_inputs(data), data.sample_weight, data.groups
        is_drawn = args.groups or args.split in ("random", "scaffold")
        if data.graph.node_time is not None and not is_drawn and args.split:
            groups = None  # those of duplicates, which would prevent expanding windows
        report["cross_validation"] = minigcn.cross_validate(
            model,
            inputs,
            data.y,
            args.folds,
            groups,
            mask,
            weights,
            args.seed,
            time=False if is_drawn else None,
        )
    return report


def _create_estimator(task: str, args: Namespace, earlier: Any = None) -> Any:
    model = copy.copy(earlier) if earlier else getattr(minigcn, TASKS[task])()
    model.set_params(random_state=args.seed, verbose=sys.stderr.isatty())
    model.set_params(both_directions=args.both_directions or model.both_directions)
    for name in MODEL_OPTIONS:
        if (value := getattr(args, name)) is not None:
            if name not in model.get_params():
                raise InputError(t"{Option(name)} does not apply to {task}. Leave it out.")
            model.set_params(**{name: None if value == "none" else value})
    return model


def _check_flags(task: str, args: Namespace, model: Any) -> None:
    needs_label = isinstance(model, Supervised)
    if not (args.edges or args.database or args.smiles or is_sdf(args.graphs)):
        raise ValueError(
            "There is no graph to learn from. Pass --edges, --database, or --graphs and --smiles."
        )
    if args.database:
        refuse_flags(args, "--database has no earlier labels to delay", "label_delay")
        if not task.startswith("node"):
            raise ValueError("With --database, --task is node-classification or node-regression.")
    if needs_label and not args.label:
        raise ValueError(f"{task} needs the column to predict. Name it with --label.")
    if not needs_label:
        refuse_flags(args, f"{task} has no labels", "missing", "folds", "groups", "sample_weight")
    if model.task_class.is_graph_level:
        refuse_flags(args, f"{task} predicts for whole graphs", "node_vectors", "one_sided")
    if args.folds is not None and args.folds < 2:
        raise ValueError(f"--folds is {args.folds}, but must be 2 or more.")
    if model.task_class.is_graph_level != bool(args.graphs):
        raise ValueError(
            "--graphs, a table with a row and a label for each graph, "
            "goes with the two graph tasks, and they need it."
        )
    if args.plot:
        minigcn.plot.check_format(args.plot)


def _list_hints(model: Any) -> list[str]:
    classes = getattr(model, "classes_", ())
    if len(classes) > 10 and all(str(label).isdigit() for label in classes):
        return [f"The labels were used as {len(classes)} classes. For regression, see --task."]
    if isinstance(model, Supervised) and "val_loss" not in model.history_:
        return ["There were no labels to validate on, so no model or epoch could be chosen."]
    return []


def _draw_training(model: Any, data: Dataset) -> Any:
    plot = minigcn.plot
    has_classes = isinstance(getattr(model, "target_", None), MulticlassTarget)
    figure = plot.create_figure(3 if has_classes else 2)
    curve_axes, *matrix_axes, embedding_axes = figure.axes
    plot.training_curves(model, curve_axes)
    y = data.y if has_classes else None
    plot.embeddings(model.transform(*list_inputs(data)), y, embedding_axes)
    if has_classes and data.y is not None:
        masks = {"test": data.test_mask, "validation": data.val_mask, "training": data.train_mask}
        name, rows = next((name, mask) for name, mask in masks.items() if mask is not None)
        plot.confusion_matrix(data.y[rows], model.predict(*list_inputs(data))[rows], matrix_axes[0])
        matrix_axes[0].set_title(f"Confusion matrix ({name})")
    return figure
