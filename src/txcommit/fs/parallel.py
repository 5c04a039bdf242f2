"""Runs a barrier's flushes side by side, so that the disk can serve many with one cache flush.

Handles are opened, flushed and closed in rounds. While the flushes run, the threads do next to
nothing else in Python: contending for the interpreter's lock costs as much as a flush does.

The threads are our own because `concurrent.futures` refuses work once the interpreter is
exiting, which is just when an editor saves.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterable
from queue import SimpleQueue

from txcommit.fs.protocol import Handle, Work

MAX_THREADS = 16
_LEAST_ROUND, _LARGEST_ROUND = 8, 1024
# The first flush of a few commits the file system's journal, and leaves the rest little to do.
_WORTH_THREADS = 6

_OnHandle = Callable[[Handle], None]


class _Job:
    """Work that several helpers may each be given."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._wake_ups: SimpleQueue[None] = SimpleQueue()
        self.endings: list[BaseException | None] = []

    def run(self) -> None:
        try:
            self._work()
        except BaseException as error:
            self.endings.append(error)
        else:
            self.endings.append(None)
        self._wake_ups.put(None)

    def wait_for(self, helpers: int) -> None:
        """Through a signal too: a helper must not go on writing behind a rollback."""
        try:
            while len(self.endings) < helpers:
                self._wake_ups.get()
        except (KeyboardInterrupt, SystemExit):
            self.wait_for(helpers)
            raise


class _Pool:
    def __init__(self) -> None:
        self.jobs: SimpleQueue[_Job] = SimpleQueue()
        self.size = 0
        self.barriers: set[int] = set()
        """The threads that are at a barrier now, and so share the spare handles."""

    def grow_to(self, wanted: int) -> int:
        # Daemon threads stop running before the last finalisers do.
        wanted = 0 if sys.is_finalizing() else min(wanted, MAX_THREADS)
        while self.size < wanted:
            try:
                threading.Thread(target=self._work, name="txcommit-sync", daemon=True).start()
            except RuntimeError:  # Out of threads, or the interpreter is exiting.
                return self.size
            self.size += 1
        return wanted

    def _work(self) -> None:
        while True:
            self.jobs.get().run()


_pool = _Pool()


def _forget_threads() -> None:
    global _pool
    _pool = _Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


def _together(ours: Work, theirs: Work, helpers: int) -> None:
    job, started = _Job(theirs), 0
    try:
        while started < helpers:
            _pool.jobs.put(job)
            started += 1
        ours()
    finally:
        job.wait_for(started)
    for error in job.endings:
        if error is not None:
            raise error


def side_by_side(ours: Work, theirs: Work) -> None:
    if _pool.grow_to(1):
        _together(ours, theirs, 1)
    else:
        theirs()
        ours()


def _flush_round(flush: _OnHandle, start: _OnHandle | None, handles: list[Handle]) -> None:
    # With every write under way first, the file system's journal commits once for all of them.
    if start is not None and len(handles) > 1:
        for handle in handles:
            start(handle)
    remaining = iter(handles)

    def work() -> None:
        for handle in remaining:
            flush(handle)

    if len(handles) < _WORTH_THREADS:
        work()
    else:
        # One more thread than helpers, since one may be at other work.
        _together(work, work, min(_pool.grow_to(len(handles)), len(handles) - 1))


def flush_all(
    handles: Iterable[Handle],
    flush: _OnHandle,
    close: _OnHandle,
    spare_handles: int,
    start_writing: _OnHandle | None = None,
    scarce_from: int = sys.maxsize,
) -> None:
    """Flush and close each handle, or raise the first error. Every handle drawn is closed.

    A round ends early at a handle whose number is `scarce_from` or more.
    """
    remaining, barriers, thread = iter(handles), _pool.barriers, threading.get_ident()
    drawn: list[Handle] = []
    try:
        barriers.add(thread)
        while True:
            size = max(_LEAST_ROUND, min(_LARGEST_ROUND, spare_handles // len(barriers)))
            more = False
            for handle in remaining:
                drawn.append(handle)
                if more := len(drawn) >= (_LEAST_ROUND if handle >= scarce_from else size):
                    break
            _flush_round(flush, start_writing, drawn)
            if not more:
                return
            _close_all(close, drawn)
    finally:
        barriers.discard(thread)
        _close_all(close, drawn)


def _close_all(close: _OnHandle, handles: list[Handle]) -> None:
    # Emptying the list also stops the helpers, after an interrupt.
    while handles:
        close(handles.pop())
