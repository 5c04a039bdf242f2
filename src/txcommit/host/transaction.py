"""A draft that can be committed."""

from collections.abc import Callable, Iterable
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, NoReturn, Self

from msgspec import Struct

from txcommit.checks.run import Checkpoint, CheckRun
from txcommit.commit import inquiry
from txcommit.commit.engine import Engine, Request, same_request
from txcommit.commit.files import typed_errors
from txcommit.commit.plan import Plan, Summary
from txcommit.commit.records import encode_key, to_receipt
from txcommit.errors import (
    DigestMismatch,
    InvalidEdit,
    LimitExceeded,
    NotApproved,
    TransactionClosed,
    TxCommitError,
)
from txcommit.host.asynchronous import run_to_completion
from txcommit.host.git_head import check_head, current_head
from txcommit.host.policy import Policy, WorkspaceRules
from txcommit.models import Check, CheckReport, Limits, Preview, Receipt, changed
from txcommit.staging.carrying import Carrier, inverse
from txcommit.staging.draft import Draft
from txcommit.staging.planning import check_writable, summarise
from txcommit.staging.previewing import digest_of
from txcommit.staging.request import Edit, Edits, as_edit, naming, parse_edits, request_digest

if TYPE_CHECKING:
    from txcommit.checks.checker import Checker
    from txcommit.checks.evidence import Evidence

MAX_KEY_CHARACTERS = 1024

Approver = Callable[[Preview], bool]


def checked_key(key: str) -> bytes:
    if not isinstance(key, str) or not key:
        raise InvalidEdit("A key is a string that is not empty.", action="new_key")
    if len(key) > MAX_KEY_CHARACTERS:
        raise LimitExceeded(f"A key has at most {MAX_KEY_CHARACTERS} characters.", action="new_key")
    return encode_key(key)


def raise_refusal(engine: Engine, key: str, edits: list[Edit], error: TxCommitError) -> NoReturn:
    told = inquiry.refusal(engine, encode_key(key), request_digest(edits), error)
    if told is error:
        raise error
    raise told from error


class Context(Struct, frozen=True):
    """What a host lends to the transactions of one workspace."""

    engine: Engine
    policy: Policy
    rules: WorkspaceRules
    limits: Limits
    approve: Approver | None
    check_host_open: Callable[[], None]
    before_commit: Callable[[], None]
    after_commit: Callable[[], None]
    checker: Callable[[], "Checker"]
    gated: bool
    """Whether any check is required."""


class Transaction(Draft):
    """As a context manager it validates and commits on a clean exit, and discards otherwise."""

    def __init__(self, context: Context) -> None:
        engine = context.engine
        super().__init__(engine.fs, engine.root, context.rules, context.limits)
        self._context = context
        self._evidence: Evidence | None = None
        with typed_errors("read the git head"):
            self._head = current_head(engine.fs, engine.root)
        self._request: Request | None = None
        self._receipt: Receipt | None = None

    @property
    def receipt(self) -> Receipt | None:
        """Set once it has committed, even if an interrupt or a cancellation hid the reply."""
        request = self._request
        if request and request.receipt:
            self._close("committed")
            self._receipt, self._request = to_receipt(request.receipt), None
        return self._receipt

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is not None:
            self.rollback()
        elif self._closed is None:
            self.validate_and_commit()

    def _check_open(self) -> None:
        if self._request and self._request.receipt:  # An interrupt came before it was closed.
            self._close("committed")
        super()._check_open()
        self._context.check_host_open()

    def apply(self, edits: Edits) -> None:
        """Stage edits given as data, each as one revision. If one fails, none stays."""
        self._stage_parsed(parse_edits(edits))

    def _stage_parsed(self, edits: list[Edit]) -> None:
        with self._mutex:
            self._check_open()
            revision, undone = self.revision, list(self._undone)
            try:
                for index, edit in enumerate(edits):
                    parameters = dict(edit)
                    with naming(index):
                        getattr(self, parameters.pop("op"))(**parameters)
            except BaseException:
                while self.revision > revision:
                    self.undo()
                self._undone = undone
                raise

    def revert(self, receipt_id: str) -> None:
        """Stage the inverse of an earlier commit. Later edits elsewhere in its files stay."""
        history = self._context.engine.history
        self._stage(
            as_edit("revert", receipt_id=receipt_id),
            lambda tree: Carrier(tree).carry(*inverse(history.load(receipt_id)), undoing=True),
        )

    def rebase(self) -> None:
        with typed_errors("read the git head"):
            self._check_head(None)
        super().rebase()

    def _check_head(self, expected: str | None) -> None:
        engine = self._context.engine
        check_head(engine.fs, engine.root, self._head, expected)

    def validate(
        self, checks: Iterable[str] | None = None, *, key: str | None = None, fresh: bool = False
    ) -> CheckReport:
        """As `start_validation`, and wait for the report."""
        return self.start_validation(checks, key=key, fresh=fresh).wait()

    def start_validation(
        self, checks: Iterable[str] | None = None, *, key: str | None = None, fresh: bool = False
    ) -> CheckRun:
        """Start the host's checks, or those named, on what is staged now.

        The same key gives the same run again. `fresh` reuses no earlier pass.
        """
        if key is not None:
            checked_key(key)
        with self._mutex:
            self._check_open()
            return self._runs().start(checks, key, self._refusal, fresh=fresh)

    def _runs(self) -> "Evidence":
        if self._evidence is None:
            from txcommit.checks.evidence import Evidence

            context = self._context
            self._evidence = Evidence(context.checker(), context.engine.root, self._staged)
        return self._evidence

    def _staged(self) -> tuple[int, Summary] | None:
        with self._mutex:
            return None if self._closed else (self.revision, summarise(self._tree.overlay))

    def _refusal(self, commands: tuple[Check, ...]) -> str | None:
        try:
            self._ask(commands)
        except NotApproved as error:
            return error.message
        return None

    def rollback(self) -> None:
        """Discard what is staged, and cancel its checks."""
        with self._mutex:
            if self._evidence is not None and self._closed is None:
                self._evidence.cancel()
            super().rollback()

    def validate_and_commit(
        self,
        *,
        key: str | None = None,
        digest: str | None = None,
        expected_head: str | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> Receipt:
        """Run the required checks that have no current pass, then commit.

        `checkpoint` is called while they run and once before the commit, and may raise to stop.
        """
        if self._context.gated and self.receipt is None:
            with self._mutex:
                self._check_open()
                runs = self._runs()
                due = runs.blocking()
                run = runs.start(due, None, self._ask, fresh=False) if due else None
            if run is not None:
                run.wait(checkpoint=checkpoint)
        if checkpoint is not None:
            checkpoint()
        return self.commit(key=key, digest=digest, expected_head=expected_head)

    def commit(
        self, *, key: str | None = None, digest: str | None = None, expected_head: str | None = None
    ) -> Receipt:
        """Write all that is staged, durably, or none of it. A failure keeps what is staged."""
        with self._mutex:
            if self.receipt is not None and key is not None and key == self.receipt.key:
                return self.receipt
            if self.receipt is not None:
                raise TransactionClosed(
                    "This transaction has already committed. Begin a new one.", outcome="committed"
                )
            if not isinstance(expected_head, str | None):
                raise InvalidEdit("expected_head is a branch or a commit, as a string.")
            self._check_open()
            self._context.policy.check_may_write()
            self._request = None
            try:
                with typed_errors("commit"):
                    return self._commit(key, digest, expected_head)
            except TxCommitError as error:
                if isinstance(key, str) and not (self._request and self._request.begun):
                    raise_refusal(self._context.engine, key, self._edits, error)
                raise
            finally:
                self._context.after_commit()

    async def commit_async(
        self, *, key: str | None = None, digest: str | None = None, expected_head: str | None = None
    ) -> Receipt:
        """As `commit`, in a thread. After a cancellation, `receipt` says whether it happened."""
        commit = partial(self.commit, key=key, digest=digest, expected_head=expected_head)
        return await run_to_completion(commit)

    def _commit(self, key: str | None, digest: str | None, expected_head: str | None) -> Receipt:
        engine = self._context.engine
        plan = self._plan()
        assert plan.summary is not None
        request = Request(plan, under_lock=partial(self._look_again, plan.summary, expected_head))
        if key is not None:
            request.key, request.digest = checked_key(key), request_digest(self._edits)
            # A retry gets its first receipt without being judged, or approved, a second time.
            judged = digest is not None or self._context.approve is not None or self._context.gated
            if judged and (earlier := inquiry.earlier_commit(engine, request.key)) is not None:
                self._receipt = to_receipt(same_request(earlier, request.digest))
                self._close("committed")
                return self._receipt
        self._judge(plan, plan.summary, digest)
        if plan.changes:
            self._context.before_commit()
        self._request = request
        try:
            engine.commit(request)
        finally:
            if request.receipt is not None:
                self._close("committed")
                if not request.replayed:
                    self._note_own_commit(plan.summary)
        assert self.receipt is not None
        return self.receipt

    def _judge(self, plan: Plan, summary: Summary, digest: str | None) -> None:
        if digest is not None and digest != digest_of(summary):
            raise DigestMismatch(
                "What is staged is not what was previewed. Nothing was committed. Preview again."
            )
        check_writable(summary)
        self._require_passes(summary)
        if plan.changes or plan.respellings:
            self._ask()

    def _require_passes(self, summary: Summary) -> None:
        if self._context.gated:
            self._runs().require_passes(self.revision, summary)

    def _look_again(self, summary: Summary, expected_head: str | None) -> None:
        self._check_head(expected_head)
        # An input may have changed during the wait for the approver, or for the lock.
        self._require_passes(summary)

    def _ask(self, commands: tuple[Check, ...] = ()) -> None:
        """For leave to commit, or to run these commands: they can do all that a commit can."""
        approve = self._context.approve
        if approve is None:
            return
        preview = changed(self.preview(), commands=commands) if commands else self.preview()
        paths = [file.path for file in preview.files]
        result = "No command was run." if commands else "Nothing was committed."
        try:
            answer = approve(preview)
        except Exception as error:
            raise NotApproved(
                f"The approver failed with {error!r}. {result}", paths=paths
            ) from error
        # Not merely true: a coroutine that nobody awaited is true too.
        if answer is not True:
            raise NotApproved(f"The change was not approved. {result}", paths=paths)
        if self.preview().digest != preview.digest:
            raise DigestMismatch(f"The transaction changed while it was being approved. {result}")

    def _note_own_commit(self, summary: Summary) -> None:
        if self._context.policy.require_read:
            self._context.rules.note_commit(
                [
                    (file.path, new.version, new.origin, file.old.version if file.old else "")
                    for file in summary.files
                    if (new := file.new) is not None
                ]
            )
