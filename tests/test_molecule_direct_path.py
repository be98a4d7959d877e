"""The direct path of a model of molecules, its featurizer's record, and SMILES in the runtime."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigcn
from minigcn import GraphClassifier, GraphRegressor, from_smiles, read_tables
from minigcn.columns import molecules

Descriptors = pytest.importorskip("rdkit.Chem.Descriptors")

GROUPS = "O", "N", "Cl", "C(=O)O", "C#N", "c1ccccc1"
SMILES = ["C" * size + group for size in range(1, 9) for group in GROUPS]
Y = np.array([Descriptors.MolLogP(molecule) for molecule in molecules.parse_smiles(SMILES)])
UNUSUAL = ["[Na+].[Cl-]", "N[Pt](N)(Cl)Cl", "[H][H]", "[U]", "*C", "C", "C1CC1" * 170]


@pytest.fixture(scope="module")
def graphs():
    return from_smiles(SMILES)


@pytest.fixture(scope="module")
def model(graphs):
    return GraphRegressor(max_epochs=1, random_state=0).fit(graphs, Y)


def export_session(model, path):
    model.to_onnx(path, features="columns")
    from minigcn.runtime import open_model

    return open_model(path)


def predict_smiles(session, rows):
    from minigcn.runtime import predict_rows

    return predict_rows(session, graphs=rows)


def test_columns_equal_rdkit_values():
    from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator

    smiles = "C[C@H](N)C(=O)Oc1ccccc1.[Cl-]"
    (graph,), (molecule,) = from_smiles(smiles), molecules.parse_smiles([smiles])
    names = graph.encoding["featurizer"]["descriptors"]
    expected = [getattr(Descriptors, name)(molecule) for name in names]
    assert_allclose(graph.x[0, : len(names)], expected, rtol=1e-6, atol=1e-6)
    generator = GetMorganGenerator(
        radius=2, fpSize=1024, includeChirality=True, includeRedundantEnvironments=True
    )
    counts = minigcn.ops.count_indices(graph.x[:, -3:], np.zeros(graph.num_nodes, int), 1024)
    assert_array_equal(counts.data[0], generator.GetCountFingerprintAsNumPy(molecule))


def test_only_the_default_model_has_a_direct_path(graphs, model):
    named = GraphRegressor(model="gine", max_epochs=1, random_state=0).fit(graphs, Y)
    assert "direct_path_weight" not in named.settings_
    assert model.settings_["direct_path_weight"] >= 0.75
    assert model.score(graphs, Y) > 0.8 > named.score(graphs, Y)


def test_direct_path_is_dropped_if_only_the_network_can_learn_the_label(graphs):
    y = np.arange(len(graphs)) // len(GROUPS) % 2 + np.arange(len(graphs)) % 2 == 1
    marked = [
        g.replace(edge_attr=g.edge_attr * (2 * label - 1))
        for g, label in zip(graphs, y, strict=True)
    ]
    model = GraphClassifier(max_epochs=40, lr=0.01, random_state=0).fit(
        marked, y, np.arange(32), np.arange(32, 48)
    )
    assert model.settings_["direct_path_weight"] == 0
    assert model.fitted_.direct_path is None


@pytest.mark.parametrize(
    "options", [None, {}, {"features": "sparse"}, {"features": "columns"}, {"portable": True}]
)
@pytest.mark.filterwarnings("ignore:Outliers in the features")
def test_files_predict_unusual_molecules(model, options, tmp_path):
    inputs = from_smiles(SMILES[:4] + UNUSUAL)
    path = tmp_path / ("m.npz" if options is None else "m.onnx")
    model.save(path) if options is None else model.to_onnx(path, **options)
    assert_allclose(minigcn.load(path).predict(inputs), model.predict(inputs), atol=1e-3)


@pytest.mark.parametrize("kind", ["classes", "labels", "numbers"])
def test_every_target_trains_on_unusual_molecules(graphs, kind):
    values = np.r_[Y, np.zeros(len(UNUSUAL) - 1)]
    y = {
        "classes": np.digitize(values, [1, 2]),
        "labels": np.c_[values > 1, np.where(np.arange(len(values)) % 3, values > 2, np.nan)],
        "numbers": np.c_[values, np.where(np.arange(len(values)) % 3, -values, np.nan)],
    }[kind]
    estimator = GraphRegressor if kind == "numbers" else GraphClassifier
    inputs = graphs + from_smiles(UNUSUAL[:-1])
    assert (
        estimator(max_epochs=10, validation_share=0, random_state=0).fit(inputs, y).score(inputs, y)
        > 0.8
    )


def test_runtime_takes_smiles_and_columns_of_the_graphs(tmp_path):
    heat = np.random.default_rng(0).normal(size=len(SMILES))
    table = {"id": [f"m{row}" for row in range(len(Y))], "smiles": SMILES, "heat": heat}
    options = {"smiles": "smiles", "label": "y", "numeric_label": True, "graph_features": "heat"}
    data = read_tables(graphs=table | {"y": Y + 3 * heat}, **options)
    model = GraphRegressor(max_epochs=1, random_state=0).fit(data.graphs, data.y)
    assert model.score(data.graphs, data.y) > 0.8
    session = export_session(model, tmp_path / "m.onnx")
    rows = [{name: cells[row] for name, cells in table.items()} for row in range(5)]
    predictions = predict_smiles(session, rows)
    assert [row["id"] for row in predictions] == table["id"][:5]
    expected = model.predict(data.graphs[:5])
    assert_allclose([row["prediction"] for row in predictions], expected, atol=1e-3)
    assert predict_smiles(session, [{"smiles": "[Na+]", "heat": 0}])[0]["id"] == "[Na+]"
    for row, message in (
        ({"smiles": "C((", "heat": 0}, r"graphs\[0\], column 'smiles'.* Correct it\.$"),
        ({"smiles": ["C"], "heat": 0}, "not a list"),
        ({"smiles": "C"}, "column 'heat'"),
    ):
        with pytest.raises(ValueError, match=message):
            predict_smiles(session, [row])


def test_runtime_takes_smiles_for_an_earlier_format(tmp_path):
    directory = Path(__file__).parent / "saved_models"
    records = json.loads((directory / "expected.json").read_text("utf-8"))
    for name in [name for name in records if "smiles" in records[name] and name.endswith("npz")]:
        model, smiles = minigcn.load(directory / name), records[name]["smiles"]
        session = export_session(model, tmp_path / "m.onnx")
        rows = predict_smiles(session, [{"smiles": text} for text in smiles])
        assert_allclose([r["prediction"] for r in rows][:4], records[name]["answers"], atol=1e-4)


@pytest.fixture
def change_rdkit(monkeypatch):
    def apply_change(change):
        if change == "value":
            monkeypatch.setattr(Descriptors, "NOCount", lambda molecule: 1)
        else:
            remaining = [entry for entry in Descriptors.descList if entry[0] != "NOCount"]
            monkeypatch.setattr(Descriptors, "descList", remaining)
        molecules._compute_checksums.cache_clear()

    yield apply_change
    molecules._compute_checksums.cache_clear()


@pytest.mark.parametrize("change", ["value", "removal"])
def test_changed_rdkit_is_refused(model, change_rdkit, change, tmp_path):
    session = export_session(model, tmp_path / "m.onnx")
    change_rdkit(change)
    for predict in (
        lambda: model.predict(from_smiles("CCO")),
        lambda: read_tables(graphs={"smiles": ["CCO"]}, like=model),
        lambda: predict_smiles(session, [{"smiles": "CCO"}]),
    ):
        with pytest.raises(ValueError, match=r'features rdkit\.NOCount\..*pip install "rdkit==20'):
            predict()


def test_model_ignores_a_descriptor_of_a_later_rdkit(graphs, model, monkeypatch):
    monkeypatch.setattr(Descriptors, "Later", lambda molecule: 7, raising=False)
    monkeypatch.setattr(Descriptors, "descList", [("Later", None), *Descriptors.descList])
    wider = from_smiles(SMILES[:3])
    assert wider[0].x.shape[1] == graphs[0].x.shape[1] + 1
    assert_array_equal(model.predict(wider), model.predict(graphs[:3]))


def test_warm_start_keeps_absent_molecules_and_stores_each_once(graphs):
    model = GraphRegressor(max_epochs=10, validation_share=0, random_state=0, warm_start=True)
    model.fit(graphs[::2], Y[::2])
    for _ in range(2):
        model.fit(graphs[1::2], Y[1::2])
        assert len(model.fitted_.direct_path.weight.data) == len(graphs)
    assert model.score(graphs[::2], Y[::2]) > 0.7


def test_explanation_scores_the_direct_inputs(graphs, model):
    assert {"rdkit.descriptors", "rdkit.morgan"} <= dict(model.explain(graphs[-1]).features).keys()
