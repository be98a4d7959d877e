"""Encoding the columns of a table as the values that are looked up and aggregated."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from minigcn.columns import encoders
from minigcn.columns.column import Array, Column, to_object_array
from minigcn.columns.parsing import is_number
from minigcn.columns.time_column import TimeColumn, holds_dates
from minigcn.columns.type_inference import CONSTANT, DATES, Inference, infer_encoder
from minigcn.database.linking import Database, LinkedTable
from minigcn.database.schema import ROWS, DateColumn, Names, get_columns
from minigcn.database.times import fit_date_column, to_recorded_seconds
from minigcn.graph.warning import warn
from minigcn.history.feature_blocks import Scale
from minigcn.tables.options import TableOptions
from minigcn.tables.times import Times

type Encoder = encoders.ColumnEncoder | DateColumn

SAMPLE_SIZE = 20_000  # rows, that an encoder is fitted on
MAX_VOCABULARY_SIZE = 64
MAX_KEY_CATEGORY_COUNT, MIN_KEY_COVERAGE = 16, 0.6  # a key with few usual values is a category too
MAX_INVALID_FRACTION = 0.1  # of the cells of a column of numbers
MAX_LOG_CORRELATION = 0.97  # a number that is less linear in its logarithm also gives that


class Value(NamedTuple):
    """The feature at `offset` of `column`, in the table that `keys` lead to.

    center, deviation: its mean and its standard deviation in the training period.
    """

    name: str
    column: str
    offset: int = 0
    is_logged: bool = False
    center: float = 0.0
    deviation: float = 1.0
    keys: Names = ()


class Candidate(NamedTuple):
    """`kind` is "number", "partial" if it has blanks, "flag", or a statistic of dates.

    Where there are too many candidates, those of the lowest `rank` are kept.
    """

    value: Value
    kind: str
    rank: float = 0


def fit_encoder(
    table: LinkedTable, column: Column, rows: Array, end: float, options: TableOptions
) -> Encoder | str:
    """Return an encoder for those `rows` of the training period, or why there is none."""
    override, sample = get_override(options, table.name, column.name), column.take(rows)
    inference: Inference = encoders.ENCODER_CLASSES.get(override or "", "")
    if override == "ignore":
        return ""
    if sample.missing.all():
        return "blank in the training period"
    if column.name in table.layout.keys and not override:
        counts = np.sort(np.unique_counts(sample.take(np.flatnonzero(~sample.missing)).strings)[1])
        is_category = counts[-MAX_KEY_CATEGORY_COUNT:].sum() > MIN_KEY_COVERAGE * len(rows)
        is_category &= len(rows) > 4 * len(counts) and table.name != ROWS
        is_category &= not table.layout.keys[column.name].is_cyclic
        return encoders.CategoryEncoder.fit(sample, MAX_KEY_CATEGORY_COUNT) if is_category else ""
    if not override:
        infer = partial(infer_encoder, decimal=options.decimal)
        inference, sample = _parse_leniently(infer, sample, table.name != ROWS)[0]
    if inference == DATES or (override == "number" and holds_dates(sample)):
        spec = fit_date_column(Times(column, *TimeColumn.fit(column, options.date_order)), end)
        return spec._replace(is_known_in_advance=bool(override))
    if isinstance(inference, str):
        return "constant in the training period" if inference == CONSTANT else inference
    return inference.fit(inference.cast(sample, options.decimal), MAX_VOCABULARY_SIZE)


def get_override(options: TableOptions, table: str, column: str) -> str | None:
    """Return the option that names TABLE.COLUMN or COLUMN, such as "ignore"."""
    names = TableOptions(ignore=[f"{table}.{column}", column]).overrides
    return next(filter(None, map(options.overrides.get, names)), None)


def encode_column(table: LinkedTable, name: str, encoder: Encoder, options: TableOptions) -> None:
    """Store the seconds of a date, or else a float32 or CSC matrix with NaN for a blank number."""
    (column,) = get_columns(table.table, (name,))
    if isinstance(encoder, DateColumn):
        dates = encoder.parser.parse(column, options.date_order)
        table.columns[name] = to_recorded_seconds(column, dates, encoder)
        return
    parse = partial(encoder.parse, decimal=options.decimal)
    parsed, error = _parse_leniently(parse, column, table.name != ROWS)
    warn([error] if error else [])
    matrix = encoder.transform(parsed)
    if isinstance(encoder, encoders.NumberEncoder):
        width = np.size(encoder.fill)
        matrix[:, :width][np.isnan(parsed).reshape(-1, width)] = np.nan
    table.columns[name] = matrix.tocsc() if issparse(matrix) else np.asfortranarray(matrix, "f4")


def _parse_leniently[Result](
    parse: Callable[[Column], Result], column: Column, allows_invalid: bool
) -> tuple[Result, str | None]:
    """Among numbers, a few cells such as "pending" count as blank. Also return a note on those."""
    try:
        return parse(column), None
    except ValueError:
        is_invalid = ~(column.map_strings(is_number, bool) | column.missing)
        count = np.count_nonzero(is_invalid)
        if not (allows_invalid and 0 < count <= MAX_INVALID_FRACTION * np.sum(~column.missing)):
            raise
    problem = f"this cell is not a number, so it counts as blank ({count:,} cells affected)."
    cleaned = column.with_strings(
        np.where(is_invalid, "", to_object_array(column.strings)).tolist()
    )
    return parse(cleaned), str(column.make_error(is_invalid, problem))


def list_candidates(
    table: LinkedTable, name: str, encoder: Encoder, rows: Array
) -> list[Candidate]:
    """Return the values of an encoded column that vary in those `rows` of the training period."""
    if isinstance(encoder, DateColumn):
        return [Candidate(Value(name, name), "due" if encoder.is_known_in_advance else "date")]

    def iterate_candidates() -> Iterator[Candidate]:
        matrix = encoders.to_dense(table.columns[name][rows])
        scale = Scale.fit(encoder.get_feature_names(), matrix)
        ranks = np.argsort(np.argsort(-scale.center)) if encoder.IS_INDICATOR else None
        for index, (title, center, deviation) in enumerate(zip(*scale, strict=True)):
            present = matrix[~np.isnan(matrix[:, index]), index].astype(np.float64)
            if not len(present) or not np.ptp(present):
                continue
            value = Value(title, name, index, False, float(center), float(deviation))
            if np.isin(present, (0, 1)).all() and len(present) == len(rows):
                yield Candidate(value, "flag", 1 + (index if ranks is None else int(ranks[index])))
                continue
            yield Candidate(value, "number" if len(present) == len(rows) else "partial", index)
            logs = apply_signed_log(present)
            if np.corrcoef(present, logs)[0, 1] < MAX_LOG_CORRELATION:
                logged = title, name, index, True, float(logs.mean()), float(logs.std())
                yield Candidate(Value(*logged), "partial", index + 0.5)

    return list(iterate_candidates())


def read_values(database: Database, table: LinkedTable, value: Value, rows: Array) -> Array:
    """Return `value` for `rows`, with NaN where a key leads to no row or to a later one."""
    if value.keys:
        (key,), values = value.keys, np.full(len(rows), np.nan, np.float32)
        parent, parent_rows = database[table.layout.keys[key].table], table.parents[key][rows]
        known = np.flatnonzero((parent_rows >= 0) & (parent_rows < parent.row_count))
        if parent.has_time:
            known = known[~(parent.times[parent_rows[known]] > table.times[rows[known]])]
        values[known] = read_values(database, parent, value._replace(keys=()), parent_rows[known])
        return values
    matrix = table.columns[value.column]
    if issparse(matrix):
        if (name := (value.column, value.offset)) not in table.cache:
            table.cache[name] = matrix[:, [value.offset]].astype(bool).toarray().ravel()
        return np.asarray(table.cache[name][rows], np.float32)
    values = matrix[:, value.offset][rows]
    return apply_signed_log(values) if value.is_logged else values


def apply_signed_log(values: Array) -> Array:
    return np.asarray(np.copysign(np.log1p(np.abs(values)), values))


def encoder_to_json(encoder: Encoder) -> dict[str, Any]:
    return {"date": encoder.to_json()} if isinstance(encoder, DateColumn) else encoder.to_json()


def encoder_from_json(data: Mapping[str, Any]) -> tuple[str, Encoder]:
    """Return the column's name too."""
    if "date" in data:
        return data["date"]["name"], DateColumn.from_json(data["date"])
    return data["name"], encoders.decode_encoder(data)
