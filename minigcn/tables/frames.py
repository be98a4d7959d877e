"""Typed columns from a pandas, polars or Arrow-compatible frame, or from a dict."""

import re
import sys
from collections.abc import Callable, Mapping, Sized
from dataclasses import replace
from datetime import timedelta
from importlib import import_module
from itertools import pairwise
from typing import Any

import numpy as np

from minigcn.columns.column import Column, format_value, to_object_array
from minigcn.extras import import_optional
from minigcn.tables.table import Table


class FrameTable(Table):
    uses_bytes_repr = False  # whether the cell b"a" is the text "b'a'", and not "a"

    def __init__(self, frame: Any, name: str) -> None:
        super().__init__(name)
        frame = _load_frame(frame, name)
        if (index := getattr(frame, "index", None)) is not None:
            if any(index.names) or index.dtype.kind not in "iu":
                index_name = None if any(index.names) else "id"
                frame = frame.reset_index(names=index_name, allow_duplicates=True)
            else:
                self.index = Column.from_array("index", index.to_numpy(), self)
        labels = list(frame if isinstance(frame, Mapping) else frame.columns)
        if len(set(labels)) < len(labels):
            raise ValueError(f"{name} has two columns with the same name. Rename one.")
        self.names = [str(label).strip() for label in labels]
        columns = [frame[label] for label in labels]
        if isinstance(frame, Mapping):
            _check_same_row_order(dict(zip(self.names, columns, strict=True)), name)
        columns = [list(c.values()) if isinstance(c, Mapping) else c for c in columns]
        self._data: list[Any] = [c if isinstance(c, Sized) else list(c) for c in columns]
        lengths = dict(zip(self.names, map(len, self._data), strict=True))
        if len(set(lengths.values())) != 1:
            raise ValueError(f"{name} needs columns of equal length, but has {lengths}.")

    def format_location(self, row: int) -> str:
        return f"{self.name}, row {row}"

    def read_column(self, index: int) -> Column:
        column = self._convert_column(self.names[index], self._data[index])
        if self.uses_bytes_repr and column.dtype in ("text", "category"):
            pairs = zip(column.to_objects(), column.strings, strict=True)
            strings = [str(cell) if isinstance(cell, bytes) else text for cell, text in pairs]
            return replace(column, values=to_object_array(strings), dictionary=None)
        return column

    def _convert_column(self, name: str, data: Any) -> Column:
        if _get_library(data) == "pyarrow":
            data = data.to_pandas(integer_object_nulls=True)
        library = _get_library(data)
        if library == "pandas":
            return self._from_pandas(name, sys.modules["pandas"].Series(data, copy=False))
        if library == "polars":
            return self._from_polars(name, data)
        if isinstance(data, np.ndarray):
            return Column.from_array(name, data, self)
        return Column.from_values(name, data, self)

    def _from_pandas(self, name: str, series: Any) -> Column:
        dtype = series.dtype
        if dtype.name == "category" or dtype.name.startswith("dictionary"):  # the latter is Arrow's
            column = self._factorize(name, series, format_value)
            return replace(column, dtype="category", load_objects=lambda: to_object_array(series))
        if dtype.type is str:
            return self._factorize(name, series, str.strip)
        if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):  # a nullable dtype
            values = series.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
            column = Column.from_array(name, values, self)
            column = replace(column, missing=column.missing | series.isna().to_numpy())
        elif getattr(dtype, "tz", None):
            column = Column.from_array(name, series.dt.tz_convert(None).to_numpy(), self)  # in UTC
        elif isinstance(dtype, np.dtype):
            column = Column.from_array(name, series.to_numpy(), self)
            if dtype.kind not in "mM":
                return column
        else:
            return Column.from_values(name, series, self)
        # Saved categories have the text of pandas' scalars.
        return replace(column, load_objects=lambda: to_object_array(series))

    def _factorize(self, name: str, series: Any, to_string: Callable[[Any], str]) -> Column:
        """Build a text column that creates one Python string for each unique value."""
        codes, uniques = series.factorize()
        objects = uniques.to_numpy(object).tolist()
        strings = list(map(to_string, objects)) + [""] * bool((codes < 0).any())  # for the code -1
        is_unique = strings == objects or len(set(strings)) == len(strings)  # not for "a" and " a"
        unique = Column.from_strings(name, strings, self)
        values, missing = unique.values[codes], unique.missing[codes]
        dictionary = (strings, codes) if is_unique else None
        return Column(name, "text", values, missing, self, dictionary=dictionary)

    def _from_polars(self, name: str, series: Any) -> Column:
        dtype = str(series.dtype)
        if re.fullmatch(r"U?Int(8|16|32|64)", dtype) and not series.null_count():
            return Column.from_array(name, series.to_numpy(), self)
        if dtype.startswith("Float"):  # null becomes NaN
            return Column.from_array(name, series.to_numpy(), self)
        column = Column.from_values(name, series.to_list(), self)
        if dtype.startswith(("Categorical", "Enum")):
            return replace(column.with_strings(column.strings), dtype="category")
        return column


def convert_arrow_table(table: Any) -> Any:
    """Return a pyarrow table as a pandas frame of the same types."""
    frame = table.to_pandas(integer_object_nulls=True)  # float64 would round large ids
    for field in table.schema:
        if str(field.type) == "month_day_nano_interval":  # as DuckDB gives a duration
            frame[field.name] = [
                value and timedelta(30 * value.months + value.days, value.nanoseconds / 1e9)
                for value in table[field.name].to_pylist()
            ]
    for column in (table.schema.pandas_metadata or {}).get("columns", ()):
        if column["pandas_type"] == "categorical" and column["name"] in frame:
            frame[column["name"]] = frame[column["name"]].astype("category")  # lost for numbers
    return frame


def _get_library(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def _load_frame(frame: Any, name: str) -> Any:
    """Return `frame` as a pandas or polars frame, or as a mapping of columns."""
    classes = {(c.__module__.partition(".")[0], c.__name__) for c in type(frame).__mro__}
    if isinstance(frame, Mapping) or classes & {("pandas", "DataFrame"), ("polars", "DataFrame")}:
        return frame
    if ("polars", "LazyFrame") in classes:
        return frame.collect()
    if isinstance(frame, np.ndarray) and frame.dtype.names:
        return {field: frame[field] for field in frame.dtype.names}
    is_column = classes & {("pandas", "Series"), ("polars", "Series"), ("pyarrow", "ChunkedArray")}
    if hasattr(frame, "__arrow_c_stream__") and not is_column:
        import_optional("pandas")
        return convert_arrow_table(import_module("pyarrow").table(frame))
    if hasattr(frame, "columns") and hasattr(frame, "compute"):  # Dask
        return frame.compute()
    raise ValueError(
        f"{name} is a {type(frame).__name__}. Pass a path, a data frame or a dict of columns."
    )


def _check_same_row_order(columns: dict[str, Any], table_name: str) -> None:
    """Series or dicts with the same keys in different orders could be joined in two ways."""
    keyed = [(name, c) for name, c in columns.items() if hasattr(c, "keys")]
    for (first_name, first), (name, column) in pairwise(keyed):
        keys, first_keys = column.keys(), first.keys()
        if hasattr(keys, "equals") and keys.equals(first_keys):  # a pandas index
            continue
        if list(keys) != list(first_keys) and set(keys) == set(first_keys):
            raise ValueError(
                f"{table_name}: the columns {first_name!r} and {name!r} have the same index in "
                "different orders. Pass a pandas.DataFrame of them to align the rows by index, or "
                "lists to align them by position."
            )
