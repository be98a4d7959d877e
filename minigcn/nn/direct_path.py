"""A path from a molecule's descriptors and Morgan counts to the logits, beside the network."""

from minigcn import ops
from minigcn.autograd import Buffer, Tensor
from minigcn.columns.schema import MORGAN_BIT_COUNT, MORGAN_RADIUS
from minigcn.kernels import Array
from minigcn.nn.init import make_constant
from minigcn.nn.module import Module

KNOT_COUNT = 32


class DirectPath(Module):
    """A kernel model: logits = K W + b, where K compares each molecule with some stored ones.

    K = exp(−1.5 D + 1.5 (C − 1)) + exp(−D / 4)

    D is the squared distance of the descriptors' normal scores, with a mean of 1 in training.
    C is the cosine of log(1 + Morgan counts). The first term matches close analogues, and the
    second follows trends in the descriptors. `fraction` is this path's weight in the final logits.
    """

    def __init__(self, descriptor_count: int, landmark_count: int, out_features: int) -> None:
        self.knots = Buffer(make_constant(0, descriptor_count, KNOT_COUNT))
        self.scores = Buffer(make_constant(0, descriptor_count, KNOT_COUNT))
        self.landmarks = Buffer(
            make_constant(0, descriptor_count + MORGAN_BIT_COUNT, landmark_count)
        )
        self.weight = Buffer(make_constant(0, landmark_count, out_features))
        self.bias = Buffer(make_constant(0, out_features))
        self.fraction = Buffer(make_constant(0, 1))

    def forward(self, x: Tensor, batch: Array, network_logits: Tensor) -> Tensor:
        """`x` has the atoms' unscaled features, and `batch` each atom's molecule."""
        logits = self.compute_kernel(self.compute_features(x, batch)) @ self.weight + self.bias
        return network_logits + (logits - network_logits) * self.fraction

    def pool_descriptors(self, x: Tensor, batch: Array) -> Tensor:
        """They come first in `x`, and are equal at all atoms of a molecule."""
        return ops.pool(ops.column_range(x, 0, self.knots.shape[0]), batch, "max")

    def compute_features(self, x: Tensor, batch: Array) -> Tensor:
        """For each molecule, its descriptors' scores and then its normalized fingerprint."""
        scores = ops.interpolate(self.pool_descriptors(x, batch), self.knots.data, self.scores.data)
        bits = ops.column_range(x, x.shape[1] - MORGAN_RADIUS - 1, x.shape[1])
        counts = ops.count_indices(bits, batch, MORGAN_BIT_COUNT)
        return ops.concat([scores, ops.unit_rows(ops.log(1 + counts))])

    def compute_kernel(self, features: Tensor) -> Tensor:
        """K, with a row for each row of `features` and a column for each landmark."""
        width = self.knots.shape[0]
        a, b = ops.column_range(features, 0, width), self.landmarks.data[:width]
        distances = (a * a).sum(axis=1, keepdims=True) + (b * b).sum(axis=0) - 2 * (a @ b)
        cosines = ops.column_range(features, width, features.shape[1]) @ self.landmarks.data[width:]
        return ops.exp(1.5 * (cosines - 1 - distances)) + ops.exp(-0.25 * distances)

    def fill_baseline(self, row: Array, descriptor_count: int) -> None:
        """Write typical descriptors, and no Morgan bits, into a `row` of features."""
        typical = self.knots.data[range(len(self.knots.data)), abs(self.scores.data).argmin(axis=1)]
        row[:descriptor_count], row[-MORGAN_RADIUS - 1 :] = typical[:descriptor_count], -1
