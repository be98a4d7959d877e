"""Explaining the prediction for one pair, by ablating its columns, aggregates and earlier edges."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from minigcn.explain.columns import FeatureColumn, list_edge_columns, list_feature_columns
from minigcn.explain.result import ColumnAttribution, Explanation
from minigcn.graph import Graph
from minigcn.history.columns import list_feature_names, to_dense
from minigcn.history.durations import format_age
from minigcn.history.encoder import PairEncoder, PairInputs
from minigcn.history.events import Events, History
from minigcn.history.feature_blocks import Feature
from minigcn.history.features import ENDS
from minigcn.kernels import Array
from minigcn.model.fitted import FittedModel, check_finite
from minigcn.tasks.edge import EdgeTask

MAX_EDGE_COUNT = 10  # of each end's latest edges, which are ablated


def explain_pair(
    model: FittedModel[EdgeTask], graph: Graph, pair: Graph, output: Any
) -> Explanation:
    if model.network is None:
        raise ValueError("An ONNX file has no feature means to explain with. Load the .npz file.")
    if (count := pair.edge_index.shape[1]) != 1:
        raise ValueError(f"explain takes one pair, but got {count}.")
    encoder, target = model.task.encoder, model.task.target
    inputs = _restrict_history(encoder, model.task.prepare_inputs(graph, pair))
    features, matrix = encoder.compute_features(inputs)
    row, selected = to_dense(matrix)[0], np.array(encoder.selected)

    def compute_output(rows: list[Array], name: str) -> Array:
        outputs = model.backend.compute(model, Graph(np.array(rows)[:, selected]), name, None)
        return check_finite(outputs, name)

    outputs = compute_output([row], target.output_name)[0]
    prediction, value, _, evaluate = target.build_attribution_target(outputs, output)

    def compute_scores(rows: list[Array]) -> list[float]:
        reference, *others = map(
            evaluate, compute_output([row, *rows], "logits").astype(np.float64)
        )
        return [float(reference - other) for other in others]

    baseline = row.copy()
    baseline[selected] = model.preprocessor.node_scaler.get_baseline_values(len(selected))
    columns = [c for c in _list_columns(encoder, features, row) if (row != baseline)[c[1]].any()]
    ablated = [np.r_[row[: s.start], baseline[s], row[s.stop :]] for _, s, _ in columns]
    attributions = [
        ColumnAttribution(name, cell, score, None)
        for (name, _, cell), score in zip(columns, compute_scores(ablated), strict=True)
    ]
    attributions = sorted((a for a in attributions if a.own), key=lambda a: -a.own)

    edges, ids = _find_latest_edges(inputs), inputs.node_ids
    ablated = [to_dense(encoder.compute_features(_remove_edge(inputs, e))[1])[0] for e in edges]
    scores = zip(edges, compute_scores(ablated), strict=True)
    ranked = sorted(((ids[a], ids[b], s) for (a, b), s in scores if s), key=lambda edge: -edge[2])
    ends = tuple((pair.node_ids or range(pair.num_nodes))[n] for n in pair.edge_index[:, 0])
    named_scores = [(item.name, item.own) for item in attributions]
    return Explanation(None, prediction, value, ranked, named_scores, attributions, pair=ends)


def _restrict_history(encoder: PairEncoder, inputs: PairInputs) -> PairInputs:
    """Keep the events within two hops that the pair can see. Removing one then changes no fold."""
    history, time = inputs.history, inputs.times[0]
    if not encoder.aggregator.time_type:
        ((_, history),) = history.split_folds(inputs.ends)
    incident = history.select_incident(inputs.ends, time)
    history = history.select_incident(np.hstack([incident.edges.ends, incident.labels.ends]), time)
    return inputs._replace(history=history._replace(label_folds=None))


def _find_latest_edges(inputs: PairInputs) -> list[tuple[int, int]]:
    all_events = inputs.history.edges, inputs.history.labels
    ends, times = (np.hstack(arrays) for arrays in list(zip(*all_events, strict=True))[:2])
    ends, edges = ends[:, np.argsort(times, kind="stable")[::-1]], []
    for node in inputs.ends[:, 0]:
        incident = ends[:, (ends == node).any(axis=0)].T.tolist()
        edges += list(dict.fromkeys(map(tuple, incident)))[:MAX_EDGE_COUNT]
    return list(dict.fromkeys(edges))


def _remove_edge(inputs: PairInputs, edge: tuple[int, int]) -> PairInputs:
    def filter_events(events: Events) -> Events:
        return events.take((events.ends[0] != edge[0]) | (events.ends[1] != edge[1]))

    old = inputs.history
    edges, labels = map(filter_events, (old.edges, old.labels))
    history = History.from_events(old.node_count, old.node_values, edges, labels, False)
    return inputs._replace(history=history)


def _list_columns(
    encoder: PairEncoder, features: list[Feature], row: Array
) -> Iterator[tuple[str, slice, Any]]:
    """Yield the name, the slice of `row` and the value of each table column and each aggregate."""
    signature, start = encoder.signature, 0
    edge_names, node_names = map(tuple, list_feature_names(signature))
    edge_columns = list_edge_columns(signature, edge_names)
    node_columns = list_feature_columns(signature, node_names, len(node_names))
    sections: list[tuple[str, list[FeatureColumn], int]] = [("", edge_columns, len(edge_names))]
    sections += [(f"{end}'s ", node_columns, len(node_names)) for end in ENDS]
    for prefix, columns, width in sections:
        for column in columns:
            span = slice(start + column.features.start, start + column.features.stop)
            yield prefix + column.name, span, column.decode_value(row[start:])
        start += width
    for name, period in encoder.periods.items():
        phase = np.arctan2(*row[start : start + 2].astype(float)) / (2 * np.pi) % 1
        moment = np.datetime64(round(phase * period / 60), "m").item()
        text = moment.strftime("%H:%M UTC" if name == "time of day" else "%A")
        yield name, slice(start, start := start + 2), text
    for index, feature in enumerate(features, start):
        value: Any = float(f"{feature.decode(row[index]):.4g}")
        if feature.name.startswith("time since"):
            value = format_age(value, encoder.aggregator.time_type == "dates")
        yield feature.name, slice(index, index + 1), value
