"""Git's binary patches: deflated literals and deltas, in base 85."""

import re
import zlib

from txcommit.edits import base85
from txcommit.edits.gitformat import LENGTH_LETTERS
from txcommit.edits.patch.model import BinaryHunk, FilePatch
from txcommit.edits.patch.reader import Reader
from txcommit.errors import InvalidPatch, LimitExceeded

_HEADER = re.compile(rb"(literal|delta) (\d{1,18})\s*")
_LINE_BYTES = {letter: size for size, letter in enumerate(LENGTH_LETTERS, 1)}
_DEFAULT_COPY_BYTES = 0x10000


def read_binary(reader: Reader, file: FilePatch, max_file_bytes: int) -> None:
    """The hunk that makes the new file, and the one that makes the old, if it is there."""
    if len(file.old.blob_id) not in (40, 64):
        raise reader.invalid("a binary patch needs an 'index' line with whole object ids.")
    reader.at += 1
    for end in file.new, file.old:
        if header := _HEADER.fullmatch(reader.line):
            reader.at += 1
            end.binary = BinaryHunk(header[1] == b"delta", int(header[2]), _read_data(reader))
            if not reader.take():
                # The closing empty line is missing: was it trimmed, or the patch cut off?
                _inflate(end.binary, file.path, max_file_bytes)
    if not file.new.binary:
        raise reader.invalid("'literal' or 'delta' must come here. Send the whole patch.")


def _read_data(reader: Reader) -> bytes:
    start = reader.at
    pieces, digits = [], []
    while line := reader.line.rstrip():
        size = _LINE_BYTES.get(line[0], 0)
        if not size or len(line) != 1 + (size + 3) // 4 * 5:
            raise reader.invalid("this binary data is damaged or cut off. Send the whole patch.")
        digits.append(line[1:])
        reader.at += 1
        # Only a line that stops within a word has padding to drop.
        if size % 4:
            pieces.append((b"".join(digits), size % 4 - 4))
            digits.clear()
    pieces.append((b"".join(digits), 0))
    try:
        return b"".join(base85.decode(piece)[: end or None] for piece, end in pieces)
    except ValueError as error:
        raise reader.invalid("this binary data is damaged. Make it again.", start) from error


def apply_binary(hunk: BinaryHunk, old: bytes, path: str, max_file_bytes: int) -> bytes:
    data = _inflate(hunk, path, max_file_bytes)
    if not hunk.is_delta:
        return data
    try:
        return _apply_delta(data, old, path, max_file_bytes)
    except IndexError as error:
        raise damaged(path) from error


def _inflate(hunk: BinaryHunk, path: str, max_file_bytes: int) -> bytes:
    # A delta's instructions make it a little longer than the bytes that it inserts.
    _check_size(hunk.size // 2 - 32 if hunk.is_delta else hunk.size, path, max_file_bytes)
    inflater = zlib.decompressobj()
    try:
        data = inflater.decompress(hunk.deflated, hunk.size + 1)
    except zlib.error as error:
        raise damaged(path) from error
    if len(data) != hunk.size or not inflater.eof:
        raise damaged(path)
    return data


def _apply_delta(delta: bytes, old: bytes, path: str, max_file_bytes: int) -> bytes:
    """See "Deltified representation" in gitformat-pack(5)."""
    old_size, at = _read_size(delta, 0)
    size, at = _read_size(delta, at)
    _check_size(size, path, max_file_bytes)
    result = bytearray()
    while at < len(delta):
        code = delta[at]
        at += 1
        if code & 0x80:
            # Seven flags say which of four offset bytes and three length bytes follow.
            fields = 0
            for flag in range(7):
                if code >> flag & 1:
                    fields |= delta[at] << 8 * flag
                    at += 1
            offset, length = fields & 0xFFFFFFFF, fields >> 32 or _DEFAULT_COPY_BYTES
            piece = old[offset : offset + length]
        else:
            length, piece = code, delta[at : at + code]
            at += code
        if not code or len(piece) != length or len(result) + length > size:
            raise damaged(path)
        result += piece
    if (old_size, size) != (len(old), len(result)):
        raise damaged(path)
    return bytes(result)


def _read_size(delta: bytes, at: int) -> tuple[int, int]:
    size = 0
    for index in range(10):
        size |= (delta[at + index] & 0x7F) << 7 * index
        if delta[at + index] < 0x80:
            break
    return size, at + index + 1


def _check_size(size: int, path: str, max_file_bytes: int) -> None:
    if size > max_file_bytes:
        raise LimitExceeded(
            f"The patch would make {path!r} larger than the limit of {max_file_bytes} bytes. "
            "Leave it out, or raise the host's limit.",
            paths=[path],
        )


def damaged(path: str) -> InvalidPatch:
    return InvalidPatch(
        f"The binary patch for {path!r} is damaged or cut off. Make it again.", paths=[path]
    )
