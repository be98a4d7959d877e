"""Running requests on worker threads, and computing those for new nodes in batches."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock
from typing import Any

from minigcn.columns.rows import Rows
from minigcn.serving.services import NodeQuery

WORKER_COUNT = 4
EXCLUSIVE_SECONDS = 0.05  # that a job can keep the others waiting

type Job = Callable[[], Rows | NodeQuery]


class Scheduler[Result]:
    """A job that returns a `NodeQuery` is finished by a batch. `render` maps rows to a result.

    A few new nodes cost mostly the overhead of NumPy's and onnxruntime's calls, which a batch pays
    once. It is queued behind the jobs that have arrived, so it never waits for more.
    """

    def __init__(self, render: Callable[[Rows], Result]) -> None:
        self._executor = ThreadPoolExecutor(WORKER_COUNT, "minigcn-request")
        self._render, self._lock, self._run_lock = render, Lock(), Lock()
        self._pending: dict[NodeQuery, Future[Result]] = {}
        self._has_batch_job = False

    def submit(self, job: Job) -> Future[Result]:
        future = Future[Result]()
        future.set_running_or_notify_cancel()  # so that it cannot be cancelled
        self._executor.submit(self._run_exclusively, self._run_job, job, future)
        return future

    def _run_exclusively(self, function: Callable[..., None], *arguments: Any) -> None:
        """Short jobs run one at a time, since competing for the GIL would halve their rate.

        After a timeout, the others leave the lock to the long job that holds it.
        """
        while not (lock := self._run_lock).acquire(timeout=EXCLUSIVE_SECONDS):
            if self._run_lock is lock:
                self._run_lock = Lock()
        try:
            function(*arguments)
        finally:
            lock.release()

    def _run_job(self, job: Job, future: Future[Result]) -> None:
        try:
            if isinstance(result := job(), NodeQuery):
                with self._lock:
                    self._pending[result] = future
                    self._queue_batch_job()
            else:
                future.set_result(self._render(result))
        except Exception as error:
            future.set_exception(error)

    def _queue_batch_job(self) -> None:
        if self._pending and not self._has_batch_job:
            self._has_batch_job = True
            self._executor.submit(self._run_exclusively, self._run_batches)

    def _run_batches(self) -> None:
        with self._lock:
            futures, self._pending = self._pending, {}
        try:
            for batch in group_independent_queries(list(futures)):
                self._run_batch(batch, futures)
        finally:
            with self._lock:
                self._has_batch_job = False
                self._queue_batch_job()

    def _run_batch(self, batch: list[NodeQuery], futures: dict[NodeQuery, Future[Result]]) -> None:
        try:
            results = list(map(self._render, batch[0].service.compute_responses(batch)))
        except Exception as error:
            if len(batch) == 1:
                futures[batch[0]].set_exception(error)
            else:  # only the invalid query fails
                for query in batch:
                    self._run_batch([query], futures)
        else:
            for query, result in zip(batch, results, strict=True):
                futures[query].set_result(result)


def group_independent_queries(queries: list[NodeQuery]) -> list[list[NodeQuery]]:
    """Return batches in which no query changes a node that another reads."""
    batches: list[tuple[list[NodeQuery], set[Any], set[Any]]] = []
    for query in queries:
        assert query.read_nodes is not None
        for batch, read_nodes, changed_nodes in batches:
            if (
                (batch[0].service, batch[0].output) == (query.service, query.output)
                and read_nodes.isdisjoint(query.changed_nodes)
                and changed_nodes.isdisjoint(query.read_nodes)
            ):
                batch.append(query)
                read_nodes |= query.read_nodes
                changed_nodes |= query.changed_nodes
                break
        else:
            batches.append(([query], set(query.read_nodes), set(query.changed_nodes)))
    return [batch for batch, _, _ in batches]
