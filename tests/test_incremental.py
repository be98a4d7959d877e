"""Outputs from stored activations equal those of the whole graph with its new nodes."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import minigcn
from minigcn import ops
from minigcn.graph.extension import AdjacencyRows, Extension
from minigcn.planning import incremental
from minigcn.serving.outputs import NodeOutputs
from minigcn.training.specs import MODEL_SPECS

STORED_COUNT, NEW_COUNT = 120, 3
VARIANTS = {
    "plain": set(),
    "directed": {"directed", "edge_attr", "edge_type", "sparse"},
    "weighted": {"edge_weight", "edge_attr", "edge_type", "node_type"},
    "both directions": {"directed", "both_directions", "edge_weight", "featureless"},
    "times": {"node_time", "edge_time", "edge_weight"},
}


def generate_graphs(flags):
    """Return the stored graph, its extension and the whole graph. The diameter is large."""
    rng, count = np.random.default_rng(0), STORED_COUNT + NEW_COUNT
    sources = rng.integers(STORED_COUNT - 4, size=220)
    old = np.array([sources, sources + rng.integers(4, size=220)])  # with loops and repeats
    old = np.where(rng.random(220) < 0.5, old, old[::-1]) if "directed" in flags else old
    new = [[5, 5, 60, 90, 120, 121], [120, 120, 120, 121, 121, 121]]  # node 122 is isolated
    edge_index = np.hstack([old, new, [[120], [30]]])
    edge_count, x = edge_index.shape[1], rng.normal(size=(count, 40))
    fields = {
        "edge_weight": rng.integers(4, size=edge_count) * 2.0,
        "edge_attr": rng.normal(size=(edge_count, 2)),
        "edge_type": rng.integers(3, size=edge_count),
        "node_type": np.arange(count) % 2,
        "node_time": np.r_[rng.random(STORED_COUNT), 0.9, 0.3, np.nan],
        "edge_time": rng.random(edge_count) / 2,
        "directed": True,
    }
    x = csr_array(x * (x > 1.7)) if "sparse" in flags else x[:, :3]
    whole = minigcn.Graph(
        None if "featureless" in flags else x,
        edge_index,
        node_ids=[f"n{index}" for index in range(count)],
        **{name: value for name, value in fields.items() if name in flags},
    )

    def take_subgraph(nodes, edges):
        arrays = whole.take_nodes(nodes) | whole.take_edges(edges)
        arrays["edge_index"] = nodes.searchsorted(arrays["edge_index"])
        return whole.replace(**arrays | {"node_ids": [whole.node_ids[node] for node in nodes]})

    nodes = np.union1d(edge_index[:, 220:], np.arange(STORED_COUNT, count))
    extension = Extension(take_subgraph(nodes, slice(220, None)), nodes)
    return take_subgraph(np.arange(STORED_COUNT), slice(220)), extension, whole


def assert_matches_whole_graph(model, stored, extension, whole):
    for name, predict in ("probabilities", model.predict_proba), ("embeddings", model.transform):
        outputs, expected = NodeOutputs(model.fitted_, stored, name), predict(whole)
        for nodes in np.arange(whole.num_nodes)[::-1], np.array([120]), np.array([75, 122, 75]):
            actual = outputs.compute_rows(nodes, extension)
            np.testing.assert_allclose(actual, expected[nodes], atol=2e-5, rtol=1e-4)


@pytest.mark.filterwarnings("ignore::minigcn.DataWarning")
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", MODEL_SPECS)
def test_stored_activations_match_whole_graph(name, variant, monkeypatch):
    monkeypatch.setattr(incremental, "BLOCK_ENTRY_COUNT", 150)
    stored, extension, whole = generate_graphs(flags := VARIANTS[variant])
    options = {"both_directions": "both_directions" in flags, "max_epochs": 3, "random_state": 0}
    model = minigcn.NodeClassifier(model=name, **options).fit(stored, np.arange(STORED_COUNT) % 3)
    assert_matches_whole_graph(model, stored, extension, whole)


class EdgeStateNetwork(minigcn.Module):
    """Later layers read a per-edge tensor of the first, and the features at their senders."""

    def __init__(self, in_features, out_features):
        self.first, self.last = minigcn.Linear(in_features, 4), minigcn.Linear(4, out_features)

    def forward(self, x, adj):
        h = first = self.first(x)
        state = ops.senders(adj, h) * ops.receivers(adj, h)
        for _ in range(4):
            state = ops.tanh(state + ops.senders(adj, h))
            h = ops.aggregate(ops.normalization(adj, "gcn"), state) + ops.propagate(adj, first)
        return self.last(h)


class CentredNetwork(minigcn.Module):
    """Each row depends on all nodes, so it has no trace."""

    def __init__(self, in_features, out_features):
        self.layer = minigcn.GCNLayer(in_features, out_features)

    def forward(self, x, adj):
        h = self.layer(x, adj)
        return h - h.mean(axis=0)


@pytest.mark.parametrize("network", [EdgeStateNetwork, CentredNetwork])
def test_custom_network_matches_whole_graph(network):
    stored, extension, whole = generate_graphs(set())
    model = minigcn.NodeClassifier(model=network, max_epochs=2)
    model.fit(stored, np.arange(STORED_COUNT) % 3)
    assert (model.hops_ is None) == (network is CentredNetwork)
    assert_matches_whole_graph(model, stored, extension, whole)


def test_deep_model_computes_only_half_its_receptive_field(monkeypatch):
    count, sizes = 100, []
    path = minigcn.Graph(np.eye(count, 3), [range(count - 1), range(1, count)])
    model = minigcn.NodeClassifier(model="appnp", hops=10, max_epochs=1)
    outputs = NodeOutputs(model.fit(path, np.arange(count) % 2).fitted_, path, "probabilities")

    def record_rows(graph, nodes):
        sizes.append(len(nodes))
        return AdjacencyRows(graph, nodes)

    monkeypatch.setattr(incremental, "AdjacencyRows", record_rows)
    extension = Extension(minigcn.Graph(np.zeros((2, 3)), [[0], [1]]), np.array([count - 1, count]))
    outputs.compute_rows(np.array([count]), extension)
    assert max(sizes) == 6  # of the 11 nodes in the receptive field
