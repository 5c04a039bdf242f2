"""Standard output and standard error. Users' text stays text, and a lost reader stops nothing."""

import dataclasses
import os
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any, TextIO

import click

# Controls but tab and LF, what reorders or breaks a line, and undecodable bytes.
_UNSAFE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_HUNK_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def harmless(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def shown(name: str) -> str:
    """A name within one line: bare, unless that would hide or fake a part of it."""
    plain = name.isprintable() and name == name.strip() and not name.startswith(("'", '"'))
    return name if plain else repr(name)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def public_fields(record: Any) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(record))
    return {name: getattr(record, name) for name in names if not name.startswith("_")}


def _as_plain(value: object) -> object:
    if dataclasses.is_dataclass(value):
        return public_fields(value)
    return value.isoformat() if isinstance(value, datetime) else str(value)


class Stream:
    """Remembers a failed write instead of raising it, since a commit may already stand."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self.failure: OSError | None = None
        self.is_terminal = stream is not None and stream.isatty()
        self.can_draw = self.is_terminal and os.environ.get("TERM") != "dumb"
        self._coloured = self.can_draw and not os.environ.get("NO_COLOR")

    def line(self, text: str = "", **style: Any) -> None:
        self._write_text(self._styled(harmless(text), style) + "\n")

    def text(self, text: str) -> None:
        self._write_text(harmless(text.replace("\r\n", "\n")))

    def json(self, value: object) -> None:
        # Not msgspec, which refuses an undecodable name. Being ASCII, this is safe on a terminal.
        import json

        self._write(json.dumps(value, default=_as_plain).encode() + b"\n")

    def diff(self, diff: bytes) -> None:
        if self.is_terminal:
            self._write_text("".join(self._for_reading(diff)))
        else:
            self._write(diff)

    def _for_reading(self, diff: bytes) -> Iterator[str]:
        part = "header"
        for line in harmless(diff.decode("utf-8", "surrogateescape")).split("\n")[:-1]:
            if line.startswith("diff --git "):
                part = "header"
            elif part == "binary":
                continue
            elif line == "GIT binary patch":
                part, line = "binary", "Binary content is not shown on a terminal."
            elif line.startswith("@@"):
                part = "hunk"
            colour = _HUNK_COLOURS.get(line[:1])
            style = {"bold": True} if part == "header" else {"fg": colour} if colour else {}
            yield self._styled(line, style) + "\n"

    def _styled(self, text: str, style: dict[str, Any]) -> str:
        return click.style(text, **style) if style and self._coloured else text

    def _write_text(self, text: str) -> None:
        if self._stream is not None:
            self._write(text.encode(self._stream.encoding, "backslashreplace"))

    def _write(self, data: bytes) -> None:
        if self._stream is None or self.failure is not None:
            return
        try:
            rest = memoryview(data)
            while rest:
                rest = rest[self._stream.buffer.write(rest) :]
            self._stream.buffer.flush()
        except OSError as error:
            self.failure = error
            # Or Python's own flush at exit fails again, and replaces the exit code.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
