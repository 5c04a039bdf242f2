"""A short string that stands for all that is at a path: `<kind><octal mode>-<hash>`.

The kind is f, l, d or x (anything else, or unreadable), and nothing at all is the empty string.
The mode is part of it because a mode-only change has the same bytes on both sides.
"""

import os
from collections.abc import Iterable
from functools import cache
from stat import S_IMODE, S_ISDIR, S_ISLNK, S_ISREG

from msgspec import Struct
from xxhash import xxh3_128

from txcommit.fs import FileSystem, Handle, Stat
from txcommit.plan import Entry, version_of

_CHUNK_BYTES = 1 << 20


class Seen(Struct, frozen=True, gc=False):
    fingerprint: str = ""
    stat: Stat | None = None
    busy: bool = False
    """Somebody has it, or a file in it, open for writing. Known only where asked for."""


NOTHING = Seen()


def same_file(one: Seen, other: Seen) -> bool:
    # The device too: a slot of a save can be on another file system.
    if one.stat is None or other.stat is None:
        return False
    return (one.stat.st_dev, one.stat.st_ino) == (other.stat.st_dev, other.stat.st_ino)


_file_prefix = cache("f{:o}-".format)


def of_file(mode: int, version: str) -> str:
    return _file_prefix(mode) + version


def of_folder(mode: int, children: Iterable[tuple[str, str]]) -> str:
    listing = "\0".join(f"{name}\0{fingerprint}" for name, fingerprint in sorted(children))
    return f"d{mode:o}-{version_of(os.fsencode(listing))}"


def of_entry(entry: Entry | None) -> str:
    """The fingerprint of something that was seen on disk."""
    if entry is None:
        return ""
    if entry.kind == "file":
        return of_file(entry.mode or 0, entry.version)
    if entry.kind == "link":
        return f"l0-{entry.version}"
    if entry.kind == "other":
        return "x0-"
    children = (entry.children or {}).items()
    return of_folder(entry.mode or 0, ((name, of_entry(child)) for name, child in children))


def mode_in(fingerprint: str) -> int:
    return int(fingerprint[1:].partition("-")[0], 8)


def version_in(fingerprint: str) -> str:
    return fingerprint.partition("-")[2]


def observe(fs: FileSystem, folder: Handle, name: str, *, writers: bool = False) -> Seen:
    stat = fs.stat(folder, name)
    if stat is None:
        return NOTHING
    try:
        if S_ISREG(stat.st_mode):
            file = fs.open_file(folder, name)
            try:
                # Writers first: one who closes after this test has then written before the read.
                busy = writers and fs.has_writer(file)
                version = hash_file(fs, file, stat.st_size)
            finally:
                fs.close(file)
            return Seen(of_file(S_IMODE(stat.st_mode), version), stat, busy)
        if S_ISLNK(stat.st_mode):
            return Seen(f"l0-{version_of(os.fsencode(fs.read_link(folder, name)))}", stat)
        if S_ISDIR(stat.st_mode):
            return _observe_folder(fs, folder, name, stat, writers)
    except FileNotFoundError:
        return NOTHING
    except PermissionError:
        pass
    return Seen("x0-", stat)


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


def _observe_folder(fs: FileSystem, parent: Handle, name: str, stat: Stat, writers: bool) -> Seen:
    folder = fs.open_folder(parent, name)
    try:
        children = {
            child: observe(fs, folder, child, writers=writers) for child in fs.list_folder(folder)
        }
    finally:
        fs.close(folder)
    listing = ((child, seen.fingerprint) for child, seen in children.items())
    busy = any(seen.busy for seen in children.values())
    return Seen(of_folder(S_IMODE(stat.st_mode), listing), stat, busy)
