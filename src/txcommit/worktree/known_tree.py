"""What the last snapshot found in each folder, by which the next passes over all that is unchanged.

It is only a cache. It is saved for other processes, and never synced.
"""

import os
from contextlib import suppress

from msgspec import Struct, structs

from txcommit.disk.files import Closing, read_file, remove_tree, write_parts
from txcommit.disk.stamps import Stamp, stamp_of
from txcommit.errors import RecoveryPending
from txcommit.fs import FileSystem, Handle
from txcommit.history.trees import Node
from txcommit.journal.records import seal, unseal
from txcommit.models import SkipReason


class KnownFolder(Struct, array_like=True, frozen=True, gc=False):
    node: Node
    rules: str = ""
    """The fingerprint of the ignore rules in it."""
    folders: bytes = b""
    """The names of those in it that show, with slashes between them."""
    entries: bytes = b"\x90"
    """The other nodes, encoded. The first stand for the files in `paths`."""
    skipped: list[tuple[bytes, SkipReason]] = []
    paths: list[bytes] = []
    """Its own, and those of the files whose stamps vouch for them."""
    stamps: list[Stamp] = []
    is_vouched: bool = False
    """Those stamps would show any change in it, and all that it holds is in the store."""

    def inner(self, prefix: str) -> list[str]:
        return [f"{prefix}{name}/" for name in os.fsdecode(self.folders).split("/") if name]


Folders = dict[str, KnownFolder]
"""By prefix."""


def stale(fs: FileSystem, root: Handle, folders: Folders) -> set[str]:
    """Those that may have changed. This is most of a later snapshot's time."""
    found, stat_each = set(), fs.stat_each
    for prefix, it in folders.items():
        try:
            if it.is_vouched and [*map(stamp_of, stat_each(root, it.paths))] == it.stamps:
                continue
        except OSError:
            pass
        found.add(prefix)
    return found


def unstored(folders: Folders) -> Folders:
    """For when contents may be missing. The files' stamps still save reading them."""
    return {prefix: structs.replace(it, is_vouched=False) for prefix, it in folders.items()}


class KnownTree(Struct):
    folders: Folders = {}
    packs: dict[str, int] = {}
    """The store's `census` when they were recorded."""


class _Saved(Struct, array_like=True):
    validity: str
    packs: dict[str, int]
    prefixes: bytes
    folders: list[KnownFolder]


def _name(fs: FileSystem) -> str:
    return f"stamps-{fs.user()}"


def _validity(fs: FileSystem, max_file_bytes: int) -> str:
    # A power cut can take a file's content and leave its stamp, so they hold for one boot.
    return f"{fs.boot_id()} {max_file_bytes}"


def load(fs: FileSystem, path: str, max_file_bytes: int) -> KnownTree:
    with suppress(OSError, RecoveryPending, ValueError), Closing(fs, fs.open_path(path)) as folder:
        saved = unseal(read_file(fs, folder, _name(fs)), _Saved)
        if saved.validity == _validity(fs, max_file_bytes):
            prefixes = os.fsdecode(saved.prefixes).split("\0")
            return KnownTree(dict(zip(prefixes, saved.folders, strict=True)), saved.packs)
    return KnownTree()


def save(fs: FileSystem, path: str, max_file_bytes: int, tree: KnownTree) -> None:
    prefixes = os.fsencode("\0".join(tree.folders))
    saved = _Saved(_validity(fs, max_file_bytes), tree.packs, prefixes, [*tree.folders.values()])
    with suppress(OSError, OverflowError), Closing(fs, fs.open_path(path)) as folder:
        remove_tree(fs, folder, _name(fs))
        with Closing(fs, fs.create_file(folder, _name(fs), 0o600)) as file:
            write_parts(fs, file, seal(saved))


def remove(fs: FileSystem, path: str) -> None:
    with Closing(fs, fs.open_path(path)) as folder:
        remove_tree(fs, folder, _name(fs))
