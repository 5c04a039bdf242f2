"""The commit and the recovery of `save`, for which the file's folder is the workspace."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NoReturn

from txcommit.commit import one_step
from txcommit.commit.config import BUSY_TIMEOUT_S, EngineConfig
from txcommit.commit.engine import Engine, Request, confirm, new_receipt, run_commit
from txcommit.commit.location import Location, path_id
from txcommit.commit.preparation import Conditions
from txcommit.commit.preserved import Preserved
from txcommit.commit.routes.exchange import CannotExchange
from txcommit.commit.step import WorkArea
from txcommit.commit.store import PRESERVED, SLOTS, LockedStore
from txcommit.disk.barrier import Barrier, barrier
from txcommit.disk.files import (
    Closing,
    is_there,
    list_path,
    open_private_path,
    remove_tree,
    state_errors,
)
from txcommit.disk.lock import Locked
from txcommit.errors import TxCommitError
from txcommit.fs import FileSystem, Handle
from txcommit.host.save_slots import take_slots
from txcommit.host.save_store import BESIDE, SAVE_JOURNALS, SAVES, SaveStore
from txcommit.plan import Plan


class NeedsJournal(Exception):
    """Nothing was written: the file can only be changed in a way that needs a record."""


def _needs_journal() -> NoReturn:
    raise NeedsJournal


class SaveFolder:
    """A folder in which files are saved."""

    def __init__(self, fs: FileSystem, state_dir: str, root: str) -> None:
        self._fs = fs
        self._state_dir = state_dir
        self._root = root

    def _store(self, *, beside: bool) -> SaveStore:
        return SaveStore(self._fs, self._state_dir, self._root, beside=beside)

    def configs(self) -> list[EngineConfig]:
        return [self._store(beside=beside).config for beside in (False, True)]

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

    def old_slots(self, root: Handle) -> list[str]:
        """The first release's slots beside a file. A power cut may have taken their marker."""
        names = self._fs.list_folder(root) if self._fs.exists(f"{self._state_dir}/{SAVES}") else ()
        return [name for name in names if name.startswith(f"{BESIDE}-") and one_step.is_slot(name)]

    def recover(self, locked: Locked) -> None:
        fs, stores = self._fs, [self._store(beside=beside) for beside in (False, True)]
        stores[1].write_marker(locked)
        for store in stores:
            store.recover(locked, after_crash=True)
        preserved = stores[1].config.preserved(Location(stores[1].path))
        for name in self.old_slots(locked.root):
            one_step.sweep(fs, locked.root, self._root, name, preserved)
        self._remove_marker(self._root)

    def take_over(self, locked: Locked, former_root: str) -> None:
        """The folder has been renamed since a save was cut short in it. Its store follows."""
        fs, store = self._fs, self._store(beside=False)
        store.write_marker(locked)
        store.secure_marker()
        stores, former = f"{self._state_dir}/{SAVE_JOURNALS}", path_id(former_root)
        if is_there(fs, f"{stores}/{former}"):
            store.recover(locked)
            with Closing(fs, fs.open_path(stores)) as folder:
                remove_tree(fs, folder, path_id(self._root))
                fs.rename(folder, former, folder, path_id(self._root))
                barrier(fs, Barrier.REGISTER, [fs.open_folder(folder, ".")])
        self._remove_marker(former_root)

    def _remove_marker(self, root: str) -> None:
        fs = self._fs
        with suppress(OSError), Closing(fs, fs.open_path(f"{self._state_dir}/{SAVES}")) as folder:
            fs.remove(folder, path_id(root))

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
            store.write_marker(locked)
        try:
            self._through_a_store(locked, store, request, conditions, solo=not in_state)
        except BaseException:
            with suppress(OSError, TxCommitError):
                self.recover(locked)
            raise
        with suppress(OSError, TxCommitError):
            store.recover(locked)
            self._remove_marker(self._root)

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
        area = WorkArea(self._fs, locked, slots, path, preserved, receipt.id)
        run_commit(locked, area, request, receipt, conditions, _needs_journal)

    def _through_a_store(
        self, locked: Locked, store: SaveStore, request: Request, conditions: Conditions, solo: bool
    ) -> None:
        if solo:
            with suppress(NeedsJournal), LockedStore(locked, store.path) as opened:
                slots = opened.slots(secured=False)
                barrier(self._fs, Barrier.SLOT_FOLDER, opened.for_barrier())
                preserved = store.config.preserved(Location(store.path))
                try:
                    self._rename(
                        locked, slots, f"{store.path}/{SLOTS}", preserved, request, conditions
                    )
                    return
                except CannotExchange:
                    conditions.may_exchange = False
        Engine(store.config, conditions).commit_locked(locked, request)


def recover_folder(fs: FileSystem, state_dir: str, root: str, timeout_s: float) -> None:
    with Locked(fs, root, timeout_s) as locked:
        SaveFolder(fs, state_dir, root).recover(locked)
