"""A table's time: the moment at which the prediction for each row is made."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from minigcn.columns import dates
from minigcn.columns.column import Array, Column, normalize_column_name
from minigcn.columns.date_parsing import (
    SECONDS_PER_DAY,
    UNITS_PER_SECOND,
    DateFormat,
    find_unit,
    has_date_layout,
    parse_dates,
    read_numbers,
)
from minigcn.columns.parsing import MISSING_STRINGS, parse_number_column

TIME_NAMES = "timestamp", "datetime", "time", "date"  # from the most precise
SAMPLE_SIZE = 100  # cells
MAX_OUTLIER_FRACTION = 0.05  # of a column of Unix times, in 1970 or after 2049 in any unit
_CLOCK = r"(?i)(?:[01]?\d|2[0-4]):[0-5]\d(?::[0-6]\d(?:[.,]\d+)?)?(?:\s?[a-z+-].*)?"


@dataclass(frozen=True)
class TimeColumn:
    """How to parse a time column. `date_format` is None if it holds plain numbers.

    `clock_name` is any second column, which holds the time of day of each date.
    """

    name: str
    date_format: DateFormat | None
    clock_name: str | None = None

    @classmethod
    def fit(cls, column: Column, date_order: str | None) -> tuple[Self, Array]:
        """Also return the times. Numbers are dates only if they are like those of `holds_dates`."""
        sample = _take_sample(column)
        numbers = read_numbers(sample) if len(sample) else None
        if numbers is None or _are_numeric_times(column.name, numbers):
            times, date_format = parse_dates(column, DateFormat(date_order), True)
            return cls(column.name, date_format), times
        spec = cls(column.name, None)
        return spec, spec.parse(column)

    def parse(self, column: Column, date_order: str | None = None) -> Array:
        """Return datetime64 or float64, with NaT or NaN for a blank."""
        if self.date_format is None:
            advice = "The column is a time that holds numbers: correct it, or leave it blank."
            return parse_number_column(column, ".", advice).to_floats()
        order, unit = self.date_format
        return parse_dates(column, DateFormat(date_order or order, unit), True)[0]

    def add_clock(self, times: Array, get_column: Callable[[str], Column]) -> Array:
        """Return `times` at the times of day in the column `clock_name`. A blank is midnight."""
        if self.clock_name is None:
            return times
        column = get_column(self.clock_name)
        cell_of = dict.fromkeys(column.unique_strings, "1970-01-01")
        for cell in cell_of:
            if re.fullmatch(_CLOCK, cell):
                cell_of[cell] += f" {cell}"
            elif cell.casefold() not in MISSING_STRINGS:
                problem = f"{cell[:60]!r} is not a time of day. Write it as 14:05:00."
                raise column.make_error(cell, problem)
        cells = column.with_strings(list(map(cell_of.__getitem__, column.strings)))
        offsets = parse_dates(cells, needs_one_zone_style=True)[0] - np.datetime64(0, "us")
        return np.asarray(times.astype("M8[D]") + offsets)

    def to_json(self) -> dict[str, Any]:
        date_format = self.date_format._asdict() if self.date_format else {}
        clock = {"clock": self.clock_name} if self.clock_name else {}
        return (
            {"name": self.name, "kind": "date" if date_format else "number"} | date_format | clock
        )

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        date_format = DateFormat(data["order"], data["unit"]) if data["kind"] == "date" else None
        return cls(data["name"], date_format, data.get("clock"))


def holds_dates(column: Column) -> bool:
    """Whether most cells are dates. A time of day or a duration is not one."""
    sample, name = _take_sample(column), _get_key(column.name)
    if not len(sample) or column.dtype not in ("text", "category", "number"):
        return column.dtype == "datetime"
    if (numbers := read_numbers(sample)) is not None:
        if name in TIME_NAMES:
            return _are_numeric_times(name, numbers) and not _are_durations(numbers)
        return dates.are_numeric_dates(name, numbers) or (
            numbers.min() > 1e7 and all(map(dates.is_date, sample.strings))
        )
    cells = sample.strings
    date_count = sum(
        (name in TIME_NAMES and (has_date_layout(cell) or _has_date_fields(cell)))
        or (dates.is_date(cell) and not re.fullmatch(r"\d\d?:\S*\D*", cell))
        for cell in cells
    )
    return date_count > len(cells) / 2 or dates.are_short_dates(name, sorted(set(cells)))


def holds_clock_times(column: Column) -> bool:
    """Whether nearly all cells are times of day, such as 14:05 or 2:05:30 PM."""
    cells = _take_sample(column).strings
    return sum(bool(re.fullmatch(_CLOCK, cell)) for cell in cells) > 0.95 * len(cells)


def _has_date_fields(cell: str) -> bool:
    """Whether `cell` has a year and at least two more numbers, even if it cannot be parsed."""
    has_year = re.search(r"(?<![\d.,])(?:19|20)\d\d(?!\d)", cell)
    return bool(has_year) and len(re.findall(r"\d+", cell)) > 2


def _are_durations(numbers: Array) -> bool:
    """Durations in µs or ns can be as large as Unix times, but span orders of magnitude."""
    if find_unit(numbers) not in UNITS_PER_SECOND:
        return False
    seconds = numbers[numbers > 0, None] / list(UNITS_PER_SECOND.values())  # in each unit
    years = seconds / (365.25 * SECONDS_PER_DAY)  # since 1970
    is_outlier = ((years < 1) | (years > 80)).all(axis=1)
    return bool(is_outlier.sum() > MAX_OUTLIER_FRACTION * len(numbers))


def _are_numeric_times(name: str, numbers: Array) -> bool:
    unit = find_unit(numbers)
    if unit == "excel":
        return dates.are_numeric_dates(_get_key(name), numbers)
    if unit == "digits":
        return bool(np.mean([dates.is_date(f"{number:.0f}") for number in numbers]) > 0.9)
    return unit is not None and bool(numbers.max() > 6.3e8)  # in seconds, from 1990 on


def _take_sample(column: Column) -> Column:
    rows = np.flatnonzero(~column.missing)
    sample = column.take(rows[:: len(rows) // SAMPLE_SIZE + 1])
    if sample.dtype not in ("text", "category"):
        return sample
    return sample.with_strings([c for c in sample.strings if c.casefold() not in MISSING_STRINGS])


def _get_key(name: str) -> str:
    return normalize_column_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))
