"""Pages of files, and how much of each version a reader has been shown."""

import threading

from txcommit import Document, InvalidEdit
from txcommit.mcp.arguments import PAGE_CHARACTERS, ReadFile
from txcommit.mcp.replies import is_lossy
from txcommit.mcp.results import FilePage

MAX_FILES_IN_PART = 1000
MAX_SPANS_A_FILE = 1000

_Text = tuple[str, str, str, str | None]
"""A workspace, a path, a version and an encoding."""


def page_of(text: str, start: int, limit: int = PAGE_CHARACTERS) -> tuple[str, int | None]:
    """The page, which ends with a line if it can, and where the next one starts."""
    if start > len(text):
        raise InvalidEdit(f"'from' is {start}, but there are only {len(text)} characters.")
    end = start + min(limit, PAGE_CHARACTERS)
    if end >= len(text):
        return text[start:], None
    end = text.rfind("\n", start, end) + 1 or end
    return text[start:end], end


def _start_of(line: int, text: str) -> int:
    start = 0
    if line == 0:
        raise InvalidEdit("'line' counts from 1, or from -1 at the end of the file.")
    if line < 0:
        before = text.removesuffix("\n").rsplit("\n", min(-line, len(text)))
        return len(before[0]) + 1 if len(before) > -line else 0
    for passed in range(1, line):
        start = text.find("\n", start) + 1
        if not start:
            raise InvalidEdit(f"'line' is {line}, but the file ends in line {passed}.")
    return start


class Pages:
    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._spans: dict[_Text, list[tuple[int, int]]] = {}

    def show(self, workspace: str, document: Document, asked: ReadFile) -> FilePage:
        if asked.line is not None and asked.start:
            raise InvalidEdit("Give 'from' or 'line', not both.")
        text = document.text
        start = asked.start if asked.line is None else _start_of(asked.line, text)
        limit = asked.limit
        if asked.lines is not None:
            *lines, _ = text[start : start + PAGE_CHARACTERS].split("\n", min(asked.lines, limit))
            limit = (
                min(limit, sum(map(len, lines)) + len(lines))
                if len(lines) == asked.lines
                else limit
            )
        page, next_from = page_of(text, start, limit)
        whole = len(page) == len(text)
        if not whole:
            key = workspace, document.path, document.version, asked.encoding
            whole = self._add(key, start, start + len(page)) == [(0, len(text))]
        return FilePage(
            document.path,
            document.version,
            page,
            text.count("\n", 0, start) + 1,
            next_from,
            len(text),
            whole,
            is_lossy(page),
        )

    def _add(self, key: _Text, start: int, end: int) -> list[tuple[int, int]]:
        """All that has been shown. Forgetting some of it only asks for another read."""
        with self._mutex:
            spans: list[tuple[int, int]] = []
            for low, high in sorted([*self._spans.pop(key, []), (start, end)]):
                if spans and low <= spans[-1][1]:
                    spans[-1] = spans[-1][0], max(high, spans[-1][1])
                else:
                    spans.append((low, high))
            self._spans[key] = spans[:MAX_SPANS_A_FILE]
            if len(self._spans) > MAX_FILES_IN_PART:
                del self._spans[next(iter(self._spans))]
            return spans
