"""A queue for the threads that edit through one workspace, so that they need not race."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from txcommit.errors import WorkspaceBusy
from txcommit.models import Checkpoint

_POLL_S = 0.1
# Fewer than the runs of checks that a host allows at once.
_MAX_UNQUEUED = 8


class Turns:
    """First come, first served. It only spares work: the commit's own checks keep files right."""

    def __init__(self, patience_s: float) -> None:
        self._patience_s = patience_s
        self._mutex = threading.Lock()
        self._moved_at = 0.0
        self._queue: dict[int, threading.Event] = {}
        self._unqueued = threading.Semaphore(_MAX_UNQUEUED)

    def join(self, until: ExitStack, checkpoint: Checkpoint | None, *, slow: bool) -> None:
        """Wait for this thread's turn. A few `slow` calls run side by side while nobody queues."""
        if slow and not self._queue and self._unqueued.acquire(blocking=False):
            until.callback(self._unqueued.release)
        elif threading.get_ident() not in self._queue:
            until.enter_context(self._turn(checkpoint))

    @contextmanager
    def _turn(self, checkpoint: Checkpoint | None) -> Iterator[None]:
        """If the queue stands still for too long, the caller goes ahead out of turn."""
        thread, mine = threading.get_ident(), threading.Event()
        joined_at, stuck = time.monotonic(), False
        try:
            with self._mutex:
                self._queue[thread] = mine
                self._wake_first()
            while not mine.is_set():
                left_s = max(joined_at, self._moved_at) + self._patience_s - time.monotonic()
                if left_s <= 0:
                    break
                if checkpoint is not None:
                    checkpoint()
                mine.wait(min(left_s, _POLL_S))
            yield
        except WorkspaceBusy:
            stuck = True  # Or each caller would wait out the timeouts of all before it.
            raise
        finally:
            with self._mutex:
                if mine.is_set() and not stuck:
                    self._moved_at = time.monotonic()
                self._queue.pop(thread, None)
                self._wake_first()

    def _wake_first(self) -> None:
        if self._queue:
            next(iter(self._queue.values())).set()
