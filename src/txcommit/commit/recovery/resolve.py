"""Ends a recovery entry as the operator says."""

from txcommit.commit.config import EngineConfig
from txcommit.commit.preserved import Preserved
from txcommit.commit.recovery.recover import recover_store
from txcommit.commit.recovery.report import PRESERVED_PREFIX, journal_entry_id, read_sound
from txcommit.commit.spare import has_spare, spare_as_displaced
from txcommit.commit.store import LockedStore
from txcommit.disk.lock import Locked
from txcommit.errors import NotFound, RecoveryPending
from txcommit.models import Resolution


def no_such_entry(entry_id: str) -> NotFound:
    return NotFound(
        f"There is no recovery entry {entry_id!r} here. server_status lists them.", action="recover"
    )


def acknowledge(preserved: Preserved, entry_id: str) -> list[str]:
    """End the entry for bytes that were set aside. Returns the files that hold them."""
    commit_id = entry_id.removeprefix(PRESERVED_PREFIX)
    kept = preserved.contents().get((commit_id, False))
    if kept is None:
        raise no_such_entry(entry_id)
    preserved.acknowledge(commit_id)
    return [where for _, where in kept]


def resolve(
    config: EngineConfig,
    locked: Locked,
    entry_id: str,
    how: Resolution,
    *,
    acknowledged: bool = True,
) -> list[str]:
    """End a journal's entry. Returns the files that hold what was set aside."""
    fs, location = config.fs, config.locator.locate(locked.root)
    if not location.has_store:
        raise no_such_entry(entry_id)
    with LockedStore(locked, location.store) as store:
        commit_id, preserved = fs.token(), config.preserved(location)
        try:
            ledger = read_sound(config, store)
            if ledger is None or not ledger.unfinished or ledger.unfinished.receipt.id != entry_id:
                raise no_such_entry(entry_id)
            commit_id = entry_id
            kept = recover_store(config, locked, location, store, how)
            store.adopt()
        except RecoveryPending as error:
            if entry_id not in (commit_id, journal_entry_id(config.root)):
                raise no_such_entry(entry_id) from error
            if how != "keep":
                raise
            # A record that cannot be followed can still be put out of the way.
            if has_spare(fs, location):
                preserved.keep(commit_id, [spare_as_displaced(location)])
            store.retire_evidence(preserved, commit_id)
            store.set_up(preserved, fs.now_ns(), evidence_lost=True)
            kept = list(preserved.kept)
        if kept and acknowledged:
            preserved.acknowledge(commit_id)
    return kept
