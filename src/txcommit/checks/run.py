"""One run of checks on one staged revision, as its caller holds it."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from txcommit.errors import NotFound
from txcommit.models import Checkpoint, CheckReport, CheckResult, LogPage
from txcommit.worktree.log import PAGE_CHARACTERS, Log

POLL_S = 0.02


class Revision(NamedTuple):
    """The number alone is not enough: an undo and another edit give the same one again."""

    number: int
    digest: str


@dataclass(frozen=True)
class Finding:
    result: CheckResult
    log: Log = field(default_factory=Log)
    inputs: str | None = None
    """The fingerprint of all that it saw, if it came to a verdict."""


@dataclass(eq=False)
class Record:
    """What a run knows. The thread that does its work replaces the findings one by one."""

    id: str
    key: str | None
    root: str
    revision: Revision
    uncovered: tuple[str, ...]
    findings: dict[str, Finding]
    cancelled: threading.Event = field(default_factory=threading.Event)
    finished: threading.Event = field(default_factory=threading.Event)


class CheckRun:
    """Checks that run in the background. Any thread may use it."""

    def __init__(self, record: Record, report: Callable[[Record], CheckReport]) -> None:
        self._record = record
        self._report = report

    @property
    def id(self) -> str:
        return self._record.id

    def __repr__(self) -> str:
        return f"CheckRun({self.id!r})"

    def status(self) -> CheckReport:
        """The results so far, each compared with what is staged and on disk now."""
        return self._report(self._record)

    def wait(
        self,
        timeout: float | None = None,
        *,
        checkpoint: Checkpoint | None = None,
        cancel: bool = True,
    ) -> CheckReport:
        """The status once it has finished, or after `timeout` seconds.

        An interrupt, or whatever `checkpoint` raises, ends the wait. With `cancel` it ends the run.
        """
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        try:
            while not self._record.finished.wait(min(POLL_S, deadline - time.monotonic())):
                if time.monotonic() >= deadline:
                    break
                if checkpoint is not None:
                    checkpoint()
        except BaseException:
            if cancel:
                self.cancel()
            raise
        return self.status()

    def cancel(self) -> None:
        """Stop it. On return its processes are dead."""
        self._record.cancelled.set()
        self._record.finished.wait()

    def log(self, name: str, start: int = 0, limit: int = PAGE_CHARACTERS) -> LogPage:
        """Part of one check's output. `start` and `limit` count characters."""
        findings = self._record.findings
        if name not in findings:
            raise NotFound(f"There is no check {name!r}. The checks are {list(findings)!r}.")
        return findings[name].log.page(start, limit)
