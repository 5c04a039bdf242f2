"""The store of a save that is more than one rename, or whose slot cannot be in `save_slots`.

    <state>/save-journals/<folder>/  the store
    <state>/saves/<folder>           a marker, which is an owner record, while a save uses a store

Where the state directory is on another mount or cannot be written, the store is `.txcommit-save`
in the folder itself. It hides from git, and goes when the save is over.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from txcommit.commit.config import LOCK_TIMEOUT_S, EngineConfig
from txcommit.commit.location import Location, path_id
from txcommit.commit.mark import NO_ID
from txcommit.commit.recovery.recover import recover_locked
from txcommit.commit.recovery.resolve import resolve
from txcommit.commit.store import PRESERVED, LockedStore
from txcommit.disk.ancestors import private_ancestors
from txcommit.disk.barrier import Barrier, barrier
from txcommit.disk.files import (
    Closing,
    is_there,
    list_path,
    open_or_create,
    open_private_path,
    read_path,
)
from txcommit.disk.identity import keeps_identities
from txcommit.disk.lock import Locked
from txcommit.errors import RecoveryConflict, RecoveryPending
from txcommit.fs import FileSystem, Handle
from txcommit.host.owners import OwnerRecord, decode_owner
from txcommit.host.state import log_recovery
from txcommit.journal.records import seal
from txcommit.staging.paths import check_recorded

SAVES, SAVE_JOURNALS = "saves", "save-journals"
BESIDE = ".txcommit-save"


class SaveStore:
    """One of a folder's two stores. It is its own locator and announcer."""

    def __init__(self, fs: FileSystem, state_dir: str, root: str, *, beside: bool) -> None:
        self._fs = fs
        self._root = root
        self._markers, self._marker = f"{state_dir}/{SAVES}", path_id(root)
        self._beside = beside
        self._marked = False
        self.path = f"{state_dir}/{SAVE_JOURNALS}/{self._marker}"
        if beside:
            self.path = f"{root.rstrip('/')}/{BESIDE}"
        self.config = EngineConfig(
            fs,
            root,
            state_dir,
            locator=self,
            announcer=self,
            guard=partial(check_recorded, fs),
            report=log_recovery,
            lock_s=LOCK_TIMEOUT_S,
            preserved_path=f"{state_dir}/{PRESERVED}",
        )

    def locate(self, root: Handle) -> Location:
        return Location(self.path, has_store=is_there(self._fs, self.path))

    def place(self, locked: Locked, location: Location) -> Location:
        return location

    def name(self, locked: Locked, location: Location) -> Location | None:
        return location

    def register(self, locked: Locked, location: Location, store: LockedStore) -> Location:
        return location

    def write_marker(self, locked: Locked) -> None:
        """Lead the next use of txcommit here, if this process dies."""
        fs, root = self._fs, os.fsencode(self._root)
        record = OwnerRecord(NO_ID, 0, root, NO_ID, folder=lasting_identity(fs, locked.root))
        try:
            # Over the old one, which a crash must not find missing.
            with (
                Closing(fs, open_private_path(fs, self._markers)) as folder,
                Closing(fs, open_or_create(fs, folder, self._marker)) as marker,
            ):
                fs.write(marker, b"".join(seal(record)))
            self._marked = True
        except OSError as error:
            # A state directory that cannot be written is no reason to fail, but a bad disk is.
            if not self._beside or error.errno == errno.EIO:
                raise
            self.config.preserved_path = ""

    def secure_marker(self) -> None:
        barrier(self._fs, Barrier.CLAIM, self._marker_handles())

    def announce(self, location: Location, journal_id: str) -> None:
        self.secure_marker()

    def for_barrier(self) -> Iterator[Handle]:
        return iter(())

    def _marker_handles(self) -> Iterator[Handle]:
        if self._marked:
            with Closing(self._fs, self._fs.open_path(self._markers)) as folder:
                yield self._fs.open_file(folder, self._marker)
            yield from private_ancestors(self._fs, f"{self._markers}/{self._marker}")

    def barrier_passed(self) -> None:
        pass

    def withdraw(self) -> None:
        pass

    def saw_a_journal(self) -> bool:
        return False

    def recover(self, locked: Locked, *, after_crash: bool = False) -> None:
        config = self.config
        try:
            recover_locked(config, locked)
        except RecoveryConflict as error:
            # With one file there is no half: what is there is the newest, and the rest is kept.
            resolve(config, locked, error.details["id"], "keep", acknowledged=False)
        except RecoveryPending as error:
            raise type(error)(
                f"{error} It is that of a save in {self._root!r}, which was cut short. Run "
                "`txcommit status` there, and resolve it.",
                paths=[self._root],
            ) from error
        if self.locate(locked.root).has_store:
            with LockedStore(locked, self.path) as store:
                if self._beside:
                    store.remove(after_crash=after_crash)
                else:  # Once the marker has gone, no starting host would look here.
                    barrier(self._fs, Barrier.CLEAN_UP, [self._fs.open_folder(store.slots(), ".")])
        elif self._beside and after_crash:  # It may be gone, but not yet durably.
            barrier(self._fs, Barrier.CLEAN_UP, [self._fs.open_folder(locked.root, ".")])


def lasting_identity(fs: FileSystem, folder: Handle) -> str:
    return fs.identity(folder) if keeps_identities(fs, folder) else ""


def interrupted_saves(fs: FileSystem, state_dir: str) -> dict[str, str]:
    """The folders in which a save is using a store, or was when it died, and their identities."""
    path, roots = f"{state_dir}/{SAVES}", {}
    for name in list_path(fs, path) if fs.exists(path) else ():
        # A marker that cannot be read is torn, and its save had touched nothing that needs it.
        with suppress(OSError, RecoveryPending):
            record = decode_owner(read_path(fs, f"{path}/{name}"))
            roots[os.fsdecode(record.root)] = record.folder
    return roots
