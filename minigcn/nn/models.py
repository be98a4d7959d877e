"""The GCN family. Each maps features (nodes, in) and a graph to logits (nodes, out)."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np

from minigcn import ops
from minigcn.autograd import Parameter, Tensor
from minigcn.nn.init import make_constant
from minigcn.nn.layers import (
    NORMS,
    ChebLayer,
    GCNLayer,
    LayerNorm,
    Linear,
    SAGELayer,
    get_features_or_identity,
)
from minigcn.nn.module import Module
from minigcn.ops import propagate, relu


class Network(Module):
    """Subclasses implement `compute_outputs`, which returns the embeddings and the logits."""

    def __init__(self, dropout: float, input_dropout: float) -> None:
        self.dropout, self.input_dropout = dropout, input_dropout

    def forward(self, x: Any, adj: Any) -> Tensor:
        return self.embeddings_and_logits(x, adj)[1]

    def embeddings_and_logits(self, x: Any, adj: Any) -> tuple[Tensor, Tensor]:
        x = get_features_or_identity(x, adj)
        return self.compute_outputs(ops.dropout(x, self.input_dropout, self.training), adj)

    def compute_outputs(self, x: Tensor, adj: Any) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def apply_dropout(self, h: Tensor) -> Tensor:
        return ops.dropout(h, self.dropout, self.training)

    def inner_parameters(self) -> list[Parameter]:
        """Return the parameters that have a separate weight decay in the model's paper."""
        return []

    def initialize_weights(self) -> None:
        for module in self.modules():
            if isinstance(module, Linear | LayerNorm):
                module.initialize_weights()


class Stack(Network):
    """Layers of one class, with ReLU and dropout between them. `layer_options` go to each."""

    layer: Callable[..., Module]
    prefix = "layer"

    def __init__(
        self,
        node_features: int,
        hidden_dim: int,
        num_classes: int,
        dropout: float = 0.5,
        use_bias: bool = True,
        *,
        num_layers: int = 2,
        input_dropout: float = 0.0,
        **layer_options: Any,
    ) -> None:
        super().__init__(dropout, input_dropout)
        if num_layers < 1:
            raise ValueError(f"num_layers is {num_layers}, but must be 1 or more.")
        self.layer_names = [f"{self.prefix}_{index + 1}" for index in range(num_layers)]
        widths = pairwise([node_features, *[hidden_dim] * (num_layers - 1), num_classes])
        for name, sizes in zip(self.layer_names, widths, strict=True):
            setattr(self, name, self.layer(*sizes, use_bias, **layer_options))

    @property
    def layers(self) -> list[Any]:
        return [getattr(self, name) for name in self.layer_names]

    def compute_outputs(self, x: Tensor, adj: Any) -> tuple[Tensor, Tensor]:
        first, *rest = self.layers
        hidden = out = first(x, adj)
        for layer in rest:
            hidden = relu(out)
            out = layer(self.apply_dropout(hidden), adj)
        return hidden, out

    def inner_parameters(self) -> list[Parameter]:
        return [parameter for layer in self.layers[1:] for parameter in layer.parameters()]


class GCN(Stack):
    """Z = gcn_2(dropout(relu(gcn_1(X)))), each layer Â (H W + b) (Kipf and Welling 2017).

    More layers continue as gcn_3 and so on. It also takes `bias_after`.
    """

    layer, prefix = GCNLayer, "gcn"
    gcn_1: GCNLayer
    gcn_2: GCNLayer

    @classmethod
    def from_pyg(cls, state_dict: Mapping[str, Any], dropout: float = 0.5) -> Self:
        """The GCN with the weights of a stack of PyG's GCNConv, in eval mode."""
        arrays = {name: np.asarray(value) for name, value in state_dict.items()}
        prefixes = [key.removesuffix("lin.weight") for key in arrays if key.endswith("lin.weight")]
        # A GCNConv stores its weight in a submodule named lin. Any other "lin" is a Linear.
        prefixes = [prefix for prefix in prefixes if prefix.endswith(".") or prefixes == [""]]
        expected = {prefix + name for prefix in prefixes for name in ("lin.weight", "bias")}
        unexpected = arrays.keys() - expected
        if unexpected or not prefixes:
            raise ValueError(f"Only GCNConv layers can be loaded, not {sorted(unexpected)}.")
        model = cls(1, 1, 1, dropout, num_layers=len(prefixes), bias_after=True)
        for layer, prefix in zip(model.layers, prefixes, strict=True):
            bias = arrays.get(prefix + "bias")
            layer.weight = Parameter(arrays[prefix + "lin.weight"].T)  # PyG stores (out, in)
            layer.bias = None if bias is None else Parameter(bias)
        return model.eval()


class MLP(Stack):
    """Each layer H W + b. It ignores the edges, as a baseline for their effect."""

    layer = Linear


class SAGE(Stack):
    """Each layer H W₁ + b + D⁻¹A H W₂ (Hamilton et al. 2017)."""

    layer = SAGELayer


class ChebNet(Stack):
    """Each layer Σₖ Tₖ(L) H Wₖ + b, for k up to `hops` (Defferrard et al. 2016)."""

    layer = ChebLayer


class APPNP(MLP):
    """H = MLP(X), then `hops` times Z ← (1 − α) Â Z + α H (Gasteiger et al. 2019).

    So Z is a fixed mixture of the Âᵏ H, which fails where they differ much in usefulness. With
    `alpha="learned"`, α is 0.1 and each term has a learned gate (Chien et al. 2021).
    """

    GATE_MULTIPLIER = 10  # the gates learn faster than the weights

    def __init__(
        self, *sizes: Any, hops: int = 10, alpha: float | Literal["learned"] = 0.1, **options: Any
    ) -> None:
        super().__init__(*sizes, **options)
        self.hops, self.alpha = hops, 0.1 if alpha == "learned" else alpha
        self.gates = Parameter(make_constant(0, hops + 1, 1)) if alpha == "learned" else None

    def initialize_weights(self) -> None:
        super().initialize_weights()
        if self.gates is not None:
            self.gates.assign(make_constant(0, *self.gates.shape))

    def compute_outputs(self, x: Tensor, adj: Any) -> tuple[Tensor, Tensor]:
        _, h = super().compute_outputs(x, adj)
        z, restart = self._apply_gate(h, self.hops), self.alpha * h
        for k in reversed(range(self.hops)):
            z = (1 - self.alpha) * propagate(adj, z) + self._apply_gate(restart, k)
        return z, z

    def _apply_gate(self, h: Tensor, k: int) -> Tensor:
        """Scale the term that is propagated `k` times."""
        return h if self.gates is None else h * (1 + self.GATE_MULTIPLIER * self.gates[k : k + 1])


class SGC(Network):
    """Z = Âᵏ X W + b, for k = `hops`: a GCN with no nonlinearity (Wu et al. 2019)."""

    def __init__(
        self,
        node_features: int,
        num_classes: int,
        use_bias: bool = True,
        *,
        hops: int = 2,
        input_dropout: float = 0.0,
    ) -> None:
        super().__init__(0.0, input_dropout)
        self.linear, self.hops = Linear(node_features, num_classes, use_bias), hops

    def compute_outputs(self, x: Tensor, adj: Any) -> tuple[Tensor, Tensor]:
        z = x @ self.linear.weight
        for _ in range(self.hops):
            z = propagate(adj, z)
        z = self.linear.add_bias(z)
        return z, z


class LightGCN(Network):
    """Z = the mean of Sᵏ X W for k = 0…`hops`, where S = D^-1/2 A D^-1/2 (He et al. 2020).

    With no features, X W is a learned vector for each node.
    """

    def __init__(
        self, node_features: int, num_classes: int, *, hops: int = 3, input_dropout: float = 0.0
    ) -> None:
        super().__init__(0.0, input_dropout)
        self.linear, self.hops = Linear(node_features, num_classes, use_bias=False), hops

    def compute_outputs(self, x: Tensor, adj: Any) -> tuple[Tensor, Tensor]:
        z = h = self.linear(x) * (1 / (self.hops + 1))
        for _ in range(self.hops):
            z = h + propagate(ops.normalization(adj, "symmetric"), z)
        return z, z


class GCNII(Network):
    """H ← relu(((1 − α) Â H + α H₀) ((1 − β) I + β W)), with β = log(θ / l + 1) at layer l.

    A linear layer computes H₀, and another the logits (Chen et al. 2020, where θ is λ).
    """

    def __init__(
        self,
        node_features: int,
        hidden_dim: int,
        num_classes: int,
        dropout: float = 0.5,
        use_bias: bool = True,
        *,
        num_layers: int = 16,
        input_dropout: float = 0.0,
        alpha: float = 0.1,
        theta: float = 0.5,
    ) -> None:
        super().__init__(dropout, input_dropout)
        self.first = Linear(node_features, hidden_dim, use_bias)
        self.mixers = [Linear(hidden_dim, hidden_dim, use_bias=False) for _ in range(num_layers)]
        self.last = Linear(hidden_dim, num_classes, use_bias)
        self.alpha, self.theta = alpha, theta

    def compute_outputs(self, x: Tensor, adj: Any) -> tuple[Tensor, Tensor]:
        h = relu(self.first(x))
        # Folding (1 − α) into the weight matrix saves a pass over the nodes in each layer.
        initial_residual = self.alpha / (1 - self.alpha) * h
        identity = np.eye(h.shape[1], dtype=np.float32)
        for depth, mixer in enumerate(self.mixers, start=1):
            beta = math.log(self.theta / depth + 1)
            weight = (1 - self.alpha) * ((1 - beta) * identity + beta * mixer.weight)
            h = relu((propagate(adj, self.apply_dropout(h)) + initial_residual) @ weight)
        return h, self.last(self.apply_dropout(h))

    def inner_parameters(self) -> list[Parameter]:
        return [mixer.weight for mixer in self.mixers]


class ResGCN(Network):
    """H ← relu(norm(Â H W₁ + H W₂ + b)), then a linear layer (Luo et al. 2024).

    The learned skip connection H W₂ lets a node differ from its neighbours.
    `norm` is "batch" or "layer".
    """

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
    ) -> None:
        super().__init__(dropout, input_dropout)
        layer = partial(_ResidualLayer, use_bias=use_bias, norm=NORMS[norm])
        self.layers = [
            layer(hidden_dim if depth else node_features, hidden_dim) for depth in range(num_layers)
        ]
        self.last = Linear(hidden_dim, num_classes, use_bias)

    def compute_outputs(self, x: Tensor, adj: Any) -> tuple[Tensor, Tensor]:
        for layer in self.layers:
            hidden = layer(x, adj)
            x = self.apply_dropout(hidden)
        return hidden, self.last(x)


class _ResidualLayer(Module):
    def __init__(
        self, in_features: int, out_features: int, use_bias: bool, norm: type[LayerNorm]
    ) -> None:
        self.convolution = GCNLayer(in_features, out_features, use_bias=False)
        # Batch norm would cancel a bias.
        self.bypass = Linear(in_features, out_features, use_bias and norm is LayerNorm)
        self.norm = norm(out_features)

    def forward(self, x: Tensor, adj: Any) -> Tensor:
        return relu(self.norm(self.convolution(x, adj) + self.bypass(x)))


class Ensemble(Network):
    """The mean of several networks' logits. The embeddings are those of the first."""

    def __init__(self, members: Sequence[Network]) -> None:
        super().__init__(0.0, 0.0)
        self.members = list(members)

    def compute_outputs(self, x: Tensor, adj: Any) -> tuple[Tensor, Tensor]:
        embeddings, total = self.members[0].embeddings_and_logits(x, adj)
        for member in self.members[1:]:
            total = total + member(x, adj)
        return embeddings, total / len(self.members)
