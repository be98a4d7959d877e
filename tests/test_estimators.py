import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import minigcn
from benchmarks.workloads import generate_workload, load_citation
from minigcn import Graph, NodeClassifier, NodeRegressor
from minigcn.tasks import row_selection
from minigcn.training import memory

WORKLOAD = generate_workload("small", 400, 1200, 6, 3, signal=0.8, train=0.3)
GRAPH, Y = WORKLOAD.graph(), WORKLOAD.y


def create_classifier(**options):
    return NodeClassifier(
        **{"model": "gcn", "hidden_dim": 8, "max_epochs": 40, "random_state": 0} | options
    )


@pytest.fixture(scope="module")
def fitted():
    return create_classifier().fit(GRAPH, Y, WORKLOAD.train, WORKLOAD.val)


@pytest.mark.parametrize(
    "classes",
    [
        [10, 20, 30],
        ["007", "b", "Ω"],
        [0.5, 1.5, 2.5],
        [1, 2.5, "x"],
        np.array([b"a", b"b", b"\xff"]),
        np.array(["2020-01-01", "2021-01-01", "2022-01-01"], "datetime64[D]"),
        pd.Series([(1, "a"), (1, "b"), (2, "a")]).to_numpy(),
    ],
)
def test_labels_of_any_type_round_trip(classes, tmp_path):
    y = classes[Y] if isinstance(classes, np.ndarray) else [classes[code] for code in Y]
    create_classifier().fit(GRAPH, y).save(tmp_path / "model.npz")
    model = minigcn.load(tmp_path / "model.npz")
    assert sorted(map(repr, model.classes_.tolist())) == sorted(
        map(repr, getattr(classes, "tolist", lambda: classes)())
    )
    assert (
        model.score(GRAPH, y)
        == np.mean([a == b for a, b in zip(model.predict(GRAPH), y, strict=True)])
        > 0.8
    )


@pytest.mark.parametrize("missing", [None, np.nan, "", pd.NA])
def test_missing_values_are_unlabelled(missing):
    y = [f"c{code}" if keep else missing for code, keep in zip(Y, WORKLOAD.train, strict=True)]
    assert create_classifier().fit(GRAPH, y).classes_.tolist() == ["c0", "c1", "c2"]


def test_label_minus_one_needs_mask_unless_labels_are_signs():
    with pytest.raises(ValueError, match="train_mask"):
        create_classifier().fit(GRAPH, Y - 1)
    assert create_classifier().fit(GRAPH, Y - 1, train_mask=Y != 0).classes_.tolist() == [0, 1]
    assert create_classifier().fit(GRAPH, np.where(Y, 1, -1)).classes_.tolist() == [-1, 1]


@pytest.mark.parametrize("val", [None, WORKLOAD.val])
@pytest.mark.parametrize("estimator", [NodeClassifier, NodeRegressor])
def test_labels_outside_the_masks_have_no_effect(estimator, val):
    used = WORKLOAD.train if val is None else WORKLOAD.train | val
    a, b = (
        estimator(model="auto", max_epochs=5, random_state=0).fit(GRAPH, y, WORKLOAD.train, val)
        for y in (Y, np.where(used, Y, 99))
    )
    assert_array_equal(a.transform(GRAPH), b.transform(GRAPH))


def test_early_stopping_restores_the_best_epoch():
    model = create_classifier(max_epochs=500, patience=7, lr=0.03, calibrate=False).fit(
        GRAPH, Y, WORKLOAD.train, WORKLOAD.val
    )
    losses = model.history_["val_loss"]
    assert len(losses) - 8 == model.best_epoch_ == np.argmin(losses)
    assert metrics.log_loss(
        Y[WORKLOAD.val], model.predict_proba(GRAPH)[WORKLOAD.val]
    ) == pytest.approx(min(losses), abs=1e-5)
    assert len(create_classifier(patience=None, lr=0.1).fit(GRAPH, Y).history_["loss"]) == 40


def test_validation_split_is_stratified_and_keeps_singleton_in_training():
    strata = np.repeat([0, 1, 2], [100, 20, 1])
    train, held_out = row_selection.split_stratified(np.arange(121), strata, 0.15)
    assert np.bincount(strata[held_out], minlength=3).tolist() == [15, 3, 0]
    assert sorted([*train, *held_out]) == list(range(121))


def test_node_subset_equals_rows_of_full_prediction(fitted):
    expected = fitted.predict_proba(GRAPH)
    assert_array_equal(expected, fitted.predict_proba(GRAPH))
    for nodes in [17, 5, 17], WORKLOAD.test, []:
        assert_allclose(fitted.predict_proba(GRAPH, nodes=nodes), expected[nodes], atol=1e-6)


def test_new_graph_does_not_reuse_cached_adjacency(fitted):
    edgeless = fitted.predict_proba(Graph(WORKLOAD.x))
    assert_allclose(edgeless[:9], fitted.predict_proba(Graph(WORKLOAD.x[:9])), atol=1e-6)
    assert np.abs(edgeless - fitted.predict_proba(GRAPH)).max() > 0.1


def test_units_offsets_and_storage_do_not_change_the_model(fitted):
    transformed = WORKLOAD.x * [1e-4, 1, 1e6, 1, 1, 50] + [0, 2000, 0, 0, -30, 0]
    for x in transformed, csr_array(transformed):
        graph = Graph(x, WORKLOAD.edges)
        model = create_classifier().fit(graph, Y, WORKLOAD.train, WORKLOAD.val)
        assert_allclose(model.predict_proba(graph), fitted.predict_proba(GRAPH), atol=0.02)


def test_featureless_model_matches_nodes_by_id(tmp_path):
    ids, order = np.array([f"n{i}" for i in range(400)]), np.random.default_rng(0).permutation(400)
    graph = Graph(edge_index=WORKLOAD.edges, node_ids=ids)
    model = create_classifier().fit(graph, Y)
    shuffled = Graph(edge_index=np.argsort(order)[WORKLOAD.edges], node_ids=ids[order])
    model.to_onnx(tmp_path / "any.onnx")
    model.to_onnx(tmp_path / "fixed.onnx", graph=shuffled)
    for estimator in (
        model,
        minigcn.load(tmp_path / "any.onnx"),
        minigcn.load(tmp_path / "fixed.onnx"),
    ):
        assert_allclose(
            estimator.predict_proba(shuffled), model.predict_proba(graph)[order], atol=1e-5
        )
    with pytest.warns(minigcn.DataWarning, match="such as 'unseen', are new"):
        model.predict(Graph(node_ids=["n1", "unseen"]))
    with pytest.raises(ValueError, match="new to it, like all the others"):
        model.predict(Graph(edge_index=[[0], [1]], node_ids=["N1", "N2"]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.predict(Graph(WORKLOAD.x, directed=True)), "directed=False"),
        (lambda m: m.predict(Graph(WORKLOAD.x, [[0], [1]], [2.0])), "unweighted"),
        (lambda m: m.predict(Graph(WORKLOAD.x[:, :2])), "trained on 6 features"),
        (lambda m: m.predict(WORKLOAD.x), "Expected a minigcn.Graph"),
        (lambda m: m.predict(GRAPH, nodes=[-1]), r"nodes\[0\] is -1"),
        (lambda m: m.score(GRAPH, Y.astype(str)), "No label is a class"),
        (lambda m: m.fit(GRAPH, np.array(["a", np.nan] * 200)), "the text 'nan'"),
        (
            lambda m: m.fit(GRAPH, np.where(WORKLOAD.val, -1, Y), WORKLOAD.train, WORKLOAD.val),
            "holds -1",
        ),
        (lambda m: m.save("model.onnx"), "to_onnx"),
        (lambda m: m.fit(GRAPH, Y[:5]), "needs 400 labels"),
        (lambda m: m.fit(GRAPH, Y, train_mask=Y < 0), "selects no labelled node"),
        (lambda m: m.fit(GRAPH, Y, train_mask=WORKLOAD.train.astype(int)), "astype"),
        (lambda m: m.fit(GRAPH, Y, WORKLOAD.train, WORKLOAD.train), "in both"),
        (lambda m: m.fit(GRAPH, Y * 0), "only one class"),
        (lambda m: create_classifier(lr=1e30).fit(GRAPH, Y), "diverged.*learning rate"),
        (lambda m: create_classifier(dropout=1).fit(GRAPH, Y), "dropout is 1"),
        (lambda m: create_classifier(model="transformer").fit(GRAPH, Y), "one of auto, gcn"),
        (lambda m: create_classifier().predict(GRAPH), "not fitted"),
    ],
)
def test_invalid_input_raises_one_line_and_preserves_model(fitted, call, message):
    before = fitted.predict_proba(GRAPH)
    with pytest.raises(ValueError, match=message) as caught:
        call(fitted)
    assert "\n" not in str(caught.value)
    assert_array_equal(fitted.predict_proba(GRAPH), before)


def test_model_is_independent_of_hash_seed():
    program = (
        "import minigcn as m, hashlib\n"
        "nodes = {'id': list('abcdefghijkl'), 'y': list('xyz') * 4, 'c': list('ppqq') * 3,"
        " 't': ['one two three four', 'two six ten nine', 'a one ten b'] * 2 + ['one a b c'] * 6}\n"
        "d = m.read_tables({'source': list('abc'), 'target': list('def')}, nodes, label='y')\n"
        "c = m.NodeClassifier(random_state=0, max_epochs=9).fit(d.graph, d.y, d.train_mask)\n"
        "print(hashlib.sha256(c.predict_proba(d.graph).tobytes()).hexdigest())"
    )
    runs = [
        subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": s}
        )
        for s in "12"
    ]
    assert runs[0] == runs[1]


def test_rare_class_is_recalled_at_400_to_1():
    workload = generate_workload(
        "rare",
        20_000,
        40_000,
        8,
        2,
        class_fractions=[400 / 401, 1 / 401],
        signal=0.9,
        homophily=0.3,
        seed=2,
    )
    graph, rare = workload.graph(), workload.test & (workload.y == 1)
    balanced, by_rates, likeliest = (
        create_classifier(max_epochs=150, **options)
        .fit(graph, workload.y, workload.train, np.flatnonzero(workload.val)[:2000])
        .score(graph, workload.y, rare)
        for options in ({"class_weight": "balanced"}, {}, {"threshold": None})
    )
    assert balanced >= by_rates >= 0.5 > likeliest


def test_regression_predicts_in_label_units():
    y = 3e9 + 1e3 * (GRAPH.adjacency @ (GRAPH.x - GRAPH.x.mean(axis=0)))[:, :2].astype(float)
    with_missing = np.where(np.random.default_rng(0).random(y.shape) < 0.3, np.nan, y)
    model = NodeRegressor(model="sgc", hops=1, random_state=0).fit(GRAPH, with_missing)
    assert model.score(GRAPH, y) == pytest.approx(metrics.r2_score(y, model.predict(GRAPH)))
    assert model.score(GRAPH, y) > 0.99
    assert NodeRegressor(max_epochs=2).fit(GRAPH, y[:, 0]).predict(GRAPH).shape == (400,)


def test_multilabel_node_classification():
    y = pd.DataFrame({"low": Y < 2, "high": Y > 0})
    model = create_classifier(max_epochs=100).fit(GRAPH, y)
    assert model.classes_.tolist() == ["low", "high"]
    assert model.score(GRAPH, y) == metrics.accuracy_score(y, model.predict(GRAPH)) > 0.8
    assert minigcn.evaluate(model, GRAPH, y)["auc"] == pytest.approx(
        metrics.roc_auc_score(y, model.predict_proba(GRAPH))
    )


def test_scores_equal_sklearn(fitted):
    scores, y = minigcn.evaluate(fitted, GRAPH, Y, WORKLOAD.test), Y[WORKLOAD.test]
    predicted, probabilities = (
        fitted.predict(GRAPH)[WORKLOAD.test],
        fitted.predict_proba(GRAPH)[WORKLOAD.test],
    )
    assert scores["accuracy"] == metrics.accuracy_score(y, predicted)
    assert scores["macro_f1"] == pytest.approx(metrics.f1_score(y, predicted, average="macro"))
    assert scores["auc"] == pytest.approx(
        metrics.roc_auc_score(y, probabilities, multi_class="ovr")
    )
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(y, probabilities), rel=1e-5)
    for code, row in enumerate(scores["classes"]):
        expected = metrics.average_precision_score(y == code, probabilities[:, code])
        assert row["average_precision"] == pytest.approx(expected)
    assert scores["majority_baseline"] == np.bincount(y).max() / len(y)
    table = [
        [row[name] for name in ("precision", "recall", "f1", "count")] for row in scores["classes"]
    ]
    assert_allclose(
        np.transpose(table), metrics.precision_recall_fscore_support(y, predicted, average=None)
    )


@pytest.mark.parametrize(
    ("graph_flags", "metric", "margin"),
    [
        ({"homophily": 0.0, "signal": 0.6}, "val_accuracy", 0.15),  # the edges are noise
        ({"homophily": 0.9, "signal": 0.2}, "val_accuracy", -0.02),
        (
            {"homophily": 0.0, "signal": 0.6, "class_count": 2, "class_fractions": [0.95, 0.05]},
            "val_average_precision",
            0.1,
        ),
    ],
)
def test_auto_matches_or_beats_gcn(graph_flags, metric, margin):
    workload = generate_workload("", 1500, 7000, 10, **{"class_count": 4} | graph_flags)
    graph = workload.graph()
    auto, gcn = (
        create_classifier(model=m, hidden_dim=16, max_epochs=150).fit(
            graph, workload.y, workload.train, workload.val
        )
        for m in ("auto", "gcn")
    )
    auto_score, gcn_score = (
        minigcn.evaluate(m, graph, workload.y, workload.test)[metric[4:]] for m in (auto, gcn)
    )
    assert auto_score > gcn_score + margin
    assert auto.leaderboard_[0]["model"].startswith(auto.settings_["model"])
    assert metric in auto.leaderboard_[0]
    assert auto.leaderboard_[-1]["epochs"] <= 40


def test_time_budget_ends_selection_and_prints_leaderboard(capsys):
    model = create_classifier(model="auto", time_budget=0, verbose=True).fit(GRAPH, Y)
    assert len(model.history_["loss"]) == 1
    assert "val accuracy" in capsys.readouterr().out


def test_mini_batches_on_memmap_match_full_batch_accuracy(tmp_path):
    workload = generate_workload("", 6000, 40_000, 16, 4, signal=0.25)
    np.save(tmp_path / "x.npy", workload.x.astype(np.float64))
    graph = Graph(np.load(tmp_path / "x.npy", mmap_mode="r"), workload.edges)
    full, sampled = (
        create_classifier(hidden_dim=32, **options)
        .fit(graph, workload.y, workload.train, workload.val)
        .score(graph, workload.y, workload.test)
        for options in (
            {"max_epochs": 100},
            {"batch_size": 256, "num_neighbors": 5, "max_epochs": 15},
        )
    )
    assert sampled > full - 0.02 > 0.7


def test_oversized_full_batch_raises_before_training(monkeypatch):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 1 << 26)
    graph, y = Graph(np.ones((100_000, 1))), np.arange(100_000) % 2
    with pytest.raises(MemoryError, match="batch_size=1024"):
        create_classifier(hidden_dim=128).fit(graph, y)
    assert (
        create_classifier(hidden_dim=128, batch_size=20_000, max_epochs=1).fit(graph, y).best_epoch_
        == 0
    )


@pytest.mark.parametrize("features", [True, False])
def test_embeddings_separate_communities_without_labels(features):
    workload = generate_workload("", 500, 3000, 12, 3, homophily=0.9, signal=0.4)
    graph = workload.graph() if features else Graph(edge_index=workload.edges, num_nodes=500)
    z = minigcn.NodeEmbedder(hidden_dim=32, random_state=0).fit_transform(graph)
    assert (
        LogisticRegression()
        .fit(z[workload.train], workload.y[workload.train])
        .score(z[workload.test], workload.y[workload.test])
        > 0.9
    )


@pytest.mark.parametrize(
    ("name", "paper", "default"), [("cora", 0.80, 0.815), ("citeseer", 0.69, 0.705)]
)
def test_citation_accuracy(data_directory, name, paper, default):
    """A floor over three seeds. benchmarks/accuracy.py holds the means to their targets."""
    workload = load_citation(name)
    graph = workload.graph()
    for factory, floor in (NodeClassifier.kipf2017, paper), (NodeClassifier, default):
        models = [
            factory(random_state=seed).fit(graph, workload.y, workload.train, workload.val)
            for seed in range(3)
        ]
        assert np.mean([model.score(graph, workload.y, workload.test) for model in models]) > floor


def test_frame_index_is_aligned_and_misordered_columns_raise():
    ids = [f"n{i}" for i in range(400)]
    x, y = pd.DataFrame(WORKLOAD.x, ids, list("abcdef")), pd.Series(Y, ids)
    graph = Graph(x, WORKLOAD.edges, node_ids=ids)
    model = create_classifier().fit(graph, y)
    assert_array_equal(
        create_classifier().fit(graph, y[::-1].to_dict()).predict(graph), model.predict(graph)
    )
    assert_allclose(model.predict_proba(graph, ["n7"]), model.predict_proba(graph, [7]))
    assert_array_equal(
        create_classifier().fit(graph, y.sort_index()).predict(graph), model.predict(graph)
    )
    assert_array_equal(Graph(x.sort_index(), node_ids=ids).x, graph.x)
    with pytest.raises(ValueError, match="Feature 0 is 'f'"):
        model.predict(Graph(x[list("fedcba")]))


def test_featureless_graphs_are_classified_by_structure():
    def build_path(count, closed):
        nodes = np.arange(count - (not closed))
        return Graph(edge_index=[nodes, (nodes + 1) % count])

    y = np.arange(40) % 2
    graphs = [build_path(5 + index // 4, closed) for index, closed in enumerate(y)]
    model = minigcn.GraphClassifier(random_state=0).fit(graphs, y, np.arange(40) % 3 > 0)
    assert model.score(graphs, y) > 0.9


def test_subclass_with_numpy_ids_round_trips(tmp_path):
    class Subclass(NodeClassifier):
        pass

    graph = Graph(node_ids=[(np.int64(i), np.int64(0)) for i in range(4)])
    Subclass(max_epochs=30, random_state=0).fit(graph, [0, 1, 0, 1]).save(tmp_path / "m.npz")
    assert minigcn.load(tmp_path / "m.npz").predict(graph).tolist() == [0, 1, 0, 1]


def test_leaderboard_omits_overridden_settings():
    model = create_classifier(model="auto", num_layers=1, dropout=0.0, max_epochs=2).fit(GRAPH, Y)
    assert sorted(row["model"] for row in model.leaderboard_) == [
        "appnp",
        "gcn",
        "resmlp",
        "ressage",
        "sage",
    ]
