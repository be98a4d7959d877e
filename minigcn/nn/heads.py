"""Task heads for graphs, node pairs and embeddings. Each wraps any node-level network."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from minigcn import ops
from minigcn.autograd import Parameter, Tensor
from minigcn.kernels import Array
from minigcn.nn.init import make_constant
from minigcn.nn.layers import BatchNorm, Linear
from minigcn.nn.module import Module


class GraphReadout(Module):
    """For each graph, logits = linear(dropout(norm(pool(relu(network(X)))))).

    `forward` returns the node embeddings, and `pool_graphs` pools them.
    With `use_degree`, X is a column of ones, and is replaced by a function of the degree.
    `pooling="both"` concatenates the sum and the mean, and combines them with a hidden layer.
    """

    def __init__(
        self,
        network: Module,
        width: int,
        out_features: int,
        pooling: str,
        dropout: float,
        use_degree: bool,
    ) -> None:
        self.network, self.pooling = network, pooling
        self.dropout, self.use_degree = dropout, use_degree
        # The scale of the pooled sums depends on the dataset.
        self.norm = BatchNorm(2 * width if pooling == "both" else width)
        self.hidden = Linear(2 * width, width) if pooling == "both" else None
        self.last = Linear(width, out_features)

    def forward(self, x: Any, adj: Any) -> Tensor:
        if self.use_degree:  # bounded, and 0 for the common case of two neighbours
            x = 6 / ops.propagate(ops.normalization(adj, "none"), x) - 2
        return ops.relu(self.network(x, adj))

    def pool_graphs(self, node_embeddings: Tensor, batch: Array) -> tuple[Tensor, Tensor]:
        """Return the embedding and the logits of each graph."""
        modes = ["sum", "mean"] if self.pooling == "both" else [self.pooling]
        embeddings = ops.concat([ops.pool(node_embeddings, batch, how) for how in modes])
        h = ops.dropout(self.norm(embeddings), self.dropout, self.training)
        return embeddings, self.last(ops.relu(self.hidden(h)) if self.hidden else h)


class ReadoutEnsemble(Module):
    """The mean of several readouts' logits. The embeddings are those of the first."""

    def __init__(self, members: Sequence[GraphReadout]) -> None:
        self.members = list(members)

    def forward(self, x: Any, adj: Any) -> Tensor:
        return ops.concat([member(x, adj) for member in self.members])

    def pool_graphs(self, node_embeddings: Tensor, batch: Array) -> tuple[Tensor, Tensor]:
        bounds = pairwise([0, *accumulate(member.last.weight.shape[0] for member in self.members)])
        (embeddings, total), *others = (
            member.pool_graphs(node_embeddings[:, start:stop], batch)
            for member, (start, stop) in zip(self.members, bounds, strict=True)
        )
        for _, logits in others:
            total = total + logits
        return embeddings, total / len(self.members)


class PairScorer(Module):
    """The logit of an edge i→j is s² · zᵢ·zⱼ + b, where z is the L2-normalized network output.

    If `directed`, the first half of z is the source embedding and the second half the target's.
    With `unnormalized`, z is the network's output unchanged.
    """

    def __init__(self, network: Module, directed: bool, unnormalized: bool = False) -> None:
        self.network, self.directed, self.unnormalized = network, directed, unnormalized
        self.sharpness, self.bias = Parameter(make_constant(2, 1)), Parameter(make_constant(-1, 1))

    def forward(self, x: Any, adj: Any) -> Tensor:
        z: Tensor = self.network(x, adj)
        return z if self.unnormalized else ops.unit_rows(z)

    def compute_logits(self, z: Tensor, pairs: Array) -> Tensor:
        products = ops.pair_products(z, align_target_embeddings(z, self.directed), pairs)
        return products * (self.sharpness * self.sharpness) + self.bias


def align_target_embeddings(z: Tensor, directed: bool) -> Tensor:
    """If `directed`, move the target half of `z` to the source half's columns."""
    width = z.shape[1]
    return z @ np.eye(width, k=-((width + 1) // 2), dtype=np.float32) if directed else z


class Infomax(Module):
    """Deep Graph Infomax (Veličković et al. 2019): H = leaky_relu(network(X)).

    A node's logit is h W σ(mean H)ᵀ, trained to separate real from shuffled node features.
    """

    def __init__(self, network: Module, width: int) -> None:
        self.network, self.judge = network, Linear(width, width, use_bias=False)

    def forward(self, x: Any, adj: Any) -> Tensor:
        return ops.leaky_relu(self.network(x, adj))

    def compute_loss(self, real: Tensor, shuffled: Tensor) -> Tensor:
        node_count = real.shape[0]
        summary = ops.sigmoid(np.full((1, node_count), 1 / node_count, np.float32) @ real)
        direction, weight = self.judge(summary).T, 0.5 / node_count
        real_loss = ops.sigmoid_loss(real @ direction, 1, weight)
        return real_loss + ops.sigmoid_loss(shuffled @ direction, 0, weight)

    def compute_embeddings(self, x: Any, adj: Any) -> Tensor:
        """H + Â³H, L2-normalized. The smoothed term makes nearby nodes easier to cluster."""
        h = smoothed = self(x, adj)
        for _ in range(3):
            smoothed = ops.propagate(adj, smoothed)
        return ops.unit_rows(h + smoothed)
