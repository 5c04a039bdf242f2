"""The only code that calls the operating system."""

import functools
import sys

from txcommit.fs.protocol import Feature, FileSystem, Handle, Listing, Metadata, Stat, Volume, Work

__all__ = [
    "Feature",
    "FileSystem",
    "Handle",
    "Listing",
    "Metadata",
    "Stat",
    "Volume",
    "Work",
    "native",
]


@functools.cache
def native() -> FileSystem:
    """This machine's file system."""
    if sys.platform == "linux":
        from txcommit.fs.linux import LinuxFileSystem

        return LinuxFileSystem()
    elif sys.platform == "darwin":  # noqa: RET505 - mypy skips only such branches
        from txcommit.fs.macos import MacFileSystem

        return MacFileSystem()
    elif sys.platform == "win32":
        from txcommit.fs.windows.system import WindowsFileSystem

        return WindowsFileSystem()
    else:
        from txcommit.fs.posix import PosixFileSystem

        return PosixFileSystem()
