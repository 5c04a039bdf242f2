"""One workspace's commits, each under its lock and after any recovery that is due."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec import Raw, Struct, structs

from txcommit.commit.config import EngineConfig
from txcommit.commit.location import Location
from txcommit.commit.overlap import check_overlaps
from txcommit.commit.preparation import Conditions, Preparation, relied_on
from txcommit.commit.protocol import Commit
from txcommit.commit.recorders import JournalRecorder, Recorder
from txcommit.commit.recovery.outcome import find_key, same_request
from txcommit.commit.recovery.recover import make_ready, recover
from txcommit.commit.revalidate import revalidate
from txcommit.commit.routes.exchange import CannotExchange
from txcommit.commit.step import WorkArea
from txcommit.commit.store import LockedStore
from txcommit.disk.barrier import Barrier, barrier
from txcommit.disk.files import folders_above
from txcommit.disk.folders import Folders
from txcommit.disk.lock import Locked
from txcommit.errors import RecoveryPending
from txcommit.fs import FileSystem
from txcommit.history.store import NO_CHANGE_PREFIX, History, PendingPack
from txcommit.journal.records import ReceiptRecord, encode, encode_files
from txcommit.plan import Plan, Summary

_MANY_SLOTS = 500
_NO_FILES = Raw(encode([]))


class Request(Struct):
    plan: Plan
    key: bytes | None = None
    digest: str = ""
    """What the key names."""
    under_lock: Callable[[], None] | None = None
    """A last check, made once the key is known to be new. It may replace the plan."""
    begun: bool = False
    """Whatever came before it has ended, and its key is known to be new."""
    receipt: ReceiptRecord | None = None
    """Set as soon as the commit is durable, so that it is known even after Ctrl-C."""
    undoable: bool = True
    replayed: bool = False
    """The receipt is that of an earlier commit with this key."""
    message: bytes | None = None
    author: bytes | None = None
    reverts: str | None = None

    @property
    def enters_history(self) -> bool:
        """An undo does even if it finds nothing to change, or the next would try the same again."""
        return bool(self.plan.changes or self.plan.respellings or self.reverts)


class Engine:
    """Raises OSError too: the caller says what it was doing."""

    def __init__(self, config: EngineConfig, conditions: Conditions) -> None:
        self.config = config
        self._conditions = conditions
        self._above = folders_above(config.root)

    def commit(self, request: Request) -> None:
        config = self.config
        if not request.enters_history and request.key is None:
            # With nothing to change and no key to remember, nothing is created either.
            recover(config, config.lock_s)
            with Folders(config.fs, config.root) as folders:
                if request.under_lock is not None:
                    request.under_lock()
                confirm(folders, request.plan)
            request.receipt = new_receipt(config.fs, request)
            return
        with Locked(config.fs, config.root, config.lock_s) as locked:
            self.commit_locked(locked, request)

    def commit_locked(self, locked: Locked, request: Request) -> None:
        config = self.config
        with make_ready(config, locked) as (location, store):
            if request.key is not None:
                earlier = find_key(location, store, store.journal.ledger, request.key)
                if earlier is not None:
                    request.receipt, request.replayed = same_request(earlier, request.digest), True
                    request.undoable = config.can_undo(request.receipt.id)
                    return
            request.begun = True
            if request.under_lock is not None:
                request.under_lock()
            if not self._conditions.saving:
                busy_s = self._conditions.busy_s
                check_overlaps(locked, self._above, request.plan, config.state_dir, busy_s)
            config.announcer.announce(location, store.journal.ledger.checkpoint.journal_id)
            try:
                undisturbed = self._attempt(locked, location, store, request)
            except CannotExchange:
                self._conditions.may_exchange = False
                if not store.journal.at_rest:
                    raise RecoveryPending("The commit was rolled back. Try again.") from None
                undisturbed = self._attempt(locked, location, store, request)
            # The commit stands, and the next one makes up for whatever fails here.
            with suppress(OSError, RecoveryPending):
                if len(request.plan.changes) > _MANY_SLOTS:
                    store.renew_slots()
                if store.journal.at_rest and store.journal.full:
                    store.compact()
                if undisturbed and store.journal.at_rest:
                    config.announcer.withdraw()

    def _attempt(
        self, locked: Locked, location: Location, store: LockedStore, request: Request
    ) -> bool:
        config = self.config
        receipt = new_receipt(config.fs, request)
        area = config.area(locked, location, store, receipt.id)
        # The journal needs the files only to answer a key.
        logged = receipt if request.key is not None else structs.replace(receipt, files=_NO_FILES)
        journalled = partial(
            JournalRecorder, area, location, store.journal, logged, config.announcer
        )
        history = location.history
        return run_commit(locked, area, request, receipt, self._conditions, journalled, history)


def run_commit(
    locked: Locked,
    area: WorkArea,
    request: Request,
    receipt: ReceiptRecord,
    conditions: Conditions,
    journalled: Callable[[], Recorder],
    history: History | None = None,
) -> bool:
    plan = request.plan
    if not request.enters_history:
        history = None
    work = Preparation(area, plan, conditions, journalled, keyed=request.key is not None)
    with PendingPack(history, locked, receipt, plan.summary or Summary([], [], [])) as pack:

        def on_durable() -> None:
            request.undoable = history is None or pack.undoable
            request.receipt = receipt

        return Commit(area, work, pack, on_durable).run()


def new_receipt(fs: FileSystem, request: Request) -> ReceiptRecord:
    plan, commit_id = request.plan, fs.token()
    if not request.enters_history:
        commit_id = NO_CHANGE_PREFIX + commit_id[len(NO_CHANGE_PREFIX) :]
    files = _NO_FILES if plan.summary is None else encode_files(plan.summary.files)
    told = request.message, request.author, request.reverts
    return ReceiptRecord(commit_id, fs.now_ns(), request.key, request.digest, files, *told)


def confirm(folders: Folders, plan: Plan) -> None:
    """Commit a plan that changes nothing: what it relied on still holds, and is durable."""
    revalidate(folders, plan, 0)
    if plan.unchanged:
        barrier(folders.fs, Barrier.UNCHANGED, relied_on(folders, plan, [], {}, {}))
