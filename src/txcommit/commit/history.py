"""What undo needs: one pack for each commit, in the state directory.

A pack is the length of its first record (4 bytes), a sealed `ReceiptRecord`, and a sealed `Pack`,
or a sealed nil where the commit was too large to keep.

A pack is written as `.pending` before its commit and renamed after it. No barrier protects it:
a power cut may cost the undo of the last commits, and the checksum then says so.
"""

import os
from collections import deque
from contextlib import suppress
from typing import Annotated, Literal, cast

from msgspec import Meta, Struct

from txcommit.commit.files import Closing, list_path, open_private_path, read_file, write_private
from txcommit.commit.plan import Entry, FileChange, Summary, version_of
from txcommit.commit.records import ReceiptRecord, seal, to_receipt, unseal
from txcommit.commit.shelf import Shelf, Stored, borrow, give_back
from txcommit.errors import LimitExceeded, NotFound, RecoveryPending
from txcommit.fs import FileSystem
from txcommit.models import ChangeKind, HistoryLimits, Receipt

_LENGTH_BYTES = 4

Mode = Annotated[int, Meta(ge=0, le=0o7777)]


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


class Pack(Struct):
    files: list[PackedFile]
    folders_created: list[bytes]
    folders_deleted: list[tuple[bytes, Mode]]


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


def _seal_pack(summary: Summary, max_bytes: int) -> tuple[bytes, bytes]:
    """A commit that is too large is still listed, or "undo the last" would take the one before."""
    files = [_pack_file(file) for file in summary.files]
    if sum(len(side.data) for file in files for side in (file.old, file.new) if side) <= max_bytes:
        created = [os.fsencode(path) for path in summary.folders_created]
        deleted = [(os.fsencode(path), mode) for path, mode in summary.folders_deleted]
        sealed = seal(Pack(files, created, deleted))
        if sum(map(len, sealed)) <= max_bytes:
            return sealed
    return seal(None)


def _unpack_side(side: PackedSide | None) -> Entry | None:
    if side is None:
        return None
    return Entry(side.kind, side.mode, side.data, version_of(side.data), executable=side.executable)


class History:
    """One workspace's packs. `prepare` and `settle` run under the workspace lock."""

    def __init__(self, fs: FileSystem, path: str, limits: HistoryLimits | None) -> None:
        self._fs = fs
        self._path = path
        self._limits = limits

    def prepare(self, receipt: ReceiptRecord, summary: Summary) -> None:
        """A commit does not fail for want of its undo, so errors are dropped."""
        if self._limits is None or not self._limits.commits:
            return
        head = b"".join(seal(receipt))
        head = len(head).to_bytes(_LENGTH_BYTES, "little") + head
        body_seal, body = _seal_pack(summary, self._limits.total_bytes - len(head))
        size = len(head) + len(body_seal) + len(body)
        fs = self._fs
        with suppress(OSError), Closing(fs, open_private_path(fs, self._path)) as folder:
            shelf = borrow(fs, folder)
            name = shelf.add_pending(receipt.id, size, receipt.time_ns)
            write_private(fs, folder, name, head + body_seal, body)
            give_back(fs, folder, shelf)

    def unsettled(self) -> bool:
        """Whether a pack still waits for its commit's outcome."""
        if self._limits is not None:
            with suppress(OSError):
                return ".pending" in "".join(list_path(self._fs, self._path))
        return False

    def settle(self, commit_id: str, committed: bool) -> None:
        if self._limits is None:
            return
        fs = self._fs
        with suppress(OSError), Closing(fs, fs.open_path(self._path)) as folder:
            shelf = borrow(fs, folder)
            shelf.settle(fs, folder, commit_id if committed else None)
            shelf.prune(fs, folder, self._limits)
            give_back(fs, folder, shelf)

    def _packs(self) -> deque[Stored]:
        return Shelf(list_path(self._fs, self._path)).packs

    def prune(self, limits: HistoryLimits) -> int:
        """Forget the oldest commits until the rest fit. Returns how many were forgotten."""
        fs = self._fs
        with suppress(FileNotFoundError), Closing(fs, fs.open_path(self._path)) as folder:
            return Shelf(fs.list_folder(folder)).prune(fs, folder, limits)
        return 0

    def receipts(self) -> list[Receipt]:
        """Newest first. A pack that a power cut has spoilt is left out."""
        fs, found = self._fs, []
        for pack in reversed(self._packs()):
            with (
                suppress(FileNotFoundError, RecoveryPending),
                Closing(fs, fs.open_path(self._path)) as folder,
                Closing(fs, fs.open_file(folder, pack.name)) as file,
            ):
                length = int.from_bytes(fs.read(file, _LENGTH_BYTES), "little")
                head = fs.read(file, min(length, fs.fstat(file).st_size), _LENGTH_BYTES)
                found.append(to_receipt(unseal(head, ReceiptRecord)))
        return found

    def load(self, commit_id: str) -> Summary:
        fs = self._fs
        name = next((pack.name for pack in self._packs() if pack.commit_id == commit_id), None)
        try:
            if name is None:
                raise FileNotFoundError
            with Closing(fs, fs.open_path(self._path)) as folder:
                data = read_file(fs, folder, name)
        except FileNotFoundError:
            raise NotFound(
                f"The history has no commit {commit_id!r}. It was never made here, or is no "
                "longer retained."
            ) from None
        start = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")
        pack = unseal(data[start:], _PACK_OR_NONE)
        if pack is None:
            raise LimitExceeded(
                f"The commit {commit_id!r} was larger than the history's limit, so its contents "
                "were not kept and it cannot be undone.",
                action="ask_user",
            )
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
        )
