"""Owner records: how startup recovery finds the workspaces of hosts that died.

    <state>/owners/<workspace>-<token>.owner    a sealed `OwnerRecord`, locked while its host lives

It is named `.new` until it is durable, so that a torn one is never taken for a damaged one.
"""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from txcommit.disk.ancestors import StateAnchors
from txcommit.disk.files import (
    Closing,
    create_private,
    list_path,
    open_private_path,
    read_file,
)
from txcommit.disk.lock import wait_for_lock
from txcommit.errors import RecoveryPending, WorkspaceBusy
from txcommit.fs import FileSystem, Handle
from txcommit.host.state import state_errors
from txcommit.journal.frames import damaged
from txcommit.journal.records import Token, seal, unseal

OWNERS = "owners"
MAX_RECORD_BYTES = 1 << 20
_NAME = re.compile(r"([0-9a-f]{16})-([0-9a-f]{16})\.(new|owner)")
_PROBE_WAIT_S = 5.0


class OwnerRecord(Struct):
    host_id: Token
    pid: int
    root: bytes
    journal_id: Token


def workspace_id(root: str) -> str:
    return xxh3_64_hexdigest(os.fsencode(root))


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
    alive: bool
    record: OwnerRecord | None = None
    problem: RecoveryPending | None = None

    @property
    def entry_id(self) -> str:
        return "owner-" + self.name[17:33]

    @property
    def torn(self) -> bool:
        damage = self.problem is not None and self.problem.code == "RecoveryCorrupt"
        return damage and self.name.endswith(".new")


def find_owners(fs: FileSystem, state_dir: str, root: str | None = None) -> list[Found]:
    """All the records, or those of one workspace. Touches no workspace."""
    path = f"{state_dir}/{OWNERS}"
    prefix = "" if root is None else workspace_id(root)
    names = [name for name in list_path(fs, path) if name.startswith(prefix)]
    found = []
    for match in filter(None, map(_NAME.fullmatch, sorted(names))):
        with suppress(FileNotFoundError), Closing(fs, fs.open_path(path)) as folder:
            with Closing(fs, fs.open_file(folder, match[0], write=True)) as file:
                each = Found(match[0], match[1], alive=not fs.try_lock(file))
            try:
                each.record = decode_owner(read_file(fs, folder, match[0], MAX_RECORD_BYTES))
            except RecoveryPending as problem:
                each.problem = problem
            found.append(each)
    return found


def remove_dead(fs: FileSystem, state_dir: str, name: str) -> None:
    with (
        suppress(FileNotFoundError),
        Closing(fs, fs.open_path(f"{state_dir}/{OWNERS}")) as folder,
        Closing(fs, fs.open_file(folder, name, write=True)) as file,
    ):
        # A record that was being made when we first looked has its lock by now, or will notice.
        if fs.try_lock(file):
            fs.remove(folder, name)


class Owner:
    """This host's record for one workspace. The workspace lock guards all but `release`."""

    def __init__(self, fs: FileSystem, state_dir: str, host_id: str, root: str) -> None:
        self._fs = fs
        self._state_dir = state_dir
        self._path = f"{state_dir}/{OWNERS}"
        self._host_id = host_id
        self._root = root
        self._mutex = threading.RLock()
        self._file: Handle | None = None
        self._name = ""
        self._record: OwnerRecord | None = None
        self._anchors = StateAnchors(fs, self._path)

    @property
    def journal_id(self) -> str | None:
        """The journal that the record names, if there is a record."""
        return self._record.journal_id if self._record and self._file is not None else None

    def announce(self, journal_id: str) -> None:
        fs = self._fs
        record = OwnerRecord(self._host_id, os.getpid(), os.fsencode(self._root), journal_id)
        with self._mutex:
            # One that is still new may have had a failed sync, which a second does not make good.
            usable = record == self._record and not self._name.endswith(".new")
            if usable and self._file is not None and fs.fstat(self._file).st_nlink:
                return
            self.release(keep=False)
            with (
                state_errors(self._state_dir),
                Closing(fs, open_private_path(fs, self._path)) as folder,
            ):
                # A starting host may take it for a dead one's in the moment before it is locked.
                while self._file is None or not fs.fstat(self._file).st_nlink:
                    self.release(keep=True)
                    self._name = f"{workspace_id(self._root)}-{fs.token()}.new"
                    self._file = create_private(fs, folder, self._name)
                    if not wait_for_lock(fs, self._file, _PROBE_WAIT_S):
                        raise WorkspaceBusy("Another host holds our owner record. Try again.")
            fs.write(self._file, b"".join(seal(record)))
            self._record = record

    def for_barrier(self) -> Iterator[Handle]:
        if self._name.endswith(".new"):
            with Closing(self._fs, self._fs.open_path(self._path)) as folder:
                yield self._fs.open_file(folder, self._name)
            yield self._fs.open_path(self._path)
            yield from self._anchors.for_barrier()

    def barrier_passed(self) -> None:
        with self._mutex:
            if self._name.endswith(".new"):
                self._anchors.barrier_passed()
                draft, name = self._name, self._name.removesuffix("new") + "owner"
                # If the rename fails it may have happened all the same, so the next commit
                # starts again with a new record.
                record, self._record = self._record, None
                with Closing(self._fs, self._fs.open_path(self._path)) as folder:
                    self._fs.replace(folder, draft, folder, name)
                self._name, self._record = name, record

    def journal_ids(self) -> set[str]:
        found = find_owners(self._fs, self._state_dir, self._root)
        return {each.record.journal_id for each in found if each.record}

    def release(self, *, keep: bool) -> None:
        with self._mutex:
            if self._file is None:
                return
            fs, file, record = self._fs, self._file, self._record
            self._file = self._record = None
            # After a fork the record is the parent's.
            ours = record is None or record.pid == os.getpid()
            try:
                if ours and not keep:
                    with suppress(OSError), Closing(fs, fs.open_path(self._path)) as folder:
                        fs.remove(folder, self._name)
            finally:
                self._name = ""
                fs.close(file)
