"""Makes installed packages, such as `.venv` and `node_modules`, reachable from a copy.

A small folder of them is copied. Of a large one only the top is, and each folder there becomes a
link to the real one. So the cost does not grow with the packages, what a program adds at the top
stays in the copy, and the links of an npm workspace lead to the staged code.
"""

import os
from collections.abc import Container

from txcommit.disk.files import Closing
from txcommit.disk.stamps import keeps_stamps
from txcommit.fs import FileSystem, Handle
from txcommit.worktree.items import Inputs, Item, file_item
from txcommit.worktree.scanner import UNREADABLE

VENV_FILE = "pyvenv.cfg"
NAMES = frozenset(
    {".venv", "venv", "__pypackages__", "node_modules", "bower_components", "jspm_packages"}
    | {"vendor", "deps", "Pods", ".bundle"}
)
SMALL_ENTRIES, SMALL_BYTES = 500, 16 << 20
_PACKAGE_SCALE = 20
# Tools write these among the packages, and must not write the real ones.
_CACHES = frozenset({".cache", ".vite", ".vite-temp", ".vitest", ".tmp", "__pycache__"})


def holds_dependencies(fs: FileSystem, path: str) -> bool:
    name = path.rpartition("/")[2]
    if name in NAMES or name in _CACHES:
        return name in NAMES
    return fs.exists(f"{path}/{VENV_FILE}") or fs.exists(f"{path}/conda-meta")


class _Large(Exception):
    pass


class Dependencies:
    """`staged_ways` are the folders that hold something staged, which cannot be links."""

    def __init__(self, fs: FileSystem, inputs: Inputs, staged_ways: Container[str]) -> None:
        self._fs = fs
        self._inputs = inputs
        self._staged_ways = staged_ways
        self._now_ns = fs.now_ns()
        self._found: dict[str, Item] = {}
        self._bytes = 0
        self._scale = 1
        self._nested: list[str] = []

    def add(self, path: str) -> None:
        self._add_within(path, 1)

    def add_package(self, path: str) -> None:
        """Another package of the same checkout. It is source code, so far more of it is copied."""
        self._add_within(path, _PACKAGE_SCALE)

    def _add_within(self, path: str, scale: int) -> None:
        self._scale, self._nested = scale, []
        try:
            self._add(path, whole=True)
        except _Large:
            self._add(path, whole=False)
        self._inputs.items.update(self._found)
        for each in dict.fromkeys(self._nested):
            self.add(each)

    def _add(self, path: str, *, whole: bool) -> None:
        self._found, self._bytes = {}, 0
        pending = [path]
        while pending:
            each = pending.pop()
            try:
                with Closing(self._fs, self._fs.open_path(self._inputs.real_path(each))) as folder:
                    inner = self._add_folder(folder, each, whole)
            except OSError as error:
                if error.errno not in UNREADABLE:
                    raise
                continue
            for name in inner:
                child = f"{each}/{name}"
                # Scopes and commands hold an npm workspace's links.
                holds_links = each == path and (name.startswith("@") or name == ".bin")
                if self._scale > 1 and holds_dependencies(self._fs, self._inputs.real_path(child)):
                    self._nested.append(child)
                elif whole or holds_links or child in self._staged_ways:
                    pending.append(child)
                else:
                    self._found[child] = self._link_to(child)

    def _add_folder(self, folder: Handle, path: str, whole: bool) -> list[str]:
        fs, found = self._fs, self._found
        listing, trusted = fs.list_by_kind(folder), keeps_stamps(fs, folder)
        if whole and len(found) + sum(map(len, listing)) > SMALL_ENTRIES * self._scale:
            raise _Large
        found[path] = Item("folder", "support", 0o755)
        for name in listing.files:
            if name != ".git" and (stat := fs.stat(folder, name)):
                self._bytes += stat.st_size
                if whole and self._bytes > SMALL_BYTES * self._scale:
                    raise _Large
                item = file_item(stat, "support", self._now_ns, trusted=trusted)
                child = f"{path}/{name}"
                found[child] = item if stat.st_size <= SMALL_BYTES else self._link_to(child)
        for name in listing.links:
            target = os.fsencode(fs.read_link(folder, name))
            found[f"{path}/{name}"] = Item("link", "support", data=target, link_use="package")
        return [name for name in listing.folders if name not in _CACHES and name != ".git"]

    def _link_to(self, path: str) -> Item:
        real = self._inputs.real_path(path)
        return Item("link", "support", data=os.fsencode(real), link_use="bridge")
