"""Input validation for the public API. Internal code trusts the arrays that it returns."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from minigcn.kernels import Array
from minigcn.kernels.dense import compute_column_bounds, split_rows
from minigcn.kernels.sparse import set_read_only
from minigcn.kernels.threads import map_parallel
from minigcn.precision import MAX_OFFSET_RATIO

MAX_NODES = 250_000_000
FLOAT32_MAX = np.finfo(np.float32).max
MIN_SPARSE_OFFSET = 1e4
OFFSET_SAMPLE_SIZE = 64  # rows
COPY_BLOCK_ELEMENTS = 1 << 18
FINITE_MESSAGE = "Features must be finite in float32: fill in or remove such values."


def check_node_count(num_nodes: int, origin: str) -> int:
    if num_nodes > MAX_NODES:
        raise ValueError(
            f"{origin} implies {num_nodes:,} nodes, and the limit is {MAX_NODES:,}. "
            "Use node indices from 0, and pass the original ids as node_ids."
        )
    return num_nodes


def check_integer_array(values: Any, name: str) -> Array:
    array = np.asarray(values)
    if array.dtype.kind == "f" and (invalid := np.isinf(array) | (array != array.round())).any():
        raise ValueError(
            f"{format_first_invalid(name, array, invalid)}, which is not a node index."
        )
    if array.dtype.kind not in "iuf":
        raise ValueError(f"{name} must hold integer node indices, but has dtype {array.dtype}.")
    return array


def check_node_indices(values: Any, num_nodes: int, name: str) -> Array:
    """Return an int64 copy of `values`, which must lie in range(num_nodes)."""
    array = check_integer_array(values, name)
    if array.size and (array.min() < 0 or array.max() >= num_nodes):
        location = format_first_invalid(name, array, (array < 0) | (array >= num_nodes))
        raise ValueError(f"{location}, but the graph's nodes are numbered 0 to {num_nodes - 1}.")
    return array.astype(np.int64)


def check_node_mask(mask: Any, num_nodes: int, name: str) -> Array:
    """Return the node indices that a boolean mask, or an array of indices, selects."""
    array = np.atleast_1d(mask)
    if array.ndim != 1 or (array.dtype == bool and len(array) != num_nodes):
        raise ValueError(
            f"{name} has shape {array.shape}. Pass {num_nodes} booleans, or a list of node indices."
        )
    if array.dtype == bool:
        return np.flatnonzero(array)
    nodes = check_node_indices(array, num_nodes, name)
    if name.endswith("mask") and len(nodes) == num_nodes > 2 and nodes.max() <= 1:
        raise ValueError(f"{name} looks like a mask of 0s and 1s. Convert it with .astype(bool).")
    return nodes


def find_large_offsets(x: Any) -> tuple[Array, Array]:
    """Return each column's median, or 0 if float32 resolves its values, and each column's spread.

    A constant column, as in one row to predict for, is judged as if its spread were 0.1.
    """
    sample = x[:: x.shape[0] // OFFSET_SAMPLE_SIZE + 1]
    if issparse(sample):  # the median of the other columns is 0
        columns = np.flatnonzero(2 * np.bincount(sample.indices) >= sample.shape[0])
        result = np.zeros((2, x.shape[1]))
        result[:, columns] = find_large_offsets(sample[:, columns].toarray())
        return result[0], result[1]
    sample = np.sort(sample, axis=0).astype(np.float64)
    trim_count, medians = len(sample) // 10, sample[len(sample) // 2]
    spreads = sample[-1 - trim_count] - sample[trim_count]
    is_large = np.abs(medians) > MAX_OFFSET_RATIO * np.where(spreads > 0, spreads, 0.1)
    if is_large.any():
        is_large &= (sample != sample.astype(np.float32)).any(axis=0)
    return medians * is_large, spreads


def find_sparse_offsets(values: Array, columns: Array, width: int) -> Array:
    """Return an offset for each column in which float32 would merge distinct `values`, or else 0.

    It is below the column's values by their range, so that they stay distinct from an absent entry.
    """
    offsets, (low, high) = np.zeros(width), np.full((2, width), [[np.inf], [-np.inf]])
    is_candidate = np.zeros(width, bool)
    is_candidate[columns[np.abs(values) > MIN_SPARSE_OFFSET]] = True
    entries = is_candidate[columns] & (values != 0)
    values, columns = values[entries].astype(np.float64), columns[entries]
    np.minimum.at(low, columns, values)
    np.maximum.at(high, columns, values)
    # Two entries can be close by chance, and a tiny range is rounding error.
    ranges, has_entries = high - low, np.bincount(columns, minlength=width) > 2
    is_narrow = (np.abs(low) > MAX_OFFSET_RATIO * ranges) & (ranges > 1e-14 * np.abs(low))
    entries = (is_narrow & has_entries)[columns]
    columns, values = np.unique([columns[entries], values[entries]], axis=1)
    is_merged = (np.diff(columns) == 0) & (np.diff(values.astype(np.float32)) == 0)
    merged = columns[1:][is_merged].astype(np.intp)
    offsets[merged] = low[merged] - ranges[merged]
    return offsets


def _select_dtype(x: Any, previous: Any) -> Any:
    """Return float64 if a column has a large offset, so that scaling can centre it first.

    `previous` is the matrix that `x` replaces. A subgraph's rows may not show its offset.
    """
    if not x.size or np.can_cast(x.dtype, np.float32):
        return np.float32
    if previous is not None and previous.dtype == np.float64 and type(previous) is not np.memmap:
        return np.float64
    with np.errstate(all="ignore"):  # the caller reports values that are not finite
        # These conditions rule out most inputs, which matters for many small graphs.
        if issparse(x):
            is_candidate = (x.data != x.data.astype(np.float32)).any()
        else:
            is_narrow = np.abs(x[0]) > 1e3 * np.abs(x[0] - x[-1])
            is_candidate = np.count_nonzero(is_narrow | (np.abs(x[len(x) // 2]) > 1e4))
        return np.float64 if is_candidate and find_large_offsets(x)[0].any() else np.float32


def check_features(x: Any, previous: Any = None) -> Any:
    """Return a read-only copy of `x`, dense or CSR. A read-only memmap is not copied."""
    return check_features_with_bounds(x, previous)[0]


def check_features_with_bounds(x: Any, previous: Any = None) -> tuple[Any, Array | None]:
    """`check_features`, and the value of `Graph.feature_bounds`."""
    if not issparse(x) and not (isinstance(x, np.memmap) and x.mode == "r"):
        x = check_real_array(x, "x")
    if x.ndim != 2 or x.shape[1] == 0:
        raise ValueError(
            f"x has shape {x.shape}, but needs a row per node and a column per feature. "
            "Use x.reshape(-1, 1) for one feature, and x=None for none."
        )
    if issparse(x):
        return _check_sparse_features(x, previous), None
    copy = x if isinstance(x, np.memmap) else np.empty(x.shape, _select_dtype(x, previous))
    if not len(x):
        return copy if copy is x else set_read_only(copy), None
    block_count = x.size // COPY_BLOCK_ELEMENTS
    blocks = split_rows(len(x), block_count if block_count >= 4 else 1)

    def copy_block(rows: slice) -> Array:  # in one pass, while the block is in the cache
        if copy is not x:
            copy[rows] = x[rows]
        block = np.asarray(copy[rows])
        if len(blocks) == 1:  # three times as fast, and column bounds are cheap to compute later
            return np.array([[block.min()], [block.max()]])
        return compute_column_bounds(block)

    with np.errstate(over="ignore"):  # which gives an infinity
        bounds, *others = map_parallel(copy_block, blocks)
    if others:
        bounds = compute_column_bounds(np.concatenate([bounds, *others]))
    if not np.abs(bounds).max() <= FLOAT32_MAX:
        _raise_first_invalid(x, blocks)
    return copy if copy is x else set_read_only(copy), bounds


def _raise_first_invalid(x: Array, blocks: list[slice]) -> None:
    for rows in blocks:
        for row, column in np.argwhere(~(np.abs(x[rows]) <= FLOAT32_MAX))[:1]:
            raise _make_feature_error(rows.start + row, column, x[rows.start + row, column])


def check_edge_attr(values: Any, num_edges: int, previous: Any = None) -> Any:
    """Return a read-only, dense copy of `edge_attr`. A 1-D array is one feature."""
    matrix = check_real_array(values.toarray() if issparse(values) else values, "edge_attr")
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or len(matrix) != num_edges or matrix.shape[1] == 0:
        raise ValueError(
            f"edge_attr has shape {matrix.shape}. Give it a row for each of {num_edges} edges."
        )
    if not (is_finite := np.abs(matrix) <= FLOAT32_MAX).all():
        raise ValueError(
            f"{format_first_invalid('edge_attr', matrix, ~is_finite)}. {FINITE_MESSAGE}"
        )
    return set_read_only(np.array(matrix, _select_dtype(matrix, previous), order="C"))


def check_real_array(values: Any, name: str) -> Array:
    is_frame = hasattr(values, "iloc") and values.ndim == 2
    for column, dtype in values.dtypes.items() if is_frame else ():
        if dtype.name == "category" and not dtype.ordered and len(dtype.categories) > 2:
            raise ValueError(
                f"The column {column!r} of {name} is categorical, so its values are not amounts. "
                "Encode it with pandas.get_dummies, or read the frame with read_tables."
            )
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"it has dtype {array.dtype}")
        return array if array.dtype.kind in "biuf" else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}.") from None


def check_csr(matrix: Any, name: str) -> csr_array:
    """Return a validated CSR copy, with duplicate entries summed as in SciPy."""
    copy = matrix.copy()
    if hasattr(copy, "check_format"):  # SciPy's constructors do not check index bounds
        try:
            copy.check_format(full_check=True)
        except ValueError as error:
            raise ValueError(f"{name} is not a valid sparse matrix: {error}.") from None
    csr = csr_array(copy)
    csr.data = check_real_array(csr.data, name)
    csr.sum_duplicates()
    return csr


def format_first_invalid(name: str, array: Array, is_invalid: Array) -> str:
    """Format the first invalid element, as in "edge_index[1, 7] is -1", in column-major order."""
    index = tuple(np.argwhere(is_invalid.T)[0][::-1].tolist())
    return f"{name}{list(index)} is {array[index]}"


def _check_sparse_features(x: Any, previous: Any) -> csr_array:
    check_node_count(x.shape[0], "The shape of x")
    csr = check_csr(x, "x")
    if not (is_finite := np.abs(csr.data) <= FLOAT32_MAX).all():
        entry = is_finite.argmin()
        row = np.searchsorted(csr.indptr, entry, side="right") - 1
        raise _make_feature_error(row, csr.indices[entry], csr.data[entry])
    if previous is None and not np.can_cast(csr.dtype, np.float32):
        _check_sparse_precision(csr)
    csr = csr.astype(_select_dtype(csr, previous), copy=False)
    csr.eliminate_zeros()
    return set_read_only(csr)


def _check_sparse_precision(csr: csr_array) -> None:
    """A column that is mostly zeros cannot be centred, since it would become dense."""
    if np.abs(csr.data).max(initial=0) <= MIN_SPARSE_OFFSET:
        return
    offsets = find_sparse_offsets(csr.data, csr.indices, csr.shape[1])
    if offsets.any() and len(lost := np.flatnonzero(offsets * (find_large_offsets(csr)[0] == 0))):
        raise ValueError(
            f"The entries in column {lost[0]} of the sparse x differ only beyond the precision of "
            f"float32. Subtract {offsets[lost[0]]:.15g} from its nonzero entries, in training and "
            "in prediction."
        )


def _make_feature_error(row: Any, column: Any, value: Any) -> ValueError:
    location = f"x[{row}, {column}] is {value} (node {row}, feature {column})"
    return ValueError(f"{location}. {FINITE_MESSAGE}")
