"""The number of epochs of a warm start that has too few unseen rows to validate."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigcn

pytestmark = pytest.mark.filterwarnings("ignore::minigcn.DataWarning")
OPTIONS = {"hidden_dim": 4, "random_state": 0, "warm_start": True}
EDGES = np.random.default_rng(0).permutation(np.array(np.triu_indices(60, 1)), axis=1)


def make_graph(edge_count, has_times=False):
    times = np.arange(edge_count) if has_times else None
    return minigcn.Graph(None, EDGES[:, :edge_count], num_nodes=60, edge_time=times)


def get_epoch_count(model):
    assert "val_loss" not in model.history_
    return len(model.history_["loss"])


@pytest.mark.parametrize("max_epochs", ["auto", 500])
@pytest.mark.parametrize(("new_count", "expected"), [(0, 1), (9, 2)])
def test_epoch_count_follows_the_fraction_of_new_edges(max_epochs, new_count, expected):
    model = minigcn.LinkPredictor(model="lightgcn", max_epochs=2, **OPTIONS).fit(make_graph(400))
    model.set_params(max_epochs=max_epochs).fit(make_graph(400 + new_count))
    assert get_epoch_count(model) == expected


def test_max_epochs_is_exact_if_validation_is_disabled():
    model = minigcn.LinkPredictor(model="lightgcn", max_epochs=20, validation_share=0, **OPTIONS)
    assert get_epoch_count(model.fit(make_graph(400)).fit(make_graph(400))) == 20


def test_max_epochs_is_exact_for_an_embedder_with_features():
    graph = make_graph(100).replace(x=np.random.default_rng(0).normal(size=(60, 3)))
    model = minigcn.NodeEmbedder(max_epochs=20, **OPTIONS)
    assert get_epoch_count(model.fit(graph).fit(graph)) == 20


def test_classifier_without_a_record_does_not_run_all_of_max_epochs():
    graph, y = make_graph(100), np.arange(60) % 2
    model = minigcn.NodeClassifier(model="gcn", max_epochs=2, **OPTIONS).fit(graph, y)
    model.fitted_.report.example_hashes.clear()
    assert get_epoch_count(model.set_params(max_epochs=500).fit(graph, y)) == 15


@pytest.mark.parametrize("has_times", [False, True])
def test_link_model_is_unchanged_without_new_edges(has_times):
    graph = make_graph(400, has_times)
    model = minigcn.LinkPredictor(model="lightgcn", max_epochs=2, **OPTIONS).fit(graph)
    expected = model.transform(graph)
    assert_allclose(model.set_params(max_epochs="auto").fit(graph).transform(graph), expected, 1e-6)


def test_few_validation_edges_do_not_extend_training():
    model = minigcn.LinkPredictor(model="lightgcn", max_epochs=2, **OPTIONS)
    model.fit(make_graph(1000, True)).set_params(max_epochs="auto").fit(make_graph(1040, True))
    assert len(model.history_["val_loss"]) == 1
    assert not any("still improving" in note for note in model.notes_)


@pytest.mark.parametrize("estimator_class", [minigcn.NodeClassifier, minigcn.NodeRegressor])
@pytest.mark.parametrize(
    ("changed_count", "options", "expected"), [(0, {}, 1), (3, {}, 3), (0, {"lr": 0.003}, 15)]
)
def test_epoch_count_follows_changed_labels_and_options(
    estimator_class, changed_count, options, expected, tmp_path
):
    graph, y = make_graph(100), np.arange(60) % 2
    model = estimator_class(model="gcn", max_epochs=2, validation_share=0, **OPTIONS)
    model.fit(graph, y).save(tmp_path / "m.npz")
    y[:changed_count] ^= 1
    model = minigcn.load(tmp_path / "m.npz").set_params(
        max_epochs="auto", warm_start=True, **options
    )
    assert get_epoch_count(model.fit(graph, y)) == expected


def test_new_vector_trains_in_full_and_known_ones_in_proportion():
    graph = make_graph(1000)
    model = minigcn.LinkPredictor(model="lightgcn", max_epochs=2, **OPTIONS).fit(graph)
    edges = np.c_[graph.edge_index, [[60], [0]]]

    def fit_vectors(**options):
        fitted = copy.copy(model).set_params(max_epochs="auto", **options)
        return fitted.fit(minigcn.Graph(None, edges)).model_.state_dict()["network.linear.weight"]

    change = np.abs(fit_vectors() - fit_vectors(lr=0.0))
    assert change[60].max() > 20 * change[:60].max() > 0


def test_warm_start_that_trains_nothing_warns():
    graph, y = make_graph(100), np.arange(60) % 2
    model = minigcn.NodeClassifier(model="gcn", max_epochs=2, **OPTIONS).fit(graph, y)
    with pytest.warns(minigcn.DataWarning, match="were not trained.*set max_epochs"):
        model.set_params(max_epochs="auto").fit(make_graph(200), y)
    assert not any("not trained" in n for n in model.set_params(max_epochs=3).fit(graph, y).notes_)
