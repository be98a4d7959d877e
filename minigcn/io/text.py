"""Formatting tables for a terminal."""

import math
from collections.abc import Mapping, Sequence
from typing import Any


def format_table(rows: Sequence[Mapping[str, Any]], right: Sequence[str] = ()) -> str:
    """Format rows with equal keys as a table. Numbers and the `right` columns align right."""
    columns = []
    for name in rows[0] if rows else ():
        cells = [name.replace("_", " "), *(_format_cell(row[name]) for row in rows)]
        align = str.rjust if name in right or isinstance(rows[0][name], int | float) else str.ljust
        width = max(map(len, cells))
        columns.append([align(cell, width) for cell in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def sanitize_line(text: str) -> str:
    """Replace control characters with spaces, to prevent line and terminal escape injection."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def _format_cell(value: Any) -> str:
    if not isinstance(value, float):
        return sanitize_line(str(value))
    if math.isnan(value):
        return "-"
    return f"{value:.3f}" if abs(value) >= 0.001 or value == 0 else f"{value:.1e}"
