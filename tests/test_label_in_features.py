"""A fit stops if a named feature is the label, also where `read_tables` never saw that label."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from minigcn import Graph, NodeClassifier, NodeRegressor, from_networkx, read_tables

RNG = np.random.default_rng(0)
EDGES = RNG.integers(80, size=(2, 160))
FRAME = pd.DataFrame({"age": RNG.normal(40, 9, 80), "churn": RNG.integers(2, size=80)})
FRAME["price"] = RNG.lognormal(3, 1, 80)
OPTIONS = {"model": "mlp", "max_epochs": 1}


@pytest.mark.parametrize(
    ("estimator", "y", "name"),
    [
        (NodeClassifier, FRAME.churn, "churn"),
        (NodeClassifier, FRAME.churn.map({0: "stayed", 1: "left"}), "churn"),
        (NodeClassifier, np.c_[RNG.integers(2, size=80), FRAME.churn], "churn"),
        (NodeRegressor, np.log(FRAME.price), "price"),
    ],
)
def test_frame_that_holds_label_is_refused(estimator, y, name):
    graph = Graph(FRAME, EDGES)
    with pytest.raises(ValueError, match=f"feature '{name}' is y"):
        estimator(**OPTIONS).fit(graph, y)
    assert len(estimator(**OPTIONS).fit(graph.replace(feature_names=None), y).predict(graph)) == 80


def test_table_read_without_label_is_refused():
    nodes = {"id": range(80), "city": [f"c{i // 2}" for i in range(80)]}
    nodes["team"] = RNG.choice(["red", "green", "blue"], 80)
    graph = read_tables(nodes=nodes).graph
    with pytest.raises(ValueError, match="feature 'team=blue' is y"):
        NodeClassifier(**OPTIONS).fit(graph, nodes["team"])
    model = NodeClassifier(**OPTIONS).fit(graph.replace(feature_names=None), nodes["team"])
    assert len(model.predict(graph)) == 80


def test_networkx_attribute_that_is_label_is_refused():
    network = nx.path_graph(80)
    nx.set_node_attributes(network, FRAME.to_dict("index"))
    with pytest.raises(ValueError, match="feature 'churn' is y"):
        NodeClassifier(**OPTIONS).fit(from_networkx(network, list(FRAME)), FRAME.churn)


def test_feature_that_separates_classes_is_kept():
    model = NodeClassifier(**OPTIONS).fit(Graph(FRAME, EDGES), FRAME.age > 40)
    assert model.classes_.tolist() == [False, True]
