"""Exact outputs after new nodes join a graph, from the stored activations of the other nodes.

A step's layer is the number of hops that it follows. New nodes change the rows of layer k only
within k + 1 hops, and a target of a model of L layers needs those rows only within L - k hops. So
the first half of the layers is stored, and computed again only where it is changed and needed. The
second half is computed wherever it is needed. No layer then computes beyond about L / 2 hops.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from minigcn import ops
from minigcn.autograd import Tensor, set_recording
from minigcn.graph import Graph
from minigcn.graph.collection import stack_rows
from minigcn.graph.extension import AdjacencyRows, ExtendedGraph, Extension, RowLookup, find_unique
from minigcn.kernels import Array, SparseMatrix
from minigcn.kernels.dense import split_rows
from minigcn.kernels.threads import map_parallel
from minigcn.ops.edges import of_edges
from minigcn.planning.affine import fuse_affine_steps
from minigcn.planning.steps import Call, get_inputs, is_output_of, load_rows, make_replay_call
from minigcn.planning.trace import Trace

BLOCK_ENTRY_COUNT = 1 << 17  # of Â, in a block of the stored rows
MIN_FULL_FRACTION = 0.9  # of all nodes: above it, layers share the whole Â and gather no rows

Input = tuple[Tensor, bool]  # a tensor, and whether it is read at the senders
Rows = dict[Tensor, Any]  # dense or CSR


@dataclass
class _Layer:
    """`inputs` are per-node tensors of earlier layers, and `outputs` are read by later ones."""

    steps: dict[Tensor, tuple[Call, list[Input]]] = field(default_factory=dict)
    inputs: set[Input] = field(default_factory=set)
    outputs: set[Tensor] = field(default_factory=set)


class ActivationCache:
    """For an exact `trace` in eval mode, and a preprocessed `graph`. Use it under `no_grad`.

    With `stores_all`, the second half is stored too, for requests whose targets are all nodes.
    """

    def __init__(self, trace: Trace, x: Any, graph: Graph, stores_all: bool = False) -> None:
        with set_recording(True):
            fuse_affine_steps(trace)
        self._trace, self._graph = trace, graph
        self._layer_of = _find_layer_indices(trace)
        self._layers = _build_layers(trace, self._layer_of)
        self._half_layer_count = max(len(self._layers) // 2, 1)
        self._stored_layer_count = len(self._layers) if stores_all else self._half_layer_count
        self._stored: Rows = {trace.x: x}
        self._store_layers(x)

    def compute_rows(self, extension: Extension, x: Any, targets: Array) -> Array:
        """The outputs of `targets`. `extension` is preprocessed, and `x` has its nodes' inputs."""
        graph = ExtendedGraph(self._graph, extension)
        degrees = graph.compute_degrees() if self._trace.degrees else None
        updates = {0: (graph.nodes, self._run_first_layer(x, degrees, slice(None)))}
        for index, rows in reversed(self._select_rows(graph, targets).items()):
            updates[index] = rows.nodes, self._run_layer(self._layers[index], rows, updates)
        output = self._trace.output
        nodes, updated = updates.get(self._layer_of[output], (targets[:0], {}))
        lookup = RowLookup(targets, nodes)
        values = lookup.gather_rows(self._stored.get(output), updated.get(output))
        return np.asarray(ops.densify(load_rows(values, slice(None))).data)

    def _select_rows(self, graph: ExtendedGraph, targets: Array) -> dict[int, AdjacencyRows]:
        """The rows to compute in each layer but the first, from the last layer down."""
        changed, needs_all = [graph.nodes], len(targets) >= graph.node_count
        while len(changed) < (self._stored_layer_count if needs_all else self._half_layer_count):
            changed.append(graph.add_successors(changed[-1]))
        needed, selected = {len(self._layers) - 1: [targets]}, dict[int, AdjacencyRows]()
        for index in range(len(self._layers) - 1, 0, -1):
            if index not in needed:
                continue
            nodes = find_unique(np.concatenate(needed[index]))[0]
            if index < len(changed):
                nodes = np.intersect1d(nodes, changed[index], assume_unique=True)
            if len(nodes) > MIN_FULL_FRACTION * graph.node_count:
                nodes = np.arange(graph.node_count)
            if len(nodes):
                rows = selected.get(index + 1)
                if rows is None or not np.array_equal(rows.nodes, nodes):
                    rows = AdjacencyRows(graph, nodes)
                selected[index] = rows
                reads = {(self._layer_of[t], flag) for t, flag in self._layers[index].inputs}
                for source, at_senders in reads:
                    needed.setdefault(source, []).append(rows.senders if at_senders else nodes)
        return selected

    def _store_layers(self, x: Any) -> None:
        graph, trace = self._graph, self._trace
        no_edges = graph.replace(**graph.take_nodes(np.arange(1)) | graph.take_edges(slice(0)))
        unchanged = ExtendedGraph(graph, Extension(no_edges, np.arange(1)))
        entry_count = len(graph.get_adjacency("none").values)
        blocks = split_rows(graph.num_nodes, entry_count // BLOCK_ENTRY_COUNT)
        for index, layer in enumerate(self._layers[: self._stored_layer_count]):

            def run_block(rows: slice, index: int = index) -> Rows:
                if index == 0:
                    return self._run_first_layer(x, graph.degrees, rows)
                nodes = np.arange(rows.start, rows.stop)
                return self._run_layer(self._layers[index], AdjacencyRows(unchanged, nodes), {})

            results = map_parallel(run_block, blocks)
            for tensor in layer.outputs - {trace.x}:
                self._stored[tensor] = stack_rows([result.pop(tensor) for result in results])

    def _run_first_layer(self, x: Any, degrees: Array | None, rows: slice) -> Rows:
        values = {(tensor, False): load_rows(degrees, rows) for tensor in self._trace.degrees}
        values[self._trace.x, False] = load_rows(x, rows)
        return self._run_steps(self._layers[0], values, None)

    def _run_layer(
        self, layer: _Layer, rows: AdjacencyRows, updates: dict[int, tuple[Array, Rows]]
    ) -> Rows:
        values, lookups = {}, {}
        for tensor, at_senders in layer.inputs:
            nodes, updated = updates.get(self._layer_of[tensor], (rows.nodes[:0], {}))
            if (key := (self._layer_of[tensor], at_senders)) not in lookups:
                lookups[key] = RowLookup(rows.senders if at_senders else rows.nodes, nodes)
            array = lookups[key].gather_rows(self._stored.get(tensor), updated.get(tensor))
            values[tensor, at_senders] = load_rows(array, slice(None))
        return self._run_steps(layer, values, rows)

    def _run_steps(
        self, layer: _Layer, values: dict[Input, Tensor], rows: AdjacencyRows | None
    ) -> Rows:
        for tensor, (call, inputs) in layer.steps.items():
            arguments: list[Any] = [values.get(key, key[0]) for key in inputs]
            if rows and is_output_of(tensor, of_edges):
                values[tensor, False] = Tensor(rows.get_table(**call.keywords))
                continue
            if rows and (kind := self._trace.normalizations.get(tensor)):
                arguments[0] = rows.get_matrix(kind)
            values[tensor, False] = call(*arguments)
        arrays = {tensor: values[tensor, False].data for tensor in layer.outputs}
        return {t: a.csr if isinstance(a, SparseMatrix) else a for t, a in arrays.items()}


def _find_layer_indices(trace: Trace) -> dict[Tensor, int]:
    """Layer 0 reads no edge, so it changes only where a node or its degree is new."""
    layer_of = dict.fromkeys([trace.x, *trace.degrees], 0)
    for tensor in (t for t in trace.tape if t in trace.hops and t not in layer_of):
        depths = [layer_of.get(s, 0) + trace.reads_senders(tensor, s) for s in get_inputs(tensor)]
        layer_of[tensor] = max(*depths, int(tensor in trace.normalizations))
    return layer_of


def _build_layers(trace: Trace, layer_of: dict[Tensor, int]) -> list[_Layer]:
    """A per-edge tensor is not stored. It is a step of each layer that reads it."""
    layers = [_Layer() for _ in range(layer_of[trace.output] + 1)]
    layers[-1].outputs.add(trace.output)
    steps = [t for t in trace.tape if t in trace.hops and t not in {trace.x, *trace.degrees}]
    for index, layer in enumerate(layers):
        members = {t for t in steps if layer_of[t] == index} - trace.edge_tensors
        for tensor in (t for t in reversed(steps) if t in members):
            members.update(trace.edge_tensors.intersection(get_inputs(tensor)))
        for tensor in (t for t in steps if t in members):
            inputs = [
                (source, source in trace.hops and trace.reads_senders(tensor, source))
                for source in get_inputs(tensor)
            ]
            layer.steps[tensor] = make_replay_call(tensor), inputs
            for source, at_senders in inputs:
                if source not in members and source in trace.hops and layer_of[source] < index:
                    layer.inputs.add((source, at_senders))
                    layers[layer_of[source]].outputs.add(source)
    return layers
