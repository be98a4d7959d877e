"""Writing vectors as an .npy array, with their ids in a table beside it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigcn.io.atomic import FilePath, check_writable, open_atomic
from minigcn.io.csv_output import write_csv
from minigcn.kernels import Array


def is_npy(path: FilePath) -> bool:
    return str(path).lower().endswith(".npy")


def write_vectors(
    path: FilePath, header: Sequence[str], texts: Sequence[Sequence[Any]], vectors: Array
) -> list[str]:
    """`texts` are the columns that identify each row of `vectors`. Return the two paths."""
    check_writable(id_path := f"{path}.ids.csv")
    with open_atomic(path) as file:
        np.save(file, vectors)
        write_csv(id_path, header, texts, np.empty((vectors.shape[-2], 0), np.float32), ",")
    return [str(path), id_path]
