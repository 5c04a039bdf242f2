"""One transaction's runs, and what they prove about what is staged now."""

import weakref
from collections.abc import Callable, Iterable
from dataclasses import replace

from txcommit.checks.checker import Change, Checker, finding
from txcommit.checks.run import CheckRun, Finding, Record, Revision
from txcommit.errors import KeyReused, LimitExceeded, NotFound, TxCommitError, ValidationFailed
from txcommit.models import Check, CheckReport, CheckResult
from txcommit.plan import Summary
from txcommit.staging.previewing import digest_of
from txcommit.worktree.items import Source

MAX_RUNS_A_TRANSACTION = 1000

Staged = Callable[[], tuple[int, Summary] | None]
"""The revision's number and what it changes, or None once the transaction has ended."""
Permit = Callable[[tuple[Check, ...]], str | None]
"""Asks whether these commands may run. Returns the reason if they may not."""


class _Current:
    """What is staged and on disk at one moment. The disk is scanned once, and only if needed."""

    def __init__(self, number: int, change: Change) -> None:
        self.revision = Revision(number, digest_of(change.summary))
        self.change = change
        self._scans: dict[tuple[str, ...], str | None] = {}

    def holds(self, check: Check, record: Record, found: Finding) -> bool:
        if record.revision != self.revision:
            return False
        if found.inputs is None or not check.command:
            return True
        scope = tuple(check.include_ignored)
        if scope not in self._scans:
            try:
                self._scans[scope] = self.change.fingerprint(check)
            except (OSError, TxCommitError):  # What cannot be read cannot be shown to be the same.
                self._scans[scope] = None
        return self._scans[scope] == found.inputs


class Evidence:
    def __init__(self, checker: Checker, source: Source, staged: Staged) -> None:
        self._checker = checker
        self._source = source
        # The host keeps recent runs, which must not keep a forgotten transaction in memory.
        self._staged = weakref.WeakMethod(staged)
        self._records: list[Record] = []
        self._keys: dict[str, tuple[tuple[list[Check], bool], CheckRun]] = {}
        self._permitted: set[tuple[str, str]] = set()

    def _now(self) -> _Current | None:
        ask = self._staged()
        staged = None if ask is None else ask()
        return None if staged is None else _Current(staged[0], Change(self._source, staged[1]))

    def start(
        self, names: Iterable[str] | None, key: str | None, permit: Permit, *, fresh: bool
    ) -> CheckRun:
        chosen = self._choose(names)
        if key in self._keys:
            request, run = self._keys[key]
            if request != (chosen, fresh):
                raise KeyReused("This key already names a run of other checks. Use a new key.")
            return run
        if len(self._records) >= MAX_RUNS_A_TRANSACTION:
            raise LimitExceeded(
                f"A transaction is validated at most {MAX_RUNS_A_TRANSACTION} times.",
                action="new_transaction",
            )
        now = self._now()
        assert now is not None
        checks, scanner = self._checker.checks, self._source.scanner
        not_to_run = self._not_to_run(now, chosen, permit)
        covered = {file.path for check in checks for file in now.change.files_for(check)}
        uncovered = tuple(f.path for f in now.change.summary.files if f.path not in covered)
        record = Record(scanner.fs.token(), key, scanner.root, now.revision, uncovered, not_to_run)
        run = CheckRun(record, self._report)
        # The built-in checks go first, since they are quick.
        due = sorted((c for c in checks if c.name not in not_to_run), key=lambda c: bool(c.command))
        self._checker.start(record, run, now.change, due, fresh=fresh)
        self._records.append(record)
        if key is not None:
            self._keys[key] = (chosen, fresh), run
        return run

    def _choose(self, names: Iterable[str] | None) -> list[Check]:
        known = [check.name for check in self._checker.checks]
        wanted = known if names is None else [names] if isinstance(names, str) else list(names)
        for name in wanted:
            if name not in known:
                raise NotFound(f"There is no check {name!r}. This host's checks are {known!r}.")
        return [check for check in self._checker.checks if check.name in wanted]

    def _not_to_run(self, now: _Current, chosen: list[Check], permit: Permit) -> dict[str, Finding]:
        """The findings of the checks that will not run."""
        found, asked = {}, []
        for check in self._checker.checks:
            if check.command and self._checker.read_only:
                found[check.name] = finding(check, "not_run", "A read-only host runs no command.")
            elif not (now.change.affects(check) or (check.command and now.change.is_empty)):
                found[check.name] = finding(check, "skipped", "The change does not affect it.")
            elif check not in chosen:
                found[check.name] = finding(check, "not_run", "It was not chosen.")
            elif check.command and (check.name, now.revision.digest) not in self._permitted:
                asked.append(check)
        if asked and (refusal := permit(tuple(asked))) is not None:
            return found | {check.name: finding(check, "not_run", refusal) for check in asked}
        self._permitted.update((check.name, now.revision.digest) for check in asked)
        return found

    def cancel(self) -> None:
        for record in self._records:
            record.cancelled.set()

    def _report(self, record: Record) -> CheckReport:
        # In this order, so that a finished report never holds a result that is still to come.
        finished, findings = record.finished.is_set(), dict(record.findings)
        now = self._now()
        results = []
        for check in self._checker.checks:
            found = findings[check.name]
            stale = now is None or not now.holds(check, record, found)
            results.append(replace(_with_log(found), stale=stale))
        blocking = () if now is None else tuple(each.name for each, _ in self._obstacles(now))
        return CheckReport(
            record.id,
            record.key,
            *record.revision,
            finished,
            tuple(results),
            record.uncovered,
            blocking,
        )

    def _obstacles(self, now: _Current) -> list[tuple[CheckResult, str | None]]:
        """For each required check without a current pass, what stands instead, and its run."""
        required = (c for c in self._checker.checks if c.required and now.change.affects(c))
        latest = (self._last_result(now, check) for check in required)
        return [
            (result, run_id)
            for result, run_id in latest
            if result.stale or not (result.state in ("passed", "cached") or result.improved)
        ]

    def _last_result(self, now: _Current, check: Check) -> tuple[CheckResult, str | None]:
        """The last verdict that still holds or, failing that, the last word on the check."""
        history = [(record, record.findings[check.name]) for record in self._records[::-1]]
        for record, found in history:
            if found.inputs is not None and now.holds(check, record, found):
                return _with_log(found), record.id
        if history:
            record, found = history[0]
            return replace(_with_log(found), stale=not now.holds(check, record, found)), record.id
        return finding(check, "not_run", "It has not been run.").result, None

    def blocking(self) -> list[str]:
        now = self._now()
        return [] if now is None else [result.name for result, _ in self._obstacles(now)]

    def require_passes(self, number: int, summary: Summary) -> None:
        now = _Current(number, Change(self._source, summary))
        obstacles = self._obstacles(now)
        if not obstacles:
            return
        results = {result.name: result for result, _ in obstacles}
        failed = any(each.state == "failed" and not each.stale for each in results.values())
        paths = {
            file.path: None
            for check in self._checker.checks
            if check.name in results
            for file in now.change.files_for(check)
        }
        raise ValidationFailed(
            f"{' '.join(map(_explain, results.values()))} Nothing was committed. "
            + ("Correct the change, and validate again." if failed else "Validate, then commit."),
            paths=paths,
            action="fix_edit" if failed else "validate",
            details={"checks": [_as_detail(*each) for each in obstacles]},
        )


def _with_log(found: Finding) -> CheckResult:
    return replace(found.result, log_tail=found.log.tail(), log_length=found.log.length)


def _explain(result: CheckResult) -> str:
    subject = f"The required check {result.name!r}"
    if result.stale:
        return f"{subject} is stale: the revision or a file that it saw has changed."
    return f"{subject} {'failed' if result.state == 'failed' else 'has no pass'}: {result.reason}"


def _as_detail(result: CheckResult, run_id: str | None) -> dict[str, object]:
    fields = ("name", "state", "stale", "reason", "log_tail")
    return {"run_id": run_id} | {name: getattr(result, name) for name in fields}
