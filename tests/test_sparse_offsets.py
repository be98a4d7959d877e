"""Large offsets in a long table, in a mostly zero sparse column, and for labels on edges."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import minigcn
from minigcn import EdgeRegressor, Graph, NodeRegressor

RNG, COUNT, OFFSET = np.random.default_rng(0), 200, 1.7e9
VALUES = RNG.integers(1, 60, COUNT)
OPTIONS = {"model": "mlp", "max_epochs": 150, "random_state": 0}


@pytest.mark.parametrize("step", [1, 3])
def test_long_table_values_are_centred(step, tmp_path):
    ids = [f"n{i}" for i in range(COUNT)]
    is_listed = np.arange(COUNT) % step == 0
    y = np.where(is_listed, VALUES, -30.0) + RNG.normal(0, 2, COUNT)
    rows = [(ids[i], "seen", OFFSET + VALUES[i]) for i in np.flatnonzero(is_listed)]
    rows += [(node, f"tag{i % 4}", 1.0) for i, node in enumerate(ids)]
    features = {name: [row[i] for row in rows] for i, name in enumerate(["id", "feature", "value"])}
    tables = {"source": ids[:-1], "target": ids[1:]}, {"id": ids}, features
    graph = minigcn.read_tables(*tables).graph
    model = NodeRegressor(**OPTIONS).fit(graph, y)
    assert model.score(graph, y, is_listed) > 0.9
    model.save(tmp_path / "m.npz")
    loaded, expected = minigcn.load(tmp_path / "m.npz"), model.predict(graph)
    assert_allclose(loaded.predict(minigcn.read_tables(*tables, like=loaded).graph), expected)

    model.to_onnx(tmp_path / "m.onnx", features="columns")
    nodes = [{"id": node, "features": {}} for node in ids]
    for node, feature, value in rows:
        nodes[ids.index(node)]["features"][feature] = value
    session = minigcn.runtime.open_model(tmp_path / "m.onnx")
    actual = [row["prediction"] for row in minigcn.runtime.predict_rows(session, nodes, [])]
    assert_allclose(actual, expected, atol=0.01)


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_sparse_column_that_float32_would_merge_is_refused(dtype):
    x = np.c_[np.ones(COUNT), (OFFSET + VALUES) * (np.arange(COUNT) % 4 == 1)].astype(dtype)
    with pytest.raises(ValueError, match=r"column 1 .* precision of float32"):
        Graph(csr_array(x))


def test_large_sparse_values_with_a_wide_range_are_accepted():
    x = RNG.uniform(1e8, 2e8, (20_000, 2)) * (RNG.random((20_000, 2)) < 0.4)
    assert Graph(csr_array(x)).x.dtype == np.float32


@pytest.mark.parametrize("field", ["x", "edge_attr"])
def test_edge_regressor_keeps_small_differences(field):
    pairs, column = np.array([np.arange(COUNT), RNG.permutation(COUNT)]), OFFSET + VALUES[:, None]
    graph = Graph(edge_index=pairs, directed=True, **{field: column})
    model = EdgeRegressor(**OPTIONS).fit(graph, None, VALUES)
    assert np.abs(model.predict(graph, graph) - VALUES).mean() < 5
