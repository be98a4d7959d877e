"""Tracing: recording a model's steps, and analyzing which rows each of them needs."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from minigcn import ops
from minigcn.autograd import Tensor, freeze_buffers, history, set_recording
from minigcn.graph import Graph
from minigcn.ops.edges import of_edges, typed_sum
from minigcn.planning.reordering import reorder_propagation
from minigcn.planning.steps import get_declaration, get_inputs, is_output_of, load_rows

Forward = Callable[[Tensor, Graph], Tensor]

_EDGE_OUTPUT_OPS = ops.senders, ops.receivers, ops.edge_softmax, of_edges
_SENDER_INPUT_OPS = ops.propagate, ops.matmul, ops.senders, ops.weighted_sum, typed_sum
_MESSAGE_PASSING_OPS = (*_EDGE_OUTPUT_OPS, *_SENDER_INPUT_OPS, ops.aggregate)


@cache
def make_single_node_graph(edge_features: int) -> Graph:
    """Return the graph to trace on. Its Â has one entry, so per-edge tensors have one row too."""
    return Graph(num_nodes=1, edge_attr=np.zeros((0, edge_features)) if edge_features else None)


def find_edge_tensors(tape: list[Tensor]) -> set[Tensor]:
    """Return the tensors on `tape` that have one row per edge."""
    edge_tensors: set[Tensor] = set()
    for tensor in tape:
        is_aggregation = is_output_of(tensor, ops.aggregate, ops.weighted_sum, typed_sum)
        reads_edges = not edge_tensors.isdisjoint(get_inputs(tensor))
        if is_output_of(tensor, *_EDGE_OUTPUT_OPS) or (reads_edges and not is_aggregation):
            edge_tensors.add(tensor)
    return edge_tensors


class Trace:
    """The steps of `forward`, in its model's current mode, training or eval.

    obstacle: why a subset of rows cannot be computed independently, or None. If it is passed in,
        the model is not traced.
    is_exact: whether such rows equal the full-graph result. It is False with batch statistics.
    tape: every tensor, in topological order.
    hops: for each per-node tensor, the distance from a target up to which its rows are needed. For
        a per-edge tensor, it is the distance of the edges' receivers.
    edge_tensors: the tensors that have one row per edge.
    normalizations: for each output of a message-passing step, the kind of its adjacency matrix.
    degrees: the tensors that hold node degrees. Like the features `x`, they are inputs.

    `fold_constants` is whether the caller will compute constant values only once. `edge_features`
    is the edge feature count of the graphs that it will run on.
    """

    def __init__(
        self,
        forward: Forward,
        x: Any,
        obstacle: str | None = None,
        fold_constants: bool = True,
        edge_features: int = 0,
    ) -> None:
        self.forward, self.obstacle, self.is_exact, self.depth = forward, obstacle, False, 0
        if obstacle:
            return
        # An index array copies the row. A view would keep all of x alive.
        self.x, self.graph = load_rows(x, np.arange(1)), make_single_node_graph(edge_features)
        with set_recording(True), freeze_buffers():
            self.output = forward(self.x, self.graph)
            self.analyze_tape()
            self.obstacle = next(filter(None, map(self._check_step, self.tape)), None)
            if self.output not in self.hops:
                self.obstacle = "its output is not computed from the features by primitives"
            if self.obstacle:
                return
            products = [
                t for t in self.normalizations if is_output_of(t, ops.propagate, ops.matmul)
            ]
            for tensor in products:
                reorder_propagation(tensor, fold_constants)
        if any(not is_output_of(tensor, ops.propagate) for tensor in products):
            self.analyze_tape()
        self.depth = max(hops + (t in self.normalizations) for t, hops in self.hops.items())
        self.is_exact = not any(t.step and get_declaration(t).batch_wise for t in self.hops)

    def get_input_hops(self, consumer: Tensor, source: Tensor) -> int:
        """Return the distance from a target up to which `consumer` reads rows of `source`."""
        return self.hops[consumer] + self.reads_senders(consumer, source)

    def reads_senders(self, consumer: Tensor, source: Tensor) -> bool:
        """Return whether `consumer` reads `source` at the edges' senders, which adds a hop."""
        is_node_input = consumer in self.normalizations and source not in self.edge_tensors
        return is_node_input and is_output_of(consumer, *_SENDER_INPUT_OPS)

    def get_depths(self) -> dict[Tensor, int]:
        """Return the hop distance of each per-node and per-edge tensor from the inputs.

        A per-edge tensor gets that of its first consumer, so that it is not stored for all edges.
        """
        depths: dict[Tensor, int] = {}
        for tensor in (t for t in self.tape if t in self.hops):
            distances = (
                depths.get(s, 0) + self.reads_senders(tensor, s) for s in get_inputs(tensor)
            )
            depths[tensor] = max(distances, default=0)
        first_uses: dict[Tensor, int] = {}
        for tensor in reversed(depths):
            depths[tensor] = depth = first_uses.get(tensor, depths[tensor])
            for source in self.edge_tensors.intersection(get_inputs(tensor)):
                first_uses[source] = min(first_uses.get(source, depth), depth)
        return depths

    def analyze_tape(self) -> None:
        """Call it again after rewriting any steps."""
        self.tape = [t for t in history(self.output) if not self.graph.find_kind(t.data)]
        self.normalizations = {
            tensor: kind
            for tensor in self.tape
            if is_output_of(tensor, *_MESSAGE_PASSING_OPS)
            and (kind := self.graph.find_kind(get_inputs(tensor)[0].data))
        }
        self.degrees = [tensor for tensor in self.tape if is_output_of(tensor, ops.degrees)]
        self.edge_tensors = find_edge_tensors(self.tape)
        row_tensors = {self.x, *self.degrees, *self.edge_tensors}
        for tensor in self.tape:
            if not row_tensors.isdisjoint(get_inputs(tensor)):
                row_tensors.add(tensor)
        self.hops = {self.output: 0} if self.output in row_tensors - self.edge_tensors else {}
        for tensor in reversed(self.tape) if self.hops else ():
            for source in row_tensors.intersection(get_inputs(tensor)):
                hops = self.get_input_hops(tensor, source)
                self.hops[source] = max(self.hops.get(source, 0), hops)

    def _check_step(self, tensor: Tensor) -> str | None:
        if tensor.step is None or tensor in set(self.degrees):
            return None
        name, sources, declared = tensor.step.primitive, get_inputs(tensor), get_declaration(tensor)
        if tensor.step.declaration is None:
            return f"its primitive {name!r} is not declared with @minigcn.primitive"
        if tensor in self.normalizations:
            if all(source in self.hops for source in sources[1:3]):
                return None
            return "it propagates values that do not come from the features"
        if any(self.graph.find_kind(source.data) for source in sources):
            return f"its primitive {name!r} reads the whole adjacency matrix"
        preserves_rows = declared.batch_wise or declared.is_row_wise(tensor.step)
        if tensor in self.hops and not (preserves_rows and tensor.shape[:1] == (1,)):
            hint = " (for heads, use reshape(-1, heads, width))" * is_output_of(tensor, ops.reshape)
            return f"its primitive {name!r} mixes the rows of different nodes{hint}"
        return None
