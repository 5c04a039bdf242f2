"""What macOS adds to POSIX: exchange, a flush that reaches the disk, and its own metadata."""

import ctypes
import errno
import fcntl
import os
import re
import stat
import sys
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager

assert sys.platform == "darwin"

from txcommit.fs.posix import (  # noqa: E402
    LACKING,
    MARK,
    PosixFileSystem,
    as_refusal,
    fold_name,
    unsupported,
)
from txcommit.fs.protocol import Feature, Handle, Volume  # noqa: E402

_RENAME_SWAP, _RENAME_EXCL = 0x2, 0x4
_COPYFILE_XATTR = 0x4
_ACL_TYPE_EXTENDED = 0x100
_PC_CASE_SENSITIVE = 11
_MARK_BYTES = 8192
_ENOATTR = 93
# With ERANGE the attribute is too long to be a mark.
_UNMARKED = {_ENOATTR, errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG}
_UNMARKED |= {errno.EACCES, errno.EPERM, errno.ERANGE}
_PATH_MAX_BYTES = 1024
_NAME_MAX_UNITS = 255
_STATFS_BYTES, _TYPE_NAME_AT = 2168, 72
# Not the rest: `compressed` describes the old content, and a locked file cannot be replaced.
_KEPT_FLAGS = stat.UF_NODUMP | stat.UF_HIDDEN
_DENIES_DELETION = re.compile(rb":deny[^:\n]*:[^\n]*\bdelete\b")

_ALL: frozenset[Feature] = frozenset(
    {"exchange", "hard_links", "leases", "folder_sync", "ownership", "identity"}
)
_LACKS: dict[str, frozenset[Feature]] = {
    "apfs": frozenset({"leases"}),
    "hfs": frozenset({"leases", "exchange"}),
}

_libc = ctypes.CDLL(None, use_errno=True)
_libc.acl_get_fd_np.restype = _libc.acl_init.restype = _libc.acl_to_text.restype = ctypes.c_void_p
_libc.getxattr.restype = ctypes.c_ssize_t
# On Intel the plain symbol still fills in the old structure.
_fstatfs = getattr(_libc, "fstatfs$INODE64", None) or _libc.fstatfs


def _check(result: int, name: str | None = None) -> None:
    if result:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), name)


def _type_name(handle: Handle) -> str:
    buffer = ctypes.create_string_buffer(_STATFS_BYTES)
    _check(_fstatfs(handle, buffer))
    return buffer.raw[_TYPE_NAME_AT:].partition(b"\0")[0].decode()


def _rename_with(flag: int, folder: Handle, name: str, to_folder: Handle, to_name: str) -> bool:
    """False where the volume does not know the flag."""
    result = _libc.renameatx_np(folder, os.fsencode(name), to_folder, os.fsencode(to_name), flag)
    if result and ctypes.get_errno() in LACKING:
        return False
    _check(result, to_name)
    return True


@contextmanager
def _freeing(pointer: int | None) -> Iterator[ctypes.c_void_p]:
    _check(pointer is None)
    try:
        yield ctypes.c_void_p(pointer)
    finally:
        _libc.acl_free(ctypes.c_void_p(pointer))


def _acl_of(handle: Handle) -> int | None:
    """A copy, for `_freeing`. It is empty where the file has none."""
    found: int | None = _libc.acl_get_fd_np(handle, _ACL_TYPE_EXTENDED)
    if found is None and ctypes.get_errno() in (errno.ENOENT, *LACKING):
        found = _libc.acl_init(0)
    return found


def _as_text(acl: ctypes.c_void_p) -> bytes:
    with _freeing(_libc.acl_to_text(acl, None)) as text:
        return ctypes.string_at(text)


def _acl_text(handle: Handle) -> bytes:
    with _freeing(_acl_of(handle)) as acl:
        return _as_text(acl)


def _give_acl(handle: Handle, pointer: int | None) -> None:
    with _freeing(pointer) as acl:
        if _as_text(acl) != _acl_text(handle):
            _check(_libc.acl_set_fd_np(handle, acl, _ACL_TYPE_EXTENDED))


def _decomposed(name: str) -> str:
    return unicodedata.normalize("NFD", name)


def _flush_device(handle: Handle) -> None:
    """`fsync` leaves data in the drive's cache. This empties it, for every file synced before."""
    try:
        fcntl.fcntl(handle, fcntl.F_FULLFSYNC)
    except OSError as error:
        if error.errno not in (errno.ENOTTY, *LACKING):
            raise


class MacFileSystem(PosixFileSystem):
    def resolve(self, path: str) -> str:
        """With each folder spelt as the disk has it, so that a folder has one path and one lock."""
        above, below = os.path.realpath(path), ""
        while above != "/":
            try:
                folder = os.open(above, os.O_RDONLY | os.O_DIRECTORY)
            except OSError:
                above, name = os.path.split(above)
                below = f"/{name}{below}"
                continue
            try:
                spelt = fcntl.fcntl(folder, fcntl.F_GETPATH, bytes(_PATH_MAX_BYTES))
            finally:
                os.close(folder)
            return os.fsdecode(spelt.partition(b"\0")[0]) + below
        return below or "/"

    def inheritance(self, folder: Handle) -> Hashable:
        return super().inheritance(folder), _acl_text(folder)

    def read_mark(self, path: str) -> bytes | None:
        buffer, size = ctypes.create_string_buffer(_MARK_BYTES), ctypes.c_size_t(_MARK_BYTES)
        found = _libc.getxattr(os.fsencode(path), MARK.encode(), buffer, size, 0, 0)
        if found < 0 and ctypes.get_errno() in LACKING:
            return None
        _check(found < 0 and ctypes.get_errno() not in _UNMARKED, path)
        return buffer.raw[: max(found, 0)]

    def write_mark(self, folder: Handle, data: bytes) -> None:
        _check(_libc.fsetxattr(folder, MARK.encode(), data, ctypes.c_size_t(len(data)), 0, 0))

    def volume(self, folder: Handle) -> Volume:
        name = _type_name(folder)
        return Volume(name, _LACKS.get(name, _ALL))

    def name_key(self, folder: Handle) -> Callable[[str], str] | None:
        kind = _type_name(folder)
        if kind not in _LACKS:
            return super().name_key(folder)
        # Even their case-sensitive variants take both Unicode forms of a name for one.
        if os.fpathconf(folder, _PC_CASE_SENSITIVE):
            return _decomposed
        # HFS+ folds one character to one, so it keeps `ß` and `ss` apart.
        return fold_name if kind == "apfs" else lambda name: _decomposed(name).lower()

    def check_name(self, name: str) -> str | None:
        try:
            units = len(name.encode("utf-16-le")) // 2
        except UnicodeEncodeError:
            return "macOS takes only names in UTF-8"
        return f"it has over {_NAME_MAX_UNITS} characters" if units > _NAME_MAX_UNITS else None

    def copy_metadata(self, source: Handle, target: Handle, mode: int) -> None:
        # It stays private until it has its ACL, which may deny what the mode gives.
        super().copy_metadata(source, target, mode & 0o700 | 0o600)
        try:
            self._copy_attributes(source, target)
            os.fchmod(target, mode)
        except OSError as error:
            raise as_refusal(error) from None

    def _copy_attributes(self, source: Handle, target: Handle) -> None:
        if _DENIES_DELETION.search(_acl_text(source)):
            raise OSError(errno.EPERM, "With its ACL a new file could not be renamed into place")
        _check(_libc.fcopyfile(source, target, None, _COPYFILE_XATTR))
        if flags := os.fstat(source).st_flags & _KEPT_FLAGS:
            _check(_libc.fchflags(target, os.fstat(target).st_flags | flags))
        # Not with `fcopyfile`, which leaves out the entries that the source inherited.
        _give_acl(target, _acl_of(source))

    def make_folder(self, folder: Handle, name: str, mode: int) -> None:
        super().make_folder(folder, name, mode)
        if not mode & 0o077:
            # Here an inherited ACL outranks the mode.
            made = self.open_folder(folder, name)
            try:
                _give_acl(made, _libc.acl_init(0))
            finally:
                self.close(made)

    def rename(self, folder: Handle, name: str, to_folder: Handle, to_name: str) -> None:
        known = _type_name(folder) in _LACKS
        if not (known and _rename_with(_RENAME_EXCL, folder, name, to_folder, to_name)):
            super().rename(folder, name, to_folder, to_name)

    def exchange(self, folder: Handle, name: str, to_folder: Handle, to_name: str) -> None:
        # Never merely tried: a driver that ignored the flag would destroy the original.
        known = "exchange" not in self.volume(folder).lacks
        if not (known and _rename_with(_RENAME_SWAP, folder, name, to_folder, to_name)):
            raise unsupported("exchange")

    def sync(self, handles: Iterable[Handle]) -> None:
        devices: dict[int, Handle] = {}

        def noting_devices() -> Iterator[Handle]:
            for handle in handles:
                try:
                    if (device := os.fstat(handle).st_dev) not in devices:
                        devices[device] = os.dup(handle)
                except OSError:
                    self.close(handle)
                    raise
                yield handle

        try:
            super().sync(noting_devices())
            for handle in devices.values():
                _flush_device(handle)
        finally:
            for handle in devices.values():
                os.close(handle)

    def sync_data(self, file: Handle) -> None:
        os.fsync(file)
        _flush_device(file)
