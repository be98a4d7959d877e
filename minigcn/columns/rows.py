"""Reading rows, which are dicts by column name, as the tables of a fitted model."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from minigcn.columns.column import Array, Column, ColumnSource, format_value, normalize_column_name
from minigcn.columns.encoders import NumberEncoder
from minigcn.columns.parsing import find_ids
from minigcn.columns.schema import TARGET_PREFIX, ColumnSpec, TableSchema
from minigcn.columns.time_column import TimeColumn

type Rows = list[dict[str, Any]]
type Tables = dict[str, RowTable]
type Endpoints = list[list[str]]  # the ids of the sources, and those of the targets

ENDPOINTS = "source", "target"
_normalize_name = lru_cache(maxsize=4096)(normalize_column_name)


class RowTable(ColumnSource):
    """A list of rows, with access by column."""

    is_format_known = False

    def __init__(self, name: str, rows: Rows) -> None:
        self.name, self.rows = name, rows

    def get_cells(self, *names: str) -> list[Any]:
        """Return each row's cell in the first of the columns `names` that the row has."""
        try:
            return [row[names[0]] for row in self.rows]
        except KeyError, TypeError:
            return [self._find_cell(index, names) for index in range(len(self.rows))]

    def get_column(self, *names: str) -> Column:
        return Column.from_values(names[0], self.get_cells(*names), self)

    def has_column(self, name: str) -> bool:
        keys = {key for row in self.rows for key in row}
        return _normalize_name(name) in map(_normalize_name, map(str, keys))

    def get_smiles_column(self, name: str) -> Column:
        """As text, the list ["C"] would be "[C]", which is the SMILES of another molecule."""
        for row, cell in enumerate(self.get_cells(name)):
            if isinstance(cell, list):
                raise ValueError(
                    f"{self.name}[{row}], column {name!r}: a SMILES is a string, and not a list. "
                    "Send a row for each molecule."
                )
        return self.get_column(name)

    def sample_columns(self) -> Iterable[list[str]]:
        rows = [row for row in self.rows[:200] if isinstance(row, Mapping)]
        for name in rows[0] if rows else ():
            yield [cell.strip() for row in rows if isinstance(cell := row.get(name), str)]

    def look_up(self, index_of: Mapping[str, int], ids: list[str], role: str) -> list[int]:
        """Return the index of each row's id in the column `role`."""
        if -1 in (indices := find_ids(index_of, ids)):
            row, noun = indices.index(-1), "graph" if role == "graph" else "node"
            problem = f"{noun} {ids[row]!r} has no row"
            raise ValueError(f"{self.name}[{row}], column {role!r}: {problem}.")
        return indices

    def _find_cell(self, index: int, names: tuple[str, ...]) -> Any:
        row = self.rows[index]
        if not isinstance(row, Mapping):
            raise ValueError(
                f"{self.name}[{index}] is {row!r:.60}, but a row must map column names, "
                f"such as {names[0]!r}, to cells."
            )
        for name in names:
            for key in (name,) if name in row else row:
                if _normalize_name(str(key)) == _normalize_name(name):
                    return row[key]
        location = f"{self.name}[{index}], column {names[0]!r}"
        raise ValueError(f"{location}: the row has no such key. Give a blank cell explicitly.")


class RowReader:
    """Finds the ids, weights, times and columns of `schema` in tables of rows."""

    def __init__(self, schema: TableSchema, time_columns: Mapping[str, TimeColumn]) -> None:
        self.schema, self.time_columns = schema, time_columns
        self.is_two_sided = bool(schema.is_two_sided)
        self._name_of_role = {spec.role: spec.name for spec in schema.specs}

    def get_ids(self, table: RowTable, role: str, *default_names: str) -> list[str]:
        """Return the column that had `role` in training, or else one of the default names."""
        names = default_names or (role,)
        cells = table.get_cells(self._name_of_role.get(role, names[0]), *names)
        if not set(map(type, cells)) <= {str, int}:
            Column.from_values(names[0], cells, table).check_exact_ids()
        return list(map(format_value, cells))

    def get_weights(self, edges: RowTable, decimal: str | None = None) -> Array:
        column = edges.get_column(self._name_of_role.get("weight", "weight"), "weight")
        mark = self.schema.weight_decimal_mark or "."
        return NumberEncoder(column.name, decimal_mark=mark).parse(column, decimal)

    def get_times(self, table: str, rows: RowTable) -> Array | None:
        """Return the times of `rows`, if the model needs those of `table`."""
        spec = self.time_columns.get(table)
        return (
            spec.add_clock(spec.parse(rows.get_column(spec.name)), rows.get_column)
            if spec
            else None
        )

    def index_endpoints(
        self, table: RowTable, ids: Endpoints, index_of: Mapping[str, int]
    ) -> Array:
        """Return the node indices of the sources and targets `ids`, with shape (2, rows)."""
        if self.is_two_sided:
            ids = [[f"{role}:{node}" for node in ids[end]] for end, role in enumerate(ENDPOINTS)]
        indices = [table.look_up(index_of, ids[end], role) for end, role in enumerate(ENDPOINTS)]
        return np.array(indices, np.int64)

    def read_nodes(self, tables: Tables, *endpoints: Endpoints) -> tuple[list[str], Rows]:
        """Return each node's id in the model and in the output, with the sources first."""
        node_ids, keys = list[str](), list[dict[str, Any]]()
        for end, side in enumerate(ENDPOINTS if self.is_two_sided else [""]):
            name, role = ("target_nodes", "target_id") if end else ("nodes", "id")
            if name not in tables:  # add it, with the nodes of the edges and pairs
                pairs = (pair for ids in endpoints for pair in zip(*ids, strict=True))
                unique = dict.fromkeys(pair[end] if side else n for pair in pairs for n in pair)
                tables[name] = RowTable(name, [{"id": node} for node in unique])
            ids = self.get_ids(tables[name], role, "id")
            node_ids += [f"{side}:{node}" for node in ids] if side else ids
            keys += [{"id": node, "side": side} if side else {"id": node} for node in ids]
        return node_ids, keys

    def read_times(self, tables: Tables, node_count: int, batch: Array | None) -> dict[str, Array]:
        """Return the times of the "node", "edge" and "graph" rows. A node has its graph's time."""
        times = {}
        for table, spec in self.time_columns.items():
            if (rows := tables.get("target_nodes" if table == "target" else f"{table}s")) is None:
                raise ValueError(f"The model needs graphs, with the column {spec.name!r}.")
            times[table] = spec.add_clock(spec.parse(rows.get_column(spec.name)), rows.get_column)
        if "graph" in times:
            if "node" in times and (is_later := times["node"] > times["graph"][batch]).any():
                raise ValueError(f"nodes[{is_later.argmax()}] is later than its graph's time.")
            times["node"] = times["graph"][batch]
        elif (own := times.get("node")) is not None:
            padding = np.full(node_count - len(own), None, own.dtype)
            times["node"] = np.concatenate([own, times.pop("target", padding)])
        return times

    def get_column(self, spec: ColumnSpec, tables: Tables) -> Column:
        if (table := tables.get(f"{spec.table}s")) is None:
            raise ValueError(f"The model needs graphs, with the column {spec.name!r}.")
        if spec.table != "node" or not self.is_two_sided:
            return table.get_column(spec.name)
        sides = np.repeat(ENDPOINTS, [len(table.rows), len(tables["target_nodes"].rows)])
        if spec.role == "node_type":
            return Column.from_strings(spec.name, sides.tolist(), table)
        is_target = spec.name.startswith(TARGET_PREFIX)
        name = spec.name.removeprefix(TARGET_PREFIX)
        column = tables["target_nodes" if is_target else "nodes"].get_column(name)
        has_cell = sides == ENDPOINTS[is_target]  # the other side is blank in this column
        return column.take(np.where(has_cell, has_cell.cumsum() - 1, -1))


def build_index(ids: list[str], noun: str) -> dict[str, int]:
    index_of = {key: index for index, key in enumerate(ids)}
    if len(index_of) < len(ids):
        duplicate = next(key for index, key in enumerate(ids) if index_of[key] != index)
        raise ValueError(f"Two {noun}s have the id {duplicate!r}. Keep one row for each.")
    return index_of
