"""The exercises of docs/tutorial/8-exercises.md. Edit this file, and then run check.py."""

import numpy as np

from minigcn import Module, primitive, propagate, record
from minigcn.optim import Optimizer


@primitive(row_wise=True, saves="inputs")
def softsign(x):
    """Exercise 1. Y = X / (1 + |X|), as one step on the tape."""
    raise NotImplementedError("Return record(name, value, (x, gradient_function)).")


class DiffusionLayer(Module):
    """Exercise 2. H' = Σₖ softmax(θ)ₖ Âᵏ H for k = 0…hops, where θ starts at 0."""

    def __init__(self, hops):
        raise NotImplementedError("Store θ as the parameter self.theta.")

    def forward(self, h, adj):
        raise NotImplementedError("Use propagate(adj, h) and the methods of Tensor.")


class Adagrad(Optimizer):
    """Exercise 3. s = s + g², and then w = w − lr · g / (√s + eps)."""

    def __init__(self, params, lr=0.01, eps=1e-10):
        super().__init__(params, {"lr": lr, "eps": eps})

    def update(self, w, grad, state, group):
        raise NotImplementedError("Keep s in state, and change the array w in place.")


# Exercise 4. One of these three primitives has a wrong gradient. Find it, and correct it.


def centre_rows(x):
    """Y = X − the mean of each row."""
    y = x.data - x.data.mean(axis=1, keepdims=True)
    return record("centre_rows", y, (x, lambda dy: dy - dy.mean(axis=1, keepdims=True)))


def rotate_columns(x):
    """Y = X with each column moved to the right, and the last one to the front."""
    y = np.roll(x.data, 1, axis=1)
    return record("rotate_columns", y, (x, lambda dy: np.roll(dy, 1, axis=1)))


def accumulate_columns(x):
    """Y[:, j] = X[:, 0] + … + X[:, j]."""
    y = x.data.cumsum(axis=1)
    return record("accumulate_columns", y, (x, lambda dy: dy[:, ::-1].cumsum(axis=1)[:, ::-1]))


def compute_loss(weight, graph):
    h = accumulate_columns(rotate_columns(centre_rows(graph.x @ weight)))
    return propagate(graph, h).tanh().square().mean()
