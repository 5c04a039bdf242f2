"""Reads the tree for a snapshot, entering only the folders that lead to a possible change."""

import errno
import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache
from stat import S_IMODE, S_ISREG
from typing import Literal, Protocol

from msgspec import structs

from txcommit.disk.stamps import Stamp, is_settled, stamp_of
from txcommit.fs import FileSystem, Handle, Stat
from txcommit.history.trees import SKIPPED, Node, decode_nodes, encode_tree, identity
from txcommit.journal.records import encode
from txcommit.models import SkipReason
from txcommit.plan import version_of
from txcommit.worktree.ignoring import IGNORE_FILE, Ignores
from txcommit.worktree.known_tree import Folders, KnownFolder, stale
from txcommit.worktree.layer import Layer
from txcommit.worktree.scanner import UNREADABLE, Folder, Scanner

_ATTEMPTS = 3
_PAUSE_S = 0.002

Progress = Callable[[int, int], None]
"""Is given the numbers of files and of bytes that have been read."""


class Contents(Protocol):
    def has(self, version: str) -> bool: ...
    def add(self, version: str, data: bytes) -> None: ...


class Recording:
    """One walk. It brings its own copy of `known` up to date, as `folders`."""

    def __init__(
        self,
        scanner: Scanner,
        contents: Contents,
        known: Folders,
        max_file_bytes: int,
        progress: Progress,
    ) -> None:
        self._scanner = scanner
        self._fs: FileSystem = scanner.fs
        self._contents = contents
        self._max_file_bytes = max_file_bytes
        self._progress = progress
        # A stamp vouches only if it was settled before the scanner read anything, rules included.
        self._began_ns = scanner.fs.now_ns()
        self._fingerprint = cache(Ignores.fingerprint)
        self._stale: set[str] = set()
        self._ways: set[str] = set()
        self._recorded: dict[str, list[Node]] = {}
        self._files_read = self._bytes_read = 0
        self.folders = dict(known)
        self.work = 0
        """How many folders and files were looked at more closely than `known` allowed."""
        self.seconds_reading = 0.0

    def run(self) -> Node:
        self._scanner.scan(Layer({}), self._visit)
        self._progress(self._files_read, self._bytes_read)
        # The deepest first, since a folder's version covers those of the folders in it.
        for prefix in sorted(_with_those_above(self._recorded), key=len, reverse=True):
            self._close(prefix)
        return self.folders[""].node

    def skipped(self) -> dict[str, SkipReason]:
        folders = self.folders.values()
        return {os.fsdecode(path): reason for it in folders for path, reason in it.skipped}

    def _visit(self, folder: Folder) -> list[str]:
        prefix, handle, shown = folder.prefix, folder.handle, folder.names.shown
        if handle is None or folder.stat is None:
            skipped: list[tuple[bytes, SkipReason]] = [(os.fsencode(prefix[:-1]), "unreadable")]
            self._put(
                prefix, KnownFolder(Node(_name_of(prefix), "unreadable"), skipped=skipped), []
            )
            return []
        if not prefix:
            self._stale = stale(self._fs, handle, self.folders)
            self._ways = _with_those_above(self._stale)
        known, rules = self.folders.get(prefix), self._fingerprint(folder.names.ignores)
        if (
            known is None
            or prefix in self._stale
            or known.stamps[0] != stamp_of(folder.stat)
            or known.skipped != _left_out(folder)
        ):
            self._record(folder, handle, folder.stat, rules, known)
        elif known.rules != rules:
            self.folders[prefix], self.work = structs.replace(known, rules=rules), self.work + 1
        if known is None or known.rules != rules:
            return shown.folders
        inner = ((name, f"{prefix}{name}/") for name in shown.folders)
        return [name for name, it in inner if it in self._ways or it not in self.folders]

    def _put(self, prefix: str, found: KnownFolder, entries: list[Node]) -> None:
        known = self.folders.get(prefix)
        if known is not None and known.folders != found.folders:
            gone = list(set(known.inner(prefix)) - set(found.inner(prefix)))
            for each in gone:
                if each in self.folders:
                    gone += self.folders.pop(each).inner(each)
        self.folders[prefix], self._recorded[prefix] = found, entries
        self.work += 1 + len(entries)

    def _record(
        self, folder: Folder, handle: Handle, own: Stat, rules: str, known: KnownFolder | None
    ) -> None:
        self._progress(self._files_read, self._bytes_read)
        prefix, shown, left_out = os.fsencode(folder.prefix), folder.names.shown, _left_out(folder)
        node = self._node(_name_of(folder.prefix), "folder", "", handle, own)
        earlier: dict[bytes, tuple[Stamp, Node]] = {}
        if known is not None:
            pairs = zip(known.stamps[1:], decode_nodes(known.entries), strict=False)
            earlier = {
                it.name: (stamp, it) for stamp, it in pairs if self._contents.has(it.version)
            }
        stamps, vouched, others = [stamp_of(own)], list[Node](), list[Node]()
        try:
            for name in shown.files:
                stamp, it = self._file(handle, name, earlier, folder.keeps_stamps)
                if stamp is None:
                    others.append(it)
                else:
                    stamps.append(stamp)
                    vouched.append(it)
            others += [self._link(handle, name) for name in shown.links]
        finally:  # Even part of a folder saves the next try some reading.
            is_vouched = (
                folder.keeps_stamps
                and len(vouched) == len(shown.files)
                and is_settled(own, self._began_ns)
                and all(it.kind == "link" for it in others)
                # No stamp here would show a change to these two.
                and ".git" not in folder.sealed
                and IGNORE_FILE not in folder.names.ignored.files
            )
            left_out += [(prefix + it.name, it.kind) for it in others if it.kind in SKIPPED]  # type: ignore[misc]
            others = [it for it in others if it.kind not in SKIPPED]
            entries = vouched + others
            for path, reason in left_out:
                left = path[len(prefix) :]
                entries.append(Node(left, reason, identity(self._fs, handle, os.fsdecode(left))))
            paths = [prefix[:-1] or b".", *[prefix + it.name for it in vouched]]
            inner = os.fsencode("/".join(shown.folders))
            found = KnownFolder(
                node, rules, inner, encode(entries), left_out, paths, stamps, is_vouched
            )
            self._put(folder.prefix, found, entries)

    def _close(self, prefix: str) -> None:
        found = self.folders[prefix]
        if found.node.kind == "folder":
            entries = self._recorded.get(prefix) or decode_nodes(found.entries)
            inner = [self.folders[each].node for each in found.inner(prefix)]
            left_out = len(found.skipped) + sum([it.size + (it.kind in SKIPPED) for it in inner])
            version = self._add(encode_tree(entries + inner))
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
        except PermissionError:
            return Node(os.fsencode(name), "unreadable")
        except OSError as error:
            if error.errno not in UNREADABLE and error.errno != errno.EINVAL:
                raise
            return Node(os.fsencode(name), "changing")
        return Node(os.fsencode(name), "link", self._add(target), 0, len(target))

    def _file(
        self, folder: Handle, name: str, earlier: dict[bytes, tuple[Stamp, Node]], trusted: bool
    ) -> tuple[Stamp | None, Node]:
        """With its stamp, if that vouches for it."""
        fs, encoded = self._fs, os.fsencode(name)
        if (known := earlier.get(encoded)) is not None:
            with suppress(PermissionError):
                if (stat := fs.stat(folder, name)) and stamp_of(stat) == known[0]:
                    return known
        self._progress(self._files_read, self._bytes_read)
        began = time.monotonic()
        for attempt in range(_ATTEMPTS):
            if attempt:
                fs.sleep(_PAUSE_S * attempt)
            try:
                file = fs.open_file(folder, name)
            except PermissionError:
                return None, Node(encoded, "unreadable")
            except OSError as error:
                if error.errno not in UNREADABLE and error.errno not in (errno.EAGAIN, errno.ENXIO):
                    raise
                continue
            try:
                found = self._read(file, encoded, trusted)
            finally:
                fs.close(file)
            if found is not None:
                self._files_read += 1
                self._bytes_read += found[1].size
                self.seconds_reading += time.monotonic() - began
                return found
        return None, Node(encoded, "changing")

    def _read(self, file: Handle, name: bytes, trusted: bool) -> tuple[Stamp | None, Node] | None:
        """None if it changed meanwhile."""
        fs = self._fs
        stat = fs.fstat(file)
        if not S_ISREG(stat.st_mode):
            return None
        if stat.st_size > self._max_file_bytes:
            return None, Node(name, "too_large")
        # Whoever has it mapped into memory can write to it and leave its stamp as it is.
        vouches = trusted and is_settled(stat, self._began_ns) and not fs.has_writer(file)
        data, stamp = fs.read_whole(file, stat.st_size), stamp_of(stat)
        is_steady = vouches or fs.read_whole(file, stat.st_size) == data
        if not is_steady or len(data) != stat.st_size or stamp_of(fs.fstat(file)) != stamp:
            return None
        return stamp if vouches else None, self._node(name, "file", self._add(data), file, stat)


def _left_out(folder: Folder) -> list[tuple[bytes, SkipReason]]:
    """Those that the listing alone decides."""
    prefix, names = folder.prefix, folder.names
    found: list[tuple[bytes, SkipReason]] = [
        (os.fsencode(prefix + name), "ignored") for kind in names.ignored for name in kind
    ]
    return found + [(os.fsencode(prefix + name), "special") for name in names.shown.others]


def _with_those_above(prefixes: Collection[str]) -> set[str]:
    found = set(prefixes)
    for prefix in prefixes:
        while prefix and (prefix := prefix[: prefix.rfind("/", 0, -1) + 1]) not in found:
            found.add(prefix)
    return found


def _name_of(prefix: str) -> bytes:
    return os.fsencode(prefix[:-1].rpartition("/")[2])
