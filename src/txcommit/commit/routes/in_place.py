"""Overwrites a file that cannot be replaced. The one route on which a path is ever half written."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from stat import S_IMODE, S_ISGID, S_ISREG, S_ISUID, S_IXGRP
from typing import TYPE_CHECKING

from msgspec import structs

from txcommit.commit.revalidate import busy, conflict
from txcommit.commit.routes.facts import Facts, Position, has_lost_its_name
from txcommit.commit.routes.route import Finding, Route, secure_slots
from txcommit.commit.step import BACKUP
from txcommit.disk.barrier import Barrier, barrier
from txcommit.disk.files import Closing, handles_under, read_file
from txcommit.disk.fingerprint import Fingerprint, Kind, hash_file
from txcommit.errors import IoError, ReadOnlyFile
from txcommit.fs import FileSystem, Handle
from txcommit.plan import Change

if TYPE_CHECKING:
    from txcommit.commit.write_slots import SlotWriter

_RUNS_AS_GROUP = S_ISGID | S_IXGRP


class InPlace(Route):
    _unwritten = False
    """It is to be written and has not been, so whatever is there is not ours."""

    def prepare(self, change: Change, writer: "SlotWriter") -> None:
        """Keep both contents: the old for recovery, and the new for `resolve`."""
        old, new, path = change.old, change.new, change.path
        assert old is not None and new is not None
        if not writer.saving and self.validated is not None and self.validated.st_nlink > 1:
            raise IoError(
                f"{path!r} can only be written in place, which would also change its other hard "
                "links, wherever they are. Nothing was committed. To do that, use `save`.",
                paths=[path],
                action="ask_user",
            )
        mode = (old.mode if new.mode is None else new.mode) or 0
        if (old.mode or 0) & ~mode & 0o400:
            raise self._cannot_write()  # No rollback could open it again.
        self._unwritten = True
        fingerprint = Fingerprint(Kind.FILE, mode, new.version)
        self.step = structs.replace(self.step, new=fingerprint, identity=self._lasting_identity())
        for suffix, entry in (("", new), (BACKUP, old)):
            writer.write_copy(entry, self.area.slots, self.slot + suffix)

    def _lasting_identity(self) -> str:
        """Empty for a read-only file, and on a volume that may renumber its files."""
        fs = self.fs
        # To write, because overlayfs then copies the file up, which makes it another.
        with (
            suppress(PermissionError),
            Closing(fs, fs.open_file(self.folder(), self.name, write=True)) as file,
        ):
            if "identity" not in fs.volume(file).lacks:
                return fs.identity(file)
        return ""

    def apply(self, routes: Sequence[Route]) -> None:
        self.check_original()
        self._write_new()

    def _write_new(self) -> None:
        fs, step = self.fs, self.step
        data = read_file(fs, self.area.slots, self.slot)
        try:
            with self._durably(step.new.mode) as file:
                if not may_be_same(step.identity, fs.identity(file)):
                    raise conflict({step.path: "replaced"})
                self._unwritten = False
                _set_mode_first(fs, file, step.new.mode)
                try:
                    _overwrite(fs, file, data, step.new.mode)
                except OSError:
                    # What we half wrote is ours. Putting it right here needs no room on a full
                    # disk, where a rollback would have to take it for somebody's work and copy it.
                    with suppress(OSError):
                        self._restore(file)
                    raise
                if not holds(fs, file, step.new):
                    raise conflict({step.path: "modified"})
        except PermissionError as error:
            raise self._cannot_write() from error

    def _cannot_write(self) -> ReadOnlyFile:
        return ReadOnlyFile(
            f"This user may neither replace {self.step.path!r} nor make this change to it.",
            paths=[self.step.path],
            action="ask_user",
        )

    def inspect(self) -> Finding:
        # Before the content, so that a file which takes the name in between is not written into.
        identity = self._identify()
        here, at_path = self.look_at_path()
        backup = self.look(BACKUP)
        usable = backup.fingerprint.version == self.step.old.version
        if here.fingerprint.kind is not Kind.FILE:  # Only a file can be what our write left.
            at_path = "missing"
        same = at_path != "missing" and may_be_same(self.step.identity, identity)
        facts = Facts("overwrite", at_path, True, "intact" if usable else "none", False, same)
        return Finding(facts, here, BACKUP if usable else None, backup, identity)

    def _identify(self) -> str:
        """The file at the path. Empty if there is none that can be opened."""
        fs, folder = self.fs, self.area.folders.find(self.parent)
        stat = None if folder is None else fs.stat(folder, self.name)
        if folder is not None and stat is not None and S_ISREG(stat.st_mode):
            with (
                suppress(PermissionError, FileNotFoundError),
                Closing(fs, fs.open_file(folder, self.name)) as file,
            ):
                return fs.identity(file)
        return ""

    def take_back(self, finding: Finding, *, resumed: bool) -> None:
        facts = finding.facts
        if facts.displaced == "none" or self._unwritten or (facts.at_path == "old" and not resumed):
            return
        if has_lost_its_name(facts) or (facts.at_path == "other" and not self.capture()):
            # Restoring would destroy somebody's work, so the file stays half written.
            self.set_aside(BACKUP)
            return
        with self._durably(self.step.old.mode) as file:
            if may_be_same(finding.identity, self.fs.identity(file)):
                self._restore(file)
                if holds(self.fs, file, self.step.old):
                    return
            raise OSError(errno.EEXIST, f"another program keeps changing {self.step.path!r}")

    def secure_backup(self, finding: Finding) -> None:
        if finding.facts.at_path != "missing":
            # It has been decided to write into whichever file had the name just now.
            self.step = structs.replace(self.step, identity=finding.identity)
            secure_slots(Barrier.BACKUP, [self], BACKUP)

    def can_force(self, finding: Finding, position: Position) -> bool:
        ready = self.look("").fingerprint.version == self.step.new.version
        return ready and finding.facts.at_path != "missing"

    def force(self, finding: Finding) -> None:
        if finding.facts.at_path == "other" and not self.capture():
            raise busy(self.step.path)
        self._write_new()

    def for_barrier(self) -> Iterator[Handle]:
        if (folder := self.area.folders.find(self.parent)) is not None:
            yield from handles_under(self.fs, folder, self.name)

    def _restore(self, file: Handle) -> None:
        data = read_file(self.fs, self.area.slots, self.slot + BACKUP)
        _ensure_mode(self.fs, file, self.step.old.mode)
        _overwrite(self.fs, file, data, self.step.old.mode)

    @contextmanager
    def _durably(self, mode: int) -> Iterator[Handle]:
        """One handle writes, checks and syncs: the file may lose this name and keep its others."""
        file = self._open_to_write(mode)
        try:
            yield file
        except BaseException:
            self.fs.close(file)
            raise
        barrier(self.fs, Barrier.IN_PLACE, [file])

    def _open_to_write(self, mode: int) -> Handle:
        fs, folder = self.fs, self.folder()
        try:
            return fs.open_file(folder, self.name, write=True)
        except PermissionError:
            with Closing(fs, fs.open_file(folder, self.name)) as file:
                if _mode_of(fs, file) & 0o200:
                    raise
                self._unwritten = False
                fs.set_mode(file, mode | 0o200)
        return fs.open_file(folder, self.name, write=True)


def may_be_same(one: str, other: str) -> bool:
    return not one or not other or one == other


def holds(fs: FileSystem, file: Handle, fingerprint: Fingerprint) -> bool:
    """A write that met ours leaves a mixture, which is nobody's file."""
    return hash_file(fs, file, fs.fstat(file).st_size) == fingerprint.version


def _set_mode_first(fs: FileSystem, file: Handle, mode: int) -> None:
    """So that new private content is never readable under the old mode."""
    # A write clears these bits, so find out before it whether they can be given back.
    at_risk = bool(mode & S_ISUID) or mode & _RUNS_AS_GROUP == _RUNS_AS_GROUP
    # chmod(2) drops setgid for a user outside the group.
    if _ensure_mode(fs, file, mode, anyway=at_risk) and _mode_of(fs, file) != mode:
        raise PermissionError(errno.EPERM, "the mode was not kept")


def _overwrite(fs: FileSystem, file: Handle, data: bytes, mode: int) -> None:
    size = fs.fstat(file).st_size
    fs.write(file, data)
    # The cut must not take what somebody has appended meanwhile.
    if size > len(data) and fs.fstat(file).st_size == size:
        fs.truncate(file, len(data))
    _ensure_mode(fs, file, mode)  # Again, because a write clears setuid and setgid.


def _ensure_mode(fs: FileSystem, file: Handle, mode: int, *, anyway: bool = False) -> bool:
    if changes := anyway or _mode_of(fs, file) != mode:
        fs.set_mode(file, mode)
    return changes


def _mode_of(fs: FileSystem, file: Handle) -> int:
    return S_IMODE(fs.fstat(file).st_mode)
