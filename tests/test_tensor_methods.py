"""PyTorch's surface in plans and exports, its errors, and where NumPy's behaviour is kept."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import minigcn
from minigcn import Parameter, Tensor, nn, ops
from minigcn.nn import functional as F
from minigcn.planning.blocks import plan_blocks

RNG = np.random.default_rng(0)
GRAPH = minigcn.Graph(RNG.normal(size=(30, 3)), RNG.integers(30, size=(2, 50)))


def mix_rows(h, adj):
    heads = h.view(h.size(0), 2, -1)
    attended = ((heads @ heads.transpose(1, 2)).softmax(dim=1) @ heads).flatten(1)
    left, right = h.chunk(2, dim=-1)
    top = h.topk(2).values + h.max(dim=1, keepdim=True).values + h.std(dim=1, keepdim=True)
    h = minigcn.where(h > 0, F.gelu(attended), h.abs().clamp(max=0.5)) + minigcn.ones_like(h)
    is_hub = (ops.degrees(adj) > 3) | (top[:, :1] < 0)
    smooth = adj @ (F.one_hot(h.argmax(1), 4) + F.normalize(h)).masked_fill(is_hub, 0.1)
    pair = minigcn.stack([left, right], dim=1).amin(1) + top % 0.7
    return smooth.log_softmax(1) + minigcn.cat([pair, pair.cumsum(1)], dim=1) * is_hub


def mix_nodes(h, adj):
    return minigcn.stack([h, adj @ h]).max(dim=0).values / h.std(dim=0) + h.softmax(dim=0)


class Network(nn.Module):
    def __init__(self, in_features, out_features, function):
        self.first = nn.Sequential(minigcn.GCNLayer(in_features, 4), nn.ELU(), nn.Dropout(0.1))
        self.last, self.function = nn.Linear(4, out_features), function

    def forward(self, x, adj):
        return self.last(self.function(self.first(x, adj), adj))


def fit_network(function):
    estimator = minigcn.NodeClassifier(model=lambda a, b: Network(a, b, function), max_epochs=2)
    return estimator.fit(GRAPH, np.arange(30) % 2)


@pytest.mark.parametrize("function", [mix_rows, mix_nodes])
def test_network_of_methods_is_planned_and_exported(function, tmp_path):
    model = fit_network(function)
    assert (model.obstacle_ is None) == (function is mix_rows), model.obstacle_
    expected = model.predict_proba(GRAPH)
    assert_allclose(model.predict_proba(GRAPH, nodes=[3, 7]), expected[[3, 7]], atol=1e-5)
    model.explain(GRAPH, 3)
    pytest.importorskip("onnxruntime")
    model.to_onnx(tmp_path / "m.onnx")
    assert_allclose(minigcn.load(tmp_path / "m.onnx").predict_proba(GRAPH), expected, atol=1e-4)


def test_masks_and_indices_cross_layers_of_block_plan():
    layer = nn.Linear(3, 4)

    def forward(x, adj):
        h = layer(x)
        mask, index = h > 0, h.argmax(1, keepdim=True)
        h = mix_rows(adj @ h, adj)
        return h.gather(1, (index + h.argmin(1, keepdim=True)) % 4) + (mask + (h > -1)) * index

    with minigcn.no_grad():
        actual = plan_blocks(forward, GRAPH.x, 0, False)(GRAPH.x, GRAPH)
        assert_allclose(actual, forward(Tensor(GRAPH.x), GRAPH).data, atol=1e-4)


@pytest.mark.parametrize(
    "function",
    [
        lambda h, adj: h * (len(h) < 1000),
        lambda h, adj: h * (h.size(0) < 1000),
        lambda h, adj: h * (h.numel() < 10_000),
        lambda h, adj: -h if (h > 1000).any() else h,
        lambda h, adj: h[:, h.sum(0) < 1e6],
    ],
)
def test_python_use_of_values_or_row_count_prevents_plan(function):
    assert fit_network(function).obstacle_


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x.sum().backward(create_graph=True)", "Second derivatives"),
        ("minigcn.autograd.grad(x.sum(), x, create_graph=True)", "Second derivatives"),
        ("minigcn.autograd.grad(x.sum(), x)[0].sum().backward()", "second derivatives"),
        ("x.max(1)[0]", r"max\(dim=d\).*max\(axis=d\)"),
        ("x.cuda()", "export_onnx"),
        ("x.to('cuda')", "export_onnx"),
        ("x.unsqueeze_(0)", r"x = x\.unsqueeze"),
        ("x.numpy()", r"detach\(\)"),
        ("x.sum(dim=2)", "from -2 to 1"),
        ("x[x]", r"\.long\(\)"),
        ("x.gather(1, [[-1]])", "from 0 to 1"),
        ("(x > 0).long().add_(0.5)", "cannot store float32"),
        ("minigcn.einsum", "permute"),
        ("minigcn.tensor([1], requires_grad=True)", r"\.float\(\)"),
        ("nn.Conv2d", "subclass Module"),
        ("nn.Sequential(F.relu)", r"nn\.ReLU\(\)"),
        ("F.mse_loss(x, x[0])", "squeeze"),
        ("minigcn.optim.SGD(x, 0.1)", r"\[tensor\]"),
        ("minigcn.optim.SGD([x * 2], 0.1)", "Parameter"),
        ("minigcn.optim.SGD([x]).load_state_dict(minigcn.Adam([x]).state_dict())", "momentum"),
    ],
)
def test_error_names_alternative(code, message):
    with pytest.raises(Exception, match=message):
        eval(code, {"x": Parameter(np.ones((2, 2))), "minigcn": minigcn, "nn": nn, "F": F})


def test_numpy_conventions_are_kept():
    x, layer = Parameter([[3.0, 1, 3], [0, 2, 1]]), nn.Linear(2, 2)
    (csr_array(np.eye(2)) @ x.max(1, True) + x.max(axis=1)[0]).sum().backward()
    assert x.grad.tolist() == [[1.5, 0, 1.5], [0, 1, 0]]
    assert isinstance(x.grad, np.ndarray) and type(x.grad * 2) is np.ndarray
    assert Tensor([1, 2]).data.dtype == np.float32
    assert layer.bias in layer.parameters() and x not in layer.parameters()


def test_tensor_with_views_is_copied():
    x = Parameter([[1.0, 2.0]])
    view = x.T
    for clone in copy.deepcopy(x), pickle.loads(pickle.dumps(x)):
        nn.init.zeros_(clone)
    assert view.tolist() == [[1], [2]]


def test_run_with_dropout_resumes_exactly():
    def train_model(checkpoint=None):
        model = minigcn.GCN(3, 4, 2, dropout=0.5)
        optimizer = minigcn.optim.AdamW(model.parameters(), lr=0.1)
        if checkpoint:
            model.load_state_dict(checkpoint[0])
            optimizer.load_state_dict(checkpoint[1])
            minigcn.set_rng_state(checkpoint[2])
        for _ in range(3 if checkpoint else 6):
            optimizer.zero_grad()
            F.cross_entropy(model(GRAPH.x, GRAPH), np.arange(30) % 2).backward()
            optimizer.step()
            yield model.state_dict(), optimizer.state_dict(), minigcn.get_rng_state()

    checkpoints = list(train_model())
    np.testing.assert_equal(list(train_model(checkpoints[2])), checkpoints[3:])


def test_every_listed_name_resolves():
    assert all(getattr(minigcn, name) is not None for name in minigcn._FUNCTION_NAMES.split())
    assert all(hasattr(Tensor([[1.0]]), name) for name in dir(Tensor))
