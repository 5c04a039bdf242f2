"""A hash for each file in a step's folder, by which a half-removed folder is still known as ours.

A folder's fingerprint changes with the first file that is removed from it.
"""

import os
from stat import S_ISDIR

from xxhash import xxh3_64_digest

from txcommit.disk.files import walk
from txcommit.disk.fingerprint import Fingerprint, Kind, observe
from txcommit.fs import FileSystem, Handle

_ITEM_BYTES = 8
A_FOLDER = Fingerprint(Kind.FOLDER)


def item(path: str, fingerprint: Fingerprint | str) -> bytes:
    """`path` starts with a slash, at the step's own path."""
    is_folder = isinstance(fingerprint, Fingerprint) and fingerprint.kind is Kind.FOLDER
    return xxh3_64_digest(os.fsencode(f"{path}\0{'/' if is_folder else fingerprint}"))


def holds_only(fs: FileSystem, parent: Handle, name: str, inventory: bytes) -> bool:
    """Whether all that is in this folder is listed. A record may give a hash without the mode."""
    items = {inventory[at : at + _ITEM_BYTES] for at in range(0, len(inventory), _ITEM_BYTES)}
    for folder, child, path, stat in walk(fs, parent, name):
        found = A_FOLDER if S_ISDIR(stat.st_mode) else observe(fs, folder, child).fingerprint
        if path and item(path, found) not in items and item(path, found.version) not in items:
            return False
    return bool(items)
