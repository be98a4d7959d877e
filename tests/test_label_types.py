"""Labels of each declared type, and the weights of labels."""

from datetime import date, timedelta
from decimal import Decimal
from enum import Enum

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics as sklearn_metrics
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline

import minigcn
from minigcn import Graph, GraphClassifier, NodeClassifier, NodeRegressor
from minigcn.tasks import metrics

RNG, COUNT = np.random.default_rng(0), 60
OPTIONS = {"model": "gcn", "hidden_dim": 4, "max_epochs": 3, "random_state": 0}
X = RNG.normal(size=(COUNT, 2))
GRAPH = Graph(X, RNG.integers(COUNT, size=(2, 40)))
GRAPHS = [Graph(np.tile(row, (2, 1)), [[0], [1]]) for row in X]
CODES = (X[:, 0] > 0).astype(int)
Size = Enum("Size", "SMALL LARGE")


@pytest.mark.parametrize(
    "classes",
    [
        [Decimal("0.1"), Decimal("2.50")],
        [date(2020, 1, 1), date(2021, 1, 1)],
        [timedelta(days=1), timedelta(days=7)],
        list(pd.date_range("2020", periods=2, tz="UTC")),
        list(pd.interval_range(0, 2)),
        list(Size),
    ],
    ids=lambda classes: type(classes[0]).__name__,
)
def test_classes_of_any_type_are_saved(classes, tmp_path):
    y = [classes[code] for code in CODES]
    model = NodeClassifier(**OPTIONS).fit(GRAPH, y)
    assert set(model.classes_) == set(classes)
    model.save(tmp_path / "m.npz")
    loaded = minigcn.load(tmp_path / "m.npz")
    is_text = isinstance(classes[0], pd.Interval | Size)
    assert list(loaded.classes_) == [str(c) if is_text else c for c in model.classes_]
    assert loaded.score(GRAPH, y) == model.score(GRAPH, y)
    assert minigcn.evaluate(loaded, GRAPH, y)["accuracy"] == model.score(GRAPH, y)


@pytest.mark.parametrize("dtype", ["Int64", "category"])
def test_nullable_integer_classes_stay_exact(dtype):
    y = pd.Series([None, *(2**60 + int(code) for code in CODES[1:])], dtype="Int64").astype(dtype)
    assert NodeClassifier(**OPTIONS).fit(GRAPH, y).classes_.tolist() == [2**60, 2**60 + 1]


def test_fractions_are_classes_only_if_categorical():
    values = (np.arange(COUNT) % 25 / 2).tolist()
    mixed = np.array([int(v) if v.is_integer() else v for v in values], object)
    for y in mixed, list(map(Decimal, values)):
        with pytest.raises(ValueError, match="NodeRegressor"):
            NodeClassifier(**OPTIONS).fit(GRAPH, y)
    model = NodeClassifier(**OPTIONS).fit(GRAPH, pd.Series(values, dtype="category"))
    assert len(model.classes_) == 25


def test_categorical_column_of_many_numbers_holds_classes():
    nodes = pd.DataFrame({"id": range(COUNT), "y": pd.Categorical(np.arange(COUNT) % 20)})
    data = minigcn.read_tables(None, nodes.assign(a=X[:, 0]), label="y")
    assert NodeClassifier(**OPTIONS).fit(data.graph, data.y).classes_.tolist() == list(range(20))


def test_decimals_and_durations_are_regression_labels():
    seconds = np.arange(COUNT) * 60.0
    expected = NodeRegressor(**OPTIONS).fit(GRAPH, seconds).predict(GRAPH)
    durations = pd.to_timedelta(seconds, "s")
    for y in list(map(Decimal, seconds)), durations, list(durations.to_pytimedelta()):
        assert_array_equal(NodeRegressor(**OPTIONS).fit(GRAPH, y).predict(GRAPH), expected)
    with pytest.raises(ValueError, match="not numbers"):
        NodeRegressor(**OPTIONS).fit(GRAPH, seconds.astype("M8[ns]"))


def test_label_column_without_negatives_raises():
    y = np.c_[CODES, np.where(X[:, 1] > 0, 1, np.nan)]
    with pytest.raises(ValueError, match="column 1 of y has only one class"):
        NodeClassifier(**OPTIONS).fit(GRAPH, y)


@pytest.mark.parametrize("columns", [None, ["toxic", "soluble"]])
def test_sklearn_scores_both_of_two_labels(columns):
    y = (X > 0).astype(int)
    y = pd.DataFrame(y, columns=columns) if columns else y
    model = make_pipeline(GraphClassifier(**OPTIONS)).fit(GRAPHS, y)
    assert model.classes_.tolist() == (columns or [0, 1])
    p = model.predict_proba(GRAPHS)
    for name, expected in (
        ("roc_auc", sklearn_metrics.roc_auc_score(y, p)),
        ("average_precision", sklearn_metrics.average_precision_score(y, p)),
        ("f1_macro", sklearn_metrics.f1_score(y, model.predict(GRAPHS), average="macro")),
    ):
        assert sklearn_metrics.get_scorer(name)(model, GRAPHS, y) == pytest.approx(expected)
    with pytest.warns(UserWarning, match="sum to one"):
        score = sklearn_metrics.get_scorer("neg_log_loss")(model, GRAPHS, y)
        assert score == pytest.approx(-sklearn_metrics.log_loss(y, p))
    assert cross_val_predict(model, GRAPHS, y, cv=2, method="predict_proba").shape == (COUNT, 2)


def test_weighted_metrics_match_sklearn():
    scores, weights = (X[:, 0] + X[:, 1]).round(1), RNG.uniform(0.01, 3, COUNT)
    for actual, expected in (
        (metrics.compute_roc_auc, sklearn_metrics.roc_auc_score),
        (metrics.compute_average_precision, sklearn_metrics.average_precision_score),
    ):
        assert_allclose(
            actual(CODES == 1, scores, weights), expected(CODES, scores, sample_weight=weights)
        )
    assert_allclose(
        metrics.compute_r2(X, X[:, ::-1], weights),
        sklearn_metrics.r2_score(X, X[:, ::-1], sample_weight=weights),
    )


@pytest.mark.parametrize(
    ("estimator", "y", "metric"),
    [(NodeClassifier, CODES, "val_accuracy"), (NodeRegressor, X[:, 0], "val_r2")],
)
def test_validation_score_is_weighted(estimator, y, metric):
    weights, is_val = RNG.uniform(0.5, 2, COUNT), np.arange(COUNT) >= 30
    model = estimator(**OPTIONS).fit(GRAPH, y, ~is_val, is_val, weights)
    score = model.history_[metric][model.best_epoch_]
    assert score == pytest.approx(model.score(GRAPH, y, is_val, weights), abs=1e-5)
    assert score != pytest.approx(model.score(GRAPH, y, is_val), abs=1e-4)


def test_class_is_rare_by_its_weight():
    model = NodeClassifier(**OPTIONS).fit(GRAPH, CODES, sample_weight=np.where(CODES, 0.02, 1))
    assert model.target_.is_rare.tolist() == [False, True]
