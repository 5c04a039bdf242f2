"""Between a file's bytes and its text, keeping encoding, byte order mark and line endings.

A file's encoding is the one that its mark or the caller names, and otherwise UTF-8. No other is
ever chosen. Where the bytes show that UTF-8 may be wrong, and it matters, the edit is refused.
"""

import codecs
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

from txcommit.edits.endings import CR, LF, Endings, sole_ending, with_ending
from txcommit.edits.lines import common_ends
from txcommit.errors import EncodingError, InvalidEdit

MARK = "\ufeff"
# UTF-32 comes first, since its little-endian mark starts with that of UTF-16.
_MARKS = {
    "utf-8": codecs.BOM_UTF8,
    "utf-32-le": codecs.BOM_UTF32_LE,
    "utf-32-be": codecs.BOM_UTF32_BE,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
}
# The codecs that write a mark, each with those that write only the text after it.
_WITHOUT_MARK = {
    "utf-8-sig": ("utf-8",),
    "utf-16": ("utf-16-le", "utf-16-be"),
    "utf-32": ("utf-32-le", "utf-32-be"),
}
_NOT_FOR_FILES = {"idna", "punycode", "undefined", "unicode-escape", "raw-unicode-escape"}
_NEWLINES = (None, "", "\n", "\r\n", "\r")
_SURROGATE = re.compile("[\ud800-\udfff]")
_NON_ASCII = re.compile("[^\0-\x7f\udc80-\udcff]")
# What may be one character or several: in Shift-JIS, GBK, Big5 and the like, an ASCII byte from
# "0" up can be the second half of a character.
_CLUSTER = re.compile(rb"(?:[\x80-\xff][0-~]?)++")
_IN_CLUSTER = re.compile(rb"(?<=[\x80-\xff])[0-~\x80-\xff]|(?<=[\x80-\xff][0-9])[\x80-\xff]")
# Any NUL but one that follows some text within a line, as in a list of names or a string literal.
_ODD_NUL = re.compile(rb"\0(?:(?<![^\0-\x08\n-\x1f]{3}\0)|[\r\n])")
_ASCII_TEXT = re.compile("[\t-\r -~]")
_ISO_2022_SHIFT = b"\x1b$"
_SAMPLE_BYTES = 1 << 16
# Fewer bytes of UTF-8 than this are often found inside UTF-16 by chance.
_SURE_MATCH_BYTES = 4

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


def _codecs_of(name: str) -> tuple[str, ...]:
    return _WITHOUT_MARK.get(name, (name,))


def _codec_and_mark(data: bytes, name: str) -> tuple[str, bytes]:
    named = _codecs_of(name)
    for codec in (*named, *_MARKS):
        if codec in _MARKS and data.startswith(_MARKS[codec]):
            return codec, _MARKS[codec]
    return named[0], _MARKS[named[0]] if name in _WITHOUT_MARK and not data else b""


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
        self.codec, self.mark = _codec_and_mark(data, codec_name(encoding))
        self._is_assumed = encoding is None and self.codec == "utf-8"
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

    @property
    def is_unknown(self) -> bool:
        """Whether it is not UTF-8, and nobody has said what it is."""
        return self._is_assumed and not self.is_valid

    @cached_property
    def may_be_wide(self) -> bool:
        """Whether it could as well be text in UTF-16 or UTF-32, which is often valid UTF-8 too."""
        if self.codec != "utf-8" or self.mark or b"\0" not in self.data:
            return False
        if self.is_valid and not _ODD_NUL.search(self.data):
            return False
        for codec in _MARKS.keys() - {"utf-8"}:
            with suppress(UnicodeError):
                text = codecs.getincrementaldecoder(codec)().decode(self.data[:_SAMPLE_BYTES])
                if "\0" not in text and _ASCII_TEXT.search(text):
                    return True
        return False

    def to_body(self, text: str) -> bytes:
        """`text` in the form that the body has."""
        try:
            return text.encode("utf-8", self.body_errors)
        except UnicodeEncodeError as error:
            raise self._unwritable(error.object[error.start]) from error

    def from_body(self, part: bytes) -> str:
        return part.decode("utf-8", self.body_errors)

    def check_insertion(self, new: str, replaced: bytes) -> None:
        """Refuse text whose bytes would be a guess. Characters that were there before are none."""
        if len(replaced) < _SURE_MATCH_BYTES or b"\0" in replaced:
            self.check_not_wide()
        # The search for one byte is far quicker than that for two.
        if self._is_assumed and b"\x1b" in self.data and _ISO_2022_SHIFT in self.data:
            raise self._error(
                "has escape sequences that change what its bytes mean, as ISO-2022 does. Pass its "
                "encoding=, such as 'iso2022_jp' or 'utf-8'"
            )
        if new.isascii() or self.is_valid:
            return
        if set(_NON_ASCII.findall(new)).difference(self.from_body(replaced)):
            raise self.needs_encoding("how to write non-ASCII text into it")

    def check_not_wide(self) -> None:
        if self._is_assumed and self.may_be_wide:
            raise self._error(
                "has NUL bytes between its characters, as UTF-16 does. Pass its encoding=, such as "
                "'utf-16-le', 'utf-16-be' or 'utf-8'"
            )

    def check_cuts(self, body: bytes, offsets: Iterable[int]) -> None:
        """Refuse to cut the body, with whatever line endings, where that may split a character."""
        if self.is_unknown and any(_IN_CLUSTER.match(body, at) for at in offsets):
            raise self.needs_encoding("whether this edit splits a character")

    def hint_for(self, missing: bytes) -> str:
        """Advice for text that was not found, if the encoding may be the cause."""
        if missing.isascii() or self.is_valid:
            return ""
        return f"The file is not valid {self.codec}: pass its encoding=."

    def needs_encoding(self, question: str) -> EncodingError:
        return self._error(
            f"is not valid {self.codec}, so there is no telling {question}. Pass its encoding="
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
    """A whole file's bytes, with the line endings of the old ones, `like`.

    They are in `encoding` or, with none, in the encoding of `like` and with its mark.
    """
    if newline not in _NEWLINES:
        raise InvalidEdit(
            f"newline={newline!r} for {path!r} must be one of {_NEWLINES}.", paths=[path]
        )
    old = file = TextFile(like or b"", encoding, path)
    if like and encoding is not None:
        old, file = _conversion(file, codec_name(encoding), text)
    if (like or file.mark) and text.startswith(MARK) and not old.text.startswith(MARK):
        text = text[1:]
    body = file.to_body(text)
    if newline:
        if sole_ending(old.body) == CR:
            body = with_ending(body, LF).replace(CR, LF)
        body = with_ending(body, newline.encode())
    elif newline is None and like and (CR in body or CR in old.body) and body != old.body:
        body = Endings(old.body).fit(body, 0, len(old.body))
    if like and file is old and body == old.body:
        return like
    # With a named encoding and none of the old bytes kept, nothing is guessed.
    if encoding is None or _SURROGATE.search(text):
        old.check_insertion(text, old.body)
    may_split = not text.isascii() and file.is_unknown
    if may_split and set(_CLUSTER.findall(body)).difference(_CLUSTER.findall(file.body)):
        raise file.needs_encoding("whether this text splits a character")
    return file.mark + (body if file.codec == "utf-8" else file.encode(file.from_body(body)))


def _conversion(named: TextFile, name: str, text: str) -> tuple[TextFile, TextFile]:
    """For a write in a named encoding: the file that gives its line endings, and its form."""
    blank, plain = TextFile(b"", name, named.path), TextFile(named.data)
    is_kept = named.codec in _codecs_of(name) and (named.mark or not blank.mark)
    with suppress(EncodingError):
        # The old bytes may be in any encoding. They give the endings if their lines can be seen.
        is_misread = b"\0" in named.body and (plain.may_be_wide or plain.mark != named.mark)
        if named.text == text or (not is_misread and (named.mark or LF in named.body)):
            return named, named if is_kept else blank
    with suppress(EncodingError):
        return TextFile(b"" if plain.may_be_wide else plain.body, None, named.path), blank
    return blank, blank
