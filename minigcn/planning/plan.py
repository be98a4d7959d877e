"""Compiling a trace for a receptive field. Four optimizations preserve its result:

1. each step computes only the rows that can reach the targets;
2. constant folding: a step whose inputs never change is computed once;
3. ReLU and dropout are fused into one step;
4. a value is freed after its last use, unless it is saved for a gradient.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from minigcn import ops
from minigcn.autograd import Tensor, detects_writes
from minigcn.graph import Graph
from minigcn.graph.sampling import Field, FullGraphField, ReceptiveField, build_field
from minigcn.kernels import Array, SparseMatrix
from minigcn.ops.edges import of_edges
from minigcn.planning.constant_folding import ConstantCache, Transform
from minigcn.planning.freeing import free_data
from minigcn.planning.fused import relu_dropout
from minigcn.planning.steps import (
    Call,
    get_declaration,
    get_inputs,
    is_output_of,
    is_variable,
    load_rows,
    make_replay_call,
)
from minigcn.planning.trace import Trace

RowsFunction = Callable[[], Tensor]
Slot = object  # a value's key: a traced tensor, or a new object for one the plan adds


def plan(
    trace: Trace, x: Any, graph: Graph, targets: Array, fanout: Sequence[int] | None = None
) -> RowsFunction:
    """Return a function that computes `forward(x, graph)[targets]`, for distinct `targets`.

    It reads the current parameters on each call. A `fanout`, even an empty one, means a mini-batch.
    """
    return make_planner(trace, graph, targets, fanout)(x)


def make_planner(
    trace: Trace, graph: Graph, targets: Array, fanout: Sequence[int] | None = None
) -> Callable[[Any], RowsFunction]:
    """Return `plan` as a function of the features. Its calls share one receptive field."""
    if trace.obstacle:
        return lambda x: _with_row_selection(
            partial(trace.forward, load_rows(x, slice(0, None)), graph), targets
        )
    field: Field
    if fanout is not None:
        field = ReceptiveField(graph, targets, trace.depth, fanout)
    elif trace.is_exact:
        field, _ = build_field(graph, [targets], trace.depth)
    else:  # batch statistics need all rows
        field = FullGraphField(graph, trace.depth)
    outputs_targets = np.array_equal(field.nodes[: field.sizes[0]], targets)

    def build_plan(x: Any) -> RowsFunction:
        compute_rows = Plan(trace, field, ConstantCache(x, field))
        return compute_rows if outputs_targets else _with_row_selection(compute_rows, targets)

    return build_plan


def _with_row_selection(compute_rows: RowsFunction, indices: Array) -> RowsFunction:
    return lambda: ops.take_rows(compute_rows(), indices)


class Plan:
    """A list of calls. Each slot is a leaf (a parameter or constant) or the output of a call."""

    def __init__(self, trace: Trace, field: Field, cache: ConstantCache) -> None:
        self.trace, self.sizes, self._cache = trace, field.sizes, cache
        self._entry_counts = field.entry_counts
        self.leaves: dict[Slot, Tensor] = {}
        self.calls: dict[Slot, tuple[Call, list[Slot]]] = {}
        self._saved: set[Slot] = {trace.output}
        self._prefixes: dict[tuple[Slot, int], Slot] = {}
        self.transforms = _find_feature_transforms(trace)
        for tensor in (t for t in trace.tape if t not in self.transforms):
            if tensor.step is None:
                self.leaves[tensor] = tensor
            elif tensor in set(trace.degrees):
                self.leaves[tensor] = cache.get_degrees(self.sizes[trace.hops[tensor]])
            elif is_output_of(tensor, of_edges):
                self.leaves[tensor] = cache.get_table(trace.hops[tensor], **tensor.step.options)
            elif tensor in trace.normalizations:
                block = field.get_block(trace.normalizations[tensor], trace.hops[tensor])
                self._add_message_passing(tensor, block)
            elif self._is_dropout_after_relu(tensor):
                fused = Call(relu_dropout, p=tensor.step.options["p"])
                source = get_inputs(get_inputs(tensor)[0])[0]
                self.calls[tensor] = fused, [self._get_slot(source, tensor)]
            else:
                self._add_replay(tensor)
        is_transform = trace.output in self.transforms
        self.output = self._get_slot(trace.output, trace.output) if is_transform else trace.output
        self._eliminate_dead_code()

    def __call__(self) -> Tensor:
        return self.run(dict(self.leaves))[self.output]

    def run(self, values: dict[Slot, Tensor], calls: slice = slice(None)) -> dict[Slot, Tensor]:
        """Run the slice `calls`, adding results to `values` and removing dead values."""
        with detects_writes.set(False):
            for slot, (call, sources) in islice(self.calls.items(), calls.start, calls.stop):
                values[slot] = result = call(*[values[source] for source in sources])
                for source in self.last_used_by[slot]:
                    value = values.pop(source)
                    if source not in self._saved and value is not result:
                        free_data(value)
        return values

    def _is_dropout_after_relu(self, tensor: Tensor) -> bool:
        is_pair = is_output_of(tensor, ops.dropout) and is_output_of(
            get_inputs(tensor)[0], ops.relu
        )
        return is_pair and tensor is not self.trace.output

    def _add_replay(self, tensor: Tensor, *block: SparseMatrix) -> None:
        """Replay the step of `tensor`. A `block` replaces its first input, the adjacency."""
        declared = get_declaration(tensor)
        sources = [self._get_slot(source, tensor) for source in get_inputs(tensor)[len(block) :]]
        self._add_call(tensor, make_replay_call(tensor, *block), sources, declared.pure)
        if declared.saves == "inputs":
            self._saved.update(sources)

    def _add_message_passing(self, tensor: Tensor, block: SparseMatrix) -> None:
        source = get_inputs(tensor)[1]
        if not is_output_of(tensor, ops.propagate, ops.matmul):
            self._add_replay(tensor, block)
        elif source in self.transforms:
            self.leaves[tensor] = self._cache.propagate(self.transforms[source], block, source)
        else:
            self._add_call(tensor, Call(ops.propagate, block), [self._get_slot(source, tensor)])

    def _add_call(self, slot: Slot, call: Call, sources: list[Slot], pure: bool = True) -> Slot:
        if pure and all(map(self._is_constant, sources)):
            self.leaves[slot] = self._cache.fold_call(call, *map(self.leaves.__getitem__, sources))
        else:
            self.calls[slot] = call, sources
        return slot

    def _is_constant(self, slot: Slot) -> bool:
        value = self.leaves.get(slot)
        return value is not None and not is_variable(value)

    def _get_slot(self, source: Tensor, consumer: Tensor) -> Slot:
        """Return the slot that holds only the rows of `source` that `consumer` reads."""
        if source not in self.trace.hops:
            return source
        sizes = self._entry_counts if source in self.trace.edge_tensors else self.sizes
        size = sizes[self.trace.get_input_hops(consumer, source)]
        if source in self.transforms:
            features = self._cache.get_features(self.transforms[source], size, source)
            self.leaves[source, size] = features
            return source, size
        if size == sizes[self.trace.hops[source]]:
            return source
        if (source, size) not in self._prefixes:
            take_prefix = Call(ops.take_rows, rows=slice(size))
            self._prefixes[source, size] = self._add_call(object(), take_prefix, [source])
        return self._prefixes[source, size]

    def _eliminate_dead_code(self) -> None:
        """Remove the calls that the output does not need, and record each value's last use."""
        live: set[Slot] = {self.output}
        self.last_used_by: dict[Slot, set[Slot]] = {}
        for slot, (_, sources) in reversed(self.calls.items()):
            if slot in live:
                self.last_used_by[slot] = set(sources) - live - self.leaves.keys()
                live.update(sources)
        self.calls = {slot: call for slot, call in self.calls.items() if slot in live}
        self.leaves = {slot: value for slot, value in self.leaves.items() if slot in live}
        del self._cache


def _find_feature_transforms(trace: Trace) -> dict[Tensor, Transform]:
    """Map the features, and their pure row-wise functions, to the calls that compute them.

    These are evaluated lazily, and only for the rows that a step reads.
    """
    transforms: dict[Tensor, Transform] = {trace.x: ()}
    for tensor in trace.tape:
        sources = get_inputs(tensor)
        if len(sources) == 1 and sources[0] in transforms:
            declared = get_declaration(tensor)
            if declared.pure and not declared.batch_wise:
                transforms[tensor] = (*transforms[sources[0]], make_replay_call(tensor))
    return transforms
