"""A thread pool for row blocks. NumPy and SciPy release the GIL while they compute."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache, partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from minigcn.kernels.memory import raise_mmap_threshold

_n_jobs: ContextVar[int | None] = ContextVar("n_jobs", default=None)
in_parallel_region: ContextVar[bool] = ContextVar("in_parallel_region", default=False)
_nested_thread_count: ContextVar[int] = ContextVar("nested_thread_count", default=1)


def resolve_n_jobs(n_jobs: int | None) -> int:
    """Return the thread count for `n_jobs`: None or -1 means all cores, -2 all but one."""
    cores = os.process_cpu_count() or 1
    cores = min(cores, _read_cgroup_cpu_limit() or cores)
    if n_jobs is None:
        return cores
    return min(n_jobs, cores) if n_jobs > 0 else max(1, cores + 1 + n_jobs)


def get_thread_count(block_count: int) -> int:
    """Return the number of threads that `map_parallel` would use for `block_count` blocks."""
    return min(resolve_n_jobs(_n_jobs.get()), block_count)


def share_threads(block_count: int) -> None:
    """Let this block of `map_parallel` use its share of the threads, if `block_count` remain.

    A trial that outlasts the others then uses their cores. Its blocks stay the same, so its result
    does not depend on when that happens.
    """
    _nested_thread_count.set(resolve_n_jobs(_n_jobs.get()) // block_count)


@contextmanager
def limit_threads(n_jobs: int | None) -> Iterator[None]:
    """Limit the kernels to `n_jobs` threads, and BLAS to one."""
    with _n_jobs.set(n_jobs), _blas_limit:
        yield


def map_parallel[Block, Result](
    function: Callable[[Block], Result], blocks: Sequence[Block]
) -> list[Result]:
    """`list(map(function, blocks))`, in parallel. The calling thread is one of the workers."""
    is_nested = in_parallel_region.get()  # the outer loop uses all cores, until `share_threads`
    if len(blocks) == 1 or (is_nested and _nested_thread_count.get() <= 1):
        return list(map(function, blocks))
    raise_mmap_threshold()
    remaining = deque(enumerate(blocks))  # popleft is thread-safe, unlike an iterator
    results: list[Any] = [None] * len(blocks)
    errors: list[BaseException] = []

    def drain_queue() -> None:
        in_parallel_region.set(True)
        _nested_thread_count.set(1)
        while True:
            try:
                index, block = remaining.popleft()
            except IndexError:
                return
            try:
                results[index] = function(block)
            except BaseException as error:
                errors.append(error)
                remaining.clear()

    worker_count = pool_size = get_thread_count(len(blocks)) - 1
    if is_nested:  # the outer loop's blocks may occupy threads of the pool
        worker_count = min(worker_count, _nested_thread_count.get() - 1)
        pool_size = resolve_n_jobs(_n_jobs.get())
    with _blas_limit:
        jobs = _workers.submit(drain_queue, worker_count, pool_size)
        try:
            copy_context().run(drain_queue)
        finally:
            remaining.clear()  # after a KeyboardInterrupt between two blocks
            for job in jobs:
                job.wait_or_cancel()
    if errors:
        raise errors.pop(0)
    return results


class _Job:
    """A call that a worker runs, unless its submitter cancels it first."""

    def __init__(self, function: Callable[[], None]) -> None:
        self._lock = threading.Lock()
        # The copied context carries np.errstate into the worker.
        self._call: Callable[..., None] = partial(copy_context().run, function)

    def run(self) -> None:
        if self._lock.acquire(blocking=False):
            self._call()
            self._lock.release()

    def wait_or_cancel(self) -> None:
        self._lock.acquire()
        del self._call  # it references arrays, and the job stays queued while all workers are busy


class _WorkerPool:
    """Daemon threads. `ThreadPoolExecutor` has too much overhead for jobs of a millisecond."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._threads: list[threading.Thread] = []

    def submit(self, function: Callable[[], None], count: int, size: int) -> list[_Job]:
        """Queue `count` calls, in a pool of at least `size` threads."""
        with suppress(RuntimeError):  # no thread can start during interpreter shutdown
            while len(self._threads) < size:
                thread = threading.Thread(target=self._run_jobs, name="minigcn", daemon=True)
                thread.start()
                self._threads.append(thread)
        jobs = [_Job(function) for _ in self._threads[:count]]
        for job in jobs:
            self._jobs.put(job)
        return jobs

    def _run_jobs(self) -> None:
        while True:
            self._jobs.get().run()


class _BlasLimit:
    """Limits BLAS to one thread, because its idle threads spin on the cores that the pool needs.

    The limit is global, so the first caller to enter sets it and the last to exit restores it.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock, self._caller_count = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if self._caller_count == 0:
                libraries = _get_blas_controller().lib_controllers
                self._original_limits = {library: library.num_threads for library in libraries}
                _set_blas_limits(dict.fromkeys(libraries, 1))
            self._caller_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._caller_count -= 1
            if self._caller_count == 0:
                _set_blas_limits(self._original_limits)


@cache
def _read_cgroup_cpu_limit() -> int | None:
    """Return the container's CPU quota in cores, or None if it has none."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = " ".join(Path("/sys/fs/cgroup", n).read_text() for n in names).split()
            return math.ceil(int(quota) / int(period)) if int(quota) > 0 else None
    return None


def _set_blas_limits(limits: dict[Any, int]) -> None:
    """For OpenBLAS, threadpoolctl obeys only the first thread that sets a limit, until cleared."""
    from threadpoolctl import OpenBLASController

    OpenBLASController.clear_controlling_thread(force=True)
    for library, limit in limits.items():
        library.set_num_threads(limit)
    OpenBLASController.clear_controlling_thread(force=True)


@cache
def _get_blas_controller() -> Any:
    """Without an OpenMP build, such as FAISS's, unless there is no other.

    Its limit belongs to the thread that sets it, so another thread could not restore it.
    """
    from threadpoolctl import ThreadpoolController

    blas = ThreadpoolController().select(user_api="blas")
    paths = [info["filepath"] for info in blas.info() if info.get("threading_layer") != "openmp"]
    return blas.select(filepath=paths) if paths else blas


_workers, _blas_limit = _WorkerPool(), _BlasLimit()
if hasattr(os, "register_at_fork"):  # threads do not survive a fork
    os.register_at_fork(after_in_child=_workers.reset)
    os.register_at_fork(after_in_child=_blas_limit.reset)
