"""Accuracy against the published results: python -m benchmarks.accuracy [row ...]

Select rows by their first word, such as kipf2017 or auto; all take about half an hour on two
cores. Test labels are read once for each run, after the model has been selected.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

import minigcn
from benchmarks import harness
from benchmarks.workloads import load_citation, load_minesweeper, load_mutag
from minigcn import NodeClassifier

load_citation, load_mutag = cache(load_citation), cache(load_mutag)

PAPER_OPTIONS = {"scaling": "rows", "lr": 0.01, "weight_decay": 5e-4, "calibrate": False}
APPNP = PAPER_OPTIONS | {
    "hidden_dim": 64,
    "hops": 10,
    "alpha": 0.1,
    "dropout": 0.5,
    "input_dropout": 0.5,
    "patience": 100,
}
GCNII = PAPER_OPTIONS | {
    "alpha": 0.1,
    "inner_weight_decay": 0.01,
    "max_epochs": 1500,
    "patience": 100,
}
GCNII_SIZES = {
    "cora": {
        "num_layers": 64,
        "hidden_dim": 64,
        "theta": 0.5,
        "dropout": 0.6,
        "input_dropout": 0.6,
    },
    "citeseer": {
        "num_layers": 32,
        "hidden_dim": 256,
        "theta": 0.6,
        "dropout": 0.7,
        "input_dropout": 0.7,
    },
}
SGC = PAPER_OPTIONS | {
    "hops": 2,
    "lr": 0.2,
    "max_epochs": 100,
    "input_dropout": 0.0,
    "patience": None,
}
RESGCN = {
    "num_layers": 12,
    "hidden_dim": 64,
    "norm": "batch",
    "dropout": 0.2,
    "lr": 0.01,
    "weight_decay": 1.5e-4,
    "max_epochs": 1500,
    "patience": None,
}


def score_nodes(name, seed, factory=NodeClassifier, grid=({},), **options):
    """Return the test accuracy, or Minesweeper's AUC, of the best `grid` point on validation."""
    workload = load_minesweeper(seed) if name == "minesweeper" else load_citation(name)
    graph, metric = workload.graph(), "auc" if name == "minesweeper" else "accuracy"
    models = [
        factory(random_state=seed, n_jobs=1, **options | params).fit(
            graph, workload.y, workload.train, workload.val
        )
        for params in grid
    ]
    best = max(models, key=lambda model: model.score(graph, workload.y, workload.val))
    return minigcn.evaluate(best, graph, workload.y, workload.test)[metric]


def score_gcnii(name, seed):
    return score_nodes(name, seed, model="gcnii", **GCNII, **GCNII_SIZES[name])


def score_links(name, seed):
    graph, test = minigcn.split_edges(load_citation(name).graph(), 0.1, seed)
    graph, val = minigcn.split_edges(graph, 0.05 / 0.9, seed)
    return minigcn.LinkPredictor(random_state=seed, n_jobs=1).fit(graph, val).score(graph, test)


def score_linear_probe(name, seed):
    workload = load_citation(name)
    z = minigcn.NodeEmbedder(random_state=seed, n_jobs=1).fit_transform(workload.graph())
    classifier = LogisticRegression(max_iter=1000).fit(
        z[workload.train], workload.y[workload.train]
    )
    return classifier.score(z[workload.test], workload.y[workload.test])


def score_folds(_, run):
    (graphs, y), seed = (
        load_mutag(),
        100 + run,
    )  # the defaults were tried on the folds of seeds 0 to 3
    model = minigcn.GraphClassifier(random_state=seed, n_jobs=1)
    splits = StratifiedKFold(10, shuffle=True, random_state=seed).split(y, y)
    return np.mean([model.fit(graphs, y, train).score(graphs, y, test) for train, test in splits])


score_kipf = partial(score_nodes, factory=NodeClassifier.kipf2017)
WEIGHT_DECAY_GRID = [{"weight_decay": decay} for decay in np.geomspace(1e-6, 1e-3, 13)]
# Each row: the title, the function, the run count, and the published score for each graph.
ROWS = [
    ("kipf2017", score_kipf, 100, {"cora": 81.5, "citeseer": 70.3}),
    ("gcn", partial(score_nodes, model="gcn"), 20, {"cora": None, "citeseer": None}),
    (
        "cheb, K = 2",
        partial(score_kipf, model="cheb", hops=2),
        50,
        {"cora": 81.2, "citeseer": 69.6},
    ),
    (
        "cheb, K = 3",
        partial(score_kipf, model="cheb", hops=3),
        50,
        {"cora": 79.5, "citeseer": 69.8},
    ),
    (
        "sgc",
        partial(score_nodes, model="sgc", grid=WEIGHT_DECAY_GRID, **SGC),
        10,
        {"cora": 81.0, "citeseer": 71.9},
    ),
    ("appnp", partial(score_nodes, model="appnp", **APPNP), 10, {"cora": 83.7, "citeseer": 71.5}),
    ("gcnii", score_gcnii, 3, {"cora": 85.5, "citeseer": 73.4}),
    (
        "resgcn, 12 layers, AUC",
        partial(score_nodes, model="resgcn", **RESGCN),
        3,
        {"minesweeper": 97.9},
    ),
    ("LinkPredictor, AUC", score_links, 10, {"cora": 91.0, "citeseer": 89.5}),
    ("GraphClassifier, 10 folds", score_folds, 10, {"mutag": None}),
    ("NodeEmbedder, linear probe", score_linear_probe, 10, {"cora": 82.3, "citeseer": 71.8}),
]


def main(row_names):
    harness.describe_machine()
    harness.print_header("what", "graph", "runs", "minigcn", "published")
    with ProcessPoolExecutor() as pool:
        pending = [
            (title, name, published, [pool.submit(run, name, seed) for seed in range(run_count)])
            for title, run, run_count, published_scores in ROWS
            if not row_names or title.split()[0].rstrip(",") in row_names
            for name, published in published_scores.items()
        ]
        for title, name, published, futures in pending:
            scores = 100 * np.array([future.result() for future in futures])
            harness.print_row(
                title,
                name,
                len(scores),
                f"{scores.mean():.2f} ± {scores.std(ddof=1):.1f}",
                published or "",
            )


if __name__ == "__main__":
    main(sys.argv[1:])
