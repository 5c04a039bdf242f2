"""Renaming, linking and removing, with the seam's meaning.

NTFS on Windows 10 can remove or replace a name whose file is open or read-only. FAT, network
shares and Wine cannot, and take the longer ways here.
"""

import ctypes
import errno
import os
import stat
import struct
import sys
from contextlib import ExitStack, suppress

from txcommit.fs.protocol import Handle
from txcommit.fs.windows import names, nt, security, status

assert sys.platform == "win32"

_RENAME, _LINK, _DISPOSITION, _DISPOSITION_EX, _RENAME_EX = 10, 11, 13, 64, 65
_REPLACE_IF_EXISTS = _DELETE = 0x1
_POSIX_SEMANTICS = 0x2
_RENAME_IGNORING_READ_ONLY, _DELETE_IGNORING_READ_ONLY = 0x40, 0x10
_GET_REPARSE_POINT, _SET_REPARSE_POINT, _MAX_REPARSE_BYTES = 0x900A8, 0x900A4, 16 << 10
_UNABLE_TO_MOVE_REPLACEMENT_2 = 1177

REMOVED_PREFIX, REMOVED_SUFFIX = ".txcommit-", "-removed"


def look(folder: Handle, name: str) -> status.Status | None:
    try:
        with nt.closing(nt.open_entry(folder, name, 0)) as entry:
            found = status.status_of(entry)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.EINVAL):
            raise
        return None
    return found if found.st_nlink else None


def may_write(folder: Handle) -> bool:
    try:
        with nt.reopened(folder, nt.WRITE_DATA):
            return True
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EROFS):
            raise
        return False


def _give_name(entry: Handle, kind: int, flags: int, folder: Handle, name: str) -> None:
    text = nt.encode(nt.one_name(name))
    # The padding brings a short name up to the size of the structure.
    nt.change(entry, kind, struct.pack("IPI", flags, folder, len(text)) + text + bytes(4), name)


def is_folder(entry: Handle) -> bool:
    """True of a link to a folder too."""
    return bool(status.basic(entry).attributes & stat.FILE_ATTRIBUTE_DIRECTORY)


def move(folder: Handle, name: str, to_folder: Handle, to_name: str, *, replace: bool) -> None:
    with nt.closing(nt.open_entry(folder, name, nt.DELETE)) as entry:
        nt.patiently(lambda: _move_once(entry, to_folder, to_name, replace))


def _move_once(entry: Handle, to_folder: Handle, to_name: str, replace: bool) -> None:
    try:
        try:
            _give_name(entry, _RENAME, 0, to_folder, to_name)
        except FileExistsError:
            if not replace:
                raise
            _move_over(entry, to_folder, to_name)
    except PermissionError as error:
        # With the right to delete here and to add there, this is how Windows says that the
        # target is open, or something inside the folder.
        if error.errno == errno.EACCES and may_write(to_folder):
            raise OSError(errno.EAGAIN, "Another program has it open", to_name) from error
        raise


def _move_over(entry: Handle, to_folder: Handle, to_name: str) -> None:
    there = look(to_folder, to_name)
    if there is not None and stat.S_ISDIR(there.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), to_name)
    if status.unlinks_at_once(to_folder):
        flags = _REPLACE_IF_EXISTS | _POSIX_SEMANTICS | _RENAME_IGNORING_READ_ONLY
        _give_name(entry, _RENAME_EX, flags, to_folder, to_name)
        return
    locked = there is not None and not there.st_mode & 0o200
    if locked:
        _set_read_only(to_folder, to_name, False)
    try:
        _give_name(entry, _RENAME, _REPLACE_IF_EXISTS, to_folder, to_name)
    except OSError:
        if locked:
            _set_read_only(to_folder, to_name, True)
        raise


def _set_read_only(folder: Handle, name: str, read_only: bool) -> None:
    with nt.closing(nt.open_entry(folder, name, 0)) as file:
        status.set_read_only(file, read_only)


def hard_link(folder: Handle, name: str, to_folder: Handle, to_name: str) -> None:
    with nt.closing(nt.open_entry(folder, name, 0)) as entry:
        if is_folder(entry):
            _copy_folder_link(entry, to_folder, to_name)
            return
        # Here removing either name would mean making the file writable under both.
        if status.is_read_only(entry) and not status.unlinks_at_once(entry):
            raise OSError(errno.ENOTSUP, "A read-only file cannot be linked here", name)
        try:
            _give_name(entry, _LINK, 0, to_folder, to_name)
        except OSError as error:
            if error.errno in (errno.EINVAL, errno.EMLINK, errno.EACCES):
                raise OSError(errno.ENOTSUP, error.strerror, name) from error
            raise


def _copy_folder_link(link: Handle, to_folder: Handle, to_name: str) -> None:
    """It can have no second name, but a copy keeps a junction a junction."""
    data = nt.control(link, _GET_REPARSE_POINT, reply_bytes=_MAX_REPARSE_BYTES)
    access = nt.READ_WRITE | nt.DELETE
    made = nt.open_entry(to_folder, to_name, access, create=True, options=nt.FOLDER)
    with nt.closing(made):
        try:
            nt.control(made, _SET_REPARSE_POINT, data)
        except OSError:
            _doom(made)
            raise


def read_link(folder: Handle, name: str) -> str:
    found = look(folder, name)
    if found is None or not stat.S_ISLNK(found.st_mode):
        raise OSError(errno.EINVAL if found else errno.ENOENT, "It is not a link", name)
    with nt.pinned(folder) as path:
        return names.portable(os.readlink(path + name))


def make_link(folder: Handle, name: str, target: str) -> None:
    """Python makes it a link to a folder if the target is one now."""
    with nt.pinned(folder) as path:
        try:
            os.symlink(target.replace("/", "\\"), path + nt.one_name(name))
        except OSError as error:
            raise nt.error_for(error.winerror, name) from error
    # Wine reports success and makes nothing.
    if look(folder, name) is None:
        raise OSError(errno.ENOTSUP, "This system makes no symbolic links", name)


def remove(folder: Handle, name: str, *, as_folder: bool) -> None:
    with nt.closing(nt.open_entry(folder, name, 0)) as entry:
        found = status.status_of(entry)
    if stat.S_ISDIR(found.st_mode) != as_folder:
        code = errno.ENOTDIR if as_folder else errno.EISDIR
        raise OSError(code, os.strerror(code), name)
    if status.unlinks_at_once(folder):
        flags = _DELETE | _POSIX_SEMANTICS | _DELETE_IGNORING_READ_ONLY
        with nt.closing(nt.open_entry(folder, name, nt.DELETE)) as entry:
            nt.change(entry, _DISPOSITION_EX, struct.pack("I", flags), name)
        return
    try:
        alone = nt.open_object(folder, name, nt.DELETE, share=0)
    except BlockingIOError:
        _remove_while_open(folder, name, found)
    else:
        with nt.closing(alone):
            _doom(alone)


def _doom(entry: Handle) -> None:
    """It goes when its last handle is closed."""
    status.set_read_only(entry, False)
    nt.change(entry, _DISPOSITION, b"\1")


def _remove_while_open(folder: Handle, name: str, found: status.Status) -> None:
    """A doomed file keeps its name for as long as it is open, so it is given another first."""
    with nt.closing(nt.open_entry(folder, name, nt.DELETE)) as entry:
        if stat.S_ISDIR(found.st_mode) and nt.list_names(entry):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), name)
        _give_name(entry, _RENAME, 0, folder, REMOVED_PREFIX + os.urandom(8).hex() + REMOVED_SUFFIX)
        try:
            _doom(entry)
        except OSError:
            _give_name(entry, _RENAME, 0, folder, name)
            raise
        if found.st_nlink == 1:
            # Windows itself refuses this open, and tells the holders that the file is doomed.
            with suppress(OSError), nt.reopened(entry, nt.WRITE_ATTRIBUTES) as own:
                status.set_mtime(own, status.REMOVED_MTIME_NS)


def list_folder(folder: Handle) -> list[str]:
    listed = nt.list_names(folder)
    return [name for name in listed if not name.endswith(REMOVED_SUFFIX) or look(folder, name)]


def displace(folder: Handle, name: str, to_folder: Handle, to_name: str, backup: str) -> None:
    descriptor = _mergeable(folder, name, to_folder, to_name)
    with ExitStack() as pins:
        try:
            here, there = (pins.enter_context(nt.pinned(each)) for each in (folder, to_folder))
        except OSError:  # Not every volume can tell a handle's path.
            descriptor = None
        if descriptor is None:
            move(to_folder, to_name, folder, backup, replace=False)
            move(folder, name, to_folder, to_name, replace=False)
            return
        paths = there + to_name, here + name, here + nt.one_name(backup)
        if not nt.patiently(lambda: _replace_file(*paths)):
            move(folder, name, to_folder, to_name, replace=False)
    # The list was merged while the file lay in another folder, whose entries it must not keep.
    with nt.closing(nt.open_entry(to_folder, to_name, 0)) as file:
        security.assign(file, descriptor)


def _mergeable(folder: Handle, name: str, to_folder: Handle, to_name: str) -> bytes | None:
    """The new file's owner and access list, or None where `ReplaceFileW` must not have it.

    That call refuses a read-only file. And it gives the new file the old one's list and streams,
    which is wrong for another file that is being moved here.
    """
    with (
        nt.closing(nt.open_entry(folder, name, 0)) as new,
        nt.closing(nt.open_entry(to_folder, to_name, 0)) as old,
    ):
        ours, theirs = status.status_of(new), status.status_of(old)
        if not ours.st_mode == theirs.st_mode == stat.S_IFREG | 0o666 or ours.st_nlink > 1:
            return None
        descriptor = security.read(new)
        return descriptor if security.same_access(descriptor, security.read(old)) else None


def _replace_file(replaced: str, replacement: str, backup: str) -> bool:
    """False where only the first rename is done. After any other failure neither is."""
    if nt.kernel32.ReplaceFileW(replaced, replacement, backup, 0, None, None):
        return True
    code = ctypes.get_last_error()
    if code != _UNABLE_TO_MOVE_REPLACEMENT_2:
        raise nt.error_for(code)
    return False
