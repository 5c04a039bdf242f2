"""Where bytes that are not ours to destroy are set aside. txcommit never deletes from it.

<commit>-<token>-<path>        what was set aside; the path has %2F for / and may lack its start
<the same>.at                  for bytes on another mount: a file that holds their path
<commit>.seen                  somebody has been told, so status no longer lists it as unfinished
<commit>.seen-<token>-<path>   a copy, or what a rollback took back, on which nobody need act
"""

import errno
import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from txcommit.disk.ancestors import private_ancestors
from txcommit.disk.barrier import Barrier, barrier
from txcommit.disk.files import (
    Closing,
    copy_tree,
    handles_under,
    list_path,
    open_private_path,
    read_file,
    remove_tree,
    split_absolute,
    write_private,
)
from txcommit.fs import FileSystem, Handle

BESIDE_PREFIX = ".txcommit-preserved-"
_MAX_LABEL_BYTES = 180
_POINTER, _SEEN = ".at", ".seen"


def label(path: str, max_bytes: int = _MAX_LABEL_BYTES) -> str:
    """The end of a path, as part of one file name."""
    quoted = path.replace("%", "%25").replace("/", "%2F").replace(":", "%3A")[-max_bytes:]
    while len(os.fsencode(quoted)) > max_bytes:
        quoted = quoted[1:]
    return quoted


def unlabel(text: str) -> str:
    return text.replace("%2F", "/").replace("%3A", ":").replace("%2E", ".").replace("%25", "%")


class Displaced(NamedTuple):
    """An entry that is to be set aside, and the path in the workspace that it came from."""

    folder_path: str
    name: str
    path: str


class Preserved:
    """`spare_path` gets a copy of everything, where `git clean` would take `path`."""

    def __init__(self, fs: FileSystem, path: str, spare_path: str = "") -> None:
        self._fs = fs
        self.path = path
        self._spare_path = spare_path
        self.kept: dict[str, str] = {}
        """Where this object has set bytes aside, and the path that each came from."""
        self.in_doubt = False
        """Something was set aside, or may have been, and is not known to be durable."""

    def keep(self, commit_id: str, items: Iterable[Displaced], *, ours: bool = False) -> None:
        """Durably set these aside. `ours`: they hold the commit's own content."""
        fs, sources = self._fs, set()
        with Closing(fs, open_private_path(fs, self.path)) as target:
            barrier(fs, Barrier.PRESERVE, private_ancestors(fs, self.path))
            doubt, self.in_doubt = self.in_doubt, True
            for item in items:
                sources.add(item.folder_path)
                with Closing(fs, fs.open_path(item.folder_path)) as folder:
                    self._keep(folder, item, target, commit_id + _SEEN * ours, ours)
            barrier(fs, Barrier.PRESERVE, map(fs.open_path, [self.path, *sorted(sources)]))
            self.in_doubt = doubt

    def _keep(
        self, folder: Handle, item: Displaced, target: Handle, group: str, ours: bool
    ) -> None:
        fs, token = self._fs, self._fs.token()
        name = _name(group, token, item.path)
        if self._spare_path:
            self._copy_to_spare(folder, item.name, name)
        try:
            # By a rename, so that a program that still has it open loses nothing.
            if not self._would_show(item, target):
                self._move(folder, item, target, self.path, name)
                return
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
        beside = BESIDE_PREFIX + token
        if ours:
            copy_tree(fs, folder, item.name, target, name)
        else:
            write_private(
                fs, target, name := name + _POINTER, os.fsencode(f"{item.folder_path}/{beside}")
            )
        itself = (fs.open_folder(each, ".") for each in [target])
        barrier(fs, Barrier.PRESERVE, chain(handles_under(fs, target, name), itself))
        if ours:
            self.kept[f"{self.path}/{name}"] = item.path
            remove_tree(fs, folder, item.name)
        else:
            self._move(folder, item, folder, item.folder_path, beside)

    def _would_show(self, item: Displaced, target: Handle) -> bool:
        """Root must not move a file out of the workspace's folders to where another user looks."""
        in_store = f"{item.folder_path}/".startswith(split_absolute(self.path)[0] + "/")
        return self._fs.user() == 0 and not in_store and self._fs.fstat(target).st_uid != 0

    def _copy_to_spare(self, folder: Handle, name: str, copy: str) -> None:
        fs, path = self._fs, self._spare_path
        # A state directory that is full, or cannot be written, must not hold up the files.
        with suppress(OSError), Closing(fs, open_private_path(fs, path)) as target:
            try:
                copy_tree(fs, folder, name, target, copy)
                above = private_ancestors(fs, f"{path}/{copy}")
                barrier(fs, Barrier.PRESERVE, chain(handles_under(fs, target, copy), above))
            except OSError:
                remove_tree(fs, target, copy)

    def _move(self, folder: Handle, item: Displaced, target: Handle, path: str, name: str) -> None:
        """Notes where the bytes are, even if their rename fails after it has taken effect."""
        self.kept[f"{path}/{name}"] = item.path
        try:
            self._fs.replace(folder, item.name, target, name)
        except BaseException:
            if self._fs.stat(target, name) is None:
                del self.kept[f"{path}/{name}"]
            raise

    def keep_copy(self, commit_id: str, folder: Handle, name: str, path: str) -> None:
        """Keep bytes that are also in their file."""
        fs, copy = self._fs, _name(commit_id + _SEEN, self._fs.token(), path)
        with Closing(fs, open_private_path(fs, self.path)) as target:
            copy_tree(fs, folder, name, target, copy)
            self.kept[f"{self.path}/{copy}"] = path

    def acknowledge(self, commit_id: str) -> None:
        fs = self._fs
        for path in filter(None, (self.path, self._spare_path)):
            with (
                suppress(FileExistsError, FileNotFoundError),
                Closing(fs, fs.open_path(path)) as it,
            ):
                write_private(fs, it, commit_id + _SEEN)

    def contents(self) -> dict[tuple[str, bool], list[tuple[str, str]]]:
        """For each commit and whether it was acknowledged: each path, and where its bytes are."""
        places = filter(None, (self._spare_path, self.path))
        names = {name: path for path in places for name in list_path(self._fs, path)}
        found = defaultdict(list)
        for name in sorted(names):
            parts = name.split("-", 2)
            where = self._follow(name) if name.endswith(_POINTER) else f"{names[name]}/{name}"
            if len(parts) == 3 and where:
                seen = parts[0].endswith(_SEEN) or parts[0] + _SEEN in names
                found[parts[0], seen].append((unlabel(parts[2].removesuffix(_POINTER)), where))
        return found

    def _follow(self, pointer: str) -> str | None:
        fs = self._fs
        with suppress(OSError, ValueError):
            with Closing(fs, fs.open_path(self.path)) as folder:
                where = os.fsdecode(read_file(fs, folder, pointer, 1 << 16))
            parent, name = split_absolute(where)
            with Closing(fs, fs.open_path(parent)) as folder:
                if name.startswith(BESIDE_PREFIX) and fs.stat(folder, name):
                    return where
        return None


def _name(group: str, token: str, path: str) -> str:
    name = f"{group}-{token}-{label(path)}"
    return name.removesuffix(_POINTER) + "%2Eat" if name.endswith(_POINTER) else name
