"""The two training baselines: PyG as documented, and hand-tuned PyTorch."""

import warnings
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from scipy.sparse import csr_array, issparse
from torch.nn import functional as F
from torch_geometric.nn import GCNConv

warnings.filterwarnings("ignore", "Sparse")


def get_layer_sizes(workload):
    return list(
        pairwise(
            [workload.x.shape[1], *[workload.hidden_dim] * (workload.layers - 1), workload.classes]
        )
    )


def to_torch_csr(matrix):
    matrix = csr_array(matrix)
    parts = matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32), matrix.data.copy()
    return torch.sparse_csr_tensor(*map(torch.from_numpy, parts), matrix.shape)


def build_binary_adjacency(workload):
    edges, count = workload.get_symmetric_edges(), workload.x.shape[0]
    return csr_array((np.ones(edges.shape[1], np.float32), tuple(edges)), (count, count))


def to_pyg_edges(workload, edge_format):
    if edge_format == "edge_index":
        return torch.from_numpy(np.ascontiguousarray(workload.get_symmetric_edges()))
    a = build_binary_adjacency(workload)
    parts = a.indptr.astype(np.int64), a.indices.astype(np.int64), a.data
    return torch.sparse_csr_tensor(*map(torch.from_numpy, parts), a.shape)


class LayerStack(torch.nn.Module):
    """Layers with ReLU and dropout between them."""

    def __init__(self, layers, input_dropout=0.0):
        super().__init__()
        self.layers, self.input_dropout = torch.nn.ModuleList(layers), input_dropout

    def forward(self, x, edges):
        if self.input_dropout:
            x = F.dropout(x, self.input_dropout, self.training)
        for layer in self.layers[:-1]:
            x = F.dropout(layer(x, edges).relu(), 0.5, self.training)
        return self.layers[-1](x, edges)


def build_pyg_gcn(workload, cached=True):
    return LayerStack([GCNConv(a, b, cached=cached) for a, b in get_layer_sizes(workload)])


class SparseProduct(torch.autograd.Function):
    """The product of a constant CSR matrix and a dense one, with a precomputed transpose."""

    @staticmethod
    def forward(ctx, pair, dense):
        ctx.transpose = pair[1]
        return pair[0] @ dense

    @staticmethod
    def backward(ctx, dy):
        return None, ctx.transpose @ dy.contiguous()


class TunedLayer(torch.nn.Module):
    def __init__(self, in_dim, out_dim):
        super().__init__()
        self.weight = torch.nn.Parameter(
            torch.nn.init.xavier_uniform_(torch.empty(in_dim, out_dim))
        )
        self.bias = torch.nn.Parameter(torch.zeros(out_dim))

    def forward(self, x, adj):
        if isinstance(x, tuple):
            return SparseProduct.apply(adj, SparseProduct.apply(x, self.weight) + self.bias)
        return SparseProduct.apply(adj, torch.addmm(self.bias, x, self.weight))


def build_epoch(model, inputs, workload, loss=F.cross_entropy, y=None, **adam_options):
    """Return a function that runs one training step and one validation pass."""
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4, **adam_options)
    y = torch.from_numpy(workload.y if y is None else y)
    train, val = (torch.from_numpy(np.flatnonzero(mask)) for mask in (workload.train, workload.val))
    y_train, y_val = y[train], y[val]

    def epoch():
        model.train()
        optimizer.zero_grad()
        loss(model(*inputs)[train], y_train).backward()
        optimizer.step()
        model.eval()
        with torch.no_grad():
            return loss(model(*inputs)[val], y_val).item()

    return epoch


def build_pyg_epoch(workload, edge_format):
    return build_epoch(
        build_pyg_gcn(workload),
        (torch.from_numpy(workload.dense_x), to_pyg_edges(workload, edge_format)),
        workload,
    )


def build_default_pyg_epoch(workload, edge_format, settings):
    """The network of a default `gcn` fit, given the `settings` that it resolves."""
    sizes = get_layer_sizes(replace(workload, hidden_dim=settings["hidden_dim"], layers=2))
    model = LayerStack([GCNConv(a, b, cached=True) for a, b in sizes], settings["input_dropout"])
    inputs = torch.from_numpy(workload.dense_x), to_pyg_edges(workload, edge_format)
    return build_epoch(model, inputs, workload)


def build_tuned_epoch(workload):
    from minigcn import normalize_adjacency

    def with_transpose(matrix):
        return to_torch_csr(matrix), to_torch_csr(matrix.T)

    x = with_transpose(workload.x) if issparse(workload.x) else torch.from_numpy(workload.x)
    adj = with_transpose(normalize_adjacency(build_binary_adjacency(workload)))
    model = LayerStack([TunedLayer(a, b) for a, b in get_layer_sizes(workload)])
    return build_epoch(model, (x, adj), workload, fused=True)
