"""Inputs from other libraries, and integers that are ambiguous between ids and indices."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tasks import TASKS

import minigcn
from minigcn import Graph, NodeClassifier, from_networkx, from_pyg, ids, positions

FAST_OPTIONS = {"model": "gcn", "max_epochs": 3, "random_state": 0}


@pytest.fixture
def pyg():
    return pytest.importorskip("torch_geometric", reason='needs the peers: pip install ".[bench]"')


def test_ambiguous_integer_requires_ids_or_positions():
    graph = from_networkx(nx.path_graph(range(1, 21)))
    model = NodeClassifier(**FAST_OPTIONS).fit(graph, {node: node > 10 for node in range(1, 21)})
    expected = model.predict_proba(graph)
    for method in model.predict, model.explain, model.piece, model.transform:
        for node in 10, [10], np.array([20]):
            with pytest.raises(ValueError, match=r"minigcn.ids.*minigcn.positions"):
                method(graph, node)
    assert (model.explain(graph, ids(10)).node, model.explain(graph, positions(10)).node) == (
        10,
        11,
    )
    assert_allclose(model.predict_proba(graph, ids([10, 20])), expected[[9, 19]], atol=1e-6)
    assert_allclose(model.predict_proba(graph, [0]), expected[[0]], atol=1e-6)  # no id is 0
    assert len(model.predict(graph, np.arange(20) < 5)) == 5
    piece = pickle.loads(pickle.dumps(model.piece(graph, ids([2, 3]))))
    assert_allclose(model.predict_proba(piece.graph, piece.targets), expected[[1, 2]], atol=1e-6)


def test_integer_pairs_are_marked_as_ids_or_positions():
    graph = from_networkx(nx.path_graph(range(1, 60)))
    links = minigcn.LinkPredictor(**FAST_OPTIONS).fit(graph)
    expected = links.predict_proba(graph, minigcn.positions([np.arange(58), np.arange(1, 59)]))
    assert_allclose(links.predict_proba(graph, minigcn.ids([[4], [5]])), expected[[3]], atol=1e-6)


def test_unindexed_arrays_are_rejected_for_permuted_integer_ids():
    network, x = nx.Graph([(2, 0), (0, 1)]), np.eye(3)
    with pytest.raises(ValueError, match=r"row 0 of x.*data frame"):
        from_networkx(network, x)
    graph = from_networkx(network, pd.DataFrame(x).loc[list(network)])
    assert_array_equal(graph.x, x[[2, 0, 1]])
    with pytest.raises(ValueError, match=r"row 0 of y.*dict"):
        NodeClassifier(**FAST_OPTIONS).fit(graph, [0, 1, 1])
    assert NodeClassifier(**FAST_OPTIONS).fit(
        graph, dict(enumerate([0, 1, 1]))
    ).classes_.tolist() == [
        0,
        1,
    ]
    with pytest.raises(ValueError, match=r"index of x.*sort_index"):
        Graph(pd.DataFrame(x, index=[2, 0, 1]), [[0], [1]])


def test_one_hot_labels_with_zero_rows_require_mask():
    graph, y = Graph(np.eye(8)), np.eye(8, 2)[[0, 1, 0, 1, 5, 5, 5, 5]]
    for masks in (), ([0, 1], [2, 4]):
        with pytest.raises(ValueError, match="one-hot with unlabelled rows"):
            NodeClassifier(**FAST_OPTIONS).fit(graph, y, *masks)
    assert NodeClassifier(**FAST_OPTIONS).fit(graph, y, np.arange(8)).predict(graph).shape == (8, 2)


def test_parallel_edges_are_summed_and_unknown_weight_raises():
    network = nx.MultiGraph([("a", "b"), ("b", "a"), ("b", "c")])
    assert from_networkx(network).get_adjacency("none").toarray()[1].tolist() == [2, 1, 1]
    assert not from_networkx(network, weight=None).weighted
    with pytest.raises(ValueError, match=r"'wieght', only \['weight'\]"):
        from_networkx(nx.karate_club_graph(), weight="wieght")


def test_from_pyg_keeps_weights_and_edge_features(pyg):
    import torch

    x, edges, weights = torch.eye(3), torch.tensor([[0, 1], [1, 2]]), torch.tensor([9.0, 0.5])
    expected = Graph(None, edges.numpy(), weights.numpy()).adjacency.toarray()
    for parts in (
        {"edge_index": edges, "edge_weight": weights[:, None]},
        {"edge_index": edges, "weight": weights},
        {"adj": torch.tensor([[0, 9, 0], [9, 0, 0.5], [0, 0.5, 0]])},
    ):
        assert_allclose(from_pyg(pyg.data.Data(x=x, **parts)).adjacency.toarray(), expected)
    graph = from_pyg(pyg.data.Data(x, edges, torch.eye(2)))
    assert not graph.weighted and graph.edge_attr.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("head", ["lin.weight", "out_lin.weight"])
def test_gcn_from_pyg_rejects_linear_head(head):
    with pytest.raises(ValueError, match=f"Only GCNConv.*{head}"):
        minigcn.GCN.from_pyg({"conv.lin.weight": np.ones((4, 3)), head: np.ones((2, 4))})


def test_fixed_graph_export_requires_edges_to_recommend(tmp_path):
    graph = TASKS["links"].generate_data(30)
    TASKS["links"].fit(graph).to_onnx(tmp_path / "m.onnx", graph)
    model = pickle.loads(pickle.dumps(minigcn.load(tmp_path / "m.onnx")))
    for call in model.recommend, lambda g: model.score(g, [[0], [1]]):
        with pytest.raises(ValueError, match="needs those edges too"):
            call(Graph(graph.x))
    assert model.recommend(graph, 2)[0].shape == (30, 2)


def test_featureless_model_exports_with_fixed_subgraph(tmp_path):
    model = NodeClassifier(**FAST_OPTIONS).fit(
        Graph(None, [[0, 2], [1, 3]], node_ids="abcd"), [0, 1] * 2
    )
    subgraph = Graph(None, [[0], [1]], node_ids="abc")
    model.to_onnx(tmp_path / "m.onnx", subgraph)
    assert_allclose(
        minigcn.load(tmp_path / "m.onnx").predict_proba(subgraph),
        model.predict_proba(subgraph),
        atol=1e-6,
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_output_overflow_raises():
    graph = TASKS["links"].generate_data(30)
    model = NodeClassifier(**FAST_OPTIONS, scaling="none").fit(graph, np.arange(30) % 2)
    model.model_.gcn_1.weight.data[:] = 9
    with pytest.raises(ValueError, match="overflowed"):
        model.predict(graph.replace(x=np.full((30, 3), 3e38)))


@pytest.mark.parametrize("weight", [1, 1e-42])
def test_subnormal_edge_weights_export(weight, tmp_path):
    graph = Graph(np.eye(300, 3), [np.arange(299), np.arange(1, 300)], np.r_[1e-42, [weight] * 298])
    model = NodeClassifier(**FAST_OPTIONS | {"model": "sage"}).fit(graph, np.arange(300) % 2)
    model.to_onnx(tmp_path / "m.onnx")
    assert_allclose(
        minigcn.load(tmp_path / "m.onnx").predict_proba(graph),
        model.predict_proba(graph),
        atol=1e-5,
    )


def test_dataframe_with_permuted_id_column_raises():
    with pytest.raises(ValueError, match=r"set_index\('id'\)"):
        from_networkx(nx.path_graph([3, 1, 2]), pd.DataFrame({"id": [1, 2, 3], "a": [1.0, 2, 3]}))
