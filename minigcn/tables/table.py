"""A table of named columns, from a file or a data frame."""

import re
from collections.abc import Iterable
from string.templatelib import Template

import numpy as np

from minigcn.columns.column import Column, ColumnSource, normalize_column_name
from minigcn.errors import InputError, Option

PREFIX_ROWS = 5000


class Table(ColumnSource):
    names: list[str]
    has_header = True
    index: Column | None = None  # a data frame's unnamed integer index
    # What a graph file may declare besides its edges.
    declared_nodes: list[str] | None = None
    is_declared_two_sided = is_declared_directed = False

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.column_cache: dict[int, Column] = {}
        self.ignore_reasons: dict[str, str] = {}  # of the columns that are no features by default

    def read_column(self, index: int) -> Column:
        raise NotImplementedError

    def get_column(self, index: int) -> Column:
        if index not in self.column_cache:
            self.column_cache[index] = self.read_column(index)
        return self.column_cache[index]

    def get_strings(self, index: int) -> list[str]:
        return self.get_column(index).strings

    def get_first_strings(self, index: int) -> list[str]:
        """Return at most `PREFIX_ROWS` first cells of a column."""
        column = self.get_column(index)
        return column.take(np.arange(min(len(column), PREFIX_ROWS))).strings

    def sample_columns(self) -> Iterable[list[str]]:
        for column in map(self.get_column, range(min(len(self.names), 200))):
            if column.dtype in ("text", "category"):
                yield column.strings[:200]

    def find_column(self, *names: str | None) -> int | None:
        """Return the index of the first of `names` that the table has, in any letter case."""
        keys = list(map(normalize_column_name, self.names))
        for name in filter(None, names):
            if keys.count(key := normalize_column_name(name)) > 1:
                raise ValueError(f"{self.name} has two columns named {name!r}. Rename one.")
            if key in keys:
                return keys.index(key)
        return None

    def require_column(self, name: str, advice: Option | Template | str) -> int:
        """Return the index of a column given by name, or by its number from 1.

        `advice` ends the error if there is none. It can be the option that gave `name`.
        """
        if (index := self.find_column(name)) is not None:
            return index
        if name.isdigit() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        if isinstance(advice, Option):
            advice = t"Name an existing column with {advice}."
        listing = ", ".join(map(repr, self.names[:12])) + ", …" * (len(self.names) > 12)
        if not self.has_header:
            listing, advice = "columns with no header", "Give its number, counted from 1."
        raise InputError(t"{self.name} has no column {name!r}, only {listing}. {advice}")

    def get_named_indices(self) -> list[int]:
        """Return all columns except the unnamed row index that pandas and R write."""
        return [i for i, name in enumerate(self.names) if not re.fullmatch(r"|Unnamed: \d+", name)]
