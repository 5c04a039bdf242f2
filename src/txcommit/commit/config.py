"""What a host gives the engine, and recovery, to work on one workspace."""

from collections.abc import Callable
from typing import Protocol

from msgspec import Struct

from txcommit.commit.location import Location
from txcommit.commit.preserved import Preserved
from txcommit.commit.recorders import Announcer
from txcommit.commit.step import WorkArea
from txcommit.commit.store import PRESERVED, SLOTS, LockedStore, Store
from txcommit.disk.files import Closing
from txcommit.disk.folders import Folders, open_root
from txcommit.disk.lock import Locked
from txcommit.fs import FileSystem, Handle
from txcommit.history.store import NO_CHANGE_PREFIX, History
from txcommit.journal.file import Image
from txcommit.models import Recovered

LOCK_TIMEOUT_S = 10.0
BUSY_TIMEOUT_S = 0.5


class Locator(Protocol):
    """Finds the workspace's records, or a place for them."""

    def locate(self, root: Handle) -> Location:
        """Changes nothing."""

    def place(self, locked: Locked, location: Location) -> Location:
        """Choose where a workspace that has no store gets one."""

    def name(self, locked: Locked, location: Location) -> Location | None:
        """Give it a durable id and no store. None where only a store could hold the id."""

    def register(self, locked: Locked, location: Location, store: LockedStore) -> Location:
        """Tie the workspace to its clean store, durably."""


class EngineConfig(Struct):
    fs: FileSystem
    root: str
    state_dir: str
    locator: Locator
    announcer: Announcer
    guard: Callable[[str], None]
    """Raises unless this host may change the path, which comes from a record."""
    report: Callable[[Recovered], None]
    lock_s: float
    preserved_path: str = ""
    """By default, in the store."""
    known: Image | None = None
    """The journal as this host last left it, which spares parsing it again."""

    def locate(self) -> Location:
        with Closing(self.fs, open_root(self.fs, self.root)) as root:
            return self.locator.locate(root)

    def history(self) -> History:
        history = self.locate().history
        assert history is not None
        return history

    def can_undo(self, commit_id: str) -> bool:
        return commit_id.startswith(NO_CHANGE_PREFIX) or self.history().can_undo(commit_id)

    def preserved(self, location: Location) -> Preserved:
        spare_path = f"{location.folder}/{PRESERVED}" if location.exposed else ""
        return Preserved(
            self.fs, self.preserved_path or f"{location.store}/{PRESERVED}", spare_path
        )

    def area(self, folders: Folders, location: Location, store: Store, commit_id: str) -> WorkArea:
        slots = store.slots() if isinstance(store, LockedStore) else store.find_slots()
        return WorkArea(
            self.fs,
            folders,
            store.folder if slots is None else slots,
            f"{store.path}/{SLOTS}",
            self.preserved(location),
            commit_id,
        )
