"""Mini-batches on large graphs with memory-mapped features: python -m benchmarks.scale [model ...]

20% of the nodes are for training. An epoch's time is half that of a `fit` of two, on a graph whose
matrices are built. Peak memory counts the pages of the mapped file too.
With the argument "uniform", the times and the memory are for random edges with no hubs.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import minigcn
from benchmarks import harness
from benchmarks.workloads import generate_workload

NODE_COUNTS = 200_000, 2_000_000
MODELS = "gcn", "sage", "gat", "appnp", "ressage", "rgcn"


def generate_dataset(node_count):
    return generate_workload(
        "",
        node_count,
        10 * node_count,
        100,
        10,
        train=0.2,
        val=0.02,
        signal=0.08,
        homophily=0.6,
        seed=5,
    )


def write_workload(directory, node_count, is_uniform):
    workload = generate_dataset(node_count)
    if is_uniform:
        workload.edges = np.random.default_rng(0).integers(node_count, size=workload.edges.shape)
    for name in ("x", "edges", "y", "train", "val"):
        np.save(directory / f"{name}.npy", getattr(workload, name))


def measure_epoch(directory, name):
    edges, y, train, val = (
        np.load(directory / f"{part}.npy") for part in ("edges", "y", "train", "val")
    )
    graph = minigcn.Graph(np.load(directory / "x.npy", mmap_mode="r"), edges)
    model = minigcn.NodeClassifier(model=name, batch_size=1024, max_epochs=1, random_state=0)
    model.fit(graph, y, np.flatnonzero(train)[:100], np.flatnonzero(val)[:100])
    epoch = (
        harness.measure_seconds(lambda: model.set_params(max_epochs=2).fit(graph, y, train, val))
        / 2
    )
    return epoch, harness.get_memory_mib()


def measure_accuracy(name, batch_size):
    workload = generate_dataset(20_000)
    graph, options = workload.graph(), {"max_epochs": 30} if batch_size else {"max_epochs": 150}
    model = minigcn.NodeClassifier(model=name, batch_size=batch_size, random_state=0, **options)
    return model.fit(graph, workload.y, workload.train, workload.val).score(
        graph, workload.y, workload.test
    )


def main(arguments):
    names = [argument for argument in arguments if argument != "uniform"] or MODELS
    harness.describe_machine()
    harness.print_header(
        "model",
        *(f"an epoch, {n:,} nodes" for n in NODE_COUNTS),
        "ratio",
        "peak MiB",
        "accuracy: batches / full",
    )
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        directories = Path(small), Path(large)
        for directory, node_count in zip(directories, NODE_COUNTS, strict=True):
            harness.run_isolated(write_workload, directory, node_count, "uniform" in arguments)
        for name in names:
            (small_seconds, _), (large_seconds, memory) = (
                harness.run_isolated(measure_epoch, f, name) for f in directories
            )
            scores = " / ".join(
                f"{100 * measure_accuracy(name, size):.1f}" for size in (1024, None)
            )
            times = map(harness.format_duration, (small_seconds, large_seconds))
            harness.print_row(
                name, *times, f"{large_seconds / small_seconds:.1f}", f"{memory:.0f}", scores
            )


if __name__ == "__main__":
    main(sys.argv[1:])
