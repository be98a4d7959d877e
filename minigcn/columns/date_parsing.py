"""Parsing dates from text and from numbers. export/dates.mjs is the JavaScript counterpart.

Cells that differ only in their digits share a layout. Each layout is analysed once, and NumPy
then reads the digits of all of its cells.
"""

import re
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np

from minigcn.columns.column import Array, Column
from minigcn.columns.dates import MONTH_OF_WORD
from minigcn.columns.parsing import MISSING_STRINGS
from minigcn.errors import InputError, Option

DATETIME = np.dtype("datetime64[us]")
DATE_ORDERS = "dmy", "mdy", "ymd"
SECONDS_PER_DAY = 86_400
UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
NUMBER_UNITS = "digits", "excel", *UNITS_PER_SECOND  # "digits" is 20240304, with any hhmm or hhmmss
BLOCK_SIZE = 1 << 15  # cells, which bounds the memory of parsing
EXCEL_EPOCH_DAYS = 25_569  # the serial number of 1970-01-01

_HOURS_OF_ZONE = {
    **{"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9},
    **{"est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
}
_ZONE = (
    rf"\s?(?P<zone>{'|'.join(_HOURS_OF_ZONE)})?"
    r"(?:\s?(?P<sign>[+-])(?P<zone_hour>00?):?(?P<zone_minute>00)?(?:\s?[(\[].*[)\]])?)?(?![a-z])"
)
_CLOCK = (
    r"(?<!0)(?P<hour>00?)(?::(?P<minute>00)(?::(?P<second>00)(?:[.,](?P<fraction>0+))?)?"
    rf"|(?=\s?[ap]\.?m\b))(?:\s?(?P<half>[ap])\.?m\.?)?{_ZONE}"
)
_COMPACT_CLOCK = rf"(?<=^0{{8}})[t ](?P<hour>00)(?P<minute>00)(?P<second>00)?{_ZONE}$"
_FILLER_WORD = (
    r"st|nd|rd|th|er|of|de|at|t|[年月日년월일]|"
    r"(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?"
)
_ZERO_DIGITS = bytes.maketrans(b"123456789", b"0" * 9)
_FIELDS = "a", "b", "c", "hour", "minute", "second", "fraction", "zone_hour", "zone_minute"
_ADVICE = "Write it as 2024-03-04 14:05:00, or leave it blank."

type Span = tuple[int, int]


class DateFormat(NamedTuple):
    """What one cell cannot show. Each field is None unless the column has shown it.

    order: one of DATE_ORDERS, for text such as 03/04/2024.
    unit: one of NUMBER_UNITS, for a number.
    """

    order: str | None = None
    unit: str | None = None


class _Layout(NamedTuple):
    """The digits of each of `_FIELDS`. Unless `needs_order`, a, b and c are year, month, day."""

    spans: dict[str, Span]
    month: int = 0  # from a name, in place of the field b
    needs_order: bool = False
    is_quarter: bool = False
    half: str | None = None  # "a" or "p"
    zone_hours: int | None = None
    zone_sign: int = 1


def parse_dates(
    column: Column, fitted: DateFormat | None = None, needs_one_zone_style: bool = False
) -> tuple[Array, DateFormat]:
    """Return datetime64 in UTC, with NaT for a blank. A time with no zone is in UTC.

    The result's format is `fitted`, completed by what `column` shows.
    """
    order, unit = fitted or DateFormat()
    if column.dtype == "datetime":
        dates = column.values.astype(DATETIME)
        dates[column.missing] = np.datetime64("NaT", "us")
    elif (numbers := read_numbers(column)) is None:
        dates, order = _parse_text(column, order, needs_one_zone_style)
    else:
        numbers = np.where((numbers == 0) | (numbers == -1), np.nan, numbers)  # null sentinels
        present = numbers[~np.isnan(numbers)]
        fitted_unit, unit = unit, find_unit(present, unit) or unit
        if fitted_unit not in (None, unit):
            problem = f"has the unit {unit!r}, but in training it was {fitted_unit!r}. {_ADVICE}"
            raise _make_cell_error(column, ~np.isnan(numbers), problem)
        dates = _convert_numbers(numbers, unit)
        if (is_invalid := np.isnat(dates) & ~np.isnan(numbers)).any():
            raise _make_cell_error(column, is_invalid, f"is not a date. {_ADVICE}")
        is_near_origin = (dates >= np.datetime64("1970-01")) & (dates < np.datetime64("1970-02"))
        if unit in ("ms", "us", "ns") and (is_coarser := is_near_origin & (numbers > 1e8)).any():
            problem = f"is not in the unit of the other Unix times, {unit!r}. Use one unit."
            raise _make_cell_error(column, is_coarser, problem)
    return dates, DateFormat(order, unit)


def has_date_layout(cell: str) -> bool:
    return _find_layout(re.sub("[1-9]", "0", cell)) is not None


def count_period_months(cell: str) -> int:
    """Return 1 for a month such as 2024-03, 3 for a quarter, and 0 for any other `cell`."""
    layout = _find_layout(re.sub("[1-9]", "0", cell))
    return 0 if not layout or "c" in layout.spans else 3 if layout.is_quarter else 1


def read_numbers(column: Column) -> Array | None:
    """Return the column as float64 if it holds only plain numbers and blanks."""
    if column.is_numeric:
        return column.to_floats()
    if column.dtype in ("text", "category"):
        cells = column.strings
        with suppress(ValueError):
            return np.fromiter(map(float, cells), np.float64, len(cells))
        with suppress(ValueError):
            return np.fromiter((np.nan if _is_blank(c) else float(c) for c in cells), np.float64)
    return None


def find_unit(numbers: Array, preferred: str | None = None) -> str | None:
    """Return the first unit in which the median is from 1900 to 2200, and not close to 1970."""
    median = np.sort(numbers)[len(numbers) // 2 :][:1]
    for unit in filter(None, [preferred, *NUMBER_UNITS] if len(numbers) else []):
        date = _convert_numbers(median, unit)[0]
        years = date.astype("M8[Y]").astype(np.int64)  # since 1970; NaT is very negative
        is_near_origin = years < -45 if unit == "excel" else -1 <= years < 1
        if -70 <= years < 230 and (not is_near_origin or unit == preferred == "excel"):
            return unit
    return None


def _convert_numbers(numbers: Array, unit: str | None) -> Array:
    """NaT stands for a number that is no date in `unit`."""
    if unit == "digits":
        scale = np.where(numbers < 1e8, 1e6, np.where(numbers < 1e12, 100, 1))
        digits = np.where((numbers >= 1e7) & (numbers < 1e14) & (numbers % 1 == 0), numbers, 0)
        digits = (digits * scale).astype(np.int64)
        month, day, hour, minute, second = (digits // 100**k % 100 for k in range(4, -1, -1))
        days = _build_days(digits // 10**10, month, day)
        days[(hour > 23) | (minute > 59) | (second > 59)] = np.datetime64("NaT", "us")
        return np.asarray(days + (hour * 3600 + minute * 60 + second).astype("m8[s]"))
    if unit == "excel":  # its float64 is only precise to about a microsecond
        microseconds = np.round((numbers - EXCEL_EPOCH_DAYS) * SECONDS_PER_DAY * 1e3) * 1e3
    else:
        microseconds = np.round(numbers * (1e6 / UNITS_PER_SECOND.get(unit or "", np.nan)))
    is_valid = np.abs(microseconds) < 2.6e17  # until the year 10,000
    dates = np.where(is_valid, microseconds, 0).astype(np.int64).view(DATETIME)
    dates[~is_valid] = np.datetime64("NaT", "us")
    return dates


def _parse_text(
    column: Column, order: str | None, needs_one_zone_style: bool
) -> tuple[Array, str | None]:
    cells = column.strings
    text = "\0".join(cells)
    if text.count("\0") >= len(cells):
        raise _make_cell_error(column, np.array(["\0" in c for c in cells]), "is not a date.")
    blocks = ("\0".join(cells[i : i + BLOCK_SIZE]) for i in range(0, len(cells), BLOCK_SIZE))
    patterns = chain.from_iterable(
        block.encode(errors="replace").translate(_ZERO_DIGITS).decode().split("\0")
        for block in blocks
    )
    code_of = defaultdict[str, int](count().__next__)
    codes = np.fromiter(map(code_of.__getitem__, patterns), np.int32, len(cells))
    lengths = np.array(list(map(len, code_of)))[codes] + 1
    starts = np.cumsum(lengths) - lengths
    characters = np.frombuffer(text.encode("ascii", "replace"), np.uint8)

    nat = np.full(len(cells), np.datetime64("NaT", "us"))
    dates = {name: nat.copy() for name in ([order] if order else DATE_ORDERS)}
    is_blank, has_zone, lacks_zone = np.zeros((3, len(cells)), bool)
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    for pattern, rows in (
        (pattern, group[start : start + BLOCK_SIZE])
        for pattern, group in zip(code_of, groups, strict=True)
        for start in range(0, len(group), BLOCK_SIZE)
    ):
        if not (layout := _find_layout(pattern)):
            if not _is_blank(pattern):
                raise _make_cell_error(column, int(rows[0]), f"is not a date. {_ADVICE}")
            is_blank[rows] = True
            continue
        read_field = partial(_read_digits, characters, starts[rows])
        fields = {name: read_field(*layout.spans.get(name, (0, 0))) for name in _FIELDS}
        is_blank[rows] = (fields["a"] | fields["b"] | fields["c"]) == 0  # 0000-00-00 in MySQL
        (lacks_zone if layout.zone_hours is None else has_zone)[rows] = "hour" in layout.spans
        clock, shared = _compute_clock(layout, fields), None
        for name in dates:
            if layout.needs_order or shared is None:
                shared = _compute_days(layout, fields, name) + clock
            dates[name][rows] = shared
    if needs_one_zone_style and has_zone.any() and lacks_zone.any():
        problem = f"has no time zone, unlike {cells[has_zone.argmax()]!r}. Give each time its zone."
        raise _make_cell_error(column, lacks_zone, problem)
    return _select_order(column, dates, is_blank)


def _select_order(
    column: Column, dates: dict[str, Array], is_blank: Array
) -> tuple[Array, str | None]:
    """`dates` has the result for each candidate order. Return the only valid one."""
    is_invalid = {order: np.isnat(values) & ~is_blank for order, values in dates.items()}
    if not (valid := [order for order in dates if not is_invalid[order].any()]):
        order = min(dates, key=lambda order: np.count_nonzero(is_invalid[order]))
        is_ordered = len(dates) == 1 or not np.all(list(is_invalid.values()), 0).any()
        scope = f" in this column's order, {order}" * is_ordered
        raise _make_cell_error(column, is_invalid[order], f"is not a date{scope}. {_ADVICE}")
    first, *others = valid
    if "ymd" in others and (is_ambiguous := (dates[first] != dates["ymd"]) & ~is_blank).any():
        # 14/02/20 seldom starts with its year, and days that are read as years span decades.
        spans = [np.ptp(dates[order][is_ambiguous]) for order in (first, "ymd")]
        others = others if spans[1] < spans[0] else others[:-1]
    for other in others:
        if (differs := (dates[first] != dates[other]) & ~is_blank).any():
            row, options = int(differs.argmax()), [Option("date_order", o) for o in (first, other)]
            days = [dates[order][row].astype("M8[D]") for order in (first, other)]
            problem = t"could be {days[0]} or {days[1]}. Pass {options[0]} or {options[1]}."
            raise _make_cell_error(column, row, problem)
    return dates[first], None if others else first


@lru_cache(maxsize=4096)
def _find_layout(pattern: str) -> _Layout | None:
    """Return the layout of a cell whose digits are all 0, or None if it cannot be a date."""
    if len(pattern) > 100 or len(pattern.lower()) != len(pattern):
        return None
    pattern, layout = pattern.lower(), _Layout({})
    if clock := re.search(_COMPACT_CLOCK, pattern) or re.search(_CLOCK, pattern):
        groups = clock.groupdict()
        layout.spans.update({name: clock.span(name) for name in _FIELDS if groups.get(name)})
        zone_hours = _HOURS_OF_ZONE.get(clock["zone"], 0 if clock["sign"] else None)
        zone_sign = -1 if clock["sign"] == "-" else 1
        layout = layout._replace(
            half=groups.get("half"), zone_hours=zone_hours, zone_sign=zone_sign
        )
        pattern = pattern[: clock.start()].ljust(clock.end()) + pattern[clock.end() :]
    if re.search(r"[^\w\s,./'-]|^[.-]", pattern):
        return None
    words = re.findall(r"[^\W0]+", pattern)
    months = [MONTH_OF_WORD[word] for word in words if word in MONTH_OF_WORD]
    words = words[bool(re.match(r"[^\W0]+\.?,", pattern)) :]  # a weekday in any language
    unknown = [w for w in words if w not in MONTH_OF_WORD and not re.fullmatch(_FILLER_WORD, w)]
    spans: list[Any] = [match.span() for match in re.finditer("0+", pattern)]
    widths = "".join("n" if stop - start < 3 else str(stop - start) for start, stop in spans)
    if unknown and (unknown != ["q"] or widths not in ("4n", "n4")):
        return None
    if months and widths in ("4", "4n", "n4", "nn"):
        year = spans.pop(0 if widths[0] == "4" else 1)
        spans, layout = [year, None, *spans], layout._replace(month=months[-1])
    elif months:
        return None
    elif widths == "8":
        start = spans[0][0]
        spans = [(start, start + 4), (start + 4, start + 6), (start + 6, start + 8)]
    elif widths in ("4n", "n4"):
        spans = spans if widths == "4n" else spans[::-1]
        layout = layout._replace(is_quarter=bool(unknown))
    elif widths in ("nn4", "nnn"):
        layout = layout._replace(needs_order=True)
    elif widths != "4nn":
        return None
    layout.spans.update({name: span for name, span in zip("abc", spans, strict=False) if span})
    return layout


def _read_digits(characters: Array, starts: Array, start: int, stop: int) -> Array:
    values: Array = np.zeros(len(starts), np.int32)
    for offset in range(start, min(stop, start + 6)):  # a fraction has at most microseconds
        values = values * 10 + (characters[offset:].take(starts) - np.uint8(ord("0")))
    return values


def _compute_days(layout: _Layout, fields: dict[str, Array], order: str) -> Array:
    order = order if layout.needs_order else "ymd"
    year, month, day = ("abc"[order.index(part)] for part in "ymd")
    start, stop = layout.spans[year]
    years, months = fields[year], fields[month] + layout.month
    if stop - start < 3:
        years = years + np.where(years < 50, 2000, 1900)
    days = fields[day] if day in layout.spans else np.ones_like(years)
    return _build_days(years, 3 * months - 2 if layout.is_quarter else months, days)


def _build_days(years: Array, months: Array, days: Array) -> Array:
    """Return midnight of each day, or NaT if there is no such day."""
    indices = years * 12 + months - (1970 * 12 + 1)
    first = indices.min(initial=0)
    starts = np.arange(first, indices.max(initial=0) + 2).astype("M8[M]").astype("M8[D]")
    dates = starts[indices - first] + (days - 1).astype("m8[D]")
    is_valid = (months >= 1) & (months <= 12) & (days >= 1) & (dates < starts[indices - first + 1])
    return np.where(is_valid, dates.astype(DATETIME), np.datetime64("NaT", "us"))


def _compute_clock(layout: _Layout, fields: dict[str, Array]) -> Array:
    """Return the time from midnight in UTC, or NaT if it is invalid."""
    hour, minute, second = fields["hour"], fields["minute"], fields["second"]
    is_valid = (hour <= (12 if layout.half else 24)) & (minute < 60) & (second <= 60)
    if layout.half:
        hour = hour % 12 + 12 * (layout.half == "p")
    offset = layout.zone_sign * (fields["zone_hour"] * 60 + fields["zone_minute"])
    seconds = ((hour - (layout.zone_hours or 0)) * 60 + minute - offset) * 60 + second
    start, stop = layout.spans.get("fraction", (0, 0))
    fraction = fields["fraction"] * 10 ** max(6 - (stop - start), 0)
    clock = (seconds * np.int64(10**6) + fraction).view("m8[us]")
    return np.where(is_valid, clock, np.timedelta64("NaT", "us"))


def _is_blank(cell: str) -> bool:
    return cell.casefold() in MISSING_STRINGS or cell.casefold() == "nat"


def _make_cell_error(column: Column, row: int | Array, problem: Any) -> InputError:
    row = row if isinstance(row, int) else int(row.argmax())
    return column.make_error(row, t"{column.take(np.array([row])).strings[0][:60]!r} {problem}")
