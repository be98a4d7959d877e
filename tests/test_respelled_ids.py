"""The id 7.0, as pandas writes it in a column with blanks, is the id 7."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigcn
from minigcn import EdgeRegressor, Graph, LinkPredictor, NodeClassifier

RNG, COUNT = np.random.default_rng(0), 30
EDGES, IDS = RNG.integers(COUNT, size=(2, 90)), np.arange(COUNT) + 100
GRAPH, OPTIONS = Graph(None, EDGES, node_ids=IDS), {"max_epochs": 3, "random_state": 0}


@pytest.fixture(params=[float, "{}.0".format])
def respelled_ids(request):
    return list(map(request.param, IDS.tolist()))


def test_node_vectors_match_in_python_and_in_a_fixed_graph(respelled_ids, tmp_path):
    model = NodeClassifier(model="gcn", **OPTIONS).fit(GRAPH, IDS % 2)
    model.to_onnx(tmp_path / "m.onnx", GRAPH)
    for predictor in model, minigcn.load(tmp_path / "m.onnx"):
        actual = predictor.predict_proba(GRAPH.replace(node_ids=respelled_ids))
        assert_allclose(actual, model.predict_proba(GRAPH), atol=1e-5)


def test_selection_matches(respelled_ids):
    assert GRAPH.select(minigcn.ids(respelled_ids[3:5])).tolist() == [3, 4]
    assert GRAPH.replace(node_ids=respelled_ids).select(minigcn.ids(103)).tolist() == [3]


def test_stored_edge_labels_match(respelled_ids):
    graph = GRAPH.replace(edge_time=np.arange(90), directed=True)
    model = EdgeRegressor(model="mlp", **OPTIONS).fit(graph, None, EDGES[0] / 2)
    pairs = minigcn.positions(EDGES[:, :9])
    actual = model.predict(graph.replace(node_ids=respelled_ids), pairs)
    assert_allclose(actual, model.predict(graph, pairs))


def test_target_without_edges_keeps_its_side(respelled_ids):
    graph = Graph(None, [EDGES[0] % 10, 10 + EDGES[1] % 20], node_ids=IDS)
    task = LinkPredictor(model="sgc", **OPTIONS).fit(graph).fitted_.task
    edgeless = Graph(node_ids=respelled_ids)
    assert (task.find_targets(edgeless) == task.find_targets(graph)).all()
