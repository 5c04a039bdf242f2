"""Finds the lines of one file that hold a text, or match a regular expression."""

import codecs
import re
import time
from collections.abc import Iterator
from contextlib import suppress

from txcommit.edits.text import codec_name, decode
from txcommit.errors import EncodingError, InvalidEdit, LimitExceeded

MAX_PATTERN_CHARACTERS = 1 << 16
MAX_REPEATS = 100_000
WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)

# These can match in a line that stands alone, and fail where the next line follows it.
_SEES_PAST_THE_LINE = re.compile(r"\(\?(?:<?!|>|\(|[a-z]*[-s])|\\[AZzGB]|[*+?}]\+")
_PIECE = re.compile(
    r"\\[NpP]\{[^{}]*\}|\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*+\]|\{(?!(?:\d+,?|,)\d*\})", re.DOTALL
)
_REPEAT_OR_GROUP = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]|\{(\d+)|[()]", re.DOTALL)


def _for_the_engine(pattern: str) -> str:
    """With the meaning that `re` gives it, and no class that could run on over many lines."""

    def piece(found: re.Match[str]) -> str:
        text = found[0]
        if text == "{":  # To `regex` it can start a fuzzy match.
            return r"\{"
        is_wide = text.startswith("[^") or any(
            each in text for each in (r"\W", r"\D", r"\s\S", r"\S\s")
        )
        return rf"(?:(?!\n){text})" if is_wide else text

    return _PIECE.sub(piece, pattern)


def _size_when_compiled(pattern: str) -> int:
    """`regex` writes out each counted repeat, so nested ones multiply."""
    sizes, last = [0], 1
    for piece in _REPEAT_OR_GROUP.finditer(pattern):
        if piece[0] == "(":
            sizes.append(1)
        elif piece[1]:
            sizes[-1] += last * int(piece[1][:9])
        else:
            last = sizes.pop() if piece[0] == ")" and len(sizes) > 1 else 1
            sizes[-1] += last
    return sum(sizes)


class Matcher:
    def __init__(
        self, pattern: str, *, regex: bool, ignore_case: bool, encoding: str | None
    ) -> None:
        if not isinstance(pattern, str):
            raise InvalidEdit(f"A pattern must be str, not {type(pattern).__name__}.")
        if len(pattern) > MAX_PATTERN_CHARACTERS or (
            regex and _size_when_compiled(pattern) > MAX_REPEATS
        ):
            raise LimitExceeded("The pattern is too long, or repeats too often.")
        if not regex and ("\n" in pattern or "\r" in pattern):
            raise InvalidEdit("A search looks at one line at a time. Search for one of the lines.")
        self._pattern = pattern
        self._encoding = None if codec_name(encoding) == "utf-8" else encoding
        self._expression = None
        self._line_by_line = regex and _SEES_PAST_THE_LINE.search(pattern) is not None
        self.deadline = float("inf")
        self.needle = b""
        """Bytes that a file must hold, unless it starts with one of `WIDE_MARKS`."""
        if regex or ignore_case:
            # Unlike `re`, it can be given a time limit.
            import regex as engine

            flags = engine.MULTILINE | (engine.IGNORECASE if ignore_case else 0)
            try:
                source = _for_the_engine(pattern) if regex else engine.escape(pattern)
                self._expression = engine.compile(source, flags, cache_pattern=False)
            except (engine.error, ValueError, KeyError, RecursionError) as error:
                raise InvalidEdit(f"The regular expression is not valid: {error}.") from None
        elif self._encoding is None:
            with suppress(UnicodeError):
                self.needle = pattern.encode("utf-8", "surrogateescape")

    def is_binary(self, start: bytes) -> bool:
        """Going by a file's first bytes alone."""
        return b"\0" in start and self._encoding is None and not start.startswith(WIDE_MARKS)

    def _search(self, text: str, start: int = 0) -> int:
        if self._expression is None:
            return text.find(self._pattern, start)
        left_s = max(self.deadline - time.monotonic(), 1e-6)
        found = self._expression.search(text, start, timeout=left_s)
        return -1 if found is None else found.start()

    def lines(self, data: bytes) -> Iterator[tuple[int, str]]:
        """Each with its number. Raises TimeoutError at the deadline."""
        if self.is_binary(data):
            return
        try:
            text = decode(data, self._encoding)
        except EncodingError:  # It only starts as if it had a mark, or is not in that encoding.
            return
        if "\0" in text:
            return
        if "\r" in text:
            text = text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")
        number, counted, start = 1, 0, 0
        while start < len(text):
            found = start if self._line_by_line else self._search(text, start)
            if found < 0 or (start := text.rfind("\n", 0, found) + 1) == len(text):
                return
            end = text.find("\n", found)
            end = len(text) if end < 0 else end
            line = text[start:end]
            if self._expression is None or self._search(line) >= 0:
                number, counted = number + text.count("\n", counted, start), start
                yield number, line
            elif time.monotonic() > self.deadline:
                raise TimeoutError
            start = end + 1
