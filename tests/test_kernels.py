import subprocess
import sys
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
from graphs import make_random_case
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import minigcn
from minigcn.kernels import SparseMatrix, gather, limit_threads, map_rows, memory, multiply_matrices
from minigcn.kernels.dense import dot_row_pairs, sum_columns
from minigcn.kernels.threads import map_parallel

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(30_001, 48)), RNG.normal(size=(48, 33))
ADJ = make_random_case(30_001, 90_000, directed=True).graph.adjacency
ROWS = RNG.integers(len(X), size=(2, 9000))
BLOCKED_CASES = {
    "sparse": (lambda: multiply_matrices(ADJ, X), lambda: ADJ.csr @ X),
    "sparse, transposed": (lambda: multiply_matrices(ADJ.T, X), lambda: ADJ.csr.T @ X),
    "tall": (lambda: multiply_matrices(X, W), lambda: X @ W),
    "wide": (lambda: multiply_matrices(X.T, X), lambda: X.T @ X),
    "ufunc": (lambda: map_rows(np.add, X, X[0]), lambda: X + X[0]),
    "function": (
        lambda: map_rows(lambda a, b: a * (b > 0), X, X[:, :1]),
        lambda: X * (X[:, :1] > 0),
    ),
    "column sums": (lambda: sum_columns(X) + sum_columns(X, X), lambda: (X + X * X).sum(0)),
    "row products": (
        lambda: dot_row_pairs(X, ROWS[0], X, ROWS[1]),
        lambda: (X[ROWS[0]] * X[ROWS[1]]).sum(1),
    ),
}


@pytest.mark.parametrize("name", BLOCKED_CASES)
def test_blocked_kernel_matches_numpy_for_any_thread_count(name):
    kernel, reference = BLOCKED_CASES[name]
    with limit_threads(1):
        single_threaded = kernel()
    assert_array_equal(kernel(), single_threaded)
    assert_allclose(single_threaded, reference(), atol=1e-8)


def test_exception_in_worker_propagates_to_caller():
    with pytest.raises(ZeroDivisionError):
        map_parallel(lambda block: 1 / (block - 37), range(64))


def test_parallel_map_runs_each_block_once_and_preserves_order():
    calls = []
    results = map_parallel(lambda block: calls.append(block) or -block, range(5000))
    assert results == [-block for block in range(5000)]
    assert sorted(calls) == list(range(5000))


def test_buffer_pool_reuses_unreferenced_buffers_and_frees_them_when_idle():
    shape = 2, memory.MIN_POOLED_BYTES
    view = memory.allocate(shape, np.uint8)[1:].T
    buffer = weakref.ref(view.base.base.obj)
    assert not np.shares_memory(view, memory.allocate(shape, np.uint8))
    del view
    assert np.shares_memory(memory.allocate(shape, np.uint8), buffer())
    for thread in threading.enumerate():
        if thread.name == "minigcn-buffers":
            thread.join(60)
    assert buffer() is None


def test_optimizer_and_fitted_model_do_not_retain_activations():
    graph = make_random_case(20_000, 100, 40).graph
    # The first fit imports modules, whose memory must not count.
    minigcn.NodeClassifier(model="gcn", max_epochs=1).fit(
        make_random_case(9, 9).graph, np.arange(9) % 2
    )
    tracemalloc.start()
    optimizer = minigcn.Adam([minigcn.Parameter([1.0])])
    for _ in range(3):
        with limit_threads(1):  # a sleeping worker thread would still reference its task
            minigcn.relu(graph.x)
        optimizer.step()
    model = minigcn.NodeClassifier(model="gcn", max_epochs=3, n_jobs=1)
    model.fit(graph, np.arange(20_000) % 2).predict(graph)
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert retained_bytes < graph.x.nbytes / 2


def test_import_does_not_raise_mmap_threshold():
    script = (
        "import numpy, scipy.sparse, tracemalloc; tracemalloc.start(); import minigcn\n"
        "now, peak = tracemalloc.get_traced_memory(); print(peak - now)"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 1 << 22


@pytest.mark.parametrize(
    ("rows", "columns", "entries", "width"),
    [(300, 200, 2000, 5), (9000, 9000, 300_000, 12), (70_000, 900_000, 300_000, 20)],
    ids=["single block", "column order", "gathered"],
)
def test_sparse_product_is_bitwise_equal_to_scipy_in_every_format(rows, columns, entries, width):
    coords = RNG.integers(rows, size=entries), RNG.integers(columns, size=entries)
    csr = csr_array((RNG.random(entries, np.float32), coords), (rows, columns))
    for matrix, reference in (SparseMatrix(csr), csr), (SparseMatrix(csr).T, csr.T.tocsr()):
        operand = RNG.random((reference.shape[1], width), np.float32)
        for _ in range(4):
            assert_array_equal(matrix @ operand, reference @ operand)


@pytest.mark.parametrize("x", [X, np.asfortranarray(X), X[:, ::2]])
def test_gather_matches_indexing_without_copying_input(x):
    tracemalloc.start()
    for rows in np.array([5, -1, 5]), np.arange(len(x)) == 7, slice(3), [2, 1]:
        assert_array_equal(gather(x, rows), x[rows])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4


@pytest.mark.parametrize("sizes", [(5001, 8, 32), (9000, 64, 6), (70_001, 32, 32), (3000, 5, 1)])
def test_tiled_product_matches_numpy(sizes):
    rng, (rows, inner, columns) = np.random.default_rng(0), sizes
    a, b = rng.normal(size=(rows, inner)), rng.normal(size=(inner, columns))
    for left in a, np.asfortranarray(a):
        assert np.allclose(multiply_matrices(left, b), a @ b)
        assert np.allclose(multiply_matrices(left.T, a @ b), a.T @ (a @ b))
