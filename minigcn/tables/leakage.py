"""Detecting features that encode the label or the split."""

import math
import re
from typing import Any

import numpy as np
from scipy.sparse import issparse

from minigcn.columns.column import Array, Column, normalize_column_name
from minigcn.columns.encoders import to_dense
from minigcn.errors import InputError, Option
from minigcn.tables.splits import PART_OF_NAME
from minigcn.tables.targets import POSSIBLY_MISSING_LABELS

MIN_EVIDENCE = math.log(1e6)  # the log odds against a column matching the label by chance
MAX_LEVEL_COUNT = 10  # a numeric label with so few values may be separated by a real feature
SAMPLE_SIZE = 1000  # rows, on which most columns already differ from the label

_SPLIT_COLUMN_NAMES = {
    *("split", "fold", "train"),
    *(name for part in PART_OF_NAME for name in (f"is_{part}", f"{part}_mask")),
}


def check_no_leakage(column: Column, labels: list[Array], is_numeric: bool) -> None:
    """Each of `labels` has class indices with -1 for none, or floats with NaN for none."""
    location = f"{column.source.name}, column {column.name!r}"
    ignore = Option("ignore", column.name)
    has_strings = not is_numeric and column.dtype != "vector"
    keep = t"{Option('category' if has_strings else 'number', column.name)} if it is a real feature"
    cells = {cell.casefold() for cell in column.unique_strings} - {""} if has_strings else set()
    parts = {PART_OF_NAME.get(cell) for cell in cells}
    is_split = parts in ({"train"}, {"test"}) or ("train" in parts and parts & {"val", "test"})
    if is_split or normalize_column_name(column.name) in _SPLIT_COLUMN_NAMES:
        use = t"Convert it to train, val and test and pass {Option('split')}"
        use = t"Pass {Option('split', column.name)}" if is_split else use
        raise InputError(
            t"{location} looks like a split. {use} to use it if this table holds the labels, "
            t"{ignore} to leave it out, or {keep}."
        )
    if not labels:
        return
    if has_strings:
        code_of = {cell: float(code) for code, cell in enumerate(sorted(cells))}
        code_of |= dict.fromkeys(["", *POSSIBLY_MISSING_LABELS], np.nan)
        values = column.map_strings(lambda cell: code_of[cell.casefold()], np.float64)
    else:
        values = column.to_floats()
    candidates = list(values.T) if values.ndim == 2 else [values]
    if has_strings and np.isnan(values).any():  # "unknown" may be the recoding of a class
        candidates.append(np.nan_to_num(values, nan=-1))
    elif is_numeric and (values == -1).any():  # the usual placeholder for a blank
        candidates.append(np.where(values == -1, np.nan, values))
    if _find_leak(candidates, labels, is_ordered=not has_strings) is not None:
        raise InputError(
            t"{location} is the label under another coding, so the model would only copy it. "
            t"Pass {ignore} to leave it out, or {keep}."
        )
    if column.missing.any() and _find_leak([column.missing * 1.0], labels, True) is not None:
        raise InputError(
            t"{location} is blank for exactly some values of the label, so the model would only "
            t"copy that. Pass {ignore} to leave it out, or {keep}."
        )


def check_matrix_leakage(matrix: Any, labels: list[Array]) -> None:
    """Check each column of a dense matrix of features."""
    if issparse(matrix):
        return
    rows = slice(None, None, len(matrix) // (20 * SAMPLE_SIZE) + 1)  # to find the suspect quickly
    index = _find_leak(matrix[rows].T, [label[rows] for label in labels], True)
    if index is not None and _find_leak([matrix[:, index]], labels, True) is not None:
        raise InputError(
            t"Column {index} of the feature matrix is the label under another coding, so the "
            t"model would only copy it. Remove it, or pass {Option('number', 'features')} if it "
            t"is a real feature."
        )


def find_leaking_feature(x: Any, rows: Array, labels: list[Array]) -> int | None:
    """Return the index of a column of `x` that at those `rows` is a function of one of `labels`."""
    sample = slice(None, None, len(rows) // SAMPLE_SIZE + 1)
    features = x[rows[sample]]
    indices = np.arange(x.shape[1])
    if issparse(x):  # a rare word or category is not worth a check
        counts = np.bincount(features.indices, minlength=x.shape[1])
        indices = np.flatnonzero(counts >= max(features.shape[0] / 100, 3))
    columns, sample_labels = to_dense(features[:, indices]).T, [y[sample] for y in labels]
    for index, column in zip(indices.tolist(), columns, strict=True):
        if _find_leak([column], sample_labels, True) is not None:
            values = to_dense(x[:, [index]])[rows, 0]
            if _find_leak([values], labels, True) is not None:
                return int(index)
    return None


def _find_leak(columns: Any, labels: list[Array], is_ordered: bool) -> int | None:
    """Return the index of the first of `columns` that is a function of one of `labels`."""
    for label in labels:
        is_regression = label.dtype.kind == "f"
        labelled = np.flatnonzero(~np.isnan(label) if is_regression else label >= 0)
        is_recoding = _is_number_recoding if is_regression else _is_class_recoding
        for index, column in enumerate(columns):
            rows = labelled[~np.isnan(column[labelled])]
            # A complete copy needs little evidence, but a few rows can agree by chance.
            is_complete = len(rows) >= max(6, len(labelled) / 2)
            if len(rows) >= 6 and is_recoding(column[rows], label[rows], is_ordered, is_complete):
                return index
    return None


def _is_class_recoding(values: Array, label: Array, is_ordered: bool, is_complete: bool) -> bool:
    """Whether each class has one value, as in a renaming, a one-hot column or merged classes."""
    value_of_class = np.zeros(label.max() + 1, values.dtype)
    value_of_class[label] = values
    if (value_of_class[label] != values).any():
        return False
    counts = np.unique(values, return_counts=True)[1]
    class_values = value_of_class[np.unique(label)]
    class_counts = np.unique(class_values, return_counts=True)[1]
    is_distinctive = class_counts.max() == 1 or (len(counts) == 2 and class_counts.min() == 1)
    if is_complete and is_distinctive and len(values) >= 2 * len(counts) >= 4:
        return True
    return _count_orderings(counts) - len(class_values) * math.log(len(counts)) > MIN_EVIDENCE


def _is_number_recoding(values: Array, label: Array, is_ordered: bool, is_complete: bool) -> bool:
    """Whether `values` is the label scaled, logged, rounded or binned."""
    sample, fill_values = values[:SAMPLE_SIZE], [np.nan]
    if is_ordered and _is_unrelated(sample, label[:SAMPLE_SIZE]):
        return False
    pairs = np.unique(sample + 1j * label[:SAMPLE_SIZE])
    unique, label_counts = np.unique(pairs.real, return_counts=True)
    if is_ordered and label_counts.max() > 1 and len(np.unique(pairs.imag)) > MAX_LEVEL_COUNT:
        fill_values.append(unique[label_counts.argmax()])  # it may have replaced the blanks
    for fill in fill_values:
        rows = np.flatnonzero(sample != fill)
        if len(rows) and _follows_label(sample[rows], label[rows], is_ordered):
            rows = np.flatnonzero(values != fill)
            is_unfilled = is_complete and len(rows) == len(values)
            if _follows_label(values[rows], label[rows], is_ordered) and _is_significant(
                values[rows], label[rows], is_ordered, is_unfilled
            ):
                return True
    return False


def _is_unrelated(values: Array, label: Array) -> bool:
    """A fast test: in the label's order, noise rises and falls in half of its steps each.

    A monotonic column in which a constant replaces blanks does one of those in at most a quarter.
    """
    order = np.argsort(label)
    steps = np.diff(values[order])[np.diff(label[order]) > 0]
    rarer_count = min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0))
    return len(steps) >= 100 and bool(rarer_count > 0.4 * len(steps))


def _follows_label(values: Array, label: Array, is_ordered: bool) -> bool:
    """Whether numbers are monotonic in the label, or each category is one interval of it."""
    if not is_ordered:
        changes = np.diff(values[np.lexsort([values, label])])
        return int(np.count_nonzero(changes)) == len(np.unique(values)) - 1
    return any((np.diff(v[np.lexsort([v, label])]) >= 0).all() for v in (values, -values))


def _is_significant(values: Array, label: Array, is_ordered: bool, is_complete: bool) -> bool:
    """Whether `values`, which follows the label, does so by more than chance or separation."""
    pairs = np.unique(values + 1j * label)  # rows of one graph or entity count once
    levels, classes = np.unique(label, return_inverse=True)
    counts = np.unique(pairs.real, return_counts=True)[1]
    if is_complete and is_ordered and len(pairs) == len(counts) == len(levels) > 1:
        return True
    if len(levels) <= MAX_LEVEL_COUNT:
        return len(levels) > 1 and _is_class_recoding(values, classes, is_ordered, is_complete)
    # Rows with equal labels cannot contradict the order, so each level counts once.
    smallest_values = pairs.real[np.unique(pairs.imag, return_index=True)[1]]
    counts = np.unique(smallest_values, return_counts=True)[1]
    hypotheses = 0 if is_ordered else math.lgamma(len(counts) + 1)
    return _count_orderings(counts) - hypotheses > MIN_EVIDENCE


def _count_orderings(counts: Array) -> float:
    """The logarithm of the number of sequences that have each value `counts` times."""
    return math.lgamma(counts.sum() + 1) - sum(map(math.lgamma, (counts[counts > 1] + 1).tolist()))


def check_long_table_leakage(features: Any, names: list[str], y: Array, table_name: str) -> None:
    """Reject features, such as "team=red", that are the one-hot encoding of the classes."""
    index_of = {re.split("[=:]", name)[-1].strip().casefold(): i for i, name in enumerate(names)}
    is_labelled = np.array([label is not None for label in y.tolist()])
    labels = np.array([str(label).casefold() for label in y[is_labelled].tolist()])
    classes = np.unique(labels).tolist()
    if len(labels) < 6 or not all(name in index_of for name in classes):
        return
    indicators = features[:, [index_of[name] for name in classes]][is_labelled].toarray() != 0
    if (indicators == (labels[:, None] == classes)).all():
        raise ValueError(
            f"{table_name}: features such as {names[index_of[classes[0]]]!r} are the label under "
            "another coding, so the model would only copy them. Remove those rows."
        )
