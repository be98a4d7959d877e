"""Labels on edges: python -m benchmarks.edge_labels [scores] [growth [EVENTS ...]]

The method is in docs/benchmarks.md.
"""

import sys
import time

import numpy as np

import minigcn
from benchmarks import harness
from benchmarks.trees import predict_from_features
from benchmarks.workloads import DATA_DIRECTORY
from minigcn.history.aggregates import EventIndex, Windows, standardize_values
from minigcn.tasks.metrics import compute_roc_auc

SEEDS = 0, 1, 2
WINDOWS = Windows((3600, 86_400, 7 * 86_400, 30 * 86_400), (1, 4, 16, 64))


def generate_ratings(has_times, count=30_000):
    """A rating is a user's bias, an item's drifting bias, a term of rank 3, and noise."""
    rng = np.random.default_rng(0)
    popularity = 1 / np.arange(5, 505)
    user, item = (
        rng.integers(800, size=count),
        rng.choice(500, count, p=popularity / popularity.sum()),
    )
    users, items, age = rng.normal(size=(800, 4)), rng.normal(size=(500, 5)), rng.random(count)
    rating = 3 + (users[user, 3] + items[item, 3]) / 2 + rng.normal(0, 0.5, count)
    rating += 0.3 * (users[user, :3] * items[item, :3]).sum(axis=1) + items[item, 4] * (age - 0.5)
    edges = {"user": user, "item": item, "rating": rating}
    edges |= (
        {"time": np.datetime64("2024-01-01", "s") + (3e7 * age).astype(int)} if has_times else {}
    )
    return minigcn.read_tables(edges, label="rating", numeric_label=True, two_sided=True)


def read_bitcoin(name, **options):
    return minigcn.read_tables(DATA_DIRECTORY / "bitcoin" / name, **options)


DATASETS = {
    "bitcoin signs, AUC": lambda: read_bitcoin("signs.csv.gz", label="label", split="split"),
    "bitcoin ratings, RMSE": lambda: read_bitcoin("edges.csv", label="rating", numeric_label=True),
    "generated ratings, RMSE": lambda: generate_ratings(has_times=True),
    "the same without times, RMSE": lambda: generate_ratings(has_times=False),
}


def measure_scores(data, seed):
    """Return the test score of the default fit, its seconds, and the score of the trees."""
    is_regression = data.y.dtype.kind == "f"
    model = (minigcn.EdgeRegressor if is_regression else minigcn.EdgeClassifier)(random_state=seed)
    inputs, masks, test = (data.graph, data.pairs), (data.train_mask, data.val_mask), data.test_mask
    elapsed = harness.measure_seconds(
        lambda: model.fit(*inputs, data.y, *masks, time=data.pair_time)
    )
    y = data.y if is_regression else data.y == model.classes_[1]
    trees = predict_from_features(model.compute_features(*inputs, data.pair_time), y, *masks, seed)

    def score(predictions):
        if is_regression:
            return np.sqrt(np.mean((predictions[test] - y[test]) ** 2))
        return 100 * compute_roc_auc(y[test], predictions[test])

    if is_regression:
        return score(model.predict(*inputs, data.pair_time)), elapsed, score(trees)
    return score(model.predict_proba(*inputs, data.pair_time)[:, 1]), elapsed, score(trees)


def print_scores():
    harness.print_header("data", "minigcn", "fit", "LightGBM on the same aggregates")
    for name, read_dataset in DATASETS.items():
        data = read_dataset()
        ours, elapsed, trees = np.mean([measure_scores(data, seed) for seed in SEEDS], axis=0)
        harness.print_row(name, f"{ours:.3g}", harness.format_duration(elapsed), f"{trees:.3g}")


def measure_aggregation(count):
    """Aggregate each event's history by its source, target and pair, and keep all 48 columns."""
    rng, node_count = np.random.default_rng(0), count // 20
    source = rng.integers(node_count, size=count)
    target = (node_count * rng.random(count) ** 3).astype(np.int64)  # a few are very popular
    times = np.sort(rng.uniform(0, 3e7, count))
    values = standardize_values(rng.normal(size=(count, 1)))
    start = time.perf_counter()
    results = [
        EventIndex(keys, times).aggregate(values, keys, times, WINDOWS)
        for keys in (source, target, source * node_count + target)
    ]
    elapsed = time.perf_counter() - start
    assert results[0].counts[-1, 0] == np.count_nonzero(source[:-1] == source[-1])
    return elapsed, harness.get_memory_mib()


def print_growth(counts):
    harness.print_header("events", "time", "ratio to the row above", "peak memory")
    previous = None
    for count in counts:
        elapsed, memory = harness.run_isolated(measure_aggregation, count)
        ratio = f"{elapsed / previous:.1f}" if previous else ""
        harness.print_row(
            f"{count:,}", harness.format_duration(elapsed), ratio, f"{memory:,.0f} MiB"
        )
        previous = elapsed


if __name__ == "__main__":
    sections = sys.argv[1:] or ["scores", "growth"]
    harness.describe_machine()
    if "scores" in sections:
        print_scores()
    if "growth" in sections:
        print_growth([int(word) for word in sections if word.isdigit()] or [10**5, 10**6, 10**7])
