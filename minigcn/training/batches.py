"""The rows of a model's output for some nodes, in one batch or in sampled mini-batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from minigcn.autograd import Tensor
from minigcn.errors import InputError, Option
from minigcn.graph import Graph
from minigcn.kernels import Array
from minigcn.planning import PairedPlans, RowsFunction, Trace, build_overlapping_plans, plan
from minigcn.randomness import get_generator, use_seed
from minigcn.training.memory import check_full_batch
from minigcn.training.options import Settings, is_auto

PREDICTION_BATCH_SIZE = 2048  # graphs, which bounds the memory
MAX_OVERLAP_FRACTION = 0.75  # of the nodes; two receptive fields above it share one plan
MIN_FIELD_SAVING = 0.1  # of a step's work, for `uses_field_statistics` to apply
SHALLOW_FANOUT, DEEP_FANOUT = (15, 10), (10, 5, 3, 0)  # neighbours to sample at each hop

Batches = Callable[[], Iterable[tuple[Array, Tensor]]]  # yields example indices and their logits


def split_batches(items: Array, size: int | None) -> list[Array]:
    """Nearly equal slices along the last axis, of at most `size`."""
    count = items.shape[-1]
    if size is None or count <= size:
        return [items]
    return np.array_split(items, -(-count // size), axis=-1)


def get_fanout(settings: Settings, trace: Trace) -> tuple[int, ...]:
    """How many neighbours a mini-batch samples at each hop."""
    if trace.obstacle:
        raise InputError(
            t"This network cannot train in mini-batches, because {trace.obstacle}. "
            t"Change that, or leave out {Option('batch_size')}."
        )
    limit = settings["num_neighbors"]
    if is_auto(limit):  # either way, a batch's size has a bound that is independent of the graph
        return SHALLOW_FANOUT if trace.depth <= 2 else DEEP_FANOUT
    return () if limit is None else tuple(np.atleast_1d(limit).tolist())


def plan_full_batches(
    traces: Sequence[Trace],
    x: Any,
    graph: Graph,
    node_sets: Sequence[Array],
    shares_weights: bool,
    uses_field_statistics: bool = False,
) -> list[RowsFunction]:
    """For training and then validation, a function that gives the rows of its nodes.

    `shares_weights` says whether validation uses the weights that the next training step will.
    With `uses_field_statistics`, batch normalization reads only the rows that the training nodes
    depend on, so that the others are not computed. That shrinks at least the last layer.
    """
    field_sizes = list(map(partial(_estimate_field_size, graph), traces, node_sets, strict=True))
    check_full_batch(traces[0], field_sizes[0], graph)
    if shares_weights and all(trace.is_exact for trace in traces):
        if min(field_sizes) <= MAX_OVERLAP_FRACTION * graph.num_nodes:
            return build_overlapping_plans(traces, x, graph, node_sets)
        paired = PairedPlans(traces, x, graph, node_sets)
        return [paired.run_training, paired.run_validation]
    saving = (1 - len(node_sets[0]) / graph.num_nodes) / max(traces[0].depth, 1)
    is_partial = uses_field_statistics and saving >= MIN_FIELD_SAVING
    return [
        plan(trace, x, graph, nodes, () if is_partial and not trace.is_exact else None)
        for trace, nodes in zip(traces, node_sets, strict=True)
    ]


def build_node_batches(
    traces: Sequence[Trace],
    x: Any,
    graph: Graph,
    node_sets: Sequence[Array],
    settings: Settings,
    uses_field_statistics: bool = False,
) -> list[Batches]:
    """One pass through the training nodes, and one through the validation nodes."""

    (train, val), batch_size = node_sets, settings["batch_size"]
    if batch_size is None:
        shares_weights = not settings["weight_averaging"]
        plans = plan_full_batches(
            traces, x, graph, node_sets, shares_weights, uses_field_statistics
        )
        return [lambda: [(train, plans[0]())], lambda: [(val, plans[1]())]]

    def iterate_samples(trace: Trace, training: bool) -> Iterator[tuple[Array, Tensor]]:
        nodes = get_generator().permutation(train) if training else val
        for index, batch in enumerate(split_batches(nodes, batch_size)):
            with use_seed(None if training else index):  # validation sees the same sample each time
                rows = plan(trace, x, graph, batch, get_fanout(settings, trace))
            yield batch, rows()

    return [partial(iterate_samples, traces[0], True), partial(iterate_samples, traces[1], False)]


def _estimate_field_size(graph: Graph, trace: Trace, nodes: Array) -> int:
    """About how many nodes the hidden layers are computed for."""
    if not trace.is_exact:
        return graph.num_nodes
    degree = 1 + graph.edge_index.shape[1] / graph.num_nodes
    # As if that many paths from the targets ended at random nodes.
    path_count = len(nodes) * degree ** np.clip(trace.depth - 1, 0, 4)
    return int(graph.num_nodes * -np.expm1(-path_count / graph.num_nodes))
