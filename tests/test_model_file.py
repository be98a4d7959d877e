import io
import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigcn
from minigcn.training.specs import MODEL_SPECS

SAVED = Path(__file__).parent / "saved_models"
EXPECTED = json.loads((SAVED / "expected.json").read_text())


class Saved(minigcn.Module):
    def __init__(self, in_features, out_features):
        self.layer = minigcn.GCNLayer(in_features, out_features)

    def forward(self, x, adj):
        return minigcn.tanh(self.layer(x, adj))


def predict_saved(model, record):
    if "smiles" in record:
        pytest.importorskip("rdkit")
        return model.predict(minigcn.from_smiles(record["smiles"]))
    if "database" in record:
        data = minigcn.read_database(SAVED / record["database"], SAVED / record["rows"], like=model)
        return model.predict_proba(data.graph)
    tables = (SAVED / record.get(table, f"{table}.csv") for table in ("edges", "nodes"))
    data = minigcn.read_tables(*tables, like=model)
    inputs = data.graphs or data.graph
    if "known_labels" in record:
        return model.predict(inputs, known_labels=record["known_labels"])
    if isinstance(model, minigcn.LinkPredictor):
        return model.predict_proba(inputs, [[0, 1, 2], [3, 4, 5]])
    if isinstance(model, minigcn.EdgeClassifier):
        return model.predict_proba(inputs, data.pairs, data.pair_time)[::-1]  # the latest first
    method = next(m for m in ("predict_proba", "predict", "transform") if hasattr(model, m))
    return getattr(model, method)(inputs)


@pytest.mark.parametrize("name", EXPECTED)
def test_released_format_gives_recorded_outputs(name):
    """Never write these files again. A new format version adds files of its own."""
    model = minigcn.load(SAVED / name, model=Saved if "custom" in name else None)
    predictions = predict_saved(model, EXPECTED[name])
    assert_allclose(predictions[:4], EXPECTED[name]["answers"], rtol=1e-4, atol=1e-5)
    assert getattr(model, "classes_", np.array([])).tolist() == EXPECTED[name]["classes"]


def test_released_onnx_file_accepts_its_built_in_graph():
    model = minigcn.load(SAVED / "v1-gcn-fixed-graph.onnx")
    graph = minigcn.read_tables(SAVED / "edges.csv", SAVED / "nodes.csv", like=model).graph
    assert_allclose(model.predict_proba(graph)[:4], EXPECTED["v1-gcn.npz"]["answers"], atol=1e-5)


@pytest.mark.parametrize(
    ("directed", "weighted", "released"),
    [
        (False, False, "bb4db62f0437397a"),
        (False, True, "29304cd17a9df7b7"),
        (True, False, "8a3ce86eab2de270"),
        (True, True, "0bbbce85cbef9eb0"),
    ],
)
def test_graph_hash_matches_format_version_1(directed, weighted, released):
    k = np.arange(3000)
    edges, weights = np.sort([k**2 % 401, k**3 % 503], axis=0), k % 7 / 3 if weighted else None
    from minigcn.onnx.runtime import hash_adjacency

    assert hash_adjacency(minigcn.Graph(None, edges, weights, directed=directed)).startswith(
        released
    )


def test_file_without_newer_option_loads_unchanged(monkeypatch):
    name, spec = "v1-gcn.npz", MODEL_SPECS["gcn"]
    monkeypatch.setitem(MODEL_SPECS, "gcn", replace(spec, extra_options=("bias_after",)))
    test_released_format_gives_recorded_outputs(name)


def rewrite_file(change):
    arrays = dict(np.load(SAVED / "v1-gcn.npz", allow_pickle=False))
    header = json.loads(arrays["minigcn"].tobytes())
    change(header, arrays)
    if "minigcn" in arrays:
        arrays["minigcn"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(stream := io.BytesIO(), **arrays)
    return stream.getvalue()


def build_file_declaring_4_tib():
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": (2**40,)}
    )
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("minigcn.npy", header.getvalue())
    return stream.getvalue()


VALID_FILE = (SAVED / "v1-gcn.npz").read_bytes()
INVALID_FILES = {
    "empty": (b"", "truncated"),
    "truncated": (VALID_FILE[:-200], "truncated"),
    "a flipped byte": (
        VALID_FILE[:999] + bytes([VALID_FILE[999] ^ 1]) + VALID_FILE[1000:],
        "damaged",
    ),
    "foreign": (rewrite_file(lambda h, a: a.pop("minigcn")), "no minigcn header"),
    "newer": (rewrite_file(lambda h, a: h.update(format_version=99)), "format version 99.*Upgrade"),
    "declares 4 TiB": (build_file_declaring_4_tib(), "declares more data than it holds"),
    "declares a huge layer": (
        rewrite_file(lambda h, a: h["settings"].update(hidden_dim=10**12)),
        "expects the weights",
    ),
    "declares many layers": (
        rewrite_file(lambda h, a: h["settings"].update(num_layers=10**9)),
        "num_layers",
    ),
    "pickle": (rewrite_file(lambda h, a: a.update(x=np.array([{}]))), "pickled objects"),
    "lost weight": (rewrite_file(lambda h, a: a.pop("weights/gcn_2.bias")), "expects the weights"),
    "NaN": (rewrite_file(lambda h, a: a["weights/gcn_2.bias"].fill(np.nan)), "finite"),
    "lost scaling": (rewrite_file(lambda h, a: a.pop("scaling/shift")), "scaling"),
    "lost key": (rewrite_file(lambda h, a: h.pop("class_names")), "lacks 'class_names'"),
}


@pytest.mark.parametrize("fault", INVALID_FILES)
def test_invalid_file_error_names_path_and_cause(fault, tmp_path):
    (tmp_path / "bad.npz").write_bytes(INVALID_FILES[fault][0])
    with pytest.raises(ValueError, match=f"bad.npz.*{INVALID_FILES[fault][1]}"):
        minigcn.load(tmp_path / "bad.npz")


def test_invalid_onnx_error_names_path_and_cause(tmp_path):
    minigcn.export_onnx(minigcn.GCN(1, 1, 1), path := tmp_path / "m.onnx", (np.eye(1), np.eye(1)))
    with pytest.raises(ValueError, match=r"m.onnx.*not exported from an estimator"):
        minigcn.load(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match=r"m.onnx.*cannot open"):
        minigcn.load(path)


def test_save_is_atomic_and_keeps_permissions(tmp_path):
    (path := tmp_path / "model").write_text("earlier")
    path.chmod(0o600)
    graph = minigcn.Graph(np.eye(2))
    named = minigcn.Graph(node_ids=[Path("a"), Path("b")])
    with pytest.raises(ValueError, match="without pickle"):
        minigcn.NodeClassifier(max_epochs=1).fit(named, [0, 1]).save(path)
    assert path.read_text() == "earlier"
    minigcn.NodeClassifier(max_epochs=1, class_weight={1: 3.0}).fit(graph, [0, 1]).save(path)
    assert minigcn.load(path).class_weight == {1: 3.0}
    assert (list(tmp_path.iterdir()), path.stat().st_mode & 0o777) == ([path], 0o600)
