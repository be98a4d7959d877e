"""`minigcn fit --warm-start`: the flags that the earlier model decides, and a split of new rows."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np

import minigcn
from minigcn.cli.flags import refuse_flags
from minigcn.columns.column import normalize_column_name
from minigcn.columns.encoders import ENCODER_CLASSES
from minigcn.columns.schema import TARGET_PREFIX, TableSchema
from minigcn.estimators import ESTIMATORS
from minigcn.graph.collection import join
from minigcn.graph.dataset import Dataset
from minigcn.graph.fit_record import TRAIN, UNSEEN, identify_examples, warn_of_trained_rows
from minigcn.graph.times import to_seconds
from minigcn.model.warm_start import get_fit_record
from minigcn.tables.options import EDGE_PREFIX
from minigcn.tables.splits import HOLDOUT_FRACTION, build_masks
from minigcn.tasks.labels import has_label
from minigcn.tasks.periods import get_example_times


def load_earlier_model(args: Namespace) -> Any:
    """Also set the flags in `args` that were omitted to those of the earlier fit."""
    model = minigcn.load(args.warm_start)
    get_fit_record(model.fitted_)  # which refuses an ONNX file
    refuse_flags(args, "each fold would have to start from new weights", "folds")
    schema, (_, task) = model.signature_.schema, ESTIMATORS[type(model).__name__]
    labels, conflicts = schema.label_names, _list_column_conflicts(args, schema)
    if args.task not in (None, task):
        conflicts.append(f"--task {args.task}")
    if args.directed is False and model.signature_.directed:
        conflicts.append("--no-directed")
    if labels and args.label and {*map(_to_key, args.label)} != {*map(_to_key, labels)}:
        conflicts.append(f"--label {' '.join(args.label)}")
    if conflicts:
        raise ValueError(
            f"{args.warm_start} was not fitted with {conflicts[0]}, and a warm start keeps its "
            "task and its columns. Leave that out, or fit without --warm-start."
        )
    args.task, args.label = task, args.label or labels or None
    args.split = args.split or schema.get_name("split")
    args.smiles = args.smiles or schema.get_name("smiles")
    return model.set_params(warm_start=True)


def split_unseen_rows(model: Any, data: Dataset, args: Namespace) -> Dataset:
    """Return `data` with validation and test rows that the earlier `model` was not fitted on."""
    assert data.y is not None
    if not len(rows := np.flatnonzero(is_labelled := has_label(data.y))):
        return data
    record, pairs = get_fit_record(model.fitted_), None if data.pairs is None else data.graph
    graph, batch = join(data.graphs) if data.graphs else (data.graph, None)
    record = record.match_rows(graph, batch, pairs)
    examples, parts = identify_examples(graph, batch, pairs, rows), np.full(len(data.y), -1)
    masks = data.train_mask, data.val_mask, data.test_mask
    if any(mask is not None for mask in masks):  # such as from a split column
        for part, mask in enumerate(masks):
            parts[np.zeros(0, int) if mask is None else mask] = part
        is_kept = parts[rows] <= record.find_parts(examples.hashes)
        warn_of_trained_rows(is_kept[parts[rows] > TRAIN], "validation and test rows")
        parts[rows[~is_kept]] = -1
    elif model.signature_.schema.is_split_by_time and not (args.split or args.groups):
        times = get_example_times(graph, batch, rows, "row {}".format) if pairs is None else None
        times = times if data.pair_time is None else to_seconds(data.pair_time[rows])
        if times is None:
            raise ValueError(f"{args.warm_start} was split by time. Add the time, or pass --split.")
        fractions = [HOLDOUT_FRACTION] * 2
        parts[rows] = record.extend_time_split(examples.hashes, times, fractions, batch is not None)
    else:
        if data.groups is not None:
            examples = examples.merge_groups(data.groups[rows].astype(str))
        parts[rows] = record.extend_split(examples, [HOLDOUT_FRACTION] * 2, args.seed)
    if UNSEEN not in parts:
        data.notes.append("No row is left that the earlier model has not seen, so none is tested.")
    train, val, test = build_masks(parts, is_labelled)
    return replace(data, train_mask=train, val_mask=val, test_mask=test)


def _list_column_conflicts(args: Namespace, schema: TableSchema) -> list[str]:
    """The flags that give a column another use than it has in `schema`."""
    specs, conflicts = [spec for spec in schema.specs if spec.role == "feature"], []
    for dest in "ignore", "number", "category", "text", "edge_features", "graph_features":
        for name in getattr(args, dest) or ():
            is_of_edges = name.startswith(EDGE_PREFIX) or dest == "edge_features"
            encoders = [
                spec.encoder
                for spec in specs
                if _to_key(spec.name) == _to_key(name) and (spec.table == "edge" or not is_of_edges)
            ]
            if dest in ("category", "text"):
                encoders = [e for e in encoders if isinstance(e, ENCODER_CLASSES[dest])]
            elif dest == "number":
                words = ENCODER_CLASSES["category"], ENCODER_CLASSES["text"]
                encoders = [e for e in encoders if not isinstance(e, words)]
            if bool(encoders) == (dest == "ignore"):
                conflicts.append(f"--{dest.replace('_', '-')} {name}")
    if args.edge_features == [] and schema.get_features("edge"):
        conflicts.append("an empty --edge-features")
    return conflicts


def _to_key(name: str) -> str:
    return normalize_column_name(name.removeprefix(EDGE_PREFIX).removeprefix(TARGET_PREFIX))
