"""Runs a barrier's flushes side by side, so that the disk can serve many with one cache flush.

The threads are our own because `concurrent.futures` refuses work once the interpreter is
exiting, which is just when an editor saves.
"""

import os
import threading
from collections.abc import Callable, Iterable
from queue import SimpleQueue

from txcommit.fs.protocol import Handle

MAX_IN_FLIGHT = 32

_Results = SimpleQueue[OSError | None]
_Job = tuple[Callable[[Handle], None], Handle, _Results]


class _Pool:
    def __init__(self) -> None:
        self.jobs: SimpleQueue[_Job] = SimpleQueue()
        self.size = 0

    def submit(self, job: _Job, in_flight: int) -> None:
        if self.size <= in_flight:
            try:
                threading.Thread(target=self._work, name="txcommit-sync", daemon=True).start()
            except RuntimeError:  # Out of threads, or the interpreter is exiting.
                _run(*job)
                return
            self.size += 1
        self.jobs.put(job)

    def _work(self) -> None:
        while True:
            _run(*self.jobs.get())


def _run(flush: Callable[[Handle], None], handle: Handle, results: _Results) -> None:
    try:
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


def flush_all(flush: Callable[[Handle], None], handles: Iterable[Handle]) -> None:
    """Call `flush`, which closes its handle, on each; wait for all; raise the first error."""
    results: _Results = SimpleQueue()
    outcomes = []
    in_flight = 0
    # The last handle stays with this thread, so a barrier of one costs no hand-over.
    held: Handle | None = None
    try:
        for handle in handles:
            previous, held = held, handle
            if previous is None:
                continue
            _pool.submit((flush, previous, results), in_flight)
            in_flight += 1
            if in_flight == MAX_IN_FLIGHT:
                outcomes.append(results.get())
                in_flight -= 1
    finally:
        if held is not None:
            _run(flush, held, results)
            in_flight += 1
    outcomes.extend(results.get() for _ in range(in_flight))
    for error in outcomes:
        if error is not None:
            raise error
