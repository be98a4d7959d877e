"""Suggestions for and of nodes that have no edges."""

import numpy as np
import pytest

import minigcn
from minigcn import Graph, LinkPredictor

pytestmark = pytest.mark.filterwarnings("ignore::minigcn.DataWarning")

USER_COUNT, ITEM_COUNT, NEW_COUNT = 100, 48, 12
NODE_COUNT = USER_COUNT + ITEM_COUNT
NEW_NODES = NODE_COUNT + np.arange(NEW_COUNT)


def build_graph(features, is_two_sided, new_side=None):
    """Each user has 6 items of its own group, which is its index modulo 4."""
    rng, count = np.random.default_rng(1), NODE_COUNT + NEW_COUNT * bool(new_side)
    users = np.repeat(np.arange(USER_COUNT), 6)
    items = USER_COUNT + users % 4 + 4 * rng.random((USER_COUNT, 12)).argsort()[:, :6].ravel()
    x = {"group": np.eye(4)[np.arange(count) % 4], "noise": rng.normal(size=(count, 3))}
    sides = np.repeat(["source", "target", new_side or ""], [USER_COUNT, ITEM_COUNT, NEW_COUNT])
    types = sides[:count] if is_two_sided else None
    ids = [f"n{index}" for index in range(count)]
    return Graph(x.get(features), [users, items], node_ids=ids, node_type=types)


def fit_links(features, is_two_sided, **options):
    options = {"model": "lightgcn", "hidden_dim": 16, "max_epochs": 30, "random_state": 0} | options
    return LinkPredictor(two_sided=is_two_sided, **options).fit(build_graph(features, is_two_sided))


@pytest.mark.parametrize("validation_share", ["auto", 0.0])
@pytest.mark.parametrize("is_two_sided", [False, True])
@pytest.mark.parametrize("features", [None, "noise"])
def test_isolated_candidates_rank_below_likely_ones(features, is_two_sided, validation_share):
    model = fit_links(features, is_two_sided, validation_share=validation_share)
    graph = build_graph(features, is_two_sided, "target")
    top_nodes, _ = model.recommend(graph, 5, np.arange(USER_COUNT))
    assert np.isin(top_nodes, NEW_NODES).mean() < 0.05


@pytest.mark.parametrize("name", ["lightgcn", "sage"])
@pytest.mark.parametrize("is_two_sided", [False, True])
def test_isolated_nodes_are_matched_by_their_features(is_two_sided, name):
    model = fit_links("group", is_two_sided, model=name)
    top_nodes, _ = model.recommend(build_graph("group", is_two_sided, "source"), 5, NEW_NODES)
    assert (top_nodes % 4 == NEW_NODES[:, None] % 4).mean() > 0.9
    users = np.arange(USER_COUNT)
    top_nodes, _ = model.recommend(
        build_graph("group", is_two_sided, "target"), 3, users, NEW_NODES
    )
    assert (top_nodes % 4 == users[:, None] % 4).mean() > 0.9


def test_isolated_node_of_unknown_side_can_be_named_as_a_candidate():
    model = LinkPredictor(model="sgc", max_epochs=20, random_state=0).fit(
        build_graph("group", False)
    )
    graph = build_graph("group", False, "target")
    assert model.fitted_.task.is_bipartite
    assert not np.isin(model.recommend(graph, 60, ["n0"])[0], NEW_NODES).any()
    top_nodes, probabilities = model.recommend(graph, 3, ["n1"], NEW_NODES)
    assert (top_nodes % 4 == 1).all()
    pairs = minigcn.positions([top_nodes[0], [1, 1, 1]])
    assert model.predict_proba(graph, pairs) == pytest.approx(probabilities[0], abs=1e-5)
