"""EdgeClassifier and EdgeRegressor."""

import pickle
from datetime import timedelta
from functools import cache

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.sparse import random_array

import minigcn
from minigcn import DataWarning, EdgeClassifier, EdgeRegressor, Graph

FAST = {"model": "mlp", "hidden_dim": 16, "max_epochs": 2, "random_state": 0}
TRAINED = FAST | {"max_epochs": 25, "lr": 0.02, "weight_averaging": 0.0}
NODE_COUNT, EDGE_COUNT = 25, 500
ROWS = np.arange(EDGE_COUNT)
TRAIN, VAL, TEST = ROWS < 350, (ROWS >= 350) & (ROWS < 420), ROWS >= 420


def generate_events(seed=0, has_times=True):
    """Each label is its target's hidden bias plus its amount. Times repeat, and so do pairs."""
    rng = np.random.default_rng(seed)
    edges, amount = rng.integers(NODE_COUNT, size=(2, EDGE_COUNT)), rng.normal(size=EDGE_COUNT)
    y = 2 * rng.normal(size=NODE_COUNT)[edges[1]] + amount
    x, times = rng.normal(size=(NODE_COUNT, 2)), ROWS // 5 if has_times else None
    return Graph(x, edges, edge_attr=amount, edge_time=times), y


@cache
def fit_regressor(has_times=True, label_delay=0):
    graph, y = generate_events(has_times=has_times)
    model = EdgeRegressor(**TRAINED, label_delay=label_delay)
    return model.fit(graph, graph.edge_index, y, TRAIN, VAL), graph, y


def get_feature(model, name, *arguments):
    """Return one aggregate for each pair, in the user's units."""
    encoder, graph = model.fitted_.task.encoder, arguments[0]
    features, _ = encoder.compute_features(model.fitted_.task.prepare_inputs(graph, graph))
    feature = next(feature for feature in features if feature.name == name)
    column = model.compute_features(*arguments)[:, model.feature_names_.index(name)]
    return list(map(feature.decode, column))


@pytest.mark.parametrize("has_times", [True, False])
def test_regressor_learns_from_known_labels_and_own_columns(has_times):
    model, graph, y = fit_regressor(has_times)
    assert model.score(graph, graph.edge_index, y, TEST) > 0.85
    assert minigcn.evaluate(model, graph, y, TEST)["r2"] == pytest.approx(
        model.score(graph, graph.edge_index, y, TEST)
    )


def test_classifier_learns_from_reverse_pair():
    rng = np.random.default_rng(0)
    first, y = rng.integers(1000, size=(2, 300)), rng.choice(["trust", "distrust"], 300)
    times = np.r_[np.arange(300), np.arange(300) + 5]
    graph = Graph(edge_index=np.hstack([first, first[::-1]]), edge_time=times)
    model = EdgeClassifier(**TRAINED).fit(graph, graph.edge_index, np.r_[y, y], times < 250)
    assert (model.predict(graph, first[::-1, 250:], times[550:]) == y[250:]).mean() > 0.9


@pytest.mark.parametrize("time", [None, np.arange(400)])
def test_regressor_learns_from_neighbours_columns_in_static_graph(time):
    rng = np.random.default_rng(0)
    graph = Graph(rng.normal(size=(410, 1)), rng.integers(400, size=(2, 1200)))
    pairs = np.array([np.arange(400), rng.integers(400, 410, 400)])
    y = (graph.get_adjacency("mean").csr @ graph.x)[:400, 0]
    model = EdgeRegressor(**TRAINED).fit(graph, pairs, y, pairs[0] < 320, time=time)
    assert model.score(graph, pairs, y, pairs[0] >= 320, time=time) > 0.6


@pytest.mark.parametrize("delay", [0, 7])
def test_pair_aggregates_match_loop(delay):
    model, graph, y = fit_regressor(label_delay=delay)
    (sources, targets), times, mean = graph.edge_index, graph.edge_time, y[TRAIN].mean()
    is_known = times < times[:, None] - delay  # row i has the events that pair i sees
    is_target = targets == targets[:, None]
    is_reverse = (sources == targets[:, None]) & (targets == sources[:, None])
    is_recent = (times < times[:, None]) & (times >= times[:, None] - 9)
    center = model.fitted_.task.encoder.aggregator.label_scale.center[0]
    assert center == pytest.approx(mean, abs=0.02)
    expected = {
        f"mean label of {owner} labels": ((m & is_known) @ y + center) / ((m & is_known).sum(1) + 1)
        for owner, m in (("target's incoming", is_target), ("reverse pair's", is_reverse))
    }
    expected["number of target's incoming edges in the last 9"] = (is_target & is_recent).sum(1)
    for name, values in expected.items():
        actual = get_feature(model, name, graph, graph.edge_index, times)
        np.testing.assert_allclose(actual, values, atol=1e-4)


def test_common_neighbour_aggregates():
    model, _, _ = fit_regressor()
    edges, labels = [[0, 2, 0, 3, 0, 4], [2, 1, 3, 1, 4, 1]], [5.0, -1, 3, -3, 9, 9]
    graph = Graph(np.zeros((5, 2)), edges, edge_attr=[0] * 6, edge_time=[1] * 5 + [2])
    arguments = graph.replace(edge_label=labels), [[0, 1], [1, 0]], 2, [0, 0]
    center = model.fitted_.task.encoder.aggregator.label_scale.center[0]
    assert get_feature(model, "number of common neighbours", *arguments) == pytest.approx([2, 2])
    means = get_feature(model, "mean label of source's edges to common neighbours", *arguments)
    assert means == pytest.approx([(8 + center) / 3, (-4 + center) / 3], abs=1e-4)


@given(st.integers(1, 99), st.integers(1, 1000), st.booleans(), st.sampled_from([0, 7]))
def test_later_events_change_no_earlier_prediction(time, seed, deletes, delay):
    model, graph, y = fit_regressor(label_delay=delay)
    rows, is_past = graph.edge_time <= time, graph.edge_time < time
    pairs = graph.edge_index[:, rows], graph.edge_time[rows], graph.edge_attr[rows]
    other, other_y = generate_events(seed)
    changed = graph.replace(
        edge_index=np.where(is_past, graph.edge_index, other.edge_index),
        edge_attr=np.where(is_past[:, None], graph.edge_attr, 1e20 * other.edge_attr),
        edge_time=graph.edge_time,
        edge_label=np.where(graph.edge_time < time - delay, y, 1e20 * other_y),
    )
    changed = changed.replace(**changed.take_edges(is_past | (not deletes)))
    np.testing.assert_array_equal(model.predict(changed, *pairs), model.predict(graph, *pairs))


def test_test_period_changes_nothing_in_fit():
    model, graph, y = fit_regressor()
    past = graph.replace(**graph.take_edges(~TEST))
    other = EdgeRegressor(**TRAINED).fit(past, past.edge_index, y[~TEST], TRAIN[~TEST], VAL[~TEST])
    np.testing.assert_array_equal(other.predict(past, past), model.predict(graph, past))


def test_without_times_held_out_labels_are_never_inputs():
    model, graph, y = fit_regressor(has_times=False)
    other = EdgeRegressor(**FAST).fit(graph, graph.edge_index, np.where(TRAIN, y, -y), TRAIN, VAL)
    np.testing.assert_array_equal(*(m.compute_features(graph, graph) for m in (model, other)))


@pytest.mark.parametrize("row", [3, 460])
def test_without_times_pair_sees_no_label_of_duplicate_or_reverse(row):
    model, graph, y = fit_regressor(has_times=False)
    ends = np.sort(graph.edge_index, axis=0)
    is_same = (ends == ends[:, [row]]).all(axis=0)
    features = [
        model.compute_features(graph.replace(edge_label=labels), graph)[is_same]
        for labels in (y, np.where(is_same, 50, y))
    ]
    np.testing.assert_array_equal(*features)


def test_without_times_random_labels_score_as_chance_in_training():
    rng = np.random.default_rng(0)
    edges, y = rng.integers(12, size=(2, 900)), rng.random(900) < 0.5
    edges[1] = 12 + np.arange(900)  # a leave-one-out mean of each source would reveal the label
    graph, y = Graph(edge_index=np.hstack([edges, edges[::-1]])), np.r_[y, y]
    model = EdgeClassifier(**TRAINED, validation_share=0).fit(graph, graph.edge_index, y)
    assert minigcn.evaluate(model, graph, y)["auc"] < 0.7


def test_without_times_own_edge_changes_no_feature():
    model, graph, _ = fit_regressor(has_times=False)
    row = 430
    others = graph.replace(**graph.take_edges(np.arange(EDGE_COUNT) != row))
    pair = graph.replace(**graph.take_edges([row]))
    is_direct = ["degree" not in name for name in model.feature_names_]
    with_edge, without_edge = (
        model.compute_features(g, pair)[:, is_direct] for g in (graph, others)
    )
    np.testing.assert_allclose(with_edge, without_edge, atol=1e-5)


@pytest.mark.parametrize("has_times", [True, False])
def test_node_ids_are_only_keys(has_times):
    model, graph, _ = fit_regressor(has_times)
    order = np.random.default_rng(0).permutation(NODE_COUNT)
    fields = graph.take_edges(slice(None)) | {"edge_index": np.argsort(order)[graph.edge_index]}
    permuted = graph.replace(x=graph.x[order], node_ids=order, **fields)
    expected = model.predict(graph, graph)
    np.testing.assert_array_equal(model.predict(permuted, permuted), expected)
    np.testing.assert_array_equal(model.predict(permuted, graph), expected)


def test_one_pair_gets_same_prediction_as_in_batch():
    for model, graph, _ in map(fit_regressor, (True, False)):
        single = model.predict(graph, graph.replace(**graph.take_edges([300])))
        assert single == pytest.approx(model.predict(graph, graph)[[300]], abs=1e-5)
        assert model.predict(graph, graph.replace(**graph.take_edges([]))).shape == (0,)


def test_pair_without_time_comes_after_history():
    model, graph, _ = fit_regressor()
    expected = model.predict(graph, [[1], [2]], graph.edge_time.max() + 1, [0.5])
    np.testing.assert_array_equal(model.predict(graph, [[1], [2]], edge_attr=[0.5]), expected)
    with pytest.warns(DataWarning, match="pass time="):
        model.predict(graph, graph.edge_index)


def test_own_columns_of_repeated_edges_are_matched_or_rejected():
    model, graph, _ = fit_regressor()
    times, expected = graph.edge_time, model.predict(graph, graph)
    actual = model.predict(graph, graph.edge_index[:, TEST], times[TEST])
    np.testing.assert_allclose(actual, expected[TEST], atol=1e-5)
    repeats = Graph(graph.x, [[0, 0], [1, 1]], edge_attr=[1, 2], edge_time=[3, 3])
    assert np.diff(model.predict(repeats, [[0, 0], [1, 1]], 3)) > 0.5
    with pytest.raises(ValueError, match=r"matches several edges.*edge_attr="):
        model.predict(repeats, [[0], [1]], 3)
    with pytest.raises(ValueError, match=r"\(0 -> 2\) is not an edge.*edge_attr="):
        model.predict(repeats, [[0], [2]], 3)


def test_graph_without_times_reveals_no_later_edge():
    graph, y = generate_events()
    untimed = graph.replace(edge_time=None)
    with pytest.warns(DataWarning, match="no edge_time"):
        model = EdgeRegressor(**FAST).fit(untimed, graph.edge_index, y, time=graph.edge_time)
    fewer = untimed.replace(**untimed.take_edges(TRAIN))
    np.testing.assert_array_equal(model.predict(fewer, graph), model.predict(untimed, graph))


def test_latest_labels_validate_by_default():
    graph, y = generate_events()
    default = EdgeRegressor(**FAST).fit(graph, graph.edge_index, y)
    explicit = EdgeRegressor(**FAST).fit(graph, graph.edge_index, y, ROWS < 425, ROWS >= 425)
    assert default.history_ == explicit.history_


def test_cross_validation_uses_expanding_windows(monkeypatch):
    graph, y = generate_events()
    fit, train_masks = EdgeRegressor.fit, []

    def record_fit(self, graph, pairs, y, train_mask, *arguments):
        train_masks.append(train_mask)
        return fit(self, graph, pairs, y, train_mask, *arguments)

    monkeypatch.setattr(EdgeRegressor, "fit", record_fit)
    result = minigcn.cross_validate(EdgeRegressor(**FAST), graph, y, folds=3)
    assert [fold["count"] for fold in result["folds"]] == [125] * 3
    np.testing.assert_array_equal(train_masks, np.c_[[125, 250, 375]] > ROWS)


@pytest.mark.parametrize("kind", ["classes", "flags", "numbers"])
def test_saved_and_exported_models_predict_alike(kind, tmp_path):
    graph, y = generate_events()
    rng = np.random.default_rng(0)
    graph = graph.replace(
        x=random_array((NODE_COUNT, 300), density=0.05, rng=rng) if kind == "flags" else None,
        node_ids=[f"n{i}" for i in range(NODE_COUNT)],
        node_type=rng.choice(["shop", "person"], NODE_COUNT),
        directed=True,
        edge_weight=rng.uniform(1, 2, EDGE_COUNT),
        edge_type=rng.choice(["card", "wire"], EDGE_COUNT),
        edge_time=np.datetime64("2024-01-01") + ROWS * np.timedelta64(30, "m"),
    )
    y = {"classes": np.digitize(y, [-1, 1]), "flags": np.c_[y > 0, y > 1], "numbers": np.c_[y, -y]}[
        kind
    ]
    estimator = EdgeRegressor if kind == "numbers" else EdgeClassifier
    model = estimator(**FAST | {"model": "auto"}, label_delay=timedelta(hours=2))
    expected = model.fit(graph, graph.edge_index, y).transform(graph, graph)
    assert model.explain(graph, graph.replace(**graph.take_edges([400]))).features
    model.save(tmp_path / "m.npz")
    for copy in minigcn.load(tmp_path / "m.npz"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(copy.transform(graph, graph), expected)
    model.to_onnx(tmp_path / "m.onnx")
    exported = minigcn.load(tmp_path / "m.onnx")
    assert exported.label_delay == "2h"
    np.testing.assert_allclose(exported.transform(graph, graph), expected, atol=1e-4)
    np.testing.assert_allclose(
        exported.predict(graph, graph), model.predict(graph, graph), atol=1e-4
    )


def test_explanation_names_own_column_aggregates_and_edges():
    model, graph, y = fit_regressor()
    row = 420 + np.argmax((y - graph.edge_attr[:, 0])[TEST])
    pair, time = graph.edge_index[:, row], graph.edge_time[row]
    why = model.explain(graph, pair, time, edge_attr=[3])
    assert why.value == pytest.approx(model.predict(graph, pair[:, None], time, [3])[0], abs=1e-5)
    assert why.columns[0][:2] == ("edge feature 0", 3) and why.columns[0].own > 2
    assert any("target's incoming labels" in name for name, _ in why.features[:3])
    assert why.summary().startswith(f"Edge {pair[0]} -> {pair[1]}: ")
    source, target, score = why.edges[0]
    labelled = graph.replace(edge_label=y)
    ablated = labelled.replace(
        **labelled.take_edges(np.not_equal(graph.edge_index.T, [source, target]).any(1))
    )
    assert model.predict(ablated, pair[:, None], time, [3])[0] == pytest.approx(
        why.value - score, abs=1e-4
    )
    pytest.importorskip("matplotlib")
    assert minigcn.plot.explanation(why).axes[0].texts


def test_shuffled_frame_is_matched_by_position():
    pd = pytest.importorskip("pandas")
    graph, y = generate_events()
    frame = pd.DataFrame({"y": y, "train": TRAIN}, np.random.default_rng(0).permutation(ROWS))
    with pytest.raises(ValueError, match="index of train_mask"):
        EdgeRegressor(**FAST).fit(graph, graph.edge_index, frame.y, frame.train.sort_index())
    model = EdgeRegressor(**FAST).fit(graph, graph.edge_index, frame.y, frame.train)
    assert model.history_ == EdgeRegressor(**FAST).fit(graph, graph.edge_index, y, TRAIN).history_


def test_invalid_input_names_cause():
    model, graph, y = fit_regressor()
    untimed = graph.replace(edge_time=None)
    blank = np.where(ROWS == 3, np.nan, graph.edge_time)
    for call, message in [
        (lambda: EdgeRegressor(label_delay=3).fit(untimed, untimed, y), "label_delay needs a time"),
        (
            lambda: EdgeRegressor().fit(graph, graph.replace(edge_time=blank), y),
            "pair 3 .* no time",
        ),
        (lambda: EdgeRegressor().fit(graph, graph, y[1:]), "needs 500 labels"),
        (lambda: model.predict(untimed, graph), "Give the graph edge_time"),
        (lambda: model.predict(graph, [[0], [1]], "2024-01-01", [1]), "time holds dates"),
        (lambda: model.to_onnx("unused.onnx", graph), "Leave out graph"),
        (lambda: model.similar(graph), "predicts for pairs"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
