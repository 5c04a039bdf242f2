"""A draft that can be committed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import TracebackType
from typing import Self

from txcommit.commit.engine import Engine, Request, same_request
from txcommit.commit.files import typed, typed_errors
from txcommit.commit.inquiry import earlier_commit
from txcommit.commit.plan import Plan, Summary
from txcommit.commit.records import encode_key, to_receipt
from txcommit.errors import DigestMismatch, InvalidEdit, LimitExceeded, NotApproved
from txcommit.host.asynchronous import run_to_completion
from txcommit.host.git_head import check_head, current_head
from txcommit.host.policy import Policy, WorkspaceRules
from txcommit.models import Limits, Preview, Receipt
from txcommit.staging.carrying import Carrier, inverse
from txcommit.staging.draft import Draft
from txcommit.staging.planning import check_writable
from txcommit.staging.previewing import digest_of
from txcommit.staging.request import Edit, Edits, as_edit, naming, parse_edits, request_digest

MAX_KEY_CHARACTERS = 1024

Approver = Callable[[Preview], bool]


def checked_key(key: str) -> bytes:
    if not isinstance(key, str) or not key:
        raise InvalidEdit("A key is a string that is not empty.", action="new_key")
    if len(key) > MAX_KEY_CHARACTERS:
        raise LimitExceeded(f"A key has at most {MAX_KEY_CHARACTERS} characters.", action="new_key")
    return encode_key(key)


@dataclass(frozen=True)
class Context:
    """What a host lends to the transactions of one workspace."""

    engine: Engine
    policy: Policy
    rules: WorkspaceRules
    limits: Limits
    approve: Approver | None
    check_host_open: Callable[[], None]
    after_commit: Callable[[], None]


class Transaction(Draft):
    """As a context manager it commits on a clean exit, and discards on an exception."""

    def __init__(self, context: Context) -> None:
        engine = context.engine
        super().__init__(engine.fs, engine.root, context.rules, context.limits)
        self._context = context
        with typed_errors("read the git head"):
            self._head = current_head(engine.fs, engine.root)
        self.receipt: Receipt | None = None
        """Set once it has committed, even if an interrupt or a cancellation hid the reply."""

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
            self.commit()

    def _check_open(self) -> None:
        super()._check_open()
        self._context.check_host_open()

    def apply(self, edits: Edits) -> None:
        """Stage edits given as data, each as one revision. If one fails, none stays."""
        self.stage_parsed(parse_edits(edits))

    def stage_parsed(self, edits: list[Edit]) -> None:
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

    def commit(
        self, *, key: str | None = None, digest: str | None = None, expected_head: str | None = None
    ) -> Receipt:
        """Write all that is staged, durably, or none of it. A failure keeps what is staged."""
        with self._mutex:
            if self.receipt is not None and key is not None and key == self.receipt.key:
                return self.receipt
            self._check_open()
            self._context.policy.check_may_write()
            try:
                return self._commit(key, digest, expected_head)
            except OSError as error:
                raise typed(error, "commit") from error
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
        request = Request(plan, under_lock=partial(self._check_head, expected_head))
        if key is not None:
            request.key, request.digest = checked_key(key), request_digest(self._edits)
            # A retry gets its first receipt without being judged, or approved, a second time.
            judged = digest is not None or self._context.approve is not None
            if judged and (earlier := earlier_commit(engine, request.key)) is not None:
                return self._finish(to_receipt(same_request(earlier, request.digest)))
        self._judge(plan, plan.summary, digest)
        try:
            engine.commit(request)
        finally:
            if request.receipt is not None:
                if not request.replayed:
                    self._note_own_commit(plan.summary)
                self._finish(to_receipt(request.receipt))
        assert self.receipt is not None
        return self.receipt

    def _judge(self, plan: Plan, summary: Summary, digest: str | None) -> None:
        if digest is not None and digest != digest_of(summary):
            raise DigestMismatch(
                "What is staged is not what was previewed. Nothing was committed. Preview again."
            )
        check_writable(summary)
        if self._context.approve is not None and (plan.changes or plan.respellings):
            self._ask(self._context.approve)

    def _ask(self, approve: Approver) -> None:
        preview = self.preview()
        paths = [file.path for file in preview.files]
        try:
            answer = approve(preview)
        except Exception as error:
            raise NotApproved(
                f"The approver failed with {error!r}. Nothing was committed.", paths=paths
            ) from error
        # Not merely true: a coroutine that nobody awaited is true too.
        if answer is not True:
            raise NotApproved("The change was not approved. Nothing was committed.", paths=paths)
        if self.preview().digest != preview.digest:
            raise DigestMismatch(
                "The transaction changed while it was being approved. Nothing was committed."
            )

    def _note_own_commit(self, summary: Summary) -> None:
        if self._context.policy.require_read:
            self._context.rules.note_commit(
                [
                    (file.path, new.version, new.origin, file.old.version if file.old else "")
                    for file in summary.files
                    if (new := file.new) is not None
                ]
            )

    def _finish(self, receipt: Receipt) -> Receipt:
        self.receipt = receipt
        self._close("committed")
        return receipt
