import multiprocessing
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from graphs import make_random_case, randomize_weights
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from tasks import TASKS
from test_tasks import every_model, graph_flags

from minigcn import Graph, NodeClassifier
from minigcn.kernels import SparseMatrix, limit_threads
from minigcn.kernels.threads import _get_blas_controller, map_parallel, resolve_n_jobs

GRAPH = make_random_case(30_000, 90_000, 8).graph


@pytest.fixture(scope="module")
def model():
    return NodeClassifier(model="gcn", max_epochs=2, random_state=0).fit(
        GRAPH, np.arange(30_000) % 3
    )


def test_concurrent_predictions_are_equal_and_restore_blas_threads(model):
    expected, before = model.predict_proba(GRAPH), threadpoolctl.threadpool_info()
    fresh = pickle.loads(pickle.dumps(GRAPH))  # with nothing cached yet
    requests = [None if i % 8 == 0 else [i] for i in range(48)]
    with ThreadPoolExecutor(8) as pool:
        predictions = pool.map(lambda nodes: model.predict_proba(fresh, nodes), requests)
        for nodes, prediction in zip(requests, predictions, strict=True):
            assert_allclose(prediction, expected[nodes or slice(None)], atol=1e-6)
    assert threadpoolctl.threadpool_info() == before


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_model_predicts_after_fork(model):
    expected = model.predict_proba(GRAPH)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(model.predict_proba(GRAPH), expected)
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_fork_during_cached_property_does_not_deadlock():
    entered, released = threading.Event(), threading.Event()

    class Slow(csr_array):
        def tocsr(self):
            entered.set()
            assert released.wait(60)
            return self

    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: SparseMatrix(Slow(np.eye(2))).csr)
        assert entered.wait(60)
        child = multiprocessing.get_context("fork").Process(
            target=lambda: SparseMatrix(csr_array(np.eye(2))).csr, daemon=True
        )
        child.start()
        child.join(20)
        released.set()
    assert child.exitcode == 0


def test_blas_limit_is_reference_counted_across_threads():
    import faiss  # noqa: F401  # its BLAS has a limit for each thread

    _get_blas_controller.cache_clear()

    def get_blas_threads():
        return [pool["num_threads"] for pool in _get_blas_controller().info()]

    before, entered, released = get_blas_threads(), threading.Event(), threading.Event()

    def hold_blas():
        with limit_threads(None):
            entered.set()
            assert released.wait(60)
            return get_blas_threads()

    with ThreadPoolExecutor(1) as pool:
        with limit_threads(None):
            overlapping = pool.submit(hold_blas)
            assert entered.wait(60)
        released.set()
        assert overlapping.result() == pool.submit(hold_blas).result() == [1] * len(before)
    assert get_blas_threads() == before


def test_n_jobs_caps_the_threads():
    used = set()
    with limit_threads(1):
        map_parallel(
            lambda _: used.add(threading.get_ident()) or np.sort(np.arange(9999)), range(500)
        )
        assert {
            pool["num_threads"]
            for pool in threadpoolctl.threadpool_info()
            if "numpy" in pool["filepath"]
        } <= {1}
    assert used == {threading.get_ident()}
    assert resolve_n_jobs(10**6) == resolve_n_jobs(-1) == resolve_n_jobs(None)


def test_one_node_reads_only_its_neighbourhood(tmp_path):
    class RecordingMemmap(np.memmap):
        def __getitem__(self, rows):
            read_rows.extend(np.arange(len(self))[rows].tolist())
            return np.asarray(self)[rows]

        def take(self, rows, axis):
            return self[rows]

    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(1000, 3)))
    read_rows, x = [], np.load(tmp_path / "x.npy", mmap_mode="r").view(RecordingMemmap)
    path = Graph(x, [np.arange(999), np.arange(1, 1000)])
    model = NodeClassifier(model="gcn", max_epochs=1).fit(Graph(np.asarray(x)), np.arange(1000) % 2)
    read_rows.clear()
    model.predict_proba(path, nodes=[500])
    assert set(read_rows) - {0} == {498, 499, 500, 501, 502}  # the trace reads row 0


@every_model
@settings(max_examples=10)
@given(
    flags=graph_flags,
    seed=st.integers(0, 999),
    nodes=st.lists(st.integers(0, 199), min_size=1, max_size=4),
)
def test_piece_predictions_equal_full_graph(name, flags, seed, nodes):
    task = TASKS["node classes"]
    graph = task.generate_data(200, seed, **flags)
    model = task.fit(graph, model=name, hops=1, max_epochs=1)
    randomize_weights(model.model_)
    piece = pickle.loads(pickle.dumps(model.piece(graph, nodes)))
    assert piece.nodes[piece.targets].tolist() == nodes
    assert_allclose(
        model.predict_proba(piece.graph)[piece.targets],
        model.predict_proba(graph)[nodes],
        atol=1e-5,
    )


def test_importing_and_training_need_no_optional_package():
    program = (
        "import sys, minigcn as m; d = m.datasets.karate_club()\n"
        "m.NodeClassifier(max_epochs=1).fit(d.graph, d.y).predict(d.graph)\n"
        "print(*{'onnx', 'onnxruntime', 'matplotlib', 'pandas', 'torch', 'tqdm'} & "
        "set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b""


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_fork_reseeds_and_kernels_run_after_main_thread_exits():
    program = """
import os, threading, numpy as np, minigcn as m
for _ in range(2):
    if os.fork() == 0:
        print(m.xavier_uniform(1, 1).item(), flush=True)
        os._exit(0)
    os.wait()
def serve():
    threading.main_thread().join()
    print(m.relu(np.ones((9000, 200))).data.sum())
threading.Thread(target=serve).start()
"""
    first, second, total = subprocess.check_output([sys.executable, "-c", program]).split()
    assert first != second
    assert float(total) == 9000 * 200


@every_model
def test_empty_node_selection_gives_no_rows(name):
    graph = make_random_case(20, 40, has_attributes=True).graph
    model = TASKS["node classes"].fit(graph, model=name, hidden_dim=16)
    assert model.predict_proba(graph, nodes=[]).shape == (0, 3)
