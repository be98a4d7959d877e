"""Exported files, run directly in onnxruntime with raw input arrays."""

import json

import numpy as np
import onnx
import pytest
from graphs import cases, make_random_case, randomize_weights, seeds
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose
from scipy.sparse import csr_array, diags_array
from tasks import TASKS
from test_graph import RULES

import minigcn
from minigcn import GCN, GCNLayer, Graph, Module, export_onnx, normalize_adjacency, ops
from minigcn.onnx import builder, rules, runtime
from minigcn.onnx.input_feed import build_feed
from minigcn.runtime.session import CUDA, ort

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}
parametrize_portable = pytest.mark.parametrize(
    "portable", [False, True], ids=["default", "portable"]
)


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and CUDA not in ort.get_available_providers():
        pytest.skip("needs onnxruntime with CUDA")
    return request.param


def run_export(path, graph, device="cpu", threads=0, output="logits", **changes):
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = runtime.open_session(path.read_bytes(), device, options)
    inputs = build_feed(
        session, graph.x, graph.edge_index, graph.edge_weight, batch=None, pairs=None
    )
    return session.run([output], inputs | changes)[0]


@parametrize_portable
@settings(max_examples=30)
@given(
    case=cases(st.sampled_from([1, 2, 30, 128, 129, 900, 5000])),
    shape=st.tuples(st.integers(1, 70), st.integers(1, 9), st.integers(1, 3)),
    seed=seeds,
    fixed=st.booleans(),
    threads=st.sampled_from([1, 2, 4]),
)
def test_random_model_on_random_graph_equals_numpy(
    temp_directory, device, portable, case, shape, seed, fixed, threads
):
    hidden_dim, class_count, layer_count = shape
    model, graph = (
        randomize_weights(
            GCN(case.x.shape[1], hidden_dim, class_count, num_layers=layer_count), seed
        ),
        case.graph,
    )
    example = graph if fixed else case.make_similar(7, seed).graph
    export_onnx(
        model,
        temp_directory / "m.onnx",
        example=(example.x, example),
        fixed_graph=fixed,
        portable=portable,
    )
    expected = model.eval()(graph.x, graph).data
    assert_allclose(
        run_export(temp_directory / "m.onnx", graph, device, threads),
        expected,
        rtol=1e-4,
        atol=1e-4 * max(1, np.abs(expected).max() / 10),
    )


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("count", [3, 300])
@parametrize_portable
def test_normalization_rule_holds_in_export(rule, count, device, portable, tmp_path):
    class Propagate(Module):
        def forward(self, x, adj):
            return adj @ x

    pairs, weights, directed, expected = RULES[rule]
    graph = Graph(
        np.eye(count, len(expected)),
        np.array(pairs, int).reshape(-1, 2).T,
        weights,
        directed=directed,
    )
    export_onnx(Propagate(), tmp_path / "m.onnx", example=(graph.x, graph), portable=portable)
    assert_allclose(
        run_export(tmp_path / "m.onnx", graph, device)[: len(expected)], expected, atol=1e-6
    )


@parametrize_portable
@pytest.mark.parametrize("fixed", [False, True])
def test_hub_with_200_000_neighbours_equals_numpy(device, portable, fixed, tmp_path):
    count = 200_000
    x = np.random.default_rng(0).normal(size=(count, 3))
    graph = Graph(x, [np.zeros(count, int), np.arange(count)], np.full(count, 0.1))
    model = randomize_weights(GCN(3, 8, 2)).eval()
    export_onnx(
        model, tmp_path / "m.onnx", example=(x, graph), fixed_graph=fixed, portable=portable
    )
    expected = model(graph.x, graph).data
    # A portable file for any graph sums the hub's weights in float32, and each term can lose a bit.
    tolerance = count * 2.0**-24 if portable and not fixed else 1e-4
    assert_allclose(
        run_export(tmp_path / "m.onnx", graph, device),
        expected,
        atol=tolerance * np.abs(expected).max(),
    )


def assert_run_is_rejected(message, portable, path, graph, device, **changes):
    """The error matches `message`. On CUDA, a portable file may give NaN instead."""
    if portable and device == "cuda":
        try:
            logits = run_export(path, graph, device, **changes)
        except Exception:
            pass
        else:
            assert np.isnan(logits).all()
            return
    with pytest.raises(Exception, match=message):
        run_export(path, graph, device, **changes)


@parametrize_portable
@pytest.mark.parametrize("sparse", [False, True])
def test_graph_without_nodes_fails_the_run(portable, sparse, device, tmp_path):
    graph = make_random_case(20, 40, sparse=sparse).graph
    TASKS["node classes"].fit(graph).to_onnx(path := tmp_path / "m.onnx", portable=portable)
    session = runtime.open_session(path.read_bytes(), device)
    inputs = build_feed(session, graph.x[:0], np.empty((2, 0), np.int64), None)
    with pytest.raises(Exception, match="the graph has no nodes"):
        session.run(None, inputs)


def replace_first(array, value):
    changed = np.array(array)
    changed.flat[0] = value
    return changed


@pytest.mark.parametrize("count", [12, 200])
@pytest.mark.parametrize("name", ["gcn", "mlp"])
@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("sparse", [False, True])
@parametrize_portable
def test_invalid_features_and_edges_fail_the_run(
    count, name, fixed, sparse, device, portable, tmp_path
):
    graph, path = (
        make_random_case(count, 40, weighted=True, sparse=sparse).graph,
        tmp_path / "m.onnx",
    )
    TASKS["node classes"].fit(graph, model=name).to_onnx(
        path, graph if fixed else None, portable=portable
    )
    if sparse:
        indptr, indices = graph.x.indptr.astype(np.int64), graph.x.indices.astype(np.int64)
        invalid_inputs = [
            ({"x_values": replace_first(graph.x.data, v)}, "NaN or infinity")
            for v in (np.nan, np.inf)
        ]
        invalid_inputs += [
            ({"x_indices": replace_first(indices, i)}, "outside the features") for i in (-1, 3)
        ]
        invalid_inputs += [
            ({"x_indptr": invalid}, "must rise")
            for invalid in (indptr + 1, np.r_[0, 10**12, indptr[2:]])
        ]
        invalid_inputs += [({"x_values": graph.x.data[1:]}, "must rise")]
    else:
        invalid_inputs = [
            ({"x": replace_first(graph.x, v)}, "NaN or infinity") for v in (np.nan, -np.inf)
        ]
    if not fixed:
        invalid_inputs += [
            ({"edge_index": replace_first(graph.edge_index, i)}, "outside the graph")
            for i in (-1, count, 2**62)
        ]
        invalid_inputs += [
            ({"edge_weight": replace_first(graph.edge_weight, w)}, "edge_weight h")
            for w in (-1, np.nan, np.inf)
        ]
        invalid_inputs += [({"edge_weight": graph.edge_weight[:1]}, "one weight per edge")]
        invalid_inputs += [
            (
                {"edge_index": np.array([[0, 1], [1, 0]]), "edge_weight": np.float32([3, 5])},
                "two directions",
            )
        ]
    assert np.isfinite(run_export(path, graph, device)).all()
    for changes, message in invalid_inputs:
        assert_run_is_rejected(message, portable, path, graph, device, **changes)


@pytest.mark.parametrize(
    ("task", "name", "valid", "invalid_values"),
    [
        ("links", "pairs", [[0], [1]], [[[0], [-1]], [[3], [0]]]),
        ("graph classes", "batch", [1, 1, 0], [[0, 0, -1], [0, 0, 2], [0, 1, 1], [0, 0]]),
    ],
)
@parametrize_portable
def test_invalid_pairs_and_batch_fail_the_run(
    task, name, valid, invalid_values, device, portable, tmp_path
):
    TASKS[task].fit(TASKS[task].generate_data(20)).to_onnx(
        path := tmp_path / "m.onnx", portable=portable
    )
    graph = Graph(np.ones((3, 3)), [[0], [1]])
    assert np.isfinite(run_export(path, graph, device, **{name: np.array(valid)})).all()
    for invalid in invalid_values:
        assert_run_is_rejected(
            "minigcn: ", portable, path, graph, device, **{name: np.array(invalid)}
        )


@pytest.mark.parametrize("scaling", ["columns", "rows"])
@pytest.mark.parametrize("features", [None, "dense"])
@pytest.mark.parametrize("count", [30, 300])
def test_export_scales_sparse_features_with_large_offset_column(
    scaling, features, count, device, tmp_path
):
    rng = np.random.default_rng(0)
    x = np.c_[48.85 + rng.normal(0, 0.01, count), rng.random((count, 60)) < 0.03]
    x[0] = 0 if scaling == "rows" else x[0]
    graph = Graph(csr_array(x), rng.integers(count, size=(2, count)))
    model = TASKS["node classes"].fit(graph, scaling=scaling, max_epochs=20)
    model.to_onnx(tmp_path / "m.onnx", features=features)
    assert_allclose(
        run_export(tmp_path / "m.onnx", graph, device, output="probabilities"),
        model.predict_proba(graph),
        atol=1e-5,
    )


@pytest.mark.parametrize(
    ("task", "options", "fixed", "inputs", "outputs"),
    [
        ("node classes", {}, False, "x edge_index", "logits probabilities embeddings label"),
        (
            "node classes",
            {"featureless": True},
            False,
            "edge_index",
            "logits probabilities embeddings label",
        ),
        ("node classes", {"weighted": True}, True, "x", "logits probabilities embeddings label"),
        (
            "node numbers",
            {"sparse": True, "weighted": True},
            False,
            "x_indptr x_indices x_values edge_index edge_weight",
            "logits predictions embeddings",
        ),
        ("graph classes", {}, False, "x batch edge_index", "logits probabilities embeddings label"),
        ("links", {}, False, "x edge_index pairs", "logits probabilities embeddings"),
        ("embeddings", {}, False, "x edge_index", "embeddings"),
    ],
)
def test_input_and_output_names(task, options, fixed, inputs, outputs, tmp_path):
    data = TASKS[task].generate_data(20, **options)
    TASKS[task].fit(data).to_onnx(tmp_path / "m.onnx", data if fixed else None)
    model = onnx.load(tmp_path / "m.onnx")
    assert [value.name for value in model.graph.input] == inputs.split()
    assert [value.name for value in model.graph.output] == outputs.split()
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 17)]
    assert model.ir_version == 8
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]


def test_metadata_has_classes_features_and_graph_options(tmp_path):
    graph = Graph(np.eye(3), directed=True, feature_names=["age", "höhe", "x"])
    TASKS["node classes"].fit(graph).to_onnx(tmp_path / "m.onnx")
    metadata = {
        entry.key: json.loads(entry.value)
        for entry in onnx.load(tmp_path / "m.onnx").metadata_props
    }
    expected = {
        "class_names": ["a", "b", "c"],
        "feature_names": ["age", "höhe", "x"],
        "directed": True,
        "weighted": False,
        "minigcn_version": minigcn.__version__,
    }
    assert expected.items() <= metadata.items()


def test_fixed_graph_export_rejects_other_graph(tmp_path):
    graph = make_random_case(20, 30).graph
    model = TASKS["node classes"].fit(graph)
    model.to_onnx(tmp_path / "m.onnx", graph=graph)
    fixed = minigcn.load(tmp_path / "m.onnx")
    assert_allclose(
        fixed.predict_proba(Graph(2 * graph.x)),
        model.predict_proba(Graph(2 * graph.x, graph.edge_index)),
        **TOLERANCE,
    )
    for other in Graph(graph.x, [[0], [1]]), Graph(graph.x[:5]):
        with pytest.raises(ValueError, match="another graph built in"):
            fixed.predict(other)


@given(cases(st.integers(1, 40)), st.sampled_from([GCN, minigcn.nn.SAGE]))
def test_normalized_adjacency_example_is_accepted(temp_directory, case, network):
    adj, model = (
        case.graph.adjacency.csr,
        randomize_weights(network(case.x.shape[1], 3, 2)).eval(),
    )
    export_onnx(
        model,
        temp_directory / "m.onnx",
        (case.x, adj),
        directed=case.directed,
        weighted=case.weights is not None,
    )
    assert_allclose(
        run_export(temp_directory / "m.onnx", case.graph), model(case.x, adj).data, **TOLERANCE
    )


def test_unnormalized_adjacency_example_requires_fixed_graph(tmp_path):
    a, path, model = (
        csr_array([[1, 3, 0], [3, 1, 1], [0, 1, 1.0]]),
        tmp_path / "m.onnx",
        GCN(3, 3, 2).eval(),
    )
    for adj, weighted in (
        (a, True),
        (normalize_adjacency(a), False),
        (diags_array(1 / a.sum(1)) @ a, True),
    ):
        with pytest.raises(ValueError, match="fixed_graph=True"):
            export_onnx(model, path, (np.eye(3), adj), weighted=weighted)
        export_onnx(model, path, (np.eye(3), adj), fixed_graph=True)
        assert_allclose(run_export(path, Graph(np.eye(3))), model(np.eye(3), adj).data, **TOLERANCE)


class CustomActivation(Module):
    def __init__(self, activation):
        self.layer, self.activation = GCNLayer(3, 2), activation

    def forward(self, x, adj):
        return self.activation(self.layer(x, adj))


def softplus(x):
    return minigcn.record(
        "softplus", np.logaddexp(0, x.data), (x, lambda dy: dy / (1 + np.exp(-x.data)))
    )


@pytest.mark.parametrize(
    ("activation", "message"),
    [
        (softplus, "'softplus' has no ONNX lowering.*register_lowering"),
        (lambda h: h / h.shape[0], "differ from NumPy's"),
        (lambda h: minigcn.Tensor(h.data * 2), "not written"),
        (lambda h: minigcn.dropout(h, 0.5), "self.training"),
    ],
)
def test_failed_export_keeps_existing_file(activation, message, tmp_path):
    graph, path = make_random_case(6, 9).graph, tmp_path / "m.onnx"
    path.write_text("earlier")
    with pytest.raises(ValueError, match=message):
        export_onnx(CustomActivation(activation), path, (graph.x, graph))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_custom_primitive_exports_with_registered_lowering(tmp_path, monkeypatch):
    monkeypatch.setitem(rules.USER_RULES, "softplus", None)  # unregisters it after the test
    minigcn.register_lowering("softplus", lambda g, x: g.Softplus(x))
    graph = make_random_case(200, 500).graph
    model = CustomActivation(
        lambda h: softplus(h) ** 2 + ops.tanh(ops.take_rows(h, slice(1))) * ops.tanh(h.T @ h).sum()
    )
    export_onnx(model, tmp_path / "m.onnx", (graph.x, graph))
    assert_allclose(run_export(tmp_path / "m.onnx", graph), model(graph.x, graph).data, **TOLERANCE)


class CustomFormula(Module):
    def __init__(self, formula):
        self.layer, self.formula = randomize_weights(GCNLayer(3, 2)), formula

    def forward(self, x, adj):
        return self.formula(self.layer(x, adj), adj)


@pytest.mark.parametrize(
    "formula",
    [
        lambda h, adj: ops.densify(adj) @ h,
        lambda h, adj: ops.tanh(ops.normalization(adj, "mean")) @ h,
        lambda h, adj: (adj @ ops.densify(adj)) @ h,
        lambda h, adj: ops.propagate(adj, ops.tanh(h @ h.T)) @ h,
        lambda h, adj: h - h.mean(axis=0) + h.max(axis=0) * h.mean(),
        lambda h, adj: h.reshape(h.shape[0], 2, 1).sum(axis=2) * ops.degrees(adj),
    ],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_export_does_not_depend_on_traced_node_count(formula, weighted, tmp_path):
    model, example = CustomFormula(formula), make_random_case(6, 9, weighted=weighted).graph
    export_onnx(model, tmp_path / "m.onnx", (example.x, example))
    for count in 3, 200:
        graph = make_random_case(count, 3 * count, weighted=weighted).graph
        assert_allclose(
            run_export(tmp_path / "m.onnx", graph), model(graph.x, graph).data, **TOLERANCE
        )


@pytest.mark.parametrize("count", [9, 200])
@pytest.mark.parametrize("how", ["sum", "mean", "max", "pairs"])
def test_constant_indices_require_fixed_graph(how, count, tmp_path):
    graph, batch = make_random_case(count, 20).graph, np.arange(count, dtype=np.int32) % 3
    pairs = np.array([batch, np.arange(count)])
    model = CustomActivation(
        lambda h: ops.pair_products(h, h, pairs) if how == "pairs" else ops.pool(h, batch, how)
    )
    export_onnx(model, tmp_path / "m.onnx", (graph.x, graph), fixed_graph=True)
    assert_allclose(run_export(tmp_path / "m.onnx", graph), model(graph.x, graph).data, **TOLERANCE)
    with pytest.raises(ValueError, match="needs that graph built in"):
        export_onnx(model, tmp_path / "m.onnx", (graph.x, graph))


def test_model_above_protobuf_limit_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(builder, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="limited to 2 GiB"):
        export_onnx(GCN(300, 9, 2), tmp_path / "m.onnx", (np.ones((1, 300)), np.eye(1)))


def test_wide_fixed_graph_export_uses_loop_to_bound_memory(tmp_path):
    graph = make_random_case(3000, 70_000).graph
    for width, loops in (8, False), (600, True):
        model = minigcn.NodeClassifier(model="gcn", hidden_dim=width, max_epochs=1).fit(
            graph, graph.x[:, 0] > 0
        )
        model.to_onnx(path := tmp_path / "model.onnx", graph)
        assert any(node.op_type == "Loop" for node in onnx.load(path).graph.node) == loops
        assert_allclose(
            minigcn.load(path).predict_proba(graph), model.predict_proba(graph), atol=1e-5
        )
