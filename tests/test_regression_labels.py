"""Regression on heavy tails, zeros, negative labels, rare large labels and placeholders."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigcn
from minigcn import DataWarning, Graph, GraphRegressor, NodeRegressor

RNG, COUNT = np.random.default_rng(0), 800
OPTIONS = {"model": "mlp", "random_state": 0}
Z, NOISE = RNG.normal(size=(2, COUNT))
IS_RARE = RNG.permutation(COUNT) < 10
GRAPH = Graph(np.c_[Z, IS_RARE])


def fit_predict(y, graph=GRAPH):
    return NodeRegressor(**OPTIONS).fit(graph, y).predict(graph)


@pytest.mark.parametrize("zero_fraction", [0, 0.05, 0.7])
def test_default_predictions_add_up_overall_and_in_groups(zero_fraction, tmp_path):
    y = np.exp(3 + Z + NOISE) * (np.arange(COUNT) >= zero_fraction * COUNT)
    model = NodeRegressor(**OPTIONS).fit(GRAPH, y)
    predictions = model.predict(GRAPH)
    assert predictions.sum() == pytest.approx(y.sum(), rel=0.05)
    assert predictions[Z < 0].sum() == pytest.approx(y[Z < 0].sum(), rel=0.35)
    model.save(tmp_path / "m.npz")
    assert_allclose(minigcn.load(tmp_path / "m.npz").predict(GRAPH), predictions)


@pytest.mark.parametrize("count", [4, 50])
def test_small_negative_labels_keep_the_logarithm(count):
    y = np.exp(4 + 2 * Z)
    is_negative = np.sort(Z)[count] > Z
    predictions = fit_predict(np.where(is_negative, -2, y))
    assert np.median(np.abs(predictions / y - 1)[~is_negative]) < 0.08


@pytest.mark.parametrize("jump", [4000, -4000])
def test_rare_large_labels_that_a_feature_predicts_are_learned(jump):
    y = 100 + 10 * Z + jump * IS_RARE
    predictions = fit_predict(y)
    assert np.median(predictions[IS_RARE] / y[IS_RARE]) == pytest.approx(1, abs=0.1)
    assert np.median(np.abs(predictions - y)) < 3


def test_rare_large_graph_labels_are_kept(recwarn):
    graphs = [Graph(np.tile(row, (2, 1)), [[0], [1]]) for row in GRAPH.x]
    GraphRegressor(model="gcn", max_epochs=1).fit(graphs, 100 + 10 * Z + 4000 * IS_RARE)
    assert not recwarn.list


@pytest.mark.parametrize(
    ("rows", "value"),
    [(np.arange(9), 12_000), (np.arange(60), 999_999), (np.arange(60), -999), (IS_RARE, 99_999)],
)
def test_typos_and_placeholders_do_little_harm(rows, value):
    expected = 100 + 10 * Z
    y = expected.copy()
    y[rows] = value
    with pytest.warns(DataWarning, match=f"has {value}"):
        assert np.median(np.abs(fit_predict(y) - expected)) < 1.5


@pytest.mark.parametrize("column_count", [1, 2])
def test_placeholder_is_unlabelled(column_count):
    unlabelled = 100 + 10 * np.c_[Z, NOISE][:, :column_count]
    unlabelled[:200, 0] = np.nan
    y, options = np.nan_to_num(unlabelled, nan=99_999), OPTIONS | {"max_epochs": 5}
    with pytest.warns(DataWarning, match="node 0 has 99999.*unlabelled"):
        model = NodeRegressor(**options).fit(GRAPH, y)
    expected = NodeRegressor(**options).fit(GRAPH, unlabelled)
    assert_allclose(model.predict(GRAPH), expected.predict(GRAPH))
    assert model.score(GRAPH, y) == pytest.approx(model.score(GRAPH, unlabelled))
    scores = minigcn.evaluate(model, GRAPH, y)
    assert scores == pytest.approx(minigcn.evaluate(model, GRAPH, unlabelled))


@pytest.mark.parametrize("count", [6, 16])
def test_recurring_large_labels_count_in_the_total(count):
    y = (100 + 10 * Z) * np.where(np.arange(COUNT) < count, 50, 1)
    assert fit_predict(y).sum() == pytest.approx(y.sum(), rel=0.1)


def test_typos_in_a_heavy_tail_do_not_inflate_the_total():
    expected = np.exp(3 + Z)
    predictions = fit_predict(np.where(np.arange(COUNT) < 8, 1000, 1) * expected)
    assert predictions.sum() == pytest.approx(expected.sum(), rel=0.15)


def test_keeping_the_total_costs_little_r2_of_logs():
    y = np.exp(3 + 2 * Z + NOISE)
    typical = NodeRegressor(**OPTIONS, estimate="typical").fit(GRAPH, y).predict(GRAPH)
    default_error, typical_error = (np.mean(np.log(p / y) ** 2) for p in (fit_predict(y), typical))
    assert default_error - typical_error < 0.025 * np.log(y).var()
