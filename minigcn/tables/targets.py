"""Parsing and checking the label columns."""

from dataclasses import dataclass

import numpy as np

from minigcn.columns.column import Array, Column, to_object_array
from minigcn.columns.encoders import BooleanEncoder
from minigcn.columns.parsing import is_number, normalize_text, parse_number_column
from minigcn.errors import InputError, Option
from minigcn.tables.options import TableOptions

POSSIBLY_MISSING_LABELS = {
    *("na", "n/a", "#n/a", "nan", "null", "?", "-", "\\n"),
    *("unknown", "tbd", "unlabelled", "unlabeled"),
}


@dataclass
class Targets:
    """`y` for an estimator, each column as numbers, and the split's strata (-1 if unlabelled)."""

    y: Array
    numeric_columns: list[Array]
    strata: Array


def read_targets(columns: list[Column], options: TableOptions, parts: Array | None) -> Targets:
    """One column holds classes and several hold binary labels, unless `options.numeric_label`.

    `parts` is the table's split, if it has one. Rows that are in no part are not checked.
    """
    if missing := {cell.casefold() for cell in options.missing or ()}:
        masks = (c.map_strings(lambda cell: cell.casefold() in missing, bool) for c in columns)
        all_rows = np.arange(len(columns[0]))
        columns = [c.take(np.where(m, -1, all_rows)) for c, m in zip(columns, masks, strict=True)]
    if options.numeric_label:
        advice = "Correct it, or leave it blank."
        values = [parse_number_column(c, options.decimal, advice).to_floats() for c in columns]
    elif len(columns) > 1:
        problem = "with several label columns, each must hold 0 or 1."
        values = [parse_binary_labels(column, problem) for column in columns]
    else:
        return _read_classes(columns[0], options.missing is None, parts)
    y = np.column_stack(values)
    strata = np.where(np.isnan(y).all(axis=1), -1, 0)
    return Targets(y if len(columns) > 1 else y[:, 0], values, strata)


def read_sample_weights(column: Column, decimal: str | None, targets: Targets | None) -> Array:
    weights = parse_number_column(column, decimal, "Correct it.").to_floats()
    if targets and (is_invalid := (targets.strata >= 0) & ~(weights >= 0)).any():
        raise column.make_error(is_invalid, "a labelled row needs a weight, 0 or more.")
    return weights


def check_trainable(label: Column, targets: Targets, train_mask: Array) -> None:
    location = f"{label.source.name}, column {label.name!r}"
    train_mask = train_mask & (targets.strata >= 0)
    if not train_mask.any():
        raise ValueError(
            f"{location}: no row to train on has a label. "
            "Label some rows, and mark them train in any split column."
        )
    if targets.y.dtype != object:
        return
    classes = set(map(str, targets.y[train_mask].tolist()))
    if len(classes) == 1:
        raise ValueError(
            f"{location}: the training rows have only one class, {min(classes)!r}. "
            "Label rows of another class too."
        )
    if is_continuous(label, classes, int(train_mask.sum())):
        option = Option("numeric_label", True)
        raise InputError(
            t"{location} holds {len(classes):,} different numbers, which are too many for classes. "
            t"To predict a number, pass {option}."
        )


def are_continuous(labels: list[Column]) -> bool:
    return any(
        is_continuous(label, set(label.unique_strings) - {""}, int(np.sum(~label.missing)))
        for label in labels
    )


def is_continuous(label: Column, classes: set[str], row_count: int) -> bool:
    """Whether `classes`, the values of `row_count` rows of `label`, are too many numbers."""
    has_fractions = any("." in name or "," in name for name in classes)
    is_large = len(classes) > (20 if has_fractions else max(10, row_count / 3))
    return is_large and label.dtype != "category" and all(map(is_number, classes))


def parse_binary_labels(column: Column, problem: str) -> Array:
    """Return 0, 1 or NaN for each row. `problem` is the error message for another number."""
    values = BooleanEncoder.cast(column, ".").to_floats()
    if (is_invalid := ~np.isnan(values) & (values != 0) & (values != 1)).any():
        raise column.make_error(is_invalid, problem)
    return values


def _read_classes(column: Column, reject_ambiguous: bool, parts: Array | None) -> Targets:
    classes = sorted(set(column.unique_strings) - {""})
    codes = column.look_up({name: code for code, name in enumerate(classes)}, np.int32)
    used_codes = np.unique(codes if parts is None else codes[parts >= 0])
    _check_class_names(column, [classes[i] for i in used_codes if i >= 0], reject_ambiguous)
    row_of_code = np.full(len(classes) + 1, -1)
    row_of_code[codes] = np.arange(len(codes))
    objects = column.take(row_of_code).to_objects()  # a frame's labels keep their type
    labels = to_object_array(item.strip() if isinstance(item, str) else item for item in objects)
    return Targets(labels[codes], [codes], codes)


def _check_class_names(column: Column, classes: list[str], reject_ambiguous: bool) -> None:
    are_indices = all(name.isdigit() or name == "-1" for name in classes) and classes != ["-1", "1"]
    name_of_key: dict[str, str] = {}
    for name in classes:
        is_ambiguous = name.casefold() in POSSIBLY_MISSING_LABELS or (name == "-1" and are_indices)
        if is_ambiguous and reject_ambiguous:
            raise column.make_error(
                name,
                t"{name!r} could be a class or a missing label. "
                t"Pass {Option('missing', name)} for a missing label, "
                t"or {Option('missing', [])} to keep it as a class.",
            )
        key = normalize_text(name).removesuffix(".0").rstrip(".") if len(name) > 1 else name
        if (other := name_of_key.setdefault(key, name)) != name:
            raise column.make_error(
                name,
                f"the labels {other!r} and {name!r} are nearly the same. "
                "Use one spelling, or rename one.",
            )
