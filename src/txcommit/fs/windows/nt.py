"""The kernel's file calls, with POSIX errors.

Win32 opens only by path. These open a name inside a folder handle, with no limit on the length of
the path, no device names, and no trimming of dots and spaces.
"""

import ctypes
import errno
import struct
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_int64, c_size_t, c_uint32, c_ushort, c_void_p
from typing import Any, TypeVar

from txcommit.fs.protocol import Handle
from txcommit.fs.windows.names import is_one_name

assert sys.platform == "win32"

_T = TypeVar("_T")

# Access. On a folder the first three mean listing it, adding a file and adding a folder.
READ_DATA, WRITE_DATA, APPEND_DATA = 0x1, 0x2, 0x4
TRAVERSE, READ_ATTRIBUTES, WRITE_ATTRIBUTES = 0x20, 0x80, 0x100
DELETE, READ_CONTROL, WRITE_DAC, WRITE_OWNER = 0x10000, 0x20000, 0x40000, 0x80000
_SYNCHRONIZE = 0x100000
READ_WRITE = READ_DATA | WRITE_DATA | APPEND_DATA | WRITE_ATTRIBUTES

SHARE_READ, SHARE_WRITE, SHARE_DELETE, SHARE_ALL = 1, 2, 4, 7

_OPEN, _CREATE = 1, 2
FOLDER, _SYNCHRONOUS, _BACKUP_INTENT, _OPEN_REPARSE_POINT = 0x1, 0x20, 0x4000, 0x200000
_CASE_INSENSITIVE = 0x40

_BUFFER_OVERFLOW, _NO_MORE_FILES, _END_OF_FILE = 0x80000005, 0x80000006, 0xC0000011
_CHUNK_BYTES = 16 << 20
_PAUSES_S = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.1, 0.2)

# Statuses that their Win32 error would blur.
_BY_STATUS = {
    0xC0000003: errno.ENOTSUP,  # INVALID_INFO_CLASS
    0xC0000056: errno.ENOENT,  # DELETE_PENDING
    0xC00000BA: errno.EISDIR,  # FILE_IS_A_DIRECTORY
    0xC0000123: errno.ENOENT,  # FILE_DELETED
}
# Win32 errors that Python maps otherwise, or not at all.
_BY_ERROR = {
    1: errno.ENOTSUP,  # INVALID_FUNCTION
    19: errno.EROFS,  # WRITE_PROTECT
    32: errno.EAGAIN,  # SHARING_VIOLATION
    33: errno.EAGAIN,  # LOCK_VIOLATION
    39: errno.ENOSPC,  # HANDLE_DISK_FULL
    50: errno.ENOTSUP,  # NOT_SUPPORTED
    87: errno.EINVAL,  # INVALID_PARAMETER
    123: errno.EINVAL,  # INVALID_NAME
    206: errno.ENAMETOOLONG,  # FILENAME_EXCED_RANGE
    1142: errno.EMLINK,  # TOO_MANY_LINKS
    1175: errno.EAGAIN,  # UNABLE_TO_REMOVE_REPLACED
    1176: errno.EAGAIN,  # UNABLE_TO_MOVE_REPLACEMENT
    1224: errno.EAGAIN,  # USER_MAPPED_FILE
    1307: errno.EPERM,  # INVALID_OWNER
    1314: errno.EPERM,  # PRIVILEGE_NOT_HELD
}
# How file systems say that they lack a feature.
LACKING = frozenset({errno.ENOTSUP, errno.EINVAL})

_ntdll = ctypes.WinDLL("ntdll")
WINE = hasattr(_ntdll, "wine_get_version")
kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)


class _String(ctypes.Structure):
    _fields_ = (("length", c_ushort), ("capacity", c_ushort), ("text", ctypes.c_char_p))


class _ObjectAttributes(ctypes.Structure):
    _fields_ = (
        ("length", c_uint32),
        ("root", c_void_p),
        ("name", ctypes.POINTER(_String)),
        ("flags", c_uint32),
        ("security", ctypes.c_char_p),
        ("quality_of_service", c_void_p),
    )


_IoStatus = c_size_t * 2


def encode(text: str) -> bytes:
    return text.encode("utf-16-le", "surrogatepass")


def decode(data: bytes) -> str:
    return data.decode("utf-16-le", "surrogatepass")


def _string(text: str) -> _String:
    data = encode(text)
    if len(data) > 0xFFFE:
        raise OSError(errno.ENAMETOOLONG, "The name is too long")
    return _String(len(data), len(data), data)


def error_for(code: int, name: str | None = None, number: int | None = None) -> OSError:
    """A Win32 error as the seam reports it."""
    known = ctypes.WinError(code)
    # Python calls every error that it does not know EINVAL, which here would mean "lacking".
    fallback = errno.EIO if known.errno == errno.EINVAL else known.errno
    text = f"{(known.strerror or '').rstrip('.')} (Windows error {code})"
    return OSError(number or _BY_ERROR.get(code, fallback), text, name)


def succeed(result: int) -> int:
    """For a Win32 call that returns zero when it fails."""
    if not result:
        raise error_for(ctypes.get_last_error())
    return result


def call(function: str, *arguments: Any, name: str | None = None, allow: int = 0) -> bool:
    """False for the status in `allow`."""
    status = getattr(_ntdll, function)(*arguments)
    if status >= 0:
        return True
    if status & 0xFFFFFFFF == allow:
        return False
    code = _ntdll.RtlNtStatusToDosError(status)
    raise error_for(code, name, _BY_STATUS.get(status & 0xFFFFFFFF))


def patiently(action: Callable[[], _T]) -> _T:
    """Virus scanners and indexers hold a file for a moment after each change to it."""
    for pause_s in _PAUSES_S:
        try:
            return action()
        except BlockingIOError:
            time.sleep(pause_s)
    return action()


def open_object(
    root: Handle | None,
    name: str,
    access: int,
    *,
    share: int = SHARE_ALL,
    options: int = 0,
    create: bool = False,
    follow: bool = False,
    security: bytes | None = None,
) -> Handle:
    """`name` reaches the kernel as it is. A reparse point is itself opened, unless `follow`."""
    handle, text = c_void_p(), ctypes.pointer(_string(name))
    size = ctypes.sizeof(_ObjectAttributes)
    call(
        "NtCreateFile",
        byref(handle),
        access | READ_ATTRIBUTES | _SYNCHRONIZE,
        byref(_ObjectAttributes(size, root, text, _CASE_INSENSITIVE, security, None)),
        _IoStatus(),
        None,
        0,
        share,
        _CREATE if create else _OPEN,
        options | _SYNCHRONOUS | _BACKUP_INTENT | (0 if follow else _OPEN_REPARSE_POINT),
        None,
        0,
        name=name,
    )
    return handle.value or 0


def one_name(name: str) -> str:
    if not is_one_name(name):
        raise OSError(errno.EINVAL, "Windows does not take this for one name", name)
    return name


def open_entry(folder: Handle, name: str, access: int, **options: Any) -> Handle:
    return patiently(lambda: open_object(folder, one_name(name), access, **options))


def close(handle: Handle) -> None:
    call("NtClose", c_void_p(handle))


@contextmanager
def closing(handle: Handle) -> Iterator[Handle]:
    try:
        yield handle
    finally:
        close(handle)


@contextmanager
def reopened(handle: Handle, access: int, share: int = SHARE_ALL) -> Iterator[Handle]:
    """The same file with other rights, whatever has become of its name."""
    with closing(patiently(lambda: open_object(handle, "", access, share=share))) as again:
        yield again


def query(handle: Handle, kind: int, size: int, function: str = "NtQueryInformationFile") -> bytes:
    """`size` is a first guess, for the kinds whose size varies."""
    while True:
        buffer, status = ctypes.create_string_buffer(size), _IoStatus()
        if call(function, c_void_p(handle), status, buffer, size, kind, allow=_BUFFER_OVERFLOW):
            return ctypes.string_at(buffer, status[1])
        size *= 4


def change(handle: Handle, kind: int, data: bytes, name: str | None = None) -> None:
    call("NtSetInformationFile", c_void_p(handle), _IoStatus(), data, len(data), kind, name=name)


def control(handle: Handle, code: int, data: bytes = b"", reply_bytes: int = 0) -> bytes:
    reply, status = ctypes.create_string_buffer(reply_bytes), _IoStatus()
    buffers = data or None, len(data), reply if reply_bytes else None, reply_bytes
    call("NtFsControlFile", c_void_p(handle), None, None, None, status, code, *buffers)
    return reply.raw[: status[1]]


def chained(data: bytes, length_at: int, name_at: int) -> Iterator[str]:
    """The names in a list of records, each of which starts with the distance to the next."""
    start, step = 0, len(data)
    while step:
        (step,) = struct.unpack_from("I", data, start)
        (length,) = struct.unpack_from("I", data, start + length_at)
        yield decode(data[start + name_at : start + name_at + length])
        start += step


def list_names(folder: Handle) -> list[str]:
    names: list[str] = []
    buffer, status = ctypes.create_string_buffer(1 << 16), _IoStatus()
    # A handle keeps its place in the listing, so each listing takes its own.
    with reopened(folder, READ_DATA) as own:
        # FileNamesInformation; as many as fit, with no pattern, going on from the last.
        arguments = c_void_p(own), None, None, None, status, buffer, len(buffer), 12, 0, None, 0
        try:
            while call("NtQueryDirectoryFile", *arguments, allow=_NO_MORE_FILES):
                names += chained(ctypes.string_at(buffer, status[1]), 8, 12)
        except FileNotFoundError:  # An empty drive has not even `.` and `..`.
            pass
    return [name for name in names if name not in (".", "..")]


def read(file: Handle, size: int, offset: int) -> bytes:
    parts = []
    while size:
        buffer, status = ctypes.create_string_buffer(min(size, _CHUNK_BYTES)), _IoStatus()
        where = status, buffer, len(buffer), byref(c_int64(offset)), None
        more = call("NtReadFile", c_void_p(file), None, None, None, *where, allow=_END_OF_FILE)
        if not more or not status[1]:
            break
        parts.append(ctypes.string_at(buffer, status[1]))
        size, offset = size - status[1], offset + status[1]
    return b"".join(parts)


def write(file: Handle, data: bytes, offset: int) -> None:
    done, status = 0, _IoStatus()
    while done < len(data):
        chunk = bytes(data[done : done + _CHUNK_BYTES])
        where = status, chunk, len(chunk), byref(c_int64(offset + done)), None
        call("NtWriteFile", c_void_p(file), None, None, None, *where)
        done += status[1]


def flush(handle: Handle) -> None:
    call("NtFlushBuffersFile", c_void_p(handle), _IoStatus())


def upper_case(name: str) -> str:
    """One UTF-16 unit at a time, as NTFS compares: `ß` is not `SS`, and nothing is normalised."""
    if name.isascii():
        return name.upper()
    units = memoryview(encode(name)).cast("H")
    upper = [_ntdll.RtlUpcaseUnicodeChar(unit) & 0xFFFF for unit in units]
    return decode(struct.pack(f"{len(upper)}H", *upper))


def final_path(handle: Handle) -> str:
    """Where the handle's file is now, with the `\\\\?\\` that lifts Win32's limits."""
    buffer = ctypes.create_unicode_buffer(32_768)
    succeed(kernel32.GetFinalPathNameByHandleW(c_void_p(handle), buffer, len(buffer), 0))
    return buffer.value


@contextmanager
def pinned(folder: Handle) -> Iterator[str]:
    """The folder's path and a backslash, for a call that takes nothing but a path.

    The path keeps its meaning meanwhile: this handle forbids renaming the folder, and Windows
    renames no folder that has an open one under it.
    """
    with reopened(folder, TRAVERSE, SHARE_READ | SHARE_WRITE) as pin:
        yield final_path(pin).rstrip("\\") + "\\"
