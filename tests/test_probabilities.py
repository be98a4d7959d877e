"""Calibrated probabilities, and decision thresholds for rare classes."""

import numpy as np
import pytest
import textbook
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn.metrics import f1_score

import minigcn
from benchmarks.tables import compute_calibration_error
from minigcn import Graph, NodeClassifier
from minigcn.tasks.targets import calibration

RNG, COUNT = np.random.default_rng(0), 9000
X = RNG.normal(size=(COUNT, 3))
RISK = 1 / (1 + np.exp(4 - 1.8 * X[:, 0]))
Y = np.where(RNG.random(COUNT) < RISK, "fraud", "ok")
GRAPH = Graph(X, RNG.integers(COUNT, size=(2, COUNT)))
TRAIN, VAL, TEST = np.split(np.arange(COUNT), [3000, 6000])


def fit_classifier(y=Y, val=VAL, **options):
    settings = {"model": "mlp", "hidden_dim": 8, "max_epochs": 120, "random_state": 0}
    return NodeClassifier(**settings | options).fit(GRAPH, y, TRAIN, val)


def test_calibration_optimum_equals_scipy():
    z, codes, weights = 3 * RNG.normal(size=(200, 4)), RNG.integers(4, size=200), RNG.random(200)
    z[np.arange(200), codes] += 2

    def compute_loss(params):
        p = textbook.softmax(params[0] * z + params[1:])[np.arange(200), codes]
        return -weights @ np.log(p) + calibration.PRIOR_PRECISION / 2 * np.sum(
            (params - np.eye(5)[0]) ** 2
        )

    scale, shift = calibration.fit_calibration(
        calibration.CalibrationData(z, codes, weights), np.zeros(4)
    )
    assert_allclose([scale, *shift], minimize(compute_loss, np.eye(5)[0]).x, atol=0.01)


@pytest.mark.parametrize("options", [{}, {"class_weight": "balanced"}, {"weight_decay": 0.05}])
def test_probabilities_are_calibrated_for_any_options(options):
    p = fit_classifier(**options).predict_proba(GRAPH)[TEST, 0]
    assert p.mean() == pytest.approx(RISK[TEST].mean(), rel=0.15)
    assert compute_calibration_error(Y[TEST] == "fraud", p.astype(float)) < 0.02


def test_threshold_maximizes_f1_and_is_saved_and_exported(tmp_path):
    model = fit_classifier()
    p, y_true, threshold = model.predict_proba(GRAPH)[:, 0], Y == "fraud", model.thresholds_[0]
    assert_array_equal(model.predict(GRAPH) == "fraud", p > threshold)
    others = [f1_score(y_true[VAL], p[VAL] > t) for t in np.linspace(0.02, 0.9, 45)]
    assert f1_score(y_true[VAL], p[VAL] > threshold) >= max(others)
    model.save(tmp_path / "m.npz")
    model.to_onnx(tmp_path / "m.onnx")
    for name in "m.npz", "m.onnx":
        copy = minigcn.load(tmp_path / name)
        assert_allclose(copy.predict_proba(GRAPH)[:, 0], p, atol=1e-5)
        assert_array_equal(copy.predict(GRAPH), model.predict(GRAPH))


def test_explicit_threshold_applies_to_rare_class_only():
    model = fit_classifier(threshold=0.1)
    assert_array_equal(model.predict_proba(GRAPH), fit_classifier().predict_proba(GRAPH))
    assert_array_equal(model.predict(GRAPH) == "fraud", model.predict_proba(GRAPH)[:, 0] > 0.1)
    balanced = fit_classifier(X[:, 0] + X[:, 1] > 0, threshold=0.9)
    assert_array_equal(balanced.predict(GRAPH), balanced.predict_proba(GRAPH)[:, 1] > 0.9)


def test_few_validation_labels_skip_calibration_and_use_training_rates():
    model = fit_classifier(val=VAL[:60])
    logits = model.model_(model.scaling_(minigcn.Tensor(X)), GRAPH).data
    uncalibrated = textbook.softmax(logits + model.target_.prior_logits)
    assert_allclose(model.predict_proba(GRAPH), uncalibrated, atol=1e-6)
    odds = 4 * np.sum(Y[TRAIN] == "fraud") / np.sum(Y[TRAIN] == "ok")
    assert model.thresholds_[0] == pytest.approx(odds / (1 + odds))
    assert "too few validation labels" in " ".join(model.notes_)
    assert "training rates" in " ".join(model.notes_)


def test_thresholds_for_multilabel_and_several_rare_classes():
    multilabel_y = np.c_[Y == "fraud", X[:, 1] > 0]
    model = fit_classifier(multilabel_y)
    p = model.predict_proba(GRAPH)
    assert model.thresholds_[0] < model.thresholds_[1] == 0.5
    assert_array_equal(model.predict(GRAPH), p > model.thresholds_)
    assert p[:, 0].mean() == pytest.approx(RISK.mean(), rel=0.15)

    y = np.where((Y == "fraud") & (X[:, 1] > 0), "theft", Y)
    scores = [
        minigcn.evaluate(fit_classifier(y, threshold=t), GRAPH, y, TEST) for t in ("auto", None)
    ]
    assert scores[0]["macro_f1"] > scores[1]["macro_f1"] + 0.02


def test_class_absent_from_validation_keeps_its_rate():
    y = np.digitize(X[:, 0] + X[:, 1], [-0.6, 0.6])
    model = fit_classifier(y, VAL[y[VAL] < 2])
    assert model.predict_proba(GRAPH)[:, 2].mean() == pytest.approx(np.mean(y == 2), abs=0.04)
    assert "No validation label is 2" in " ".join(model.notes_)


def test_average_precision_is_for_the_class_that_was_rare_in_training():
    rows = np.r_[TEST[Y[TEST] == "fraud"], TEST[Y[TEST] == "ok"][:40]]
    scores = minigcn.evaluate(fit_classifier(), GRAPH, Y, rows)
    assert scores["average_precision"] == scores["classes"][0]["average_precision"]


def test_sample_weight_equals_repeating_rows():
    # The loss is convex, so both fits end at its one minimum.
    options = {"model": "sgc", "weight_decay": 0.0, "scaling": "none", "validation_share": 0}
    y, weights = np.arange(40) % 3 == 0, np.arange(40) % 4
    weighted = NodeClassifier(**options).fit(Graph(X[:40]), y, sample_weight=weights)
    repeated = NodeClassifier(**options).fit(Graph(X[:40].repeat(weights, 0)), y.repeat(weights))
    assert_allclose(weighted.predict_proba(GRAPH), repeated.predict_proba(GRAPH), atol=1e-4)
    with pytest.raises(ValueError, match=r"sample_weight\[0\] is -1"):
        weighted.fit(Graph(X[:40]), y, sample_weight=weights - 1)
