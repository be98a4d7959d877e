"""The blocked code paths that bound the memory of a graph with many edges."""

import numpy as np
import pytest
from graphs import randomize_weights
from numpy.testing import assert_allclose
from scipy.sparse import random_array

from minigcn import Graph, NodeClassifier, nn
from minigcn.graph import entry_tables
from minigcn.kernels import SparseMatrix
from minigcn.kernels.entries import multiply_by_head
from minigcn.planning import Trace, blocks

NODE_COUNT, EDGE_COUNT = 300, 900


def generate_graph(type_count, directed):
    rng = np.random.default_rng(0)
    edges = (NODE_COUNT * rng.random((2, EDGE_COUNT)) ** 2).astype(int)  # with hubs and duplicates
    return Graph(
        rng.normal(size=(NODE_COUNT, 5)),
        edges,
        rng.integers(3, size=EDGE_COUNT) if directed else None,
        directed=directed,
        edge_attr=rng.normal(size=(NODE_COUNT, 2))[edges].sum(axis=0),
        edge_type=rng.integers(type_count, size=EDGE_COUNT),
    )


@pytest.mark.parametrize(("type_count", "directed"), [(2, False), (40, True)])
@pytest.mark.parametrize("name", ["gat", "rgcn", "gine"])
def test_edge_blocks_equal_unblocked_prediction(name, type_count, directed, monkeypatch):
    graph = generate_graph(type_count, directed)
    model = NodeClassifier(model=name, max_epochs=1).fit(graph, np.arange(NODE_COUNT) % 3)
    randomize_weights(model.model_)
    expected = model.transform(graph)
    monkeypatch.setattr(blocks, "MAX_UNBLOCKED_EDGES", 0)
    monkeypatch.setattr(blocks, "EDGE_CHUNK_ELEMENTS", 1600)
    monkeypatch.setattr(entry_tables, "BLOCK_ENTRIES", 200)
    actual = model.transform(generate_graph(type_count, directed))
    assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("entry_count", [15, 25, 80])  # for each of the three kernels
def test_multiply_by_head_equals_dense_product(entry_count):
    rng = np.random.default_rng(0)
    pattern = random_array((5, 20), density=entry_count / 100, format="csr", rng=rng)
    a, values = SparseMatrix(pattern), rng.random((entry_count, 3))
    dense = np.stack([a.with_values(column.copy()).toarray() for column in values.T])
    for transposed, formula, size in (False, "kij,jkw->ikw", 20), (True, "kij,ikw->jkw", 5):
        h = rng.random((size, 3, 2))
        actual = multiply_by_head(a, values, h.reshape(size, 6), transposed)
        assert_allclose(actual, np.einsum(formula, dense, h).reshape(-1, 6))


@pytest.mark.parametrize("network_class", [nn.GAT, nn.GINE])
def test_edge_activations_stay_in_one_layer(network_class):
    network = network_class(5, 8, 3, num_layers=2, edge_features=2).eval()
    trace = Trace(network, np.ones((1, 5), np.float32), edge_features=2)
    depths = trace.get_depths()
    for tensor in depths:
        for source in trace.edge_tensors.intersection(tensor.step.inputs if tensor.step else ()):
            assert depths[source] == depths[tensor]
