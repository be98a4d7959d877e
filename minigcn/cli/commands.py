"""The commands that use a fitted model."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import minigcn
from minigcn.cli.cluster import get_method
from minigcn.cli.database import DATABASE_FLAGS, check_database_flags, find_row, list_row_keys
from minigcn.cli.edges import (
    evaluate_edges,
    explain_listed_pair,
    list_key_columns,
    read_history_and_pairs,
)
from minigcn.cli.flags import refuse_flags
from minigcn.cli.known_labels import (
    check_known_labels_flag,
    get_label_options,
    score_with_known_labels,
    select_known_labels,
)
from minigcn.cli.links import evaluate_pairs, flatten_top_k, predict_links
from minigcn.cli.report import Report
from minigcn.cli.scores import get_inputs, score_splits
from minigcn.cli.tables import TABLE_FLAGS, read_dataset, read_selected_rows
from minigcn.estimators.base import check_top_k
from minigcn.estimators.graphs import GraphEstimator
from minigcn.estimators.nodes import NodeEstimator
from minigcn.evaluation.held_out import restore_split
from minigcn.graph.dataset import Dataset
from minigcn.graph.node_selection import positions
from minigcn.io.table_output import write_table
from minigcn.io.vector_output import is_npy, write_vectors
from minigcn.kernels import Array
from minigcn.model.known_labels import check_takes_labels
from minigcn.tasks.linking.bipartite import get_typed_targets
from minigcn.tasks.targets import MulticlassTarget, MultilabelTarget


def run_predict(args: Namespace) -> Report:
    model = minigcn.load(args.model_file, args.device)
    label_options = check_known_labels_flag(model, args)
    if isinstance(model, minigcn.NodeEmbedder):
        raise ValueError("This model gives embeddings, not predictions. Use `minigcn embed`.")
    if isinstance(model, minigcn.LinkPredictor):
        data = read_model_dataset(model, args)
        return _write_rows(args, data, *predict_links(model, data, args))
    refuse_flags(args, "it is for a model that predicts links", "candidates", "top")
    target = model.target_
    predict = get_method(model, "predict" if model.is_regression else "predict_proba", args)
    if model.predicts_edge_labels:
        history, data = read_history_and_pairs(model, args)
        (header, texts), outputs = list_key_columns(model, data), predict(history, data.graph)
    else:
        refuse_flags(args, "it is for a model that predicts for pairs", "pairs")
        data = read_model_dataset(model, args, **label_options)
        if label_options:
            predict = partial(predict, known_labels=select_known_labels(model, data, label_options))
        ids, outputs = _predict_selected(predict, data, args)
        header, texts = list_row_keys(data, ids)
    if isinstance(target, MulticlassTarget):
        indices = target.predict_indices(outputs)
        header += ["label", "probability", *(f"probability_{c}" for c in target.classes.tolist())]
        texts.append(target.classes[indices].tolist())
        outputs = np.hstack([np.take_along_axis(outputs, indices[:, None], axis=1), outputs])
    elif isinstance(target, MultilabelTarget):
        header += ["labels", *(names := target.classes.astype(str))]
        texts.append([";".join(names[row]) for row in target.decode(outputs) == 1])
    else:
        label_names = model.signature_.schema.label_names or range(target.width)
        header += ["prediction"] if target.width == 1 else map(str, label_names)
        outputs = outputs.reshape(-1, target.width)
    return _write_rows(args, data, header, texts, outputs)


def run_embed(args: Namespace) -> Report:
    model = minigcn.load(args.model_file, args.device)
    if not isinstance(model, minigcn.LinkPredictor):
        refuse_flags(args, "it is for a model that predicts links", "index")
    if model.predicts_edge_labels:
        history, data = read_history_and_pairs(model, args)
        header, text_columns = list_key_columns(model, data)
        vectors = model.transform(history, data.graph)
    else:
        data = read_model_dataset(model, args)
        rows = read_selected_rows(args.only, data, args)
        embed = partial(_stack_index_vectors, model) if args.index else model.transform
        ids, vectors = _predict_selected(embed, data, args, sources_only=False)
        header, text_columns = _append_side_column(data, rows, *list_row_keys(data, ids))
    if is_npy(args.output):
        paths = write_vectors(args.output, header, text_columns, vectors)
        return {"notes": data.notes, "rows": vectors.shape[-2], "wrote": paths}
    names = ["query", "item"] if args.index else ["dim"]
    header += [f"{name}_{i}" for name in names for i in range(vectors.shape[-1])]
    vectors = np.hstack(list(vectors)) if args.index else vectors
    return _write_rows(args, data, header, text_columns, vectors)


def _stack_index_vectors(model: Any, graph: Any, nodes: Any = slice(None)) -> Array:
    return np.stack([vectors[nodes] for vectors in model.get_index_vectors(graph)])


def run_similar(args: Namespace) -> Report:
    model = minigcn.load(args.model_file, args.device)
    data = read_model_dataset(model, args)
    queries = read_selected_rows(args.only, data, args)
    nodes = None if queries is None else positions(queries)
    pairs, cosines = flatten_top_k(queries, *model.similar(data.graph, args.top, nodes))
    ids = list(np.array(data.ids, object)[pairs])
    header, text_columns = _append_side_column(data, pairs[0], ["id", "similar"], ids)
    return _write_rows(args, data, [*header, "cosine"], text_columns, cosines[:, None])


def run_evaluate(args: Namespace) -> Report:
    model = minigcn.load(args.model_file, args.device)
    if isinstance(model, minigcn.NodeEmbedder):
        raise ValueError("This model has learned no labels, so there is nothing to score.")
    if args.known_labels:
        check_takes_labels(model.fitted_)
    if isinstance(model, minigcn.LinkPredictor):
        refuse_flags(args, "a link model has no labels", "label", "split", "missing")
        if not args.pairs:
            raise ValueError("Name real edges that --edges lacks with --pairs.")
        return evaluate_pairs(model, read_model_dataset(model, args), args)
    if model.predicts_edge_labels:
        return evaluate_edges(model, args)
    refuse_flags(args, "it is for a model that predicts for pairs", "pairs")
    table = args.graphs if isinstance(model, GraphEstimator) else args.nodes or args.rows
    data = read_model_dataset(model, args, **(options := get_label_options(model, table, args)))
    restored = None if options["split"] else restore_split(model.fitted_, data)
    scores = score_splits(model, restored or data)
    if "labelled" in scores and not restored:
        data.notes.append(
            "There is no split, and this model file does not list its training rows, so any of "
            "them count too. Pass --split, or only new rows."
        )
    report: Report = {"notes": data.notes, "scores": scores, "details": list(scores)[-1]}
    if args.known_labels:
        if "test" not in scores:
            raise ValueError(
                "--known-labels scores the test rows from the labels of the others, and no row is "
                "a test row. Mark some in a column, and name it with --split."
            )
        report["with_known_labels"] = score_with_known_labels(model, restored or data, scores)
    return report


def run_explain(args: Namespace) -> Report:
    check_top_k(args.top)
    if args.plot:
        minigcn.plot.check_format(args.plot)
    model = minigcn.load(args.model_file)
    if isinstance(model, minigcn.NodeEmbedder):
        raise ValueError("Only a classifier, a regressor or a link model can be explained.")
    subject = "graph" if isinstance(model, GraphEstimator) else "node"
    subject = subject if isinstance(model, NodeEstimator | GraphEstimator) else "pair"
    if getattr(args, subject) is None:
        raise ValueError(f"This model predicts for {subject}s. Name one with --{subject}.")
    if model.predicts_edge_labels:
        explanation, data = explain_listed_pair(model, args)
    else:
        refuse_flags(args, "it is for labels on edges", "pairs")
        explanation = _explain_subject(model, data := read_model_dataset(model, args), args)
    if args.plot:
        minigcn.plot.save(minigcn.plot.explanation(explanation, args.top), args.plot)
    if not args.json:
        paths = [args.plot] if args.plot else []
        return {"notes": data.notes, "text": explanation.summary(args.top), "wrote": paths}
    report = vars(explanation) | {"columns": [column._asdict() for column in explanation.columns]}
    top = {key: report[key][: args.top] for key in ("edges", "features", "nodes", "columns")}
    return report | top | {"notes": data.notes}


def _explain_subject(model: Any, data: Dataset, args: Namespace) -> Any:
    if isinstance(model, minigcn.LinkPredictor):
        return model.explain(data.graph, [name.strip() for name in args.pair])
    if isinstance(model, NodeEstimator):
        return model.explain(data.graph, find_row(data, args.node.strip()))
    if data.graphs and data.ids and args.graph.strip() in data.ids:
        return model.explain(data.graphs[data.ids.index(args.graph.strip())])
    raise ValueError(f"Graph {args.graph!r} is not in the tables. Check its spelling.")


def run_export(args: Namespace) -> Report:
    model = minigcn.load(args.model_file)
    graph = read_model_dataset(model, args).graph if args.edges or args.nodes else None
    refuse_flags(args, "an exported file holds no database", *DATABASE_FLAGS)
    if graph is None:
        refuse_flags(args, "only --edges builds a graph in", *TABLE_FLAGS)
    model.to_onnx(args.output, graph, args.input, args.portable, args.degrees, args.known_labels)
    text = "Checked against NumPy in onnxruntime."
    if getattr(model.fitted_.task, "history", None):
        text += " The file takes pair_features, which minigcn predict and minigcn.load compute."
    if model.signature_.schema.has_database:
        text += " The file takes aggregates, which minigcn predict and read_database compute."
    return {"text": text, "wrote": [args.output]}


def read_model_dataset(model: Any, args: Namespace, **options: Any) -> Dataset:
    if check_database_flags(args, model, TABLE_FLAGS):
        return read_dataset(args, like=model, **options)
    is_for_molecules = model.signature_.schema.get_name("smiles")
    if not (args.edges or is_for_molecules) and not model.backend_.fixed_graph:
        raise ValueError("This model needs the graph's edges. Pass them with --edges.")
    if not isinstance(model, GraphEstimator) and (args.graphs or args.graph_column):
        raise ValueError("This model predicts for nodes. Leave out --graphs and --graph-column.")
    if isinstance(model, GraphEstimator) and not model.signature_.encoding:
        options["graph_column"] = args.graph_column or "graph"
    return read_dataset(args, like=model, **options)


def _predict_selected(
    predict: Callable[..., Array], data: Dataset, args: Namespace, sources_only: bool = True
) -> tuple[list[str], Array]:
    """The selected ids, and their outputs. A two-sided table labels its sources."""
    rows, ids = read_selected_rows(args.only, data, args), data.ids or []
    if rows is None and sources_only and (is_target := get_typed_targets(data.graph)) is not None:
        rows = np.flatnonzero(~is_target)
    if rows is None:
        return ids, predict(get_inputs(data))
    inputs = [[data.graphs[i] for i in rows]] if data.graphs else [data.graph, positions(rows)]
    return [ids[row] for row in rows], predict(*inputs)


def _append_side_column(
    data: Dataset, rows: Array | None, header: list[str], text_columns: list[Any]
) -> tuple[list[str], list[Any]]:
    """The two sides' ids may be equal, so a column distinguishes them."""
    if get_typed_targets(data.graph) is None or (sides := data.graph.node_type) is None:
        return header, text_columns
    return [*header, "side"], [*text_columns, sides if rows is None else sides[rows]]


def _write_rows(
    args: Namespace, data: Dataset, header: list[str], text_columns: list[Any], numbers: Array
) -> Report:
    write_table(args.output, header, text_columns, numbers)
    return {"notes": data.notes, "rows": len(numbers), "wrote": [args.output]}
