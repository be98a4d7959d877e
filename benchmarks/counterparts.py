"""A PyG implementation of each model and task."""

import numpy as np
import torch
from torch.nn import functional as F
from torch_geometric import nn as pyg
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.utils import degree, negative_sampling, to_torch_csr_tensor, to_undirected

from benchmarks import peers
from benchmarks.workloads import EDGE_FEATURES, EDGE_TYPES, generate_graph_batch

HIDDEN_DIM = 64


class FunctionModule(torch.nn.Module):
    """A module whose forward pass is `function(x, edges, dropout, *modules)`."""

    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.submodules = function, torch.nn.ModuleList(modules)

    def forward(self, x, edges):
        return self.function(
            x, edges, lambda h, p=0.5: F.dropout(h, p, self.training), *self.submodules
        )


def forward_gcnii(x, edges, dropout, first, last, *convolutions):
    h = initial = first(x).relu()
    for convolution in convolutions:
        h = convolution(dropout(h), initial, edges).relu()
    return last(dropout(h))


def forward_resgcn(x, edges, dropout, last, *layers):
    for convolution, skip, norm in layers:
        x = dropout(norm(convolution(x, edges) + skip(x)).relu(), 0.2)
    return last(x)


class ResidualNetwork(torch.nn.Module):
    """minigcn's residual network for continuous features, with SAGE or GINE layers."""

    def __init__(self, name, in_dim, out_dim):
        super().__init__()
        linear, self.is_gine = torch.nn.Linear, name == "gine"
        depth = range(2 if self.is_gine else 4)
        self.first, self.structure, self.last = (
            linear(in_dim, 32),
            linear(4, 32),
            linear(32, out_dim),
        )
        self.norms = torch.nn.ModuleList(torch.nn.BatchNorm1d(32) for _ in [*depth, 0])
        self.outer = torch.nn.ModuleList(linear(32, 32, bias=False) for _ in depth)
        self.roots = torch.nn.ModuleList(linear(32, 32) for _ in depth if self.is_gine)
        self.inner = torch.nn.ModuleList(
            pyg.GINEConv(linear(32, 32, bias=False), edge_dim=EDGE_FEATURES)
            if self.is_gine
            else pyg.SAGEConv(32, 32)
            for _ in depth
        )
        self.mean, self._cached_structure = pyg.SimpleConv("mean"), None

    def forward(self, x, edges):
        edges, *features = edges if self.is_gine else [edges]
        if self._cached_structure is None:
            counts = (
                edges.crow_indices().diff() if edges.is_sparse_csr else degree(edges[1], x.size(0))
            )
            d = counts.float()[:, None] + 1
            means = self.mean(torch.cat([d, d.log(), 1 / d], 1), edges)
            self._cached_structure = torch.cat([d, means + 0.01], 1).log()
        h = self.first(x) + self.structure(self._cached_structure)
        for k, (norm, inner, outer) in enumerate(
            zip(self.norms, self.inner, self.outer, strict=False)
        ):
            u = norm(h)
            u = inner(u, edges, *features) + self.roots[k](u) if self.is_gine else inner(u, edges)
            h = h + outer(F.dropout(u.relu(), 0.3, self.training))
        return self.last(self.norms[-1](h))


def forward_rgcn(x, edges, dropout, first, last, *layers):
    h = first(x)
    for layer in layers:
        h = F.elu(layer(dropout(h), *edges))
    return last(dropout(h))


def build_network(name, in_dim, out_dim):
    linear, sizes = torch.nn.Linear, [(in_dim, HIDDEN_DIM), (HIDDEN_DIM, out_dim)]
    if name in ("ressage", "gine"):
        return ResidualNetwork(name, in_dim, out_dim)
    if name == "rgcn":
        layers = [pyg.RGCNConv(32, 32, EDGE_TYPES) for _ in range(3)]
        return FunctionModule(forward_rgcn, linear(in_dim, 32), linear(32, out_dim), *layers)
    if name == "gat":
        layers = (
            pyg.GATConv(in_dim, 8, 8, dropout=0.6),
            pyg.GATConv(HIDDEN_DIM, out_dim, dropout=0.6),
        )
        return FunctionModule(
            lambda x, e, dropout, a, b: b(dropout(F.elu(a(x, e)), 0.6), e), *layers
        )
    if name in ("mlp", "appnp"):
        propagation = pyg.APPNP(10, 0.1, cached=True) if name == "appnp" else lambda h, _: h
        return FunctionModule(
            lambda x, e, dropout, a, b: propagation(b(dropout(a(x).relu())), e),
            *(linear(*s) for s in sizes),
        )
    if name == "sgc":
        return peers.LayerStack([pyg.SGConv(in_dim, out_dim, K=2, cached=True)])
    if name == "gcnii":
        convolutions = [
            pyg.GCN2Conv(HIDDEN_DIM, 0.1, 0.5, depth + 1, cached=True) for depth in range(16)
        ]
        return FunctionModule(forward_gcnii, *(linear(*s) for s in sizes), *convolutions)
    if name == "resgcn":
        layers = [
            torch.nn.ModuleList(
                [
                    pyg.GCNConv(a, HIDDEN_DIM, cached=True),
                    linear(a, HIDDEN_DIM),
                    torch.nn.BatchNorm1d(HIDDEN_DIM),
                ]
            )
            for a in (in_dim, HIDDEN_DIM, HIDDEN_DIM, HIDDEN_DIM)
        ]
        return FunctionModule(forward_resgcn, linear(HIDDEN_DIM, out_dim), *layers)
    layer, options = {
        "gcn": (pyg.GCNConv, {"cached": True}),
        "sage": (pyg.SAGEConv, {}),
        "cheb": (pyg.ChebConv, {"K": 3}),
    }[name]
    return peers.LayerStack([layer(*s, **options) for s in sizes])


class Predictor(torch.nn.Module):
    """Runs `predict` as its forward pass, with `model` in eval mode and no gradients."""

    def __init__(self, model, predict):
        super().__init__()
        self.model, self.predict = model, predict

    def forward(self, *inputs):
        if self.model.training:
            self.model.eval()
        with torch.no_grad():
            return self.predict(*inputs)

    def clear_caches(self, prefix="_cached"):
        for module in self.modules():
            vars(module).update({name: None for name in vars(module) if name.startswith(prefix)})


def build_train_step(model):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    def step(loss):
        model.train()
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def build_counterpart(row, width, classes):
    """Return the predictor, and a function that maps (workload, edge_format) to an epoch."""
    if row in ("links", "embeddings", "graphs"):
        return {
            "links": build_link_task,
            "embeddings": build_embedding_task,
            "graphs": build_graph_task,
        }[row](width)
    if row == "regression":
        return build_node_task("gcn", width, 1, F.mse_loss, lambda z: z)
    if row == "multi-label":
        return build_node_task(
            "gcn", width, classes, F.binary_cross_entropy_with_logits, torch.sigmoid
        )
    return build_node_task(row, width, classes, F.cross_entropy, lambda z: z.softmax(1))


def convert_inputs(workload, edge_format):
    return torch.from_numpy(workload.dense_x), convert_edges(workload, edge_format)


def convert_edges(workload, edge_format):
    """Convert the workload's edge list and its attributes, as minigcn does when timed."""
    edges, node_count = torch.from_numpy(workload.edges), workload.x.shape[0]
    if workload.edge_attributes:
        (attributes,) = map(torch.from_numpy, workload.edge_attributes.values())
        return to_undirected(
            edges, attributes, node_count, "max" if attributes.ndim == 1 else "mean"
        )
    edges = to_undirected(edges, num_nodes=node_count)
    return (
        to_torch_csr_tensor(edges, size=node_count, is_coalesced=True)
        if edge_format == "csr"
        else edges
    )


def get_index_inputs(row, workload):
    """Return a prediction's inputs other than the features and the edges."""
    arrays = {"links": {"pairs": workload.pairs}, "graphs": {"batch": workload.batch}}.get(row, {})
    return {name: torch.from_numpy(array.copy()) for name, array in arrays.items()}


def build_node_task(name, width, out_dim, loss, readout):
    model = build_network(name, width, out_dim)

    def build_epoch(workload, edge_format):
        y = (
            None
            if loss is F.cross_entropy
            else np.eye(workload.classes, out_dim, dtype="f")[workload.y]
        )
        return peers.build_epoch(model, convert_inputs(workload, edge_format), workload, loss, y)

    return Predictor(model, lambda x, edges: readout(model(x, edges))), build_epoch


def build_link_task(width):
    model = build_network("sgc", width, 128)

    def compute_logits(x, edges, pairs):
        z = F.normalize(model(x, edges))
        return 4 * (z[pairs[0]] * z[pairs[1]]).sum(1)

    def build_epoch(workload, edge_format):
        (x, edges), pairs = convert_inputs(workload, edge_format), torch.from_numpy(workload.edges)
        step, positives = build_train_step(model), peers.to_pyg_edges(workload, "edge_index")
        val_pairs = torch.from_numpy(workload.pairs)

        def loss():
            negatives = negative_sampling(positives, len(x), pairs.shape[1])
            scores = compute_logits(x, edges, torch.cat([pairs, negatives], 1))
            return F.binary_cross_entropy_with_logits(
                scores, (torch.arange(len(scores)) < pairs.shape[1]).float()
            )

        return lambda: (step(loss), predict(x, edges, val_pairs))

    predict = Predictor(model, lambda *inputs: compute_logits(*inputs).sigmoid())
    return predict, build_epoch


def build_embedding_task(width):
    encoder = FunctionModule(
        lambda x, e, _, layer: F.leaky_relu(layer(x, e), 0.25), pyg.GCNConv(width, 512, cached=True)
    )
    model = pyg.DeepGraphInfomax(
        512, encoder, lambda z, *_: z.mean(0).sigmoid(), lambda x, e: (x[torch.randperm(len(x))], e)
    )
    propagation = pyg.APPNP(3, 0, cached=True)

    def embed(x, edges):
        h = encoder(x, edges)
        return F.normalize(h + propagation(h, edges))

    def build_epoch(workload, edge_format):
        step, inputs = build_train_step(model), convert_inputs(workload, edge_format)
        return lambda: step(lambda: model.loss(*model(*inputs)))

    return Predictor(torch.nn.ModuleList([model, propagation]), embed), build_epoch


def build_data_list():
    members, union = generate_graph_batch()
    return [
        Data(torch.tensor(g.x), torch.tensor(np.hstack([g.edges, g.edges[::-1]])), y=int(label))
        for g, label in zip(members, union.y, strict=True)
    ]


def collate(items):
    batch = Batch.from_data_list(items)
    return batch.x, batch.edge_index, batch.batch


def build_graph_task(width):
    encoder = pyg.GCN(width, HIDDEN_DIM, 3)
    head = torch.nn.Sequential(
        torch.nn.BatchNorm1d(HIDDEN_DIM), torch.nn.Dropout(0.5), torch.nn.Linear(HIDDEN_DIM, 2)
    )
    model = torch.nn.ModuleList([encoder, head])

    def compute_logits(x, edges, batch):
        return head(pyg.global_add_pool(encoder(x, edges).relu(), batch))

    def loss(batch):
        return F.cross_entropy(compute_logits(batch.x, batch.edge_index, batch.batch), batch.y)

    def build_epoch(workload, edge_format):
        items, step, validate = build_data_list(), build_train_step(model), Predictor(model, loss)
        train, val = (
            [items[i] for i in np.flatnonzero(part)] for part in (workload.train, workload.val)
        )
        loader, val_batch = (
            DataLoader(train, 64, shuffle=True, drop_last=True),
            Batch.from_data_list(val),
        )

        def epoch():
            for batch in loader:
                step(lambda batch=batch: loss(batch))
            validate(val_batch)

        return epoch

    return Predictor(model, lambda *inputs: compute_logits(*inputs).softmax(1)), build_epoch
