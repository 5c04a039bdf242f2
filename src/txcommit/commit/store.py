"""A workspace's `.txcommit` folder: opening it, locking it and setting it up.

.gitignore   ignores the whole folder
lock         held for the length of a commit or a recovery
journal      see `frames`
keys/        see `keys`
slots/       new content on its way in, and the originals that it displaced
preserved/   see `attic`
"""

import errno
from collections.abc import Iterator
from contextlib import suppress
from stat import S_IMODE, S_ISREG

from txcommit.commit.preserved import Attic
from txcommit.disk.files import (
    Closing,
    create_private,
    open_private_folder,
    read_file,
    split_absolute,
    write_private,
)
from txcommit.disk.lock import LockFile
from txcommit.errors import IoError, OutsideAuthority, WorkspaceBusy
from txcommit.fs import FileSystem, Handle
from txcommit.journal.file import (
    JOURNAL,
    KEYS,
    Journal,
    fresh_image,
    install,
    read_image,
)
from txcommit.journal.frames import damaged
from txcommit.journal.ledger import Ledger, parse
from txcommit.journal.records import Checkpoint

CONTROL = ".txcommit"
SLOTS = "slots"
PRESERVED = "preserved"
_LOCK = "lock"
_IGNORE, _IGNORE_ALL = ".gitignore", b"*\n"
# The coarsest clock that a file system keeps, FAT's.
_CLOCK_TICK_NS = 2_000_000_000


def unchanged_since_ns(fs: FileSystem, folder: Handle) -> int:
    """No entry has left this folder since then, so neither has a journal."""
    return min(fs.now_ns(), fs.fstat(folder).st_ctime_ns + _CLOCK_TICK_NS)


class Control:
    """Close it when done; that also releases the lock."""

    def __init__(self, fs: FileSystem, path: str, *, create: bool = False) -> None:
        """Raises FileNotFoundError where there is none and `create` is false."""
        self.fs = fs
        self.path = path
        self._handles: list[Handle] = []
        self._slots: Handle | None = None
        self._journal: Journal | None = None
        self._lock: LockFile | None = None
        self._bare_since_ns: int | None = None
        try:
            self.folder = self._open(create)
        except OSError as error:
            if error.errno in (errno.ELOOP, errno.ENOTDIR):
                raise OutsideAuthority(
                    f"{path!r} is a link or a file, and txcommit never follows it. Remove it.",
                    paths=[CONTROL],
                ) from error
            if error.errno == errno.EACCES:
                raise IoError(
                    f"This user may not create or enter {path!r}, where txcommit keeps its lock "
                    "and journal. It is private to one user: commit as that user, or change "
                    "its owner.",
                    paths=[CONTROL],
                    action="ask_user",
                ) from error
            raise
        self._handles.append(self.folder)

    def _open(self, create: bool) -> Handle:
        fs = self.fs
        try:
            return fs.open_path(self.path)
        except FileNotFoundError:
            if not create:
                raise
        parent_path, name = split_absolute(self.path)
        with Closing(fs, fs.open_path(parent_path)) as parent:
            self._bare_since_ns = unchanged_since_ns(fs, parent)
            with Closing(fs, open_private_folder(fs, parent, name)) as folder:
                # First of all, so that git never sees anything here.
                with suppress(FileExistsError):
                    write_private(fs, folder, _IGNORE, _IGNORE_ALL)
                return fs.open_folder(folder, ".")

    def __enter__(self) -> "Control":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self._journal is not None:
                self._journal.close()
        finally:
            if self._lock is not None:
                self._lock.close()
            while self._handles:
                with suppress(OSError):  # All that matters was synced.
                    self.fs.close(self._handles.pop())

    def lock(self, timeout_s: float, *, create: bool) -> None:
        """Without `create`, a missing lock file means that nobody holds it, and is left so."""
        fs = self.fs
        stat = fs.stat(self.folder, _LOCK)
        if stat is None and not create:
            return
        if stat is not None and not S_ISREG(stat.st_mode):
            raise OutsideAuthority(
                f"The lock in {self.path!r} is not a regular file. Remove it.", paths=[CONTROL]
            )
        self._lock = LockFile(fs, self._open_lock(exists=stat is not None))
        if not self._lock.acquire(timeout_s):
            raise WorkspaceBusy(
                f"Another commit has held the workspace for {timeout_s:g} seconds. "
                "Nothing was committed. Try again."
            )
        if fs.fstat(self._lock.file).st_nlink == 0:
            raise WorkspaceBusy(f"{self.path!r} was deleted while we waited for it. Try again.")

    def _open_lock(self, exists: bool) -> Handle:
        if not exists:
            with suppress(FileExistsError):
                return create_private(self.fs, self.folder, _LOCK)
        try:
            # NFS grants an exclusive lock only on a file that is open for writing.
            return self.fs.open_file(self.folder, _LOCK, write=True)
        except OSError as error:
            if error.errno != errno.EROFS:
                raise
            return self.fs.open_file(self.folder, _LOCK)

    def read_ledger(self) -> Ledger | None:
        """What the journal says, or None without one."""
        image = read_image(self.fs, self.folder)
        if self._journal is not None:
            self._journal.close()
        if image is None:
            self._journal = None
            if self.slot_names():
                raise damaged("the journal has vanished in the middle of a commit")
            return None
        ledger = parse(image)
        self._journal = Journal(self.fs, self.folder, image, ledger)
        return ledger

    @property
    def journal(self) -> Journal:
        assert self._journal is not None
        return self._journal

    def is_foreign(self, ledger: Ledger) -> bool:
        return ledger.checkpoint.birthplace != self.fs.identity(self.folder)

    def find_slots(self) -> Handle | None:
        if self._slots is None:
            try:
                self._slots = self.fs.open_folder(self.folder, SLOTS)
            except FileNotFoundError:
                return None
            except OSError as error:
                if error.errno in (errno.ELOOP, errno.ENOTDIR):
                    raise damaged("its slot folder is a link or a file") from error
                raise
            self._handles.append(self._slots)
        return self._slots

    def slots(self) -> Handle:
        if (found := self.find_slots()) is not None:
            return found
        self._slots = open_private_folder(self.fs, self.folder, SLOTS)
        self._handles.append(self._slots)
        # Without this barrier a crash could take the folder away with originals in it.
        self.fs.sync([self.fs.open_folder(self.folder, ".")])
        return self._slots

    def slot_names(self) -> list[str]:
        slots = self.find_slots()
        return [] if slots is None else self.fs.list_folder(slots)

    def renew_slots(self) -> Handle:
        """A folder that once held many entries stays slow to list on ext4."""
        self.fs.remove_folder(self.folder, SLOTS)
        self._slots = None
        return self.slots()

    def retire_evidence(self, attic: Attic, commit_id: str) -> None:
        """Move the journal and all that belongs to it aside, intact. The journal goes last."""
        for name in (SLOTS, KEYS, JOURNAL):
            if self.fs.stat(self.folder, name):
                attic.keep(self.folder, self.path, name, commit_id, f"{CONTROL}/{name}")
        self._slots = None

    def make_private(self) -> None:
        """Also for a folder that came with a clone, which keeps no permissions."""
        fs = self.fs
        mode = S_IMODE(fs.fstat(self.folder).st_mode)
        if mode & 0o077:
            with suppress(OSError):  # FAT and some FUSE mounts have no modes to set.
                fs.set_mode(self.folder, mode & ~0o077)
        if fs.stat(self.folder, _IGNORE):
            if read_file(fs, self.folder, _IGNORE, 64) == _IGNORE_ALL:
                # Again, because a failed sync may have left these bytes in the cache alone.
                with (
                    suppress(PermissionError),
                    Closing(fs, fs.open_file(self.folder, _IGNORE, write=True)) as file,
                ):
                    if fs.fstat(file).st_nlink == 1:  # Another name may lie outside the roots.
                        fs.write(file, _IGNORE_ALL)
                return
            fs.remove(self.folder, _IGNORE)
        write_private(fs, self.folder, _IGNORE, _IGNORE_ALL)

    def set_up(self, attic: Attic, *, evidence_lost: bool) -> None:
        """Start a journal where there is none."""
        fs = self.fs
        if fs.stat(self.folder, KEYS):
            self.retire_evidence(attic, fs.token())
        retired = any(
            path.startswith(f"{CONTROL}/") for kept in attic.contents().values() for path, _ in kept
        )
        self.make_private()
        if self.find_slots() is None:
            fs.close(open_private_folder(fs, self.folder, SLOTS))
        lost = evidence_lost or retired
        since_ns = fs.now_ns() if lost or self._bare_since_ns is None else self._bare_since_ns
        image = fresh_image(fs, self.folder, Checkpoint(fs.token(), "", 0, since_ns, lost))
        install(fs, self.folder, image, self._for_first_barrier())
        self.read_ledger()
        self.journal.secure_name()
        self.journal.barrier_passed()
        self.journal.note_clean()

    def _for_first_barrier(self) -> Iterator[Handle]:
        # With its name, or a crash could keep the journal and leave it in git's sight.
        yield self.fs.open_file(self.folder, _IGNORE)
        yield self.fs.open_folder(self.folder, ".")
        # This folder's own name, or a crash could take all the evidence away at once.
        yield self.fs.open_path(split_absolute(self.path)[0])
