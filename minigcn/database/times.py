"""Finding and parsing the time of each table of a database."""

from dataclasses import replace

import numpy as np

from minigcn.columns.column import Array, Column, is_id_name, normalize_column_name
from minigcn.columns.date_parsing import (
    EXCEL_EPOCH_DAYS,
    SECONDS_PER_DAY,
    UNITS_PER_SECOND,
    count_period_months,
    read_numbers,
)
from minigcn.columns.time_column import TIME_NAMES, TimeColumn, holds_dates
from minigcn.database.schema import DateColumn, format_advice, get_columns
from minigcn.errors import InputError
from minigcn.graph.times import has_dates, to_seconds
from minigcn.tables.options import TableOptions
from minigcn.tables.table import Table
from minigcn.tables.times import Times, find_clock_name

UNIX_TIME_RANGE = 6.3e8, 2.2e9  # in seconds, from 1990 to 2040
JULIAN_EPOCH_DAYS = 2_440_587.5  # julianday("1970-01-01") in SQLite


def find_time(
    name: str,
    table: Table,
    columns: list[Column],
    stated: str | bool | None,
    row_times: Times | None,
    date_order: str | None,
) -> Times | None:
    """Parse the `stated` column of `table`, or else the one of `columns` that is its time."""
    if stated is False:
        return None
    if isinstance(stated, str):
        candidates = get_columns(table, (stated,), t"Correct the time's name.")
    elif row_times and not has_dates(row_times.values):
        names = (*TIME_NAMES, normalize_column_name(row_times.column.name))
        candidates = [c for c in columns if normalize_column_name(c.name) in names]
        candidates = candidates or list(filter(holds_dates, columns))
    else:
        dated = list(filter(holds_dates, columns))
        candidates = [c for c in dated if normalize_column_name(c.name) in TIME_NAMES] or dated
        if row_times and not candidates:
            candidates = [c for c in columns if _holds_unix_times(c, row_times.values)]
    if len(candidates) > 1:
        options = [column.name for column in candidates]
        raise InputError(
            t"{table.name} has several date columns, {', '.join(map(repr, options))}. State the "
            t"one at which a row is recorded. {format_advice(name, 'time', *options[:3], False)}"
        )
    if not candidates:
        return None
    parser, values = TimeColumn.fit(column := candidates[0], date_order)
    if row_times and has_dates(values) != has_dates(row_times.values) and len(values):
        raise InputError(
            t"Of the times {row_times.column.name!r} in {row_times.column.source.name} and "
            t"{column.name!r} in {table.name}, only one holds dates. Convert the other, or state "
            t"another time. {format_advice(name, 'time', 'COLUMN', False)}"
        )
    others = {other.name: other for other in columns if other is not column}
    clock_name = find_clock_name(column.name, values, list(others), others.__getitem__)
    parser = replace(parser, clock_name=clock_name)
    return Times(column, parser, parser.add_clock(values, others.__getitem__))


def parse_time(table: Table, spec: DateColumn, options: TableOptions) -> Times:
    (column,) = get_columns(table, ((parser := spec.parser).name,))
    values = parser.parse(column, options.date_order)
    return Times(column, parser, parser.add_clock(values, lambda n: get_columns(table, (n,))[0]))


def fit_date_column(times: Times, training_end: float) -> DateColumn:
    seconds = to_seconds(times.values, np.nan)
    is_midnight = seconds[seconds <= training_end] % SECONDS_PER_DAY == 0
    is_daily = has_dates(times.values) and 2 * is_midnight.sum() >= len(is_midnight)
    return DateColumn(times.spec, bool(is_daily))


def to_recorded_seconds(column: Column, values: Array, spec: DateColumn) -> Array:
    """Return the latest moment that each of the `values` of `column` can stand for, or NaN."""
    seconds = to_seconds(values, np.nan)
    if spec.is_known_in_advance or not has_dates(values):
        return seconds
    is_midnight = seconds % SECONDS_PER_DAY == 0
    ends = seconds + SECONDS_PER_DAY * (is_midnight & spec.is_daily)
    if column.dtype in ("text", "category"):
        rows = np.flatnonzero(is_midnight)
        month_counts = column.take(rows).map_strings(count_period_months, np.int64)
        rows, month_counts = rows[month_counts > 0], month_counts[month_counts > 0]
        period_ends = values[rows].astype("M8[M]") + month_counts.astype("m8[M]")
        ends[rows] = to_seconds(period_ends.astype(values.dtype))
    return np.where(ends > seconds, np.nextafter(ends, -np.inf), seconds)


def may_hold_numeric_dates(column: Column, first_row_seconds: float) -> bool:
    """Whether `column` may hold years, months such as 202403, Excel serial days or Julian days.

    It may if all are from 1990 to 2040, and the latest is not before `first_row_seconds`.
    """
    numbers = None if is_id_name(column.name) else read_numbers(column)
    if numbers is None or not len(numbers := numbers[numbers > 0]):
        return False
    bounds, (low, high) = np.array([numbers.min(), numbers.max()]), UNIX_TIME_RANGE
    year_ends = ((years + 1 - 1970) * 365.25 for years in (bounds, bounds // 100))
    return any(
        low < days[0] * SECONDS_PER_DAY and first_row_seconds <= days[1] * SECONDS_PER_DAY < high
        for days in (*year_ends, bounds - EXCEL_EPOCH_DAYS, bounds - JULIAN_EPOCH_DAYS)
    )


def _holds_unix_times(column: Column, row_dates: Array) -> bool:
    """Whether numbers under any name are Unix times from the period of the rows to predict."""
    rows = np.flatnonzero(~column.missing)
    numbers = read_numbers(column.take(rows[:: len(rows) // 1000 + 1]))
    if numbers is None or not len(numbers := numbers[numbers > 0]) or is_id_name(column.name):
        return False
    seconds, (low, high) = to_seconds(row_dates, np.nan), UNIX_TIME_RANGE
    start = np.fmin.reduce(seconds) - 365 * SECONDS_PER_DAY
    return any(
        low < numbers.min() / unit <= np.fmax.reduce(seconds)
        and start <= numbers.max() / unit < high
        for unit in UNITS_PER_SECOND.values()
    )
