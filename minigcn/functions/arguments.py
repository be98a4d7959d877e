"""Conversion of the arguments that PyTorch accepts in several forms."""

from typing import Any

import numpy as np


def parse_sizes(sizes: tuple[Any, ...]) -> tuple[Any, ...]:
    """Accept both f(2, 3) and f((2, 3))."""
    is_sequence = len(sizes) == 1 and isinstance(sizes[0], tuple | list | np.ndarray)
    return tuple(sizes[0]) if is_sequence else sizes


def normalize_dim(dim: int, dim_count: int) -> int:
    """Return `dim` as a non-negative index. A 0-D tensor accepts 0 and -1."""
    count = max(dim_count, 1)
    if not -count <= dim < count:
        raise IndexError(f"dim is {dim}, but must be from {-count} to {count - 1}.")
    return int(dim % count)


def check_device(device: Any) -> None:
    if device not in (None, "cpu"):
        raise ValueError(
            f'device is {device!r}, but tensors are always on "cpu". '
            "To predict on a GPU, export the model with export_onnx."
        )


def parse_dtype(dtype: Any) -> Any:
    if (dtype := np.dtype(dtype)).kind not in "biu" and dtype.char not in "fd":
        raise TypeError(f"dtype is {dtype}. Use minigcn.float32, float64, int64 or bool.")
    return dtype
