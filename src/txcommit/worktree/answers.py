"""The answers that a transaction has been given about the tree, and their check at commit."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

from txcommit.errors import Conflict, IoError, TxCommitError
from txcommit.models import Match
from txcommit.staging.paths import below
from txcommit.worktree.layer import Entries, Layer

_PATHS_IN_A_MESSAGE = 20


class Question(NamedTuple):
    name: str
    first: str
    options: dict[str, Any]
    subject: str
    """The path to name where the answer names none."""
    ask: Callable[[Layer], Any]

    @property
    def call(self) -> str:
        """As its asker wrote it."""
        given = "".join(f", {name}={value!r}" for name, value in self.options.items() if value)
        return f"{self.name}({self.first!r}{given})"


class Answer(NamedTuple):
    question: Question
    staged: Entries
    value: object
    drops_before: int


def _by_path(value: object, subject: str) -> dict[str, Hashable]:
    if not isinstance(value, list):
        return {subject: value} if value else {}
    found: dict[str, list[object]] = {}
    for item in value:
        found.setdefault(item.path if isinstance(item, Match) else item, []).append(item)
    return {path: tuple(items) for path, items in found.items()}


class Answers:
    def __init__(self) -> None:
        self._answers: dict[str, list[Answer]] = {}
        self._drops: list[tuple[object, str]] = []

    @classmethod
    def of(cls, answers: Iterable[Answer], drops: list[tuple[object, str]]) -> "Answers":
        made = cls()
        made._drops = drops
        for answer in answers:
            made._answers.setdefault(answer.question.call, []).append(answer)
        return made

    def parts(self) -> tuple[list[Answer], list[tuple[object, str]]]:
        return [each for answers in self._answers.values() for each in answers], self._drops

    def ask(self, question: Question, layer: Layer) -> Any:
        value = question.ask(layer)
        answer = Answer(question, layer.as_used(), value, len(self._drops))
        earlier = self._answers.setdefault(question.call, [])
        if not earlier or earlier[-1]._replace(question=question) != answer:
            earlier.append(answer)
        return value.copy() if isinstance(value, list) else value

    def note_drop(self, edit: object, path: str) -> None:
        """While this edit stays staged, what was said of the path before it is not relied on."""
        self._drops.append((edit, path))

    def check(self, edits: Iterable[object]) -> None:
        """Each question is asked of today's disk, under what was staged when it was first asked."""
        staged = set(map(id, edits)) if self._drops else set()
        stale: dict[str, str] = {}
        calls: dict[str, None] = {}
        for answer in self.parts()[0]:
            now = _ask_again(answer)
            if now != answer.value:
                subject = answer.question.subject
                before, after = _by_path(answer.value, subject), _by_path(now, subject)
                drops = self._drops[answer.drops_before :]
                dropped = [path for edit, path in drops if id(edit) in staged]
                for path in sorted(before.keys() | after.keys()) or [subject]:
                    is_same = path in before and before[path] == after.get(path)
                    if not (is_same or _is_under(path, dropped)):
                        stale[path] = _what_happened(answer, path in before, path in after)
                        calls[answer.question.call] = None
        if stale:
            told = ", ".join(map(repr, list(stale)[:_PATHS_IN_A_MESSAGE]))
            raise Conflict(
                f"The answer to {next(iter(calls))[:200]} has changed since it was given, at "
                f"{told}. Nothing was committed. Rebase, and ask again.",
                paths=stale,
                details={"changes": stale, "calls": list(calls)},
            )

    def renewed(self) -> "Answers":
        """For a rebase: the same questions, relied on as they are answered now."""
        answers, drops = self.parts()
        return self.of((each._replace(value=_ask_again(each)) for each in answers), drops)


def _ask_again(answer: Answer) -> object:
    try:
        return answer.question.ask(Layer(answer.staged))
    except TxCommitError as error:
        if isinstance(error, IoError) or "seconds" in error.details:
            raise
        return error.code  # A refusal is another answer.


def _is_under(path: str, folders: list[str]) -> bool:
    return any(not folder or below(folder, path) is not None for folder in folders)


def _what_happened(answer: Answer, was_there: bool, is_there: bool) -> str:
    if (was_there and is_there) or answer.question.call.startswith("grep"):
        return "modified"
    return "created" if is_there else "deleted"
