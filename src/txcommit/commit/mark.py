"""The mark: a few bytes on a project's folder that say which project it is.

So a project's id follows a rename, and never passes to a later folder at the same path. A mark
names the folder that it was made for. On a copy it is void, and only tells where the copy is from.
"""

import os
from contextlib import suppress

from msgspec import Struct, structs

from txcommit.disk.files import Closing, is_there, read_path
from txcommit.disk.identity import FolderIdentity, identify, is_same
from txcommit.errors import RecoveryPending
from txcommit.fs import FileSystem, Handle
from txcommit.journal.records import Token, seal, unseal

IN_TREE = ".txcommit"
PROJECTS, MARK, STORE, HISTORY = "projects", "mark", "store", "history"
NO_ID = "0" * 16
CHECKOUTS = (".git", ".hg")
INSIDE = (IN_TREE, *(f"{each}/txcommit" for each in CHECKOUTS))
"""Where a store can lie in the project's own folder."""


class Origin(Struct, array_like=True):
    """The project that a folder is a copy of."""

    id: Token
    store: bytes
    copied_ns: int
    """No earlier than the copy was made, by the file system's clock."""


class Mark(Struct, array_like=True):
    id: Token
    folder: FolderIdentity
    checkout_ns: int
    """When the folder's `.git` or `.hg` was made, which tells a fresh clone into it."""
    store: bytes
    """Absolute, or from the folder. Empty until the first one is made."""
    is_on_folder: bool = False
    """Otherwise the volume takes none, and only the state directory holds it."""
    state_token: Token = NO_ID
    """New whenever a host with another state directory, and so another history, takes over."""
    origin: Origin | None = None
    """Until the project has taken over what it needs from there."""


def _names_a_store(named: Mark | Origin) -> bool:
    store = os.fsdecode(named.store)
    in_state = store.endswith(f"/{PROJECTS}/{named.id}/{STORE}") and "\0" not in store
    return in_state or store in ("", *INSIDE)


def decode_mark(data: bytes | None) -> Mark | None:
    with suppress(RecoveryPending):
        mark = unseal(data or b"", Mark)
        if _names_a_store(mark) and _names_a_store(mark.origin or mark):
            return mark
    return None


def write_mark(fs: FileSystem, folder: Handle, mark: Mark) -> None:
    fs.write_mark(folder, b"".join(seal(mark)))


def recorded_mark(fs: FileSystem, folder: str) -> Mark | None:
    """The copy in a project's folder in the state directory."""
    return decode_mark(read_path(fs, f"{folder}/{MARK}"))


def registered_mark(fs: FileSystem, folder: str) -> Mark | None:
    """The same, unless the project has only taken snapshots there."""
    mark = recorded_mark(fs, folder)
    return mark if mark and mark.store else None


def checkout_ns(fs: FileSystem, root: Handle) -> int:
    return fs.birth_ns(root, CHECKOUTS[0]) or fs.birth_ns(root, CHECKOUTS[1])


def is_for(fs: FileSystem, mark: Mark, root: Handle, path: str) -> bool:
    """Whether it was made for this folder, wherever that has been moved."""
    if not is_same(fs, mark.folder, root, path):
        return False
    # A snapshot of a volume has the same inodes, and leaves the original where it was.
    former = os.fsdecode(mark.folder.path)
    if former != path and "\0" not in former:
        with suppress(OSError), Closing(fs, fs.open_path(former)) as original:
            elsewhere = fs.fstat(original).st_dev != fs.fstat(root).st_dev
            return not (elsewhere and fs.identity(original) == mark.folder.inode)
    return True


def pass_mark_on(fs: FileSystem, source: Handle, path: str, target: Handle, to_path: str) -> None:
    """A project that an enclosing workspace moves is made anew, and is still that project."""
    mark = decode_mark(fs.read_mark(path))
    if mark is not None and is_same(fs, mark.folder, source, path):
        with suppress(PermissionError):
            write_mark(fs, target, structs.replace(mark, folder=identify(fs, target, to_path)))


def may_have_a_store(fs: FileSystem, path: str) -> bool:
    """Quickly: False only for a folder that was never a workspace."""
    if data := fs.read_mark(path):
        return True
    for name in INSIDE if data is None else INSIDE[:1]:
        store = f"{path.rstrip('/')}/{name}"
        if fs.exists(store) and is_there(fs, store):
            return True
    return False
