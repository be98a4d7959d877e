"""An in-place change has the result that it has in PyTorch, or raises."""

import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigcn
from minigcn import Buffer, Parameter, Tensor, ops

OPERATORS = {
    operator.iadd: operator.add,
    operator.isub: operator.sub,
    operator.imul: operator.mul,
    operator.itruediv: operator.truediv,
    operator.ipow: operator.pow,
}


@pytest.mark.parametrize("update", OPERATORS)
@pytest.mark.parametrize("make_tensor", [Parameter, Buffer, Tensor, lambda x: Tensor(x, True)])
def test_update_under_no_grad_reaches_every_reference(update, make_tensor):
    tensor = make_tensor([1.0, 4.0])
    class_before, requires_grad = type(tensor), tensor.requires_grad
    with minigcn.no_grad():
        assert update(tensor, 2) is tensor
    assert_allclose(tensor.data, OPERATORS[update](np.array([1, 4]), 2))
    assert (type(tensor), tensor.requires_grad, tensor.step) == (class_before, requires_grad, None)
    assert tensor.data.dtype == np.float32


@pytest.mark.parametrize("update", OPERATORS)
def test_recorded_update_keeps_gradients_of_earlier_steps(update):
    def compute_output(w, apply):
        h = ops.exp(w)
        square = h * h
        operand = 2 if update is operator.ipow else square + w
        return apply(apply(h, operand), operand) + square

    w = Parameter(np.array([0.1, 0.3]))
    assert_allclose(compute_output(w, update).data, compute_output(w, OPERATORS[update]).data)
    assert minigcn.gradcheck(lambda w: compute_output(w, update), w)


def test_recorded_update_reaches_aliases_and_base_of_reshape():
    w = Parameter([1.0, 2.0])
    alias = h = w * 1
    total = accumulator = Tensor(0.0)
    with minigcn.Tape() as tape:
        h *= h
        column = h.reshape(2, 1)
        column *= 3
        accumulator += alias.sum()
    total.backward()
    assert (alias.data.tolist(), total.item(), w.grad.tolist()) == ([3, 12], 15, [6, 12])
    assert [entry.name for entry in tape.entries].count("input") == 1


@pytest.mark.parametrize(
    "get_view", [lambda w: w.T[0], lambda w: w.expand(3, 2, 2), lambda w: w.T, lambda w: w.detach()]
)
def test_update_of_view_raises(get_view):
    with minigcn.no_grad(), pytest.raises(TypeError, match="in-place operator cannot update"):
        operator.iadd(get_view(Parameter(np.ones((2, 2)))), 1)


@pytest.mark.parametrize(
    "get_view",
    [
        lambda h: h[0],
        lambda h: h[:, :1][1],
        lambda h: h.T,
        lambda h: h.reshape(4),
        lambda h: h.reshape(4)[1:].detach(),
    ],
)
@pytest.mark.parametrize("get_target", [lambda h: h, lambda h: h.reshape(4, 1)])
def test_view_follows_update_of_its_base(get_view, get_target):
    def compute_output(w, is_in_place):
        h = w * w
        view = get_view(h)
        earlier = (view * view).sum()
        if is_in_place:
            operator.ipow(get_target(h), 2)
        else:
            view = get_view(h**2)
        return earlier + view.sum() + w.sum()

    results = []
    for is_in_place in True, False:
        w = Parameter([[1.0, 2.0], [3.0, 4.0]])
        (output := compute_output(w, is_in_place)).backward()
        with minigcn.no_grad():
            results.append([output.item(), compute_output(w, is_in_place).item(), *w.grad.flat])
    assert_allclose(*results)


def assert_one_hop_network_exports(network_class, tmp_path):
    rng = np.random.default_rng(0)
    graph = minigcn.Graph(rng.normal(size=(20, 3)), rng.integers(20, size=(2, 30)))
    model = minigcn.NodeClassifier(model=network_class, max_epochs=2).fit(graph, np.arange(20) % 2)
    assert model.hops_ == 1
    pytest.importorskip("onnxruntime")
    model.to_onnx(tmp_path / "m.onnx")
    actual = minigcn.load(tmp_path / "m.onnx").predict_proba(graph)
    assert_allclose(actual, model.predict_proba(graph), atol=1e-5)


def test_network_with_updated_view_is_planned_and_exported(tmp_path):
    class Network(minigcn.Module):
        def __init__(self, in_features, out_features):
            self.linear = minigcn.Linear(in_features, 2 * out_features)

        def forward(self, x, adj):
            h = self.linear(x)
            left = h[:, :2]
            h += adj @ h
            return left

    assert_one_hop_network_exports(Network, tmp_path)


def test_unsupported_updates_raise_and_change_nothing():
    w = Parameter([1.0, 2.0])
    with pytest.raises(RuntimeError, match="no_grad"):
        w[0] = 5
    with minigcn.no_grad(), pytest.raises(ValueError, match="cannot broadcast"):
        w += np.ones((3, 2))
    with pytest.raises(RuntimeError, match="no_grad"):
        operator.iadd(w.reshape(2, 1), 1)
    assert w.data.tolist() == [1, 2]


@pytest.mark.parametrize("size", [3, 5000])
@pytest.mark.parametrize("target", ["weight", "source", "output", "rebinding", "operator"])
def test_change_of_saved_array_before_backward_raises(size, target):
    w, source = Parameter(np.ones(size, np.float32)), np.ones(size, np.float32)
    output = ops.tanh(w * Tensor(source))
    loss = output.sum()
    if target == "rebinding":
        w.data = w.data * 2
    elif target == "operator":
        with minigcn.no_grad():
            w *= 2
    else:
        {"weight": w.data, "source": source, "output": output.data}[target][:] *= 2
    with pytest.raises(RuntimeError, match=r"modified in place|has changed"):
        loss.backward()
    assert w.grad is None


def test_change_of_unsaved_array_is_allowed():
    w, offset = Parameter([1.0]), np.ones(1, np.float32)
    loss = (w + offset).sum()
    offset += 1
    loss.backward()
    assert w.grad == [1]


def test_truth_value_requires_one_element():
    assert [bool(Tensor(value)) for value in (0.0, [[2.0]], [0.0])] == [False, True, False]
    for values in [], [1.0, 1.0]:
        with pytest.raises(ValueError, match="truth value"):
            bool(Tensor(values))


def test_write_to_weight_invalidates_cached_embeddings():
    rng = np.random.default_rng(0)
    graph = minigcn.Graph(rng.normal(size=(20, 3)), rng.integers(20, size=(2, 30)))
    model = minigcn.NodeClassifier(model="gcn", max_epochs=1).fit(graph, np.arange(20) % 2)
    model.similar(graph)
    model.model_.gcn_1.weight.data[0] += 3
    assert_allclose(model.similar(graph)[1], model.similar(graph.replace())[1])
