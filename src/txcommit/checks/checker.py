"""A host's checks: it runs them, and remembers recent runs and passes."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from txcommit.checks import scratch, syntax
from txcommit.checks.configuration import configured, matcher
from txcommit.checks.inputs import Source
from txcommit.checks.log import Log
from txcommit.checks.process import run_command
from txcommit.checks.python_hook import Redirect
from txcommit.checks.redirecting import prepare
from txcommit.checks.run import POLL_S, Checkpoint, CheckRun, Finding, Record
from txcommit.errors import LimitExceeded, NotFound, TxCommitError
from txcommit.fs import FileSystem
from txcommit.git import GitFailed
from txcommit.models import Check, CheckResult, CheckState, moment
from txcommit.plan import FileChange, Summary
from txcommit.staging.paths import below
from txcommit.staging.previewing import digest_of

MAX_RUNS_KEPT = 64
MAX_RUNS_UNFINISHED = 16
MAX_PASSES_KEPT = 64
COMMANDS_AT_ONCE = 2


class _Stopped(Exception):
    """Cancelled, or out of time."""


def finding(check: Check, state: CheckState, reason: str, log: Log | None = None) -> Finding:
    """One without a verdict. Unless it is given a log, it never has any output."""
    if log is None:
        log = Log()
        log.close()
    return Finding(CheckResult(check.name, state, check.required, reason), log)


@dataclass(frozen=True)
class Change:
    """A staged revision in its workspace."""

    source: Source
    summary: Summary

    def covered_by(self, check: Check) -> Callable[[str | None], bool]:
        matches, source = matcher(check.patterns), self.source
        # Patterns hold from each root too, or opening a subfolder would get round them.
        above = [rest + "/" for root in source.host_roots if (rest := below(root, source.root))]
        return lambda path: path is not None and any(matches(at + path) for at in ["", *above])

    def files_for(self, check: Check) -> list[FileChange]:
        covers = self.covered_by(check)
        return [file for file in self.summary.files if covers(file.path) or covers(file.old_path)]

    def affects(self, check: Check) -> bool:
        covers = self.covered_by(check)
        folders = [*self.summary.folders_created, *dict(self.summary.folders_deleted)]
        return bool(self.files_for(check)) or any(covers(path + "/") for path in folders)

    def fingerprint(self, check: Check) -> str:
        """Of all that the check would see now."""
        if not check.command:
            return digest_of(Summary(self.files_for(check), [], []))
        return self.source.scan(self.summary, check.include_ignored, lambda: None).fingerprint()


class Checker:
    def __init__(
        self,
        checks: Iterable[Check | str],
        fs: FileSystem,
        roots: Sequence[str],
        state_dir: str,
        is_sealed: Callable[[str, str], bool],
        *,
        read_only: bool,
    ) -> None:
        self.checks = configured(checks)
        self.read_only = read_only
        self._fs = fs
        self._roots = roots
        self._state_dir = state_dir
        self._is_sealed = is_sealed
        self._mutex = threading.Lock()
        self._turns = threading.Semaphore(COMMANDS_AT_ONCE)
        self._sources: dict[str, Source] = {}
        self._runs: dict[str, tuple[Record, CheckRun]] = {}
        self._passes: dict[tuple[str, str, str], Finding] = {}
        if not read_only and any(check.command for check in self.checks):
            scratch.sweep(state_dir)

    def source(self, root: str) -> Source:
        def is_sealed(path: str) -> bool:
            return self._is_sealed(f"{root.rstrip('/')}/{path}", path)

        return self._sources.setdefault(root, Source(self._fs, root, self._roots, is_sealed))

    def find(self, root: str, run_id: str) -> CheckRun:
        record, run = self._runs.get(run_id, (None, None))
        if record is None or run is None or record.root != root:
            raise NotFound(
                f"This workspace has no run {run_id!r}. A host keeps its last {MAX_RUNS_KEPT} "
                "runs, and none across a restart.",
                action="validate",
            )
        return run

    def close(self) -> None:
        for _, run in list(self._runs.values()):
            run.cancel()

    def start(
        self, record: Record, run: CheckRun, change: Change, checks: list[Check], *, fresh: bool
    ) -> None:
        for check in checks:
            record.findings[check.name] = finding(check, "not_run", "It waits its turn.", Log())
        with self._mutex:
            finished = [each for each, _ in self._runs.values() if each.finished.is_set()]
            if len(self._runs) - len(finished) >= MAX_RUNS_UNFINISHED:
                raise LimitExceeded(
                    f"{MAX_RUNS_UNFINISHED} runs of checks are under way. Wait for one, or cancel "
                    "it.",
                    action="retry",
                )
            if len(self._runs) >= MAX_RUNS_KEPT:
                self._forget(finished[0])
            work = partial(self._work, record, change, checks, fresh)
            threading.Thread(target=work, name="txcommit-checks", daemon=True).start()
            self._runs[record.id] = record, run

    def _forget(self, record: Record) -> None:
        """Its transaction may still need the verdicts, but the logs are what takes memory."""
        del self._runs[record.id]
        gone = Log()
        gone.note("this log is no longer kept")
        gone.close()
        record.findings = {name: replace(each, log=gone) for name, each in record.findings.items()}

    def _work(self, record: Record, change: Change, checks: list[Check], fresh: bool) -> None:
        try:
            for check in checks:
                log = record.findings[check.name].log
                try:
                    found = self._run(record, change, check, log, fresh)
                except _Stopped as stopped:
                    found = finding(check, "unknown", str(stopped), log)
                except (OSError, GitFailed, TxCommitError) as error:
                    found = finding(check, "not_run", f"It could not be started: {error}", log)
                except Exception as error:  # No caller is there to catch it.
                    found = finding(check, "unknown", f"txcommit failed with {error!r}.", log)
                log.close()
                record.findings[check.name] = found
        finally:
            record.finished.set()

    @contextmanager
    def _turn(self, record: Record, check: Check) -> Iterator[Checkpoint]:
        """The time limit starts once it is this check's turn."""
        deadline = float("inf")

        def checkpoint() -> None:
            if record.cancelled.is_set():
                raise _Stopped("It was cancelled.")
            if time.monotonic() > deadline:
                raise _Stopped(f"It timed out after {check.timeout:g} seconds.")

        checkpoint()
        while check.command and not self._turns.acquire(timeout=POLL_S):
            checkpoint()
        try:
            deadline = time.monotonic() + check.timeout
            yield checkpoint
        finally:
            if check.command:
                self._turns.release()

    def _run(self, record: Record, change: Change, check: Check, log: Log, fresh: bool) -> Finding:
        source, exit_code = change.source, None
        with self._turn(record, check) as checkpoint:
            record.findings[check.name] = finding(check, "unknown", "It is still running.", log)
            began_ns, began = self._fs.now_ns(), time.monotonic()
            inputs = None
            if check.command:
                inputs = source.scan(change.summary, check.include_ignored, checkpoint)
            seen = inputs.fingerprint() if inputs else change.fingerprint(check)
            earlier = self._passes.get((source.root, check.name, seen))
            if earlier is not None and not fresh:
                return replace(earlier, result=replace(earlier.result, state="cached"))
            if inputs is None:
                passed, reason = _parse(change, check, log, checkpoint)
            else:
                with scratch.private_folder(self._state_dir, source.root) as (copy, spare):
                    scratch.fill(copy, source, inputs, checkpoint)
                    for path, why in inputs.left_out.items():
                        if why is not None:
                            log.note(f"not in the copy: {path!r} {why}")
                    redirect = Redirect(source.root, copy, inputs.left_out)
                    words, env = prepare(check, redirect, spare)
                    exit_code = run_command(words, env, copy, log, checkpoint)
                seen = inputs.fingerprint()
                passed, reason = exit_code == 0, _exit_reason(exit_code)
        result = CheckResult(
            check.name,
            "passed" if passed else "failed",
            check.required,
            reason,
            ran_at=moment(began_ns),
            seconds=round(time.monotonic() - began, 3),
            exit_code=exit_code,
        )
        found = Finding(result, log, seen)
        self._remember((source.root, check.name, seen), found)
        return found

    def _remember(self, key: tuple[str, str, str], found: Finding) -> None:
        """A failure is never reused, since its cause may lie outside the inputs."""
        with self._mutex:
            self._passes.pop(key, None)
            if found.result.state == "passed":
                self._passes[key] = found
            if len(self._passes) > MAX_PASSES_KEPT:
                del self._passes[next(iter(self._passes))]


def _exit_reason(exit_code: int) -> str | None:
    if exit_code < 0:
        return f"It was killed by signal {-exit_code}."
    return f"It exited with code {exit_code}." if exit_code else None


def _parse(
    change: Change, check: Check, log: Log, checkpoint: Checkpoint
) -> tuple[bool, str | None]:
    covers = change.covered_by(check)
    content = partial(change.source.content, checkpoint=checkpoint)
    # A file that only moves within the patterns gains no error, so none is loaded just for that.
    files = [
        file
        for file in change.files_for(check)
        if not (file.new and file.new.size >= 0 and covers(file.old_path) and covers(file.path))
    ]

    # These are lazy, so that files which were left on disk are read one at a time, if at all.
    def old_files() -> Iterator[bytes]:
        for file in files:
            if file.old and file.old.kind == "file" and covers(file.old_path or file.path):
                yield content(file.old)

    def new_files() -> Iterator[tuple[str, str, bytes]]:
        for file in files:
            if file.new and file.new.kind == "file" and covers(file.path):
                before = content(file.old) if file.old and file.old.kind == "file" else b""
                yield file.path, syntax.dialect(check.name, file.path, before), content(file.new)

    introduced, inherited = syntax.compare(old_files, new_files(), checkpoint)
    # The new errors come last, where a log's tail shows them.
    for remark, problems in ((" (it was there before)", inherited), ("", introduced)):
        for path, problem in problems:
            log.write(f"{path!r}, line {problem.line}: {problem.message}{remark}\n")
    if introduced:
        path, problem = introduced[0]
        stop = "" if problem.message.endswith(("?", ".")) else "."
        return False, f"{path!r}, line {problem.line}: {problem.message}{stop}"
    if inherited:
        path, problem = inherited[0]
        return True, (
            f"No new error was found, but {path!r} still has an old one, at line {problem.line}. "
            "The statement that holds an old error is not fully checked."
        )
    return True, None
