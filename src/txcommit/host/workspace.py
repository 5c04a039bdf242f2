"""One reader's view of one folder under a host."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from txcommit.checks.run import Checkpoint, CheckRun
from txcommit.commit import inquiry
from txcommit.commit.engine import same_request
from txcommit.commit.files import typed_errors
from txcommit.commit.records import KeyRecord, to_receipt
from txcommit.errors import InvalidEdit, TxCommitError
from txcommit.host.transaction import Context, Transaction, checked_key, raise_refusal
from txcommit.models import Document, HistoryLimits, Outcome, Preview, Receipt, Resolution
from txcommit.staging.draft import Draft
from txcommit.staging.paths import StrPath
from txcommit.staging.previewing import make_preview
from txcommit.staging.request import Edit, Edits, parse_edits, request_digest


class Workspace:
    def __init__(
        self,
        context: Context,
        history_limits: HistoryLimits | None,
        resolve: Callable[[str, Resolution], tuple[str, ...]],
    ) -> None:
        self._context = context
        self._engine = context.engine
        self._history_limits = history_limits
        self._resolve = resolve

    @property
    def root(self) -> str:
        return self._engine.root

    def __repr__(self) -> str:
        return f"Workspace({self.root!r})"

    def read(self, path: StrPath, *, encoding: str | None = None, whole: bool = True) -> Document:
        """The file as it is now. Pass `whole=False` if the reader will be shown only a part."""
        context = self._context
        context.check_host_open()
        draft = Draft(self._engine.fs, self.root, context.rules, context.limits)
        return draft.read(path, encoding=encoding, whole=whole)

    def note_shown(self, document: Document) -> None:
        """The reader has now seen all of a document that it read with `whole=False`."""
        self._context.rules.note_read(document.path, document.version, True)

    def begin(self) -> Transaction:
        self._context.check_host_open()
        return Transaction(self._context)

    def apply(
        self,
        edits: Edits,
        *,
        key: str | None = None,
        digest: str | None = None,
        expected_head: str | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> Receipt:
        """Stage edits given as data, run the required checks, and commit.

        A key that has committed returns its receipt. `checkpoint` may raise to stop in time.
        """
        parsed = parse_edits(edits)
        self._context.check_host_open()
        self._context.policy.check_may_write()
        # Either way a crash is recovered first, or the edits would meet half a commit.
        if key is None:
            with suppress(OSError, TxCommitError):
                self._engine.recover(0)
        elif earlier := self._replay(key, parsed, wait=False):
            return earlier
        staged = False
        try:
            transaction = self.begin()
            transaction._stage_parsed(parsed)
            staged = True
            return transaction.validate_and_commit(
                key=key, digest=digest, expected_head=expected_head, checkpoint=checkpoint
            )
        except TxCommitError as error:
            # The edits may have failed only because another try with this key has just won.
            harmless = error.outcome == "not_committed" and not error.preserved
            may_have_lost = harmless and error.code != "WorkspaceBusy"
            if key and may_have_lost and (earlier := self._replay(key, parsed, wait=True)):
                return earlier
            if key and not staged:
                raise_refusal(self._engine, key, parsed, error)
            raise

    def replay(self, key: str, edits: Edits) -> Receipt | None:
        """The first receipt, if this key has committed these edits. Others are `KeyReused`."""
        self._context.check_host_open()
        return self._replay(key, parse_edits(edits), wait=True)

    def _replay(self, key: str, edits: list[Edit], *, wait: bool) -> Receipt | None:
        with typed_errors("read the journal"):
            if wait:
                record = self._outcome(key, None)[1]
            else:
                record = inquiry.earlier_commit(self._engine, checked_key(key))
        return None if record is None else to_receipt(same_request(record, request_digest(edits)))

    def _outcome(self, key: str, sent_at_ns: int | None) -> tuple[Outcome, KeyRecord | None]:
        may_recover = not self._context.policy.read_only
        return inquiry.outcome(self._engine, checked_key(key), sent_at_ns, may_recover=may_recover)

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

    def history(self) -> list[Receipt]:
        """The commits that can still be reverted, newest first."""
        with typed_errors("read the history"):
            return self._engine.history.receipts()

    def show(self, receipt_id: str) -> Preview:
        """What a retained commit did."""
        with typed_errors("read the history"):
            return make_preview(self._engine.history.load(receipt_id), revision=0)

    def revert(self, receipt_id: str) -> Transaction:
        """A transaction in which the inverse of a retained commit is staged."""
        transaction = self.begin()
        transaction.revert(receipt_id)
        return transaction

    def prune_history(self, limits: HistoryLimits | None = None) -> int:
        """Forget the oldest commits until the rest fit. Returns how many were forgotten."""
        self._context.check_host_open()
        self._context.policy.check_may_write()
        with typed_errors("prune the history"):
            return self._engine.history.prune(limits or self._history_limits or HistoryLimits(0, 0))

    def purge_history(self) -> int:
        return self.prune_history(HistoryLimits(0, 0))

    def resolve(self, entry_id: str, how: Resolution) -> tuple[str, ...]:
        """End a recovery entry. Returns the files that hold whatever was set aside."""
        return self._resolve(entry_id, how)
