"""Every model, from one table: formula, gradients, renumbering, plans and ONNX."""

import numpy as np
import pytest
import textbook
from graphs import cases, make_random_case, randomize_weights, run_in_blocks, seeds
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose

import minigcn
from minigcn import Module, NodeClassifier, ops
from minigcn.graph.sampling import ReceptiveField
from minigcn.graph.signature import InputSignature
from minigcn.planning import PairedPlans, Trace, build_overlapping_plans, plan
from minigcn.training.data_profile import DataProfile
from minigcn.training.specs import MODEL_SPECS, resolve_settings

every_model = pytest.mark.parametrize("name", MODEL_SPECS)
shapes = st.fixed_dictionaries(
    {
        "hidden_dim": st.integers(2, 4),
        "num_layers": st.integers(1, 3),
        "hops": st.integers(1, 3),
        "heads": st.integers(1, 3),
        "use_bias": st.booleans(),
        "norm": st.sampled_from(["batch", "layer"]),
    }
)
TOLERANCES = {"rtol": 1e-4, "atol": 1e-4}


def build_model(name, shape, case, seed, dropout=0.0):
    options = NodeClassifier(
        model=name, dropout=dropout, input_dropout=dropout, **shape
    ).get_params()
    resolved = resolve_settings(options, DataProfile("measurements", 1), {})
    sizes = {"edge_features": 0, "edge_types": 0} | case.edge_sizes
    signature = InputSignature(
        case.x.shape[1],
        num_edge_features=sizes["edge_features"],
        edge_types=("type",) * sizes["edge_types"],
    )
    return randomize_weights(
        MODEL_SPECS[name].build_network(resolved, signature, 3), seed
    ), resolved


def trace_model(model, graph):
    return Trace(model, graph.x, edge_features=graph.num_edge_features)


def compute_gradients(model, output):
    model.zero_grad()
    ops.tanh(output).sum().backward()
    return np.concatenate([parameter.grad.ravel() for parameter in model.parameters()])


@every_model
@given(case=cases(), shape=shapes, seed=seeds)
def test_outputs_equal_the_dense_formula_under_any_numbering(name, case, shape, seed):
    model, resolved = build_model(name, shape, case, seed, dropout=0.5)
    expected = textbook.FORMULAS[name](model.state_dict(), case, resolved)
    for order in np.arange(case.num_nodes), np.random.default_rng(seed).permutation(case.num_nodes):
        graph = case.permute_nodes(order).graph
        assert_allclose(model.eval()(graph.x, graph).data, expected[order], **TOLERANCES)


@every_model
@settings(max_examples=8)
@given(case=cases(), shape=shapes, seed=seeds)
def test_gradients_equal_finite_differences(name, case, shape, seed):
    (model, _), graph = build_model(name, shape, case, seed, dropout=0.2), case.graph
    y = np.arange(case.num_nodes) % 3
    assert minigcn.gradcheck(
        lambda *_: minigcn.cross_entropy(model(graph.x, graph), y),
        *model.parameters(),
        tolerance=1e-4,
    )


@every_model
@given(case=cases(st.integers(1, 30)), shape=shapes, seed=seeds, training=st.booleans())
def test_plan_equals_unplanned_outputs_and_gradients(name, case, shape, seed, training):
    model, graph = build_model(name, shape, case, seed)[0].train(training), case.graph
    targets = np.random.default_rng(seed).permutation(case.num_nodes)[: 1 + seed % 4]
    trace = trace_model(model, graph)
    assert trace.is_exact != (
        training and "norm" in MODEL_SPECS[name].extra_options and shape["norm"] == "batch"
    )
    plans = [plan(trace, graph.x, graph, targets)]
    if trace.is_exact:
        others = np.setdiff1d(np.arange(case.num_nodes), targets)[:2]
        plans += [PairedPlans([trace, trace], graph.x, graph, [targets, others]).run_training]
        plans += [plan(trace, graph.x, graph, targets, fanout=())]  # a mini-batch with no sampling
    for _ in range(2):
        unplanned = ops.take_rows(model(graph.x, graph), targets)
        expected = unplanned.data.copy(), compute_gradients(model, unplanned)
        for rows in (run_plan() for run_plan in plans):
            assert_allclose(rows.data, expected[0], **TOLERANCES)
            assert_allclose(compute_gradients(model, rows), expected[1], rtol=1e-3, atol=1e-3)
        for parameter in model.parameters():  # a plan follows the weights
            parameter.data = parameter.data * 0.9


@every_model
@pytest.mark.parametrize("sparse", [False, True])
def test_large_graph_plans_and_blocks_equal_unplanned(name, sparse):
    case = make_random_case(
        20_000, 60_000, 8, directed=True, weighted=True, sparse=sparse, has_attributes=True
    )
    shape = {"hidden_dim": 40, "num_layers": 3, "hops": 2, "norm": "layer"}
    model, graph, targets = (
        build_model(name, shape, case, 0)[0],
        case.graph,
        np.arange(0, 20_000, 2),
    )
    trace, unplanned = trace_model(model, graph), model(graph.x, graph)
    size = np.abs(unplanned.data).max()
    with minigcn.no_grad():
        assert_allclose(run_in_blocks(model, graph.x, graph), unplanned.data, atol=1e-4 * size)
    expected = compute_gradients(model, ops.take_rows(unplanned, targets) * (1 / size))
    actual = compute_gradients(model, plan(trace, graph.x, graph, targets)() * (1 / size))
    assert_allclose(actual, expected, atol=1e-3 * np.abs(expected).max())


@every_model
@settings(max_examples=8)
@given(
    case=cases(),
    shape=shapes,
    seed=seeds,
    other=st.sampled_from([1, 40, 129, 700]),
    portable=st.booleans(),
)
def test_onnx_equals_numpy_on_graphs_of_other_sizes(
    name, temp_directory, case, shape, seed, other, portable
):
    model, _ = build_model(name, shape, case, seed, dropout=0.5)
    minigcn.export_onnx(
        model, temp_directory / "model.onnx", example=(case.graph.x, case.graph), portable=portable
    )
    assert model.training
    from minigcn.onnx import runtime
    from minigcn.onnx.input_feed import build_feed

    session = runtime.open_session((temp_directory / "model.onnx").read_bytes())
    for graph in case.graph, case.make_similar(other, seed).graph:
        (logits,) = session.run(
            None,
            build_feed(
                session,
                graph.x,
                graph.edge_index,
                graph.edge_weight,
                edge_attr=graph.edge_attr,
                edge_type=graph.edge_type,
            ),
        )
        assert_allclose(logits, model.eval()(graph.x, graph).data, **TOLERANCES)


def test_gcn_without_edges_equals_mlp():
    case, gcn, mlp = (
        make_random_case(5, 0),
        randomize_weights(minigcn.GCN(3, 4, 2)),
        minigcn.nn.MLP(3, 4, 2),
    )
    mlp.load_state_dict({k.replace("gcn", "layer"): v for k, v in gcn.state_dict().items()})
    assert_allclose(gcn.eval()(case.x, case.graph).data, mlp.eval()(case.x, None).data, atol=1e-6)


def test_global_reduction_is_planned_on_all_rows():
    class Global(Module):
        def __init__(self):
            self.layer = minigcn.GCNLayer(3, 2)

        def forward(self, x, adj):
            h = self.layer(x, adj)
            return h + h.sum()

    graph, model = make_random_case(20, 10).graph, Global()
    rows = plan(trace_model(model, graph), graph.x, graph, np.array([3]))()
    assert_allclose(rows.data, model(graph.x, graph).data[[3]])


def test_receptive_field_holds_only_ancestors_of_targets():
    path = minigcn.Graph(edge_index=[np.arange(99), np.arange(1, 100)], directed=True)
    field = ReceptiveField(path, np.array([50, 0]), hops=2)
    assert (field.nodes.tolist(), field.sizes) == ([50, 0, 49, 48], [2, 3, 4])


@pytest.mark.parametrize("limit", [1, 3, 1000])
def test_sampling_keeps_self_loop_and_is_unbiased(limit):
    graph, all_nodes, draws = make_random_case(30, 200, weighted=True).graph, np.arange(30), 1500
    expected, total = graph.adjacency.csr.toarray(), 0
    for _ in range(draws):
        block = ReceptiveField(graph, all_nodes, 1, [limit]).get_block("gcn", 0).csr
        assert np.diff(block.indptr).max() <= limit + 1
        assert_allclose(block.diagonal(), expected.diagonal())
        total += block.toarray()
    assert ((total > 0) == (expected > 0)).all()
    assert_allclose(total / draws, expected, rtol=0.5)
    assert_allclose(total.sum(axis=1) / draws, expected.sum(axis=1), rtol=0.08)


@every_model
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("dropout", [0, 0.5])
def test_paired_plans_reuse_validation_prefix(name, sparse, dropout):
    case, node_sets = (
        make_random_case(3000, 9000, sparse=sparse),
        [np.arange(2000), np.arange(2000, 2500)],
    )
    model, graph = (
        build_model(name, {"hidden_dim": 32, "num_layers": 3, "norm": "layer"}, case, 0)[0],
        case.graph,
    )
    model.dropout = dropout
    traces = [trace_model(model.train(mode), graph) for mode in (True, False)]
    paired, results = PairedPlans(traces, graph.x, graph, node_sets), []
    for validates in False, True, False:
        if validates:
            with minigcn.no_grad():
                held_out, expected = (
                    paired.run_validation().data,
                    model(graph.x, graph).data[node_sets[1]],
                )
            assert_allclose(held_out, expected, atol=1e-4 * np.abs(expected).max())
        minigcn.manual_seed(1)
        results.append(compute_gradients(model, paired.run_training() * 0.01))
    assert np.isfinite(results[0]).all()
    assert_allclose(results[1:], [results[0]] * 2, atol=1e-4 * np.abs(results[0]).max())


@every_model
@pytest.mark.parametrize("input_dropout", [0, 0.5])
def test_overlapping_plans_share_first_product(name, input_dropout):
    case, node_sets = make_random_case(400, 500, sparse=True), [np.arange(30), np.arange(30, 90)]
    model = build_model(name, {"hidden_dim": 8, "num_layers": 2, "norm": "layer"}, case, 0)[0]
    model.input_dropout, graph = input_dropout, case.graph
    traces = [trace_model(model.train(mode), graph) for mode in (True, False)]
    training, validation = build_overlapping_plans(traces, graph.x, graph, node_sets)
    single_plan = plan(traces[0], graph.x, graph, node_sets[0])
    for validates in False, True, False, True:
        if validates:
            with minigcn.no_grad():
                assert_allclose(
                    validation().data, model(graph.x, graph).data[node_sets[1]], **TOLERANCES
                )
        results = []
        for rows in training, single_plan:
            minigcn.manual_seed(1)
            results.append(np.append((y := rows()).data, compute_gradients(model, y)))
        assert_allclose(*results, rtol=1e-3, atol=1e-3)
        for parameter in model.parameters():
            parameter.data *= 0.9
