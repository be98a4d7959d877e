"""The keys of format version 3, which renaming a class, a field or an attribute must not change."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
from tasks import TASKS

import minigcn
from minigcn.training.specs import MODEL_SPECS

EXPECTED_KEYS = json.loads((Path(__file__).parent / "format_keys.json").read_text())


def save_model(task_name, model_name, path):
    """Return the header and the array names of a saved model."""
    task = TASKS[task_name]
    task.fit(task.generate_data(150, has_attributes=True), model=model_name, max_epochs=1).save(
        path
    )
    with np.load(path) as arrays:
        return json.loads(arrays["minigcn"].tobytes()), sorted(arrays)


def describe_task(task_name, path):
    header, array_names = save_model(task_name, "gcn", path)
    nested_keys = {key: header.get(key) or {} for key in ("options", "settings", "link_scorer")}
    return {
        "estimator": header["estimator"],
        "target": header.get("target"),
        "header": " ".join(sorted(header)),
        "arrays": " ".join(array_names),
    } | {key: " ".join(sorted(value)) for key, value in nested_keys.items()}


def describe_model(model_name, path):
    _, array_names = save_model("node classes", model_name, path)
    return " ".join(name for name in array_names if name.startswith("weights/"))


def describe_edge_model(path):
    """A file selects its features by index, so their order is part of the format too."""
    rng = np.random.default_rng(0)
    edges, columns = rng.integers(9, size=(2, 200)), rng.normal(size=(200, 2))
    graph = minigcn.Graph(columns[:9, :1], edges, edge_attr=columns[:, 0], edge_time=range(200))
    model = minigcn.EdgeRegressor(model="mlp", max_epochs=1).fit(graph, graph, columns[:, 1])
    model.save(path)
    with np.load(path) as arrays:
        header = json.loads(arrays["minigcn"].tobytes())
    encoder = header["pair_encoder"]
    parts = {"header": header, "pair_encoder": encoder}
    parts |= {name: encoder[name] for name in ("aggregator", "labels")}
    features = zlib.crc32(repr([encoder["selected"], header["feature_names"]]).encode())
    return {name: " ".join(sorted(keys)) for name, keys in parts.items()} | {"features": features}


def test_edge_model_writes_released_keys(tmp_path):
    assert describe_edge_model(tmp_path / "m.npz") == EXPECTED_KEYS["edge labels"]


@pytest.mark.parametrize("task_name", TASKS)
def test_task_writes_released_keys(task_name, tmp_path):
    assert describe_task(task_name, tmp_path / "m.npz") == EXPECTED_KEYS["tasks"][task_name]


@pytest.mark.parametrize("model_name", MODEL_SPECS)
def test_model_writes_released_weight_names(model_name, tmp_path):
    assert describe_model(model_name, tmp_path / "m.npz") == EXPECTED_KEYS["models"][model_name]
