"""`map_parallel` with busy workers, errors and nested calls."""

import threading
import weakref
from contextvars import Context

import numpy as np
import pytest

from minigcn.kernels import threads
from minigcn.kernels.threads import map_parallel, share_threads

TIMEOUT_SECONDS = 60


@pytest.fixture(autouse=True)
def use_new_pool(monkeypatch):
    monkeypatch.setattr(threads, "_workers", threads._WorkerPool())
    monkeypatch.setattr(threads, "resolve_n_jobs", lambda _: 2)


def test_results_are_freed_while_all_workers_are_busy():
    barrier = threading.Barrier(3, timeout=TIMEOUT_SECONDS)
    arguments = map_parallel, lambda _: (barrier.wait(), barrier.wait()), range(2)
    (other_caller := threading.Thread(target=Context().run, args=arguments)).start()
    barrier.wait()
    result = weakref.ref(map_parallel(np.zeros, [1, 2])[0])
    is_freed = result() is None
    barrier.wait()
    other_caller.join()
    assert is_freed


@pytest.mark.parametrize("error_class", [ValueError, KeyboardInterrupt])
def test_worker_error_reaches_the_caller_and_the_worker_survives(error_class):
    barrier, caller = threading.Barrier(2, timeout=TIMEOUT_SECONDS), threading.current_thread()

    def raise_in_worker(_):
        barrier.wait()
        if threading.current_thread() is not caller:
            raise error_class

    with pytest.raises(error_class):
        map_parallel(raise_in_worker, range(2))
    assert sorted(map_parallel(lambda _: barrier.wait(), range(2))) == [0, 1]


def test_nested_call_runs_in_parallel_after_share_threads():
    def run_nested(_):
        share_threads(1)
        barrier = threading.Barrier(2, timeout=TIMEOUT_SECONDS)
        return sorted(map_parallel(lambda _: barrier.wait(), range(2)))

    assert map_parallel(run_nested, range(2)) == [[0, 1], [0, 1]]
