"""A workspace's store: the folder that holds its journal and slots. `project` says where it is.

.gitignore   ignores the whole folder
journal      see `journal.frames`
keys/        see `journal.receipts`
slots/       new content on its way in, and the originals that it displaced
preserved/   see `preserved`
"""

import errno
from collections.abc import Iterator
from contextlib import suppress
from stat import S_IMODE
from typing import Self

from txcommit.commit.preserved import BESIDE_PREFIX, Displaced, Preserved
from txcommit.disk.ancestors import private_ancestors
from txcommit.disk.barrier import Barrier, barrier
from txcommit.disk.files import (
    Closing,
    open_private_folder,
    open_private_path,
    read_file,
    remove_tree,
    split_absolute,
    write_private,
)
from txcommit.disk.identity import FolderIdentity, identify, is_same
from txcommit.disk.lock import Locked
from txcommit.errors import IoError, OutsideAuthority
from txcommit.fs import FileSystem, Handle
from txcommit.journal.file import JOURNAL, Image, Journal, read_journal
from txcommit.journal.frames import damaged
from txcommit.journal.ledger import Ledger
from txcommit.journal.receipts import KEYS, Receipts
from txcommit.journal.records import Checkpoint, KeyRecord

SLOTS = "slots"
PRESERVED = "preserved"
ONE_STEP_PREFIX = "solo-"
IGNORE, _IGNORE_ALL = ".gitignore", b"*\n"
_EVIDENCE = ".txcommit/"


def _hide(fs: FileSystem, folder: Handle) -> None:
    """Git would add an ignore file that is still empty, and never adds one of this name."""
    draft = ".git"
    remove_tree(fs, folder, draft)
    write_private(fs, folder, draft, _IGNORE_ALL)
    fs.replace(folder, draft, folder, IGNORE)


class Store:
    """Only reads. Raises FileNotFoundError where there is none. A `with` block closes it."""

    def __init__(self, fs: FileSystem, path: str) -> None:
        self.fs = fs
        self.path = path
        self._slots: Handle | None = None
        self.image: Image | None = None
        try:
            self.folder = self._open()
        except OSError as error:
            if error.errno in (errno.ELOOP, errno.ENOTDIR):
                raise OutsideAuthority(
                    f"{path!r} is a link or a file, and txcommit never follows it. Remove it.",
                    paths=[path],
                ) from error
            if error.errno in (errno.EACCES, errno.EROFS):
                raise IoError(
                    f"This user may not create or enter {path!r}, where txcommit keeps this "
                    "workspace's journal. If it exists, it is private to one user: commit as that "
                    "user, or change its owner.",
                    paths=[path],
                    action="ask_user",
                ) from error
            raise

    def _open(self) -> Handle:
        return self.fs.open_path(self.path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_slots()
        self.fs.close(self.folder)

    def _close_slots(self) -> None:
        if self._slots is not None:
            slots, self._slots = self._slots, None
            self.fs.close(slots)

    def read(self, known: Image | None = None) -> Ledger | None:
        """What the journal says, or None without one."""
        self.image = read_journal(self.fs, self.folder, known)
        if self.image is not None:
            return self.image.ledger
        if any(not name.startswith(ONE_STEP_PREFIX) for name in self.slot_names()):
            raise damaged("the journal has vanished in the middle of a commit")
        return None

    def is_foreign(self, ledger: Ledger) -> bool:
        """Whether the journal was written in another folder, and came here with a copy."""
        first = ledger.checkpoint
        recorded = FolderIdentity(first.birthplace, first.birth_ns, first.path)
        return not is_same(self.fs, recorded, self.folder, self.path)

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
        return self._slots

    def slot_names(self) -> list[str]:
        slots = self.find_slots()
        names = [] if slots is None else self.fs.list_folder(slots)
        return [name for name in names if not name.startswith(BESIDE_PREFIX)]

    def receipts(self, ledger: Ledger, key: bytes | None = None) -> list[KeyRecord]:
        """Those that compaction has moved out of the journal: all of them, or this key's."""
        if not ledger.checkpoint.key_index:
            return []
        try:
            folder = self.fs.open_folder(self.folder, KEYS)
        except (FileNotFoundError, NotADirectoryError):
            raise damaged("its key folder is missing") from None
        with Closing(self.fs, folder):
            receipts = Receipts(self.fs, folder, ledger.checkpoint)
            return list(receipts if key is None else filter(None, [receipts.find(key)]))


class LockedStore(Store):
    """For the holder of the workspace lock, who alone may write. It is made if need be."""

    def __init__(self, locked: Locked, path: str) -> None:
        self._journal: Journal | None = None
        super().__init__(locked.fs, path)

    def _open(self) -> Handle:
        with suppress(FileNotFoundError):
            return super()._open()
        with Closing(self.fs, open_private_path(self.fs, self.path)) as folder:
            # First of all, so that git never sees anything here.
            _hide(self.fs, folder)
            return self.fs.open_folder(folder, ".")

    def __exit__(self, *_: object) -> None:
        try:
            self._use(None)
        finally:
            super().__exit__()

    def _use(self, journal: Journal | None) -> None:
        if self._journal is not None:
            self._journal.close()
        self._journal = journal

    def read(self, known: Image | None = None) -> Ledger | None:
        ledger = super().read(known)
        self._use(None if self.image is None else Journal(self.fs, self.folder, self.image))
        return ledger

    @property
    def journal(self) -> Journal:
        assert self._journal is not None
        return self._journal

    def slots(self, *, secured: bool = True) -> Handle:
        """Made if it is missing. Unless it is `secured`, the caller syncs `for_barrier`."""
        if (found := self.find_slots()) is not None:
            return found
        # If we die before it is durable, the journal must not say that nothing is left to secure.
        journal = self._journal if self._journal and self._journal.at_rest else None
        if journal is not None:
            journal.note_unclean()
        self._slots = open_private_folder(self.fs, self.folder, SLOTS)
        if secured:
            barrier(self.fs, Barrier.SLOT_FOLDER, [self.fs.open_folder(self.folder, ".")])
        if journal is not None:
            journal.note_clean()
        return self._slots

    def renew_slots(self) -> None:
        """A folder that once held many entries stays slow to list on ext4."""
        self._close_slots()
        self.fs.remove_folder(self.folder, SLOTS)
        self.slots()

    def retire_evidence(self, preserved: Preserved, commit_id: str) -> None:
        """Move the journal and all that belongs to it aside, intact. The journal goes last."""
        self._close_slots()
        self._use(None)
        for name in (SLOTS, KEYS, JOURNAL):
            if self.fs.stat(self.folder, name):
                preserved.keep(commit_id, [Displaced(self.path, name, _EVIDENCE + name)])

    def _make_private(self) -> None:
        """Also for a folder that came with a clone, which keeps no permissions."""
        fs = self.fs
        mode = S_IMODE(fs.fstat(self.folder).st_mode)
        if mode & 0o077:
            with suppress(OSError):  # FAT and some FUSE mounts have no modes to set.
                fs.set_mode(self.folder, mode & ~0o077)
        if (
            not fs.stat(self.folder, IGNORE)
            or read_file(fs, self.folder, IGNORE, 64) != _IGNORE_ALL
        ):
            _hide(fs, self.folder)
            return
        # Again, because a failed sync may have left these bytes in the cache alone.
        with (
            suppress(PermissionError),
            Closing(fs, fs.open_file(self.folder, IGNORE, write=True)) as file,
        ):
            if fs.fstat(file).st_nlink == 1:  # Another name may lie outside the roots.
                fs.write(file, _IGNORE_ALL)

    def set_up(self, preserved: Preserved, since_ns: int, *, evidence_lost: bool) -> None:
        """Start a journal where there is none."""
        fs = self.fs
        if fs.stat(self.folder, KEYS):
            self.retire_evidence(preserved, fs.token())
        kept = (path for each in preserved.contents().values() for path, _ in each)
        lost = evidence_lost or any(path.startswith(_EVIDENCE) for path in kept)
        self._make_private()
        self.slots(secured=False)
        checkpoint = Checkpoint(fs.token(), "", 0, fs.now_ns() if lost else since_ns, lost)
        where = identify(fs, self.folder, self.path)
        self._use(Journal.start(fs, self.folder, where, checkpoint, self.for_barrier()))
        self.journal.note_clean()

    def for_barrier(self) -> Iterator[Handle]:
        """What secures a new store: out of git's sight, and under its own name."""
        with suppress(FileNotFoundError):
            yield self.fs.open_file(self.folder, IGNORE)
        yield self.fs.open_folder(self.folder, ".")
        yield from private_ancestors(self.fs, self.path)

    def compact(self, journal_id: str = "") -> None:
        where = identify(self.fs, self.folder, self.path)
        self.journal.compact(where, journal_id or self.journal.ledger.checkpoint.journal_id)

    def remove(self, *, after_crash: bool = False) -> None:
        """Take away a clean store, unless it holds bytes that were set aside."""
        fs, slots = self.fs, self.find_slots()
        if fs.stat(self.folder, PRESERVED) or (slots is not None and fs.list_folder(slots)):
            return
        self._close_slots()
        self._use(None)
        # A dead process may have removed the journal, and not lived to make that durable.
        if after_crash:
            barrier(fs, Barrier.CLEAN_UP, [fs.open_folder(self.folder, ".")])
        journalled = after_crash or fs.stat(self.folder, JOURNAL) is not None
        # No crash may leave slots without their journal, or anything in git's sight.
        for name in sorted(
            fs.list_folder(self.folder), key=lambda it: (it == IGNORE, it == JOURNAL)
        ):
            remove_tree(fs, self.folder, name)
            if journalled:
                barrier(fs, Barrier.CLEAN_UP, [fs.open_folder(self.folder, ".")])
        above, name = split_absolute(self.path)
        with Closing(fs, fs.open_path(above)) as folder:
            fs.remove_folder(folder, name)
            if journalled:
                barrier(fs, Barrier.CLEAN_UP, [fs.open_folder(folder, ".")])

    def adopt(self) -> None:
        """Make a clean store that came with a copy this folder's own."""
        if self.is_foreign(self.journal.ledger):
            self._make_private()
            self.compact(self.fs.token())
