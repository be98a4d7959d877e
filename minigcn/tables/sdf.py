"""An SDF file as a table: a SMILES for each record, and a column for each property."""

import io
import os
import re
from collections.abc import Iterator
from typing import IO, Any

from minigcn.columns.column import normalize_column_name
from minigcn.extras import import_optional
from minigcn.progress import track_progress
from minigcn.tables.frames import FrameTable

STRUCTURE_COLUMN = "smiles"


def is_sdf(source: Any) -> bool:
    is_path = isinstance(source, str | os.PathLike)
    return is_path and bool(re.search(r"\.(sdf?|mol)(\.gz)?$", os.fspath(source), re.IGNORECASE))


class SdfTable(FrameTable):
    """The first column holds the structures. It replaces any property named "smiles"."""

    def __init__(self, text: str, name: str) -> None:
        with import_optional("rdkit.rdBase").BlockLogs():
            records = list(_iterate_records(io.BytesIO(text.encode())))
        keys = dict.fromkeys([STRUCTURE_COLUMN, *(key for record in records for key in record)])
        columns = {key: [record.get(key, "") for record in records] for key in keys}
        titles = columns.pop("_Name", [""])
        has_id = "id" in map(normalize_column_name, columns)
        if all(titles) and len(set(titles)) == len(titles) and not has_id:
            columns["id"] = titles
        elif any(titles):
            columns.setdefault("title", titles)
        super().__init__(columns, name)

    def format_location(self, row: int) -> str:
        return f"{self.name}, record {row + 1}"


def _iterate_records(file: IO[bytes]) -> Iterator[dict[str, Any]]:
    chem = import_optional("rdkit.Chem")
    for molecule in track_progress(chem.ForwardSDMolSupplier(file), "reading molecules"):
        if molecule is None:  # its blank SMILES is reported with the other invalid ones
            yield {}
            continue
        keys = ["_Name", *molecule.GetPropNames()]
        record = {k: molecule.GetProp(k) for k in keys if k.casefold() != STRUCTURE_COLUMN}
        yield record | {STRUCTURE_COLUMN: chem.MolToSmiles(molecule, canonical=False)}
