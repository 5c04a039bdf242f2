"""What a simulated disk holds: inodes as programs see them, as stored, and the changes between.

A power cut keeps any subset of the unsynced changes, with one restriction. A change to a folder
entry survives only with the earlier changes to that same entry, and the removal of a folder only
with the changes that emptied it. Without that, `rename a b; create a` could keep the creation
alone and leave the first file under neither name, which no atomic rename does. For the same
reason, syncing a folder also secures the earlier changes that its own changes rest on.

Nothing else is ordered. A rename may survive without its file's data, without the hard link that
was meant to back up its target, or without the name of the folder that it moved into.
"""

from collections.abc import Container, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

import xxhash

ROOT = 0
Serial = int
"""Numbers an inode for good, unlike `st_ino`."""
Entry = tuple[str, Serial]
"""A name as it is spelled, and its inode."""
Place = tuple[Serial, str]
"""A folder, and the key of a name in it."""


class Inode:
    """A file, link or folder. Snapshots share inodes, so a change makes a new one."""

    st_dev = 1  # The same on every mount, as with bind mounts.
    st_ino = 0
    st_mode = 0
    st_nlink = 0
    st_uid = 0
    st_gid = 0
    st_mtime_ns = 0
    st_ctime_ns = 0
    mount = ROOT
    data = b""
    mark = b""
    birth_ns = 0
    attributes: tuple[tuple[str, bytes], ...] = ()
    entries: Mapping[str, Entry] = {}
    _digest: int | None = None

    @property
    def st_size(self) -> int:
        return len(self.data)

    def changed(self, **fields: Any) -> "Inode":
        copy = Inode()
        copy.__dict__ = {**self.__dict__, **fields, "_digest": None}
        return copy

    def digest(self) -> int:
        if self._digest is None:
            facts = (self.st_mode, self.st_uid, self.st_gid, self.attributes, self.mark)
            self._digest = xxhash.xxh3_64_intdigest(self.data) ^ _hash_of(facts)
        return self._digest


class Piece(NamedTuple):
    serial: Serial
    time_ns: int
    offset: int
    data: bytes


class Resize(NamedTuple):
    serial: Serial
    time_ns: int
    size: int
    is_hole: bool
    """Growth by `truncate` reads as zeros. Growth by `write` exposes what the blocks held."""


class Metadata(NamedTuple):
    serial: Serial
    time_ns: int
    fields: Mapping[str, Any]


class Relink(NamedTuple):
    """One atomic change to folder entries. None removes an entry."""

    time_ns: int
    entries: Mapping[Place, Entry | None]
    removed_folder: Serial | None = None

    def rests_on(self, earlier: "Relink") -> bool:
        return any(
            place in self.entries or place[0] == self.removed_folder for place in earlier.entries
        )


FileChange = Piece | Resize | Metadata
Change = FileChange | Relink


class Disk:
    def __init__(self, stored: dict[Serial, Inode]) -> None:
        self.stored = stored
        self.cached = dict(stored)
        self.unsynced: list[Change] = []

    def fork(self) -> "Disk":
        fork = Disk({})
        fork.stored, fork.cached = dict(self.stored), dict(self.cached)
        fork.unsynced = list(self.unsynced)
        return fork

    def add(self, serial: Serial, inode: Inode) -> None:
        """A new inode, which nothing names yet."""
        self.cached[serial] = self.stored[serial] = inode

    def change(self, *changes: Change) -> None:
        _apply(self.cached, changes)
        self.unsynced += changes

    def sync(self, serial: Serial, *, metadata: bool = True) -> None:
        secured: list[Change] = []
        relinks: list[Relink] = []
        left: list[Change] = []
        for change in reversed(self.unsynced):
            if isinstance(change, Relink):
                wanted = any(folder == serial for folder, _ in change.entries) or any(
                    later.rests_on(change) for later in relinks
                )
                if wanted:
                    relinks.append(change)
            else:
                wanted = change.serial == serial and (metadata or not isinstance(change, Metadata))
            (secured if wanted else left).append(change)
        _apply(self.stored, reversed(secured))
        self.unsynced = left[::-1]

    def sync_everything(self) -> None:
        _apply(self.stored, self.unsynced)
        self.unsynced = []

    def lose_data(self, serial: Serial) -> None:
        """What a failed sync does: the pages count as clean, and are never written."""
        self.unsynced = [
            change
            for change in self.unsynced
            if not (isinstance(change, Piece) and change.serial == serial)
        ]

    def forget(self, serial: Serial) -> bool:
        """Free an inode that has no name, unless a power cut could still give it one."""
        if self.stored[serial].st_nlink or any(
            folder == serial or (entry and entry[1] == serial)
            for change in self.unsynced
            if isinstance(change, Relink)
            for (folder, _), entry in change.entries.items()
        ):
            return False
        del self.cached[serial], self.stored[serial]
        self.unsynced = [
            change
            for change in self.unsynced
            if isinstance(change, Relink) or change.serial != serial
        ]
        return True

    def after_power_cut(self, surviving: Container[int], garbage: bool) -> dict[Serial, Inode]:
        """The stored inodes if, of `unsynced`, those at these positions reach the disk."""
        kept: list[Change] = []
        lost: list[Relink] = []
        for position, change in enumerate(self.unsynced):
            if not isinstance(change, Relink):
                if position in surviving:
                    kept.append(change)
            elif position in surviving and not (lost and any(map(change.rests_on, lost))):
                kept.append(change)
            else:
                lost.append(change)
        inodes = dict(self.stored)
        _apply(inodes, kept, garbage)
        return inodes


def fingerprint(inodes: Mapping[Serial, Inode]) -> int:
    """Equal for equal names, contents and permissions. Times and inode numbers do not count."""
    facts: list[object] = []
    folders = [inodes[ROOT]]
    for folder in folders:
        for name, serial in sorted(folder.entries.values()):
            inode = inodes[serial]
            facts += (name, inode.digest(), len(inode.entries))
            if inode.entries:
                folders.append(inode)
    return _hash_of(facts)


def _hash_of(facts: object) -> int:
    return xxhash.xxh3_64_intdigest(repr(facts).encode())


def _apply(inodes: dict[Serial, Inode], changes: Iterable[Change], garbage: bool = False) -> None:
    by_file: dict[Serial, list[FileChange]] = {}
    for change in changes:
        if isinstance(change, Relink):
            _relink(inodes, change)
        else:
            by_file.setdefault(change.serial, []).append(change)
    for serial, its_changes in by_file.items():
        inodes[serial] = _rewrite(inodes[serial], its_changes, garbage)


def _relink(inodes: dict[Serial, Inode], change: Relink) -> None:
    now = change.time_ns
    for (folder, key), entry in change.entries.items():
        entries = dict(inodes[folder].entries)
        before = entries.pop(key, None)
        if entry:
            entries[key] = entry
        inodes[folder] = inodes[folder].changed(entries=entries, st_mtime_ns=now, st_ctime_ns=now)
        for named, step in ((before, -1), (entry, 1)):
            if named:
                inode = inodes[named[1]]
                inodes[named[1]] = inode.changed(st_nlink=inode.st_nlink + step, st_ctime_ns=now)


def _rewrite(inode: Inode, changes: list[FileChange], garbage: bool) -> Inode:
    fields: dict[str, Any] = {"st_ctime_ns": changes[-1].time_ns}
    data: bytearray | None = None
    for change in changes:
        if isinstance(change, Metadata):
            fields.update(change.fields)
            continue
        if data is None:
            data = bytearray(inode.data)
        fields["st_mtime_ns"] = change.time_ns
        if isinstance(change, Piece):
            within = change.data[: max(0, len(data) - change.offset)]
            data[change.offset : change.offset + len(within)] = within
        elif change.size <= len(data):
            del data[change.size :]
        elif garbage and not change.is_hole:
            data += (_garbage() * (change.size // len(_garbage()) + 1))[len(data) : change.size]
        else:
            data += bytes(change.size - len(data))
    if data is not None:
        fields["data"] = bytes(data)
    return inode.changed(**fields)


@cache
def _garbage() -> bytes:
    return b"".join(xxhash.xxh3_64_digest(bytes([byte])) for byte in range(256))
