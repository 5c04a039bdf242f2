"""The latest receipts that compaction has moved out of the journal.

`keys/<token>.receipts` holds the keyed receipts of one journal file, and `keys/<token>.index` an
eight-byte hash of every remembered key, so that a new key costs one small read however many
there are. Both are durable before a checkpoint names the index, and never change.
"""

from collections.abc import Iterator

from msgspec import Struct, structs
from xxhash import xxh3_64_digest

from txcommit.disk.files import read_file, write_private
from txcommit.fs import FileSystem, Handle
from txcommit.journal.frames import damaged
from txcommit.journal.records import Checkpoint, Count, KeyRecord, T, TimeNs, Token, seal, unseal

KEYS = "keys"
RECEIPTS_KEPT = 10_000
_HASH_BYTES = 8


class Segment(Struct, array_like=True, gc=False):
    token: Token
    count: Count
    last_time_ns: TimeNs


class Index(Struct):
    segments: list[Segment] = []
    hashes: bytes = b""


class Receipts:
    def __init__(self, fs: FileSystem, folder: Handle, checkpoint: Checkpoint) -> None:
        self._fs = fs
        self._folder = folder
        self._checkpoint = checkpoint
        token = checkpoint.key_index
        self._index = self._load(f"{token}.index", Index) if token else Index()

    def _load(self, name: str, kind: type[T]) -> T:
        try:
            return unseal(read_file(self._fs, self._folder, name), kind)
        except FileNotFoundError:
            raise damaged(f"its key file {name} is missing") from None

    def _receipts(self, segment: Segment) -> list[KeyRecord]:
        return self._load(f"{segment.token}.receipts", list[KeyRecord])

    def find(self, key: bytes) -> KeyRecord | None:
        wanted, hashes = xxh3_64_digest(key), self._index.hashes
        if wanted not in hashes:
            return None
        start = 0
        for segment in self._index.segments:
            end = start + segment.count * _HASH_BYTES
            if wanted in hashes[start:end]:
                for record in self._receipts(segment):
                    if record.receipt.key == key:
                        return record
            start = end
        return None

    def __iter__(self) -> Iterator[KeyRecord]:
        for segment in self._index.segments:
            yield from self._receipts(segment)

    def extend(self, records: dict[bytes, KeyRecord]) -> tuple[Checkpoint, list[str]]:
        """Write the files for a checkpoint that also has these keys. Returns it and their names."""
        token = self._fs.token()
        newest_ns = max(record.receipt.time_ns for record in records.values())
        segments = [*self._index.segments, Segment(token, len(records), newest_ns)]
        hashes = self._index.hashes + b"".join(map(xxh3_64_digest, records))
        checkpoint = structs.replace(self._checkpoint, key_index=token)
        checkpoint.segments_written += 1
        while len(hashes) // _HASH_BYTES - segments[0].count >= RECEIPTS_KEPT:
            oldest = segments.pop(0)
            hashes = hashes[oldest.count * _HASH_BYTES :]
            checkpoint.since_ns = max(checkpoint.since_ns, oldest.last_time_ns + 1000)
            checkpoint.segments_dropped += 1
        self._checkpoint, self._index = checkpoint, Index(segments, hashes)
        files = {f"{token}.receipts": list(records.values()), f"{token}.index": self._index}
        for name, record in files.items():
            write_private(self._fs, self._folder, name, *seal(record))
        return checkpoint, list(files)

    def remove_unused(self) -> None:
        used = {f"{segment.token}.receipts" for segment in self._index.segments}
        used.add(f"{self._checkpoint.key_index}.index")
        for name in self._fs.list_folder(self._folder):
            if name not in used:
                self._fs.remove(self._folder, name)
