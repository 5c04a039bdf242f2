"""The workspace as a transaction first saw each part of it."""

import os
import unicodedata
from collections.abc import Callable
from stat import S_IMODE, S_ISDIR, S_ISLNK, S_ISREG

from txcommit.commit.revalidate import conflict
from txcommit.disk.files import Closing, read_metadata, typed
from txcommit.disk.folders import GONE
from txcommit.errors import InvalidPath, LimitExceeded
from txcommit.fs import FileSystem, Handle, Metadata, Stat
from txcommit.models import Limits
from txcommit.plan import Entry, join, split, version_of

_NameKey = Callable[[str], str]


def check_size(size: int, limits: Limits, path: str) -> None:
    if size > limits.file_bytes:
        raise LimitExceeded(
            f"{path!r} has {size} bytes or more, and the limit is {limits.file_bytes} a file.",
            paths=[path],
        )


def check_total(size: int, limits: Limits, path: str) -> None:
    if size > limits.transaction_bytes:
        raise LimitExceeded(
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


class Snapshot:
    """Holds no handle between calls, so any number of transactions can be open."""

    def __init__(self, fs: FileSystem, root: str, limits: Limits) -> None:
        self.fs = fs
        self.root = root
        self.limits = limits
        self.entries: dict[str, Entry | None] = {}
        self.listings: dict[str, frozenset[str]] = {}
        self._prefix = root.rstrip("/") + "/"
        self._bytes = 0
        self._name_keys: dict[str, _NameKey | None] = {}
        self._spellings: dict[str, dict[str, str]] = {}

    def _open(self, path: str) -> Handle:
        try:
            return self.fs.open_path(self._prefix + path if path else self.root)
        except OSError as error:
            if error.errno in GONE:
                raise conflict({path or ".": "moved or deleted"}) from error
            raise

    def is_folder(self, path: str) -> bool:
        return not path or ((entry := self.entry(path)) is not None and entry.kind == "folder")

    def entry(self, path: str) -> Entry | None:
        if path in self.entries:
            return self.entries[path]
        entry = self.entries[path] = self.load(path, with_content=True)
        if entry is not None:
            self._bytes += len(entry.data)
        return entry

    def remember(self, path: str, entry: Entry | None, listing: frozenset[str] | None) -> None:
        self.forget(path)
        self.entries[path] = entry
        if entry is not None:
            self._bytes += len(entry.data)
        if listing is not None:
            self.listings[path] = listing

    def forget(self, path: str) -> None:
        entry = self.entries.pop(path, None)
        self.listings.pop(path, None)
        if entry is not None:
            self._bytes -= len(entry.data)

    def load(self, path: str, *, with_content: bool) -> Entry | None:
        """What is there now. It is not remembered."""
        fs = self.fs
        parent, name = split(path)
        if not self.is_folder(parent):
            return None
        try:
            folder = self._open(parent)
            try:
                stat = fs.stat(folder, name)
                if stat is None:
                    return None
                if not S_ISREG(stat.st_mode):
                    return self._load_other(folder, name, path, stat)
                return self._load_file(folder, name, path, stat) if with_content else Entry("file")
            finally:
                fs.close(folder)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise typed(error, "read", path) from error

    def _load_other(self, folder: Handle, name: str, path: str, stat: Stat) -> Entry:
        if S_ISDIR(stat.st_mode):
            if path not in self._name_keys:
                self._learn_names(folder, name, path)
            return Entry("folder", S_IMODE(stat.st_mode), origin=path)
        if S_ISLNK(stat.st_mode):
            target = os.fsencode(self.fs.read_link(folder, name))
            return Entry("link", 0, target, version_of(target), path)
        return Entry("other", origin=path)

    def _load_file(self, folder: Handle, name: str, path: str, stat: Stat) -> Entry:
        fs, size = self.fs, stat.st_size
        file = fs.open_file(folder, name)
        try:
            while True:
                check_size(size, self.limits, path)
                check_total(self._bytes + size, self.limits, path)
                data = fs.read_whole(file, size)
                if len(data) <= size:
                    break
                # It is growing, or does not know its size, as under /proc.
                size = max(size + 1, min(2 * size + 4096, self.limits.file_bytes))
        finally:
            fs.close(file)
        mode = S_IMODE(stat.st_mode)
        return Entry("file", mode, data, version_of(data), path, links=stat.st_nlink)

    def metadata(self, path: str) -> Metadata:
        parent, name = split(path)
        with Closing(self.fs, self._open(parent)) as folder:
            return read_metadata(self.fs, folder, name)

    def listing(self, path: str) -> frozenset[str]:
        if path not in self.listings:
            self.listings[path] = frozenset(self.list_now(path))
        return self.listings[path]

    def list_now(self, path: str) -> list[str]:
        try:
            with Closing(self.fs, self._open(path)) as folder:
                return self.fs.list_folder(folder)
        except OSError as error:
            raise typed(error, "list", path or ".") from error

    def _learn_names(self, parent: Handle, name: str, path: str) -> None:
        try:
            with Closing(self.fs, self.fs.open_folder(parent, name)) as folder:
                self._name_keys[path] = self.fs.name_key(folder)
        except PermissionError:
            self._name_keys[path] = None

    def _name_key(self, folder: str) -> _NameKey | None:
        if folder not in self._name_keys:
            if folder:
                # It does not exist yet, and will be like the folder that it is made in.
                self._name_keys[folder] = self._name_key(split(folder)[0])
            else:
                with Closing(self.fs, self._open("")) as root:
                    self._name_keys[""] = self.fs.name_key(root)
        return self._name_keys[folder]

    def spell(self, folder: str, name: str) -> str:
        """The one spelling under which this transaction knows the name."""
        name_key = self._name_key(folder)
        if name_key is None:
            return name
        key = name_key(name)
        known = self._spellings.setdefault(folder, {})
        if key not in known:
            if self.is_folder(folder) and self.load(join(folder, name), with_content=False):
                listed = self.list_now(folder)
                for found in listed:
                    known.setdefault(name_key(found), found)
                if key not in known:
                    known[key] = _listed_as(listed, folder, name)
            known.setdefault(key, name)
        return known[key]
