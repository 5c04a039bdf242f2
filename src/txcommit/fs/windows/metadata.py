"""Gives a new file what an old one has besides its content."""

import errno
import stat
import struct
import sys

from txcommit.fs.protocol import Handle
from txcommit.fs.windows import nt, security, status

assert sys.platform == "win32"

_STREAMS = 22
_CONTENT = "::$DATA"
_SET_COMPRESSION, _DEFAULT_FORMAT = 0x9C040, 1
_CHUNK_BYTES = 1 << 20
_KEPT_ATTRIBUTES = (
    stat.FILE_ATTRIBUTE_HIDDEN
    | stat.FILE_ATTRIBUTE_SYSTEM
    | stat.FILE_ATTRIBUTE_NOT_CONTENT_INDEXED
)


def copy(source: Handle, target: Handle) -> None:
    """All but the read-only attribute, which is the mode."""
    wanted, found = status.basic(source), status.basic(target)
    missing = wanted.attributes & ~found.attributes
    if missing & stat.FILE_ATTRIBUTE_ENCRYPTED:
        raise OSError(errno.EPERM, "A new file would not be encrypted as the old one is")
    if missing & stat.FILE_ATTRIBUTE_COMPRESSED:
        with nt.reopened(target, nt.READ_WRITE) as own:
            nt.control(own, _SET_COMPRESSION, struct.pack("H", _DEFAULT_FORMAT))
    for name in _streams(source):
        _copy_stream(source, target, name)
    attributes = found.attributes & ~_KEPT_ATTRIBUTES | wanted.attributes & _KEPT_ATTRIBUTES
    fields = status.Basic(wanted.created, attributes=attributes | stat.FILE_ATTRIBUTE_NORMAL)
    status.set_basic(target, fields)
    # Last, because the list may take away the rights that the rest needs.
    security.assign(target, security.read(source))


def _streams(file: Handle) -> list[str]:
    try:
        listing = nt.query(file, _STREAMS, 1024)
    except OSError as error:
        if error.errno not in nt.LACKING:
            raise
        return []
    return [name for name in nt.chained(listing, 4, 24) if name != _CONTENT]


def _copy_stream(source: Handle, target: Handle, name: str) -> None:
    with (
        nt.closing(nt.open_object(source, name, nt.READ_DATA)) as old,
        nt.closing(nt.open_object(target, name, nt.READ_WRITE, create=True)) as new,
    ):
        offset = 0
        while chunk := nt.read(old, _CHUNK_BYTES, offset):
            nt.write(new, chunk, offset)
            offset += len(chunk)
        # A barrier flushes only the main stream.
        nt.flush(new)
