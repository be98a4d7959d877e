"""Times of nodes, edges and labelled rows: validation, conversion and the split by time.

A validated time array is datetime64[us] in UTC, or float64. NaT and NaN mean "no time".
"""

from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from minigcn.columns.time_filter import to_seconds as to_seconds
from minigcn.graph.validation import format_first_invalid
from minigcn.kernels import Array
from minigcn.kernels.sparse import set_read_only

DATETIME = np.dtype("datetime64[us]")


def check_times(values: Any, count: int, name: str) -> Array:
    """Return a read-only copy of `count` times: dates, ISO 8601 strings or numbers."""
    has_time_zone = getattr(getattr(values, "dtype", None), "tz", None) is not None  # pandas
    times = np.asarray(values, DATETIME if has_time_zone else None)
    if times.shape != (count,):
        raise ValueError(f"{name} has shape {times.shape}, but needs shape ({count},).")
    if times.dtype.kind in "OUT":
        times = _convert_objects(times.tolist(), name)
    if times.dtype.kind not in "Miuf":
        raise ValueError(f"{name} must hold dates or numbers, but has dtype {times.dtype}.")
    times = times.astype(DATETIME if has_dates(times) else np.float64)
    if np.isinf(times).any():
        location = format_first_invalid(name, times, np.isinf(times))
        raise ValueError(f"{location}. Use a finite time, or NaN for none.")
    return np.asarray(set_read_only(times))


def has_dates(times: Array) -> bool:
    return times.dtype.kind == "M"


def check_comparable_times(**arrays: Array | None) -> None:
    """Reject a mix of dates and numbers among the named time arrays."""
    names = {has_dates(a): name for name, a in arrays.items() if a is not None and a.size}
    if len(names) > 1:
        raise ValueError(
            f"{names[True]} holds dates, and {names[False]} holds numbers. Use one type for both."
        )


def format_time(time: Any) -> str:
    """Format one element of a time array, without a time of day of zero."""
    if isinstance(time, np.datetime64):
        return str(np.datetime_as_string(time, "auto")).replace("T", " ")
    return f"{time:.15g}"


def split_by_time(times: Array, fractions: tuple[float, ...] = (0.7, 0.15, 0.15)) -> Array:
    """Return each row's part, from 0 for the earliest. The parts have about the sizes `fractions`.

    Equal times are in one part. The last parts are empty only if there are too few distinct times.
    """
    _, ranks, counts = np.unique(times, return_inverse=True, return_counts=True)
    earlier_counts = np.cumsum(counts) - counts
    starts = [0]  # the rank of each part's first time
    for part, fraction in enumerate(np.cumsum(fractions[:-1]), 1):
        nearest = int(np.abs(earlier_counts - fraction * len(times)).argmin())
        starts.append(max(min(nearest, len(counts) - len(fractions) + part), starts[-1] + 1))
    return np.searchsorted(starts[1:], ranks, side="right")


def _convert_objects(items: list[Any], name: str) -> Array:
    """Convert Python objects to datetime64 in UTC, or to float64."""
    first_index: dict[str, int] = {}  # of each kind of value
    for index, item in enumerate(items):
        try:
            kind, items[index] = _convert_object(item)
        except TypeError, ValueError:
            raise ValueError(
                f"{name}[{index}] is {item!r}. Use datetime64, datetime, ISO 8601 text or numbers."
            ) from None
        if kind:
            first_index.setdefault(kind, index)
    if len(first_index) > 1:
        kinds = ", and ".join(f"{name}[{index}] is {kind}" for kind, index in first_index.items())
        raise ValueError(f"{kinds}. Use one type for all.")
    return np.array(items, np.float64 if first_index.keys() <= {"a number"} else DATETIME)


def _convert_object(item: Any) -> tuple[str | None, Any]:
    if str(item) in ("None", "nan", "NaT", "<NA>", ""):
        return None, None
    if isinstance(item, str):
        item = datetime.fromisoformat(item)
    if isinstance(item, datetime) and item.tzinfo is not None:
        return "a date with a time zone", item.astimezone(UTC).replace(tzinfo=None)
    if isinstance(item, date | np.datetime64):
        return "a date without a time zone", item
    return "a number", float(item)
