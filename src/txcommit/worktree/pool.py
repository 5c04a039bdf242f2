"""Lends the private copies, one to each run, and bounds the space that they take.

<state>/copies/<workspace>-<n>/       see `copy`. Its file `about` has its size and its workspace
<state>/copies/<workspace>-<n>.lock   held while it is in use
"""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from typing import BinaryIO, NamedTuple

import portalocker

from txcommit.commit.location import path_id
from txcommit.disk.files import Closing, open_private_path, state_errors
from txcommit.errors import IoError, LimitExceeded
from txcommit.fs import native
from txcommit.models import Checkpoint
from txcommit.staging.paths import below
from txcommit.worktree.copy import Copy, remove_all
from txcommit.worktree.items import Inputs, Source
from txcommit.worktree.private_git import hide_the_rest
from txcommit.worktree.update import Update

COPIES = "copies"
UNUSED_S = 30 * 24 * 3600
_BLOCK_BYTES = 4096


def _is_private(path: str) -> bool:
    stat = os.lstat(path)
    return os.name == "nt" or (stat.st_uid == native().user() and not stat.st_mode & 0o077)


def _temporary_place() -> str:
    return f"{native().resolve(tempfile.gettempdir())}/txcommit-{COPIES}-{native().user()}"


def _place(state_dir: str, root: str) -> str:
    """Not first in a shared folder: tools look for settings in the folders above."""
    fs, place = native(), _temporary_place()
    if below(root, state_dir) is None:
        with state_errors(state_dir), Closing(fs, open_private_path(fs, state_dir)) as state:
            # Under sudo, the directory's owner could take what root copies there.
            if os.name == "nt" or fs.fstat(state).st_uid == fs.user():
                fs.close(open_private_path(fs, place := f"{state_dir}/{COPIES}"))
                return place
    if below(root, place) is not None:
        raise IoError("The state and temporary folders are both inside the workspace.")
    os.makedirs(place, 0o700, exist_ok=True)
    if not _is_private(place):
        raise IoError(f"{place!r} is not this user's private folder. Remove it.", action="ask_user")
    return place


@contextmanager
def _locked(folder: str) -> Iterator[BinaryIO | None]:
    """None if somebody else has the copy."""
    with open(f"{folder}.lock", "ab") as file:
        try:
            portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
        except portalocker.AlreadyLocked:
            yield None
            return
        except portalocker.LockException as error:
            raise IoError(f"Could not lock {folder!r}: {error}.", action="ask_user") from error
        try:
            yield file if os.fstat(file.fileno()).st_nlink else None
        finally:
            # Closing would leave it to a child that was forked meanwhile.
            portalocker.unlock(file)


@contextmanager
def borrowed(source: Source, inputs: Inputs, checkpoint: Checkpoint) -> Iterator[Copy]:
    """A copy that holds `inputs`. Whatever is done to it is taken away afterwards."""
    root, quota = source.scanner.root, source.limits.copy_bytes
    size = (
        sum([item.size for item in inputs.items.values()]) + _BLOCK_BYTES * len(inputs.items) // 2
    )
    if size > quota:
        raise LimitExceeded(
            f"A copy of {root!r} would take {size} bytes, and the limit is {quota}. Have git "
            "ignore its largest files, or raise copy_bytes.",
            action="ask_user",
        )
    place = _place(source.state_dir, root)
    with ExitStack() as stack:
        for number in count():
            folder = f"{place}/{path_id(root)}-{number}"
            if lock := stack.enter_context(_locked(folder)):
                break
            stack.close()
        assert lock is not None
        copy = Copy(folder, inputs.top.rpartition("/")[2] or "workspace", lock.fileno())
        _describe(folder, size, root)
        try:
            Update(source.scanner.fs, copy, inputs).run(checkpoint)
            hide_the_rest(inputs, copy.top)
            yield copy
        finally:
            # What this leaves undone, the next run does first.
            with suppress(OSError, OverflowError):  # The index holds no inode number past 64 bits.
                copy.finish()
                _describe(folder, size + os.path.getsize(copy.originals), root)
    if copy.has_changed:
        with suppress(OSError):
            _keep_within(place, quota)


class _About(NamedTuple):
    used: float
    size: int
    root: str
    folder: str


def _describe(folder: str, size: int, root: str) -> None:
    with open(f"{folder}/about", "wb") as file:
        file.write(os.fsencode(f"{size} {root}"))


def _copies_in(place: str) -> Iterator[_About]:
    names = os.listdir(place) if os.path.isdir(place) and _is_private(place) else ()
    for folder in sorted({f"{place}/{name.removesuffix('.lock')}" for name in names}):
        try:
            with open(f"{folder}/about", "rb") as file:
                size, root = os.fsdecode(file.read()).split(" ", 1)
                about = _About(os.fstat(file.fileno()).st_mtime, int(size), root, folder)
        except (OSError, ValueError):
            about = _About(0, 0, "", folder)
        yield about  # With the file closed, or Windows would not remove it.


def _remove_if_idle(folder: str) -> bool:
    with _locked(folder) as lock:
        if lock is not None:
            remove_all(folder)
            with suppress(PermissionError):  # Windows removes no open file.
                os.unlink(f"{folder}.lock")
        return lock is not None


def _keep_within(place: str, quota: int) -> None:
    """The least recently used go first."""
    copies = sorted(_copies_in(place))
    total = sum(each.size for each in copies)
    for each in copies:
        is_unwanted = time.time() - each.used > UNUSED_S or not os.path.isdir(each.root)
        if (total > quota or is_unwanted) and _remove_if_idle(each.folder):
            total -= each.size


def remove_copies(state_dir: str, root: str | None = None) -> int:
    """Those that are not in use: all, or one workspace's. Returns how many."""
    places = f"{state_dir}/{COPIES}", _temporary_place()
    folders = (each.folder for place in places for each in _copies_in(place))
    start = "" if root is None else path_id(root)
    return sum(_remove_if_idle(it) for it in folders if os.path.basename(it).startswith(start))
