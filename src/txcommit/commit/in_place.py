"""Overwrites a file that cannot be replaced. The one place where a path is ever half written."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from stat import S_IMODE

from txcommit.commit.files import Closing, read_file
from txcommit.commit.fingerprint import hash_file, mode_in, version_in
from txcommit.commit.manifest import conflict
from txcommit.commit.site import BACKUP, Site, Step
from txcommit.errors import ReadOnlyFile
from txcommit.fs import FileSystem, Handle, Stat


def lasting_number(site: Site, step: Step) -> int:
    """The inode that will be overwritten, or 0 where its number may not outlive a crash."""
    fs = site.fs
    # To write, because overlayfs then copies the file up, which can renumber it.
    with (
        suppress(PermissionError),
        Closing(fs, fs.open_file(site.folders.get(step.parent), step.name, write=True)) as file,
    ):
        if "identity" not in fs.volume(file).lacks:
            return fs.fstat(file).st_ino
    return 0


def is_the_file(step: Step, stat: Stat) -> bool:
    """False only where another file is known to have taken the name."""
    return step.inode in (0, stat.st_ino)


def write_new(site: Site, step: Step) -> None:
    fs, mode = site.fs, mode_in(step.new)
    data = read_file(fs, site.slots, step.slot)
    try:
        with _durably(site, step, mode) as file:
            if not is_the_file(step, fs.fstat(file)):
                raise conflict({step.path: "replaced"})
            step.unwritten = False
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
        raise ReadOnlyFile(
            f"This user may neither replace {step.path!r} nor make this change to it.",
            paths=[step.path],
            action="ask_user",
        ) from error


def write_old(site: Site, step: Step, seen: Stat) -> None:
    """`seen` is the file that the caller has looked at. After EEXIST it must look again."""
    with _durably(site, step, mode_in(step.old)) as file:
        if is_still(seen, site.fs.fstat(file)):
            _restore(site, step, file)
            if holds(site.fs, file, step.old):
                return
        raise OSError(errno.EEXIST, f"another program keeps writing to {step.path!r}")


def is_still(seen: Stat, opened: Stat) -> bool:
    return opened.st_ino == seen.st_ino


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


def _restore(site: Site, step: Step, file: Handle) -> None:
    data = read_file(site.fs, site.slots, step.slot + BACKUP)
    _overwrite(site.fs, file, data, mode_in(step.old))


def _overwrite(fs: FileSystem, file: Handle, data: bytes, mode: int) -> None:
    # The mode first, so that new private content is never readable under the old mode.
    _ensure_mode(fs, file, mode)
    # Only where it must: the cut would also take what somebody has appended since.
    shrinks = fs.fstat(file).st_size > len(data)
    fs.write(file, data)
    if shrinks:
        fs.truncate(file, len(data))
    # And again, because a write clears setuid and setgid.
    _ensure_mode(fs, file, mode)


def _open_to_write(site: Site, step: Step, mode: int) -> Handle:
    fs, folder = site.fs, site.folders.get(step.parent)
    try:
        return fs.open_file(folder, step.name, write=True)
    except PermissionError:
        with Closing(fs, fs.open_file(folder, step.name)) as file:
            if fs.fstat(file).st_mode & 0o200:
                raise
            step.unwritten = False
            fs.set_mode(file, mode | 0o200)
    return fs.open_file(folder, step.name, write=True)


def _ensure_mode(fs: FileSystem, file: Handle, mode: int) -> None:
    if S_IMODE(fs.fstat(file).st_mode) != mode:
        fs.set_mode(file, mode)
