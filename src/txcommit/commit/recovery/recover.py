"""Brings a store to rest: ends what a dead process left, and clears all that goes with it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Literal

from txcommit.commit import one_step
from txcommit.commit.config import EngineConfig
from txcommit.commit.location import Location
from txcommit.commit.mark import NO_ID
from txcommit.commit.preserved import Displaced
from txcommit.commit.recovery.ending import Ending
from txcommit.commit.spare import (
    Spare,
    has_spare,
    is_sealed,
    read_spare,
    remove_spare,
    spare_as_displaced,
    spare_for_barrier,
)
from txcommit.commit.step import WorkArea
from txcommit.commit.store import ONE_STEP_PREFIX, LockedStore, Store
from txcommit.disk.barrier import Barrier, barrier
from txcommit.disk.files import USING_STATE_DIR, Closing, remove_tree, typed
from txcommit.disk.lock import Locked
from txcommit.errors import RecoveryConflict, RecoveryForeign, RecoveryPending
from txcommit.fs import FileSystem, Handle
from txcommit.history.store import LockedHistory
from txcommit.journal.frames import Kind
from txcommit.models import Recovered, Resolution

# The coarsest clock that a file system keeps, FAT's.
_CLOCK_TICK_NS = 2_000_000_000
Outcome = Literal["committed", "not_committed"]


def unchanged_since_ns(fs: FileSystem, root: Handle) -> int:
    """Neither a mark nor a store has left this folder since then."""
    return min(fs.now_ns(), fs.fstat(root).st_ctime_ns + _CLOCK_TICK_NS)


@contextmanager
def make_ready(config: EngineConfig, locked: Locked) -> Iterator[tuple[Location, LockedStore]]:
    """For a commit: a registered project, with a clean journal of its own."""
    fs, locator = config.fs, config.locator
    location, since_ns = locator.locate(locked.root), None
    if not location.has_store:
        since_ns = unchanged_since_ns(fs, locked.root)
        location = locator.place(locked, location)
    with LockedStore(locked, location.store) as store:
        known, config.known = config.known, None
        if store.read(known) is None:
            _set_up(config, location, store, since_ns)
        if not store.journal.ledger.clean or store.slot_names() or has_spare(fs, location):
            try:
                recover_store(config, locked, location, store)
            except RecoveryConflict as error:
                raise RecoveryPending(
                    f"{error} See server_status, then resolve it.", paths=error.paths
                ) from error
            except OSError as error:
                if _is_unwritable(fs, location.folder):
                    raise typed(error, USING_STATE_DIR, config.state_dir) from error
                raise
        store.adopt()
        if not location.registered:
            location = locator.register(locked, location, store)
        yield location, store
        if store.journal.at_rest:
            config.known = store.journal.image


def _is_unwritable(fs: FileSystem, path: str) -> bool:
    if not (path and fs.exists(path)):
        return False
    with Closing(fs, fs.open_path(path)) as folder:
        return not fs.may_write(folder)


def _set_up(
    config: EngineConfig, location: Location, store: LockedStore, since_ns: int | None
) -> None:
    lost = location.lost or config.announcer.saw_a_journal()
    store.set_up(config.preserved(location), since_ns or config.fs.now_ns(), evidence_lost=lost)


def recover(config: EngineConfig, lock_timeout_s: float) -> None:
    """Finish or roll back what a dead process left. Takes the lock only if it left anything."""
    if not is_at_rest(config, config.locate()):
        with Locked(config.fs, config.root, lock_timeout_s) as locked:
            recover_locked(config, locked)


def is_at_rest(config: EngineConfig, location: Location) -> bool:
    if location.crashed_origin or has_spare(config.fs, location):
        return False
    if location.history and location.history.is_unsettled():
        return False
    # Without the lock a live commit can look like damage, so that is no answer yet.
    with suppress(RecoveryPending):
        try:
            with Store(config.fs, location.store) as store:
                ledger = store.read(config.known)
                if ledger is not None and ledger.clean and config.known is None:
                    config.known = store.image
                return (ledger is None or ledger.clean) and not store.slot_names()
        except FileNotFoundError:
            return True
    return False


def recover_locked(config: EngineConfig, locked: Locked) -> None:
    location = config.locator.locate(locked.root)
    spare = has_spare(config.fs, location)
    if not (location.has_store or spare or location.crashed_origin):
        _settle_history(locked, location, {})
        return
    location = config.locator.place(locked, location)
    with LockedStore(locked, location.store) as store:
        ledger = store.read()
        if ledger is None and (spare or store.slot_names()):
            _set_up(config, location, store, None)
        # What came with a copy is left exactly as it is, until somebody commits or resolves.
        elif ledger is None or (not ledger.unfinished and store.is_foreign(ledger)):
            _settle_history(locked, location, {})
            return
        recover_store(config, locked, location, store)


def recover_store(
    config: EngineConfig,
    locked: Locked,
    location: Location,
    store: LockedStore,
    how: Resolution | None = None,
) -> list[str]:
    """Returns the files that hold what was set aside. `how` is the operator's decision."""
    fs, journal = config.fs, store.journal
    if journal.ledger.unfinished and how is None and store.is_foreign(journal.ledger):
        raise RecoveryForeign(
            "This workspace holds an unfinished commit that was made somewhere else, and came "
            "with a copy. Nothing was changed. See server_status, then resolve it."
        )
    spare = read_spare(fs, location)
    if spare is not None and spare.outlived(journal.ledger):
        _log_again(location, store, spare)
    last = None if journal.ledger.clean else journal.ledger.last
    area = config.area(locked, location, store, last.receipt.id if last else NO_ID)
    if spare is None and has_spare(fs, location) and is_sealed(fs, location):
        area.preserved.keep(area.commit_id, [spare_as_displaced(location)])
    if journal.ledger.unfinished:
        # It may have died before the way to its store was durable, where a rollback keeps bytes.
        # Nor may it have synced the spare, by which a later recovery knows what this one rebuilds.
        spared = spare_for_barrier(fs, location) if spare else ()
        barrier(fs, Barrier.RECOVER, chain(store.for_barrier(), spared))
    if last is not None:
        ending, cut_short = Ending(area, last, config.guard, journal), last.result is None
        originals = spare.originals if spare and spare.intent.receipt.id == area.commit_id else None
        complete = not cut_short or originals is None or ending.use_spare(originals)
        if how is None:
            result = ending.recover()
        elif how == "keep":
            result = ending.keep()
        else:
            result = (ending.restore if how == "restore" else ending.finish)(ending.judge())
        if not complete and result != "committed":
            area.preserved.keep(area.commit_id, [spare_as_displaced(location)])
        if cut_short and how is None:
            paths, kept = [route.step.path for route in ending.routes], area.preserved.kept
            outcome: Outcome = "committed" if result == "committed" else "not_committed"
            config.report(Recovered(area.commit_id, config.root, outcome, (*paths,), (*kept,)))
    _clear_the_rest(locked, location, store, area)
    return list(area.preserved.kept)


def _log_again(location: Location, store: LockedStore, spare: Spare) -> None:
    """The journal was deleted in the middle of this commit."""
    journal, key = store.journal, spare.intent.receipt.key
    journal.secure()
    journal.begin(Kind.INTENT, spare.intent)

    def handles() -> Iterator[Handle]:
        yield journal.for_barrier()
        if key is not None and location.keys is not None:
            yield location.keys.add([key], journal.ledger.checkpoint)

    barrier(store.fs, Barrier.RECOVER, handles())
    journal.barrier_passed()


def _clear_the_rest(locked: Locked, location: Location, store: LockedStore, area: WorkArea) -> None:
    fs, journal, names = area.fs, store.journal, store.slot_names()
    if not journal.ledger.clean:
        journal.secure()
        journal.secure_name()
        # The dead process may have set bytes aside, which must not come back among the slots.
        barrier(fs, Barrier.RECOVER, [fs.open_folder(area.slots, ".")])
    if has_spare(fs, location):
        remove_spare(fs, location)
    outcomes, last = one_step.outcomes(fs, area.slots, names), journal.ledger.last
    if last is not None:
        outcomes[last.receipt.id] = last.result != "aborted"
    _settle_history(locked, location, outcomes)
    # Slots that no record names: their commit never began, or their removal was lost.
    for name in names:
        if name.startswith(ONE_STEP_PREFIX):
            one_step.sweep(fs, area.slots, area.slots_path, name, area.preserved)
        elif store.is_foreign(journal.ledger):
            # A copy made during a commit may have the originals but not yet their record.
            area.preserved.keep(NO_ID, [Displaced(area.slots_path, name, name)])
        else:
            remove_tree(fs, area.slots, name)
    journal.note_clean()


def _settle_history(locked: Locked, location: Location, outcomes: dict[str, bool]) -> None:
    """A state directory that cannot be written must not hold up the files' recovery."""
    if location.history is not None and location.history.is_unsettled():
        with suppress(OSError), LockedHistory(location.history, locked) as history:
            history.settle(outcomes)
