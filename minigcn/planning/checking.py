"""Checks whether a user-defined network can be planned.

A single-node trace records only what goes through primitives. Values that `forward` computes in
Python or NumPy appear as constants, and a declaration may be wrong. So the network also runs
eagerly on a small probe graph, and the trace, each step and a plan are compared with that run.
"""

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from minigcn import ops
from minigcn.autograd import Tensor, freeze_buffers, history, set_recording
from minigcn.graph import Graph
from minigcn.graph.graph import EDGE_FIELDS, NODE_FIELDS
from minigcn.kernels import Array
from minigcn.planning.plan import plan
from minigcn.planning.steps import get_declaration, get_inputs, load_rows, make_replay_call
from minigcn.planning.trace import Forward, Trace, find_edge_tensors
from minigcn.randomness import get_generator, use_seed

TOLERANCE = 1e-3  # relative to the largest value, where that is above 1
TRIAL_PASS_COUNT = 60  # enough to reach a branch that is taken with probability 0.1

Tape = list[Tensor]


def find_obstacle(forward: Forward, probe: Graph) -> str | None:
    """Return why `forward` cannot be planned, or None. `probe` is a small graph to test it on.

    It perturbs the weights, so pass a copy of the network.
    """
    with use_seed(0), set_recording(True), freeze_buffers(), np.errstate(all="ignore"):
        try:
            return next(_find_obstacles(forward, probe), None)
        except Exception as error:  # the user's code can raise anything
            return (
                "it fails on a small probe graph, so it may depend on one specific graph "
                f"({type(error).__name__}: {error})"
            )


def _find_obstacles(forward: Forward, probe: Graph) -> Iterator[str]:
    """Yield the failed checks. Each check assumes that the earlier ones passed."""
    trace = Trace(forward, probe.x, edge_features=probe.num_edge_features)
    if trace.obstacle:
        yield trace.obstacle
    first_row, all_rows = load_rows(probe.x, slice(1)), load_rows(probe.x, slice(None))

    traced = history(forward(first_row, trace.graph))
    for tensor in traced:  # perturb the weights, since zeros would hide errors
        if tensor.requires_grad and tensor.step is None:
            tensor.assign(tensor.data + get_generator().normal(0, 0.1, tensor.shape))
    for _ in range(TRIAL_PASS_COUNT):
        retraced = history(forward(first_row, trace.graph))
        if change := _compare_tapes(traced, retraced, first_row, probe):
            yield f"{change} between passes (for a weight's values, use .detach() and not .data)"

    forward(all_rows, probe)  # fill the graph's caches, so that they do not count as accesses
    tracked = _AccessTrackingGraph(probe)
    eager = history(forward(all_rows, tracked))
    if change := _compare_tapes(traced, eager, all_rows, probe):
        yield f"{change} with the graph, outside the primitives (for degrees, use ops.degrees)"
    if tracked.accessed:
        yield f"it reads adj.{min(tracked.accessed)}, which a plan would record as a constant"
    yield from _check_declarations(traced, eager, all_rows, probe)

    if trace.is_exact and all(get_declaration(tensor).pure for tensor in eager if tensor.step):
        targets = np.arange(1, probe.num_nodes, 29)
        if not _match_rows(plan(trace, probe.x, probe, targets)(), eager[-1], targets):
            yield "its planned outputs for a few nodes differ from its full-graph outputs"


class _AccessTrackingGraph(Graph):
    """A view of a graph that records which per-node and per-edge attributes are read."""

    accessed: set[str]

    def __init__(self, graph: Graph) -> None:
        vars(self).update(vars(graph), accessed=set())

    @property
    def num_edge_features(self) -> int:
        features = vars(self)["edge_attr"]
        return 0 if features is None else int(features.shape[1])

    def __getattribute__(self, name: str) -> Any:
        if name in ("edge_index", "num_nodes", "node_ids", *EDGE_FIELDS, *NODE_FIELDS):
            self.accessed.add(name)
        return super().__getattribute__(name)


def _compare_tapes(traced: Tape, other: Tape, x: Tensor, probe: Graph) -> str | None:
    """Describe how `other` differs from `traced`, apart from `x` and the probe's matrices."""
    if list(map(_get_primitive_name, traced)) != list(map(_get_primitive_name, other)):
        return "its sequence of primitives changes"
    for before, after in zip(traced, other, strict=True):
        if before.step and after.step:
            constants = [
                (a.data, b.data)
                for a, b in zip(get_inputs(before), get_inputs(after), strict=True)
                if b.step is None and b is not x and not probe.find_kind(b.data)
            ]
            options = zip(before.step.options.values(), after.step.options.values(), strict=True)
            if not all(_is_equal(*pair) for pair in (*constants, *options)):
                return (
                    f"its primitive {_get_primitive_name(after)!r} has constant inputs that change"
                )
    return None


def _check_declarations(traced: Tape, eager: Tape, x: Tensor, probe: Graph) -> Iterator[str]:
    per_node, per_edge = {x}, find_edge_tensors(eager)
    for traced_tensor, tensor in zip(traced, eager, strict=True):
        if tensor.step is None:
            continue
        name, declared = tensor.step.primitive, get_declaration(tensor)
        reads_graph = any(probe.find_kind(source.data) for source in get_inputs(tensor))
        shape = traced_tensor.shape
        if reads_graph or not per_node.isdisjoint(get_inputs(tensor)):
            per_node.add(tensor)
            rows = len(probe.adjacency.values) if tensor in per_edge else probe.num_nodes
            shape = (rows, *shape[1:])
        if tensor.shape != shape:
            yield f"its primitive {name!r} mixes the rows of different nodes"
        option_names = list(inspect.signature(declared.function).parameters)[
            len(get_inputs(tensor)) :
        ]
        if unrecorded := set(option_names) - tensor.step.options.keys():
            yield f"its primitive {name!r} does not pass its argument {min(unrecorded)} to record"
        if declared.pure and not reads_graph and not _is_replayable(tensor, per_node):
            yield f"its primitive {name!r} violates its declaration"


def _is_replayable(tensor: Tensor, per_node: set[Tensor]) -> bool:
    """Return whether replaying the step on a subset of input rows reproduces those rows."""
    if tensor not in per_node or get_declaration(tensor).batch_wise:
        return _match_rows(make_replay_call(tensor)(*get_inputs(tensor)), tensor, ...)
    rows = slice(1, 6)
    sources = [Tensor(s.data[rows]) if s in per_node else s for s in get_inputs(tensor)]
    return _match_rows(make_replay_call(tensor)(*sources), tensor, rows)


def _match_rows(actual: Tensor, expected: Tensor, rows: Any) -> bool:
    return is_close(ops.densify(actual).data, ops.densify(expected).data[rows])


def is_close(actual: Array, expected: Array) -> bool:
    magnitude = np.abs(expected).max(initial=1, where=np.isfinite(expected))
    return actual.shape == expected.shape and np.allclose(
        actual, expected, rtol=0, atol=TOLERANCE * magnitude, equal_nan=True
    )


def _is_equal(a: Any, b: Any) -> bool:
    if a is b or isinstance(a, Tensor) or isinstance(b, Tensor):  # whose == is element-wise
        return a is b
    return bool(np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b)


def _get_primitive_name(tensor: Tensor) -> str | None:
    return tensor.step.primitive if tensor.step else None
