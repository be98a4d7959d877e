"""Exports of tables so wide that similar columns share their operators."""

import numpy as np
import pytest
from graphs import randomize_weights
from numpy.testing import assert_allclose

import minigcn
from minigcn.onnx import column_groups
from minigcn.runtime import open_model, predict, predict_rows

pytest.importorskip("onnxruntime")
NODE_COUNT = 180


def generate_columns(prefix, size, category_count, rng):
    def generate_kinds():
        values = rng.normal(size=size)
        yield from (values, np.where(values > 1, np.nan, values), values > 0)
        yield 1e9 + rng.integers(500, size=size) / 4
        yield np.array([f"kind {i}" for i in range(category_count)])[
            rng.permutation(size) % category_count
        ]

    columns = [values.tolist() for _ in range(4) for values in generate_kinds()]
    return {f"{prefix}{index}": values for index, values in enumerate(columns)}


def to_rows(table):
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


@pytest.fixture(scope="module", params=[3, 60], ids=["dense", "sparse"])
def exported(request, tmp_path_factory):
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("wide") / "model.onnx"
    ids = [f"n{index}" for index in range(NODE_COUNT)]
    nodes = {"id": ids, "y": rng.choice(["a", "b"], NODE_COUNT).tolist()}
    nodes |= generate_columns("c", NODE_COUNT, request.param, rng)
    edges = {"source": ids, "target": ids[1:] + ids[:1]} | generate_columns("e", NODE_COUNT, 3, rng)
    data = minigcn.read_tables(
        edges, nodes, label="y", time=False, category=["c4", "c9", "c14", "c19"]
    )
    model = minigcn.NodeClassifier(model="gine", hidden_dim=4, max_epochs=1).fit(data.graph, data.y)
    randomize_weights(model.model_)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(column_groups, "MAX_GROUP_SIZE", 3)
        model.to_onnx(path, features="columns")
    assert model.fitted_.signature.sparse == (request.param == 60)
    return open_model(path), nodes, edges, model.predict_proba(data.graph)


def test_grouped_columns_give_library_predictions(exported):
    session, nodes, edges, expected = exported
    rows = predict_rows(session, to_rows(nodes), to_rows(edges))
    assert_allclose([list(row["probabilities"].values()) for row in rows], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, None),
        ({"c0": [0, np.inf]}, "one of the inputs c0, c10, c12 holds a number that is not finite"),
        ({"c10": [0], "c12": [0] * 3}, "c0, c10, c12 needs a value for each node"),
        ({"c19": []}, "c14, c19, c4 needs a value for each node"),
        ({name: [""] * 3 for name in ("c14", "c19", "c4")}, "needs a value for each node"),
    ],
)
def test_grouped_columns_are_checked(exported, changes, message):
    session, nodes, _, _ = exported
    names = [declared.name for declared in session.get_inputs()]
    inputs = {name: nodes.get(name, [])[:2] for name in names} | changes  # with no edges
    if message is None:
        assert predict(session, inputs)["probabilities"].shape == (2, 2)
        return
    with pytest.raises(ValueError, match=message):
        predict(session, inputs)
