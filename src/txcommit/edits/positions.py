"""Applying the Language Server Protocol's text edits to one file."""

import codecs
import re
from collections.abc import Iterator, Sequence
from typing import Annotated

from msgspec import Meta, Struct

from txcommit.edits.endings import CR, CRLF, LF, Endings
from txcommit.edits.text import Splice, TextFile, splice
from txcommit.errors import InvalidEdit

POSITION_ENCODINGS = ("utf-8", "utf-16", "utf-32")
_LINE_END = re.compile(rb"\r\n?|\n")
_MAX_CHARACTER_BYTES = 4
_SKIP_FROM_LINES, _SKIP_BYTES = 200, 4096


class Position(Struct, frozen=True, order=True):
    line: Annotated[int, Meta(ge=0)]
    character: Annotated[int, Meta(ge=0)]

    def __str__(self) -> str:
        return f"{self.line}:{self.character}"


class Range(Struct, frozen=True, order=True):
    start: Position
    end: Position


class TextEdit(Struct, rename="camel"):
    range: Range
    new_text: str
    # Some servers mark a snippet with 2. Its text has placeholders, which are not for the file.
    insert_text_format: Annotated[int, Meta(le=1)] | None = None


def apply_text_edits(file: TextFile, edits: Sequence[TextEdit], position_encoding: str) -> bytes:
    """Every range refers to the file as it is now. Insertions at one place keep their order."""
    file.check_not_wide()
    return file.with_body(splice(file.body, _splices(file, edits, position_encoding)))


def _splices(file: TextFile, edits: Sequence[TextEdit], position_encoding: str) -> Iterator[Splice]:
    ranges = {edit.range for edit in edits}
    cursor = _Cursor(file, position_encoding)
    offsets = {at: cursor.go_to(at) for at in sorted({p for r in ranges for p in (r.start, r.end)})}
    endings = Endings(file.body)
    done = 0
    for edit in sorted(edits, key=lambda edit: edit.range):
        start, end = offsets[edit.range.start], offsets[edit.range.end]
        if start < done or end < start:
            problem = "ends before it starts" if end < start else "overlaps another"
            raise InvalidEdit(
                f"The range {edit.range.start}-{edit.range.end} in {file.path!r} {problem}. "
                "Give separate ranges in the text as it was before any of these edits.",
                paths=[file.path],
            )
        file.check_insertion(edit.new_text, file.body[start:end])
        new = endings.fit(file.to_body(edit.new_text), start, end)
        # A server that read the file with its endings translated puts back each CR, as Jedi does.
        yield start, end, new.removesuffix(CR) if file.body.startswith(CRLF, end) else new
        done = end


class _Cursor:
    """Turns rising positions into offsets in one pass. One past an end means that end."""

    def __init__(self, file: TextFile, position_encoding: str) -> None:
        self._file = file
        self._encoding = position_encoding
        self._line_end = _LINE_END.search(file.body)
        self._line = self._column = self._offset = 0

    def _skip_towards(self, line: int) -> None:
        """Count whole blocks of lines at once. It stops at the start of a line, before `line`."""
        body, start = self._file.body, self._offset
        while end := body.find(LF, start + _SKIP_BYTES) + 1:
            endings = body.count(LF, start, end)
            if body.find(CR, start, end) >= 0:
                endings += body.count(CR, start, end) - body.count(CRLF, start, end)
            if self._line + endings >= line:
                break
            self._line, start = self._line + endings, end
        if start > self._offset:
            self._column, self._offset, self._line_end = 0, start, _LINE_END.search(body, start)

    def go_to(self, position: Position) -> int:
        body = self._file.body
        if position.line - self._line > _SKIP_FROM_LINES:
            self._skip_towards(position.line)
        while self._line < position.line:
            if self._line_end is None:
                return len(body)
            self._line, self._column, self._offset = self._line + 1, 0, self._line_end.end()
            self._line_end = _LINE_END.search(body, self._offset)
        line_end = self._line_end.start() if self._line_end else len(body)
        units = position.character - self._column
        # One character more than is needed, so that the cut cannot split any that counts.
        stop = min(self._offset + (units + 1) * _MAX_CHARACTER_BYTES, line_end)
        ahead = body[self._offset : stop]
        if ahead[:units].isascii():
            self._offset += min(units, len(ahead))
        elif self._file.is_unknown:
            # In any encoding a byte is at most one unit, or three once it is turned into UTF-8.
            if units < (line_end - self._offset) * (3 if self._encoding == "utf-8" else 1):
                raise self._file.needs_encoding(f"where position {position} is")
            self._offset = line_end
        else:
            text, _ = codecs.utf_8_decode(ahead, self._file.body_errors, stop == line_end)
            self._offset += self._span(text, position)
        self._column = position.character
        return self._offset

    def _span(self, ahead: str, position: Position) -> int:
        """How many bytes lie between the cursor and the position."""
        units = position.character - self._column
        size = 0
        for character in ahead:
            if units <= 0:
                break
            width = len(character.encode("utf-8", self._file.body_errors))
            size += width
            if self._encoding == "utf-8":
                units -= width
            else:
                units -= 2 if width == 4 and self._encoding == "utf-16" else 1
        if units < 0:
            raise InvalidEdit(
                f"Position {position} in {self._file.path!r} is inside a character when counted "
                f"in {self._encoding}. Pass the position_encoding= that the server uses.",
                paths=[self._file.path],
            )
        return size
