"""From a database and some rows to predict, to a row of features for each."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from minigcn.columns.column import Array
from minigcn.columns.encoders import AggregateEncoder
from minigcn.columns.schema import ColumnSpec
from minigcn.database import features, paths, selection, values
from minigcn.database.features import Feature, TimeScale
from minigcn.database.linking import Database, LinkedTable
from minigcn.database.paths import Group
from minigcn.database.schema import ROWS, DateColumn, Layout
from minigcn.errors import Message
from minigcn.history.columns import get_periods
from minigcn.history.durations import SECONDS_BY_UNIT, choose_durations, estimate_time_step
from minigcn.kernels.threads import map_parallel
from minigcn.progress import progress_bar
from minigcn.tables.options import TableOptions
from minigcn.tables.targets import Targets

MAX_GROUP_COUNT = 128
WINDOWS = "1s", "1min", "1h", "4h", "1d", "7d", "30d", "90d", "365d", "730d"
WINDOW_COUNT = 5
YEAR = 365.25 * SECONDS_BY_UNIT["d"]

type ColumnUsage = dict[
    tuple[str, str], str
]  # a description of each column, by its table and its name


@dataclass(frozen=True)
class DatabaseEncoder:
    """`encoders` has those of the columns that `features` use, by table and by column."""

    layouts: dict[str, Layout]
    encoders: dict[str, dict[str, values.Encoder]]
    features: list[Feature]

    @classmethod
    def fit(
        cls, database: Database, targets: Targets, train: Array, options: TableOptions
    ) -> tuple[Self, ColumnUsage, list[str]]:
        """Use only the rows `train`, and what precedes the last of them. Also return notes."""
        row_times, has_dates = database[ROWS].times, _has_dates(database)
        end, has_times = float(row_times[train].max()), bool(np.ptp(row_times[train]))
        encoders, usage = defaultdict[str, dict[str, Any]](dict), dict[tuple[str, str], str]()
        notes: list[str] = []
        candidates, time_scales = defaultdict[str, list[values.Candidate]](list), {}
        for name, table in database.items():
            rows = (
                train if name == ROWS else np.flatnonzero(~(table.times[: table.row_count] >= end))
            )
            if len(rows) > values.SAMPLE_SIZE:
                rows = np.sort(np.random.default_rng(0).choice(rows, values.SAMPLE_SIZE, False))
            time_scales[name] = _fit_time_scale(table.times[rows], end, has_dates)
            for column in table.list_columns():
                try:
                    encoder = values.fit_encoder(table, column, rows, end, options)
                    if not isinstance(encoder, str):
                        values.encode_column(table, column.name, encoder, options)
                except ValueError as error:  # a database has many columns that no one has cleaned
                    if name == ROWS or values.get_override(options, name, column.name):
                        raise
                    encoder = "it cannot be read"
                    notes.append(Message(t"{name}.{column.name} is not used. {error}"))
                if isinstance(encoder, str):
                    reason = f"ignored: {encoder}" if encoder else "ignored"
                    usage[name, column.name] = "key" if column.name in table.layout.keys else reason
                    continue
                encoders[name][column.name] = encoder
                candidates[name] += values.list_candidates(table, column.name, encoder, rows)

        sample, y = selection.sample_rows(train, row_times, targets)
        calendar = list(_list_calendar_features(row_times[train])) if has_dates else []

        def screen_group(group: Group) -> selection.ScreenedFeatures:
            if group.table:
                found = features.list_aggregates(
                    database, group, candidates, time_scales[group.table]
                )
            else:
                table = paths.get_target(database, group.paths[0])
                found = features.list_lookups(
                    group, table, candidates[table.name], time_scales[table.name]
                )
            listed = [*found, *calendar * (group.paths == ((),))]
            advance(1)
            if not listed:
                return selection.ScreenedFeatures([], y[:0], y[0, :0])
            matrix = features.compute_features(database, listed, sample)
            return selection.screen_features(listed, matrix, y, has_times)

        if len(groups := paths.list_groups(database, MAX_GROUP_COUNT + 1)) > MAX_GROUP_COUNT:
            notes.append(f"Only the {MAX_GROUP_COUNT} shortest paths of keys are used.")
        with progress_bar("choosing features", len(groups := groups[:MAX_GROUP_COUNT])) as advance:
            screened = map_parallel(screen_group, groups)
        selected = selection.select_features(screened, y, len(train))
        used = [feature.find_column(database) for feature in selected if feature.value]
        for name, by_column in encoders.items():
            for column_name, encoder in list(by_column.items()):
                kind = "date" if isinstance(encoder, DateColumn) else encoder.KIND
                count = used.count((name, column_name))
                usage[name, column_name] = f"{kind}, in {count} of the features"
                if not count:
                    del by_column[column_name], database[name].columns[column_name]
        layouts = {name: table.layout for name, table in database.items()}
        return cls(layouts, dict(encoders), selected), usage, notes

    def encode_columns(self, table: LinkedTable, options: TableOptions) -> None:
        for name, encoder in self.encoders.get(table.name, {}).items():
            values.encode_column(table, name, encoder, options)

    def transform(self, database: Database) -> Array:
        """Return the features of the table ROWS of `database`, whose columns are encoded."""
        rows, indices_of = np.arange(len(database[ROWS].times)), defaultdict[Group, list[int]](list)
        for index, feature in enumerate(self.features):
            indices_of[feature.group].append(index)
        matrix = np.empty((len(self.features), len(rows)), np.float32)

        def compute_group(indices: list[int]) -> None:
            listed = [self.features[index] for index in indices]
            matrix[indices] = features.compute_features(database, listed, rows)
            advance(1)

        with progress_bar("aggregating", len(indices_of)) as advance:
            map_parallel(compute_group, list(indices_of.values()))
        return np.ascontiguousarray(matrix.T)

    def list_specs(self, database: Database) -> list[ColumnSpec]:
        """Return the features as the columns of a `TableSchema`, which stores their recipes."""
        specs, has_dates = dict[str, ColumnSpec](), _has_dates(database)
        for index, feature in enumerate(self.features):
            name = feature.describe(database, has_dates)
            name = f"{name} ({index})" if name in specs else name
            unit = feature.step or float(feature.statistic in ("count", "sum"))
            encoder = AggregateEncoder(
                name, feature.to_json(), unit, has_dates and feature.step > 0
            )
            specs[name] = ColumnSpec(name, "feature", "node", encoder)
        return list(specs.values())

    def to_json(self) -> dict[str, Any]:
        return {
            name: layout.to_json()
            | {"columns": list(map(values.encoder_to_json, self.encoders.get(name, {}).values()))}
            for name, layout in self.layouts.items()
        }

    @classmethod
    def from_encoding(cls, encoding: Mapping[str, Any]) -> Self:
        tables = encoding["database"]
        return cls(
            {name: Layout.from_json(data) for name, data in tables.items()},
            {name: dict(map(values.encoder_from_json, t["columns"])) for name, t in tables.items()},
            [Feature.from_json(column["recipe"]) for column in encoding["columns"]],
        )


def _has_dates(database: Database) -> bool:
    times = (table.layout.time for table in database.values())
    return all(time.parser.date_format for time in times if time)


def _fit_time_scale(times: Array, end: float, has_dates: bool) -> TimeScale:
    times = np.ceil(times[np.isfinite(times)]) if has_dates else times[np.isfinite(times)]
    if not len(times) or not np.ptp(times):
        return TimeScale(span=max(end - times.min(initial=end), 1))
    step = estimate_time_step(times)
    return TimeScale(
        choose_durations(times, has_dates, WINDOWS, WINDOW_COUNT),
        step,
        float(end - times.min() + step),
    )


def _list_calendar_features(times: Array) -> Iterator[Feature]:
    """The phases of the row's time, in the periods that the training `times` repeat."""
    step = estimate_time_step(times)
    for period in *get_periods(step).values(), *[YEAR] * (step < YEAR / 4):
        for statistic in ("sine", "cosine") if np.ptp(times) >= 2 * period else ():
            yield Feature(Group(((),)), statistic, duration=float(period))
