"""Python, each kind of exported file, minigcn.runtime and JavaScript give the same outputs."""

# ruff: noqa: F811

import json
import shutil

import numpy as np
import pytest
from graphs import randomize_weights, seeds
from hypothesis import example, given, note, settings
from numpy.testing import assert_allclose

pytest.importorskip("onnxruntime")

from test_raw_rows import to_rows
from test_runtime import export_directory, node, run_command  # noqa: F401

import minigcn
from minigcn import positions, read_tables
from minigcn.cli.scores import list_inputs
from minigcn.onnx.input_feed import build_graph_feed
from minigcn.runtime import open_model, predict, predict_rows
from minigcn.training.specs import MODEL_SPECS

WORDS = ["red", "Green", "blue", "STRASSE", "naïve"]
COLUMN_KINDS = {
    "number": lambda rng: round(rng.normal(), 3),
    "skewed": lambda rng: round(rng.lognormal(3, 2), 2),
    "offset": lambda rng: 1e9 + int(rng.integers(500)) / 4,
    "gappy": lambda rng: None if rng.random() < 0.3 else round(rng.normal(), 2),
    "category": lambda rng: str(rng.choice([*WORDS, ""])),
    "boolean": lambda rng: str(rng.choice(["yes", "No", "TRUE", ""])),
    "words": lambda rng: " ".join(rng.choice(WORDS, 4)),
    "vector": lambda rng: str(rng.normal(size=2).round(2).tolist()),
    "founded": lambda rng: str(np.datetime64("2020-01-01") + rng.integers(900)),
    "duration": lambda rng: f"0:{rng.integers(60):02}:{rng.integers(60):02}",
}
LABEL_KINDS = {
    "classes": lambda rng, count: {"y": rng.choice(list("abc"), count)},
    "rare class": lambda rng, count: {"y": np.where(np.arange(count) % 8, "no", "yes")},
    "flags": lambda rng, count: {"y": rng.integers(2, size=count), "z": np.arange(count) % 2},
    "numbers": lambda rng, count: {"y": rng.lognormal(2, 2, count).round(3)},
}
TASKS = [
    *((level, labels) for level in ("Node", "Graph", "Edge") for labels in LABEL_KINDS),
    *(("LinkPredictor", sides) for sides in ("one side", "two sides")),
    ("NodeEmbedder", None),
]
NODE_COUNT, GRAPH_SIZE = 120, 3
TOLERANCES = {"rtol": 2e-3, "atol": 2e-3}


def generate_tables(task, node_kinds, edge_kinds, has_times, seed):
    rng, (level, variant) = np.random.default_rng(seed), task

    def generate_columns(kinds, count, prefix=""):
        return {prefix + kind: [COLUMN_KINDS[kind](rng) for _ in range(count)] for kind in kinds}

    ids, size = np.array([f"n{index}" for index in range(NODE_COUNT)]), 2 * NODE_COUNT
    source, target = rng.integers(NODE_COUNT, size=(2, size))
    if level == "Graph":
        target = source - source % GRAPH_SIZE + target % GRAPH_SIZE
    source, target = np.sort([source, target], axis=0)
    edges = {"source": ids[source], "target": ids[target]}
    edges |= generate_columns([kind for kind in edge_kinds if kind in COLUMN_KINDS], size, "edge_")
    for name, choices in ("weight", [0.5, 1, 2.5]), ("type", WORDS[:3]):
        edges |= {name: rng.choice(choices, size)} if name in edge_kinds else {}
    tables = {"nodes": {"id": ids} | generate_columns(node_kinds, NODE_COUNT), "edges": edges}
    if level == "Graph":
        tables["nodes"]["graph"] = np.arange(NODE_COUNT) // GRAPH_SIZE
        tables["graphs"] = {"graph": np.arange(NODE_COUNT // GRAPH_SIZE)}
    elif variant == "two sides":
        tables["target_nodes"] = {"id": ids} | generate_columns(node_kinds[:1], NODE_COUNT)
    if has_times:
        name = "graphs" if level == "Graph" else "nodes"
        for table in edges, tables[name]:
            count = len(next(iter(table.values())))
            table["time"] = [COLUMN_KINDS["founded"](rng) for _ in range(count)]
    return {
        name: {key: np.array(cells, object).tolist() for key, cells in table.items()}
        for name, table in tables.items()
    }


def fit_model(task, tables, options, directed, seed):
    (level, variant), reading = task, {"directed": directed}
    if variant in LABEL_KINDS:
        name = f"{level.lower()}s"
        count = len(next(iter(tables[name].values())))
        labels = LABEL_KINDS[variant](np.random.default_rng(seed), count)
        tables = tables | {name: tables[name] | labels}
        reading |= {"label": list(labels), "numeric_label": variant == "numbers"}
        level += "Regressor" if variant == "numbers" else "Classifier"
    data = read_tables(**tables, **reading)
    model = getattr(minigcn, level)(**options, hidden_dim=8, max_epochs=2, random_state=0)
    model.fit(*list_inputs(data), *[data.y] * (data.y is not None))
    if variant != "numbers":  # the exponential of random outputs would overflow
        randomize_weights(model.model_)
    return model


def compute_outputs(model, data, pairs):
    """Return the name and the values of the model's main output."""
    inputs = list_inputs(data)
    if isinstance(model, minigcn.LinkPredictor):
        return "probabilities", model.predict_proba(*inputs, positions(pairs))
    if isinstance(model, minigcn.NodeEmbedder):
        return "embeddings", model.transform(*inputs)
    if model.is_regression:
        return "predictions", model.predict(*inputs)
    return "probabilities", model.predict_proba(*inputs)


def flatten_rows(rows):
    values = [row.get("probabilities") or list(row.values())[-1] for row in rows]
    return np.ravel(
        [list(value.values()) if isinstance(value, dict) else value for value in values]
    )


@pytest.fixture(scope="module")
def optional_node(request):
    return request.getfixturevalue("node") if shutil.which("node") and shutil.which("npm") else None


@settings(max_examples=settings.default.max_examples // 2)
@given(seed=seeds)
@example(seed=10)  # these three have times: labels on edges, links, and raw rows of nodes
@example(seed=13)
@example(seed=48)
def test_all_runtimes_agree(export_directory, optional_node, seed):
    # NumPy draws the case, since Hypothesis would spend so few examples on similar ones.
    rng = np.random.default_rng(seed)
    task = TASKS[rng.integers(len(TASKS))]
    node_kinds = rng.permutation(list(COLUMN_KINDS))[: rng.integers(5)].tolist()
    edge_kinds = rng.permutation([*COLUMN_KINDS, *["weight", "type"] * 3])[:3].tolist()
    layout = str(rng.choice(["columns", "columns", "columns", "dense", "sparse"]))
    directed, both_directions, portable, degrees, is_fixed = (rng.random(5) < 0.3).tolist()
    has_times = rng.random() < 0.4
    is_fixed &= task[0] not in ("Graph", "Edge")
    if task[0] == "Edge":  # its file takes only aggregates
        layout, both_directions, degrees = "dense", False, False
    takes_history = task[0] == "LinkPredictor" and (has_times or "founded" in edge_kinds)
    layout = "dense" if takes_history and layout == "columns" else layout  # which is refused
    portable &= not (has_times and layout == "columns")
    portable &= "offset" not in node_kinds + edge_kinds  # which needs float64, and is refused
    name = str(rng.choice([*MODEL_SPECS, "gine", "gine", "gat", "rgcn"]))
    options = {"model": name, "both_directions": both_directions}
    export = {"features": layout, "portable": portable, "degrees": degrees and not is_fixed}
    note(f"{task} {node_kinds} {edge_kinds} {options} {directed=} {export}")
    note(f"{is_fixed=} {has_times=}")

    tables = generate_tables(task, node_kinds, edge_kinds, has_times, seed)
    model = fit_model(task, tables, options, directed or both_directions, seed)
    new_tables = generate_tables(task, node_kinds, edge_kinds, has_times, seed + 1)
    if is_fixed and has_times:
        new_tables["nodes"]["time"] = tables["nodes"]["time"]
    tables = new_tables | ({"edges": tables["edges"]} if is_fixed else {})
    data, path = read_tables(**tables, like=model), export_directory / "agreement.onnx"
    pairs = rng.integers(NODE_COUNT, size=(2, 9))
    pairs[1] += NODE_COUNT * ("target_nodes" in tables)
    output, expected = compute_outputs(model, data, pairs)
    model.to_onnx(path, data.graph if is_fixed else None, **export)

    exported = minigcn.load(path)
    actual = compute_outputs(exported, read_tables(**tables, like=exported), pairs)[1]
    assert_allclose(actual, expected, **TOLERANCES)

    session, predicts_links = open_model(path), task[0] == "LinkPredictor"
    if takes_rows := layout == "columns" and not is_fixed:
        inputs = {name: to_rows(table) for name, table in tables.items()}
        if predicts_links:
            ends = np.array(data.ids)[pairs].tolist()
            inputs["pairs"] = to_rows({"source": ends[0], "target": ends[1]})
        results = [predict_rows(session, **inputs)]
    else:
        indices = {"pairs": pairs} if predicts_links else {}
        if data.graphs:
            indices["batch"] = np.arange(NODE_COUNT) // GRAPH_SIZE
        if takes_history:
            indices["pair_features"] = model.compute_features(data.graph, positions(pairs))
        graph, signature = data.graph, exported.fitted_.signature
        if task[0] == "Edge":
            graph = minigcn.Graph(model.compute_features(graph, graph))
        feed = build_graph_feed(session, signature, graph, layout == "columns", **indices)
        inputs = {name: array.tolist() for name, array in feed.items()}
        results = [predict(session, inputs)]
    if optional_node:
        (export_directory / "agreement.json").write_text(json.dumps(inputs).replace("NaN", "null"))
        command = optional_node, "predict.mjs", path.name, "agreement.json"
        results.append(json.loads(run_command(export_directory, *command).stdout))
    for result in results:
        actual = flatten_rows(result) if takes_rows else np.ravel(result[output])
        assert_allclose(actual, expected.ravel(), **TOLERANCES)
        if takes_rows and task[1] in ("classes", "rare class"):
            labels = model.predict(data.graphs or data.graph)
            # A probability within rounding of a threshold can fall on either side of it.
            assert np.mean([row["label"] for row in result] == labels) > 0.9
