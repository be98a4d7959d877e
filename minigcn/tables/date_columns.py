"""Choosing the features of a column of dates."""

import numpy as np

from minigcn.columns.column import Array, Column
from minigcn.columns.date_features import DAY, find_varying_parts, hide_future_dates
from minigcn.columns.date_parsing import DateFormat, parse_dates, read_numbers
from minigcn.columns.encoders import DateEncoder
from minigcn.columns.time_column import holds_dates
from minigcn.columns.time_filter import to_seconds
from minigcn.errors import InputError, Message, Option
from minigcn.tables.leakage import check_no_leakage
from minigcn.tables.times import RowTimes

type DateFeatures = tuple[DateEncoder, Array] | str  # or the reason why there are none


def is_named_date(column: Column, times: RowTimes) -> bool:
    """Whether a column that `number` names is a date. A Unix time without an age is a number."""
    return holds_dates(column) and (times.dates is not None or read_numbers(column) is None)


def encode_date_column(
    column: Column, times: RowTimes, order: str | None, labels: list[Array], is_named: bool
) -> DateFeatures:
    """A date that `is_named` by the user is known in advance, and must be valid."""
    try:
        dates, date_format = parse_dates(column, DateFormat(order))
    except InputError as error:
        if is_named:
            raise
        return Message(t"dates that cannot be read: {error}")
    rows, row_times = times.training_rows, times.dates
    advice = t"if they are known in advance, pass {Option('number', column.name)}"
    if not is_named and _reaches_earlier_node(dates, times):
        return Message(t"dates after the time of a node that would receive them; " + advice)
    is_present = ~np.isnat(dates[rows])
    timed_count = 0 if row_times is None else np.sum(is_present & ~np.isnat(row_times[rows]))
    is_past_only, known = bool(timed_count) and not is_named, dates
    if is_past_only and row_times is not None:
        known = hide_future_dates(dates, row_times, has_hours=True)
    if not len(known := known[rows][~np.isnat(known[rows])]):
        reason = Message(t"dates after the time; " + advice)
        return reason if is_past_only else "blank in the training period"
    encoder = DateEncoder(
        column.name,
        parts=["age" if timed_count > is_present.sum() / 2 else "days", *find_varying_parts(known)],
        origin=float(np.median(known.astype("M8[D]").view(np.int64)) // 1),
        order=date_format.order,
        unit=date_format.unit,
        is_past_only=is_past_only,
    )
    values = encoder.encode_dates(dates, row_times)
    try:
        check_no_leakage(column.with_floats(values[:, 0]), [] if is_named else labels, True)
    except InputError:
        return Message(t"dates that determine the label; see {Option('number', column.name)}")
    encoder = encoder.fit_fill(values[rows])
    return encoder, encoder.transform(values)


def _reaches_earlier_node(dates: Array, times: RowTimes) -> bool:
    """Whether a node with no time has a date that is a day or more after a node that it reaches."""
    if times.compute_first_uses is None:
        return False
    return bool((to_seconds(dates - DAY) >= times.compute_first_uses()).any())


def encode_time_column(column: Column, times: RowTimes, order: str | None) -> DateFeatures:
    """The time itself only grows, so its features are its weekday and hour."""
    if times.dates is None:
        return ""
    dates, (order, unit) = parse_dates(column, DateFormat(order))
    if not (parts := find_varying_parts(dates[times.training_rows])):
        return ""
    encoder = DateEncoder(column.name, parts=parts, order=order, unit=unit)
    values = encoder.encode_dates(dates, None)
    encoder = encoder.fit_fill(values[times.training_rows])
    return encoder, encoder.transform(values)
