"""Training speed against PyG and tuned torch: python -m benchmarks.training [workload ...]

An epoch is one full-batch step and one validation pass. A baseline's time is its median warm epoch.
minigcn's is a whole `fit`, including Graph construction, divided by its epoch count.
The second table is for `NodeClassifier(model="gcn")` with its default options, which drop input
features too. The argument "defaults" selects only that table.
"""

import statistics
import sys

import minigcn
from benchmarks import harness
from benchmarks.workloads import TRAINING_WORKLOADS, WORKLOADS


def build_fit(workload):
    options = {
        "hidden_dim": workload.hidden_dim,
        "num_layers": workload.layers,
        "max_epochs": workload.epochs,
    }
    recipe = {"dropout": 0.5, "input_dropout": 0, "weight_decay": 5e-4, "patience": None}
    classifier = minigcn.NodeClassifier(model="gcn", **options, **recipe, random_state=0)
    return lambda: classifier.fit(workload.graph(), workload.y, workload.train, workload.val)


def build_manual_epoch(workload, model=None):
    adj = workload.graph()
    model = model or minigcn.GCN(
        workload.x.shape[1], workload.hidden_dim, workload.classes, 0.5, num_layers=workload.layers
    )
    optimizer = minigcn.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)

    def epoch():
        optimizer.zero_grad()
        minigcn.cross_entropy(model.train()(workload.x, adj), workload.y, workload.train).backward()
        optimizer.step()
        with minigcn.no_grad():
            minigcn.cross_entropy(model.eval()(workload.x, adj), workload.y, workload.val).item()

    return epoch


def measure_epoch(name, method):
    """Return the seconds for one epoch, and the process's peak memory."""
    workload = WORKLOADS[name]()
    harness.reset_peak_memory()
    if method == "fit":
        seconds = (
            harness.measure_median_seconds(build_fit(workload), at_least=1, warm_up=0)
            / workload.epochs
        )
    elif method == "loop":
        seconds = harness.measure_median_seconds(build_manual_epoch(workload))
    else:
        from benchmarks import peers

        epoch = (
            peers.build_tuned_epoch(workload)
            if method == "tuned"
            else peers.build_pyg_epoch(workload, method)
        )
        seconds = harness.measure_median_seconds(epoch, warm_up=2)
    return seconds, harness.get_memory_mib()


def measure_default_epoch(name):
    """Return the seconds for one epoch of a default `gcn` fit, and its settings."""
    workload, classifier = WORKLOADS[name](), minigcn.NodeClassifier(model="gcn", random_state=0)
    seconds = harness.measure_median_seconds(
        lambda: classifier.fit(workload.graph(), workload.y, workload.train, workload.val),
        at_least=1,
        warm_up=0,
    )
    return seconds / len(classifier.history_["loss"]), classifier.settings_


def measure_default_pyg_epoch(name, edge_format, settings):
    from benchmarks import peers

    epoch = peers.build_default_pyg_epoch(WORKLOADS[name](), edge_format, settings)
    return harness.measure_median_seconds(epoch)


def print_default_table(names):
    harness.print_header("workload", "input dropout", "default `gcn` fit", "PyG", "x PyG")
    for name in names:
        seconds, settings = harness.run_isolated(measure_default_epoch, name)
        pyg = min(
            harness.run_isolated(measure_default_pyg_epoch, name, edge_format, settings)
            for edge_format in ("edge_index", "csr")
        )
        times = map(harness.format_duration, (seconds, pyg))
        harness.print_row(name, settings["input_dropout"], *times, f"{pyg / seconds:.1f}")


def print_recipe_table(names):
    harness.print_header(
        "workload",
        "`fit`",
        "PyG",
        "tuned torch",
        "x PyG",
        "x torch",
        "own loop, x PyG",
        "peak MiB: `fit` / PyG",
    )
    for name in names:
        # Interleave the repeats, so that timing noise affects all methods equally.
        methods = "fit", "loop", "edge_index", "csr", "tuned"
        rounds = [
            [harness.run_isolated(measure_epoch, name, method) for method in methods]
            for _ in range(1 if name == "large" else 3)
        ]
        fit, loop, *pyg_formats, tuned = map(statistics.median_low, zip(*rounds, strict=True))
        pyg = min(pyg_formats)
        times = [harness.format_duration(seconds) for seconds, _ in (fit, pyg, tuned)]
        ratios = [f"{a[0] / b[0]:.1f}" for a, b in ((pyg, fit), (tuned, fit), (pyg, loop))]
        harness.print_row(name, *times, *ratios, f"{fit[1]:.0f} / {pyg[1]:.0f}")


def main(arguments):
    harness.describe_machine("torch", "torch_geometric")
    names = [argument for argument in arguments if argument != "defaults"]
    if "defaults" not in arguments:
        print_recipe_table(names or TRAINING_WORKLOADS)
        print()
    print_default_table(names or ["cora", "medium"])


if __name__ == "__main__":
    main(sys.argv[1:])
