"""Locking and recovery for `save`, which has no workspace.

The file's folder stands in for a workspace, and what would be in its `.txcommit` is in the state
directory:

    saves/<folder>           locked during a save, and holds the folder's path; what a dead
                             process leaves here leads the next use of txcommit to the folder
    save-journals/<folder>/  a journal, only for saves that are not one rename
    preserved/               see `attic`

An ordinary save syncs its slot and its folder and nothing else, so a power cut can take the
marker. A process therefore also looks through a folder the first time that it uses it.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from weakref import WeakKeyDictionary

from txcommit.commit.engine import Engine, Request, Waits, confirm
from txcommit.commit.protocol import Commit, NeedsJournal
from txcommit.commit.recorders import sweep_solo
from txcommit.commit.recovery.outcome import unfinished
from txcommit.commit.recovery.resolve import resolve
from txcommit.commit.revalidate import revalidate
from txcommit.commit.step import SIBLING_PREFIX, Site
from txcommit.commit.store import PRESERVED, SLOTS
from txcommit.disk.ancestors import StateAnchors
from txcommit.disk.files import (
    Closing,
    create_private,
    list_path,
    open_private_path,
    read_file,
)
from txcommit.disk.folders import Folders
from txcommit.disk.lock import LockFile
from txcommit.errors import RecoveryConflict, RecoveryPending, TxCommitError, WorkspaceBusy
from txcommit.fs import FileSystem, Handle
from txcommit.history.store import History
from txcommit.host.owners import MAX_RECORD_BYTES, OwnerRecord, decode_owner, workspace_id
from txcommit.host.state import state_errors
from txcommit.journal.records import seal
from txcommit.plan import Plan
from txcommit.staging.paths import check_recorded

SAVES = "saves"
SAVE_JOURNALS = "save-journals"
_NO_ID = "0" * 16

_looked_through: WeakKeyDictionary[FileSystem, set[tuple[str, str]]] = WeakKeyDictionary()


class SaveFolder:
    """A folder in which files are saved. It is its own engine's witness."""

    def __init__(self, fs: FileSystem, state_dir: str, root: str, waits: Waits) -> None:
        self._fs = fs
        self._state_dir = state_dir
        self._root = root
        self._name = workspace_id(root)
        self._markers = f"{state_dir}/{SAVES}"
        self._journals = f"{state_dir}/{SAVE_JOURNALS}"
        # Savers with another state directory have another lock, and must not sweep our slots.
        self._prefix = f"{SIBLING_PREFIX}save-{workspace_id(state_dir)[:8]}-"
        self._anchors = StateAnchors(fs, f"{self._journals}/{self._name}")
        self._untidy = False
        self.engine = Engine(
            fs,
            root,
            f"{self._journals}/{self._name}",
            f"{state_dir}/{PRESERVED}",
            guard=partial(check_recorded, fs),
            witness=self,
            history=History(fs, "", None),
            waits=waits,
            saving=True,
        )

    def announce(self, journal_id: str) -> None: ...
    def barrier_passed(self) -> None:
        self._anchors.barrier_passed()

    def journal_ids(self) -> set[str]:
        return set()

    def for_barrier(self) -> Iterator[Handle]:
        with Closing(self._fs, self._fs.open_path(self._markers)) as folder:
            yield self._fs.open_file(folder, self._name)
        yield self._fs.open_path(self._markers)
        yield from self._anchors.for_barrier()

    def _lock(self, folder: Handle, timeout_s: float) -> LockFile:
        fs = self._fs
        while True:
            try:
                marker = create_private(fs, folder, self._name)
            except FileExistsError:
                try:
                    marker = fs.open_file(folder, self._name, write=True)
                except FileNotFoundError:
                    continue
            lock = LockFile(fs, marker)
            try:
                if not lock.acquire(timeout_s):
                    raise WorkspaceBusy(f"Another save holds {self._root!r}. Try again.")
                if fs.fstat(marker).st_nlink:  # Else its holder removed it as it let go.
                    return lock
            except BaseException:
                lock.close()
                raise
            lock.close()

    def locked(self, work: Callable[[], None], timeout_s: float) -> None:
        """Recover the folder if need be, then do the work, under its lock."""
        fs = self._fs
        with ExitStack() as held:
            with state_errors(self._state_dir):
                folder = held.enter_context(Closing(fs, open_private_path(fs, self._markers)))
                marker = held.enter_context(closing(self._lock(folder, timeout_s)))
            crashed = fs.fstat(marker.file).st_size > 0
            record = OwnerRecord(_NO_ID, 0, os.fsencode(self._root), _NO_ID)
            fs.write(marker.file, b"".join(seal(record)))
            if crashed or self._first_use():
                self._recover()
            try:
                work()
            except BaseException:
                with suppress(OSError, TxCommitError):
                    self._recover()
                    fs.remove(folder, self._name)
                raise
            with suppress(OSError):
                if not self._untidy:
                    fs.remove(folder, self._name)

    def _first_use(self) -> bool:
        return (self._state_dir, self._root) not in _looked_through.get(self._fs, ())

    def _slots(self) -> list[str]:
        return [name for name in list_path(self._fs, self._root) if name.startswith(self._prefix)]

    def _note_looked_through(self) -> None:
        _looked_through.setdefault(self._fs, set()).add((self._state_dir, self._root))

    def _recover(self) -> None:
        engine = self.engine
        try:
            engine.recover(engine.waits.lock_s)
        except RecoveryConflict:
            # With one file there is no half: what is there is the newest, and the rest is kept.
            for entry in unfinished(engine, self._root):
                resolve(engine, entry.id, "keep", acknowledge=False)
        except RecoveryPending as error:
            raise type(error)(
                f"{error} It is that of a save in {self._root!r}, which was cut short. Run "
                "`txcommit status` there, and resolve it.",
                paths=[self._root],
            ) from error
        for name in self._slots():
            with Closing(self._fs, self._fs.open_path(self._root)) as folder:
                sweep_solo(self._fs, folder, self._root, name, self._prefix, engine.attic())
        self._note_looked_through()

    def recover(self) -> None:
        """Unless a live save holds the folder, which then does it itself."""
        with suppress(WorkspaceBusy):
            self.locked(lambda: None, 0)

    def recover_on_first_use(self) -> None:
        if self._first_use():
            # A marker that is empty or torn names no folder, so only its own folder finds it.
            marked = self._name in list_path(self._fs, self._markers)
            backups = list_path(self._fs, f"{self.engine.control_path}/{SLOTS}")
            if marked or backups or self._slots():
                self.recover()
            self._note_looked_through()

    def commit(self, plan: Plan) -> None:
        fs, engine = self._fs, self.engine
        if not plan.changes:
            confirm(fs, self._root, plan)
            return
        try:
            with closing(Folders(fs, self._root)) as folders:
                stats = revalidate(folders, plan, engine.waits.busy_s)[1]
                site = Site(fs, folders, folders.root, self._root, engine.attic())
                commit = Commit(
                    site,
                    fs.token(),
                    plan,
                    stats,
                    journalled=None,
                    solo_prefix=self._prefix,
                    saving=True,
                )
                commit.run()
                self._untidy = not commit.tidied
        except NeedsJournal:
            fs.close(open_private_path(fs, self._journals))
            engine.commit(Request(plan))
            self._untidy = not engine.left_clean


def interrupted_saves(fs: FileSystem, state_dir: str) -> list[str]:
    """The folders in which a save is under way, or was when its process died."""
    path, roots = f"{state_dir}/{SAVES}", []
    for name in list_path(fs, path):
        # A marker that cannot be read is torn, and its save had touched nothing that needs it.
        with suppress(OSError, RecoveryPending), Closing(fs, fs.open_path(path)) as folder:
            record = decode_owner(read_file(fs, folder, name, MAX_RECORD_BYTES))
            roots.append(os.fsdecode(record.root))
    return roots
