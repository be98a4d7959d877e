"""The model file: an .npz of plain arrays and a JSON header. See docs/model-file.md."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from minigcn.io.atomic import FilePath, open_atomic
from minigcn.io.npz import read_arrays
from minigcn.kernels import Array
from minigcn.version import __version__

FORMAT_VERSION = 5


def write_model(path: FilePath, header: dict[str, Any], arrays: dict[str, Any]) -> None:
    text = np.frombuffer(to_json({"minigcn_version": __version__} | header).encode(), np.uint8)
    with open_atomic(path) as file:
        np.savez(file, minigcn=text, **arrays)


def read_model(path: FilePath) -> tuple[dict[str, Any], dict[str, Array]]:
    arrays = read_arrays(path)
    if "minigcn" not in arrays:
        raise ValueError("it is an .npz archive with no minigcn header")
    return json.loads(arrays.pop("minigcn").tobytes()), arrays


def check_version(path: FilePath, version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and minigcn {__version__} reads up to "
            f"{FORMAT_VERSION}. Upgrade minigcn."
        )


@contextmanager
def wrap_load_errors(
    path: FilePath, advice: str = "Use an intact file from `minigcn fit` or `minigcn export`."
) -> Iterator[None]:
    """Convert errors from invalid file contents to a ValueError that names `path`."""
    try:
        yield
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(f"{path} is not a usable minigcn model: {reason}. {advice}") from error


def encode_array(array: Array) -> tuple[list[Any], str]:
    """Return JSON-compatible values, and the dtype name that `decode_array` needs."""
    if array.dtype.kind in "UT":
        return array.tolist(), "str"
    if array.dtype.kind == "S":
        return np.strings.decode(array, "latin-1").tolist(), "bytes"
    if array.dtype.kind in "mM":
        return array.astype(np.int64).tolist(), array.dtype.name
    return array.tolist(), array.dtype.name


def decode_array(values: list[Any], dtype: str) -> Array:
    if dtype == "object":
        return np.fromiter(convert_to_tuples(values), object)
    if dtype == "bytes":
        return np.strings.encode(np.array(values, str), "latin-1")
    if np.dtype(dtype).itemsize > 16:
        raise ValueError(f"its labels have the unsupported dtype {dtype}")
    return np.array(values, dtype)


def convert_to_tuples(value: Any) -> Any:
    """Convert lists to tuples recursively. JSON loses tuples, and ids must be hashable."""
    return tuple(map(convert_to_tuples, value)) if isinstance(value, list) else value


def to_json(value: Any) -> str:
    return json.dumps(value, default=_to_builtin)


def _to_builtin(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise ValueError(
        f"A {type(value).__name__} such as {value!r} cannot be saved without pickle. "
        "Use text or numbers for labels and node ids."
    )
