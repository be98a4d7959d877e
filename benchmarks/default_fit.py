"""The default fit beside another checkout's: python -m benchmarks.default_fit OTHER [row ...]

The rows are those of benchmarks.tables, with its splits, and table-200k. The two checkouts
alternate on each split, in new processes. A prediction is for all nodes of a new Graph, and then
for the same Graph again.
"""

import argparse
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import accuracy_score

from benchmarks import harness, tables
from benchmarks.workloads import WORKLOADS

DEFAULT_ROWS = "fraud", "partner", "views", "county", "wikipedia", "table-200k"
# It uses only the public API, since it also runs in the other checkout.
PROGRAM = """
import pickle, statistics, sys, timeit
from minigcn import Graph, NodeClassifier, NodeRegressor

x, edges, y, train, val, seed, is_regression = pickle.load(sys.stdin.buffer)
model = (NodeRegressor if is_regression else NodeClassifier)(random_state=seed)
predict = model.predict if is_regression else model.predict_proba
graph, *new_graphs = (Graph(x, edges, num_nodes=len(y)) for _ in range(8))
seconds = [timeit.timeit(lambda: model.fit(graph, y, train, val), number=1)]
for function in lambda: predict(new_graphs.pop()), lambda: predict(graph):
    seconds.append(statistics.median(timeit.repeat(function, number=1, repeat=7)))
pickle.dump((model.predict(graph), predict(graph), seconds), sys.stdout.buffer)
"""


def load_row(name, first_seed):
    """Return the metric's name, the graph, its labels, and each run's three sets of nodes."""
    if name in tables.ROWS:
        return tables.ROWS[name].metric, *tables.load_splits(tables.ROWS[name], first_seed)
    workload = WORKLOADS[name]()
    return "accuracy", workload.graph(), workload.y, [(workload.train, workload.val, workload.test)]


def measure_fit(checkout, metric, graph, y, train, val, eval_nodes, seed):
    """Return the score, and the seconds of the fit and of the two predictions."""
    output = subprocess.check_output(
        [sys.executable, "-c", PROGRAM],
        input=pickle.dumps((graph.x, graph.edge_index, y, train, val, seed, "R²" in metric)),
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": str(checkout)},
    )
    predictions, outputs, seconds = pickle.loads(output)
    if metric == "accuracy":
        return 100 * accuracy_score(y[eval_nodes], predictions[eval_nodes]), *seconds
    return 100 * tables.METRICS[metric](y[eval_nodes], outputs[eval_nodes]), *seconds


def format_speedup(seconds, other_seconds):
    durations = " / ".join(map(harness.format_duration, (seconds, other_seconds)))
    return f"{durations} (**{other_seconds / seconds:.1f}x**)"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the root directory of the other checkout")
    parser.add_argument("rows", nargs="*", choices=[*tables.ROWS, "table-200k"])
    parser.add_argument("--runs", type=int, help="use only the first splits")
    parser.add_argument("--validation", action="store_true", help="as in benchmarks.tables")
    arguments = parser.parse_args()
    if not (arguments.other / "minigcn").is_dir():
        parser.error(f"{arguments.other} has no directory minigcn.")
    checkouts = Path(__file__).resolve().parents[1], arguments.other.resolve()
    harness.describe_machine()
    harness.print_header("graph", "score, this / other", "`fit`", "new graph", "same graph")
    for name in arguments.rows or DEFAULT_ROWS:
        metric, graph, y, runs = load_row(name, 100 * arguments.validation)
        results = []
        for seed, (train, val, test) in enumerate(runs[: arguments.runs]):
            data = metric, graph, y, train, val, val if arguments.validation else test, seed
            results.append([measure_fit(checkout, *data) for checkout in checkouts])
        scores, *timings = np.mean(results, axis=0).T
        speedups = [format_speedup(*seconds) for seconds in timings]
        harness.print_row(name, "{:.1f} / {:.1f}".format(*scores), *speedups)


if __name__ == "__main__":
    main()
