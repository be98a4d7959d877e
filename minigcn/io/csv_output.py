"""Writing CSV with protection against spreadsheet formula injection."""

import csv
import re
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

from minigcn.io.atomic import FilePath, open_atomic

_FORMULA_PREFIX = re.compile(r"\s*[=+\-@]")
_SAFE_VALUE = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[+-]|@[\w.@-]*")


def escape_formula(value: Any) -> str:
    """Return `str(value)`, prefixed with an apostrophe if a spreadsheet would evaluate it."""
    text = str(value)
    return "'" + text if _FORMULA_PREFIX.match(text) and not _SAFE_VALUE.fullmatch(text) else text


def write_csv(
    path: FilePath,
    header: Sequence[str],
    texts: Sequence[Iterable[Any]],
    numbers: Any,
    delimiter: str = ",",
) -> None:
    """Write the escaped text columns `texts`, followed by the columns of the matrix `numbers`."""
    digits = 7 if numbers.dtype.itemsize == 4 else 15
    row_format = f"{delimiter}%.{digits}g" * numbers.shape[1] + "\n"  # 3x as fast as cell by cell
    writer = csv.writer(SimpleNamespace(write=str), delimiter=delimiter)  # writerow returns a line

    def format_text_cells(cells: Iterable[Any]) -> str:
        return str(writer.writerow(map(escape_formula, cells))).removesuffix("\r\n")

    with open_atomic(path) as file:
        file.write(f"{format_text_cells(header)}\n".encode())
        for *cells, row in zip(*texts, numbers, strict=True):
            file.write((format_text_cells(cells) + row_format % tuple(row.tolist())).encode())
