"""Skewed columns, outliers and arbitrary units, in features, edge weights and targets."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from scipy.stats import norm, rankdata
from tasks import TASKS
from test_tasks import every_task

import minigcn
from minigcn import DataWarning, Graph, NodeClassifier, NodeRegressor, Tensor, ops
from minigcn.preprocessing.scaling import fit_scaler

RNG, COUNT = np.random.default_rng(0), 1200
Z = np.sort(RNG.normal(size=COUNT))
STARTS = RNG.integers(COUNT, size=3 * COUNT)
EDGES = [STARTS, np.clip(STARTS + RNG.integers(-30, 31, len(STARTS)), 0, COUNT - 1)]
X = np.c_[50_000 + 10_000 * Z, RNG.normal(size=COUNT)]
TRAIN, VAL, TEST = np.split(RNG.permutation(COUNT), [800, 1000])
NOISY = Z + 0.3 * RNG.normal(size=COUNT)
GRAPH = Graph(X, EDGES, feature_names=["income", "noise"])
FAST_OPTIONS = {"model": "sage", "hidden_dim": 16, "max_epochs": 150, "random_state": 0}


def replace_entry(array, index, value):
    copy = array.copy()
    copy[index] = value
    return copy


def test_only_skewed_columns_get_rank_features():
    x = np.c_[Z, np.exp(2 * Z), np.where(Z > 0.5, np.exp(3 * Z), 0), Z > 1].astype(np.float32)
    for to_matrix in np.array, csr_array:
        scaling, _ = fit_scaler("columns", to_matrix(x), has_words=False)
        scaled = ops.densify(scaling(Tensor(to_matrix(x)))).data
        assert scaling.skewed.tolist() == [1, 2]
        assert_allclose(scaled[:, 0], (Z - Z.mean()) / Z.std(), rtol=0.03, atol=0.01)
        ranks = (rankdata(x[:, 1:3], axis=0) - 0.5) / COUNT
        assert_allclose(scaled[:, 4:], norm.ppf(ranks).clip(-3, 3), atol=0.12)
        assert_allclose(scaled[:, 3], Z > 1)


@pytest.mark.parametrize("words", [0, 200])
@pytest.mark.parametrize("count", [40, 400])
def test_skew_and_outliers_scale_equally_in_every_format(words, count, tmp_path):
    x = np.c_[np.exp(2 * Z), Z, RNG.poisson(0.03, (COUNT, words))][RNG.permutation(COUNT)[:count]]
    graph = Graph(csr_array(x) if words else x, RNG.integers(count, size=(2, count)))
    model = NodeRegressor(**FAST_OPTIONS | {"max_epochs": 5}).fit(graph, x[:, 1])
    assert model.scaling_.skewed.tolist() == [0]
    model.save(tmp_path / "m.npz")
    model.to_onnx(tmp_path / "m.onnx")
    x[3], x[4, 0] = 1e30, -5
    with_outliers = graph.replace(x=csr_array(x) if words else x)
    for variant in model, minigcn.load(tmp_path / "m.npz"), minigcn.load(tmp_path / "m.onnx"):
        with pytest.warns(DataWarning, match=r"feature 0 of node 3 is 1e\+30"):
            predictions = (
                variant.predict(with_outliers),
                model.predict(with_outliers, nodes=np.arange(count)),
            )
        assert_allclose(*predictions, rtol=1e-4, atol=1e-4)
        assert np.abs(predictions[0]).max() < 1e3
    assert len(model.explain(graph, 0).features) <= x.shape[1]


@pytest.mark.parametrize("row", [TRAIN[0], VAL[0]])
def test_feature_outlier_is_reported_and_clipped(row):
    y = NOISY > 0
    clean = NodeClassifier(**FAST_OPTIONS).fit(GRAPH, y, TRAIN, VAL)
    with pytest.warns(DataWarning, match=rf"income of node {row} is 1e\+09"):
        model = NodeClassifier(**FAST_OPTIONS).fit(
            GRAPH.replace(x=replace_entry(X, (row, 0), 1e9)), y, TRAIN, VAL
        )
    assert "income" in model.notes_[0]
    assert model.score(GRAPH, y, TEST) > clean.score(GRAPH, y, TEST) - 0.02 > 0.85


@pytest.mark.parametrize("row", [TRAIN[:1], VAL[:1], TRAIN[:14], VAL[:9]])
def test_label_outliers_are_reported_and_clipped(row):
    y = 50 + 10 * NOISY
    with pytest.warns(DataWarning, match=f"node {row.min()} has 99999"):
        model = NodeRegressor(**FAST_OPTIONS).fit(GRAPH, replace_entry(y, row, 99_999), TRAIN, VAL)
    assert not model.target_.is_logged.any()
    assert model.score(GRAPH, y, TEST) > 0.85


def test_heavy_tails_and_padding_raise_no_warning(recwarn):
    graph = GRAPH.replace(x=np.c_[1e6 + Z, np.exp(1.5 * RNG.normal(size=COUNT))])
    model = NodeRegressor(**FAST_OPTIONS | {"max_epochs": 2}).fit(graph, np.exp(2 * NOISY))
    model.predict(model.piece(graph, [5]).graph)
    assert not recwarn.list


@every_task
def test_model_is_invariant_to_edge_weight_unit(task, tmp_path):
    def scale_weights(data, factor):
        if task.is_graph_level:
            return [graph.replace(edge_weight=graph.edge_weight * factor) for graph in data]
        return data.replace(edge_weight=data.edge_weight * factor)

    data = task.generate_data(150, weighted=True)
    expected = task.compute_predictions(task.fit(data), data)
    for other in scale_weights(data, 2.0**-12), scale_weights(data, 2.0**20):
        model = task.fit(other)
        assert_allclose(task.compute_predictions(model, other), expected, atol=1e-5)
    for graph in [None] if task.is_graph_level else [None, other]:
        model.to_onnx(tmp_path / "m.onnx", graph)
        assert_allclose(
            task.compute_predictions(minigcn.load(tmp_path / "m.onnx"), other), expected, atol=1e-4
        )


def test_pieces_and_explanations_are_invariant_to_weight_unit():
    graph = TASKS["links"].generate_data(200, weighted=True)
    small, y = graph.replace(edge_weight=graph.edge_weight / 128), np.arange(200) % 2
    first, second = (
        NodeClassifier(**FAST_OPTIONS | {"model": "gcn"}).fit(g, y) for g in (graph, small)
    )
    piece = second.piece(small, [7])
    assert_allclose(
        second.predict_proba(piece.graph, piece.targets), first.predict_proba(graph, [7]), atol=1e-5
    )
    assert_allclose(second.explain(small, 7).edges, first.explain(graph, 7).edges, atol=1e-5)
    assert NodeClassifier.kipf2017(max_epochs=1).fit(small, y).signature_.weight_unit == 1


@pytest.mark.parametrize("rounded", [False, True])
def test_heavy_tailed_target_estimates_median_or_mean(rounded, tmp_path):
    y = np.exp(1 + 0.7 * Z + np.random.default_rng(1).normal(size=COUNT))
    y = y.round() if rounded else y  # counts, with zeros among them
    typical, mean = (
        NodeRegressor(**FAST_OPTIONS, estimate=estimate).fit(GRAPH, y, TRAIN, VAL)
        for estimate in ("typical", "mean")
    )
    predictions = typical.predict(GRAPH)
    assert predictions.min() >= 0
    assert np.mean(predictions < y) == pytest.approx(0.5, abs=0.07)
    assert predictions.sum() < 0.8 * y.sum()
    assert mean.predict(GRAPH).sum() == pytest.approx(y.sum(), rel=0.05)
    assert any("estimate='mean'" in note for note in typical.notes_)
    assert minigcn.evaluate(typical, GRAPH, y, TEST)["r2_of_logs"] > 0.2

    mean.save(tmp_path / "m.npz")
    mean.to_onnx(tmp_path / "m.onnx")
    assert_allclose(minigcn.load(tmp_path / "m.npz").predict(GRAPH), mean.predict(GRAPH))
    session = minigcn.load(tmp_path / "m.onnx").backend_.session
    (exported,) = session.run(["predictions"], {"x": GRAPH.x, "edge_index": GRAPH.edge_index})
    assert_allclose(exported[:, 0], mean.predict(GRAPH), rtol=1e-4, atol=1e-4)


def test_mean_estimate_handles_zero_inflation_and_outlier():
    rng = np.random.default_rng(2)
    y = (rng.random(COUNT) < 0.1 + 0.4 * (Z > 0)) * np.exp(5 + 1.2 * rng.normal(size=COUNT))
    with pytest.warns(DataWarning, match="has 1e"):
        model = NodeRegressor(**FAST_OPTIONS, estimate="mean")
        graph = GRAPH.replace(feature_names=None)  # the second label is a function of a feature
        model.fit(graph, np.c_[replace_entry(y, VAL[0], 1e9), -Z], TRAIN, VAL)
    predictions = model.predict(GRAPH)
    assert predictions[:, 0].sum() == pytest.approx(y.sum(), rel=0.15)
    assert predictions[Z > 0, 0].sum() > 2 * predictions[Z < 0, 0].sum()
    assert np.corrcoef(predictions[:, 1], -Z)[0, 1] > 0.9


def test_measurement_among_words_is_scaled_robustly():
    words = RNG.random((COUNT, 300)) < 0.03
    amount = np.where(Z > 0.1, X[:, 0], 0)
    for x in np.c_[amount, words], np.c_[amount, words * RNG.integers(1, 4, words.shape)]:
        clean, with_outliers = (
            fit_scaler("columns", csr_array(variant, dtype="f"), True)[0].arrays["scale"][0]
            for variant in (x, replace_entry(x, (-1, 0), 1e9))
        )
        assert with_outliers == pytest.approx(clean, rel=0.05)


def test_table_column_keeps_precision_at_large_offset():
    seconds = 1_700_000_000.5 + RNG.integers(300, size=COUNT)
    nodes = {"id": np.arange(COUNT), "t": seconds, "late": seconds > 1_700_000_150}
    data = minigcn.read_tables(None, nodes, label="late", number="t")
    model = NodeClassifier(**FAST_OPTIONS).fit(data.graph, data.y, data.train_mask, data.val_mask)
    assert model.score(data.graph, data.y, data.test_mask) > 0.97


def test_log_transform_and_floor_are_per_column():
    y = np.c_[np.exp(2 * NOISY), NOISY, np.maximum(NOISY + 0.5, 0)]
    model = NodeRegressor(**FAST_OPTIONS | {"model": "sgc"}).fit(GRAPH, y, TRAIN, VAL)
    assert model.target_.is_logged.tolist() == [1, 0, 0]
    assert (model.predict(GRAPH).min(axis=0) >= 0).tolist() == [True, False, True]
