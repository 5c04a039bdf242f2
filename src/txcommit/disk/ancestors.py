"""The folders above something durable, which whoever made them may never have synced."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from txcommit.disk.files import Closing, folders_above
from txcommit.disk.folders import Folders
from txcommit.disk.stamps import is_settled
from txcommit.fs import FileSystem, Handle
from txcommit.plan import split

_MAX_REMEMBERED = 100_000

Synced = dict[tuple[int, int], int]
"""For a device and an inode, the folder's change time when it was last synced."""


def ancestors_of(paths: Iterable[str]) -> dict[str, None]:
    """Up to the root, which is the empty path."""
    found: dict[str, None] = {}
    for path in paths:
        while path and (path := split(path)[0]) not in found:
            found[path] = None
    return found


def unsynced_ancestors(
    folders: Folders, below: Iterable[str], synced: Synced, noted: Synced
) -> Iterator[Handle]:
    """Once the barrier has passed, the caller adds `noted` to `synced`."""
    fs = folders.fs
    if len(synced) > _MAX_REMEMBERED:
        synced.clear()
    for path in ancestors_of(below):
        stat = fs.fstat(folder := folders.get(path))
        if synced.get((stat.st_dev, stat.st_ino)) != stat.st_ctime_ns:
            if is_settled(stat, fs.now_ns()):
                noted[stat.st_dev, stat.st_ino] = stat.st_ctime_ns
            yield fs.open_folder(folder, ".")


def private_ancestors(fs: FileSystem, path: str) -> Iterator[Handle]:
    """Above one of txcommit's own folders, as far up as txcommit may have made them."""
    for above in folders_above(path):
        with suppress(PermissionError), Closing(fs, fs.open_path(above)) as folder:
            yield fs.open_folder(folder, ".")
            # txcommit's folders are private, so this one was there before.
            if fs.fstat(folder).st_mode & 0o077:
                return
