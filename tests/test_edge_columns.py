"""Edge weights in another unit, rare edge categories, and the count of repeated edges."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigcn
from minigcn import DataWarning, Graph, NodeRegressor

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("scale_weights", [True, False])
def test_other_weight_unit_warns_if_training_median_is_one(scale_weights, tmp_path):
    weights = np.resize([1, 1, 1, 2], 40)
    graph = Graph(np.eye(20), RNG.integers(20, size=(2, 40)), weights, directed=True)
    model = NodeRegressor(model="gcn", max_epochs=1, scale_weights=scale_weights)
    model.fit(graph, np.arange(20)).save(tmp_path / "m.npz")
    with pytest.warns(DataWarning, match="median edge weight is 60, and in training it was 1"):
        minigcn.load(tmp_path / "m.npz").predict(graph.replace(edge_weight=60 * weights))


def test_truncated_edge_category_keeps_frequent_values_and_blank():
    frequent, rare = [f"z{i}" for i in range(1023)], [f"a{i}" for i in range(50)]
    cells = ["", *rare * 2, *frequent * 3]
    rows = np.arange(len(cells))
    edges = {"source": rows // 60, "target": 100 + rows % 60, "shop": cells}
    data = minigcn.read_tables(edges, category=["shop"], one_sided=True)
    (spec,) = minigcn.graph.signature.decode_schema(data.graph.encoding).get_features("edge")
    assert list(spec.encoder.vocabulary) == ["", *sorted(frequent)]
    assert data.graph.edge_attr.sum(axis=1).tolist() == [1] + [0] * 100 + [1] * 3069
    assert "100 rows have none of them" in " ".join(data.notes)


def test_option_in_the_note_on_repeats_uses_their_count(tmp_path):
    counts = RNG.integers(1, 9, 60)
    pairs = [(f"a{i}", f"b{i}") for i, n in enumerate(counts) for _ in range(n)]
    pairs.append(pairs[0][::-1])  # the other direction is no repeat
    edges = {"source": [a for a, _ in pairs], "target": [b for _, b in pairs]}
    nodes = {"id": [f"{side}{i}" for side in "ab" for i in range(60)], "noise": RNG.random(120)}
    assert "pass edge_features='repeats'" in " ".join(minigcn.read_tables(edges, nodes).notes)

    graph, y = minigcn.read_tables(edges, nodes, edge_features="repeats").graph, np.tile(counts, 2)
    assert graph.edge_attr[:-1, 0].tolist() == np.repeat(counts, counts).tolist()
    model = NodeRegressor(model="gine", max_epochs=60, random_state=0).fit(graph, y)
    assert model.score(minigcn.read_tables(edges, nodes, like=model).graph, y) > 0.8
    model.to_onnx(tmp_path / "m.onnx", features="columns")
    actual = minigcn.load(tmp_path / "m.onnx").predict(graph)
    assert_allclose(actual, model.predict(graph), atol=1e-3)
