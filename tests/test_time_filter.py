"""With times, a prediction uses only its past, in every model and on every path to it."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import minigcn
from minigcn import Graph, GraphClassifier, NodeClassifier
from minigcn.graph.collection import induce_subgraph
from minigcn.graph.pairs import filter_edges
from minigcn.training.specs import MODEL_SPECS

COUNT = 40
Y = np.arange(COUNT) % 2
TIMES = np.where(np.arange(COUNT) % 10 == 9, np.nan, np.arange(COUNT) // 4)
TRAIN, VAL = TIMES <= 4, (TIMES > 4) & (TIMES <= 6)
SMALL = {"hidden_dim": 8, "max_epochs": 3, "random_state": 0}
FLAGS_OF_MODEL = {
    "gcn": {"weighted": True},
    "gine": {},
    "sage": {"directed": True, "weighted": True},
    "rgcn": {"directed": True, "both_directions": True},
    "appnp": {"featureless": True, "weighted": True},
}
FLAG_SETS = list(FLAGS_OF_MODEL.values())


def generate_graph(seed, directed=False, weighted=False, featureless=False, **_):
    rng = np.random.default_rng(seed)
    edges = rng.integers(COUNT, size=(2, 5 * COUNT))
    edges = edges if directed else np.sort(edges, axis=0)
    size = edges.shape[1]
    return Graph(
        None if featureless else rng.normal(size=(COUNT, 3)),
        edges,
        rng.uniform(1, 3, size) if weighted else None,
        COUNT,
        directed,
        edge_attr=rng.normal(size=(size, 2)),
        edge_type=rng.integers(2, size=size),
        node_time=TIMES,
        edge_time=np.where(rng.random(size) < 0.3, np.nan, rng.integers(10, size=size)),
    )


def fit_model(graph, name="gcn", both_directions=False, batch_size="auto", **_):
    options = {"model": name, "both_directions": both_directions, "batch_size": batch_size}
    return NodeClassifier(**SMALL | options).fit(graph, Y, TRAIN, VAL)


def find_later_edges(graph, time):
    return (graph.edge_time > time) | (TIMES[graph.edge_index] > time).any(axis=0)


def replace_future(graph, other, time):
    """Return `graph` with the features and the edges of `other` after `time`."""
    past = graph.take_edges(~find_later_edges(graph, time))
    future = other.take_edges(find_later_edges(other, time))
    edges = {
        name: np.concatenate([past[name], future[name]], axis=int(name == "edge_index"))
        for name in past
        if past[name] is not None
    }
    x = None if graph.x is None else np.where(TIMES[:, None] > time, 2 * other.x, graph.x)
    return graph.replace(x=x, **edges)


@pytest.mark.filterwarnings("ignore::minigcn.DataWarning")
@pytest.mark.parametrize("name", MODEL_SPECS)
@settings(max_examples=4, deadline=None)
@given(st.integers(0, 999), st.sampled_from(FLAG_SETS), st.integers(0, 8), st.booleans())
def test_future_changes_no_prediction_and_no_weight(name, seed, flags, time, uses_batches):
    flags = flags | ({"batch_size": 8} if uses_batches else {})
    graph, other = generate_graph(seed, **flags), generate_graph(seed + 1, **flags)
    model, is_past = fit_model(graph, name, **flags), ~(time < TIMES)
    expected = model.predict_proba(graph)[is_past]
    changed = replace_future(graph, other, time)
    assert_allclose(model.predict_proba(changed)[is_past], expected, atol=1e-5)
    assert_allclose(model.predict_proba(changed, is_past), expected, atol=1e-5)
    if graph.x is not None:
        past = filter_edges(graph, ~find_later_edges(graph, time))
        past = induce_subgraph(past, np.flatnonzero(is_past))
        assert_allclose(model.predict_proba(past), expected, atol=1e-5)

    refitted = fit_model(replace_future(graph, other, 6), name, **flags)
    assert_allclose(refitted.predict_proba(graph), model.predict_proba(graph), atol=1e-5)


def test_filter_keeps_exactly_messages_from_past():
    edges = [[0, 1, 2, 3, 1, 1], [1, 2, 3, 0, 0, 2]]
    times = {"node_time": [1, 2, 2, np.nan], "edge_time": [2, np.nan, 1, 3, 2, 5]}
    graph = Graph(np.eye(4), edges, [4, 2, 1, 1, 4, 7], **times)
    model = NodeClassifier(**SMALL, model="gcn", scale_weights=False).fit(graph, [0, 1, 0, None])
    messages = model.fitted_.preprocessor.transform_graph(graph).get_adjacency("sum").csr
    assert messages.toarray().tolist() == [[0, 0, 0, 0], [4, 0, 2, 0], [0, 2, 0, 1], [0, 0, 0, 0]]
    assert "removes 2 of 6 edges, and 3 others send only one way" in model.notes_[0]
    snapshot = model.fitted_.preprocessor.transform_graph(graph.replace(node_time=[np.nan] * 4))
    assert_allclose(snapshot.adjacency.csr.toarray(), graph.adjacency.csr.toarray(), atol=1e-6)


@pytest.mark.parametrize("flags", FLAG_SETS)
def test_pieces_and_explanations_use_only_past(flags):
    graph = generate_graph(0, **flags)
    model = fit_model(graph, **flags)
    expected = model.predict_proba(graph)
    for node in 9, 17, 38:
        for padding in False, True:
            piece = model.piece(graph, [node], padding)
            actual = model.predict_proba(piece.graph, piece.targets)
            assert_allclose(actual[0], expected[node], atol=1e-5)
    explained = [node for edge in model.explain(graph, 17).edges for node in edge[:2]]
    assert explained and not (TIMES[explained] > TIMES[17]).any()


def test_new_node_without_time_is_after_everything():
    graph = generate_graph(0).replace(edge_attr=None, edge_type=None, edge_time=None)
    model, new = fit_model(graph), ([[1, 2, 3]], [[38, 3], [COUNT, COUNT]])
    pieces = (model.piece_for_new(graph, *new, node_time=time) for time in (None, [99], [5]))
    default, latest, early = (model.predict_proba(p.graph, p.targets) for p in pieces)
    assert_allclose(default, latest)
    assert not np.allclose(default, early)


@pytest.mark.parametrize(("name", "flags"), FLAGS_OF_MODEL.items())
def test_saved_and_exported_models_use_only_past(name, flags, tmp_path):
    pytest.importorskip("onnxruntime")
    graph = generate_graph(0, **flags)
    model = fit_model(graph, name, **flags)
    expected = model.predict_proba(graph)
    model.save(tmp_path / "m.npz")
    assert_array_equal(minigcn.load(tmp_path / "m.npz").predict_proba(graph), expected)
    for options in {"degrees": True}, {"portable": True}, {"graph": graph}:
        model.to_onnx(tmp_path / "m.onnx", **options)
        exported = minigcn.load(tmp_path / "m.onnx")
        assert_allclose(exported.predict_proba(graph), expected, atol=1e-4)
        if "degrees" in options:
            piece = model.piece(graph, [38], padding=False)
            actual = exported.predict_proba(piece.graph, piece.targets)
            assert_allclose(actual[0], expected[38], atol=1e-4)
    with pytest.raises(ValueError, match="differ in times"):
        exported.predict(graph.replace(node_time=TIMES[::-1]))


def test_weighted_edge_listed_both_ways_counts_once(tmp_path):
    pytest.importorskip("onnxruntime")
    graph = generate_graph(0, weighted=True)
    graph = filter_edges(graph, np.not_equal(*graph.edge_index))
    doubled = graph.take_edges(np.tile(np.arange(len(graph.edge_time)), 2))
    doubled["edge_index"] = np.hstack([graph.edge_index, graph.edge_index[::-1]])
    model = fit_model(graph)
    model.to_onnx(tmp_path / "m.onnx")
    for variant in model, minigcn.load(tmp_path / "m.onnx"):
        actual = variant.predict_proba(graph.replace(**doubled))
        assert_allclose(actual, model.predict_proba(graph), atol=1e-4)


def test_missing_times_are_refused():
    graph = generate_graph(0)
    with pytest.raises(ValueError, match="node_time is missing for node 9, which has a label"):
        NodeClassifier(**SMALL).fit(graph, Y)
    for name in "node_time", "edge_time":
        with pytest.raises(ValueError, match=f"Give this graph its {name}"):
            fit_model(graph).predict(graph.replace(**{name: None}))


def test_validation_is_latest_and_scaling_is_of_training_period():
    times = np.arange(COUNT)[::-1]
    graph = Graph(times[:, None] + 1.0, node_time=times)
    model = NodeClassifier(**SMALL, model="mlp", validation_share=0.25).fit(graph, Y)
    assert_allclose(model.scaling_.arrays["shift"], 15.5, rtol=0.01)


def test_cross_validation_uses_expanding_windows():
    fitted_masks = []

    class Recorder(NodeClassifier):
        def fit(self, graph, y, train_mask, *rest):
            fitted_masks.append(train_mask)
            return super().fit(graph, y, train_mask, *rest)

    graph = Graph(np.cos(np.arange(COUNT))[:, None], node_time=np.arange(COUNT))
    result = minigcn.cross_validate(Recorder(**SMALL, model="mlp"), graph, Y, folds=3)
    assert [np.flatnonzero(m).tolist() for m in fitted_masks] == [[*range(n)] for n in (10, 20, 30)]
    assert [fold["count"] for fold in result["folds"]] == [10, 10, 10]
    result = minigcn.cross_validate(Recorder(**SMALL, model="mlp"), graph, Y, folds=2, time=False)
    assert [fold["count"] for fold in result["folds"]] == [20, 20]


def test_graph_ignores_edges_after_its_time(tmp_path):
    def build_graph(time, edge_count=2, edge_time=None):
        edges = np.array([[0, 1], [1, 2]])[:, :edge_count]
        edge_time = [0, edge_time or time + 1][:edge_count]
        return Graph(np.eye(3), edges, node_time=[time] * 3, edge_time=edge_time)

    model = GraphClassifier(**SMALL, model="gcn").fit([build_graph(t) for t in range(COUNT)], Y)
    pytest.importorskip("onnxruntime")
    model.to_onnx(tmp_path / "m.onnx")
    graphs = [build_graph(5), build_graph(5, 1), build_graph(5, 2, 5), build_graph(np.nan, 2, 99)]
    for variant in model, minigcn.load(tmp_path / "m.onnx"):
        later, absent, present, undated = variant.transform(graphs)
        assert_allclose(later, absent, atol=1e-5)
        assert_allclose(undated, present, atol=1e-5)
        assert not np.allclose(present, absent, atol=1e-3)
