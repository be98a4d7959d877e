import copy
import operator
import runpy
from pathlib import Path

import numpy as np
import pytest
from graphs import make_random_case, randomize_weights
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import minigcn
from minigcn import GCN, Adam, GCNLayer, Module, Parameter, Tensor, cross_entropy, record

MANUAL_GCN_PATH = Path(__file__).parents[1] / "examples" / "gcn_by_hand.py"


def test_gradients_accumulate_across_uses_and_backward_calls():
    x = Parameter([2.0])
    for call_count in 1, 2:
        (x * x + x).backward()
        assert x.grad == [5 * call_count]


def test_deep_tape_does_not_exceed_recursion_limit():
    y = x = Parameter([1.0])
    for _ in range(20_000):
        y = y + 1
    y.backward()
    assert x.grad == [1]


def test_gradients_do_not_share_memory():
    a, b = Parameter([1.0]), Parameter([1.0])
    (a + b).backward()
    a.grad *= 3
    assert b.grad == [1]


def test_float64_operand_keeps_float32_output():
    output = GCN(2, 3, 2)(np.ones((2, 2)), csr_array(np.eye(2))) * np.float64(2) + np.ones(2)
    assert output.data.dtype == np.float32


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda x: (x * 2).backward(), ValueError, r"shape \(2, 2\).*sum\(\)"),
        (lambda x: [loss.backward() for loss in [x.sum()] * 2], RuntimeError, "forward pass again"),
        (lambda x: Tensor([1.0]).backward(), RuntimeError, "no_grad"),
        (lambda x: x.svd(), AttributeError, r"\.data is a NumPy array"),
        (lambda x: operator.isub(x, 1), RuntimeError, r"under no_grad"),
        (lambda x: x.unit_rows(), AttributeError, r"ops\.unit_rows\(x\)"),
        (np.exp, TypeError, "np.exp.*gradient would be lost"),
        (np.mean, TypeError, "np.mean.*gradient would be lost"),
        (lambda x: np.concatenate([x, x]), TypeError, "gradient would be lost"),
        (lambda x: x @ np.ones((3, 1)), ValueError, r"\(2, 2\) and \(3, 1\)"),
        (lambda x: minigcn.propagate(np.eye(3), x), ValueError, "row for each node"),
        (lambda x: minigcn.propagate(x, x), ValueError, "no gradient for this input"),
        (lambda x: cross_entropy(x, [0, 2]), ValueError, r"y\[1\] is 2"),
        (lambda x: cross_entropy(x, [0, 1], mask=[False, False]), ValueError, "selects no node"),
        (
            lambda x: record("f", x.data, (x, np.ravel)).sum().backward(),
            ValueError,
            r"input 0 of f has shape \(4,\)",
        ),
    ],
)
def test_tensor_misuse_error_reports_cause_and_fix(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse(Parameter(np.ones((2, 2))))


def test_no_grad_records_nothing():
    with minigcn.no_grad():
        y = Parameter([1.0]) * 2
    assert y.step is None
    assert not y.requires_grad


def test_gradcheck_reports_wrong_input_and_restores_tensors():
    def wrong_gradient(a, b):
        y = a.data * b.data
        return record("f", y, (a, lambda dy: dy * b.data), (b, lambda dy: dy * b.data))

    a, b = Parameter([1.0, 2.0]), Parameter([1.0, 5.0])
    with pytest.raises(AssertionError, match=r"input 1 is wrong at \[1\].*finite differences give"):
        minigcn.gradcheck(wrong_gradient, a, b)
    assert (a.data.dtype, a.grad) == (np.float32, None)


def test_xavier_initialization_and_state_dict_keys():
    layer, unbiased_layer = GCNLayer(300, 200), GCNLayer(3, 2, use_bias=False)
    limit, weight = (6 / 500) ** 0.5, layer.weight.data.copy()
    assert (weight.shape, weight.dtype, unbiased_layer.bias) == ((300, 200), np.float32, None)
    assert 0.99 * limit < np.abs(weight).max() <= limit
    assert weight.var() == pytest.approx(2 / 500, rel=0.03)

    model = randomize_weights(GCN(3, 4, 2, 0.5))
    before = model.state_dict()
    model.initialize_weights()
    assert list(before) == ["gcn_1.weight", "gcn_1.bias", "gcn_2.weight", "gcn_2.bias"]
    assert not model.gcn_2.bias.data.any()
    assert (model.gcn_1.weight.data != before["gcn_1.weight"]).all()


def test_named_parameters_deduplicates_shared_and_cyclic_members():
    class Nested(Module):
        def __init__(self):
            self.layers = [GCNLayer(1, 1, use_bias=False)]
            self.members = {"shared": self.layers[0], "gain": Parameter([1.0]), "cycle": self}

    model = Nested().eval()
    assert [name for name, _ in model.named_parameters()] == ["layers.0.weight", "members.gain"]
    assert not model.layers[0].training


def test_precomputed_adjacency_is_not_normalized_or_cached():
    layer, adj, x = randomize_weights(GCNLayer(2, 2)), csr_array([[0, 2.0], [3, 1]]), np.eye(2)
    for _ in range(2):
        expected = adj @ (x @ layer.weight.data + layer.bias.data)
        assert_allclose(layer(x, adj).data, expected, rtol=1e-5)
        adj.data *= 2
        x += 1


def test_adam_flushes_denormals_to_zero():
    w = Parameter(np.ones(4, np.float32))
    optimizer, tiny = Adam([w], lr=0.01, weight_decay=5e-4), np.finfo(np.float32).tiny
    for step in range(3000):
        w.grad = np.full(4, step == 0, np.float32)
        optimizer.step()
        arrays = w.data, optimizer.state[w]["exp_avg"], optimizer.state[w]["exp_avg_sq"]
        assert all(((a == 0) | (np.abs(a) >= tiny)).all() for a in arrays)


def test_manual_gcn_example_matches_autograd_and_adam(capsys):
    example = runpy.run_path(str(MANUAL_GCN_PATH))
    case, y, train = make_random_case(12, 30, directed=True), np.arange(12) % 3, np.arange(7)
    model = randomize_weights(GCN(3, 5, 3, dropout=0))
    weights = [p.data.astype(float) for p in model.parameters()]
    loss, gradients, _ = example["compute_gradients"](
        weights, case.graph.adjacency.csr, case.x, y, train
    )

    actual_loss = cross_entropy(model(case.x, case.graph), y, mask=train)
    actual_loss.backward()
    Adam(model.parameters(), lr=0.01).step()
    assert actual_loss.item() == pytest.approx(loss)
    for parameter, w, g in zip(model.parameters(), weights, gradients, strict=True):
        assert_allclose(parameter.grad, g, atol=1e-6)
        example["adam"](w, g, np.zeros_like(w), np.zeros_like(w), 1)
        assert_allclose(parameter.data, w, atol=1e-6)

    example["main"]()
    assert float(capsys.readouterr().out.split()[-1]) > 0.85
    assert len(MANUAL_GCN_PATH.read_text().splitlines()) < 80


@pytest.mark.parametrize(
    "update_weights",
    [
        lambda model: Adam(model.parameters()).step(),
        lambda model: model.load_state_dict(model.state_dict()),
        lambda model: model.initialize_weights(),
        lambda model: model.layers[0].norm.train()(Tensor(np.eye(4))),  # updates running statistics
    ],
)
def test_weight_update_between_forward_and_backward_raises(update_weights):
    graph, model = make_random_case(6, 9).graph, minigcn.nn.ResGCN(3, 4, 2).eval()
    first, second = (model(graph.x, graph).sum() for _ in range(2))
    first.backward()
    update_weights(model)
    with pytest.raises(RuntimeError, match=r"Call backward\(\) before step"):
        second.backward()


def test_gradcheck_does_not_update_running_statistics():
    norm, x = minigcn.nn.BatchNorm(3), make_random_case(6, 0).x
    assert minigcn.gradcheck(norm, x)
    assert (norm.mean.data.tolist(), norm.variance.data.tolist()) == ([0] * 3, [1] * 3)
    norm(Tensor(x))
    assert_allclose(norm.mean.data, 0.1 * x.mean(axis=0), rtol=1e-5)


def test_sparse_tensor_copies_its_source():
    source = csr_array(np.eye(3, dtype=np.float32))
    adj = Tensor(source)
    for _ in range(5):
        source.data *= 2
        assert_allclose((adj @ np.ones((3, 2))).data, 1)


@pytest.mark.parametrize(
    "transform", [lambda x: x, copy.deepcopy, lambda x: minigcn.dropout(x, 1e-9)]
)
def test_sparse_tensor_data_is_read_only(transform):
    adj = transform(Tensor(csr_array(np.eye(3, dtype=np.float32))))
    for matrix in adj.data, adj.data.T:
        for array in matrix.values, matrix.csr.data, matrix.csr.indices:
            with pytest.raises(ValueError, match="read-only"):
                array[0] = 2
        matrix.csr.data = matrix.csr.data * 2
        assert_allclose(matrix.csr.toarray(), np.eye(3))
        assert_allclose(matrix @ np.ones((3, 2)), 1)
