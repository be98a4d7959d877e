"""Explaining the prediction for one node, or for one whole graph."""

import copy
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from minigcn.autograd import Tensor
from minigcn.explain import ablation, columns, gradients
from minigcn.explain.result import Explanation
from minigcn.graph import Graph
from minigcn.kernels import Array
from minigcn.model.fitted import NUMPY_BACKEND, FittedModel, check_finite
from minigcn.planning import load_rows
from minigcn.tasks.supervised import SupervisedTask

OutputFunction = Callable[[Graph, str], Array]  # the explained row of a named output, on any graph


def explain_node(
    model: FittedModel[SupervisedTask], graph: Graph, node: Any, output: Any
) -> Explanation:
    graph = _validate(model, graph)
    if isinstance(node, Integral) and not graph.node_ids and not 0 <= int(node) < graph.num_nodes:
        raise ValueError(f"Node {node} is not in the graph, of {graph.num_nodes} nodes.")
    if len(rows := graph.select(node, "node")) != 1:
        raise ValueError(f"explain takes one node, but got {len(rows)}.")
    if model.hops is not None:  # at least one, for the edges that make up its degree
        graph, rows, _ = model.extract_piece(graph, rows, max(model.hops, 1))

    def compute_output(changed: Graph, name: str) -> Array:
        return np.asarray(NUMPY_BACKEND.compute(model, changed, name, np.asarray(rows))[0])

    # A copy, since a backward pass writes gradients and other threads may be predicting.
    network = copy.deepcopy(model.network)
    return _explain(model, graph, compute_output, network, int(rows[0]), output)


def explain_graph(model: FittedModel[SupervisedTask], graph: Graph, output: Any) -> Explanation:
    graph = _validate(model, graph)
    network, batch = copy.deepcopy(model.network), np.zeros(graph.num_nodes, np.int64)

    def compute_output(changed: Graph, name: str) -> Array:
        return np.asarray(model.predict_graphs([changed], name, warns=False)[0])

    def forward(x: Tensor, graph: Graph) -> Any:
        logits = network.pool_graphs(network(x, graph), batch)[1]
        return logits * (1 - model.direct_path.fraction.data) if model.direct_path else logits

    return _explain(model, graph, compute_output, forward, None, output)


def _validate(model: FittedModel[SupervisedTask], graph: Graph) -> Graph:
    if model.network is None:
        raise ValueError("An ONNX file has no gradients to explain with. Load the .npz file.")
    if isinstance(graph, list | tuple):
        raise ValueError("explain takes one Graph, but got a list. Pass one of them.")
    return model.preprocessor.validate(graph)


def _explain(
    model: FittedModel[SupervisedTask],
    graph: Graph,
    compute_output: OutputFunction,
    forward: Any,
    node: int | None,
    output: Any,
) -> Explanation:
    """`forward(x, graph)` gives the uncalibrated logits, with a row for `node` or for the graph."""
    target, signature, preprocessor = model.task.target, model.signature, model.preprocessor
    outputs = check_finite(compute_output(graph, target.output_name)[None], target.output_name)
    prediction, value, gradient, evaluate = target.build_attribution_target(outputs[0], output)
    reference = evaluate(compute_output(graph, "logits").astype(np.float64))

    def compute_drop(changed: Graph) -> float:
        return float(reference - evaluate(compute_output(changed, "logits").astype(np.float64)))

    scaler, names = preprocessor.node_scaler, graph.node_ids or range(graph.num_nodes)
    x = scaler(load_rows(preprocessor.get_features(graph), slice(None)))
    transformed = preprocessor.transform_graph(graph)
    by_entry, by_column = gradients.compute_attributions(
        forward, x, transformed, node or 0, gradient
    )
    edges, estimates = gradients.sum_by_edge(by_entry, graph, node, signature.both_directions)
    scores = ablation.score_edges(compute_drop, graph, edges, estimates)
    ranked = [(names[edges[0, i]], names[edges[1, i]], score) for i, score in scores]
    result = Explanation(None if node is None else names[node], prediction, value, ranked, [])

    baseline = preprocessor.edge_scaler.get_baseline_values(signature.num_edge_features)
    ablated_graphs = columns.iterate_edge_ablations(signature, graph, baseline)
    features = [(name, compute_drop(changed)) for name, changed in ablated_graphs]
    if graph.x is not None:
        user_columns = columns.list_feature_columns(
            signature, signature.feature_names or graph.feature_names
        )
        baseline = scaler.get_baseline_values(graph.x.shape[1])
        if model.direct_path:
            model.direct_path.fill_baseline(baseline, scaler.skipped_counts[0])
        column_scores, attributions = ablation.score_columns(
            compute_drop, graph, node, user_columns, baseline, scaler.sum_by_input_column(by_column)
        )
        features, result = features + column_scores, replace(result, columns=attributions)
    if node is None:
        node_scores = ablation.score_nodes(compute_drop, graph, edges, estimates)
        result = replace(result, nodes=[(names[i], score) for i, score in node_scores])
    return replace(result, features=sorted((f for f in features if f[1]), key=lambda f: -f[1]))
