"""Excel workbooks, as text: a sheet has titles and blank rows just as a CSV file has."""

import csv
import io
from pathlib import Path
from typing import Any

from minigcn.columns.column import normalize_column_name
from minigcn.extras import import_optional
from minigcn.graph.warning import warn

type Rows = list[list[Any]]

HEADER_SEARCH_ROWS = 15


def read_workbook(path: Path, role: str) -> str:
    """Return the sheet named `role`, or else the first, continued by those with its header."""
    frames = import_optional("pandas").read_excel(
        path, sheet_name=None, header=None, dtype=object, na_filter=False
    )
    sheets = {name: frame.to_numpy().tolist() for name, frame in frames.items() if frame.size}
    if not sheets:
        return ""
    named = [name for name in sheets if normalize_column_name(name) in (role, role[:-1])]
    first_name = (named or list(sheets))[0]
    rows, read_names = sheets.pop(first_name), [first_name]
    _, keys = _find_header(rows)
    for name, other_rows in list(sheets.items()) if not named else ():
        index, other_keys = _find_header(other_rows)
        if sorted(filter(None, keys)) == sorted(filter(None, other_keys)):
            order = range(len(keys)) if keys == other_keys else _match_columns(keys, other_keys)
            rows += [[[*row, ""][i] for i in order] for row in sheets.pop(name)[index + 1 :]]
            read_names.append(name)
    if not named and (sheets or len(read_names) > 1):
        unread = f" Not read, as the header differs: {', '.join(sheets)}." * bool(sheets)
        note = f"{path} has several sheets. Read as one table: {', '.join(read_names)}.{unread}"
        warn([note + f" To read just one, name it {role!r}." * bool(role)])
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _find_header(rows: Rows) -> tuple[int, list[str]]:
    """Return the index and the normalized cells of the first row with several text cells."""
    counts = [
        sum(isinstance(cell, str) and cell != "" for cell in row)
        for row in rows[:HEADER_SEARCH_ROWS]
    ]
    index = next(i for i, count in enumerate(counts) if count >= min(max(counts), 2))
    return index, [normalize_column_name(str(cell)) for cell in rows[index]]


def _match_columns(keys: list[str], other_keys: list[str]) -> list[int]:
    return [other_keys.index(key) if key in other_keys else -1 for key in keys]
