"""A network that branches on its input runs as written, and is exported correctly or refused."""

from functools import partial

import numpy as np
import pytest
from graphs import make_random_case
from numpy.testing import assert_allclose
from test_custom_networks import MiddleFunctionNetwork

import minigcn
from minigcn import NodeClassifier, Tensor, ops

GRAPH, Y = make_random_case(400, 600).graph, np.arange(400) % 2
# Each is False on every small graph. Those on sizes are True on GRAPH.
SIZE_CONDITIONS = {
    "shape": lambda h, adj: h.shape[0] > 300,
    "equality": lambda h, adj: h.shape[0] == 400,
    "length": lambda h, adj: len(h.data) // 400,
    "size": lambda h, adj: h.data.size > 1200,
    "range": lambda h, adj: 399 in range(h.shape[0]),
    "node count": lambda h, adj: adj.num_nodes > 300,
    "matrix": lambda h, adj: adj.adjacency.shape[1] > 300,
    "degrees": lambda h, adj: adj.degrees.size > 300,
    "edge rows": lambda h, adj: ops.senders(adj, h).shape[0] > 1500,
}
VALUE_CONDITIONS = {
    "data": lambda h, adj: h.data.max() > 1e6,
    "item": lambda h, adj: h.max().item() > 1e6,
    "truth": lambda h, adj: ops.relu(h.max() - 1e6),
}


def fit_network(middle, **options):
    factory = partial(MiddleFunctionNetwork, middle=middle)
    options |= {"max_epochs": 3, "calibrate": False, "random_state": 0}
    return NodeClassifier(model=factory, **options).fit(GRAPH, Y)


def fit_conditional_network(condition):
    return fit_network(lambda h, adj: adj @ h if condition(h, adj) else h)


@pytest.mark.parametrize("name", SIZE_CONDITIONS)
def test_branch_on_size_runs_as_written_and_exports_only_with_fixed_graph(name, tmp_path):
    model = fit_conditional_network(SIZE_CONDITIONS[name])
    expected = fit_network(lambda h, adj: adj @ h).predict_proba(GRAPH)
    assert_allclose(model.predict_proba(GRAPH, nodes=[3, 4]), expected[[3, 4]], atol=1e-4)
    with pytest.raises(ValueError, match=r"not written.*can branch"):
        model.to_onnx(tmp_path / "m.onnx")
    model.to_onnx(tmp_path / "m.onnx", GRAPH)
    assert_allclose(minigcn.load(tmp_path / "m.onnx").predict_proba(GRAPH), expected, atol=1e-4)


@pytest.mark.parametrize("name", VALUE_CONDITIONS)
def test_branch_on_values_is_not_planned_or_exported(name, tmp_path):
    model = fit_conditional_network(VALUE_CONDITIONS[name])
    assert "a tensor's values" in model.obstacle_
    for graph in None, GRAPH:
        with pytest.raises(ValueError, match=r"not written.*can branch"):
            model.to_onnx(tmp_path / "m.onnx", graph)


def test_branch_on_weight_or_global_generator_is_not_planned():
    class WeightBranch(MiddleFunctionNetwork):
        def forward(self, x, adj):
            h = self.first(x)
            return self.last(h if self.first.weight.data.max() < 50 else adj @ h)

    model = NodeClassifier(model=partial(WeightBranch, middle=None), max_epochs=1).fit(GRAPH, Y)
    assert "a weight's values" in model.obstacle_
    model = fit_conditional_network(lambda h, adj: np.random.random() < 1e-9)  # noqa: NPY002
    assert "random numbers" in model.obstacle_


def test_module_that_branches_on_matrix_shape_is_not_exported(tmp_path):
    network = MiddleFunctionNetwork(3, 2, lambda h, adj: adj @ h if adj.shape[0] > 300 else h)
    with pytest.raises(ValueError, match="a row count"):
        minigcn.export_onnx(network, tmp_path / "m.onnx", (GRAPH.x, Tensor(GRAPH.adjacency)))


def test_static_shapes_and_in_place_operators_are_planned_and_exported(tmp_path):
    def update_in_place(h, adj):
        assert h.shape == (adj @ h).shape
        assert (h.data.dtype, h.ndim, h.shape[1]) == (np.float32, 2, 4)
        alias, degrees = h, ops.degrees(adj)
        degrees += 1
        h += adj @ (h * h)
        heads = h.reshape(h.shape[0], 2, -1)
        heads *= 2
        return alias / degrees

    model = fit_network(update_in_place)
    expected = fit_network(lambda h, adj: (h + adj @ (h * h)) * 2 / (ops.degrees(adj) + 1))
    assert (model.obstacle_, model.hops_) == (None, 1)
    assert_allclose(model.predict_proba(GRAPH), expected.predict_proba(GRAPH), atol=1e-5)
    model.to_onnx(tmp_path / "m.onnx")
    exported = minigcn.load(tmp_path / "m.onnx")
    assert_allclose(exported.predict_proba(GRAPH), expected.predict_proba(GRAPH), atol=1e-5)
