"""Questions about the staged tree. Each is a function of a layer, so a commit can ask it again."""

import builtins
import os
from collections.abc import Callable
from stat import S_IFDIR, S_IFLNK, S_IFMT, S_IFREG, S_IMODE
from typing import Literal

from txcommit.disk.files import stat_path
from txcommit.errors import NotAFile, ProtectedPath
from txcommit.models import FileInfo, Limits, moment
from txcommit.plan import Entry, join
from txcommit.staging.baseline import Baseline
from txcommit.staging.overlay import Overlay
from txcommit.staging.resolver import Resolver, Rules
from txcommit.worktree.layer import Layer
from txcommit.worktree.scanner import Folder, Scanner

_KINDS: dict[int, Literal["file", "folder", "link"]] = {
    S_IFREG: "file",
    S_IFDIR: "folder",
    S_IFLNK: "link",
}


class View:
    def __init__(self, scanner: Scanner, rules: Rules, limits: Limits) -> None:
        self._scanner = scanner
        self._rules = rules
        self._limits = limits

    def _locate(self, layer: Layer, given: str, *, follow: bool) -> tuple[str, Entry | None]:
        """With a baseline of its own: what it passes on the way is no part of the answer."""
        overlay = Overlay(Baseline(self._scanner.fs, self._scanner.root, self._limits))

        def lookup(path: str) -> Entry | None:
            return layer.use(path) if path in layer.entries else overlay.peek(path)

        resolver = Resolver(overlay, self._rules, only_looks=True)
        path = resolver.locate(given, follow=follow, lookup=lookup)
        return path, lookup(path) if path else Entry("folder")

    def exists(self, given: str, layer: Layer) -> bool:
        return self._locate(layer, given, follow=False)[1] is not None

    def stat(self, given: str, layer: Layer, *, follow: bool) -> FileInfo | None:
        path, entry = self._locate(layer, given, follow=follow)
        if entry is None:
            return None
        if entry.kind == "link":
            return FileInfo(path, "link", 0, None, os.fsdecode(entry.data))
        if path in layer.entries:
            return FileInfo(path, entry.kind, max(entry.size, len(entry.data)), entry.mode)
        stat = stat_path(self._scanner.fs, f"{self._scanner.root.rstrip('/')}/{path or '.'}")
        if stat is None:
            return None
        kind = _KINDS.get(S_IFMT(stat.st_mode))
        size, mode = stat.st_size if kind == "file" else 0, S_IMODE(stat.st_mode)
        return FileInfo(path or ".", kind or "other", size, mode, None, moment(stat.st_mtime_ns))

    def list(self, given: str, layer: Layer, *, ignored: bool) -> list[str] | None:
        """The paths in the folder. None if it is missing."""
        path, entry = self._locate(layer, given, follow=True)
        if entry is None:
            return None
        if entry.kind != "folder":
            raise NotAFile(f"{given!r} is not a folder.", paths=[path])
        if path not in layer.entries:  # A folder that may not be read must not pass for empty.
            Baseline(self._scanner.fs, self._scanner.root, self._limits).list_now(path)
        found: builtins.list[str] = []
        way, key = [], ""
        for name in filter(None, path.split("/")):
            staged = layer.entries.get(key := join(key, name))
            way.append((staged and staged.spelling) or name)
        self._scanner.scan(layer, _lister(given, way, found.extend), with_rules=not ignored)
        return sorted(found)


def _lister(
    given: str, way: list[str], take: Callable[[list[str]], None]
) -> Callable[[Folder], list[str]]:
    is_ignored = False

    def visit(folder: Folder) -> list[str]:
        nonlocal is_ignored
        ahead = way[folder.prefix.count("/") :][:1]
        if ahead:
            if ahead[0] in folder.sealed:
                raise ProtectedPath(
                    f"{given!r} belongs to version control or to txcommit.", paths=[given]
                )
            is_ignored |= ahead[0] in folder.names.ignored.folders
            return ahead
        # An ignored folder that is asked for by name must not pass for an empty one.
        for names in (*folder.names.shown, *(folder.names.ignored if is_ignored else ())):
            take([folder.prefix + name for name in names])
        return []

    return visit
