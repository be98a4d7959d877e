"""The columns that RDKit computes for a molecule, its atoms and its bonds."""

import math
import re
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from minigcn.columns.column import Array, Column
from minigcn.columns.encoders import (
    BooleanEncoder,
    CategoryEncoder,
    ColumnEncoder,
    NumberEncoder,
    VectorEncoder,
)
from minigcn.columns.schema import (
    DESCRIPTORS,
    MORGAN_BIT_COUNT,
    MORGAN_COLUMN,
    MORGAN_RADIUS,
    ColumnSpec,
    TableName,
    TableSchema,
)
from minigcn.errors import Option
from minigcn.extras import import_optional
from minigcn.progress import track_progress

MAX_SMILES_LENGTH = 10_000  # characters
MAX_CIP_ITERATIONS = 1_250_000  # about a second, which only highly symmetric cages need
MAX_ESTATE_ATOM_COUNT = 500  # the EState descriptors take cubic time, and are 0 above this
MAX_DESCRIPTOR_MAGNITUDE = 1e12
DIRECT_PREFIX = "rdkit."  # of the columns that only the direct path takes
CHECKSUM_TOLERANCE = 1e-6  # relative; platforms differ in their rounding

_ELEMENTS = "h b c n o f na mg al si p s cl k ca fe cu zn as se br sn i pt hg"
_CIP_KEY = "_CIPCode"
_CONFIGURATION_OF_LABEL = {"R": "r", "S": "s", "r": "pseudo_r", "s": "pseudo_s", "E": "e", "Z": "z"}
Property = tuple[Callable[[Any], Any], list[str] | None]  # a getter, and any categories


def _list_integers(first: int, last: int) -> list[str]:
    return [str(number) for number in range(first, last + 1)]


def _get_configuration(atom: Any) -> str:
    """The atom's CIP label, or that of its double bond, which every network then sees."""
    return _CONFIGURATION_OF_LABEL.get(atom.GetProp(_CIP_KEY), "") if atom.HasProp(_CIP_KEY) else ""


# A saved model depends on these two tables. To change one, append an entry under a new name.
ATOM_PROPERTIES: dict[str, Property] = {
    "element": (lambda atom: atom.GetSymbol(), _ELEMENTS.split()),
    "bonds": (lambda atom: atom.GetDegree(), _list_integers(0, 6)),
    "charge": (lambda atom: atom.GetFormalCharge(), _list_integers(-2, 2)),
    "hydrogens": (lambda atom: atom.GetTotalNumHs(), _list_integers(0, 4)),
    "hybridization": (lambda atom: atom.GetHybridization(), ["s", "sp", "sp2", "sp3", "sp3d"]),
    "chiral": (lambda atom: int(atom.GetChiralTag()) > 0, None),
    "aromatic": (lambda atom: atom.GetIsAromatic(), None),
    "in_ring": (lambda atom: atom.IsInRing(), None),
    "configuration": (_get_configuration, list(_CONFIGURATION_OF_LABEL.values())),
}
BOND_PROPERTIES: dict[str, Property] = {
    "order": (lambda bond: bond.GetBondType(), ["single", "double", "triple", "aromatic"]),
    "stereo": (lambda bond: bond.GetStereo(), ["stereoz", "stereoe"]),
    "conjugated": (lambda bond: bond.GetIsConjugated(), None),
    "in_ring": (lambda bond: bond.IsInRing(), None),
}
# These take over half the time of all descriptors, and add little to validation scores.
_SLOW_DESCRIPTORS = re.compile(
    r"qed|SPS|Phi|BalabanJ|BertzCT|(Avg)?Ipc|Kappa[23]|Chi[234].|(BCUT2D|FpDensity).*"
)
# A model records a checksum of each column on these, so it depends on them too.
_PROBE_SMILES = (
    "CC1(C)S[C@@H]2[C@H](NC(=O)[C@H](N)c3ccc(O)cc3)C(=O)N2[C@H]1C(=O)O",
    "CN1C(=O)CN=C(c2ccccc2F)c2cc([N+](=O)[O-])ccc21.Cl",
    "CCOC(=O)/C=C/C=C\\C(CCCCC#N)C1CO1.[Na+].[O-]P(=O)(O)OCC[N+](C)(C)C",
    "Cc1nc(NS(=O)(=O)c2ccc(N)cc2)sc1-c1cncn1CC(O)CN1CCOCC1",
    "O=Cc1ccc(o1)C(=O)C1CCN(CC1)C(=O)Oc1ccncc1-c1nn[nH]n1",
    "CCC1(CC#C)C(=O)NC(=O)N(CN2CCN(CCS)CC2)C1=O.NC(=N)NN=Cc1cccs1",
    "COc1cc(CBr)c(N=Nc2ocnc2C(=O)O)c(S(N)(=O)=O)c1C1CC2(CCC(=O)O2)C2CC1C2",
    "NC(=O)C(=NO)CC(=S)N(O)CS(=O)(=O)CC(N=C=O)(N=C=S)C(SC#N)(N=O)CN=[N+]=[N-]",
    "CCOC(=O)NCC(=N)NCNNC1=CNC=CC1.O=C1CCCO1.COc1ccccc1",
    "N[Pt](N)(Cl)Cl.[CH3].[2H]O",
)


class MoleculeColumns(NamedTuple):
    """Molecules as one disjoint union. `batch` has the index of each atom's molecule."""

    batch: Array
    edge_index: Array
    columns: list[tuple[ColumnSpec, Array]]  # with the values that an exported file takes


@dataclass(frozen=True)
class Featurizer:
    """Which columns to compute, besides `DESCRIPTORS` and `BOND_PROPERTIES`.

    `direct_descriptors`, by RDKit's names, and the Morgan bits are the inputs of the direct path.
    """

    atom_properties: tuple[str, ...]
    direct_descriptors: tuple[str, ...]

    @classmethod
    def from_schema(cls, fitted: TableSchema) -> Featurizer:
        """The featurizer of a model, which RDKit must reproduce. An empty schema gets all."""
        names = [spec.name for spec in fitted.get_features("node")]
        installed = dict(import_optional("rdkit.Chem.Descriptors").descList)
        if not (properties := tuple(name for name in names if name in ATOM_PROPERTIES)):
            is_slow = _SLOW_DESCRIPTORS.fullmatch
            return cls(tuple(ATOM_PROPERTIES), tuple(n for n in installed if not is_slow(n)))
        expected = fitted.featurizer or {"descriptors": ()}
        featurizer = cls(properties, tuple(n for n in expected["descriptors"] if n in installed))
        if fitted.featurizer:
            check_featurizer(expected, featurizer.to_json())
        return featurizer

    def to_json(self) -> dict[str, Any]:
        return {
            "rdkit": import_optional("rdkit").__version__,
            "descriptors": list(self.direct_descriptors),
            "checksums": _compute_checksums(self),
        }

    def compute_columns(self, molecules: list[Any]) -> MoleculeColumns:
        sizes = np.array([molecule.GetNumAtoms() for molecule in molecules])
        atoms = [m.GetAtomWithIdx(i) for m in molecules for i in range(m.GetNumAtoms())]
        bonds = [m.GetBondWithIdx(i) for m in molecules for i in range(m.GetNumBonds())]
        ends = np.array([(b.GetBeginAtomIdx(), b.GetEndAtomIdx()) for b in bonds], np.int64)
        offsets = np.repeat(np.cumsum(sizes) - sizes, [m.GetNumBonds() for m in molecules])

        values = _compute_descriptors(molecules, [*DESCRIPTORS.values(), *self.direct_descriptors])
        # Rounding removes the dependence of a sum on the order of the atoms.
        numbers = {DIRECT_PREFIX + name: values[name].round(6) for name in self.direct_descriptors}
        numbers |= {name: values[descriptor] for name, descriptor in DESCRIPTORS.items()}
        columns = [
            (ColumnSpec(name, "feature", "graph", NumberEncoder(name)), column)
            for name, column in numbers.items()
        ]
        columns += _read_properties(bonds, BOND_PROPERTIES, "edge")
        _assign_cip_labels(molecules)  # after reading the bonds, since it rewrites their stereo
        properties = {name: ATOM_PROPERTIES[name] for name in self.atom_properties}
        columns += _read_properties(atoms, properties, "node")
        if self.direct_descriptors:
            encoder = VectorEncoder(MORGAN_COLUMN, [-1.0] * (MORGAN_RADIUS + 1))
            spec = ColumnSpec(MORGAN_COLUMN, "feature", "node", encoder)
            columns.append((spec, _compute_morgan_bits(molecules)))
        batch = np.repeat(np.arange(len(molecules)), sizes)
        return MoleculeColumns(batch, ends.reshape(-1, 2).T + offsets, columns)


def check_featurizer(expected: Mapping[str, Any], actual: Mapping[str, Any]) -> None:
    """Compare the `Featurizer.to_json` of a model with that of the molecules to predict."""
    checksums = actual["checksums"]
    changed = [
        name
        for name, value in expected["checksums"].items()
        if not math.isclose(value, checksums.get(name, math.nan), rel_tol=CHECKSUM_TOLERANCE)
    ]
    if changed:
        others = f" and {len(changed) - 3} more" if len(changed) > 3 else ""
        raise ValueError(
            f"The model was trained with RDKit {expected['rdkit']}, and RDKit {actual['rdkit']} "
            f"does not reproduce its features {', '.join(changed[:3])}{others}. Read the molecules "
            f'after pip install "rdkit=={expected["rdkit"]}", or fit a new model.'
        )


def read_smiles(column: Column, skip_invalid: bool | None) -> tuple[list[Any], Array]:
    """Return RDKit's molecules, and their rows. `skip_invalid` is None if it is not an option."""
    if not len(column):
        raise ValueError(f"{column.source.name} has no rows. It needs at least one.")
    parsed = parse_smiles(track_progress(column.strings, "reading molecules"))
    rows = np.flatnonzero([molecule is not None for molecule in parsed])
    if len(rows) == 0 or (len(rows) < len(parsed) and not skip_invalid):
        row, option = parsed.index(None), Option("skip_bad_smiles", True)
        advice = t"." if skip_invalid is None else t", or pass {option}."
        raise column.make_error(
            row,
            t"{column.strings[row][:60]!r} is not a SMILES that RDKit can read "
            t"({len(parsed) - len(rows):,} such rows). Correct it" + advice,
        )
    return [molecule for molecule in parsed if molecule is not None], rows


def parse_smiles(cells: Iterable[str]) -> list[Any]:
    """Return RDKit's molecule for each cell, or None."""
    with import_optional("rdkit.rdBase").BlockLogs():
        parse = import_optional("rdkit.Chem").MolFromSmiles
        return [parse(cell) if _may_be_smiles(cell) else None for cell in cells]


def _may_be_smiles(cell: str) -> bool:
    """RDKit parses the text after a space as a name, so "C C" would be methane."""
    return 0 < len(cell) <= MAX_SMILES_LENGTH and (len(cell.split()) == 1 or " |" in cell)


@cache
def _compute_checksums(featurizer: Featurizer) -> dict[str, float]:
    """Return a weighted sum of each column's values on `_PROBE_SMILES`."""
    checksums = {}
    for spec, values in featurizer.compute_columns(parse_smiles(_PROBE_SMILES)).columns:
        name = "edge." * (spec.table == "edge") + spec.name
        if values.dtype == object:
            checksums[name] = float(zlib.crc32(",".join(values).encode()))
        else:
            checksums[name] = float(np.abs(values).ravel() @ np.sqrt(1 + np.arange(values.size)))
    return checksums


def _compute_descriptors(molecules: list[Any], names: list[str]) -> dict[str, Array]:
    """Return each descriptor by name. An undefined one, such as a metal's partial charge, is 0."""
    descriptors = import_optional("rdkit.Chem.Descriptors")
    # Each of RDKit's functions PEOE_VSA1 to PEOE_VSA14 would compute all 14 again.
    compute_peoe_bins = cache(import_optional("rdkit.Chem.rdMolDescriptors").PEOE_VSA_)

    def get_function(name: str) -> Callable[[Any], Any]:
        if name.startswith("PEOE_VSA"):
            return lambda m: compute_peoe_bins(m)[int(name.removeprefix("PEOE_VSA")) - 1]
        function: Callable[[Any], Any] = getattr(descriptors, name)
        if "EState" in name:
            return lambda m: function(m) if m.GetNumAtoms() <= MAX_ESTATE_ATOM_COUNT else 0
        return function

    functions = {name: get_function(name) for name in names}
    values = np.empty((len(molecules), len(functions)))
    with import_optional("rdkit.rdBase").BlockLogs():
        for row, molecule in enumerate(track_progress(molecules, "describing molecules")):
            values[row] = [function(molecule) for function in functions.values()]
    values[~np.isfinite(values)] = 0
    values = values.clip(-MAX_DESCRIPTOR_MAGNITUDE, MAX_DESCRIPTOR_MAGNITUDE)
    return dict(zip(functions, values.T, strict=True))


def _compute_morgan_bits(molecules: list[Any]) -> Array:
    """Return the bit of each atom's environment of each radius, or -1 if it has none.

    Redundant environments are kept, since the atom that keeps one would depend on the atom order.
    """
    fingerprints = import_optional("rdkit.Chem.rdFingerprintGenerator")
    generator = fingerprints.GetMorganGenerator(
        radius=MORGAN_RADIUS,
        fpSize=MORGAN_BIT_COUNT,
        includeChirality=True,
        includeRedundantEnvironments=True,
    )
    blocks = []
    for molecule in molecules:
        output = fingerprints.AdditionalOutput()
        output.AllocateBitInfoMap()
        generator.GetCountFingerprint(molecule, additionalOutput=output)
        blocks.append(bits := np.full((molecule.GetNumAtoms(), MORGAN_RADIUS + 1), -1.0))
        for bit, environments in output.GetBitInfoMap().items():
            for atom_and_radius in environments:
                bits[atom_and_radius] = bit
    return np.vstack(blocks)


def _assign_cip_labels(molecules: list[Any]) -> None:
    """Unlike a chiral tag, a CIP label does not depend on the order of the atoms."""
    assign_labels = import_optional("rdkit.Chem.rdCIPLabeler").AssignCIPLabels
    chem = import_optional("rdkit.Chem")
    double_bond = chem.MolFromSmarts("*=*")
    for molecule in molecules:
        with suppress(RuntimeError):  # at the limit, the remaining centres have no label
            assign_labels(molecule, maxRecursiveIterations=MAX_CIP_ITERATIONS)
        for ends in molecule.GetSubstructMatches(double_bond, maxMatches=MAX_SMILES_LENGTH):
            if (bond := molecule.GetBondBetweenAtoms(*ends)).HasProp(_CIP_KEY):
                for atom in bond.GetBeginAtom(), bond.GetEndAtom():
                    if not atom.HasProp(_CIP_KEY):
                        atom.SetProp(_CIP_KEY, bond.GetProp(_CIP_KEY))


def _read_properties(
    items: list[Any], properties: dict[str, Property], table: TableName
) -> list[tuple[ColumnSpec, Array]]:
    columns, encoder = [], ColumnEncoder("")
    for name, (get_value, categories) in track_progress(
        properties.items(), "reading atoms and bonds"
    ):
        values = list(map(get_value, items))
        if categories is None:
            encoder, parsed = BooleanEncoder(name), np.array(values, np.float64)
        else:
            category_of = {value: str(value).lower() for value in set(values)}
            parsed = np.array([category_of[value] for value in values], object)
            encoder = CategoryEncoder(name, categories)
        columns.append((ColumnSpec(name, "feature", table, encoder), parsed))
    return columns
