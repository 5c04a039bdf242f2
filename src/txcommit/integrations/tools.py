"""What the integrations share: where edits go, and how an error reads to a model."""

import asyncio
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import TracebackType
from typing import Any

from txcommit import (
    SECRET_FILES,
    Document,
    EncodingError,
    Host,
    InvalidConfig,
    OutsideAuthority,
    Transaction,
    TxCommitError,
    Workspace,
)

_UNDECODED = re.compile("[\ud800-\udfff]")
Place = str | os.PathLike[str] | Workspace


def printable(text: str) -> str:
    """No API takes the surrogates that stand for bytes that did not decode."""
    return _UNDECODED.sub("\ufffd", text)


def explain(error: TxCommitError) -> str:
    # An edit is sent alone, so its place in a list would only confuse.
    cause = error.__cause__ if "index" in error.details else None
    told = f"{error.code}: {cause or error}"
    if isinstance(error, EncodingError):
        told += " This tool cannot name an encoding, so keep to ASCII text there, or ask the user."
    if isinstance(error, OutsideAuthority):
        told += " Give a path from the project's top, such as 'src/main.py'."
    if error.outcome != "not_committed":
        told += f" The outcome is {error.outcome!r}: read the files before you go on."
    return printable(told)


class FileTools:
    """Commits each edit at once or, during a `turn`, stages it. One object serves one agent.

    Given a folder, it makes its own `Host` from `options`, which by default hides `SECRET_FILES`.
    """

    _require_read = True

    def __init__(
        self, workspace: Place = ".", *, author: str | None = None, **options: Any
    ) -> None:
        if not isinstance(workspace, Workspace):
            options.setdefault("hide", SECRET_FILES)
            options.setdefault("require_read", self._require_read)
            workspace = Host([workspace], **options).open(workspace, author=author)
        elif options or author:
            raise InvalidConfig("A Workspace has its host's options. Pass a folder to set others.")
        self.workspace = workspace
        self._transaction: Transaction | None = None
        self._refusal: TxCommitError | None = None
        self._lines_shown: dict[str, tuple[str, int]] = {}

    def turn(
        self, *, message: str | None = None, key: str | None = None, strict: bool = False
    ) -> "Turn":
        """A block, plain or `async`, whose edits are one transaction. It commits at the end.

        With `strict`, an edit that was refused is raised there instead.
        """
        return Turn(self, {"message": message, "key": key}, strict)

    @property
    def _view(self) -> Workspace | Transaction:
        return self._transaction or self.workspace

    def _note_lines(self, document: Document, first: int, last: int, total: int) -> None:
        """Pages that follow on from the first line add up to a read of the whole file."""
        version, shown = self._lines_shown.pop(document.path, ("", 0))
        shown = shown if version == document.version else 0
        shown = max(shown, last) if first <= shown + 1 else shown
        if shown >= total:
            self._view.note_shown(document)
        else:
            self._lines_shown[document.path] = document.version, shown

    @contextmanager
    def _editing(self) -> Iterator[Workspace | Transaction]:
        try:
            yield self._view
        except TxCommitError as error:
            self._refusal = self._refusal or error
            raise

    def _apply(self, edit: Mapping[str, Any]) -> None:
        with self._editing() as view:
            view.apply([edit])


class Turn:
    """If the commit is refused, its transaction stays open, so it can be rebased or stored."""

    def __init__(self, tools: FileTools, options: dict[str, Any], strict: bool) -> None:
        self._tools = tools
        self._strict = strict
        self._options = options

    def __enter__(self) -> Transaction:
        if self._tools._transaction is not None:
            raise InvalidConfig("A turn is under way. Give each agent file tools of its own.")
        self._tools._refusal = None
        self._transaction = self._tools._transaction = self._tools.workspace.begin()
        return self._transaction

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        transaction = self._transaction
        try:
            if kind is not None:
                transaction.rollback()
            elif transaction.is_open and self._strict and self._tools._refusal:
                raise self._tools._refusal
            elif transaction.is_open and transaction.revision:
                transaction.validate_and_commit(**self._options)
            else:  # It only looked, and has nothing that a later change could make stale.
                transaction.rollback()
        finally:
            self._tools._transaction = None

    async def __aenter__(self) -> Transaction:
        return self.__enter__()

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        await asyncio.to_thread(self.__exit__, kind, error, traceback)
