"""Every model in every task: gradients, saving, pickling and ONNX."""

import pickle

import numpy as np
import pytest
import textbook
from graphs import make_random_case, randomize_weights, seeds
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from tasks import TASKS

import minigcn
from minigcn.training.specs import MODEL_SPECS
from minigcn.training.trainer import Trainer

every_task = pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
every_model = pytest.mark.parametrize("name", MODEL_SPECS)
graph_flags = st.fixed_dictionaries(
    dict.fromkeys(
        ["directed", "weighted", "sparse", "featureless", "has_attributes"], st.booleans()
    )
)


def get_encoder_weights(weights):
    return {k.removeprefix("network."): v for k, v in weights.items() if k.startswith("network.")}


@every_task
@every_model
@settings(max_examples=3)
@given(
    flags=graph_flags,
    seed=st.integers(0, 999),
    count=st.sampled_from([14, 150]),
    batch_size=st.sampled_from([None, 9]),
)
def test_saved_pickled_and_exported_models_are_equal(
    task, name, temp_directory, flags, seed, count, batch_size
):
    data = task.generate_data(count, seed, **flags)
    model = task.fit(data, model=name, batch_size=batch_size)
    model.save(temp_directory / "model.npz")
    model.to_onnx(temp_directory / "model.onnx")
    copies = [minigcn.load(temp_directory / "model.npz"), pickle.loads(pickle.dumps(model))]
    for graph in (
        [data]
        if flags["featureless"] and not task.is_graph_level
        else [data, task.generate_data(164 - count, seed + 1, **flags)]
    ):
        expected = task.compute_predictions(model, graph)
        for copy in copies:
            assert_array_equal(task.compute_predictions(copy, graph), expected)
        assert_allclose(
            task.compute_predictions(minigcn.load(temp_directory / "model.onnx"), graph),
            expected,
            rtol=1e-4,
            atol=1e-4,
        )
    assert copies[0].get_params() == model.get_params() == clone(model).get_params()
    np.testing.assert_equal(copies[0].history_, model.history_)
    if not task.is_graph_level:
        model.to_onnx(temp_directory / "fixed.onnx", graph=data)
        fixed = minigcn.load(temp_directory / "fixed.onnx")
        assert_allclose(
            task.compute_predictions(fixed, data),
            task.compute_predictions(model, data),
            rtol=1e-4,
            atol=1e-4,
        )


@every_task
@every_model
def test_training_loss_gradient_equals_finite_differences(task, name, monkeypatch):
    checked = []

    def check_gradients(self, *args, **kwargs):
        parameters = [p for group in self.optimizer.param_groups for p in group["params"]]
        for parameter in parameters:
            parameter.data = np.random.default_rng(parameter.data.size).normal(
                0, 0.7, parameter.shape
            )
        checked.append(
            minigcn.gradcheck(
                lambda *_: next(iter(self.objective.iterate_losses())), *parameters, tolerance=1e-4
            )
        )

    monkeypatch.setattr(Trainer, "run", check_gradients)
    task.fit(task.generate_data(7, directed=True), model=name, hidden_dim=3, validation_share=0)
    assert checked == [True]


@every_task
def test_auto_is_reproducible_from_seed(task):
    data = task.generate_data(150)
    first, second, other = (
        task.compute_predictions(task.fit(data, model="auto", random_state=s), data)
        for s in (0, 0, 1)
    )
    assert_array_equal(first, second)
    assert not np.array_equal(first, other)


@every_model
@pytest.mark.parametrize("pooling", ["sum", "mean", "max"])
def test_batched_graph_equals_its_dense_formula(name, pooling, tmp_path):
    members = [make_random_case(size, 2 * size, seed=size) for size in (1, 4, 140, 7)]
    graphs = [case.graph for case in members]
    model = TASKS["graph classes"].fit(graphs, model=name, pooling=pooling, scaling="none")
    w = randomize_weights(model.model_).state_dict()
    inner = get_encoder_weights(w)
    rows = [
        textbook.relu(textbook.FORMULAS[name](inner, case, model.settings_)) for case in members
    ]
    h = np.array([getattr(np, pooling)(item, axis=0) for item in rows])
    h = (h - w["norm.mean"]) / np.sqrt(w["norm.variance"] + 1e-5) * w["norm.gain"] + w["norm.shift"]
    expected = textbook.softmax(textbook.linear(w, "last", h))
    model.to_onnx(tmp_path / "model.onnx")
    for item in model, minigcn.load(tmp_path / "model.onnx"):
        assert_allclose(item.predict_proba(graphs), expected, atol=1e-4)


@every_model
@settings(max_examples=3)
@given(seed=seeds, directed=st.booleans())
def test_links_and_embeddings_equal_their_dense_formulas(name, seed, directed):
    case = make_random_case(12, 20, directed=directed, seed=seed)

    def fit_task(task):
        model = TASKS[task].fit(
            case.graph, model=name, hidden_dim=4, scaling="none", validation_share=0
        )
        w = randomize_weights(model.model_, seed).state_dict()
        inner = get_encoder_weights(w)
        return model, w, textbook.FORMULAS[name](inner, case, model.settings_)

    def normalize_rows(z):
        return z / np.linalg.norm(z, axis=1, keepdims=True)

    model, w, z = fit_task("links")
    z = (
        z if name == "lightgcn" else normalize_rows(z)
    )  # a ranking keeps the lengths, which tell popularity
    products = z[:, :2] @ z[:, 2:].T if directed else z @ z.T
    pairs = np.indices((12, 12)).reshape(2, -1)
    logits = model.model_.compute_logits(minigcn.Tensor(model.transform(case.graph)), pairs)
    expected = w["sharpness"] ** 2 * products.ravel() + w["bias"]
    assert_allclose(logits.data, expected, rtol=1e-4, atol=1e-4)

    model, _, z = fit_task("embeddings")
    h = np.where(z > 0, z, z / 4)
    assert_allclose(
        model.transform(case.graph),
        normalize_rows(h + np.linalg.matrix_power(textbook.a_hat(case), 3) @ h),
        atol=1e-4,
    )


GRAPH, GRAPHS = TASKS["links"].generate_data(30), TASKS["graph classes"].generate_data(30)
REALS, WORDS = np.linspace(0, 1, 30), ["a", "b"] * 15


@pytest.mark.parametrize(
    ("estimator", "arguments", "expected_name"),
    [
        (minigcn.NodeClassifier, (GRAPH, REALS), "NodeRegressor"),
        (minigcn.NodeClassifier, (GRAPH, np.c_[REALS, REALS]), "NodeRegressor"),
        (minigcn.NodeClassifier, (GRAPHS, WORDS), "GraphClassifier"),
        (minigcn.NodeRegressor, (GRAPH, WORDS), "NodeClassifier"),
        (minigcn.GraphClassifier, (GRAPHS, REALS), "GraphRegressor"),
        (minigcn.GraphClassifier, (GRAPH, WORDS), "NodeClassifier"),
        (minigcn.GraphRegressor, (GRAPHS, WORDS), "GraphClassifier"),
        (minigcn.LinkPredictor, (GRAPH, WORDS), "NodeClassifier"),
    ],
)
def test_wrong_label_type_error_names_suitable_estimator(estimator, arguments, expected_name):
    with pytest.raises(ValueError, match=expected_name):
        estimator().fit(*arguments)
