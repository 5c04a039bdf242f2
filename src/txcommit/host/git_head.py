"""The head guard: a commit is refused unless the checkout is still where it was at `begin`.

HEAD is read from git's files, as gitrepository-layout(5) describes them. Git itself is asked only
about a reftable repository, whose references are in a binary format.
"""

import errno
import os
import re

from msgspec import Struct

from txcommit.disk.files import GONE, Closing, folders_above, split_absolute
from txcommit.disk.git_folder import common_folder, follow_marker, read_text
from txcommit.errors import HeadMoved
from txcommit.fs import FileSystem, Handle

_REF = "ref:"
_BRANCHES = "refs/heads/"
# What the HEAD file names where the real one is in a reftable.
_REFTABLE = "refs/heads/.invalid"
_VALID_HEAD = re.compile(r"refs/[^\0]+|[0-9a-f]{40,64}")
_COMMIT_PREFIX = re.compile(r"[0-9a-f]{7,64}")
_MAX_SYMBOLIC_DEPTH = 5
_MAX_REF_BYTES = 8192


class Head(Struct, frozen=True):
    git_dir: str
    value: str = ""
    """A reference's full name, or a commit where HEAD is detached. Empty if it is not known."""
    problem: str = ""
    """Why it is not known."""
    stamp: object = None
    """Where there is one, it changes whenever HEAD does."""
    reftable: bool = False


class HeadGuard:
    """Watches the nearest checkout at or above a workspace's folder."""

    def __init__(self, fs: FileSystem, root: str) -> None:
        self._fs = fs
        self._markers = _markers(fs, root)
        self._last: Head | None = None

    def look(self) -> Head | None:
        """None outside a checkout. Each folder on the way up costs one system call."""
        fs, own = self._fs, self._markers[0]
        for marker in self._markers:
            if marker is own or fs.exists(marker):
                try:
                    head = self._read(marker)
                except PermissionError:
                    head = Head(marker, problem="this user may not read it")
                # As for git, a `.git` that leads to no HEAD is no repository.
                if head is not None:
                    self._last = head
                    return head
        return None

    def _read(self, git_dir: str, *, follow: bool = True) -> Head | None:
        fs = self._fs
        try:
            folder = fs.open_path(git_dir)
        except FileNotFoundError:
            return None
        except PermissionError:
            if not follow or git_dir is self._markers[0]:
                raise
            return _private_head(fs, git_dir)
        except OSError as error:
            if error.errno not in GONE:
                raise
            return self._read(follow_marker(fs, git_dir), follow=False) if follow else None
        try:
            value = _read_ref(fs, folder, git_dir, "HEAD")
        finally:
            fs.close(folder)
        if value is None:
            return None
        if value == _REFTABLE:
            return self._read_reftable(git_dir)
        if _VALID_HEAD.fullmatch(value):
            return Head(git_dir, value)
        return Head(git_dir, problem="its HEAD file is damaged")

    def _read_reftable(self, git_dir: str) -> Head:
        # Tables are never changed, and each update of a reference lists a new one.
        stamp, last = read_text(self._fs, f"{git_dir}/reftable/tables.list") or None, self._last
        if stamp and last and last.value and (last.git_dir, last.stamp) == (git_dir, stamp):
            return last
        value, problem = _ask_git(git_dir, "symbolic-ref", "-q", "HEAD")
        if not (value or problem):
            value, problem = _ask_git(git_dir, "rev-parse", "-q", "--verify", "HEAD")
        return Head(git_dir, value, problem or "git finds no HEAD", stamp, reftable=True)

    def check(self, at_begin: Head | None, expected: str | None) -> None:
        """`expected` is a branch, or a commit of at least seven digits."""
        head = self.look()
        if not _same(at_begin, head):
            _require_known(head)
            _require_known(at_begin)
            raise HeadMoved(
                f"The workspace was {_where(at_begin)} when the transaction began, and is now "
                f"{_where(head)}. Nothing was committed. Switch back, or begin again.",
                action="new_transaction",
            )
        if expected is not None:
            self._check_expected(head, expected)

    def branch(self) -> str | None:
        """Or the commit where HEAD is detached. None outside a checkout, and empty if not known."""
        head = self.look()
        return None if head is None else head.value

    def check_branch(self, then: str | None, what: str) -> None:
        """A repository that has appeared or vanished since is on no other branch."""
        head = self.look()
        if then is not None and head is not None and then != head.value:
            _require_known(head)
            was = repr(then.removeprefix(_BRANCHES)) if then else "an unknown branch"
            raise HeadMoved(
                f"The workspace was on {was} at {what}, and is now {_where(head)}. Nothing was "
                "staged. Switch back first.",
                action="ask_user",
            )

    def _check_expected(self, head: Head | None, expected: str) -> None:
        _require_known(head)
        where = _where(head)
        if head is not None:
            if expected in (head.value, head.value.removeprefix(_BRANCHES)):
                return
            commit = _commit_of(self._fs, head)
            if _COMMIT_PREFIX.fullmatch(expected.lower()) and commit.startswith(expected.lower()):
                return
            where += f" at {commit or 'no commit'}"
        raise HeadMoved(
            f"The head was expected to be {expected!r}, but the workspace is {where}. "
            "Nothing was committed."
        )


def _markers(fs: FileSystem, root: str) -> list[str]:
    """Where the repository may be, the nearest first."""
    folders = [root, *folders_above(root)]
    markers = [f"{folder.rstrip('/')}/.git" for folder in folders]
    # A hook passes GIT_DIR on to whatever it starts, so it counts only for its own work tree.
    if git_dir := os.environ.get("GIT_DIR"):
        named = os.environ.get("GIT_WORK_TREE")
        if (work_tree := fs.resolve(named or ".")) in folders:
            markers.insert(folders.index(work_tree) if named else len(markers), fs.resolve(git_dir))
    return markers


def _private_head(fs: FileSystem, git_dir: str) -> Head:
    """Another user's repository further up. Git replaces HEAD by a rename, which dates `.git`."""
    parent, name = split_absolute(git_dir)
    with Closing(fs, fs.open_path(parent)) as folder:
        stat = fs.stat(folder, name)
    stamp = stat and (stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns)
    return Head(git_dir, problem="this user may not read it", stamp=stamp)


def _read_ref(fs: FileSystem, folder: Handle, folder_path: str, name: str) -> str | None:
    """The commit or the other reference that a reference's file names. None without the file."""
    try:
        file = fs.open_file(folder, name)
    except FileNotFoundError:
        return None
    except OSError as error:
        if error.errno != errno.ELOOP:
            raise
        # With core.preferSymlinkRefs, the link's text is the other reference's name.
        text = fs.read_link(folder, name)
        if not text.startswith("refs/"):
            text = read_text(fs, fs.resolve(f"{folder_path}/{name}")) or ""
    else:
        try:
            text = os.fsdecode(fs.read(file, _MAX_REF_BYTES))
        finally:
            fs.close(file)
    return text.removeprefix(_REF).strip()


def _ask_git(git_dir: str, *arguments: str) -> tuple[str, str]:
    """Its answer, or why there is none. Git applies no safe.directory to a named repository."""
    from txcommit.git import GitFailed, run_git

    try:
        return run_git(f"--git-dir={git_dir}", *arguments, ok=(0, 1)).strip(), ""
    except GitFailed as error:
        return "", f"only git 2.45 or later can read its reftable, and {error}"


def _commit_of(fs: FileSystem, head: Head) -> str:
    """Empty on a branch that has no commit yet."""
    if head.reftable:
        commit, problem = _ask_git(head.git_dir, "rev-parse", "-q", "--verify", "HEAD")
        if problem:
            _require_known(Head(head.git_dir, problem=problem))
        return commit
    common = common_folder(fs, head.git_dir)
    value = head.value
    for _ in range(_MAX_SYMBOLIC_DEPTH):
        if not value.startswith("refs/") or "\0" in value:
            break
        loose = read_text(fs, fs.resolve(f"{common}/{value}"))
        if not loose:
            packed = read_text(fs, fs.resolve(f"{common}/packed-refs")) or ""
            match = re.search(rf"^([0-9a-f]+) {re.escape(value)}$", packed, re.MULTILINE)
            return match[1] if match else ""
        value = loose.removeprefix(_REF).strip()
    return value


def _same(before: Head | None, now: Head | None) -> bool:
    if before is None or now is None:
        return before is now
    if before.git_dir != now.git_dir:
        return False
    if before.value and now.value:
        return before.value == now.value
    return before.stamp is not None and before.stamp == now.stamp


def _require_known(head: Head | None) -> None:
    if head is not None and not head.value:
        raise HeadMoved(
            f"There is no telling which branch the repository {head.git_dir!r} is on: "
            f"{head.problem}. Nothing was committed. Put that right, and begin again.",
            action="ask_user",
        )


def _where(head: Head | None) -> str:
    if head is None:
        return "not a git checkout"
    return f"on {head.value.removeprefix(_BRANCHES)!r} of {head.git_dir!r}"
