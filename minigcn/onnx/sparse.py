"""Sparse-dense matrix multiplication in standard ONNX, for `propagate` and sparse features.

ONNX has no sparse product, and scattering a message for each edge is slow and needs a tensor of
edges × width. So nothing is scattered. The rows are sorted by length and split into blocks. Within
a block they are padded to one length, and then the product is a gather and a dense sum:

    Y[rows] = Σₖ values[k, rows] · X[columns[k, rows]]

A portable file has no loop over blocks. It uses the few blocks of tiling.py instead.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from minigcn.kernels import Array
from minigcn.onnx.builder import Builder, Size, Value
from minigcn.onnx.control_flow import SequenceGroup, build_if
from minigcn.onnx.tiling import Block, Tiling, pad_rows, tile_constant_rows, tile_dynamic_rows

# Large blocks need more padding, and small ones more loop iterations. The total cost is lowest when
# a block's entry count is about this factor times the square root of the matrix's.
BLOCK_FACTOR = 24.0
# With no loop, the runtime holds the gathered rows of many blocks at once.
MAX_UNROLLED_FLOATS = 1 << 26
# A portable file splits a wider product by columns, which bounds the memory of the gathered rows.
MAX_GATHER_WIDTH = 64


@dataclass(frozen=True, eq=False)
class Csr:
    """Row i holds `lengths[i]` entries from `starts[i]` on.

    With no `values`, an entry is 1, or 0 if its column is -1.
    """

    starts: Value
    lengths: Value
    columns: Value
    values: Value | None
    entry_rows: Value | None = None  # the row of each entry, for a matrix built from the graph
    unrolled: bool = False  # whether its blocks are computed at load, from constant `lengths`
    is_square: bool = False  # its width is then the run-time node count, not the traced one
    single_block: bool = False  # whether the rows are few or short enough for one unsorted block
    maybe_binary: bool = False  # whether to test at run time for all ones, as in a bag of words
    bounds: Array | None = None  # the limit on |value| for each column, at least 1

    @classmethod
    def constant(cls, g: Builder, csr: Any) -> Csr:
        """Embed a SciPy matrix whose rows are all short."""
        parts = csr.indptr[:-1], np.diff(csr.indptr), csr.indices
        starts, lengths, columns = (g.constant(part.astype(np.int64)) for part in parts)
        return cls(starts, lengths, columns, g.constant(csr.data), single_block=True)

    def matmul(self, x: Value, width: Size) -> Value:
        """Return the product with the dense matrix `x`, which has `width` columns."""
        g = x.g
        if self.bounds is not None and (g.portable or self.single_block or not self.maybe_binary):
            return self.clamp_values().matmul(x, width)
        if g.portable and isinstance(width, int) and width > MAX_GATHER_WIDTH:
            ranges = pairwise([*range(0, width, MAX_GATHER_WIDTH), width])
            parts = [self.matmul(g.Slice(x, [a], [b], [1]), b - a) for a, b in ranges]
            return g.Concat(*parts, axis=1)
        if self.unrolled and not g.portable:
            lengths = np.asarray(self.lengths.data)
            columns = width if isinstance(width, int) else len(lengths)
            if lengths.sum() * columns > MAX_UNROLLED_FLOATS:
                return self._looped.matmul(x, width)
        if self.maybe_binary and self.values and not (self.single_block or g.portable):
            is_binary = g.ReduceSum(g.Abs(self.values - 1)) <= 0
            binary = replace(self, values=None, bounds=None)
            general = replace(self, maybe_binary=False)
            return build_if(
                is_binary, lambda: [binary.matmul(x, width)], lambda: [general.matmul(x, width)]
            )[0]

        if self.values:
            return self.reduce_rows(partial(multiply_block, x), width)
        x = g.concat(x, g.full(np.float32(0), 1, width))  # the row that padding gathers
        return self.reduce_rows(lambda block: block.sum_tiles(x[block.columns], width), width)

    def clamp_values(self) -> Csr:
        """Return the matrix with its values clamped to `bounds`."""
        if self.bounds is None or self.values is None:
            return self
        g = self.values.g
        bound = g.GatherElements(self.bounds, self.columns)
        return replace(self, values=g.Max(g.Min(self.values, bound), -bound), bounds=None)

    def max_rows(self, padded: Value, width: int) -> Value:
        """Return each row's maximum over the rows of `padded`, whose last row is for padding."""
        reduce_max = partial(padded.g.ReduceMax, axes=[0], keepdims=0)
        return self.reduce_rows(lambda block: reduce_max(padded[block.columns]), width, "max")

    def reduce_rows(
        self, reduce_block: Callable[[Block], Value], width: Size, reduction: str = "add"
    ) -> Value:
        """Reduce each row to a vector of `width`. `reduce_block` does so for a block's rows.

        `reduction`, "add" or "max", merges the results of a row's tiles.
        """
        g = self.columns.g
        if self.single_block:
            return reduce_block(self._pad_to_longest())
        if g.portable:
            return self._tiling.reduce_rows(reduce_block, width, reduction)
        blocks, inverse_order = self._blocks
        if isinstance(blocks, list):
            return g.concat(*map(reduce_block, blocks))[inverse_order]
        results = blocks.map(lambda *arrays: reduce_block(Block(arrays[0].length(), *arrays)))
        return g.ConcatFromSequence(results, axis=0)[inverse_order]

    @cached_property
    def _tiling(self) -> Tiling:
        padded_entries = self._entries
        parts = self.starts, self.lengths, *padded_entries
        if all(part.data is not None for part in parts):
            starts, lengths, *entries = (np.asarray(part.data) for part in parts)
            return tile_constant_rows(self.columns.g, starts, lengths, entries)
        return tile_dynamic_rows(self.starts, self.lengths, self.entry_rows, padded_entries)

    @cached_property
    def _looped(self) -> Csr:
        return replace(self, unrolled=False)

    @cached_property
    def _blocks(self) -> tuple[list[Block] | SequenceGroup, Value]:
        """The padded blocks, longest rows first, and the index of each row among them."""
        g = self.columns.g
        lengths, order = g.sort(self.lengths, descending=True)
        inverse_order = g.ScatterElements(order, order, g.arange(order.length()))
        starts, entries = self.starts.take(order), self._entries
        ends = starts + lengths

        def pad_block(first: Size, stop: Size, length: Size) -> Block:
            return pad_rows(starts[first:stop], ends[first:stop], length, entries)

        if self.unrolled:
            ranges = _split_blocks(np.sort(np.asarray(self.lengths.data))[::-1].tolist())
            return [pad_block(*block_range) for block_range in ranges], inverse_order

        budget = (g.Sqrt(entries[0].length().astype(np.float32)) * BLOCK_FACTOR).astype(np.int64)

        def next_block(first: Value) -> tuple[list[Value], Value]:
            length = g.Max(lengths[first], 1)
            stop = first + budget / length + 1
            _, columns, values = pad_block(first, stop, length)
            return [columns, values] if values else [columns], stop

        dtypes = [a.dtype for a in entries]
        return SequenceGroup.build(lengths.length(), next_block, dtypes), inverse_order

    @property
    def _entries(self) -> list[Value]:
        """The columns and any values, with the padding value prepended as entry 0."""
        parts = [(-1, self.columns), (0, self.values)]
        return [a.g.concat(np.full(1, padding, a.dtype), a) for padding, a in parts if a]

    def _pad_to_longest(self) -> Block:
        g = self.columns.g
        length = g.Max(g.ReduceMax(self.lengths), 1)
        return pad_rows(self.starts, self.starts + self.lengths, length, self._entries)

    def to_dense(self, traced_width: int) -> Value:
        g, count, size = self.columns.g, self.lengths.length(), self.columns.length()
        width = count if self.is_square else traced_width
        rows = self.entry_rows or find_entry_rows(self.starts, size)
        slots = rows * width + g.Max(self.columns, 0).astype(np.int64)
        values = self.clamp_values().values or (self.columns >= 0).astype(np.float32)
        return g.scatter_add(values, slots, count * width).reshape(count, width)


def find_entry_rows(starts: Value, size: Value) -> Value:
    """Return the row of each of `size` entries: the count of later rows that start by then."""
    g, later_starts = starts.g, starts[1:]
    counts = g.scatter_add(g.full(np.float32(1), later_starts.length()), later_starts, size + 1)
    return g.cumsum(counts[:-1].astype(np.int64))


def concatenate_columns(blocks: Sequence[Csr]) -> Csr:
    """Return the matrix whose row i has the entries of row i of each block. All have `values`."""
    g, starts, offset = blocks[0].columns.g, [], blocks[0].columns.g.constant([0])
    for block in blocks:
        starts.append((block.starts + offset).unsqueeze(1))
        offset = offset + block.columns.length()
    # A run is one row of one block.
    lengths = g.Concat(*(block.lengths.unsqueeze(1) for block in blocks), axis=1)
    old_starts, run_lengths = g.Concat(*starts, axis=1).reshape(-1), lengths.reshape(-1)
    bounds = g.concat([0], g.cumsum(run_lengths))
    new_starts, size = bounds[:-1], bounds[-1:]
    indices = g.arange(size) + (old_starts - new_starts)[find_entry_rows(new_starts, size)]
    row_bounds = bounds[g.arange(bounds.length(), len(blocks))]
    columns, values = g.concat(*(b.columns for b in blocks)), g.concat(*(b.values for b in blocks))
    return Csr(row_bounds[:-1], row_bounds[1:] - row_bounds[:-1], columns[indices], values[indices])


def multiply_block(x: Value, block: Block) -> Value:
    """Multiply the block by `x`, as a batch of one small product for each row."""
    g = x.g
    return g.Squeeze(g.Transpose(block.values).unsqueeze(1) @ x[g.Transpose(block.columns)], [1])


def _split_blocks(lengths: list[int]) -> Iterator[tuple[int, int, int]]:
    """Yield (first row, stop, length) for the blocks that the Loop would produce."""
    first, budget = 0, int(sum(lengths) ** 0.5 * BLOCK_FACTOR)
    while first < len(lengths):
        length = max(lengths[first], 1)
        stop = first + budget // length + 1
        yield first, stop, length
        first = stop
