"""Portable files, in onnxruntime and in OpenVINO."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
import test_known_labels as known_labels
from graphs import make_random_case, randomize_weights
from numpy.testing import assert_allclose
from tasks import TASKS

import minigcn
from minigcn.onnx import runtime, tiling

sys.modules["openvino_telemetry"] = None  # disables OpenVINO's telemetry
openvino = pytest.importorskip("openvino")


class OpenVinoSession:
    """The subset of onnxruntime's session interface that an estimator uses."""

    def __init__(self, path):
        session = runtime.open_session(path.read_bytes())
        self.get_inputs, self.get_overridable_initializers = session.get_inputs, list
        options = {"INFERENCE_PRECISION_HINT": "f32"}
        self.compiled = openvino.Core().compile_model(path, "CPU", options)

    def run(self, names, inputs):
        results = self.compiled({name: np.array(array) for name, array in inputs.items()})
        return [results[name] for name in names]


def load_in_openvino(path):
    model = minigcn.load(path)
    model.backend_.session = OpenVinoSession(path)
    return model


@pytest.mark.parametrize(
    ("task", "name", "options"),
    [
        ("node classes", "gcn", {}),
        ("node flags", "ressage", {"sparse": True, "weighted": True}),
        ("node numbers", "gat", {"has_attributes": True}),
        ("node classes", "rgcn", {"has_attributes": True, "directed": True}),
        ("graph numbers", "gine", {"has_attributes": True, "weighted": True}),
        ("links", "lightgcn", {}),
        ("embeddings", "sgc", {"directed": True}),
    ],
)
def test_portable_export_has_no_control_flow_and_runs_in_openvino(task, name, options, tmp_path):
    task = TASKS[task]
    model = task.fit(task.generate_data(150, **options), model=name, hidden_dim=40)
    model.to_onnx(path := tmp_path / "m.onnx", portable=True)
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    assert not any(n.op_type in ("If", "Loop") or "Sequence" in n.op_type for n in graph.node)
    types = {v.type.tensor_type.elem_type for v in graph.value_info}
    assert onnx.TensorProto.DOUBLE not in types | {c.data_type for c in graph.initializer}
    exports = minigcn.load(path), load_in_openvino(path)
    # With 70,000 nodes, a pair's key no longer fits in 32 bits.
    for count in (1, 30) if task.is_graph_level else (1, 200, 70_000):
        data = task.generate_data(count, 1, **options)
        if count == 1 and not task.is_graph_level:
            data = data.replace(**data.take_edges(slice(0)))
        for export in exports:
            assert_allclose(
                task.compute_predictions(export, data),
                task.compute_predictions(model, data),
                rtol=2e-4,
                atol=2e-4,
            )


@pytest.mark.parametrize("name", ["gcn", "ressage", "gat"])
def test_fixed_graph_runs_in_openvino(name, tmp_path, monkeypatch):
    monkeypatch.setattr(tiling, "MIN_BLOCK_COST", 10)  # so that a small graph takes several blocks
    task, graph = TASKS["node classes"], make_random_case(400, 2000).graph
    model = task.fit(graph, model=name)
    model.to_onnx(path := tmp_path / "m.onnx", graph, portable=True)
    assert_allclose(
        task.compute_predictions(load_in_openvino(path), graph),
        task.compute_predictions(model, graph),
        atol=2e-4,
    )


VALID_INPUTS = {
    "x": np.ones((4, 3), "f"),
    "edge_index": np.array([[0, 1], [1, 2]]),
    "edge_weight": np.ones(2, "f"),
}


@pytest.mark.parametrize(
    "change",
    [
        {"x": np.float32([[np.nan, 1, 1]] + [[1, 1, 1]] * 3)},
        {"x": np.float32([[np.inf, 1, 1]] + [[1, 1, 1]] * 3)},
        {"edge_index": np.array([[0, 1], [1, 4]])},
        {"edge_index": np.array([[0, 1], [1, -1]])},
        {"edge_index": np.array([[0, 1], [1, 10**9]])},
        {"edge_weight": np.float32([1, -1])},
        {"edge_weight": np.float32([1, np.nan])},
        {"edge_index": np.array([[0, 1], [1, 0]]), "edge_weight": np.float32([1, 2])},
    ],
)
def test_invalid_input_raises_or_gives_nan(change, tmp_path):
    graph = make_random_case(20, 30, weighted=True).graph
    model = TASKS["node classes"].fit(graph)
    randomize_weights(model.model_)
    model.to_onnx(tmp_path / "m.onnx", portable=True)
    with pytest.raises(Exception, match="minigcn: "):
        runtime.open_session((tmp_path / "m.onnx").read_bytes()).run(None, VALID_INPUTS | change)
    sessions = [(OpenVinoSession(tmp_path / "m.onnx"), VALID_INPUTS, VALID_INPUTS | change)]
    if "x" in change:  # a default export also loads in OpenVINO if its graph is fixed
        model.to_onnx(tmp_path / "fixed.onnx", minigcn.Graph(**VALID_INPUTS))
        sessions.append(
            (OpenVinoSession(tmp_path / "fixed.onnx"), {"x": VALID_INPUTS["x"]}, change)
        )
    for session, valid, invalid in sessions:
        assert np.isfinite(session.run(["probabilities"], valid)).all()
        try:
            outputs = session.run(["probabilities", "embeddings"], invalid)
        except RuntimeError:
            continue
        assert all(np.isnan(output).all() for output in outputs)


def test_opening_export_prints_nothing(tmp_path):
    for index, task in enumerate(TASKS.values()):
        data = task.generate_data(150, sparse=index % 2 == 0, featureless=index % 3 == 0)
        model = task.fit(data, model=["gcn", "mlp", "ressage"][index % 3])
        model.to_onnx(tmp_path / f"{index}.onnx", portable=index == 2)
        if not task.is_graph_level:
            model.to_onnx(tmp_path / f"fixed{index}.onnx", data)
    program = "import sys, onnxruntime; list(map(onnxruntime.InferenceSession, sys.argv[1:]))"
    process = subprocess.run(
        [sys.executable, "-c", program, *tmp_path.iterdir()], capture_output=True, text=True
    )
    assert (process.returncode, process.stdout + process.stderr) == (0, "")


@pytest.mark.parametrize("kind", ["classes", "numbers"])
def test_known_labels_run_in_openvino(kind, tmp_path):
    model, graph = known_labels.get_model(kind), known_labels.GRAPHS["plain"]
    model.to_onnx(path := tmp_path / "m.onnx", portable=True, known_labels=True)
    export = load_in_openvino(path)
    for y in None, known_labels.hide_labels(known_labels.LABELS[kind], known_labels.IS_TEST):
        actual, expected = (known_labels.predict_values(m, graph, y) for m in (export, model))
        assert_allclose(actual, expected, atol=2e-4)
