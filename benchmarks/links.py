"""Links and recommendations: python -m benchmarks.links [row ...]

Select rows by their first word, or the timings by "speed".
The method is in docs/benchmarks.md.
"""

import sys
import time
import warnings
from functools import partial

import numpy as np

import minigcn
from benchmarks import harness
from benchmarks.workloads import DATA_DIRECTORY, load_citation


def read_ratings(name):
    """Return the training graph, and the test edges as pairs of its nodes."""
    import pandas as pd

    train, test = (
        pd.read_csv(next((DATA_DIRECTORY / name).glob(f"{part}.csv*")))
        for part in ("train", "test")
    )
    graph = minigcn.read_tables(pd.concat([train, test], ignore_index=True), two_sided=True).graph
    train_edges, test_edges = np.split(graph.edge_index, [len(train)], axis=1)
    return graph.replace(edge_index=train_edges), minigcn.positions(test_edges)


def split_test_edges(name, seed):
    if name in ("cora", "citeseer"):
        graph = load_citation(name).graph()
    else:
        graph = minigcn.read_tables(
            DATA_DIRECTORY / name / "edges.csv", edge_features=(), time=False
        ).graph
    return minigcn.split_edges(graph, 0.1, seed)


def fit_timed(graph, seed, **options):
    start = time.perf_counter()
    model = minigcn.LinkPredictor(random_state=seed, **options).fit(graph)
    return model, time.perf_counter() - start


def score_dataset(name, metric, seed):
    graph, test = read_ratings(name) if metric != "auc" else split_test_edges(name, seed)
    model, seconds = fit_timed(graph, seed)
    scores = minigcn.evaluate(model, graph, test)
    (baseline,) = scores["rule"].values()
    return scores[metric], baseline[metric], seconds, harness.get_memory_mib()


def score_cold_start(seed):
    """Cold start: 10% of lastfm's users are unseen in training, and have edges at test time."""
    graph, test = read_ratings("lastfm")
    is_new = (graph.node_type == "source") & (
        np.random.default_rng(seed).random(graph.num_nodes) < 0.1
    )
    train_nodes, train_index = np.flatnonzero(~is_new), np.cumsum(~is_new) - 1
    train_graph = minigcn.Graph(
        edge_index=train_index[graph.edge_index[:, ~is_new[graph.edge_index[0]]]],
        node_ids=[graph.node_ids[node] for node in train_nodes],
        node_type=graph.node_type[train_nodes],
    )
    model, seconds = fit_timed(train_graph, seed)
    warnings.simplefilter("ignore", minigcn.DataWarning)  # the warning about unseen nodes
    new_recall, old_recall = (
        minigcn.evaluate(model, graph, test[:, rows])["recall_at_20"]
        for rows in (is_new[test[0]], ~is_new[test[0]])
    )
    return new_recall / old_recall, np.nan, seconds, harness.get_memory_mib()


def train_pyg_lightgcn(target_recall, timeout=90):
    """Train PyG's LightGCN on lastfm until `target_recall`. Return (seconds, best recall)."""
    import torch
    from torch_geometric.nn import LightGCN
    from torch_geometric.utils import to_torch_csr_tensor, to_undirected

    graph, test = read_ratings("lastfm")
    edges, user_count = torch.tensor(graph.edge_index), int((graph.node_type == "source").sum())
    adjacency = to_torch_csr_tensor(to_undirected(edges), size=graph.num_nodes)
    torch.manual_seed(0)
    model = LightGCN(graph.num_nodes, 64, 3)
    optimizer, seconds, best = torch.optim.Adam(model.parameters(), lr=0.005), 0, (0, 0)

    def epoch():
        for batch in edges[:, torch.randperm(edges.shape[1])].split(8192, dim=1):
            negatives = torch.stack(
                [batch[0], torch.randint(user_count, graph.num_nodes, batch[0].shape)]
            )
            pairs = torch.cat([batch, negatives], 1)
            optimizer.zero_grad()
            model.recommendation_loss(*model(adjacency, pairs).chunk(2), pairs.unique()).backward()
            optimizer.step()

    while best[0] < target_recall and seconds < timeout:
        seconds += sum(harness.measure_seconds(epoch) for _ in range(5))
        z = model.get_embedding(adjacency).detach()
        scores = z[:user_count] @ z[user_count:].T
        scores[edges[0], edges[1] - user_count] = -torch.inf
        hits = (scores.topk(20).indices.numpy()[test[0]] + user_count == test[1][:, None]).any(
            axis=1
        )
        counts = np.bincount(test[0])
        recall = np.mean(np.bincount(test[0], hits)[counts > 0] / counts[counts > 0])
        best = max(best, (recall, seconds))
    return best[::-1]


def train_lightgcn():
    graph, test = read_ratings("lastfm")
    model, seconds = fit_timed(graph, 0, model="lightgcn")
    return seconds, minigcn.evaluate(model, graph, test)["recall_at_20"]


def measure_serving():
    """Return the seconds for the first user, a later user, and all users of gowalla."""
    graph, _ = read_ratings("gowalla")
    model, _ = fit_timed(graph, 0, max_epochs=1)
    first, *later = (
        harness.measure_seconds(lambda u=u: model.recommend(graph, 20, [str(u)]))
        for u in range(100)
    )
    return first, np.median(later), harness.measure_seconds(lambda: model.recommend(graph, 20))


ROWS = {  # title: (function, seed count)
    "lastfm, recall at 20": (partial(score_dataset, "lastfm", "recall_at_20"), 3),
    "gowalla, recall at 20": (partial(score_dataset, "gowalla", "recall_at_20"), 1),
    **{
        f"{name}, AUC": (partial(score_dataset, name, "auc"), 5)
        for name in ("email", "bitcoin", "messages", "twitch", "cora", "citeseer")
    },
    "new users of lastfm, recall relative to known users": (score_cold_start, 3),
}


def main(row_names):
    harness.describe_machine()
    harness.print_header("what", "seeds", "minigcn", "simple rule", "`fit`", "peak MiB")
    for title, (run, seed_count) in ROWS.items():
        if not row_names or title.split()[0].rstrip(",") in row_names:
            score, baseline, seconds, memory = np.mean(
                [harness.run_isolated(run, s) for s in range(seed_count)], 0
            )
            cells = f"{100 * score:.1f}", "" if baseline != baseline else f"{100 * baseline:.1f}"
            harness.print_row(
                title, seed_count, *cells, harness.format_duration(seconds), f"{memory:.0f}"
            )
    if not row_names or "speed" in row_names:
        result = harness.run_isolated(train_lightgcn)
        for name, (seconds, recall) in (
            ("minigcn", result),
            ("PyG", harness.run_isolated(train_pyg_lightgcn, result[1])),
        ):
            elapsed = harness.format_duration(seconds)
            print(f"LightGCN on lastfm, {name}: {100 * recall:.1f} after {elapsed}")
        print(
            "gowalla: first user, later user, all users:",
            *map(harness.format_duration, harness.run_isolated(measure_serving)),
        )


if __name__ == "__main__":
    main(sys.argv[1:])
