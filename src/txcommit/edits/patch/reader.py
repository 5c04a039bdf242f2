"""A patch's lines, freed of what saving or quoting it added."""

import os
import re

from txcommit.edits.endings import CR, CRLF, LF
from txcommit.edits.lines import split_lines
from txcommit.edits.text import MARK, TextFile
from txcommit.errors import InvalidPatch

# Senders add stars and spaces to an envelope's markers, and change their case.
MARKER = rb"\*\*[* \t]*+(?i:%s)[* \t]*+\r?$"
BEGIN_PATCH = MARKER % b"Begin Patch"
COMMIT_START = rb"(?:From|commit) [0-9a-f]{40,64}\b"
SEARCH = rb"<{5,9} ?SEARCH>?[ \t]*+\r?$"
_START = rb"(?:%s|%s|diff --git |--- .*\n[ \t]*\+\+\+ |%s)" % (BEGIN_PATCH, SEARCH, COMMIT_START)
_FIRST_HEADER = re.compile(rb"^%s.*" % _START, re.MULTILINE)
_INDENTED_HEADER = re.compile(rb"^([ \t]+)%s" % _START, re.MULTILINE)
_IN_QUOTES = re.compile(r"""(?:[ab]/)?(?:([`'"]|\*\*).+\1|[\u2018\u201c].+[\u2019\u201d])""")


class Reader:
    """Every line ends in LF, and `line` is empty after the last."""

    def __init__(self, patch: str | bytes) -> None:
        source = TextFile(patch if isinstance(patch, bytes) else b"")
        data = source.body if isinstance(patch, bytes) else source.to_body(patch.removeprefix(MARK))
        if data.find(LF, 0, -1) < 0 and data.find(CR, 0, -2) >= 0:
            raise InvalidPatch(
                "The patch's lines end in CR alone. Send it with LF or CRLF endings."
            )
        header = _FIRST_HEADER.search(data)
        if not header and (indented := _INDENTED_HEADER.search(data)):
            data = (LF + data).replace(LF + indented[1], LF)[1:]
            header = _FIRST_HEADER.search(data)
        self.is_envelope = bool(header and header[0].startswith(b"*"))
        self.has_blocks = bool(header and header[0].startswith(b"<"))
        self.was_utf16 = source.codec != "utf-8"
        # No program ends a header in CR, so this one was added to every line afterwards.
        self.was_crlf = bool(header and header[0].endswith(b"\r"))
        if self.was_crlf:
            data = data.replace(CRLF, LF).removesuffix(b"\r")
        self.lines = split_lines(data)
        self.ends_mid_line = bool(data) and not data.endswith(LF)
        if self.ends_mid_line:
            self.lines[-1] += LF
        self.at = 0

    @property
    def line(self) -> bytes:
        return self.get(self.at)

    def get(self, index: int) -> bytes:
        return self.lines[index] if index < len(self.lines) else b""

    def take(self) -> bytes:
        self.at += 1
        return self.get(self.at - 1)

    def starts_file(self, index: int) -> bool:
        return self.get(index).startswith(b"--- ") and self.get(index + 1).startswith(b"+++ ")

    def is_cut_from(self, whole: bytes) -> bool:
        """Whether the patch stops on the current line, part of the way through `whole`."""
        is_last = self.at == len(self.lines) - 1
        return self.ends_mid_line and is_last and whole.startswith(self.line[:-1])

    def invalid(self, problem: str, index: int | None = None) -> InvalidPatch:
        """An error about the current line, or the one at `index`."""
        index = min(self.at if index is None else index, len(self.lines) - 1)
        return InvalidPatch(
            f"Line {index + 1} of the patch, {shown(self.get(index))}: {problem}",
            details={"patch_line": index + 1},
        )


def shown(line: bytes) -> str:
    return repr(line[:120].rstrip(CRLF).decode("utf-8", "backslashreplace"))


def as_path(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")


def is_in_quotes(name: str) -> bool:
    """Whether a name is marked up as it would be in prose."""
    return bool(_IN_QUOTES.match(name))


def has_foreign_separator(name: str) -> bool:
    return "\\" in name and os.sep != "\\"
