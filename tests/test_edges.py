"""Message passing, with edge features, edge types and node types."""

import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import textbook
from graphs import cases, make_random_case, randomize_weights, seeds
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose

import minigcn
from benchmarks.edges import generate_planted
from minigcn import DataWarning, Graph, NodeClassifier, nn, ops
from minigcn.graph.pairs import filter_edges

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}
MODELS = "gat", "gine", "rgcn"


def fit_small_model(graph, model, **options):
    defaults = {"hidden_dim": 6, "num_layers": 2, "max_epochs": 3, "random_state": 0}
    fitted = NodeClassifier(model=model, **defaults | options).fit(
        graph, np.arange(graph.num_nodes) % 3
    )
    randomize_weights(fitted.model_)
    return fitted


@given(cases(), seeds)
def test_edge_primitives_equal_dense_formulas(case, seed):
    graph, is_entry = case.graph, textbook.with_loops(case) > 0
    i, j = np.nonzero(is_entry)
    m = np.random.default_rng(seed).normal(size=(*is_entry.shape, 2)) * 30
    assert_allclose(ops.senders(graph, graph.x).data, case.x[j])
    assert_allclose(ops.receivers(graph, graph.x).data, case.x[i])
    masked = np.ma.array(m, mask=np.dstack([~is_entry] * 2))
    for how in "sum", "mean", "max":
        assert_allclose(ops.aggregate(graph, m[i, j], how).data, getattr(masked, how)(axis=1))
    exp = np.ma.exp(masked - masked.max(axis=1, keepdims=True))
    assert_allclose(ops.edge_softmax(graph, m[i, j]).data, (exp / exp.sum(1, keepdims=True))[i, j])
    if case.attr is not None:
        features, types = textbook.build_edge_inputs(case)
        assert_allclose(ops.edge_features(graph).data, features[i, j], atol=1e-6)
        assert_allclose(ops.densify(ops.edge_types(graph, 3)).data, types[i, j])


def test_layers_equal_pyg_with_same_weights():
    pyg = pytest.importorskip(
        "torch_geometric.nn", reason='needs the peers: pip install ".[bench]"'
    )
    import torch

    rng = np.random.default_rng(0)
    edges = np.array(np.nonzero((rng.random((30, 30)) < 0.15) & ~np.eye(30, dtype=bool)))
    x, attr = (rng.normal(size=s).astype("f") for s in ((30, 4), (edges.shape[1], 2)))
    types = rng.integers(3, size=edges.shape[1])
    graph = Graph(x, edges, directed=True, edge_attr=attr, edge_type=types)

    def assert_layers_match(layer, pyg_layer, weights, edge_input, root_term=0):
        pyg_layer.load_state_dict({k: torch.tensor(np.array(v, "f")) for k, v in weights.items()})
        expected = (
            pyg_layer(*map(torch.tensor, (x, edges, edge_input))).detach().numpy() + root_term
        )
        assert_allclose(layer.eval()(graph.x, graph).data, expected, **TOLERANCE)

    layer = randomize_weights(nn.GATLayer(4, 5, heads=3, edge_features=2))
    w = layer.state_dict()
    weights = {"lin.weight": w["weight"].T, "bias": w["bias"]}
    weights |= {
        "att_src": w["as_sender.weight"].T[None],
        "att_dst": w["as_receiver.weight"].T[None],
    }
    weights |= {"lin_edge.weight": np.repeat(w["edges.features.weight"].T, 5, axis=0)}
    weights |= {"att_edge": np.full((1, 3, 5), 1 / 5)}
    assert_layers_match(layer, pyg.GATConv(4, 5, 3, edge_dim=2, fill_value=0.0), weights, attr)

    layer = randomize_weights(nn.GINELayer(4, 5, edge_features=2))
    w = layer.state_dict()
    weights = {"nn.weight": w["neighbours.weight"].T, "nn.bias": w["own.bias"], "eps": [-1]}
    weights |= {"lin.weight": w["edges.features.weight"].T, "lin.bias": np.zeros(4)}
    assert_layers_match(
        layer, pyg.GINEConv(torch.nn.Linear(4, 5), edge_dim=2), weights, attr, x @ w["own.weight"]
    )

    layer = randomize_weights(nn.RGCNLayer(4, 5, edge_types=3))
    w = layer.state_dict()
    weights = {"weight": w["by_type"], "root": w["weight"], "bias": w["bias"]}
    assert_layers_match(layer, pyg.RGCNConv(4, 5, 3), weights, types)


class Attention(minigcn.Module):
    def __init__(self, in_features, out_features, edge_features):
        self.message = minigcn.Linear(in_features + edge_features, out_features)
        self.query = minigcn.Linear(in_features, out_features)

    def forward(self, x, adj):
        messages = self.message(ops.concat([ops.senders(adj, x), ops.edge_features(adj)]))
        scores = (messages * ops.receivers(adj, self.query(x))).sum(axis=1)
        weights = ops.edge_softmax(adj, scores).reshape(-1, 1)
        pooled = ops.aggregate(adj, messages, "max") + ops.aggregate(adj, messages, "mean")
        return ops.aggregate(adj, weights * messages) + pooled


@pytest.mark.parametrize("model", [*MODELS, Attention])
@settings(max_examples=6)
@given(case=cases(st.integers(6, 40)), both=st.booleans(), batch_size=st.sampled_from([None, 4]))
def test_node_subsets_pieces_and_exports_match_full_graph(
    model, temp_directory, case, both, batch_size
):
    attributed_case = make_random_case(
        case.num_nodes,
        2 * case.num_nodes,
        3,
        case.directed,
        case.weights is not None,
        has_attributes=True,
    )
    graph = attributed_case.graph.replace(node_type=np.arange(case.num_nodes) % 2)
    fitted = fit_small_model(
        graph, model, both_directions=both and case.directed, batch_size=batch_size
    )
    assert fitted.obstacle_ is None
    nodes, expected = [3, 0], fitted.predict_proba(graph)
    assert_allclose(fitted.predict_proba(graph, nodes), expected[nodes], **TOLERANCE)
    fitted.to_onnx(temp_directory / "any.onnx", portable=both)
    fitted.to_onnx(temp_directory / "degrees.onnx", degrees=True)
    default_export, with_degrees = (
        minigcn.load(temp_directory / f"{name}.onnx") for name in ("any", "degrees")
    )
    assert_allclose(with_degrees.predict_proba(graph), expected, **TOLERANCE)

    last = case.num_nodes - 1
    is_new = (graph.edge_index == last).any(axis=0)
    old = graph.replace(**graph.take_nodes(np.arange(last)) | graph.take_edges(~is_new))
    new = graph.take_edges(is_new) | {"x": graph.x[last:], "node_type": graph.node_type[last:]}
    del new["edge_label"]  # only a model of edge labels reads it, and that has no pieces
    for padding, exported in (True, default_export), (False, with_degrees):
        pieces = (
            fitted.piece(graph, nodes, padding),
            fitted.piece_for_new(old, **new, padding=padding),
        )
        for piece, rows in zip(pickle.loads(pickle.dumps(pieces)), (nodes, [last]), strict=True):
            for predictor in fitted, exported:
                assert_allclose(
                    predictor.predict_proba(piece.graph, piece.targets), expected[rows], **TOLERANCE
                )


@pytest.mark.parametrize("model", ["gcn", "cheb", "ressage"])
@pytest.mark.parametrize("weighted", [False, True])
def test_unpadded_piece_is_small_and_exact(model, weighted, tmp_path):
    leaves = np.arange(1, 500)
    weights = 1 + leaves % 5 * 100 if weighted else None
    star = Graph(np.random.default_rng(0).normal(size=(500, 2)), [0 * leaves, leaves], weights)
    fitted = fit_small_model(star, model, num_layers=1, hops=1)
    piece = fitted.piece(star, [7], padding=False)
    assert piece.graph.num_nodes == (500 if model == "ressage" else 2)
    fitted.to_onnx(tmp_path / "m.onnx", degrees=True)
    for predictor in fitted, minigcn.load(tmp_path / "m.onnx"):
        actual = predictor.predict_proba(piece.graph, piece.targets)
        assert_allclose(actual, fitted.predict_proba(star)[[7]], **TOLERANCE)
    if model != "ressage":
        fitted.to_onnx(tmp_path / "m.onnx")
        with pytest.raises(ValueError, match="padding=True"):
            minigcn.load(tmp_path / "m.onnx").predict(piece.graph)


@pytest.mark.parametrize("model", [*MODELS, Attention])
@pytest.mark.parametrize("both", [False, True])
def test_edge_attribution_equals_edge_removal(model, both):
    graph = make_random_case(30, 50, directed=True, has_attributes=True).graph
    fitted, node = fit_small_model(graph, model, both_directions=both), int(graph.degrees.argmax())
    explanation = fitted.explain(graph, node)

    def compute_log_odds(changed):
        p = fitted.predict_proba(changed)[node].astype(float)
        return np.log(p[explanation.prediction] / np.delete(p, explanation.prediction).sum())

    source, target, score = explanation.edges[0]
    ablated = filter_edges(graph, ([source, target] != graph.edge_index.T).any(axis=1))
    assert score == pytest.approx(compute_log_odds(graph) - compute_log_odds(ablated), abs=1e-2)
    assert any(name.startswith("edge.") for name, _ in explanation.features)


def test_both_directions_adds_reverse_edges_with_separate_types():
    case = replace(make_random_case(20, 40, directed=True, has_attributes=True), attr=None)
    fitted = fit_small_model(
        case.graph, "rgcn", both_directions=True, scaling="none", calibrate=False
    )
    edges, types = np.hstack([case.edges, case.edges[::-1]]), np.r_[case.types, case.types + 3]
    logits = fitted.model_(case.x, Graph(None, edges, None, 20, True, edge_type=types))
    assert_allclose(fitted.predict_proba(case.graph), ops.softmax(logits).data, **TOLERANCE)
    with pytest.raises(ValueError, match="needs a directed graph"):
        fit_small_model(make_random_case(20, 40).graph, "rgcn", both_directions=True)


def test_edge_types_match_by_name_and_unseen_type_is_ignored():
    case = make_random_case(20, 40, has_attributes=True)
    names = np.array(["a", "b", "c"])[case.types]
    graph = case.graph.replace(edge_type=names)
    fitted, edge_mask = fit_small_model(graph, "rgcn"), names != "a"
    unseen = graph.replace(edge_type=np.where(edge_mask, names, "0 is first"))
    assert_allclose(
        fitted.predict_proba(unseen),
        fitted.predict_proba(filter_edges(graph, edge_mask)),
        **TOLERANCE,
    )


@pytest.mark.parametrize(
    ("model", "change", "message"),
    [
        ("gine", {"edge_attr": None}, "trained on 2 edge features"),
        ("gat", {"edge_attr": np.ones((40, 1))}, "this graph has 1"),
        ("rgcn", {"edge_type": None}, "Give this graph its edge_type"),
        ("gcn", {"node_type": None}, "Give this graph its node_type"),
        ("gcn", {"edge_attr": np.full((40, 1), np.nan)}, r"edge_attr\[0, 0\] is nan"),
        ("gcn", {"edge_type": [1]}, "one for each of 40 edges"),
        ("gcn", {"edge_index": [[0], [1]]}, "belongs to the old edges"),
    ],
)
def test_missing_or_invalid_edge_and_node_inputs_raise(model, change, message):
    graph = make_random_case(20, 40, directed=True, has_attributes=True).graph.replace(
        node_type=[0, 1] * 10
    )
    with pytest.raises(ValueError, match=message):
        fit_small_model(graph, model).predict(graph.replace(**change))


def test_unused_edge_attributes_are_reported_and_optional():
    graph = make_random_case(20, 40, has_attributes=True).graph
    fitted = fit_small_model(graph, "gcn")
    assert "ignores the edges' features and types" in fitted.notes_[0]
    fitted.predict(graph.replace(edge_attr=None, edge_type=None))


@pytest.mark.parametrize("scaling", ["columns", "rows", "none"])
def test_featureless_node_type_learns_node_vectors(scaling, tmp_path):
    """Each person's label depends only on their club, and clubs have no features."""
    rng, people = np.random.default_rng(0), np.arange(6, 306)
    x = np.vstack([np.zeros((6, 2)), rng.lognormal(size=(300, 2))])
    ids, types = [f"n{i}" for i in range(306)], ["club"] * 6 + ["person"] * 300
    graph = Graph(x, [people, people % 6], node_ids=ids, node_type=types)
    y = [None] * 6 + list(people % 3)
    model = NodeClassifier(model="sage", scaling=scaling, random_state=0).fit(
        graph, y, people[:200]
    )
    assert model.signature_.node_ids == tuple(ids[:6])
    assert model.score(graph, y, people[200:]) > 0.95

    model.save(tmp_path / "m.npz")
    model.to_onnx(tmp_path / "m.onnx")
    model.to_onnx(tmp_path / "fixed.onnx", graph)
    assert_allclose(
        minigcn.load(tmp_path / "fixed.onnx").predict_proba(graph),
        model.predict_proba(graph),
        **TOLERANCE,
    )
    assert model.explain(graph, "n7").edges[0][:2] == ("n1", "n7")
    other = graph.replace(node_ids=["another club", *ids[1:]])
    with pytest.warns(DataWarning, match="1 nodes, such as 'another club', are new"):
        expected = model.predict_proba(other)
        for name in "m.npz", "m.onnx":
            assert_allclose(
                minigcn.load(tmp_path / name).predict_proba(other), expected, **TOLERANCE
            )
    from minigcn.onnx import runtime

    session = runtime.open_session((tmp_path / "m.onnx").read_bytes())
    assert {i.name for i in session.get_inputs()} == {"x", "edge_index", "node_type", "node_index"}


@pytest.mark.parametrize("kind", ["amount", "type", "direction"])
def test_default_model_learns_label_planted_in_edges(kind):
    data = generate_planted(kind, seed=0, node_count=1500)
    model = NodeClassifier(both_directions=kind == "direction", max_epochs=100, random_state=0)
    model.fit(data.graph, data.y, data.train_mask, data.val_mask)
    assert model.score(data.graph, data.y, data.test_mask) > 0.85
    assert any(row["model"].split()[0] in ("ressage", "gcn") for row in model.leaderboard_)


@pytest.mark.parametrize("model", ["gat", "rgcn"])
def test_peak_memory_is_below_edges_times_hidden_dim(model):
    graph, width = make_random_case(1000, 150_000, directed=True, has_attributes=True).graph, 512
    graph = graph.replace(edge_attr=None)
    tracemalloc.start()
    fit_small_model(graph, model, hidden_dim=width, heads=2, max_epochs=1).predict(graph)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(graph.adjacency.values) * width * 4 / 2


def test_converters_keep_edge_attributes_and_types():
    import networkx as nx

    nx_graph = nx.Graph(
        [("a", "b", {"amount": 2, "kind": "pays"}), ("b", "c", {"amount": 5, "kind": "owes"})]
    )
    graph = minigcn.from_networkx(nx_graph, edge_attr="amount", edge_type="kind")
    assert (graph.edge_attr.tolist(), graph.edge_type.tolist()) == ([[2], [5]], ["pays", "owes"])
    with pytest.raises(ValueError, match=r"Edge \('a', 'b'\) has no attribute 'size'"):
        minigcn.from_networkx(nx_graph, edge_attr="size")

    pyg = pytest.importorskip("torch_geometric", reason='needs the peers: pip install ".[bench]"')
    import torch

    data = pyg.data.HeteroData()
    data["paper"].x, data["author"].num_nodes, data["venue"].x = torch.eye(2), 2, torch.ones(1, 1)
    data["author", "writes", "paper"].edge_index = torch.tensor([[0, 1], [1, 1]])
    data["paper", "in", "venue"].update(
        {"edge_index": torch.tensor([[0], [0]]), "edge_attr": torch.tensor([[-3.0]])}
    )
    graph = minigcn.from_pyg(data)
    assert graph.node_type.tolist() == ["paper", "paper", "author", "author", "venue"]
    assert graph.x.toarray().tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 0], [0, 0, 0], [0, 0, 1]]
    assert graph.edge_index.tolist() == [[2, 3, 0], [1, 1, 4]]
    assert graph.edge_type.tolist() == ["author/writes/paper"] * 2 + ["paper/in/venue"]
    assert graph.edge_attr.tolist() == [[0], [0], [-3]]
