"""Reductions and sorting. `dim` is a dimension, a tuple of them, or None for all."""

import math
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple

from minigcn import ops
from minigcn.autograd import Tensor
from minigcn.functions.arguments import normalize_dim, parse_sizes
from minigcn.functions.creation import ones_like, to
from minigcn.functions.elementwise import isfinite, minimum, ne
from minigcn.functions.shapes import flatten, transpose
from minigcn.ops.operands import convert_to_float


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


def _accept_numpy_names[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Accept `axis` for `dim`, and `keepdims` for `keepdim`."""

    @wraps(function)
    def wrapper(*args: Any, **options: Any) -> Result:
        for numpy_name, name in ("axis", "dim"), ("keepdims", "keepdim"):
            if numpy_name in options:
                if name in options:
                    raise TypeError(f"Pass either {name} or {numpy_name}, not both.")
                options[name] = options.pop(numpy_name)
        return function(*args, **options)

    return wrapper


def _get_axes(x: Tensor, dim: Any) -> Any:
    if dim is None:
        return None
    axes = tuple(normalize_dim(d, x.ndim) for d in parse_sizes((dim,)))
    return None if not x.ndim else axes[0] if len(axes) == 1 else axes


def _reduce_one_dim(
    function: Callable[[Tensor, int], Tensor], x: Tensor, dim: int | None, keepdim: bool
) -> Tensor:
    """Apply a `function` that keeps its axis with size 1."""
    if dim is None or not x.ndim:
        return function(flatten(x), 0).reshape((1,) * x.ndim * keepdim)
    y = function(x, axis := normalize_dim(dim, x.ndim))
    return y if keepdim else ops.squeeze(y, axis)


def _negate(x: Tensor) -> Tensor:
    """Reverse the order of the values. Applying it twice gives `x`."""
    return ~x if x.dtype == bool else -x


@_accept_numpy_names
def sum(x: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return ops.total(to(x, dtype=dtype), _get_axes(x, dim), keepdim)


@_accept_numpy_names
def mean(x: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return ops.mean(convert_to_float(to(x, dtype=dtype)), _get_axes(x, dim), keepdim)


@_accept_numpy_names
def prod(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _reduce_one_dim(ops.product, x, dim, keepdim)


@_accept_numpy_names
def cumsum(x: Tensor, dim: int) -> Tensor:
    return ops.cumsum(x, normalize_dim(dim, x.ndim)) if x.ndim else sum(x)


@_accept_numpy_names
def var(
    x: Tensor,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """It divides by n − 1 by default, where NumPy divides by n."""
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    squares = (x - mean(x, dim, True)) ** 2
    count = sum(ones_like(squares), dim, keepdim)
    return sum(squares, dim, keepdim) / (count - (unbiased if correction is None else correction))


def _compute_root(x: Tensor, degree: float) -> Tensor:
    """x ** (1 / degree), with a gradient of 0 at 0 instead of infinity."""
    is_zero = x == 0
    return ops.where(is_zero, 0, ops.where(is_zero, 1, x) ** (1 / degree))


def std(x: Tensor, *args: Any, **options: Any) -> Tensor:
    """The square root of `var`, with the same arguments."""
    return _compute_root(var(x, *args, **options), 2)


@_accept_numpy_names
def norm(x: Tensor, p: Any = 2, dim: Any = None, keepdim: bool = False) -> Tensor:
    """The p-norm of the elements, as a vector."""
    p = 2 if p in ("fro", None) else p
    if isinstance(p, str) or p <= 0:
        raise ValueError(f'p is {p!r}, but must be positive, math.inf or "fro".')
    if p == math.inf:
        return amax(x.abs(), dim, keepdim)
    return _compute_root(sum(x.abs() ** p, dim, keepdim), p)


@_accept_numpy_names
def amax(x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    """Tied maxima split the gradient equally."""
    return ops.amax(x, _get_axes(x, dim), keepdim)


def amin(x: Tensor, *args: Any, **options: Any) -> Tensor:
    return _negate(amax(_negate(x), *args, **options))


@_accept_numpy_names
def argmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _reduce_one_dim(ops.argmax, x, dim, keepdim)


def argmin(x: Tensor, *args: Any, **options: Any) -> Tensor:
    return argmax(_negate(x), *args, **options)


def _select_one(
    find_index: Callable[[Tensor, int], Tensor], x: Tensor, dim: int, keepdim: bool
) -> ValuesAndIndices:
    if isinstance(dim, tuple | list):
        raise TypeError(f"dim is {dim}, but must be one dimension. For several, use amax or amin.")
    axis = normalize_dim(dim, x.ndim)
    indices = find_index(source := x if x.ndim else flatten(x), axis)
    pair = ops.take_along_axis(source, indices, axis), indices
    return ValuesAndIndices(*(y if keepdim and x.ndim else ops.squeeze(y, axis) for y in pair))


def max(x: Tensor, dim: Any = None, keepdim: bool = False, **numpy_options: Any) -> Any:
    """The maximum of all elements, of two tensors, or along `dim` as (values, indices).

    Along `dim`, the first of tied maxima gets the whole gradient. With `axis`, it is `amax`.
    """
    if isinstance(dim, Tensor):
        return ops.maximum(x, dim, **numpy_options)
    if dim is None:
        return amax(x, **{"keepdim": keepdim} if keepdim else {}, **numpy_options)
    keepdim = numpy_options.pop("keepdims", keepdim)
    return _select_one(ops.argmax, x, dim, keepdim, **numpy_options)


def compute_max_method(x: Tensor, *args: Any, **options: Any) -> Any:
    """`max`, except that a positional dimension gives the maxima, which also unpack as a pair."""
    if not args or args[0] is None or isinstance(args[0], Tensor) or "keepdim" in options:
        return max(x, *args, **options)
    maxima = amax(x, *args, **options)
    maxima.compute_pair = partial(max, x, *args, **options)
    return maxima


def min(x: Tensor, dim: Any = None, *args: Any, **options: Any) -> Any:
    """As `max`."""
    if isinstance(dim, Tensor):
        return minimum(x, dim, *args, **options)
    result = max(_negate(x), dim, *args, **options)
    return _negate(result) if dim is None else result._replace(values=_negate(result.values))


def argsort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = True) -> Tensor:
    """It is always stable."""
    return ops.argsort(_negate(x) if descending else x, normalize_dim(dim, x.ndim))


def sort(
    x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = True
) -> ValuesAndIndices:
    indices = argsort(x, dim, descending)
    return ValuesAndIndices(x.gather(dim, indices), indices)


def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True) -> ValuesAndIndices:
    """Of tied elements, those with the lower indices come first."""
    indices = argsort(x, dim, largest).narrow(dim, 0, k)
    return ValuesAndIndices(x.gather(dim, indices), indices)


def median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """Of an even number of elements, it is the lower of the two in the middle."""

    def find_index(x: Tensor, axis: int) -> Tensor:
        middle = argsort(x, axis).narrow(axis, (x.shape[axis] - 1) // 2, 1)
        return ops.where(any(x.isnan(), axis, True), ops.argmax(x, axis), middle)

    if dim is not None:
        return _select_one(find_index, x, dim, keepdim)
    is_tied = x.isnan() | (x == _select_one(find_index, flatten(x), 0, False).values)
    return amax(ops.where(is_tied, x, amin(x).detach()))  # ties split the gradient


def count_nonzero(x: Tensor, *args: Any, **options: Any) -> Tensor:
    return sum(ne(x, 0), *args, **options)


def any(x: Tensor, *args: Any, **options: Any) -> Tensor:
    return count_nonzero(x, *args, **options) > 0


def all(x: Tensor, *args: Any, **options: Any) -> Tensor:
    return ~any(x == 0, *args, **options)


def _subtract_max(x: Tensor, dim: Any) -> tuple[Tensor, Tensor]:
    """Return x − c and c, where the constant c keeps exp from overflowing."""
    maxima = amax(x := convert_to_float(x), dim, True).detach()
    shift = ops.where(isfinite(maxima), maxima, 0)
    return x - shift, shift


@_accept_numpy_names
def logsumexp(x: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    shifted, shift = _subtract_max(x, dim)
    return sum(shifted.exp(), dim, keepdim).log() + sum(shift, dim, keepdim)


@_accept_numpy_names
def log_softmax(x: Any, dim: int = -1) -> Tensor:
    shifted, _ = _subtract_max(x, dim)
    return shifted - sum(shifted.exp(), dim, True).log()


@_accept_numpy_names
def softmax(x: Any, dim: int = -1) -> Tensor:
    x = convert_to_float(x) if isinstance(x, Tensor) else ops.as_tensor(x)
    if not x.ndim:
        return ops.squeeze(ops.softmax(flatten(x)), 0)
    if normalize_dim(dim, x.ndim) == x.ndim - 1:
        return ops.softmax(x)
    return transpose(ops.softmax(transpose(x, dim, -1)), dim, -1).clone()
