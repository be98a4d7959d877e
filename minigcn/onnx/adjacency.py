"""Adjacency normalization in ONNX operators: from an edge list to Â, as in graph/adjacency.py.

A slot is the storage for one pair of nodes. The layout is dense for a small graph, with a slot for
every pair, and otherwise CSR, with a slot for each distinct edge.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from minigcn.graph.adjacency import LOOPLESS_KINDS, SYMMETRY_RTOL, AdjacencyKind
from minigcn.onnx.builder import Value
from minigcn.onnx.matrices import Matrix, ScaledCsr
from minigcn.onnx.sorting import deduplicate_pairs, mark_changes, sort_pairs, sort_symmetric_keys
from minigcn.onnx.sparse import Csr


@dataclass(frozen=True)
class EdgeList:
    """An exported model's graph inputs. For a subgraph, `degrees` are those in the full graph."""

    source: Value
    target: Value
    num_nodes: Value
    directed: bool
    weights: Value | None = None
    features: Value | None = None
    types: Value | None = None
    degrees: Value | None = None
    weighted_degrees: Value | None = None


class DenseLayout:
    """The dense layout: N × N slots, which needs the fewest operators."""

    def __init__(self, edges: EdgeList) -> None:
        self.g, self.count, self.directed = edges.num_nodes.g, edges.num_nodes, edges.directed
        self.slots = edges.target * edges.num_nodes + edges.source

    def get_pattern(self) -> Value:
        """Return 1 for each pair that is an edge or a self loop."""
        g = self.g
        counts = self.sum_weights(g.full(np.float32(1), self.slots.length()))[0]
        symmetric = counts if self.directed else counts + g.Transpose(counts)
        return g.Min(symmetric + self.get_loop_mask().astype(np.float32), 1.0)

    def sum_weights(self, weights: Value) -> tuple[Value, Value]:
        """Sum the weights of each pair, in the listed direction and in the reverse."""
        forward = self.g.scatter_add(weights, self.slots, self.count * self.count)
        forward = forward.reshape(self.count, self.count)
        return forward, self.g.Transpose(forward)

    def get_loop_mask(self) -> Value:
        nodes = self.g.arange(self.count)
        return self.g.Equal(nodes.unsqueeze(1), nodes)

    def sum_rows(self, values: Value) -> Value:
        return self.g.ReduceSum(values, [1])

    def to_matrix(self, rows: Value, values: Value, columns: Value | None) -> Value:
        scaled = values * rows
        return (scaled * self.g.Transpose(columns) if columns else scaled).astype(np.float32)


class CsrLayout:
    """The CSR layout: sort the keys target · N + source, with a slot for each distinct key."""

    def __init__(self, edges: EdgeList) -> None:
        g, source, target, count = edges.num_nodes.g, edges.source, edges.target, edges.num_nodes
        self.g, self.count, self.directed, self.size = g, count, edges.directed, source.length()
        self.is_weighted = edges.weights is not None
        is_plain = not (self.directed or edges.weights or edges.features or edges.types)
        if g.portable or not is_plain:
            if is_plain:  # halves the sort if edges are listed in both directions
                source, target = deduplicate_pairs(source, target, count)
            coords = [(target, source)] + [(source, target)] * (not self.directed)
            rows, columns = (g.concat(*ends, g.arange(count)) for ends in zip(*coords, strict=True))
            self.order, keys = sort_pairs(rows, columns, count, count)
            self.is_first = mark_changes(keys)  # no row is empty, since each has a loop
            distinct = g.Compress(self.order, self.is_first, axis=0)
            self.targets, self.sources = rows.take(distinct), columns.take(distinct)
        else:
            keys = sort_symmetric_keys(source, target, count)
            keys = g.Compress(keys, keys > g.concat([-1], keys[:-1]), axis=0)
            self.targets = keys / count
            self.sources = keys - self.targets * count
        self.ones = g.full(g.sum_dtype(1), self.sources.length())
        self.lengths = g.scatter_add(self.ones, self.targets, count).astype(np.int64)
        self.starts = g.CumSum(self.lengths, np.int64(0), exclusive=1)

    def get_pattern(self) -> Value:
        return self.ones

    @cached_property
    def slots(self) -> list[Value]:
        """The slot of each edge and, if it is undirected, that of its reverse."""
        g, size = self.g, self.size
        ranks = g.cumsum(self.is_first.astype(np.int64)) - 1
        slots = g.ScatterElements(ranks, self.order, ranks)
        return [slots[:size]] + ([] if self.directed else [slots[size : 2 * size]])

    def sum_weights(self, weights: Value) -> tuple[Value, Value]:
        totals = [self.g.scatter_add(weights, slots, self.sources.length()) for slots in self.slots]
        return totals[0], totals[-1]

    def get_loop_mask(self) -> Value:
        return self.g.Equal(self.targets, self.sources)

    def sum_rows(self, values: Value) -> Value:
        return self.g.scatter_add(values, self.targets, self.count).unsqueeze(1)

    def to_matrix(self, rows: Value, values: Value, columns: Value | None) -> ScaledCsr:
        if columns is None and self.is_weighted:  # in float64: 1 / degree may overflow float32
            row_scale = rows.reshape(-1) * self.g.full(self.g.sum_dtype(1), self.count)
            values = values * row_scale[self.targets]
            rows = self.g.constant(np.ones((1, 1), np.float32))
        sources, entries = self.sources, values.astype(np.float32) if self.is_weighted else None
        if values is not self.ones and not self.is_weighted:  # each is 0 or 1
            sources = self.g.Where(values > 0, sources, -1)
        csr = Csr(self.starts, self.lengths, sources, entries, self.targets, is_square=True)
        return ScaledCsr(rows.astype(np.float32), csr, columns and columns.astype(np.float32))


Layout = DenseLayout | CsrLayout


class Adjacency:
    """The graph's matrices and degrees. Each is added to the ONNX graph on first use."""

    def __init__(self, edges: EdgeList, small: bool) -> None:
        self.edges, self.pairs = edges, DenseLayout(edges) if small else CsrLayout(edges)
        pairs, weights = self.pairs, edges.weights
        self.with_loops = _build_weighted(pairs, weights) if weights else pairs.get_pattern()
        self.normalized = cache(self._build_normalized)
        self.get_unscaled = cache(self._build_unscaled)

    def _build_unscaled(self, kind: AdjacencyKind) -> Value:
        """Return the slot values for `kind`, before normalization by degree."""
        a = self.with_loops
        if kind in LOOPLESS_KINDS:
            return a * self.pairs.g.Not(self.pairs.get_loop_mask()).astype(a.dtype)
        return (a > 0).astype(a.dtype) if kind == "ones" and self.edges.weights else a

    def _build_normalized(self, kind: AdjacencyKind) -> Matrix:
        """Return Â = D^-1/2 (A + I) D^-1/2, or another `kind` of adjacency matrix."""
        g, pairs, a = self.pairs.g, self.pairs, self.get_unscaled(kind)
        if kind in ("none", "ones", "sum"):
            return pairs.to_matrix(g.constant(np.ones((1, 1), a.dtype)), a, None)
        degrees = pairs.sum_rows(a)
        if full_degrees := self.edges.weighted_degrees or self.edges.degrees:
            inside = pairs.sum_rows(self.get_unscaled("sum"))
            degrees = degrees + g.Max(full_degrees.astype(a.dtype) - inside, 0)
        if kind != "gcn":  # a node may have no neighbour
            degrees = degrees.replace_zeros()
        scale = g.Reciprocal(degrees if kind == "mean" else g.Sqrt(degrees))
        return pairs.to_matrix(scale, a, None if kind == "mean" else scale)

    def degrees(self) -> Value:
        inside = self.pairs.sum_rows(self.get_unscaled("ones")).astype(np.float32) - 1  # the loop
        return self.pairs.g.Max(inside, self.edges.degrees) if self.edges.degrees else inside


def _build_weighted(pairs: Layout, weights: Value) -> Value:
    g = pairs.g
    a, reverse = pairs.sum_weights(weights.astype(g.sum_dtype))  # a hub's float32 sum is inexact
    if not pairs.directed:
        smaller, a = g.Min(a, reverse), g.Max(a, reverse)
        is_symmetric = g.all((smaller <= 0) | (a * (1 - SYMMETRY_RTOL) <= smaller))
        message = "an edge has different weights in its two directions"
        a = a * g.add_check(g.constant(np.ones(1, g.sum_dtype)), is_symmetric, message, defer=True)
    return a + (pairs.get_loop_mask() & (a <= 0)).astype(g.sum_dtype)  # an explicit loop is kept
