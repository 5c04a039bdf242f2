"""Finds the files that a program moved. Those keep their owner and ACL, and need not fit in memory.

A file that it moved to an ignored path goes there too, since its deletion alone would lose it.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from stat import S_IMODE, S_ISDIR, S_ISREG

from txcommit.disk.ancestors import ancestors_of
from txcommit.disk.files import Closing, split_absolute
from txcommit.errors import OutsideAuthority
from txcommit.fs import native
from txcommit.worktree.changes import Changes
from txcommit.worktree.copy import Copy


def find_moves(changes: Changes, copy: Copy, base: str) -> dict[str, str]:
    """For each new path, the old one. What `changes` keeps of such a file follows the move."""
    if not changes.deleted:
        return {}
    finder = _Finder(changes, copy, base)
    finder.follow_out_of_sight()
    return finder.take_moves()


class _Finder:
    def __init__(self, changes: Changes, copy: Copy, base: str) -> None:
        self._changes = changes
        self._copy = copy
        self._base = base
        gone = {path: copy.placed[base + path] for path in changes.deleted}
        self._gone = {path: placed for path, placed in gone.items() if placed.kind != "folder"}
        self._by_inode = {placed.stamp[0]: path for path, placed in self._gone.items()}
        self._by_version = {placed.version: path for path, placed in self._gone.items()}
        self._sizes = {placed.stamp[3] for placed in self._gone.values()} - {0}

    def _former_path(self, at: str, stat: os.stat_result) -> str | None:
        """Of this very file. Its number alone may have been given to a new one."""
        old = self._by_inode.get(stat.st_ino)
        if old is None or S_ISDIR(stat.st_mode):
            return None
        parent, name = split_absolute(os.path.normpath(self._copy.path(at)).replace(os.sep, "/"))
        with Closing(native(), native().open_path(parent)) as folder:
            born_ns = native().birth_ns(folder, name)
        if born_ns:
            return old if born_ns <= self._gone[old].stamp[1] else None
        return old if self._has_content_of(old, at, stat) else None

    def _has_content_of(self, old: str, at: str, stat: os.stat_result) -> bool:
        placed = self._gone[old]
        return stat.st_size == placed.stamp[3] and self._copy.version(at, stat) == placed.version

    def _found_under(self, pending: list[str]) -> Iterator[tuple[str, str, os.stat_result]]:
        """Deleted files, or copies of them: the old path, the path in the copy, and the stat."""
        copy = self._copy
        while pending:
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                stat = os.lstat(copy.path(at := pending.pop()))
                if S_ISDIR(stat.st_mode):
                    pending += (f"{at}/{name}" for name in os.listdir(copy.path(at)))
                elif S_ISREG(stat.st_mode):
                    old = self._former_path(at, stat)
                    if old is None and stat.st_size in self._sizes:
                        old = self._by_version.get(copy.version(at, stat))
                    if old is not None:
                        yield old, at, stat

    def follow_out_of_sight(self) -> None:
        changes, base = self._changes, self._base
        for old, _, _ in self._found_under(list(changes.outside)):
            raise OutsideAuthority(
                f"The program moved {old!r} out of the workspace. Nothing was staged.", paths=[old]
            )
        # A tool's cache may hold a copy of a file that has only moved to a path which shows.
        moved = {self._former_path(base + path, stat) for path, stat in changes.created.items()}
        for old, at, stat in self._found_under([base + it.rstrip("/") for it in changes.ignored]):
            if old not in moved:
                found = changes.rewritten if at in self._copy.placed else changes.created
                found[at[len(base) :]] = stat
        staged = changes.created.keys() | changes.rewritten.keys()
        changes.ignored = [path for path in changes.ignored if path not in staged]

    def take_moves(self) -> dict[str, str]:
        changes, deleted, moves = self._changes, set(self._changes.deleted), {}
        created, overwritten = set(changes.created), []
        for path, stat in [*changes.created.items(), *changes.rewritten.items()]:
            old = self._former_path(self._base + path, stat)
            # Where one takes the place of the other's folder, the order would matter.
            if old is None or not deleted.isdisjoint([path, *ancestors_of([path])]):
                continue
            if not created.isdisjoint([old, *ancestors_of([old])]):
                continue
            moves[path] = self._by_inode.pop(stat.st_ino)
            if changes.created.pop(path, None) is None:
                overwritten.append(path)
            changes.rewritten.pop(path, None)
            changes.modes.pop(path, None)
            if not self._has_content_of(old, self._base + path, stat):
                changes.rewritten[path] = stat
            if stat.st_mode != self._gone[old].stamp[4]:
                changes.modes[path] = S_IMODE(stat.st_mode)
        changes.deleted = sorted(deleted.difference(moves.values()).union(overwritten))
        return moves
