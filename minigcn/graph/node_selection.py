"""Explicit node selection, by id or by index."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from minigcn.graph.types import BIPARTITE_TYPES
from minigcn.kernels import Array


class NodeSelection(np.ndarray[Any, Any]):
    """An array of nodes. If it was a data frame of pairs, it keeps the names of the columns."""

    row_names: Sequence[Any] = ()


class Positions(NodeSelection):
    """An array of node indices, marked so that they are never read as ids."""


def positions(numbers: Any) -> Array:
    """Select nodes by their zero-based indices, for `nodes=`, `pairs` or `explain`."""
    indices: Positions = np.atleast_1d(transpose_frame(numbers)).view(Positions)
    indices.row_names = get_end_names(numbers)
    return indices


def ids(names: Any) -> Array:
    """Select nodes by id, for `nodes=`, `pairs` or `explain`. A tuple is one id, as in NetworkX."""
    if row_names := get_end_names(names):
        selection = _format_ids(transpose_frame(names)).view(NodeSelection)
        selection.row_names = row_names
        return selection
    return _format_ids(names)


def _format_ids(names: Any) -> Array:
    names = names.tolist() if hasattr(names, "tolist") else names
    if _is_sequence(names) or (isinstance(names, tuple) and names and _is_sequence(names[0])):
        names = list(names)
        is_nested = names and _is_sequence(names[0])
        return np.array([ids(row) if is_nested else str(row) for row in names], object)
    return np.array([str(names)], object)


def get_end_names(values: Any) -> Sequence[Any]:
    """A data frame or a dict has a column for each end of its pairs. Return their names."""
    if isinstance(values, dict) and all(map(_is_sequence, values.values())):
        names = list(values)
    elif hasattr(values, "columns"):
        names = list(getattr(values, "column_names", values.columns))  # Arrow's are arrays
    else:
        return values.row_names if isinstance(values, NodeSelection) else ()
    return names[::-1] if names == list(BIPARTITE_TYPES[::-1]) else names


def transpose_frame(values: Any) -> Any:
    """Return the columns of a data frame or a dict as rows."""
    if isinstance(values, np.ndarray) or not (names := get_end_names(values)):
        return values
    columns = [np.asarray(values[name]) for name in names]
    return columns[0] if len(columns) == 1 else columns


def _is_sequence(value: Any) -> bool:
    is_scalar = isinstance(value, str | bytes | tuple) or getattr(value, "ndim", None) == 0
    return isinstance(value, Iterable) and not is_scalar
