"""What is unfinished in a workspace, as entries for status. Nothing here writes."""

from contextlib import suppress

from txcommit.commit.config import EngineConfig
from txcommit.commit.location import path_id
from txcommit.commit.preserved import Preserved
from txcommit.commit.recovery.decide import Verdict
from txcommit.commit.recovery.ending import Unfinished, checked_steps, file_states
from txcommit.commit.spare import can_rebuild, has_spare, read_spare
from txcommit.commit.store import Store
from txcommit.disk.files import typed
from txcommit.disk.lock import Locked
from txcommit.errors import RecoveryPending, TxCommitError, WorkspaceBusy
from txcommit.journal.ledger import Ledger
from txcommit.models import RecoveryEntry, RecoveryFile, RecoveryState

PRESERVED_PREFIX = "preserved-"

_NEXT_STEPS = {
    "in_progress": "A live process is committing. Nothing needs doing.",
    "pending": "Call recover() on a host that may write, once any disk fault is gone.",
    "conflict": (
        "Look at the changed files, then resolve with 'restore' (take the commit back), 'finish' "
        "(land the rest of it) or 'keep' (change nothing). Whatever is displaced is set aside."
    ),
    "foreign": (
        "It came with a copy of this folder. If you trust it, resolve with 'restore' or "
        "'finish'; 'keep' changes no file."
    ),
    "corrupt": "Check the files, then resolve with 'keep', which moves the evidence aside intact.",
    "version_unsupported": "Open this workspace with the newer txcommit that wrote the record.",
    "outside_authority": "Start a host that may change these paths. It recovers them.",
    "unreadable": "Run as the owner of the store that it names, or remove that if it is a link.",
    "journal_missing": (
        "A host died, and its journal is no longer here, so its last commit may be half applied. "
        "If the workspace was moved, open it where it is now. Otherwise check the files, then "
        "resolve with 'keep'."
    ),
    "preserved": "Take what you need from the preserved files, then resolve with 'keep'.",
}
_BY_STATE: dict[RecoveryState, tuple[str, str]] = {
    "in_progress": ("WorkspaceBusy", "retry"),
    "pending": ("RecoveryPending", "recover"),
    "conflict": ("RecoveryConflict", "resolve"),
    "foreign": ("RecoveryForeign", "resolve"),
    "corrupt": ("RecoveryCorrupt", "resolve"),
    "version_unsupported": ("RecoveryVersionUnsupported", "upgrade"),
    "outside_authority": ("RecoveryOutsideAuthority", "recover"),
    "unreadable": ("IoError", "ask_user"),
    "journal_missing": ("JournalMissing", "resolve"),
    "preserved": ("BytesPreserved", "resolve"),
}


def entry(
    entry_id: str,
    state: RecoveryState,
    workspace: str | None,
    *,
    why: object = None,
    files: tuple[RecoveryFile, ...] = (),
    preserved: tuple[str, ...] = (),
) -> RecoveryEntry:
    code, action = _BY_STATE[state]
    next_step = _NEXT_STEPS[state] if why is None else f"{why} {_NEXT_STEPS[state]}"
    return RecoveryEntry(entry_id, state, code, workspace, action, next_step, files, preserved)


def entry_for_error(entry_id: str, workspace: str | None, error: TxCommitError) -> RecoveryEntry:
    state = next((state for state, (code, _) in _BY_STATE.items() if code == error.code), None)
    return entry(entry_id, state or "unreadable", workspace, why=error)


def journal_entry_id(root: str) -> str:
    """For a journal that cannot say which commit it is about."""
    return f"journal-{path_id(root)}"


def preserved_entries(preserved: Preserved, workspace: str | None) -> list[RecoveryEntry]:
    return [
        entry(
            PRESERVED_PREFIX + commit_id,
            "preserved",
            workspace,
            files=tuple(RecoveryFile(path, "preserved") for path, _ in kept),
            preserved=tuple(where for _, where in kept),
        )
        for (commit_id, acknowledged), kept in preserved.contents().items()
        if not acknowledged
    ]


def read_sound(config: EngineConfig, store: Store) -> Ledger | None:
    """Raises what would stop the next commit, even if the last one has ended."""
    ledger = store.read()
    store.find_slots()
    if ledger is not None and not ledger.unfinished:
        store.receipts(ledger)
        if ledger.last is not None and not ledger.clean:
            checked_steps(ledger.last, config.guard)
    return ledger


def unfinished(config: EngineConfig) -> list[RecoveryEntry]:
    root, commit_id = config.root, journal_entry_id(config.root)
    try:
        # First without the lock, so that asking does not hold up a commit.
        location, ledger = config.locate(), None
        if location.crashed_origin:
            return [entry(commit_id, "pending", root)]
        with suppress(RecoveryPending):
            with suppress(FileNotFoundError), Store(config.fs, location.store) as store:
                ledger = read_sound(config, store)
            if ledger is not None and ledger.unfinished:
                commit_id = ledger.unfinished.receipt.id
            elif not has_spare(config.fs, location):
                return []
        with Locked(config.fs, root, 0) as locked:
            return _entries(config, locked)
    except WorkspaceBusy:
        return [entry(commit_id, "in_progress", root)]
    except FileNotFoundError:
        return []
    except (OSError, TxCommitError) as error:
        told = typed(error, "read the journal") if isinstance(error, OSError) else error
        return [entry_for_error(journal_entry_id(root), root, told)]


def _entries(config: EngineConfig, locked: Locked) -> list[RecoveryEntry]:
    root, location, ledger = config.root, config.locator.locate(locked.root), None
    spare = read_spare(config.fs, location)
    with suppress(FileNotFoundError), Store(config.fs, location.store) as store:
        ledger = read_sound(config, store)
        if ledger is not None and (commit := ledger.unfinished):
            commit_id, foreign = commit.receipt.id, store.is_foreign(ledger)
            try:
                area = config.area(locked, location, store, commit_id)
                found = Unfinished(area, commit, config.guard)
            except RecoveryPending as error:
                if foreign:
                    return [entry(commit_id, "foreign", root, why=error)]
                return [entry_for_error(commit_id, root, error)]
            judgement = found.judge()
            mends = spare and can_rebuild(found.without_originals(judgement), spare.originals)
            asks = judgement.verdict is Verdict.ASK and not mends
            state: RecoveryState = "foreign" if foreign else "conflict" if asks else "pending"
            return [entry(commit_id, state, root, files=file_states(judgement))]
    return (
        [entry(spare.intent.receipt.id, "pending", root)]
        if spare and spare.outlived(ledger)
        else []
    )
