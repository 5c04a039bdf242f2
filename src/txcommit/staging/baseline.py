"""The workspace as a transaction first saw each part of it."""

import os
import unicodedata
from collections.abc import Callable
from stat import S_IMODE, S_ISDIR, S_ISLNK, S_ISREG
from typing import Literal

from msgspec import structs

from txcommit.commit.revalidate import conflict
from txcommit.disk.files import GONE, Closing, read_metadata, typed, typed_errors
from txcommit.disk.fingerprint import hash_file
from txcommit.errors import InvalidPath, LimitExceeded, OutsideAuthority
from txcommit.fs import FileSystem, Handle, Metadata, Stat
from txcommit.models import Limits
from txcommit.plan import Entry, Stamp, join, split, version_of

_NameKey = Callable[[str], str]
Detail = Literal["kind", "version", "content"]
"""How much of a file is needed."""


# Files that only move are loaded up to this much in all, outside the limits. A patch that renames
# and edits a file then reads it once, and a preview can tell whether it is binary.
_SPARE_BYTES = 16 << 20


def file_too_large(size: int, limits: Limits, path: str) -> LimitExceeded:
    return LimitExceeded(
        f"{path!r} has {size} bytes or more, and the limit is {limits.file_bytes} a file.",
        paths=[path],
    )


def transaction_too_large(limits: Limits, path: str) -> LimitExceeded:
    return LimitExceeded(
        f"With {path!r} the transaction would pass its limit of "
        f"{limits.transaction_bytes} bytes. Split it.",
        paths=[path],
    )


def _listed_as(listed: list[str], folder: str, name: str) -> str:
    """For a name that the volume finds, by rules that go beyond its `name_key`."""
    key = unicodedata.normalize("NFD", name).casefold()
    alike = [each for each in listed if unicodedata.normalize("NFD", each).casefold() == key]
    if len(alike) != 1:
        raise InvalidPath(
            f"{join(folder, name)!r} is an alias, such as a short 8.3 name. "
            "Use the name that the folder lists.",
            paths=[join(folder, name)],
        )
    return alike[0]


class Baseline:
    """Holds no handle between calls, so any number of transactions can be open."""

    def __init__(self, fs: FileSystem, root: str, limits: Limits) -> None:
        self.fs = fs
        self.root = root
        self.limits = limits
        self.entries: dict[str, Entry | None] = {}
        self.listings: dict[str, frozenset[str]] = {}
        self.stamps: dict[str, Stamp] = {}
        self.name_keys: dict[str, _NameKey | None] = {}
        """For each folder seen so far. None where names are compared exactly."""
        self._prefix = root.rstrip("/") + "/"
        self._bytes = 0
        self._spare_bytes = _SPARE_BYTES
        self._uncounted: set[str] = set()
        """The files whose content came out of the spare bytes."""
        self._metadata: dict[str, Metadata] = {}
        self._spellings: dict[str, dict[str, str]] = {}

    def _open(self, path: str) -> Handle:
        try:
            return self.fs.open_path(self._prefix + path if path else self.root)
        except OSError as error:
            if error.errno not in GONE:
                raise
            if self.fs.resolve(self.root) != self.root:
                raise OutsideAuthority(
                    f"The workspace {self.root!r}, or a folder above it, has been replaced by a "
                    "link. Nothing was read or written through it.",
                    paths=["."],
                ) from error
            raise conflict({path or ".": "moved or deleted"}) from error

    def is_folder(self, path: str) -> bool:
        return not path or ((entry := self.entry(path)) is not None and entry.kind == "folder")

    def entry(self, path: str, detail: Detail = "version") -> Entry | None:
        if path in self.entries:
            return self.entries[path]
        entry = self.entries[path] = self.read_now(path, detail)
        return entry

    def content(self, path: str) -> bytes:
        """Of a file that has been seen, loading it if it was left on disk."""
        seen = self.entries[path]
        assert seen is not None
        if seen.size < 0:
            return seen.data
        now = self.read_now(path, "content")
        if now is None or (now.kind, now.version) != (seen.kind, seen.version):
            self._bytes -= self._counted(path, now)
            raise conflict({path: "modified" if now else "deleted"})
        self.entries[path] = structs.replace(seen, data=now.data, size=-1)
        return now.data

    def remember(self, path: str, entry: Entry | None, listing: frozenset[str] | None) -> None:
        self.forget(path)
        self.entries[path] = entry
        self._bytes += self._counted(path, entry)
        if listing is not None:
            self.listings[path] = listing

    def forget(self, path: str) -> None:
        self._bytes -= self._counted(path, self.entries.pop(path, None))
        self.listings.pop(path, None)
        self._metadata.pop(path, None)

    def _counted(self, path: str, entry: Entry | None) -> int:
        if entry is None or entry.kind != "file" or path in self._uncounted:
            return 0
        return len(entry.data)

    def read_now(self, path: str, detail: Detail) -> Entry | None:
        """What is there now. It is not remembered."""
        fs = self.fs
        parent, _, name = path.rpartition("/")
        if parent:
            above = self.entries.get(parent) or self.entry(parent)
            if above is None or above.kind != "folder":
                return None
        try:
            folder = self._open(parent)
            try:
                stat = fs.stat(folder, name)
                if stat is None:
                    return None
                if not S_ISREG(stat.st_mode):
                    return self._load_other(folder, name, path, stat)
                if detail == "kind":
                    return Entry("file")
                file = fs.open_file(folder, name)
                try:
                    load = self._load_file if detail == "content" else self._identify_file
                    return load(file, path, stat)
                finally:
                    fs.close(file)
            finally:
                fs.close(folder)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise typed(error, "read", path) from error

    def _load_other(self, folder: Handle, name: str, path: str, stat: Stat) -> Entry:
        if S_ISDIR(stat.st_mode):
            if path not in self.name_keys:
                self._learn_names(folder, name, path)
            return Entry("folder", S_IMODE(stat.st_mode), origin=path)
        if S_ISLNK(stat.st_mode):
            target = os.fsencode(self.fs.read_link(folder, name))
            return Entry("link", 0, target, version_of(target), path)
        return Entry("other", origin=path)

    def _load_file(self, file: Handle, path: str, stat: Stat) -> Entry:
        limits, size = self.limits, stat.st_size
        while True:
            if size > limits.file_bytes:
                raise file_too_large(size, limits, path)
            if self._bytes + size > limits.transaction_bytes:
                raise transaction_too_large(limits, path)
            data = self.fs.read_whole(file, size)
            if (length := len(data)) <= size:
                break
            # It is growing, or does not know its size, as under /proc.
            size = max(size + 1, min(2 * size + 4096, limits.file_bytes))
        self._bytes += length
        self._uncounted.discard(path)
        version = version_of(data)
        self.stamps[path] = stat.st_ino, stat.st_ctime_ns, version
        return Entry("file", S_IMODE(stat.st_mode), data, version, path, links=stat.st_nlink)

    def _identify_file(self, file: Handle, path: str, stat: Stat) -> Entry:
        """No limit refuses this, and a large file stays on disk."""
        size = stat.st_size
        entry = Entry("file", S_IMODE(stat.st_mode), origin=path, links=stat.st_nlink)
        if size <= min(self._spare_bytes, self.limits.file_bytes):
            data = self.fs.read_whole(file, size)
            if len(data) <= size:
                self._spare_bytes -= len(data)
                self._uncounted.add(path)
                return structs.replace(entry, data=data, version=version_of(data))
        return structs.replace(entry, version=hash_file(self.fs, file, size), size=size)

    def metadata(self, path: str) -> Metadata:
        """Of a file or folder that has been seen."""
        if path not in self._metadata:
            parent, name = split(path)
            with typed_errors("read the permissions of", path):
                if self.is_folder(path):
                    found = self.folder_now(path).metadata
                    assert found is not None
                else:
                    with Closing(self.fs, self._open(parent)) as folder:
                        found = read_metadata(self.fs, folder, name)
            self._metadata[path] = found
        return self._metadata[path]

    def folder_now(self, path: str) -> Entry:
        """What it would take to make the folder again: its present mode and metadata."""
        with Closing(self.fs, self._open(path)) as folder:
            mode = S_IMODE(self.fs.fstat(folder).st_mode)
            return Entry("folder", mode, metadata=self.fs.read_metadata(folder))

    def listing(self, path: str) -> frozenset[str]:
        if path not in self.listings:
            self.listings[path] = frozenset(self.list_now(path))
        return self.listings[path]

    def list_now(self, path: str) -> list[str]:
        with typed_errors("list", path or "."), Closing(self.fs, self._open(path)) as folder:
            return self.fs.list_folder(folder)

    def _learn_names(self, parent: Handle, name: str, path: str) -> None:
        try:
            with Closing(self.fs, self.fs.open_folder(parent, name)) as folder:
                self.name_keys[path] = self.fs.name_key(folder)
        except PermissionError:
            self.name_keys[path] = None

    def _name_key(self, folder: str) -> _NameKey | None:
        if folder not in self.name_keys:
            if folder:
                # It does not exist yet, and will be like the folder that it is made in.
                self.name_keys[folder] = self._name_key(split(folder)[0])
            else:
                with Closing(self.fs, self._open("")) as root:
                    self.name_keys[""] = self.fs.name_key(root)
        return self.name_keys[folder]

    def spell(self, folder: str, name: str) -> str:
        """The one spelling under which this transaction knows the name."""
        name_key = self._name_key(folder)
        if name_key is None:
            return name
        key = name_key(name)
        known = self._spellings.setdefault(folder, {})
        if key not in known:
            if self.is_folder(folder) and self.read_now(join(folder, name), "kind"):
                listed = self.list_now(folder)
                for found in listed:
                    known.setdefault(name_key(found), found)
                if key not in known:
                    known[key] = _listed_as(listed, folder, name)
            known.setdefault(key, name)
        return known[key]
