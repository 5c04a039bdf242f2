"""Anthropic's text editor tool, `text_editor_20250728`."""

import asyncio
import posixpath
import re
from contextlib import suppress
from typing import Any

import msgspec
from anthropic.lib.tools import BetaAsyncBuiltinFunctionTool, BetaBuiltinFunctionTool, ToolError
from anthropic.types.beta import BetaToolTextEditor20250728Param
from msgspec import Struct

from txcommit import AmbiguousMatch, Document, InvalidEdit, NotAFile, TxCommitError
from txcommit.integrations.tools import FileTools, Place, explain, printable

__all__ = ["AsyncTextEditor", "TextEditor"]

# As `insert` counts them: a CR alone ends a line only in a file that has no other ending.
_ENDING, _CR = re.compile(r"\r?\n"), re.compile(r"\r")


class _Command(Struct, tag_field="command"):
    path: str


class _View(_Command, tag="view"):
    view_range: tuple[int, int] | None = None


class _Create(_Command, tag="create"):
    file_text: str


class _Replace(_Command, tag="str_replace"):
    old_str: str
    new_str: str | None = None


class _Insert(_Command, tag="insert"):
    insert_line: int
    insert_text: str | None = None
    new_str: str | None = None
    """Anthropic has documented the text under both names."""


class _Editor(FileTools):
    def __init__(self, workspace: Place = ".", *, max_characters: int = 100_000, **options: Any):
        super().__init__(workspace, **options)
        self._max_characters = max_characters

    def to_dict(self) -> BetaToolTextEditor20250728Param:
        return {
            "type": "text_editor_20250728",
            "name": "str_replace_based_edit_tool",
            "max_characters": self._max_characters,
        }

    def _call(self, given: object) -> str:
        try:
            return printable(
                self._run(msgspec.convert(given, _View | _Create | _Replace | _Insert))
            )
        except msgspec.ValidationError as error:
            commands = "The commands are view, create, str_replace and insert."
            raise ToolError(printable(f"InvalidEdit: {error}. {commands}")) from error
        except AmbiguousMatch as error:
            raise ToolError(
                f"AmbiguousMatch: old_str is in the file more than once, at the lines "
                f"{error.details['lines']}. Add surrounding lines to single out one place."
            ) from error
        except TxCommitError as error:
            raise ToolError(explain(error)) from error

    def _run(self, command: _View | _Create | _Replace | _Insert) -> str:
        path = command.path
        if isinstance(command, _View):
            try:
                document = self._view.read(path, whole=False)
            except NotAFile:
                return self._listing(path)
            return self._numbered(document, command.view_range)
        if isinstance(command, _Create):
            self._apply({"op": "write", "path": path, "data": command.file_text})
            return f"Wrote {path!r}."
        if isinstance(command, _Replace):
            old, new = command.old_str, command.new_str or ""
            self._apply({"op": "replace", "path": path, "old": old, "new": new})
            return f"Replaced the text in {path!r}."
        text = command.new_str if command.insert_text is None else command.insert_text
        if text is None:
            raise InvalidEdit("insert needs insert_text.")
        self._apply({"op": "insert", "path": path, "line": command.insert_line, "text": text})
        # An earlier call in the same message may have moved the lines.
        around = max(command.insert_line - 2, 1), command.insert_line + text.count("\n") + 3
        shown = self._numbered(self._view.read(path, whole=False), around)
        return f"Inserted the text after line {command.insert_line} of {path!r}:\n{shown}"

    def _listing(self, folder: str) -> str:
        """Two levels deep."""
        lines, size = [], 0
        for name in self._view.list(folder):
            path, inner = posixpath.join(folder, name), None
            with suppress(TxCommitError):  # It is a file, or may not be entered.
                inner = self._view.list(path)
            found = [name] if inner is None else [f"{name}/{each}" for each in ("", *inner)]
            lines += found
            size += sum(map(len, found)) + len(found)
            if size > self._max_characters:
                shown = "\n".join(lines)[: self._max_characters].rpartition("\n")[0]
                return f"{shown}\n[The list is cut short. View a folder further down.]"
        return "\n".join(lines) or "The folder is empty."

    def _numbered(self, document: Document, view_range: tuple[int, int] | None) -> str:
        path, text = document.path, document.text
        if "\0" in text:
            self._view.note_shown(document)  # There is no more to see.
            raise NotAFile(f"{path!r} is not text. It has {len(document.data):,} bytes.")
        lines = (_ENDING if "\n" in text else _CR).split(text)
        lines = lines if lines[-1] else lines[:-1]
        first, last = view_range or (1, -1)
        last = len(lines) if last == -1 else min(last, len(lines))
        if view_range and not 1 <= first <= max(last, not lines):
            raise InvalidEdit(
                f"{path!r} has {len(lines)} lines, and view_range is {list(view_range)}."
            )
        shown, room = [], self._max_characters
        for number in range(first, last + 1):
            shown.append(f"{number}: {lines[number - 1]}"[:room])
            room -= len(shown[-1]) + 1
            if room < 0:
                advice = "Use view_range" if number > first else "That line is too long to show"
                shown.append(f"[Cut short in line {number} of {len(lines)}. {advice}.]")
                last = number - 1
                break
        self._note_lines(document, first, last, len(lines))
        return "\n".join(shown) or "The file is empty."


class TextEditor(_Editor, BetaBuiltinFunctionTool):
    """For `client.beta.messages.tool_runner`, or for a loop of your own."""

    def call(self, input: object) -> str:
        """Raises the SDK's `ToolError`, whose text is for the model."""
        return self._call(input)


class AsyncTextEditor(_Editor, BetaAsyncBuiltinFunctionTool):
    """For the tool runner of `AsyncAnthropic`."""

    async def call(self, input: object) -> str:
        return await asyncio.to_thread(self._call, input)
