"""What a program has changed in a copy, sorted into what is staged and what is not."""

import os
from collections.abc import Iterator
from contextlib import suppress
from stat import S_IMODE, S_ISDIR, S_ISLNK, S_ISREG

from txcommit.disk.ancestors import ancestors_of
from txcommit.errors import InvalidEdit, LimitExceeded, OutsideAuthority
from txcommit.fs import native
from txcommit.plan import split
from txcommit.worktree.copy import Copy, Placed
from txcommit.worktree.items import Inputs, Source
from txcommit.worktree.layer import Layer
from txcommit.worktree.scanner import Folder, Scanner

_Stats = dict[str, os.stat_result]


def _holds(copy: Copy, path: str, stat: os.stat_result, placed: Placed) -> bool:
    looks_same = (stat.st_size, stat.st_mode) == placed.stamp[3:]
    return looks_same and copy.version(path, stat) == placed.version


class Changes:
    """Paths are the workspace's. Whatever became another kind of thing is deleted and created."""

    def __init__(self, source: Source, inputs: Inputs, copy: Copy) -> None:
        self._source = source
        self._inputs = inputs
        self._copy = copy
        self.deleted: list[str] = []
        self.created: _Stats = {}
        self.rewritten: _Stats = {}
        self.modes: dict[str, int] = {}
        self.moved: dict[str, str] = {}
        """For each new path, the old one. Neither is among the deleted or the created."""
        self.ignored: list[str] = []
        self.skipped: dict[str, str] = {}
        self._gone: set[str] = set()
        self._outside: list[str] = []
        survey = copy.last_survey = copy.survey()
        for path, stat in survey.touched.items():
            self._sort_touched(path, stat)
        if survey.touched.get("", True) is None:
            raise InvalidEdit("The program removed or replaced its whole copy. Nothing was staged.")
        for beside in copy.beside():
            self._note_outside(f"../{os.path.basename(beside)}")
        if added := set(filter(None, map(self._in_workspace, survey.added))):
            self._sort_added(added)
        if self.deleted:
            self._note_left_behind()
            self._follow_deleted()
            self._find_moves()
        self.ignored.sort()

    def _in_workspace(self, path: str) -> str | None:
        """None for the copy's own git, and for what lies outside, which is noted."""
        base = self._inputs.base
        git_at = f"/{path}/".find("/.git/")
        if git_at >= 0 and path[: git_at + len(".git")] in self._copy.placed:
            return None
        if not f"{path}/".startswith(base):
            self._note_outside(path)
            return None
        return path[len(base) :]

    def _note_outside(self, path: str) -> None:
        self._outside.append(path)
        self.skipped["../" * self._inputs.base.count("/") + path] = "is outside the workspace"

    def _sort_touched(self, at: str, stat: os.stat_result | None) -> None:
        placed, item = self._copy.placed[at], self._inputs.items[at]
        mode, is_rewritten = S_IMODE(placed.stamp[4]), False
        if stat is not None and item.kind != "folder":
            is_rewritten = (
                stat.st_size != placed.stamp[3] or self._copy.version(at, stat) != placed.version
            )
        has_new_mode = stat is not None and S_IMODE(stat.st_mode) != mode
        if not (stat is None or is_rewritten or has_new_mode):
            return
        if not (path := self._in_workspace(at)):
            return
        if item.role != "source":
            is_implied = (
                split(at)[0] in self._gone and self._inputs.items[split(at)[0]].role != "source"
            )
            if not is_implied:
                self.ignored.append(path + "/" * (item.kind == "folder"))
        elif stat is None:
            self.deleted.append(path)
        elif item.kind == "folder":
            self.skipped[path + "/"] = "has another mode, and a folder's cannot be staged"
        else:
            if is_rewritten:
                self.rewritten[path] = stat
            if has_new_mode:
                self.modes[path] = S_IMODE(stat.st_mode)
        if stat is None:
            self._gone.add(at)

    def _sort_added(self, added: set[str]) -> None:
        """By the ignore rules as the program left them, since tools hide their own caches.

        Each path that the walk shows is taken out of `added`. What remains there is ignored.
        """
        copy, base, ways = self._copy, self._inputs.base, ancestors_of(added)
        new_folders, empty = set[str](), set[str]()

        def visit(folder: Folder) -> list[str]:
            prefix, names = folder.prefix, folder.names
            if prefix[:-1] in new_folders:
                found = [*names.shown, *names.ignored, folder.sealed]
                if not any(found):
                    empty.add(prefix[:-1])
                added.update(prefix + name for kind in found for name in kind)
            for name in folder.sealed:
                if prefix + name in added:
                    added.remove(prefix + name)
                    self.skipped[prefix + name] = "belongs to version control or to txcommit"
            inner = []
            for name in (name for kind in names.shown for name in kind):
                if (path := prefix + name) in added:
                    added.remove(path)
                    if self._note_created(path):
                        new_folders.add(path)
                        inner.append(name)
                elif path in ways and self._is_source(path):
                    inner.append(name)
            return inner

        root = copy.path(base[:-1])
        scanner = Scanner(native(), root, self._source.scanner.find_sealed, ceiling=copy.top)
        scanner.scan(Layer({}), visit)
        self.ignored += (path + "/" * os.path.isdir(copy.path(base + path)) for path in added)
        self._ignore_hollow(new_folders, empty)

    def _ignore_hollow(self, new_folders: set[str], empty: set[str]) -> None:
        """A new folder in which all is ignored, as in a tool's cache, is ignored whole."""
        filled = [path for path in self.created if path not in new_folders or path in empty]
        hollow = new_folders - empty - ancestors_of(filled).keys()
        for path in hollow:
            del self.created[path]
        self.ignored = [it for it in self.ignored if split(it.rstrip("/"))[0] not in hollow]
        self.ignored += (path + "/" for path in hollow if split(path)[0] not in hollow)

    def _is_source(self, path: str) -> bool:
        item = self._inputs.items.get(self._inputs.base + path)
        return item is not None and item.role != "support"

    def _note_created(self, path: str) -> bool:
        """Returns whether it is a folder."""
        where, most = self._copy.path(self._inputs.base + path), self._source.limits.paths
        stat = os.lstat(where)
        if not (S_ISREG(stat.st_mode) or S_ISDIR(stat.st_mode) or S_ISLNK(stat.st_mode)):
            self.skipped[path] = "is a FIFO, socket or device"
            return False
        self.created[path] = stat
        if len(self.created) > 2 * most:
            raise LimitExceeded(f"The program made more than {most} paths. Have git ignore them.")
        if S_ISDIR(stat.st_mode) and ~stat.st_mode & 0o700:
            os.chmod(where, stat.st_mode | 0o700)
            self.skipped[path + "/"] = "keeps all rights for its owner, which the program took away"
        return S_ISDIR(stat.st_mode)

    def _follow_deleted(self) -> None:
        """A file that was moved to a path which is not staged must not just be deleted."""
        copy, base = self._copy, self._inputs.base
        gone = {copy.placed[base + path].stamp[0]: path for path in self.deleted}

        def found_under(pending: list[str]) -> Iterator[tuple[str, str, os.stat_result]]:
            while pending:
                with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                    stat = os.lstat(copy.path(at := pending.pop()))
                    if S_ISDIR(stat.st_mode):
                        pending += (f"{at}/{name}" for name in os.listdir(copy.path(at)))
                    # The number alone may have been given to a new file.
                    elif (old := gone.get(stat.st_ino)) and _holds(
                        copy, at, stat, copy.placed[base + old]
                    ):
                        yield old, at, stat

        for old, _, _ in found_under(self._outside):
            raise OutsideAuthority(
                f"The program moved {old!r} out of the workspace. Nothing was staged.", paths=[old]
            )
        for _, at, stat in found_under([base + path.rstrip("/") for path in self.ignored]):
            (self.rewritten if at in copy.placed else self.created)[at[len(base) :]] = stat
        staged = self.created.keys() | self.rewritten.keys()
        self.ignored = [path for path in self.ignored if path not in staged]

    def _note_left_behind(self) -> None:
        deleted = set(self.deleted)
        for path, reason in self._inputs.left_out.items():
            if reason is not None and split(path)[0] in deleted:
                self.skipped[path] = f"stays where it is: it {reason}, and so was not in the copy"

    def _find_moves(self) -> None:
        """A moved file keeps its owner and ACL, and need not fit in memory."""
        copy, base, deleted = self._copy, self._inputs.base, set(self.deleted)
        by_inode = {copy.placed[base + path].stamp[0]: path for path in deleted}
        for path, stat in self.created.items():
            old = by_inode.get(stat.st_ino)
            if old is None or S_ISDIR(stat.st_mode):
                continue
            placed = copy.placed[base + old]
            # Where one takes the place of the other's folder, the order would matter.
            is_clear = deleted.isdisjoint([path, *ancestors_of([path])]) and not any(
                each in self.created for each in (old, *ancestors_of([old]))
            )
            if is_clear and _holds(copy, base + path, stat, placed):
                self.moved[path] = by_inode.pop(stat.st_ino)
        for path in self.moved:
            del self.created[path]
        self.deleted = sorted(deleted - set(self.moved.values()))
