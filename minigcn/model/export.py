"""Writing a `FittedModel` as an ONNX file."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from minigcn.autograd import Tensor
from minigcn.errors import InputError, Option
from minigcn.graph import Graph
from minigcn.graph.signature import InputSignature
from minigcn.io.atomic import FilePath
from minigcn.model.fitted import FittedModel
from minigcn.model.known_labels import (
    check_takes_labels,
    correct_outputs,
    get_code_dtype,
    select_edges,
)
from minigcn.model.ranking import get_sides, get_type_filter
from minigcn.model.recommender import build_recommender_metadata
from minigcn.model.serialization import build_header
from minigcn.onnx.columns import build_column_metadata
from minigcn.onnx.export import Exporter
from minigcn.onnx.inputs import ExportOptions
from minigcn.onnx.known_labels import TracedCorrection
from minigcn.onnx.pairs import PairRules
from minigcn.onnx.runtime import hash_adjacency, hash_attributes
from minigcn.tasks.known_labels import KnownLabels


def export_model(
    model: FittedModel[Any],
    path: FilePath,
    graph: Graph | None,
    features: str | None,
    portable: bool,
    degrees: bool,
    known_labels: bool | None = None,
) -> None:
    header, takes_columns = build_header(model), features == "columns"
    if known_labels:
        check_takes_labels(model)
    elif known_labels is None and not portable:  # which has no If to skip the correction
        known_labels = bool(model.correction and model.correction.strength.any())
    scorer = getattr(model.task, "history", None)
    if scorer and takes_columns:
        raise InputError(
            t"A link model of edges with times takes pair_features, which the runtimes for raw "
            t"rows cannot compute. Leave out {Option('features', 'columns')}, and run the file "
            t"with minigcn.load or minigcn predict. For raw rows, fit with {Option('time', False)}."
        )
    if model.signature.schema.has_database and (takes_columns or graph is not None):
        option = Option("features", "columns") if takes_columns else Option("graph")
        raise InputError(
            t"The file takes each row's aggregates, which minigcn computes from the database when "
            t"it predicts. Leave out {option}."
        )
    signature = model.signature.with_feature_layout(None if takes_columns else features)
    header_signature, input_graph = signature, graph
    if graph is not None:
        if model.task.is_graph_level:
            option = Option("graph")
            raise InputError(t"A model of whole graphs has no built-in graph. Leave out {option}.")
        if degrees:
            option = Option("degrees", True)
            raise InputError(t"A built-in graph has its own degrees. Leave out {option}.")
        signature.check(graph)
        if graph.x is None:
            graph = signature.relabel_edges(graph)
        else:
            header_signature = signature.with_node_ids(graph)
    header |= header_signature.to_json()
    header |= {"fixed_graph": graph and hash_adjacency(graph), "portable": portable}
    if graph is not None:
        header["fixed_attributes"] = hash_attributes(graph, signature)
    if takes_columns:
        if not signature.encoding:
            option = Option("features", "columns")
            raise InputError(
                t"This model was fitted on arrays, so it has no columns to take. Fit it on a graph "
                t"from read_tables, or leave out {option}."
            )
        header |= build_column_metadata(signature, takes_graph=graph is None)
        header["label_names"] = model.task.get_class_names()
        header["node_ids"] = header["node_ids"] or []
    # Whether a link model has vectors depends on which network won, and its inputs must not.
    node_index = takes_columns and model.task.predicts_links and graph is None
    options = ExportOptions(takes_columns, degrees, node_index, portable)
    exporter = build_export(model, signature, options, graph)
    if known_labels:
        exporter.trace_correction = partial(_trace_correction, model)
    if model.task.predicts_links:
        exporter.pair_rules = rules = _build_pair_rules(model, input_graph)
        if scorer:
            weights = np.r_[np.float32(1), scorer.weights[1:]]  # the first feature is the bias
            exporter.pair_rules = replace(rules or PairRules(), feature_weights=weights)
        if input_graph is not None:
            header |= build_recommender_metadata(model, input_graph)
    exporter.write(path, header)


def build_export(
    model: FittedModel,
    signature: InputSignature,
    options: ExportOptions,
    graph: Graph | None = None,
) -> Exporter:
    """The export of `model` that takes the inputs of `signature`."""
    node_scaler, edge_scaler = model.preprocessor.node_scaler, model.preprocessor.edge_scaler
    scalers = {"x": node_scaler, "edge_attr": edge_scaler}
    names = tuple(name for name, scaler in scalers.items() if "offset" in scaler.arrays)
    if "x" in names and signature.sparse:
        option = Option("features", "dense")
        raise InputError(t"A feature needs float64 precision, which only {option} has.")
    options = replace(options, float64_inputs=names)
    return Exporter(
        model.forward,
        signature,
        partial(node_scaler.sample_features, signature.num_features or 0),
        graph and graph.replace(encoding=None),
        model.task.index_input,
        options,
        edge_scaler,
        partial(edge_scaler.sample_features, signature.num_edge_features),
        is_custom=callable(model.settings["model"]),
    )


def _trace_correction(
    model: FittedModel[Any], logits: Tensor, x: Tensor, graph: Graph
) -> TracedCorrection:
    """With random labels for about half of the nodes."""
    target, rng = model.task.target, np.random.default_rng(0)
    is_unknown = rng.random(logits.shape) < 0.5
    if target.KIND == "classes":
        codes = np.where(is_unknown[:, 0], -1, rng.integers(target.width, size=graph.num_nodes))
    else:
        outputs = rng.random(logits.shape) + logits.data * model.task.is_regression
        codes = np.where(is_unknown, np.nan, target.decode(outputs).reshape(logits.shape))
    codes = codes.astype(get_code_dtype(target))
    known, edges = KnownLabels.from_codes(codes, target.width), select_edges(model, graph)
    corrected = correct_outputs(model, logits, known, edges, x)
    return TracedCorrection(corrected, logits, *known, edges, codes, not model.task.is_regression)


def _build_pair_rules(model: FittedModel[Any], graph: Graph | None) -> PairRules | None:
    """What a link model's file needs to treat pairs as `predict_pairs` does."""
    task, signature, types = model.task, model.signature, model.task.link_types
    if not (task.is_bipartite or types):
        return None
    if graph is not None:

        def reorder(values: Any, default: int) -> Any:
            """A model without features numbers the built-in nodes as in training."""
            if values is None or graph.x is not None:
                return values
            table = np.full(signature.num_nodes or 0, default)
            table[signature.get_node_indices(graph)] = values
            return table

        codes, is_allowed = get_type_filter(model, graph) or (None, None)
        sides = reorder(get_sides(model, graph), 0)
        return PairRules(reorder(codes, -1), is_allowed, node_sides=sides)
    codes = np.array(types.node_codes) if types and types.node_codes else None
    if task.known_targets == []:  # the types are the sides, and only tables orient their edges
        return PairRules(codes, None, np.array([-1, 1]), has_edge_sides=bool(signature.encoding))
    rules = PairRules(codes, types and types.build_allowed_table())
    if task.is_bipartite:
        ids, known = signature.node_ids or range(signature.num_nodes or 0), set(task.known_targets)
        sides = np.array([str(node) in known for node in ids], np.int64)
        return replace(rules, has_edge_sides=True, node_sides=sides)
    return rules
