"""Multithreaded sparse-dense matrix products.

For each entry, SciPy adds a row of the dense operand to a row of the result. Its speed depends on
the order of the entries, so there are three strategies:

- row order (CSR), which needs no conversion, for a matrix that may be used only once;
- column order (CSC or COO), which reads the operand sequentially and has no dependency between
  consecutive additions. It is up to twice as fast, but converting takes the time of one product;
- `multiply_gathered`, if the graph is so large that a block's entries share few columns.

With sorted indices, all three sum each row from left to right, so their results are identical.
"""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from minigcn.kernels.dense import Array, gather, split_rows
from minigcn.kernels.memory import allocate
from minigcn.kernels.threads import map_parallel, resolve_n_jobs

# Work and costs are measured in multiplications.
MIN_PARALLEL_WORK = 1 << 21
ENTRY_COST = 8  # of fetching an entry
TO_CSR_COST = 48  # of converting an entry

MIN_BLOCK_ENTRIES, TARGET_BLOCK_ENTRIES = 1 << 15, 1 << 17
BLOCKS_PER_CORE = 4  # each block reads the whole operand, and allocates its own result
MAX_BLOCK_ROWS = 1 << 15  # approximate
REUSE_THRESHOLD = 2  # after this many products, more are likely
REUSED_COLUMNS = 160  # in all products so far
MIN_CSC_COLUMN_ENTRIES = 10  # on average
COLUMN_ORDER_BYTES, GATHER_BYTES = 1 << 25, 1 << 26  # operand sizes that exceed the cache
GATHER_BLOCK_ELEMENTS = 1 << 19


class SparseMatrix:
    """An immutable SciPy sparse array, which caches its transpose and its row blocks.

    It takes ownership of the CSR or CSC `array`, and makes it read-only.
    """

    ndim = 2

    def __init__(self, array: Any, is_symmetric: bool = False) -> None:
        self._array, self.is_symmetric = set_read_only(array), is_symmetric
        self.shape: tuple[int, int] = array.shape
        self.dtype = array.dtype
        self._product_count = self._column_count = 0
        self._column_blocks: list[Any] = []

    @property
    def csr(self) -> csr_array:
        """A shallow copy over the read-only arrays, so that callers cannot modify this matrix."""
        return _copy_shallow(self._csr)

    @property
    def values(self) -> Array:
        """The value of each stored entry, in CSR order."""
        return np.asarray(self._csr.data)

    @cached_property
    def entry_rows(self) -> Array:
        """The row index of each stored entry."""
        return np.repeat(np.arange(self.shape[0]), np.diff(self._csr.indptr))

    @cached_property
    def entry_columns(self) -> Array:
        return np.asarray(self._csr.indices, np.intp)

    @cached_property
    def row_sums(self) -> Array:
        return np.asarray(self._csr @ np.ones(self.shape[1], self.dtype))

    @cached_property
    def cache(self) -> dict[Any, Any]:
        """Data that kernels derive from this matrix."""
        return {}

    @cached_property
    def _csr(self) -> csr_array:
        return set_read_only(self._array.tocsr())

    @property
    def T(self) -> SparseMatrix:
        return self if self.is_symmetric else self._transposed

    @cached_property
    def _transposed(self) -> SparseMatrix:
        return SparseMatrix(self._array.T)  # a view; only a large product converts it to CSR

    def __getitem__(self, rows: Array | slice) -> SparseMatrix:
        return SparseMatrix(self._csr[rows])

    def __reduce__(self) -> tuple[Any, ...]:  # a copy's arrays would be writable again
        return SparseMatrix, (self._array, self.is_symmetric)

    def __repr__(self) -> str:
        return repr(self._array)

    def astype(self, dtype: Any) -> SparseMatrix:
        return SparseMatrix(self._array.astype(dtype))

    def toarray(self) -> Array:
        return np.asarray(self._array.toarray())

    def with_values(self, values: Array) -> SparseMatrix:
        """Return a matrix with the same sparsity pattern and the given `values`."""
        return SparseMatrix(csr_array((values, self._csr.indices, self._csr.indptr), self.shape))

    def __matmul__(self, other: Array | SparseMatrix) -> Any:
        if isinstance(other, SparseMatrix):
            return SparseMatrix(self._csr @ other._csr)
        if not self._should_use_threads(other):
            self._count_product(other)
            return (self._csc if self._should_use_column_order(other) else self._array) @ other
        other = np.ascontiguousarray(other)  # otherwise SciPy copies it for every block
        out = allocate((self.shape[0], other.shape[1]), np.result_type(self.dtype, other))
        blocks = list(zip(self.row_slices, self.get_blocks(other), strict=True))
        map_parallel(lambda block: np.copyto(out[block[0]], block[1] @ other), blocks)
        return out

    @cached_property
    def row_slices(self) -> list[slice]:
        """Row ranges of about equal work, so that high-degree nodes do not stall a thread."""
        nnz, row_count, cores = self._csr.nnz, self.shape[0], resolve_n_jobs(None)
        count = min(nnz // TARGET_BLOCK_ENTRIES, BLOCKS_PER_CORE * cores)
        min_count = max(min(nnz // MIN_BLOCK_ENTRIES, cores), row_count // MAX_BLOCK_ROWS, 2)
        count = max(count + count % 2, min_count)
        work = self._csr.indptr + np.arange(row_count + 1) * (1 + nnz / row_count / 4)
        boundaries = np.searchsorted(work, np.arange(1, count) * (work[-1] / count)).tolist()
        return [slice(a, b) for a, b in pairwise([0, *boundaries, row_count]) if a < b]

    def get_blocks(self, other: Array) -> list[Any]:
        """Return a matrix for each of `row_slices`, in the best format to multiply `other`."""
        self._count_product(other)
        if 2 * self._csr.nnz < len(self.row_slices) * self.shape[1]:  # a block shares few columns
            should_gather = other.nbytes > GATHER_BYTES and other.shape[1] > ENTRY_COST
            return list(map(_GatherBlock, self._csr_blocks)) if should_gather else self._csr_blocks
        if not self._column_blocks and self._should_use_column_order(other):
            self._column_blocks = map_parallel(_to_column_order, self._csr_blocks)
        return self._column_blocks or self._csr_blocks

    def _count_product(self, other: Array) -> None:
        self._product_count += 1
        self._column_count += other.shape[1]

    def _should_use_threads(self, other: Array) -> bool:
        entries, setup_cost = len(self._array.data), 0
        if self._product_count < REUSE_THRESHOLD:
            setup_cost = MIN_PARALLEL_WORK + (self._array.format != "csr") * entries * TO_CSR_COST
        return bool(entries * (other.shape[1] + ENTRY_COST) > MIN_PARALLEL_WORK + setup_cost)

    def _should_use_column_order(self, other: Array) -> bool:
        # A narrow product gains little, so it takes more of them to repay the conversion.
        is_reused = self._product_count > REUSE_THRESHOLD and self._column_count > REUSED_COLUMNS
        is_amortized = is_reused or other.nbytes > COLUMN_ORDER_BYTES
        return is_amortized and other.shape[1] > 1  # for one column, CSR sums in a register

    @cached_property
    def _csc(self) -> Any:
        return self._array.tocsc()

    @cached_property
    def _csr_blocks(self) -> list[Any]:
        return [get_row_view(self._csr, rows, self.shape[1]) for rows in self.row_slices]


def _to_column_order(csr: csr_array) -> Any:
    """Return `csr` without explicit zeros, as CSC, or as COO if looping over columns is slower."""
    csc = csr.tocsc()
    csc.eliminate_zeros()
    return csc if csc.nnz >= MIN_CSC_COLUMN_ENTRIES * csc.shape[1] else csc.tocoo(copy=False)


class _GatherBlock(NamedTuple):
    csr: csr_array

    def __matmul__(self, other: Array) -> Array:
        out = np.empty((self.csr.shape[0], other.shape[1]), np.result_type(self.csr.dtype, other))
        return multiply_gathered(self.csr, partial(gather, other), out)


def multiply_gathered(csr: csr_array, gather_rows: Callable[[Array], Array], out: Array) -> Array:
    """Compute `csr @ B` into `out`, where `gather_rows(i)` is `B[i]`.

    It first gathers a row of B for each entry. That overlaps the cache misses that SciPy incurs one
    at a time, and is twice as fast if B is not in the cache.
    """

    def compute_block(rows: slice) -> None:
        block = get_row_view(csr, rows, csr.shape[1])
        entries = np.arange(block.nnz, dtype=block.indptr.dtype)
        summation = csr_array((block.data, entries, block.indptr), (block.shape[0], block.nnz))
        out[rows] = summation @ gather_rows(block.indices)

    map_parallel(
        compute_block, split_rows(len(out), csr.nnz * out.shape[1] // GATHER_BLOCK_ELEMENTS)
    )
    return out


def get_row_view(csr: csr_array, rows: slice, column_count: int) -> csr_array:
    """`csr[rows, :column_count]` without a copy. The rows must have no entry in later columns."""
    indptr = csr.indptr[rows.start : rows.stop + 1]
    entries = slice(indptr[0], indptr[-1])
    view = _copy_shallow(csr)  # SciPy's constructor takes several times as long
    view.data, view.indices = csr.data[entries], csr.indices[entries]
    view.indptr = indptr - indptr[0]
    view.resize(len(indptr) - 1, column_count)
    return view


def _copy_shallow(csr: csr_array) -> csr_array:
    """`copy.copy`, without the overhead of the pickle protocol."""
    copy = object.__new__(type(csr))
    vars(copy).update(vars(csr))
    return copy


def set_read_only(array: Any) -> Any:
    """Make the dense, CSR or CSC `array` read-only, and return it."""
    is_dense = isinstance(array, np.ndarray)
    for buffer in (array,) if is_dense else (array.data, array.indices, array.indptr):
        buffer.setflags(write=False)
    return array
