"""Full-graph inference, layer by layer in row blocks.

Between two propagations every step is row-wise, so a block runs through all of them while it is in
the cache. Only tensors that a later layer reads are materialized for all nodes, which bounds memory
to a few arrays of nodes × hidden. Features are read block by block, so they can stay on disk.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from minigcn import ops
from minigcn.autograd import Tensor, set_recording
from minigcn.graph import Graph
from minigcn.graph.adjacency import AdjacencyKind
from minigcn.graph.entry_tables import get_entry_table
from minigcn.kernels import Array, SparseMatrix
from minigcn.kernels.activations import compute_softmax
from minigcn.kernels.dense import MEMORY_ACCESS_COST, split_rows
from minigcn.kernels.memory import allocate
from minigcn.kernels.sparse import get_row_view
from minigcn.kernels.threads import map_parallel
from minigcn.ops.edges import of_edges, typed_sum
from minigcn.planning.affine import AffineKernel, fuse_affine_steps, sum_terms
from minigcn.planning.reordering import append_ones, with_ones
from minigcn.planning.steps import (
    get_declaration,
    get_inputs,
    is_output_of,
    load_rows,
    make_replay_call,
)
from minigcn.planning.structural import StructuralInputs
from minigcn.planning.trace import Forward, Trace

CHUNK_ELEMENTS = 1 << 19  # in one step's output for a chunk of rows
MIN_PARALLEL_COST = 1 << 25  # of a layer, in multiplications of a dense product
SPARSE_ENTRY_COST, SPARSE_COLUMN_COST = 640, 8  # of an entry, and of each column that it multiplies
EDGE_CHUNK_ELEMENTS = 1 << 19
MIN_EDGE_WIDTH = 8  # stands for the indices of an edge, and for its share of the nodes' rows
MIN_BLOCKED_ELEMENTS = 3 << 20  # in the features and one layer's output
MIN_PARALLEL_EDGES = 1 << 14  # fewer are sorted in less time than it takes to wake a thread
MAX_UNBLOCKED_EDGES = 1 << 21  # above it, no temporary array has a row for every edge

Arrays = dict[Tensor, Any]  # the value of a traced tensor for all nodes, or all edges
Job = Callable[[], None]
Values = dict[Hashable, Any]  # the operands of a block's instructions


def should_use_blocks(x: Any, hidden_dim: int) -> bool:
    """Return whether the activations for the features `x` exceed the cache."""
    width = hidden_dim if issparse(x) else hidden_dim + 2 * x.shape[1]
    return bool(x.shape[0] * width >= MIN_BLOCKED_ELEMENTS)


def has_many_edges(graph: Graph) -> bool:
    return bool(graph.edge_index.shape[1] > MAX_UNBLOCKED_EDGES)


def plan_blocks(forward: Forward, x: Any, edge_features: int, is_large: bool) -> BlockPlan | None:
    """Compile `forward` for its current weights, and for features of the format of `x`.

    Return None if it should run eagerly. `is_large` is whether the graph `has_many_edges`.
    """
    trace = Trace(forward, x, fold_constants=False, edge_features=edge_features)
    # The kernels of weighted_sum and typed_sum are faster on all edges at once, if those fit.
    if not trace.is_exact or any(
        (get_inputs(t)[-1].is_sparse and not is_output_of(t, of_edges))
        or (is_output_of(t, ops.weighted_sum, typed_sum) and not is_large)
        for t in trace.normalizations
    ):
        return None
    return BlockPlan(trace)


class BlockPlan:
    """A trace's steps, grouped by their hop distance from the inputs. It runs on any graph."""

    def __init__(self, trace: Trace) -> None:
        with set_recording(True):
            self._structure = StructuralInputs(trace)
            fuse_affine_steps(trace)
        self._x, self._output = trace.x, trace.output
        self._tables = {
            t: t.step.options for t in trace.tape if t.step and is_output_of(t, of_edges)
        }
        groups: list[list[Tensor]] = [[] for _ in range(trace.depth + 1)]
        for tensor, depth in trace.get_depths().items():
            if tensor not in {self._x, *trace.degrees, *self._tables}:
                groups[depth].append(tensor)
        self._layers: list[_Layer] = []
        live = {trace.output}
        for steps in filter(None, reversed(groups)):
            self._layers.insert(0, _Layer(trace, steps, live))
            live = live.union(*map(get_inputs, steps))
        self._kinds = list({kind: None for layer in self._layers for kind in layer.kinds.values()})

    def __call__(self, x: Any, graph: Graph) -> Array:
        arrays = {self._x: x} | self._structure.get_arrays(graph)

        def prepare_edges() -> None:
            for kind in self._kinds:
                graph.get_adjacency(kind)
            for tensor, options in self._tables.items():
                table = get_entry_table(graph, **options)
                tables[tensor] = table.csr if tensor.is_sparse else table

        tables: Arrays = {}
        layers, is_new = list(self._layers), not all(map(graph.has_adjacency, self._kinds))
        # Sorting the edges takes one core, so the first layer runs beside it if memory allows.
        is_parallel = graph.edge_index.shape[1] > MIN_PARALLEL_EDGES and not has_many_edges(graph)
        if is_new and is_parallel and not (layers[0].kinds or layers[0].edge_tensors):
            arrays = layers.pop(0).run(arrays, graph, prepare_edges)
        else:
            prepare_edges()
        arrays |= tables
        for layer in layers:
            arrays = layer.run(arrays, graph)
        return np.asarray(arrays[self._output])


class _Instruction(NamedTuple):
    """A step, compiled for arrays. On a small graph, Python's overhead is much of the time."""

    output: Tensor
    kernel: Callable[..., Any] | None  # None if the block starts with the output
    inputs: list[Hashable]  # keys of `Values`
    is_in_place: bool  # whether it can overwrite its first input
    released: list[Hashable]  # the inputs that no later instruction reads


_KERNELS: dict[Any, Callable[..., Array]] = {ops.softmax: compute_softmax, with_ones: append_ones}


def _call_primitive(call: Callable[..., Tensor], *arrays: Any, out: Array | None) -> Any:
    return call(*[a if isinstance(a, Tensor) else Tensor(a) for a in arrays]).data


class _Layer:
    """The `steps` between two propagations. `live` holds the tensors that are read after them."""

    def __init__(self, trace: Trace, steps: list[Tensor], live: set[Tensor]) -> None:
        self.steps, self.live = steps, live
        tensors = {t for step in steps for t in (step, *get_inputs(step)) if t in trace.hops}
        self.edge_tensors = trace.edge_tensors & tensors
        widths = {t: math.prod(t.shape) for t in tensors if not t.is_sparse}
        self.width = max(widths.values(), default=1)
        self.edge_width = max([MIN_EDGE_WIDTH, *(widths.get(t, 0) for t in self.edge_tensors)])
        self.kinds = {t: trace.normalizations[t] for t in steps if t in trace.normalizations}
        self.senders = {
            t: source
            for t in steps
            for source in get_inputs(t)[1:]
            if source in trace.hops and trace.reads_senders(t, source)
        }
        self.outputs = {t: (t.shape[1:], t.data.dtype) for t in steps if t in live}
        self.instructions = self._compile_steps()
        operands = {key for step in self.instructions for key in step.inputs}
        self.inputs = tensors.difference(steps).intersection(operands)
        self.constants: Values = {key: key for key in operands - tensors if isinstance(key, Tensor)}
        self.row_cost = 2 * MEMORY_ACCESS_COST * sum(widths.values()) + sum(
            c.size
            for t in steps
            if t.step and is_output_of(t, sum_terms)
            for c, x in zip(t.step.options["coefficients"], get_inputs(t), strict=True)
            if c is not None and not x.is_sparse
        )

    def _compile_steps(self) -> list[_Instruction]:
        """A block's adjacency matrix has its kind as key, and all senders' rows `(step,)`."""
        inputs: dict[Tensor, list[Hashable]] = {t: list(get_inputs(t)) for t in self.steps}
        for tensor, kind in self.kinds.items():
            inputs[tensor][0] = kind
            if tensor in self.senders:
                index = list(map(id, get_inputs(tensor))).index(id(self.senders[tensor]))
                inputs[tensor][index] = (tensor,)
            if not self.edge_tensors:
                inputs[tensor] = []
        use_counts = Counter(key for keys in inputs.values() for key in keys)
        last_uses = {key: tensor for tensor, keys in inputs.items() for key in keys}
        instructions = []
        for tensor, keys in inputs.items():
            assert tensor.step
            kernel: Any = partial(_call_primitive, make_replay_call(tensor)) if keys else None
            if not any(source.is_sparse for source in get_inputs(tensor)):
                kernel = _KERNELS.get(get_declaration(tensor).function, kernel)
            is_in_place = False
            if is_output_of(tensor, sum_terms):
                kernel = AffineKernel(**tensor.step.options)
                # A message-passing step returns a new array, and never a view of an input.
                is_in_place = keys[0] in self.kinds and keys[0] not in self.live
                is_in_place &= use_counts[keys[0]] == 1
                is_in_place &= np.ndim(tensor.step.options["coefficients"][0]) < 2
            released = [key for key in set(keys) if last_uses[key] is tensor]
            instructions.append(_Instruction(tensor, kernel, keys, is_in_place, released))
        return instructions

    def run(self, arrays: Arrays, graph: Graph, *side_jobs: Job) -> Arrays:
        """Add the outputs to `arrays`, and return those of them that are still live.

        `side_jobs` run in parallel with the blocks.
        """
        for tensor, (shape, dtype) in self.outputs.items():
            count = len(graph.pattern.values) if tensor in self.edge_tensors else graph.num_nodes
            arrays[tensor] = allocate((count, *shape), dtype)
        senders = {
            t: np.ascontiguousarray(arrays[s], s.data.dtype) for t, s in self.senders.items()
        }
        list_jobs = self._list_edge_jobs if self.edge_tensors else self._list_node_jobs
        map_parallel(lambda job: job(), [*side_jobs, *list_jobs(arrays, senders, graph)])
        return {tensor: array for tensor, array in arrays.items() if tensor in self.live}

    def _list_node_jobs(self, arrays: Arrays, senders: Arrays, graph: Graph) -> list[Job]:
        matrices = {tensor: graph.get_adjacency(kind) for tensor, kind in self.kinds.items()}

        def split_chunks(row_count: int) -> list[slice]:
            return split_rows(row_count, -(-row_count * self.width // CHUNK_ELEMENTS))

        count, cost = len(split_chunks(graph.num_nodes)), graph.num_nodes * self.row_cost
        for tensor, matrix in matrices.items():
            width = senders[tensor].shape[1]
            cost += len(matrix.values) * (SPARSE_ENTRY_COST + SPARSE_COLUMN_COST * width)
        if count == 1 and cost < MIN_PARALLEL_COST:
            row_slices, blocks = [slice(0, graph.num_nodes)], {t: [m] for t, m in matrices.items()}
        elif not matrices:  # an odd count would leave one of two cores idle at the end
            row_slices = split_rows(graph.num_nodes, count + count % 2)
        else:  # a graph's matrices share one sparsity pattern, and so their row slices
            row_slices = next(iter(matrices.values())).row_slices
            blocks = {t: matrix.get_blocks(senders[t]) for t, matrix in matrices.items()}

        def compute_block(index: int) -> None:
            start, stop = row_slices[index].start, row_slices[index].stop
            propagated = {tensor: blocks[tensor][index] @ senders[tensor] for tensor in matrices}
            for chunk in split_chunks(stop - start):
                values: Values = {tensor: sums[chunk] for tensor, sums in propagated.items()}
                self._run_instructions(
                    arrays, values, slice(start + chunk.start, start + chunk.stop)
                )

        return [partial(compute_block, index) for index in range(len(row_slices))]

    def _list_edge_jobs(self, arrays: Arrays, senders: Arrays, graph: Graph) -> list[Job]:
        """Each block of nodes includes its incoming edges."""
        indptr = graph.pattern.csr.indptr
        count = -(-int(indptr[-1]) * self.edge_width // EDGE_CHUNK_ELEMENTS)
        count += count > 1 and count % 2
        boundaries = np.searchsorted(indptr, np.arange(count) * int(indptr[-1]) // count).tolist()
        blocks = [slice(a, b) for a, b in pairwise([*boundaries, graph.num_nodes]) if a < b]

        def get_adjacency(kind: AdjacencyKind, rows: slice) -> SparseMatrix:
            def slice_adjacency() -> SparseMatrix:
                csr = graph.get_adjacency(kind).csr
                return SparseMatrix(get_row_view(csr, rows, graph.num_nodes))

            if has_many_edges(graph):  # a block caches about 30 bytes of indices for each entry
                return slice_adjacency()
            return graph.get_cached((kind, rows.start, rows.stop), slice_adjacency)

        def compute_block(rows: slice) -> None:
            values: Values = {kind: get_adjacency(kind, rows) for kind in set(self.kinds.values())}
            values |= {(tensor,): h for tensor, h in senders.items()}
            self._run_instructions(
                arrays, values, rows, slice(indptr[rows.start], indptr[rows.stop])
            )

        return [partial(compute_block, rows) for rows in blocks]

    def _run_instructions(
        self, arrays: Arrays, values: Values, rows: slice, entries: slice | None = None
    ) -> None:
        """Compute the nodes `rows` and their edges, `entries`, into the outputs in `arrays`."""
        values |= self.constants
        for tensor in self.inputs:
            array, indices = arrays[tensor], entries if tensor in self.edge_tensors else rows
            if type(array) is np.ndarray and array.dtype == np.float32:
                values[tensor] = array[indices]
            else:  # a slice of all rows does not copy a sparse matrix
                is_all = indices == slice(0, array.shape[0])
                values[tensor] = load_rows(array, slice(None) if is_all else indices).data
        for tensor, kernel, inputs, is_in_place, released in self.instructions:
            operands = [values[key] for key in inputs]
            out = operands[0] if is_in_place else None
            if is_output := tensor in self.outputs:
                out = arrays[tensor][entries if tensor in self.edge_tensors else rows]
            if kernel:
                values[tensor] = kernel(*operands, out=out)
            if out is not None and is_output and (y := values[tensor]) is not out:
                out[:] = y.toarray() if isinstance(y, SparseMatrix) else y
            for key in released:
                del values[key]
