"""Predicting the latest edges from the earlier ones: python -m benchmarks.future_links [name ...]

Recall at 20 is a mean over the query nodes. An undirected pair is a query from both of its ends.
The rest of the method, and the definition of "recently popular", are in docs/benchmarks.md.
"""

import sys

import numpy as np

import minigcn
from benchmarks import harness
from benchmarks.links import fit_timed
from benchmarks.workloads import DATA_DIRECTORY
from minigcn.graph.pairs import filter_edges

ROWS = {  # title: (dataset, allow_repeats)
    "messages": ("messages", False),
    "bitcoin": ("bitcoin", False),
    "grocery, new products": ("grocery", False),
    "grocery, with repeats": ("grocery", True),
}


def read_split(name, allow_repeats):
    """Return the graph before the test period, and the pairs of that period."""
    import pandas as pd

    if name == "grocery":
        edges = pd.read_csv(DATA_DIRECTORY / name / "tables" / "purchases.csv.gz")
        graph = minigcn.read_tables(edges.iloc[:, :2], two_sided=True).graph
        graph = graph.replace(edge_time=pd.to_datetime(edges["time"]))
        is_test = (edges["split"] == "test").to_numpy()
        return filter_edges(graph, ~is_test), np.unique(graph.edge_index[:, is_test], axis=1)
    edges = pd.read_csv(DATA_DIRECTORY / name / "edges.csv")
    graph = minigcn.read_tables(edges[["source", "target"]]).graph.replace(edge_time=edges["time"])
    return minigcn.split_edges(graph, 0.15, allow_repeats=allow_repeats)


def score_dataset(name, allow_repeats, seed):
    graph, test = read_split(name, allow_repeats)
    model, seconds = fit_timed(graph, seed, allow_repeats=allow_repeats)
    scores = minigcn.evaluate(model, graph, minigcn.positions(test))
    recalls = scores["recall_at_20"], scores["rule"]["recently popular"]["recall_at_20"]
    return *recalls, seconds, harness.get_memory_mib()


def main(names, seed_count=3):
    harness.describe_machine()
    harness.print_header("what", "seeds", "minigcn", "recently popular", "`fit`", "peak MiB")
    for title, arguments in ROWS.items():
        if not names or arguments[0] in names:
            results = [
                harness.run_isolated(score_dataset, *arguments, s) for s in range(seed_count)
            ]
            *recalls, seconds, memory = np.mean(results, axis=0)
            cells = (f"{100 * recall:.1f}" for recall in recalls)
            harness.print_row(
                title, seed_count, *cells, harness.format_duration(seconds), f"{memory:.0f}"
            )


if __name__ == "__main__":
    main(sys.argv[1:])
