"""Model selection with `model="auto"`, and the notes of a fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tasks import TASKS
from test_tasks import every_task

import minigcn
from benchmarks.workloads import generate_workload
from minigcn import DataWarning, Graph, NodeClassifier, NodeRegressor
from minigcn.model import fitting
from minigcn.training import memory, selection, subsampling

WORKLOAD = generate_workload("", 1500, 5000, 4, 2, seed=1)
GRAPH = WORKLOAD.graph()
# A product of two columns, and the degree: nothing that smoothing over neighbours would find.
Y = WORKLOAD.x[:, 0] * WORKLOAD.x[:, 1] + np.log(GRAPH.degrees[:, 0] + 1)


@pytest.fixture(scope="module")
def ensemble():
    with pytest.MonkeyPatch.context() as patch:  # only a winner that Adam trained has reruns
        patch.setattr("minigcn.tasks.node.MAX_MUON_LAYER_COUNT", 0)
        model = NodeRegressor(max_epochs=80, random_state=0)
        return model.fit(GRAPH, Y, WORKLOAD.train, WORKLOAD.val)


def test_auto_learns_interactions_and_degrees_with_ensemble(ensemble):
    assert ensemble.score(GRAPH, Y, WORKLOAD.test) > 0.85
    assert sum(row["networks_kept"] for row in ensemble.leaderboard_) == len(
        ensemble.model_.members
    )
    x = ensemble.scaling_(minigcn.Tensor(GRAPH.x))
    member_logits = [member(x, GRAPH).data for member in ensemble.model_.members]
    assert len(member_logits) >= 3
    assert_allclose(ensemble.model_(x, GRAPH).data, np.mean(member_logits, axis=0), atol=1e-5)


def test_ensemble_saves_exports_explains_and_serves(ensemble, tmp_path):
    expected, piece = ensemble.predict(GRAPH), ensemble.piece(GRAPH, [3])
    ensemble.save(tmp_path / "m.npz")
    ensemble.to_onnx(tmp_path / "m.onnx")
    loaded = minigcn.load(tmp_path / "m.npz")
    assert (loaded.settings_, loaded.notes_) == (ensemble.settings_, ensemble.notes_)
    assert_array_equal(loaded.predict(GRAPH), expected)
    assert_allclose(minigcn.load(tmp_path / "m.onnx").predict(GRAPH), expected, atol=1e-4)
    assert_allclose(ensemble.predict(GRAPH, nodes=[3]), expected[[3]], atol=1e-4)
    assert_allclose(ensemble.predict(piece.graph, piece.targets), expected[[3]], atol=1e-4)
    assert ensemble.explain(GRAPH, 3).value == pytest.approx(expected[3], abs=1e-4)


def test_seeded_fit_is_independent_of_threads_and_memory(ensemble, monkeypatch):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 0)
    monkeypatch.setattr("minigcn.tasks.node.MAX_MUON_LAYER_COUNT", 0)  # as for `ensemble`
    single_threaded = NodeRegressor(max_epochs=80, random_state=0, n_jobs=1)
    assert_array_equal(
        single_threaded.fit(GRAPH, Y, WORKLOAD.train, WORKLOAD.val).predict(GRAPH),
        ensemble.predict(GRAPH),
    )


def test_seeded_fit_with_muon_is_independent_of_threads():
    models = [NodeRegressor(max_epochs=8, random_state=0, n_jobs=count) for count in (1, 2)]
    assert_array_equal(*(model.fit(GRAPH, Y).predict(GRAPH) for model in models))


def test_featureless_auto_selects_community_or_structure_model():
    workload = generate_workload("", 900, 9000, 1, 25, homophily=0.6)
    graph = Graph(edge_index=workload.edges, num_nodes=900)
    for y, expected_models in (
        (workload.y, ("gcn", "appnp")),
        (graph.degrees[:, 0] % 1000 > 15, ("structure",)),
    ):
        model = NodeClassifier(max_epochs=150, random_state=0).fit(
            graph, y, workload.train, workload.val
        )
        assert model.settings_["model"] in expected_models
        assert model.score(graph, y, workload.test) > 0.9


@every_task
def test_large_graph_selects_on_sample_and_trains_best_on_all(task, monkeypatch):
    example_counts, build_trainer = [], fitting.build_trainer

    def record_split(task, split, *args):
        example_counts.append(split.example_count)
        return build_trainer(task, split, *args)

    monkeypatch.setattr(fitting, "build_trainer", record_split)
    monkeypatch.setattr(selection, "LARGE_NODE_COUNT", 1000)
    monkeypatch.setattr(subsampling, "SAMPLE_NODE_COUNT", 3500)
    monkeypatch.setattr("minigcn.tasks.graph.SAMPLE_NODE_COUNT", 3500)
    data = task.generate_data(
        2000 if task.is_graph_level else 6000, featureless=task.estimator is minigcn.NodeEmbedder
    )
    model = task.fit(data, model="auto", max_epochs=2, num_layers="auto")
    *sample_counts, full_count = example_counts
    assert len(sample_counts) == len(model.leaderboard_) > 1
    assert all(count < 0.8 * full_count for count in sample_counts)
    assert np.isfinite(task.compute_predictions(model, data)).all()


def test_notes_report_unused_option_and_unconverged_training():
    notes = NodeRegressor(model="gcn", hops=3, lr=0.001, max_epochs=15).fit(GRAPH, Y).notes_
    assert notes == [
        "The model was still improving at its last epoch, 15. Raise max_epochs.",
        "The option hops has no effect on the model gcn here.",
    ]
    assert NodeRegressor(model="sgc", hops=1, patience=5).fit(GRAPH, Y).notes_ == []
    task = TASKS["links"]
    assert "hidden_dim" not in " ".join(task.fit(task.generate_data(30), model="sgc").notes_)


@pytest.mark.parametrize("seed", [19, 25])
def test_default_fit_never_keeps_untrained_weights(data_directory, seed):
    data = minigcn.read_tables(
        *(data_directory / "mutag" / f"{n}.csv" for n in ("edges", "nodes")),
        graphs=data_directory / "mutag" / "graphs.csv",
        label="label",
    )
    model = minigcn.GraphClassifier(random_state=seed).fit(
        data.graphs, data.y, data.train_mask, data.val_mask
    )
    assert model.score(data.graphs, data.y, data.train_mask) > 0.75


def test_recent_mean_stopping_warns_on_early_stop(data_directory):
    data = minigcn.read_tables(
        *(data_directory / "citeseer" / f"{n}.csv" for n in ("edges", "nodes", "features")),
        label="label",
        split="split",
    )
    with pytest.warns(DataWarning, match="barely trained"):
        NodeClassifier.kipf2017(random_state=4).fit(
            data.graph, data.y, data.train_mask, data.val_mask
        )


def test_winner_finishes_training_after_follow_up_loses(monkeypatch):
    monkeypatch.setattr(selection, "ROUNDS", ((3, 0.5), (np.inf, 1.0)))
    untrained = {"model": "mlp", "lr": 0.0}
    monkeypatch.setattr("minigcn.tasks.node.NodeTask.list_follow_ups", lambda *_: [untrained])
    model = NodeRegressor(max_epochs=8, random_state=0).fit(GRAPH, Y, WORKLOAD.train, WORKLOAD.val)
    assert len(model.history_["loss"]) == 8
