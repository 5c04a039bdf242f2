"""Asks the user, in `confirm` mode.

The approver never waits. Where it has no answer it unwinds the call, which has changed nothing
yet; the question is put, and the call is made again. So no thread or lock is held while a person
thinks, and one flow serves both protocols: up to 2025-11-25 the server sends the question, and from
2026-07-28 it returns the question and the client repeats the call.
"""

import secrets
import shlex
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import anyio
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp.types import (
    CallToolRequestParams,
    ElicitRequest,
    ElicitRequestFormParams,
    ElicitResult,
    InputRequiredResult,
)
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from txcommit import NotApproved, Preview, PreviewFile

MAX_FILES_NAMED = 200
MAX_QUESTIONS_OPEN = 64
# A client may never come back with its answer, so a turn also ends by itself.
_TURN_S = 60.0
_REASON = {"type": "string", "title": "To refuse, say why", "description": "Empty for a yes."}
_FORM = {"type": "object", "properties": {"reason": _REASON}}
_REQUEST = "approval"

Subject = tuple[str, str, tuple[str, ...]]
"""What an answer holds for: the workspace, the digest, and the commands, if it is about them."""


class Question(BaseException):
    """Not an Exception, which the library would take for a no."""

    def __init__(self, subject: Subject, message: str, paths: list[str]) -> None:
        self.subject = subject
        self.message = message
        self.files = {(subject[0], path) for path in paths}


@dataclass
class Answers:
    """Those given during one call."""

    given: dict[Subject, bool | str] = field(default_factory=dict)
    workspace: str = ""
    """Set by the tool, since a preview does not say where it is."""


answers: ContextVar[Answers] = ContextVar("answers")


def _verdict(answer: ElicitResult) -> bool | str:
    """Only an acceptance is sure to carry the form, so one with a reason is a no."""
    reason = (answer.content or {}).get("reason")
    return (isinstance(reason, str) and reason.strip()) or answer.action == "accept"


def approve(preview: Preview) -> bool | str:
    call = answers.get()
    subject = call.workspace, preview.digest, tuple(check.name for check in preview.commands)
    if subject not in call.given:
        paths = [file.path for file in preview.files]
        raise Question(subject, _describe(preview, call.workspace), paths)
    return call.given[subject]


def _describe(preview: Preview, workspace: str) -> str:
    lines = [f"Commit these changes in {workspace!r}?"]
    if preview.commands:
        lines = [
            "Run these commands? They execute the changed code, with this server's rights.",
            *(f"  {check.name}: {shlex.join(check.command)}" for check in preview.commands),
            f"They run on a copy of {workspace!r} with these changes:",
        ]
    changes = [
        *map(_describe_file, preview.files),
        *(f"deleted folder {path!r}" for path in preview.folders_deleted),
        *(f"created folder {path!r}" for path in preview.folders_created),
    ]
    lines += (f"  {change}" for change in changes[:MAX_FILES_NAMED])
    if len(changes) > MAX_FILES_NAMED:
        deletions = sum(each.startswith("deleted") for each in changes[MAX_FILES_NAMED:])
        lines.append(f"  and {len(changes) - MAX_FILES_NAMED} more ({deletions} deleted)")
    return "\n".join(lines)


def _describe_file(file: PreviewFile) -> str:
    source = f"{file.old_path!r} to " if file.old_path else ""
    notes = ["link" if file.link else "binary" if file.binary else f"+{file.added} -{file.removed}"]
    if file.new_mode is not None and file.new_mode != file.old_mode:
        notes.append(f"mode {file.new_mode:o}")
    return f"{file.kind.replace('_', ' ')} {source}{file.path!r} ({', '.join(notes)})"


@dataclass
class _Turn:
    call: Answers
    files: set[tuple[str, str]]
    deadline: float
    ended: anyio.Event


class Consent:
    """One connection's open questions."""

    def __init__(self) -> None:
        self._open: dict[str, tuple[Answers, Subject]] = {}
        self._turns: list[_Turn] = []

    async def take_turn(self, call: Answers, question: Question) -> bool:
        """Calls whose answer another commit has made stale ask about a file one at a time.

        Side by side, each yes would spoil all the others. True if the call must now be made again.
        """
        asked_before = any(subject[2] == question.subject[2] for subject in call.given)
        if not asked_before or any(turn.call is call for turn in self._turns):
            return False
        while rival := self._rival(question):
            with anyio.CancelScope(deadline=rival.deadline):
                await rival.ended.wait()
        self._turns.append(
            _Turn(call, question.files, anyio.current_time() + _TURN_S, anyio.Event())
        )
        return True

    def _rival(self, question: Question) -> _Turn | None:
        self._turns = [turn for turn in self._turns if turn.deadline > anyio.current_time()]
        return next((turn for turn in self._turns if turn.files & question.files), None)

    def end_turn(self, call: Answers) -> None:
        for turn in self._turns:
            if turn.call is call:
                turn.ended.set()
        self._turns = [turn for turn in self._turns if turn.call is not call]

    def resume(self, params: CallToolRequestParams) -> Answers:
        """An answer counts once, and only for a question that this server put."""
        if params.request_state not in self._open:
            return Answers()
        call, subject = self._open.pop(params.request_state)
        answer = (params.input_responses or {}).get(_REQUEST)
        if isinstance(answer, ElicitResult):
            call.given[subject] = _verdict(answer)
        return call

    async def ask(
        self, context: ServerRequestContext[Any], call: Answers, question: Question
    ) -> InputRequiredResult | None:
        """Adds the answer to `call`, or returns the reply that will bring it."""
        capabilities = context.session.client_capabilities
        able = capabilities.elicitation if capabilities else None
        # An empty capability dates from before there were modes, and means forms.
        if able is None or (able.form is None and able.url is not None):
            raise NotApproved(
                "This server asks the user before it commits or runs a command, and this client "
                "does not support elicitation. Nothing was done."
            )
        if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            if len(self._open) >= MAX_QUESTIONS_OPEN:
                del self._open[next(iter(self._open))]
            self._open[state := secrets.token_hex(16)] = call, question.subject
            form = ElicitRequestFormParams(message=question.message, requested_schema=_FORM)
            return InputRequiredResult(
                input_requests={_REQUEST: ElicitRequest(params=form)}, request_state=state
            )
        try:
            answer = await context.session.elicit_form(question.message, _FORM, context.request_id)
        except (MCPError, ValueError) as error:
            raise NotApproved(f"Asking the user failed: {error}. Nothing was done.") from error
        call.given[question.subject] = _verdict(answer)
        return None
