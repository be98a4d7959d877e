"""Encoders with a feature for each string: categories, text and long tables."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from itertools import chain, compress, repeat
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from minigcn.columns import parsing
from minigcn.columns.column import Array, Column, format_value, is_number_object, to_object_array
from minigcn.columns.encoders.base import (
    MAX_MAGNITUDE,
    ColumnEncoder,
    OnnxBlock,
    SparseEntries,
    select_input_dtype,
    to_dense,
)
from minigcn.columns.parsing import normalize_category, tokenize_text

if TYPE_CHECKING:
    from random import Random

    from minigcn.onnx.builder import Value
    from minigcn.onnx.columns import ColumnInputs

UNSEEN = "\x01"  # a cell that is neither a category nor a token
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,30}(?:\.[0-9]+)?(?:e-[0-9]{1,2})?")


@dataclass(frozen=True)
class VocabularyEncoder(ColumnEncoder):
    """One feature for each string of `vocabulary`. Other strings are skipped."""

    FIELD_OF_KEY: ClassVar = {"values": "vocabulary"}
    IS_INDICATOR = True

    vocabulary: Sequence[str] = ()

    def get_indices(self, strings: Iterable[str]) -> Array:
        """Return each string's index in `vocabulary`, or -1."""
        return np.fromiter(map(self._index_of.get, strings, repeat(-1)), np.int32)

    @cached_property
    def _index_of(self) -> dict[str, int]:
        return {string: index for index, string in enumerate(self.vocabulary)}

    def inverse_transform(self, features: Any) -> Any:
        rows, columns = features.nonzero()
        strings = to_object_array(self.vocabulary)[columns]
        by_row = np.split(strings, np.searchsorted(rows, np.arange(features.shape[0])))[1:]
        return to_object_array(" ".join(row) if len(row) else UNSEEN for row in by_row)

    def format_features(self, features: Array) -> Any:
        return " ".join(compress(self.vocabulary, features)) or "blank or unseen"


@dataclass(frozen=True)
class CategoryEncoder(VocabularyEncoder):
    """One-hot encoding. An exported file also accepts the unnormalized `spellings` of training."""

    KIND = "category"
    FIELD_OF_KEY: ClassVar = {"values": "vocabulary", "spellings": "spellings"}

    spellings: Sequence[str] | None = None

    @classmethod
    def fit(cls, column: Column, max_vocabulary_size: int) -> Self:
        category_of = {cell: normalize_category(cell) for cell in column.unique_strings}
        counts = Counter(column.look_up(category_of, object).tolist())
        vocabulary = _select_vocabulary(counts, 1 if len(counts) < 100 else 2, max_vocabulary_size)
        known = set(vocabulary)
        spellings = [cell for cell in category_of.keys() - known if category_of[cell] in known]
        return cls(column.name, vocabulary, sorted(spellings))

    def parse(self, column: Column, decimal: str | None = None) -> Array:
        """A typed number has no spelling, so 2134 finds the category 02134, and 1.5 finds 1.50."""
        categories = column.map_strings(normalize_category)
        may_have_numbers = column.dtype == "number" or column.load_objects
        if may_have_numbers and len(rows := np.flatnonzero(self.get_indices(categories) < 0)):
            for row, value in zip(rows, column.to_objects()[rows], strict=True):
                if is_number_object(value) and abs(value) < MAX_MAGNITUDE:
                    key = _to_number_key(value)
                    categories[row] = self._category_of_number.get(key) or categories[row]
        return categories

    @cached_property
    def _category_of_number(self) -> dict[int | float, str | None]:
        """The category that spells each number, or None if several do."""
        category_of: dict[int | float, str | None] = {}
        for category in filter(_PLAIN_NUMBER.fullmatch, self.vocabulary):
            key = _to_number_key(Decimal(category))
            category_of[key] = None if key in category_of else category
        return category_of

    def transform(self, parsed: Array) -> Any:
        rows = np.arange(len(parsed))
        return SparseEntries(len(rows), rows, self.get_indices(parsed)).to_csr(self.width)

    def to_onnx(self, inputs: ColumnInputs) -> OnnxBlock:
        return self.to_onnx_indices(inputs).unsqueeze(1), None

    def to_onnx_indices(self, inputs: ColumnInputs) -> Value:
        """Declare the column's input, and return each cell's index in `vocabulary`, or -1."""
        index_of = {normalize_category(value): i for i, value in enumerate(self.vocabulary)}
        categories = {cell: normalize_category(cell) for cell in self.spellings or ()}
        index_of |= {cell: index_of[c] for cell, c in categories.items() if c in index_of}
        index_of |= {value: index for index, value in enumerate(self.vocabulary)}
        return inputs.builder.encode_strings(inputs.declare(self.name, object), index_of)

    def get_feature_names(self) -> list[str]:
        return [f"{self.name}={category}" for category in self.vocabulary]

    def sample_features(self, noise: Array, rng: np.random.Generator) -> Array:
        return np.asarray(rng.integers(-1, self.width, (len(noise), 1)) == np.arange(self.width))

    def sample_cell(self, rng: Random) -> Any:
        return rng.choice(self.vocabulary or [""])

    def describe(self) -> str:
        return f"category, {self.width:,} categories"


class TextEncoder(VocabularyEncoder):
    """A binary bag of words. A parsed cell is its tokens, joined by spaces."""

    KIND = "text"

    @classmethod
    def fit(cls, column: Column, max_vocabulary_size: int) -> Self:
        counts = Counter(chain.from_iterable(set(tokenize_text(cell)) for cell in column.strings))
        # A token that occurs in only one row cannot generalize.
        return cls(column.name, _select_vocabulary(counts, 2, max_vocabulary_size))

    def parse(self, column: Column, decimal: str | None = None) -> Array:
        return column.map_strings(lambda cell: " ".join(tokenize_text(cell)))

    def transform(self, parsed: Array) -> Any:
        bags = [set(text.split()) for text in parsed]
        rows = np.repeat(np.arange(len(bags)), list(map(len, bags)))
        columns = self.get_indices(chain.from_iterable(bags))
        return SparseEntries(len(bags), rows, columns).to_csr(self.width)

    def to_onnx(self, inputs: ColumnInputs) -> OnnxBlock:
        return inputs.count_tokens(inputs.declare(self.name, object), self.vocabulary)

    def get_feature_names(self) -> list[str]:
        return [f"{self.name}:{token}" for token in self.vocabulary]

    def sample_features(self, noise: Array, rng: np.random.Generator) -> Array:
        return rng.random(noise.shape) * self.width < 3

    def sample_cell(self, rng: Random) -> Any:
        return " ".join(rng.sample(self.vocabulary, min(3, self.width)))

    def describe(self) -> str:
        return f"text, {self.width:,} words"


@dataclass(frozen=True)
class LongTableEncoder(VocabularyEncoder):
    """Rows of id, feature and value. As a column, each cell is a dict of values by feature."""

    KIND = "long"
    IS_MATRIX = True
    FIELD_OF_KEY: ClassVar = {"values": "vocabulary", "decimal": "decimal_mark", "centre": "center"}

    decimal_mark: str | None = None
    center: list[float] | None = None  # subtracted from the nonzero values of each feature

    def parse(self, column: Column, decimal: str | None = None) -> SparseEntries:
        cells = [cell or {} for cell in column.to_objects()]
        if (is_invalid := np.array([not isinstance(cell, Mapping) for cell in cells])).any():
            raise column.make_error(is_invalid, "this is not a dict of values by feature.")
        rows = np.repeat(np.arange(len(cells)), list(map(len, cells)))
        objects = [value for cell in cells for value in cell.values()]
        values = Column.from_values(self.name, objects, column.source)
        amounts = self.cast_values(replace(values, source_rows=rows), decimal).to_floats()
        indices = self.get_indices(map(format_value, chain(*cells)))
        return SparseEntries(len(cells), rows, indices, amounts)

    def cast_values(self, column: Column, decimal: str | None) -> Column:
        """Return the long table's column of values as numbers."""
        advice = "Correct it, or remove the row."
        column = parsing.parse_number_column(column, decimal, advice, self.decimal_mark)
        if not (is_valid := np.abs(column.to_floats()) < MAX_MAGNITUDE).all():
            raise column.make_error(~is_valid, f"the value is blank or too large. {advice}")
        return column

    def transform(self, parsed: SparseEntries) -> Any:
        return self._shift_values(parsed, -1).to_csr(self.width)

    def _shift_values(self, entries: SparseEntries, sign: int) -> SparseEntries:
        if not self.center or (values := entries.values) is None:
            return entries
        shifts = sign * np.array(self.center)[entries.columns] * (values != 0)
        return entries._replace(values=values + shifts)

    def sample_features(self, noise: Array, rng: np.random.Generator) -> Array:
        return to_dense(self.transform(self.inverse_transform(noise))) if self.center else noise

    def inverse_transform(self, features: Any) -> SparseEntries:
        from scipy.sparse import csr_array

        entries = csr_array(features).tocoo()
        parsed = SparseEntries(features.shape[0], entries.row, entries.col, entries.data)
        return self._shift_values(parsed, 1)

    def to_onnx(self, inputs: ColumnInputs) -> OnnxBlock:
        dtype = select_input_dtype(inputs, self.name, self.center)
        csr = inputs.declare_sparse(self.width, self.name, dtype)
        if not self.center:
            return csr
        g, values = inputs.builder, csr.values
        centered = values - g.constant(np.array(self.center))[csr.columns]
        values = g.Where(g.Equal(values, np.zeros(1)), values, centered)
        return replace(csr, values=values.astype(np.float32))

    def to_feed(self, input_name: str, parsed: Any) -> dict[str, Array]:
        known, dtype = parsed.columns >= 0, np.float64 if self.center else np.float32
        indptr = np.searchsorted(parsed.rows[known], np.arange(parsed.row_count + 1))
        return {
            f"{input_name}_indptr": indptr.astype(np.int64),
            f"{input_name}_indices": parsed.columns[known].astype(np.int64),
            f"{input_name}_values": parsed.values[known].astype(dtype),
        }

    def get_feature_names(self) -> list[str]:
        return list(self.vocabulary)

    def sample_cell(self, rng: Random) -> Any:
        return dict.fromkeys(rng.sample(self.vocabulary, min(3, self.width)), 1)

    def describe(self) -> str:
        return f"long table, {self.width:,} features"

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"decimal": self.decimal_mark}  # also if it is null


def _to_number_key(number: Any) -> int | float:
    """Return a key that is equal for a number in any type, including float32."""
    return int(number) if number == int(number) else float(np.float32(number))


def _select_vocabulary(counts: Counter[str], min_count: int, max_size: int) -> list[str]:
    """Return the most frequent values. A blank is always kept, to differ from the rare ones."""
    ranked = sorted((v != "", -n, v) for v, n in counts.items() if n >= min_count or v == "")
    return sorted(value for *_, value in ranked[:max_size])
