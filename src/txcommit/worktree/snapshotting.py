"""Takes a project's snapshots, and keeps between them what makes the next one quick."""

import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress

from txcommit.commit.config import EngineConfig
from txcommit.commit.location import Location
from txcommit.commit.mark import HISTORY
from txcommit.commit.recovery.recover import is_at_rest, make_ready, recover_locked
from txcommit.disk.lock import Locked
from txcommit.errors import LimitExceeded, RecoveryPending
from txcommit.history.pruning import Pruning
from txcommit.history.snapshots import NewContents, SnapshotRecord, Snapshots
from txcommit.history.store import SNAPSHOTS, History, LockedHistory
from txcommit.history.trees import Node
from txcommit.models import HistoryLimits, Limits, SkipReason
from txcommit.worktree import known_tree
from txcommit.worktree.known_tree import KnownTree, unstored
from txcommit.worktree.recording import Contents, Progress, Recording
from txcommit.worktree.scanner import Scanner

# After this much reading, commits are let in again, and the walk is repeated under the lock.
_LOCKED_READING_S = 1.0
# Looking at this share of the tree anew costs a new process less than saving what is known would.
_UNSAVED_SHARE = 0.02


Describe = Callable[[Node, int, list[str]], SnapshotRecord]


class InMemory:
    """Contents for a look at the tree that is not kept."""

    def __init__(self, store: Snapshots, max_bytes: int) -> None:
        self._store = store
        self._room = max_bytes
        self._contents: dict[str, bytes] = {}

    def has(self, version: str) -> bool:
        return version in self._store.places or version in self._contents

    def add(self, version: str, data: bytes) -> None:
        self._contents[version], self._room = data, self._room - len(data)
        if self._room < 0:
            raise too_much()

    def read(self, version: str, path: str) -> bytes:
        return (
            self._contents[version]
            if version in self._contents
            else self._store.read(version, path)
        )


def too_much() -> LimitExceeded:
    return LimitExceeded(
        "What has changed is more than one transaction may hold. Take a snapshot, and rewind to it "
        "in parts, with paths=."
    )


class Snapshotter:
    """Of one workspace. Hold `mutex` for each use."""

    def __init__(self, config: EngineConfig, scanner: Scanner, limits: Limits) -> None:
        self._config = config
        self._fs = config.fs
        self._scanner = scanner
        self._limits = limits
        self._room_bytes = 0.0
        self._mutexes: dict[int, threading.RLock] = {}
        self._start_over("")

    @property
    def mutex(self) -> threading.RLock:
        # A forked child must not wait for a thread of its parent.
        return self._mutexes.setdefault(os.getpid(), threading.RLock())

    def _start_over(self, path: str) -> None:
        self.store = Snapshots(self._fs, path)
        self._known: KnownTree | None = None
        self._unsaved = 0

    def open(self, location: Location) -> Snapshots:
        """As it is now. Another project may have taken the path since the last use."""
        if self.store.path != (path := f"{location.folder}/{HISTORY}/{SNAPSHOTS}"):
            self._start_over(path)
        self.store.refresh()
        return self.store

    def _recording(self, contents: Contents, progress: Progress) -> Recording:
        most = self._limits.file_bytes
        known = self._known = self._known or known_tree.load(self._fs, self.store.path, most)
        is_stored = known.packs.items() <= self.store.census().items()
        folders = known.folders if is_stored else unstored(known.folders)
        return Recording(self._scanner, contents, folders, most, progress)

    def _remember(self, recording: Recording, contents: NewContents, *, is_whole: bool) -> None:
        folders = recording.folders if is_whole else unstored(recording.folders)
        self._known = KnownTree(folders, contents.census)
        self._unsaved += recording.work
        if self._unsaved > sum([len(it.paths) for it in folders.values()]) * _UNSAVED_SHARE:
            known_tree.save(self._fs, self.store.path, self._limits.file_bytes, self._known)
            self._unsaved = 0

    def look(self) -> tuple[Node, InMemory]:
        """The tree as it is now, with nothing stored. Under the lock, for as long as it is read."""
        self.store.refresh()
        contents = InMemory(self.store, self._limits.transaction_bytes)
        return self._recording(contents, lambda *_: None).run(), contents

    def take(
        self,
        limits: HistoryLimits,
        describe: Describe,
        progress: Progress,
    ) -> tuple[SnapshotRecord, dict[str, SkipReason]]:
        """`describe` is given the root, the last commit's sequence, and the recent authors."""
        self._room_bytes = limits.snapshot_bytes
        try:
            taken = self._attempt(limits, describe, progress, may_unlock=True)
            taken = taken or self._attempt(limits, describe, progress, may_unlock=False)
        except LimitExceeded:
            # Or each retry would add its share, and in the end get through.
            with suppress(OSError), Locked(self._fs, self._config.root, self._config.lock_s):
                Pruning(self.store, limits, thorough=False).run(eagerly=True)
            raise
        assert taken is not None
        return taken

    def _attempt(
        self, limits: HistoryLimits, describe: Describe, progress: Progress, *, may_unlock: bool
    ) -> tuple[SnapshotRecord, dict[str, SkipReason]] | None:
        """Under the lock, so that it holds no half of a commit. None if it gave the lock up."""
        config, is_locked = self._config, True
        with ExitStack() as lock:
            locked = lock.enter_context(Locked(self._fs, config.root, config.lock_s))
            location = self._named(locked)
            store = self.open(location)
            contents = NewContents(store, self._room_bytes)

            def watch(files: int, size: int) -> None:
                nonlocal is_locked
                progress(files, size)
                if may_unlock and recording.seconds_reading > _LOCKED_READING_S:
                    is_locked = False
                    lock.close()

            recording, is_whole = self._recording(contents, watch), False
            try:
                root = recording.run()
                if not is_locked:
                    contents.write()
                    is_whole = True
                    return None
                with LockedHistory(own_history(location), locked) as history:
                    earlier = max([0, *(it.record.after for it in store.listed() if it.record)])
                    authors = history.index.authors_after(earlier)
                    record = describe(root, max(earlier, history.before_snapshot()), authors)
                locked.check_unmoved([""])
                contents.write(record)
                is_whole = True
            except BaseException as error:
                # So that the next try resumes. The holder of the lock may have taken a draft away.
                with suppress(OSError, LimitExceeded, ValueError):
                    contents.write()
                if is_locked or not isinstance(error, FileNotFoundError):
                    raise
                return None
            finally:
                self._room_bytes = contents.room_bytes
                self._remember(recording, contents, is_whole=is_whole)
            with suppress(OSError):  # The snapshot stands, and the next one prunes.
                self.prune(locked, location, limits, thorough=False)
        return record, recording.skipped()

    def _named(self, locked: Locked) -> Location:
        config = self._config
        location = config.locator.locate(locked.root)
        if not is_at_rest(config, location):
            with suppress(RecoveryPending):  # Then the tree is recorded as it is.
                recover_locked(config, locked)
        if (named := config.locator.name(locked, location)) is not None:
            return named
        with make_ready(config, locked) as (location, _):
            return location

    def prune(
        self, locked: Locked, location: Location, limits: HistoryLimits, *, thorough: bool
    ) -> int:
        fs, store = self._fs, self.store
        forgotten = Pruning(store, limits, thorough=thorough).run(eagerly=thorough)
        if forgotten or (thorough and fs.exists(store.path)):
            records = [pack.record for pack in store.listed()]
            with LockedHistory(own_history(location), locked) as history:
                afters = [record.after if record else 0 for record in records]
                history.drop_forgotten(min(afters, default=history.index.last_sequence))
            if not records:
                known_tree.remove(fs, store.path)
        return forgotten


def own_history(location: Location) -> History:
    """Not the first release's, which a project reads until its next commit."""
    history, path = location.history, f"{location.folder}/{HISTORY}"
    assert history is not None
    return history if history.path == path else History(history.fs, path, None)
