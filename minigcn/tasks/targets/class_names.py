"""Saving classes whose types JSON lacks."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from minigcn.io.model_file import decode_array, encode_array
from minigcn.kernels import Array

MICROSECOND = timedelta(microseconds=1)
# For each value of "class_dtype": the type, and its conversions to and from JSON.
_CODECS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "decimal": (Decimal, str, Decimal),
    "datetime": (datetime, str, datetime.fromisoformat),  # before date, its base class
    "date": (date, str, date.fromisoformat),
    "time": (time, str, time.fromisoformat),
    "timedelta": (timedelta, lambda value: value // MICROSECOND, lambda n: n * MICROSECOND),
}
JSON_TYPES = str, int, float, tuple, np.generic


def encode_classes(classes: Array) -> tuple[list[Any], str]:
    """As `encode_array`. An object of any other type, such as an interval, is saved as text."""
    if classes.dtype != object:
        return encode_array(classes)
    for name, (class_type, encode, _) in _CODECS.items():
        if all(isinstance(label, class_type) for label in classes):
            return list(map(encode, classes)), name
    return [label if isinstance(label, JSON_TYPES) else str(label) for label in classes], "object"


def decode_classes(values: list[Any], dtype: str) -> Array:
    if dtype not in _CODECS:
        return decode_array(values, dtype)
    try:
        return np.fromiter(map(_CODECS[dtype][2], values), object)
    except ArithmeticError:
        raise ValueError(f"class_names does not hold values of the type {dtype}") from None
