"""Staged entries over a baseline, what they rely on, and the way back from each revision."""

import enum
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct, structs

from txcommit.errors import LimitExceeded
from txcommit.plan import Entry, join
from txcommit.staging import delta
from txcommit.staging.baseline import Baseline, Detail, file_too_large, transaction_too_large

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
    def __init__(self, baseline: Baseline) -> None:
        self.baseline = baseline
        self.staged: dict[str, Entry | None] = {}
        self.relied: set[str] = set()
        """The paths whose state in the baseline must still hold at commit."""
        self.read: set[str] = set()
        """Those that the caller has looked at. Taking an edit back does not release them."""
        self.log: Log | None = None
        self.direct_folders: set[str] = set()
        """Folders that are relied on, with all above them, and reached through no link."""
        self.moved_to: dict[str, set[str]] = {}
        """Where the entries are staged that came from each path."""
        # With these, no call has to look through all that is staged or all of a folder.
        self._staged_names: defaultdict[str, set[str]] = defaultdict(set)
        self._seen_names: defaultdict[str, set[str]] = defaultdict(set)
        """In each folder, at least the names that are relied on or have such a path under them."""
        self._entry_counts: defaultdict[str, int] = defaultdict(int)
        """How many entries are staged in each folder, deletions aside."""
        self._untouched: dict[str, list[str]] = {}
        """Names that a folder had on disk, and that were not staged, when it was last listed."""
        self._sizes: dict[str, int] = {}
        self._bytes = 0
        self._files = 0

    def base(self, path: str, detail: Detail = "version") -> Entry | None:
        """What is on disk. The commit then relies on it."""
        if path in self.relied:
            entry = self.baseline.entries[path]
        else:
            entry = self.baseline.entry(path, detail)
            self._rely_on(path)
            if self.log is not None:
                self.log.relied.append(path)
        if self.log is None:
            self.read.add(path)
        return entry

    def _rely_on(self, path: str) -> None:
        self.relied.add(path)
        while path:
            path, _, name = path.rpartition("/")
            if name in (names := self._seen_names[path]):
                break
            names.add(name)

    def look(self, path: str) -> Entry | None:
        """What is there as staged. A file's content may have been left on disk."""
        return self.staged[path] if path in self.staged else self.base(path)

    def get(self, path: str) -> Entry | None:
        """As `look`, with a file's content. Raises LimitExceeded if that is too large."""
        entry = self.staged[path] if path in self.staged else self.base(path, "content")
        if entry is None or entry.size < 0:
            return entry
        assert entry.origin is not None
        return structs.replace(entry, data=self.baseline.content(entry.origin), size=-1)

    def get_if_it_fits(self, path: str) -> Entry | None:
        """For a deletion, which needs the content only for the diff and the history."""
        try:
            return self.get(path)
        except LimitExceeded:
            return self.look(path)

    def peek(self, path: str) -> Entry | None:
        """The kind of what is there, and a link's target, without relying on either."""
        if path in self.staged:
            return self.staged[path]
        if path in self.baseline.entries:
            return self.baseline.entries[path]
        return self.baseline.read_now(path, "kind")

    def staged_names(self, folder: str) -> list[str]:
        return sorted(self._staged_names.get(folder, ()))

    def has_staged_names(self, folder: str) -> bool:
        return bool(self._staged_names.get(folder))

    def relied_under(self, folder: str) -> Iterator[str]:
        """All that is staged under the folder is among these."""
        for name in self._seen_names.get(folder, ()):
            if (path := join(folder, name)) in self.relied:
                yield path
            yield from self.relied_under(path)

    def names(self, folder: str) -> list[str]:
        """What the folder holds now. Its listing on disk becomes part of what is relied on."""
        base = self.base(folder)
        on_disk = self.baseline.listing(folder) if base and base.kind == "folder" else ()
        return sorted(
            name
            for name in {*on_disk, *self._staged_names.get(folder, ())}
            if self.staged.get(join(folder, name), UNSTAGED) is not None
        )

    def looks_empty(self, folder: str) -> bool:
        """As `names`, but a folder that is not empty is not relied on to stay as it is."""
        if self._entry_counts.get(folder):
            return False
        untouched = self._untouched.setdefault(folder, [])
        while untouched and join(folder, untouched[-1]) in self.staged:
            untouched.pop()
        if not untouched and self.baseline.is_folder(folder):
            on_disk = self.baseline.listings.get(folder) or self.baseline.list_now(folder)
            untouched += (name for name in on_disk if join(folder, name) not in self.staged)
        return not untouched and not self.names(folder)

    def put(self, path: str, entry: Entry | None) -> None:
        if path not in self.relied:
            self.base(path)
        self.set(path, entry)
        limits = self.baseline.limits
        if self._sizes[path] > limits.file_bytes:
            raise file_too_large(self._sizes[path], limits, path)
        if self._bytes > limits.transaction_bytes:
            raise transaction_too_large(limits, path)
        if self._files > limits.paths or len(self.staged) > 2 * limits.paths:
            raise LimitExceeded(
                f"With {path!r} the transaction would pass its limit of {limits.paths} paths. "
                "Split it.",
                paths=[path],
            )

    def set(self, path: str, entry: Staged) -> None:
        parent, _, name = path.rpartition("/")
        previous = self._unstage(path, parent, name) if path in self.staged else UNSTAGED
        if self.log is not None and path not in self.log.before:
            self.log.before[path] = previous
        if entry is UNSTAGED or (entry is not None and entry.kind == "link"):
            self.direct_folders.clear()
        if entry is UNSTAGED:
            return
        size = 0
        if entry is not None:
            self._entry_counts[parent] += 1
            origin = entry.origin
            if origin is not None and origin != path:
                self.moved_to.setdefault(origin, set()).add(path)
            # Bytes that are already on disk, as in a move, count against no limit.
            original = None if origin is None else self.baseline.entries[origin]
            if original is None or original.version != entry.version:
                size = len(entry.data)
        self.staged[path] = entry
        self._staged_names[parent].add(name)
        self._files += entry is None or entry.kind != "folder"
        self._sizes[path] = size
        self._bytes += size

    def _unstage(self, path: str, parent: str, name: str) -> Entry | None:
        entry = self.staged.pop(path)
        self._staged_names[parent].remove(name)
        self._files -= entry is None or entry.kind != "folder"
        self._bytes -= self._sizes.pop(path)
        if entry is not None:
            self._entry_counts[parent] -= 1
            if entry.origin is not None and entry.origin != path:
                self.moved_to[entry.origin].remove(path)
                if not self.moved_to[entry.origin]:
                    del self.moved_to[entry.origin]
        return entry

    def release(self, path: str) -> None:
        """Stop relying on the path, so that the next look at it goes to the disk."""
        baseline = self.baseline
        self.direct_folders.clear()
        if path in self.relied:
            if self.log is not None:
                self.log.released[path] = baseline.entries[path], baseline.listings.get(path)
            self.relied.discard(path)
            self.read.discard(path)
        baseline.forget(path)
        self._untouched.pop(path, None)
        if not self._seen_names.get(path):
            parent, _, name = path.rpartition("/")
            self._seen_names[parent].discard(name)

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
            for path, (entry, listing) in log.released.items():
                self.baseline.remember(path, entry, listing)
                self._rely_on(path)
                inverse.relied.append(path)
            for path, before in log.before.items():
                if path in log.deltas:
                    after = self.staged[path]
                    assert isinstance(before, Entry) and after is not None
                    before = structs.replace(before, data=delta.apply(after.data, log.deltas[path]))
                self.set(path, before)
            for path in reversed(log.relied):
                if path not in self.read:
                    self.release(path)
        finally:
            self.log = None
        return inverse
