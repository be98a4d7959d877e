"""The labels of a table's rows, with their split, groups and sample weights."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from minigcn.columns.column import Array, Column, normalize_column_name
from minigcn.columns.date_parsing import read_numbers
from minigcn.columns.time_column import TIME_NAMES, holds_dates
from minigcn.errors import InputError, Message, Option
from minigcn.graph import Graph
from minigcn.graph.dataset import Dataset
from minigcn.graph.identity import hash_strings
from minigcn.graph.splitting import Examples, split_groups
from minigcn.graph.times import format_time, split_by_time, to_seconds
from minigcn.tables import splits
from minigcn.tables.entities import find_entity_column
from minigcn.tables.options import TableOptions
from minigcn.tables.roles import ColumnRoles
from minigcn.tables.targets import Targets, check_trainable, read_sample_weights, read_targets
from minigcn.tables.times import Times

MIN_PART_FRACTION = 0.05  # of the molecules, in each part of a split by scaffold
MAX_SCAFFOLD_FRACTION = 0.8  # of the molecules; a larger scaffold leaves too few to hold out
MAX_EQUAL_TIME_FRACTION = 0.95  # of the labelled rows; more leave too few to train or to test on
MAX_LEAKED_FRACTION = 0.02  # of a split column's held-out rows; fewer hardly change a score


@dataclass
class Labels:
    """`read_labels` reads the columns, and `assign_split` completes the split and sets `masks`."""

    options: TableOptions
    targets: Targets | None = None
    parts: Array | None = None
    id_hashes: Array | None = None  # None if `parts` is from a split column
    is_split_by_time: bool = False
    training_end: float | None = None  # the latest time of a training row, if that is settled
    masks: list[Any] = field(default_factory=lambda: [None] * 3)
    groups: Array | None = None
    sample_weight: Array | None = None
    attributes: dict[str, Any] = field(default_factory=dict)  # of the `TableSchema`
    notes: list[str] = field(default_factory=list)

    @property
    def seed(self) -> int:
        return int(self.options.fitted_schema.split_key.get("seed", self.options.random_state))

    def get_numeric_labels(self, rows: Array | None = None) -> list[Array]:
        """Return `rows` of each label column, as the leakage checks take them."""
        columns = self.targets.numeric_columns if self.targets else []
        return [column if rows is None else column[rows] for column in columns]

    def build_dataset(self, graph: Graph, **fields: Any) -> Dataset:
        y, (train, val, test) = self.targets.y if self.targets else None, self.masks
        fields |= {"groups": self.groups, "sample_weight": self.sample_weight}
        fields["notes"] = fields["notes"] + (self.notes if self.options.like is None else [])
        return Dataset(graph, y, train, val, test, **fields)

    def assign_split(
        self,
        graph: Graph,
        batch: Array | None,
        scaffolds: list[str] | None = None,
        duplicate_codes: Array | None = None,
    ) -> None:
        """Keep each group, each set of duplicates in `graph` and any scaffold in one part.

        Rows with equal `duplicate_codes` are duplicates too.
        """
        if self.targets is None or self.parts is None:
            return
        is_labelled, id_hashes = self.targets.strata >= 0, self.id_hashes
        if not len(rows := np.flatnonzero(is_labelled)):
            return
        if self.is_split_by_time and id_hashes is not None:
            codes = np.where(is_labelled, 3 * self.targets.strata + self.parts, -1)
            if self._record_split(codes, id_hashes):
                self.masks = splits.build_masks(self.parts, is_labelled)
            return
        hashes = None if id_hashes is None else id_hashes[rows]
        examples = Examples.from_graph(graph, batch, rows, hashes)
        if duplicate_codes is not None:
            examples = examples.merge_groups(duplicate_codes[rows])
        if self.groups is not None:
            examples, scaffolds = _group_by_name(examples, self.groups[rows]), None
        parts, classes = self.parts.copy(), splits.get_classes(self.targets)[rows]
        is_valid = True
        if id_hashes is None:
            parts[rows] = self._complete_split(parts[rows], examples, classes)
        else:
            parts[rows] = self._draw_split(parts[rows], examples, classes, rows, scaffolds)
            is_plain = np.array_equal(parts, self.parts) and not scaffolds and self.groups is None
            codes = self.targets.strata if is_plain else 3 * self.targets.strata + parts
            is_valid = self._record_split(np.where(is_labelled, codes, -1), id_hashes)
        if is_valid:
            self.masks = splits.build_masks(parts, is_labelled)
        if self.groups is None and scaffolds and self.attributes["draw"] == "scaffold":
            self.groups = np.array([name or "no ring" for name in scaffolds], object)
        elif self.groups is None and examples.has_groups:
            self.groups = np.full(len(parts), None)
            self.groups[rows] = examples.draw_group_keys(0)[examples.groups].astype(str)

    def _record_split(self, codes: Array, id_hashes: Array) -> bool:
        """Return whether the split is valid. A model's applies only to the rows that it is for."""
        key = self.attributes["drawn"] = splits.compute_split_key(codes, id_hashes, self.seed)
        return self.options.like is None or key == self.options.fitted_schema.split_key

    def _draw_split(
        self,
        parts: Array,
        examples: Examples,
        classes: Array,
        rows: Array,
        scaffolds: list[str] | None,
    ) -> Array:
        """Return the parts of the labelled `rows`. `parts` is their split by row."""
        assert self.targets
        if scaffolds:
            by_scaffold = _group_by_name(examples, np.array(scaffolds, object)[rows])
            scaffold_parts = splits.generate_group_split(by_scaffold, classes, self.seed, True)
            is_diverse = np.bincount(by_scaffold.groups).max() <= MAX_SCAFFOLD_FRACTION * len(rows)
            is_diverse &= np.bincount(scaffold_parts).min() >= MIN_PART_FRACTION * len(rows)
            is_required = self.options.split == "scaffold" or self.options.like is not None
            if is_required or (is_diverse and splits.is_scorable(scaffold_parts, classes)):
                self.notes.append("The split is by scaffold: no scaffold is in two of its parts.")
                return self._check_test_rows(scaffold_parts, classes)
            self.attributes["draw"] = "random"
            self.notes.append(
                "There are too few scaffolds to give each part enough rows of each class, so the "
                "split is random."
            )
        # Rounding can leave a rare class out of the test rows, and then AUC is undefined.
        test_count, class_count = len(np.unique(classes[parts == 2])), len(np.unique(classes))
        expected_count = class_count if self.targets.y.ndim == 2 else min(class_count, 2)
        if examples.has_groups or 0 < test_count < expected_count:
            parts = splits.generate_group_split(examples, classes, self.seed)
        if self.groups is None and examples.has_groups:
            count = np.count_nonzero(np.bincount(examples.groups)[examples.groups] > 1)
            self.notes.append(
                f"{count:,} rows have duplicates, which share their part of the split."
            )
        return self._check_test_rows(parts, classes)

    def _check_test_rows(self, parts: Array, classes: Array) -> Array:
        if not (parts == 2).any():
            if self.parts is not None and (self.parts == 2).any():
                self.notes.append("There are too few distinct rows or groups to hold out any.")
        elif not splits.is_scorable(parts, classes):
            self.notes.append(
                "The test or validation rows lack a class, since few distinct rows or groups have "
                "it. Label more of those to get a meaningful score."
            )
        return parts

    def _complete_split(self, parts: Array, examples: Examples, classes: Array) -> Array:
        """Return a split column's `parts`. If it has no val, groups of train rows become val."""
        is_trained = np.isin(examples.groups, examples.groups[parts == 0])
        count = np.count_nonzero(is_trained & (parts > 0))
        if count > MAX_LEAKED_FRACTION * np.count_nonzero(parts > 0):
            self.notes.append(
                f"The split column holds out {count:,} rows that have a duplicate or a row of "
                "their group in train, so the scores are higher than new rows would get."
            )
        train = np.flatnonzero(parts == 0)
        has_groups = self.groups is not None or self.options.graph_features  # unknown to `fit`
        if has_groups and examples.has_groups and len(train) and not (parts == 1).any():
            fraction = splits.HOLDOUT_FRACTION
            parts[train] = split_groups(
                examples.take(train), classes[train], fraction, 1, self.seed
            )
        return parts


def read_labels(
    roles: ColumnRoles, ids: list[str] | Array, options: TableOptions, times: Times | None = None
) -> Labels:
    """`ids` holds each row's id, or is an array of their `hash_strings`."""
    labels, fitted = Labels(options), options.fitted_schema
    groups = roles.pop_column(options.groups or fitted.get_name("groups"), role="groups")
    weights = roles.pop_column(options.sample_weight, role="sample_weight")
    for option, column in ("groups", groups), ("sample_weight", weights):
        if (name := getattr(options, option)) and not column:
            raise InputError(
                t"The table of labels has no further column {name!r}. "
                t"Name one that has no other role with {Option(option)}."
            )
    if roles.labels:
        parts = splits.parse_split_column(roles.split) if roles.split else None
        labels.targets = targets = read_targets(roles.labels, options, parts)
        if times and (is_blank := (targets.strata >= 0) & np.isnan(times.values)).any():
            advice = t"" if options.like else t" To use no times, pass {Option('time', False)}."
            problem = t"a labelled row needs a time. Fill it in, or remove the label.{advice}"
            raise times.column.make_error(is_blank, problem)
        if parts is None:
            labels.id_hashes = ids if isinstance(ids, np.ndarray) else hash_strings(ids)
            parts = _split_by_time(labels, times, roles.unassigned)
            labels.is_split_by_time = parts is not None
        if parts is None:
            assert labels.id_hashes is not None
            parts = splits.generate_random_split(targets.strata, labels.id_hashes, labels.seed)
        elif times and (is_training := (parts == 0) & (targets.strata >= 0)).any():
            labels.training_end = float(to_seconds(times.values[is_training]).max())
        labels.parts = parts
        if options.like is None:
            check_trainable(roles.labels[0], targets, parts == 0)
        if options.groups and groups and (is_blank := (targets.strata >= 0) & groups.missing).any():
            raise groups.make_error(is_blank, "a labelled row needs a group.")
        if not (groups or roles.split or options.like or labels.is_split_by_time):
            groups = _take_entity_column(roles, labels)
    if groups:  # a row with no entity is a group of its own
        names = (name or f"row {id}" for name, id in zip(groups.strings, ids, strict=True))
        labels.groups = np.fromiter(names, object)
    if weights:
        labels.sample_weight = read_sample_weights(weights, options.decimal, labels.targets)
    labels.attributes = dict.fromkeys(["id", "labels", "split"]) | {
        "groups": groups.name if groups else None,
        "numeric_label": bool(options.numeric_label),
        "missing": options.missing,
        "drawn": {},
        **({"draw": "time"} if labels.is_split_by_time else {}),
    }
    return labels


def _split_by_time(labels: Labels, times: Times | None, columns: list[Column]) -> Array | None:
    """Return the parts if the split follows `times`, and add a note on any dates."""
    options, targets = labels.options, labels.targets
    assert targets
    if options.split or options.groups or not len(rows := np.flatnonzero(targets.strata >= 0)):
        return None
    if options.like is not None and not options.fitted_schema.is_split_by_time:
        return None
    if times is None:
        if not options.like and (column := next(filter(_may_be_time, columns), None)):
            note = t"The split is random. If {column.name!r} is the moment at which a row is "
            note += t"predicted, pass {Option('time', column.name)} to test on the latest rows."
            labels.notes.append(Message(note))
        return None
    values, name = times.values[rows], times.column.name
    equal_fraction = np.unique_counts(values).counts.max() / len(values)
    if equal_fraction > MAX_EQUAL_TIME_FRACTION:
        subject = "All labelled rows" if equal_fraction == 1 else "Nearly all labelled rows"
        labels.notes.append(f"{subject} have the same {name!r}, so the split is random.")
        return None
    row_parts = split_by_time(values)
    row_parts *= 2 if row_parts.max() == 1 else 1  # with two times, `fit` draws validation rows
    starts = [
        f"{noun} from {format_time(values[row_parts == part].min())}"
        for part, noun in ((1, "validation"), (2, "test"))
        if part in row_parts
    ]
    labels.notes.append(f"The split follows the time {name!r}: {', and '.join(starts)}.")
    classes = splits.get_classes(targets)[rows]
    if (
        targets.y.dtype == object
        and len(np.unique(classes[row_parts == 0])) == 1 < classes.max() + 1
    ):
        raise InputError(
            t"The earliest rows by {name!r}, which train, have only one class. Remove the labels "
            t"from before the others occur, or pass {Option('split', 'random')}."
        )
    if targets.y.dtype == object and 1 in row_parts and not splits.is_scorable(row_parts, classes):
        labels.notes.append("A period of the split lacks a class, so its scores are unreliable.")
    parts = np.full(len(targets.strata), -1)
    parts[rows] = row_parts
    return parts


def _may_be_time(column: Column) -> bool:
    """Numbers under a name such as `time` can be steps, years or durations."""
    is_named = normalize_column_name(column.name) in TIME_NAMES
    return holds_dates(column) or (is_named and read_numbers(column) is not None)


def _take_entity_column(roles: ColumnRoles, labels: Labels) -> Column | None:
    """Return any column of entities, as if `groups` named it. A declared feature is not one."""
    options = labels.options
    declared = *options.number, *options.category, *options.text, *options.graph_features
    keys = set(map(normalize_column_name, [*declared, options.node_type or ""]))
    candidates = [c for c in roles.unassigned if normalize_column_name(c.name) not in keys]
    if column := find_entity_column(candidates, labels.get_numeric_labels()):
        if normalize_column_name(column.name) not in options.overrides:
            roles.pop_column(column.name, role="groups")
        groups, category = Option("groups", column.name), Option("category", column.name)
        note = t"Rows with the same {column.name!r} have similar labels, so the split keeps them "
        note += t"together, as with {groups}. To use it as a feature instead, pass {category}."
        labels.notes.append(Message(note))
    return column


def _group_by_name(examples: Examples, names: Array) -> Examples:
    index_of: dict[str, int] = {}
    codes = np.array([index_of.setdefault(name, len(index_of)) for name in names.tolist()])
    return replace(examples, hashes=hash_strings(list(index_of))[codes]).merge_groups(codes)
