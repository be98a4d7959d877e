"""A saved model keeps the encoding that it was trained with."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import minigcn
from minigcn import LinkPredictor, NodeClassifier, read_tables

COUNT = 40
ROWS = np.arange(COUNT)


def save_as_version_3(model, path):
    model.save(path)
    arrays = dict(np.load(path))
    header = json.loads(arrays["minigcn"].tobytes()) | {"format_version": 3}
    np.savez(path, **arrays | {"minigcn": np.frombuffer(json.dumps(header).encode(), np.uint8)})


def build_tables(role, convert):
    """Return edges and nodes, in which `convert` maps the cells that have `role`."""

    def build_cells(name, strings):
        return [convert(string.encode()) if name == role else string for string in strings]

    ids = build_cells("id", [f"n{row}" for row in ROWS])
    edges = {"source": ids, "target": ids[1:] + ids[:1]}
    edges["type"] = build_cells("type", [f"t{row % 2}" for row in ROWS])
    nodes = {"id": ids, "y": ROWS % 3 > 0}
    if role != "id":  # only a featureless model stores ids
        nodes["color"] = build_cells("category", [f"c{row % 4}" for row in ROWS])
        nodes["title"] = build_cells("text", [f"w{row % 5} and w{row % 7}" for row in ROWS])
    return edges, nodes


@pytest.mark.parametrize("role", ["category", "text", "type", "id"])
def test_version_3_model_reads_bytes_as_their_repr(role, tmp_path):
    edges, nodes = build_tables(role, repr)
    data = read_tables(edges, nodes, label="y", text=["title"] * ("title" in nodes))
    model = NodeClassifier(model="rgcn", max_epochs=2).fit(data.graph, data.y)
    save_as_version_3(model, tmp_path / "v3.npz")
    minigcn.load(tmp_path / "v3.npz").save(tmp_path / "v4.npz")
    for name in ("v3.npz", "v4.npz"):
        loaded = minigcn.load(tmp_path / name)
        for convert in (bytes, repr):
            graph = read_tables(*build_tables(role, convert), like=loaded).graph
            assert_array_equal(loaded.predict_proba(graph), model.predict_proba(data.graph))


def test_link_model_ignores_newer_atom_properties():
    pytest.importorskip("rdkit")
    graph = minigcn.from_smiles(["CC(C)Cc1ccc(cc1)C(C)C(=O)OCCN(C)CCOCCCl"])[0]
    schema = minigcn.graph.signature.decode_schema(graph.encoding)
    width = schema.get_feature_slices("graph", "node")[-1][1].start
    encoding = graph.encoding | {"columns": graph.encoding["columns"][:-1]}
    names = graph.feature_names[:width]
    trimmed = graph.replace(x=graph.x[:, :width], feature_names=names, encoding=encoding)
    model, pairs = LinkPredictor(model="gcn", max_epochs=2).fit(trimmed), [[0, 1], [9, 12]]
    for compute in (
        lambda g: model.predict_proba(g, pairs),
        lambda g: model.recommend(g, 2)[1],
        lambda g: model.similar(g, 2)[1],
        lambda g: model.transform(model.piece(g, [0]).graph),
        lambda g: minigcn.evaluate(model, g, pairs)["auc"],
    ):
        assert_array_equal(compute(graph), compute(trimmed))
