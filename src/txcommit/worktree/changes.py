"""What a program has changed in a copy, sorted into what is staged and what is not."""

import os
import posixpath
import re
from contextlib import suppress
from stat import S_IMODE, S_ISDIR, S_ISLNK, S_ISREG

from txcommit.disk.ancestors import ancestors_of
from txcommit.disk.files import stat_path
from txcommit.disk.stamps import stamp_of
from txcommit.errors import InvalidEdit, LimitExceeded
from txcommit.fs import native
from txcommit.plan import split
from txcommit.worktree.copy import Copy
from txcommit.worktree.items import Inputs, Source
from txcommit.worktree.layer import Layer
from txcommit.worktree.scanner import Folder, Scanner

_REFERENCES = re.compile("(?:/common)?/(?:HEAD|refs|packed-refs|reftable)")
_OWN_GIT = "is the copy's own, so its new commits, branches and stashes are thrown away"
_Stats = dict[str, os.stat_result]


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
        self.ignored: list[str] = []
        self.skipped: dict[str, str] = {}
        self._gone: set[str] = set()
        self.outside: list[str] = []
        """By their paths in the copy."""
        self.made_private: set[str] = set()
        """Folders that the program closed to other users, which cannot be staged."""
        self.written_through: list[str] = []
        survey = copy.last_survey = copy.survey()
        for path, stat in survey.touched.items():
            self._sort_touched(path, stat)
        if survey.touched.get("", True) is None:
            raise InvalidEdit("The program removed or replaced its whole copy. Nothing was staged.")
        for beside in copy.beside():
            self._note_outside(f"../{os.path.basename(beside)}")
        if added := set(filter(None, map(self._in_workspace, survey.added))):
            self._sort_added(added)
        self._note_left_behind()
        self._note_write_through()
        self.ignored.sort()

    def _in_workspace(self, path: str) -> str | None:
        """None for the copy's own git, and for what lies outside, which is noted."""
        base = self._inputs.base
        git_at = f"/{path}/".find("/.git/")
        if git_at >= 0 and path[: git_at + len(".git")] in self._copy.placed:
            git_dir = path[: git_at + len(".git")]
            if _REFERENCES.match(path, len(git_dir)):
                self.skipped[posixpath.relpath(git_dir, base or ".")] = _OWN_GIT
            return None
        if not f"{path}/".startswith(base):
            self._note_outside(path)
            return None
        return path[len(base) :]

    def _note_outside(self, path: str) -> None:
        self.outside.append(path)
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
            if mode & ~stat.st_mode & 0o055:
                self.made_private.add(path)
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

    def _note_left_behind(self) -> None:
        deleted = set(self.deleted)
        for path, reason in self._inputs.left_out.items():
            if reason is not None and split(path)[0] in deleted:
                self.skipped[path] = f"stays where it is: it {reason}, and so was not in the copy"

    def _note_write_through(self) -> None:
        """Only a change to a package's own folder shows. Anything deeper would take a walk."""
        fs, inputs = self._source.scanner.fs, self._inputs
        for path, stamp in inputs.watched.items():
            with suppress(PermissionError):
                stat = stat_path(fs, inputs.real_path(path))
                if stat is None or stamp_of(stat) != stamp:
                    self.written_through.append(posixpath.relpath(path, inputs.base or "."))
