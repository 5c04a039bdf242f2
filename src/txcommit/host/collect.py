"""Frees the state of projects that are gone.

A project that was moved looks the same until it is used again. So its keys always stay, and so does
anything unfinished or set aside, and only an explicit request takes its history before a month.
"""

import os
from contextlib import suppress

from txcommit.commit.location import path_id, peek
from txcommit.commit.mark import HISTORY, MARK, PROJECTS, STORE, Mark, recorded_mark
from txcommit.commit.project import FOLDERS, Project
from txcommit.commit.spare import SPARE
from txcommit.commit.store import PRESERVED, SLOTS
from txcommit.disk.files import GONE, Closing, list_path, read_path, remove_tree, split_absolute
from txcommit.errors import TxCommitError
from txcommit.fs import FileSystem
from txcommit.journal.keys import KEY_LOG

GRACE_NS = 30 * 24 * 3600 * 10**9
# So that a project's first commit does not grow with the number of projects.
_SAMPLE = 32


def collect(fs: FileSystem, state_dir: str, *, at_once: bool) -> int:
    """Returns how many projects were freed."""
    top, freed = f"{state_dir}/{PROJECTS}", 0
    names = sorted(list_path(fs, top))
    if not at_once and len(names) > _SAMPLE:
        start = int(fs.token(), 16) % len(names)
        names = (names + names)[start : start + _SAMPLE]
    for name in names:
        with suppress(OSError, TxCommitError):
            freed += _collect(fs, state_dir, name, at_once)
    return freed


def _collect(fs: FileSystem, state_dir: str, name: str, at_once: bool) -> bool:
    path = f"{state_dir}/{PROJECTS}/{name}"
    with Closing(fs, fs.open_path(path)) as folder:
        history = fs.stat(folder, HISTORY)
        if history is None or not (at_once or fs.now_ns() - history.st_mtime_ns > GRACE_NS):
            return False
        mark = recorded_mark(fs, path)
        if mark is None or not _is_gone(fs, state_dir, mark):
            return False
        remove_tree(fs, folder, HISTORY)
        ledger = peek(fs, f"{path}/{STORE}")
        at_rest = fs.stat(folder, STORE) is None or (ledger is not None and ledger.clean)
        holders = f"{STORE}/{SLOTS}", f"{STORE}/{PRESERVED}", PRESERVED
        held = any(list_path(fs, f"{path}/{each}") for each in holders)
        if at_rest and not held and fs.stat(folder, SPARE) is None:
            remove_tree(fs, folder, STORE)
            if (keys := fs.stat(folder, KEY_LOG)) is None or not keys.st_size:
                with Closing(fs, fs.open_path(split_absolute(path)[0])) as top:
                    fs.remove(folder, MARK)
                    remove_tree(fs, top, name)
                _remove_pointer(fs, state_dir, mark)
    return True


def _remove_pointer(fs: FileSystem, state_dir: str, mark: Mark) -> None:
    top, name = f"{state_dir}/{FOLDERS}", path_id(mark.folder.inode)
    if read_path(fs, f"{top}/{name}") == mark.id.encode():
        with Closing(fs, fs.open_path(top)) as folder:
            fs.remove(folder, name)


def _is_gone(fs: FileSystem, state_dir: str, mark: Mark) -> bool:
    """Neither at its path, nor under another name beside it."""
    path = os.fsdecode(mark.folder.path)
    above = split_absolute(path)[0]
    if _is_at(fs, state_dir, mark, path):
        return False
    beside = (f"{above.rstrip('/')}/{name}" for name in list_path(fs, above))
    return not any(_is_at(fs, state_dir, mark, each, strictly=False) for each in beside)


def _is_at(fs: FileSystem, state_dir: str, mark: Mark, path: str, *, strictly: bool = True) -> bool:
    try:
        with Closing(fs, fs.open_path(path)) as root:
            return Project(fs, path, state_dir, None).locate(root).id == mark.id
    except OSError as error:
        if strictly and error.errno not in GONE:
            raise
        return False
