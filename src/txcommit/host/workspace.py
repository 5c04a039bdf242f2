"""One reader's view of one folder under a host."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from txcommit.checks.run import CheckRun
from txcommit.commit.recovery.outcome import earlier_commit, outcome, same_request
from txcommit.commit.recovery.recover import recover
from txcommit.disk.files import typed_errors
from txcommit.errors import Conflict, InvalidEdit, TxCommitError, ValidationFailed
from txcommit.host.asynchronous import running_loop
from txcommit.host.context import Context
from txcommit.host.git_head import HeadGuard
from txcommit.host.keys import checked_key, raise_refusal
from txcommit.host.timeline import Timeline
from txcommit.host.transaction import Transaction
from txcommit.host.turns import Turns
from txcommit.host.viewing import Viewing
from txcommit.journal.records import KeyRecord, to_receipt
from txcommit.models import (
    Checkpoint,
    Document,
    Outcome,
    Receipt,
    Resolution,
)
from txcommit.staging.draft import Draft
from txcommit.staging.paths import StrPath
from txcommit.staging.request import Edit, Edits, parse_edits, request_digest

if TYPE_CHECKING:
    from txcommit.worktree.answers import Question

# These say what they expect to find, so they may be staged again after another commit.
_REPEATABLE = frozenset({"replace", "apply_patch", "create"})
# Only a writer that takes no turn, and is faster than the approver or checks, uses these up.
_MAX_RETRIES = 100


class Workspace(Timeline, Viewing):
    def __init__(
        self,
        context: Context,
        resolve: Callable[[str, Resolution], tuple[str, ...]],
    ) -> None:
        self._context = context
        self._config = context.engine.config
        self._resolve = resolve
        with typed_errors("read the git head"):
            self._guard = HeadGuard(self._config.fs, self._config.root)
        self._loop = running_loop() if context.approve else None
        self._turns: dict[int, Turns] = {}
        self._transaction = Transaction

    @property
    def root(self) -> str:
        return self._config.root

    def __repr__(self) -> str:
        return f"Workspace({self.root!r})"

    def read(self, path: StrPath, *, encoding: str | None = None, whole: bool = True) -> Document:
        """The file as it is now. Pass `whole=False` if the reader will be shown only a part."""
        context = self._context
        context.check_host_open()
        draft = Draft(self._config.fs, self.root, context.rules, context.limits)
        with context.rules.in_step():
            return draft.read(path, encoding=encoding, whole=whole)

    def _answer(self, question: "Question") -> Any:
        from txcommit.worktree.layer import Layer

        self._context.check_host_open()
        return question.ask(Layer({}))

    def note_shown(self, document: Document) -> None:
        """The reader has now seen all of a document that it read with `whole=False`."""
        self._context.rules.note_shown(document.path, document.version)

    def note_shared(self) -> None:
        """Several readers use this object, so what one reads or commits licenses no overwrite."""
        from txcommit.host.sharing import SharedTransaction

        self._transaction = SharedTransaction

    def begin(self) -> Transaction:
        context = self._context
        context.check_host_open()
        loop = running_loop() if context.approve else None
        return self._transaction(context, self._guard, loop or self._loop)

    def load(self, data: bytes) -> Transaction:
        """The transaction that `Transaction.dump` stored, under this host's rules."""
        transaction = self.begin()
        transaction._load(data)
        return transaction

    def apply(
        self,
        edits: Edits,
        *,
        key: str | None = None,
        digest: str | None = None,
        expected_head: str | None = None,
        message: str | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> Receipt:
        """Stage edits given as data, run the required checks, and commit.

        A key that has committed returns its receipt. `checkpoint` may raise to stop in time.
        """
        context, parsed = self._context, parse_edits(edits)
        context.check_host_open()
        context.policy.check_may_write()
        # Either way a crash is recovered first, or the edits would meet half a commit.
        if key is None:
            with suppress(OSError, TxCommitError):
                recover(self._config, 0)
        elif earlier := self._replay(key, parsed, wait=False):
            return earlier
        repeatable = digest is None and all(edit["op"] in _REPEATABLE for edit in parsed)
        staged = False
        try:
            transaction = self.begin()
            commit = partial(
                transaction.validate_and_commit,
                key=key,
                digest=digest,
                expected_head=expected_head,
                message=message,
                checkpoint=checkpoint,
            )
            with ExitStack() as turn:
                if repeatable:
                    slow = context.gated or context.approve is not None
                    self._queue().join(turn, checkpoint, slow=slow)
                with context.rules.in_step():
                    transaction._stage_parsed(parsed)
                staged = True
                for _ in range(_MAX_RETRIES if repeatable else 0):
                    try:
                        return commit()
                    except (Conflict, ValidationFailed) as error:
                        if not transaction._may_repeat(error):
                            raise
                        self._queue().join(turn, checkpoint, slow=False)
                        if not transaction._stage_again_after(error):
                            raise
                return commit()
        except TxCommitError as error:
            # The edits may have failed only because another try with this key has just won.
            harmless = error.outcome == "not_committed" and not error.preserved
            may_have_lost = harmless and error.code != "WorkspaceBusy"
            if key and may_have_lost and (earlier := self._replay(key, parsed, wait=True)):
                return earlier
            if key and not staged:
                raise_refusal(context.engine, key, parsed, error)
            raise

    def _queue(self) -> Turns:
        # A forked child must not wait for a thread of its parent.
        if (process := os.getpid()) not in self._turns:
            checks = self._context.checker().checks if self._context.gated else ()
            checks_s = sum(check.timeout for check in checks if check.command)
            self._turns.setdefault(process, Turns(self._config.lock_s + checks_s))
        return self._turns[process]

    def replay(self, key: str, edits: Edits) -> Receipt | None:
        """The first receipt, if this key has committed these edits. Others are `KeyReused`."""
        self._context.check_host_open()
        return self._replay(key, parse_edits(edits), wait=True)

    def _replay(self, key: str, edits: list[Edit], *, wait: bool) -> Receipt | None:
        with typed_errors("read the journal"):
            if wait:
                record = self._outcome(key, None)[1]
            else:
                record = earlier_commit(self._config, checked_key(key))
            if record is None:
                return None
            first = same_request(record, request_digest(edits))
            return to_receipt(first, self._config.can_undo(first.id))

    def _outcome(self, key: str, sent_at_ns: int | None) -> tuple[Outcome, KeyRecord | None]:
        may_recover = not self._context.policy.read_only
        return outcome(self._config, checked_key(key), sent_at_ns, may_recover=may_recover)

    def outcome(self, key: str, *, sent_at: datetime | float | None = None) -> Outcome:
        """Whether the key's commit happened. `sent_at` is when it was first sent."""
        self._context.check_host_open()
        try:
            if isinstance(sent_at, datetime):
                sent_at = sent_at.timestamp()
            sent_at_ns = None if sent_at is None else round(sent_at * 1_000_000) * 1000
        except (TypeError, ValueError, OverflowError, OSError):
            raise InvalidEdit("sent_at is a datetime, or seconds since the epoch.") from None
        with typed_errors("read the journal"):
            return self._outcome(key, sent_at_ns)[0]

    def check_run(self, run_id: str) -> CheckRun:
        """A recent run of checks here, such as one that `ValidationFailed` names."""
        return self._context.checker().find(self.root, run_id)

    def resolve(self, entry_id: str, how: Resolution) -> tuple[str, ...]:
        """End a recovery entry. Returns the files that hold whatever was set aside."""
        return self._resolve(entry_id, how)
