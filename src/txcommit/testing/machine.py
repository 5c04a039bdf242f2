"""A simulated machine: its disk, clock and open handles, and what a crash does to them."""

import copy
import errno
import os
import stat
import unicodedata
from collections.abc import Container
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, get_args

import xxhash

from txcommit import InvalidConfig
from txcommit.fs.protocol import Feature, Handle
from txcommit.testing.disk import (
    ROOT,
    Change,
    Disk,
    Entry,
    Inode,
    Metadata,
    Piece,
    Place,
    Relink,
    Resize,
    Serial,
)

USER = 1000
"""The simulated process's user and group. It is not root, so permission bits count."""
UMASK = 0o022
DEFAULT_ACL = "system.posix_acl_default"
ACCESS_ACL = "system.posix_acl_access"
_START_NS = 1_700_000_000_123_456_789
_RESTART_NS = 60 * 10**9

Lie = Literal["exchange", "no_replace", "hard_links", "leases", "identity"]
"""What a volume does while it reports success:

- `exchange`: renames one entry over the other.
- `no_replace`: replaces what is there, in a rename that should refuse to.
- `hard_links`: makes a copy.
- `leases`: grants one whoever is writing, and never breaks it.
- `identity`: numbers its inodes anew at each restart.
"""


@dataclass(frozen=True)
class Platform:
    """What the simulated system and its volumes can do."""

    lacks: frozenset[Feature] = frozenset()
    folds_names: bool = False
    """Names that differ only in letter case or Unicode normalisation are one name."""
    windows: bool = False
    """`displace` works, and neither a file that another program holds open can be moved, nor a
    folder with anything open under it."""
    piece_bytes: int = 4096
    """A write reaches the disk in pieces of this size."""
    lies: frozenset[Lie] = frozenset()
    """Calls that succeed and do something else. `volume` admits only to what is in `lacks`."""
    marks: bool = True
    """Folders take extended attributes, and have birth times."""
    overlay: bool = False
    """The folders that are there at the start cannot be renamed, as in a container's image."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "lacks", frozenset(self.lacks))
        if unknown := self.lacks.difference(get_args(Feature)):
            raise InvalidConfig(f"A platform can lack {get_args(Feature)}, not {sorted(unknown)}.")


LINUX = Platform()
MACOS = Platform(frozenset({"leases"}), folds_names=True)
WINDOWS = Platform(
    frozenset({"exchange", "ownership"}), folds_names=True, windows=True, marks=False
)


class OpenFile(NamedTuple):
    serial: Serial
    writable: bool


def refusal(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def fold(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


class Machine:
    """The state behind the simulated seam, with changes that no permission check stands before."""

    def __init__(self, platform: Platform = LINUX, seed: int = 0) -> None:
        self.platform = platform
        self.seed = seed
        root = Inode().changed(
            st_mode=stat.S_IFDIR | 0o755, st_ino=1, st_nlink=1, st_uid=USER, st_gid=USER
        )
        self.disk = Disk({ROOT: root})
        # Time passes only when somebody asks for it or sleeps, so that a quick second write keeps
        # the first one's time stamp, as it does on a coarse clock.
        self.clock_ns = _START_NS
        self.handles: dict[Handle, OpenFile] = {}
        self.locks: dict[Serial, Handle] = {}
        self.held_by_others: frozenset[Serial] = frozenset()
        self._last_handle = 0
        self._last_serial = ROOT
        self._unnamed: tuple[Serial, ...] = ()
        self._restarts = 0
        self._tokens = 0
        self.lower: frozenset[Serial] = frozenset()
        self.leases: dict[Handle, bytes] = {}

    # Crashes. Each gives a new machine and leaves this one running.

    def after_kill(self) -> Self:
        """This machine if the process died now: nothing is lost but its handles and locks."""
        return self._restarted(self.disk.fork())

    def after_power_cut(self, surviving: Container[int] = (), *, garbage: bool = False) -> Self:
        """This machine if the power failed now, keeping those positions of `disk.unsynced`."""
        return self.booted_from(self.disk.after_power_cut(surviving, garbage))

    def booted_from(self, inodes: dict[Serial, Inode]) -> Self:
        machine = self._restarted(Disk(inodes))
        machine.held_by_others = frozenset()
        machine._unnamed = tuple(serial for serial in inodes if not inodes[serial].st_nlink)
        return machine

    def _restarted(self, disk: Disk) -> Self:
        machine = copy.copy(self)
        machine.disk, machine.handles, machine.locks, machine.leases = disk, {}, {}, {}
        machine._restarts += 1
        machine._tokens = 0
        machine.clock_ns = max(self.clock_ns, _START_NS + machine._restarts * _RESTART_NS)
        return machine

    # Time and chance.

    def now_ns(self) -> int:
        self.clock_ns += 1000
        return self.clock_ns

    def sleep(self, seconds: float) -> None:
        self.clock_ns += round(seconds * 1e9)

    def token(self) -> str:
        self._tokens += 1
        return xxhash.xxh3_64_hexdigest(b"%d %d %d" % (self.seed, self._restarts, self._tokens))

    # Names.

    def place(self, folder: Serial, name: str) -> Place:
        return folder, fold(name) if self.platform.folds_names else name

    def find(self, folder: Serial, name: str) -> Serial | None:
        inode = self.disk.cached[folder]
        entry = inode.entries.get(fold(name) if self.platform.folds_names else name)
        if entry:
            return entry[1]
        if not stat.S_ISDIR(inode.st_mode):
            raise refusal(errno.ENOTDIR)
        if name == ".":
            return folder
        if "/" in name or name in ("", ".."):
            raise ValueError(f"The seam takes one name at a time, not {name!r}.")
        if len(os.fsencode(name)) > 255:
            raise refusal(errno.ENAMETOOLONG)
        return None

    def find_path(self, path: str) -> Serial | None:
        """The inode at an absolute path, following no link."""
        serial: Serial | None = ROOT
        for name in filter(None, path.split("/")):
            if serial is None or not stat.S_ISDIR(self.disk.cached[serial].st_mode):
                return None
            serial = self.find(serial, name)
        return serial

    # Changes.

    def add_inode(self, folder: Serial, name: str, mode: int, data: bytes = b"") -> Serial:
        parent = self.disk.cached[folder]
        passes_group = parent.st_mode & stat.S_ISGID
        attributes: tuple[tuple[str, bytes], ...] = ()
        if acl := dict(parent.attributes).get(DEFAULT_ACL):
            attributes = ((ACCESS_ACL, acl),)
        if stat.S_ISDIR(mode):
            mode |= passes_group
            attributes += ((DEFAULT_ACL, acl),) if acl else ()
        self._last_serial += 1
        serial = self._last_serial
        inode = Inode().changed(
            st_ino=self._free_number() or serial + 1,
            st_mode=mode,
            st_uid=USER,
            st_gid=parent.st_gid if passes_group else USER,
            st_mtime_ns=self.clock_ns,
            birth_ns=serial,
            mount=parent.mount,
            attributes=attributes,
            data=data,
        )
        self.disk.add(serial, inode)
        self.relink({self.place(folder, name): (name, serial)})
        return serial

    def _free_number(self) -> int | None:
        for serial in reversed(self._unnamed):
            inode = self.disk.cached[serial]
            in_use = serial in self.held_by_others or any(
                file.serial == serial for file in self.handles.values()
            )
            if not in_use and self.disk.forget(serial):
                self._unnamed = tuple(other for other in self._unnamed if other != serial)
                return inode.st_ino
        return None

    def relink(
        self, entries: dict[Place, Entry | None], removed_folder: Serial | None = None
    ) -> None:
        cached = self.disk.cached
        before = [cached[folder].entries.get(key) for folder, key in entries]
        self.disk.change(Relink(self.clock_ns, entries, removed_folder))
        self._unnamed += tuple(old[1] for old in before if old and not cached[old[1]].st_nlink)

    def put_data(self, serial: Serial, data: bytes, offset: int) -> None:
        now, size, end = self.clock_ns, self.disk.cached[serial].st_size, offset + len(data)
        changes: list[Change] = []
        if data and offset > size:
            changes.append(Resize(serial, now, offset, is_hole=True))
        if data and end > size:
            changes.append(Resize(serial, now, end, is_hole=False))
        start = offset
        while start < end:
            stop = min(end, start - start % self.platform.piece_bytes + self.platform.piece_bytes)
            changes.append(Piece(serial, now, start, bytes(data[start - offset : stop - offset])))
            start = stop
        self.disk.change(*changes)

    def put_size(self, serial: Serial, size: int) -> None:
        self.disk.change(Resize(serial, self.clock_ns, size, is_hole=True))

    def put_metadata(self, serial: Serial, **fields: Any) -> None:
        self.disk.change(Metadata(serial, self.clock_ns, fields))

    def put_mode(self, serial: Serial, mode: int) -> None:
        kind = stat.S_IFMT(self.disk.cached[serial].st_mode)
        self.put_metadata(serial, st_mode=kind | stat.S_IMODE(mode))
