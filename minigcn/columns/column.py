"""A typed column that knows the source location of each row."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cached_property
from itertools import compress, repeat
from numbers import Rational
from string.templatelib import Template
from types import NoneType
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from minigcn.errors import InputError

Array = NDArray[Any]
DType = Literal["text", "category", "boolean", "number", "timedelta", "datetime", "vector"]

_NEO4J_SUFFIX = re.compile(r"^.*:((?:start_|end_)?id)(?:\(.*\))?$|:(?:int|long|float|double)$")
_ID_NAME = re.compile(
    r"(?:^|_)(?:id|uid|uuid|guid)$|^(?:user|node|row|item|customer|account|object)id$"
)
_NUMBER_TYPES = int, float, Decimal, np.integer, np.floating, Rational


class ColumnSource:
    """The table that columns come from. This base class is for a list of rows."""

    names: Sequence[str] = ()
    delimiter: str | None = ","
    is_format_known = True  # whether `delimiter` is evidence for the decimal mark
    decimal_marks: set[str] | None = None  # those that `sample_columns` shows, once computed

    def __init__(self, name: str) -> None:
        self.name = name

    def format_location(self, row: int) -> str:
        return f"{self.name}[{row}]"

    def sample_columns(self) -> Iterable[list[str]]:
        """Return the first cells of each text column, as evidence for the decimal mark."""
        return ()

    def get_numbered_names(self) -> list[str]:
        """Return the columns' names if they are only positions, as in a table with no header."""
        names, numbers = list(self.names), list(map(str, range(len(self.names) + 1)))
        return names if names in (numbers[:-1], numbers[1:]) else []  # pandas counts from 0


@dataclass(eq=False, repr=False)  # never modified, but a frozen class is slow to instantiate
class Column:
    """The values of one column, in the type that its source declares.

    values: bool, integer, float, datetime64 or 2-D float. A "timedelta" is in seconds. "text" and
        "category" hold Python strings without padding. Numbers in a "category" are codes.
    missing: the rows without a value. A missing string is "".
    source_rows: the row of `source` for each value, if that is not its index.
    load_objects: returns the source's Python objects, where `values` only approximates them.
    dictionary: the unique strings and each row's index among them, if the source provides that.
    decimal_mark: the mark of the text that numbers were parsed from, or "?" if it showed none.
    """

    name: str
    dtype: DType
    values: Array
    missing: Array
    source: ColumnSource
    source_rows: Array | None = None
    load_objects: Callable[[], Array] | None = None
    dictionary: tuple[list[str], Array] | None = None
    decimal_mark: str = "."

    @classmethod
    def from_strings(
        cls, name: str, strings: list[str], source: ColumnSource, source_rows: Array | None = None
    ) -> Column:
        """Build a text column from strings without padding."""
        values = to_object_array(strings)
        missing = np.zeros(len(values), bool) if all(strings) else ~values.astype(bool)
        column = cls(name, "text", values, missing, source, source_rows)
        column.strings = strings
        return column

    @classmethod
    def from_array(cls, name: str, values: Array, source: ColumnSource) -> Column:
        """Build a column of the array's type."""
        kind = values.dtype.kind
        if np.ma.isMaskedArray(values) or kind not in "biufmM" or values.ndim != 1:
            return cls.from_values(name, values.tolist(), source)
        if kind == "m":
            seconds = cls.from_array(name, values / np.timedelta64(1, "s"), source)
            return replace(seconds, dtype="timedelta", load_objects=lambda: values.astype(object))
        dtype: DType = "boolean" if kind == "b" else "datetime" if kind == "M" else "number"
        load_objects = (lambda: to_object_array(values)) if kind == "M" else None
        return cls(name, dtype, values, values != values, source, load_objects=load_objects)

    @classmethod
    def from_values(cls, name: str, values: Iterable[Any], source: ColumnSource) -> Column:
        """Build a column from Python objects. None, NaN, NaT and pd.NA are missing.

        Values of different types make a text column, in which each number keeps its value.
        """
        values = values if isinstance(values, list) else list(values)
        if (types := set(map(type, values))) == {str}:
            return cls.from_strings(name, list(map(str.strip, values)), source)
        objects = to_object_array(values)
        if float in types and types <= {float, NoneType}:
            floats = objects.astype(np.float64)
            return cls(name, "number", floats, np.isnan(floats), source)
        missing = np.fromiter(map(is_missing, objects), bool, len(objects))
        if typed := _convert_objects(objects[~missing]):
            dtype, present = typed
            array = np.zeros((len(objects), *present.shape[1:]), present.dtype)
            array[~missing] = present
            return cls(name, dtype, array, missing, source, load_objects=lambda: objects)
        column = cls.from_strings(name, list(map(format_value, objects)), source)
        return replace(column, load_objects=lambda: objects)

    def __len__(self) -> int:
        return len(self.values)

    def __bool__(self) -> bool:
        return True

    @property
    def is_numeric(self) -> bool:
        return self.dtype in ("boolean", "number", "timedelta")

    @cached_property
    def strings(self) -> list[str]:
        """Each value as a text file would hold it, which is how ids and categories are matched."""
        if self.dtype in ("text", "category"):
            strings: list[str] = self.values.tolist()
            return strings
        if self.values.dtype.kind in "iu" and not self.missing.any():
            return list(map(str, self.values.tolist()))
        if self.values.dtype.kind == "f" and self.values.itemsize < 8 and not self.load_objects:
            # As a Python float, the float32 0.1 would be "0.10000000149011612".
            return list(map(format_value, np.where(self.missing, np.nan, self.values)))
        return list(map(format_value, self.to_objects()))

    @cached_property
    def unique_strings(self) -> list[str]:
        return self._dictionary[0] if self._dictionary else list(dict.fromkeys(self.strings))

    @cached_property
    def _dictionary(self) -> tuple[list[str], Array] | None:
        if self.values.dtype.kind not in "biu" or self.missing.any():
            return self.dictionary
        unique, codes = np.unique(self.values, return_inverse=True)
        return list(map(str, unique.tolist())), codes

    def look_up(self, mapping: Mapping[str, Any], dtype: Any = np.int64) -> Array:
        """Return `mapping[string]` for each row, or -1 if the string is not a key."""
        strings, codes = self._dictionary or (self.strings, slice(None))
        return np.fromiter(map(mapping.get, strings, repeat(-1)), dtype, len(strings))[codes]

    def map_strings(self, function: Callable[[str], Any], dtype: Any = object) -> Array:
        """Return `function(string)` for each row, calling it once for each unique string."""
        if len(self) < 8:  # deduplication would cost more than it saves
            return np.fromiter(map(function, self.strings), dtype, len(self))
        return self.look_up({string: function(string) for string in self.unique_strings}, dtype)

    def to_objects(self) -> Array:
        """Return the source's Python objects, with None in the missing rows."""
        objects = self.load_objects() if self.load_objects else self.values.astype(object)
        return np.where(self.missing, np.array(None), objects)

    def to_floats(self) -> Array:
        """Return numeric or vector values as float64, with NaN in the missing rows."""
        floats = self.values.astype(np.float64)
        floats[self.missing] = np.nan
        return floats

    def with_floats(
        self, floats: Array, dtype: DType = "number", decimal_mark: str = "."
    ) -> Column:
        """Return the column that was parsed from this one. Its `strings` stay the same."""
        missing = np.isnan(floats) if floats.ndim == 1 else np.isnan(floats).all(axis=1)
        origin = self.source, self.source_rows, self.to_objects
        return Column(self.name, dtype, floats, missing, *origin, decimal_mark=decimal_mark)

    def with_strings(self, strings: list[str]) -> Column:
        return Column.from_strings(self.name, strings, self.source, self.source_rows)

    def take(self, rows: Array) -> Column:
        """Return the given rows, with a missing value for each -1."""

        def select(array: Array, fill: Any) -> Array:
            selected = np.full((len(rows), *array.shape[1:]), fill, array.dtype)
            selected[rows >= 0] = array[rows[rows >= 0]]
            return selected

        load = self.load_objects
        return replace(
            self,
            values=select(self.values, "" if self.values.dtype == object else 0),
            missing=select(self.missing, True),
            source_rows=rows if self.source_rows is None else select(self.source_rows, -1),
            load_objects=load and (lambda: select(load(), None)),
            dictionary=None,
        )

    def count_unique_beyond_float64(self) -> int:
        """Return the count of unique numbers if float64 would merge most of them, or else 0."""
        present = self.to_floats()[~self.missing]
        if np.abs(present).max(initial=0) < 2**53:
            return 0
        count = len(set(compress(self.strings, ~self.missing)))
        return count if count >= 2 * len(np.unique(present)) else 0

    def check_exact_ids(self) -> None:
        """Reject floats so large that their type has rounded the integer ids that they held."""
        if self.values.dtype.kind == "f":
            is_rounded = np.spacing(np.abs(self.values)) > 1
        elif self.dtype == "text" and self.load_objects:
            is_rounded = ~self.missing
        else:
            return
        if self.load_objects and is_rounded.any():  # only some of the objects may be floats
            is_rounded = np.fromiter(map(_is_rounded_integer, self.to_objects()), bool, len(self))
        if is_rounded.any():
            raise self.make_error(
                is_rounded,
                "this id is a float too large for its precision, so its last digits may be lost. "
                "Load the ids as integers or as text.",
            )

    def format_location(self, row: int) -> str:
        source_row = row if self.source_rows is None else self.source_rows[row]
        return self.source.format_location(int(source_row))

    def make_error(self, row: int | str | Array, problem: Template | str) -> InputError:
        """`row` is an index, or else a string or a mask whose first occurrence is reported."""
        if not isinstance(row, int):
            row = self.strings.index(row) if isinstance(row, str) else int(row.argmax())
        return InputError(t"{self.format_location(row)}, column {self.name!r}: {problem}")


def normalize_column_name(name: str) -> str:
    """Return the key that names are compared by: "node_id" for "Node ID", "id" for "pid:ID"."""
    key = re.sub(r"[\s_-]+", "_", name.strip().casefold())
    return _NEO4J_SUFFIX.sub(lambda match: match[1] or "", key) if ":" in key else key


def to_snake_case(name: str) -> str:
    """Return `normalize_column_name` with the words of camel case split: "user_id" for "userID"."""
    return normalize_column_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))


def is_id_name(name: str) -> bool:
    """Whether `name` says that its column holds ids, as uuid, user_id and userId do."""
    return bool(_ID_NAME.search(to_snake_case(name)))


def to_object_array(values: Iterable[Any]) -> Array:
    return np.fromiter(values, object, len(values) if isinstance(values, list) else -1)


def is_missing(value: Any) -> bool:
    if isinstance(value, float | np.generic | Decimal):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def is_number_object(value: Any) -> bool:
    return isinstance(value, _NUMBER_TYPES) and not isinstance(value, bool)


def _is_rounded_integer(value: Any) -> bool:
    return isinstance(value, float | np.floating) and bool(np.spacing(np.abs(value)) > 1)


def format_value(value: Any) -> str:
    """Return `value` as a text file would hold it. 3.0 is "3": pandas makes it of 3 beside NaN."""
    if isinstance(value, str):
        return value.strip()
    if type(value) is int:  # the usual id, for which the checks below are slow
        return str(value)
    if is_missing(value):
        return ""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    if isinstance(value, Decimal) and value.adjusted() < 100 and value == value.to_integral():
        return f"{value.to_integral():f}"
    if isinstance(value, bytes):
        text = value.decode(errors="replace")
        return text.strip() if text.isprintable() and "\ufffd" not in text else value.hex()
    if isinstance(value, list | tuple | np.ndarray) or hasattr(value, "to_list"):
        return f"[{', '.join(format_value(item) or 'nan' for item in np.ravel(value).tolist())}]"
    return str(value)


def _convert_objects(objects: Array) -> tuple[DType, Array] | None:
    """Return the dtype and the array of non-missing objects, or None if they have no common one."""
    types = set(map(type, objects))

    def all_are(*bases: type) -> bool:
        return all(issubclass(object_type, bases) for object_type in types)

    try:
        if types and all_are(bool, np.bool_):
            return "boolean", objects.astype(bool)
        if all_are(timedelta, np.timedelta64):
            return "timedelta", objects.astype("m8[us]") / np.timedelta64(1, "s")
        if all_are(*_NUMBER_TYPES) and bool not in types:
            is_int64 = all_are(int, np.integer) and -(2**63) <= min(objects) <= max(objects) < 2**63
            return "number", objects.astype(np.int64 if is_int64 else np.float64)
        if all_are(date, np.datetime64):
            return "datetime", np.array(list(map(_to_naive_utc, objects)), "M8[us]")
        if all_are(list, tuple, np.ndarray):
            vectors = np.array(objects.tolist()).reshape(len(objects), -1)
            if vectors.dtype.kind in "biuf" and vectors.shape[1] > 1:
                return "vector", vectors.astype(np.float64)
    except ValueError, OverflowError:  # lists of different lengths, or an integer beyond float64
        pass
    return None


def _to_naive_utc(value: Any) -> Any:
    is_aware = isinstance(value, datetime) and value.tzinfo
    return value.astimezone(UTC).replace(tzinfo=None) if is_aware else value
