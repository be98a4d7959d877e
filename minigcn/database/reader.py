"""`read_database`: a database and a table of rows in, a `Dataset` of their features out."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from minigcn.columns.column import Array, Column, normalize_column_name
from minigcn.columns.schema import TableSchema, describe_columns
from minigcn.columns.time_column import holds_dates
from minigcn.columns.type_inference import infer_encoder
from minigcn.database import leakage, report
from minigcn.database.encoder import DatabaseEncoder
from minigcn.database.keys import find_keys, find_references, join_columns
from minigcn.database.linking import LinkedTable, link_rows, link_tables
from minigcn.database.schema import (
    ROWS,
    DateColumn,
    Layout,
    SchemaSections,
    check_schema,
    find_table,
    format_advice,
    get_columns,
    read_schema,
    require_table,
)
from minigcn.database.sources import open_table, open_tables
from minigcn.database.times import find_time, fit_date_column, parse_time, to_recorded_seconds
from minigcn.database.values import get_override
from minigcn.errors import InputError, Option, OptionName
from minigcn.graph import Graph
from minigcn.graph.dataset import Dataset
from minigcn.graph.times import has_dates, to_seconds
from minigcn.kernels import limit_threads
from minigcn.tables.labels import Labels, read_labels
from minigcn.tables.leakage import check_no_leakage
from minigcn.tables.options import OVERRIDE_OPTIONS, Names, TableOptions
from minigcn.tables.roles import ColumnRoles
from minigcn.tables.sources import is_path
from minigcn.tables.table import Table
from minigcn.tables.targets import are_continuous
from minigcn.tables.times import Times


def read_database(
    database: Any,
    rows: Any,
    *,
    schema: Any = None,
    label: Names = (),
    numeric_label: bool | None = None,
    split: str | None = None,
    time: Any = None,
    date_order: str | None = None,
    groups: str | None = None,
    sample_weight: str | None = None,
    ignore: Names = (),
    number: Names = (),
    category: Names = (),
    text: Names = (),
    missing: Names | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    random_state: int = 0,
    n_jobs: int | None = None,
    like: Any = None,
) -> Dataset:
    """Read linked tables as a graph with a node for each of `rows`, and no edges.

    A node's features are columns and aggregates along the keys, of what was recorded strictly
    before its time. They are chosen on the training rows. The other options are as in
    `read_tables`, and `ignore`, `number`, `category` and `text` take TABLE.COLUMN.

    Args:
        database: A SQLite file, a directory with a file for each table, or a dict of tables.
        rows: A table with a row for each prediction: its entities' keys, its time, any label and
            any columns of its own.
        schema: A TOML file, or its content as a dict, that states keys and times.
        label: The column of `rows` to predict, or several.
        numeric_label: Whether the labels are numbers. By default they are, if there are too many
            different numbers for classes.
        time: The time column of `rows`. With False, each row comes after the whole database.
        ignore: Tables and columns to leave out.
        n_jobs: The number of threads. By default it is that of `like`, or else one for each core.
        like: A fitted model. The rows then get the features that it was trained on.
    """
    arguments = {
        k: v
        for k, v in locals().items()
        if k not in ("database", "rows", "schema", "n_jobs", "like")
    }
    options = TableOptions(**arguments, like=like and get_signature(like))
    if options.time and len(options.time) > 1:
        raise InputError(t"{Option('time')} names the time of the rows, so it takes one column.")
    names = options.fitted_schema.label_names
    table = open_table(rows, ROWS, encoding, *options.label, *names, split, *options.time or ())
    if not len(table.get_column(0)):
        raise ValueError(f"{table.name} has no rows. Add at least one.")
    with limit_threads(n_jobs or (like and like.n_jobs)):
        if like is None:
            return _fit_dataset(database, rows, table, read_schema(schema), options)
        return FittedDatabase(database, schema, options).read_rows(table)


def get_signature(model: Any) -> Any:
    if "signature_" not in dir(model) or not model.signature_.schema.has_database:
        raise InputError(
            t"{OptionName('like')} must be a model that was fitted on {Option('database')}."
        )
    return model.signature_


class FittedDatabase:
    """A database, linked and encoded as the model `options.like` takes it."""

    def __init__(self, database: Any, schema: Any, options: TableOptions) -> None:
        assert options.like and options.like.encoding
        self.options, self.encoder = options, DatabaseEncoder.from_encoding(options.like.encoding)
        layouts = {name: layout for name, layout in self.encoder.layouts.items() if name != ROWS}
        check_schema(read_schema(schema), self.encoder.layouts)
        for name in OVERRIDE_OPTIONS:
            if getattr(options, name):
                raise InputError(t"The model decides how each column is used. Omit {Option(name)}.")
        opened, _ = open_tables(
            database, None, options.encoding, lambda name: bool(find_table(layouts, name))
        )
        tables = {}
        for name in (name for name, layout in layouts.items() if not layout.is_implied):
            if not (found := find_table(opened, name)):
                raise ValueError(f"The database has no table {name!r}, which the model uses.")
            tables[name] = opened[found]
        times = {}
        for name, layout in layouts.items():
            if layout.time:
                parsed = parse_time(tables[name], layout.time, options)
                times[name] = to_recorded_seconds(parsed.column, parsed.values, layout.time)
        self.tables = link_tables(tables, layouts, times)
        self.notes = [
            n for t in self.tables.values() for n in report.describe_unusable_rows(self.tables, t)
        ]
        aggregated = {feature.group.table for feature in self.encoder.features}
        for name, table in self.tables.items():
            if name in aggregated and table.has_time and table.row_count:
                _check_has_times(table)
            self.encoder.encode_columns(table, options)

    def read_rows(self, table: Table) -> Dataset:
        layout, options = self.encoder.layouts[ROWS], self.options
        times, notes = self._read_times(table, layout.time)
        roles, ids = _assign_roles(table, options), _list_ids(table, layout, times)
        labels = _read_labels(roles, ids, options, times)
        database = link_rows(self.tables, table, layout, times)
        self.encoder.encode_columns(database[ROWS], options)
        notes += report.describe_unusable_rows(database, database[ROWS])
        x = self.encoder.transform(database)
        assert options.like
        graph = _build_graph(x, ids, times, options.like.encoding)
        return _build_dataset(graph, database[ROWS], labels, times, {}, self.notes + notes)

    def _read_times(self, table: Table, time: DateColumn | None) -> tuple[Times | None, list[str]]:
        options = self.options
        if time is None:
            if options.time:
                raise InputError(t"The model's rows had no time. Omit {Option('time')}.")
            return None, []
        if options.time:
            time = time._replace(parser=replace(time.parser, name=options.time[0]))
        name, note = time.parser.name, "are predicted after everything in the database."
        if options.time is not False and (options.time or table.find_column(name) is not None):
            times = parse_time(table, time, options)
            count = np.count_nonzero(np.isnan(times.values))
            return times, [f"{count:,} rows have no time, so they {note}"] * bool(count)
        known = {*self.encoder.encoders.get(ROWS, ()), *self.encoder.layouts[ROWS].keys}
        others = (c for c in map(table.get_column, range(len(table.names))) if c.name not in known)
        if options.label or (options.time is not False and any(map(holds_dates, others))):
            raise InputError(
                t"{table.name} needs its time, {name!r}. Add it, or name it with {Option('time')}."
            )
        return None, [f"The rows have no time, so they {note}"]


def _check_has_times(table: LinkedTable) -> None:
    """Without any time, all aggregates of `table` would be those of an empty history."""
    if not np.isfinite(table.times).any():
        time, key = table.layout.time, table.layout.time_key
        cause = f"{time.parser.name!r} is blank" if time else f"{key!r} matches no row with a time"
        raise ValueError(
            f"{table.table.name}: {cause} in all {table.row_count:,} rows, so the model cannot "
            "aggregate any. Write that column as it was when the model was fitted."
        )


def _fit_dataset(
    source: Any, rows_source: Any, rows: Table, sections: SchemaSections, options: TableOptions
) -> Dataset:
    if not options.label:
        raise InputError(
            t"The features are chosen for a label. Name it with {Option('label')}, or pass a "
            t"fitted model as {Option('like')}."
        )
    roles = _assign_roles(rows, options)
    tables, notes = _open_inputs(source, rows_source, rows, sections, options)
    sections = {require_table([*tables, ROWS], name): s for name, s in sections.items()}
    reserved = {c.name for c in [*roles.labels, roles.split] if c}
    reserved |= {c.name for c in roles.unassigned if c.name == options.sample_weight}

    def is_excluded(name: str, column: str) -> bool:
        is_reserved = name == ROWS and column in reserved
        return is_reserved or get_override(options, name, column) == "ignore"

    layouts = find_keys(tables | {ROWS: rows}, sections, is_excluded)
    if not (layout := layouts.pop(ROWS)).keys:
        advice = format_advice(ROWS, "foreign_keys", {"COLUMN": "TABLE"})
        raise InputError(t"{rows.name}: no column has the name of a table's key. {advice}")

    def find_table_time(name: str, table: Table, stated: Any, rows: Times | None) -> Times | None:
        columns = map(table.get_column, table.get_named_indices())
        free = [c for c in columns if not get_override(options, name, c.name)]
        free = [c for c in free if name != ROWS or c.name not in reserved]
        return find_time(name, table, free, stated, rows, options.date_order)

    stated = sections.get(ROWS, {}).get("time")
    stated = options.time[0] if options.time else False if options.time is False else stated
    times = find_table_time(ROWS, rows, stated, None)
    ids = _list_ids(rows, layout, times)
    labels = _read_labels(roles, ids, options, times)
    assert labels.targets
    train = np.flatnonzero(labels.masks[0])
    end = to_seconds(times.values[train]).max() if times else np.inf
    layout.time, seconds = times and DateColumn(times.spec), {}
    for name, table in tables.items():
        if found := find_table_time(name, table, sections.get(name, {}).get("time"), times):
            layouts[name].time = spec = fit_date_column(found, end)
            seconds[name] = to_recorded_seconds(found.column, found.values, spec)
    if seconds and not times and stated is not False:
        raise InputError(
            t"{rows.name} has no time, so its labels could be predicted from later rows of "
            t"{min(seconds)}. Name the moment of each prediction with {Option('time')}, or pass "
            t"{Option('time', False)} if every label comes after the whole database."
        )
    database = link_rows(link_tables(tables, layouts, seconds), rows, layout, times)
    database[ROWS].reserved = {*reserved, *(spec.name for spec in roles.extra_specs)}
    leakage.check_times(database, sections, options)
    notes += leakage.exclude_label_columns(database, roles.labels, train, options)
    for column in database[ROWS].list_columns():
        if not (get_override(options, ROWS, column.name) or column.name in layout.keys):
            column = infer_encoder(column, options.decimal)[1]
            check_no_leakage(column, labels.get_numeric_labels(), column.is_numeric)
    notes += [n for t in database.values() for n in report.describe_table(t, sections, options)]
    notes += (
        row_notes := [
            n for t in database.values() for n in report.describe_unusable_rows(database, t)
        ]
    )

    encoder, usage, encoder_notes = DatabaseEncoder.fit(database, labels.targets, train, options)
    if not any(f.group.paths and f.group.paths != ((),) for f in encoder.features):
        raise ValueError(
            " ".join(["No feature of the rows' entities varies in the training rows.", *row_notes])
            + " Check the rows' keys, and that each row's time is later than its entity's."
        )
    x = encoder.transform(database)
    leakage.check_no_label_copy(database, encoder, x, labels, train, options)
    # No feature can use a table with no time and no links, so prediction does not require it.
    required = {key.table for table in database.values() for key in table.layout.keys.values()}
    required |= {name for name, table in database.items() if table.layout.keys or table.has_time}
    for name in database.keys() - required - sections.keys():
        del encoder.layouts[name]
        encoder.encoders.pop(name, None)
    specs = roles.get_specs() + encoder.list_specs(database)
    encoding = TableSchema(specs, labels.attributes | {"database": encoder.to_json()}).to_json()
    columns = {f"{table}.{name}": use for (table, name), use in usage.items()}
    columns = describe_columns(roles.get_specs()) | columns
    graph = _build_graph(x, ids, times, encoding)
    return _build_dataset(graph, database[ROWS], labels, times, columns, notes + encoder_notes)


def _open_inputs(
    source: Any, rows_source: Any, rows: Table, sections: SchemaSections, options: TableOptions
) -> tuple[dict[str, Table], list[str]]:
    """Return the tables that are not ignored and are no copy of the labels, and notes."""
    all_names: set[str] = set()

    def is_needed(name: str) -> bool:
        all_names.add(key := normalize_column_name(name))
        return options.overrides.get(key) != "ignore"

    tables, skipped = open_tables(source, rows_source, options.encoding, is_needed)
    notes = [f"Not read as tables: {', '.join(skipped)}."] * bool(skipped)

    def is_referenced(name: str) -> bool:
        """Such a table is kept, without its labels, since others may take their time from it."""
        return any(find_references(table, name) for other, table in tables.items() if other != name)

    if is_path(source) and is_path(rows_source):
        name = (path := Path(rows_source).resolve()).name.partition(".")[0]
        if path.parent == Path(source).resolve() and is_referenced(name) and is_needed(name):
            tables[name] = rows
    names = set(map(normalize_column_name, rows.names))
    for name, table in list(tables.items()):
        own_names = set(map(normalize_column_name, table.names))
        has_labels = own_names >= set(map(normalize_column_name, options.label))
        is_copy = has_labels and own_names <= names | {"id", "split"}
        if is_copy and name not in sections and not is_referenced(name):
            del tables[name]
            notes.append(
                f"{name} has the columns of the rows, so it is not used: when its labels became "
                "known is not recorded. To use its other columns, state its time in the schema."
            )
    if not tables or ROWS in tables:
        problem = f"has a table named {ROWS!r}. Rename it" if tables else "has no tables. Check it"
        raise ValueError(f"The database {problem}.")
    for name, table in (tables | {ROWS: rows}).items():
        columns = (c for column in table.names for c in (column, f"{name}.{column}"))
        all_names.update(map(normalize_column_name, columns))
    for name, option in options.overrides.items():
        if name not in all_names:
            raise InputError(
                t"{OptionName(option)} names {name!r}, which is not in the database. "
                t"Write TABLE.COLUMN."
            )
    return tables, notes


def _assign_roles(table: Table, options: TableOptions) -> ColumnRoles:
    roles = ColumnRoles(
        labels=get_columns(table, tuple(options.label), t"Check {Option('label')}.")
    )
    if options.split and (options.split != "random" or table.find_column("random") is not None):
        (roles.split,) = get_columns(table, (options.split,), t"Check {Option('split')}.")
    columns = map(table.get_column, table.get_named_indices())
    roles.unassigned = [c for c in columns if c not in (*roles.labels, roles.split)]
    return roles


def _read_labels(
    roles: ColumnRoles, ids: list[str], options: TableOptions, times: Times | None
) -> Labels:
    if not roles.labels:
        return Labels(options)
    if options.numeric_label is None:
        options.numeric_label = are_continuous(roles.labels)
    labels = read_labels(roles, ids, options, times)
    codes = None
    if not (labels.is_split_by_time or roles.split):  # repeated rows have the same features
        codes = np.unique([name.partition(" #")[0] for name in ids], return_inverse=True)[1]
    labels.assign_split(Graph(num_nodes=len(ids)), None, duplicate_codes=codes)
    return labels


def list_key_columns(table: Table, layout: Layout) -> list[Column]:
    names = {name for key in layout.keys.values() for name in key.columns}
    columns = get_columns(table, tuple(names))
    return sorted(columns, key=lambda column: table.names.index(column.name))


def _list_ids(table: Table, layout: Layout, times: Times | None) -> list[str]:
    """Name each row by its keys and its time, and number any repeats."""
    ids = join_columns(list_key_columns(table, layout)).strings
    if times:
        unique, codes = np.unique(times.values, return_inverse=True)
        moments = np.datetime_as_string(unique, "auto") if has_dates(unique) else unique.astype(str)
        suffixes = np.where(np.isnan(unique), "", np.char.add(" at ", moments)).astype(object)
        ids = list(map(str.__add__, ids, suffixes[codes], strict=True))
    if len(set(ids)) == len(ids):
        return ids
    counts, numbered = Counter[str](), []
    for name in ids:
        counts[name] += 1
        numbered.append(name if counts[name] == 1 else f"{name} #{counts[name]}")
    return numbered


def _build_graph(x: Array, ids: list[str], times: Times | None, encoding: Any) -> Graph:
    names = [column["name"] for column in encoding["columns"]]
    node_time = times.values if times else None
    return Graph(x, node_ids=ids, feature_names=names, encoding=encoding, node_time=node_time)


def _build_dataset(
    graph: Graph,
    rows: LinkedTable,
    labels: Labels,
    times: Times | None,
    columns: dict[str, str],
    notes: list[str],
) -> Dataset:
    keys = list_key_columns(rows.table, rows.layout)
    ids, time_column = list(graph.node_ids or ()), times and times.column
    return labels.build_dataset(
        graph, ids=ids, key_columns=keys, time_column=time_column, columns=columns, notes=notes
    )
