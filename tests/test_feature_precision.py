"""Features with a large offset or a rare large value, and edge weights in another unit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import minigcn
from minigcn import DataWarning, Graph, GraphRegressor, NodeRegressor

RNG, COUNT = np.random.default_rng(0), 120
OPTIONS = {"model": "sage", "hidden_dim": 8, "max_epochs": 20, "random_state": 0}
X = np.c_[RNG.integers(100, size=COUNT), np.exp(2 * RNG.normal(size=COUNT)).round(2)]
OFFSET, EDGES = np.array([2e12, -3e9]), RNG.integers(COUNT, size=(2, 200))


@pytest.mark.parametrize("node_type", [None, np.arange(COUNT) % 2])
def test_offset_changes_no_prediction(node_type, tmp_path):
    plain, graph = (Graph(x, EDGES, node_type=node_type) for x in (X, X + OFFSET))
    assert (plain.x.dtype, graph.x.dtype) == (np.float32, np.float64)
    reference, model = (NodeRegressor(**OPTIONS).fit(g, X[:, 0]) for g in (plain, graph))
    expected = reference.predict(plain)
    assert_allclose(model.predict(graph), expected, atol=0.02)
    piece = model.piece(graph, [3])
    assert_allclose(model.predict(piece.graph, piece.targets), expected[[3]], atol=0.02)
    attributions = (dict(m.explain(g, 3).features) for m, g in [(model, graph), (reference, plain)])
    assert next(attributions) == pytest.approx(next(attributions), abs=0.02)
    model.save(tmp_path / "m.npz")
    assert_allclose(minigcn.load(tmp_path / "m.npz").predict(graph), expected, atol=0.02)
    for fixed in None, graph:
        model.to_onnx(tmp_path / "m.onnx", fixed)
        assert_allclose(minigcn.load(tmp_path / "m.onnx").predict(graph), expected, atol=0.02)
    for options in {"portable": True}, {"features": "sparse"}:
        with pytest.raises(ValueError, match="float64 precision"):
            model.to_onnx(tmp_path / "m.onnx", **options)


@pytest.mark.parametrize("layout", [np.asarray, csr_array])
@pytest.mark.parametrize("node_type", [None, np.arange(COUNT) % 2])
def test_offset_among_one_hot_columns_changes_no_prediction(layout, node_type, tmp_path):
    plain, graph = (
        Graph(layout(np.c_[np.eye(40)[X[:, 0].astype(int) % 40], x]), EDGES, node_type=node_type)
        for x in (X[:, 0] + 1, X[:, 0] + OFFSET[0])
    )
    reference, model = (NodeRegressor(**OPTIONS).fit(g, X[:, 0]) for g in (plain, graph))
    expected = reference.predict(plain)
    assert_allclose(model.predict(graph), expected, atol=0.02)
    piece = model.piece(graph, [3])
    assert_allclose(model.predict(piece.graph, piece.targets), expected[[3]], atol=0.02)
    model.to_onnx(tmp_path / "m.onnx", features="dense")
    assert_allclose(minigcn.load(tmp_path / "m.onnx").predict(graph), expected, atol=0.02)


def test_edge_features_are_centred_before_float32(tmp_path):
    edges = [np.roll(np.arange(COUNT), 1), np.arange(COUNT)]
    plain, graph = (
        Graph(np.ones((COUNT, 1)), edges, directed=True, edge_attr=x) for x in (X, X + OFFSET)
    )
    options = OPTIONS | {"model": "gine"}
    reference, model = (NodeRegressor(**options).fit(g, X[:, 0]) for g in (plain, graph))
    # Training gine amplifies rounding errors, so compare its inputs.
    assert_allclose(
        model.fitted_.preprocessor.transform_graph(graph).edge_attr,
        reference.fitted_.preprocessor.transform_graph(plain).edge_attr,
        atol=1e-4,
    )
    expected, piece = model.predict(graph), model.piece(graph, [3])
    assert_allclose(model.predict(piece.graph, piece.targets), expected[[3]], atol=0.02)
    model.save(tmp_path / "m.npz")
    assert_allclose(minigcn.load(tmp_path / "m.npz").predict(graph), expected, atol=0.02)
    for fixed in None, graph:
        model.to_onnx(tmp_path / "m.onnx", fixed)
        assert_allclose(minigcn.load(tmp_path / "m.onnx").predict(graph), expected, atol=0.02)


def test_graphs_that_differ_only_beyond_float32_are_not_duplicates():
    graphs = [Graph([[2e12 + value]]) for value in range(12)]
    result = minigcn.cross_validate(GraphRegressor(**OPTIONS), graphs, np.arange(12.0), folds=2)
    assert [fold["count"] for fold in result["folds"]] == [6, 6]


def test_graphs_of_one_node_keep_integer_precision():
    graphs = [Graph([[1_700_000_000 + int(value)]]) for value in X[:, 0]]
    assert GraphRegressor(**OPTIONS).fit(graphs, X[:, 0]).score(graphs, X[:, 0]) > 0.95


@pytest.mark.parametrize("scaling", ["columns", "rows", "none"])
def test_model_without_offset_takes_float64_features(scaling):
    graph = Graph(np.c_[X / 100, np.full(COUNT, 12345.678)], EDGES)
    model = NodeRegressor(**OPTIONS, scaling=scaling).fit(graph, X[:, 0])
    assert (graph.x.dtype, model.transform(graph).dtype) == (np.float64, np.float32)
    assert "offset" not in model.scaling_.arrays


def test_rare_large_features_keep_their_order():
    amounts = np.r_[RNG.normal(100, 10, 985), np.geomspace(2000, 50_000, 15)]
    graph, y = Graph(amounts[:, None]), np.log(amounts)
    with pytest.warns(DataWarning, match="Outliers in the features"):
        predictions = NodeRegressor(model="mlp", random_state=0).fit(graph, y).predict(graph)
    assert np.abs(predictions - y)[-15:].mean() < 0.3


@pytest.mark.parametrize("factor", [0.001, 10])
def test_edge_weights_in_another_unit_warn(factor, recwarn):
    graph = Graph(X[:, :1], EDGES, RNG.uniform(20, 60, 200), directed=True)
    model = NodeRegressor(**OPTIONS).fit(graph, X[:, 0])
    model.predict(graph.replace(edge_weight=2 * graph.edge_weight))
    assert not recwarn.list
    with pytest.warns(DataWarning, match="median edge weight"):
        model.predict(graph.replace(edge_weight=factor * graph.edge_weight))
