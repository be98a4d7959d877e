"""Start-up, one node's latency, and the time of `model="auto"`: python -m benchmarks.serving"""

import statistics
import tempfile
from pathlib import Path

import numpy as np
from scipy.sparse import save_npz

import minigcn
from benchmarks import harness
from benchmarks.workloads import WORKLOADS

FIRST_PREDICTION = {
    "minigcn": """
import minigcn, numpy, scipy.sparse
graph = minigcn.Graph(scipy.sparse.load_npz('x.npz'), numpy.load('edges.npy'))
minigcn.load('model.npz').predict(graph)""",
    "PyG": """
import numpy, torch
from torch_geometric.nn import GCN
model = GCN(1433, 64, 2, 7).eval()
model.load_state_dict(torch.load('model.pt'))
torch.set_grad_enabled(False)
model(*(torch.from_numpy(numpy.load(name)) for name in ('x.npy', 'edges.npy'))).argmax(1)""",
}


def save_models(directory):
    import torch
    from torch_geometric.nn import GCN

    workload = WORKLOADS["cora"]()
    minigcn.NodeClassifier(model="gcn").fit(
        workload.graph(), workload.y, workload.train, workload.val
    ).save(directory / "model.npz")
    torch.save(GCN(1433, 64, 2, 7).state_dict(), directory / "model.pt")
    save_npz(directory / "x.npz", workload.x, compressed=False)
    np.save(directory / "x.npy", workload.dense_x)
    np.save(directory / "edges.npy", np.ascontiguousarray(workload.get_symmetric_edges()))


def measure_node_latency():
    workload = WORKLOADS["large"]()
    graph = workload.graph()
    model = minigcn.NodeClassifier(model="gcn", hidden_dim=256, max_epochs=1).fit(
        graph, workload.y, workload.train, workload.val
    )
    full_seconds = harness.measure_median_seconds(lambda: model.predict_proba(graph))
    nodes = np.random.default_rng(0).integers(graph.num_nodes, size=500)
    return statistics.median(
        harness.measure_seconds(lambda n=n: model.predict_proba(graph, [n])) for n in nodes
    ), full_seconds


def measure_auto():
    workload = WORKLOADS["cora"]()
    models = [minigcn.NodeClassifier(model="auto", random_state=seed) for seed in range(3)]
    return statistics.median(
        harness.measure_seconds(
            lambda m=m: m.fit(workload.graph(), workload.y, workload.train, workload.val)
        )
        for m in models
    )


def measure_five_pyg_runs():
    """Time five runs of the paper's 200 epochs, which also apply dropout to the input."""
    import torch

    from benchmarks import counterparts, peers

    workload = WORKLOADS["cora"]()
    model = counterparts.FunctionModule(
        lambda x, edges, dropout, gcn: gcn(dropout(x), edges), peers.build_pyg_gcn(workload)
    )
    epoch = peers.build_epoch(
        model,
        (torch.from_numpy(workload.dense_x), peers.to_pyg_edges(workload, "edge_index")),
        workload,
    )
    return 5 * 200 * harness.measure_median_seconds(epoch)


def main():
    def print_row(title, result, baseline, name, formatter=harness.format_duration):
        harness.print_row(
            title, formatter(result), f"{formatter(baseline)}, {name}", f"{result / baseline:.3g}"
        )

    harness.describe_machine("torch", "torch_geometric")
    harness.print_header("what", "minigcn", "against", "ratio")
    with tempfile.TemporaryDirectory() as directory:
        harness.run_isolated(save_models, Path(directory))
        result, scipy = harness.measure_processes(
            ["from minigcn import NodeClassifier", "import scipy.sparse"], directory, 15
        )
        print_row("importing an estimator", result[0], scipy[0], "`import scipy.sparse`")
        result, pyg = harness.measure_processes(FIRST_PREDICTION.values(), directory, 5)
    print_row("process start to a first prediction on Cora", result[0], pyg[0], "PyG")
    print_row("its peak memory", result[1], pyg[1], "PyG", "{:.0f} MiB".format)
    print_row(
        "one node of the large graph, median",
        *harness.run_isolated(measure_node_latency),
        "all nodes",
    )
    print_row(
        '`model="auto"` on Cora',
        harness.run_isolated(measure_auto),
        harness.run_isolated(measure_five_pyg_runs),
        "five PyG runs",
    )


if __name__ == "__main__":
    main()
