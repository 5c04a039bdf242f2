"""Makes ignored folders, such as `.venv` and `node_modules`, reachable from a copy.

The look at one stops after a few hundred entries, so the cost does not grow with it. A small one is
copied. Of a large folder of packages only the top is, and each package becomes a *bridge*: a link
to the real one. What a program adds or removes at the top then stays in the copy, and the links of
an npm workspace lead to the staged code.
"""

import os
import re
from collections.abc import Container

from txcommit.disk.files import Closing
from txcommit.disk.stamps import keeps_stamps, stamp_of
from txcommit.fs import FileSystem, Handle
from txcommit.worktree.items import Inputs, Item, file_item
from txcommit.worktree.scanner import UNREADABLE

VENV_FILE = "pyvenv.cfg"
NAMES = frozenset(
    {".venv", "venv", "__pypackages__", "node_modules", "bower_components", "jspm_packages"}
    | {"vendor", "deps", "Pods", ".bundle"}
)
SMALL_ENTRIES, SMALL_BYTES = 500, 16 << 20
# Another package of the same checkout is source code, and all other ignored folders share one room.
_PACKAGE_SCALE = _SHARED_SCALE = 20
# Tools make these anew, and must not write the real ones.
_CACHE = re.compile(r"__pycache__|\.(?:\w+_)?cache|\.vite(?:st|-temp)?|\.tmp|\.git")
# What belongs to the top: the folders that hold the packages, or links to them.
_TOP = re.compile(r"@[^/]*|\.bin")
_TOP_OF_A_VENV = re.compile(r"[Ll]ib(?:/(?:python|pypy)[^/]*)?(?:/site-packages)?")


def holds_dependencies(fs: FileSystem, path: str) -> bool:
    name = path.rpartition("/")[2]
    if name in NAMES or _CACHE.fullmatch(name):
        return name in NAMES
    return fs.exists(f"{path}/{VENV_FILE}") or fs.exists(f"{path}/conda-meta")


class _Large(Exception):
    pass


class Dependencies:
    """`staged_ways` are the folders that hold something staged, which cannot be bridges."""

    def __init__(self, fs: FileSystem, inputs: Inputs, staged_ways: Container[str]) -> None:
        self._fs = fs
        self._inputs = inputs
        self._staged_ways = staged_ways
        self._now_ns = fs.now_ns()
        self._room = SMALL_ENTRIES * _SHARED_SCALE, SMALL_BYTES * _SHARED_SCALE

    def add(self, path: str) -> None:
        """A folder of installed packages."""
        self._add_whole_or_top(path, 1)

    def add_package(self, path: str) -> None:
        """Another package of the same checkout."""
        self._add_whole_or_top(path, _PACKAGE_SCALE)

    def add_other(self, path: str) -> None:
        """Such as `build`, which programs write to. So a large one is empty, and never bridged."""
        name, (entries, size) = path.rpartition("/")[2], self._room
        if _CACHE.fullmatch(name):
            return
        try:
            found = self._find(path, (min(SMALL_ENTRIES, entries), min(SMALL_BYTES, size)))
            self._room = entries - len(found), size - sum(item.size for item in found.values())
        except _Large:
            # To Python an empty one would hide the real one, to which its imports are led.
            is_python = self._fs.exists(self._inputs.real_path(f"{path}/__init__.py"))
            found = {} if is_python else {path: Item("folder", "support", 0o755)}
        self._inputs.items.update(found)

    def _add_whole_or_top(self, path: str, scale: int) -> None:
        nested: list[str] | None = [] if scale > 1 else None
        try:
            found = self._find(path, (SMALL_ENTRIES * scale, SMALL_BYTES * scale), nested)
        except _Large:
            found = self._find(path, None, nested)
        self._inputs.items.update(found)
        for each in dict.fromkeys(nested or ()):
            self.add(each)

    def _find(
        self, path: str, most: tuple[int, int] | None, nested: list[str] | None = None
    ) -> dict[str, Item]:
        """All under the path, within `most` entries and bytes. Without `most`, only its top.

        If `nested` is given, it takes the folders of packages that are met.
        """
        fs, inputs, pending, size = self._fs, self._inputs, [path], 0
        found: dict[str, Item] = {}
        while pending:
            each = pending.pop()
            try:
                with Closing(fs, fs.open_path(inputs.real_path(each))) as folder:
                    room = None if most is None else most[0] - len(found) - len(pending)
                    items, inner = self._in_folder(folder, each, room)
            except OSError as error:
                if error.errno not in UNREADABLE:
                    raise
                continue
            found |= items
            size += sum(item.size for item in items.values())
            if most is not None and size > most[1]:
                raise _Large
            top = _TOP_OF_A_VENV if f"{path}/{VENV_FILE}" in found else _TOP
            for child in inner:
                if nested is not None and holds_dependencies(fs, inputs.real_path(child)):
                    nested.append(child)
                elif most or top.fullmatch(child, len(path) + 1) or child in self._staged_ways:
                    pending.append(child)
                else:
                    found[child] = self._bridge(child)
        return found

    def _in_folder(
        self, folder: Handle, path: str, room: int | None
    ) -> tuple[dict[str, Item], list[str]]:
        """The folder with its files and links, and the paths of the folders in it."""
        fs, found = self._fs, {path: Item("folder", "support", 0o755)}
        listing, trusted = fs.list_by_kind(folder), keeps_stamps(fs, folder)
        if room is None:
            self._inputs.watched[path] = stamp_of(fs.fstat(folder))
        elif sum(map(len, listing)) > room:
            raise _Large
        for name in listing.files:
            if name != ".git" and (stat := fs.stat(folder, name)):
                child = f"{path}/{name}"
                found[child] = file_item(stat, "support", self._now_ns, trusted=trusted)
                if room is None and stat.st_size > SMALL_BYTES:
                    found[child] = self._bridge(child)
        for name in listing.links:
            target = os.fsencode(fs.read_link(folder, name))
            found[f"{path}/{name}"] = Item("link", "support", data=target, link_use="package")
        inner = [name for name in listing.folders if not _CACHE.fullmatch(name)]
        for name in inner if room is None else ():
            if stat := fs.stat(folder, name):
                self._inputs.watched[f"{path}/{name}"] = stamp_of(stat)
        return found, [f"{path}/{name}" for name in inner]

    def _bridge(self, path: str) -> Item:
        real = os.fsencode(self._inputs.real_path(path))
        return Item("link", "support", data=real, link_use="bridge")
