"""A draft that can be committed."""

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from txcommit.checks.run import CheckRun
from txcommit.commit.engine import Request
from txcommit.commit.recovery.outcome import earlier_commit, same_request
from txcommit.disk.files import typed_errors
from txcommit.errors import (
    Conflict,
    DigestMismatch,
    InvalidEdit,
    NotApproved,
    TransactionClosed,
    TxCommitError,
    ValidationFailed,
)
from txcommit.history.packs import fits
from txcommit.host.approval import Approval
from txcommit.host.asynchronous import run_to_completion
from txcommit.host.context import Context
from txcommit.host.git_head import HeadGuard
from txcommit.host.keys import checked_key, checked_text, raise_refusal
from txcommit.host.programs import Programs
from txcommit.host.storing import Storing
from txcommit.host.viewing import Viewing
from txcommit.journal.records import encode_text, to_receipt
from txcommit.models import Check, Checkpoint, CheckReport, Receipt, changed
from txcommit.plan import Plan, Summary
from txcommit.staging.paths import StrPath
from txcommit.staging.planning import check_writable, summarise
from txcommit.staging.previewing import digest_of
from txcommit.staging.request import Edit, Edits, naming, parse_edits, request_digest

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from txcommit.checks.evidence import Evidence
    from txcommit.worktree.answers import Answers, Question

T = TypeVar("T")


class _Options(NamedTuple):
    key: str | None
    digest: str | None
    expected_head: str | None
    message: str | None


class Transaction(Storing, Programs, Viewing):
    """As a context manager it validates and commits on a clean exit, and discards otherwise."""

    def __init__(
        self, context: Context, guard: HeadGuard, loop: "AbstractEventLoop | None"
    ) -> None:
        super().__init__(context, guard)
        self._loop = loop
        self._evidence: Evidence | None = None
        self._answers: Answers | None = None
        with typed_errors("read the git head"):
            self._head = guard.look()
        self._request: Request | None = None
        self._receipt: Receipt | None = None
        self._lost: TxCommitError | None = None
        """How its last try lost a race, if it is to be staged again under the lock."""

    @property
    def receipt(self) -> Receipt | None:
        """Set once it has committed, even if an interrupt or a cancellation hid the reply."""
        request = self._request
        if request and request.receipt:
            self._close("committed")
            self._receipt, self._request = to_receipt(request.receipt, request.undoable), None
        return self._receipt

    @property
    def is_open(self) -> bool:
        """False once it has committed or was rolled back."""
        return self.receipt is None and self._closed is None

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

    def _answer(self, question: "Question") -> Any:
        from txcommit.worktree.answers import Answers
        from txcommit.worktree.layer import Layer

        with self._mutex:
            self._check_open()
            overlay, self._answers = self._tree.overlay, self._answers or Answers()
            layer = Layer(overlay.staged, overlay.staged_names)
            try:
                return self._answers.ask(question, layer)
            finally:
                # They hid the disk from the question, so it must not change even after an undo.
                overlay.read.update(layer.used)

    def drop(self, path: StrPath) -> None:
        with self._mutex:
            super().drop(path)
            if self._answers is not None:
                located = self._tree.locate(
                    os.fspath(path), follow=False, lookup=self._tree.overlay.peek
                )
                self._answers.note_drop(self._edits[-1], located)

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
                        call = getattr(self, parameters.pop("op"))
                        call(*parameters.pop("hunk_ids", ()), **parameters)
            except BaseException:
                while self.revision > revision:
                    self.undo()
                self._undone = undone
                raise

    def _may_repeat(self, error: Conflict | ValidationFailed) -> bool:
        """Whether the commit may only have lost a race, and edits just parts of files."""
        if error.action == "fix_edit" or error.outcome != "not_committed" or error.preserved:
            return False
        # A file that is deleted, moved or made anew would take the winner's change with it.
        return bool(self._edits) and all(
            file.old is None or (file.new and file.new.origin == file.path)
            for file in summarise(self._tree.overlay).files
        )

    def _stage_again_after(self, error: Conflict | ValidationFailed) -> bool:
        """Stage the same edits on the files as they are now. False if that cannot help."""
        before = digest_of(summarise(self._tree.overlay))
        self._stage_again(error)
        if not self._context.gated and self._context.approve is None:
            self._lost = error
        # A check that went stale for another reason would only do so again.
        return isinstance(error, Conflict) or digest_of(summarise(self._tree.overlay)) != before

    def _stage_again(self, lost: TxCommitError) -> None:
        """If it fails, nothing is staged."""
        edits = self.edits
        while self.undo():
            pass
        try:
            with self._context.rules.in_step():
                self._stage_parsed(edits)
        except TxCommitError as error:
            # The edits did fit, so what the caller must learn is that the file has changed.
            if isinstance(lost, Conflict):
                raise lost from error
            raise

    def _can_undo(self, summary: Summary) -> bool:
        return fits(summary, self._context.history)

    def rebase(self) -> None:
        with typed_errors("read the git head"):
            self._guard.check(self._head, None)
        with self._mutex:
            self._check_open()
            with typed_errors("read the workspace"):
                answers = self._answers and self._answers.renewed()
            super().rebase()
            self._answers = answers

    def _asking(self, work: Callable[[Approval | None], T]) -> T:
        approve = self._context.approve
        return work(None) if approve is None else Approval(approve, self._loop).run(work)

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
        names = checks if checks is None or isinstance(checks, str) else list(checks)

        def start(approval: Approval | None) -> CheckRun:
            with self._mutex:
                self._check_open()
                return self._runs().start(names, key, partial(self._refusal, approval), fresh=fresh)

        return self._asking(start)

    def _runs(self) -> "Evidence":
        if self._evidence is None:
            from txcommit.checks.evidence import Evidence

            context = self._context
            self._evidence = Evidence(context.checker(), context.source(), self._staged)
        return self._evidence

    def _staged(self) -> tuple[int, Summary] | None:
        with self._mutex:
            return None if self._closed else (self.revision, summarise(self._tree.overlay))

    def _refusal(self, approval: Approval | None, commands: tuple[Check, ...]) -> str | None:
        try:
            self._ask(approval, commands)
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
        message: str | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> Receipt:
        """Run the required checks that have no current pass, then commit.

        `checkpoint` is called while they run and once before the commit, and may raise to stop.
        """
        if self._context.gated and self.receipt is None:
            run = self._asking(self._start_required)
            if run is not None:
                run.wait(checkpoint=checkpoint)
        if checkpoint is not None:
            checkpoint()
        return self.commit(key=key, digest=digest, expected_head=expected_head, message=message)

    def _start_required(self, approval: Approval | None) -> CheckRun | None:
        with self._mutex:
            self._check_open()
            runs = self._runs()
            due = runs.blocking()
            return runs.start(due, None, partial(self._ask, approval), fresh=False) if due else None

    def commit(
        self,
        *,
        key: str | None = None,
        digest: str | None = None,
        expected_head: str | None = None,
        message: str | None = None,
    ) -> Receipt:
        """Write all that is staged, durably, or none of it. A failure keeps what is staged."""
        return self._asking(
            partial(self._commit_once, _Options(key, digest, expected_head, message))
        )

    async def commit_async(
        self,
        *,
        key: str | None = None,
        digest: str | None = None,
        expected_head: str | None = None,
        message: str | None = None,
    ) -> Receipt:
        """As `commit`, in a thread. After a cancellation, `receipt` says whether it happened."""
        commit = partial(self._commit_once, _Options(key, digest, expected_head, message))
        if (approve := self._context.approve) is None:
            return await run_to_completion(partial(commit, None))
        return await Approval(approve, None).run_async(commit)

    def _commit_once(self, options: _Options, approval: Approval | None) -> Receipt:
        key, expected_head = options.key, options.expected_head
        checked_text(options.message, "A message")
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
                    return self._commit(options, approval)
            except TxCommitError as error:
                if isinstance(key, str) and not (self._request and self._request.begun):
                    raise_refusal(self._context.engine, key, self._edits, error)
                raise
            finally:
                self._context.after_commit()

    def _commit(self, options: _Options, approval: Approval | None) -> Receipt:
        key, digest, expected_head, message = options
        engine = self._context.engine
        plan = self._plan()
        assert plan.summary is not None
        held = ExitStack() if self._context.policy.require_read else None
        request = Request(plan, under_lock=partial(self._look_again, expected_head, held))
        request.message, request.author = encode_text(message), encode_text(self._author)
        request.reverts = self._sole_revert()
        if key is not None:
            request.key, request.digest = checked_key(key), request_digest(self._edits)
            # A retry gets its first receipt without being judged, or approved, a second time.
            judged = digest is not None or self._context.approve is not None or self._context.gated
            if judged and (earlier := earlier_commit(engine.config, request.key)) is not None:
                first = same_request(earlier, request.digest)
                self._receipt = to_receipt(first, engine.config.can_undo(first.id))
                self._close("committed")
                return self._receipt
        self._judge(plan, plan.summary, digest, approval)
        if plan.changes:
            self._context.before_commit()
        self._request = request
        try:
            engine.commit(request)
        finally:
            try:
                if request.receipt is not None:
                    self._close("committed")
                    if not request.replayed:
                        self._note_own_commit(request.plan.summary)
            finally:
                if held is not None:
                    held.close()
        assert self.receipt is not None
        return self.receipt

    def _judge(
        self, plan: Plan, summary: Summary, digest: str | None, approval: Approval | None
    ) -> None:
        if digest is not None and digest != digest_of(summary):
            raise DigestMismatch(
                "What is staged is not what was previewed. Nothing was committed. Preview again."
            )
        check_writable(summary, self._restored)
        self._require_passes(summary)
        if plan.changes or plan.respellings:
            self._ask(approval)

    def _require_passes(self, summary: Summary) -> None:
        if self._context.gated:
            self._runs().require_passes(self.revision, summary)

    def _look_again(self, expected_head: str | None, held: ExitStack | None) -> None:
        """Under the workspace's lock. What `held` takes is kept until the commit is noted."""
        request = self._request
        assert request is not None
        self._guard.check(self._head, expected_head)
        self._check_same_project()
        if self._answers is not None:
            self._answers.check(self._edits)
        if self._lost is not None and request.plan.changes:
            # No other commit can come between now, so a second try does not lose again.
            self._stage_again(self._lost)
            request.plan = self._plan()
            check_writable(summarise(self._tree.overlay))
        assert request.plan.summary is not None
        # An input may have changed during the wait for the approver, or for the lock.
        self._require_passes(request.plan.summary)
        if held is not None:
            held.enter_context(self._context.rules.in_step())

    def _ask_to_run(self, command: Check) -> None:
        self._asking(lambda approval: self._ask(approval, (command,)))

    def _ask(self, approval: Approval | None, commands: tuple[Check, ...] = ()) -> None:
        """For leave to commit, or to run these commands: they can do all that a commit can."""
        if approval is not None:
            preview = changed(self.preview(), commands=commands) if commands else self.preview()
            approval.require(preview, self.preview)

    def _note_own_commit(self, summary: Summary | None) -> None:
        if self._context.policy.require_read and summary is not None:
            self._context.rules.note_commit(
                [
                    (file.path, new.version, new.origin, file.old.version if file.old else "")
                    for file in summary.files
                    if (new := file.new) is not None
                ]
            )
