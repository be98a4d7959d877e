"""Padding the rows of a sparse matrix into dense blocks, for a file with no loops.

A tile is a fixed number of consecutive entries of one row, padded where the row ends. Every row
has a first tile, and a longer row also has overflow tiles. A block holds tiles of one length, so
a gather and a dense product reduce all of them at once. Only the results of overflow tiles are
scattered: ScatterElements takes over ten times as long for each element on a CPU.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from minigcn.kernels import Array
from minigcn.onnx.builder import Builder, Size, Value

GRAPH_TILE_LENGTH = 8  # degrees are heavy-tailed, so a longer tile would be mostly padding
CANDIDATE_LENGTHS = np.unique(np.geomspace(1, 1024, 60).round().astype(int)).tolist()
# The cost model for constant rows. Its unit is one gathered entry.
OVERFLOW_COST = 12  # of scattering one tile's result
MIN_BLOCK_COST = 40_000  # of one more block's kernel launches on a GPU
BLOCK_COST_FRACTION = 0.03  # of all entries, which bounds the number of blocks at about five


class Block(NamedTuple):
    """`columns` and `values` have shape (length, tiles). Padding has column -1 and value 0."""

    length: Size
    columns: Value
    values: Value | None = None

    def sum_tiles(self, terms: Value, width: Size) -> Value:
        """Sum `terms` of shape (length, tiles, width) over the first axis, in one product."""
        ones = terms.g.full(np.float32(1), 1, self.length)
        return (ones @ terms.reshape(self.length, -1)).reshape(-1, width)


@dataclass(frozen=True)
class Tiling:
    """The blocks of first tiles, and the block of overflow tiles with the row of each.

    inverse_order: for each row, the index of its first tile. None if they are in row order.
    """

    first_blocks: list[Block]
    inverse_order: Value | None
    overflow: tuple[Block, Value] | None

    def reduce_rows(
        self, reduce_block: Callable[[Block], Value], width: Size, reduction: str
    ) -> Value:
        """Apply `reduce_block` to each block, and merge each row's tiles by "add" or "max"."""
        g = self.first_blocks[0].columns.g
        y = g.concat(*map(reduce_block, self.first_blocks))
        y = y[self.inverse_order] if self.inverse_order else y
        if self.overflow is None:
            return y
        block, rows = self.overflow
        return g.scatter_rows(y, rows, reduce_block(block), width, reduction)


def tile_dynamic_rows(
    starts: Value, lengths: Value, entry_rows: Value | None, entries: Sequence[Value]
) -> Tiling:
    """Tile a matrix at run time. `entries` are as in `pad_rows`.

    A graph's matrix has `entry_rows`, and takes tiles of GRAPH_TILE_LENGTH. Rows of features vary
    little in length, so most of them fit in one tile of just over the mean length.

    Each tile that has a successor in its row covers exactly one entry whose index is a multiple
    of the tile length. So the overflow tiles are found from that sample of the entries alone.
    """
    g, ends = starts.g, starts + lengths
    length: Size = GRAPH_TILE_LENGTH
    if entry_rows:
        sample = g.arange(entry_rows.length(), step=length)
        rows = entry_rows.take(sample)
    else:
        length = entries[0].length() / lengths.length() + 1
        sample = g.arange(entries[0].length(), step=length)
        rows = _find_sampled_rows(starts, length, sample.length())
    next_starts = sample + length - g.Mod(sample - starts.take(rows), length)
    is_needed = next_starts < ends.take(rows)
    next_starts = g.Compress(next_starts, is_needed, axis=0)
    # Each Compress makes a GPU wait for its output's shape.
    rows = entry_rows.take(next_starts) if entry_rows else g.Compress(rows, is_needed, axis=0)
    overflow = pad_rows(next_starts, ends.take(rows), length, entries)
    return Tiling([pad_rows(starts, ends, length, entries)], None, (overflow, rows))


def _find_sampled_rows(starts: Value, step: Value, count: Value) -> Value:
    """The row of each entry 0, step, 2 · step, …: the number of `starts[1:]` at or before it.

    CumSum is sequential on CUDA, so it runs over one total for each step, and not over all entries.
    """
    g, slots = starts.g, starts[1:] + (step - 1)
    start_counts = g.scatter_add(g.full(np.float32(1), slots.length()), slots, (count + 1) * step)
    totals = g.ReduceSum(start_counts.reshape(-1, step), [1], keepdims=0)[:-1]
    return g.CumSum(totals.astype(np.int64), np.int64(0))


def pad_rows(starts: Value, ends: Value, length: Size, entries: Sequence[Value]) -> Block:
    """The first `length` entries of each range. Each of `entries` has the padding prepended."""
    g = starts.g
    steps = (
        g.arange(length).unsqueeze(1) + 1 if isinstance(length, Value) else np.c_[1 : length + 1]
    )
    indices = starts + steps
    is_entry = indices <= ends
    # Where saves a kernel launch on a GPU, and a product is faster on a CPU.
    indices = g.Where(is_entry, indices, 0) if g.portable else indices * is_entry.astype(np.int64)
    indices = indices.reshape(-1)
    return Block(length, *(array.take(indices).reshape(length, -1) for array in entries))


def tile_constant_rows(
    g: Builder, starts: Array, lengths: Array, entries: Sequence[Array]
) -> Tiling:
    """Tile a matrix at export time, with a block for each of a few tile lengths."""

    def build_block(tile_starts: Array, tile_ends: Array, length: int) -> Block:
        indices = tile_starts + np.c_[1 : length + 1]
        indices *= indices <= tile_ends
        return Block(length, *(g.constant(array[indices]) for array in entries))

    tile_lengths, ends = choose_tile_lengths(lengths), starts + lengths
    block_of_row = np.searchsorted(tile_lengths[:-1], lengths)
    first_blocks = [
        build_block(starts[block_of_row == index], ends[block_of_row == index], length)
        for index, length in enumerate(tile_lengths)
    ]
    inverse_order = None
    if len(first_blocks) > 1:
        order = np.argsort(block_of_row, stable=True)
        inverse_order = g.constant(np.argsort(order).astype(np.int32))
    longest = tile_lengths[-1]
    overflow_counts = np.maximum(lengths - 1, 0) // longest
    rows = np.repeat(np.arange(len(lengths), dtype=np.int32), overflow_counts)
    if len(rows) == 0:
        return Tiling(first_blocks, inverse_order, None)
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows) + 1
    overflow = build_block(starts[rows] + ranks * longest, ends[rows], longest)
    return Tiling(first_blocks, inverse_order, (overflow, g.constant(rows)))


def choose_tile_lengths(row_lengths: Array) -> list[int]:
    """The ascending tile lengths of least cost, by dynamic programming.

    A row takes the shortest tile that holds it. A row that none holds takes several of the longest.
    """
    lengths, row_counts = np.unique(row_lengths, return_counts=True)
    block_cost = max(MIN_BLOCK_COST, BLOCK_COST_FRACTION * row_lengths.sum())
    # For each longest length so far: the rows that fit in it, their least cost, and its lengths.
    solutions: list[tuple[int, float, list[int]]] = [(0, 0.0, [])]
    totals = []
    for length in CANDIDATE_LENGTHS:
        fits = lengths <= length
        fit_count = int(row_counts[fits].sum())
        cost, chosen = min(
            (previous_cost + block_cost + length * (fit_count - count), [*previous, length])
            for count, previous_cost, previous in solutions
        )
        solutions.append((fit_count, cost, chosen))
        overflow_count = row_counts[~fits] @ ((lengths[~fits] - 1) // length)
        cost += length * (len(row_lengths) - fit_count) + overflow_count * (length + OVERFLOW_COST)
        totals.append((cost + block_cost * (overflow_count > 0), chosen))
    return min(totals)[1]
