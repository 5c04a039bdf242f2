"""What undo needs: one pack for each commit, in the state directory.

    <sequence>-<commit>-<bytes>.pack   the length of the first record (4), a sealed
                                       `ReceiptRecord`, and a sealed `Pack`

A pack is written as `.pending` before its commit and renamed after it. No barrier protects it:
a power cut may cost the undo of the last commits, and the checksum then says so.
"""

import os
import re
from contextlib import suppress
from typing import Literal, NamedTuple

from msgspec import Struct

from txcommit.commit.files import Closing, list_path, open_private_path, read_file, write_private
from txcommit.commit.plan import Entry, FileChange, Summary, version_of
from txcommit.commit.records import ReceiptRecord, seal, to_receipt, unseal
from txcommit.errors import NotFound, RecoveryPending
from txcommit.fs import FileSystem, Handle
from txcommit.models import ChangeKind, HistoryLimits, Receipt

_NAME = re.compile(r"(\d{12})-([0-9a-f]{16})-(\d+)\.(pack|pending)")
_LENGTH_BYTES = 4


class PackedSide(Struct, array_like=True, gc=False):
    kind: Literal["file", "link"]
    mode: int | None
    executable: bool
    data: bytes


class PackedFile(Struct, array_like=True, gc=False):
    path: bytes
    kind: ChangeKind
    old_path: bytes | None
    old: PackedSide | None
    new: PackedSide | None


class Pack(Struct):
    files: list[PackedFile]
    folders_created: list[bytes]
    folders_deleted: list[tuple[bytes, int]]


class _Stored(NamedTuple):
    name: str
    commit_id: str
    size: int
    pending: bool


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


class History:
    """One workspace's packs. `prepare` and `settle` run under the workspace lock."""

    def __init__(self, fs: FileSystem, path: str, limits: HistoryLimits | None) -> None:
        self._fs = fs
        self._path = path
        self._limits = limits

    @staticmethod
    def _parse(names: list[str]) -> list[_Stored]:
        matches = filter(None, map(_NAME.fullmatch, sorted(names)))
        return [_Stored(each[0], each[2], int(each[3]), each[4] == "pending") for each in matches]

    def prepare(self, receipt: ReceiptRecord, summary: Summary) -> None:
        """A commit does not fail for want of its undo, so errors are dropped."""
        if self._limits is None or not self._limits.commits:
            return
        pack = Pack(
            [_pack_file(file) for file in summary.files],
            [os.fsencode(path) for path in summary.folders_created],
            [(os.fsencode(path), mode) for path, mode in summary.folders_deleted],
        )
        sides = (side for file in pack.files for side in (file.old, file.new) if side)
        if sum(len(side.data) for side in sides) > self._limits.total_bytes:
            return
        head = b"".join(seal(receipt))
        body_seal, body = seal(pack)
        head = len(head).to_bytes(_LENGTH_BYTES, "little") + head + body_seal
        size = len(head) + len(body)
        fs = self._fs
        with suppress(OSError), Closing(fs, open_private_path(fs, self._path)) as folder:
            last = max(filter(_NAME.fullmatch, fs.list_folder(folder)), default="0")
            name = f"{int(last[:12]) + 1:012d}-{receipt.id}-{size}.pending"
            write_private(fs, folder, name, head, body)

    def unsettled(self) -> bool:
        """Whether a pack still waits for its commit's outcome."""
        if self._limits is not None:
            with suppress(OSError):
                return any(name.endswith(".pending") for name in list_path(self._fs, self._path))
        return False

    def settle(self, commit_id: str, committed: bool) -> None:
        if self._limits is None:
            return
        fs = self._fs
        with suppress(OSError), Closing(fs, fs.open_path(self._path)) as folder:
            kept = []
            for stored in self._parse(fs.list_folder(folder)):
                if not stored.pending:
                    kept.append(stored)
                elif committed and stored.commit_id == commit_id:
                    name = stored.name.removesuffix("pending") + "pack"
                    fs.replace(folder, stored.name, folder, name)
                    kept.append(stored._replace(name=name))
                else:
                    fs.remove(folder, stored.name)
            self._prune(folder, kept, self._limits)

    def _prune(self, folder: Handle, packs: list[_Stored], limits: HistoryLimits) -> list[_Stored]:
        total_bytes = sum(pack.size for pack in packs)
        removed = []
        for position, pack in enumerate(packs):
            if len(packs) - position <= limits.commits and total_bytes <= limits.total_bytes:
                break
            with suppress(FileNotFoundError):
                self._fs.remove(folder, pack.name)
            total_bytes -= pack.size
            removed.append(pack)
        return removed

    def _packs(self) -> list[_Stored]:
        return [each for each in self._parse(list_path(self._fs, self._path)) if not each.pending]

    def prune(self, limits: HistoryLimits) -> int:
        """Forget the oldest commits until the rest fit. Returns how many were forgotten."""
        packs = self._packs()
        if not packs:
            return 0
        with Closing(self._fs, self._fs.open_path(self._path)) as folder:
            return len(self._prune(folder, packs, limits))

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
        pack = unseal(data[start:], Pack)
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
