"""A warm start against a cold fit: python -m benchmarks.warm_start [name ...]

Each refit has 5% more edges: the next in time, or else random ones, with any nodes that they add.
The cosine is between the embeddings of the same nodes before and after the last refit, and the
recall at 20 is on test edges that no fit has seen.
"""

import copy
import sys
import time
import warnings

import numpy as np

import minigcn
from benchmarks import future_links, harness, links
from minigcn.graph.collection import induce_subgraph
from minigcn.graph.pairs import filter_edges

GROWTH, CHAIN_LENGTHS = 1.05, (1, 10)
READERS = {
    "lastfm": lambda: links.read_ratings("lastfm"),
    "cora": lambda: links.split_test_edges("cora", 0),
    "email": lambda: links.split_test_edges("email", 0),
    "messages": lambda: future_links.read_split("messages", False),
    "bitcoin": lambda: future_links.read_split("bitcoin", False),
}


def take_snapshot(graph, refit_count):
    """Return `graph` as it was that many refits earlier."""
    order = np.random.default_rng(0).permutation(graph.edge_index.shape[1])
    order = order if graph.edge_time is None else np.argsort(graph.edge_time, kind="stable")
    past = filter_edges(graph, np.sort(order[: int(len(order) / GROWTH**refit_count)]))
    if graph.x is not None or not refit_count:
        return past
    nodes = np.unique(past.edge_index)
    ids = [graph.node_ids[node] for node in nodes]
    return induce_subgraph(past, nodes).replace(node_ids=ids, encoding=graph.encoding)


def compute_mean_cosine(earlier, earlier_graph, model, graph):
    before = earlier.transform(earlier_graph)
    ids = earlier_graph.node_ids
    after = model.transform(graph, list(ids) if ids else None)
    norms = np.linalg.norm(before, axis=1) * np.linalg.norm(after, axis=1)
    return np.mean((before * after).sum(axis=1) / norms.clip(1e-12))


def run_chain(graph, length):
    """Return the last model, its seconds, and its cosine with the one before."""
    snapshot = take_snapshot(graph, length)
    model, _ = links.fit_timed(snapshot, 0, warm_start=True)
    for remaining_count in reversed(range(length)):
        earlier, snapshot = (copy.copy(model), snapshot), take_snapshot(graph, remaining_count)
        start = time.perf_counter()
        model.fit(snapshot)
        seconds = time.perf_counter() - start
    return model, seconds, compute_mean_cosine(*earlier, model, graph)


def main(names):
    warnings.simplefilter("ignore", minigcn.DataWarning)
    harness.describe_machine()
    harness.print_header("graph", "refits", "cosine", "time of cold", "recall", "cold recall")
    for name in names or READERS:
        graph, test = READERS[name]()
        cold, cold_seconds = links.fit_timed(graph, 0)
        for length in CHAIN_LENGTHS:
            model, seconds, cosine = run_chain(graph, length)
            recalls = [minigcn.evaluate(m, graph, test)["recall_at_20"] for m in (model, cold)]
            cells = f"{cosine:.3f}", f"{seconds / cold_seconds:.0%}"
            harness.print_row(name, length, *cells, *(f"{100 * r:.1f}" for r in recalls))


if __name__ == "__main__":
    main(sys.argv[1:])
