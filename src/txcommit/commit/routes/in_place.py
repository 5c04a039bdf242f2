"""Overwrites a file that cannot be replaced. The one place where a path is ever half written."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from stat import S_IMODE, S_ISGID, S_ISREG, S_ISUID, S_IXGRP

from txcommit.commit.revalidate import conflict
from txcommit.commit.step import BACKUP, Site, Step
from txcommit.disk.files import Closing, read_file
from txcommit.disk.fingerprint import hash_file, mode_in, version_in
from txcommit.errors import ReadOnlyFile
from txcommit.fs import FileSystem, Handle

_RUNS_AS_GROUP = S_ISGID | S_IXGRP


def identify(site: Site, step: Step) -> str:
    """The file at the path. Empty if there is none that can be opened."""
    fs, folder = site.fs, site.folders.find(step.parent)
    stat = None if folder is None else fs.stat(folder, step.name)
    if folder is not None and stat is not None and S_ISREG(stat.st_mode):
        with (
            suppress(PermissionError, FileNotFoundError),
            Closing(fs, fs.open_file(folder, step.name)) as file,
        ):
            return fs.identity(file)
    return ""


def lasting_identity(site: Site, step: Step) -> str:
    """Empty for a read-only file, and on a volume that may renumber its files."""
    fs = site.fs
    # To write, because overlayfs then copies the file up, which makes it another.
    with (
        suppress(PermissionError),
        Closing(fs, fs.open_file(site.folders.get(step.parent), step.name, write=True)) as file,
    ):
        if "identity" not in fs.volume(file).lacks:
            return fs.identity(file)
    return ""


def may_be_same(one: str, other: str) -> bool:
    return not one or not other or one == other


def write_new(site: Site, step: Step) -> None:
    fs, mode = site.fs, mode_in(step.new)
    data = read_file(fs, site.slots, step.slot)
    try:
        with _durably(site, step, mode) as file:
            if not may_be_same(step.identity, fs.identity(file)):
                raise conflict({step.path: "replaced"})
            step.unwritten = False
            _set_mode_first(fs, file, mode)
            try:
                _overwrite(fs, file, data, mode)
            except OSError:
                # What we half wrote is ours. Putting it right here needs no room on a full disk,
                # where the rollback would have to take it for somebody's work and set a copy aside.
                with suppress(OSError):
                    _restore(site, step, file)
                raise
            if not holds(fs, file, step.new):
                raise conflict({step.path: "modified"})
    except PermissionError as error:
        raise cannot_write(step) from error


def cannot_write(step: Step) -> ReadOnlyFile:
    return ReadOnlyFile(
        f"This user may neither replace {step.path!r} nor make this change to it.",
        paths=[step.path],
        action="ask_user",
    )


def write_old(site: Site, step: Step, seen: str) -> None:
    """`seen` is the file that the caller has looked at. After EEXIST it must look again."""
    with _durably(site, step, mode_in(step.old)) as file:
        if may_be_same(seen, site.fs.identity(file)):
            _restore(site, step, file)
            if holds(site.fs, file, step.old):
                return
        raise OSError(errno.EEXIST, f"another program keeps changing {step.path!r}")


def holds(fs: FileSystem, file: Handle, fingerprint: str) -> bool:
    """A write that met ours leaves a mixture, which is nobody's file."""
    return hash_file(fs, file, fs.fstat(file).st_size) == version_in(fingerprint)


@contextmanager
def _durably(site: Site, step: Step, mode: int) -> Iterator[Handle]:
    """One handle writes, checks and syncs: the file may lose this name and keep its others."""
    file = _open_to_write(site, step, mode)
    try:
        yield file
    except BaseException:
        site.fs.close(file)
        raise
    # Without this barrier a crash could keep the end mark and leave the file half written.
    site.fs.sync([file])


def _set_mode_first(fs: FileSystem, file: Handle, mode: int) -> None:
    """So that new private content is never readable under the old mode."""
    # A write clears these bits, so find out before it whether they can be given back.
    at_risk = mode & S_ISUID or mode & _RUNS_AS_GROUP == _RUNS_AS_GROUP
    if at_risk or _mode_of(fs, file) != mode:
        fs.set_mode(file, mode)
        if _mode_of(fs, file) != mode:  # chmod(2) drops setgid for a user outside the group.
            raise PermissionError(errno.EPERM, "the mode was not kept")


def _restore(site: Site, step: Step, file: Handle) -> None:
    data = read_file(site.fs, site.slots, step.slot + BACKUP)
    _ensure_mode(site.fs, file, mode_in(step.old))
    _overwrite(site.fs, file, data, mode_in(step.old))


def _overwrite(fs: FileSystem, file: Handle, data: bytes, mode: int) -> None:
    size = fs.fstat(file).st_size
    fs.write(file, data)
    # The cut must not take what somebody has appended meanwhile.
    if size > len(data) and fs.fstat(file).st_size == size:
        fs.truncate(file, len(data))
    _ensure_mode(fs, file, mode)  # Again, because a write clears setuid and setgid.


def _open_to_write(site: Site, step: Step, mode: int) -> Handle:
    fs, folder = site.fs, site.folders.get(step.parent)
    try:
        return fs.open_file(folder, step.name, write=True)
    except PermissionError:
        with Closing(fs, fs.open_file(folder, step.name)) as file:
            if _mode_of(fs, file) & 0o200:
                raise
            step.unwritten = False
            fs.set_mode(file, mode | 0o200)
    return fs.open_file(folder, step.name, write=True)


def _ensure_mode(fs: FileSystem, file: Handle, mode: int) -> None:
    if _mode_of(fs, file) != mode:
        fs.set_mode(file, mode)


def _mode_of(fs: FileSystem, file: Handle) -> int:
    return S_IMODE(fs.fstat(file).st_mode)
