"""A residual network for bags of words with many labels."""

from typing import Any

from minigcn import ops
from minigcn.autograd import Tensor
from minigcn.nn.init import make_constant
from minigcn.nn.layers import Linear, get_features_or_identity
from minigcn.nn.tabular import ResSAGE

# With more weight on its own words, the network would memorize each training node by them.
OWN_WEIGHT, CONTEXT_WEIGHT = 0.02, 2
# The scaled row sum of about 25 words, and a relative offset that keeps the logarithm finite.
TYPICAL_ROW_SUM, LENGTH_OFFSET = 5, 0.04


class WordSAGE(ResSAGE):
    """The blocks of `ResSAGE`, on H = 0.02 E + 2 unit_rows(M E) + [L | M L] W′ + Structure W″.

    E = X W embeds a node's words, L is the logarithm of its document length, and M = D⁻¹A takes the
    mean over its neighbours. That mean shrinks as the degree grows, so `unit_rows` keeps only its
    direction.
    """

    uses_features = False  # ResSAGE's gates would overfit thousands of columns

    def __init__(self, node_features: int, hidden_dim: int, *args: Any, **options: Any) -> None:
        super().__init__(node_features, hidden_dim, *args, **options)
        self.first = Linear(node_features, hidden_dim, use_bias=False)
        self.from_lengths = Linear(2, hidden_dim, use_bias=False)

    def embeddings_and_logits(self, x: Any, adj: Any) -> tuple[Tensor, Tensor]:
        x, mean = get_features_or_identity(x, adj), ops.normalization(adj, "mean")
        row_sums = x @ make_constant(1, x.shape[1], 1)  # before dropout, which would add noise
        length = ops.log(ops.relu(row_sums) / TYPICAL_ROW_SUM + LENGTH_OFFSET) * 2
        words = self.first(ops.dropout(x, self.input_dropout, self.training))
        h = self.from_structure(self.structure(adj))
        h = h + self.from_lengths(ops.concat([length, ops.propagate(mean, length)]))
        h = h + words * OWN_WEIGHT + ops.unit_rows(ops.propagate(mean, words)) * CONTEXT_WEIGHT
        return self.apply_blocks(h, adj)
