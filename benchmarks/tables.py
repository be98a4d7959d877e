"""Default options against boosted trees, on real tables: python -m benchmarks.tables [row ...]

Each score is a mean over five random 50/25/25 splits, or a dataset's own. With --validation it
draws other splits and scores their validation labels, which is how the defaults are chosen.
The known labels are those of the training and validation nodes, except any that are scored.
"""

import sys
import warnings
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from sklearn.metrics import accuracy_score, average_precision_score, r2_score, roc_auc_score

import minigcn
from benchmarks import harness
from benchmarks.trees import predict_with_trees
from benchmarks.workloads import DATA_DIRECTORY


@dataclass
class DatasetSpec:
    directory: str
    label: str
    metric: str
    has_trees: bool = True
    run_count: int = 5


ROWS = {
    "fraud": DatasetSpec("fraud", "label", "average precision"),
    "partner": DatasetSpec("twitch", "partner", "average precision"),
    "views": DatasetSpec("twitch", "views", "R², given the logs"),
    "county": DatasetSpec("county", "unemployment", "R²"),
    "wikipedia": DatasetSpec("wikipedia", "traffic", "R² of the logs"),
    "email": DatasetSpec("email", "label", "accuracy", False),
    "airports": DatasetSpec("airports", "label", "accuracy", False),
    "squirrel": DatasetSpec("squirrel", "", "accuracy", False, 10),
    "cora": DatasetSpec("cora", "label", "accuracy", False, 10),
    "citeseer": DatasetSpec("citeseer", "label", "accuracy", False, 10),
    "minesweeper": DatasetSpec("minesweeper", "", "AUC", False, 3),
}
METRICS = {
    "average precision": lambda y, p: average_precision_score(y, p[:, 1]),
    "AUC": lambda y, p: roc_auc_score(y, p[:, 1]),
    "R² of the logs": lambda y, predictions: r2_score(np.log1p(y), np.log1p(predictions)),
    "R², given the logs": r2_score,
    "R²": r2_score,
}


def load_splits(spec, first_seed):
    """Return the graph, its labels, and each run's training, validation and test nodes."""
    directory = DATA_DIRECTORY / spec.directory
    if not spec.label:
        file = np.load(next(directory.glob("*.npz")))
        graph = minigcn.Graph(csr_array(file["node_features"]), file["edges"].T)
        masks = zip(*(file[f"{part}_masks"] for part in ("train", "val", "test")), strict=True)
        return graph, file["node_labels"], list(masks)[: spec.run_count]
    tables = [
        path for name in ("edges", "nodes", "features") for path in directory.glob(f"{name}.csv")
    ]
    split = "split" if spec.directory in ("cora", "citeseer") else None
    data = minigcn.read_tables(
        *tables, label=spec.label, split=split, numeric_label="R²" in spec.metric
    )
    y = np.log1p(data.y) if spec.metric == "R², given the logs" else data.y
    if spec.metric == "average precision":
        y = np.isin(y, ["1", "True"])
    if split:
        return data.graph, y, [(data.train_mask, data.val_mask, data.test_mask)] * spec.run_count
    labelled = np.flatnonzero(data.train_mask | data.val_mask | data.test_mask)
    orders = [
        np.random.default_rng(first_seed + run).permutation(labelled)
        for run in range(spec.run_count)
    ]
    return (
        data.graph,
        y,
        [np.split(order, [len(order) // 2, len(order) * 3 // 4]) for order in orders],
    )


def compute_calibration_error(is_correct, confidence):
    """Return the expected calibration error, with ten equal-width bins."""
    bins = np.minimum((confidence * 10).astype(int), 9)
    return np.abs(np.bincount(bins, is_correct - confidence)).sum() / len(bins)


def score_minigcn(spec, graph, y, train, val, eval_nodes, seed, **options):
    estimator_class = minigcn.NodeRegressor if "R²" in spec.metric else minigcn.NodeClassifier
    model, result = estimator_class(random_state=seed, **options), {}
    result["seconds"] = harness.measure_seconds(lambda: model.fit(graph.replace(), y, train, val))
    result["model"] = model.leaderboard_ and model.leaderboard_[0]["model"]
    known_labels = np.full(len(y), None)
    known_labels[train], known_labels[val] = y[train], y[val]
    known_labels[eval_nodes] = None
    with warnings.catch_warnings(action="ignore", category=minigcn.DataWarning):  # a strength of 0
        corrected = score_predictions(spec, model, graph, y, eval_nodes, known_labels)
    result |= {f"known {name}": value for name, value in corrected.items()}
    return result | score_predictions(spec, model, graph, y, eval_nodes)


def score_predictions(spec, model, graph, y, eval_nodes, known_labels=None):
    predictions, y_true = model.predict(graph, known_labels=known_labels), y[eval_nodes]
    if model.is_regression:
        assert predictions.min() >= 0
        return {"score": METRICS[spec.metric](y_true, predictions[eval_nodes])}
    p = model.predict_proba(graph, known_labels=known_labels)[eval_nodes]
    if spec.metric == "accuracy":
        error = compute_calibration_error(predictions[eval_nodes] == y_true, p.max(axis=1))
        return {"score": accuracy_score(y_true, predictions[eval_nodes]), "calibration": error}
    error = compute_calibration_error(y_true == 1, p[:, 1].astype(float))
    return {"score": METRICS[spec.metric](y_true, p), "calibration": error}


def score_trees(spec, graph, y, train, val, eval_nodes, seed):
    y, predictions = np.log1p(y) if spec.metric == "R² of the logs" else y, []
    seconds = harness.measure_seconds(
        lambda: predictions.append(predict_with_trees(graph, y, train, val, seed))
    )
    metric = average_precision_score if y.dtype == bool else r2_score
    return {"score": metric(y[eval_nodes], predictions[0][eval_nodes]), "seconds": seconds}


def score_splits(name, score_method, use_validation):
    spec = ROWS[name]
    graph, y, runs = load_splits(spec, 100 * use_validation)
    return [
        score_method(spec, graph, y, train, val, val if use_validation else test, seed)
        for seed, (train, val, test) in enumerate(runs)
    ]


def main(arguments):
    def format_mean(results, key, template):
        return (
            template.format(np.mean([r[key] for r in results]))
            if results and key in results[0]
            else ""
        )

    validation = "--validation" in arguments
    harness.describe_machine("lightgbm")
    harness.print_header(
        "graph",
        "measure",
        "minigcn",
        "with known labels",
        "trees",
        "calibration error",
        "with known labels",
        "`fit`",
        "trees' fit",
        "chosen most",
    )
    for name in [word for word in arguments if word in ROWS] or ROWS:
        spec = ROWS[name]
        results_minigcn = harness.run_isolated(score_splits, name, score_minigcn, validation)
        results_trees = (
            harness.run_isolated(score_splits, name, score_trees, validation)
            if spec.has_trees
            else []
        )
        models = [result["model"] for result in results_minigcn]
        harness.print_row(
            spec.directory + f" `{spec.label}`" * (spec.directory == "twitch"),
            spec.metric,
            *(
                format_mean(results, key, "{:.1%}").rstrip("%")
                for results, key in [
                    (results_minigcn, "score"),
                    (results_minigcn, "known score"),
                    (results_trees, "score"),
                ]
            ),
            format_mean(results_minigcn, "calibration", "{:.3f}"),
            format_mean(results_minigcn, "known calibration", "{:.3f}"),
            *(
                format_mean(results, "seconds", "{:.2f} s")
                for results in (results_minigcn, results_trees)
            ),
            max(models, key=models.count),
        )


if __name__ == "__main__":
    main(sys.argv[1:])
