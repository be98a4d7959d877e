"""Exports that take raw columns, and their runtimes, compared with the library."""

import csv
import json
import unicodedata
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import test_known_labels as known_labels
from graphs import randomize_weights
from numpy.testing import assert_allclose
from test_columns import CELL_CASES
from test_recommending import ratings
from test_runtime import ISOLATED_PYTHON, export_directory, node, predict_command, run_command  # noqa: F401

import minigcn
from minigcn import read_tables
from minigcn.columns import parsing
from minigcn.runtime import StoredGraph, open_model, predict, predict_rows, read_rows

EXAMPLES = Path(__file__).parents[1] / "examples" / "data"
WORDS = [
    "Straße",
    "ÉTÉ  chaud",
    "ΟΔΟΣ",
    "ﬁne",
    "İstanbul",
    "東京 タワー",
    "a-b_c",
    "ǅ",
    " 3.0 ",
    "x\u00a0y",
    "🙂 ok",
    "",
]
NUMBERS = ["1,234.5", "$12", "5%", "(7)", "NA", "", " 3 ", "1e3", "−2", ".5", "1 000", "12 USD"]


def to_rows(table):
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def generate_irregular_tables(count, seed):
    rng = np.random.default_rng(seed)

    def sample_cells(choices, size=count):
        return [choices[i] for i in rng.integers(len(choices), size=size)]

    nodes = {
        "Person": [f"p{i}" for i in range(count)],
        "Home Town": sample_cells(WORDS + ["STRASSE", "unseen"] * seed),
        "bio": [", ".join(sample_cells(WORDS, 4)) for _ in range(count)],
        "income": sample_cells(NUMBERS),
        "label": sample_cells(["yes", "No", "TRUE", "", "0"]),
        "batch": (1e9 + rng.integers(500, size=count) / 4).tolist(),
        "place": sample_cells(["[0.5, -1]", "[2.5, 3]", "", "[nan, 1.5]"]),
        "kind": sample_cells(["Shop", "person"]),
        "y": sample_cells(["a", "b", "c"]),
    }
    source, target = np.sort(rng.integers(count, size=(2, 3 * count)), axis=0)
    edges = {"from": [f"p{i}" for i in source], "to": [f"p{i}" for i in target]}
    edges |= {
        name: sample_cells(choices, 3 * count)
        for name, choices in (("amount", NUMBERS), ("type", WORDS[:3]), ("weight", [0, 1, 2.5]))
    }
    return edges, nodes


def fit_small_model(data, estimator_class=minigcn.NodeClassifier, **options):
    model = estimator_class(
        **{"model": "gine", "num_layers": 2, "hidden_dim": 4, "max_epochs": 2, "random_state": 0}
        | options
    )
    model.fit(data.graphs or data.graph, *[data.y] * (data.y is not None))
    randomize_weights(model.model_)
    return model


def run_runtime(export_directory, predict_command, model, **tables):
    model.to_onnx(export_directory / "rows.onnx", features="columns")
    (export_directory / "rows.json").write_text(json.dumps(tables, default=np.generic.item))
    return json.loads(
        run_command(export_directory, *predict_command, "rows.onnx", "rows.json").stdout
    )


def check_classes(predictions, model, data):
    inputs = data.graphs or data.graph
    assert [row["id"] for row in predictions] == data.ids
    assert [row["label"] for row in predictions] == list(map(str, model.predict(inputs)))
    actual = [[row["probabilities"][str(name)] for name in model.classes_] for row in predictions]
    assert_allclose(actual, model.predict_proba(inputs), atol=1e-4)


def test_irregular_cells_give_library_predictions(export_directory, predict_command):
    data = read_tables(
        *generate_irregular_tables(200, 0),
        label="y",
        node_type="kind",
        text="bio",
        category="home town",
        directed=True,
    )
    model = fit_small_model(data, both_directions=True)
    for count in 1, 150:
        edges, nodes = generate_irregular_tables(count, 1)
        new_data = read_tables(edges, nodes, like=model)
        check_classes(
            run_runtime(
                export_directory, predict_command, model, nodes=to_rows(nodes), edges=to_rows(edges)
            ),
            model,
            new_data,
        )
    from_file = minigcn.load(export_directory / "rows.onnx").predict_proba(new_data.graph)
    assert_allclose(from_file, model.predict_proba(new_data.graph), atol=1e-4)


def test_normalization_and_tokenization_match_across_runtimes(export_directory, node):
    letters = [
        c for c in map(chr, range(1, 0x20000)) if unicodedata.category(c) not in ("Cn", "Cs")
    ]
    texts = [f"A{letter}b {letter}" for letter in letters] + WORDS + ["-0.0", "007.00", "1.50"]
    cases = [{"column": {"kind": kind}, "cells": texts} for kind in ("category", "text")]
    categories, tokens = parse_in_javascript(export_directory, node, cases)
    assert categories == [parsing.normalize_category(text.strip()) for text in texts]
    assert tokens == [" ".join(parsing.tokenize_text(text)) for text in texts]


def test_javascript_parses_shared_cell_cases(export_directory, node):
    for case, result in zip(
        CELL_CASES, parse_in_javascript(export_directory, node, CELL_CASES), strict=True
    ):
        assert case["error"] in result if "error" in case else result == case["expected"], case


def parse_in_javascript(export_directory, node, cases):
    """Return the parsed cells of each case, with None for NaN, or else the error message."""
    metadata = {"blank_words": [*parsing.MISSING_STRINGS], "yes_no_words": parsing.BOOLEAN_STRINGS}
    (export_directory / "cases.json").write_text(json.dumps([cases, metadata]))
    program = """import { createParser } from "./cells.mjs"; import { readFileSync } from "node:fs";
        const [cases, metadata] = JSON.parse(readFileSync("cases.json"));
        const parseCase = ({ cells, column }) => cells.map(createParser(cells, column, metadata));
        const results = cases.map((c) => Promise.try(parseCase, c).catch((error) => error.message));
        console.log(JSON.stringify(await Promise.all(results)));"""
    return json.loads(
        run_command(export_directory, node, "--input-type=module", "-e", program).stdout
    )


def test_runtime_accepts_python_objects_of_training(tmp_path):
    nodes = {
        "id": list(range(12)),
        "price": [pd.NA, Decimal("1.125"), np.float32(2.5), "3,5"] * 3,
        "position": ["1;2;3", "array([4., 5., 6.])", pd.NA, np.arange(3.0)] * 3,
        "town": ["Oslo", pd.NA, "<NA>", 3.0] * 3,
        "y": list("abc") * 4,
    }
    edges = {"source": [0, 1], "target": [1.0, 2.0]}
    data = read_tables(edges, nodes, label="y")
    model = fit_small_model(data)
    model.to_onnx(tmp_path / "m.onnx", features="columns")
    session = open_model(tmp_path / "m.onnx")
    check_classes(predict_rows(session, to_rows(nodes), to_rows(edges)), model, data)
    row = to_rows(nodes)[0]
    expected = predict_rows(session, [row | {"price": 1.25}], [])
    assert predict_rows(session, [row | {"price": "1.250"}], [], decimal=".") == expected


def test_runtime_runs_saved_exports():
    directory = Path(__file__).with_name("saved_models")
    nodes, edges = directory / "nodes.csv", directory / "typed_edges.csv"
    model = minigcn.load(path := directory / "v3-columns.onnx")
    predictions = predict_rows(open_model(path), read_rows(nodes), read_rows(edges))
    check_classes(predictions, model, read_tables(edges, nodes, like=model))
    for name in "v1-gcn-fixed-graph.onnx", "v2-averaged.onnx":
        model, session = minigcn.load(directory / name), open_model(directory / name)
        graph = read_tables(directory / "edges.csv", nodes, like=model).graph
        inputs = {argument.name: getattr(graph, argument.name) for argument in session.get_inputs()}
        assert predict(session, inputs)["labels"] == model.predict(graph).tolist()
        with pytest.raises(ValueError, match="features='columns'"):
            predict_rows(session, read_rows(nodes), [])


def test_file_accepts_training_spellings_with_model_independent_inputs(tmp_path):
    declared = []
    for name, count in ("gcn", 30), ("gine", 400):
        ids = np.arange(count)
        nodes = {
            "id": ids,
            "Town": [f"Town {i // 2}" for i in ids],
            "label": ids**0.5,
            "y": ids % 7 == 0,
        }
        data = read_tables(
            {"source": ids[1:], "target": ids[:-1]}, nodes, label="y", category="town"
        )
        model = fit_small_model(data, model=name)
        model.to_onnx(tmp_path / "m.onnx", features="columns")
        session = open_model(tmp_path / "m.onnx")
        declared.append(
            [(argument.name, argument.type, argument.shape) for argument in session.get_inputs()]
        )
        inputs = {"Town": np.array(nodes["Town"], object), "node.label": np.float32(ids**0.5)}
        (labels,) = session.run(["label"], inputs | {"edge_index": data.graph.edge_index})
        assert labels.tolist() == list(map(str, model.predict(data.graph)))
    assert model.signature_.sparse and declared[0] == declared[1]


def test_graph_level_columns(export_directory, predict_command):
    rng, graph_ids = np.random.default_rng(0), np.repeat(np.arange(20), 3)
    graphs = {
        "graph": np.arange(20),
        "mass": rng.normal(size=20),
        "lab": list("AB") * 10,
        "y": list("uvvu") * 5,
    }
    nodes = {
        "id": np.tile([0, 1, 2], 20),
        "graph": graph_ids,
        "atom": rng.choice(list("CNO"), 60).tolist(),
    }
    edges = {
        "source": [0] * 20,
        "target": rng.integers(1, 3, 20),
        "graph": np.arange(20),
        "order": rng.choice(["one", "two"], 20).tolist(),
    }
    data = read_tables(edges, nodes, graphs=graphs, label="y", graph_features=["mass", "lab"])
    model = fit_small_model(data, minigcn.GraphClassifier)
    tables = {"nodes": to_rows(nodes), "edges": to_rows(edges), "graphs": to_rows(graphs)}
    check_classes(run_runtime(export_directory, predict_command, model, **tables), model, data)


@pytest.mark.parametrize("has_columns", [False, True])
def test_two_sided_links_with_unseen_node(export_directory, predict_command, has_columns):
    edges = ratings(40)
    films = {"id": np.arange(80), "year": np.arange(80) % 7 * 1.5} if has_columns else None
    model = fit_small_model(
        read_tables(edges, target_nodes=films, two_sided=True),
        minigcn.LinkPredictor,
        model="lightgcn",
    )
    edges = {"user": [*edges["user"], "new"], "film": [*edges["film"], 1]}
    pairs = [{"user": "new", "film": 5}, {"user": 5, "film": 5}]
    extra_tables = {"target_nodes": to_rows(films)} if films else {}
    predictions = run_runtime(
        export_directory, predict_command, model, edges=to_rows(edges), pairs=pairs, **extra_tables
    )
    graph = read_tables(edges, target_nodes=films, like=model).graph
    with pytest.warns(minigcn.DataWarning, match="new to the model"):
        expected = model.predict_proba(graph, [["new", "5"], ["5", "5"]])
    assert_allclose([row["probability"] for row in predictions], expected, atol=1e-4)
    check_sample(export_directory, predict_command)


def check_sample(export_directory, predict_command):
    (export_directory / "sample.json").write_text(
        text := run_command(export_directory, *ISOLATED_PYTHON, "sample.py", "rows.onnx").stdout
    )
    predictions, expected = (
        json.loads(
            run_command(export_directory, *predict_command, "rows.onnx", "sample.json").stdout
        ),
        json.loads(text)["expected"],
    )
    assert len(predictions) == len(expected) > 0
    for actual, reference in zip(predictions, expected, strict=True):
        assert all(actual[name] == pytest.approx(reference[name], abs=1e-4) for name in reference)


def test_long_table_sample_and_invalid_rows(export_directory, predict_command):
    nodes = {"id": list("abcdef"), "age": [1, 5, 2, 8, 3, 9.5], "y": [1.5, 2, 3, 1, 0, 7]}
    long = {"id": list("aabcf"), "word": ["x", "y", "x", "z", "y"], "value": [1, 2, 3, 1, 1]}
    edges = {"source": list("abc"), "target": list("bcf")}
    data = read_tables(edges, nodes, long, label="y", numeric_label=True)
    model, rows = fit_small_model(data, minigcn.NodeRegressor), to_rows(nodes)
    for row in rows:
        row["features"] = {w["word"]: w["value"] for w in to_rows(long) if w["id"] == row["id"]}
    predictions = run_runtime(
        export_directory, predict_command, model, nodes=rows, edges=to_rows(edges)
    )
    assert_allclose(
        [row["prediction"] for row in predictions], model.predict(data.graph), atol=1e-3
    )
    check_sample(export_directory, predict_command)
    for change, message in (
        (
            {"nodes": [rows[0] | {"age": "old"}], "edges": []},
            "nodes[0], column 'age': 'old' is not",
        ),
        (
            {"nodes": [{"id": "a", "features": {}}], "edges": []},
            "column 'age': the row has no such key",
        ),
        ({"nodes": rows[:2]}, "edges[2], column 'source': node 'c' has no row"),
        ({"nodes": rows + rows[:1]}, "Two nodes have the id 'a'"),
        ({"nodes": rows, "graphs": [{}]}, "does not use graphs"),
    ):
        (export_directory / "invalid.json").write_text(
            json.dumps({"edges": to_rows(edges)} | change)
        )
        assert (
            message
            in run_command(
                export_directory, *predict_command, "rows.onnx", "invalid.json", check=False
            ).stderr
        )


@pytest.mark.parametrize(
    ("name", "label"),
    [("examples", "team"), ("fraud", "label"), ("twitch", "partner"), ("esol", "label")],
)
def test_public_datasets_give_library_predictions(
    export_directory, predict_command, name, label, request
):
    directory = EXAMPLES if name == "examples" else request.getfixturevalue("data_directory") / name
    paths = {t: next(directory.glob(f"{t}.csv*"), None) for t in ("edges", "nodes", "graphs")}
    paths = {table: path for table, path in paths.items() if path}
    data = read_tables(**paths, label=label, numeric_label=name == "esol")
    estimator_class = minigcn.GraphRegressor if data.graphs else minigcn.NodeClassifier
    model = estimator_class(
        model="gine" if data.graphs else "ressage", max_epochs=8, random_state=0
    )
    model.fit(data.graphs or data.graph, data.y)
    tables = {
        table: list(csv.DictReader(path.read_text("utf-8").splitlines()))
        for table, path in paths.items()
    }
    predictions = run_runtime(export_directory, predict_command, model, **tables)
    if data.graphs:
        assert_allclose(
            [row["prediction"] for row in predictions], model.predict(data.graphs), atol=1e-4
        )
    else:
        check_classes(predictions, model, data)


@pytest.mark.parametrize("name", ["gcn", "cheb", "resmlp", "gine"])
@pytest.mark.parametrize("direction", ["undirected", "directed", "both"])
def test_stored_graph_prediction_matches_full_graph(name, direction, tmp_path):
    edges, nodes = generate_irregular_tables(300, 0)
    edges = {column: cells[:350] for column, cells in edges.items()}
    data = read_tables(edges, nodes, label="y", directed=direction != "undirected")
    model = fit_small_model(data, model=name, both_directions=direction == "both")
    model.to_onnx(tmp_path / "m.onnx", features="columns", degrees=True)
    session, expected = (
        open_model(tmp_path / "m.onnx"),
        model.predict_proba(data.graph),
    )
    for row in range(100, 300, 20):
        node, rows = f"p{row}", to_rows(nodes)
        node_edges = [edge for edge in to_rows(edges) if node in (edge["from"], edge["to"])]
        stored = StoredGraph(
            session,
            rows[:row] + rows[row + 1 :],
            [e for e in to_rows(edges) if e not in node_edges],
        )
        (prediction,) = stored.predict([rows[row]], node_edges)
        assert_allclose(list(prediction["probabilities"].values()), expected[row], atol=1e-4)


def test_stored_graph_refuses_stored_nodes_and_their_edges(tmp_path):
    edges, nodes = generate_irregular_tables(50, 0)
    fit_small_model(read_tables(edges, nodes, label="y")).to_onnx(
        tmp_path / "m.onnx", features="columns", degrees=True
    )
    stored = StoredGraph(open_model(tmp_path / "m.onnx"), to_rows(nodes), to_rows(edges))
    with pytest.raises(ValueError, match="joins two stored nodes"):
        stored.predict([to_rows(nodes)[0] | {"Person": "new"}], to_rows(edges)[:1])
    with pytest.raises(ValueError, match="none whose id is in the stored graph"):
        stored.predict(to_rows(nodes), [])


@pytest.mark.parametrize("kind", ["classes", "flags", "numbers"])
def test_rows_with_known_labels_give_library_predictions(kind, export_directory, predict_command):
    tables = {"edges": known_labels.EDGE_TABLE, "nodes": known_labels.NODE_TABLE[["id", "x"]]}
    graph, y = minigcn.read_tables(**tables).graph, known_labels.LABELS[kind]
    model = known_labels.fit_model(y, graph, kind == "numbers")
    labels = [row.nonzero()[0].tolist() for row in y] if kind == "flags" else y.tolist()
    known = {
        key: None if hide else label
        for key, label, hide in zip(known_labels.IDS, labels, known_labels.IS_TEST, strict=True)
    }
    rows = {name: table.to_dict("records") for name, table in tables.items()}
    results = run_runtime(export_directory, predict_command, model, **rows, known_labels=known)
    actual = [row.get("prediction") or list(row["probabilities"].values()) for row in results]
    assert model.known_label_strength_.any()
    assert_allclose(
        actual,
        known_labels.predict_values(
            model, graph, known_labels.hide_labels(y, known_labels.IS_TEST)
        ),
        atol=1e-4,
    )
