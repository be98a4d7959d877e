"""An export with a built-in graph refuses a graph that differs in anything that it built in."""

import numpy as np
import pytest
from graphs import make_random_case
from numpy.testing import assert_allclose

import minigcn


@pytest.mark.parametrize("has_features", [True, False])
def test_fixed_graph_compares_each_field_in_any_order(has_features, tmp_path):
    case = make_random_case(12, 90, directed=True, weighted=True, has_attributes=True)
    fields = {"node_ids": list("abcdefghijkl"), "node_type": np.arange(12) % 2}
    graph = case.graph.replace(**fields, x=case.x if has_features else None)
    model = minigcn.NodeClassifier(model="gine", max_epochs=1).fit(graph, np.arange(12) % 3)
    model.to_onnx(tmp_path / "m.onnx", graph)
    exported = minigcn.load(tmp_path / "m.onnx")

    order = np.random.default_rng(0).permutation(12)
    fields = {name: np.array(values)[order] for name, values in fields.items()}
    permuted = case.permute_nodes(order).graph
    permuted = permuted.replace(**fields, x=permuted.x if has_features else None)
    assert_allclose(exported.predict_proba(permuted), model.predict_proba(permuted), atol=1e-5)

    changes = {
        "edge_attr": {"edge_attr": -graph.edge_attr},
        "edge_type": {"edge_type": (graph.edge_type + 1) % 3},
        "edges": {"edge_weight": graph.edge_weight * 2},
    }
    if has_features:
        changes["node_type"] = {"node_type": 1 - graph.node_type}
    for name, change in changes.items():
        with pytest.raises(ValueError, match=f"built in: the two differ in {name}"):
            exported.predict_proba(graph.replace(**change))


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_export_accepts_finite_features_whose_sum_overflows(layout, tmp_path):
    graph = minigcn.Graph(np.random.default_rng(0).uniform(1e38, 3e38, (12, 2)), [[0], [1]])
    model = minigcn.NodeClassifier(model="gcn", max_epochs=1).fit(graph, np.arange(12) % 3)
    model.to_onnx(tmp_path / "m.onnx", features=layout)
    actual = minigcn.load(tmp_path / "m.onnx").predict_proba(graph)
    assert_allclose(actual, model.predict_proba(graph), atol=1e-5)
