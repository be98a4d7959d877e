"""The one rule that matches a dict, a Series or a DataFrame to nodes or graphs.

An index is matched against the ids, and against the index of the frame that the rows came from.
One that matches neither is ignored, unless it is named like an id. If two readings give different
orders, that is an error.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigcn.kernels import Array

ID_COLUMNS = "id", "node", "node_id"


class RowKeys(NamedTuple):
    """What identifies each of `size` rows. Without `ids`, a row's id is its position."""

    size: int
    ids: Sequence[Any] | None = None
    frame_index: Any = None  # the pandas index of the features, or of a Series of graphs
    noun: str = "node"


def is_pandas(values: Any) -> bool:
    return hasattr(values, "iloc")


def is_default_index(index: Any) -> bool:
    is_unnamed_integer = index.dtype.kind in "iu" and index.name is None
    return is_unnamed_integer and np.array_equal(index, np.arange(len(index)))


def align_rows(values: Any, keys: RowKeys, name: str, fill: Any = None) -> Any:
    """Return `values` in the order of `keys`, with `fill` for each row that it omits."""
    if isinstance(values, Mapping):
        items = list(values.values())
        if items and isinstance(items[0], list | np.ndarray):
            fill = np.full(len(items[0]), np.nan)
        items.append(fill)
        return [items[source] for source in _match_mapping(values, keys, name).tolist()]
    if not is_pandas(values):
        return values
    if (sources := _match_index(values.index, keys, name)) is not None:
        if sources.min() >= 0:
            values = values.iloc[sources]
        else:  # as objects, integers and booleans keep their type
            values = values.astype(object).reset_index(drop=True).reindex(sources)
            values.iloc[sources < 0] = fill
    _check_id_columns(values, keys.ids, name)
    return values


def align_all_rows(values: Any, keys: RowKeys, name: str) -> Any:
    """As `align_rows`, for `values` that must have every row."""
    aligned = align_rows(values, keys, name)
    if aligned is not values and len(values) < keys.size:
        raise ValueError(
            f"The index of {name} has {len(values):,} of the {keys.size:,} {keys.noun}s. "
            "Give it a row for each."
        )
    return aligned


def align_mask(mask: Any, keys: RowKeys, name: str) -> Any:
    """Align booleans. Other values name the rows to select, so their index has no meaning."""
    is_series = is_pandas(mask) and mask.ndim == 1
    if isinstance(mask, Mapping) or (is_series and mask.infer_objects().dtype.kind == "b"):
        return np.array(list(align_rows(mask, keys, name, fill=False)))
    return mask


def check_unindexed_rows(rows: Any, ids: Sequence[Any] | None, name: str, hint: str) -> None:
    """Reject rows without an index if `ids` permute 0..n-1: row i could mean id i or index i."""
    if rows is None or is_pandas(rows) or isinstance(rows, Mapping) or not ids:
        return
    if not all(isinstance(node, int | np.integer) for node in ids):
        return
    if list(ids) != sorted(ids) == list(range(len(ids))):
        row = next(row for row, node in enumerate(ids) if node != row)
        raise ValueError(
            f"The nodes are 0 to {len(ids) - 1} in another order, so row {row} of {name} could be "
            f"for node {row}, or for node {ids[row]}, which has that index. {hint}"
        )


def _match_mapping(mapping: Mapping[Any, Any], keys: RowKeys, name: str) -> Array:
    """Return the position in `mapping` of each row, or -1."""
    uses_frame = keys.noun == "graph" and keys.frame_index is not None
    rows = _find_positions(
        mapping, keys.frame_index if uses_frame else keys.ids or range(keys.size)
    )
    if (rows < 0).any():
        raise _make_unknown_error(name, list(mapping)[rows.argmin()], keys)
    if _has_duplicates(rows):
        raise ValueError(f"{name} has a {keys.noun} both as text and as a number. Keep one.")
    return _invert(rows, keys.size)


def _match_index(index: Any, keys: RowKeys, name: str) -> Array | None:
    """Return the position in `index` of each row, or -1. None means that the order is kept."""
    size, ids, frame_index, noun = keys
    positions, is_complete = np.arange(len(index)), len(index) == size
    is_counter = index.dtype.kind in "iu" and index.name is None  # it may number a frame's rows
    is_default = is_default_index(index)
    if (is_default and not is_complete) or (frame_index is not None and index.equals(frame_index)):
        return None
    if is_default and ids is None and frame_index is None:
        return None

    readings = []  # in each, the row of each entry of `index`
    has_graph_index = noun == "graph" and frame_index is not None
    if has_graph_index or (frame_index is not None and index.names == frame_index.names):
        rows = _find_positions(index, frame_index)
        readings += [rows] * _is_injective(rows)
    matches_frame = bool(readings)
    if not has_graph_index:
        rows = _find_positions(index, ids or range(size))
        if is_complete and np.array_equal(rows, positions):
            return None
        readings += [rows] * (_is_injective(rows) and not (matches_frame and ids is None))

    if not readings:
        from minigcn.columns.column import is_id_name  # a Graph of arrays does not import it

        # `node_ids` may be another column of the frame that is `x`.
        index_name = str(index.name)
        has_id_name = name != "x" and (index_name.lower() in ID_COLUMNS or is_id_name(index_name))
        has_ids = has_id_name or (not is_counter and (rows >= 0).any())
        names_rows = has_graph_index or (ids and has_ids)
        if is_complete and not names_rows:
            return None
        if (rows < 0).any():
            raise _make_unknown_error(f"The index of {name}", index[rows.argmin()], keys)
        raise ValueError(f"The index of {name} has duplicates. Keep one row for each {noun}.")
    # A default index may be new, so it is no evidence against matching by position.
    if is_default or (matches_frame and is_complete and is_default_index(frame_index)):
        readings.append(positions)
    elif not matches_frame and (ids is None or (is_counter and index.max() < size)):
        readings.append(positions if is_complete else _find_positions(index, range(size)))
    if any(not np.array_equal(rows, readings[0]) for rows in readings):
        by_id = f"{name}.rename_axis('id')" if ids else f"{name}.sort_index()"
        source = "graphs" if has_graph_index else "x"
        fix = f"{name}.loc[{source}.index]" if matches_frame else by_id
        raise ValueError(
            f"The index of {name} could identify the {noun}s, in another order, or hold the row "
            f"numbers of a frame. Pass {fix} to match by index, or {name}.to_numpy() by position."
        )
    return _invert(readings[0], size)


def _find_positions(labels: Any, keys: Any) -> Array:
    """Return the position in `keys` of each of `labels`, or -1. Ids match as in tables."""
    from minigcn.columns.column import format_value  # a Graph of arrays does not import these
    from minigcn.columns.parsing import find_ids

    def format_ids(ids: Any) -> list[str]:
        ids = ids.tolist() if hasattr(ids, "tolist") else ids
        return [str(v) if isinstance(v, str | tuple) else format_value(v) for v in ids]

    position_of = {key: position for position, key in enumerate(format_ids(keys))}
    return np.array(find_ids(position_of, format_ids(labels)), np.intp)


def _has_duplicates(rows: Array) -> bool:
    return bool(np.bincount(rows).max(initial=0) > 1)


def _is_injective(rows: Array) -> bool:
    return bool((rows >= 0).all()) and not _has_duplicates(rows)


def _invert(rows: Array, size: int) -> Array:
    sources = np.full(size, -1)
    sources[rows] = np.arange(len(rows))
    return sources


def _make_unknown_error(subject: str, label: Any, keys: RowKeys) -> ValueError:
    label = label.item() if isinstance(label, np.generic) else label
    container = "in the graph" if keys.noun == "node" else "among the graphs"
    return ValueError(
        f"{subject} labels the {keys.noun} {label!r}, which is not {container}. "
        "Remove it, or pass an array to match by position."
    )


def _check_id_columns(frame: Any, ids: Sequence[Any] | None, name: str) -> None:
    for column in getattr(frame, "columns", ()) if ids else ():
        if str(column).lower() in ID_COLUMNS:
            rows = _find_positions(frame[column], ids)
            if _is_injective(rows) and (np.diff(rows) < 0).any():
                raise ValueError(
                    f"The column {column!r} of {name} holds the node ids in another order. Pass "
                    f"{name}.set_index({column!r}) to match by id."
                )
