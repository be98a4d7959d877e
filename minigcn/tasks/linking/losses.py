"""The two link losses. Each builder gives a function from a batch of edges to its loss."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from minigcn import ops
from minigcn.autograd import Tensor
from minigcn.graph import Graph
from minigcn.graph.pairs import NegativeSampler
from minigcn.kernels import Array
from minigcn.nn.heads import PairScorer, align_target_embeddings
from minigcn.randomness import get_generator

NEGATIVE_COUNT = 1024  # that all sources of a step share

# From nodes to embeddings, and the row of each of those nodes in them.
Encoder = Callable[[Array], tuple[Tensor, Array]]
Loss = Callable[[Array], Tensor]


def build_pairs_loss(encode: Encoder, model: PairScorer, sampler: NegativeSampler) -> Loss:
    """Binary cross-entropy of the edges against as many random non-edges."""

    def compute_loss(edges: Array) -> Tensor:
        pairs = np.hstack([edges, sampler.sample(edges.shape[1])])
        return compute_pair_loss(model.compute_logits(*encode(pairs)))

    return compute_loss


def build_ranking_loss(
    encode: Encoder, graph: Graph, candidates: Array, temperature: float
) -> Loss:
    """Rank each edge's target above a sample of `candidates`, by a softmax over their cosines.

    Popular candidates are the hardest negatives, and the edges of a high-degree source are
    redundant. So negatives are sampled, and sources are weighted, by the square root of the degree.
    """
    probabilities = np.sqrt(graph.degrees[candidates, 0] + 1.0, dtype=np.float64)
    probabilities /= probabilities.sum()
    cache: list[Any] = [None]  # a full batch has the same edges in every step

    def compute_loss(edges: Array) -> Tensor:
        count = min(NEGATIVE_COUNT, len(candidates))
        negatives = get_generator().choice(candidates, count, replace=False, p=probabilities)
        z, rows = encode(np.r_[edges.ravel(), negatives])
        if cache[0] is not edges:
            pairs = rows[: edges.size].reshape(2, -1)
            sources, inverse, counts = np.unique(pairs[0], return_inverse=True, return_counts=True)
            source_weights = np.sqrt(counts) / np.sqrt(counts).sum()
            coordinates = inverse.astype(np.int32), pairs[1].astype(np.int32)
            edge_weights = (source_weights / counts).astype(np.float32)[inverse]
            positives = Tensor(csr_array((edge_weights, coordinates), (len(sources), z.shape[0])))
            cache[:] = edges, sources, positives, source_weights
        _, sources, positives, source_weights = cache
        z = ops.unit_rows(z)
        queries, keys = (
            ops.take_rows(z, sources) * (1 / temperature),
            align_target_embeddings(z, graph.directed),
        )
        negative_keys = ops.take_rows(keys, rows[edges.size :])
        negative_term = ops.contrast_loss(queries, negative_keys, source_weights)
        return negative_term - ops.total(queries * (positives @ keys))

    return compute_loss


def compute_pair_loss(logits: Tensor) -> Tensor:
    """The loss if the first half are edges and the second half are not."""
    count = len(logits.data)
    return ops.sigmoid_loss(logits, np.arange(count) < count / 2, 1 / count)
