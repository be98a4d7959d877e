"""Sharing computation between the training and validation passes.

Validation uses the same weights as the next training step, so the calls before the first dropout
run once for both. The weights must not change in between.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import vstack

from minigcn import ops
from minigcn.autograd import Tensor, record, set_recording
from minigcn.graph import Graph
from minigcn.graph.sampling import ReceptiveField, build_field
from minigcn.kernels import Array, SparseMatrix, gather
from minigcn.planning.constant_folding import ConstantCache, Transform
from minigcn.planning.plan import Plan, RowsFunction, Slot
from minigcn.planning.steps import Call, get_inputs, is_output_of
from minigcn.planning.trace import Trace


class PairedPlans:
    """Training and validation plans, for exact traces whose targets are disjoint or all nodes.

    Use it if both reach about the same nodes. They share one receptive field, its constants and
    their common prefix of calls.
    """

    def __init__(
        self, traces: Sequence[Trace], x: Any, graph: Graph, target_sets: Sequence[Array]
    ) -> None:
        depth = max(trace.depth for trace in traces)
        field, self._target_indices = build_field(graph, target_sets, depth)
        constants = ConstantCache(x, field)
        self._training_plan, self._validation_plan = (Plan(t, field, constants) for t in traces)
        self._shared_slots = _match_common_prefix(self._training_plan, self._validation_plan)
        self._prefix = slice(len(self._shared_slots))
        self._suffix = slice(len(self._shared_slots), None)
        self._cached_prefix: list[dict[Slot, Tensor]] = []

    def run_training(self) -> Tensor:
        plan = self._training_plan
        values = self._cached_prefix.pop() if self._cached_prefix else self._run_prefix()
        return _select_rows(plan.run(values, self._suffix)[plan.output], self._target_indices[0])

    def run_validation(self) -> Tensor:
        plan, prefix = self._validation_plan, self._run_prefix()
        self._cached_prefix = [prefix]
        shared = {b: Tensor(prefix[a].data) for a, b in self._shared_slots.items() if a in prefix}
        values = plan.run(plan.leaves | shared, self._suffix)
        return _select_rows(values[plan.output], self._target_indices[1])

    def _run_prefix(self) -> dict[Slot, Tensor]:
        with set_recording(True):
            return self._training_plan.run(dict(self._training_plan.leaves), self._prefix)


def _select_rows(rows: Tensor, indices: Array | slice) -> Tensor:
    is_all = isinstance(indices, np.ndarray) and np.array_equal(indices, np.arange(rows.shape[0]))
    return rows if is_all else ops.take_rows(rows, indices)


def _match_common_prefix(first: Plan, second: Plan) -> dict[Slot, Slot]:
    """Map the slots of the leading calls of `first` to those of identical calls in `second`."""
    matches: dict[Slot, Slot] = {}

    def is_same(a: Slot, b: Slot) -> bool:
        return first.leaves[a] is second.leaves.get(b) if a in first.leaves else matches[a] is b

    pairs = zip(first.calls.items(), second.calls.items(), strict=False)
    for (a, (call, sources)), (b, (other, other_sources)) in pairs:
        if call != other or not all(map(is_same, sources, other_sources, strict=False)):
            break
        matches[a] = b
    # Do not free a prefix value that `second` reads later, even if `first` no longer needs it.
    shared = set(matches.values())
    read_later = {
        s for slot, (_, sources) in second.calls.items() if slot not in shared for s in sources
    }
    for slot in matches:
        first.last_used_by[slot] -= {
            a for a, b in matches.items() if b in read_later or b is second.output
        }
    return matches


def build_overlapping_plans(
    traces: Sequence[Trace], x: Any, graph: Graph, target_sets: Sequence[Array]
) -> list[RowsFunction]:
    """Return training and validation plans on separate receptive fields, for distant targets.

    They share only a first product XW with sparse X, which is most of the work in that case.
    """
    fields = [ReceptiveField(graph, p, t.depth) for p, t in zip(target_sets, traces, strict=True)]
    plans = [Plan(t, f, ConstantCache(x, f)) for t, f in zip(traces, fields, strict=True)]
    first, second = map(_match_sparse_product, plans)
    if first and second and first[0] == second[0] and first[1] is second[1]:
        _share_first_product(plans, fields)
    return list(plans)


def _match_sparse_product(plan: Plan) -> tuple[Transform, Tensor] | None:
    """If the plan's first call is XW with sparse X, return the transform that gives X, and W."""
    tensor = next(iter(plan.calls), None)
    if not isinstance(tensor, Tensor) or not is_output_of(tensor, ops.matmul):
        return None
    x, w = get_inputs(tensor)
    is_sparse = x.is_sparse and x in plan.transforms
    return (plan.transforms[x], w) if is_sparse and w in plan.leaves else None


def _share_first_product(plans: list[Plan], fields: list[ReceptiveField]) -> None:
    slots = [next(iter(plan.calls)) for plan in plans]
    train_x, val_x = (
        p.leaves[p.calls[s][1][0]].data.csr for p, s in zip(plans, slots, strict=True)
    )
    indices = fields[1].to_local_indices(fields[0].nodes[: train_x.shape[0]])
    missing = np.flatnonzero((indices < 0) | (indices >= val_x.shape[0]))
    indices[missing] = val_x.shape[0] + np.arange(len(missing))
    stacked_x = SparseMatrix(vstack([val_x, train_x[missing]], "csr"))
    cached: list[Array] = []

    def validation_matmul(x: Tensor, w: Tensor) -> Tensor:
        cached[:] = [stacked_x @ w.data]
        return Tensor(cached[0][: x.shape[0]])

    def training_matmul(x: Tensor, w: Tensor) -> Tensor:
        if not cached:
            return ops.matmul(x, w)
        return record("matmul", gather(cached.pop(), indices), (w, lambda dy: x.data.T @ dy))

    for plan, slot, call in zip(plans, slots, (training_matmul, validation_matmul), strict=True):
        plan.calls[slot] = Call(call), plan.calls[slot][1]
