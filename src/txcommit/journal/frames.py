"""The journal's byte format, version 1. Integers are little-endian.

The file is a run of 512-byte blocks. Block 0:

    16  b"txcommit journal"
     4  format version
     8  salt, new for every journal file
     8  XXH3-64 of the 28 bytes above

Each later block:

     8  the salt
     1  1 in a frame's first block, 0 in the others
   495  the next bytes of the frame, padded with zeros
     8  XXH3-64 of those 496 bytes, seeded with the salt's first 7 bytes plus the block's offset

A frame: its kind (1), the payload's length (4), the payload's XXH3-64 (8), the payload.

Invariants:

1. A disk writes 512 bytes whole or not at all. So a block with neither our salt nor a right
   checksum was never written, and a block with only one of them is damaged.
2. A frame is written only when all before it are durable. So an incomplete frame is a torn tail,
   unless another frame starts after it: then it is damage.
"""

import enum
import struct
from collections.abc import Iterator
from typing import NamedTuple

from xxhash import xxh3_64_digest

from txcommit.errors import RecoveryCorrupt, RecoveryVersionUnsupported

FORMAT_VERSION = 1
BLOCK_BYTES = 512

_MAGIC = b"txcommit journal"
_PREAMBLE = struct.Struct("<16sI8s")
_FRAME = struct.Struct("<BI8s")
_SHARE_BYTES = 495
_FIRST, _LATER = b"\1", b"\0"


class Kind(enum.IntEnum):
    CHECKPOINT = 1
    CLAIM = 2
    INTENT = 3
    UNDOING = 4
    END = 5
    # Trailers. They are not synced, and the next frame overwrites them.
    PREPARED = 6
    CLEAN = 7


class Frame(NamedTuple):
    kind: int
    payload: bytes
    start: int
    end: int


def damaged(reason: str) -> RecoveryCorrupt:
    return RecoveryCorrupt(f"The record is damaged: {reason}.", outcome="unknown")


def check_version(version: int) -> None:
    if version != FORMAT_VERSION:
        raise RecoveryVersionUnsupported(
            f"The record has format version {version}; this release reads {FORMAT_VERSION}.",
            outcome="unknown",
        )


def encode_preamble(salt: bytes) -> bytes:
    fields = _PREAMBLE.pack(_MAGIC, FORMAT_VERSION, salt)
    return b"".join([fields, xxh3_64_digest(fields)]).ljust(BLOCK_BYTES, b"\0")


def decode_preamble(image: bytes) -> bytes:
    """The salt."""
    if len(image) < _PREAMBLE.size or not image.startswith(_MAGIC):
        raise damaged("it does not start as a journal does")
    _, version, salt = _PREAMBLE.unpack_from(image)
    check_version(version)
    if image[:BLOCK_BYTES] != encode_preamble(salt):
        raise damaged("its first block fails its checksum")
    return bytes(salt)


def encode(kind: Kind, payload: bytes, salt: bytes, offset: int) -> bytes:
    frame = _FRAME.pack(kind, len(payload), xxh3_64_digest(payload)) + payload
    seed = int.from_bytes(salt[:7], "little") + offset
    parts = []
    for at in range(0, len(frame), _SHARE_BYTES):
        body = (_LATER if at else _FIRST) + frame[at : at + _SHARE_BYTES].ljust(_SHARE_BYTES, b"\0")
        parts += [salt, body, xxh3_64_digest(body, seed)]
        seed += BLOCK_BYTES
    return b"".join(parts)


def scan(image: bytes, salt: bytes) -> Iterator[Frame]:
    """The whole frames, in order, as far as a torn tail. Raises at damage."""
    offset = BLOCK_BYTES
    while (frame := _frame_at(image, salt, offset)) is not None:
        yield frame
        offset = frame.end
    if image.endswith(bytes(max(0, len(image) - offset))):  # The usual tail, at one comparison.
        return
    for later in range(offset + BLOCK_BYTES, len(image), BLOCK_BYTES):
        body = _body_at(image, salt, later)
        if body is not None and body.startswith(_FIRST):
            raise damaged(f"the frame at byte {offset} is incomplete, yet another follows it")


def _frame_at(image: bytes, salt: bytes, start: int) -> Frame | None:
    body = _body_at(image, salt, start)
    if body is None or not body.startswith(_FIRST):
        return None
    kind, length, checksum = _FRAME.unpack_from(body, 1)
    end = start + -(-(_FRAME.size + length) // _SHARE_BYTES) * BLOCK_BYTES
    shares = [body[1 + _FRAME.size :]]
    for offset in range(start + BLOCK_BYTES, end, BLOCK_BYTES):
        body = _body_at(image, salt, offset)
        if body is None:
            return None
        shares.append(body[1:])
    payload = b"".join(shares)[:length]
    # Sound blocks can still be left over from an earlier frame that was torn here.
    return Frame(kind, payload, start, end) if xxh3_64_digest(payload) == checksum else None


def _body_at(image: bytes, salt: bytes, offset: int) -> bytes | None:
    end = offset + BLOCK_BYTES
    if end > len(image):
        return None
    body = image[offset + 8 : end - 8]
    seed = int.from_bytes(salt[:7], "little") + offset
    sound = xxh3_64_digest(body, seed) == image[end - 8 : end]
    if sound != image.startswith(salt, offset):
        raise damaged(f"the block at byte {offset} fails its checksum")
    return body if sound else None
