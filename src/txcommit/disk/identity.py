"""Tells a folder, wherever it has been moved, from a copy of it and from a later one."""

import os

from msgspec import Struct

from txcommit.fs import FileSystem, Handle


class FolderIdentity(Struct, frozen=True, array_like=True):
    inode: str
    """As the seam names it. This alone decides, on a volume that keeps it."""
    birth_ns: int = 0
    path: bytes = b""


def identify(fs: FileSystem, folder: Handle, path: str) -> FolderIdentity:
    return FolderIdentity(fs.identity(folder), fs.birth_ns(folder, "."), os.fsencode(path))


def keeps_identities(fs: FileSystem, folder: Handle) -> bool:
    return fs.volume(folder).lacks.isdisjoint(("identity", "folder_identity"))


def is_same(fs: FileSystem, recorded: FolderIdentity, folder: Handle, path: str) -> bool:
    if recorded.inode == fs.identity(folder):
        return True
    if keeps_identities(fs, folder):
        return False
    # A remount changes the number, overlayfs's first write the birth time, and a rename the path.
    now = identify(fs, folder, path)
    if recorded.inode.partition(":")[0] == now.inode.partition(":")[0]:
        return True
    if recorded.birth_ns and now.birth_ns:
        return recorded.birth_ns == now.birth_ns
    return os.fsdecode(recorded.path).casefold() == path.casefold()
