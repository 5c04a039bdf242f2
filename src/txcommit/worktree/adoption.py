"""Stages a program's changes as ordinary edits, made on the files as the copy had them."""

import os
from collections.abc import Callable
from stat import S_IMODE, S_ISDIR, S_ISLNK

from msgspec import structs

from txcommit.commit.revalidate import conflict
from txcommit.disk.ancestors import ancestors_of
from txcommit.errors import AlreadyExists
from txcommit.models import Limits
from txcommit.plan import Entry, split
from txcommit.staging.baseline import file_too_large
from txcommit.staging.request import Edit, as_edit
from txcommit.staging.tree import StagedTree
from txcommit.worktree.changes import Changes
from txcommit.worktree.copy import Copy
from txcommit.worktree.items import Inputs
from txcommit.worktree.moves import find_moves
from txcommit.worktree.permissions import metadata_in_copy


class Adoption:
    """`stage` takes one edit as data."""

    def __init__(
        self, inputs: Inputs, copy: Copy, tree: StagedTree, stage: Callable[[Edit], None]
    ) -> None:
        self._inputs = inputs
        self._copy = copy
        self._overlay = tree.overlay
        self._stage = stage
        self._limits: Limits = tree.overlay.baseline.limits
        self._copy_top, self._real_top = os.fsencode(copy.top), os.fsencode(inputs.top.rstrip("/"))
        # This shows the umask without changing it, which other threads would notice.
        os.mkdir(probe := f"{copy.spare}/umask", 0o777)
        self._default_mode = os.stat(probe).st_mode & 0o777
        self._made_private: set[str] = set()
        self.changed: set[str] = set()

    def adopt(self, changes: Changes) -> None:
        moves = find_moves(changes, self._copy, self._inputs.base)
        self._made_private = changes.made_private
        paths = {*changes.deleted, *changes.created, *changes.rewritten, *changes.modes}
        paths.update(moves, moves.values())
        for path in sorted(paths | ancestors_of(paths).keys() - {""}):
            new = changes.created.get(path)
            is_folder = path not in paths or (new is not None and S_ISDIR(new.st_mode))
            self._rely_on_the_copy(path, makes_folder=is_folder)
        folders = [it for it in reversed(changes.deleted) if self._kind_in_copy(it) == "folder"]
        for path in changes.deleted:
            if self._kind_in_copy(path) != "folder":
                self._edit("delete", path)
        # Once for those whose place a file takes, and again for those that the moves empty.
        self._delete_if_empty(folders)
        for path, stat in sorted(changes.created.items()):
            self._create(path, stat)
        for path, old in moves.items():
            self.changed.update((old, path))
            self._stage(as_edit("move", source=_plain(old), destination=_plain(path)))
        for path, stat in changes.rewritten.items():
            self._write(path, stat)
        for path, mode in changes.modes.items():
            self._edit("chmod", path, mode=mode & 0o6777)
        self._delete_if_empty(folders)
        for path in (staying := set(folders) - self.changed):
            if split(path)[0] not in staying:
                changes.skipped[path + "/"] = "stays, because it holds files that git ignores"

    def _edit(self, op: str, path: str, **parameters: object) -> None:
        self.changed.add(path)
        self._stage(as_edit(op, path=_plain(path), **parameters))

    def _kind_in_copy(self, path: str) -> str:
        return self._inputs.items[self._inputs.base + path].kind

    def _rely_on_the_copy(self, path: str, *, makes_folder: bool) -> None:
        """The transaction takes the path as the copy had it, as if it had read it back then.

        So if the real file has changed since, the commit is a Conflict, and a rebase has the
        original to merge from.
        """
        overlay, at = self._overlay, self._inputs.base + path
        item, was_seen = self._inputs.items.get(at), path in overlay.relied
        now = overlay.look(path)
        if item is None or now is None:
            is_same = (now is None and item is None) or (
                makes_folder and now is not None and now.kind == "folder"
            )
        else:
            same_mode = now.kind != "file" or now.mode in (None, item.mode)
            is_same = (now.kind, now.version) == (item.kind, item.version) and same_mode
        if is_same:
            return
        if item is None and not self._inputs.left_out.keys().isdisjoint(
            [path, *ancestors_of([path])]
        ):
            raise AlreadyExists(
                f"The program made {path!r}, which exists but was not in its copy. Nothing was "
                "staged. Name it in include_ignored.",
                paths=[path],
            )
        data = self._copy.original(at) if item is not None and item.kind == "file" else None
        if was_seen or (item is not None and data is None):
            raise conflict({path: "modified" if now else "deleted"})
        then = None if item is None else Entry("file", item.mode, data or b"", item.version, path)
        overlay.baseline.remember(path, then, None)

    def _delete_if_empty(self, folders: list[str]) -> None:
        """A folder stays for what the copy lacked, such as ignored files."""
        for path in folders:
            above = (self._overlay.look(each) for each in ancestors_of([path]) if each)
            if all(each and each.kind == "folder" for each in above):
                entry = self._overlay.look(path)
                if entry and entry.kind == "folder" and self._overlay.looks_empty(path):
                    self._edit("delete", path)

    def _create(self, path: str, stat: os.stat_result) -> None:
        mode, now = S_IMODE(stat.st_mode), self._overlay.look(path)
        if now is not None and now.kind == "folder" and not S_ISDIR(stat.st_mode):
            raise AlreadyExists(
                f"The program replaced the folder {path!r}, but the real one also holds "
                f"{self._overlay.names(path)[:5]!r}, which git ignores or is new. Nothing was "
                "staged. Remove or move that first.",
                paths=[path],
            )
        if S_ISLNK(stat.st_mode):
            self._write(path, stat)
            return
        if not self._made_private.isdisjoint(ancestors_of([path])):
            mode &= ~0o077  # Its folder cannot be given the mode that would have hidden it.
        is_folder, at = S_ISDIR(stat.st_mode), self._inputs.base + path
        if is_folder:
            self._edit("mkdir", path, mode=None if mode == self._default_mode else mode | 0o700)
        else:
            self._write(path, stat)
            if mode != self._default_mode & 0o666:
                self._edit("chmod", path, mode=mode & 0o6777)
        metadata = metadata_in_copy(self._copy.path(at), is_folder=is_folder)
        if metadata is not None and (new := self._overlay.staged.get(path)) and not new.origin:
            mode = mode | 0o700 if is_folder else mode & 0o6777
            self._overlay.put(path, structs.replace(new, mode=mode, metadata=metadata))

    def _write(self, path: str, stat: os.stat_result) -> None:
        """Where the program wrote down the copy's path, it meant the project's."""
        at = self._inputs.base + path
        if S_ISLNK(stat.st_mode):
            target = os.fsencode(os.readlink(self._copy.path(at)))
            self._edit(
                "symlink", path, target=os.fsdecode(target.replace(self._copy_top, self._real_top))
            )
            return
        if stat.st_size > self._limits.file_bytes:
            raise file_too_large(stat.st_size, self._limits, path)
        with self._copy.open(at, stat) as file:
            data = file.read()
        if b"\0" not in data:
            data = data.replace(self._copy_top, self._real_top)
        self._edit("write", path, data=data)


def _plain(path: str) -> str:
    return f"./{path}" if path.startswith("~") else path
