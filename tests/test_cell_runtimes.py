"""Exported files and their runtimes encode a cell as training does."""

# ruff: noqa: F811

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

pytest.importorskip("onnxruntime")

import onnx
from test_raw_rows import check_classes, fit_small_model, run_runtime, to_rows
from test_runtime import export_directory, node, predict_command, run_command  # noqa: F401

import minigcn
from minigcn import read_tables
from minigcn.runtime import open_model, predict_rows

IDS = list(range(2**60, 2**60 + 12))
EDGES = {"source": IDS[1:], "target": IDS[:-1]}
NODES = {"id": IDS, "y": list("abc") * 4}
VALUES = np.arange(12) * 7 % 11 / 4


def test_runtimes_match_typed_cells_and_large_ids(export_directory, predict_command):
    nodes = NODES | {
        **dict.fromkeys(["x", "session", "x_values", "edge_attr"], VALUES),
        "zip": ["02134", "10001"] * 6,
        "lap": [f"0:01:{second:02}.5" for second in range(12)],
        "position": np.c_[1e15 + VALUES, VALUES].tolist(),
    }
    data = read_tables(EDGES | {"type": ["01", "02"] * 5 + ["01"]}, nodes, label="y")
    model = fit_small_model(data)
    nodes, edges = nodes | {"zip": [2134, 10001] * 6}, EDGES | {"type": [1, 2] * 5 + [1]}
    tables = {"nodes": to_rows(nodes), "edges": to_rows(edges)}
    check_classes(run_runtime(export_directory, predict_command, model, **tables), model, data)
    expected = model.predict_proba(data.graph)
    for variant in model, minigcn.load(export_directory / "rows.onnx"):
        graph = read_tables(edges, nodes, like=variant).graph
        assert_allclose(variant.predict_proba(graph), expected, atol=1e-4)


def test_runtimes_reject_ambiguous_cells(export_directory, predict_command):
    model = fit_small_model(read_tables(EDGES, NODES | {"a": VALUES, "b": -VALUES}, label="y"))
    row, loop = {"id": 1, "a": "1.250", "b": "0.5"}, {"source": "1.0", "target": 1}
    assert run_runtime(export_directory, predict_command, model, nodes=[row], edges=[loop])
    for change, message in ({"b": "0,5"}, "decimal mark"), ({"id": 1e18}, "precision"):
        (export_directory / "t.json").write_text(json.dumps({"nodes": [row | change], "edges": []}))
        command = *predict_command, "rows.onnx", "t.json"
        assert message in run_command(export_directory, *command, check=False).stderr


def test_foreign_metadata_is_ignored_in_any_buffer(export_directory, node):
    data = read_tables(EDGES, NODES | {"a": VALUES}, label="y")
    model, path = fit_small_model(data), export_directory / "tagged.onnx"
    model.to_onnx(path, features="columns")
    proto = onnx.load(path)
    for key, value in {"owner": "ML team", "empty": "", "revision": "12"}.items():
        proto.metadata_props.add(key=key, value=value)
    onnx.save(proto, path)
    assert minigcn.load(path).predict(data.graph).tolist() == model.predict(data.graph).tolist()
    program = """import { readMetadata } from "./model.mjs"; import { readFileSync } from "node:fs";
        const { buffer } = new Uint8Array(readFileSync("tagged.onnx"));
        for (const b of [buffer, new DataView(buffer)]) console.log(readMetadata(b).estimator);"""
    output = run_command(export_directory, node, "--input-type=module", "-e", program).stdout
    assert output.split() == ["NodeClassifier"] * 2


def test_runtime_matches_float32_categories_and_integer_feature_names(tmp_path):
    frame = pd.DataFrame(NODES | {"dose": pd.array([0.1, 0.7, None, 0.3] * 3, "Float32")})
    long_table = {"id": IDS, "feature": [5, 6] * 6}
    data = read_tables(EDGES, frame, long_table, label="y", category="dose")
    model = fit_small_model(data)
    model.to_onnx(tmp_path / "m.onnx", features="columns")
    rows = frame.assign(features=[{5: 1}, {6: 1}] * 6).to_dict("records")
    check_classes(predict_rows(open_model(tmp_path / "m.onnx"), rows, to_rows(EDGES)), model, data)


@pytest.mark.parametrize("offset", [0, 1e10])
def test_feature_matrix_exports_beside_column_of_same_name(offset, tmp_path):
    tables = EDGES, NODES | {"features": VALUES}, offset + np.c_[VALUES, -VALUES]
    data = read_tables(*tables, label="y")
    assert_allclose(np.diff(data.graph.x[:, 1]), np.diff(VALUES))
    model = fit_small_model(data)
    model.to_onnx(tmp_path / "m.onnx", features="columns")
    actual = minigcn.load(tmp_path / "m.onnx").predict_proba(read_tables(*tables, like=model).graph)
    assert_allclose(actual, model.predict_proba(data.graph), atol=1e-4)


@pytest.mark.parametrize(("word_count", "portable"), [(8, False), (400, False), (400, True)])
def test_text_of_any_length_gives_library_predictions(word_count, portable, tmp_path):
    words = [f"w{index}" for index in range(word_count)]
    texts = [" ".join(words[index % 20 :: 20]) for index in range(40)]
    graphs = {"id": range(40), "y": list("abc") * 13 + ["a"], "title": texts}
    nodes = {"id": range(40), "graph": range(40), "bio": texts, "size": np.arange(40) ** 0.5}
    options = {"text": ["bio", "title"], "graph_features": "title"}
    data = read_tables(None, nodes, graphs=graphs, label="y", **options)
    model = fit_small_model(data, minigcn.GraphClassifier, model="mlp")
    assert model.signature_.sparse == (word_count > 100)
    model.to_onnx(tmp_path / "m.onnx", features="columns", portable=portable)
    lengths = [0, 31, 32, 33, 288, 289, 3000, 19_000]
    texts = [" ".join(["w0"] * n + [f"w{i} other w7"] * bool(n)) for i, n in enumerate(lengths)]
    nodes = {"id": range(9), "graph": [7, *range(8)], "bio": ["w1", *texts], "size": [1] * 9}
    graphs = {"id": range(8), "title": texts[::-1]}
    predictions = predict_rows(open_model(tmp_path / "m.onnx"), to_rows(nodes), [], to_rows(graphs))
    check_classes(predictions, model, read_tables(None, nodes, graphs=graphs, like=model))
