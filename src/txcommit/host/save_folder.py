"""The store and the recovery of `save`, for which the file's folder is the workspace.

    <state>/save-slots/<n>/          the slot of an ordinary save, which is one rename
    <state>/save-slots/<n>.lock      held while that folder is in use; made once it is durable
    <state>/save-journals/<folder>/  a store, for a save that is more than one rename
    <state>/saves/<folder>           an owner record, while a save uses a store
    <state>/preserved/               see `commit.preserved`

Where the state directory is on another mount or cannot be written, the store is `.txcommit-save`
in the folder itself. It hides from git, and goes when the save is over.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from typing import NoReturn

from txcommit.commit.engine import Engine, Request, confirm, new_receipt, run_commit
from txcommit.commit.preparation import Conditions
from txcommit.commit.preserved import Preserved
from txcommit.commit.project import Location, path_id
from txcommit.commit.recorders import sweep_solo
from txcommit.commit.recovery.recover import recover_locked
from txcommit.commit.recovery.resolve import resolve
from txcommit.commit.routes.exchange import CannotExchange
from txcommit.commit.setting import BUSY_TIMEOUT_S, LOCK_TIMEOUT_S, Setting
from txcommit.commit.step import Site
from txcommit.commit.store import PRESERVED, SLOTS, LockedStore
from txcommit.disk.ancestors import private_ancestors
from txcommit.disk.barrier import Barrier, barrier
from txcommit.disk.files import (
    Closing,
    create_private,
    is_there,
    list_path,
    open_private_path,
    read_file,
    state_errors,
)
from txcommit.disk.lock import Locked
from txcommit.errors import RecoveryConflict, RecoveryPending, TxCommitError
from txcommit.fs import FileSystem, Handle
from txcommit.host.owners import MAX_RECORD_BYTES, OwnerRecord, decode_owner
from txcommit.host.state import log_recovery
from txcommit.journal.records import seal
from txcommit.plan import Plan
from txcommit.staging.paths import check_recorded

SAVES, SAVE_JOURNALS, SAVE_SLOTS = "saves", "save-journals", "save-slots"
BESIDE = ".txcommit-save"
_NO_ID = "0" * 16


class NeedsJournal(Exception):
    """Nothing was written: the file can only be changed in a way that needs a record."""


def _needs_journal() -> NoReturn:
    raise NeedsJournal


class SaveStore:
    """One of a folder's two stores. It is its own home and witness."""

    def __init__(self, fs: FileSystem, state_dir: str, root: str, *, beside: bool) -> None:
        self._fs = fs
        self._root = root
        self._markers, self._marker = f"{state_dir}/{SAVES}", path_id(root)
        self._beside = beside
        self._marked = False
        self.path = f"{state_dir}/{SAVE_JOURNALS}/{self._marker}"
        if beside:
            self.path = f"{root.rstrip('/')}/{BESIDE}"
        self.setting = Setting(
            fs,
            root,
            state_dir,
            home=self,
            witness=self,
            guard=partial(check_recorded, fs),
            report=log_recovery,
            lock_s=LOCK_TIMEOUT_S,
            preserved_path=f"{state_dir}/{PRESERVED}",
        )

    def locate(self, root: Handle) -> Location:
        return Location(self.path, has_store=is_there(self._fs, self.path))

    def place(self, locked: Locked, location: Location) -> Location:
        return location

    def register(self, locked: Locked, location: Location, store: LockedStore) -> Location:
        return location

    def mark(self) -> None:
        """Lead the next use of txcommit here, if this process dies."""
        fs, record = self._fs, OwnerRecord(_NO_ID, 0, os.fsencode(self._root), _NO_ID)
        try:
            with Closing(fs, open_private_path(fs, self._markers)) as folder:
                # Over the old one, which a crash must not find missing.
                try:
                    marker = create_private(fs, folder, self._marker)
                except FileExistsError:
                    marker = fs.open_file(folder, self._marker, write=True)
                with Closing(fs, marker):
                    fs.write(marker, b"".join(seal(record)))
            self._marked = True
        except OSError as error:
            # A state directory that cannot be written is no reason to fail, but a bad disk is.
            if not self._beside or error.errno == errno.EIO:
                raise
            self.setting.preserved_path = ""

    def announce(self, location: Location, journal_id: str) -> None:
        barrier(self._fs, Barrier.CLAIM, self._marker_handles())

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

    def recover(self, locked: Locked) -> None:
        setting = self.setting
        try:
            recover_locked(setting, locked)
        except RecoveryConflict as error:
            # With one file there is no half: what is there is the newest, and the rest is kept.
            resolve(setting, locked, error.details["id"], "keep", acknowledged=False)
        except RecoveryPending as error:
            raise type(error)(
                f"{error} It is that of a save in {self._root!r}, which was cut short. Run "
                "`txcommit status` there, and resolve it.",
                paths=[self._root],
            ) from error
        if self.locate(locked.root).has_store:
            with LockedStore(locked, self.path) as store:
                if self._beside:
                    store.remove()
                else:  # Once the marker has gone, no starting host would look here.
                    barrier(self._fs, Barrier.CLEAN_UP, [self._fs.open_folder(store.slots(), ".")])


class SaveFolder:
    """A folder in which files are saved."""

    def __init__(self, fs: FileSystem, state_dir: str, root: str) -> None:
        self._fs = fs
        self._state_dir = state_dir
        self._root = root

    def _store(self, *, beside: bool) -> SaveStore:
        return SaveStore(self._fs, self._state_dir, self._root, beside=beside)

    def settings(self) -> list[Setting]:
        return [self._store(beside=beside).setting for beside in (False, True)]

    def is_untidy(self, root: Handle) -> bool:
        """Whether a save is under way here, or has left something."""
        fs, name = self._fs, path_id(self._root)
        journal = f"{self._state_dir}/{SAVE_JOURNALS}/{name}"
        with suppress(OSError):
            if is_there(fs, f"{self._state_dir}/{SAVES}/{name}") or (
                fs.exists(journal) and list_path(fs, f"{journal}/{SLOTS}")
            ):
                return True
        return fs.stat(root, BESIDE) is not None

    def has_old_slots(self, root: Handle) -> bool:
        """The first release's slot beside a file, whose marker a power cut may have taken."""
        marked_before = self._fs.exists(f"{self._state_dir}/{SAVES}")
        return marked_before and f"/{BESIDE}-" in "/".join(["", *self._fs.list_folder(root)])

    def recover(self, locked: Locked) -> None:
        fs, stores = self._fs, [self._store(beside=beside) for beside in (False, True)]
        stores[1].mark()
        for store in stores:
            store.recover(locked)
        # The first release left an ordinary save's slot beside its file.
        preserved = stores[1].setting.preserved(Location(stores[1].path))
        for name in fs.list_folder(locked.root):
            if name.startswith(f"{BESIDE}-"):
                sweep_solo(fs, locked.root, self._root, name, preserved)
        self._unmark()

    def _unmark(self) -> None:
        fs = self._fs
        with suppress(OSError), Closing(fs, fs.open_path(f"{self._state_dir}/{SAVES}")) as folder:
            fs.remove(folder, path_id(self._root))

    def commit(self, locked: Locked, plan: Plan) -> None:
        if not plan.changes:
            confirm(locked, plan)
            return
        request, conditions = Request(plan), Conditions(BUSY_TIMEOUT_S, saving=True)
        in_state = False
        try:
            for slots, path in self._slots_in_state(locked, plan):
                in_state = True
                preserved = Preserved(self._fs, f"{self._state_dir}/{PRESERVED}")
                self._rename(locked, slots, path, preserved, request, conditions)
                return
        except NeedsJournal:
            pass
        except CannotExchange:
            conditions.may_exchange = False
        # A file that is written in place needs its backup out of the way of `git clean`.
        linked = any(change.old and change.old.links > 1 for change in plan.changes)
        in_state = in_state or not self._fs.may_write(locked.root) or (linked and self._has_state())
        store = self._store(beside=not in_state)
        with state_errors(self._state_dir):
            store.mark()
        try:
            self._through_a_store(locked, store, request, conditions, solo=not in_state)
        except BaseException:
            with suppress(OSError, TxCommitError):
                self.recover(locked)
            raise
        with suppress(OSError, TxCommitError):
            store.recover(locked)
            self._unmark()

    def _has_state(self) -> bool:
        with (
            suppress(OSError),
            Closing(self._fs, open_private_path(self._fs, self._state_dir)) as it,
        ):
            return self._fs.may_write(it)
        return False

    def _slots_in_state(self, locked: Locked, plan: Plan) -> Iterator[tuple[Handle, str]]:
        """Yields once, if the file's slot can lie in the state directory."""
        fs, root = self._fs, locked.root
        try:
            lock, slots, path = take_slots(fs, self._state_dir)
        except OSError:
            return
        with Closing(fs, lock), Closing(fs, slots):
            created = plan.changes[0].old is None
            if (
                fs.mount(slots) == fs.mount(root)
                and not (fs.user() == 0 and fs.fstat(slots).st_uid)
                and not (created and fs.inheritance(slots) != fs.inheritance(root))
            ):
                yield slots, path

    def _rename(
        self,
        locked: Locked,
        slots: Handle,
        path: str,
        preserved: Preserved,
        request: Request,
        conditions: Conditions,
    ) -> None:
        receipt = new_receipt(self._fs, request)
        site = Site(self._fs, locked, slots, path, preserved, receipt.id)
        run_commit(locked, site, request, receipt, conditions, _needs_journal)

    def _through_a_store(
        self, locked: Locked, store: SaveStore, request: Request, conditions: Conditions, solo: bool
    ) -> None:
        if solo:
            with suppress(NeedsJournal), LockedStore(locked, store.path) as opened:
                slots = opened.slots(secured=False)
                barrier(self._fs, Barrier.SLOT_FOLDER, opened.for_barrier())
                preserved = store.setting.preserved(Location(store.path))
                try:
                    self._rename(
                        locked, slots, f"{store.path}/{SLOTS}", preserved, request, conditions
                    )
                    return
                except CannotExchange:
                    conditions.may_exchange = False
        Engine(store.setting, conditions).commit_locked(locked, request)


def take_slots(fs: FileSystem, state_dir: str) -> tuple[Handle, Handle, str]:
    """The lock, the handle and the path of an empty folder for a slot, which no save is using."""
    top = f"{state_dir}/{SAVE_SLOTS}"
    with Closing(fs, open_private_path(fs, top)) as folder:
        for number in count():
            if taken := _take(fs, folder, state_dir, str(number)):
                return taken
    raise AssertionError


def _take(
    fs: FileSystem, top: Handle, state_dir: str, name: str
) -> tuple[Handle, Handle, str] | None:
    path, handles = f"{state_dir}/{SAVE_SLOTS}/{name}", []
    try:
        try:
            handles.append(fs.open_file(top, f"{name}.lock", write=True))
        except FileNotFoundError:
            fs.close(open_private_path(fs, path))
            barrier(fs, Barrier.SLOT_FOLDER, private_ancestors(fs, path))
            handles.append(create_private(fs, top, f"{name}.lock"))
        if not fs.try_lock(handles[0]):
            return None
        handles.append(slots := open_private_path(fs, path))
        for left in fs.list_folder(slots):
            sweep_solo(fs, slots, path, left, Preserved(fs, f"{state_dir}/{PRESERVED}"))
        lock, handles = handles[0], []
        return lock, slots, path
    except FileExistsError:  # Another save has just made it.
        return None
    finally:
        for handle in handles:
            fs.close(handle)


def sweep_slots(fs: FileSystem, state_dir: str) -> None:
    """Clear what ordinary saves left as they died. It touches nothing of the user's."""
    top = f"{state_dir}/{SAVE_SLOTS}"
    for name in list_path(fs, top):
        if name.isdigit() and list_path(fs, f"{top}/{name}"):
            with Closing(fs, fs.open_path(top)) as folder:
                for handle in (_take(fs, folder, state_dir, name) or ())[:2]:
                    fs.close(handle)


def interrupted_saves(fs: FileSystem, state_dir: str) -> list[str]:
    """The folders in which a save is using a store, or was when its process died."""
    path, roots = f"{state_dir}/{SAVES}", []
    for name in list_path(fs, path) if fs.exists(path) else ():
        # A marker that cannot be read is torn, and its save had touched nothing that needs it.
        with suppress(OSError, RecoveryPending), Closing(fs, fs.open_path(path)) as folder:
            record = decode_owner(read_file(fs, folder, name, MAX_RECORD_BYTES))
            roots.append(os.fsdecode(record.root))
    return roots


def recover_folder(fs: FileSystem, state_dir: str, root: str, timeout_s: float) -> None:
    with Locked(fs, root, timeout_s) as locked:
        SaveFolder(fs, state_dir, root).recover(locked)
