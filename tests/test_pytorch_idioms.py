"""Idioms of hand-written PyTorch code give PyTorch's results."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_in_place import assert_one_hop_network_exports

import minigcn
from minigcn import Parameter, nn


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_division_rounds_once(dtype):
    x = minigcn.arange(1, 200).to(dtype)
    assert (x / x == 1).all()
    assert (x * 41 / 41 == x).all()
    assert (41 / x)[40] == 1
    assert (x / x).dtype == (x / 2).dtype == (np.float32 if dtype is np.int64 else dtype)


def test_augmented_assignment_to_slice_accumulates_messages():
    def aggregate_messages(h):
        output = minigcn.zeros(2, 2).double()
        for source, target in enumerate(minigcn.tensor([0, 1, 0])):
            output[target] += h[source] * h[source]
        output[:, 1] *= output[:, 0].clone()
        output[1][0] = 7
        return output

    h = Parameter(np.array([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]))
    assert_allclose(aggregate_messages(h).data, [[26, 40 * 26], [7, 16 * 9]])
    assert minigcn.gradcheck(aggregate_messages, h)


def test_update_of_parameter_slice_requires_no_grad():
    w = Parameter(np.ones((2, 2)))
    with pytest.raises(RuntimeError, match="no_grad"):
        w[0] += 1
    with minigcn.no_grad():
        w[0].zero_()
        w[:, 1] -= 3
    assert_array_equal(w.data, [[0, -3], [1, -2]])
    assert w.is_leaf and w.requires_grad


@pytest.mark.parametrize("make_copy", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("get_view", [lambda x: x[0], lambda x: x.view(2)])
def test_copy_of_view_is_independent(make_copy, get_view):
    base = minigcn.zeros(1, 2)
    with minigcn.no_grad():
        duplicate = make_copy(get_view(base))
    duplicate += 1
    assert (duplicate.tolist(), base.tolist()) == ([1, 1], [[0, 0]])


def test_scalar_tensor_formats_as_number():
    assert f"{minigcn.tensor([1, 2]).sum()} {Parameter(0.5)}" == "3 0.5"


@pytest.mark.parametrize("module", [nn.ReLU, nn.Sigmoid, nn.MSELoss, nn.CrossEntropyLoss])
def test_input_passed_to_module_constructor_raises(module):
    with pytest.raises(TypeError, match="Create the module, then call it"):
        module(minigcn.ones(2, 2))


def test_network_with_division_is_planned_and_exported(tmp_path):
    class Network(minigcn.Module):
        def __init__(self, in_features, out_features):
            self.linear = minigcn.Linear(in_features, out_features)

        def forward(self, x, adj):
            h = adj @ self.linear(x) / 3
            return h / h.square().add(1) + 2 / (h.exp() + 1)

    assert_one_hop_network_exports(Network, tmp_path)
