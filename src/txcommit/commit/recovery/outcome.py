"""Questions to a workspace's journal: did this key commit, and what is unfinished?"""

from contextlib import closing, suppress

from xxhash import xxh3_64_hexdigest

from txcommit.commit.engine import Engine
from txcommit.commit.preserved import Attic
from txcommit.commit.recovery.decide import Verdict
from txcommit.commit.recovery.recover import Recovery, checked_steps
from txcommit.commit.store import Control, unchanged_since_ns
from txcommit.disk.files import Closing, typed
from txcommit.disk.folders import Folders
from txcommit.errors import IoError, RecoveryPending, TxCommitError, WorkspaceBusy
from txcommit.journal.file import find_key, verify_keys
from txcommit.journal.ledger import Ledger
from txcommit.journal.records import Checkpoint, KeyRecord, encode_key, to_receipt
from txcommit.models import Outcome, RecoveryEntry, RecoveryFile, RecoveryState, moment

PRESERVED_PREFIX = "preserved-"
_Answer = tuple[Outcome, KeyRecord | None]

_NEXT_STEPS = {
    "in_progress": "A live process is committing. Nothing needs doing.",
    "pending": "Call recover() on a host that may write, once any disk fault is gone.",
    "conflict": (
        "Look at the changed files, then resolve with 'restore' (all old), 'finish' (all new) "
        "or 'keep' (as they are). Whatever is displaced is set aside."
    ),
    "foreign": (
        "It came with a copy of this folder. If you trust it, resolve with 'restore' or "
        "'finish'; 'keep' changes no file."
    ),
    "corrupt": "Check the files, then resolve with 'keep', which moves the evidence aside intact.",
    "version_unsupported": "Open this workspace with the newer txcommit that wrote the record.",
    "outside_authority": "Start a host that may change these paths. It recovers them.",
    "unreadable": "Run as the owner of .txcommit, or remove it if it is a link.",
    "journal_missing": (
        "The journal was deleted under a host that then died, so its last commit may be half "
        "applied. Check the files, then resolve with 'keep'."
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
    return f"journal-{xxh3_64_hexdigest(encode_key(root))}"


def earlier_commit(engine: Engine, key: bytes) -> KeyRecord | None:
    """Takes the lock only to wait out a commit that is under way, or to recover one.

    Only a find is certain: the commit looks again under the lock.
    """
    with suppress(OSError, TxCommitError):
        since_ns, record = _look_without_lock(engine, key)
        if since_ns is None:
            return outcome(engine, key, None, may_recover=True)[1]
        return record or engine.history.find_key(engine.root, key, since_ns)
    return None


def refusal(engine: Engine, key: bytes, request: str, error: TxCommitError) -> TxCommitError:
    """The error for a try that never began. An earlier one with its key may yet commit."""
    if error.outcome != "not_committed" or not _is_undecided(engine, key, request):
        return error
    doubt = "An earlier try with this key has not ended, and may yet commit. Use no other key."
    if not isinstance(error, IoError | WorkspaceBusy | RecoveryPending):
        # The edits met the files that the earlier try had half changed.
        return RecoveryPending(doubt, outcome="unknown", action="check_outcome")
    error.message = f"{error.message.replace(' Nothing was committed.', '')} {doubt}"
    error.outcome = "unknown"
    return error


def _is_undecided(engine: Engine, key: bytes, request: str) -> bool:
    with suppress(OSError, TxCommitError), Control(engine.fs, engine.control_path) as control:
        ledger = control.read_ledger()
        if ledger and ledger.last and not ledger.clean and ledger.last.result != "aborted":
            return (ledger.last.receipt.key, ledger.last.receipt.request) == (key, request)
    return False


def _look_without_lock(engine: Engine, key: bytes) -> tuple[int | None, KeyRecord | None]:
    """If the journal is at rest: how far back it reaches, and what it says of the key."""
    try:
        with Control(engine.fs, engine.control_path) as control:
            ledger = control.read_ledger()
            if ledger is None:
                return engine.fs.now_ns(), None
            if not ledger.clean:
                return None, None
            return ledger.checkpoint.since_ns, find_key(engine.fs, control.folder, ledger, key)
    except FileNotFoundError:
        return engine.fs.now_ns(), None
    except (OSError, TxCommitError):  # A live commit can look like damage from here.
        return None, None


def outcome(engine: Engine, key: bytes, sent_at_ns: int | None, *, may_recover: bool) -> _Answer:
    """Waits for a commit that is under way, since it may be this key's."""
    record = _look_without_lock(engine, key)[1]
    try:
        with Control(engine.fs, engine.control_path) as control:
            if record is None:
                control.lock(engine.waits.lock_s, create=False)
                if may_recover:
                    with suppress(OSError, RecoveryPending):
                        engine.recover_if_native(control)
            ledger = control.read_ledger()
            if ledger is None:
                since_ns = unchanged_since_ns(engine.fs, control.folder)
                return _not_in_journal(engine, key, since_ns, None, sent_at_ns)
            record = record or find_key(engine.fs, control.folder, ledger, key)
            return _answer(engine, ledger, key, record, sent_at_ns)
    except FileNotFoundError:
        with Closing(engine.fs, engine.fs.open_path(engine.root)) as root:
            since_ns = unchanged_since_ns(engine.fs, root)
        return _not_in_journal(engine, key, since_ns, None, sent_at_ns)
    except WorkspaceBusy:
        return Outcome("pending"), None
    except RecoveryPending:
        return Outcome("unknown"), None


def _answer(
    engine: Engine, ledger: Ledger, key: bytes, record: KeyRecord | None, sent_at_ns: int | None
) -> _Answer:
    checkpoint = ledger.checkpoint
    since = moment(checkpoint.since_ns)
    if record is not None:
        if record.result == "kept":
            return Outcome("unknown", since=since), record
        return Outcome("committed", to_receipt(record.receipt), since), record
    if ledger.unfinished and ledger.unfinished.receipt.key == key:
        return Outcome("pending", since=since), None
    return _not_in_journal(engine, key, checkpoint.since_ns, checkpoint, sent_at_ns)


def _not_in_journal(
    engine: Engine, key: bytes, since_ns: int, checkpoint: Checkpoint | None, sent_at_ns: int | None
) -> _Answer:
    others = engine.witness.journal_ids() - {checkpoint.journal_id if checkpoint else ""}
    lost = bool(others) or (checkpoint is not None and checkpoint.evidence_lost)
    since = moment(since_ns)
    if record := engine.history.find_key(engine.root, key, since_ns):
        if lost:  # A later commit, of which nothing is left, may have torn its files.
            return Outcome("unknown", since=since), record
        return Outcome("committed", to_receipt(record.receipt), since), record
    # `since` is told in microseconds, and must itself count as within reach.
    known = not lost if sent_at_ns is None else sent_at_ns >= since_ns // 1000 * 1000
    return Outcome("not_committed" if known else "unknown", since=since), None


def unfinished(engine: Engine, workspace: str) -> list[RecoveryEntry]:
    """Changes nothing. `workspace` is the name to report."""
    found = []
    fallback_id = journal_entry_id(engine.root)
    try:
        with Control(engine.fs, engine.control_path) as control:
            found += _journal_entries(engine, control, workspace)
    except FileNotFoundError:
        pass
    except OSError as error:
        found.append(entry_for_error(fallback_id, workspace, typed(error, "read the journal")))
    except TxCommitError as error:
        found.append(entry_for_error(fallback_id, workspace, error))
    return found


def preserved_entries(attic: Attic, workspace: str | None) -> list[RecoveryEntry]:
    return [
        entry(
            PRESERVED_PREFIX + commit_id,
            "preserved",
            workspace,
            files=tuple(RecoveryFile(path, "preserved") for path, _ in kept),
            preserved=tuple(where for _, where in kept),
        )
        for (commit_id, acknowledged), kept in attic.contents().items()
        if not acknowledged
    ]


def verify_ended(engine: Engine, control: Control, ledger: Ledger) -> None:
    """Raises what would stop the next commit, although the last one has ended."""
    verify_keys(engine.fs, control.folder, ledger)
    if ledger.last is not None and not ledger.clean:
        checked_steps(ledger.last, engine.guard)


def _journal_entries(engine: Engine, control: Control, workspace: str) -> list[RecoveryEntry]:
    # First without the lock, so that asking does not hold up a commit.
    ledger = None
    with suppress(RecoveryPending):
        ledger = control.read_ledger()
        if ledger is None or not ledger.unfinished:
            control.find_slots()
            if ledger is not None:
                verify_ended(engine, control, ledger)
            return []
    try:
        control.lock(0, create=False)
    except WorkspaceBusy:
        commit = ledger and ledger.unfinished
        entry_id = commit.receipt.id if commit else journal_entry_id(engine.root)
        return [entry(entry_id, "in_progress", workspace)]
    ledger = control.read_ledger()
    if ledger is None:
        return []
    control.find_slots()
    commit = ledger.unfinished
    if commit is None:
        verify_ended(engine, control, ledger)
        return []
    foreign = control.is_foreign(ledger)
    with closing(Folders(engine.fs, engine.root)) as folders:
        site = engine.site(folders, control, look_only=True)
        try:
            recovery = Recovery(site, control.journal, commit, engine.guard)
        except RecoveryPending as error:
            if foreign:
                return [entry(commit.receipt.id, "foreign", workspace, why=error)]
            return [entry_for_error(commit.receipt.id, workspace, error)]
        judgement = recovery.judge()
    asks = judgement.verdict is Verdict.ASK
    state: RecoveryState = "foreign" if foreign else "conflict" if asks else "pending"
    return [entry(commit.receipt.id, state, workspace, files=recovery.file_states(judgement))]
