"""Owner records: how a starting host finds the workspaces of hosts that died.

    <state>/owners/<workspace>-<token>.owner   a sealed `OwnerRecord`
    <state>/owners/<host>-<process>.host       empty, and locked while that host lives

A record is named `.new` until it is durable, so that a torn one is never taken for a damaged one.
"""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from txcommit.commit.location import Location, path_id
from txcommit.disk.ancestors import private_ancestors
from txcommit.disk.files import (
    Closing,
    create_private,
    list_path,
    open_private_path,
    read_file,
    state_errors,
)
from txcommit.errors import RecoveryPending
from txcommit.fs import FileSystem, Handle
from txcommit.journal.frames import damaged
from txcommit.journal.records import Token, seal, unseal

OWNERS = "owners"
MAX_RECORD_BYTES = 1 << 20
_NAME = re.compile(r"([0-9a-f]{16})-([0-9a-f]{16})\.(new|owner)")
_HOST = ".host"


class OwnerRecord(Struct):
    host_id: Token
    pid: int
    root: bytes
    journal_id: Token
    project: Token | None = None
    """None where the project is known by its journal alone."""
    folder: str = ""
    """In a save's marker: the identity of its folder, by which it is found after a rename."""


def decode_owner(data: bytes) -> OwnerRecord:
    """Raises RecoveryCorrupt or RecoveryVersionUnsupported, and nothing else."""
    record = unseal(data, OwnerRecord)
    if not re.match(rb"/|[A-Za-z]:/", record.root) or b"\0" in record.root:
        raise damaged("it does not name a folder")
    return record


class Found(Struct):
    """An owner record in the state directory."""

    name: str
    workspace_id: str
    alive: bool = False
    record: OwnerRecord | None = None
    problem: RecoveryPending | None = None

    @property
    def entry_id(self) -> str:
        return "owner-" + self.name[17:33]

    @property
    def root(self) -> str | None:
        return None if self.record is None else os.fsdecode(self.record.root)

    @property
    def torn(self) -> bool:
        damage = self.problem is not None and self.problem.code == "RecoveryCorrupt"
        return damage and self.name.endswith(".new")


def _is_locked(fs: FileSystem, folder: Handle, name: str, *, remove_if_not: bool = False) -> bool:
    with suppress(FileNotFoundError), Closing(fs, fs.open_file(folder, name, write=True)) as file:
        if not fs.try_lock(file):
            return True
        if remove_if_not:
            fs.remove(folder, name)
    return False


def find_owners(fs: FileSystem, state_dir: str, root: str | None = None) -> list[Found]:
    """All the records, or those of one workspace. Touches no workspace."""
    path, prefix = f"{state_dir}/{OWNERS}", "" if root is None else path_id(root)
    names = sorted(name for name in list_path(fs, path) if name.startswith(prefix))
    found = []
    for match in filter(None, map(_NAME.fullmatch, names)):
        with suppress(FileNotFoundError), Closing(fs, fs.open_path(path)) as folder:
            each = Found(match[0], match[1])
            try:
                each.record = record = decode_owner(
                    read_file(fs, folder, match[0], MAX_RECORD_BYTES)
                )
                with suppress(
                    OSError
                ):  # A state directory that cannot be written has no live host.
                    each.alive = _is_locked(fs, folder, f"{record.host_id}-{record.pid}{_HOST}")
            except RecoveryPending as problem:
                each.problem = problem
            found.append(each)
    return found


def remove_dead(fs: FileSystem, state_dir: str, names: list[str]) -> None:
    """These records, and the files of all hosts that have died."""
    with suppress(OSError), Closing(fs, fs.open_path(f"{state_dir}/{OWNERS}")) as folder:
        hosts = [name for name in fs.list_folder(folder) if name.endswith(_HOST)]
        for name in hosts:
            _is_locked(fs, folder, name, remove_if_not=True)
        for name in names:
            # A record that is being written looks torn, and is locked.
            _is_locked(fs, folder, name, remove_if_not=True)


class Presence:
    """A host's one lock, which shows that its records are a live process's."""

    def __init__(self, fs: FileSystem, state_dir: str) -> None:
        self.fs = fs
        self.state_dir = state_dir
        self.path = f"{state_dir}/{OWNERS}"
        self.host_id = fs.token()
        self._mutexes: dict[int, threading.RLock] = {}
        self._file: Handle | None = None
        self._pid = 0

    def _mutex(self) -> threading.RLock:
        # A forked child must not wait for a thread of its parent.
        return self._mutexes.setdefault(os.getpid(), threading.RLock())

    def show(self, folder: Handle) -> None:
        fs, pid = self.fs, os.getpid()
        with self._mutex():
            if self._file is None or self._pid != pid or not fs.fstat(self._file).st_nlink:
                self.end()
                self._file, self._pid = create_locked(fs, folder, self._name(pid)), pid

    def _name(self, pid: int) -> str:
        return f"{self.host_id}-{pid}{_HOST}"

    def end(self) -> None:
        with self._mutex():
            fs, file, self._file = self.fs, self._file, None
            if file is not None:
                with Closing(fs, file), suppress(OSError):
                    if self._pid == os.getpid():  # After a fork it is the parent's.
                        with Closing(fs, fs.open_path(self.path)) as folder:
                            fs.remove(folder, self._name(self._pid))


def create_locked(fs: FileSystem, folder: Handle, name: str) -> Handle:
    """A starting host may take it for a dead one's in the moment before it is locked."""
    while True:
        try:
            file = create_private(fs, folder, name)
        except FileExistsError:
            fs.remove(folder, name)
            continue
        try:
            if fs.try_lock(file) and fs.fstat(file).st_nlink:
                return file
        except BaseException:
            fs.close(file)
            raise
        fs.close(file)
        with suppress(FileNotFoundError):
            fs.remove(folder, name)


class Owner:
    """This host's record for one workspace. The workspace lock guards all but `release`."""

    def __init__(self, presence: Presence, root: str) -> None:
        self._fs = presence.fs
        self._presence = presence
        self._path = presence.path
        self._root = root
        self._name = ""
        self.record: OwnerRecord | None = None
        self.announced = 0
        """How many commits may have left something behind."""
        self._in_doubt = False
        """It may have had a failed sync, which a second does not make good."""

    def announce(self, location: Location, journal_id: str) -> None:
        fs, presence = self._fs, self._presence
        self.announced += 1
        project = None if location.id == journal_id else location.id
        record = OwnerRecord(
            presence.host_id, os.getpid(), os.fsencode(self._root), journal_id, project
        )
        if record == self.record and not self._in_doubt and fs.exists(f"{self._path}/{self._name}"):
            return
        self.release(keep=False)
        with (
            state_errors(presence.state_dir),
            Closing(fs, open_private_path(fs, self._path)) as folder,
        ):
            presence.show(folder)
            self._name = f"{path_id(self._root)}-{fs.token()}.new"
            self.record, self._in_doubt = record, True
            with Closing(fs, create_locked(fs, folder, self._name)) as file:
                fs.write(file, b"".join(seal(record)))
            self._in_doubt = False

    def for_barrier(self) -> Iterator[Handle]:
        if self._name.endswith(".new"):
            self._in_doubt = True
            with Closing(self._fs, self._fs.open_path(self._path)) as folder:
                yield self._fs.open_file(folder, self._name)
            yield from private_ancestors(self._fs, f"{self._path}/{self._name}")

    def barrier_passed(self) -> None:
        if self._name.endswith(".new"):
            # If the rename fails it may have happened all the same, so the doubt stays.
            name = self._name.removesuffix("new") + "owner"
            with Closing(self._fs, self._fs.open_path(self._path)) as folder:
                self._fs.replace(folder, self._name, folder, name)
            self._name, self._in_doubt = name, False

    def withdraw(self) -> None:
        self.announced -= 1

    def saw_a_journal(self) -> bool:
        with suppress(PermissionError):
            found = find_owners(self._fs, self._presence.state_dir, self._root)
            return any(each.record and each.record.project is None for each in found)
        return False

    def release(self, *, keep: bool) -> None:
        fs, record, name = self._fs, self.record, self._name
        self.record, self._name = None, ""
        # After a fork the record is the parent's.
        if record is not None and record.pid == os.getpid() and not keep:
            with suppress(OSError), Closing(fs, fs.open_path(self._path)) as folder:
                fs.remove(folder, name)
