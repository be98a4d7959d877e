"""Known labels as inputs: the formula, what it must not depend on, and each way to run it."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.special import expit, softmax

import minigcn
from minigcn import Graph, NodeClassifier, NodeRegressor
from minigcn.cli import main
from minigcn.cli.arguments import build_parser
from minigcn.cli.serve import load_service
from minigcn.planning import blocks
from minigcn.tasks import known_labels
from minigcn.tasks.known_labels import MIN_SIMILARITY, STEP_COUNT

COUNT = 600
SMALL = {"model": "mlp", "hidden_dim": 8, "max_epochs": 25, "lr": 0.05, "random_state": 0}
RNG = np.random.default_rng(0)
NODES, X = np.arange(COUNT), RNG.normal(size=(COUNT, 3)).astype(np.float32)
EDGES = np.hstack([[NODES[:-step], NODES[step:]] for step in (1, 2, 3)])
# A feature, and a slow wave along the edges that only the neighbours' labels reveal.
SIGNAL = X[:, 0] + 2 * np.sin(NODES / 8) + 0.2 * RNG.normal(size=COUNT)
PARTS = RNG.choice(["train", "val", "test"], COUNT, p=[0.4, 0.35, 0.25])
IS_TEST = PARTS == "test"
LABELS = {
    "classes": np.array(["low", "middle", "high"], object)[np.digitize(SIGNAL, [-1, 1])],
    "flags": np.c_[SIGNAL > 0, SIGNAL > -0.5, X[:, 1] > 0].astype(float),
    "numbers": np.c_[SIGNAL, X[:, 1] + RNG.normal(size=COUNT)],
    "logged": np.exp(1.3 * SIGNAL),
    "counts": RNG.poisson(np.exp(1.3 * SIGNAL)).astype(float),
    "large offset": 1e9 + SIGNAL,
}
TIMES = (NODES // 2).astype(float)  # pairs of neighbours have equal times
GRAPHS = {
    "plain": Graph(X, EDGES),
    "weighted": Graph(csr_array(X), EDGES, RNG.uniform(0.5, 2, EDGES.shape[1]), directed=True),
    "timed": Graph(X, EDGES, node_time=TIMES),
    "featureless": Graph(None, EDGES),
}
every_kind = pytest.mark.parametrize("kind", LABELS)


def hide_labels(y, mask):
    return np.where(mask, None, y.T).T


def fit_model(y, graph, is_regression):
    estimator_class = NodeRegressor if is_regression else NodeClassifier
    return estimator_class(**SMALL).fit(graph, y, PARTS == "train", PARTS == "val")


@cache
def get_model(kind, graph_name="plain"):
    model = fit_model(LABELS[kind], GRAPHS[graph_name], kind not in ("classes", "flags"))
    assert model.known_label_strength_[0] > 0
    return model


def predict_values(model, graph, known_labels=None, **options):
    method = model.predict if model.is_regression else model.predict_proba
    return method(graph, known_labels=known_labels, **options)


@pytest.mark.parametrize("graph_name", ["plain", "weighted", "timed"])
@pytest.mark.parametrize("kind", ["classes", "flags", "numbers"])
def test_correction_equals_dense_formula(kind, graph_name):
    model, graph, y = get_model(kind, graph_name), GRAPHS[graph_name], LABELS[kind]
    correction, target = model.fitted_.correction, model.target_
    z = model.fitted_.predict(graph, "logits").astype(float)
    a = np.zeros((COUNT, COUNT))
    a[EDGES[1], EDGES[0]] = graph.edge_weight if graph.weighted else 1
    a = a if graph.directed else a + a.T
    a *= TIMES[:, None] > TIMES if graph_name == "timed" else 1
    a /= np.maximum(a.sum(axis=1, keepdims=True), 1e-30)
    if kind == "numbers":
        x = minigcn.ops.densify(model.scaling_(minigcn.Tensor(graph.x))).data
        a *= np.exp(-np.linalg.norm(x[:, None] - x, axis=2) / correction.bandwidth)
        a /= a.sum(axis=1, keepdims=True) + MIN_SIMILARITY
    activate = {"classes": lambda z: softmax(z, axis=1), "flags": expit}.get(
        kind, lambda z: z * target.deviation + target.mean
    )
    residuals = (y[:, None] == model.classes_ if kind == "classes" else y) - activate(z)
    residuals /= target.deviation if kind == "numbers" else 1
    relay = a * IS_TEST
    p = sum(np.linalg.matrix_power(relay, k) for k in range(STEP_COUNT)) @ (a * ~IS_TEST)
    smoothed = p @ z - p.sum(axis=1, keepdims=True) * z
    change = p @ (residuals - correction.offset) + correction.smoothing * smoothed
    expected = activate(z + IS_TEST[:, None] * correction.strength * change)
    assert_allclose(predict_values(model, graph, hide_labels(y, IS_TEST)), expected, atol=1e-4)


@every_kind
def test_known_labels_improve_other_nodes_and_not_their_own(kind):
    model, graph, y = get_model(kind), GRAPHS["plain"], LABELS[kind]
    known = hide_labels(y, IS_TEST)
    score = model.score(graph, y, IS_TEST, known_labels=known)
    assert score > model.score(graph, y, IS_TEST) + 0.1
    scores = minigcn.evaluate(model, graph, y, IS_TEST, known_labels=known)
    assert scores["r2" if model.is_regression else "accuracy"] == pytest.approx(score)
    plain, corrected = predict_values(model, graph), predict_values(model, graph, known)
    assert_allclose(corrected[~IS_TEST], plain[~IS_TEST], rtol=1e-5, atol=1e-6)
    permuted = predict_values(model, graph, hide_labels(y[::-1], IS_TEST))
    assert_array_equal(permuted[~IS_TEST], corrected[~IS_TEST])
    assert_allclose(predict_values(model, graph, {}), plain, rtol=1e-5, atol=1e-6)
    assert_array_equal(predict_values(model, graph, known, nodes=[9, 2]), corrected[[9, 2]])
    if kind in ("logged", "counts"):
        assert corrected[IS_TEST].sum() == pytest.approx(y[IS_TEST].sum(), rel=0.25)


@pytest.mark.parametrize("kind", ["classes", "numbers"])
def test_large_validation_set_is_sampled_by_one_fold(kind, monkeypatch):
    model, graph, y = get_model(kind), GRAPHS["plain"], LABELS[kind]
    monkeypatch.setattr(known_labels, "VALIDATION_SAMPLE_SIZE", 60)  # of 203
    monkeypatch.setattr(known_labels, "_propagate", spy := Mock(wraps=known_labels._propagate))
    sampled = fit_model(y, graph, model.is_regression)
    assert spy.call_count == 1
    scores = [
        m.score(graph, y, IS_TEST, known_labels=hide_labels(y, IS_TEST)) for m in (sampled, model)
    ]
    assert scores[0] == pytest.approx(scores[1], abs=0.03)


@pytest.mark.parametrize(
    ("folds", "second_column", "expected"),
    [
        ([0, 0, 1, 1, 2, 2], [1, 1, 1, 1, 1, 1], [0, 1]),
        ([0, 0, 1, 1, 2, 2], [1, 0, 0, 1, 1, 1], [0, 1, 2, 3]),
        ([0, 0, 1, 1, 2, 2], [1, 0, 0, 0, 1, 1], [0, 1, 2, 3, 4, 5]),
        ([2, 1, 1, 2, 1, 1], [1, 1, 1, 1, 1, 1], [1, 2, 4, 5]),
    ],
)
def test_fold_sample_has_enough_labels_in_each_column(folds, second_column, expected, monkeypatch):
    monkeypatch.setattr(known_labels, "VALIDATION_SAMPLE_SIZE", 2)
    validation = known_labels.Validation(np.arange(6), np.array(folds, np.uint64), np.ones(6))
    assert_array_equal(validation.sample_folds(np.c_[np.ones(6), second_column]).nodes, expected)


def test_probabilities_stay_calibrated():
    model, y = get_model("classes"), LABELS["classes"]
    p = model.predict_proba(GRAPHS["plain"], known_labels=hide_labels(y, IS_TEST))[IS_TEST]
    accuracy = np.mean(model.classes_[p.argmax(axis=1)] == y[IS_TEST])
    assert p.max(axis=1).mean() == pytest.approx(accuracy, abs=0.08)


@pytest.mark.parametrize("kind", ["classes", "numbers"])
def test_labels_of_equal_or_later_time_change_nothing(kind):
    model, graph, y = get_model(kind, "timed"), GRAPHS["timed"], LABELS[kind]
    expected = predict_values(model, graph, hide_labels(y, IS_TEST))
    for time in TIMES[IS_TEST][::15]:
        actual = predict_values(model, graph, hide_labels(y, IS_TEST | (time <= TIMES)))
        assert_array_equal(actual[(time >= TIMES) & IS_TEST], expected[(time >= TIMES) & IS_TEST])
    with pytest.raises(ValueError, match="node_time is missing for node 0"):
        model.predict(graph.replace(node_time=np.r_[np.nan, TIMES[1:]]), known_labels=y)


def test_test_labels_do_not_affect_fit():
    y = np.where(IS_TEST[:, None], 50.0, LABELS["numbers"])
    actual = fit_model(y, GRAPHS["plain"], True).fitted_.correction
    np.testing.assert_equal(vars(actual), vars(get_model("numbers").fitted_.correction))


def test_strength_is_zero_without_evidence(tmp_path):
    assert get_model("numbers").known_label_strength_[1] == 0
    graph = Graph(X, np.random.default_rng(1).permutation(COUNT)[EDGES])
    model = fit_model(y := LABELS["classes"], graph, False)
    with pytest.warns(minigcn.DataWarning, match="known_labels has no effect"):
        actual = model.predict_proba(graph, known_labels=hide_labels(y, IS_TEST))
    assert_array_equal(actual, model.predict_proba(graph))
    model.to_onnx(tmp_path / "m.onnx")
    from minigcn import runtime

    session = runtime.open_model(tmp_path / "m.onnx")
    inputs = {"x": X, "edge_index": graph.edge_index, "known_labels": [0] * COUNT}
    assert not session.get_overridable_initializers()
    assert_allclose(runtime.predict(session, inputs)["probabilities"], actual, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "known_labels", "message"),
    [
        ("classes", {3: "other"}, "node 3 has 'other', which is not a class"),
        ("classes", ["low"], "known_labels has shape"),
        ("flags", {3: [0, 2, 1]}, "node 3 has .*not 0 or 1"),
        ("numbers", SIGNAL, "must hold 2 number"),
        ("logged", {3: np.inf}, "node 3 has inf"),
    ],
)
def test_invalid_known_labels_are_refused(kind, known_labels, message):
    with pytest.raises(ValueError, match=message):
        get_model(kind).predict(GRAPHS["plain"], known_labels=known_labels)


def test_earlier_model_file_is_refused_and_new_one_round_trips(tmp_path):
    earlier = minigcn.load(Path(__file__).parent / "saved_models" / "v1-gcn.npz")
    with pytest.raises(ValueError, match=r"earlier version.*Fit it again"):
        earlier.predict(GRAPHS["plain"], known_labels={})
    model, known = get_model("logged"), hide_labels(LABELS["logged"], IS_TEST)
    model.save(tmp_path / "m.npz")
    actual = minigcn.load(tmp_path / "m.npz").predict(GRAPHS["plain"], known_labels=known)
    assert_array_equal(actual, model.predict(GRAPHS["plain"], known_labels=known))


def test_warm_start_fits_strength():
    model = NodeRegressor.from_fitted(replace(get_model("logged").fitted_, correction=None))
    model.set_params(warm_start=True)
    model.fit(GRAPHS["plain"], LABELS["logged"], PARTS == "train", PARTS == "val")
    assert model.known_label_strength_[0] > 0


@pytest.mark.parametrize(
    ("kind", "graph_name", "is_fixed", "portable"),
    [
        ("classes", "plain", False, False),
        ("classes", "timed", False, True),
        ("classes", "featureless", True, False),
        ("flags", "weighted", True, True),
        ("numbers", "weighted", False, False),
        ("numbers", "timed", False, False),
        ("numbers", "timed", True, False),
        ("logged", "plain", False, True),
        ("counts", "plain", True, True),
        ("large offset", "plain", False, False),
    ],
)
def test_exported_file_takes_optional_labels(kind, graph_name, is_fixed, portable, tmp_path):
    model, graph, path = get_model(kind, graph_name), GRAPHS[graph_name], tmp_path / "m.onnx"
    model.to_onnx(
        path, graph if is_fixed else None, portable=portable, known_labels=portable or None
    )
    exported, shift = minigcn.load(path), 1e9 * (kind == "large offset")
    required = [argument.name for argument in exported.backend_.session.get_inputs()]
    assert ("known_labels" in required) == portable
    for known in None, hide_labels(LABELS[kind], IS_TEST):
        actual, expected = (predict_values(m, graph, known) - shift for m in (exported, model))
        assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def test_exported_file_refuses_invalid_labels(tmp_path):
    model, path = get_model("classes"), tmp_path / "m.onnx"
    model.to_onnx(path, portable=True)
    with pytest.raises(ValueError, match="again with known_labels=True"):
        minigcn.load(path).predict(GRAPHS["plain"], known_labels={})
    model.to_onnx(path)
    from minigcn import runtime

    session, inputs = runtime.open_model(path), {"x": X, "edge_index": EDGES}
    for codes, message in ([0], "a row for each node"), ([3] * COUNT, "a class index"):
        with pytest.raises(ValueError, match=message):
            runtime.predict(session, inputs | {"known_labels": codes})


IDS = np.array([f"n{node}" for node in NODES])
NODE_TABLE = pd.DataFrame({"id": IDS, "x": X[:, 0], "y": LABELS["classes"], "part": PARTS})
EDGE_TABLE = pd.DataFrame({"source": IDS[EDGES[0]], "target": IDS[EDGES[1]]})
TABLES = "--edges edges.csv --nodes nodes.csv"


def test_commands_use_no_test_label(tmp_path, monkeypatch, capsys):
    def run_command(command):
        assert main([*command.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    NODE_TABLE.to_csv("nodes.csv", index=False)
    EDGE_TABLE.to_csv("edges.csv", index=False)
    options = "--label y --split part --model mlp --max-epochs 25 --lr 0.05"
    report = run_command(f"fit {TABLES} {options} -o m.npz")
    scores = report["with_known_labels"]
    assert scores["accuracy"] > report["scores"]["test"]["accuracy"] + 0.1
    assert run_command(f"evaluate m.npz {TABLES} --known-labels")["with_known_labels"] == scores

    changed = NODE_TABLE.assign(y=np.where(IS_TEST, "low", LABELS["classes"]))
    changed.to_csv("nodes.csv", index=False)
    run_command(f"predict m.npz {TABLES} --known-labels -o out.csv")
    predictions = pd.read_csv("out.csv")
    assert np.mean((predictions.label == NODE_TABLE.y)[IS_TEST]) == scores["accuracy"]

    # The server has all but one test node, and a request adds that.
    is_new = (node := np.flatnonzero(IS_TEST)[40]) == NODES
    is_new_edge = (node == EDGES).any(axis=0)
    changed[~is_new].to_csv("nodes.csv", index=False)
    EDGE_TABLE[~is_new_edge].to_csv("edges.csv", index=False)
    service = load_service(
        build_parser().parse_args(f"serve m.npz {TABLES} --known-labels".split())
    )
    request = {"nodes": changed[is_new], "edges": EDGE_TABLE[is_new_edge]}
    rows = service.predict({key: table.to_dict("records") for key, table in request.items()})
    rows += service.predict({"ids": [str(IDS[IS_TEST][0])]})
    expected = predictions.probability_low[[node, IS_TEST.argmax()]]
    assert_allclose([row["probabilities"]["low"] for row in rows], expected, atol=1e-5)


def test_distances_by_single_columns_give_the_same_predictions(monkeypatch):
    model, graph = get_model("numbers"), GRAPHS["plain"]
    y = hide_labels(LABELS["numbers"], IS_TEST)
    expected = predict_values(model, graph, y)
    monkeypatch.setattr(blocks, "MAX_UNBLOCKED_EDGES", 0)
    assert_allclose(predict_values(model, graph, y), expected, atol=1e-5)
