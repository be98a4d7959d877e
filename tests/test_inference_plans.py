"""Whole-graph prediction: fused steps, and the caches that must follow every change."""

import gc
import weakref

import numpy as np
import pytest
from graphs import make_random_case, randomize_weights, run_in_blocks
from numpy.testing import assert_allclose, assert_array_equal
from test_large_graphs import predict_unplanned

import minigcn
from minigcn import Graph, NodeClassifier, Tensor, ops
from minigcn.kernels.dense import apply_row

GRAPH, Y = make_random_case(60, 150, 40).graph, np.arange(60) % 3


def fit_random_model(name, graph=GRAPH):
    model = NodeClassifier(model=name, max_epochs=1, num_layers=2).fit(graph, Y)
    randomize_weights(model.model_)
    return model


def assert_matches_unplanned(model, graph=GRAPH):
    expected = predict_unplanned(model, graph)
    assert_allclose(model.predict_proba(graph), expected, atol=1e-4)
    assert_allclose(model.predict_proba(graph, nodes=[7, 2]), expected[[7, 2]], atol=1e-4)


class Negation(minigcn.Module):
    def forward(self, x, adj):
        return x[:, :3] * -float(x.shape[0] > 0)


CHANGES = {
    "one element": lambda network: network.layer_1.weight.data.__setitem__((1, 1), 50),
    "assign": lambda network: network.layer_2.bias.assign([3, 0, -3]),
    "new parameter": lambda network: setattr(network.layer_2, "bias", minigcn.Parameter([3, 0, 0])),
    "no parameter": lambda network: setattr(network.layer_1, "bias", None),
    "attribute": lambda network: setattr(network, "alpha", 0.9),
    "custom layer": lambda network: setattr(network, "layer_2", Negation()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_prediction_follows_a_change_to_the_network(change):
    model = fit_random_model("appnp")
    assert_matches_unplanned(model)
    before = model.predict_proba(GRAPH)
    CHANGES[change](model.model_)
    assert_matches_unplanned(model)
    assert not np.allclose(model.predict_proba(GRAPH), before, atol=1e-3)


def test_plan_does_not_read_a_replaced_weight_array():
    model = NodeClassifier(model="mlp", scaling="none", max_epochs=1).fit(GRAPH, Y)
    expected, state = model.predict_proba(GRAPH), model.model_.state_dict()
    model.model_.layer_1.weight.data[:] = 0
    model.model_.load_state_dict(state)
    assert_array_equal(model.predict_proba(GRAPH), expected)


def test_structural_features_follow_the_edges():
    model = fit_random_model("ressage")
    other_edges = GRAPH.replace(**GRAPH.take_edges(slice(40)))
    for graph in GRAPH, GRAPH.replace(x=-GRAPH.x), other_edges, GRAPH:
        assert_matches_unplanned(model, graph)


@pytest.mark.parametrize("name", ["appnp", "sage"])
def test_first_layer_runs_while_new_edges_are_sorted(name, monkeypatch):
    monkeypatch.setattr("minigcn.planning.blocks.MIN_PARALLEL_EDGES", 0)
    model = fit_random_model(name)
    probabilities = model.predict_proba(Graph(GRAPH.x, GRAPH.edge_index))
    assert_allclose(probabilities, predict_unplanned(model, GRAPH), atol=1e-4)


def test_cached_plan_does_not_retain_the_graph():
    model, graph = fit_random_model("ressage"), Graph(GRAPH.x, GRAPH.edge_index)
    assert_matches_unplanned(model, graph)
    references = [weakref.ref(value) for value in (graph, graph.x, graph.pattern)]
    del graph
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


@pytest.mark.parametrize(
    ("shift", "scale"), [(0.5, 2), (3000, 1), (0, 1e-30), (0, 1e30), (5, 0), (0, -1)]
)
def test_fused_rescaling_keeps_precision(shift, scale):
    layer, graph = minigcn.Linear(40, 3), GRAPH.replace(x=3 * GRAPH.x / (scale or 1) + shift)
    shifts, scales = np.full((2, 40), [[shift], [scale]], np.float32)

    def forward(x, _):
        return layer(ops.rescale(x, shifts, scales, 4.0))

    with minigcn.no_grad():
        expected = forward(Tensor(graph.x), graph).data
        assert_allclose(run_in_blocks(forward, graph.x, graph), expected, atol=1e-5)


def build_random_forward(seed, width=5):
    """A random expression in which any intermediate value can have several consumers."""
    rng = np.random.default_rng(seed)

    def draw_weight(*shape):
        return minigcn.Parameter(rng.normal(0, 0.5, shape).astype("f"))

    def draw_step():
        w, row = draw_weight(width, width), draw_weight(width)
        wide, matrix_row = draw_weight(2 * width, width), draw_weight(1, width)
        steps = [
            lambda a, b, adj: a @ w,
            lambda a, b, adj: a @ w + row,
            lambda a, b, adj: a + b,
            lambda a, b, adj: 0.5 - a * row,
            lambda a, b, adj: matrix_row + a / 3,
            lambda a, b, adj: a * ops.tanh(b[:, :1]) - b[:, 1:2],
            lambda a, b, adj: ops.relu(a),
            lambda a, b, adj: adj @ a,
            lambda a, b, adj: ops.rescale(a, row.data, abs(w.data[0]), 1.0),
            lambda a, b, adj: ops.rescale(a, 0.5, 2.0, 1.0),
            lambda a, b, adj: ops.append_columns(a, b) @ wide,
            lambda a, b, adj: a + ops.log(adj @ ops.degrees(adj) + 1) * row,
            lambda a, b, adj: ops.aggregate(
                adj, ops.relu(ops.senders(adj, a) @ w + ops.receivers(adj, b) + row), "mean"
            ),
        ]
        return steps[rng.integers(len(steps))], rng.random()

    first, steps = draw_weight(40, width), [draw_step() for _ in range(10)]

    def forward(x, adj):
        values = [x @ first]
        for step, position in steps:
            values.append(step(values[-1], values[int(position * len(values))], adj))
        return values[-1]

    return forward


def test_fused_random_expressions_match_eager_ones():
    for forward in map(build_random_forward, range(60)):
        with minigcn.no_grad():
            expected = forward(Tensor(GRAPH.x), GRAPH).data
            actual = run_in_blocks(forward, GRAPH.x, GRAPH)
        assert_allclose(actual, expected, atol=2e-5 * max(1, abs(expected).max()))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_interpolation_of_many_rows_matches_numpy(dtype):
    rng = np.random.default_rng(0)
    knots, values = np.sort(rng.normal(size=(2, 11, 9)).astype(np.float32))
    knots[0] += 1e4
    knots[1, 4:], values[1, 4:] = knots[1, 4], values[1, 4]
    knots[2, [0, -1]] = -3e38, 3e38
    x = (2 * rng.normal(size=(9000, 11)) + knots[:, 4]).astype(dtype)
    x[:9], x[9], x[10] = knots.T, np.inf, -np.inf
    expected = np.transpose(list(map(np.interp, x.T, knots, values, strict=True)))
    assert_allclose(ops.interpolate(Tensor(x), knots, values).data, expected, atol=1e-6)


@pytest.mark.parametrize("shape", [(3, 2), (5001, 3), (4100, 4), (5, 9000)])
@pytest.mark.parametrize("order", "CF")
def test_apply_row_matches_broadcasting(shape, order):
    x = np.random.default_rng(0).normal(size=shape).copy(order)
    row = x[0].copy()
    expected = x - row
    assert_array_equal(apply_row(np.subtract, x, row), expected)
    assert_array_equal(apply_row(np.subtract, x, row, out=x), expected)


def test_graph_records_column_bounds_and_locates_an_invalid_value():
    x = np.random.default_rng(0).normal(size=(150_001, 8))
    graph = Graph(x).replace(directed=True)
    assert_array_equal(graph.feature_bounds, [graph.x.min(axis=0), graph.x.max(axis=0)])
    assert graph.replace(x=None).feature_bounds is None
    x[149_000, 5] = 1e39
    with pytest.raises(ValueError, match=r"x\[149000, 5\] is 1e\+39"):
        Graph(x)


@pytest.mark.parametrize(("column", "value"), [(0, 500.0), (1, 0.0)])
def test_small_graph_warns_of_an_outlier_inside_the_range_of_another_column(column, value):
    x = np.random.default_rng(0).normal([0, 1000], size=(100, 2))
    model = NodeClassifier(model="mlp", max_epochs=1).fit(Graph(x), np.arange(100) % 2)
    x[7, column] = value
    with pytest.warns(minigcn.DataWarning, match=f"feature {column} of node 7 is"):
        model.predict(Graph(x))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_small_graph_refuses_a_value_that_is_not_finite(value):
    x = np.ones((50, 3), np.float32)
    x[20, 1] = value
    with pytest.raises(ValueError, match=r"x\[20, 1\] is"):
        Graph(x)
