"""Runs a barrier's flushes side by side, so that the disk can serve many with one cache flush.

Handles are opened, flushed and closed in rounds. While the flushes run, the threads do next to
nothing else in Python: contending for the interpreter's lock costs as much as a flush does.

The threads are our own because `concurrent.futures` refuses work once the interpreter is
exiting, which is just when an editor saves.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from queue import SimpleQueue

from txcommit.fs.protocol import Handle

MAX_THREADS = 16
_LEAST_ROUND, _LARGEST_ROUND = 8, 128

_Flush = Callable[[Handle], None]
_Results = SimpleQueue[OSError | None]


class _Pool:
    def __init__(self) -> None:
        self.jobs: SimpleQueue[tuple[_Flush, Iterator[Handle], _Results]] = SimpleQueue()
        self.size = 0
        self.barriers: set[int] = set()
        """The threads that are at a barrier now, and so share the spare handles."""

    def grow_to(self, wanted: int) -> int:
        while self.size < wanted:
            try:
                threading.Thread(target=self._work, name="txcommit-sync", daemon=True).start()
            except RuntimeError:  # Out of threads, or the interpreter is exiting.
                return self.size
            self.size += 1
        return wanted

    def _work(self) -> None:
        while True:
            _run(*self.jobs.get())


def _run(flush: _Flush, handles: Iterator[Handle], results: _Results) -> None:
    try:
        for handle in handles:
            flush(handle)
    except OSError as error:
        results.put(error)
    else:
        results.put(None)


_pool = _Pool()


def _forget_threads() -> None:
    global _pool
    _pool = _Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


def _flush_round(flush: _Flush, handles: list[Handle]) -> None:
    results: _Results = SimpleQueue()
    shared = iter(handles)
    # This thread takes part, so a barrier of one costs no hand-over.
    helpers = _pool.grow_to(min(len(handles), MAX_THREADS) - 1)
    for _ in range(helpers):
        _pool.jobs.put((flush, shared, results))
    _run(flush, shared, results)
    for error in [results.get() for _ in range(helpers + 1)]:
        if error is not None:
            raise error


def flush_all(
    flush: _Flush, close: Callable[[Handle], None], handles: Iterable[Handle], spare_handles: int
) -> None:
    """Flush and close each handle, or raise the first error. Every handle drawn is closed."""
    remaining, barriers, thread = iter(handles), _pool.barriers, threading.get_ident()
    drawn: list[Handle] = []
    try:
        barriers.add(thread)
        while True:
            size = max(_LEAST_ROUND, min(_LARGEST_ROUND, spare_handles // len(barriers)))
            drawn.extend(islice(remaining, size))
            if drawn:
                _flush_round(flush, drawn)
            if len(drawn) < size:
                return
            _close_all(close, drawn)
    finally:
        barriers.discard(thread)
        _close_all(close, drawn)


def _close_all(close: Callable[[Handle], None], handles: list[Handle]) -> None:
    # Emptying the list also stops the helpers, after an interrupt.
    while handles:
        close(handles.pop())
