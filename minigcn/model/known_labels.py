"""Fitting a node model's `LabelCorrection`, and predicting with known labels."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from minigcn.autograd import Tensor, no_grad
from minigcn.columns.placeholders import mask_placeholders
from minigcn.errors import InputError, Message, Option, OptionName
from minigcn.graph import Graph
from minigcn.graph.warning import warn
from minigcn.kernels import Array, limit_threads
from minigcn.model.fitted import FittedModel, check_finite
from minigcn.planning import load_rows
from minigcn.preprocessing.preprocessor import describe_node
from minigcn.tasks import known_labels, labels, periods, row_selection
from minigcn.tasks.known_labels import KnownLabels, LabelCorrection, Validation
from minigcn.tasks.supervised import LabelSplit
from minigcn.tasks.targets import MulticlassTarget, RegressionTarget, Target

OPTION = OptionName("known_labels")


def calibrate_model(model: FittedModel[Any], split: Any) -> tuple[FittedModel, list[str]]:
    """Return `model` with its task calibrated and any `correction` fitted, and notes."""
    calibrate = partial(model.task.calibrate, split, model.preprocessor, model.network)
    if not model.task.has_correction:
        task, notes = calibrate(model.compute_logits)
        return replace(model, task=task), notes
    get_logits = cache(partial(model.backend.compute, model, split.inputs, "logits", None))
    task, notes = calibrate(lambda _, rows: get_logits()[rows])
    correction = LabelCorrection.build_identity(task.target.width)
    if len(split.labels.val) and split.graph.edge_index.size:
        with no_grad():
            correction = _fit_correction(model, task.target, split, Tensor(get_logits()))
    return replace(model, task=task, correction=correction), notes


def _fit_correction(
    model: FittedModel[Any], target: Target, split: LabelSplit, logits: Tensor
) -> LabelCorrection:
    """`model` and its `logits` are not calibrated, and `target` is."""
    (train, val, codes, weights), signature, x = split.labels, model.signature, None
    if isinstance(target, RegressionTarget):
        codes = model.task.target.decode_codes(codes)
        if signature.num_features and signature.input_width <= known_labels.MAX_DISTANCE_WIDTH:
            x = model.preprocessor.node_scaler(_load_features(model, split.inputs))
    nodes = np.concatenate([train, val])
    codes = scatter_codes(codes[nodes].astype(get_code_dtype(target)), nodes, len(codes))
    assert split.example_hashes
    folds = split.example_hashes["val"] % known_labels.FOLD_COUNT  # which ignores the row order
    return known_labels.fit_correction(
        target,
        target.compute_outputs(logits)["logits"],
        KnownLabels.from_codes(codes, target.width),
        select_edges(model, split.graph),
        x,
        Validation(val, folds, weights[val]),
        keeps_total=split.options.get("estimate") != "typical",
    )


def predict_with_labels(
    model: FittedModel[Any], graph: Any, output: str, y: Any, nodes: Any = None
) -> Array:
    """`model.predict`, with the known labels `y` unless that is None."""
    if y is None:
        return model.predict(graph, output, nodes)
    check_takes_labels(model)
    graph = model.preprocessor.validate(graph)
    rows = slice(None) if nodes is None else graph.select(nodes)
    outputs = predict_with_codes(model, graph, output, encode_labels(model, graph, y))
    return np.asarray(outputs[rows])


def predict_with_codes(model: FittedModel[Any], graph: Graph, output: str, codes: Array) -> Array:
    """For all nodes of a validated `graph`. `codes` is from `encode_labels`."""
    if not (model.correction and model.correction.strength.any()):
        return model.predict_rows(graph, output)
    if model.network is None:  # the ONNX file holds the feature scaling, and the correction
        return model.predict_rows(graph, output, known_labels=codes)
    logits = Tensor(model.predict_rows(graph, "logits"))
    with no_grad(), limit_threads(model.options["n_jobs"]):
        known, x = KnownLabels.from_codes(codes, logits.shape[1]), _load_features(model, graph)
        edges = select_edges(model, model.preprocessor.transform_graph(graph))
        return check_finite(correct_outputs(model, logits, known, edges, x)[output].data, output)


def correct_outputs(
    model: FittedModel[Any], logits: Tensor, known: KnownLabels, edges: Graph, x: Tensor
) -> dict[str, Tensor]:
    """The outputs that follow from `logits`. `edges` is from `select_edges`. `x` is unscaled."""
    correction, target = model.correction, model.task.target
    assert correction
    scaled = model.preprocessor.node_scaler(x) if correction.bandwidth else None
    logits = correction.correct_logits(target, logits, known, edges, scaled)
    return known_labels.compute_outputs(target, logits)


def check_is_node_model(model: FittedModel[Any]) -> None:
    if not model.task.has_correction:
        raise InputError(t"{OPTION} is for a model that labels the nodes of a graph. Leave it out.")


def check_takes_labels(model: FittedModel[Any]) -> None:
    check_is_node_model(model)
    if model.correction is None:
        raise InputError(
            t"This model was saved by an earlier version, so it has no strength for {OPTION}. "
            t"Fit it again, or continue its fit with {OptionName('warm_start')}."
        )
    if not model.correction.strength.any():
        note = t"{OPTION} has no effect: in this model's fit, known labels did not measurably "
        warn([Message(note + t"improve the validation predictions, so their strength is 0.")])
    elif not getattr(model.backend, "takes_known_labels", True):
        raise InputError(
            t"This file has no input for {OPTION}. Export the model again with "
            t"{Option('known_labels', True)}, or use its .npz file."
        )


def encode_labels(model: FittedModel[Any], graph: Graph, y: Any) -> Array:
    """Validate the known labels `y`, and return them as an exported file takes them."""
    if graph.outside is not None:
        raise InputError(t"{OPTION} needs the whole graph, and this is a piece. Pass the graph.")
    y = row_selection.align_values(model.task.order_label_columns(y), graph, "known_labels")
    y, target = labels.to_label_array(y, graph.num_nodes, "known_labels"), model.task.target
    rows, is_multiclass = np.flatnonzero(labels.has_label(y)), isinstance(target, MulticlassTarget)
    if not len(rows):  # as for an empty dict, which has no columns
        shape = (0,) if is_multiclass else (0, target.width)
        return scatter_codes(np.empty(shape, get_code_dtype(target)), rows, len(y))
    if model.signature.time_filter:
        periods.get_example_times(graph, None, rows, partial(describe_node, graph))
    values = y if is_multiclass else labels.parse_floats(y)
    if values is None:
        row = next((row for row in rows if labels.parse_floats(y[[row]]) is None), rows[0])
        raise _build_label_error(graph, y, row, "numeric, or is ambiguous as text")
    if values.size != len(y) * (width := 1 if is_multiclass else target.width):
        expected = "one class" if is_multiclass else f"{target.width} number(s)"
        raise InputError(t"{OPTION} must hold {expected} for each node, or None or NaN.")
    codes: Array
    if isinstance(target, MulticlassTarget):
        codes = np.full(len(y), -1)
        expected = f"a class of the model, such as {target.classes[:1].tolist()[0]!r}"
        codes[rows] = target.encode(y[rows])
        is_invalid = codes[rows] < 0
    elif isinstance(target, RegressionTarget):
        codes, expected = mask_placeholders(values.reshape(-1, width)), "a finite number"
        is_invalid = (np.abs(codes[rows]) > np.finfo(get_code_dtype(target)).max).any(axis=1)
    else:
        codes, expected = values.reshape(-1, width), "0 or 1 in each column"
        is_invalid = (np.abs(codes[rows] - (codes[rows] > 0)) > 0).any(axis=1)
    if is_invalid.any():
        raise _build_label_error(graph, y, rows[is_invalid.argmax()], expected)
    return np.asarray(codes.astype(get_code_dtype(target)))


def _build_label_error(graph: Graph, y: Array, row: Any, expected: str) -> InputError:
    return InputError(
        t"{OPTION}: {describe_node(graph, int(row))} has {y[[row]].tolist()[0]!r}, which is not "
        t"{expected}. Correct it, or leave it blank."
    )


def scatter_codes(codes: Array, nodes: Array, node_count: int) -> Array:
    """Return the codes of `node_count` nodes, of which only `nodes` have those `codes`."""
    result = np.full((node_count, *codes.shape[1:]), -1 if codes.ndim == 1 else np.nan)
    result[nodes] = codes
    return result.astype(codes.dtype)


def get_code_dtype(target: Target) -> Any:
    if isinstance(target, MulticlassTarget):
        return np.int64
    is_large = isinstance(target, RegressionTarget) and target.large_offset.any()
    return np.float64 if is_large else np.float32


def select_edges(model: FittedModel, graph: Graph) -> Graph:
    """Return the edges of a transformed `graph` that carry labels."""
    return known_labels.keep_earlier_senders(graph) if model.signature.time_filter else graph


def _load_features(model: FittedModel, graph: Graph) -> Tensor:
    return load_rows(model.preprocessor.get_features(graph), slice(None))
