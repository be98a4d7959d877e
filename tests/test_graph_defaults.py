"""The candidates and the optimizer of a default fit on whole graphs."""

import numpy as np
import pytest

from minigcn import Graph, GraphRegressor
from minigcn.tasks import graph as graph_task
from minigcn.training.muon import Muon

FAST = {"hidden_dim": 8, "max_epochs": 2, "random_state": 0}


@pytest.fixture(autouse=True)
def lower_min_graph_count(monkeypatch):
    monkeypatch.setattr(graph_task, "MIN_SELECTION_GRAPH_COUNT", 30)


def generate_graphs(count, has_edge_features=True):
    rng = np.random.default_rng(0)
    x, amounts = rng.normal(size=(count, 3, 2)), rng.normal(size=(count, 2))
    attributes = amounts if has_edge_features else [None] * count
    graphs = [Graph(a, [[0, 1], [1, 2]], edge_attr=b) for a, b in zip(x, attributes, strict=True)]
    return graphs, x[:, 0, 0] + amounts.sum(axis=1)


def test_with_edge_features_three_candidates_are_trained_once():
    model = GraphRegressor(**FAST).fit(*generate_graphs(50))
    assert len(model.leaderboard_) == 3
    assert max(row["networks_kept"] for row in model.leaderboard_) == 1


@pytest.mark.parametrize(
    ("data", "options", "expects_muon"),
    [
        ((50,), {}, True),
        ((20,), {}, False),
        ((50, False), {}, False),
        ((50,), {"validation_share": 0}, False),
    ],
)
def test_muon_needs_graphs_edge_features_and_validation(data, options, expects_muon, monkeypatch):
    step, calls = Muon.step, []
    monkeypatch.setattr(Muon, "step", lambda self: calls.append(step(self)))
    model = GraphRegressor(model="gine", **FAST, **options).fit(*generate_graphs(*data))
    assert bool(calls) == expects_muon
    assert model.settings_["patience"] == (15 if expects_muon else 30)
