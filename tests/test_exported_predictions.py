"""The outputs of an exported file alone give the results of `predict`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from minigcn import Graph, NodeClassifier, NodeRegressor

RNG, COUNT = np.random.default_rng(0), 100
OPTIONS = {"model": "sage", "hidden_dim": 8, "max_epochs": 30, "random_state": 0}
X = RNG.normal(size=(COUNT, 2))
GRAPH = Graph(X, RNG.integers(COUNT, size=(2, 60)))
IS_RARE = X[:, 0] + RNG.normal(size=COUNT) > 1.5


def run_export(model, path, graph=GRAPH, is_fixed=False, **options):
    model.to_onnx(path, graph if is_fixed else None, **options)
    from minigcn.runtime import session as runtime

    inputs = {"x": graph.x} | ({} if is_fixed else {"edge_index": graph.edge_index})
    return runtime.predict(runtime.open_session(path), inputs)


@pytest.mark.parametrize("options", [{}, {"is_fixed": True}, {"portable": True}])
@pytest.mark.parametrize(
    "y", [np.where(IS_RARE, "yes", "no"), 5 * IS_RARE, np.c_[IS_RARE, X[:, 1] > 0]]
)
def test_label_output_applies_the_threshold(y, options, tmp_path):
    model = NodeClassifier(**OPTIONS, threshold=0.15).fit(GRAPH, y, np.arange(COUNT))
    outputs = run_export(model, tmp_path / "m.onnx", **options)
    if "portable" in options and y.dtype.kind == "U":
        outputs["label"] = model.classes_[outputs["label_index"]]
    assert_array_equal(outputs["label"], model.predict(GRAPH))
    assert ((outputs["probabilities"] > 0.15) & (outputs["probabilities"] < 0.5)).any()


def test_predictions_keep_precision_at_large_offset(tmp_path):
    y = np.c_[2e9 + X[:, 0], np.exp(2 * X[:, 1]), X[:, 0] - 3e7]
    model = NodeRegressor(**OPTIONS).fit(GRAPH, y)
    for is_fixed in False, True:
        outputs = run_export(model, tmp_path / "m.onnx", is_fixed=is_fixed)
        assert_allclose(outputs["predictions"], model.predict(GRAPH), rtol=0, atol=1e-3)
    with pytest.raises(ValueError, match=r"float64 precision. Leave out portable=True"):
        model.to_onnx(tmp_path / "m.onnx", portable=True)
