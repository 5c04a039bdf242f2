"""What Linux adds to POSIX: exchange, leases, early write-back, mount ids and birth times."""

import ctypes
import errno
import fcntl
import os
import re
import signal
import stat
import struct
import sys
from collections.abc import Callable, Hashable
from contextlib import suppress
from itertools import starmap

assert sys.platform == "linux"

from txcommit.fs.descriptors import Descriptor, disown  # noqa: E402
from txcommit.fs.posix import (  # noqa: E402
    LACKING,
    MARK,
    PosixFileSystem,
    fold_name,
    unsupported,
)
from txcommit.fs.protocol import Feature, Handle, Volume  # noqa: E402

_AT_FDCWD = -100
_AT_SYMLINK_NOFOLLOW = 0x100
_AT_EACCESS = 0x200
_AT_EMPTY_PATH = 0x1000
_RENAME_NOREPLACE = 1
_RENAME_EXCHANGE = 2
_SYNC_FILE_RANGE_WRITE = 2
_SYS_OPENAT2 = 437
_RESOLVE_NO_SYMLINKS = 0x04
_OPEN_HOW = struct.pack("QQQ", os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS)
_LOOK_HOW = struct.pack("QQQ", os.O_PATH | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS)
_OPEN_HOW_SIZE = ctypes.c_size_t(len(_OPEN_HOW))
_STATX_INO = 0x100
_STATX_BTIME = 0x800
_STATX_MNT_ID = 0x1000
# Of struct statx: mask, inode, birth seconds and nanoseconds, device major and minor, mount id.
_STATX = struct.Struct("=I28xQ40xqI44xIIQ")
_FS_IOC_GETFLAGS = 0x80006601 | struct.calcsize("l") << 16
_FICLONE = 0x40049409
_FS_CASEFOLD_FL = 0x40000000
_NOT_THERE = frozenset({errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG})
_UNMARKED = _NOT_THERE | {errno.ENODATA, errno.EACCES}
_HARMLESS_SIGNAL = int(signal.SIGURG)

_OCTAL = re.compile(rb"\\([0-3][0-7]{2})")
# What os.fsencode does, at a third of its cost.
_NAMES = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()
_Buffer = ctypes.c_char * 256
_MarkBuffer = ctypes.c_char * 1024
_MARK, _MARK_SIZE = MARK.encode(), ctypes.c_size_t(ctypes.sizeof(_MarkBuffer))

_ACCESS_ACL = "system.posix_acl_access"
# These describe one inode or its content, and would be wrong on another.
_DERIVED_ATTRIBUTES = ("security.ima", "security.evm", MARK)

_ALL: frozenset[Feature] = frozenset(
    {"exchange", "hard_links", "leases", "folder_sync", "ownership", "identity"}
)
_FAT = _ALL - {"leases", "folder_sync"}
_BTRFS, _FUSE = 0x9123683E, 0x65735546
# In the kernel, and so known to refuse a flag that they do not honour.
_LOCAL = {
    0xEF53: Volume("ext4", frozenset()),
    0x58465342: Volume("xfs", frozenset()),
    _BTRFS: Volume("btrfs", frozenset()),
    0xF2F52010: Volume("f2fs", frozenset()),
    0x01021994: Volume("tmpfs", frozenset()),
    0x794C7630: Volume("overlayfs", frozenset({"folder_identity"})),
    0xCA451A4E: Volume("bcachefs", frozenset()),
    0x2FC12FC1: Volume("zfs", frozenset()),
}
_OTHERS = {
    0x6969: Volume("nfs", frozenset({"exchange", "leases", "identity"})),
    0xFF534D42: Volume("smb", _ALL),
    0xFE534D42: Volume("smb", _ALL),
    0x01021997: Volume("9p", _ALL),
    _FUSE: Volume("fuse", _ALL),
    0x4D44: Volume("fat", _FAT),
    0x2011BAB0: Volume("exfat", _FAT),
}

_libc = ctypes.CDLL(None, use_errno=True)
_libc.sync_file_range.argtypes = [ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint]
_libc.syscall.restype = ctypes.c_long
# musl has had a wrapper only since 1.2.6.
_renameat2 = getattr(_libc, "renameat2", None)


def _last_error(name: str | None = None) -> OSError:
    number = ctypes.get_errno()
    return OSError(number, os.strerror(number), name)


def _open_without_links(path: str, how: bytes) -> Handle:
    """Negative if it fails."""
    call = _SYS_OPENAT2, _AT_FDCWD, path.encode(*_NAMES), how, _OPEN_HOW_SIZE
    handle = next(map(Descriptor, starmap(_libc.syscall, (call,))))
    if handle < 0:
        disown(handle)
    return handle


def _rename_with(flag: int, folder: Handle, name: str, to_folder: Handle, to_name: str) -> bool:
    """False where the file system, or a sandbox, does not know the flag."""
    if _renameat2 is None:
        return False
    if _renameat2(folder, name.encode(*_NAMES), to_folder, to_name.encode(*_NAMES), flag) == 0:
        return True
    if ctypes.get_errno() in LACKING:
        return False
    raise _last_error(to_name)


def _statx(handle: Handle, mask: int, name: bytes = b"") -> tuple[int, ...]:
    """All zeros for a name that is missing."""
    buffer = _Buffer()
    failed = _libc.statx(handle, name, _AT_EMPTY_PATH | _AT_SYMLINK_NOFOLLOW, mask, buffer)
    if failed and not (name and ctypes.get_errno() == errno.ENOENT):
        raise _last_error()
    return _STATX.unpack_from(buffer)


def _magic(handle: Handle) -> int:
    buffer = _Buffer()
    if _libc.fstatfs(handle, buffer):
        raise _last_error()
    return ctypes.c_ulong.from_buffer(buffer).value & 0xFFFFFFFF


def _attribute_names(handle: Handle) -> list[str]:
    try:
        return os.listxattr(handle)
    except OSError as error:
        if error.errno in LACKING:
            return []
        raise


class LinuxFileSystem(PosixFileSystem):
    def exists(self, path: str) -> bool:
        # Most paths that are asked about are missing, and this way costs no exception.
        missing = _libc.faccessat(_AT_FDCWD, path.encode(*_NAMES), 0, _AT_EACCESS)
        return not missing or ctypes.get_errno() not in _NOT_THERE

    def resolve(self, path: str) -> str:
        # A path that opens with no link followed is resolved already.
        if path.startswith("/") and os.path.normpath(path) == path and path[1:2] != "/":
            handle = _open_without_links(path, _LOOK_HOW)
            if handle >= 0:
                self.close(handle)
                return path
        return super().resolve(path)

    def open_path(self, path: str) -> Handle:
        handle = _open_without_links(path, _OPEN_HOW)
        if handle >= 0:
            return handle
        # Before Linux 5.6, under an old seccomp profile, or past PATH_MAX: one name at a time.
        if ctypes.get_errno() in (errno.ENOSYS, errno.EPERM, errno.ENAMETOOLONG):
            return super().open_path(path)
        raise _last_error(path)

    def clone(self, file: Handle, descriptor: int) -> bool:
        try:
            fcntl.ioctl(descriptor, _FICLONE, file)
        except OSError:  # ioctl_ficlone(2): another volume, or one without reflinks.
            return False
        return True

    def has_writer(self, file: Handle) -> bool:
        # A broken lease signals its holder, and the default, SIGIO, would kill us.
        fcntl.fcntl(file, fcntl.F_SETSIG, _HARMLESS_SIGNAL)
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            # These two also say EAGAIN whenever the server has not delegated the file.
            return self.volume(file).name not in ("nfs", "smb")
        except OSError:  # Not the owner, or no leases here.
            return False
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        return False

    def take_lease(self, file: Handle) -> bool:
        fcntl.fcntl(file, fcntl.F_SETSIG, _HARMLESS_SIGNAL)
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError:
            return False
        return True

    def end_lease(self, file: Handle) -> bool:
        # fcntl(2): once a writer waits, this gives the state to which the lease must change.
        held = fcntl.fcntl(file, fcntl.F_GETLEASE) == fcntl.F_RDLCK
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except OSError:  # The kernel has already taken it away.
            return False
        return held

    def read_mark(self, path: str) -> bytes | None:
        # Most folders that are asked about have none, and this way costs no exception.
        buffer = _MarkBuffer()
        size = _libc.getxattr(path.encode(*_NAMES), _MARK, buffer, _MARK_SIZE)
        if size >= 0 or (number := ctypes.get_errno()) in _UNMARKED:
            return ctypes.string_at(buffer, size) if size > 0 else b""
        return None if number in LACKING else os.getxattr(path, MARK)

    def write_mark(self, folder: Handle, data: bytes) -> None:
        os.setxattr(folder, MARK, data)

    def birth_ns(self, folder: Handle, name: str) -> int:
        mask, _, seconds, nanoseconds, *_ = _statx(folder, _STATX_BTIME, name.encode(*_NAMES))
        return seconds * 1_000_000_000 + nanoseconds if mask & _STATX_BTIME else 0

    def lock_folder(self, folder: Handle, path: str) -> Handle | None:
        if _magic(folder) != _FUSE or (key := self.name_key(folder)) is None:
            return super().lock_folder(folder, path)
        # FUSE gives each spelling of a folder its own lock, so take that of the listed one.
        listed = ""
        for name in filter(None, path.split("/")):
            names = os.listdir(listed or "/") if os.access(listed or "/", os.R_OK) else []
            alike = [] if name in names else [each for each in names if key(each) == key(name)]
            listed += "/" + (alike[0] if alike else name)
        same = self.open_path(listed or "/")
        try:
            return super().lock_folder(same, listed)
        finally:
            self.close(same)

    def has_attributes(self, handle: Handle) -> bool:
        return bool(_attribute_names(handle))

    def mount(self, handle: Handle) -> Hashable:
        mask, _, _, _, major, minor, mount_id = _statx(handle, _STATX_MNT_ID)
        if not mask & _STATX_MNT_ID:
            return major, minor
        # A rename cannot leave a btrfs subvolume, which has its own device number. On overlayfs
        # a file's number may be its layer's, so only there is the mount id left to decide.
        return (mount_id, minor) if major == 0 and _magic(handle) == _BTRFS else mount_id

    def inheritance(self, folder: Handle) -> Hashable:
        status = os.fstat(folder)
        names = _attribute_names(folder)
        return (
            status.st_gid if status.st_mode & stat.S_ISGID else None,
            *(
                os.getxattr(folder, name) if name in names else None
                for name in ("system.posix_acl_default", "system.nfs4_acl", "security.selinux")
            ),
        )

    def identity(self, handle: Handle) -> str:
        mask, inode, seconds, nanoseconds, *_ = _statx(handle, _STATX_INO | _STATX_BTIME)
        return f"{inode}:{seconds}.{nanoseconds}" if mask & _STATX_BTIME else f"{inode}:"

    def volume(self, folder: Handle) -> Volume:
        magic = _magic(folder)
        return _LOCAL.get(magic) or _OTHERS.get(magic) or Volume(f"{magic:#x}", _ALL)

    def mount_points(self, path: str) -> list[str]:
        try:
            with open("/proc/self/mountinfo", "rb") as table:
                # proc(5): the fifth field, with octal escapes for white space and backslash.
                escaped = [line.split(b" ")[4] for line in table]
        except FileNotFoundError:
            return []
        points = (_OCTAL.sub(lambda code: bytes([int(code[1], 8)]), each) for each in escaped)
        below = path.rstrip("/") + "/"
        return [each for each in dict.fromkeys(map(os.fsdecode, points)) if each.startswith(below)]

    def name_key(self, folder: Handle) -> Callable[[str], str] | None:
        if _magic(folder) not in _LOCAL:
            return super().name_key(folder)
        try:
            flags = fcntl.ioctl(folder, _FS_IOC_GETFLAGS, bytes(8))
        except OSError:  # No flags here, so no case folding either.
            return None
        return fold_name if struct.unpack_from("I", flags)[0] & _FS_CASEFOLD_FL else None

    def _attributes(self, handle: Handle) -> dict[bytes, bytes]:
        found = {}
        for name in _attribute_names(handle):
            if name not in _DERIVED_ATTRIBUTES:
                found[os.fsencode(name)] = os.getxattr(handle, name)
        return found

    def _set_attributes(self, target: Handle, attributes: dict[bytes, bytes]) -> bool:
        found = _attribute_names(target)
        if not attributes and not found:
            return False
        wanted = {os.fsdecode(name): value for name, value in attributes.items()}
        for name in found:
            if name not in wanted and name.startswith("system.posix_acl"):
                os.removexattr(target, name)
        # The ACL goes last: it may take away the write permission that the others need.
        for name in sorted(wanted, key=_ACCESS_ACL.__eq__):
            if name not in found or os.getxattr(target, name) != wanted[name]:
                os.setxattr(target, name, wanted[name])
        return True

    def rename(self, folder: Handle, name: str, to_folder: Handle, to_name: str) -> None:
        honest = _magic(folder) in _LOCAL
        if not (honest and _rename_with(_RENAME_NOREPLACE, folder, name, to_folder, to_name)):
            super().rename(folder, name, to_folder, to_name)

    def _rename_if_vacant(self, folder: Handle, name: str, to_folder: Handle, to_name: str) -> None:
        # The kernel refuses a name that it can see, and the driver may honour the flag too.
        if not _rename_with(_RENAME_NOREPLACE, folder, name, to_folder, to_name):
            super()._rename_if_vacant(folder, name, to_folder, to_name)

    def exchange(self, folder: Handle, name: str, to_folder: Handle, to_name: str) -> None:
        # inotify reports two moves, in the order of the arguments. This way round, a watcher's
        # last news of `to_name` is that a file arrived there, not that one left.
        if not _rename_with(_RENAME_EXCHANGE, to_folder, to_name, folder, name):
            raise unsupported("exchange")

    def _start_writing(self, handle: Handle) -> None:
        _libc.sync_file_range(handle, 0, 0, _SYNC_FILE_RANGE_WRITE)

    def boot_id(self) -> str:
        with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
            return file.read()
        return super().boot_id()

    def sync_data(self, file: Handle) -> None:
        os.fdatasync(file)
