"""Layers. H has shape (nodes, in), and each W has shape (in, out)."""

from typing import Any

import numpy as np
from scipy.sparse import eye_array

from minigcn import ops
from minigcn.autograd import Buffer, Parameter, Tensor
from minigcn.graph import Graph
from minigcn.nn.init import make_constant, xavier_uniform
from minigcn.nn.module import Module
from minigcn.ops import normalization, propagate
from minigcn.ops.norms import EPSILON, MOMENTUM


class Linear(Module):
    """H' = H W + b, with Xavier weights and a zero bias. It ignores `adj`."""

    def __init__(
        self, in_features: int, out_features: int, use_bias: bool = True, *, bias: bool = True
    ) -> None:
        """`bias` is PyTorch's name for `use_bias`."""
        self.in_features, self.out_features = in_features, out_features
        self.weight = Parameter(xavier_uniform(in_features, out_features))
        self.bias = Parameter(make_constant(0, out_features)) if use_bias and bias else None

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, bias={self.bias is not None}"

    def initialize_weights(self) -> None:
        self.weight.assign(xavier_uniform(*self.weight.shape))
        if self.bias is not None:
            self.bias.assign(np.zeros(self.bias.shape))

    def forward(self, x: Any, adj: Any = None) -> Tensor:
        return self.add_bias(x @ self.weight)

    def add_bias(self, h: Tensor) -> Tensor:
        return h if self.bias is None else h + self.bias


class GCNLayer(Linear):
    """H' = Â (H W + b) (Kipf and Welling 2017).

    With `bias_after` it is Â H W + b, as in PyTorch Geometric's GCNConv.
    """

    def __init__(
        self, in_features: int, out_features: int, use_bias: bool = True, bias_after: bool = False
    ) -> None:
        super().__init__(in_features, out_features, use_bias)
        self.bias_after = bias_after

    def forward(self, x: Any, adj: Any) -> Tensor:  # type: ignore[override]
        h = get_features_or_identity(x, adj) @ self.weight
        if self.bias_after:
            return self.add_bias(propagate(adj, h))
        return propagate(adj, self.add_bias(h))


class SAGELayer(Module):
    """H' = H W₁ + b + D⁻¹A H W₂: a node, and the mean of its neighbours (Hamilton et al. 2017)."""

    def __init__(self, in_features: int, out_features: int, use_bias: bool = True) -> None:
        self.own = Linear(in_features, out_features, use_bias)
        self.neighbours = Linear(in_features, out_features, use_bias=False)

    def forward(self, x: Any, adj: Any) -> Tensor:
        return self.own(x) + propagate(normalization(adj, "mean"), self.neighbours(x))


class ChebLayer(Module):
    """H' = Σₖ Tₖ(L) H Wₖ + b for k = 0…hops (Defferrard et al. 2016).

    Tₖ are the Chebyshev polynomials. L = −D^-1/2 A D^-1/2 is the scaled Laplacian for λmax = 2.
    """

    def __init__(
        self, in_features: int, out_features: int, use_bias: bool = True, hops: int = 2
    ) -> None:
        self.terms = [
            Linear(in_features, out_features, use_bias and k == 0) for k in range(hops + 1)
        ]

    def forward(self, x: Any, adj: Any) -> Tensor:
        # Clenshaw's recurrence, Bₖ = H Wₖ + 2 L Bₖ₊₁ − Bₖ₊₂, never builds the wide Tₖ(L) H.
        minus_laplacian = normalization(adj, "symmetric")
        b, previous = self.terms[-1](x), None
        for k in reversed(range(len(self.terms) - 1)):
            h = self.terms[k](x) + propagate(minus_laplacian, b) * (-2 if k else -1)
            b, previous = h if previous is None else h - previous, b
        return b


class LayerNorm(Module):
    """Standardizes each row, then applies a learned gain and shift (Ba et al. 2016)."""

    def __init__(self, width: int) -> None:
        self.gain, self.shift = (
            Parameter(make_constant(1, width)),
            Parameter(make_constant(0, width)),
        )

    def initialize_weights(self) -> None:
        for name, tensor in self.named_tensors().items():
            tensor.assign(np.full(tensor.shape, name in ("gain", "variance")))

    def extra_repr(self) -> str:
        return str(self.gain.numel())

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 2:
            from minigcn.nn.functional import layer_norm  # imported lazily: it is rarely needed

            return layer_norm(x, self.gain.shape, self.gain, self.shift, EPSILON)
        return ops.layer_norm(x, self.gain, self.shift)


class BatchNorm(LayerNorm):
    """Standardizes each column, then applies a gain and shift (Ioffe and Szegedy 2015).

    In eval mode it uses the running statistics, so that outputs do not depend on the graph's size.
    """

    momentum = MOMENTUM

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.mean, self.variance = Buffer(make_constant(0, width)), Buffer(make_constant(1, width))

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 2:
            raise ValueError(f"x has shape {x.shape}. Reshape it to (rows, {self.gain.numel()}).")
        if self.training:
            running = self.mean, self.variance
            return ops.batch_norm(x, self.gain, self.shift, running, self.momentum)
        scale = self.gain * ops.power(self.variance + EPSILON, -0.5)
        return x * scale + (self.shift - self.mean * scale)


class BatchNorm1d(BatchNorm):
    """`BatchNorm`, with PyTorch's names as aliases of its weights."""

    def __init__(self, num_features: int, *, momentum: float = MOMENTUM) -> None:
        super().__init__(num_features)
        self.momentum, self.weight, self.bias = momentum, self.gain, self.shift
        self.running_mean, self.running_var = self.mean, self.variance


def get_features_or_identity(x: Any, adj: Any) -> Tensor:
    """Return `x` as a tensor, or a sparse identity matrix (one-hot node ids) if it is None."""
    if x is None:
        node_count = adj.num_nodes if isinstance(adj, Graph) else adj.shape[0]
        x = eye_array(node_count, dtype=np.float32, format="csr")
    return ops.as_tensor(x)


NORMS = {"batch": BatchNorm, "layer": LayerNorm}
