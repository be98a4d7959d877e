"""Inference latency in onnxruntime, against PyG's export: python -m benchmarks.inference

Memory is the peak that opening and running the file add to the process. The edges are listed in
both directions and shuffled. cuda_prepare.py has the benchmark for CUDA.
"""

import os
import resource
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import minigcn
from benchmarks import harness
from benchmarks.workloads import WORKLOADS
from minigcn.onnx import runtime
from minigcn.onnx.input_feed import build_feed

DEFAULT_WORKLOADS = ["tiny", "tiny-sparse", "cora", "medium", "large"]
MEMORY_LIMIT = 20 << 30  # so that exhausting it raises an error instead of hanging the machine


def export_all(name, directory):
    import torch

    from benchmarks import peers

    workload = WORKLOADS[name]()
    graph = workload.graph()
    model = minigcn.NodeClassifier(
        model="gcn", hidden_dim=workload.hidden_dim, num_layers=workload.layers, max_epochs=2
    )
    model.fit(graph, workload.y, workload.train, workload.val)
    model.to_onnx(directory / "any.onnx")
    model.to_onnx(directory / "fixed.onnx", graph=graph)
    model.to_onnx(directory / "portable.onnx", portable=True)
    model.to_onnx(directory / "portable-fixed.onnx", graph=graph, portable=True)
    example = torch.rand(20, workload.x.shape[1]), torch.randint(20, (2, 50))
    warnings.simplefilter("ignore")
    torch.onnx.export(
        peers.build_pyg_gcn(workload, cached=False).eval(), example, directory / "pyg.onnx",
        opset_version=17, dynamic_axes={"x": {0: "nodes"}, "edge_index": {1: "edges"}},
        input_names=["x", "edge_index"], dynamo=False,
    )  # fmt: skip


def measure_inference(name, path):
    workload = WORKLOADS[name]()
    x = (
        workload.dense_x + np.float32(0) if path.stem == "pyg" else workload.x
    )  # + 0 makes it resident
    edges = np.ascontiguousarray(workload.get_symmetric_edges())
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    resource.setrlimit(resource.RLIMIT_AS, (min(MEMORY_LIMIT, physical),) * 2)
    harness.reset_peak_memory()
    initial_memory = harness.get_memory_mib("VmRSS")
    session = runtime.open_session(path.read_bytes())
    inputs = build_feed(session, x, edges, None, pairs=workload.pairs.copy(), batch=workload.batch)
    try:  # the first two runs allocate memory
        seconds = harness.measure_median_seconds(lambda: session.run(None, inputs), warm_up=2)
    except Exception as error:
        if "alloc" not in str(error).lower():
            raise
        return None
    memory = harness.get_memory_mib() - initial_memory
    if (expected := path.with_suffix(".npy")).exists():
        np.testing.assert_allclose(session.run(None, inputs)[0], np.load(expected), atol=1e-3)
    return seconds, memory


def format_cell(result, peer=None):
    if result is None:
        return "out of memory"
    ratio = f" (**{peer[0] / result[0]:.1f}x**)" if peer else ""
    return f"{harness.format_duration(result[0])}{ratio}, {result[1]:.0f} MiB"


def main(names):
    harness.describe_machine("onnx", "torch_geometric")
    harness.print_header(
        "workload", "PyG's export", "any graph", "fixed graph", "portable", "portable, fixed"
    )
    kinds = "pyg", "any", "fixed", "portable", "portable-fixed"
    for name in names:
        with tempfile.TemporaryDirectory() as directory:
            harness.run_isolated(export_all, name, Path(directory))
            paths = [Path(directory, f"{kind}.onnx") for kind in kinds]
            pyg, *results = (harness.run_isolated(measure_inference, name, path) for path in paths)
            harness.print_row(
                name, format_cell(pyg), *(format_cell(result, pyg) for result in results)
            )


if __name__ == "__main__":
    main(sys.argv[1:] or DEFAULT_WORKLOADS)
