"""Encoders of numbers, booleans, durations, vectors, dates and matrices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from minigcn.columns import date_features, parsing
from minigcn.columns.column import Array, Column
from minigcn.columns.date_parsing import DateFormat, parse_dates
from minigcn.columns.encoders.base import (
    MAX_MAGNITUDE,
    ColumnEncoder,
    OnnxBlock,
    list_indexed_names,
    select_input_dtype,
    to_dense,
)
from minigcn.precision import MAX_COLUMN_OFFSET_RATIO

if TYPE_CHECKING:
    from random import Random

    from minigcn.onnx.builder import Value
    from minigcn.onnx.columns import ColumnInputs


@dataclass(frozen=True)
class NumberEncoder(ColumnEncoder):
    """(value − center) / scale, with `fill` for a missing value, and optionally an indicator."""

    KIND = "number"
    FIELD_OF_KEY: ClassVar = {
        **{"decimal": "decimal_mark", "centre": "center", "scale": "scale"},
        **{"fill": "fill", "flag_blanks": "has_missing_indicator"},
    }

    fill: Any = 0.0
    has_missing_indicator: bool = False
    decimal_mark: str | None = None
    center: Any = None  # only where float32 could not distinguish the values
    scale: float | None = None  # only in format version 1

    @classmethod
    def cast(cls, column: Column, decimal: str | None, fitted_mark: str | None = None) -> Column:
        advice = "The column is used as a number: correct it, or leave it blank."
        return parsing.parse_number_column(column, decimal, advice, fitted_mark)

    @classmethod
    def fit(cls, column: Column, max_vocabulary_size: int) -> Self:
        present = column.to_floats()[~column.missing]
        if column.count_unique_beyond_float64():
            raise ValueError(
                f"{column.source.name}, column {column.name!r}: the values differ only beyond the "
                f"precision of float64. Subtract about {present[0]:.0f} from them."
            )
        fill, center = _compute_fill_and_center(present)
        return cls(
            column.name, fill, len(present) < len(column), column.decimal_mark, center or None
        )

    def parse(self, column: Column, decimal: str | None = None) -> Array:
        values = self._cast_as_fitted(column, decimal).to_floats()
        centered = values - self.center if self.center else values
        if np.count_nonzero(is_large := np.abs(centered) >= MAX_MAGNITUDE):
            problem = f"this number is too large: the limit is {MAX_MAGNITUDE:g}. Correct it."
            raise column.make_error(int(np.nonzero(is_large)[0][0]), problem)
        return values

    def _cast_as_fitted(self, column: Column, decimal: str | None) -> Column:
        return self.cast(column, decimal, self.decimal_mark)

    def transform(self, parsed: Array) -> Array:
        values = parsed[:, None] if parsed.ndim == 1 else parsed
        missing = np.isnan(values)
        features = self._normalize(np.where(missing, self.fill, values))
        if self.has_missing_indicator:
            return np.column_stack([features, missing.any(axis=1)])
        return features

    def _normalize(self, values: Any) -> Array:
        normalized = np.subtract(values, self.center or 0) / (self.scale or 1)
        return np.asarray(normalized, np.float32)

    def inverse_transform(self, features: Any) -> Array:
        values = to_dense(features).astype(np.float64)
        if self.has_missing_indicator:
            missing = (values[:, -1:] > 0) & (values[:, :-1] == self._normalize(self.fill))
            values = np.where(missing, np.nan, values[:, :-1])
        values = values * (self.scale or 1) + (self.center or 0)
        return values.reshape(len(values), *np.shape(self.fill))

    def to_onnx(self, inputs: ColumnInputs) -> OnnxBlock:
        g, dtype = inputs.builder, select_input_dtype(inputs, self.name, self.center)
        values = inputs.declare(self.name, dtype, *np.shape(self.fill))
        values = values if np.ndim(self.fill) else values.unsqueeze(1)
        features = inputs.check_finite(self.normalize_onnx(values), self.name)
        if self.has_missing_indicator:
            missing = g.ReduceMax(g.IsNaN(values).astype(np.float32), axes=[1])
            features = g.Concat(features, missing, axis=1)
        return None, features

    def normalize_onnx(self, values: Value) -> Value:
        """Fill, center and scale the matrix `values`, which has a column for each of `fill`."""
        g, dtype = values.g, values.dtype
        values = g.Where(g.IsNaN(values), np.array(self.fill, dtype), values)
        if self.center is not None or self.scale is not None:
            values = (values - np.array(self.center or 0, dtype)) / float(self.scale or 1)
        return values.astype(np.float32)

    def get_feature_names(self) -> list[str]:
        names = list_indexed_names(self.name, len(self.fill)) if np.ndim(self.fill) else [self.name]
        return names + [f"{self.name} is blank"] * self.has_missing_indicator

    def sample_features(self, noise: Array, rng: np.random.Generator) -> Array:
        if self.center is not None:  # float64 has few digits left beside a large center
            values = noise[:, : np.size(self.fill)].astype(np.float64) * (self.scale or 1)
            noise = np.c_[self._normalize(values + self.center), noise[:, np.size(self.fill) :]]
        if not self.has_missing_indicator:
            return noise
        missing = rng.random((len(noise), 1)) < 0.2
        return np.hstack([np.where(missing, self._normalize(self.fill), noise[:, :-1]), missing])

    def sample_cell(self, rng: Random) -> Any:
        return None if self.has_missing_indicator and rng.random() < 0.3 else self.fill

    def format_features(self, features: Array) -> Any:
        if self.has_missing_indicator and features[-1]:
            return "blank"
        if np.ndim(self.fill):
            items = self.inverse_transform(features[None])[0, :2]
            return f"[{', '.join(f'{item:.3g}' for item in items)}, ...]"
        return super().format_features(features) * (self.scale or 1) + (self.center or 0)

    def describe(self) -> str:
        description = super().describe() if np.ndim(self.fill) else self.KIND
        return description + ", blanks filled and flagged" * self.has_missing_indicator


class BooleanEncoder(NumberEncoder):
    """1 for true, and 0 for false or missing."""

    KIND = "boolean"

    @classmethod
    def cast(cls, column: Column, decimal: str | None, fitted_mark: str | None = None) -> Column:
        advice = "The column is used as a boolean: correct it, or leave it blank."
        return parsing.parse_boolean_column(column, decimal, advice)

    @classmethod
    def fit(cls, column: Column, max_vocabulary_size: int) -> Self:
        return cls(column.name, 0.0, bool(column.missing.any()))

    def sample_cell(self, rng: Random) -> Any:
        return None if super().sample_cell(rng) is None else rng.random() < 0.5


class DurationEncoder(NumberEncoder):
    """A number of seconds, from a `timedelta` or from text such as 1:02:03."""

    KIND = "duration"

    @classmethod
    def cast(cls, column: Column, decimal: str | None, fitted_mark: str | None = None) -> Column:
        advice = "The column is used as a duration: write it as 1:02:03, or in seconds."
        return replace(parsing.parse_duration_column(column, decimal, advice), decimal_mark=".")

    def describe(self) -> str:
        return super().describe().replace(self.KIND, NumberEncoder.KIND)


class VectorEncoder(NumberEncoder):
    """A list of numbers in each cell, such as an embedding. `fill` has each item's median."""

    KIND = "vector"

    @classmethod
    def cast(cls, column: Column, decimal: str | None, fitted_mark: str | None = None) -> Column:
        return parsing.parse_vector_column(column)

    @classmethod
    def fit(cls, column: Column, max_vocabulary_size: int) -> Self:
        values = column.to_floats()
        present = (items[~np.isnan(items)] for items in values.T)
        medians, centers = map(list, zip(*map(_compute_fill_and_center, present), strict=True))
        center = centers if any(centers) else None
        return cls(column.name, medians, bool(np.isnan(values).any()), center=center)

    def _cast_as_fitted(self, column: Column, decimal: str | None) -> Column:
        return parsing.parse_vector_column(column, len(self.fill))


@dataclass(frozen=True)
class DateEncoder(VectorEncoder):
    """The `parts` of a date, as `compute_date_features` gives them. They are its ONNX input too."""

    KIND = "date"
    FIELD_OF_KEY: ClassVar = {
        **{"fill": "fill", "flag_blanks": "has_missing_indicator", "parts": "parts"},
        **{"origin": "origin", "order": "order", "unit": "unit", "past_only": "is_past_only"},
    }

    parts: Sequence[str] = ()
    origin: float = 0.0
    order: str | None = None
    unit: str | None = None
    is_past_only: bool = False  # whether a date later than its row's time is blank

    @property
    def uses_time(self) -> bool:
        return self.is_past_only or "age" in self.parts

    def parse(
        self, column: Column, decimal: str | None = None, row_times: Array | None = None
    ) -> Array:
        return self.encode_dates(
            parse_dates(column, DateFormat(self.order, self.unit))[0], row_times
        )

    def encode_dates(self, dates: Array, row_times: Array | None) -> Array:
        if self.is_past_only and row_times is not None:
            dates = date_features.hide_future_dates(dates, row_times, "hour" in self.parts)
        return date_features.compute_date_features(dates, row_times, self.parts, self.origin)

    def fit_fill(self, values: Array) -> Self:
        """Return a copy with the medians of `values`, which are from `encode_dates`."""
        fill = [_compute_fill_and_center(items[~np.isnan(items)])[0] for items in values.T]
        return replace(self, fill=fill, has_missing_indicator=bool(np.isnan(values).any()))

    def get_feature_names(self) -> list[str]:
        suffixes = {"age": [" age"], "days": [" days"]}
        names = [s for p in self.parts for s in suffixes.get(p, [f" {p} sine", f" {p} cosine"])]
        return [self.name + name for name in names + [" is blank"] * self.has_missing_indicator]

    def sample_cell(self, rng: Random) -> Any:
        return f"2020-01-{rng.randrange(10, 29)} {rng.randrange(10, 24)}:30"

    def format_features(self, features: Array) -> Any:
        if self.has_missing_indicator and features[-1]:
            return "blank"
        if self.parts[0] == "age":
            return f"{features[0]:.3g} days earlier"
        if self.parts[0] == "days":
            return str(np.datetime64(int((features[0] + self.origin) // 1), "D"))
        turns = np.arctan2(features[0::2][: len(self.parts)], features[1::2]) / (2 * np.pi) % 1
        weekdays = ["Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday"]
        return " ".join(
            weekdays[round(turn * 7) % 7] if part == "weekday" else f"{round(turn * 24) % 24}h"
            for part, turn in zip(self.parts, turns.tolist(), strict=True)
        )

    def describe(self) -> str:
        noun = "date" if self.parts[0] in ("age", "days") else "time"
        return f"{noun}: {', '.join(self.parts)}" + "; blank if after the time" * self.is_past_only


@dataclass(frozen=True)
class MatrixEncoder(ColumnEncoder):
    """A feature matrix, less any `center`. As a column, each cell is one of its rows."""

    KIND = "matrix"
    IS_MATRIX = True
    FIELD_OF_KEY: ClassVar = {"width": "column_count", "centre": "center"}

    column_count: int
    center: list[float] | None = None  # only where float32 could not distinguish the values

    def parse(self, column: Column, decimal: str | None = None) -> Array:
        return parsing.parse_vector_column(column, self.column_count).to_floats()

    def transform(self, parsed: Any) -> Any:
        return (to_dense(parsed) - self.center).astype(np.float32) if self.center else parsed

    def inverse_transform(self, features: Any) -> Any:
        return super().inverse_transform(features) + (self.center or 0)

    def sample_features(self, noise: Array, rng: np.random.Generator) -> Array:
        return np.asarray(self.transform(self.inverse_transform(noise)))

    def to_onnx(self, inputs: ColumnInputs) -> OnnxBlock:
        dtype = select_input_dtype(inputs, self.name, self.center)
        values = inputs.declare(self.name, dtype, self.column_count)
        values = values - np.array(self.center) if self.center else values
        return None, inputs.check_finite(values.astype(np.float32), self.name)

    def get_feature_names(self) -> list[str]:
        return list_indexed_names(self.name, self.column_count)

    def sample_cell(self, rng: Random) -> Any:
        return [round(rng.random(), 2) for _ in range(self.column_count)]


@dataclass(frozen=True)
class RepeatsEncoder(ColumnEncoder):
    """How often an edge's pair of nodes is listed. It is computed from the edges, with no input."""

    KIND = "repeats"

    name: str = "repeats"

    def to_onnx(self, inputs: ColumnInputs) -> OnnxBlock:
        return None, inputs.count_repeats().unsqueeze(1)

    def to_feed(self, input_name: str, parsed: Any) -> dict[str, Array]:
        return {}

    def describe(self) -> str:
        return "number: how often the pair is listed"


@dataclass(frozen=True)
class AggregateEncoder(ColumnEncoder):
    """One feature that `read_database` computes by its `recipe`. With a `log_unit`, the feature is
    the signed log1p of a value in that unit.
    """

    KIND = "aggregate"
    FIELD_OF_KEY: ClassVar = {"recipe": "recipe", "log_unit": "log_unit", "seconds": "is_seconds"}

    recipe: Any = None
    log_unit: float = 0.0
    is_seconds: bool = False

    def format_features(self, features: Array) -> Any:
        value = float(features[0])
        if self.log_unit:
            value = np.copysign(np.expm1(abs(value)), value) * self.log_unit
        if (span := self.recipe["span"]) and np.isclose(value, span, rtol=1e-5):
            return "none, or longer than in training"
        return f"{value / 86_400:.4g} days" if self.is_seconds else float(f"{value:.4g}")


def _compute_fill_and_center(values: Array) -> tuple[float, float]:
    """Return the median, and again if float32 could not distinguish `values` around it, or 0."""
    if len(values) == 0:
        return 0.0, 0.0
    median = float(np.median(values))
    with np.errstate(invalid="ignore"):  # `parse` rejects an infinity
        spread = np.ptp(np.quantile(values, [0.1, 0.9])) or np.ptp(values)
    return median, median if 0 < MAX_COLUMN_OFFSET_RATIO * spread < abs(median) else 0.0
