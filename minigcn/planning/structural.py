"""Node features that depend only on the edges, such as `nn.tabular.Structure`, computed once."""

from typing import Any
from weakref import WeakKeyDictionary

from minigcn import ops
from minigcn.autograd import Tensor
from minigcn.graph import Graph
from minigcn.kernels import Array, SparseMatrix
from minigcn.planning.steps import get_inputs, make_replay_call
from minigcn.planning.trace import Trace


class StructuralInputs:
    """Removes the steps of `trace` that read only the degrees, and makes their results inputs.

    That saves `ressage` a propagation and a tenth of its time, for new features on the same edges.
    """

    def __init__(self, trace: Trace) -> None:
        self._degrees, tensors = trace.degrees, dict.fromkeys(trace.degrees)
        self._steps = []
        for tensor in (t for t in trace.tape if t in trace.hops and t not in tensors):
            sources = [source for source in get_inputs(tensor) if source in trace.hops]
            is_constant = not (tensor.requires_grad or tensor in trace.edge_tensors)
            if is_constant and sources and all(source in tensors for source in sources):
                kind = trace.normalizations.get(tensor)
                inputs = get_inputs(tensor)[kind is not None :]
                self._steps.append((tensor, make_replay_call(tensor), kind, inputs))
                tensors[tensor] = None
        for tensor, *_ in self._steps:  # the trace then treats it as an input, like the degrees
            tensor.step = ops.degrees(trace.graph).step
        trace.analyze_tape()
        self._outputs = trace.degrees
        self._cache: WeakKeyDictionary[SparseMatrix, dict[Tensor, Array]] = WeakKeyDictionary()

    def get_arrays(self, graph: Graph) -> dict[Tensor, Array]:
        """Return the value of each of `trace.degrees`, which is cached for the edges of `graph`."""
        if not self._outputs:
            return {}
        # These come first, so that `graph.pattern` does not build a matrix of its own.
        matrices = {kind: graph.get_adjacency(kind) for _, _, kind, _ in self._steps if kind}
        if (arrays := self._cache.get(graph.pattern)) is None:
            values = dict.fromkeys(self._degrees, Tensor(graph.degrees))
            for tensor, call, kind, inputs in self._steps:
                matrix: list[Any] = [matrices[kind]] if kind else []
                values[tensor] = call(*matrix, *(values.get(source, source) for source in inputs))
            arrays = self._cache[graph.pattern] = {t: values[t].data for t in self._outputs}
        return arrays
