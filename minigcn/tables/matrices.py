"""Features that come as a matrix: .npy, SciPy's .npz, Matrix Market, or an array in memory."""

import gzip
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import issparse, load_npz

from minigcn.graph.validation import check_features
from minigcn.io.npz import read_arrays
from minigcn.tables.sources import is_path

MAX_FEATURES = 5_000_000
READ_ERRORS = ValueError, KeyError, EOFError, TypeError, NotImplementedError, gzip.BadGzipFile
SUFFIXES = ".npy", ".npz", ".mtx", ".mtx.gz"


def is_matrix(source: Any) -> bool:
    if is_path(source):
        return str(source).lower().endswith(SUFFIXES)
    return isinstance(source, np.ndarray) or issparse(source)


def read_matrix(source: Any, row_count: int) -> Any:
    """Return the validated features, whose rows follow those of the nodes table."""
    try:
        matrix = _load_matrix(Path(source), row_count) if is_path(source) else source
        _check_shape(matrix.shape, row_count)
        return check_features(matrix)
    except READ_ERRORS as error:
        name = source if is_path(source) else "features"
        raise ValueError(
            f"{name} is not a valid feature matrix: {str(error).rstrip('.')}."
        ) from error


def _load_matrix(path: Path, row_count: int) -> Any:
    size, suffix = path.stat().st_size, path.suffix.lower()
    if suffix == ".npy":
        return np.lib.format.open_memmap(path, "r")  # rejects pickles, and sizes beyond the file
    if suffix == ".npz":
        arrays = read_arrays(path)
        if len(arrays) == 1:
            return arrays.popitem()[1]
        _check_shape(tuple(arrays.get("shape", np.array([row_count, 1])).tolist()), row_count)
        return load_npz(path)
    from scipy.io import mminfo, mmread

    height, width, entry_count, *_ = mminfo(path)
    _check_shape((height, width), row_count)
    if entry_count > size * (500 if suffix == ".gz" else 1):
        raise ValueError("it declares more entries than it holds")
    return mmread(path, spmatrix=False)


def _check_shape(shape: tuple[int, ...], row_count: int) -> None:
    if len(shape) != 2 or shape[0] != row_count:
        raise ValueError(f"it has shape {shape}, but needs a row for each of the {row_count} nodes")
    if shape[1] > MAX_FEATURES:
        raise ValueError(f"it has {shape[1]:,} columns, and the limit is {MAX_FEATURES:,}")
