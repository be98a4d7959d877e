"""Step 1 of the CUDA benchmark, which needs no GPU:

    python -m benchmarks.cuda_prepare DIRECTORY [workload ...] [model ...]

For each workload and model it writes our portable files, PyG's export, their inputs and their
expected outputs. Step 2 is cuda_measure.py.
"""

import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array, issparse

import minigcn
from benchmarks import harness
from benchmarks.workloads import WORKLOADS

DEFAULT_WORKLOADS = ["cora", "fresh", "large", "million"]
TRAINING_LABEL_COUNT = 200  # the weights do not affect the time, so training is brief
EXPECTED_ROW_COUNT = 20_000  # of each output, evenly spaced


def save_expected(path, logits):
    rows = np.arange(0, len(logits), max(1, len(logits) // EXPECTED_ROW_COUNT))
    np.savez(path, rows=rows, logits=logits[rows])


def save_inputs(workload_name, directory):
    """One .npy file for each ONNX input. The edges are listed both ways and shuffled."""
    workload = WORKLOADS[workload_name]()
    inputs = {"x": workload.dense_x, "edge_index": workload.get_symmetric_edges().astype(np.int64)}
    if issparse(workload.x):
        x = csr_array(workload.x)
        inputs |= {"x_indptr": x.indptr.astype(np.int64), "x_indices": x.indices.astype(np.int64)}
        inputs["x_values"] = x.data
    for name, array in inputs.items():
        np.save(directory / f"{name}.npy", np.ascontiguousarray(array))


def export_minigcn(workload_name, model_name, directory):
    """Files that take dense features, as PyG's does, and also sparse ones if those are given."""
    workload = WORKLOADS[workload_name]()
    graph = workload.graph()
    sizes = {"hidden_dim": workload.hidden_dim} if model_name == "gcn" else {}
    model = minigcn.NodeClassifier(model=model_name, max_epochs=2, random_state=0, **sizes)
    train, val = (
        np.flatnonzero(mask)[:TRAINING_LABEL_COUNT] for mask in (workload.train, workload.val)
    )
    model.fit(graph, workload.y, train, val)
    logits = model.fitted_.predict(graph, "logits")
    for features in ["dense", "sparse"] if issparse(workload.x) else ["dense"]:
        for kind, fixed_graph in ("fixed", graph), ("any", None):
            path = directory / f"{kind}-{features}.onnx"
            model.to_onnx(path, fixed_graph, features, portable=True)
            save_expected(path.with_suffix(".npz"), logits)


def export_pyg(workload_name, model_name, directory):
    import torch

    from benchmarks import counterparts, peers

    workload = replace(WORKLOADS[workload_name](), layers=2)
    feature_count = workload.x.shape[1]
    network = (
        peers.build_pyg_gcn(workload, cached=False)
        if model_name == "gcn"
        else counterparts.build_network(model_name, feature_count, workload.classes)
    )
    model = counterparts.Predictor(network, network).eval()
    warnings.simplefilter("ignore")
    torch.onnx.export(
        model, (torch.rand(20, feature_count), torch.randint(20, (2, 50))), directory / "pyg.onnx",
        input_names=["x", "edge_index"], output_names=["logits"], opset_version=17,
        dynamic_axes={"x": {0: "nodes"}, "edge_index": {1: "edges"}}, dynamo=False,
    )  # fmt: skip
    model.clear_caches()
    logits = model(torch.from_numpy(workload.dense_x), peers.to_pyg_edges(workload, "edge_index"))
    save_expected(directory / "pyg.npz", logits.numpy())


def main(output_directory, *names):
    for workload_name in [name for name in names if name in WORKLOADS] or DEFAULT_WORKLOADS:
        for model_name in [name for name in names if name not in WORKLOADS] or ["gcn"]:
            directory = Path(output_directory, workload_name, model_name)
            directory.mkdir(parents=True, exist_ok=True)
            for export in export_minigcn, export_pyg:
                harness.run_isolated(export, workload_name, model_name, directory)
        save_inputs(workload_name, directory.parent)


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
