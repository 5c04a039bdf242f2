"""The journal file, for the holder of the workspace lock. `frames` has its format.

1. A frame is written only when all before it are durable.
2. After a failed write or sync, or another process's death, the page cache is no evidence. The
   journal is then in doubt: it is read again, and its last frame is written and synced again.
3. The file is filled with zeros in advance, so that a mark needs no space and no metadata.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from stat import S_ISREG

from msgspec import structs

from txcommit.disk.files import Closing, open_private_folder, write_private
from txcommit.fs import FileSystem, Handle
from txcommit.journal import frames
from txcommit.journal.frames import BLOCK_BYTES, Frame, Kind, damaged
from txcommit.journal.keys import KeyStore
from txcommit.journal.ledger import Ledger, parse, remember
from txcommit.journal.records import Checkpoint, Intent, KeyRecord, Result, encode

JOURNAL = "journal"
KEYS = "keys"
ALLOCATED_BYTES = 64 << 10
MAX_BYTES = 2 << 30
_NEXT = "journal.new"
_ROOM_FOR_MARKS_BYTES = 3 * BLOCK_BYTES
_ROOM_FOR_A_COMMIT_BYTES = 8 * BLOCK_BYTES


def read_image(fs: FileSystem, control: Handle) -> bytes | None:
    """The journal's bytes, or None where there is none."""
    stat = fs.stat(control, JOURNAL)
    if stat is None:
        return None
    if not S_ISREG(stat.st_mode) or stat.st_size > MAX_BYTES:
        raise damaged("it is not a regular file of a possible size")
    with Closing(fs, fs.open_file(control, JOURNAL)) as file:
        size = fs.fstat(file).st_size
        if size > ALLOCATED_BYTES:
            frames.decode_preamble(fs.read(file, BLOCK_BYTES))
        return fs.read(file, size)


def _open_keys(fs: FileSystem, control: Handle) -> Closing:
    try:
        return Closing(fs, fs.open_folder(control, KEYS))
    except (FileNotFoundError, NotADirectoryError):
        raise damaged("its key folder is missing") from None


def find_key(fs: FileSystem, control: Handle, ledger: Ledger, key: bytes) -> KeyRecord | None:
    if key in ledger.keys or not ledger.checkpoint.key_index:
        return ledger.keys.get(key)
    with _open_keys(fs, control) as folder:
        return KeyStore(fs, folder, ledger.checkpoint).find(key)


def verify_keys(fs: FileSystem, control: Handle, ledger: Ledger) -> None:
    if ledger.checkpoint.key_index:
        with _open_keys(fs, control) as folder:
            KeyStore(fs, folder, ledger.checkpoint).verify()


def fresh_image(fs: FileSystem, control: Handle, checkpoint: Checkpoint) -> bytes:
    salt = bytes.fromhex(fs.token())
    here = structs.replace(
        checkpoint, birthplace=fs.identity(control), allocated_bytes=ALLOCATED_BYTES
    )
    first = frames.encode(Kind.CHECKPOINT, encode(here), salt, BLOCK_BYTES)
    return (frames.encode_preamble(salt) + first).ljust(ALLOCATED_BYTES, b"\0")


def install(fs: FileSystem, control: Handle, image: bytes, along: Iterator[Handle]) -> None:
    """Put a whole journal in place. Its name is not durable until `Journal.secure_name`."""
    with suppress(FileNotFoundError):
        fs.remove(control, _NEXT)
    write_private(fs, control, _NEXT, image)
    # Without this barrier a crash could leave the name on an empty file, or on missing keys.
    fs.sync(chain(along, (fs.open_file(control, name) for name in [_NEXT])))
    fs.replace(control, _NEXT, control, JOURNAL)


class Journal:
    def __init__(self, fs: FileSystem, control: Handle, image: bytes, ledger: Ledger) -> None:
        self._fs = fs
        self._control = control
        self._file: Handle | None = None
        self._in_doubt = not ledger.clean
        self._name_in_doubt = False
        self._image: bytes | bytearray = image
        self.ledger = ledger

    def close(self) -> None:
        if self._file is not None:
            file, self._file = self._file, None
            self._fs.close(file)

    def _write(self, data: bytes, offset: int) -> None:
        if self._file is None:
            stat = self._fs.stat(self._control, JOURNAL)
            if stat is not None and stat.st_nlink > 1:
                # A copy made with hard links shares this file with another workspace.
                self._unshare()
            if self._name_in_doubt:
                self.secure_name()
            self._file = self._fs.open_file(self._control, JOURNAL, write=True)
        self._fs.write(self._file, data, offset)
        if isinstance(self._image, bytes):  # A commit of one step never writes, so never copies.
            self._image = bytearray(self._image)
        self._image[offset : offset + len(data)] = data

    def _unshare(self) -> None:
        # Not as clean, so that if we die before its name is durable, recovery secures it.
        end = self.ledger.last_frame.end if self.ledger.clean else len(self._image)
        self._name_in_doubt = True
        image = bytes(self._image[:end]).ljust(len(self._image), b"\0")
        install(self._fs, self._control, image, iter(()))

    def _append(self, kind: Kind, payload: bytes = b"", room_bytes: int = 0) -> None:
        start = self.ledger.last_frame.end
        data = frames.encode(kind, payload, self.ledger.salt, start)
        self._write(data + bytes(room_bytes), start)
        self.ledger.clean = False
        self.ledger.add(Frame(kind, payload, start, start + len(data)))

    def _sync(self) -> None:
        assert self._file is not None
        self._fs.sync_data(self._file)
        self._in_doubt = False

    def _reload(self) -> None:
        self.close()
        image = read_image(self._fs, self._control)
        if image is None:
            raise damaged("it has vanished")
        self._image, self.ledger = image, parse(image)

    def secure(self) -> None:
        """End any doubt. Recovery must not act on a frame that a power cut could take back."""
        if self._in_doubt:
            self._reload()
            frame = self.ledger.last_frame
            self._write(bytes(self._image[frame.start : frame.end]), frame.start)
            self._sync()

    def secure_name(self) -> None:
        # Without this barrier a crash could bring back the previous journal, or none.
        self._fs.sync([self._fs.open_folder(self._control, ".")])
        self._name_in_doubt = False

    def begin(self, kind: Kind, intent: Intent) -> None:
        """Append a claim or an intent. It is durable once a barrier has had `for_barrier`."""
        self._in_doubt = True
        self._append(kind, encode(intent), _ROOM_FOR_MARKS_BYTES)

    def for_barrier(self) -> Iterator[Handle]:
        yield self._fs.open_file(self._control, JOURNAL)

    def barrier_passed(self) -> None:
        self._in_doubt = False

    def note_prepared(self) -> None:
        """Tell a later recovery, unless the power fails, that every slot was complete."""
        self._append(Kind.PREPARED)

    def mark_undoing(self, *, prepared: bool = True) -> None:
        """The mark overwrites the trailer of `note_prepared`, so it says the same or denies it."""
        self.secure()
        commit = self.ledger.unfinished
        if commit and commit.intent and not commit.undoing:
            self._mark(Kind.UNDOING, b"" if prepared else encode([False]))

    def mark_end(self, result: Result) -> None:
        self.secure()
        if self.ledger.unfinished:
            self._mark(Kind.END, encode([result]))

    def _mark(self, kind: Kind, payload: bytes = b"") -> None:
        self._in_doubt = True
        self._append(kind, payload)
        self._sync()

    def note_clean(self) -> None:
        """Spare the next reader a recovery, if indeed nothing is left for it."""
        if not (self._in_doubt or self.ledger.clean or self.ledger.unfinished):
            self._append(Kind.CLEAN)
            if not self.full:
                remember(bytes(self._image), self.ledger)

    @property
    def full(self) -> bool:
        used_bytes = self.ledger.last_frame.end + _ROOM_FOR_A_COMMIT_BYTES
        return used_bytes > ALLOCATED_BYTES or len(self._image) > ALLOCATED_BYTES

    def compact(self) -> None:
        """Start a new journal file, which also makes it this folder's own."""
        fs, ledger = self._fs, self.ledger
        if not ledger.keys:
            self._start_over(ledger.checkpoint, iter(()))
            return
        with Closing(fs, open_private_folder(fs, self._control, KEYS)) as folder:
            store = KeyStore(fs, folder, ledger.checkpoint)
            checkpoint, names = store.extend(ledger.keys)
            files = (fs.open_file(folder, name) for name in names)
            folders = (fs.open_folder(each, ".") for each in (folder, self._control))
            self._start_over(checkpoint, chain(files, folders))
            store.remove_unused()

    def _start_over(self, checkpoint: Checkpoint, along: Iterator[Handle]) -> None:
        image = fresh_image(self._fs, self._control, checkpoint)
        self.close()
        self._in_doubt, self.ledger.clean = True, False
        install(self._fs, self._control, image, along)
        self.secure_name()
        self._image, self.ledger, self._in_doubt = image, parse(image), False
        self.note_clean()
