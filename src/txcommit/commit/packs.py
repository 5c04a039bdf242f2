"""The bytes of one commit's undo pack.

4  the heading's length, little-endian
   a sealed `Heading`
   a sealed `Pack`, or a sealed nil where the commit was too large to keep
"""

import os
from collections.abc import Mapping
from typing import Annotated, Literal, cast

from msgspec import Meta, Struct

from txcommit.commit.plan import Entry, FileChange, Summary, version_of
from txcommit.commit.records import ReceiptRecord, seal, unseal
from txcommit.fs import FileSystem, Handle, Metadata
from txcommit.models import ChangeKind

_LENGTH_BYTES = 4

Mode = Annotated[int, Meta(ge=0, le=0o7777)]
OwnerId = Annotated[int, Meta(ge=0, lt=(1 << 32) - 1)]


class Heading(Struct):
    receipt: ReceiptRecord
    workspace: str
    """The identity of its folder, which tells it from a later one at the same path."""


class PackedSide(Struct, array_like=True, gc=False):
    kind: Literal["file", "link"]
    mode: Mode | None
    executable: bool
    data: bytes


class PackedFile(Struct, array_like=True, gc=False):
    path: bytes
    kind: ChangeKind
    old_path: bytes | None
    old: PackedSide | None
    new: PackedSide | None

    def __post_init__(self) -> None:
        if self.old is None and self.new is None:
            raise ValueError("a file has neither an old nor a new side")


class PackedMetadata(Struct, array_like=True):
    path: bytes
    uid: OwnerId
    gid: OwnerId
    attributes: dict[bytes, bytes]

    def __post_init__(self) -> None:
        if any(0 in name for name in self.attributes):
            raise ValueError("an attribute's name holds a NUL")


class Pack(Struct):
    files: list[PackedFile]
    folders_created: list[bytes]
    folders_deleted: list[tuple[bytes, Mode]]
    metadata: list[PackedMetadata]


_PACK_OR_NONE = cast(type[Pack | None], Pack | None)


def _pack_side(entry: Entry | None, with_data: bool) -> PackedSide | None:
    if entry is None:
        return None
    kind: Literal["file", "link"] = "link" if entry.kind == "link" else "file"
    return PackedSide(kind, entry.mode, entry.executable, entry.data if with_data else b"")


def _pack_file(file: FileChange) -> PackedFile:
    # Undoing a move or a change of mode needs no content.
    differs = file.old is None or file.new is None or file.old.version != file.new.version
    return PackedFile(
        os.fsencode(file.path),
        file.kind,
        os.fsencode(file.old_path) if file.old_path else None,
        _pack_side(file.old, differs or file.kind == "modified"),
        _pack_side(file.new, differs or file.kind == "modified"),
    )


def _unpack_side(side: PackedSide | None) -> Entry | None:
    if side is None:
        return None
    return Entry(side.kind, side.mode, side.data, version_of(side.data), executable=side.executable)


def encode_pack(
    heading: Heading, summary: Summary, metadata: Mapping[str, Metadata], max_bytes: int
) -> tuple[bytes, bytes]:
    """In two parts, so that the large one is not copied."""
    head = b"".join(seal(heading))
    head = len(head).to_bytes(_LENGTH_BYTES, "little") + head
    files = [_pack_file(file) for file in summary.files]
    if sum(len(side.data) for file in files for side in (file.old, file.new) if side) <= max_bytes:
        pack = Pack(
            files,
            [os.fsencode(path) for path in summary.folders_created],
            [(os.fsencode(path), mode) for path, mode in summary.folders_deleted],
            [PackedMetadata(os.fsencode(path), *each) for path, each in metadata.items()],
        )
        body_seal, body = seal(pack)
        if len(head) + len(body_seal) + len(body) <= max_bytes:
            return head + body_seal, body
    # A commit that is too large is still listed, or "undo the last" would take the one before.
    return head, b"".join(seal(None))


def read_heading(fs: FileSystem, file: Handle) -> Heading:
    length = int.from_bytes(fs.read(file, _LENGTH_BYTES), "little")
    return unseal(fs.read(file, min(length, fs.fstat(file).st_size), _LENGTH_BYTES), Heading)


def decode_pack(data: bytes) -> Summary | None:
    start = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")
    pack = unseal(data[start:], _PACK_OR_NONE)
    if pack is None:
        return None
    return Summary(
        [
            FileChange(
                os.fsdecode(file.path),
                file.kind,
                _unpack_side(file.old),
                _unpack_side(file.new),
                os.fsdecode(file.old_path) if file.old_path else None,
            )
            for file in pack.files
        ],
        [os.fsdecode(path) for path in pack.folders_created],
        [(os.fsdecode(path), mode) for path, mode in pack.folders_deleted],
        {
            os.fsdecode(each.path): Metadata(each.uid, each.gid, each.attributes)
            for each in pack.metadata
        },
    )
