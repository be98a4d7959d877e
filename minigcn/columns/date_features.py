"""The numbers that stand for a date. export/dates.mjs is the JavaScript counterpart."""

from collections.abc import Sequence

import numpy as np

from minigcn.columns.column import Array

DAY = np.timedelta64(86_400_000_000, "us")
_EPOCH = np.datetime64(0, "us")
_PERIOD_OF_PART = {"weekday": 7, "hour": 1}  # in days


def compute_date_features(
    dates: Array, row_times: Array | None, parts: Sequence[str], origin: float
) -> Array:
    """Return the columns of each of `parts`, with NaN for a blank date.

    "age" is the days from the date to the row's time, and "days" those from the day `origin` of
    Unix time to the date. "weekday" and "hour" are the sine and the cosine of their angles in UTC.
    """
    days, columns = (dates - _EPOCH) / DAY, []
    for part in parts:
        if period := _PERIOD_OF_PART.get(part):
            angles = (np.floor(days) if part == "weekday" else days) % period * (2 * np.pi / period)
            columns += [np.sin(angles), np.cos(angles)]
        else:
            columns.append((row_times - dates) / DAY if part == "age" else days - origin)
    return np.column_stack(columns)


def hide_future_dates(dates: Array, row_times: Array, has_hours: bool) -> Array:
    """Return `dates` with NaT for each that may be later than its row's time, if that has one.

    Without `has_hours`, a date may stand for a later hour of the day than its row's time.
    """
    is_known = dates <= row_times
    if not has_hours:
        is_known = (dates == row_times) | (dates + DAY <= row_times)
    return np.where(is_known | np.isnat(row_times), dates, np.datetime64("NaT", "us"))


def find_varying_parts(dates: Array) -> list[str]:
    """Return those of "weekday" and "hour" that differ among `dates`."""
    hours = dates[~np.isnat(dates)].astype("M8[h]").view(np.int64)
    values = {"weekday": hours // 24 % 7, "hour": hours % 24}
    return [part for part, codes in values.items() if (codes != codes[:1]).any()]
