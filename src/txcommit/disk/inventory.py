"""A hash for each file in a step's folder, by which a half-removed folder is still known as ours.

A folder's fingerprint changes with the first file that is removed from it.
"""

import os
from collections.abc import Iterable, Iterator
from stat import S_ISDIR

from xxhash import xxh3_64_digest

from txcommit.disk.files import Closing
from txcommit.disk.fingerprint import observe, of_entry, version_in
from txcommit.fs import FileSystem, Handle
from txcommit.plan import Entry

_ITEM_BYTES = 8


def of_original(folder: Entry, path: str = "") -> Iterator[bytes]:
    for name, child in (folder.children or {}).items():
        yield _item(f"{path}/{name}", "/" if child.kind == "folder" else of_entry(child))
        yield from of_original(child, f"{path}/{name}")


def of_new(path: str, children: Iterable[tuple[str, str]]) -> bytes:
    return b"".join(
        _item(f"{path}/{name}", "/" if fingerprint[0] == "d" else fingerprint)
        for name, fingerprint in children
    )


def holds_only(fs: FileSystem, parent: Handle, name: str, inventory: bytes) -> bool:
    """Whether all that is in this folder is listed. A record may give a hash without the mode."""
    items = {inventory[at : at + _ITEM_BYTES] for at in range(0, len(inventory), _ITEM_BYTES)}
    return bool(items) and all(
        _item(path, fingerprint) in items or _item(path, version_in(fingerprint)) in items
        for path, fingerprint in _found(fs, parent, name, "")
    )


def _item(path: str, content: str) -> bytes:
    return xxh3_64_digest(os.fsencode(f"{path}\0{content}"))


def _found(fs: FileSystem, parent: Handle, name: str, path: str) -> Iterator[tuple[str, str]]:
    with Closing(fs, fs.open_folder(parent, name)) as folder:
        for child in fs.list_folder(folder):
            stat = fs.stat(folder, child)
            if stat is not None and S_ISDIR(stat.st_mode):
                yield f"{path}/{child}", "/"
                yield from _found(fs, folder, child, f"{path}/{child}")
            else:
                yield f"{path}/{child}", observe(fs, folder, child).fingerprint
