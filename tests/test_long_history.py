"""The mechanisms that bound the time and the memory of labels on edges."""

import gc
import pickle
import weakref

import numpy as np
import pytest
from hypothesis import given
from test_edge_labels import EDGE_COUNT, FAST, TRAIN, VAL, fit_regressor, generate_events
from test_history import EVENTS, aggregate_by_loop

from minigcn import EdgeClassifier, EdgeRegressor, Graph
from minigcn.graph.pairs import filter_edges
from minigcn.history.aggregates import aggregate_so_far
from minigcn.history.encoder import PairEncoder
from minigcn.history.features import PairAggregator
from minigcn.model import edges as edge_prediction
from minigcn.tasks import edge as edge_task


@given(EVENTS)
def test_aggregate_so_far_matches_loop(events):
    events = [event for event in events if np.isfinite(event[1])]
    keys, times, values = np.array(events, float).reshape(-1, 3).T
    counts, means = aggregate_so_far(keys.astype(int), times, values[:, None], 1)
    for row, (key, time, _) in enumerate(events):
        expected_counts, _, expected_means = aggregate_by_loop(events, key, time + 0.5, 1)
        assert counts[row] == expected_counts[0]
        np.testing.assert_allclose(means[row], expected_means[0], rtol=1e-6)


@pytest.mark.parametrize("has_times", [True, False])
def test_prediction_in_blocks_matches_one_block(has_times, monkeypatch):
    model, graph, _ = fit_regressor(has_times)
    expected = model.predict(graph, graph)
    monkeypatch.setattr(edge_prediction, "MIN_BLOCK_SIZE", 170)
    np.testing.assert_allclose(model.predict(graph, graph), expected, atol=1e-5)


def test_history_is_prepared_once_and_freed_with_its_graph(monkeypatch):
    model, fitted_graph, y = fit_regressor()
    graph, prepare_graph, calls = fitted_graph.replace(edge_label=y), PairEncoder._prepare_graph, []

    def record_call(*arguments):
        calls.append(None)
        return prepare_graph(*arguments)

    monkeypatch.setattr(PairEncoder, "_prepare_graph", record_call)
    pairs = filter_edges(fitted_graph, np.arange(EDGE_COUNT - 3, EDGE_COUNT))
    expected = model.predict(graph, pairs)
    np.testing.assert_array_equal(model.predict(graph, pairs), expected)
    assert len(calls) == 1
    assert (model.predict(graph.replace(edge_label=-y), pairs) != expected).all()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(graph, pairs), expected)
    reference = weakref.ref(graph)
    del graph
    gc.collect()
    assert reference() is None


def test_new_nodes_share_no_history():
    model, graph, _ = fit_regressor()
    ids = ["new", "newer", "0"]
    pairs = Graph(np.zeros((3, 2)), [[0, 1, 0, 0], [2, 2, 1, 0]], node_ids=ids, edge_attr=[1] * 4)
    features = model.compute_features(graph, pairs)
    np.testing.assert_array_equal(features[[0, 2]], features[[1, 3]])
    assert (features[0] != features[2]).any()


@pytest.mark.parametrize("label_delay", [0, "inf"])
def test_skipping_empty_groups_changes_no_feature(label_delay, monkeypatch):
    graph, y = generate_events()
    edges = np.array([graph.edge_index[0] % 15, 15 + graph.edge_index[1] % 10])
    graph = graph.replace(**graph.take_edges(slice(None)) | {"edge_index": edges})
    model = EdgeRegressor(**FAST, label_delay=label_delay)
    names = model.fit(graph, graph, y, TRAIN, VAL).feature_names_
    monkeypatch.setattr(PairAggregator, "list_nonempty_groups", lambda self, *_: self.list_groups())
    assert model.fit(graph, graph, y, TRAIN, VAL).feature_names_ == names


def test_sample_of_pairs_keeps_rare_class_and_its_rate():
    strata, weights = (np.arange(20_000) % 100 == 0).astype(int), np.ones(20_000)
    rows = edge_task._sample_rows(np.arange(20_000), strata, 4000, weights)
    assert strata[rows].sum() == 200 and len(rows) == pytest.approx(4000, rel=0.1)
    assert np.average(strata[rows], weights=weights[rows]) == pytest.approx(0.01, rel=0.1)


def test_fit_on_sample_keeps_all_labels_as_history(monkeypatch):
    graph, y = generate_events()
    monkeypatch.setattr(edge_task, "MAX_TRAIN_COUNT", 100)
    monkeypatch.setattr(edge_task, "MAX_VAL_COUNT", 30)
    model = EdgeClassifier(**FAST).fit(graph, graph, y > 1, TRAIN, VAL)
    task = model.fitted_.task
    assert task.train_count < 150 and any("A sample of" in note for note in model.notes_)
    assert len(task.encoder.labels.events.times) == EDGE_COUNT
    assert task.last_fitted_time == graph.edge_time[VAL].max()
