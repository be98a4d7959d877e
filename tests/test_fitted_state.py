"""An estimator's state is one FittedModel, and a model is one ModelSpec."""

import pickle
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from graphs import make_random_case
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from tasks import TASKS
from test_tasks import every_task

import minigcn
from minigcn.cli.flags import format_for_command_line
from minigcn.graph.signature import InputSignature
from minigcn.model import fitted
from minigcn.training.specs import MODEL_SPECS, ModelSpec

GRAPH, Y = make_random_case(60, 150).graph, np.arange(60) % 3


def test_second_fit_inherits_no_edge_scaling(tmp_path):
    options = {"model": "gine", "max_epochs": 2, "random_state": 0}
    model = minigcn.NodeClassifier(**options).fit(
        make_random_case(60, 150, has_attributes=True).graph, Y
    )
    assert model.signature_.num_edge_features
    model.fit(GRAPH, Y).save(tmp_path / "m.npz")
    expected = minigcn.NodeClassifier(**options).fit(GRAPH, Y).predict_proba(GRAPH)
    assert_array_equal(model.predict_proba(GRAPH), expected)
    assert_array_equal(minigcn.load(tmp_path / "m.npz").predict_proba(GRAPH), expected)


def test_fit_after_loading_onnx_uses_the_new_network(tmp_path):
    TASKS["node classes"].fit(GRAPH).to_onnx(tmp_path / "m.onnx")
    model = pickle.loads(pickle.dumps(minigcn.load(tmp_path / "m.onnx")))
    assert not hasattr(model, "model_")
    assert model.predict_proba(GRAPH).shape == (60, 3)
    assert model.fit(GRAPH, Y % 2).predict_proba(GRAPH).shape == (60, 2)


@every_task
def test_registered_model_trains_saves_and_exports(task, monkeypatch, tmp_path):
    class PolynomialFilter(minigcn.nn.Network):
        def __init__(self, in_features, out_features, hops, input_dropout):
            self.linear, self.hops = minigcn.Linear(in_features, out_features), hops

        def forward(self, x, adj):
            h = self.linear(x)
            for _ in range(self.hops):
                h = h + adj @ h
            return h

        def embeddings_and_logits(self, x, adj):
            return (logits := self(x, adj)), logits

    spec = ModelSpec(
        "filter", PolynomialFilter, ("hops",), {"lr": 0.07}, has_hidden_layers=False, has_bias=False
    )
    monkeypatch.setitem(MODEL_SPECS, spec.name, spec)
    data = task.generate_data(60)
    model = task.fit(data, model="filter", hops=3)
    assert model.fitted_.task.get_encoder(model.model_).hops == 3
    assert model.settings_["lr"] == model.fitted_.task.defaults.get("lr", 0.07)
    model.save(tmp_path / "m.npz")
    model.to_onnx(tmp_path / "m.onnx")
    for name in "m.npz", "m.onnx":
        actual = task.compute_predictions(minigcn.load(tmp_path / name), data)
        assert_allclose(actual, task.compute_predictions(model, data), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("task_name", "method", "arguments"),
    [
        ("node classes", "predict", []),
        ("node classes", "predict_proba", [[3]]),
        ("node classes", "similar", []),
        ("graph numbers", "predict", []),
        ("links", "predict", [[[0], [1]]]),
        ("links", "recommend", []),
        ("embeddings", "transform", []),
    ],
)
def test_prediction_validates_graph_once(task_name, method, arguments, monkeypatch):
    task, calls, check = TASKS[task_name], [], InputSignature.check
    model = task.fit(data := task.generate_data(60))
    monkeypatch.setattr(
        InputSignature, "check", lambda self, g: calls.append(self) or check(self, g)
    )
    getattr(model, method)(data, *arguments)
    assert sum(signature is model.signature_ for signature in calls) == 1


def test_options_set_after_fit_apply_to_prediction_and_saving(monkeypatch, tmp_path):
    model, thread_limits = TASKS["node classes"].fit(GRAPH), []
    using_threads = fitted.limit_threads
    monkeypatch.setattr(
        fitted, "limit_threads", lambda n: thread_limits.append(n) or using_threads(n)
    )
    model.set_params(n_jobs=1).predict(GRAPH)
    assert thread_limits == [1]
    model.save(tmp_path / "m.npz")
    assert minigcn.load(tmp_path / "m.npz").n_jobs == 1


def test_changed_weights_invalidate_cached_embeddings():
    model = TASKS["node classes"].fit(GRAPH)
    _, before = model.similar(GRAPH, 3)
    bias = model.model_.gcn_1.bias
    bias.assign(bias.data + 1)
    assert not np.allclose(model.similar(GRAPH, 3)[1], before)


def test_subclass_with_extra_option_clones_and_saves(tmp_path):
    @dataclass(kw_only=True, eq=False, repr=False)
    class Subclass(minigcn.NodeClassifier):
        tag: str = "default"

    model = Subclass(tag="custom", model="gcn", max_epochs=2).fit(GRAPH, Y)
    assert clone(model).tag == "custom"
    assert not hasattr(clone(model), "classes_")
    model.save(tmp_path / "m.npz")
    assert_array_equal(minigcn.load(tmp_path / "m.npz").predict(GRAPH), model.predict(GRAPH))


def test_note_names_argument_in_python_and_flag_on_command_line():
    graph = minigcn.Graph(None, [[0, 1, 2], [3, 4, 4]])
    model = pickle.loads(pickle.dumps(minigcn.LinkPredictor(max_epochs=1).fit(graph)))
    assert "two_sided=False" in model.notes_[0]
    assert "--one-sided" not in model.notes_[0]
    assert "--one-sided" in format_for_command_line(model.notes_[0])


@pytest.mark.parametrize("name", ["model_", "scaling_", "history_", "leaderboard_", "notes_"])
def test_onnx_model_names_the_attribute_that_it_lacks(name):
    pytest.importorskip("onnxruntime")
    model = minigcn.load(Path(__file__).with_name("saved_models") / "v2-averaged.onnx")
    with pytest.raises(AttributeError, match=f"loaded from ONNX has no {name}"):
        getattr(model, name)


def test_argument_of_wrong_type_raises_value_error():
    task = TASKS["embeddings"]
    model = task.fit(graph := task.generate_data(20))
    with pytest.raises(ValueError, match=r"k is 2\.5, but must be an integer"):
        model.similar(graph, 2.5)
    with pytest.raises(ValueError, match="model is a NodeEmbedder"):
        minigcn.evaluate(model, graph, np.arange(20) % 2)
    with pytest.raises(ValueError, match=r"like is a str.*minigcn\.load"):
        minigcn.read_tables({"source": [0], "target": [1]}, like="m.npz")
