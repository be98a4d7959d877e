"""The flags of a model of linked tables."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import minigcn
from minigcn.cli.flags import refuse_flags
from minigcn.graph.dataset import Dataset

DATABASE_FLAGS = "database", "rows", "schema"
SHARED_FLAGS = "time", "date_order", "encoding", "decimal"  # with the tables of a graph
_GRAPH_OPTIONS = "edge_features", "graph_features", "one_sided", "directed", "edge_type"


def check_database_flags(args: Namespace, model: Any, table_flags: tuple[str, ...]) -> bool:
    """Return whether the input is a database, and refuse the flags of the other kind of input."""
    if not (model.signature_.schema.has_database if model else args.database):
        reason = "the model was not fitted on a database" if model else "there is no --database"
        refuse_flags(args, reason, *DATABASE_FLAGS)
        return False
    names = (name for name in (*table_flags, *_GRAPH_OPTIONS) if name not in SHARED_FLAGS)
    refuse_flags(args, "the input is --database and --rows", *names, "only", "both_directions")
    if not args.database:
        raise ValueError("This model predicts from linked tables. Pass them with --database.")
    if model and (output := Path(getattr(args, "output", ""))).is_file():
        is_table = output.name.partition(".")[0] in model.signature_.encoding["database"]
        if is_table and output.resolve().parent == Path(args.database).resolve():
            raise ValueError(f"The output {output} is a table of --database. Choose another name.")
    return True


def read_database_rows(args: Namespace, **options: Any) -> Dataset:
    if not args.rows:
        raise ValueError("Pass --rows, a table with the keys and the time of each prediction.")
    options = {name: value for name, value in options.items() if name not in _GRAPH_OPTIONS}
    flags = {name: getattr(args, name) for name in (*DATABASE_FLAGS, *SHARED_FLAGS)}
    return minigcn.read_database(**flags, **options, n_jobs=getattr(args, "n_jobs", None))


def list_row_keys(data: Dataset, ids: list[str]) -> tuple[list[str], list[Any]]:
    """The names and the cells of the rows' keys and time, or without a database of the `ids`."""
    if not data.key_columns:
        return ["id"], [ids]
    columns = [*data.key_columns, *filter(None, [data.time_column])]
    return [column.name for column in columns], [column.strings for column in columns]


def find_row(data: Dataset, name: str) -> str:
    """Return the id of the last row with the keys in `name`, which may go on with a time."""
    if not data.key_columns:
        return name
    cells = [cell.strip() for cell in name.split(",")]
    keys = zip(*(column.strings for column in data.key_columns), strict=True)
    ids = data.ids or []
    matches = [id for id, key in zip(ids, keys, strict=True) if list(key) in (cells, [name])]
    if not (matches := matches or [id for id in ids if id == name]):
        raise ValueError(f"--rows has no row {name!r}. Give its keys, or a name like {ids[0]!r}.")
    if len(matches) > 1:
        data.notes.append(f"This is the last of the {len(matches):,} rows of {name} in --rows.")
    return matches[-1]
