"""Reassociating products to propagate first: Â(HW + b) = (Â[H | 1]) [W; b].

It is faster if H is narrower than HW, or in a plan where H is constant, since ÂH is then computed
only once.
"""

import numpy as np

from minigcn import ops
from minigcn.autograd import Tensor, history, record
from minigcn.kernels import Array
from minigcn.ops.declaration import primitive
from minigcn.planning.steps import get_inputs, is_output_of, is_variable


def reorder_propagation(tensor: Tensor, fold_constants: bool) -> None:
    """Rewrite the step of `tensor`, which is Â times some value, if that is faster.

    This is safe on a trace's tape, which is only read and never run backward.
    """
    adj, linear = get_inputs(tensor)
    bias = None
    if is_output_of(linear, ops.add) and get_inputs(linear)[1].shape == linear.shape[1:]:
        linear, bias = get_inputs(linear)
    if not is_output_of(linear, ops.matmul) or linear.shape != tensor.shape:
        return
    h, weight = get_inputs(linear)
    if h.is_sparse:
        return
    is_folded = fold_constants and not h.requires_grad and not any(map(is_variable, history(h)))
    if is_folded or h.shape[1] < tensor.shape[1]:
        if bias is not None:  # the rows of Â do not sum to 1, so the bias needs Â1
            bias_row = ops.reshape(bias, (-1, weight.shape[1]))
            h, weight = with_ones(h), ops.concat([weight, bias_row], axis=0)
        tensor.step = (ops.propagate(adj, h) @ weight).step


@primitive(row_wise=True, saves="nothing")
def with_ones(x: Tensor) -> Tensor:
    """Y = [X | 1], so that Y [W; b] = X W + b."""
    return record("with_ones", append_ones(x.data), (x, lambda dy: dy[:, :-1]))


def append_ones(x: Array, out: Array | None = None) -> Array:
    out = np.empty((len(x), x.shape[1] + 1), x.dtype) if out is None else out
    out[:, :-1], out[:, -1] = x, 1
    return out
