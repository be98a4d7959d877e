"""Columns of labels and of pairs are matched by name, and a mask's integers are unambiguous."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import minigcn
from minigcn import Graph, read_tables

RNG = np.random.default_rng(0)
X, EDGES = RNG.normal(size=(60, 2)), RNG.integers(60, size=(2, 120))
OPTIONS = {"model": "mlp", "max_epochs": 20, "lr": 0.05, "random_state": 0}


@pytest.mark.parametrize("frame_class", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("estimator", [minigcn.NodeClassifier, minigcn.NodeRegressor])
def test_label_columns_are_scored_by_name(estimator, frame_class, tmp_path):
    values = X if estimator.is_regression else (X > 0) * 1
    graph, y = Graph(X, EDGES), frame_class({"p": values[:, 0], "q": values[:, 1]})
    estimator(**OPTIONS).fit(graph, y).save(tmp_path / "m.npz")
    model = minigcn.load(tmp_path / "m.npz")
    assert model.score(graph, y[["q", "p"]]) == model.score(graph, values) > 0.7
    assert minigcn.evaluate(model, graph, y[["q", "p"]]) == minigcn.evaluate(model, graph, values)


@pytest.mark.parametrize("frame_class", [pd.DataFrame, pl.DataFrame, dict])
def test_pair_columns_are_matched_to_edge_table(frame_class):
    graph = read_tables({"user": EDGES[0] % 20, "film": EDGES[1] % 20}, two_sided=True).graph
    model = minigcn.LinkPredictor(model="lightgcn", max_epochs=2).fit(graph)
    expected = model.predict_proba(graph, [["1", "2"], ["3", "4"]])
    strings = frame_class({"film": ["3", "4"], "user": ["1", "2"]})
    for pairs in strings, minigcn.ids(frame_class({"film": [3, 4], "user": [1, 2]})):
        assert_array_equal(model.predict_proba(graph, pairs), expected)


@pytest.mark.parametrize("convert", [list, np.array, pd.Series, np.float64])
def test_mask_of_integer_ids_is_not_read_as_positions(convert):
    graph, y = Graph(X, EDGES, node_ids=range(60, 0, -1)), X[:, 0] > 0
    model, numbers = minigcn.NodeClassifier(**OPTIONS), convert(list(range(1, 21)))
    with pytest.raises(ValueError, match="train_mask could be positions"):
        model.fit(graph, y, numbers)
    model.fit(graph, y, np.arange(30))  # no node has the id 0
    is_correct = model.predict(graph) == (y := RNG.permutation(y))
    assert model.score(graph, y, minigcn.positions(numbers)) == is_correct[1:21].mean()
    assert model.score(graph, y, minigcn.ids(range(1, 21))) == is_correct[40:].mean()


def test_later_table_gives_labels_in_order_of_training():
    nodes = {"id": range(60), "a": RNG.normal(size=60), "p": X[:, 0], "q": X[:, 1]}
    data = read_tables(nodes=nodes, label=["p", "q"], numeric_label=True)
    model = minigcn.NodeRegressor(**OPTIONS).fit(data.graph, data.y)
    assert_array_equal(read_tables(nodes=nodes, label=["Q", "p"], like=model).y, X)


@pytest.mark.parametrize("argument", ["x", "edge_attr"])
def test_categorical_column_is_not_read_as_amounts(argument):
    frame, edges = pd.DataFrame({"region": pd.Categorical([30, 10, 20])}), [[0, 1, 2], [1, 2, 0]]
    with pytest.raises(ValueError, match=f"'region' of {argument} is categorical"):
        Graph(edge_index=edges, **{argument: frame})
    graph = Graph(edge_index=edges, **{argument: pd.get_dummies(frame)})
    assert_array_equal(getattr(graph, argument), np.eye(3)[[2, 0, 1]])
