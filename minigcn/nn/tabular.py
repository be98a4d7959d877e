"""Residual networks for tabular data, where a node's features and degree matter most."""

from collections.abc import Callable
from typing import Any

from minigcn import ops
from minigcn.autograd import Buffer, Parameter, Tensor, no_grad
from minigcn.graph import Graph
from minigcn.nn.init import make_constant
from minigcn.nn.layers import NORMS, Linear, SAGELayer
from minigcn.nn.models import Network
from minigcn.nn.module import Module

GATE_INITIAL_VALUE, GATE_MULTIPLIER = 0.3, 15  # gates start small, and learn faster than weights


class Structure(Module):
    """Structural node features: the log of d = 1 + degree.

    With `neighbours`, also the logs of three means of the neighbours' d. The arithmetic mean tracks
    the largest, the harmonic mean the smallest, and the geometric mean the typical value.
    """

    def __init__(self, neighbours: bool) -> None:
        self.neighbours, self.width = neighbours, 4 if neighbours else 1
        self.shift, self.scale = (
            Buffer(make_constant(0, self.width)),
            Buffer(make_constant(1, self.width)),
        )

    def fit_scaling(self, graph: Graph, rows: Any = slice(None)) -> None:
        """Fit the shift and scale to `rows` of `graph`. The deviation has a floor of 0.1."""
        with no_grad():
            columns = self._compute_features(graph).data[rows]
        self.shift.assign(columns.mean(axis=0, dtype=float))
        self.scale.assign(1 / columns.std(axis=0, dtype=float).clip(min=0.1))

    def forward(self, adj: Graph) -> Tensor:
        # Passed as arrays, these are constants, so that a plan can fold the whole expression.
        return ops.rescale(self._compute_features(adj), self.shift.data, self.scale.data, limit=6)

    def _compute_features(self, adj: Graph) -> Tensor:
        d = ops.degrees(adj) + 1
        if not self.neighbours:
            return ops.log(d)
        means = ops.propagate(ops.normalization(adj, "mean"), ops.concat([d, ops.log(d), 1 / d]))
        arithmetic, harmonic = ops.log(means[:, :1] + 1), -ops.log(means[:, 2:] + 0.01)
        return ops.concat([ops.log(d), arithmetic, means[:, 1:2], harmonic])


class ResSAGE(Network):
    """H = (X ⊙ gate) W + b + Structure W′, then blocks H ← H + linear(relu(sage(norm(H)))).

    A final norm and a linear layer give the logits. The residual connections keep a node's features
    from being averaged away, and the gates select the few features that matter, as a decision tree
    does. `norm` is "batch" or "layer". `adj` must be a `Graph`, for the degrees.
    """

    layer: Callable[..., Module] = SAGELayer
    uses_features = True

    def __init__(
        self,
        node_features: int,
        hidden_dim: int,
        num_classes: int,
        dropout: float = 0.2,
        use_bias: bool = True,
        *,
        num_layers: int = 4,
        input_dropout: float = 0.0,
        norm: str = "batch",
        **layer_options: int,
    ) -> None:
        super().__init__(dropout, input_dropout)
        if self.uses_features:
            self.first = Linear(node_features, hidden_dim, use_bias=False)
            self.gate = Parameter(make_constant(0, node_features, 1))
        self.structure = Structure(neighbours=self.layer is not Linear)
        self.from_structure = Linear(self.structure.width, hidden_dim, use_bias)
        self.norms = [NORMS[norm](hidden_dim) for _ in range(num_layers + 1)]
        self.inner = [
            self.layer(hidden_dim, hidden_dim, use_bias, **layer_options) for _ in range(num_layers)
        ]
        self.outer = [Linear(hidden_dim, hidden_dim, use_bias=False) for _ in range(num_layers)]
        self.last = Linear(hidden_dim, num_classes, use_bias)
        # With a random output layer, most of training would be spent undoing its logits.
        self.last.weight = Parameter(make_constant(0, hidden_dim, num_classes))

    def initialize_weights(self) -> None:
        super().initialize_weights()
        for name, tensor in self.named_parameters():
            if name in ("gate", "last.weight"):
                tensor.assign(make_constant(0, *tensor.shape))

    def compute_outputs(self, x: Tensor, adj: Any) -> tuple[Tensor, Tensor]:
        h = self.from_structure(self.structure(adj))
        if self.uses_features:  # gating the rows of W is less work than the columns of X
            h = h + x @ (self.first.weight * (GATE_INITIAL_VALUE + GATE_MULTIPLIER * self.gate))
        return self.apply_blocks(h, adj)

    def apply_blocks(self, h: Tensor, adj: Any) -> tuple[Tensor, Tensor]:
        for norm, inner, outer in zip(self.norms, self.inner, self.outer, strict=False):
            h = h + outer(self.apply_dropout(ops.relu(inner(norm(h), adj))))
        hidden = self.norms[-1](h)
        return hidden, self.last(hidden)


class ResMLP(ResSAGE):
    """`ResSAGE` with linear layers instead of SAGE layers. Its only graph input is the degree."""

    layer = Linear


class StructureNet(ResSAGE):
    """`ResSAGE` without node features. It uses only the structural features."""

    uses_features = False
