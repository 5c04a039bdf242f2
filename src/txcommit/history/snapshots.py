"""A project's snapshots, and the contents that they share.

    <sequence>-<id>-<bytes>-<user>.snapshot   a pack: a `SnapshotRecord`, a `Table`, new contents
    <the same>.contents                       a pack that only holds contents for others
    <id>.draft                                one that is not yet durable

1. A pack never changes, and gets its name only once it is durable. So a reader needs no lock: if a
   pack has gone, it lists the folder again.
2. A snapshot is named, and packs are removed, only under the workspace's lock. So all that a new
   snapshot refers to is there.
3. A pack's time is set back. If it or the size differs, every content is checked before it counts.

Each user has packs of their own, since root's are closed to others.
"""

import re
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from math import inf

from msgspec import Struct

from txcommit.disk.ancestors import private_ancestors
from txcommit.disk.barrier import Barrier, barrier
from txcommit.disk.files import Closing, open_private_path, write_parts
from txcommit.errors import LimitExceeded, RecoveryCorrupt, RecoveryVersionUnsupported
from txcommit.fs import FileSystem, Handle
from txcommit.history.contents import BLOCK_BYTES, WELL, ContentsReader, ContentsWriter, Table
from txcommit.history.packs import RecordReader, framed
from txcommit.history.trees import Node
from txcommit.journal.records import Count, TimeNs, Token

DRAFT = ".draft"
PACK_BYTES = 16 << 20
_NAME = re.compile(r"(\d{1,20})-([0-9a-f]{16})-(\d{1,20})-(\d+)\.(snapshot|contents)", re.ASCII)
_BLOCKS_KEPT = 16
# FAT's clock ticks no finer.
_TICK_NS = 2_000_000_000


class SnapshotRecord(Struct):
    id: Token
    time_ns: TimeNs
    root: Node
    after: Count
    """The sequence of the last commit before it."""
    label: bytes | None = None
    author: bytes | None = None
    head: bytes | None = None
    """Git's branch, or its commit where HEAD is detached. None outside a checkout."""
    authors: list[str] = []
    """The hashes of those who have committed since the snapshot before."""


class Pack(Struct, eq=False):
    sequence: int
    id: str
    size: int
    name: str
    stamp: tuple[int, int] = (0, 0)
    record: SnapshotRecord | None = None
    contents: ContentsReader | None = None
    offset: int = 0
    """Of its first block."""
    sound: list[int] = []
    """The places of the contents that count."""
    is_newer: bool = False
    """A later release wrote it."""

    @property
    def is_snapshot(self) -> bool:
        return self.name.endswith(".snapshot")


def _set_back_ns(sequence: int) -> int:
    return max(0, sequence // _TICK_NS - 1) * _TICK_NS


class Snapshots:
    """What one process knows of the folder. For one thread at a time."""

    def __init__(self, fs: FileSystem, path: str) -> None:
        self.fs = fs
        self.path = path
        self.packs: dict[str, Pack] = {}
        self.places: dict[str, tuple[Pack, int]] = {}
        self._blocks: OrderedDict[tuple[Pack, int], bytes] = OrderedDict()
        self._is_reachable = False

    def listed(self) -> list[Pack]:
        """Oldest first."""
        found = (pack for pack in self.packs.values() if pack.is_snapshot)
        return sorted(found, key=lambda pack: (pack.sequence, pack.id))

    def census(self) -> dict[str, int]:
        """How many sound contents each pack has. While no entry changes or goes, none is lost."""
        return {pack.id: len(pack.sound) for pack in self.packs.values()}

    def refresh(self) -> None:
        # A listing can miss a name that is being changed.
        while not self._read_folder():
            pass

    def _read_folder(self) -> bool:
        fs, packs, new = self.fs, {}, []
        try:
            folder = fs.open_path(self.path)
        except (FileNotFoundError, NotADirectoryError):
            self._is_reachable = False
        else:
            with Closing(fs, folder):
                user = str(fs.user())
                for found in map(_NAME.fullmatch, fs.list_folder(folder)):
                    if found is None or found[4] != user:
                        continue
                    if (stat := fs.stat(folder, found[0])) is None:
                        return False
                    pack, stamp = self.packs.get(found[2]), (stat.st_size, stat.st_mtime_ns)
                    if pack is None or pack.stamp != stamp:
                        pack = Pack(int(found[1]), found[2], int(found[3]), found[0], stamp)
                        try:
                            self._load(folder, pack)
                        except FileNotFoundError:
                            return False
                        new.append(pack)
                    pack.name, packs[pack.id] = found[0], pack
        if len(packs) - len(new) < len(self.packs):
            self.places, new = {}, list(packs.values())
            self._blocks.clear()
        self.packs = packs
        for pack in new:
            if pack.contents is not None:
                versions = pack.contents.versions
                self.places.update({versions[place]: (pack, place) for place in pack.sound})
        return True

    def _load(self, folder: Handle, pack: Pack) -> None:
        with (
            suppress(RecoveryCorrupt, RecoveryVersionUnsupported),
            Closing(self.fs, self.fs.open_file(folder, pack.name)) as file,
        ):
            reader = RecordReader(self.fs, file)
            try:
                pack.record = reader.record(SnapshotRecord | None)  # type: ignore[arg-type]
            except RecoveryVersionUnsupported:
                pack.is_newer = True
                return
            except RecoveryCorrupt:  # The contents after it may be sound, and others need them.
                pass
            contents = pack.contents = ContentsReader(reader.record(Table))
            pack.offset, pack.sound = reader.offset, list(range(len(contents.sizes)))
            if pack.stamp != (pack.size, _set_back_ns(pack.sequence)):
                pack.sound = list(_sound_places(contents, reader))

    def read(self, version: str, path: str) -> bytes:
        """`path` is only for the error."""
        for _ in range(4):
            if (found := self.places.get(version)) is not None:
                try:
                    return self._content(*found)
                except RecoveryCorrupt:
                    self._distrust(found[0])
                except FileNotFoundError:
                    pass
            self.refresh()
        raise RecoveryCorrupt(
            f"The history's copy of {path or '.'!r} is damaged or missing, so nothing was restored "
            "from it. The next snapshot stores such files anew, and other paths can still be "
            "rewound by name.",
            paths=[path or "."],
            action="ask_user",
        )

    def _content(self, pack: Pack, place: int) -> bytes:
        fs, contents = self.fs, pack.contents
        assert contents is not None
        key = pack, contents.block_of(place)
        if (block := self._blocks.pop(key, None)) is None:
            with self._opened(pack) as file:
                reader = RecordReader(fs, file)
                reader.offset = pack.offset
                block = contents.read_block(key[1], reader.read)
        if len(block) <= BLOCK_BYTES:
            self._blocks[key] = block
        if len(self._blocks) > _BLOCKS_KEPT:
            self._blocks.popitem(last=False)
        return contents.content(place, block)

    @contextmanager
    def _opened(self, pack: Pack, *, write: bool = False) -> Iterator[Handle]:
        fs = self.fs
        with (
            Closing(fs, fs.open_path(self.path)) as folder,
            Closing(fs, fs.open_file(folder, pack.name, write)) as file,
        ):
            yield file

    def _distrust(self, pack: Pack) -> None:
        """So that no later snapshot, in any process, counts on the damaged content."""
        with suppress(OSError), self._opened(pack, write=True) as file:
            self.fs.set_mtime(file, self.fs.now_ns())

    def write(self, table: Table, blocks: list[bytes], record: SnapshotRecord | None) -> Pack:
        """With a record it is a snapshot, which only the holder of the lock may write."""
        fs, parts = self.fs, [framed(record), framed(table), *blocks]
        pack_id = record.id if record else fs.token()
        sequence = max([fs.now_ns(), *(pack.sequence + 1 for pack in self.packs.values())])
        size, draft = sum(map(len, parts)), pack_id + DRAFT
        name = f"{sequence}-{pack_id}-{size}-{fs.user()}.{'snapshot' if record else 'contents'}"
        with Closing(fs, open_private_path(fs, self.path)) as folder:
            try:
                with Closing(fs, fs.create_file(folder, draft, 0o600)) as file:
                    write_parts(fs, file, parts)
                    fs.set_mtime(file, _set_back_ns(sequence))
                others = self._way_to_contents(folder) if record else ()
                barrier(fs, Barrier.SNAPSHOT, chain(_handle(fs, folder, draft), others))
                fs.replace(folder, draft, folder, name)
            except BaseException:
                with suppress(OSError):
                    fs.remove(folder, draft)
                raise
            if record is not None:
                barrier(fs, Barrier.SNAPSHOT_NAME, [fs.open_folder(folder, ".")])
                self._is_reachable = True
        return Pack(sequence, pack_id, size, name)

    def _way_to_contents(self, folder: Handle) -> Iterator[Handle]:
        """Whoever named the other packs, or made the folder, may have died before syncing."""
        yield self.fs.open_folder(folder, ".")
        if not self._is_reachable:
            yield from private_ancestors(self.fs, self.path)


def _handle(fs: FileSystem, folder: Handle, name: str) -> Iterator[Handle]:
    yield fs.open_file(folder, name)


def _sound_places(contents: ContentsReader, reader: RecordReader) -> Iterator[int]:
    number, block = -1, b""
    for place in range(len(contents.sizes)):
        with suppress(RecoveryCorrupt):
            if number != contents.block_of(place):
                number, block = contents.block_of(place), b""
                block = contents.read_block(number, reader.read)
            contents.content(place, block)
            yield place


class NewContents:
    """Takes what the store lacks, and writes a pack whenever it has enough for one."""

    def __init__(self, store: Snapshots, room_bytes: float = inf) -> None:
        self._store = store
        self.room_bytes = room_bytes
        self._contents = ContentsWriter(WELL, aside=True)
        self._written: set[str] = set()
        self.census = store.census()
        """Of the packs that `has` counts on."""

    def has(self, version: str) -> bool:
        return (
            version in self._store.places
            or version in self._contents.sizes
            or version in self._written
        )

    def add(self, version: str, data: bytes) -> None:
        self._contents.add(version, data)
        if self._contents.stored_bytes >= PACK_BYTES:
            self.write()

    def write(self, record: SnapshotRecord | None = None) -> None:
        contents, self._contents = self._contents, ContentsWriter(WELL, aside=True)
        if record is not None or contents.sizes:
            table, blocks = contents.finish()
            self.room_bytes -= contents.stored_bytes
            if self.room_bytes < 0:
                raise LimitExceeded(
                    "This snapshot alone would take more space than all may take together. Have "
                    "git ignore the largest files, or raise snapshot_bytes.",
                    action="ask_user",
                )
            pack = self._store.write(table, blocks, record)
            self.census[pack.id] = len(contents.sizes)
            self._written.update(contents.sizes)
