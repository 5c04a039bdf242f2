"""A short hash of every key that a project has tried to commit, kept for good.

It lies in the state directory, and outlives both the journal and the receipts. The file is a run
of entries, and the last one for a key counts:

    12  the start of the key's XXH3-128
     8  the id of the journal that recorded the try
     4  how many segments of receipts that journal had written, little-endian
"""

from collections.abc import Iterable
from contextlib import suppress

from xxhash import xxh3_128_digest

from txcommit.disk.files import Closing, open_or_create, open_private_path, state_errors
from txcommit.fs import FileSystem, Handle
from txcommit.journal.records import Checkpoint

KEY_LOG = "key-log"
_HASH_BYTES, _ENTRY_BYTES = 12, 24


def _hash(key: bytes) -> bytes:
    return xxh3_128_digest(key)[:_HASH_BYTES]


class KeyLog:
    """`inherited` has entries that count as its first, until `add` has written them."""

    def __init__(self, fs: FileSystem, folder: str, inherited: bytes = b"") -> None:
        self._inherited = inherited
        self._fs = fs
        self._folder = folder
        self._known = bytearray()

    def _entries(self) -> bytearray:
        fs, known = self._fs, self._known
        with (
            state_errors(self._folder),
            suppress(FileNotFoundError, NotADirectoryError),
            Closing(fs, fs.open_path(self._folder)) as folder,
            Closing(fs, fs.open_file(folder, KEY_LOG)) as file,
        ):
            # It only grows, so the last entry that is known shows whether it is the same log.
            size, start = fs.fstat(file).st_size, max(0, len(known) - _ENTRY_BYTES)
            tail = fs.read(file, max(0, size - start), start)
            if not tail.startswith(known[start:]):
                known, start, tail = bytearray(), 0, fs.read(file, size)
            whole = len(tail) - len(tail) % _ENTRY_BYTES
            known[start : start + whole] = tail[:whole]
            self._known = known
            return known
        return bytearray()

    def moved_to(self, folder: str) -> "KeyLog":
        return KeyLog(self._fs, folder, self._inherited)

    def without(self, keys: Iterable[bytes]) -> bytes:
        """The entries of all other keys."""
        entries, unwanted = bytes(self._entries()), set(map(_hash, keys))
        found = (entries[at : at + _ENTRY_BYTES] for at in range(0, len(entries), _ENTRY_BYTES))
        return b"".join(each for each in found if each[:_HASH_BYTES] not in unwanted)

    def is_forgotten(self, key: bytes, checkpoint: Checkpoint | None) -> bool:
        """Whether the key was tried, and this journal can no longer tell how that ended."""
        entries = self._inherited + self._entries() if self._inherited else self._entries()
        at = entries.rfind(_hash(key))
        if at < 0 or checkpoint is None:
            return at >= 0
        rest = entries[at + _HASH_BYTES : at + _ENTRY_BYTES]
        segment = int.from_bytes(rest[8:], "little")
        return rest[:8].hex() != checkpoint.journal_id or segment < checkpoint.segments_dropped

    def add(self, keys: Iterable[bytes], checkpoint: Checkpoint | None) -> Handle:
        """Returns the file, for a barrier. Without a checkpoint, the keys count as forgotten."""
        fs, rest = self._fs, bytes(_ENTRY_BYTES - _HASH_BYTES)
        if checkpoint is not None:
            segment = checkpoint.segments_written.to_bytes(4, "little")
            rest = bytes.fromhex(checkpoint.journal_id) + segment
        entries = self._inherited + b"".join([_hash(key) + rest for key in keys])
        with state_errors(self._folder), Closing(fs, open_private_path(fs, self._folder)) as folder:
            file = open_or_create(fs, folder, KEY_LOG)
            try:
                size = fs.fstat(file).st_size
                fs.write(file, entries, size - size % _ENTRY_BYTES)
            except BaseException:
                fs.close(file)
                raise
        return file
