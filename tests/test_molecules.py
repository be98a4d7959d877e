"""Stereochemistry, scaffolds, duplicate molecules, SDF files and models of earlier versions."""

import numpy as np
import pytest

import minigcn
from minigcn import from_smiles, read_tables
from minigcn.cli import main
from minigcn.columns.molecules import ATOM_PROPERTIES
from minigcn.graph.collection import join
from minigcn.graph.identity import hash_graphs
from minigcn.tables import molecules

Chem = pytest.importorskip("rdkit.Chem")

RINGS = [f"C1{'C' * size}{atom}1" for size in range(1, 5) for atom in "CNOS"]
CYCLIC = [chain + ring for ring in RINGS for chain in ("C", "OC", "NC")]


def list_parts(data, values):
    masks = data.train_mask, data.val_mask, data.test_mask
    return [set(np.array(values)[mask].tolist()) for mask in masks]


@pytest.mark.parametrize(
    "isomers",
    [
        ["C[C@H](N)C(=O)O", "C[C@@H](N)C(=O)O", "CC(N)C(=O)O"],
        ["C/C=C/CO", "C/C=C\\CO", "CC=CCO"],
        ["C[C@H]1CC[C@H](O)CC1", "C[C@H]1CC[C@@H](O)CC1"],
        ["C[S@](=O)CC", "C[S@@](=O)CC"],
    ],
)
def test_stereoisomers_differ_in_any_atom_order(isomers):
    hashes = []
    for smiles in isomers:
        spellings = Chem.MolToRandomSmilesVect(Chem.MolFromSmiles(smiles), 8, randomSeed=1)
        graphs = [graph.replace(edge_attr=None) for graph in from_smiles(spellings)]
        hashes.append(set(hash_graphs(*join(graphs)).tolist()))
    assert all(len(isomer_hashes) == 1 for isomer_hashes in hashes)
    assert len(set.union(*hashes)) == len(isomers)


def test_scaffolds_match_rdkit():
    from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

    for smiles in (
        *("CCO", "Cn1cccc1CC(=O)c1ccccc1", "CC(C)=C1CC[C@H](N)C1=O", "[Na+].[O-]c1ccccc1"),
        *("C[n+]1ccccc1CCC1CC1", "CS(=O)(=O)N1CC1.CC", "O=S(=O)(C1CC1)C1CC1"),
    ):
        assert molecules._compute_scaffold(Chem.MolFromSmiles(smiles)) == MurckoScaffoldSmiles(
            smiles
        )


@pytest.mark.parametrize("options", [{}, {"split": "random"}, {"graph_features": "heat"}])
def test_spellings_of_a_molecule_share_a_part(options):
    smiles = [
        pattern.format("C" * size) for pattern in ("{}O", "O{}", "[H]O{}") for size in range(1, 21)
    ]
    heat, y = np.random.default_rng(0).normal(size=(2, 60))
    table = {"smiles": smiles, "heat": heat, "y": y}
    data = read_tables(graphs=table, smiles="smiles", label="y", numeric_label=True, **options)
    assert list(map(len, list_parts(data, np.arange(60) % 20))) == [14, 3, 3]


@pytest.mark.parametrize(("active_ring", "is_by_scaffold"), [("S1", True), ("C1CS1", False)])
@pytest.mark.parametrize("seed", range(3))
def test_default_split_has_both_classes_in_each_part(active_ring, is_by_scaffold, seed):
    table = {"smiles": CYCLIC, "y": [active_ring in smiles for smiles in CYCLIC]}
    data = read_tables(graphs=table, smiles="smiles", label="y", random_state=seed)
    assert list_parts(data, data.y) == [{False, True}] * 3
    scaffold_count = sum(map(len, list_parts(data, np.arange(len(CYCLIC)) // 3)))
    assert (scaffold_count == len(RINGS)) == is_by_scaffold
    assert any("split is by scaffold" in note for note in data.notes) == is_by_scaffold


@pytest.mark.parametrize("suffix", ["npz", "onnx"])
def test_model_takes_the_atom_properties_it_was_trained_on(suffix, tmp_path, monkeypatch):
    smiles = [*CYCLIC[:8], "C[C@H](N)O", "C/C=C/C"]
    with monkeypatch.context() as patch:
        patch.delitem(ATOM_PROPERTIES, "configuration")
        narrow_graphs = from_smiles(smiles)
    model = minigcn.GraphRegressor(max_epochs=1).fit(narrow_graphs, np.arange(10) / 3)
    expected, path = model.predict(narrow_graphs), tmp_path / f"m.{suffix}"
    (model.save if suffix == "npz" else model.to_onnx)(path)
    graphs = from_smiles(smiles)
    assert graphs[0].x.shape[1] > narrow_graphs[0].x.shape[1]
    assert model.explain(graphs[8]).features == model.explain(narrow_graphs[8]).features
    model = minigcn.load(path)
    for inputs in graphs, read_tables(graphs={"smiles": smiles}, like=model).graphs:
        assert model.predict(inputs) == pytest.approx(expected, abs=1e-4)


def test_sdf_is_read_as_its_table(tmp_path, capsys):
    smiles, path, model = (
        [*CYCLIC[:10], "C[C@H](N)O", "C/C=C\\C"],
        tmp_path / "a.sdf",
        tmp_path / "m.npz",
    )
    with Chem.SDWriter(str(path)) as writer:
        for index, text in enumerate(smiles):
            molecule = Chem.AddHs(Chem.MolFromSmiles(text))
            molecule.SetProp("_Name", f"m{index}")
            molecule.SetIntProp("active", index % 2)
            writer.write(molecule)
    data = read_tables(graphs=path, label="active")
    assert data.ids == [f"m{index}" for index in range(12)]
    assert data.y.tolist() == ["0", "1"] * 6
    assert (hash_graphs(*join(data.graphs)) == hash_graphs(*join(from_smiles(smiles)))).all()
    fit = ["fit", "--graphs", str(path), "--label", "active", "--max-epochs", "1"]
    assert main([*fit, "-o", str(model)]) == 0
    assert main(["evaluate", str(model), "--graphs", str(path)]) == 0
    path.write_text(path.read_text().replace(" C ", " ? ", 1))
    with pytest.raises(ValueError, match=r"record 1\b.*skip_bad_smiles"):
        read_tables(graphs=path)
    assert len(read_tables(graphs=path, skip_bad_smiles=True).graphs) == 11
