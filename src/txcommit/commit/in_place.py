"""Overwrites a file that cannot be replaced. The one place where a path is ever half written."""

import errno
from collections.abc import Iterator
from contextlib import suppress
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
    data = read_file(site.fs, site.slots, step.slot)
    step.unwritten = False
    try:
        # Without this barrier a crash could keep the commit mark and leave the file half written.
        site.fs.sync(_written(site, step, data))
    except PermissionError as error:
        raise ReadOnlyFile(
            f"This user may neither replace {step.path!r} nor make this change to it.",
            paths=[step.path],
            action="ask_user",
        ) from error


def _written(site: Site, step: Step, data: bytes) -> Iterator[Handle]:
    """One handle writes, checks and syncs: the file may lose this name and keep its others."""
    fs, mode = site.fs, mode_in(step.new)
    file = _open_to_write(site, step, mode)
    try:
        if not is_the_file(step, fs.fstat(file)):
            step.unwritten = True
            raise conflict({step.path: "replaced"})
        try:
            _overwrite(fs, file, data, mode)
        except OSError:
            # What we half wrote is ours. Putting it right here needs no room on a full disk, where
            # the rollback would have to take it for somebody's work and set a copy aside.
            with suppress(OSError):
                _restore(site, step, file)
            raise
        check_written(fs, file, step, len(data))
    except BaseException:
        fs.close(file)
        raise
    yield file


def check_written(fs: FileSystem, file: Handle, step: Step, size: int) -> None:
    """A write that met ours leaves a mixture, which is nobody's file."""
    if hash_file(fs, file, size) != version_in(step.new):
        raise conflict({step.path: "modified"})


def write_old(site: Site, step: Step, seen: Stat) -> None:
    """`seen` is the file that the caller has looked at."""
    with Closing(site.fs, _open_to_write(site, step, mode_in(step.old))) as file:
        check_still(seen, site.fs.fstat(file))
        _restore(site, step, file)


def check_still(seen: Stat, opened: Stat) -> None:
    if opened.st_ino != seen.st_ino:
        raise OSError(errno.EEXIST, "another file has taken its name")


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
            fs.set_mode(file, mode | 0o200)
    return fs.open_file(folder, step.name, write=True)


def _ensure_mode(fs: FileSystem, file: Handle, mode: int) -> None:
    if S_IMODE(fs.fstat(file).st_mode) != mode:
        fs.set_mode(file, mode)
