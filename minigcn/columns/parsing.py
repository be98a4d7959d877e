"""Parsing text cells: numbers such as 1.234,5 or $12, booleans, vectors, categories and tokens.

export/cells.mjs is the JavaScript counterpart.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from itertools import islice
from string.templatelib import Template

import numpy as np

from minigcn.columns.column import Column, ColumnSource, format_value, is_number_object
from minigcn.errors import InputError, Option

MISSING_STRINGS = frozenset(
    ["", "na", "n/a", "#n/a", "null", "none", "?", "-", "--", ".", "—", "–", "\\n"]
) | {"nan", "+nan", "-nan"}
BOOLEAN_STRINGS = {
    **dict.fromkeys(["true", "t", "yes", "y", "wahr", "ja", "vrai", "oui", "sí", "verdadero"], "1"),
    **dict.fromkeys(["false", "f", "no", "n", "falsch", "nein", "faux", "non", "falso"], "0"),
}

_CURRENCY_CODES = (
    "USD|EUR|GBP|CHF|JPY|CNY|RMB|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|RUB|KRW|HKD|SGD|"
    r"ZAR|AED|THB|IDR|MYR|VND|TWD|TRY|ILS|SAR|EGP|NGN|KES|PKR|ARS|CLP|RON|UAH|Rs\.?|Rp|kr\.?|zł|Kč"
)
_CURRENCY = (
    r"(?:US|CA?|AU?|NZ|HK|SG?|MX|NT|R)?\$|[£¥\u20a0-\u20bf฿円元]|"
    rf"^(?:{_CURRENCY_CODES})|(?:{_CURRENCY_CODES})$"
)
_CODE_OF_SIGN = {"$": "USD", "US$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "₹": "INR"}
_CURRENCY_OR_GROUPING = re.compile(rf"{_CURRENCY}|(?<=\d)[\s'’](?=\d{{3}}(?!\d))")
_DURATION = re.compile(
    r"(?=.)(?:(-?\d+) days?(?:$|,? \+?))?(?:(?:(\d+):)?(\d+):([0-5]\d(?:\.\d+)?))?", re.ASCII
)
_GROUPED_BY_POINT = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
_INTEGER_ID = re.compile(r"((?:.*[:/])?-?\d{1,15})(\.0+)?")  # after any side or graph
_NUMBER_BY_MARK = {
    mark: re.compile(
        rf"([+-]?)\s*(?=[{mark}]?\d)([1-9]\d{{0,2}}(?:[{group}]\d{{2,3}})*[{group}]\d{{3}}|\d*)"
        rf"([{mark}]\d*)?([eE][+-]?\d+)?\s*(%?)"
    )
    for mark, group in (".,", ",.")
}

_VECTOR_SEPARATOR = re.compile(r"\s*[,;|]\s*|\s+")
_VECTOR_BRACKETS = re.compile(
    r"(?:(?:array|tensor)\()?[\[({]+(.*?)[\])}]+(?:, (?:dtype|shape)=.*\))?", re.S
)
_NUMPY_SCALAR = re.compile(r"np\.\w+\((.*?)\)")  # as NumPy prints a number in a list
NUMPY_ELLIPSIS = re.compile(r" \.\.\.,?(?=\s)")  # as it truncates a long array

_INTEGRAL_FLOAT = re.compile(r"-?\d{1,15}\.0+")  # pandas writes 3 as 3.0 beside a NaN
_CJK = "\u3040-\u30ff\u3400-\u9fff"  # each Chinese or Japanese character is one token
_TOKEN_BREAKS = r"\s\x00-/:-@\[-`{-¿\u2000-\u206f\u3000-\u303f"
_TOKEN = f"[{_CJK}]|[^{_TOKEN_BREAKS}{_CJK}]+"


def normalize_text(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).casefold()


def normalize_category(cell: str) -> str:
    is_integer = _INTEGRAL_FLOAT.fullmatch(cell)
    return format_value(float(cell)) if is_integer else " ".join(normalize_text(cell).split())


def find_ids(index_of: Mapping[str, int], ids: Iterable[str]) -> list[int]:
    """Return the index of each id, or -1."""
    return [index_of[key] if key in index_of else find_respelled_id(index_of, key) for key in ids]


def find_respelled_id(index_of: Mapping[str, int], node_id: str) -> int:
    """Return the index of 3 for the id 3.0, as pandas writes it, or the reverse. Otherwise -1."""
    match = _INTEGER_ID.fullmatch(node_id)
    return index_of.get(match[1] if match[2] else f"{node_id}.0", -1) if match else -1


def tokenize_text(cell: str) -> list[str]:
    return re.findall(_TOKEN, normalize_text(cell))


def parse_number(cell: str, decimal_mark: str) -> float | None:
    """Return the number in `cell`, NaN if it is missing, or None if it is not a number."""
    if cell.casefold() in MISSING_STRINGS:
        return np.nan
    text = _CURRENCY_OR_GROUPING.sub("", cell).strip().replace("−", "-")
    if text.startswith("(") and text.endswith(")"):  # accounting notation for a negative number
        text = "-" + text[1:-1]
    if not (match := _NUMBER_BY_MARK[decimal_mark].fullmatch(text)):
        return None
    sign, integer, fraction, exponent, percent = match.groups("")
    value = float(f"{sign}0{re.sub('[.,]', '', integer)}.{fraction[1:]}{exponent}")
    return value / 100 if percent else value


def is_number(cell: str) -> bool:
    return parse_number(cell, ".") is not None or parse_number(cell, ",") is not None


def find_currencies(cells: Iterable[str]) -> set[str]:
    return {_CODE_OF_SIGN.get(sign, sign) for cell in cells for sign in re.findall(_CURRENCY, cell)}


def parse_duration(cell: str) -> float | None:
    """Return the seconds in a cell such as 3:45, 1:02:03 or 2 days 01:00:00, or else None."""
    if not (match := _DURATION.fullmatch(cell)):
        return None
    days, hours, minutes, seconds = map(float, match.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def parse_vector(cell: str) -> list[float] | None:
    """Return the numbers in a cell such as `[0.5, -1.2, 3]` or `1,0,0,1`, or else None."""
    cell = _NUMPY_SCALAR.sub(r"\1", cell).replace("None", "nan").replace("null", "nan")
    body = match[1] if (match := _VECTOR_BRACKETS.fullmatch(cell)) else cell
    items = _VECTOR_SEPARATOR.split(body.strip())
    if ";" in body and not re.search(r",\s", body):  # the commas are then decimal marks
        items = body.replace(",", ".").split(";")
    try:
        return list(map(float, items))
    except ValueError:
        return None


def parse_vector_column(column: Column, width: int | None = None) -> Column:
    """Return `column` with the dtype "vector". `width` defaults to that of the first vector."""
    if column.dtype == "vector" and width in (None, column.values.shape[1]):
        return column
    width = width or next((len(items) for items in map(parse_vector, column.strings) if items), 1)
    values = np.full((len(column), width), np.nan)
    for row, cell in enumerate(column.strings):
        if cell.casefold() in MISSING_STRINGS:
            continue
        if NUMPY_ELLIPSIS.search(cell):
            raise column.make_error(row, "this list is truncated with '...'. Write all its values.")
        if (items := parse_vector(cell)) is None or len(items) != width:
            problem = f"{cell[:40]!r} is not a list of {width} numbers like the rest. Correct it."
            raise column.make_error(row, problem)
        values[row] = items
    return column.with_floats(values, "vector")


def parse_boolean_column(column: Column, decimal: str | None, advice: str) -> Column:
    """Return `column` as numbers, with 1 and 0 for words such as yes and no."""
    if not column.is_numeric:
        digits = column.map_strings(lambda cell: BOOLEAN_STRINGS.get(cell.casefold(), cell))
        column = column.with_strings(digits.tolist())
    return parse_number_column(column, decimal, advice)


def parse_duration_column(column: Column, decimal: str | None, advice: Template | str) -> Column:
    """Return `column` in seconds. A plain number is in seconds already."""

    def convert(cell: str) -> str:
        if (seconds := parse_duration(cell)) is None:
            return cell
        return f"{seconds:.9f}".replace(".", decimal or ".")

    if not column.is_numeric:
        column = column.with_strings(column.map_strings(convert).tolist())
    return parse_number_column(column, decimal, advice, ".")


def parse_number_column(
    column: Column, decimal: str | None, advice: Template | str, fitted_mark: str | None = None
) -> Column:
    """Return `column` as finite or missing numbers. `advice` ends the error for any other value.

    `fitted_mark` is the column's decimal mark in training. It applies unless `decimal` is given.
    """
    if not column.is_numeric:
        mark = decimal or fitted_mark
        may_use_comma = mark == "," or (mark == "?" and not column.source.is_format_known)
        if not may_use_comma and (plain := parse_plain_numbers(column, decimal)):
            return plain
        column = _parse_formatted_numbers(column, decimal, advice, fitted_mark)
    if np.count_nonzero(is_infinite := np.isinf(column.values)):
        cell = column.strings[is_infinite.argmax()]
        raise column.make_error(is_infinite, t"{cell[:60]!r} is not a finite number. {advice}")
    return column


def parse_plain_numbers(column: Column, decimal: str | None) -> Column | None:
    """The fast path, for cells that `float` accepts and that are unambiguous. Otherwise None."""
    cells = column.strings
    if np.count_nonzero(column.missing):
        cells = [cell or "nan" for cell in cells]
    try:
        values = np.fromiter(map(float, cells), np.float64, len(cells))
    except ValueError:
        return None
    text = "".join(cells)
    may_be_grouped = "_" in text or (column.source.delimiter == ";" and "." in text)
    if may_be_grouped or np.count_nonzero(np.isinf(values)):
        return None
    if "." in text and not decimal:
        are_ambiguous = map(_GROUPED_BY_POINT.fullmatch, (cell for cell in cells if "." in cell))
        is_in_doubt = all(islice(are_ambiguous, 100)) and _find_table_marks(column.source) == {","}
        if is_in_doubt and all(are_ambiguous):
            return None
    return column.with_floats(values, decimal_mark=decimal or _get_shown_mark(column, text, "."))


def _parse_formatted_numbers(
    column: Column, decimal: str | None, advice: Template | str, fitted_mark: str | None
) -> Column:
    values, text = np.full(len(column), np.nan), column
    if column.load_objects:  # a number among strings is not subject to their decimal mark
        objects = column.to_objects()
        is_typed = np.array([is_number_object(o) or type(o) is bool for o in objects], bool)
        values[is_typed] = objects[is_typed]
        text = column.take(np.where(is_typed, -1, np.arange(len(column))))
    mark = decimal or (_check_fitted_mark(text, fitted_mark) if fitted_mark else _infer_mark(text))
    numbers = {cell: parse_number(cell, mark) for cell in text.unique_strings}
    for cell, number in numbers.items():
        if number is None and is_number(cell):
            problem = f"{cell!r} does not use the decimal mark {mark!r}. Use one mark throughout."
            raise text.make_error(cell, problem)
        if number is None:
            raise text.make_error(cell, t"{cell[:60]!r} is not a finite number. {advice}")
    values = np.where(text.missing, values, text.look_up(numbers, np.float64))
    mark = decimal or _get_shown_mark(column, "".join(numbers), mark)
    return column.with_floats(values, decimal_mark=mark)


def _get_shown_mark(column: Column, text: str, parsed_mark: str) -> str:
    """Return the mark to save for a column whose cells join to `text`, or "?" if it shows none."""
    delimiter = column.source.delimiter
    if parsed_mark == "," and "." in text:
        return ","
    if "," not in text and (delimiter == "," or ("." in text and delimiter != ";")):
        return "."
    return parsed_mark if "," in text or "." in text else "?"


def _check_fitted_mark(column: Column, fitted_mark: str) -> str:
    """Other cells never change a cell's value: 1,250 is parsed as in training, or is an error."""
    marks = _find_unambiguous_marks(column.unique_strings)
    if not marks and any("." in cell or "," in cell for cell in column.unique_strings):
        table_marks = _find_table_marks(column.source)
        marks = set() if fitted_mark in table_marks else table_marks
    if fitted_mark != "?" and marks <= {fitted_mark}:
        return fitted_mark
    for cell in column.unique_strings:
        with_point, with_comma = parse_number(cell, "."), parse_number(cell, ",")
        if with_point is not None and with_comma is not None and abs(with_point - with_comma) > 0:
            raise _make_ambiguity_error(column, cell)
    return min(marks, default=".")


def _infer_mark(column: Column) -> str:
    """Infer the decimal mark from the column, then from its table, then from the delimiter."""
    cells = column.unique_strings
    if marks := _find_unambiguous_marks(cells):
        if len(marks) == 1:
            return marks.pop()
        return min(".,", key=lambda mark: sum(parse_number(c, mark) is None for c in cells))
    ambiguous = next((c for c in cells if re.search(r"\d[.,]\d", c) and is_number(c)), None)
    if ambiguous is None:
        return "."
    if len(marks := _find_table_marks(column.source)) == 1:
        return min(marks)
    delimiter = column.source.delimiter
    if delimiter == "," or (delimiter != ";" and "," not in ambiguous):
        return "."
    if delimiter == ";" and "." not in ambiguous:
        return ","
    raise _make_ambiguity_error(column, ambiguous)


def _find_table_marks(source: ColumnSource) -> set[str]:
    """Return the decimal marks that the table's columns of numbers show."""
    if source.decimal_marks is None:
        samples = (cells for cells in source.sample_columns() if all(map(is_number, cells)))
        source.decimal_marks = set().union(*map(_find_unambiguous_marks, samples))
    return source.decimal_marks


def _find_unambiguous_marks(cells: Iterable[str]) -> set[str]:
    """Return the decimal marks of the cells that parse with only one of the two."""
    separated = (cell for cell in cells if "." in cell or "," in cell)
    valid_marks = ([m for m in ".," if parse_number(cell, m) is not None] for cell in separated)
    return {marks[0] for marks in valid_marks if len(marks) == 1}


def _make_ambiguity_error(column: Column, cell: str) -> InputError:
    return column.make_error(
        cell,
        t"the separator in {cell!r} could be a decimal mark or a thousands separator. "
        t"Give the decimal mark with {Option('decimal', '.')} or {Option('decimal', ',')}",
    )
