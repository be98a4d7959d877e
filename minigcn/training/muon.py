"""Muon (Jordan et al. 2024): momentum with orthogonalized updates, for hidden matrices.

A full-batch gradient has a few dominant singular values, so Adam learns the other directions
slowly. With equal singular values, `ressage` reaches its best loss in about half the epochs.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from minigcn.autograd import Tensor
from minigcn.kernels import Array
from minigcn.kernels.dense import flush_to_zero
from minigcn.optim import Adam

MOMENTUM = 0.8
UPDATE_RMS = 0.4  # of an update's elements, in units of lr; Adam's is about the same
NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.7750, 2.0315
NEWTON_SCHULZ_STEP_COUNT = 5


def orthogonalize_matrix(matrix: Array) -> Array:
    """Approximate U Vᵀ for `matrix` = U S Vᵀ. Its larger singular values become 0.7 to 1.2."""
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    x: Array = matrix / (np.linalg.norm(matrix) + 1e-12)
    for _ in range(NEWTON_SCHULZ_STEP_COUNT):
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x


class Muon(Adam):
    """Updates the square `matrices` among `params` as below, and the others as `Adam` does.

    g = grad + weight_decay · w
    m = μ m + g
    w = w − lr · UPDATE_RMS · √width · orthogonalize_matrix(g + μ m)
    """

    def __init__(self, params: Any, matrices: Iterable[Tensor], **options: Any) -> None:
        super().__init__(params, **options)
        for matrix in matrices:
            self.state[matrix]["momentum_buffer"] = np.zeros_like(matrix.data)

    def update(self, w: Array, grad: Array, state: dict[str, Any], group: dict[str, Any]) -> None:
        if (m := state.get("momentum_buffer")) is None:
            super().update(w, grad, state, group)
            return
        g = grad + group["weight_decay"] * w
        m *= MOMENTUM
        m += g
        flush_to_zero(m, exponent=1 / 3)
        step_size = group["lr"] * UPDATE_RMS * math.sqrt(len(w))
        w -= step_size * orthogonalize_matrix(g + MOMENTUM * m)
