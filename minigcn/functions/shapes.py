"""Reshaping, reordering dimensions, broadcasting and joining."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from minigcn import ops
from minigcn.autograd import Tensor
from minigcn.functions.arguments import normalize_dim, parse_sizes
from minigcn.functions.creation import ones_like
from minigcn.operators import create_view
from minigcn.ops.operands import convert_operand, find_common_dtype


def reshape(x: Tensor, *shape: Any) -> Tensor:
    """Accepts the sizes as separate arguments or as a tuple. One of them may be -1."""
    sizes = parse_sizes(shape)
    return create_view(x, lambda x: ops.reshape(x, sizes), is_reshape=True)


def reshape_as(x: Tensor, other: Tensor) -> Tensor:
    return reshape(x, other.shape)


view, view_as = reshape, reshape_as


def flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    start, end = normalize_dim(start_dim, x.ndim), normalize_dim(end_dim, x.ndim)
    if start > end:
        raise ValueError(f"start_dim is {start_dim}, but must not be after end_dim, {end_dim}.")
    return reshape(x, (*x.shape[:start], -1, *x.shape[end + 1 :]))


ravel = flatten


def unflatten(x: Tensor, dim: int, sizes: Iterable[int]) -> Tensor:
    dim = normalize_dim(dim, x.ndim)
    return reshape(x, (*x.shape[:dim], *sizes, *x.shape[dim + 1 :]))


def unsqueeze(x: Tensor, dim: int) -> Tensor:
    axis = normalize_dim(dim, x.ndim + 1)
    return create_view(x, lambda x: ops.expand_dims(x, axis), is_reshape=True)


def squeeze(x: Tensor, dim: Any = None) -> Tensor:
    """Remove those dimensions among `dim`, or among all, that have size 1."""
    dims = range(x.ndim) if dim is None else {normalize_dim(d, x.ndim) for d in parse_sizes((dim,))}
    axes = sorted((axis for axis in dims if x.ndim and x.shape[axis] == 1), reverse=True)

    def remove_axes(x: Tensor) -> Tensor:
        for axis in axes:
            x = ops.squeeze(x, axis)
        return x

    return create_view(x, remove_axes, is_reshape=True) if axes else x


def permute(x: Tensor, *dims: Any) -> Tensor:
    axes = tuple(normalize_dim(dim, x.ndim) for dim in parse_sizes(dims))
    if sorted(axes) != list(range(x.ndim)):
        raise ValueError(f"dims is {axes}, but must list each of the {x.ndim} dimensions once.")
    return create_view(x, lambda x: ops.permute(x, axes)) if axes else x


def transpose(x: Tensor, dim0: int, dim1: int) -> Tensor:
    first, second = normalize_dim(dim0, x.ndim), normalize_dim(dim1, x.ndim)
    return permute(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


def reverse_dims(x: Tensor) -> Tensor:
    return create_view(x, lambda x: ops.transpose(x))


def t(x: Tensor) -> Tensor:
    if x.ndim > 2:
        raise ValueError(f"t() takes up to 2 dimensions, but got {x.ndim}. Use transpose or .mT.")
    return reverse_dims(x)


def expand(x: Tensor, *sizes: Any) -> Tensor:
    """Repeat the dimensions of size 1. A size of -1 keeps a dimension as it is."""
    sizes = parse_sizes(sizes)
    shape = (1,) * (len(sizes) - x.ndim) + x.shape
    if len(shape) != len(sizes) or any(
        new != -1 and old not in (new, 1) for old, new in zip(shape, sizes, strict=True)
    ):
        raise ValueError(f"Cannot expand the shape {x.shape} to {sizes}. Use repeat.")
    mask = np.ones([1 if size == -1 else size for size in sizes], bool)
    return create_view(x, lambda x: ops.where(mask, x, False))


def expand_as(x: Tensor, other: Tensor) -> Tensor:
    mask = ones_like(other, dtype=bool)
    if (result := create_view(x, lambda x: ops.where(mask, x, False))).shape != other.shape:
        raise ValueError(f"Cannot expand the shape {x.shape} to {other.shape}. Use repeat.")
    return result


def cat(tensors: Iterable[Any], dim: int = 0, *, axis: int | None = None) -> Tensor:
    """Join along an existing dimension. `ops.concat` differs in its default, which is 1."""
    parts = list(map(convert_operand, tensors))
    dtype = find_common_dtype(*parts)
    return ops.concat([ops.cast(part, dtype) for part in parts], dim if axis is None else axis)


concat = concatenate = cat


def stack(tensors: Iterable[Any], dim: int = 0) -> Tensor:
    """Join along a new dimension."""
    return cat([ops.expand_dims(convert_operand(x), dim) for x in tensors], dim)


def hstack(tensors: Iterable[Tensor]) -> Tensor:
    parts = [x if x.ndim else unsqueeze(x, 0) for x in tensors]
    return cat(parts, int(parts[0].ndim > 1))


def vstack(tensors: Iterable[Tensor]) -> Tensor:
    return cat([x if x.ndim > 1 else reshape(x, 1, -1) for x in tensors])


def repeat(x: Tensor, *counts: Any) -> Tensor:
    """Tile `x`, as `np.tile` does."""
    if len(counts := parse_sizes(counts)) < x.ndim:
        raise ValueError(f"repeat got {counts}, but requires a count for each of {x.ndim} dims.")
    for _ in range(len(counts) - x.ndim):
        x = ops.expand_dims(x, 0)
    for dim, count in enumerate(counts):
        x = x if count == 1 else cat([x] * count, dim)
    return x.clone()
