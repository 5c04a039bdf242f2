"""Ends a recovery entry as the operator says."""

from txcommit.commit.engine import Engine
from txcommit.commit.recovery.outcome import PRESERVED_PREFIX, journal_entry_id, verify_ended
from txcommit.commit.store import Control
from txcommit.errors import NotFound, RecoveryPending
from txcommit.journal.ledger import Ledger
from txcommit.models import Resolution


def no_such_entry(entry_id: str) -> NotFound:
    return NotFound(
        f"There is no recovery entry {entry_id!r} here. server_status lists them.", action="recover"
    )


def resolve(
    engine: Engine, entry_id: str, how: Resolution, *, acknowledge: bool = True
) -> list[str]:
    """Returns the files that hold what was set aside."""
    attic = engine.attic()
    if entry_id.startswith(PRESERVED_PREFIX):
        commit_id = entry_id.removeprefix(PRESERVED_PREFIX)
        kept = attic.contents().get((commit_id, False))
        if kept is None:
            raise no_such_entry(entry_id)
        attic.acknowledge(commit_id)
        return [where for _, where in kept]
    try:
        control = Control(engine.fs, engine.control_path)
    except FileNotFoundError:
        raise no_such_entry(entry_id) from None
    with control:
        control.lock(engine.waits.lock_s, create=True)
        commit_id = engine.fs.token()
        ledger = None
        try:
            ledger = _sound_ledger(engine, control)
            if ledger is None or not ledger.unfinished or ledger.unfinished.receipt.id != entry_id:
                raise no_such_entry(entry_id)
            commit_id = entry_id
            with engine.recovering(control, ledger, attic) as (recovery, settle):
                assert recovery is not None
                if how == "keep":
                    settle(recovery.keep())
                elif how == "restore":
                    settle(recovery.restore(recovery.judge()))
                else:
                    settle(recovery.finish(recovery.judge()))
            engine.adopt(control)
        except RecoveryPending as error:
            if entry_id not in (commit_id, journal_entry_id(engine.root)):
                raise no_such_entry(entry_id) from error
            if how != "keep":
                raise
            # A record that cannot be followed can still be put out of the way.
            control.retire_evidence(attic, commit_id)
            control.set_up(attic, evidence_lost=True)
        if attic.kept and acknowledge:
            attic.acknowledge(commit_id)
    return list(attic.kept)


def _sound_ledger(engine: Engine, control: Control) -> Ledger | None:
    ledger = control.read_ledger()
    control.find_slots()
    if ledger is not None and not ledger.unfinished:
        verify_ended(engine, control, ledger)
    return ledger
