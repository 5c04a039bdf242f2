"""The packs in one history folder, by name: `<sequence>-<commit>-<bytes>.pack` or `.pending`."""

import re
from collections import deque
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakKeyDictionary

from txcommit.fs import FileSystem, Handle
from txcommit.models import HistoryLimits

_NAME = re.compile(r"(\d{1,20})-([0-9a-f]{16})-(\d{1,20})\.(pack|pending)")
_SHELVES_REMEMBERED = 64


class Stored(NamedTuple):
    sequence: int
    commit_id: str
    size: int
    name: str


class Shelf:
    def __init__(self, names: list[str]) -> None:
        matches = filter(None, map(_NAME.fullmatch, names))
        found = sorted(Stored(int(each[1]), each[2], int(each[3]), each[0]) for each in matches)
        self.packs = deque(each for each in found if each.name.endswith(".pack"))
        """Oldest first."""
        self.pending = [each for each in found if each.name.endswith(".pending")]
        self._total_bytes = sum(pack.size for pack in self.packs)

    def add_pending(self, commit_id: str, size: int, time_ns: int) -> str:
        # The time, unless the clock has gone back.
        sequence = max(time_ns, self.packs[-1].sequence + 1 if self.packs else 0)
        name = f"{sequence}-{commit_id}-{size}.pending"
        self.pending.append(Stored(sequence, commit_id, size, name))
        return name

    def settle(self, fs: FileSystem, folder: Handle, committed_id: str | None) -> None:
        """Keep that commit's pending pack, and remove any other."""
        while self.pending:
            sequence, commit_id, size, name = self.pending.pop()
            with suppress(FileNotFoundError):
                if commit_id == committed_id:
                    kept = Stored(sequence, commit_id, size, name.removesuffix("pending") + "pack")
                    fs.replace(folder, name, folder, kept.name)
                    self.packs.append(kept)
                    self._total_bytes += size
                else:
                    fs.remove(folder, name)

    def prune(self, fs: FileSystem, folder: Handle, limits: HistoryLimits) -> int:
        before = len(self.packs)
        while self.packs and (
            len(self.packs) > limits.commits or self._total_bytes > limits.total_bytes
        ):
            oldest = self.packs.popleft()
            self._total_bytes -= oldest.size
            with suppress(FileNotFoundError):
                fs.remove(folder, oldest.name)
        return before - len(self.packs)


# Listing a hundred names would be a third of a small commit's work, so a shelf is kept for as
# long as its folder's change time says that nobody else has touched it.
_remembered: WeakKeyDictionary[FileSystem, dict[tuple[int, int], tuple[int, Shelf]]]
_remembered = WeakKeyDictionary()


def _current(fs: FileSystem, folder: Handle, *, take: bool) -> Shelf:
    stat, shelves = fs.fstat(folder), _remembered.get(fs, {})
    fetch = shelves.pop if take else shelves.get
    ctime_ns, shelf = fetch((stat.st_dev, stat.st_ino), (None, None))
    return shelf if shelf and ctime_ns == stat.st_ctime_ns else Shelf(fs.list_folder(folder))


def borrow(fs: FileSystem, folder: Handle) -> Shelf:
    """For the holder of the workspace lock. After an error, it is simply not given back."""
    return _current(fs, folder, take=True)


def peek(fs: FileSystem, folder: Handle) -> list[Stored]:
    """The packs, oldest first, with or without the lock."""
    return list(_current(fs, folder, take=False).packs)


def give_back(fs: FileSystem, folder: Handle, shelf: Shelf) -> None:
    shelves = _remembered.setdefault(fs, {})
    if len(shelves) >= _SHELVES_REMEMBERED:
        shelves.clear()
    stat = fs.fstat(folder)
    shelves[stat.st_dev, stat.st_ino] = stat.st_ctime_ns, shelf
