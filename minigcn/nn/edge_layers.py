"""Layers that use attention, edge features or edge types."""

from typing import Any

import numpy as np

from minigcn import ops
from minigcn.autograd import Parameter, Tensor
from minigcn.nn.init import xavier_uniform
from minigcn.nn.layers import Linear
from minigcn.nn.module import Module


class EdgeLinear(Module):
    """e W for each edge, where e holds its features and a multi-hot encoding of its types."""

    def __init__(self, edge_features: int, edge_types: int, out_features: int) -> None:
        self.features = Linear(edge_features, out_features, False) if edge_features else None
        self.types = Linear(edge_types, out_features, False) if edge_types else None

    def forward(self, messages: Tensor, adj: Any) -> Tensor:
        """`messages` plus e W."""
        if self.features:
            messages = messages + self.features(ops.edge_features(adj))
        if self.types:
            messages = messages + self.types(ops.edge_types(adj, self.types.weight.shape[0]))
        return messages


class GATLayer(Linear):
    """H′[i] = Σⱼ α[i, j] Z[j] + b for Z = H W, with concatenated `heads` (Veličković et al. 2018).

    α[i, j] = softmaxⱼ leaky_relu(a · Z[j] + a′ · Z[i] + e[i, j] W′), over i and its neighbours.
    `out_features` is the width of one head, and `dropout` applies to α.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        use_bias: bool = True,
        heads: int = 1,
        dropout: float = 0.0,
        edge_features: int = 0,
        edge_types: int = 0,
    ) -> None:
        super().__init__(in_features, heads * out_features, use_bias)
        self.heads, self.dropout = heads, dropout
        self.as_sender = Linear(out_features, heads, use_bias=False)  # a, for each head
        self.as_receiver = Linear(out_features, heads, use_bias=False)  # a′
        self.edges = EdgeLinear(edge_features, edge_types, heads)

    def forward(self, x: Any, adj: Any) -> Tensor:  # type: ignore[override]
        a, z = ops.normalization(adj, "none"), x @ self.weight
        sender_scores = z @ self._to_block_diagonal(self.as_sender)
        receiver_scores = z @ self._to_block_diagonal(self.as_receiver)
        scores = self.edges(ops.senders(a, sender_scores) + ops.receivers(a, receiver_scores), adj)
        attention = ops.edge_softmax(a, ops.leaky_relu(scores, 0.2))
        attention = ops.dropout(attention, self.dropout, self.training)
        return self.add_bias(ops.weighted_sum(a, attention, z))

    def _to_block_diagonal(self, vectors: Linear) -> Tensor:
        """Return the matrix that applies each head's vector to that head's columns of Z."""
        head_mask = np.eye(self.heads, dtype=np.float32)[:, None]
        return (vectors.weight * head_mask).reshape(-1, self.heads)


class GINELayer(Module):
    """H′[i] = H[i] W₁ + b + (Σⱼ relu(H[j] + e[i, j] W₃)) W₂, over i's neighbours (Hu et al. 2020).

    The paper adds H[i] to the sum. A separate weight keeps the two terms distinguishable.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        use_bias: bool = True,
        edge_features: int = 0,
        edge_types: int = 0,
    ) -> None:
        self.own = Linear(in_features, out_features, use_bias)
        self.neighbours = Linear(in_features, out_features, use_bias=False)
        self.edges = EdgeLinear(edge_features, edge_types, in_features)

    def forward(self, x: Any, adj: Any) -> Tensor:
        a = ops.normalization(adj, "sum")
        messages = ops.relu(self.edges(ops.senders(a, x), adj))
        return self.own(x) + self.neighbours(ops.aggregate(a, messages))


class RGCNLayer(Linear):
    """H′ = H W + b + Σₜ Aₜ H Wₜ, with a mean Aₜ for each edge type (Schlichtkrull et al. 2018)."""

    aggregation = "mean"

    def __init__(
        self, in_features: int, out_features: int, use_bias: bool = True, edge_types: int = 1
    ) -> None:
        super().__init__(in_features, out_features, use_bias)
        self.by_type = Parameter(xavier_uniform(in_features, out_features, max(edge_types, 1)))

    def initialize_weights(self) -> None:
        super().initialize_weights()
        type_count, fan_in, fan_out = self.by_type.shape
        self.by_type.assign(xavier_uniform(fan_in, fan_out, type_count))

    def forward(self, x: Any, adj: Any) -> Tensor:  # type: ignore[override]
        return super().forward(x) + ops.propagate_by_type(adj, x, self.by_type, self.aggregation)


class RGCNSumLayer(RGCNLayer):
    """`RGCNLayer` with a sum for each edge type, so that a type's weight grows with its count."""

    aggregation = "sum"
