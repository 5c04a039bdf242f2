"""The seam's calls on Windows. A handle is the kernel's own, and shares everything."""

import ctypes
import errno
import os
import stat
import struct
import sys
import time
from collections.abc import Callable, Hashable, Iterable
from functools import partial

from txcommit.fs.bulk import OneByOne
from txcommit.fs.parallel import flush_all, side_by_side
from txcommit.fs.protocol import Handle, Metadata, Stat, Volume, Work
from txcommit.fs.windows import entries, metadata, names, nt, security, status

assert sys.platform == "win32"

_END_OF_FILE = 20
_SPARE_HANDLES = 1024
_DESCRIPTOR = b"security descriptor"
_EXCLUSIVE_AT_ONCE = 0x3
# A lock forbids others to read the bytes under it, so it lies far past the end of any file. That
# rules out `filelock.lock_descriptor`, which locks the first byte.
_LOCKED_BYTE = 1 << 62
_PASSED_ON = (
    stat.FILE_ATTRIBUTE_COMPRESSED
    | stat.FILE_ATTRIBUTE_ENCRYPTED
    | stat.FILE_ATTRIBUTE_NOT_CONTENT_INDEXED
)

_ACCESS_DENIED, _ALREADY_EXISTS = 5, 183


def _open(folder: Handle, name: str, access: int, *, is_folder: bool) -> Handle:
    with_tag = nt.open_entry(folder, name, access)
    try:
        attributes = status.basic(with_tag).attributes
        tag = status.reparse_tag(with_tag, attributes)
        kind = status.kind_of(attributes, tag)
        if kind not in (stat.S_IFDIR, stat.S_IFREG):
            raise OSError(errno.ELOOP, "It is a link or a junction", name)
        if is_folder and kind != stat.S_IFDIR:
            raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), name)
    except BaseException:
        nt.close(with_tag)
        raise
    if not tag:
        return with_tag
    # A cloud or deduplicated file has its content only by way of its driver.
    with nt.closing(with_tag):
        handle = nt.open_object(with_tag, "", access, follow=True)
        if status.numbers(handle) == status.numbers(with_tag):
            return handle
    nt.close(handle)
    raise OSError(errno.ELOOP, "It has become a link", name)


def _pass_into(folder: Handle, name: str, access: int) -> Handle:
    """As `_open`, but a volume whose only path is this folder is entered, as on POSIX."""
    try:
        return _open(folder, name, access, is_folder=True)
    except OSError as error:
        if error.errno != errno.ELOOP:
            raise
        with nt.pinned(folder) as above:
            is_volume = entries.read_link(folder, name).startswith("//?/Volume{")
            if not is_volume or os.path.realpath(above + name) != above + name:
                raise
            return nt.open_entry(folder, name, access, follow=True)


def _open_to_flush(handle: Handle) -> Handle | None:
    """Flushing takes the right to write. None where this user cannot have it."""
    for access in (nt.WRITE_DATA, nt.APPEND_DATA):
        try:
            return nt.patiently(partial(nt.open_object, handle, "", access))
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EROFS):
                raise
    return None


def _lock_range() -> ctypes.Array[ctypes.c_char]:
    """An OVERLAPPED that holds the locked byte's offset."""
    return ctypes.create_string_buffer(struct.pack("PPQP", 0, 0, _LOCKED_BYTE, 0))


class WindowsFileSystem(OneByOne):
    def __init__(self) -> None:
        self._writable: set[Handle] = set()
        self._made_private: set[Handle] = set()
        self._restricted: set[Handle] = set()
        """Writable handles whose file may have become one that no barrier can open to flush."""

    def resolve(self, path: str) -> str:
        full = names.portable(os.path.normpath(path))
        if names.split_top(full) is None:
            full = names.portable(os.path.abspath(full))
        if parts := names.split_top(full):
            # With this prefix a path may be long, and a name such as `nul` stays a name.
            top, below = parts
            full = names.portable(os.path.realpath("\\\\?" + top[3:] + "\\".join(below)))
        return full if full.endswith(":/") else full.rstrip("/")

    def exists(self, path: str) -> bool:
        return True  # Asking costs as much as opening.

    def open_path(self, path: str) -> Handle:
        parts = names.split_top(path)
        if parts is None:
            raise OSError(errno.EINVAL, "It is not on a drive or a share", path)
        top, below = parts
        # Passing through a folder should need no right to list it.
        folder = nt.open_object(None, top, 0, options=nt.FOLDER, follow=True)
        try:
            for name in below:
                parent, folder = folder, _pass_into(folder, name, 0)
                nt.close(parent)
            return self.open_folder(folder, ".")
        finally:
            nt.close(folder)

    def open_folder(self, folder: Handle, name: str) -> Handle:
        if name == ".":
            return nt.open_object(folder, "", nt.READ_DATA, options=nt.FOLDER)
        return _open(folder, name, nt.READ_DATA, is_folder=True)

    def open_file(self, folder: Handle, name: str, write: bool = False) -> Handle:
        file = _open(folder, name, nt.READ_WRITE if write else nt.READ_DATA, is_folder=False)
        if write:
            self._writable.add(file)
        return file

    def create_file(self, folder: Handle, name: str, mode: int) -> Handle:
        private = None if mode & 0o077 else security.private(folder=False)
        file = nt.open_entry(folder, name, nt.READ_WRITE, create=True, security=private)
        self._writable.add(file)
        if private:
            self._made_private.add(file)
        if not mode & 0o200:
            self.set_mode(file, mode)
        return file

    def close(self, handle: Handle) -> None:
        restricted = handle in self._restricted
        for handles in (self._writable, self._made_private, self._restricted):
            handles.discard(handle)
        with nt.closing(handle):
            if restricted:
                if (again := _open_to_flush(handle)) is None:
                    nt.flush(handle)
                else:
                    nt.close(again)

    def stat(self, folder: Handle, name: str) -> Stat | None:
        return status.status_of(folder) if name == "." else entries.look(folder, name)

    def stat_each(self, folder: Handle, paths: list[bytes]) -> list[Stat]:
        raise OSError(errno.ENOTSUP, "No stamp shows every change here")

    def fstat(self, handle: Handle) -> Stat:
        return status.status_of(handle)

    def list_folder(self, folder: Handle) -> list[str]:
        return entries.list_folder(folder)

    def read(self, file: Handle, size: int, offset: int = 0) -> bytes:
        return nt.patiently(lambda: nt.read(file, size, offset))

    def read_whole(self, file: Handle, size: int) -> bytes:
        return self.read(file, size + 1)

    def has_attributes(self, handle: Handle) -> bool:
        return True

    def read_metadata(self, handle: Handle) -> Metadata:
        return Metadata(0, 0, {_DESCRIPTOR: security.read(handle)})

    def read_link(self, folder: Handle, name: str) -> str:
        return entries.read_link(folder, name)

    def has_writer(self, file: Handle) -> bool:
        try:
            nt.close(nt.open_object(file, "", nt.READ_DATA, share=nt.SHARE_READ | nt.SHARE_DELETE))
        except BlockingIOError:
            return True
        return False

    def take_lease(self, file: Handle) -> bool:
        return False

    def end_lease(self, file: Handle) -> bool:
        return False

    def read_mark(self, path: str) -> bytes | None:
        return None

    def write_mark(self, folder: Handle, data: bytes) -> None:
        raise OSError(errno.ENOTSUP, "Folders take no marks here")

    def birth_ns(self, folder: Handle, name: str) -> int:
        if name == ".":
            return status.birth_ns(folder)
        try:
            with nt.closing(nt.open_entry(folder, name, 0)) as entry:
                return status.birth_ns(entry)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.EINVAL):
                raise
            return 0

    def may_write(self, folder: Handle) -> bool:
        return entries.may_write(folder)

    def mount(self, handle: Handle) -> Hashable:
        return status.numbers(handle)[0]

    def inheritance(self, folder: Handle) -> Hashable:
        attributes = status.basic(folder).attributes & _PASSED_ON
        return security.access_list(folder), attributes, status.is_case_sensitive(folder)

    def identity(self, handle: Handle) -> str:
        # NTFS counts the reuses of a file record in the number's upper bits.
        volume, number = status.numbers(handle)
        return f"{number}:{volume:x}"

    def volume(self, folder: Handle) -> Volume:
        return status.volume_of(folder)

    def mount_points(self, path: str) -> list[str]:
        return []  # Here a mount point is a junction, which is a link.

    def name_key(self, folder: Handle) -> Callable[[str], str] | None:
        return None if status.is_case_sensitive(folder) else nt.upper_case

    def check_name(self, name: str) -> str | None:
        return names.check_name(name)

    def kept_mode(self, mode: int) -> int:
        return 0o666 if mode & 0o200 else 0o444

    def write(self, file: Handle, data: bytes, offset: int = 0) -> None:
        nt.write(file, data, offset)

    def truncate(self, file: Handle, size: int) -> None:
        nt.change(file, _END_OF_FILE, struct.pack("q", size))

    def set_mode(self, handle: Handle, mode: int) -> None:
        present = status.status_of(handle).st_mode
        if stat.S_ISDIR(present):
            if bool(present & 0o077) != bool(mode & 0o077):
                (security.inherit if mode & 0o077 else security.make_private)(handle)
            return
        if handle in self._writable:
            self._restricted.add(handle)
        # Only a list that we put there is ours to take away.
        if mode & 0o077 and handle in self._made_private:
            security.inherit(handle)
            self._made_private.discard(handle)
        status.set_read_only(handle, not mode & 0o200)

    def set_owner(self, handle: Handle, uid: int, gid: int) -> None:
        raise OSError(errno.ENOTSUP, "Windows has no numeric owners")

    def set_mtime(self, handle: Handle, mtime_ns: int) -> None:
        status.set_mtime(handle, mtime_ns)

    def copy_metadata(self, source: Handle, target: Handle, mode: int) -> None:
        self._give(target, partial(metadata.copy, source, target), mode)

    def set_metadata(self, target: Handle, metadata: Metadata, mode: int) -> None:
        if _DESCRIPTOR not in metadata.attributes:
            raise OSError(errno.EPERM, "It was stored on another system")
        self._give(target, partial(security.assign, target, metadata.attributes[_DESCRIPTOR]), mode)

    def _give(self, target: Handle, give: Callable[[], None], mode: int) -> None:
        self._made_private.discard(target)
        try:
            give()
            if target in self._writable:
                self.set_mode(target, mode)
        except OSError as error:
            if error.errno in nt.LACKING or error.errno == errno.EACCES:
                raise OSError(errno.EPERM, error.strerror) from error
            raise

    def make_folder(self, folder: Handle, name: str, mode: int) -> None:
        private = None if mode & 0o077 else security.private(folder=True)
        nt.close(nt.open_entry(folder, name, 0, create=True, options=nt.FOLDER, security=private))

    def make_link(self, folder: Handle, name: str, target: str) -> None:
        entries.make_link(folder, name, target)

    def hard_link(self, folder: Handle, name: str, to_folder: Handle, to_name: str) -> None:
        entries.hard_link(folder, name, to_folder, to_name)

    def rename(self, folder: Handle, name: str, to_folder: Handle, to_name: str) -> None:
        entries.move(folder, name, to_folder, to_name, replace=False)

    def replace(self, folder: Handle, name: str, to_folder: Handle, to_name: str) -> None:
        entries.move(folder, name, to_folder, to_name, replace=True)

    def exchange(self, folder: Handle, name: str, to_folder: Handle, to_name: str) -> None:
        raise OSError(errno.ENOTSUP, "Windows cannot exchange two names")

    def displace(
        self, folder: Handle, name: str, to_folder: Handle, to_name: str, backup: str
    ) -> None:
        entries.displace(folder, name, to_folder, to_name, backup)

    def remove(self, folder: Handle, name: str) -> None:
        entries.remove(folder, name, as_folder=False)

    def remove_folder(self, folder: Handle, name: str) -> None:
        entries.remove(folder, name, as_folder=True)

    def sync(self, handles: Iterable[Handle]) -> None:
        flush_all(handles, self._flush, self.close, _SPARE_HANDLES)

    def _flush(self, handle: Handle) -> None:
        try:
            self.sync_data(handle)
        except OSError as error:
            # A share cannot flush a folder; `volume` says so.
            if error.errno not in nt.LACKING or not entries.is_folder(handle):
                raise

    def sync_data(self, file: Handle) -> None:
        if file in self._writable:
            nt.flush(file)
        # What we wrote to a file that we can no longer open to write was flushed by `close`.
        elif (writable := _open_to_flush(file)) is not None:
            with nt.closing(writable):
                nt.flush(writable)

    def side_by_side(self, ours: Work, theirs: Work) -> None:
        side_by_side(ours, theirs)

    def try_lock(self, file: Handle) -> bool:
        handle = ctypes.c_void_p(file)
        try:
            nt.succeed(nt.kernel32.LockFileEx(handle, _EXCLUSIVE_AT_ONCE, 0, 1, 0, _lock_range()))
        except BlockingIOError:
            return False
        return True

    def lock_folder(self, folder: Handle, path: str) -> Handle | None:
        # LockFileEx takes no folder. A named object lasts just as long as a handle to it does.
        volume, number = status.numbers(folder)
        create = nt.kernel32.CreateMutexW
        create.restype = ctypes.c_void_p
        lock: int | None = create(None, False, f"Global\\txcommit-{volume:x}-{number:x}")
        error = ctypes.get_last_error()
        if lock and error == _ALREADY_EXISTS:
            nt.close(lock)
            return None
        if not lock and error != _ACCESS_DENIED:  # Then it is another user's.
            raise nt.error_for(error, path)
        return lock

    def unlock(self, file: Handle) -> None:
        # It fails, harmlessly, where the handle holds no lock.
        nt.kernel32.UnlockFileEx(ctypes.c_void_p(file), 0, 1, 0, _lock_range())

    def handle_limit(self) -> int:
        return 1 << 24

    def user(self) -> int:
        return 0  # As in every `Stat` here.

    def boot_id(self) -> str:
        return str((time.time() - time.monotonic()) // 10)

    def now_ns(self) -> int:
        return time.time_ns()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def token(self) -> str:
        return os.urandom(8).hex()
