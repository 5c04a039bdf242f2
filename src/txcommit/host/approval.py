"""Asks the host's approver, which may answer at once or return an awaitable.

An awaitable is never waited for under a transaction's mutex, where a task that touched the
transaction would stop the very loop that has to answer. The work unwinds, having changed nothing,
and runs again with the answer.
"""

from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from txcommit.errors import DigestMismatch, NotApproved
from txcommit.host.asynchronous import CannotWait, run_to_completion, wait_for
from txcommit.models import Preview

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")
Approver = Callable[[Preview], bool | str | Awaitable[bool | str]]
"""Only True is a yes. A string is a no, and its reason."""


class _Unanswered(BaseException):
    """Not an Exception, which would be taken for a no."""


class Approval:
    """The one question of a commit, or of a run of checks."""

    def __init__(self, approve: Approver, loop: "AbstractEventLoop | None") -> None:
        self._approve = approve
        self._loop = loop
        self._asked: Preview | None = None
        self._answer: object = None
        self._error: BaseException | None = None

    def run(self, work: Callable[["Approval"], T]) -> T:
        try:
            return work(self)
        except _Unanswered:
            try:
                wait_for(self._await_answer, self._loop)
            except CannotWait as error:
                self._error = error
        finally:
            self._drop_awaitable()
        return work(self)

    async def run_async(self, work: Callable[["Approval"], T]) -> T:
        """The work runs in a thread, and the answer is awaited by the caller's own task."""
        try:
            return await run_to_completion(partial(work, self))
        except _Unanswered:
            await self._await_answer()
        finally:
            self._drop_awaitable()
        return await run_to_completion(partial(work, self))

    async def _await_answer(self) -> None:
        import asyncio

        awaitable, self._answer = self._answer, None
        assert isinstance(awaitable, Awaitable)
        try:
            self._answer = await awaitable
        except (Exception, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            # A question that somebody else cancelled is a no. Our own cancellation goes on.
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            self._error = error

    def _drop_awaitable(self) -> None:
        if isinstance(self._answer, Coroutine):
            self._answer.close()

    def require(self, preview: Preview, staged: Callable[[], Preview]) -> None:
        """Returns only after a yes to this preview, if it is still what is staged."""
        if self._asked is None:
            self._asked = preview
            try:
                self._answer = self._approve(preview)
            except Exception as error:
                self._error = error
            if isinstance(self._answer, Awaitable):
                raise _Unanswered
        paths = [file.path for file in preview.files]
        result = "No command was run." if preview.commands else "Nothing was committed."
        if isinstance(self._error, CannotWait):
            raise NotApproved(
                f"The approver is async, and this call blocks its event loop. {result} Await "
                "tx.commit_async(), or make the call through asyncio.to_thread().",
                paths=paths,
            )
        if self._error is not None:
            raise NotApproved(
                f"The approver failed with {self._error!r}. {result}", paths=paths
            ) from self._error
        if isinstance(self._answer, str) and (reason := self._answer.strip()):
            raise NotApproved(
                f"The change was not approved. {result} The reason given: {reason}",
                paths=paths,
                action="fix_edit",
                details={"reason": reason},
            )
        if self._answer is not True:
            raise NotApproved(f"The change was not approved. {result}", paths=paths)
        asked = self._asked
        if staged().digest != asked.digest or any(
            c not in asked.commands for c in preview.commands
        ):
            raise DigestMismatch(f"The transaction changed while it was being approved. {result}")
