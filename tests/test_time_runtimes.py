"""Dated tables give the same predictions in the library, the commands and each runtime."""

# ruff: noqa: F811

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

pytest.importorskip("onnxruntime")

from test_raw_rows import check_classes, fit_small_model, run_runtime, to_rows
from test_runtime import export_directory, node, predict_command  # noqa: F401

import minigcn
from minigcn import read_tables
from minigcn.cli import main
from minigcn.runtime import StoredGraph, open_model, predict_rows
from minigcn.runtime.sample import generate_sample

COUNT = 40
RNG = np.random.default_rng(0)
IDS = [f"n{index}" for index in range(COUNT)]


def generate_dates(count, pattern):
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(60 * 24, size=count), "h")
    return [date.strftime(pattern) for date in dates]


NODES = {
    "id": IDS,
    "time": generate_dates(COUNT, "%m/%d/%Y %I:%M %p"),
    "joined": ["", *generate_dates(COUNT - 1, "%d %b %Y")],
    "y": ["a", "b"] * (COUNT // 2),
}
ENDS = np.sort(RNG.integers(COUNT, size=(2, 3 * COUNT)), axis=0)
EDGES = {
    "source": [IDS[end] for end in ENDS[0]],
    "target": [IDS[end] for end in ENDS[1]],
    "weight": RNG.integers(1, 4, 3 * COUNT).tolist(),
    "timestamp": [*(1_704_067_200 + RNG.integers(40 * 86_400, size=3 * COUNT)).tolist()[2:], 0, -1],
    "agreed": generate_dates(3 * COUNT, "%Y-%m-%dT%H:%M+02:00"),
}
TWO_SIDED_EDGES = {"source": IDS, "target": ["c0", "c1"] * (COUNT // 2)}
CUSTOMERS = {"id": ["c0", "c1"], "born": ["1960-05-06", "1990-01-02"]}
GRAPHS = {"id": IDS, "y": NODES["y"], "date": generate_dates(COUNT, "%Y-%m-%d")}
MEMBERS = {"id": IDS, "graph": IDS, "seen": NODES["joined"]}
LOOPS = {"source": IDS, "target": IDS, "weight": [2] * COUNT, "sent": NODES["time"]}
TABLES = {
    "nodes": {"edges": EDGES, "nodes": NODES},
    "steps": {
        "edges": TWO_SIDED_EDGES | {"target": IDS[::-1]},
        "nodes": NODES | {"step": range(COUNT)},
    },
    "time of day": {
        "edges": EDGES,
        "nodes": NODES
        | {
            "date": ["2024-02-01", "2024-02-01", "2024-02-02", "2024-02-02"] * (COUNT // 4),
            "time": generate_dates(COUNT, "%I:%M %p"),
        },
    },
    "two-sided": {"edges": TWO_SIDED_EDGES, "nodes": NODES, "target_nodes": CUSTOMERS},
    "timed targets": {
        "edges": TWO_SIDED_EDGES,
        "nodes": NODES,
        "target_nodes": CUSTOMERS | {"date": ["2024-01-20", ""]},
    },
    "graphs": {"edges": LOOPS, "nodes": MEMBERS, "graphs": GRAPHS},
}


@pytest.mark.parametrize("name", TABLES)
def test_runtimes_match_library_on_dated_rows(name, export_directory, predict_command):
    tables = TABLES[name]
    data = read_tables(**tables, label="y", time="step" if name == "steps" else None)
    estimator = minigcn.GraphClassifier if data.graphs else minigcn.NodeClassifier
    model = fit_small_model(data, estimator, model="gine")
    assert model.signature_.time_filter
    rows = {key: to_rows(table) for key, table in tables.items()}
    check_classes(run_runtime(export_directory, predict_command, model, **rows), model, data)
    exported = minigcn.load(export_directory / "rows.onnx")
    inputs = read_tables(**tables, like=exported)
    actual = exported.predict_proba(inputs.graphs or inputs.graph)
    assert_allclose(actual, model.predict_proba(data.graphs or data.graph), atol=1e-4)
    assert generate_sample(open_model(export_directory / "rows.onnx"))["expected"]


def test_stored_graph_uses_only_past(tmp_path):
    model = fit_small_model(read_tables(EDGES, NODES, label="y"), model="gcn")
    model.to_onnx(tmp_path / "m.onnx", features="columns", degrees=True)
    session, nodes, edges = open_model(tmp_path / "m.onnx"), to_rows(NODES), to_rows(EDGES)
    for index, new in enumerate(nodes[:8]):
        is_new = [new["id"] in (edge["source"], edge["target"]) for edge in edges]
        old_edges, new_edges = (np.array(edges)[np.equal(is_new, k)].tolist() for k in (0, 1))
        stored = StoredGraph(session, nodes[:index] + nodes[index + 1 :], old_edges)
        expected = predict_rows(session, nodes, edges)[index]["probabilities"]
        assert stored.predict([new], new_edges)[0]["probabilities"] == pytest.approx(expected, 1e-4)


def test_evaluate_agrees_with_fit(tmp_path, monkeypatch, capsys):
    def run_json(command):
        assert not main([*command.split(), "--edges", "e.csv", "--nodes", "n.csv", "--json"])
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    pd.DataFrame(EDGES).to_csv("e.csv", index=False)
    pd.DataFrame(NODES).rename(columns={"time": "placed"}).to_csv("n.csv", index=False)
    fit = "fit --label y --model gcn --max-epochs 2 -o m.npz"
    assert "--time placed" in " ".join(run_json(fit)["notes"])
    report = run_json(f"{fit} --time placed --folds 3")
    notes = " ".join(report["notes"])
    assert "follows the time 'placed': validation from 2024-02" in notes and "of 120 edges" in notes
    assert sum(fold["count"] for fold in report["cross_validation"]["folds"]) == 30
    assert run_json("evaluate m.npz")["scores"] == report["scores"]
    report = run_json(f"{fit} --time placed --split random --folds 2")
    test_count = report["scores"]["test"]["count"]
    assert sum(fold["count"] for fold in report["cross_validation"]["folds"]) == COUNT - test_count
