"""Where a git checkout's HEAD is, read from its files as gitrepository-layout(5) describes them."""

import os
import re

from msgspec import Struct

from txcommit.commit.files import Closing, folders_above, read_file, split_absolute
from txcommit.commit.folders import GONE
from txcommit.errors import HeadMoved
from txcommit.fs import FileSystem

_REF = "ref: "
_BRANCHES = "refs/heads/"
# What HEAD says where the references are in reftable files.
_REFTABLE = "ref: refs/heads/.invalid"
_COMMIT_PREFIX = re.compile(r"[0-9a-f]{7,64}")
_MAX_SYMBOLIC_DEPTH = 5


class Head(Struct, frozen=True):
    git_dir: str
    value: str
    """A reference's full name, or a commit where HEAD is detached."""


def _text(fs: FileSystem, path: str) -> str | None:
    try:
        parent, name = split_absolute(path)
        with Closing(fs, fs.open_path(parent)) as folder:
            return os.fsdecode(read_file(fs, folder, name)).strip()
    except OSError as error:
        if error.errno in GONE or isinstance(error, PermissionError):
            return None
        raise


def _beside(fs: FileSystem, folder: str, path: str) -> str:
    return fs.resolve(os.path.join(folder, path))


def _find_git_dir(fs: FileSystem, root: str) -> str | None:
    for folder in (root, *folders_above(root)):
        marker = f"{folder.rstrip('/')}/.git"
        if not fs.exists(marker):
            continue
        try:
            fs.close(fs.open_path(marker))
        except (FileNotFoundError, PermissionError):
            continue
        except OSError as error:
            if error.errno not in GONE:
                raise
            # A link, or the file by which a worktree or submodule names its folder.
            marker = fs.resolve(marker)
            pointer = _text(fs, marker) or ""
            if pointer.startswith("gitdir:") and "\0" not in pointer:
                return _beside(fs, folder, pointer.removeprefix("gitdir:").strip())
        return marker
    return None


def _ask_git(git_dir: str, *arguments: str) -> str:
    """Reftable is a binary format, and git is the one reader of it at hand."""
    import subprocess

    command = ["git", f"--git-dir={git_dir}", *arguments]
    result = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False)
    return os.fsdecode(result.stdout).strip()


def _read_head(fs: FileSystem, git_dir: str) -> Head | None:
    value = _text(fs, f"{git_dir}/HEAD")
    if value == _REFTABLE:
        value = _ask_git(git_dir, "symbolic-ref", "-q", "HEAD") or _commit_by_git(git_dir)
    return Head(git_dir, value.removeprefix(_REF)) if value else None


def _commit_by_git(git_dir: str) -> str:
    return _ask_git(git_dir, "rev-parse", "-q", "--verify", "HEAD")


def current_head(fs: FileSystem, root: str) -> Head | None:
    git_dir = _find_git_dir(fs, root)
    return None if git_dir is None else _read_head(fs, git_dir)


def _commit_of(fs: FileSystem, head: Head) -> str:
    """Empty on a branch that has no commit yet."""
    if _text(fs, f"{head.git_dir}/HEAD") == _REFTABLE:
        return _commit_by_git(head.git_dir)
    common = _beside(fs, head.git_dir, _text(fs, f"{head.git_dir}/commondir") or ".")
    value = head.value
    for _ in range(_MAX_SYMBOLIC_DEPTH):
        if not value.startswith("refs/") or "\0" in value:
            break
        loose = _text(fs, fs.resolve(f"{common}/{value}"))
        if not loose:
            packed = _text(fs, fs.resolve(f"{common}/packed-refs")) or ""
            match = re.search(rf"^([0-9a-f]+) {re.escape(value)}$", packed, re.MULTILINE)
            return match[1] if match else ""
        value = loose.removeprefix(_REF)
    return value


def check_head(fs: FileSystem, root: str, at_begin: Head | None, expected: str | None) -> None:
    """`expected` is a branch, or a commit of at least seven digits."""
    if at_begin is None and expected is None:
        return
    head = current_head(fs, root)
    now = head.value.removeprefix(_BRANCHES) if head else None
    if at_begin is not None and head != at_begin:
        raise HeadMoved(
            f"The checkout was on {at_begin.value.removeprefix(_BRANCHES)!r} when the transaction "
            f"began, and is now on {now!r}. Nothing was committed. Switch back, or begin again.",
            action="new_transaction",
        )
    if expected is None or (head is not None and expected in (head.value, now)):
        return
    commit = _commit_of(fs, head) if head else ""
    if not (_COMMIT_PREFIX.fullmatch(expected.lower()) and commit.startswith(expected.lower())):
        where = f"is on {now!r} at {commit or 'no commit'}" if head else "is not a git checkout"
        raise HeadMoved(
            f"The head was expected to be {expected!r}, but the workspace {where}. "
            "Nothing was committed."
        )
