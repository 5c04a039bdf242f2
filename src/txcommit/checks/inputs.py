"""All that a command sees: the workspace without what git ignores, with the staged revision."""

import hashlib
import io
import os
import posixpath
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import Literal, NamedTuple

from xxhash import xxh3_128

from txcommit.checks.configuration import matcher
from txcommit.checks.ignoring import Ignored, ask_git
from txcommit.checks.run import Checkpoint
from txcommit.disk.files import GONE, Closing, read_file, split_absolute
from txcommit.errors import Conflict
from txcommit.fs import FileSystem, Handle, Stat
from txcommit.plan import Entry, Summary, split
from txcommit.staging.paths import MAX_DEPTH, below

_CHUNK_BYTES = 1 << 20
_MAX_LINKS = 40
# The coarsest clock of any file system. A younger file can change again and keep its times.
_COARSEST_CLOCK_NS = 2_000_000_000

_Stamp = tuple[int, int, int, int]


class Item(NamedTuple):
    kind: Literal["file", "link", "folder"]
    mode: int = 0
    version: str = ""
    target: str = ""
    staged: bytes | None = None
    moved_from: str | None = None
    """Where the bytes are, for a file that the revision moves without loading it."""


FOLDER = Item("folder")


@dataclass
class Inputs:
    items: dict[str, Item] = field(default_factory=dict)
    left_out: dict[str, str | None] = field(default_factory=dict)
    """The files and folders that the copy lacks, with the reason unless they are ignored."""

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for path in sorted(self.items):
            digest.update(ascii((path, *self.items[path][:4])).encode())
        return digest.hexdigest()


@dataclass
class Source:
    """One workspace, which is only ever read, and never through a link."""

    fs: FileSystem
    root: str
    host_roots: Sequence[str]
    is_sealed: Callable[[str], bool]
    """Whether a path belongs to version control or to txcommit."""
    versions: dict[tuple[str, ...], dict[str, tuple[_Stamp, str]]] = field(default_factory=dict)
    """From the last scan for each `include_ignored`, so that the next reads only what changed."""

    def scan(
        self, summary: Summary, include_ignored: Sequence[str], checkpoint: Checkpoint
    ) -> Inputs:
        walk = _Walk(self, tuple(include_ignored), checkpoint)
        with Closing(self.fs, self.fs.open_path(self.root)) as root:
            walk.visit(root, "", Ignored())
        self.versions[tuple(include_ignored)] = walk.versions
        _stage(walk.inputs.items, summary)
        self._confine_links(walk.inputs)
        return walk.inputs

    def read(self, file: Handle, take: Callable[[bytes], object], checkpoint: Checkpoint) -> str:
        """Pass a file of any size to `take`, and return its version."""
        digest, offset = xxh3_128(), 0
        size = min(self.fs.fstat(file).st_size + 1, _CHUNK_BYTES)
        while True:
            checkpoint()
            chunk = self.fs.read(file, size, offset)
            digest.update(chunk)
            take(chunk)
            if len(chunk) < size:
                return digest.hexdigest()
            offset, size = offset + size, _CHUNK_BYTES

    def content(self, entry: Entry, checkpoint: Checkpoint) -> bytes:
        """Of a file in a revision, also one whose bytes were left on disk."""
        if entry.size < 0:
            return entry.data
        assert entry.origin is not None
        parent, name = split_absolute(posixpath.join(self.root, entry.origin))
        data = io.BytesIO()
        with (
            Closing(self.fs, self.fs.open_path(parent)) as folder,
            Closing(self.fs, self.fs.open_file(folder, name)) as file,
        ):
            if self.read(file, data.write, checkpoint) != entry.version:
                raise Conflict(f"{entry.origin!r} has changed since it was staged.")
        return data.getvalue()

    def _confine_links(self, inputs: Inputs) -> None:
        """Point every link into the copy, or at one file that is in no workspace."""
        links = {path: item.target for path, item in inputs.items.items() if item.kind == "link"}
        for path in links:
            end, stayed = self._follow(path, links)
            inside = None if end is None else below(self.root, end)
            if inside is not None:
                if not stayed:
                    ups = [".."] * path.count("/")
                    inputs.items[path] = Item("link", target="/".join([*ups, inside]) or ".")
            elif end is not None and (stat := self._outside_file(end)) is not None:
                inputs.items[path] = Item("link", version=str(_stamp(stat)), target=end)
            else:
                # A folder out there may hold the workspace, or a link back into it.
                del inputs.items[path]
                inputs.left_out[path] = "is a link that leads to no file outside"

    def _follow(self, path: str, links: dict[str, str]) -> tuple[str | None, bool]:
        """Where a link ends once the revision is applied, and whether it stayed inside."""
        here, stayed, followed = self.root, True, 0
        pending = path.split("/")[::-1]
        while pending:
            there = posixpath.normpath(posixpath.join(here, pending.pop()))
            if below(self.root, there) is None:
                there, stayed = self.fs.resolve(there), False
            target = links.get(below(self.root, there) or "")
            if target is None:
                here = there
                continue
            if (followed := followed + 1) > _MAX_LINKS:
                return None, False
            drive, target = os.path.splitdrive(target.replace(os.sep, "/"))
            here = posixpath.dirname(there)
            if target.startswith("/"):
                here, stayed = self.fs.resolve(drive + "/"), False
            pending += target.split("/")[::-1]
        return here, stayed

    def _outside_file(self, path: str) -> Stat | None:
        if all(below(root, path) is None for root in self.host_roots):
            parent, name = split_absolute(path)
            with suppress(OSError), Closing(self.fs, self.fs.open_path(parent)) as folder:
                stat = self.fs.stat(folder, name)
                return stat if stat and not S_ISDIR(stat.st_mode) else None
        return None


def _stamp(stat: Stat) -> _Stamp:
    # A device's times change whenever it is used.
    times = (stat.st_mtime_ns, stat.st_ctime_ns) if S_ISREG(stat.st_mode) else (0, 0)
    return stat.st_ino, stat.st_size, *times


@contextmanager
def unless_gone() -> Iterator[None]:
    """Other programs go on working. What they change meanwhile makes the result stale."""
    try:
        yield
    except OSError as error:
        if error.errno not in GONE:
            raise


class _Walk:
    def __init__(self, source: Source, wanted: tuple[str, ...], checkpoint: Checkpoint) -> None:
        self._source = source
        self._fs = source.fs
        self._is_wanted = matcher(wanted) if wanted else None
        self._checkpoint = checkpoint
        # On Windows ctime is when the file was made, so a change can leave no trace.
        self._known = {} if sys.platform == "win32" else source.versions.get(wanted, {})
        self._trusted_before_ns = self._fs.now_ns() - _COARSEST_CLOCK_NS
        self.versions: dict[str, tuple[_Stamp, str]] = {}
        self.inputs = Inputs()

    def visit(self, folder: Handle, prefix: str, ignored: Ignored | None) -> None:
        """`ignored` is None inside a folder that is ignored whole."""
        self._checkpoint()
        names = self._fs.list_folder(folder)
        if ignored is not None and (not prefix or ".git" in names):
            ignored = ask_git(self._source.root, prefix) or Ignored()
        if ignored is not None and ignored.listed is None and ".gitignore" in names:
            ignored = ignored.with_file(prefix, read_file(self._fs, folder, ".gitignore"))
        for name in names:
            path = prefix + name
            try:
                with unless_gone():
                    if self._source.is_sealed(path):
                        self.inputs.left_out[path] = None
                    elif stat := self._fs.stat(folder, name):
                        self._add(folder, name, path, stat, ignored)
            except PermissionError:
                self.inputs.left_out[path] = "may not be read"

    def _add(
        self, folder: Handle, name: str, path: str, stat: Stat, ignored: Ignored | None
    ) -> None:
        is_folder = S_ISDIR(stat.st_mode)
        shown = path + "/" if is_folder else path
        hidden = ignored is None or shown in ignored
        taken = not hidden or (self._is_wanted is not None and self._is_wanted(shown))
        if is_folder and (taken or self._is_wanted is not None):
            if path.count("/") >= MAX_DEPTH:
                self.inputs.left_out[path] = f"is over {MAX_DEPTH} folders deep"
                return
            with Closing(self._fs, self._fs.open_folder(folder, name)) as inner:
                self.visit(inner, shown, None if hidden else ignored)
        if not taken:
            if ignored is not None:
                self.inputs.left_out[path] = None
            return
        if is_folder:
            self.inputs.items[path] = FOLDER
        elif S_ISLNK(stat.st_mode):
            self.inputs.items[path] = Item("link", target=self._fs.read_link(folder, name))
        elif S_ISREG(stat.st_mode):
            version = self._version(folder, name, path, stat)
            self.inputs.items[path] = Item("file", stat.st_mode & 0o777, version)

    def _version(self, folder: Handle, name: str, path: str, stat: Stat) -> str:
        stamp, version = self._known.get(path, (None, ""))
        if stamp != _stamp(stat):
            with Closing(self._fs, self._fs.open_file(folder, name)) as file:
                version = self._source.read(file, len, self._checkpoint)
        if stat.st_ctime_ns < self._trusted_before_ns:
            self.versions[path] = _stamp(stat), version
        return version


def _staged(entry: Entry) -> Item:
    if entry.kind == "link":
        return Item("link", target=os.fsdecode(entry.data))
    mode = (0o755 if entry.executable else 0o644) if entry.mode is None else entry.mode & 0o777
    if entry.size >= 0:
        return Item("file", mode, entry.version, moved_from=entry.origin)
    return Item("file", mode, entry.version, staged=entry.data)


def _stage(items: dict[str, Item], summary: Summary) -> None:
    for path, _ in summary.folders_deleted:
        items.pop(path, None)
    for file in summary.files:
        items.pop(file.old_path or file.path, None)
    items.update(dict.fromkeys(summary.folders_created, FOLDER))
    items.update((file.path, _staged(file.new)) for file in summary.files if file.new)
    # What is staged or asked for may lie in a folder that is ignored. And where another program
    # has put a link in a folder's place, nothing may be written through it.
    for path in list(items):
        while (path := split(path)[0]) and items.get(path) is not FOLDER:
            items[path] = FOLDER
