"""A host's checks: it runs them, and remembers recent runs and passes."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from txcommit.checks import syntax
from txcommit.checks.configuration import configured
from txcommit.checks.failures import fails_less
from txcommit.checks.run import POLL_S, CheckRun, Finding, Record
from txcommit.errors import Conflict, LimitExceeded, NotFound, TxCommitError
from txcommit.models import Check, Checkpoint, CheckResult, CheckState, moment
from txcommit.plan import Entry, FileChange, Summary, version_of
from txcommit.staging.paths import below
from txcommit.staging.previewing import digest_of
from txcommit.worktree.inputs import gather
from txcommit.worktree.items import Inputs, Source
from txcommit.worktree.layer import Layer
from txcommit.worktree.log import Log
from txcommit.worktree.patterns import matcher
from txcommit.worktree.pool import borrowed
from txcommit.worktree.process import run_command
from txcommit.worktree.program import Stopped
from txcommit.worktree.redirecting import prepare

MAX_RUNS_KEPT = 64
MAX_RUNS_UNFINISHED = 16
MAX_VERDICTS_KEPT = 64
COMMANDS_AT_ONCE = 2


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
        above = [
            rest + "/" for root in source.host_roots if (rest := below(root, source.scanner.root))
        ]
        return lambda path: path is not None and any(matches(at + path) for at in ["", *above])

    def files_for(self, check: Check) -> list[FileChange]:
        covers = self.covered_by(check)
        return [file for file in self.summary.files if covers(file.path) or covers(file.old_path)]

    def affects(self, check: Check) -> bool:
        covers = self.covered_by(check)
        folders = [*self.summary.folders_created, *dict(self.summary.folders_deleted)]
        return bool(self.files_for(check)) or any(covers(path + "/") for path in folders)

    @property
    def is_empty(self) -> bool:
        summary = self.summary
        return not (summary.files or summary.folders_created or summary.folders_deleted)

    def inputs(self, check: Check, checkpoint: Checkpoint) -> Inputs:
        wanted = matcher(check.include_ignored) if check.include_ignored else None
        return gather(self.source, Layer.of(self.summary), wanted, checkpoint, loose_files=False)

    def fingerprint(self, check: Check) -> str:
        """Of all that the check would see now."""
        if not check.command:
            return digest_of(Summary(self.files_for(check), [], []))
        return self.inputs(check, lambda: None).fingerprint(self.source.scanner, lambda: None)

    def content(self, entry: Entry) -> bytes:
        data = self.source.scanner.content(entry)
        if entry.size >= 0 and version_of(data) != entry.version:
            raise Conflict(f"{entry.origin!r} has changed since it was staged.")
        return data


class Checker:
    def __init__(self, checks: Iterable[Check | str], *, read_only: bool) -> None:
        self.checks = configured(checks)
        self.read_only = read_only
        self._mutex = threading.Lock()
        self._turns = threading.Semaphore(COMMANDS_AT_ONCE)
        self._runs: dict[str, tuple[Record, CheckRun]] = {}
        self._verdicts: dict[tuple[str, str, str], Finding] = {}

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
                except Stopped as stopped:
                    found = finding(check, "unknown", str(stopped), log)
                except (OSError, TxCommitError) as error:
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
                raise Stopped("It was cancelled.")
            if time.monotonic() > deadline:
                raise Stopped(f"It timed out after {check.timeout:g} seconds.")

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
        with self._turn(record, check) as checkpoint:
            record.findings[check.name] = finding(check, "unknown", "It is still running.", log)
            # A failure is never reused for a change, since its cause may lie outside the inputs.
            found = self._verdict(change, check, log, checkpoint, () if fresh else ("passed",))
        if found.result.state != "failed" or not check.command or change.is_empty:
            return found
        unchanged = Change(change.source, Summary([], [], []))

        def without(*reuse: str) -> Finding:
            with self._turn(record, check) as checkpoint:
                return self._verdict(unchanged, check, Log(), checkpoint, reuse)

        try:
            remembered = list(self._verdicts.values())
            before = without(*(() if fresh else ("passed", "failed")))
            # An old failure may have had an outside cause, so it lets no change through.
            if _compared(found, before).result.improved and before in remembered:
                before = without()
            return _compared(found, before)
        except (Stopped, OSError, TxCommitError):
            return found

    def _verdict(
        self, change: Change, check: Check, log: Log, checkpoint: Checkpoint, reuse: tuple[str, ...]
    ) -> Finding:
        scanner, exit_code = change.source.scanner, None
        began_ns, began = scanner.fs.now_ns(), time.monotonic()
        inputs = change.inputs(check, checkpoint) if check.command else None
        seen = inputs.fingerprint(scanner, checkpoint) if inputs else change.fingerprint(check)
        earlier = self._verdicts.get((scanner.root, check.name, seen))
        if earlier is not None and earlier.result.state in reuse:
            is_pass = earlier.result.state == "passed"
            return (
                replace(earlier, result=replace(earlier.result, state="cached"))
                if is_pass
                else earlier
            )
        if inputs is None:
            passed, reason = _parse(change, check, log, checkpoint)
        else:
            with borrowed(change.source, inputs, checkpoint) as copy:
                for path, why in inputs.left_out.items():
                    if why is not None:
                        log.note(f"not in the copy: {path!r} {why}")
                command = prepare(check.command, check.env, inputs, copy, templates=True)
                exit_code = run_command(command, log.write, checkpoint)
            seen = inputs.fingerprint(scanner, checkpoint)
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
        with self._mutex:
            self._verdicts.pop(key := (scanner.root, check.name, seen), None)
            self._verdicts[key] = found
            if len(self._verdicts) > MAX_VERDICTS_KEPT:
                del self._verdicts[next(iter(self._verdicts))]
        return found


def _compared(found: Finding, before: Finding) -> Finding:
    """A failure, beside the same command's result without the change."""
    result = found.result
    if before.result.state != "failed":
        return found
    is_whole = found.log.is_whole and before.log.is_whole
    is_alike = is_whole and result.exit_code == before.result.exit_code
    improved = is_alike and fails_less(found.log.text(), before.log.text())
    remark = "names fewer failures and no new one" if improved else "is not seen to fail less"
    reason = f"{result.reason} It already failed before the change, and now {remark}."
    return replace(
        found, result=replace(result, reason=reason, failed_before=True, improved=improved)
    )


def _exit_reason(exit_code: int) -> str | None:
    if exit_code < 0:
        return f"It was killed by signal {-exit_code}."
    return f"It exited with code {exit_code}." if exit_code else None


def _parse(
    change: Change, check: Check, log: Log, checkpoint: Checkpoint
) -> tuple[bool, str | None]:
    covers = change.covered_by(check)
    content = change.content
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
