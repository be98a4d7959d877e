"""Assigning the roles id, label and split to the columns of a table of nodes or of graphs."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from minigcn.columns.column import Array, Column, normalize_column_name
from minigcn.columns.schema import ColumnSpec
from minigcn.errors import InputError, Option
from minigcn.tables.header_detection import open_with_header
from minigcn.tables.node_ids import INDEX_ADVICE, NodeIds, prefix_with_graph
from minigcn.tables.sources import Source
from minigcn.tables.splits import find_mask_columns, merge_mask_columns
from minigcn.tables.table import Table

FRACTIONAL_NUMBER = re.compile(r"-?\d+[.,]\d*[1-9]\d*")  # a measurement, not an id
TOTALS_LABEL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|average):?", re.I)


@dataclass
class ColumnRoles:
    id: Column | None = None
    ids: NodeIds | None = None
    labels: list[Column] = field(default_factory=list)
    split: Column | None = None
    unassigned: list[Column] = field(default_factory=list)
    extra_specs: list[ColumnSpec] = field(default_factory=list)  # of the columns with other roles

    def pop_column(self, *names: str | None, role: str | None = None) -> Column | None:
        """Remove the first of `names` from `unassigned`, record its `role`, and return it."""
        by_key = {normalize_column_name(column.name): column for column in self.unassigned}
        keys = (normalize_column_name(name) for name in names if name)
        if column := next((by_key[key] for key in keys if key in by_key), None):
            self.unassigned = [other for other in self.unassigned if other is not column]
            self.extra_specs += [ColumnSpec(column.name, role)] if role else []
        return column

    def take(self, rows: Array) -> ColumnRoles:
        """Select `rows` of each column except the id, with a missing value for each -1."""
        return replace(
            self,
            labels=[column.take(rows) for column in self.labels],
            split=self.split and self.split.take(rows),
            unassigned=[column.take(rows) for column in self.unassigned],
        )

    def get_specs(self, id_role: str = "id") -> list[ColumnSpec]:
        roles = [(self.id, id_role), *((c, "label") for c in self.labels), (self.split, "split")]
        return [ColumnSpec(c.name, role) for c, role in roles if c] + self.extra_specs


def assign_roles(
    source: Source | None,
    table_option: str,
    id: str | None,
    default_ids: Sequence[str | None],
    labels: Sequence[str] = (),
    split: str | None = None,
    graph_names: Sequence[str | None] = (),
    overridden: Collection[str] = (),
    smiles: str | None = None,
    is_data: Callable[[Sequence[str]], bool] | None = None,
) -> ColumnRoles:
    """With no `id`, the ids are the first of `default_ids` that exists, or the first column.

    They need only be unique within a graph if a column has one of the `graph_names`. A column whose
    normalized name is in `overridden` is no split mask. A table with `smiles` needs no ids.
    """
    if source is None:
        if labels or split:
            option = Option(table_option)
            alternative = ", or name a column of the edges" * (table_option == "nodes")
            raise InputError(
                t"Labels and splits are columns of the {table_option}. Pass {option}{alternative}."
            )
        return ColumnRoles()
    table = open_with_header(source, [id, *default_ids, *labels, split, smiles], is_data)
    label_indices = [table.require_column(name, Option("label")) for name in labels]
    masks = find_mask_columns(table) if labels else {}
    if split == "random" and table.find_column(split) is None:  # it names a method
        split, masks = None, {}
    split_indices = [table.require_column(split, Option("split"))] if split else []
    is_overridden = any(normalize_column_name(table.names[i]) in overridden for i in masks.values())
    if is_overridden or not set(split_indices) <= set(masks.values()):
        masks = {}
    assigned = label_indices + (list(masks.values()) or split_indices)
    id_index = table.require_column(id, Option("id")) if id else table.find_column(*default_ids)
    smiles_index = table.require_column(smiles, Option("smiles")) if smiles else None
    if id_index is None:
        id_index = _find_default_id(table, assigned) if smiles_index is None else smiles_index
    if len({id_index, *assigned}) <= len(assigned):
        raise ValueError(f"{table.name}: the id, label and split must be different columns.")

    id_column = table.get_column(id_index)
    if id_index == smiles_index and len(id_column):  # a molecule may have several measurements
        ids = NodeIds(id_column.strings, table.name)
    else:
        ids = _read_ids(table, id_column, table.find_column(*graph_names))
    _check_no_extra_rows(table, id_column, ids, assigned)
    roles = ColumnRoles(id_column, ids, list(map(table.get_column, label_indices)))
    for index in table.get_named_indices():
        if index != id_index and index not in assigned:
            roles.unassigned.append(column := table.get_column(index))
            advice = t"The ids seem to be in another column: pass {Option('id', column.name)}."
            ids.alternatives.append((column, advice))
    if table.index:
        ids.alternatives.append((table.index, t"The ids seem to be the index: {INDEX_ADVICE}."))
    if masks:
        roles.split = merge_mask_columns(table, masks)
        roles.extra_specs = [ColumnSpec(table.names[index], "mask") for index in masks.values()]
    elif split:
        roles.split = table.get_column(split_indices[0])
    return roles


def _read_ids(table: Table, id_column: Column, graph_index: int | None) -> NodeIds:
    if graph_index is None or len(id_column.unique_strings) == len(id_column):
        return NodeIds.from_column(id_column, bool(table.index))
    prefixed = prefix_with_graph(id_column, table.get_column(graph_index))
    ids = NodeIds.from_column(prefixed, bool(table.index))
    ids.graph_column = table.names[graph_index]
    return ids


def _check_no_extra_rows(table: Table, column: Column, ids: NodeIds, assigned: list[int]) -> None:
    """Reject a repeated header, and a last row of totals that has no label or split."""
    if table.has_header and column.name in ids.index_of and len(table.names) > 1:
        row = column.strings.index(column.name)
        if all(table.get_strings(index)[row] == name for index, name in enumerate(table.names)):
            raise column.make_error(row, "the header is repeated here. Remove this row.")
    is_unlabelled = all(table.get_column(index).missing[-1] for index in assigned)
    if is_unlabelled and TOTALS_LABEL.fullmatch(ids.names[-1]):
        problem = "this looks like a row of totals. Remove it, or move it up if it is data."
        raise column.make_error(len(ids.names) - 1, problem)


def _find_default_id(table: Table, assigned: list[int]) -> int:
    """An unnamed first column is the id, unless it holds the row numbers that pandas writes."""
    named = table.get_named_indices()
    available = [index for index in named if index not in assigned]
    if 0 not in named and not (available and all(map(str.isdigit, table.get_strings(0)))):
        return 0
    sample = table.get_strings(available[0])[:100] if available else []
    if not available or any(map(FRACTIONAL_NUMBER.fullmatch, sample)):
        raise InputError(
            t"{table.name} needs a column of ids. Add one named id, or pass {Option('id')}."
        )
    return available[0]
