"""The spellings that git's diffs use for modes, names, object ids and binary data."""

import hashlib
import re
import string
import zlib

from txcommit.edits import base85

FILE_MODE, EXECUTABLE_MODE, LINK_MODE = 0o100644, 0o100755, 0o120000
NO_FILE = b"/dev/null"
BINARY_LINE_BYTES = 52
# A line of binary data starts with the letter at its length less one.
LENGTH_LETTERS = (string.ascii_uppercase + string.ascii_lowercase).encode()
QUOTED_NAME = rb'"(?:[^"\\]|\\[abtnvfr"\\]|\\[0-3][0-7][0-7])*"'

_ESCAPES = dict(zip(b'\a\b\t\n\v\f\r"\\', b'abtnvfr"\\', strict=True))
_UNESCAPES = {letter: byte for byte, letter in _ESCAPES.items()}
_NEEDS_ESCAPE = re.compile(rb'[^ -~]|["\\]')
_ESCAPE = re.compile(rb"\\([0-7]{3}|.)")


def is_binary(data: bytes) -> bool:
    return data.find(0, 0, 8000) >= 0


def blob_id(data: bytes, algorithm: str = "sha1") -> bytes:
    digest = hashlib.new(algorithm, b"blob %d\0" % len(data), usedforsecurity=False)
    digest.update(data)
    return digest.hexdigest().encode()


def is_blob(abbreviated_id: bytes, data: bytes) -> bool:
    return any(blob_id(data, kind).startswith(abbreviated_id) for kind in ("sha1", "sha256"))


def quote(name: bytes) -> bytes:
    def escape(match: re.Match[bytes]) -> bytes:
        byte = match[0][0]
        return b"\\%c" % _ESCAPES[byte] if byte in _ESCAPES else b"\\%03o" % byte

    escaped = _NEEDS_ESCAPE.sub(escape, name)
    # Git cannot tell where an unquoted name ends if one of its folders ends in a space.
    return name if escaped == name and b" /" not in name else b'"%s"' % escaped


def unquote(name: bytes) -> bytes:
    def unescape(match: re.Match[bytes]) -> bytes:
        return bytes([int(match[1], 8) if len(match[1]) == 3 else _UNESCAPES[match[1][0]]])

    return _ESCAPE.sub(unescape, name[1:-1]) if re.fullmatch(QUOTED_NAME, name) else name


def binary_literal(data: bytes) -> bytes:
    packed = zlib.compress(data, 1)
    digits = base85.encode(packed)
    width = BINARY_LINE_BYTES // 4 * 5
    *full, last = [digits[start : start + width] for start in range(0, len(digits), width)]
    letter = LENGTH_LETTERS[(len(packed) - 1) % BINARY_LINE_BYTES]
    return b"\nz".join([b"literal %d" % len(data), *full]) + b"\n%c%s\n\n" % (letter, last)
