"""Runs the jobs of a model in another process, each on a thread of its own, since they only wait."""

import threading

from byheart.work import Cancelled, Executor, Job

AT_ONCE = 16  # how many jobs count as running, besides the queue's limit. The other process has the real queue.


class ThreadExecutor(Executor):
    """Runs each job on a thread. A job's work yields whenever it can be cancelled, and is sent nothing."""

    def __init__(self, queue_limit: int | None = None) -> None:
        super().__init__(None if queue_limit is None else AT_ONCE + queue_limit)
        self._threads: dict[Job, threading.Thread] = {}

    @property
    def load(self) -> tuple[int, int]:
        return len(self._threads), 0

    def submit(self, job: Job) -> None:
        with self._lock:
            self._require_space(job, self._threads)
            self._threads[job] = thread = threading.Thread(target=self._serve, args=[job], name="byheart", daemon=True)
            thread.start()

    def close(self) -> None:
        with self._lock:
            self._closed, threads = True, list(self._threads.values())
        for thread in threads:
            thread.join()

    def _serve(self, job: Job) -> None:
        try:
            while True:
                next(job.work)
                if job.cancelled or self._closed:
                    job.work.throw(Cancelled())
        except Exception as end:
            with self._lock:
                del self._threads[job]
            job.end(end)
