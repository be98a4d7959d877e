"""`minigcn check-gpu`."""

import statistics
import timeit
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import minigcn
from minigcn.cli.report import Report
from minigcn.io.text import format_table

SIZES = 3_000, 100_000  # nodes
MODELS = "gcn", "ressage", "gat", "rgcn"
TOLERANCE = 1e-4


def run_check_gpu(args: Namespace) -> Report:
    """Compare several networks on generated graphs, on CUDA and in NumPy on the CPU."""
    rows = []
    with TemporaryDirectory() as directory:
        for name in MODELS:
            small = _generate_graph(300)
            model = minigcn.NodeClassifier(model=name, max_epochs=10, random_state=0)
            model.fit(small, small.x[:, 0] > 0).save(path := Path(directory, "m.npz"))
            on_gpu, on_cpu = minigcn.load(path, "cuda"), minigcn.load(path)
            for graph in map(_generate_graph, SIZES):
                difference = np.abs(on_gpu.predict_proba(graph) - model.predict_proba(graph)).max()
                row = {"model": name, "nodes": graph.num_nodes, "difference": float(difference)}
                row["cuda_ms"] = _measure_milliseconds(on_gpu, graph)
                rows.append(row | {"cpu_ms": _measure_milliseconds(on_cpu, graph)})
    if not (max_difference := np.max([row["difference"] for row in rows])) <= TOLERANCE:
        raise RuntimeError(f"CUDA and NumPy differ by {max_difference:.1e}. Please report this.")
    return {
        "checks": rows,
        "text": f"{format_table(rows)}\n\nCUDA and NumPy agree to {max_difference:.1e}.",
    }


def _generate_graph(count: int) -> minigcn.Graph:
    rng = np.random.default_rng(count)
    edges = (count * rng.random((2, 5 * count)) ** [[2], [1]]).astype(np.int64)
    return minigcn.Graph(rng.normal(size=(count, 32)), edges, edge_type=edges.sum(axis=0) % 3)


def _measure_milliseconds(model: Any, graph: minigcn.Graph) -> float:
    times = timeit.repeat(lambda: model.predict_proba(graph), repeat=3, number=1)
    return 1000 * statistics.median(times)
