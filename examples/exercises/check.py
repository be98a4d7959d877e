"""Check the exercises: `python examples/exercises/check.py [FILE]`. FILE defaults to stubs.py."""

import runpy
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

import minigcn
from minigcn import Parameter, gradcheck

X = np.random.default_rng(0).normal(size=(5, 3))
GRAPH = minigcn.Graph(X, [[0, 1, 2, 0], [1, 2, 3, 4]])
A_HAT = GRAPH.adjacency.toarray()


def check_primitive(exercises):
    x = Parameter(X)
    y = exercises["softsign"](x)
    assert_allclose(y.data, X / (1 + abs(X)), err_msg="The value is wrong.")
    assert y.step.primitive == "softsign", 'Record one step, with the name "softsign".'
    gradcheck(exercises["softsign"], X)


def check_layer(exercises):
    layer = exercises["DiffusionLayer"](hops=2)
    assert list(layer.state_dict()) == ["theta"], "The only parameter must be self.theta."
    assert layer.theta.tolist() == [0, 0, 0], "theta must start as hops + 1 zeros."
    layer.theta.assign(np.log([1, 2, 5]))
    expected = (X + 2 * A_HAT @ X + 5 * A_HAT @ A_HAT @ X) / 8
    assert_allclose(layer(Parameter(X), GRAPH).data, expected, atol=1e-5)
    gradcheck(lambda h, theta: layer(h, GRAPH), X, layer.theta)


def check_optimizer(exercises):
    weight, state = Parameter([0.0, 0.0]), None
    for gradient in [3.0, -1.0], [4.0, 0.0]:
        optimizer = exercises["Adagrad"]([weight], lr=0.5)  # a new one, which must resume
        if state:
            optimizer.load_state_dict(state)
        weight.grad = np.float32(gradient)
        optimizer.step()
        assert weight.grad.tolist() == gradient, "update must not change grad."
        state = optimizer.state_dict()
    assert_allclose(weight.data, [-0.9, 0.5], rtol=1e-6, err_msg="The weights are wrong.")


def check_gradient_bug(exercises):
    weight = np.random.default_rng(1).normal(size=(3, 4))
    h = X @ weight
    h = np.roll(h - h.mean(axis=1, keepdims=True), 1, axis=1).cumsum(axis=1)
    loss = exercises["compute_loss"](Parameter(weight), GRAPH).item()
    assert_allclose(loss, np.mean(np.tanh(A_HAT @ h) ** 2), 1e-5, err_msg="Keep the forward pass.")
    gradcheck(lambda weight: exercises["compute_loss"](weight, GRAPH), weight)


def run_checks(path):
    """Print the result of each check, and return whether each passed."""
    exercises, results = runpy.run_path(str(path)), []
    checks = check_primitive, check_layer, check_optimizer, check_gradient_bug
    for number, check in enumerate(checks, 1):
        try:
            check(exercises)
        except Exception as error:  # an unfinished exercise can raise anything
            print(f"Exercise {number} fails. {type(error).__name__}: {error}")
            results.append(False)
        else:
            print(f"Exercise {number} passes.")
            results.append(True)
    return results


if __name__ == "__main__":
    path = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("stubs.py")
    sys.exit(not all(run_checks(path)))
