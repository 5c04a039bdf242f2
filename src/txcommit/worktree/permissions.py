"""Carries a file's owner, group and ACL into a copy, and those of a new file back out.

A mode's group bits mean nothing without them: what a program copies or moves would otherwise be
opened to another group.
"""

import os
import sys
from contextlib import suppress

from txcommit.disk.files import Closing, split_absolute
from txcommit.fs import FileSystem, Handle, Metadata, native

# Not a security label, which belongs to the place where a file lies.
_CARRIED = (b"system.posix_acl", b"user.")


def unusual_metadata(fs: FileSystem, handle: Handle) -> Metadata | None:
    """None if it is what any new file of this user's has."""
    if sys.platform == "win32":
        return None
    else:  # noqa: RET505 - mypy skips only such branches
        with suppress(PermissionError):
            uid, gid, attributes = fs.read_metadata(handle)
            carried = {name: it for name, it in attributes.items() if name.startswith(_CARRIED)}
            if carried or (uid, gid) != (os.geteuid(), os.getegid()):
                return Metadata(uid, gid, carried)
        return None


def _opened(path: str, *, is_folder: bool) -> Closing:
    fs, (parent, name) = native(), split_absolute(path)
    with Closing(fs, fs.open_path(parent)) as folder:
        return Closing(fs, (fs.open_folder if is_folder else fs.open_file)(folder, name))


def metadata_in_copy(path: str, *, is_folder: bool) -> Metadata | None:
    with _opened(path, is_folder=is_folder) as handle:
        return unusual_metadata(native(), handle)


def give(path: str, metadata: Metadata | None, mode: int, *, is_folder: bool) -> None:
    """As much as this user may. Without its group, that gets no more rights than everybody."""
    if metadata is not None:
        with _opened(path, is_folder=is_folder) as handle:
            for each in (metadata, metadata._replace(uid=native().user())):
                with suppress(PermissionError):
                    return native().set_metadata(handle, each, mode)
        mode &= 0o707 | (mode & 0o7) << 3
    return os.chmod(path, mode)
