"""Networks that use edge attributes. `edge_features` and `edge_types` are their counts."""

from typing import Any

from minigcn import ops
from minigcn.autograd import Tensor
from minigcn.nn.edge_layers import GATLayer, GINELayer, RGCNLayer, RGCNSumLayer
from minigcn.nn.layers import Linear
from minigcn.nn.models import Network
from minigcn.nn.tabular import ResSAGE


class GAT(Network):
    """Attention layers with ELU between them (Veličković et al. 2018).

    Each hidden head has ceil(`hidden_dim` / `heads`) units. The last layer has one head.
    """

    def __init__(
        self,
        node_features: int,
        hidden_dim: int,
        num_classes: int,
        dropout: float = 0.6,
        use_bias: bool = True,
        *,
        num_layers: int = 2,
        input_dropout: float = 0.0,
        heads: int = 8,
        **edges: int,
    ) -> None:
        super().__init__(dropout, input_dropout)
        width = -(-hidden_dim // heads)
        sizes = [node_features, *[heads * width] * (num_layers - 1)]
        self.layers = [GATLayer(n, width, use_bias, heads, dropout, **edges) for n in sizes[:-1]]
        self.layers.append(GATLayer(sizes[-1], num_classes, use_bias, 1, dropout, **edges))

    def compute_outputs(self, x: Tensor, adj: Any) -> tuple[Tensor, Tensor]:
        hidden = out = self.layers[0](x, adj)
        for layer in self.layers[1:]:
            hidden = ops.elu(out)
            out = layer(self.apply_dropout(hidden), adj)
        return hidden, out


class GINE(ResSAGE):
    """`ResSAGE` with GINE layers, whose messages are summed and depend on their edges."""

    layer = GINELayer


class ResRGCN(ResSAGE):
    """`ResSAGE` with R-GCN layers, which sum the messages and have weights for each edge type."""

    layer = RGCNSumLayer


class RGCN(Network):
    """A linear layer, R-GCN layers with ELU, and a linear layer (Schlichtkrull et al. 2018)."""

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
        edge_types: int = 1,
    ) -> None:
        super().__init__(dropout, input_dropout)
        self.first = Linear(node_features, hidden_dim, use_bias)
        self.layers = [
            RGCNLayer(hidden_dim, hidden_dim, use_bias, edge_types) for _ in range(num_layers)
        ]
        self.last = Linear(hidden_dim, num_classes, use_bias)

    def compute_outputs(self, x: Tensor, adj: Any) -> tuple[Tensor, Tensor]:
        h = self.first(x)
        for layer in self.layers:
            h = ops.elu(layer(self.apply_dropout(h), adj))
        return h, self.last(self.apply_dropout(h))
