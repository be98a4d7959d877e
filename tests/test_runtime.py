"""The scripts and the web page of export/, run in a copy of that directory."""

import gc
import json
import shutil
import subprocess
import sys
import threading
import weakref
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tasks import TASKS

import minigcn
from minigcn.onnx.input_feed import build_feed
from minigcn.runtime import open_model
from minigcn.runtime.sample import generate_sample

TESTS = Path(__file__).parent
BLOCKED_PACKAGES = ["scipy", "onnx", "threadpoolctl", "tqdm", "pandas"]
# Runs a script with every import of the blocked packages failing.
ISOLATED_PYTHON = (
    sys.executable,
    "-c",
    f"import runpy, sys; sys.modules.update(dict.fromkeys({BLOCKED_PACKAGES})); "
    "sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')",
)


def run_command(directory, *command, check=True):
    completed = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=600)
    assert (completed.returncode == 0) == check, completed.stderr
    return completed


@pytest.fixture(scope="module")
def export_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runtime") / "export"
    shutil.copytree(
        TESTS.parent / "export",
        directory,
        ignore=shutil.ignore_patterns("node_modules", "karate.*"),
    )
    run_command(directory, sys.executable, "export_model.py", "web/karate.onnx")
    return directory


@pytest.fixture(scope="module")
def node(export_directory):
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.skip("needs Node.js and npm")
    run_command(export_directory, shutil.which("npm"), "install", "--no-audit", "--no-fund")
    return shutil.which("node")


@pytest.fixture(params=["python", "node"])
def predict_command(request):
    if request.param == "python":
        return *ISOLATED_PYTHON, "predict.py"
    return request.getfixturevalue("node"), "predict.mjs"


def test_script_matches_library_predictions(export_directory, predict_command, tmp_path):
    tables = [TESTS.parent / "examples" / "data" / name for name in ("edges.csv", "nodes.csv")]
    data = minigcn.read_tables(*tables, label="remote")
    model = minigcn.NodeClassifier(max_epochs=20, threshold=0.2).fit(data.graph, data.y)
    argmax_labels = model.classes_[model.predict_proba(data.graph).argmax(axis=1)]
    assert (model.predict(data.graph) != argmax_labels).any()
    model.save(tmp_path / "m.npz")
    run_command(
        export_directory,
        sys.executable,
        "export_model.py",
        "m.onnx",
        "--model",
        tmp_path / "m.npz",
        "--edges",
        tables[0],
        "--nodes",
        tables[1],
    )
    outputs = json.loads(run_command(export_directory, *predict_command, "m.onnx", "m.json").stdout)
    assert_allclose(outputs["probabilities"], model.predict_proba(data.graph), atol=1e-4)
    assert outputs["labels"] == model.predict(data.graph).tolist()


def test_export_script_without_model_preserves_output_file(export_directory):
    (export_directory / "existing.onnx").write_text("existing")
    command = sys.executable, "export_model.py", "existing.onnx", "--edges", "e.csv"
    assert "--model" in run_command(export_directory, *command, check=False).stderr
    assert (export_directory / "existing.onnx").read_text() == "existing"


def test_script_accepts_sparse_features_and_weights(export_directory, predict_command):
    graph = TASKS["node numbers"].generate_data(300, sparse=True, weighted=True)
    model = TASKS["node numbers"].fit(graph)
    model.to_onnx(export_directory / "big.onnx")
    inputs = build_feed(
        minigcn.load(export_directory / "big.onnx").backend_.session,
        graph.x,
        graph.edge_index,
        graph.edge_weight,
    )
    (export_directory / "big.json").write_text(json.dumps(inputs, default=np.ndarray.tolist))
    outputs = json.loads(
        run_command(export_directory, *predict_command, "big.onnx", "big.json").stdout
    )
    assert_allclose(np.ravel(outputs["predictions"]), model.predict(graph), rtol=1e-4, atol=1e-4)


def test_runtime_functions_are_importable_from_scripts(export_directory):
    program = "from predict import open_model, predict_rows"
    run_command(export_directory, sys.executable, "-c", program)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"edge_index": [[0], [-1]]}, "outside the graph"),
        ({"edge_index": [[0], [0.5]]}, "must hold"),
        ({}, "needs the input"),
        ({"edge_index": [[0], [1]], "edge_weight": [2]}, "does not use edge_weight"),
    ],
)
def test_script_rejects_invalid_input(export_directory, predict_command, inputs, message):
    (export_directory / "bad.json").write_text(json.dumps(inputs))
    completed = run_command(
        export_directory, *predict_command, "web/karate.onnx", "bad.json", check=False
    )
    assert message in completed.stderr
    assert not completed.stdout
    assert len(completed.stderr) < 100


def test_page_updates_predictions_when_edges_change(export_directory, node):
    browser = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if browser is None:
        pytest.skip("needs Chromium on the PATH")
    shutil.copy(TESTS / "drive_page.mjs", export_directory)
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=export_directory)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        origin = f"http://127.0.0.1:{server.server_port}/"
        try:
            report = json.loads(
                run_command(
                    export_directory, node, "drive_page.mjs", origin + "web/", browser, "page.png"
                ).stdout
            )
        finally:
            server.shutdown()
    assert report["errors"] == []
    centers = np.array([[box["x"], box["y"]] for box in report["mobileBoxes"]])
    assert np.sort(np.linalg.norm(centers[:, None] - centers, axis=2))[:, 1].min() >= 44
    assert all(box["width"] >= 44 and box["right"] <= 360 for box in report["mobileBoxes"])
    assert all(text.endswith("%") for text in report["confidence"])
    assert all(url.startswith(origin) for url in report["requests"])

    model, club_edges = (
        minigcn.load(export_directory / "web/karate.onnx"),
        set(map(tuple, minigcn.datasets.karate_club().graph.edge_index.T)),
    )
    extended_edges = club_edges | {(11, 33)}
    for state, edges in zip(
        report["states"],
        [
            club_edges,
            extended_edges,
            extended_edges - {(0, 11)},
            club_edges - {(0, 11)},
            club_edges,
        ],
        strict=True,
    ):
        graph = minigcn.Graph(edge_index=np.transpose(list(edges)), num_nodes=34)
        labels, percents = zip(
            *(title.removesuffix("%").split(", ") for title, _ in state), strict=True
        )
        assert list(labels) == model.predict(graph).tolist()
        assert_allclose(
            np.array(percents, float) / 100, model.predict_proba(graph).max(axis=1), atol=1e-4
        )
    before, after = report["states"][0][11], report["states"][2][11]
    assert (before[0].split(",")[0], after[0].split(",")[0]) == ("Mr. Hi", "Officer")
    assert before[1] != after[1]


def test_discarded_session_is_collected():
    model = open_model(Path(__file__).with_name("saved_models") / "v3-columns.onnx")
    assert generate_sample(model)["expected"]
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None
