"""Numerical agreement with PyTorch and PyTorch Geometric."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from graphs import make_random_case
from numpy.testing import assert_allclose

import minigcn
from benchmarks import cuda_prepare


@pytest.fixture(scope="module")
def torch():
    pytest.importorskip("torch_geometric", reason='needs the peers: pip install ".[bench]"')
    return pytest.importorskip("torch")


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_gcn_from_pyg_matches_pyg_outputs_and_gradients(torch, directed, weighted):
    from torch_geometric.data import Data
    from torch_geometric.nn import GCNConv

    case = make_random_case(40, 120, directed=directed, weighted=weighted)
    coo = case.graph.get_adjacency(
        "none"
    ).csr.tocoo()  # PyG's format: deduplicated, both directions
    edges = torch.tensor(np.array([coo.col, coo.row])).long()
    edge_weight = torch.tensor(coo.data) if weighted else None
    data = Data(torch.tensor(case.x), edges, edge_weight=edge_weight)
    torch.manual_seed(0)
    pyg_model = torch.nn.ModuleDict({"conv1": GCNConv(3, 8), "conv2": GCNConv(8, 4)})
    for parameter in pyg_model.parameters():
        torch.nn.init.normal_(parameter)
    y = np.arange(40) % 4
    logits = pyg_model.conv2(pyg_model.conv1(data.x, edges, edge_weight).relu(), edges, edge_weight)
    torch.nn.functional.cross_entropy(logits[:25], torch.tensor(y[:25])).backward()

    for graph in case.graph, minigcn.from_pyg(data, directed):
        model = minigcn.GCN.from_pyg(pyg_model.state_dict())
        actual = model(graph.x, graph)
        assert_allclose(actual.data, logits.detach(), rtol=1e-5, atol=1e-5)
        minigcn.cross_entropy(actual, y, mask=np.arange(25)).backward()
        for layer, conv in zip(model.layers, pyg_model.values(), strict=True):
            assert_allclose(layer.weight.grad, conv.lin.weight.grad.T, atol=1e-5)
            assert_allclose(layer.bias.grad, conv.bias.grad, atol=1e-5)


@pytest.mark.parametrize("decoupled", [False, True])
def test_adam_matches_torch(torch, decoupled):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in [(5, 3), (3,), ()]]
    params = [minigcn.Parameter(a) for a in arrays]
    torch_params = [torch.nn.Parameter(torch.tensor(a)) for a in arrays]
    optimizers = [
        adam(
            [
                {"params": p[:1], "weight_decay": 0.1},
                {"params": p[1:], "lr": 0.1, "betas": (0.5, 0.9)},
            ],
            lr=0.01,
            decoupled_weight_decay=decoupled,
        )
        for adam, p in ((minigcn.Adam, params), (torch.optim.Adam, torch_params))
    ]
    for step in range(100):
        for actual, expected in zip(params, torch_params, strict=True):
            has_grad = step % 7 != actual.data.ndim
            actual.grad = rng.normal(size=actual.shape).astype(np.float32) if has_grad else None
            expected.grad = None if actual.grad is None else torch.tensor(actual.grad)
        for optimizer in optimizers:
            optimizer.step()
        for actual, expected in zip(params, torch_params, strict=True):
            assert_allclose(actual.data, expected.detach(), atol=1e-5)


def test_cuda_benchmark_validates_exports_on_cpu(torch, tmp_path):
    pytest.importorskip("onnxruntime")
    cuda_prepare.main(tmp_path, "tiny")
    script = Path(cuda_prepare.__file__).with_name("cuda_measure.py")
    command = [sys.executable, script, tmp_path, "--device", "cpu"]
    rows = subprocess.check_output(command, text=True).splitlines()[4:]
    assert [row.split(" | ")[2] for row in rows] == ["pyg", "fixed-dense", "any-dense"]
