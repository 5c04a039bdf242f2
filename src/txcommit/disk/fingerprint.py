"""A short value that stands for all that is at a path, and the look that takes it."""

import enum
import os
from collections.abc import Iterable, Iterator
from stat import S_IMODE, S_ISDIR, S_ISLNK, S_ISREG

from msgspec import Struct
from xxhash import xxh3_128

from txcommit.disk.files import Closing
from txcommit.fs import FileSystem, Handle, Stat
from txcommit.plan import Entry, version_of

_CHUNK_BYTES = 1 << 20


class Kind(enum.StrEnum):
    NONE = ""
    FILE = "f"
    LINK = "l"
    FOLDER = "d"
    OTHER = "x"
    """Also whatever cannot be read."""


class Fingerprint(Struct, frozen=True, gc=False):
    kind: Kind
    mode: int = 0
    """A change of mode alone has the same bytes on both sides."""
    version: str = ""

    def __bool__(self) -> bool:
        return self.kind != ""

    def __str__(self) -> str:
        """As records hold it."""
        return self.kind and f"{self.kind!s}{self.mode:o}-{self.version}"

    @classmethod
    def parse(cls, text: str) -> "Fingerprint":
        mode, _, version = text[1:].partition("-")
        return cls(Kind(text[:1]), int(mode or "0", 8), version)


NO_FINGERPRINT = Fingerprint(Kind.NONE)


class Seen(Struct, frozen=True, gc=False):
    fingerprint: Fingerprint = NO_FINGERPRINT
    stat: Stat | None = None
    busy: bool = False
    """Somebody has it, or a file in it, open for writing. Known only where asked for."""


NOTHING = Seen()


def same_inode(one: Stat | None, other: Stat | None) -> bool:
    if one is None or other is None:
        return False
    return one.st_ino == other.st_ino and one.st_dev == other.st_dev


def of_folder(mode: int, children: Iterable[tuple[str, Fingerprint]]) -> Fingerprint:
    listing = "\0".join(f"{name}\0{each}" for name, each in sorted(children))
    return Fingerprint(Kind.FOLDER, mode, version_of(os.fsencode(listing)))


def of_entry(entry: Entry | None) -> Fingerprint:
    """The fingerprint of something that was seen on disk."""
    if entry is None:
        return NO_FINGERPRINT
    if entry.kind == "file":
        return Fingerprint(Kind.FILE, entry.mode or 0, entry.version)
    if entry.kind == "link":
        return Fingerprint(Kind.LINK, 0, entry.version)
    if entry.kind == "other":
        return Fingerprint(Kind.OTHER)
    children = (entry.children or {}).items()
    return of_folder(entry.mode or 0, ((name, of_entry(child)) for name, child in children))


def observe(fs: FileSystem, folder: Handle, name: str, *, writers: bool = False) -> Seen:
    stat = fs.stat(folder, name)
    if stat is None:
        return NOTHING
    try:
        if S_ISREG(stat.st_mode):
            with Closing(fs, fs.open_file(folder, name)) as file:
                return observe_file(fs, file, stat, writers=writers)
        if S_ISLNK(stat.st_mode):
            target = os.fsencode(fs.read_link(folder, name))
            return Seen(Fingerprint(Kind.LINK, 0, version_of(target)), stat)
        if S_ISDIR(stat.st_mode):
            with Closing(fs, fs.open_folder(folder, name)) as inner:
                names = fs.list_folder(inner)
                children = [observe(fs, inner, each, writers=writers) for each in names]
            listing = zip(names, (seen.fingerprint for seen in children), strict=True)
            busy = any(seen.busy for seen in children)
            return Seen(of_folder(S_IMODE(stat.st_mode), listing), stat, busy)
    except FileNotFoundError:
        return NOTHING
    except PermissionError:
        pass
    return Seen(Fingerprint(Kind.OTHER), stat)


def observe_file(fs: FileSystem, file: Handle, stat: Stat, *, writers: bool) -> Seen:
    # Writers first: one who closes after this test has then written before the read.
    busy = writers and fs.has_writer(file)
    version = hash_file(fs, file, stat.st_size)
    return Seen(Fingerprint(Kind.FILE, S_IMODE(stat.st_mode), version), stat, busy)


def hash_file(fs: FileSystem, file: Handle, size: int) -> str:
    if size < _CHUNK_BYTES:
        data = fs.read_whole(file, size)
        if len(data) <= size:
            return version_of(data)
    # It is large, or has grown since it was measured.
    digest, offset = xxh3_128(), 0
    while offset <= size + _CHUNK_BYTES and (chunk := fs.read(file, _CHUNK_BYTES, offset)):
        digest.update(chunk)
        offset += len(chunk)
    return digest.hexdigest()


def walk_entry(path: str, entry: Entry | None) -> Iterator[tuple[str, Entry]]:
    """The entry and all under it, folders before what they hold."""
    if entry is not None:
        yield path, entry
        for name, child in (entry.children or {}).items():
            yield from walk_entry(f"{path}/{name}", child)
