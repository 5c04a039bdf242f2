"""Whether a key's commit happened."""

from contextlib import suppress

from txcommit.commit.config import EngineConfig
from txcommit.commit.location import Location
from txcommit.commit.recovery.recover import recover_locked, unchanged_since_ns
from txcommit.commit.spare import read_spare
from txcommit.commit.store import Store
from txcommit.disk.lock import Locked
from txcommit.errors import (
    IoError,
    KeyReused,
    RecoveryPending,
    TxCommitError,
    WorkspaceBusy,
)
from txcommit.journal.ledger import Ledger
from txcommit.journal.records import KeyRecord, ReceiptRecord, encode_files, to_receipt
from txcommit.models import Outcome, moment

Answer = tuple[Outcome, KeyRecord | None]


def same_request(record: KeyRecord, digest: str) -> ReceiptRecord:
    if record.result == "kept":
        raise KeyReused(
            "This key has been used, and how its commit ended is no longer known: its receipt is "
            "gone, or it was cut short and its files were kept as they were. Nothing more was "
            "committed. Look at the files, and use a new key for whatever is missing.",
            outcome="unknown",
        )
    if record.receipt.request != digest:
        raise KeyReused(
            "This key already names another request. Nothing was committed. Use a new key."
        )
    return record.receipt


def find_key(
    location: Location, store: Store | None, ledger: Ledger | None, key: bytes
) -> KeyRecord | None:
    """None if the key has not committed. Where nothing says how it ended, the result is `kept`."""
    if store is not None and ledger is not None:
        found = [ledger.keys[key]] if key in ledger.keys else store.receipts(ledger, key)
        if found:
            return found[0]
    assert location.keys is not None and location.history is not None
    forgotten = location.keys.is_forgotten(key, ledger.checkpoint if ledger else None)
    if (forgotten or not location.registered) and (receipt := location.history.keyed().get(key)):
        return KeyRecord(receipt, "committed")
    return KeyRecord(ReceiptRecord("", 0, key, "", encode_files([])), "kept") if forgotten else None


def _look(config: EngineConfig, key: bytes) -> tuple[Location, Ledger | None, KeyRecord | None]:
    location = config.locate()
    with suppress(FileNotFoundError), Store(config.fs, location.store) as store:
        ledger = store.read(config.known)
        return location, ledger, find_key(location, store, ledger, key)
    return location, None, find_key(location, None, None, key)


def _under_way(
    config: EngineConfig, location: Location, ledger: Ledger | None
) -> ReceiptRecord | None:
    """The commit that has not come to rest, unless it is known to have been rolled back."""
    if ledger and ledger.last and not ledger.clean and ledger.last.result != "aborted":
        return ledger.last.receipt
    spare = read_spare(config.fs, location)
    return spare.intent.receipt if spare and spare.outlived(ledger) else None


def earlier_commit(config: EngineConfig, key: bytes) -> KeyRecord | None:
    """Takes the lock only to wait out a commit that is under way, or to recover one.

    Only a find is certain: the commit looks again under the lock.
    """
    # A live commit can look like damage from here.
    with suppress(OSError, TxCommitError):
        location, ledger, record = _look(config, key)
        if (ledger is None or ledger.clean) and not _under_way(config, location, ledger):
            return record
    with suppress(OSError, TxCommitError):
        return outcome(config, key, None, may_recover=True)[1]
    return None


def outcome(
    config: EngineConfig, key: bytes, sent_at_ns: int | None, *, may_recover: bool
) -> Answer:
    """Waits for a commit that is under way, since it may be this key's."""
    with suppress(OSError, TxCommitError):
        _, ledger, record = _look(config, key)
        if ledger and ledger.clean and record and not ledger.checkpoint.evidence_lost:
            return _found(config, record, ledger.checkpoint.since_ns)
    try:
        with Locked(config.fs, config.root, config.lock_s) as locked:
            if may_recover:
                with suppress(OSError, RecoveryPending, IoError):
                    recover_locked(config, locked)
            return _answer(config, locked, key, sent_at_ns)
    except WorkspaceBusy:
        return Outcome("pending"), None
    except RecoveryPending:
        return Outcome("unknown"), None


def _found(config: EngineConfig, record: KeyRecord, since_ns: int) -> Answer:
    if record.result == "kept":
        return Outcome("unknown", since=moment(since_ns)), record
    receipt = to_receipt(record.receipt, config.can_undo(record.receipt.id))
    return Outcome("committed", receipt, moment(since_ns)), record


def _answer(config: EngineConfig, locked: Locked, key: bytes, sent_at_ns: int | None) -> Answer:
    location, ledger, record = _look(config, key)
    if ledger is None:
        since_ns = unchanged_since_ns(config.fs, locked.root)
        lost = location.lost or config.announcer.saw_a_journal()
    else:
        since_ns, lost = ledger.checkpoint.since_ns, ledger.checkpoint.evidence_lost
    since, waiting = moment(since_ns), _under_way(config, location, ledger)
    if waiting and waiting.key == key and not (ledger and key in ledger.keys):
        return Outcome("pending", since=since), None
    if record is not None:
        if lost and record.receipt.time_ns < since_ns:
            # A later commit, of which nothing is left, may have torn its files.
            return Outcome("unknown", since=since), record
        return _found(config, record, since_ns)
    # `since` is told in microseconds, and must itself count as within reach.
    known = not lost if sent_at_ns is None else sent_at_ns >= since_ns // 1000 * 1000
    return Outcome("not_committed" if known else "unknown", since=since), None


def refusal(config: EngineConfig, key: bytes, request: str, error: TxCommitError) -> TxCommitError:
    """The error for a try that never began. An earlier one with its key may yet commit."""
    if error.outcome != "not_committed" or not _is_undecided(config, key, request):
        return error
    doubt = "An earlier try with this key has not ended, and may yet commit. Use no other key."
    if not isinstance(error, IoError | WorkspaceBusy | RecoveryPending):
        # The edits met the files that the earlier try had half changed.
        return RecoveryPending(doubt, outcome="unknown", action="check_outcome")
    return type(error)(
        f"{doubt} This try did not start: {error}",
        paths=error.paths,
        outcome="unknown",
        action=error.action,
        details=error.details,
    )


def _is_undecided(config: EngineConfig, key: bytes, request: str) -> bool:
    with suppress(OSError, TxCommitError):
        location, ledger, _ = _look(config, key)
        waiting = _under_way(config, location, ledger)
        return waiting is not None and (waiting.key, waiting.request) == (key, request)
    return False
