"""Code paths that only large graphs take: streamed frontiers and row blocks."""

import tracemalloc

import numpy as np
import pytest
from graphs import make_random_case, randomize_weights, run_in_blocks
from numpy.testing import assert_allclose, assert_array_equal
from test_models import every_model

import minigcn
from minigcn import GCN, Graph, Module, NodeClassifier
from minigcn.graph.sampling import ReceptiveField
from minigcn.planning import Trace, plan
from minigcn.randomness import use_seed

COUNT = 12_000
CASE, Y = make_random_case(COUNT, 40_000, 20), np.arange(COUNT) % 3


def predict_unplanned(model, graph):
    logits = model.model_(model.scaling_(minigcn.Tensor(graph.x)), graph)
    return model.target_.compute_outputs(logits)["probabilities"].data


@every_model
def test_repeated_predictions_are_bitwise_equal(name):
    model, graph = NodeClassifier(model=name, max_epochs=1).fit(CASE.graph, Y), CASE.graph
    first = model.predict_proba(graph)
    assert_allclose(first, predict_unplanned(model, graph), atol=1e-5)
    for model.n_jobs in 1, None, 1, None:
        predictions = model.predict_proba(graph)
        assert_array_equal(predictions, first)
        predictions[:] = 0  # the caller owns the array


def test_blocks_propagate_sparse_features():
    graph, layer = make_random_case(COUNT, 40_000, 20, sparse=True).graph, minigcn.Linear(20, 3)
    expected = graph.adjacency.csr @ graph.x @ layer.weight.data
    with minigcn.no_grad():
        actual = run_in_blocks(lambda x, adj: layer(adj @ x), graph.x, graph)
    assert_allclose(actual, expected, atol=1e-4)


def test_blocks_retain_reused_intermediates():
    class ReusesIntermediates(Module):
        def __init__(self):
            self.layers = [minigcn.Linear(20, size) for size in (30, 1)]

        def forward(self, x, adj):
            h, gate = (layer(x) for layer in self.layers)
            propagated = adj @ (h * h + minigcn.relu(h) * gate)
            return adj @ (propagated * gate + propagated) + minigcn.relu(propagated) * h

    model, graph = randomize_weights(ReusesIntermediates()), CASE.graph
    expected = model(graph.x, graph).data
    with minigcn.no_grad():
        assert_allclose(run_in_blocks(model, graph.x, graph), expected, atol=1e-5 * expected.max())


@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize(("count", "repeats"), [(200_000, True), (20_000, False)])
def test_sampled_batch_equals_formula_on_sample(count, repeats, layout, tmp_path):
    rng, targets, fanout = np.random.default_rng(0), np.arange(0, 6000, 10), (5, 5)
    np.save(tmp_path / "x.npy", np.asarray(rng.normal(size=(count, 70)), np.float32, layout))
    graph = Graph(np.load(tmp_path / "x.npy", "r"), rng.integers(count, size=(2, 5 * count)))
    model = randomize_weights(GCN(70, 8, 3)).eval()
    with use_seed(1):
        rows = plan(Trace(model, graph.x), graph.x, graph, targets, fanout)()
    with use_seed(1):
        field = ReceptiveField(graph, targets, 2, fanout)
    assert (len(set(field.nodes.tolist())) < len(field.nodes)) == repeats
    h = graph.x[field.nodes]
    for hop, layer in (1, model.gcn_1), (0, model.gcn_2):
        block = field.get_block("gcn", hop).csr
        receivers, senders = (field.nodes[part] for part in block.tocoo().coords)
        assert (graph.adjacency.csr[receivers, senders] > 0).all()
        z = block @ (h @ layer.weight.data + layer.bias.data)
        h = np.maximum(z, 0)
    assert_allclose(rows.data, z, atol=1e-4)


def test_receptive_field_memory_is_independent_of_graph_size():
    graph = Graph(edge_index=[[0, 1], [1, 2]], num_nodes=1_000_000)
    ReceptiveField(graph, np.array([2]), 2)
    tracemalloc.start()
    field = ReceptiveField(graph, np.array([0]), 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert field.nodes.tolist() == [0, 1, 2]
    assert peak < 50_000
