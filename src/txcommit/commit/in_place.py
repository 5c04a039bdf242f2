"""Overwrites a file that cannot be replaced. The one place where a path is ever half written."""

from contextlib import suppress
from stat import S_IMODE

from txcommit.commit.files import Closing, read_file
from txcommit.commit.fingerprint import mode_in
from txcommit.commit.site import BACKUP, Site, Step
from txcommit.errors import ReadOnlyFile
from txcommit.fs import FileSystem, Handle


def write_new(site: Site, step: Step) -> None:
    data = read_file(site.fs, site.slots, step.slot)
    step.unwritten = False
    try:
        _overwrite(site, step, data, mode_in(step.new))
    except OSError as error:
        # What we half wrote is ours. Putting it right here needs no room on a full disk, where
        # the rollback would have to take it for somebody's work and set a copy aside.
        if not isinstance(error, PermissionError):
            with suppress(OSError):
                write_old(site, step)
            raise
        raise ReadOnlyFile(
            f"This user may neither replace {step.path!r} nor make this change to it.",
            paths=[step.path],
            action="ask_user",
        ) from error


def write_old(site: Site, step: Step) -> None:
    _overwrite(site, step, read_file(site.fs, site.slots, step.slot + BACKUP), mode_in(step.old))


def _overwrite(site: Site, step: Step, data: bytes, mode: int) -> None:
    fs = site.fs
    with Closing(fs, _open_to_write(fs, site.folders.get(step.parent), step.name, mode)) as file:
        # The mode first, so that new private content is never readable under the old mode.
        _ensure_mode(fs, file, mode)
        fs.write(file, data)
        fs.truncate(file, len(data))
        # And again, because a write clears setuid and setgid.
        _ensure_mode(fs, file, mode)


def _open_to_write(fs: FileSystem, folder: Handle, name: str, mode: int) -> Handle:
    try:
        return fs.open_file(folder, name, write=True)
    except PermissionError:
        with Closing(fs, fs.open_file(folder, name)) as file:
            if fs.fstat(file).st_mode & 0o200:
                raise
            fs.set_mode(file, mode | 0o200)
    return fs.open_file(folder, name, write=True)


def _ensure_mode(fs: FileSystem, file: Handle, mode: int) -> None:
    if S_IMODE(fs.fstat(file).st_mode) != mode:
        fs.set_mode(file, mode)
