"""Spreads a range of items over the caller's thread and a pool of helpers.

`concurrent.futures` is not used because its pool hangs in a forked child, and because a
caller here never waits for a helper that is busy with someone else's work.
"""

import contextlib
import os
import queue
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar, copy_context

from batchify._ir import ceil_div

Worker = Callable[[int, int], bool]

_WAKE_SECONDS = 0.05  # On Windows, Ctrl-C does not end a wait.


class Abandonment:
    """Whether a job, or one that it is part of, has failed or was interrupted."""

    def __init__(self, outer: "Abandonment | None") -> None:
        self._outer, self._set = outer, False

    def set(self) -> None:
        self._set = True

    def is_set(self) -> bool:
        return self._set or (self._outer is not None and self._outer.is_set())


# That of the job which this thread is working on.
ABANDONED: ContextVar[Abandonment | None] = ContextVar(
    "batchify_abandoned", default=None
)


class _AbandonedError(Exception):
    """Ends a thread's share of a job. The caller gets the error that caused it."""


def raise_if_abandoned() -> None:
    """Long work calls this now and then, since Ctrl-C reaches only the main thread."""
    abandoned = ABANDONED.get()
    if abandoned is not None and abandoned.is_set():
        raise _AbandonedError


class _Job:
    """Hands out ever smaller spans, so that the threads finish together."""

    def __init__(
        self,
        new_worker: Callable[[], Worker],
        count: int,
        spans: tuple[int, int],
        threads: int,
        seconds: float | None,
    ) -> None:
        self.new_worker: Callable[[], Worker] | None = new_worker
        self.alarm = False
        self.error: BaseException | None = None
        self.abandoned = Abandonment(ABANDONED.get())
        self._count, self._threads, self._seconds = count, threads, seconds
        self._shortest, self._longest = spans
        self._next = 0
        self._helpers = 0
        # Not a `Condition`, whose Python code Ctrl-C can leave with the lock held.
        self._lock = threading.Lock()
        self._helper_left: queue.SimpleQueue[None] = queue.SimpleQueue()

    def work(self) -> None:
        """In a context of its own, so that `ABANDONED` cannot outlast the job."""
        copy_context().run(self._work)

    def _work(self) -> None:
        ABANDONED.set(self.abandoned)
        new_worker = self.new_worker
        assert new_worker is not None
        worker = new_worker()
        longest = self._shortest if self._seconds else self._longest
        while span := self._take(longest):
            raise_if_abandoned()
            started = time.perf_counter()
            if worker(*span):
                self.alarm = True
            if self._seconds:
                pace = self._seconds / (time.perf_counter() - started + 1e-9)
                longest = min(int((span[1] - span[0]) * pace), self._longest)

    def help(self) -> None:
        with self._lock:
            if self._next >= self._count:
                return
            self._helpers += 1
        try:
            self.work()
        except BaseException as error:
            self.error = self.error or error
            self.abandoned.set()
        finally:
            with self._lock:
                self._helpers -= 1
            self._helper_left.put(None)

    def close(self) -> None:
        """Hand out no more, and wait until nothing writes to the outputs."""
        with self._lock:
            self._next = self._count
        while self._helpers:
            with contextlib.suppress(queue.Empty):
                self._helper_left.get(timeout=_WAKE_SECONDS)
        self.new_worker = None  # A job that is still queued must not hold the arrays.

    def _take(self, longest: int) -> tuple[int, int] | None:
        with self._lock:
            start = self._next
            share = min((self._count - start) // (2 * self._threads), longest)
            length = max(1, share // self._shortest) * self._shortest
            self._next = min(start + length, self._count)
            return (start, self._next) if start < self._count else None


class _Pool:
    def __init__(self) -> None:
        self.forget_threads()

    def forget_threads(self) -> None:
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._size = 0

    def offer(self, job: _Job, helpers: int) -> None:
        with self._lock:
            while self._size < helpers and self._start_thread():
                self._size += 1
            for _ in range(min(helpers, self._size)):
                self._jobs.put(job)

    def _start_thread(self) -> bool:
        thread = threading.Thread(target=self._serve, name="batchify", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # None is to be had, so the caller does the work itself.
            return False
        return True

    def _serve(self) -> None:
        while True:
            self._jobs.get().help()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.forget_threads)


def run_spans(
    new_worker: Callable[[], Worker],
    count: int,
    spans: tuple[int, int],
    threads: int,
    seconds: float | None = None,
) -> bool:
    """Cover ``range(count)`` with calls ``worker(start, stop)``. Was any result true?

    Args:
        new_worker: Called once in each thread that takes part.
        count: The number of items.
        spans: The shortest and the longest span. All but the last are multiples of the
            shortest.
        threads: How many threads may take part, the caller's included.
        seconds: How long a span should last at most, going by the one before it.
    """
    threads = min(threads, ceil_div(count, spans[0]))
    job = _Job(new_worker, count, spans, threads, seconds)
    try:
        _pool.offer(job, threads - 1)
        job.work()
        job.close()
    except BaseException as error:
        job.abandoned.set()
        job.close()
        if not (job.error and isinstance(error, _AbandonedError)):
            raise
    if job.error:
        raise job.error
    return job.alarm


def in_blocks(
    new_worker: Callable[[], Worker], count: int, block: int, threads: int
) -> bool:
    """`run_spans` in equal spans."""
    if count <= block or threads == 1:
        worker, starts = new_worker(), range(0, count, block)
        return sum(worker(start, min(start + block, count)) for start in starts) > 0
    return run_spans(new_worker, count, (block, block), threads)
