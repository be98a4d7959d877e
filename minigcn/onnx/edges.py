"""Lowering rules for message passing and node pairs. See ops/edges.py and ops/readouts.py.

Each takes the adjacency matrix as `CsrEntries`. A per-edge tensor has a row for each entry.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from minigcn.autograd import Tensor
from minigcn.graph.adjacency import AdjacencyKind
from minigcn.graph.entry_tables import TableKind
from minigcn.onnx.adjacency import Adjacency, CsrLayout
from minigcn.onnx.builder import Builder, Value
from minigcn.onnx.sorting import mark_changes, sort_pairs
from minigcn.onnx.sparse import MAX_GATHER_WIDTH, Csr, multiply_block
from minigcn.onnx.tiling import Block

LOWEST = np.float32(-1e38)
SEARCH_STEPS = 25  # of binary search: enough for a degree of 33 million


@dataclass(frozen=True, eq=False)
class CsrEntries:
    """A matrix's entries in CSR order. `mask` is False for a zero weight, which NumPy drops."""

    starts: Value
    lengths: Value
    targets: Value
    sources: Value
    values: Value
    mask: Value | None = None

    @classmethod
    def from_adjacency(cls, adjacency: Adjacency, kind: AdjacencyKind) -> CsrEntries:
        pairs, values = adjacency.pairs, adjacency.get_unscaled(kind).astype(np.float32)
        assert isinstance(pairs, CsrLayout)
        if kind in ("gcn", "mean", "symmetric"):
            scaled: Any = adjacency.normalized(kind)
            rows = scaled.rows.reshape(-1) * pairs.g.full(np.float32(1), pairs.count)
            values = (scaled.inner.values or values) * rows[pairs.targets]
            if scaled.columns:
                values = values * scaled.columns.reshape(-1)[pairs.sources]
        mask = adjacency.with_loops > 0 if pairs.is_weighted else None
        return cls(pairs.starts, pairs.lengths, pairs.targets, pairs.sources, values, mask)

    @classmethod
    def constant(cls, g: Builder, matrix: Any) -> CsrEntries:
        indptr = matrix.csr.indptr
        arrays = indptr[:-1], np.diff(indptr), matrix.entry_rows, matrix.entry_columns
        starts, lengths, targets, sources = (g.constant(a.astype(np.int64)) for a in arrays)
        return cls(starts, lengths, targets, sources, g.constant(matrix.values.astype(np.float32)))

    @cached_property
    def incidence(self) -> Csr:
        """The matrix with entry indices as its columns, which sums a per-edge tensor by row."""
        g, sources = self.values.g, self.sources.data
        if sources is None or not g.portable:
            indices = g.arange(self.sources.length())
        else:  # so that it is tiled at export time
            indices = g.constant(np.arange(len(sources), dtype=np.int32))
        return Csr(self.starts, self.lengths, indices, self.values, self.targets)

    def segment_sum(self, terms: Value, shape: tuple[int, ...]) -> Value:
        width = math.prod(shape)
        return self.incidence.matmul(terms.reshape(-1, width), width).reshape(-1, *shape)

    def segment_max(self, terms: Value, shape: tuple[int, ...]) -> Value:
        g, terms = terms.g, terms.reshape(-1, width := math.prod(shape))
        if self.mask:
            terms = g.Where(self.mask.unsqueeze(1), terms, LOWEST)
        padded = g.concat(terms, np.full((1, width), LOWEST))
        return self.incidence.max_rows(padded, width).reshape(-1, *shape)


class TypeTable(NamedTuple):
    """A sparse table with a row for each entry and a column for each type, in COO format."""

    entries: Value
    types: Value
    values: Value


def lower_entry_table(
    adjacency: Adjacency, table: TableKind, width: int
) -> Value | Csr | TypeTable:
    """Lower a table of graph/entry_tables.py."""
    edges, pairs = adjacency.edges, adjacency.pairs
    assert isinstance(pairs, CsrLayout)
    g, slot_count, copies = pairs.g, pairs.sources.length(), len(pairs.slots)
    is_edge = edges.weights > 0 if edges.weights else g.Equal(edges.source, edges.source)
    slots, is_edge = g.concat(*pairs.slots), g.concat(*[is_edge] * copies)
    if table == "features":
        weights = is_edge.astype(np.float32)
        weights = weights / g.Max(g.scatter_add(weights, slots, slot_count), 1)[slots]
        terms = g.concat(*[edges.features] * copies) * weights.unsqueeze(1)
        return g.scatter_rows(g.full(np.float32(0), slot_count, width), slots, terms, width)

    # An edge of unknown type gets the type `width` and the value 0. One extra such edge keeps the
    # tensors non-empty.
    types = g.concat(*[edges.types] * copies)
    types = g.concat(g.Where(is_edge & (types >= 0), types, width), [width])
    slots = g.concat(slots, [0])
    order, keys = sort_pairs(slots, types, slot_count, g.constant([width + 1]))
    is_first = mark_changes(keys) | mark_changes(slots[order])
    slots, types = (g.Compress(part[order], is_first, axis=0) for part in (slots, types))
    values, types = (types < width).astype(np.float32), g.Min(types, width - 1)
    if table == "types":
        return _coo_to_csr(slots, slot_count, types, values)
    values = values * adjacency.with_loops.astype(np.float32)[slots]
    groups = pairs.targets[slots] * width + types
    totals = g.scatter_add(values, groups, pairs.count * width)[groups]
    return TypeTable(slots, types, values / totals.replace_zeros())


def embed_type_table(g: Builder, matrix: Any) -> TypeTable:
    arrays = matrix.entry_rows, matrix.entry_columns, matrix.values
    entries, types, values = (np.r_[np.zeros(1, part.dtype), part] for part in arrays)
    return TypeTable(g.constant(entries), g.constant(types.astype(np.int64)), g.constant(values))


def lower_edge_softmax(g: Builder, y: Tensor, a: CsrEntries, scores: Value) -> Value:
    exp = g.Exp(g.Clip(scores - a.segment_max(scores, y.shape[1:])[a.targets], None, 0))
    return exp / a.segment_sum(exp, y.shape[1:])[a.targets]


def lower_aggregate(g: Builder, y: Tensor, a: CsrEntries, messages: Value, how: str) -> Value:
    if how == "max":
        return a.segment_max(messages, y.shape[1:])
    sums = a.segment_sum(messages, y.shape[1:])
    if how == "sum":
        return sums
    counts = g.scatter_add(a.values, a.targets, a.lengths.length()).reshape(-1, *[1] * (y.ndim - 1))
    return sums / counts.replace_zeros()


def lower_weighted_sum(g: Builder, y: Tensor, a: CsrEntries, weights: Value, h: Value) -> Value:
    assert y.step
    heads = y.step.inputs[1].shape[1]
    width = y.shape[1] // heads
    group_size = max(1, MAX_GATHER_WIDTH // (2 * width))  # two arrays are live at once

    def sum_heads(first: int) -> Value:
        """Return the output columns of the heads from `first` on that share one gather."""
        count = min(group_size, heads - first)
        x, attention = h, weights
        if count < heads:
            x = g.Slice(h, [first * width], [(first + count) * width], [1])
            attention = g.Slice(weights, [first], [first + count], [1])

        def reduce_block(block: Block) -> Value:
            assert block.values
            sources = a.sources[block.columns]
            factors = attention[block.columns] * block.values.unsqueeze(2)
            if count == 1:
                return multiply_block(x, Block(block.length, sources, g.Squeeze(factors, [2])))
            messages = x.reshape(-1, count, width)[sources] * factors.unsqueeze(3)
            return block.sum_tiles(messages, count * width)

        return a.incidence.reduce_rows(reduce_block, count * width)

    parts = [sum_heads(first) for first in range(0, heads, group_size)]
    return g.Concat(*parts, axis=1) if len(parts) > 1 else parts[0]


def lower_typed_sum(
    g: Builder, y: Tensor, a: CsrEntries, table: TypeTable | Csr, h: Value, w: Value
) -> Value:
    """Transform every node by every type's weights, and select rows with one sparse product."""
    assert y.step
    type_count, in_width, width = y.step.inputs[3].shape
    stacked_weights = g.Transpose(w, perm=[1, 0, 2]).reshape(in_width, type_count * width)
    rows = (h @ stacked_weights).reshape(-1, width)
    if isinstance(table, Csr):  # the table "types"
        assert table.entry_rows and table.values
        table = TypeTable(table.entry_rows, table.columns, table.values)
    entries, types, values = table
    selection = a.sources[entries] * type_count + types, values * a.values[entries]
    return _coo_to_csr(a.targets[entries], a.lengths.length(), *selection).matmul(rows, width)


def lower_out_degrees(g: Builder, y: Tensor, a: CsrEntries) -> Value:
    return g.scatter_add(
        (a.values > 0).astype(np.float32), a.sources, a.lengths.length()
    ).unsqueeze(1)


def lower_shared_neighbours(
    g: Builder, y: Tensor, a: CsrEntries, degrees: Value, pairs: Value, directed: bool
) -> Value:
    """For each neighbour k of the pair's end of lower degree, binary search for the other edge."""
    source, target = g.concat(pairs[0], [0]), g.concat(pairs[1], [0])  # keeps tensors non-empty
    if directed:  # list the entries by target, and then again by source
        count, size = a.lengths.length(), a.sources.length()
        order, _ = sort_pairs(a.sources, a.targets, count, count)
        by_source = _coo_to_csr(a.sources[order], count, a.targets[order], a.values[order])
        is_forward = by_source.lengths[source] < a.lengths[target]
        starts = g.Where(is_forward, by_source.starts[source] + size, a.starts[target])
        pair, offset = g.expand_runs(g.Min(by_source.lengths[source], a.lengths[target]))
        entry = g.concat(g.arange(size), order)[starts[pair] + offset]
        is_forward = is_forward.astype(np.int64)[pair] > 0
        middle = g.Where(is_forward, a.targets[entry], a.sources[entry])
        row = g.Where(is_forward, target[pair], middle)
        query = g.Where(is_forward, middle, source[pair])
    else:
        swap = a.lengths[source] < a.lengths[target]
        source, target = g.Where(swap, target, source), g.Where(swap, source, target)
        pair, offset = g.expand_runs(a.lengths[target])
        entry = a.starts[target][pair] + offset
        row = middle = a.sources[entry]
        query = source[pair]
    low = a.starts[row]
    high = low + a.lengths[row] - 1
    for power in reversed(range(SEARCH_STEPS)):
        probe = g.Min(low + 2**power, high)
        low = g.Where(g.GatherElements(a.sources, probe) <= query, probe, low)
    is_path = g.Equal(a.sources[low], query) & (a.values[low] > 0) & (a.values[entry] > 0)
    weights = is_path.astype(np.float32) / g.Max(degrees.reshape(-1)[middle], 1)
    return g.scatter_add(weights, pair, source.length())[:-1]


def _coo_to_csr(rows: Value, row_count: Value, columns: Value, values: Value) -> Csr:
    """Convert COO entries that are sorted by `rows`."""
    g = rows.g
    lengths = g.scatter_add(g.full(g.sum_dtype(1), rows.length()), rows, row_count).astype(np.int64)
    return Csr(g.CumSum(lengths, np.int64(0), exclusive=1), lengths, columns, values, rows)


EDGE_RULES: dict[str, Callable[..., Value]] = {
    "senders": lambda g, y, a, h: h[a.sources],
    "receivers": lambda g, y, a, h: h[a.targets],
    "edge_softmax": lower_edge_softmax,
    "aggregate": lower_aggregate,
    "weighted_sum": lower_weighted_sum,
    "typed_sum": lower_typed_sum,
    "out_degrees": lower_out_degrees,
    "shared_neighbours": lower_shared_neighbours,
}
