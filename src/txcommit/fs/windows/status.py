"""What an open file is, in POSIX terms, and what its volume can do.

A file's mode is 666, or 444 with the read-only attribute. A folder's is 777, or 700 with the
access list that `security.private` gives. Symbolic links and junctions are both links.
"""

import ctypes
import stat
import struct
import sys
from typing import NamedTuple

from txcommit.fs.protocol import Feature, Handle, Volume
from txcommit.fs.windows import nt, security

assert sys.platform == "win32"

_BASIC, _STANDARD, _ATTRIBUTE_TAG, _CASE_SENSITIVE = 4, 5, 35, 71
_FS_DEVICE, _FS_ATTRIBUTE = 4, 5
# Creation, access, write and change times, and attributes. Zero leaves a field as it is.
_BASIC_LAYOUT = struct.Struct("4qI4x")
# Of BY_HANDLE_FILE_INFORMATION: the volume's serial number, and the two halves of the file's.
_NUMBERS_LAYOUT = struct.Struct("28xI12xII")
_UNIX_EPOCH_TICKS = 116_444_736_000_000_000
_NAME_SURROGATE = 0x20000000
_LINK_TAGS = (stat.IO_REPARSE_TAG_SYMLINK, stat.IO_REPARSE_TAG_MOUNT_POINT)
_REMOTE_DEVICE = 0x10
_POSIX_UNLINK = 0x400
_VOLUME_FLAGS: dict[Feature, int] = {
    "ownership": 0x8,  # FILE_PERSISTENT_ACLS
    "hard_links": 0x400000,  # FILE_SUPPORTS_HARD_LINKS
    "identity": 0x1000000,  # FILE_SUPPORTS_OPEN_BY_FILE_ID
}

REMOVED_MTIME_NS = 315_619_200_000_000_700
"""Stamped on a removed file that is still open, for systems that tell its holders nothing."""


class Status(NamedTuple):
    st_mode: int
    st_ino: int
    st_dev: int
    st_nlink: int
    st_size: int
    st_mtime_ns: int
    st_ctime_ns: int
    st_uid: int = 0
    st_gid: int = 0


class Basic(NamedTuple):
    created: int = 0
    accessed: int = 0
    written: int = 0
    changed: int = 0
    attributes: int = 0


def basic(handle: Handle) -> Basic:
    return Basic(*_BASIC_LAYOUT.unpack(nt.query(handle, _BASIC, _BASIC_LAYOUT.size)))


def birth_ns(handle: Handle) -> int:
    # Wine gives the time of the last write, which would make each change a new folder.
    return 0 if nt.WINE else max(0, basic(handle).created - _UNIX_EPOCH_TICKS) * 100


def set_basic(handle: Handle, fields: Basic) -> None:
    with nt.reopened(handle, nt.WRITE_ATTRIBUTES) as own:
        nt.change(own, _BASIC, _BASIC_LAYOUT.pack(*fields))


def set_mtime(handle: Handle, mtime_ns: int) -> None:
    # On this very handle, or closing it would stamp the file with the time of its last write.
    ticks = mtime_ns // 100 + _UNIX_EPOCH_TICKS
    nt.change(handle, _BASIC, _BASIC_LAYOUT.pack(*Basic(written=ticks)))


def is_read_only(handle: Handle) -> bool:
    return bool(basic(handle).attributes & stat.FILE_ATTRIBUTE_READONLY)


def set_read_only(handle: Handle, read_only: bool) -> None:
    if is_read_only(handle) != read_only:
        attributes = basic(handle).attributes ^ stat.FILE_ATTRIBUTE_READONLY
        set_basic(handle, Basic(attributes=attributes | stat.FILE_ATTRIBUTE_NORMAL))


def reparse_tag(handle: Handle, attributes: int) -> int:
    if not attributes & stat.FILE_ATTRIBUTE_REPARSE_POINT:
        return 0
    return int.from_bytes(nt.query(handle, _ATTRIBUTE_TAG, 8)[4:], "little")


def kind_of(attributes: int, tag: int) -> int:
    """Other reparse points, such as cloud and compressed files, are what they seem."""
    if tag in _LINK_TAGS:
        return stat.S_IFLNK
    if tag & _NAME_SURROGATE:  # It leads somewhere that we cannot read, as WSL's links do.
        return stat.S_IFCHR
    return stat.S_IFDIR if attributes & stat.FILE_ATTRIBUTE_DIRECTORY else stat.S_IFREG


def numbers(handle: Handle) -> tuple[int, int]:
    """The volume's and the file's."""
    buffer = ctypes.create_string_buffer(_NUMBERS_LAYOUT.size)
    nt.succeed(nt.kernel32.GetFileInformationByHandle(ctypes.c_void_p(handle), buffer))
    volume, high, low = _NUMBERS_LAYOUT.unpack(buffer)
    return volume, high << 32 | low


def status_of(handle: Handle) -> Status:
    found = basic(handle)
    size, links, doomed = struct.unpack_from("8xqI?", nt.query(handle, _STANDARD, 24))
    mode = kind_of(found.attributes, reparse_tag(handle, found.attributes))
    if mode == stat.S_IFREG:
        mode |= 0o444 if found.attributes & stat.FILE_ATTRIBUTE_READONLY else 0o666
    else:
        mode |= (
            0o700 if mode == stat.S_IFDIR and not doomed and security.is_private(handle) else 0o777
        )
    mtime_ns = (found.written - _UNIX_EPOCH_TICKS) * 100
    # FAT keeps no change time.
    ctime_ns = (found.changed - _UNIX_EPOCH_TICKS) * 100 if found.changed else mtime_ns
    if doomed or mtime_ns == REMOVED_MTIME_NS:
        links = 0
    volume, number = numbers(handle)
    return Status(mode, number, volume, links, size, mtime_ns, ctime_ns)


def is_case_sensitive(folder: Handle) -> bool:
    try:
        return bool(nt.query(folder, _CASE_SENSITIVE, 4)[0] & 1)
    except OSError as error:
        if error.errno not in nt.LACKING:
            raise
        return False


def _volume_attributes(handle: Handle) -> tuple[int, str]:
    data = nt.query(handle, _FS_ATTRIBUTE, 128, "NtQueryVolumeInformationFile")
    flags, length = struct.unpack_from("I4xI", data)
    return flags, nt.decode(data[12 : 12 + length]).lower()


def unlinks_at_once(handle: Handle) -> bool:
    """Whether a name can be removed or replaced while its file is open or read-only."""
    return bool(_volume_attributes(handle)[0] & _POSIX_UNLINK)


def volume_of(folder: Handle) -> Volume:
    flags, name = _volume_attributes(folder)
    lacks: set[Feature] = {feature for feature, bit in _VOLUME_FLAGS.items() if not flags & bit}
    lacks.add("exchange")
    device = nt.query(folder, _FS_DEVICE, 8, "NtQueryVolumeInformationFile")
    if device[4] & _REMOTE_DEVICE:
        # The name is the server's file system's, which says nothing of the way there.
        return Volume("smb", frozenset(lacks | {"folder_sync", "identity"}))
    return Volume(name, frozenset(lacks))
