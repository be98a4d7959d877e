"""Labels of any type: converting, encoding and checking them."""

import re
from datetime import timedelta
from decimal import Decimal
from numbers import Real
from types import NoneType
from typing import Any

import numpy as np
from scipy.sparse import issparse

from minigcn.kernels import Array

PLACEHOLDER_LABELS = -1, -99, -100, -999, -9999  # -100 is PyTorch's ignore_index


def to_label_array(y: Any, count: int, name: str = "y") -> Array:
    y = y.toarray() if issparse(y) else y
    # NumPy would convert a whole list to strings, including the NaN in ["a", nan].
    labels = np.asarray(y) if hasattr(y, "__array__") else np.array(y, object)
    is_extension = not isinstance(getattr(y, "dtype", None), np.dtype)
    if labels.ndim == 1 and labels.dtype.kind == "f" and is_extension and np.isnan(labels).any():
        for method in "to_pylist", "to_list":  # NumPy made floats of a nullable type's integers
            labels = np.array(getattr(y, method)(), object) if hasattr(y, method) else labels
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.shape[:1] != (count,) or labels.ndim > 2:
        raise ValueError(
            f"{name} has shape {labels.shape}, but needs {count} labels, one for each node or "
            "graph. Use None where there is none."
        )
    if labels.dtype.kind == "U" and (labels == "nan").any():
        raise ValueError(
            f"{name} holds the text 'nan', which NumPy makes of a NaN among text. Pass {name} as a "
            "list, or with dtype=object, where None and NaN stay unlabelled."
        )
    if np.ma.is_masked(y):
        labels = np.where(np.ma.getmaskarray(y).reshape(labels.shape), None, labels)  # type: ignore[call-overload]
    return labels


def to_floats(labels: Array) -> Array | None:
    """The labels as float64, with NaN for none, or None if they are not numbers.

    A duration is a number of seconds.
    """
    if labels.dtype.kind in "biuf":
        return labels.astype(np.float64)
    if labels.dtype.kind in "mM":
        return labels / np.timedelta64(1, "s") if labels.dtype.kind == "m" else None
    is_present = _is_present(labels)
    values = [v.total_seconds() if isinstance(v, timedelta) else v for v in labels[is_present]]
    if not all(isinstance(value, Real | Decimal | np.bool_) for value in values):
        return None
    floats = np.full(labels.shape, np.nan)
    floats[is_present] = values
    return floats


def parse_floats(labels: Array) -> Array | None:
    """Like `to_floats`, but also for text such as "4.5", as in a text file's column of classes."""
    if (floats := to_floats(labels)) is not None or labels.dtype.kind not in "OUT":
        return floats
    is_present, floats = _is_present(labels), np.full(labels.shape, np.nan)
    texts = list(map(str, labels[is_present]))
    if any(re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text) for text in set(texts)):
        return None  # 1.500 can be 1500, which only the reader of its table can tell
    try:
        floats[is_present] = list(map(float, texts))
    except ValueError:
        return None
    return floats


def has_label(labels: Array) -> Array:
    """Which rows have any label."""
    is_present = _is_present(labels)
    return is_present if labels.ndim == 1 else np.asarray(is_present.any(axis=1))


def _is_present(labels: Array) -> Array:
    """False for None, NaN and the empty string."""
    if labels.dtype.kind == "O":
        if set(map(type, labels.flat)) <= {str, int, float, bool, NoneType}:  # the fast path
            return np.asarray((labels == labels) & (labels != "") & (labels != np.array(None)))
        return np.asarray(np.vectorize(_is_label, [bool])(labels))
    if labels.dtype.kind in "UST":
        return np.asarray(np.strings.str_len(labels) > 0)
    return np.asarray(labels == labels)


def _is_label(value: Any) -> bool:
    # NaN differs from itself, and pandas' NA does not even compare to a boolean.
    if not isinstance(equals_itself := value == value, bool | np.bool_):
        return False
    return bool(equals_itself) and value not in (None, "")


def find_classes(labels: Array) -> Array:
    """The distinct labels, sorted."""
    if labels.dtype.kind != "O":
        return np.unique(labels)
    classes = list(dict.fromkeys(labels.tolist()))
    try:
        classes.sort()
    except TypeError:  # mixed types have no order of their own
        classes.sort(key=lambda label: (type(label).__name__, str(label)))
    has_one_type = len(set(map(type, classes))) == 1 and isinstance(
        classes[0], int | float | str | bytes | np.generic
    )
    return np.array(classes) if has_one_type else np.fromiter(classes, object)


def encode_labels(classes: Array, labels: Array) -> Array:
    """Each label's index in `classes`, or -1."""
    if classes.dtype.kind == labels.dtype.kind != "O":
        indices = np.minimum(np.searchsorted(classes, labels), len(classes) - 1)
        return np.where(classes[indices] == labels, indices, -1)
    index_of = {label: index for index, label in enumerate(classes.tolist())}
    codes = np.array([index_of.get(label, -1) for label in labels.tolist()], np.intp)
    for row in np.flatnonzero(codes < 0):  # a model file holds an interval or an enum as text
        if not isinstance(labels[row], int | float | np.generic):
            codes[row] = index_of.get(str(labels[row]), -1)
    return codes


def check_no_placeholder(classes: Array, selected: Array) -> None:
    """A code for "no label" must not become a class, unless it is among the `selected` labels."""
    lowest, *others = classes.tolist()
    are_codes = all(isinstance(value, int | float) and value >= 0 for value in others)
    is_suspect = are_codes and lowest in PLACEHOLDER_LABELS and (lowest, others) != (-1, [1])
    if is_suspect and lowest not in selected.tolist():
        code = int(lowest)
        raise ValueError(
            f"y holds {code} among labels 0, 1, 2…, which may mean unlabelled. Pass "
            f"train_mask=(y != {code}) if it does, or a train_mask that includes those nodes if "
            f"{code} is a class."
        )


def check_not_one_hot(y: Array) -> None:
    """Zero rows among one-hot rows are often unlabelled, and must not become negatives."""
    positive_counts = (y == 1).sum(axis=1)
    if positive_counts.max(initial=0) == 1 and positive_counts.min() == 0:
        raise ValueError(
            "No row of y has two 1s and some have none, so it may be one-hot with unlabelled rows. "
            "If so, pass y.argmax(axis=1) with train_mask=y.any(axis=1). If those rows are "
            "negative for every label, pass a train_mask that includes them."
        )
