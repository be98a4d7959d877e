"""Subsampling a large graph, for model selection."""

import numpy as np

from minigcn.graph import Graph
from minigcn.kernels import Array
from minigcn.randomness import get_generator

LARGE_NODE_COUNT = 30_000  # above it, selection runs on a subsample
SAMPLE_NODE_COUNT = 16_000
SAMPLE_LABEL_COUNT = 2000  # for training, and half as many for validation


def sample_stratified(examples: Array, strata: Array, count: int) -> Array:
    """About `count` of `examples`, in proportion to their strata. Rare strata are oversampled."""
    if len(examples) == 0:
        return examples
    sizes = np.bincount(strata)
    expected = np.maximum(count * sizes / len(examples), min(100, count / len(sizes)))
    return examples[get_generator().random(len(examples)) * sizes[strata] < expected[strata]]


def expand_neighbourhood(graph: Graph, nodes: Array) -> Array:
    """`nodes`, and then their nearest others, up to `SAMPLE_NODE_COUNT`.

    Every neighbour has the same probability, so that degrees keep their proportions.
    """
    is_visited = np.zeros(graph.num_nodes, bool)
    frontiers, remaining = [nodes], SAMPLE_NODE_COUNT - len(nodes)
    while remaining > 0 and len(frontiers[-1]) and len(frontiers) < 10:
        is_visited[frontiers[-1]] = True
        senders = np.unique(graph.pattern.csr[frontiers[-1]].indices)
        frontiers.append(get_generator().permutation(senders[~is_visited[senders]])[:remaining])
        remaining -= len(frontiers[-1])
    return np.concatenate(frontiers)
