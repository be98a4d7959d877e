"""Layers that are large enough to run as several blocks, beside the sorting of a new graph."""

import weakref

import numpy as np
import pytest
from graphs import randomize_weights
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import random_array
from test_large_graphs import predict_unplanned

from minigcn import Graph, NodeClassifier
from minigcn.kernels import SparseMatrix
from minigcn.kernels.threads import map_parallel


def generate_graph(node_count):
    rng = np.random.default_rng(0)
    x, edges = (
        rng.normal(5, 2, (node_count, 20)),
        rng.integers(node_count, size=(2, 8 * node_count)),
    )
    return Graph(x, edges, directed=True, edge_attr=rng.normal(size=(8 * node_count, 2)))


@pytest.mark.filterwarnings("ignore::minigcn.DataWarning")
@pytest.mark.parametrize("name", ["gcn", "sage", "gine", "appnp"])
def test_prediction_is_equal_for_new_and_reused_edges_and_any_thread_count(name):
    options = {"alpha": "learned"} if name == "appnp" else {}
    model = NodeClassifier(model=name, max_epochs=1, random_state=0, **options)
    randomize_weights(model.fit(generate_graph(60), np.arange(60) % 3).model_)
    graph = generate_graph(9000)
    expected = model.transform(graph)
    for _ in range(4):  # the blocks are converted to column order
        assert_array_equal(model.transform(graph), expected)
    assert_array_equal(model.set_params(n_jobs=1).transform(generate_graph(9000)), expected)
    scaled = model.fitted_.preprocessor.transform_graph(graph)
    assert_allclose(model.predict_proba(graph), predict_unplanned(model, scaled), atol=1e-3)


def test_column_order_of_long_columns_with_explicit_zeros_equals_scipy():
    rng = np.random.default_rng(0)
    a, h = random_array((800, 800), density=0.2, format="csr", rng=rng), rng.random((800, 64))
    a.data[::7] = 0
    matrix = SparseMatrix(a)
    for _ in range(5):
        assert_array_equal(matrix @ h, a @ h)
    assert {block.format for block in matrix.get_blocks(h)} == {"csc"}


def test_idle_worker_does_not_retain_its_last_job():
    def run_job():
        array = np.random.default_rng(0).random(100_000)
        map_parallel(lambda _: np.sort(array)[0], range(20))
        return weakref.ref(array)

    assert any(run_job()() is None for _ in range(20))  # a cancelled job is dropped a moment later
