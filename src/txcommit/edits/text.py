"""Between a file's bytes and its text, keeping encoding, byte order mark and line endings."""

import codecs
import re
from collections.abc import Iterable
from functools import cached_property, lru_cache

import webencodings

from txcommit.edits.endings import CR, LF, Endings, sole_ending, with_ending
from txcommit.edits.lines import common_ends
from txcommit.errors import EncodingError, InvalidEdit

MARK = "\ufeff"
# These codecs write a mark of their own, which an existing file may not have.
_WITHOUT_MARK = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}
_NOT_FOR_FILES = {"idna", "punycode", "undefined", "unicode-escape", "raw-unicode-escape"}
_NEWLINES = (None, "", "\n", "\r\n", "\r")
_SURROGATE = re.compile("[\ud800-\udfff]")
_WIDE_CHARACTERS = re.compile(rb"(?:[^\0]\0){2}|(?:\0[^\0]){2}")
_NON_ASCII = re.compile("[^\0-\x7f\udc80-\udcff]")

# The bytes from a start to an end offset, and what replaces them.
Splice = tuple[int, int, bytes]


def codec_name(encoding: str | None) -> str:
    """Python's own name for a text encoding."""
    if encoding is None:
        return "utf-8"
    try:
        name = codecs.lookup(encoding).name
        if name not in _NOT_FOR_FILES:
            "\n".encode(name)
            return name
    except (LookupError, TypeError, ValueError):
        pass
    raise EncodingError(
        f"{encoding!r} is not a text encoding. Use a Python codec name such as 'utf-8' or 'cp1252'."
    )


@lru_cache(maxsize=64)
def _codec_and_mark(start: bytes, name: str) -> tuple[str, bytes]:
    name = _WITHOUT_MARK.get(name, name)
    if name.startswith("utf-32"):
        # The web has no UTF-32, and would take its mark for UTF-16's.
        marks = {codecs.BOM_UTF32_LE: "utf-32-le", codecs.BOM_UTF32_BE: "utf-32-be"}
        return (marks[start], start) if start in marks else (name, b"")
    fallback = webencodings.Encoding(name, codecs.lookup(name))
    _, found = webencodings.decode(start, fallback, "ignore")
    if found is fallback:
        return name, b""
    return found.codec_info.name, MARK.encode(found.codec_info.name)


def splice(body: bytes, splices: Iterable[Splice]) -> bytes:
    """`body` with splices that are in order and do not overlap."""
    view = memoryview(body)
    result = bytearray()
    done = 0
    for start, end, new in splices:
        result += view[done:start]
        result += new
        done = end
    return b"".join((result, view[done:]))


class TextFile:
    """A file seen as `body`: UTF-8 without a mark, whatever its own encoding.

    Edits work on the body, so the usual file is never decoded.
    """

    def __init__(self, data: bytes, encoding: str | None = None, path: str = "") -> None:
        self.data = data
        self.path = path
        name = codec_name(encoding)
        self.codec, self.mark = _codec_and_mark(data[:4], name)
        self._is_assumed = encoding is None and not self.mark
        if not data and name in _WITHOUT_MARK:
            self.mark = MARK.encode(self.codec)
        unit_bytes = {"utf-16": 2, "utf-32": 4}.get(self.codec[:6], 1)
        self._errors = "surrogateescape" if unit_bytes == 1 else "surrogatepass"
        self.body_errors = "surrogateescape" if self.codec == "utf-8" else "surrogatepass"
        # Part of a code unit is no character, and stays behind the text.
        self._end = len(data) - len(data) % unit_bytes

    @cached_property
    def text(self) -> str:
        try:
            return str(memoryview(self.data)[len(self.mark) : self._end], self.codec, self._errors)
        except UnicodeError as error:
            raise self._error(f"cannot be read as {self.codec}. Pass its encoding=") from error

    @cached_property
    def body(self) -> bytes:
        if self.codec == "utf-8":
            return self.data[len(self.mark) :]
        return self.text.encode("utf-8", self.body_errors)

    @cached_property
    def is_valid(self) -> bool:
        if self.codec != "utf-8":
            return not _SURROGATE.search(self.text)
        return is_utf8(self.data)

    def to_body(self, text: str) -> bytes:
        """`text` in the form that the body has."""
        try:
            return text.encode("utf-8", self.body_errors)
        except UnicodeEncodeError as error:
            raise self._unwritable(error.object[error.start]) from error

    def from_body(self, part: bytes) -> str:
        return part.decode("utf-8", self.body_errors)

    def check_insertion(self, new: str, replaced: bytes) -> None:
        """Refuse characters whose bytes would be a guess, unless they were there before."""
        if new.isascii() or self.is_valid:
            return
        if set(_NON_ASCII.findall(new)).difference(self.from_body(replaced)):
            raise self._error(
                f"is not valid {self.codec}, so there is no telling how to write non-ASCII text "
                "into it. Pass its encoding="
            )

    def check_place(self, offset: int) -> None:
        """UTF-16 can be valid UTF-8 too, and an edit in the wrong one shifts all that follows."""
        if self._is_assumed and _WIDE_CHARACTERS.search(self.body, max(0, offset - 4), offset + 4):
            raise self._error(
                "has NUL bytes between its characters, as UTF-16 does. Pass its encoding=: "
                "'utf-16-le', 'utf-16-be' or 'utf-8'"
            )

    def encode(self, text: str) -> bytes:
        """`text` in the file's encoding, with no mark."""
        if self._errors == "surrogatepass":
            for half in set(_SURROGATE.findall(text)):
                if half not in self.text:
                    raise self._unwritable(half)
        try:
            return text.encode(self.codec, self._errors)
        except UnicodeEncodeError as error:
            raise self._unwritable(error.object[error.start]) from error

    def with_body(self, body: bytes) -> bytes:
        """The file's bytes after an edit of its body."""
        if self.codec == "utf-8":
            return self.mark + body
        old, new = self.text, self.from_body(body)
        if new == old:
            return self.data
        start, end = len(self.mark), self._end
        if self.encode(old) == self.data[start:end]:
            return self.mark + self.encode(new) + self.data[end:]
        # Some encodings, such as cp932, have two spellings of one character.
        head, tail = common_ends(old, new)
        start += len(self.encode(old[:head]))
        end -= len(self.encode(old[len(old) - tail :]))
        result = self.data[:start] + self.encode(new[head : len(new) - tail]) + self.data[end:]
        is_exact = self.encode(old[head : len(old) - tail]) == self.data[start:end]
        if not is_exact or decode(result, self.codec) != new:
            raise self._error(
                f"has characters that {self.codec} would write back as other bytes. "
                "Make smaller edits, or edit it as bytes"
            )
        return result

    def _unwritable(self, character: str) -> EncodingError:
        return self._error(
            f"cannot hold {character!r}, which {self.codec} has no bytes for. "
            "Change the text, or pass another encoding="
        )

    def _error(self, predicate: str) -> EncodingError:
        if not self.path:
            return EncodingError(f"The text {predicate}.")
        return EncodingError(f"{self.path!r} {predicate}.", paths=[self.path])


def is_utf8(data: bytes) -> bool:
    if data.isascii():
        return True
    # In pieces, since one wide character makes a whole string four bytes a character.
    pieces = (data[start : start + (1 << 20)] for start in range(0, len(data), 1 << 20))
    try:
        for _ in codecs.iterdecode(pieces, "utf-8"):
            pass
    except UnicodeDecodeError:
        return False
    return True


def decode(data: bytes, encoding: str | None = None) -> str:
    """The text without its mark, with line endings as they are and undecodable bytes carried."""
    return TextFile(data, encoding).text


def encode(
    text: str,
    like: bytes | None,
    *,
    encoding: str | None = None,
    newline: str | None = None,
    path: str,
) -> bytes:
    """A whole file's bytes, in the encoding, mark and line endings of the old ones, `like`."""
    if newline not in _NEWLINES:
        raise InvalidEdit(
            f"newline={newline!r} for {path!r} must be one of {_NEWLINES}.", paths=[path]
        )
    file = TextFile(like or b"", encoding, path)
    if (like or file.mark) and text.startswith(MARK) and not file.text.startswith(MARK):
        text = text[1:]
    # With a named encoding and none of the old bytes kept, nothing is guessed.
    if not text.isascii() and (encoding is None or _SURROGATE.search(text)):
        file.check_insertion(text, file.body)
    body = file.to_body(text)
    if newline:
        if sole_ending(file.body) == CR:
            body = with_ending(body, LF).replace(CR, LF)
        body = with_ending(body, newline.encode())
    elif newline is None and like and (CR in body or CR in file.body) and body != file.body:
        body = Endings(file.body).fit(body, 0, len(file.body))
    if file.codec == "utf-8" or (like and body == file.body):
        return file.with_body(body)
    return file.mark + file.encode(file.from_body(body))
