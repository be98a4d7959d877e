"""Edge features, edge types and molecules: python -m benchmarks.edges [row ...]

Select rows by their first word. The method is in docs/benchmarks.md.
"""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import numpy as np

import minigcn
from benchmarks import harness
from benchmarks.workloads import DATA_DIRECTORY, load_citation

# The node count, edge type count and mean degree of tables that no default was chosen on.
TYPED_TABLES = (1000, 2, 4), (2500, 5, 10), (4000, 3, 20), (6000, 10, 6), (10_000, 16, 12)


def generate_planted(kind, seed, node_count=4000, type_count=3, degree=6):
    """Generate tables whose label is the sign of an edge-weighted sum over neighbours."""
    rng = np.random.default_rng(seed)
    source, target = rng.integers(node_count, size=(2, degree * node_count // 2))
    value, edges = rng.normal(size=node_count), {"source": source, "target": target}
    if kind == "amount":
        forward = backward = edges["amount"] = rng.normal(size=len(source))
    elif kind == "type":
        types = rng.choice(type_count, len(source))
        names = ["likes", "dislikes", "knows", *(f"type {i}" for i in range(3, type_count))]
        edges["type"] = np.array(names)[types]
        forward = backward = np.resize([1.0, -1.0, 0.0], type_count)[types]
    else:
        forward, backward = 1, -1
    total = np.bincount(target, forward * value[source], node_count)
    total += np.bincount(source, backward * value[target], node_count)
    nodes = {"id": np.arange(node_count), "value": value, "noise": rng.normal(size=node_count)}
    nodes["label"] = np.where(total > 0, "up", "down")
    return minigcn.read_tables(edges, nodes, label="label", directed=kind == "direction")


@cache
def read_dataset(name, **options):
    directory = DATA_DIRECTORY / name
    if name in ("esol", "bbbp"):
        options = {"smiles": "smiles", "numeric_label": name == "esol"}
        return minigcn.read_tables(
            graphs=directory / "molecules.csv", label="label", split="split", **options
        )
    files = [directory / f"{table}.csv" for table in ("edges", "nodes", "features")]
    files = [file for file in files if file.exists()]
    return minigcn.read_tables(*files, label="label", split="split", **options)


def fit_and_score(data, metric, seed, **options):
    classifier = minigcn.GraphClassifier if data.graphs else minigcn.NodeClassifier
    model = (minigcn.GraphRegressor if metric == "rmse" else classifier)(
        random_state=seed, n_jobs=1
    )
    inputs, start = data.graphs or data.graph, time.perf_counter()
    model.set_params(**options).fit(inputs, data.y, data.train_mask, data.val_mask)
    seconds = time.perf_counter() - start
    return minigcn.evaluate(model, inputs, data.y, data.test_mask)[metric], seconds


def score_gat(name, seed):
    workload = load_citation(name)
    data = minigcn.Dataset(
        workload.graph(), workload.y, workload.train, workload.val, workload.test
    )
    return fit_and_score(data, "accuracy", seed, model="gat")


def score_dataset(name, metric, seed, both_directions=False, **options):
    data = read_dataset(name, directed=both_directions, **options)
    return fit_and_score(data, metric, seed, both_directions=both_directions)


def score_planted(kind, seed):
    return fit_and_score(
        generate_planted(kind, 100 + seed), "accuracy", seed, both_directions=kind == "direction"
    )


def score_typed_table(index, seed):
    data = generate_planted("type", 200 + index, *TYPED_TABLES[index])
    return fit_and_score(data, "accuracy", seed)


ROWS = {  # title: (function, seed count)
    "gat on Cora, accuracy": (partial(score_gat, "cora"), 20),
    "gat on Citeseer, accuracy": (partial(score_gat, "citeseer"), 20),
    "dblp, macro F1": (partial(score_dataset, "dblp", "macro_f1"), 4),
    "aifb with `--both-directions`, accuracy": (
        partial(score_dataset, "aifb", "accuracy", both_directions=True),
        10,
    ),
    "esol from SMILES, RMSE": (partial(score_dataset, "esol", "rmse"), 5),
    "bbbp from SMILES, AUC": (partial(score_dataset, "bbbp", "auc"), 5),
    **{
        f"planted in the edges' {kind}, accuracy": (partial(score_planted, kind), 2)
        for kind in ("amount", "type", "direction")
    },
    **{
        "typed table of {:,} nodes, {} types and degree {}, accuracy".format(*sizes): (
            partial(score_typed_table, index),
            1,
        )
        for index, sizes in enumerate(TYPED_TABLES)
    },
}


def main(row_names):
    harness.describe_machine()
    harness.print_header("what", "seeds", "score", "a fit on one core")
    with ProcessPoolExecutor() as pool:
        pending = {
            title: [pool.submit(run, seed) for seed in range(seed_count)]
            for title, (run, seed_count) in ROWS.items()
            if not row_names or title.split()[0].rstrip(",") in row_names
        }
        for title, futures in pending.items():
            scores, seconds = np.transpose([future.result() for future in futures])
            scale, digits = (1, 2) if "RMSE" in title else (100, 1)
            score = f"{scale * scores.mean():.{digits}f} ± {scale * scores.std():.{digits}f}"
            harness.print_row(title, len(scores), score, harness.format_duration(seconds.mean()))


if __name__ == "__main__":
    main(sys.argv[1:])
