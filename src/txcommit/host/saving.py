"""An editor's `read` and `save`: one file anywhere, on the same engine."""

from contextlib import suppress

from txcommit.commit.config import LOCK_TIMEOUT_S
from txcommit.disk.files import GONE, Closing, split_absolute, typed_errors
from txcommit.disk.lock import Locked
from txcommit.errors import IoError, RecoveryPending, TxCommitError
from txcommit.fs import FileSystem, native
from txcommit.host.asynchronous import run_to_completion
from txcommit.host.save_folder import SaveFolder, recover_folder
from txcommit.host.save_slots import sweep_slots
from txcommit.host.save_store import interrupted_saves, lasting_identity
from txcommit.host.state import state_directory
from txcommit.models import Document, Limits, changed
from txcommit.plan import Plan, join
from txcommit.staging.draft import Content, Draft, Expected
from txcommit.staging.paths import StrPath, as_text, check_names_a_file
from txcommit.staging.planning import check_writable

_DEFAULT_LIMITS = Limits()


class _AnyPath:
    """An editor acts for its user, on any file."""

    links_may_leave = True
    require_read = False

    def is_hidden(self, path: str) -> bool:
        return False

    def check_look(self, path: str) -> None: ...
    def check_read(self, path: str) -> None: ...
    def check_write(self, path: str) -> None: ...
    def check_known(self, path: str, version: str, whole: bool) -> None: ...
    def note_read(self, path: str, version: str, whole: bool) -> None: ...


class _OneFile(Draft):
    def plan(self) -> Plan:
        return self._plan()


def _find_after_recovery(fs: FileSystem, state_dir: str, given: str) -> tuple[str, str]:
    """As `_find`, after recovering other folders, which may remove those that a save made."""
    found = _find(fs, given)
    others: dict[str, str] = {}
    # A state directory that this user cannot enter holds nothing of theirs.
    with suppress(PermissionError):
        others = interrupted_saves(fs, state_dir)
    root = found[0]
    others.pop(root, None)
    for other, identity in others.items():
        if identity and identity == _identity(fs, root) and identity != _identity(fs, other):
            with Locked(fs, root, LOCK_TIMEOUT_S) as locked:
                SaveFolder(fs, state_dir, root).take_over(locked, other)
            continue
        # Trouble in another folder shows in status, and is no reason to fail here.
        with suppress(OSError, TxCommitError):
            recover_folder(fs, state_dir, other, 0)
    return _find(fs, given) if others else found


def _identity(fs: FileSystem, path: str) -> str:
    with suppress(OSError), Closing(fs, fs.open_path(path)) as folder:
        return lasting_identity(fs, folder)
    return ""


def _find(fs: FileSystem, given: str) -> tuple[str, str]:
    """The nearest folder that exists above the file's final target, and the path from there."""
    root, rest = split_absolute(fs.resolve(given))
    while True:
        try:
            fs.close(fs.open_path(root))
        except OSError as error:
            root, name = split_absolute(root)
            if error.errno not in GONE or not name:
                raise
            rest = join(name, rest)
        else:
            return root, rest or "."


def read(
    path: StrPath,
    *,
    encoding: str | None = None,
    state_dir: StrPath | None = None,
    limits: Limits = _DEFAULT_LIMITS,
    fs: FileSystem | None = None,
) -> Document:
    """Read any file, after putting right whatever a crashed `save` left."""
    fs, given = fs or native(), as_text(path)
    with typed_errors("read", given):
        state = state_directory(fs, state_dir)
        root, rest = _find_after_recovery(fs, state, given)
        # Neither an unusable state directory nor a damaged record hides what is on disk.
        with suppress(OSError, IoError, RecoveryPending):
            with Closing(fs, fs.open_path(root)) as folder:
                saves = SaveFolder(fs, state, root)
                untidy = saves.is_untidy(folder) or bool(saves.old_slots(folder))
            if untidy:  # Wait for a live save too: one in place is half written while it runs.
                recover_folder(fs, state, root, LOCK_TIMEOUT_S)
            sweep_slots(fs, state)
        document = Draft(fs, root, _AnyPath(), limits).read(rest, encoding=encoding)
    return changed(document, path=given)


def save(
    path: StrPath,
    data: Content,
    *,
    expected: Expected = None,
    encoding: str | None = None,
    newline: str | None = None,
    state_dir: StrPath | None = None,
    limits: Limits = _DEFAULT_LIMITS,
    fs: FileSystem | None = None,
) -> str:
    """Write one file durably, keeping its links and metadata. Returns its new version."""
    fs, given = fs or native(), as_text(path)
    check_names_a_file(given)
    with typed_errors("save", given):
        state = state_directory(fs, state_dir)
        root, rest = _find_after_recovery(fs, state, given)
        rest = rest if given.startswith("~/") else f"./{rest}"
        folder, draft = SaveFolder(fs, state, root), _OneFile(fs, root, _AnyPath(), limits)
        with Locked(fs, root, LOCK_TIMEOUT_S) as locked:
            if folder.is_untidy(locked.root):
                folder.recover(locked)
            draft.write(rest, data, expected=expected, encoding=encoding, newline=newline)
            plan = draft.plan()
            assert plan.summary is not None
            check_writable(plan.summary)
            folder.commit(locked, plan)
        return draft.read(rest).version


async def save_async(
    path: StrPath,
    data: Content,
    *,
    expected: Expected = None,
    encoding: str | None = None,
    newline: str | None = None,
    state_dir: StrPath | None = None,
    limits: Limits = _DEFAULT_LIMITS,
    fs: FileSystem | None = None,
) -> str:
    """As `save`, in a thread. After a cancellation the save is over, and `read` tells how."""
    return await run_to_completion(
        lambda: save(
            path,
            data,
            expected=expected,
            encoding=encoding,
            newline=newline,
            state_dir=state_dir,
            limits=limits,
            fs=fs,
        )
    )
