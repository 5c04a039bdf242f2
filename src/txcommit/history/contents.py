"""The contents in a pack: each once, under its version, in blocks that zstd compresses.

Many small files share a block, which compresses far better than each alone.
"""

import sys
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING

from msgspec import Struct

from txcommit.journal.frames import damaged
from txcommit.journal.records import Count
from txcommit.plan import version_of

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

if TYPE_CHECKING:
    from concurrent.futures import Future

BLOCK_BYTES = 1 << 20
QUICKLY, WELL = -1, 3
"""zstd's levels. A commit is waited for far more often than a snapshot's first run."""
_VERSION_DIGITS = 32


class Table(Struct, array_like=True):
    versions: bytes
    sizes: list[Count]
    blocks: list[tuple[Count, Count]]
    """For each: its compressed length, and how many contents it holds."""

    def __post_init__(self) -> None:
        count = sum([count for _, count in self.blocks])
        if not count == len(self.sizes) == len(self.versions) * 2 / _VERSION_DIGITS:
            raise ValueError("its table does not add up")


def _in_a_thread(work: Callable[[], bytes]) -> "Future[bytes] | None":
    """None where no thread can start, as while Python exits."""
    with suppress(RuntimeError):
        from concurrent.futures import ThreadPoolExecutor

        thread = ThreadPoolExecutor(1)
        future = thread.submit(work)
        thread.shutdown(wait=False)
        return future
    return None


class ContentsWriter:
    """With `aside`, a full block is compressed in a thread while the next one fills."""

    def __init__(self, level: int, *, aside: bool = False) -> None:
        self._level = level
        self._aside = aside
        self._compressing: Future[bytes] | None = None
        self.sizes: dict[str, int] = {}
        self._waiting: list[bytes] = []
        self._waiting_bytes = 0
        self._blocks: list[bytes] = []
        self._counts: list[int] = []
        self.stored_bytes = 0

    def add(self, version: str, data: bytes) -> None:
        if version not in self.sizes:
            if self._waiting_bytes + len(data) > BLOCK_BYTES:
                self._close_block()
            self.sizes[version] = len(data)
            self._waiting.append(data)
            self._waiting_bytes += len(data)
            if self._waiting_bytes > BLOCK_BYTES:
                self._close_block()

    def _close_block(self, *, is_last: bool = False) -> None:
        if self._compressing is not None:
            self._keep(self._compressing.result())
            self._compressing = None
        if self._waiting:
            data = b"".join(self._waiting)
            if self._aside and not is_last:
                self._compressing = _in_a_thread(partial(zstd.compress, data, self._level))
            if self._compressing is None:
                self._keep(zstd.compress(data, self._level))
            self._counts.append(len(self._waiting))
            self._waiting, self._waiting_bytes = [], 0

    def _keep(self, block: bytes) -> None:
        self._blocks.append(block)
        self.stored_bytes += len(block)

    def finish(self) -> tuple[Table, list[bytes]]:
        self._close_block(is_last=True)
        blocks = list(zip(map(len, self._blocks), self._counts, strict=True))
        return Table(
            bytes.fromhex("".join(self.sizes)), [*self.sizes.values()], blocks
        ), self._blocks


Read = Callable[[int, int], bytes]
"""Given a size, and an offset from the first block."""


class ContentsReader:
    """A content is named by its place in the table. Raises RecoveryCorrupt for a damaged one."""

    def __init__(self, table: Table) -> None:
        digits = table.versions.hex()
        starts = range(0, len(digits), _VERSION_DIGITS)
        self.versions = [digits[at : at + _VERSION_DIGITS] for at in starts]
        self.sizes = table.sizes
        self._offsets = [0, *accumulate(table.sizes)]
        self._block_offsets = [0, *accumulate(length for length, _ in table.blocks)]
        self._firsts = [0, *accumulate(count for _, count in table.blocks)]

    def block_of(self, place: int) -> int:
        return bisect_right(self._firsts, place) - 1

    def stored_size(self, place: int) -> float:
        """Its share of its block."""
        block = self.block_of(place)
        length = self._block_offsets[block + 1] - self._block_offsets[block]
        return length * self.sizes[place] / (self._plain_size(block) or 1)

    def _plain_size(self, block: int) -> int:
        return self._offsets[self._firsts[block + 1]] - self._offsets[self._firsts[block]]

    def read_block(self, block: int, read: Read) -> bytes:
        start, end = self._block_offsets[block : block + 2]
        try:
            return zstd.ZstdDecompressor().decompress(
                read(end - start, start), self._plain_size(block)
            )
        except (zstd.ZstdError, OverflowError) as error:
            raise damaged("a block in it cannot be decompressed") from error

    def content(self, place: int, block: bytes) -> bytes:
        start = self._offsets[place] - self._offsets[self._firsts[self.block_of(place)]]
        data = block[start : start + self.sizes[place]]
        if version_of(data) != self.versions[place]:
            raise damaged("a file in it fails its checksum")
        return data

    def read_all(self, read: Read) -> dict[str, bytes]:
        found = {}
        for number, first in enumerate(self._firsts[:-1]):
            block = self.read_block(number, read)
            for place in range(first, self._firsts[number + 1]):
                found[self.versions[place]] = self.content(place, block)
        return found
