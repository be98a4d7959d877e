"""Every model and task beside PyG: python -m benchmarks.tasks [workload ...] [row ...]

The method is in docs/benchmarks.md.
"""

import sys
from functools import partial

import numpy as np

import minigcn
from benchmarks import harness
from benchmarks.training import build_manual_epoch
from benchmarks.workloads import WORKLOADS, generate_graph_batch
from minigcn.training.specs import MODEL_SPECS

MODELS_WITH_COUNTERPART = [
    name
    for name in MODEL_SPECS
    if name not in ("resmlp", "structure", "lightgcn", "resrgcn", "wordsage")
]
ROWS = [*MODELS_WITH_COUNTERPART, "multi-label", "regression", "links", "embeddings"]
EDGE_INDEX_ROWS = "graphs", "cheb", "mlp", "gine", "rgcn", "gat"  # PyG is not also timed with CSR
EPOCHS, BUDGET = {"gcnii": 15, "embeddings": 15, "graphs": 10}, 0.4


def select_rows(arguments):
    """The workloads and rows that the command line names, or all."""
    names = [argument for argument in arguments if argument in WORKLOADS] or ["cora", "fresh"]
    rows = [argument for argument in arguments if argument not in WORKLOADS] or [*ROWS, "graphs"]
    node_rows = [(name, row) for name in names for row in rows if row != "graphs"]
    return node_rows + [("many", "graphs")] * ("graphs" in rows)


def build_estimator(workload, row, epochs):
    """The model, what its `fit` takes after the graph, and its prediction for a graph."""
    options = {"max_epochs": epochs, "patience": None, "input_dropout": 0.0, "random_state": 0}
    if row == "links":
        model = minigcn.LinkPredictor(model="sgc", **options)
        return model, [], partial(model.predict_proba, pairs=workload.pairs)
    if row == "embeddings":
        model = minigcn.NodeEmbedder(**options)
        return model, [], model.transform
    one_hot = np.eye(workload.classes, dtype=np.float32)[workload.y]
    if row == "regression":
        model = minigcn.NodeRegressor(model="gcn", **options)
        return model, [one_hot[:, :1], workload.train, workload.val], model.predict
    estimator_class = minigcn.GraphClassifier if row == "graphs" else minigcn.NodeClassifier
    model = estimator_class(model=row if row in MODEL_SPECS else "gcn", **options)
    y = one_hot if row == "multi-label" else workload.y
    return model, [y, workload.train, workload.val], model.predict_proba


def make_input_builder(workload):
    """A function that gives the workload's graph, built anew, or its ready list of graphs."""
    if workload.batch is None:
        return workload.graph
    members = [member.graph() for member in generate_graph_batch()[0]]
    return lambda: members


def measure_minigcn(name, row):
    workload, epochs = WORKLOADS[name]().with_edge_attributes(row), EPOCHS.get(row, 50)
    (model, labels, predict), build_input = (
        build_estimator(workload, row, epochs),
        make_input_builder(workload),
    )
    graph = build_input()
    jobs = {"new": lambda: predict(build_input())}
    harness.reset_peak_memory()
    result = {
        "train": harness.measure_median_seconds(
            lambda: model.fit(build_input(), *labels), BUDGET, 1, 0
        )
        / epochs,
    }
    jobs["new"]()
    result["memory"] = harness.get_memory_mib()
    if row != "graphs":
        jobs["features"] = lambda: predict(graph.replace(x=workload.x))
    if row in MODEL_SPECS and not len(
        model.fitted_.preprocessor.node_scaler.skewed
    ):  # a bare network takes x as it is
        fitted = model.fitted_
        signature = fitted.preprocessor.network_signature
        network = fitted.task.build_model(MODEL_SPECS[row], fitted.settings, signature)
        result["layers"] = harness.measure_median_seconds(
            build_manual_epoch(workload, network), BUDGET
        )
    return result, jobs


def measure_pyg(edge_format, name, row):
    from benchmarks import counterparts

    workload = WORKLOADS[name]().with_edge_attributes(row)
    harness.reset_peak_memory()
    predict, training = counterparts.build_counterpart(row, workload.x.shape[1], workload.classes)
    train = harness.measure_median_seconds(training(workload, edge_format), BUDGET)
    if row == "graphs":
        items = counterparts.build_data_list()
        jobs = {"new": lambda: predict(*counterparts.collate(items))}
    else:
        extra_inputs = counterparts.get_index_inputs(row, workload).values()
        x, edges = counterparts.convert_inputs(workload, edge_format)

        def predict_new_graph():
            predict.clear_caches()
            new_edges = None if row == "mlp" else counterparts.convert_edges(workload, edge_format)
            predict(x, new_edges, *extra_inputs)

        def predict_new_features():
            predict.clear_caches("_cached_x")  # only what the old features led to
            predict(x, edges, *extra_inputs)

        jobs = {"new": predict_new_graph, "features": predict_new_features}
    jobs["new"]()
    return {"train": train, "layers": train, "memory": harness.get_memory_mib()}, jobs


def main(arguments):
    harness.describe_machine("torch", "torch_geometric")
    titles = "`fit`, an epoch", "layers", "predict, new graph", "new features"
    harness.print_header("graph", "model or task", *titles, "peak MiB: minigcn / PyG")
    for name, row in select_rows(arguments):
        edge_formats = ["edge_index"] + ["csr"] * (row not in EDGE_INDEX_ROWS)
        peers = [partial(measure_pyg, edge_format) for edge_format in edge_formats]
        a, *by_format = harness.measure_interleaved([measure_minigcn, *peers], name, row)
        b = {key: min(result[key] for result in by_format) for key in by_format[0]}
        cells = [
            f"{harness.format_duration(a[key])} (**{b[key] / a[key]:.1f}x**)" if key in a else ""
            for key in ("train", "layers", "new", "features")
        ]
        harness.print_row(name, row, *cells, f"{a['memory']:.0f} / {b['memory']:.0f}")


if __name__ == "__main__":
    main(sys.argv[1:])
