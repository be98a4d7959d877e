"""The branches of `fit`, `predict` and `evaluate` for a link model."""

from argparse import Namespace
from typing import Any

import numpy as np

import minigcn
from minigcn.cli.cluster import get_method
from minigcn.cli.flags import refuse_flags
from minigcn.cli.report import Report
from minigcn.cli.tables import read_edge_table, read_selected_rows
from minigcn.columns.column import Array
from minigcn.errors import InputError, Option
from minigcn.graph import Graph
from minigcn.graph.dataset import Dataset
from minigcn.graph.fit_record import TRAIN, hash_edges, warn_of_trained_rows
from minigcn.graph.holdout import (
    LATEST_FRACTION,
    drop_trained_pairs,
    find_latest_edges,
    has_time_order,
    hold_out_edges,
    hold_out_random_edges,
)
from minigcn.graph.node_selection import positions
from minigcn.graph.pairs import filter_edges, get_unique_edges, remove_edges
from minigcn.graph.times import format_time, split_by_time, to_seconds
from minigcn.graph.types import BIPARTITE_TYPES
from minigcn.model.fitted import FittedModel
from minigcn.model.ranking import predict_pairs_as_of
from minigcn.randomness import use_seed
from minigcn.tables.splits import PARTS, parse_split_column
from minigcn.tasks.linking.bipartite import get_typed_targets

TEST_EDGE_FRACTION = 0.1
VAL, TEST = PARTS.index("val"), PARTS.index("test")


def fit_links(
    options: dict[str, Any], data: Dataset, args: Namespace, earlier: Any
) -> tuple[Any, Report]:
    """Score the model on test edges. Unless --split named those, then train it on them too.

    With an `earlier` estimator to continue from, those are edges that it has not trained on.
    """
    from minigcn.model.fitting import fit_model, refit_model
    from minigcn.model.warm_start import get_fit_record, refit_warm_model, resume_fit

    full_graph, parts = data.graph, _read_edge_split(data, args)
    if parts is None and (args.split == "random" or (earlier and not earlier.fitted_.task.history)):
        full_graph = full_graph.replace(edge_time=None)
    has_times, record = has_time_order(full_graph), None
    if earlier:
        record = get_fit_record(earlier.fitted_).match(hash_edges(full_graph, has_times))
    has_split_column, val_pairs, val_mask, notes = parts is not None, None, None, list[str]()
    if has_times:
        if parts is None and record:
            parts = TEST * find_latest_edges(full_graph, LATEST_FRACTION, record)
        elif parts is None:
            parts, notes = _split_edges_by_time(full_graph)
        elif record:
            is_later = record.find_later_edges(full_graph)
            warn_of_trained_rows(is_later[parts >= VAL], "validation and test edges")
            parts = np.where(is_later, parts, TRAIN)
        graph, test_edges = hold_out_edges(full_graph, parts == TEST, options["allow_repeats"])
        val_mask = parts[parts != TEST] == VAL if VAL in parts else None
    elif parts is None:
        with use_seed(options["random_state"]):
            graph, test_edges = hold_out_random_edges(
                full_graph, TEST_EDGE_FRACTION, record, is_test=True
            )
    else:
        val_edges, test_edges = (
            get_unique_edges(filter_edges(full_graph, parts == p)) for p in (VAL, TEST)
        )
        graph = remove_edges(full_graph, test_edges)
        val_pairs = positions(val_edges) if val_edges.size else None
        if record:
            test_edges = drop_trained_pairs(record, graph, test_edges, False)
    arguments = options, graph, val_pairs, full_graph, val_mask
    if earlier:
        fitted = resume_fit(earlier.fitted_, *arguments)
    else:
        fitted = fit_model(minigcn.LinkPredictor.task_class(), *arguments)
    report: Report = {"scores": {}, "notes": []}
    if test_edges.size:
        report = build_link_report(fitted, graph, test_edges, "test")
    refit = refit_warm_model if earlier else refit_model
    if val_pairs is not None:
        fitted = refit(fitted, graph)
    elif not has_split_column and graph.edge_index.size < full_graph.edge_index.size:
        fitted = refit(fitted, full_graph)
    return minigcn.LinkPredictor.from_fitted(fitted), report | {"notes": notes + report["notes"]}


def evaluate_pairs(model: Any, data: Dataset, args: Namespace) -> Report:
    pairs, _, other_names = _read_pairs(model, data, args, allows_later_edges=False)
    if other_names:
        raise ValueError(f"{args.pairs} must list real edges only. Remove its other columns.")
    has_known = remove_edges(data.graph, pairs).edge_index.size < data.graph.edge_index.size
    if has_known and not (model.fitted_.task.history or model.allow_repeats):
        raise ValueError(f"Some of {args.pairs} are in {args.edges} too. Hold them out of it.")
    report = build_link_report(model.fitted_, data.graph, pairs, "pairs")
    return report | {"notes": data.notes + report["notes"]}


def predict_links(model: Any, data: Dataset, args: Namespace) -> tuple[list[str], list[Any], Array]:
    """The header, the text columns and the numbers of the output."""
    if args.pairs:
        refuse_flags(args, "--pairs says what to score", "only", "candidates", "top")
        pairs, seconds, other_names = _read_pairs(model, data, args, allows_later_edges=True)
        if other_names:
            data.notes.append(f"Not used from {args.pairs}: {', '.join(other_names)}.")
        if seconds is None or not model.fitted_.task.history:
            probabilities = get_method(model, "predict_proba", args)(data.graph, pairs)
        else:
            refuse_flags(args, "pairs with times are scored on this machine", "scheduler")
            model.fitted_.preprocessor.validate(data.graph)
            probabilities = predict_pairs_as_of(
                model.fitted_, data.graph, np.asarray(pairs), seconds
            )
    else:
        queries = read_selected_rows(args.only, data, args)
        is_target = get_typed_targets(data.graph)
        is_reverse = queries is not None and is_target is not None and is_target[queries].all()
        side = BIPARTITE_TYPES[not is_reverse]
        candidates = read_selected_rows(args.candidates, data, args, side)
        selections = (None if rows is None else positions(rows) for rows in (queries, candidates))
        top_k = get_method(model, "recommend", args)(data.graph, args.top, *selections)
        pairs, probabilities = flatten_top_k(queries, *top_k)
        if not pairs.size:
            data.notes.append(
                "There is nothing to suggest: each candidate is already a neighbour, or is on a "
                "side or of a type that these nodes have no edges to."
            )
    ends = list(np.array(data.ids, object)[pairs])
    return ["source", "target", "probability"], ends, probabilities[:, None]


def flatten_top_k(queries: Array | None, top_nodes: Array, scores: Array) -> tuple[Array, Array]:
    """From a row of nodes for each of `queries`, to pairs and their scores."""
    rows = np.nonzero(is_valid := top_nodes >= 0)[0]
    sources = rows if queries is None else queries[rows]
    return np.array([sources, top_nodes[is_valid]]), scores[is_valid]


def build_link_report(model: FittedModel[Any], graph: Graph, pairs: Array, split: str) -> Report:
    from minigcn.evaluation.links import evaluate_links  # only link commands pay for it

    scores = evaluate_links(model, graph, positions(pairs))
    baselines = scores.pop("rule")
    ((name, rule_scores),) = baselines.items()
    is_better = any(scores[m] > rule_scores[m] + 0.005 for m in ("auc", "recall_at_20"))
    note = f"On those edges the model is no better than the simple rule: {name}."
    return {"scores": {split: scores}, "baselines": baselines, "notes": [note] * (not is_better)}


def _split_edges_by_time(graph: Graph) -> tuple[Array, list[str]]:
    """Each edge's index in PARTS, and a note with the boundaries."""
    assert graph.edge_time is not None
    parts = split_by_time(to_seconds(graph.edge_time))
    val_start, test_start = (format_time(graph.edge_time[parts == p].min()) for p in (VAL, TEST))
    return parts, [
        f"The edges are split by time: validation starts at {val_start}, and the test at "
        f"{test_start}. The saved model has then learned from all of them."
    ]


def _read_edge_split(data: Dataset, args: Namespace) -> Array | None:
    """Each edge's index in PARTS, if --split names a column of the edges."""
    if not (args.label or args.split):
        return None
    edges = read_edge_table(args.edges, data, args)
    for name in args.label or ():
        if edges.table.find_column(name) is not None:
            raise InputError(
                t"{Option('label')} names the column {name!r} of {edges.table.name}, but link "
                t"prediction reads every row as a real edge. Remove the rows that are not, and "
                t"leave out {Option('label')}."
            )
    if (index := edges.table.find_column(args.split)) is None:
        return None
    return parse_split_column(edges.get_column(index))


def _read_pairs(
    model: Any, data: Dataset, args: Namespace, allows_later_edges: bool
) -> tuple[Array, Array | None, list[str]]:
    """The node indices in --pairs, any times in seconds, and its other columns except a weight."""
    edges = read_edge_table(args.pairs, data, args)
    table = edges.table
    type_name = args.edge_type or model.signature_.schema.get_name("edge_type")
    if table.find_column(type_name) is not None:
        raise ValueError(
            f"{table.name} has the column {type_name!r}, but the model scores whether pairs have "
            "an edge of any type. Remove that column, or fit a model on the edges of one type."
        )
    names = [table.names[index] for index in edges.attribute_indices.values()] + edges.unused_names
    spec, seconds = model.signature_.schema.times.get("edge"), None
    if spec and (index := table.find_column(spec.name)) is not None:
        column, edge_times = edges.get_column(index), data.graph.edge_time
        times = spec.parse(column, args.date_order)
        if spec.clock_name:
            clock_index = table.require_column(spec.clock_name, "Add each pair's time of day.")
            times = spec.add_clock(times, lambda _: edges.get_column(clock_index))
            names.remove(table.names[clock_index])
        seconds = to_seconds(times, np.inf)
        end = -np.inf if edge_times is None else to_seconds(edge_times).max(initial=-np.inf)
        if not allows_later_edges and (is_earlier := seconds < end).any():
            problem = (
                f"{args.edges} has later edges, which would inflate the scores. Remove those, and "
                "evaluate a model that was fitted without them."
            )
            raise column.make_error(is_earlier, problem)
        names.remove(table.names[index])
    names = [name for name in names if name.casefold() not in ("weight", "weights")]
    return positions(edges.index), seconds, names
