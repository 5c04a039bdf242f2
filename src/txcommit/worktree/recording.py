"""Reads the tree for a snapshot. A file is read only if its stamp does not vouch for it."""

import errno
import os
import time
from collections.abc import Callable
from contextlib import suppress
from stat import S_IMODE, S_ISREG
from typing import Literal, Protocol

from msgspec import Struct, structs

from txcommit.disk.files import Closing
from txcommit.disk.stamps import Stamp, is_settled, stamp_of
from txcommit.fs import FileSystem, Handle, Stat
from txcommit.history.trees import SKIPPED, Node, encode_tree
from txcommit.models import SkipReason
from txcommit.plan import version_of
from txcommit.worktree.layer import Layer
from txcommit.worktree.scanner import UNREADABLE, Folder, Names, Scanner

_ATTEMPTS = 3
_PAUSE_S = 0.002

Files = dict[str, tuple[Stamp, Node]]
Progress = Callable[[int, int], None]
"""Is given the numbers of files and of bytes that have been read."""


class Contents(Protocol):
    def has(self, version: str) -> bool: ...
    def add(self, version: str, data: bytes) -> None: ...


class Recorded(Struct, gc=False):
    """One folder as an earlier walk found it."""

    names: Names | None
    stamps: list[Stamp | None] | None
    """Of its files. None unless each vouches for its content."""
    entries: list[Node]
    """All but the folders that were entered."""
    skipped: dict[str, SkipReason]
    node: Node


class Recording:
    """One walk. `files` is added to. `folders` must have all their contents in the store."""

    def __init__(
        self,
        scanner: Scanner,
        contents: Contents,
        files: Files,
        folders: dict[str, Recorded],
        max_file_bytes: int,
        progress: Progress,
    ) -> None:
        self._scanner = scanner
        self._fs: FileSystem = scanner.fs
        self._contents = contents
        self._files = files
        self._earlier = folders
        self._max_file_bytes = max_file_bytes
        self._progress = progress
        self.folders: dict[str, Recorded] = {}
        self.skipped: dict[str, SkipReason] = {}
        self.root: Node | None = None
        self._changed: set[str] = set()
        self.files_read = self._bytes_read = 0
        self.seconds_reading = 0.0

    def run(self) -> Node:
        self._scanner.scan(Layer({}), self._visit)
        pending = set(self._changed)
        for prefix in self._changed:
            while prefix and (prefix := prefix[: prefix.rfind("/", 0, -1) + 1]) not in pending:
                pending.add(prefix)
        # The deepest first, since a folder's version covers those of the folders in it.
        for prefix in sorted(pending, key=len, reverse=True):
            self._close(prefix)
        self.root = self.folders[""].node
        return self.root

    def _visit(self, folder: Folder) -> list[str]:
        prefix, handle, names = folder.prefix, folder.handle, folder.names
        known, look = self._earlier.get(prefix), self._fs.stat
        try:
            stats = (
                [look(handle, name) for name in names.shown.files] if handle is not None else None
            )
        except PermissionError:
            stats = None
        if stats is None or handle is None or folder.stat is None:
            if not prefix:
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            node = Node(_name_of(prefix), "unreadable")
            known = Recorded(None, None, [], {prefix[:-1]: "unreadable"}, node)
            self._changed.add(prefix)
        elif not (known and known.names is names and known.stamps == _stamps(stats)):
            known = self._record(folder, handle, folder.stat, stats)
            self._changed.add(prefix)
        self.folders[prefix] = known
        if known.skipped:
            self.skipped |= known.skipped
        return names.shown.folders if known.names else []

    def _record(
        self, folder: Folder, handle: Handle, own: Stat, stats: list[Stat | None]
    ) -> Recorded:
        self._progress(self.files_read, self._bytes_read)
        prefix, shown, is_vouched = folder.prefix, folder.names.shown, folder.keeps_stamps
        entries = [Node(os.fsencode(it), "ignored") for kind in folder.names.ignored for it in kind]
        entries += (Node(os.fsencode(name), "special") for name in shown.others)
        entries += (self._link(handle, name) for name in shown.links)
        for name, stat in zip(shown.files, stats, strict=True):
            stamp, node = self._files.get(prefix + name, (None, None))
            if not (stat and node and stamp == stamp_of(stat) and self._may_keep(node)):
                node = self._file(handle, prefix, name, folder.keeps_stamps)
                is_vouched &= stat is not None and self._files.get(prefix + name) == (
                    stamp_of(stat),
                    node,
                )
            entries.append(node)
        skipped: dict[str, SkipReason] = {}
        for node in entries:
            if node.kind != "file" and node.kind != "link" and node.kind != "folder":
                skipped[prefix + os.fsdecode(node.name)] = node.kind
        is_vouched &= "changing" not in skipped.values()
        node = self._node(_name_of(prefix), "folder", "", handle, own)
        return Recorded(
            folder.names, _stamps(stats) if is_vouched else None, entries, skipped, node
        )

    def _may_keep(self, node: Node) -> bool:
        return node.size <= self._max_file_bytes and self._contents.has(node.version)

    def _close(self, prefix: str) -> None:
        found = self.folders[prefix]
        if found.names is not None:
            inner = [self.folders[f"{prefix}{name}/"].node for name in found.names.shown.folders]
            left_out = len(found.skipped) + sum([it.size + (it.kind in SKIPPED) for it in inner])
            version = self._add(encode_tree(found.entries + inner))
            node = structs.replace(found.node, version=version, size=left_out)
            self.folders[prefix] = structs.replace(found, node=node)

    def _add(self, data: bytes) -> str:
        version = version_of(data)
        if not self._contents.has(version):
            self._contents.add(version, data)
        return version

    def _node(
        self, name: bytes, kind: Literal["file", "folder"], version: str, handle: Handle, stat: Stat
    ) -> Node:
        """With its ACL, or a rewind would bring it back open to others."""
        fs, attributes = self._fs, None
        if fs.has_attributes(handle):
            with suppress(PermissionError):
                attributes = fs.read_metadata(handle).attributes or None
        size, mode = stat.st_size if kind == "file" else 0, S_IMODE(stat.st_mode)
        return Node(name, kind, version, mode, size, stat.st_uid, stat.st_gid, attributes)

    def _link(self, folder: Handle, name: str) -> Node:
        try:
            target = os.fsencode(self._fs.read_link(folder, name))
        except OSError as error:
            if error.errno not in UNREADABLE and error.errno != errno.EINVAL:
                raise
            return Node(os.fsencode(name), "changing")
        return Node(os.fsencode(name), "link", self._add(target), 0, len(target))

    def _file(self, folder: Handle, prefix: str, name: str, keeps_stamps: bool) -> Node:
        fs, began = self._fs, time.monotonic()
        self._files.pop(prefix + name, None)
        for attempt in range(_ATTEMPTS):
            if attempt:
                fs.sleep(_PAUSE_S * attempt)
            try:
                file = fs.open_file(folder, name)
            except OSError as error:
                if error.errno not in UNREADABLE and error.errno not in (errno.EAGAIN, errno.ENXIO):
                    raise
                if isinstance(error, PermissionError):
                    return Node(os.fsencode(name), "unreadable")
                continue
            with Closing(fs, file):
                node = self._read(file, prefix + name, os.fsencode(name), keeps_stamps)
            if node is not None:
                self.files_read += 1
                self._bytes_read += node.size
                self.seconds_reading += time.monotonic() - began
                self._progress(self.files_read, self._bytes_read)
                return node
        return Node(os.fsencode(name), "changing")

    def _read(self, file: Handle, path: str, name: bytes, keeps_stamps: bool) -> Node | None:
        """None if it changed meanwhile."""
        fs, now_ns = self._fs, self._fs.now_ns()
        stat = fs.fstat(file)
        if not S_ISREG(stat.st_mode):
            return None
        if stat.st_size > self._max_file_bytes:
            return Node(name, "too_large")
        # Whoever has it mapped into memory can write to it and leave its stamp as it is.
        vouches = keeps_stamps and is_settled(stat, now_ns) and not fs.has_writer(file)
        data = fs.read_whole(file, stat.st_size)
        is_steady = vouches or fs.read_whole(file, stat.st_size) == data
        if not is_steady or len(data) != stat.st_size or stamp_of(fs.fstat(file)) != stamp_of(stat):
            return None
        node = self._node(name, "file", self._add(data), file, stat)
        if vouches:
            self._files[path] = stamp_of(stat), node
        return node


def _stamps(stats: list[Stat | None]) -> list[Stamp | None]:
    return [None if stat is None else stamp_of(stat) for stat in stats]


def _name_of(prefix: str) -> bytes:
    return os.fsencode(prefix[:-1].rpartition("/")[2])
