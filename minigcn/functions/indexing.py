"""Selecting elements, slices and parts, and scattering values to indices."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from minigcn import ops
from minigcn.autograd import Tensor
from minigcn.functions.arguments import normalize_dim, parse_sizes
from minigcn.functions.creation import from_numpy, full_like, ones_like, to, zeros_like
from minigcn.functions.shapes import expand_as, flatten
from minigcn.operators import create_view
from minigcn.ops.operands import convert_operand


def convert_key(key: Any) -> Any:
    """Replace the tensors in an index by their arrays, or by integers if they are 0-D."""
    if isinstance(key, tuple):
        return tuple(map(convert_key, key))
    if isinstance(key, Tensor):
        if key.is_floating_point():
            raise IndexError(f"An index has dtype {key.dtype}. Use .long() or .bool().")
        return key.numpy() if key.ndim else key.item()
    return key


def get_item(x: Tensor, key: Any) -> Tensor:
    if x.compute_pair and type(key) is int and key in (0, 1):
        raise TypeError(
            f"x.max(d)[{key}] is ambiguous. For PyTorch's (values, indices), write x.max(dim=d). "
            "For NumPy's array of maxima, write x.max(axis=d)."
        )
    key = convert_key(key)
    parts = key if isinstance(key, tuple) else (key,)
    if any(isinstance(part, list | np.ndarray) for part in parts):  # a copy, as in NumPy
        return ops.index(x, key)
    return create_view(x, lambda x: ops.index(x, key), key=parts)


def _index_dim(x: Tensor, dim: int, key: Any) -> Tensor:
    return get_item(x, (*[slice(None)] * normalize_dim(dim, x.ndim), key))


def index_select(x: Tensor, dim: int, index: Any) -> Tensor:
    return _index_dim(x, dim, index)


def masked_select(x: Tensor, mask: Any) -> Tensor:
    mask = convert_operand(mask)
    selected = ops.where(mask, x, False)
    return get_item(selected, expand_as(mask, selected))


def narrow(x: Tensor, dim: int, start: int, length: int) -> Tensor:
    size = x.shape[dim]
    if (start := start + size if start < 0 else start) < 0 or not 0 <= length <= size - start:
        raise IndexError(f"start {start} and length {length} exceed dim {dim}, of size {size}.")
    return _index_dim(x, dim, slice(start, start + length))


def split(x: Tensor, sizes: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Split into parts of one size, of which the last may be smaller, or of the listed sizes."""
    size = x.shape[dim]
    bounds = [0, *accumulate(sizes)] if np.ndim(sizes) else [*range(0, size, sizes), size]
    if bounds[-1] != size:
        raise ValueError(f"The sizes {sizes} must add up to {size}, the size of dim {dim}.")
    return tuple(_index_dim(x, dim, slice(*pair)) for pair in pairwise(bounds))


def chunk(x: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    return split(x, (x.shape[dim] + chunks - 1) // chunks, dim)


def unbind(x: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple(_index_dim(x, dim, index) for index in range(x.shape[dim]))


def flip(x: Tensor, *positional_dims: Any, dims: Any = ()) -> Tensor:
    for dim in parse_sizes(positional_dims or (dims,)):
        x = _index_dim(x, dim, np.arange(x.shape[dim])[::-1])
    return x


def roll(x: Tensor, shifts: Any, dims: Any = None) -> Tensor:
    if dims is None:
        return roll(flatten(x), shifts, 0).view_as(x)
    for shift, dim in zip(parse_sizes((shifts,)), parse_sizes((dims,)), strict=True):
        x = _index_dim(x, dim, np.roll(np.arange(x.shape[dim]), shift))
    return x


def repeat_interleave(x: Tensor, repeats: Any, dim: int | None = None) -> Tensor:
    x, dim = (flatten(x), 0) if dim is None else (x, dim)
    return _index_dim(x, dim, np.arange(x.shape[dim]).repeat(convert_key(repeats)))


def gather(x: Tensor, dim: int, index: Any) -> Tensor:
    """y[i, j] = x[i, index[i, j]] for dim 1, and likewise for another dim."""
    return ops.take_along_axis(x, convert_operand(index), normalize_dim(dim, x.ndim))


def scatter_add(x: Tensor, dim: int, index: Any, src: Tensor) -> Tensor:
    return ops.add_along_axis(x, convert_operand(index), src, normalize_dim(dim, x.ndim))


def scatter(x: Tensor, dim: int, index: Any, src: Any = None, *, value: Any = None) -> Tensor:
    """Like `scatter_add`, but it overwrites. Repeated indices require a scalar `src`."""
    counts = scatter_add(zeros_like(x, dtype=int), dim, index, ones_like(index, dtype=int))
    if not isinstance(src, Tensor):
        return ops.where(counts > 0, full_like(x, value if src is None else src), x)
    if (counts > 1).any():
        raise ValueError("index has duplicates, so the result is undefined. Use scatter_add.")
    return ops.where(counts > 0, scatter_add(zeros_like(x), dim, index, src), x)


def index_add(x: Tensor, dim: int, index: Any, source: Tensor, *, alpha: Any = 1) -> Tensor:
    """Add each source[i] to y[index[i]], for dim 0."""
    dim = normalize_dim(dim, x.ndim)
    indices = convert_operand(index).reshape([-1 if d == dim else 1 for d in range(x.ndim)])
    return to(scatter_add(x, dim, expand_as(indices, source), source * alpha), x.dtype)


def nonzero(x: Tensor, *, as_tuple: bool = False) -> Any:
    indices = np.argwhere(x.detach().numpy())
    return tuple(map(from_numpy, indices.T)) if as_tuple else from_numpy(indices)


def unique(x: Tensor, *, return_inverse: bool = False, return_counts: bool = False) -> Any:
    options: dict[str, Any] = {"return_inverse": return_inverse, "return_counts": return_counts}
    arrays = np.unique(x.detach().numpy(), **options)
    return tuple(map(from_numpy, arrays)) if any(options.values()) else from_numpy(arrays)


def bincount(x: Tensor, weights: Any = None, minlength: int = 0) -> Tensor:
    counts = from_numpy(np.bincount(x.numpy(), weights, minlength))
    return counts if weights is None else to(counts, convert_operand(weights).dtype)
