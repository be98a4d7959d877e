"""Dense arithmetic in row blocks.

Block boundaries depend only on array shapes, so results do not depend on the thread count.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minigcn.kernels.memory import allocate
from minigcn.kernels.threads import in_parallel_region, map_parallel

Array = NDArray[Any]

BLOCK_ELEMENTS = 1 << 17  # a block and its temporaries stay in a core's cache
BLOCK_MULTIPLICATIONS = 1 << 23  # enough work to amortize waking a thread
MAX_PRODUCT_BLOCKS = 32
TILE_MULTIPLICATIONS = 1 << 19  # up to this size, OpenBLAS does not pack the operands
MIN_TILE_SIZE = 64
MIN_NARROW_TILE_SIZE, MAX_NARROW_COLUMNS = 16, 64  # for a narrow result, and contiguous rows
LONG_ROW_ELEMENTS = 4100  # above half of its buffer size, NumPy does not copy a broadcast row
MEMORY_ACCESS_COST = 12  # of reading or writing an element, in multiplications


def split_rows(row_count: int, block_count: int) -> list[slice]:
    """Split `range(row_count)` into at most `block_count` slices of nearly equal length."""
    if (count := min(block_count, row_count)) <= 1:
        return [slice(0, row_count)]
    return [slice(row_count * i // count, row_count * (i + 1) // count) for i in range(count)]


def map_rows(function: Callable[..., Array], *arrays: Array, out: Array | None = None) -> Array:
    """`function(*arrays)` for a row-wise `function`, in parallel. Smaller arrays broadcast.

    `out` is an optional output buffer.
    """
    first = arrays[0]
    is_small = first.size < 4 * BLOCK_ELEMENTS or in_parallel_region.get()
    if is_small or any(np.ndim(a) > first.ndim for a in arrays):
        return function(*arrays)

    def slice_arrays(rows: slice) -> list[Array]:
        return [a[rows] if np.ndim(a) == first.ndim and len(a) > 1 else a for a in arrays]

    def compute_block(rows: slice) -> None:
        if isinstance(function, np.ufunc):
            function(*slice_arrays(rows), out=result[rows])
        else:
            result[rows] = function(*slice_arrays(rows))

    sample = function(*slice_arrays(slice(1)))
    row_count = max(len(a) for a in arrays if np.ndim(a) == first.ndim)
    result = allocate((row_count, *sample.shape[1:]), sample.dtype) if out is None else out
    map_parallel(compute_block, split_rows(row_count, first.size // BLOCK_ELEMENTS))
    return result


def apply_row(function: np.ufunc, x: Any, row: Array, out: Array | None = None) -> Any:
    """`function(x, row, out=out)`, where `row` has an element for each column of `x`."""
    if x.size < 2 * LONG_ROW_ELEMENTS or (x.ndim, np.ndim(row)) != (2, 1):
        return function(x, row, out=out)
    return apply_repeated_row(function, x, repeat_row(row, x.shape[1]), out)


def repeat_row(row: Array, width: int) -> Array:
    """Return copies of `row`, which broadcasts to `width` columns, for `apply_repeated_row`."""
    rows = np.empty((-(-LONG_ROW_ELEMENTS // width), width), row.dtype)
    rows[:] = row
    return rows


def apply_repeated_row(function: np.ufunc, x: Array, rows: Array, out: Array | None = None) -> Any:
    """`function(x, rows[0], out=out)` for a matrix `x`.

    NumPy is up to ten times slower along short rows, so groups of rows are viewed as one long row.
    """
    if len(x) <= len(rows):
        return function(x, rows[: len(x)], out=out)
    if not (x.flags.c_contiguous and (out is None or out.flags.c_contiguous)):
        return function(x, rows[0], out=out)
    out = np.empty(x.shape, np.result_type(x, rows)) if out is None else out
    end, shape = len(x) - len(x) % len(rows), (-1, rows.size)
    function(x[:end].reshape(shape), rows.ravel(), out=out[:end].reshape(shape))
    if end < len(x):
        function(x[end:], rows[: len(x) - end], out=out[end:])
    return out


def apply_in_place(function: Callable[..., None], *arrays: Array) -> None:
    """`function(*arrays)` for an element-wise, in-place `function`, in parallel."""
    if arrays[0].size < 2 * BLOCK_ELEMENTS or any(a.shape != arrays[0].shape for a in arrays):
        return function(*arrays)
    blocks = split_rows(len(arrays[0]), 2 * arrays[0].size // BLOCK_ELEMENTS)
    map_parallel(lambda rows: function(*(a[rows] for a in arrays)), blocks)


def multiply_matrices(a: Any, b: Any, out: Array | None = None) -> Any:
    """The matrix product `a @ b`. A sparse `a` uses its own kernel.

    `out` is an optional buffer, which it uses only for a tall, dense `a`.
    """
    if not isinstance(a, np.ndarray):
        return a @ b
    (rows, inner), columns = a.shape, b.shape[1]
    work = a.size * columns + MEMORY_ACCESS_COST * (a.size + b.size + rows * columns)
    block_count = min(work // BLOCK_MULTIPLICATIONS, MAX_PRODUCT_BLOCKS)
    # An odd count would leave one of two cores idle at the end.
    block_count = block_count + block_count % 2 if block_count > 1 else 1
    if rows >= inner:
        if block_count == 1:
            return multiply_tall(a, b, out)
        out = allocate((rows, columns), np.result_type(a, b)) if out is None else out
        map_parallel(
            lambda block: multiply_tall(a[block], b, out[block]), split_rows(rows, block_count)
        )
        return out
    # A weight gradient reduces over all nodes, so split the inner axis instead of the rows.
    if block_count == 1:
        return (multiply_tall if columns == 1 else _multiply_wide)(a, b)
    blocks = split_rows(inner, min(block_count, max(2, inner // rows)))
    return np.sum(map_parallel(lambda block: _multiply_wide(a[:, block], b[block]), blocks), axis=0)


def multiply_tall(a: Array, b: Array, out: Array | None = None) -> Any:
    """`a @ b` for a tall `a`, as a batch of products within `TILE_MULTIPLICATIONS` each."""
    (rows, inner), columns = a.shape, b.shape[1]
    if inner == 1:  # an outer product is slow in matmul
        return np.multiply(a, b, out=out)
    if columns == 1:
        with np.errstate(invalid="ignore"):  # OpenBLAS can set this flag for a valid result
            return np.matmul(a, b, out=out)
    is_narrow = columns <= MAX_NARROW_COLUMNS and a.flags.c_contiguous
    min_size = MIN_NARROW_TILE_SIZE if is_narrow else MIN_TILE_SIZE
    if not (tile := _choose_tile_size(rows, b.size, min_size)):
        return np.matmul(a, b, out=out)
    out = np.empty((rows, columns), np.result_type(a, b)) if out is None else out
    end, b = rows - rows % tile, np.ascontiguousarray(b)
    np.matmul(a[:end].reshape(-1, tile, inner), b, out=out[:end].reshape(-1, tile, columns))
    np.matmul(a[end:], b, out=out[end:])
    return out


def _multiply_wide(a: Array, b: Array) -> Any:
    """`a @ b` for a wide `a`, as a sum of products within `TILE_MULTIPLICATIONS` each."""
    (rows, inner), columns = a.shape, b.shape[1]
    if not (tile := _choose_tile_size(inner, rows * columns, MIN_TILE_SIZE)):
        return a @ b
    end = inner - inner % tile
    left = a.T[:end].reshape(-1, tile, rows).swapaxes(1, 2)
    return (left @ b[:end].reshape(-1, tile, columns)).sum(axis=0) + a[:, end:] @ b[end:]


def _choose_tile_size(length: int, operand_size: int, min_size: int) -> int:
    """Return the tile size along an axis of `length`, or 0 if tiling would not be faster."""
    tile = TILE_MULTIPLICATIONS // max(operand_size, 1)
    return tile if min_size <= tile <= length // 2 else 0


def flush_to_zero(array: Array, exponent: float) -> None:
    """Zero values up to `finfo.tiny ** exponent` in place. Denormal arithmetic is far slower."""
    array *= np.abs(array) > float(np.finfo(array.dtype).tiny) ** exponent


def sum_columns(a: Array, b: Array | None = None) -> Array:
    """The sum of each column of `a`, or of `a * b`. Far faster than `sum(axis=0)`."""

    def sum_block(rows: slice) -> Any:
        block = a[rows]
        if b is None:
            return np.ones(len(block), a.dtype) @ block
        return np.einsum("ij,ij->j", block, b[rows])

    blocks = split_rows(len(a), a.size // (2 * BLOCK_ELEMENTS))
    if len(blocks) == 1:
        return np.asarray(sum_block(blocks[0]))
    return np.asarray(np.sum(map_parallel(sum_block, blocks), axis=0))


def compute_column_bounds(a: Array) -> Array:
    """`[a.min(axis=0), a.max(axis=0)]`. Rows are grouped, since NumPy is slow along short rows."""
    group_size = max(1, 1024 // a.shape[1])
    if group_size > 1 and len(a) >= 4 * group_size and a.flags.c_contiguous:
        end = len(a) - len(a) % group_size
        groups = a[:end].reshape(-1, group_size * a.shape[1])
        extremes = groups.min(axis=0), groups.max(axis=0), a[end:].ravel()
        a = np.concatenate(extremes).reshape(-1, a.shape[1])
    return np.array([a.min(axis=0), a.max(axis=0)])


def sum_rows(a: Array) -> Array:
    """`a.sum(axis=-1, keepdims=True)`, as a product: NumPy's sum is slow along short rows."""
    with np.errstate(invalid="ignore"):  # as in `multiply_tall`
        return np.asarray(a @ np.ones((a.shape[-1], 1), a.dtype))


def dot_rows(a: Array, b: Array) -> Array:
    """`(a * b).sum(axis=1, keepdims=True)`."""
    dots = np.vecdot(a, b) if a.shape[1] >= 32 else np.einsum("ij,ij->i", a, b)
    return np.asarray(dots[:, None])


def gather(x: Any, rows: Array | slice) -> Any:
    """`x[rows]`. `take` is twice as fast, but would copy all of a non-contiguous array."""
    is_contiguous = isinstance(x, np.ndarray) and x.flags.c_contiguous and x.flags.aligned
    is_index_array = isinstance(rows, np.ndarray) and rows.dtype.kind == "i"
    return x.take(rows, 0) if is_contiguous and is_index_array else x[rows]


def scatter_add(values: Array, rows: Array | slice, shape: tuple[int, ...]) -> Array:
    """`np.add.at(zeros, rows, values)`, by the far faster assignment if `rows` are unique."""
    out = np.zeros(shape, values.dtype)
    if isinstance(rows, slice) or np.diff(np.sort(rows % max(1, len(out)), axis=None)).all():
        out[rows] = values
    else:
        np.add.at(out, rows, values)
    return out


def dot_row_pairs(a: Array, left: Array, b: Array, right: Array) -> Array:
    """`(a[left] * b[right]).sum(axis=1)`, without materializing all gathered rows."""
    out = np.empty(len(left), np.result_type(a, b))

    def compute_block(block: slice) -> None:
        out[block] = dot_rows(gather(a, left[block]), gather(b, right[block]))[:, 0]

    map_parallel(compute_block, split_rows(len(out), len(out) * a.shape[1] // BLOCK_ELEMENTS))
    return out
