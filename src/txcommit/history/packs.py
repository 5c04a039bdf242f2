"""The bytes of one commit's undo pack.

First a sealed `Heading`. Then a sealed `Pack`, or a sealed nil where the commit was too large to
keep. Each follows its length (4 bytes, little-endian). Last comes the content of each side in the
pack, in order, which its version checks.
"""

import os
from contextlib import suppress
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from txcommit.disk.files import read_metadata
from txcommit.disk.folders import Folders
from txcommit.fs import FileSystem, Handle, Metadata
from txcommit.journal.frames import damaged
from txcommit.journal.records import Count, ReceiptRecord, T, encode_files, seal, unseal
from txcommit.models import ChangeKind, HistoryLimits
from txcommit.plan import Entry, FileChange, Summary, split, version_of

_LENGTH_BYTES = 4
_OVERHEAD_BYTES = 200
_EMPTY = version_of(b"")

Mode = Annotated[int, Meta(ge=0, le=0o7777)]
OwnerId = Annotated[int, Meta(ge=0, lt=(1 << 32) - 1)]


class Heading(Struct):
    receipt: ReceiptRecord
    workspace: str = ""
    """In a history that is named after a path: the identity of the folder that was there."""
    journal_id: str = ""
    steps: bytes = b""
    """In a spare, with the id of the journal that has them too."""


class PackedSide(Struct, array_like=True, gc=False):
    kind: Literal["file", "link"]
    mode: Mode | None
    executable: bool
    size: Count
    version: str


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

    def unpacked(self) -> Metadata:
        return Metadata(self.uid, self.gid, self.attributes)


class Pack(Struct):
    files: list[PackedFile]
    folders_created: list[bytes]
    folders_deleted: list[tuple[bytes, Mode]]
    metadata: list[PackedMetadata]
    folders_moved: dict[bytes, bytes] = {}
    files_kept: list[bytes] = []
    folders_above: list[tuple[Mode, PackedMetadata]] = []


def _record(record: object) -> bytes:
    sealed = b"".join(seal(record))
    return len(sealed).to_bytes(_LENGTH_BYTES, "little") + sealed


def _pack_side(entry: Entry | None, with_data: bool, contents: list[bytes]) -> PackedSide | None:
    if entry is None:
        return None
    kind: Literal["file", "link"] = "link" if entry.kind == "link" else "file"
    if not with_data:
        return PackedSide(kind, entry.mode, entry.executable, 0, _EMPTY)
    contents.append(entry.data)
    return PackedSide(kind, entry.mode, entry.executable, len(entry.data), entry.version)


def _needs_data(file: FileChange) -> bool:
    """Undoing a move or a change of mode needs no content."""
    old, new = file.old, file.new
    return file.kind == "modified" or old is None or new is None or old.version != new.version


def _pack_file(file: FileChange, contents: list[bytes]) -> PackedFile:
    with_data = _needs_data(file)
    return PackedFile(
        os.fsencode(file.path),
        file.kind,
        os.fsencode(file.old_path) if file.old_path else None,
        _pack_side(file.old, with_data, contents),
        _pack_side(file.new, with_data, contents),
    )


def fits(summary: Summary, limits: HistoryLimits | None) -> bool:
    """Whether the history would keep all that it takes to undo this."""
    if limits is None or not limits.commits:
        return not (summary.files or summary.folders_created or summary.folders_deleted)
    size = _OVERHEAD_BYTES * (2 + len(summary.folders_created) + len(summary.folders_deleted))
    for file in summary.files:
        size += _OVERHEAD_BYTES + 4 * len(file.path)
        if _needs_data(file):
            for side in (file.old, file.new):
                if side is not None:
                    size += len(side.data) if side.size < 0 else limits.total_bytes
    return size <= limits.total_bytes


def _metadata_that_goes(folders: Folders, summary: Summary) -> list[PackedMetadata]:
    """Without it, an undo would give what it brings back to other people than had it."""
    fs, found = folders.fs, {}
    for path, _ in summary.folders_deleted:
        with suppress(OSError):
            found[path] = fs.read_metadata(folders.get(path))
    for file in summary.files:
        if file.old and file.old.kind == "file" and (file.new is None or file.new.kind != "file"):
            parent, name = split(file.path)
            with suppress(OSError):
                found[file.path] = read_metadata(fs, folders.get(parent), name)
    return [PackedMetadata(os.fsencode(path), *each) for path, each in found.items()]


def encode_gap(heading: Heading, max_bytes: int) -> list[bytes]:
    """A commit that is too large is still listed, or "undo the last" would take the one before."""
    first = _record(heading)
    if len(first) > max_bytes // 10:
        first = _record(Heading(structs.replace(heading.receipt, files=encode_files([]))))
    return [first, _record(None)]


def encode_pack(heading: Heading, summary: Summary, folders: Folders) -> list[bytes]:
    """In parts, so that no content is copied."""
    contents: list[bytes] = []
    pack = Pack(
        [_pack_file(file, contents) for file in summary.files],
        [os.fsencode(path) for path in summary.folders_created],
        [(os.fsencode(path), mode) for path, mode in summary.folders_deleted],
        _metadata_that_goes(folders, summary),
        {os.fsencode(path): os.fsencode(origin) for path, origin in summary.folders_moved.items()},
        [os.fsencode(path) for path in summary.files_kept],
        [
            (folder.mode, PackedMetadata(os.fsencode(path), *folder.metadata))
            for path, folder in summary.folders_above.items()
            if folder.mode is not None and folder.metadata is not None
        ],
    )
    return [_record(heading), _record(pack), *contents]


class PackReader:
    """Reads from the start: the heading, then the rest."""

    def __init__(self, fs: FileSystem, file: Handle) -> None:
        self._fs = fs
        self._file = file
        stat = fs.fstat(file)
        self._size, self.written_ns = stat.st_size, stat.st_mtime_ns
        self._offset = 0
        self.heading = self._record(Heading)

    def _take(self, size: int) -> bytes:
        start, self._offset = self._offset, self._offset + size
        if self._offset > self._size:
            raise damaged("it has been cut short")
        return self._fs.read(self._file, size, start)

    def _record(self, kind: type[T]) -> T:
        return unseal(self._take(int.from_bytes(self._take(_LENGTH_BYTES), "little")), kind)

    def _side(self, side: PackedSide | None) -> Entry | None:
        if side is None:
            return None
        data = self._take(side.size)
        if version_of(data) != side.version:
            raise damaged("a file in it fails its checksum")
        return Entry(side.kind, side.mode, data, side.version, executable=side.executable)

    def is_whole(self, size: int) -> bool:
        """Going by its length alone. `summary` checks the contents."""
        return self._size == size and size != self._offset + len(_record(None))

    def summary(self) -> Summary:
        pack = self._record(Pack)
        return Summary(
            [
                FileChange(
                    os.fsdecode(file.path),
                    file.kind,
                    self._side(file.old),
                    self._side(file.new),
                    os.fsdecode(file.old_path) if file.old_path else None,
                )
                for file in pack.files
            ],
            [os.fsdecode(path) for path in pack.folders_created],
            [(os.fsdecode(path), mode) for path, mode in pack.folders_deleted],
            {os.fsdecode(each.path): each.unpacked() for each in pack.metadata},
            {os.fsdecode(path): os.fsdecode(origin) for path, origin in pack.folders_moved.items()},
            [os.fsdecode(path) for path in pack.files_kept],
            {
                os.fsdecode(each.path): Entry("folder", mode, metadata=each.unpacked())
                for mode, each in pack.folders_above
            },
        )
