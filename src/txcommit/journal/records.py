"""What the records say, in MessagePack. Paths and keys are bytes, since a name need not be text.

A record that is a file of its own (keys, owners, history) is sealed:

     8  b"txcommit"
     4  format version, little-endian
     8  XXH3-64 of the payload
        the payload
"""

import enum
import os
import struct
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct
from msgspec.msgpack import Decoder
from xxhash import xxh3_64_digest

from txcommit.journal.frames import FORMAT_VERSION, check_version, damaged
from txcommit.models import ChangeKind, CommittedFile, Receipt, moment
from txcommit.plan import FileChange

T = TypeVar("T")

Token = Annotated[str, Meta(pattern=r"^[0-9a-f]{16}\Z")]
FingerprintText = Annotated[str, Meta(pattern=r"^([fld][0-7]{1,4}-[0-9a-f]{32})?\Z")]
TimeNs = Annotated[int, Meta(ge=0, le=(1 << 63) - 1)]
Count = Annotated[int, Meta(ge=0)]
Result = Literal["committed", "aborted", "kept"]

_SEAL = struct.Struct("<8sI8s")
_MAGIC = b"txcommit"

encode = msgspec.msgpack.encode


class Place(enum.IntEnum):
    """Where a step's new content waits."""

    SLOT = 0
    SIBLING = 1
    """Through a slot beside the path, for another mount or another inherited ACL or group."""
    IN_PLACE = 2
    RESPELL = 3


class StepRecord(Struct, array_like=True, gc=False):
    index: Count
    path: bytes
    place: Place
    old: FingerprintText
    new: FingerprintText
    inode: int
    mtime_ns: int
    spelling: bytes = b""
    inventory: bytes = b""
    identity: str = ""


class FileRecord(Struct, array_like=True, gc=False):
    path: bytes
    kind: ChangeKind
    version: str | None
    old_path: bytes | None


class ReceiptRecord(Struct, omit_defaults=True):
    id: Token
    time_ns: TimeNs
    key: bytes | None
    request: str
    files: Raw
    """A list of `FileRecord`, decoded only when somebody asks."""
    message: bytes | None = None
    author: bytes | None = None
    reverts: Token | None = None


class Intent(Struct):
    receipt: ReceiptRecord
    steps: Raw
    """A list of `StepRecord`, decoded only by recovery."""


class KeyRecord(Struct, array_like=True):
    receipt: ReceiptRecord
    result: Result


class Checkpoint(Struct):
    journal_id: Token
    birthplace: str
    """The identity of the folder in which the journal was written."""
    allocated_bytes: Count
    since_ns: TimeNs
    evidence_lost: bool
    """An earlier journal vanished or was damaged, and its keys with it."""
    key_index: Token | None = None
    birth_ns: int = 0
    path: bytes = b""
    """With `birth_ns`, the rest of that folder's identity."""
    segments_written: Count = 0
    segments_dropped: Count = 0
    """How many compactions have moved receipts out, and how many of those are forgotten."""


# Made once, since every commit needs them.
_FILES = Decoder(list[FileRecord])
END = Decoder(tuple[Result])


def decode(payload: bytes | memoryview | Raw, kind: type[T] | Decoder[T]) -> T:
    try:
        return (kind if isinstance(kind, Decoder) else Decoder(kind)).decode(payload)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise damaged(f"it cannot be decoded ({error})") from error


def seal(record: object) -> tuple[bytes, bytes]:
    """The seal and the payload, apart, so that a large payload is not copied."""
    payload = encode(record)
    return _SEAL.pack(_MAGIC, FORMAT_VERSION, xxh3_64_digest(payload)), payload


def unseal(data: bytes, kind: type[T]) -> T:
    if len(data) < _SEAL.size or not data.startswith(_MAGIC):
        raise damaged("it does not start as a record does")
    _, version, checksum = _SEAL.unpack_from(data)
    check_version(version)
    payload = memoryview(data)[_SEAL.size :]
    if xxh3_64_digest(payload) != checksum:
        raise damaged("it fails its checksum")
    return decode(payload, kind)


def encode_key(key: str) -> bytes:
    return key.encode("utf-8", "surrogatepass")


def encode_text(text: str | None) -> bytes | None:
    return None if text is None else encode_key(text)


def decode_text(data: bytes | None) -> str | None:
    try:
        return None if data is None else data.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError as error:
        raise damaged("a key, a name or a message in it is not text") from error


def encode_files(files: list[FileChange]) -> Raw:
    return Raw(
        encode(
            [
                FileRecord(
                    os.fsencode(file.path),
                    file.kind,
                    file.new.version if file.new else None,
                    os.fsencode(file.old_path) if file.old_path else None,
                )
                for file in files
            ]
        )
    )


def to_receipt(record: ReceiptRecord, undoable: bool) -> Receipt:
    files = tuple(
        CommittedFile(
            os.fsdecode(file.path),
            file.kind,
            file.version,
            os.fsdecode(file.old_path) if file.old_path else None,
        )
        for file in decode(record.files, _FILES)
    )
    key, message, author = map(decode_text, (record.key, record.message, record.author))
    time = moment(record.time_ns)
    return Receipt(record.id, key, files, time, undoable, message, author, record.reverts)
