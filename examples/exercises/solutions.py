"""Solutions to the exercises in stubs.py."""

import numpy as np

import minigcn
from minigcn import Module, Parameter, primitive, propagate, record
from minigcn.optim import Optimizer


@primitive(row_wise=True, saves="inputs")
def softsign(x):
    denominator = 1 + np.abs(x.data)
    return record("softsign", x.data / denominator, (x, lambda dy: dy / denominator**2))


class DiffusionLayer(Module):
    def __init__(self, hops):
        self.theta = Parameter(minigcn.zeros(hops + 1))

    def forward(self, h, adj):
        first, *others = self.theta.softmax(dim=0)
        total = first * h
        for weight in others:
            h = propagate(adj, h)
            total = total + weight * h
        return total


class Adagrad(Optimizer):
    def __init__(self, params, lr=0.01, eps=1e-10):
        super().__init__(params, {"lr": lr, "eps": eps})

    def update(self, w, grad, state, group):
        state["sum"] = state.get("sum", 0) + grad**2
        w -= group["lr"] * grad / (np.sqrt(state["sum"]) + group["eps"])


def rotate_columns(x):
    """The gradient goes back to the column that each value came from, which is to the left."""
    y = np.roll(x.data, 1, axis=1)
    return record("rotate_columns", y, (x, lambda dy: np.roll(dy, -1, axis=1)))


def compute_loss(weight, graph):
    h = graph.x @ weight
    h = rotate_columns(h - h.mean(dim=1, keepdim=True)).cumsum(dim=1)
    return propagate(graph, h).tanh().square().mean()
