"""Edge columns, node types, graph-level columns and molecules."""

import csv
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigcn
from minigcn import read_tables
from minigcn.cli import main

NODES = {"id": list("abcdefgh"), "size": [3, 1, 4, 1, 5, 9, 2, 6.5], "y": list("uvuvuvuv")}
EDGES = {
    "source": list("abcdefgaa"),
    "target": list("bcdefghbc"),
    "amount": [1.5, 2, None, 4, 5, 6, 7, 8, 9],
    "Type": ["Pays", "owes", "owes", "pays", "pays", "pays", "owes", "owes", "owes"],
    "when": ["2024-01-05"] * 8 + ["2024-02-01"],
}
SMILES = [
    ring + "C" * n + end
    for ring in ("", "c1ccccc1", "C1CC1", "c1ccncc1", "C1CCOC1", "C1CCCCC1", "c1ccsc1", "C1CCC1")
    for n in (1, 2, 3)
    for end in ("O", "Cl")
]


def test_edge_columns_are_encoded_and_reported():
    data = read_tables(EDGES, NODES, label="y")
    assert {k: v for k, v in data.columns.items() if k.startswith("edge.")} == {
        "edge.amount": "number, blanks filled and flagged",
        "edge.when": "time",
        "edge.repeats": "number: how often the pair is listed",
        "edge.Type": "type, 2 of them",
    }
    assert data.graph.edge_attr[:3].tolist() == [[1.5, 0, 2], [2, 0, 1], [5.5, 1, 1]]
    assert data.graph.edge_type[[0, 3]].tolist() == ["pays", "pays"]
    plain = read_tables(EDGES, NODES, label="y", ignore=["edge.amount", "type"]).graph
    assert plain.edge_attr is None and plain.edge_type is None


def test_like_encodes_edges_as_in_training():
    data = read_tables(EDGES, NODES, label="y")
    model = minigcn.NodeClassifier(model="gine", max_epochs=2).fit(data.graph, data.y)
    new_edges = {
        "source": ["a", "z"],
        "target": ["b", "a"],
        "amount": [None, 1],
        "type": ["lends", "pays"],
    }
    new_edges = {k: v + v[:1] for k, v in new_edges.items()}
    new_data = read_tables(new_edges, NODES, like=model, drop_unknown_nodes=True)
    assert new_data.graph.edge_attr.tolist() == [[5.5, 1, 2]] * 2
    assert "edge.type: 2 values are new to the model." in new_data.notes
    assert len(model.predict(read_tables(None, NODES, like=model).graph)) == 8
    for name, message in ("amount", "no column 'amount'"), ("type", "each edge's type"):
        with pytest.raises(ValueError, match=message):
            read_tables(
                {k: v for k, v in new_edges.items() if k != name},
                NODES,
                like=model,
                drop_unknown_nodes=True,
            )


@pytest.mark.parametrize("end", ["source", "target"])
@pytest.mark.parametrize("name", ["verdict", "type"])
def test_edge_column_leaking_node_label_raises(end, name):
    leaking_values = [
        {"u": "good", "v": "bad"}[NODES["y"][NODES["id"].index(node)]] for node in EDGES[end]
    ]
    edges = {"source": EDGES["source"], "target": EDGES["target"], name: leaking_values}
    with pytest.raises(ValueError, match=f"column '{name}' is the label under another coding"):
        read_tables(edges, NODES, label="y")
    assert read_tables(edges, NODES, label="y", ignore=name).graph.edge_attr is None


def test_link_predictor_uses_only_named_edge_columns():
    def get_edge_inputs(**options):
        model = minigcn.LinkPredictor(max_epochs=1).fit(read_tables(EDGES, **options).graph)
        return model.signature_.num_edge_features, model.signature_.edge_types

    assert get_edge_inputs() == (0, ())
    assert get_edge_inputs(edge_features="amount") == (3, ())
    assert get_edge_inputs(edge_type="type") == (0, ("owes", "pays"))


def test_featureless_node_type_gets_node_vectors():
    nodes = NODES | {"kind": ["shop"] * 3 + ["person"] * 5, "size": [None] * 3 + NODES["size"][3:]}
    data = read_tables(EDGES, nodes, label="y", node_type="kind")
    model = minigcn.NodeClassifier(max_epochs=2).fit(data.graph, data.y)
    assert model.signature_.node_ids == ("a", "b", "c")
    assert_allclose(
        model.predict_proba(read_tables(EDGES, nodes, like=model).graph),
        model.predict_proba(data.graph),
    )


def write_csv(path, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows(rows)
    return str(path)


def test_equivalent_smiles_give_equal_predictions():
    acid, other, salt = minigcn.from_smiles(["CC(=O)O", "OC(C)=O", "[Na+]"])
    assert acid.node_ids == ("C0", "C1", "O2", "O3")
    assert acid.edge_index.tolist() == [[0, 1, 1], [1, 2, 3]]
    assert acid.edge_attr[:, :2].tolist() == [[1, 0], [0, 1], [1, 0]]
    assert acid.x[0, acid.feature_names.index("molecular_weight")] == pytest.approx(60.05, abs=0.01)
    graphs = minigcn.from_smiles(SMILES)
    model = minigcn.GraphRegressor(max_epochs=3).fit(graphs, [len(s) for s in SMILES])
    first, second, _ = model.predict([acid, other, salt])
    assert first == pytest.approx(second, rel=1e-4)


def test_default_split_keeps_scaffolds_disjoint():
    table = {"smiles": SMILES * 2, "y": np.arange(2 * len(SMILES)) / 7}
    data = read_tables(graphs=table, smiles="smiles", label="y", numeric_label=True)
    parts = [set(data.groups[m]) for m in (data.train_mask, data.val_mask, data.test_mask)]
    assert sum(map(len, parts)) == len(set.union(*parts)) == 8
    random_data = read_tables(
        graphs=table, smiles="smiles", label="y", numeric_label=True, split="random"
    )
    assert set(data.groups[random_data.test_mask]) & set(data.groups[random_data.train_mask])


def test_molecule_commands(tmp_path, capsys):
    rows = [[s, "Cl" in s, len(s) ** 1.5, len(s) % 3] for s in SMILES]
    good = write_csv(tmp_path / "good.csv", [["SMILES", "y", "mass", "assay"], *rows])
    bad = write_csv(
        tmp_path / "bad.csv",
        [
            ["SMILES", "y", "mass", "assay"],
            *rows[:3],
            ["C1CC", 1, 1, 1],
            ["C C", 1, 1, 1],
            *rows[3:],
        ],
    )
    model, out = str(tmp_path / "m.npz"), str(tmp_path / "out.csv")
    fit = ["fit", "--smiles", "smiles", "--label", "y", "--max-epochs", "5", "-o", model, "--json"]
    assert main([*fit, "--graphs", bad]) == 1
    assert "bad.csv, line 5, column 'SMILES': 'C1CC' is not a SMILES" in capsys.readouterr().err
    assert main([*fit, "--graphs", bad, "--skip-bad-smiles", "--graph-features", "mass"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["columns"]["mass"] == "number, of the graph"
    assert any(note.endswith(": assay.") for note in report["notes"])

    pytest.importorskip("onnxruntime")
    assert main(["export", model, "-o", str(tmp_path / "m.onnx")]) == 0
    outputs = []
    for file in model, str(tmp_path / "m.onnx"):
        assert main(["predict", file, "--graphs", good, "-o", out]) == 0
        with open(out) as table:
            outputs.append(list(csv.DictReader(table)))
    assert [row["id"] for row in outputs[0]] == SMILES
    assert_allclose(*([float(row["probability"]) for row in a] for a in outputs), atol=1e-4)
    assert main(["evaluate", model, "--graphs", good]) == 0
    assert main(["explain", model, "--graphs", good, "--graph", "CCCl"]) == 0
    assert "Cl2" in capsys.readouterr().out
    assert (
        main(
            [
                "predict",
                model,
                "--graphs",
                write_csv(tmp_path / "n.csv", [["smiles"], ["CO"]]),
                "-o",
                out,
            ]
        )
        == 1
    )
    assert "'mass' must be a column of the graphs table" in capsys.readouterr().err


def test_atom_score_equals_ablation_effect():
    model = minigcn.GraphRegressor(max_epochs=5, random_state=0)
    model.fit(minigcn.from_smiles(SMILES), [len(s) / 3 for s in SMILES])
    (graph,) = minigcn.from_smiles("CCO")
    explanation = model.explain(graph)
    ablated = graph.replace(**graph.take_nodes([0, 1]) | graph.take_edges([0]))
    assert dict(explanation.nodes)["O2"] == pytest.approx(
        -np.diff(model.predict([graph, ablated]))[0], abs=1e-3
    )
    assert {"element", "edge.order"} <= dict(explanation.features).keys()


@pytest.mark.parametrize("text", ["CCO\nCCN\nCCC\n", "CCO first\nCCN second\nCCC third\n"])
def test_headerless_smiles_file_keeps_first_row(text, tmp_path):
    (tmp_path / "list.smi").write_text(text)
    data = minigcn.read_tables(graphs=tmp_path / "list.smi", smiles="1")
    assert data.ids == ["CCO", "CCN", "CCC"]


def test_acyclic_molecules_get_test_rows():
    table = {"smiles": ["C" * size for size in range(1, 41)], "y": [0, 1] * 20}
    data = minigcn.read_tables(graphs=table, smiles="smiles", label="y")
    assert (data.val_mask.sum(), data.test_mask.sum()) == (6, 6)


@pytest.mark.parametrize("leaking_table", ["nodes", "edges"])
def test_type_column_leaking_label_raises(leaking_table):
    y, ends = np.arange(60) % 3, np.random.default_rng(0).integers(60, size=(2, 200))
    nodes = {
        "id": np.arange(60),
        "y": y,
        "type": np.array([*"pqr"])[y * (leaking_table == "nodes")],
    }
    edge_types = np.array([*"uvw"])[y[ends[0]] if leaking_table == "edges" else np.arange(200) % 3]
    edges = {"source": ends[0], "target": ends[1], "type": edge_types}
    with pytest.raises(ValueError, match=f"{leaking_table}.*'type' is the label"):
        minigcn.read_tables(edges, nodes, label="y", edge_type="type")


def test_zero_weight_edge_is_not_counted_as_repeat(tmp_path):
    edges = {"source": [0, 0, 1, 1], "target": [1, 1, 2, 2], "weight": [1, 0, 1, 1]}
    graph = minigcn.read_tables(edges | {"amount": [1.5, 2, 4, 9]}).graph
    assert graph.edge_attr[:, -1].tolist() == [1, 1, 2, 2]
    model = minigcn.NodeClassifier(model="gine", max_epochs=5).fit(graph, [0, 1, 0])
    model.to_onnx(tmp_path / "m.onnx", features="columns")
    exported = minigcn.load(tmp_path / "m.onnx")
    assert np.allclose(exported.predict_proba(graph), model.predict_proba(graph), atol=1e-5)


def test_portable_export_error_names_float64_column(tmp_path):
    nodes = {"id": np.arange(30), "latitude": 40.75 + np.arange(30) ** 1.5 / 1e5}
    graph = minigcn.read_tables({"source": [0], "target": [1]}, nodes).graph
    model = minigcn.NodeClassifier(model="gcn", max_epochs=1).fit(graph, np.arange(30) % 2)
    with pytest.raises(ValueError, match=r"'latitude'.*no float64"):
        model.to_onnx(tmp_path / "m.onnx", features="columns", portable=True)
