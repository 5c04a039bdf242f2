"""Staged entries over a snapshot, what they rely on, and the way back from each revision."""

import enum

from msgspec import Struct, structs

from txcommit.errors import LimitExceeded
from txcommit.plan import Entry, join, split
from txcommit.staging import delta
from txcommit.staging.snapshot import Snapshot, check_size, check_total

_DELTA_FROM_BYTES = 16 << 10


class _Unstaged(enum.Enum):
    UNSTAGED = enum.auto()


UNSTAGED = _Unstaged.UNSTAGED
Staged = Entry | None | _Unstaged
"""None is a deletion."""


class Log(Struct):
    """How to take one revision back."""

    before: dict[str, Staged] = {}
    deltas: dict[str, delta.Delta] = {}
    """For entries in `before` whose data was taken out, against the entry that followed."""
    relied: list[str] = []
    released: dict[str, tuple[Entry | None, frozenset[str] | None]] = {}


class Overlay:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.staged: dict[str, Entry | None] = {}
        self.relied: set[str] = set()
        """The paths whose state in the snapshot must still hold at commit."""
        self.read: set[str] = set()
        """Those that the caller has looked at. Taking an edit back does not release them."""
        self.log: Log | None = None
        self.direct_folders: set[str] = set()
        """Folders that are relied on, with all above them, and reached through no link."""
        self._names: dict[str, set[str]] = {}
        self._bytes = 0
        self._files = 0

    def base(self, path: str) -> Entry | None:
        if path in self.relied:
            entry = self.snapshot.entries[path]
        else:
            entry = self.snapshot.entry(path)
            self.relied.add(path)
            if self.log is not None:
                self.log.relied.append(path)
        if self.log is None:
            self.read.add(path)
        return entry

    def get(self, path: str) -> Entry | None:
        return self.staged[path] if path in self.staged else self.base(path)

    def peek(self, path: str) -> Entry | None:
        """The kind of what is there, and a link's target, without relying on either."""
        if path in self.staged:
            return self.staged[path]
        if path in self.snapshot.entries:
            return self.snapshot.entries[path]
        return self.snapshot.load(path, with_content=False)

    def staged_names(self, folder: str) -> list[str]:
        return sorted(self._names.get(folder, ()))

    def names(self, folder: str) -> list[str]:
        """What the folder holds now. Its listing on disk becomes part of what is relied on."""
        base = self.base(folder)
        on_disk = self.snapshot.listing(folder) if base and base.kind == "folder" else ()
        return sorted(
            name
            for name in {*on_disk, *self.staged_names(folder)}
            if self.staged.get(join(folder, name), UNSTAGED) is not None
        )

    def looks_empty(self, folder: str) -> bool:
        """As `names`, but a folder that is not empty is not relied on to stay as it is."""
        if any(self.staged[join(folder, name)] for name in self._names.get(folder, ())):
            return False
        if folder not in self.snapshot.listings and self.snapshot.is_folder(folder):
            on_disk = self.snapshot.list_now(folder)
            if any(join(folder, name) not in self.staged for name in on_disk):
                return False
        return not self.names(folder)

    def put(self, path: str, entry: Entry | None) -> None:
        if path not in self.relied:
            self.base(path)
        self.set(path, entry)
        limits = self.snapshot.limits
        if entry is not None:
            check_size(len(entry.data), limits, path)
            check_total(self._bytes, limits, path)
        if self._files > limits.paths or len(self.staged) > 2 * limits.paths:
            raise LimitExceeded(
                f"With {path!r} the transaction would pass its limit of {limits.paths} paths. "
                "Split it.",
                paths=[path],
            )

    def set(self, path: str, entry: Staged) -> None:
        previous = self.staged.get(path, UNSTAGED)
        if self.log is not None:
            self.log.before.setdefault(path, previous)
        if previous is not UNSTAGED:
            self._count(previous, -1)
        self._count(entry, 1)
        if entry is UNSTAGED or (entry is not None and entry.kind == "link"):
            self.direct_folders.clear()
        parent, name = split(path)
        if entry is UNSTAGED:
            self.staged.pop(path, None)
            self._names.get(parent, set()).discard(name)
        else:
            self.staged[path] = entry
            self._names.setdefault(parent, set()).add(name)

    def _count(self, entry: Staged, sign: int) -> None:
        if entry is None:
            self._files += sign
        elif entry is not UNSTAGED and entry.kind != "folder":
            self._files += sign
            self._bytes += sign * len(entry.data)

    def release(self, path: str) -> None:
        """Stop relying on the path, so that the next look at it goes to the disk."""
        snapshot = self.snapshot
        self.direct_folders.clear()
        if path in self.relied:
            if self.log is not None:
                self.log.released[path] = snapshot.entries[path], snapshot.listings.get(path)
            self.relied.discard(path)
            self.read.discard(path)
        snapshot.forget(path)

    def compress(self, log: Log) -> None:
        for path, before in log.before.items():
            if isinstance(before, Entry) and len(before.data) > _DELTA_FROM_BYTES:
                after = self.staged.get(path)
                if after is not None and after.data is not before.data:
                    log.deltas[path] = delta.between(after.data, before.data)
                    log.before[path] = structs.replace(before, data=b"")

    def take_back(self, log: Log) -> Log:
        """Undo one revision. Taking back the log that this returns redoes it."""
        inverse = self.log = Log()
        try:
            for path, before in log.before.items():
                if path in log.deltas:
                    after = self.staged[path]
                    assert isinstance(before, Entry) and after is not None
                    before = structs.replace(before, data=delta.apply(after.data, log.deltas[path]))
                self.set(path, before)
            for path, (entry, listing) in log.released.items():
                self.snapshot.remember(path, entry, listing)
                self.relied.add(path)
                inverse.relied.append(path)
            for path in log.relied:
                if path not in self.read:
                    self.release(path)
        finally:
            self.log = None
        return inverse
