"""Molecules from SMILES, through RDKit: atoms are nodes, and bonds are edges."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from minigcn.columns.column import Array, Column
from minigcn.columns.molecules import Featurizer, parse_smiles, read_smiles
from minigcn.columns.schema import ColumnSpec, TableSchema
from minigcn.extras import import_optional
from minigcn.graph import Graph
from minigcn.graph.collection import unbatch
from minigcn.progress import track_progress
from minigcn.tables.features import Features
from minigcn.tables.frames import FrameTable


@dataclass
class Molecules:
    """The molecules at `rows` of a table, as one disjoint union. `batch` has each atom's one."""

    molecules: list[Any]
    rows: Array
    batch: Array
    edge_index: Array
    featurizer: Featurizer
    direct_descriptors: Features
    descriptors: Features
    atom_features: Features
    bond_features: Features

    def compute_scaffolds(self) -> list[str]:
        """Return each one's rings and linkers (Bemis and Murcko 1996), or "" if it is acyclic."""
        return list(map(_compute_scaffold, track_progress(self.molecules, "finding scaffolds")))

    def build_schema(
        self, specs: list[ColumnSpec], graph_features: Features, attributes: dict[str, Any]
    ) -> TableSchema:
        """`specs` has the table's columns other than `graph_features`."""
        features = self._join_graph_features(graph_features) + self.atom_features
        specs = specs + features.specs + self.bond_features.specs
        return TableSchema(specs, attributes | {"featurizer": self.featurizer.to_json()})

    def get_atom_names(self, index: int) -> list[str]:
        """Return names such as "C0" and "O1", numbered in the order of the SMILES."""
        return [f"{atom.GetSymbol()}{atom.GetIdx()}" for atom in self.molecules[index].GetAtoms()]

    def build_union(self, graph_features: Features) -> Graph:
        features = self._join_graph_features(graph_features).take(self.batch) + self.atom_features
        return Graph(
            features.to_matrix() if graph_features.blocks else features.to_dense(),
            self.edge_index,
            feature_names=features.get_feature_names(),
            edge_attr=self.bond_features.to_matrix(),
        )

    def split_union(self, union: Graph) -> list[Graph]:
        return unbatch(union, self.batch, self.get_atom_names)

    def _join_graph_features(self, graph_features: Features) -> Features:
        """With the Morgan bits last, the network's columns are one range of `x`."""
        return self.direct_descriptors + graph_features + self.descriptors


def from_smiles(smiles: Iterable[str]) -> list[Graph]:
    """A graph for each molecule, as `read_tables` makes it. It needs the extra `chem`."""
    table = FrameTable({"smiles": [smiles] if isinstance(smiles, str) else list(smiles)}, "smiles")
    molecules = read_molecules(table.get_column(0), False, TableSchema())
    schema = molecules.build_schema([ColumnSpec("smiles", "smiles")], Features(), {})
    return molecules.split_union(
        molecules.build_union(Features()).replace(encoding=schema.to_json())
    )


def read_molecules(column: Column, skip_invalid: bool, fitted: TableSchema) -> Molecules:
    """They get the features that the schema `fitted` has, or all if it has none."""
    featurizer = Featurizer.from_schema(fitted)
    molecules, rows = read_smiles(column, skip_invalid)
    batch, edge_index, columns = featurizer.compute_columns(molecules)
    groups = {name: Features() for name in ("direct", "graph", "node", "edge")}
    for index, (spec, values) in enumerate(columns):
        group = groups["direct" if index < len(featurizer.direct_descriptors) else spec.table]
        group.add(spec.table, spec.encoder, spec.encoder.transform(values))
    return Molecules(molecules, rows, batch, edge_index, featurizer, *groups.values())


def contains_molecule(row: Iterable[str]) -> bool:
    return any(parse_smiles(row))


def _compute_scaffold(molecule: Any) -> str:
    """Return the SMILES that RDKit's MurckoScaffoldSmiles does, which takes cubic time."""
    chem = import_optional("rdkit.Chem")
    if not molecule.GetRingInfo().NumRings():
        return ""
    scaffold = chem.RWMol(molecule)
    atoms = list(map(scaffold.GetAtomWithIdx, range(scaffold.GetNumAtoms())))
    degrees = [atom.GetDegree() for atom in atoms]
    outer_bonds: dict[int, Any] = {}  # for each atom of a side chain, its bond towards the rings
    removed = [index for index, degree in enumerate(degrees) if degree < 2]
    for index in removed:  # removing a leaf can make its neighbour a leaf
        outer_bonds[index] = None
        for bond in atoms[index].GetBonds():
            if (other := bond.GetOtherAtomIdx(index)) not in outer_bonds:
                outer_bonds[index], degrees[other] = bond, degrees[other] - 1
                removed += [other] * (degrees[other] == 1)
    scaffold.BeginBatchEdit()
    for index, bond in outer_bonds.items():
        if bond is not None and (other := bond.GetOtherAtomIdx(index)) not in outer_bonds:
            if bond.GetBondType() == chem.BondType.DOUBLE:  # such as the O of a ring's C=O
                _reset_hydrogens(atoms[index])
                continue
            _reset_hydrogens(atoms[other])
        scaffold.RemoveAtom(index)
    scaffold.CommitBatchEdit()
    scaffold.ClearComputedProps()
    scaffold.UpdatePropertyCache(strict=False)
    return str(chem.MolToSmiles(scaffold, isomericSmiles=False))


def _reset_hydrogens(atom: Any) -> None:
    """Replace the side chains of `atom` with hydrogens."""
    if atom.GetIsAromatic() and (atom.GetAtomicNum() != 6 or atom.GetFormalCharge() == 1):
        atom.SetNumExplicitHs(1)
    else:
        atom.SetNoImplicit(False)
        atom.SetNumExplicitHs(0)
