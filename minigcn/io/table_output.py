"""Writing a table in the format that its suffix names."""

from collections.abc import Sequence
from typing import Any

from minigcn.extras import import_optional
from minigcn.io.atomic import FilePath, check_suffix, open_atomic
from minigcn.io.csv_output import write_csv

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": ","}


def check_table_format(path: FilePath) -> str:
    """Return the suffix of `path`, or raise if that format is unknown or lacks its library."""
    suffix = check_suffix(path, *_DELIMITERS, ".parquet")
    if suffix == ".parquet":
        import_optional("pyarrow.parquet")
    return suffix


def write_table(
    path: FilePath, header: Sequence[str], texts: Sequence[Sequence[Any]], numbers: Any
) -> None:
    """Write the columns `texts`, of ids and labels, and then those of the matrix `numbers`."""
    if delimiter := _DELIMITERS.get(check_table_format(path)):
        write_csv(path, header, texts, numbers, delimiter)
        return
    pyarrow = import_optional("pyarrow")
    columns = [
        list(cells)
        if {*map(type, cells)} in ({int}, {float}, {bool})
        else pyarrow.array(map(str, cells), pyarrow.string())
        for cells in texts
    ]
    table = pyarrow.table([*columns, *numbers.T], names=list(map(str, header)))
    with open_atomic(path) as file:
        import_optional("pyarrow.parquet").write_table(table, file)
