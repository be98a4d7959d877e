"""Constant folding: a receptive field's features, and values derived from them, computed once."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from minigcn import ops
from minigcn.autograd import Tensor
from minigcn.graph.entry_tables import TableKind, get_entry_table
from minigcn.graph.sampling import Field
from minigcn.kernels import Array, SparseMatrix, gather
from minigcn.kernels.dense import split_rows
from minigcn.kernels.memory import allocate
from minigcn.kernels.sparse import GATHER_BLOCK_ELEMENTS, multiply_gathered
from minigcn.kernels.threads import map_parallel
from minigcn.planning.steps import Call, load_rows

MAX_REREADS_PER_ROW = 3  # up to this many, rereading a row is faster than storing it

Transform = tuple[Call, ...]  # row-wise calls on the features, such as their scaling


class ConstantCache:
    """The constants for features `x` on `field`. Several plans can share one cache."""

    def __init__(self, x: Any, field: Field) -> None:
        self._x, self._field, self._nodes, self._graph = x, field, field.nodes, field.graph
        self._cache: dict[object, Tensor] = {}

    def fold_call(self, call: Call, *arguments: Tensor) -> Tensor:
        return self._get_cached((call, arguments), lambda: call(*arguments).data)

    def get_degrees(self, count: int) -> Tensor:
        nodes = self._nodes[:count]
        return self._get_cached(("degrees", count), lambda: self._graph.degrees[nodes])

    def get_table(self, hops: int, table: TableKind, width: int) -> Tensor:
        """Return the table's rows for the edges whose receiver is within `hops` of a target."""
        field, full_table = self._field, get_entry_table(self._graph, table, width)
        key = table, width, field.sizes[hops]
        return self._get_cached(key, lambda: field.take_entry_rows(full_table, hops))

    def get_features(self, transform: Transform, count: int, traced: Tensor) -> Tensor:
        """Return the first `count` rows of transformed features, shaped like `traced`."""

        def compute() -> Any:
            blocks = split_rows(count, count * math.prod(traced.shape) // GATHER_BLOCK_ELEMENTS)
            if traced.is_sparse or len(blocks) == 1:
                return self._transform(transform, slice(count))
            out = allocate((count, *traced.shape[1:]), traced.data.dtype)
            map_parallel(
                lambda rows: np.copyto(out[rows], self._transform(transform, rows)), blocks
            )
            return out

        return self._get_cached((transform, count), compute)

    def propagate(self, transform: Transform, block: SparseMatrix, traced: Tensor) -> Tensor:
        """Return `block` times the transformed features.

        At a sample's frontier, most nodes have only one outgoing edge. Their features are then
        gathered per edge and summed while in the cache, and never materialized together.
        """
        (row_count, sender_count), width = block.shape, traced.shape[1]
        is_small = traced.is_sparse or sender_count * width < GATHER_BLOCK_ELEMENTS
        if is_small or len(block.values) > MAX_REREADS_PER_ROW * sender_count:
            features = self.get_features(transform, sender_count, traced)
            return self.fold_call(Call(ops.propagate, block), features)

        def compute() -> Array:
            out = np.empty((row_count, width), traced.data.dtype)
            return multiply_gathered(block.csr, partial(self._transform, transform), out)

        return self._get_cached((transform, block), compute)

    def _transform(self, transform: Transform, indices: Array | slice) -> Any:
        rows = load_rows(self._x, gather(self._nodes, indices))
        for call in transform:
            rows = call(rows)
        return rows.data

    def _get_cached(self, key: object, compute: Callable[[], Any]) -> Tensor:
        if key not in self._cache:
            self._cache[key] = Tensor(compute())
        return self._cache[key]
