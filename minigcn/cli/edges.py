"""The commands of a model of labels on edges."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np

from minigcn.cli.report import Report
from minigcn.cli.scores import score_splits
from minigcn.cli.tables import has_column, read_dataset
from minigcn.explain.result import Explanation
from minigcn.graph import Graph
from minigcn.graph.dataset import Dataset
from minigcn.graph.pairs import filter_edges
from minigcn.graph.times import to_seconds
from minigcn.graph.types import BIPARTITE_TYPES
from minigcn.tasks.labels import has_label


def read_history_and_pairs(model: Any, args: Namespace, **options: Any) -> tuple[Graph, Dataset]:
    """The history is --edges, and the pairs are --pairs or else its edges, read with `options`."""
    if not args.edges:
        raise ValueError("This model predicts from earlier edges. Pass them with --edges.")
    if getattr(args, "only", None):
        raise ValueError("This model predicts for pairs. Pass --pairs instead of --only.")
    schema, pairs_path = model.signature_.schema, getattr(args, "pairs", None)
    if not schema.has_edge_labels:
        raise ValueError("This model was fitted on arrays. Give it a Graph in Python.")
    history = pairs = read_dataset(args, like=model, **({} if pairs_path else options))
    if pairs_path:
        pairs = read_dataset(args, like=model, edges=pairs_path, **options)
        pairs.notes[:] = dict.fromkeys(history.notes + pairs.notes)
    for path, data in (args.edges, history), (pairs_path, pairs):
        needs_times = data is history or data.y is not None  # or a pair could see its own label
        if (time := schema.times.get("edge")) and needs_times and data.pair_time is None:
            raise ValueError(
                f"{path} lacks the time, {time.name!r}. Add it, or name it with --time."
            )
    if history.graph.edge_label is None and history.y is None:
        names = ", ".join(map(repr, schema.label_names))
        pairs.notes.append(
            f"{args.edges} has no {names}, so the known labels are those of the fit."
        )
    return history.graph, pairs


def list_key_columns(model: Any, pairs: Dataset) -> tuple[list[str], list[Any]]:
    """The names and the cells of the pairs' ends and time."""
    header = [model.signature_.schema.get_name(end) or end for end in BIPARTITE_TYPES]
    columns: list[Any] = list(np.array(pairs.ids, object)[pairs.graph.edge_index])
    if (time := pairs.time_column) is None:
        return header, columns
    return [*header, time.name], [*columns, time.strings]


def evaluate_edges(model: Any, args: Namespace) -> Report:
    schema, split = model.signature_.schema, args.split
    if not split and (name := schema.get_name("split")):
        split = name if has_column(args.pairs or args.edges, name, args) else None
    options = {"label": args.label or schema.label_names, "split": split, "missing": args.missing}
    history, data = read_history_and_pairs(model, args, **options)
    assert data.y is not None
    if all(mask is None for mask in (data.train_mask, data.val_mask, data.test_mask)):
        is_labelled, fit_end = has_label(data.y), model.fitted_.task.last_fitted_time
        is_new = np.zeros(len(is_labelled), bool)
        if data.pair_time is not None:
            is_new = is_labelled & (to_seconds(data.pair_time) > fit_end)
        if not is_new.any():
            data.notes.append(
                "There is no split, so any rows that the model was fitted on count too."
            )
        elif (is_labelled & ~is_new).any():
            data = replace(data, test_mask=is_new)
            data.notes.append(
                "The test rows are those after the last that the model was fitted on."
            )
    scores = score_splits(model, data, history)
    return {"notes": data.notes, "scores": scores, "details": list(scores)[-1]}


def explain_listed_pair(model: Any, args: Namespace) -> tuple[Explanation, Dataset]:
    """Explain the last row with the ends in --pair, which has its time and its own columns."""
    history, data = read_history_and_pairs(model, args)
    ends, path = [[name.strip()] for name in args.pair], args.pairs or args.edges
    rows = np.flatnonzero((np.array(data.ids, object)[data.graph.edge_index] == ends).all(axis=0))
    if not len(rows):
        raise ValueError(f"{path} has no row {' -> '.join(args.pair)}. List that pair in --pairs.")
    if len(rows) > 1:
        data.notes.append(f"This is the last of the {len(rows):,} rows of that pair in {path}.")
    return model.explain(history, filter_edges(data.graph, rows[-1:])), data
