"""One workspace's commits and recoveries, each under its lock."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain

from msgspec import Raw, Struct, structs

from txcommit.commit.overlap import check_overlaps
from txcommit.commit.preserved import Attic
from txcommit.commit.protocol import Commit, settled_handles
from txcommit.commit.recorders import SOLO_PREFIX, JournalRecorder, Witness, sweep_solo
from txcommit.commit.recovery.recover import Guard, Recovery
from txcommit.commit.revalidate import revalidate
from txcommit.commit.step import Site
from txcommit.commit.store import SLOTS, Control
from txcommit.disk.ancestors import Anchors
from txcommit.disk.files import remove_tree
from txcommit.disk.folders import Folders
from txcommit.errors import (
    KeyReused,
    RecoveryConflict,
    RecoveryForeign,
    RecoveryPending,
    TxCommitError,
)
from txcommit.fs import FileSystem
from txcommit.history.store import History
from txcommit.journal.file import find_key
from txcommit.journal.ledger import Ledger
from txcommit.journal.records import KeyRecord, ReceiptRecord, Result, encode, encode_files
from txcommit.plan import Plan, split

LOCK_TIMEOUT_S = 10.0
BUSY_TIMEOUT_S = 0.5
_MANY_SLOTS = 500
_NO_FILES = Raw(encode([]))


class Waits(Struct, frozen=True):
    lock_s: float = LOCK_TIMEOUT_S
    busy_s: float = BUSY_TIMEOUT_S
    """For another program to close a file, or for an overlapping commit to end."""


class Request(Struct):
    plan: Plan
    key: bytes | None = None
    digest: str = ""
    """What the key names."""
    under_lock: Callable[[], None] | None = None
    """A last check, made once the key is known to be new."""
    begun: bool = False
    """Whatever came before it has ended, and its key is known to be new."""
    receipt: ReceiptRecord | None = None
    """Set as soon as the commit is durable, so that it is known even after Ctrl-C."""
    replayed: bool = False
    """The receipt is that of an earlier commit with this key."""


def same_request(record: KeyRecord, digest: str) -> ReceiptRecord:
    if record.result == "kept":
        raise KeyReused(
            "This key's commit was cut short, and its files were then kept as they were. "
            "Look at them, and use a new key.",
            outcome="unknown",
        )
    if record.receipt.request != digest:
        raise KeyReused(
            "This key already names another request. Nothing was committed. Use a new key."
        )
    return record.receipt


class Engine:
    """Raises OSError too: the caller says what it was doing."""

    def __init__(
        self,
        fs: FileSystem,
        root: str,
        control_path: str,
        attic_path: str,
        *,
        guard: Guard,
        witness: Witness,
        history: History,
        waits: Waits,
        saving: bool = False,
    ) -> None:
        self.fs = fs
        self.root = root
        self.control_path = control_path
        self.attic_path = attic_path
        self.guard = guard
        self.witness = witness
        self.history = history
        self.waits = waits
        self._saving = saving
        self.left_clean = True
        """Whether the last commit through this object left nothing for recovery."""

    def commit(self, request: Request) -> ReceiptRecord:
        plan = request.plan
        if not (plan.changes or plan.respellings or request.key is not None):
            return self._commit_nothing(request)
        with (
            closing(Folders(self.fs, self.root)) as folders,
            Control(self.fs, self.control_path, create=True) as control,
        ):
            control.lock(self.waits.lock_s, create=True)
            ledger = self._ready_ledger(control)
            if request.key is not None:
                earlier = find_key(self.fs, control.folder, ledger, request.key)
                earlier = earlier or self.history.find_key(
                    self.root, request.key, ledger.checkpoint.since_ns
                )
                if earlier is not None:
                    request.receipt, request.replayed = same_request(earlier, request.digest), True
                    return request.receipt
            request.begun = True
            if request.under_lock is not None:
                request.under_lock()
            if not self._saving:
                touched = chain((each.path for each in plan.changes), dict(plan.respellings))
                check_overlaps(folders, touched, self.waits.busy_s)
            return self._commit_locked(request, folders, control)

    def _commit_locked(self, request: Request, folders: Folders, control: Control) -> ReceiptRecord:
        changes, stats = revalidate(folders, request.plan, self.waits.busy_s)
        plan = structs.replace(request.plan, changes=changes)
        receipt = new_receipt(self.fs, request)
        # The journal needs the files only to answer a key.
        logged = receipt if request.key is not None else structs.replace(receipt, files=_NO_FILES)
        site, journal = self.site(folders, control), control.journal
        self.witness.announce(journal.ledger.checkpoint.journal_id)
        commit = Commit(
            site,
            receipt.id,
            plan,
            stats,
            journalled=JournalRecorder(site, journal, logged, self.witness),
            solo_prefix=None if request.key is not None or self._saving else SOLO_PREFIX,
            saving=self._saving,
            once_durable=lambda: setattr(request, "receipt", receipt),
        )
        outcome_known, self.left_clean = True, False
        try:
            summary = plan.summary if changes or plan.respellings else None
            commit.run(self.history.writer(receipt, summary, folders))
        except TxCommitError as error:
            outcome_known = error.outcome != "unknown"
            raise
        finally:
            self.left_clean = commit.tidied and journal.ledger.clean
            if outcome_known and (commit.committed or not journal.ledger.unfinished):
                self.history.settle(receipt.id, commit.committed)
        # The commit stands, and the next one makes up for whatever fails here.
        with suppress(OSError, RecoveryPending):
            if len(changes) > _MANY_SLOTS:
                control.renew_slots()
            if journal.ledger.clean and journal.full:
                journal.compact()
        return receipt

    def _commit_nothing(self, request: Request) -> ReceiptRecord:
        """With nothing to change and no key to remember, nothing is created either."""
        self.recover(self.waits.lock_s)
        if request.under_lock is not None:
            request.under_lock()
        confirm(self.fs, self.root, request.plan)
        request.receipt = new_receipt(self.fs, request)
        return request.receipt

    def site(self, folders: Folders, control: Control, *, look_only: bool = False) -> Site:
        slots = control.find_slots() if look_only else control.slots()
        return Site(
            self.fs,
            folders,
            control.folder if slots is None else slots,
            f"{control.path}/{SLOTS}",
            self.attic(),
        )

    def attic(self) -> Attic:
        return Attic(self.fs, self.attic_path, in_state_dir=self._saving)

    def _ready_ledger(self, control: Control) -> Ledger:
        """Under the lock: a clean journal of this folder's own."""
        ledger = control.read_ledger()
        if ledger is None:
            control.set_up(self.attic(), evidence_lost=bool(self.witness.journal_ids()))
            return control.journal.ledger
        if not ledger.clean or control.slot_names():
            try:
                self.recover_locked(control, ledger)
            except RecoveryConflict as error:
                raise RecoveryPending(
                    f"{error} Nothing was committed. See server_status, then resolve it.",
                    paths=error.paths,
                ) from error
        self.adopt(control)
        return control.journal.ledger

    def adopt(self, control: Control) -> None:
        if control.is_foreign(control.journal.ledger):
            control.make_private()
            control.journal.compact()

    def recover(self, lock_timeout_s: float) -> None:
        """Finish or undo what a dead process left, if it left anything."""
        try:
            control = Control(self.fs, self.control_path)
        except FileNotFoundError:
            return
        with control:
            native = False
            # Without the lock a live commit can look like damage, so that is no answer yet.
            with suppress(RecoveryPending):
                ledger = control.read_ledger()
                if ledger is None or (
                    ledger.clean and not control.slot_names() and not self.history.unsettled()
                ):
                    return
                native = not control.is_foreign(ledger)
            control.lock(lock_timeout_s, create=native)
            self.recover_if_native(control)

    def recover_if_native(self, control: Control) -> None:
        ledger = control.read_ledger()
        # What came with a copy is left exactly as it is, until somebody commits or resolves.
        if ledger is not None and (ledger.unfinished or not control.is_foreign(ledger)):
            self.recover_locked(control, ledger)

    def recover_locked(self, control: Control, ledger: Ledger) -> None:
        if ledger.unfinished and control.is_foreign(ledger):
            raise RecoveryForeign(
                "This workspace holds an unfinished commit that was made somewhere else, and "
                "came with a copy. Nothing was changed. See server_status, then resolve it."
            )
        with self.recovering(control, ledger) as (recovery, settle):
            if recovery is not None:
                settle(recovery.run())

    @contextmanager
    def recovering(
        self, control: Control, ledger: Ledger, attic: Attic | None = None
    ) -> Iterator[tuple[Recovery | None, Callable[[Result], None]]]:
        """Lets the caller end the last commit, then clears whatever else is left."""
        journal = control.journal
        last = None if ledger.clean else ledger.last

        def settle(result: Result) -> None:
            if last is not None:
                self.history.settle(last.receipt.id, result == "committed")

        if self._saving and ledger.unfinished:
            # The save may have died before the folders above its journal were durable. Without
            # this barrier a crash could take them away, with the bytes that a rollback keeps there.
            self.fs.sync(self.witness.for_barrier())
            self.witness.barrier_passed()
        with closing(Folders(self.fs, self.root)) as folders:
            site = self.site(folders, control)
            site.attic = attic or site.attic
            yield (Recovery(site, journal, last, self.guard) if last else None), settle
            if not journal.ledger.clean:
                journal.secure()
                journal.secure_name()
                # Without this barrier a crash could undo the dead process's setting aside, and
                # the bytes would be swept with the slots.
                self.fs.sync([self.fs.open_folder(site.slots, ".")])
            self._sweep(site, control)
            journal.note_clean()
            # A pack is written before its commit has a record, and renamed after it is clean.
            ended = journal.ledger.last
            committed = ended is not None and ended.result == "committed"
            self.history.settle(ended.receipt.id if ended else "", committed)

    def _sweep(self, site: Site, control: Control) -> None:
        """Slots that no record names: their commit never began, or their removal was lost."""
        foreign = control.is_foreign(control.journal.ledger)
        for name in control.slot_names():
            if name.startswith(SOLO_PREFIX):
                landed = sweep_solo(
                    self.fs, site.slots, site.slots_path, name, SOLO_PREFIX, site.attic
                )
                if landed is not None:
                    self.history.settle(landed, True)
            elif foreign:
                # A copy made during a commit may have the originals but not yet their record.
                site.attic.keep(site.slots, site.slots_path, name, "0" * 16, name)
            else:
                remove_tree(self.fs, site.slots, name)


def new_receipt(fs: FileSystem, request: Request) -> ReceiptRecord:
    summary = request.plan.summary
    files = _NO_FILES if summary is None else encode_files(summary.files)
    return ReceiptRecord(fs.token(), fs.now_ns(), request.key, request.digest, files)


def confirm(fs: FileSystem, root: str, plan: Plan) -> None:
    """Commit a plan that changes nothing: what it relied on still holds, and is durable."""
    with closing(Folders(fs, root)) as folders:
        revalidate(folders, plan, 0)
        if plan.settled:
            anchors = Anchors(folders, [split(path)[0] for path in plan.settled])
            fs.sync(chain(anchors.for_barrier(), settled_handles(folders, plan.settled)))
            anchors.barrier_passed()
