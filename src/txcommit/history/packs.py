"""The bytes of a pack: two sealed records, each after its length, and then its `contents`.

A commit's has a `Heading` and a `Pack`, or a sealed nil where the commit was too large to keep. It
holds all that it refers to, since it is never synced and no other pack may count on it. A
snapshot's is described in `snapshots`.
"""

import os
from contextlib import suppress
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from txcommit.disk.files import read_metadata
from txcommit.disk.folders import Folders
from txcommit.fs import FileSystem, Handle, Metadata
from txcommit.history.contents import QUICKLY, ContentsReader, ContentsWriter, Table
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
    contents: Table | None = None
    """The first release wrote none, and then each side's bytes as they are, in order."""


def framed(record: object) -> bytes:
    sealed = b"".join(seal(record))
    return len(sealed).to_bytes(_LENGTH_BYTES, "little") + sealed


def _pack_side(entry: Entry | None, with_data: bool, contents: ContentsWriter) -> PackedSide | None:
    if entry is None:
        return None
    kind: Literal["file", "link"] = "link" if entry.kind == "link" else "file"
    if not with_data:
        return PackedSide(kind, entry.mode, entry.executable, 0, _EMPTY)
    contents.add(entry.version, entry.data)
    return PackedSide(kind, entry.mode, entry.executable, len(entry.data), entry.version)


def _needs_data(file: FileChange) -> bool:
    """Undoing a move or a change of mode needs no content."""
    old, new = file.old, file.new
    return file.kind == "modified" or old is None or new is None or old.version != new.version


def _pack_file(file: FileChange, contents: ContentsWriter) -> PackedFile:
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
    first = framed(heading)
    if len(first) > max_bytes // 10:
        first = framed(Heading(structs.replace(heading.receipt, files=encode_files([]))))
    return [first, framed(None)]


def encode_pack(heading: Heading, summary: Summary, folders: Folders) -> list[bytes]:
    contents = ContentsWriter(QUICKLY)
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
    pack.contents, blocks = contents.finish()
    return [framed(heading), framed(pack), *blocks]


class RecordReader:
    """Reads a pack from its start."""

    def __init__(self, fs: FileSystem, file: Handle) -> None:
        self._fs = fs
        self._file = file
        stat = fs.fstat(file)
        self._size, self.written_ns = stat.st_size, stat.st_mtime_ns
        self.offset = 0

    def take(self, size: int) -> bytes:
        data = self.read(size, 0)
        self.offset += size
        return data

    def read(self, size: int, ahead: int) -> bytes:
        if self.offset + ahead + size > self._size:
            raise damaged("it has been cut short")
        return self._fs.read(self._file, size, self.offset + ahead)

    def record(self, kind: type[T]) -> T:
        return unseal(self.take(int.from_bytes(self.take(_LENGTH_BYTES), "little")), kind)


class PackReader(RecordReader):
    """Of a commit's pack."""

    def __init__(self, fs: FileSystem, file: Handle) -> None:
        super().__init__(fs, file)
        self.heading = self.record(Heading)
        self._contents: dict[str, bytes] | None = None

    def _side(self, side: PackedSide | None) -> Entry | None:
        if side is None:
            return None
        if self._contents is None:
            data = self.take(side.size)
            is_sound = version_of(data) == side.version
        else:
            data = self._contents.get(side.version, b"")
            is_sound = side.version in self._contents or side.version == _EMPTY
        if not is_sound:
            raise damaged("a file in it fails its checksum")
        return Entry(side.kind, side.mode, data, side.version, executable=side.executable)

    def is_whole(self, size: int) -> bool:
        """Going by its length alone. `summary` checks the contents."""
        return self._size == size and size != self.offset + len(framed(None))

    def summary(self) -> Summary:
        pack = self.record(Pack)
        if pack.contents is not None:
            self._contents = ContentsReader(pack.contents).read_all(self.read)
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
