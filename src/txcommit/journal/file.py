"""The journal file, for the holder of the workspace lock. `frames` has its format.

1. A frame is written only when all before it are durable.
2. After a failed write or sync, or another process's death, the page cache is no evidence. The
   journal is then in doubt: it is read again, and its last frame is written and synced again.
3. The file is filled with zeros in advance, so that a mark needs no space and no metadata.
"""

from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from stat import S_ISREG

from msgspec import Struct, structs

from txcommit.disk.barrier import Barrier, barrier
from txcommit.disk.files import Closing, open_private_folder, write_private
from txcommit.disk.identity import FolderIdentity
from txcommit.fs import FileSystem, Handle
from txcommit.journal import frames
from txcommit.journal.frames import BLOCK_BYTES, Frame, Kind, damaged
from txcommit.journal.ledger import Ledger, parse
from txcommit.journal.receipts import KEYS, Receipts
from txcommit.journal.records import Checkpoint, Intent, Result, encode

JOURNAL = "journal"
ALLOCATED_BYTES = 64 << 10
MAX_BYTES = 2 << 30
_NEXT = "journal.new"
_ROOM_FOR_MARKS_BYTES = 3 * BLOCK_BYTES
_ROOM_FOR_A_COMMIT_BYTES = 8 * BLOCK_BYTES


class Image(Struct):
    """A journal's bytes, and what they add up to."""

    data: bytes | bytearray
    ledger: Ledger


def read_journal(fs: FileSystem, store: Handle, known: Image | None = None) -> Image | None:
    """None where there is none. `known` is a clean journal, which is returned if it still holds."""
    stat = fs.stat(store, JOURNAL)
    if stat is None:
        return None
    if not S_ISREG(stat.st_mode) or stat.st_size > MAX_BYTES:
        raise damaged("it is not a regular file of a possible size")
    with Closing(fs, fs.open_file(store, JOURNAL)) as file:
        if known is not None and len(known.data) == stat.st_size:
            # Whoever writes to a clean journal starts by overwriting its trailer.
            size = known.ledger.last_frame.end + BLOCK_BYTES
            if len(used := fs.read(file, size)) == size and known.data.startswith(used):
                return known
        size = fs.fstat(file).st_size
        if size > ALLOCATED_BYTES:
            frames.decode_preamble(fs.read(file, BLOCK_BYTES))
        data = fs.read(file, size)
    return Image(data, parse(data))


def _install(fs: FileSystem, store: Handle, data: bytes, along: Iterable[Handle]) -> None:
    with suppress(FileNotFoundError):
        fs.remove(store, _NEXT)
    write_private(fs, store, _NEXT, data)
    barrier(fs, Barrier.NEW_JOURNAL, chain(along, (fs.open_file(store, it) for it in [_NEXT])))
    fs.replace(store, _NEXT, store, JOURNAL)


class Journal:
    def __init__(self, fs: FileSystem, store: Handle, image: Image) -> None:
        self._fs = fs
        self._store = store
        self._file: Handle | None = None
        self._in_doubt = not image.ledger.clean
        self._name_in_doubt = False
        self.image = image

    @classmethod
    def start(
        cls,
        fs: FileSystem,
        store: Handle,
        where: FolderIdentity,
        checkpoint: Checkpoint,
        along: Iterable[Handle],
    ) -> "Journal":
        """Put a new, durable journal in place of any other. `along` is secured before it is."""
        salt = bytes.fromhex(fs.token())
        checkpoint = structs.replace(
            checkpoint,
            birthplace=where.inode,
            birth_ns=where.birth_ns,
            path=where.path,
            allocated_bytes=ALLOCATED_BYTES,
        )
        first = frames.encode(Kind.CHECKPOINT, encode(checkpoint), salt, BLOCK_BYTES)
        data = (frames.encode_preamble(salt) + first).ljust(ALLOCATED_BYTES, b"\0")
        _install(fs, store, data, along)
        journal = cls(fs, store, Image(data, parse(data)))
        journal.secure_name()
        journal.barrier_passed()
        return journal

    @property
    def ledger(self) -> Ledger:
        return self.image.ledger

    def close(self) -> None:
        if self._file is not None:
            file, self._file = self._file, None
            self._fs.close(file)

    def _write(self, data: bytes, offset: int) -> Handle:
        if self._file is None:
            stat = self._fs.stat(self._store, JOURNAL)
            if stat is not None and stat.st_nlink > 1:
                # A copy made with hard links shares this file with another workspace.
                self._unshare()
            if self._name_in_doubt:
                self.secure_name()
            self._file = self._fs.open_file(self._store, JOURNAL, write=True)
        self._fs.write(self._file, data, offset)
        if isinstance(self.image.data, bytes):  # It is copied only at the first write.
            self.image.data = bytearray(self.image.data)
        self.image.data[offset : offset + len(data)] = data
        return self._file

    def _unshare(self) -> None:
        # Not as clean, so that if we die before its name is durable, recovery secures it.
        data = self.image.data
        end = self.ledger.last_frame.end if self.ledger.clean else len(data)
        self._name_in_doubt = True
        _install(self._fs, self._store, bytes(data[:end]).ljust(len(data), b"\0"), ())

    def _append(self, kind: Kind, payload: bytes = b"", room_bytes: int = 0) -> Handle:
        ledger = self.ledger
        start = ledger.last_frame.end
        data = frames.encode(kind, payload, ledger.salt, start)
        file = self._write(data + bytes(room_bytes), start)
        ledger.clean = False
        ledger.add(Frame(kind, payload, start, start + len(data)))
        return file

    def _reload(self) -> None:
        self.close()
        image = read_journal(self._fs, self._store)
        if image is None:
            raise damaged("it has vanished")
        self.image = image

    def secure(self) -> None:
        """End any doubt."""
        if self._in_doubt:
            self._reload()
            frame = self.ledger.last_frame
            file = self._write(bytes(self.image.data[frame.start : frame.end]), frame.start)
            barrier(self._fs, Barrier.LAST_FRAME, file)
            self._in_doubt = False

    def secure_name(self) -> None:
        barrier(self._fs, Barrier.JOURNAL_NAME, [self._fs.open_folder(self._store, ".")])
        self._name_in_doubt = False

    def begin(self, kind: Kind, intent: Intent) -> None:
        """Append a claim or an intent. It is durable once a barrier has had `for_barrier`."""
        self._in_doubt = True
        self._append(kind, encode(intent), _ROOM_FOR_MARKS_BYTES)

    def for_barrier(self) -> Handle:
        return self._fs.open_file(self._store, JOURNAL)

    def barrier_passed(self) -> None:
        self._in_doubt = False

    def note_prepared(self) -> None:
        """Tell a later recovery, unless the power fails, that every slot was complete."""
        self._append(Kind.PREPARED)

    def mark_undoing(self, *, prepared: bool = True) -> None:
        """This frame overwrites PREPARED, so it records whether the first barrier had passed."""
        self.secure()
        commit = self.ledger.unfinished
        if commit and commit.intent and not commit.undoing:
            self._mark(Barrier.UNDOING, Kind.UNDOING, b"" if prepared else encode([False]))

    def mark_end(self, result: Result) -> None:
        self.secure()
        if self.ledger.unfinished:
            self._mark(Barrier.END, Kind.END, encode([result]))

    def _mark(self, why: Barrier, kind: Kind, payload: bytes) -> None:
        self._in_doubt = True
        barrier(self._fs, why, self._append(kind, payload))
        self._in_doubt = False

    def note_clean(self) -> None:
        """Spare the next reader a recovery, if indeed nothing is left for it."""
        if not (self._in_doubt or self.ledger.clean or self.ledger.unfinished):
            self._append(Kind.CLEAN)

    def note_unclean(self) -> None:
        self.ledger.clean = False
        self._write(bytes(BLOCK_BYTES), self.ledger.last_frame.end)

    @property
    def at_rest(self) -> bool:
        return self.ledger.clean and not self._in_doubt

    @property
    def full(self) -> bool:
        used_bytes = self.ledger.last_frame.end + _ROOM_FOR_A_COMMIT_BYTES
        return used_bytes > ALLOCATED_BYTES or len(self.image.data) > ALLOCATED_BYTES

    def compact(self, where: FolderIdentity, journal_id: str) -> None:
        """Move the receipts out, and start a new journal file."""
        fs, checkpoint = self._fs, structs.replace(self.ledger.checkpoint, journal_id=journal_id)
        if not self.ledger.keys:
            self._start_over(where, checkpoint, ())
            return
        with Closing(fs, open_private_folder(fs, self._store, KEYS)) as folder:
            receipts = Receipts(fs, folder, checkpoint)
            checkpoint, names = receipts.extend(self.ledger.keys)
            files = (fs.open_file(folder, name) for name in names)
            folders = (fs.open_folder(each, ".") for each in (folder, self._store))
            self._start_over(where, checkpoint, chain(files, folders))
            receipts.remove_unused()

    def _start_over(
        self, where: FolderIdentity, checkpoint: Checkpoint, along: Iterable[Handle]
    ) -> None:
        self.close()
        self._in_doubt, self.ledger.clean = True, False
        self.image = Journal.start(self._fs, self._store, where, checkpoint, along).image
        self._in_doubt = False
        self.note_clean()
