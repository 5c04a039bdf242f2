"""Owners and access control lists, compared in their text form, SDDL."""

import ctypes
import functools
import re
import struct
import sys
from ctypes import byref, c_int, c_uint32, c_void_p, c_wchar_p

from txcommit.fs.protocol import Handle
from txcommit.fs.windows import nt

assert sys.platform == "win32"

OWNER, DACL = 0x1, 0x4
_PROTECTED, _UNPROTECTED = 0x80000000, 0x20000000
_AUTO_INHERIT_REQUESTED, _AUTO_INHERITED = 0x100, 0x400
_BUFFER_TOO_SMALL = 0xC0000023
_TOKEN_QUERY, _TOKEN_USER = 0x8, 1
_FILE_OBJECT = 1

_advapi = ctypes.WinDLL("advapi32", use_last_error=True)


def _take_text(text: c_wchar_p) -> str:
    value = text.value or ""
    nt.kernel32.LocalFree(text)
    return value


def _as_text(descriptor: bytes, part: int) -> str:
    text = c_wchar_p()
    convert = _advapi.ConvertSecurityDescriptorToStringSecurityDescriptorW
    nt.succeed(convert(descriptor, 1, part, byref(text), None))
    # AI and AR tell how the list came about, not what it allows.
    return re.sub(r"\A(D:P?)(?:A[IR])+", lambda found: found[1], _take_text(text))


def from_text(text: str) -> bytes:
    pointer, size = c_void_p(), c_uint32()
    convert = _advapi.ConvertStringSecurityDescriptorToSecurityDescriptorW
    nt.succeed(convert(text, 1, byref(pointer), byref(size)))
    descriptor = ctypes.string_at(pointer, size.value)
    nt.kernel32.LocalFree(pointer)
    return descriptor


def _user() -> str:
    token, text = c_void_p(), c_wchar_p()
    nt.succeed(_advapi.OpenProcessToken(c_void_p(-1), _TOKEN_QUERY, byref(token)))
    with nt.closing(token.value or 0):
        user, size = ctypes.create_string_buffer(256), c_uint32()
        nt.succeed(_advapi.GetTokenInformation(token, _TOKEN_USER, user, len(user), byref(size)))
    nt.succeed(_advapi.ConvertSidToStringSidW(c_void_p.from_buffer(user), byref(text)))
    return _take_text(text)


@functools.cache
def private(*, folder: bool) -> bytes:
    """For this user, the system and administrators, and inheriting nothing.

    The user is named, because what an elevated process makes is owned by the administrators.
    """
    passed_on = "OICI" if folder else ""
    entries = (f"(A;{passed_on};FA;;;{who})" for who in ("SY", "BA", _user()))
    return from_text("D:P" + "".join(entries))


def read(handle: Handle) -> bytes:
    with nt.reopened(handle, nt.READ_CONTROL) as own:
        size = c_uint32(1024)
        while True:
            buffer = ctypes.create_string_buffer(size.value)
            arguments = c_void_p(own), OWNER | DACL, buffer, len(buffer), byref(size)
            try:
                if nt.call("NtQuerySecurityObject", *arguments, allow=_BUFFER_TOO_SMALL):
                    return buffer.raw
            except OSError as error:
                if error.errno not in nt.LACKING:
                    raise
                return from_text("")


def access_list(handle: Handle) -> str:
    return _as_text(read(handle), DACL)


def is_private(folder: Handle) -> bool:
    try:
        return access_list(folder) == _as_text(private(folder=True), DACL)
    except PermissionError:
        return False


def assign(handle: Handle, descriptor: bytes) -> None:
    """Give the file exactly this owner and list, whatever its present folder would pass on."""
    present = read(handle)
    (control,) = struct.unpack_from("H", descriptor, 2)
    if control & _AUTO_INHERITED:
        # Unasked, the kernel drops the mark that lets later changes to the folder reach the file.
        control |= _AUTO_INHERIT_REQUESTED
    marked = descriptor[:2] + struct.pack("H", control) + descriptor[4:]
    for part, access in ((OWNER, nt.WRITE_OWNER), (DACL, nt.WRITE_DAC)):
        if _as_text(descriptor, part) not in ("", _as_text(present, part)):
            with nt.reopened(handle, access) as own:
                nt.call("NtSetSecurityObject", c_void_p(own), part, marked)


def same_access(first: bytes, second: bytes) -> bool:
    return _as_text(first, DACL) == _as_text(second, DACL)


def _spread(handle: Handle, descriptor: bytes, protection: int) -> None:
    """Set a list by the rules of inheritance, here and in all that lies below."""
    present, defaulted, entries = c_int(), c_int(), c_void_p()
    buffer = ctypes.create_string_buffer(descriptor)
    find = _advapi.GetSecurityDescriptorDacl
    nt.succeed(find(buffer, byref(present), byref(entries), byref(defaulted)))
    with nt.reopened(handle, nt.READ_DATA | nt.READ_CONTROL | nt.WRITE_DAC) as own:
        parts = c_uint32(DACL | protection), None, None, entries, None
        if code := _advapi.SetSecurityInfo(c_void_p(own), _FILE_OBJECT, *parts):
            raise nt.error_for(code)


def make_private(folder: Handle) -> None:
    _spread(folder, private(folder=True), _PROTECTED)
    # Wine adds the parent's entries even to a protected list.
    assign(folder, private(folder=True))


def inherit(handle: Handle) -> None:
    """Leave it with just what its folder passes on."""
    _spread(handle, from_text("D:"), _UNPROTECTED)
