"""A user's own network, in every estimator."""

import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from graphs import make_random_case
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from tasks import TASKS
from test_tasks import every_task

import minigcn
from minigcn import Linear, Module, NodeClassifier, NodeRegressor, Tensor, ops, primitive, record
from minigcn.cli import main

GRAPH, Y = make_random_case(300, 500).graph, np.arange(300) % 3
SAVED = Path(__file__).parent / "saved_models"


def undeclared_softplus(x, beta=1.0):
    y = np.logaddexp(0, beta * x.data) / beta
    return record("softplus_beta", y, (x, lambda dy: dy / (1 + np.exp(-beta * x.data))), beta=beta)


softplus = primitive(row_wise=True)(undeclared_softplus)
minigcn.register_lowering("softplus_beta", lambda g, x, beta: 1 / beta * g.Softplus(beta * x))


class Net(Module):
    """With a primitive of its own, most of the basics, degrees, dropout and a norm."""

    def __init__(self, in_features, out_features, beta=2.0):
        self.first, self.norm = Linear(in_features, 8), minigcn.nn.BatchNorm(8)
        self.last, self.beta = Linear(out_features, 10, use_bias=False), beta

    def forward(self, x, adj):
        h = softplus(self.norm(self.first(x)), self.beta)
        h = ops.dropout(h, 0.2, self.training)
        gate = h.reshape(h.shape[0], 2, 4).max(axis=2).detach().mean(axis=1, keepdims=True)
        parts = [h[:, :4], adj @ ops.exp(-h[:, 4:]), ops.log(ops.degrees(adj) + 1), gate]
        return (adj @ ops.concat(parts)) @ self.last.weight.T


class MiddleFunctionNetwork(Module):
    def __init__(self, in_features, out_features, middle):
        self.first, self.last = Linear(in_features, 4), Linear(4, out_features)
        self.middle = middle

    def forward(self, x, adj):
        return self.last(self.middle(self.first(x), adj))


def scale_by_degree(h, adj):
    return (adj @ h) * np.diff(adj.adjacency.csr.indptr)[:, None]


def pool_over_edges(h, adj):
    sources, targets = np.hstack([adj.edge_index, [np.arange(adj.num_nodes)] * 2])
    return ops.pool(h[sources], targets, "mean")


@primitive(row_wise=True)
def centred(x):
    return record("centred", x.data - x.data.mean(0), (x, lambda dy: dy - dy.mean(0)))


@primitive(row_wise=True)
def scaled(x, factor=1):
    return record("scaled", x.data * factor, (x, lambda dy: dy * factor))


UNPLANNABLE = {
    "'multiply' has constant inputs that change with the graph": scale_by_degree,
    "'take_rows' mixes the rows": pool_over_edges,
    "'mean' mixes the rows": lambda h, adj: h - h.mean(axis=0),
    "'add' has constant inputs that change between": lambda h, adj: (
        h + Tensor(adj.adjacency @ h.data)
    ),
    "sequence of primitives changes with the graph": lambda h, adj: (
        adj @ h if h.shape[0] > 9 else h
    ),
    "'softplus_beta' is not declared": lambda h, adj: undeclared_softplus(adj @ h),
    "'centred' violates its declaration": lambda h, adj: centred(h),
    "'scaled' does not pass its argument factor": lambda h, adj: scaled(h, 3),
    "reads the whole adjacency": lambda h, adj: ops.densify(adj) @ h,
    "reads adj.num_nodes": lambda h, adj: adj @ h if adj.num_nodes > 200 else h,
    "'multiply' has constant inputs that change": lambda h, adj: h * (h.data > 0),
    "use reshape\\(-1, heads": lambda h, adj: ops.softmax(h.reshape(-1, 2)).reshape(-1, 4),
    "fails on a small probe graph": lambda h, adj: h * adj.x[:, :1],
}


@every_task
@pytest.mark.parametrize("batch_size", [None, 9])
@pytest.mark.parametrize("flags", [{}, {"sparse": True, "weighted": True}, {"featureless": True}])
def test_custom_network_trains_saves_and_exports_in_every_task(task, batch_size, flags, tmp_path):
    data = task.generate_data(150, **flags)
    model = task.fit(data, model=Net, batch_size=batch_size)
    expected = task.compute_predictions(model, data)
    model.save(tmp_path / "m.npz")
    model.to_onnx(tmp_path / "m.onnx")
    loaded = minigcn.load(tmp_path / "m.npz", model=Net)
    assert (loaded.obstacle_, loaded.hops_) == (None, model.hops_)
    assert loaded.get_params() == clone(model).get_params()
    for copy in loaded, pickle.loads(pickle.dumps(model)):
        assert_array_equal(task.compute_predictions(copy, data), expected)
    exported = task.compute_predictions(minigcn.load(tmp_path / "m.onnx"), data)
    assert_allclose(exported, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("count", [300, 30_000])
def test_nodes_pieces_and_blocks_equal_direct_forward(count):
    graph = make_random_case(count, 2 * count, directed=True).graph
    model = NodeClassifier(model=Net, max_epochs=3, calibrate=False).fit(
        graph, np.arange(count) % 3
    )
    expected, nodes = ops.softmax(model.model_(model.scaling_(Tensor(graph.x)), graph)).data, [7, 2]
    piece = model.piece(graph, nodes)
    assert isinstance(model.model_, Net)
    assert (model.hops_, piece.graph.num_nodes < count) == (2, True)
    assert_allclose(model.predict_proba(graph), expected, atol=1e-5)
    assert_allclose(model.predict_proba(graph, nodes), expected[nodes], atol=1e-5)
    assert_allclose(model.predict_proba(piece.graph)[piece.targets], expected[nodes], atol=1e-5)


def test_custom_network_learns_from_tables_with_early_stopping():
    directory = Path(__file__).parents[1] / "examples" / "data"
    data = minigcn.read_tables(directory / "edges.csv", directory / "nodes.csv", label="team")
    model = NodeClassifier(model=Net, patience=10, lr=0.05, random_state=0)
    model.fit(data.graph, data.y, data.train_mask, data.val_mask)
    assert len(model.history_["loss"]) == model.best_epoch_ + 11
    assert model.score(data.graph, data.y, data.test_mask) > 0.7


@pytest.mark.parametrize("cause", UNPLANNABLE)
def test_unplannable_network_uses_full_graph_or_reports_obstacle(cause, tmp_path):
    factory = partial(MiddleFunctionNetwork, middle=UNPLANNABLE[cause])
    NodeClassifier(model=factory, max_epochs=3, calibrate=False).fit(GRAPH, Y).save(
        tmp_path / "m.npz"
    )
    model = minigcn.load(tmp_path / "m.npz", model=factory)
    expected = ops.softmax(model.model_(model.scaling_(Tensor(GRAPH.x)), GRAPH)).data
    assert_allclose(model.predict_proba(GRAPH, nodes=[5, 9]), expected[[5, 9]], atol=1e-6)
    assert model.explain(GRAPH, 5).value == pytest.approx(expected[5].max())
    with pytest.raises(ValueError, match=cause):
        model.piece(GRAPH, [5])
    with pytest.raises(ValueError, match=f"mini-batches.*{cause}"):
        NodeClassifier(model=factory, batch_size=32).fit(GRAPH, Y)


@pytest.mark.parametrize("logic", ["counter", "coin"])
def test_python_logic_in_forward_runs_in_every_epoch(logic):
    rng, passes = np.random.default_rng(0), []

    class Stateful(MiddleFunctionNetwork):
        steps = 0

        def forward(self, x, adj):
            if self.training and x.shape[0] == 300:
                passes.append(1)
            if self.training and logic == "counter":
                self.steps += 1
            skips = self.steps > 500 or (self.training and logic == "coin" and rng.random() < 0.1)
            return self.last(self.first(x) if skips else adj @ self.first(x))

    model = NodeClassifier(model=partial(Stateful, middle=None), max_epochs=7).fit(GRAPH, Y)
    assert (len(passes), model.hops_) == (7, 1)


@primitive(row_wise=False, batch_wise=True)
def batch_centred(x):
    return record("centred", x.data - x.data.mean(0), (x, lambda dy: dy - dy.mean(0)))


def test_float64_and_batch_statistics_are_plannable():
    class Float64Network(MiddleFunctionNetwork):
        def __init__(self, *sizes):
            super().__init__(*sizes, None)
            self.gain = minigcn.Parameter(np.ones(1))

        def forward(self, x, adj):
            h = softplus(self.first(x) * self.gain, np.sqrt(2))
            return self.last(adj @ (batch_centred(h) if self.training else h))

    model = NodeClassifier(model=Float64Network, batch_size=64, max_epochs=2).fit(GRAPH, Y)
    assert model.hops_ == 1
    assert model.explain(GRAPH, int(GRAPH.degrees.argmax())).edges


def test_network_with_log_of_features_exports(tmp_path):
    class LogInput(MiddleFunctionNetwork):
        def forward(self, x, adj):
            return super().forward(ops.log(x + 0.5), adj)

    graph, factory = GRAPH.replace(x=abs(GRAPH.x)), partial(LogInput, middle=lambda h, adj: adj @ h)
    model = NodeClassifier(model=factory, scaling="none", max_epochs=2).fit(graph, Y)
    model.to_onnx(tmp_path / "m.onnx")
    exported = minigcn.load(tmp_path / "m.onnx")
    assert_allclose(exported.predict_proba(graph), model.predict_proba(graph), atol=1e-5)


def test_network_that_mixes_graphs_is_rejected():
    task, factory = (
        TASKS["graph classes"],
        partial(MiddleFunctionNetwork, middle=lambda h, adj: h + h.mean(axis=0)),
    )
    with pytest.raises(ValueError, match="mixes the nodes of different graphs"):
        task.fit(task.generate_data(20), model=factory)


@every_task
def test_unplanned_training_equals_planned_training(task):
    data = task.generate_data(60)
    planned, unplanned = (
        task.compute_predictions(
            task.fit(data, model=partial(MiddleFunctionNetwork, middle=middle)), data
        )
        for middle in (
            lambda h, adj: softplus(adj @ h),
            lambda h, adj: undeclared_softplus(adj @ h),
        )
    )
    assert_allclose(unplanned, planned, atol=1e-3)


@pytest.mark.parametrize("labelled", [20, 300])
def test_training_and_eval_modes_can_differ(labelled):
    class ModeDependent(MiddleFunctionNetwork):
        def forward(self, x, adj):
            first = self.first(x)
            h = self.middle(ops.tanh(first), adj)
            return self.last(h if self.training else adj @ (h + first))

    graph = make_random_case(300, 3000, sparse=True).graph
    losses = [
        NodeClassifier(model=partial(ModeDependent, middle=middle), max_epochs=4, random_state=0)
        .fit(graph, Y, np.arange(labelled), None)
        .history_["val_loss"]
        for middle in (
            lambda h, adj: softplus(adj @ h),
            lambda h, adj: undeclared_softplus(adj @ h),
        )
    ]
    assert_allclose(*losses, rtol=1e-4)


@pytest.mark.parametrize("sparse", [False, True])
def test_explain_handles_features_propagated_before_weights(sparse):
    class PropagatesFirst(Module):
        def __init__(self, in_features, out_features):
            self.linear = Linear(2 * in_features, out_features, use_bias=False)

        def forward(self, x, adj):
            return self.linear(ops.concat([x, adj @ x]))

    graph = make_random_case(40, 90, sparse=sparse).graph
    model = NodeRegressor(model=PropagatesFirst, max_epochs=2, scaling="none").fit(
        graph, np.arange(40.0)
    )
    explanation = model.explain(
        graph, 3
    )  # the network is linear, so the scores add up to the prediction
    assert sum(score for _, score in explanation.features) == pytest.approx(
        explanation.value - model.target_.mean[0], abs=1e-3
    )
    assert explanation.edges


def test_load_requires_matching_network_class(tmp_path, capsys):
    NodeClassifier(model=Net, max_epochs=2).fit(GRAPH, Y).save(path := tmp_path / "m.npz")
    for model, message in (
        (None, "never its code.*model=YourNetwork"),
        (partial(Net, beta=0.5), "Net gives other outputs"),
        (Linear, "expects the weights.*Pass as model="),
    ):
        with pytest.raises(ValueError, match=message):
            minigcn.load(path, model=model)
    with pytest.raises(ValueError, match="Leave out model="):
        minigcn.load(SAVED / "v1-gcn.npz", model=Net)
    assert main(["export", str(path), "-o", str(tmp_path / "m.onnx")]) == 1
    assert "Open it in Python" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Net(3, 3), "Pass its class, model=Net"),
        (minigcn.GCN, "GCN could not be built"),
        (
            partial(MiddleFunctionNetwork, middle=lambda h, adj: ops.dropout(h)),
            "dropout in eval mode",
        ),
        (lambda a, b: None, "gave a NoneType"),
        (lambda a, b: Net(a, b + 1), "out_features=3 columns"),
    ],
)
def test_invalid_network_error_states_contract(model, message):
    with pytest.raises(ValueError, match=message):
        NodeClassifier(model=model).fit(GRAPH, Y)
