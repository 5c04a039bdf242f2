"""A project's history, in the state directory: one pack for each commit, and its snapshots.

    <sequence>-<commit>-<bytes>[-<author>].pack   a commit, with a hash of its author if it has one
    <the same>.pending                            one whose outcome is not yet known
    <sequence>-<author>.forgotten                 the last of that author's packs that was pruned
    changed                                       a token, which every writer renews first
    snapshots/                                    see `snapshots`

A pack's name is durable before its commit touches a file. Its content is never synced, and the
commit does not fail for want of it. A name without sound content is a gap: the commit is listed,
and cannot be undone.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Self

from msgspec import Struct, structs
from xxhash import xxh3_64_hexdigest

from txcommit.disk.barrier import Barrier, barrier
from txcommit.disk.files import (
    Closing,
    list_path,
    open_or_create,
    open_private_folder,
    open_private_path,
    read_file,
    stat_path,
    state_errors,
    write_parts,
    write_private,
)
from txcommit.disk.fingerprint import NOTHING, observe
from txcommit.disk.folders import Folders
from txcommit.disk.lock import Locked
from txcommit.errors import LimitExceeded, NotFound, RecoveryPending
from txcommit.fs import FileSystem, Handle
from txcommit.history.packs import Heading, PackReader, encode_gap, encode_pack, fits
from txcommit.journal.records import ReceiptRecord, encode_files, to_receipt
from txcommit.models import HistoryLimits, Receipt
from txcommit.plan import Entry, Summary, split

_NAMES = re.compile(
    r"/((\d{1,20})-([0-9a-f]{16})-(\d{1,20})(?:-([0-9a-f]{16}))?\.(?:pack|pending))(?=/)", re.ASCII
)
_FORGOTTEN = re.compile(r"/(\d{1,20})-([0-9a-f]{16})\.forgotten(?=/)", re.ASCII)
SNAPSHOTS = "snapshots"
NO_CHANGE_PREFIX = "0" * 8
"""Begins the id of a commit that changed nothing, and so needs no pack to be undone."""
_CHANGED = "changed"
_TOKEN_BYTES = 16
_NO_LIMITS = HistoryLimits(1 << 62, 1 << 62)


class Stored(Struct, order=True, gc=False):
    sequence: int
    commit_id: str
    size: int
    name: str
    author: str = ""


def author_hash(author: bytes | None) -> str:
    """In a pack's name, which outlasts a crash that takes its content."""
    return "" if author is None else xxh3_64_hexdigest(author)


class Index:
    """The packs in a folder, by their names. Oldest first."""

    def __init__(self, names: list[str]) -> None:
        joined = f"/{'/'.join(names)}/"
        matches = _NAMES.findall(joined)
        found = sorted([Stored(int(at), id, int(n), name, by) for name, at, id, n, by in matches])
        self.has_snapshots = f"/{SNAPSHOTS}/" in joined
        forgotten = _FORGOTTEN.findall(joined) if self.has_snapshots else ()
        self.forgotten = {author: int(at) for at, author in sorted(forgotten)}
        """A rewind must know if it can no longer tell another author's commits."""
        self.packs = deque([each for each in found if each.name.endswith(".pack")])
        self.pending = [each for each in found if each.name.endswith(".pending")]
        self.total_bytes = sum([pack.size for pack in self.packs])
        self.token = b""

    @property
    def last_sequence(self) -> int:
        return max([self.packs[-1].sequence if self.packs else 0, *self.forgotten.values()])

    def authors_after(self, sequence: int) -> list[str]:
        commits = [*self.forgotten.items(), *((it.author, it.sequence) for it in self.packs)]
        return sorted({author for author, at in commits if author and at > sequence})


class History:
    """Reads one project's packs. `is_ours` sorts out a folder that an earlier project shared."""

    def __init__(
        self,
        fs: FileSystem,
        path: str,
        limits: HistoryLimits | None,
        is_ours: Callable[[str], bool] | None = None,
    ) -> None:
        self.fs = fs
        self.path = path
        self.limits = limits if limits and limits.commits else None
        self._is_ours = is_ours
        self.last_gap = ""
        """An id for the commits that a host with another state directory has made since."""
        # Listing a hundred names would be a third of a small commit's work.
        self.known: Index | None = None

    def is_unsettled(self) -> bool:
        """Whether a pack still waits for its commit's outcome."""
        fs, known = self.fs, self.known
        with suppress(OSError), Closing(fs, fs.open_path(self.path)) as folder:
            if known and known.token == read_file(fs, folder, _CHANGED) and not known.pending:
                return False
            return ".pending" in "".join(fs.list_folder(folder))
        return False

    def _read(self, pack: Stored) -> Iterator[PackReader]:
        """Yields once, unless the pack is gone, spoilt or another user's."""
        fs = self.fs
        with (
            suppress(FileNotFoundError, PermissionError, RecoveryPending),
            Closing(fs, fs.open_path(self.path)) as folder,
            Closing(fs, fs.open_file(folder, pack.name)) as file,
        ):
            yield PackReader(fs, file)

    def headings(self, packs: Iterable[Stored]) -> Iterator[tuple[Stored, Heading | None, bool]]:
        """Each of our packs, its heading if that is sound, and whether it can be undone."""
        for pack in packs:
            found = [(each.heading, each.is_whole(pack.size)) for each in self._read(pack)]
            heading, whole = found[0] if found else (None, False)
            if self._is_ours is None or heading is None or self._is_ours(heading.workspace):
                yield pack, heading, whole

    def index(self) -> Index:
        index = Index(list_path(self.fs, self.path))
        packs = index.packs
        if self.last_gap and packs and all(pack.commit_id != self.last_gap for pack in packs):
            sequence = max(pack.sequence for pack in [packs[-1], *index.pending]) + 1
            packs.append(Stored(sequence, self.last_gap, 0, f"{sequence}-{self.last_gap}-0.pack"))
        return index

    def used_ns(self) -> int:
        """When a commit last began, by the file system's clock. 0 if that is not known."""
        with suppress(PermissionError):
            return (
                stat.st_mtime_ns if (stat := stat_path(self.fs, f"{self.path}/{_CHANGED}")) else 0
            )
        return 0

    def receipts(self, packs: Iterable[Stored] | None = None) -> list[Receipt]:
        """Of these packs, or of all from the newest."""
        found = []
        for pack, heading, whole in self.headings(
            reversed(self.index().packs) if packs is None else packs
        ):
            time_ns = min(pack.sequence, (1 << 63) - 1)
            gap = ReceiptRecord(pack.commit_id, time_ns, None, "", encode_files([]))
            try:
                found.append(to_receipt(heading.receipt if heading else gap, whole))
            except RecoveryPending:
                found.append(to_receipt(gap, False))
        return found

    def keyed(self, written_after_ns: int = -1) -> dict[bytes, ReceiptRecord]:
        readers = (reader for pack in self.index().packs for reader in self._read(pack))
        headings = (it.heading for it in readers if it.written_ns > written_after_ns)
        found = (it.receipt for it in headings if not self._is_ours or self._is_ours(it.workspace))
        return {receipt.key: receipt for receipt in found if receipt.key is not None}

    def _find(self, commit_id: str) -> tuple[Stored, Heading | None, bool] | None:
        packs = (pack for pack in self.index().packs if pack.commit_id == commit_id)
        return next(self.headings(packs), None)

    def can_undo(self, commit_id: str) -> bool:
        with suppress(OSError):
            return (found := self._find(commit_id)) is not None and found[2]
        return False

    def load(self, commit_id: str) -> Summary:
        fs, found = self.fs, self._find(commit_id)
        if found is None and re.fullmatch(f"{NO_CHANGE_PREFIX}[0-9a-f]{{8}}", commit_id):
            return Summary([], [], [])
        if found is None:
            raise NotFound(
                f"The history has no commit {commit_id!r}. It was never made here, or is no "
                "longer retained."
            )
        if not found[2]:
            raise LimitExceeded(
                f"The commit {commit_id!r} cannot be shown or undone, because the history does not "
                "hold its contents. It was too large, the history was off, the disk was full, a "
                "crash came first, or it was made by another user or with another state directory. "
                "Earlier commits can still be undone by their ids.",
                action="ask_user",
            )
        with (
            Closing(fs, fs.open_path(self.path)) as folder,
            Closing(fs, fs.open_file(folder, found[0].name)) as file,
        ):
            return PackReader(fs, file).summary()

    def has_landed(self, pack: Stored, folders: Folders) -> bool | None:
        """For a pending pack that no record explains. None unless all files are old, or all new."""

        def holds(path: str, entry: Entry | None) -> bool:
            parent, name = split(path)
            folder = folders.find(parent)
            seen = (NOTHING if folder is None else observe(self.fs, folder, name)).fingerprint
            if entry is None:
                return not seen
            return entry.mode in (None, seen.mode) and entry.version == seen.version

        for reader in self._read(pack):
            with suppress(RecoveryPending):
                files = reader.summary().files
                if files and all(holds(it.old_path or it.path, it.old) for it in files):
                    return False
                if files and all(holds(it.path, it.new) for it in files):
                    return True
        return None


class LockedHistory:
    """The history, for the holder of the workspace lock. A `with` block closes it."""

    def __init__(self, history: History, locked: Locked) -> None:
        self._history = history
        self._locked = locked
        self._fs = fs = history.fs
        self.folder = open_private_path(fs, history.path)
        try:
            self.index = self._take_index()
        except BaseException:
            fs.close(self.folder)
            raise

    def _take_index(self) -> Index:
        fs, known = self._fs, self._history.known
        self._history.known = None
        with Closing(fs, open_or_create(fs, self.folder, _CHANGED)) as file:
            if known is None or fs.read(file, _TOKEN_BYTES) != known.token:
                known = Index(fs.list_folder(self.folder))
            known.token = fs.token().encode()
            fs.write(file, known.token)
        return known

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._fs.close(self.folder)

    def take_over(self, old: History) -> None:
        """Bring in the packs of another folder, and write the gap that `old` only shows."""
        fs, index = self._fs, old.index()
        with Closing(fs, fs.open_path(old.path)) as folder:
            for pack, _, _ in old.headings([*index.packs, *index.pending]):
                if fs.stat(folder, pack.name) is None:
                    write_private(fs, self.folder, pack.name)
                elif old.path != self._history.path:
                    fs.replace(folder, pack.name, self.folder, pack.name)

    def settle(self, outcomes: dict[str, bool]) -> None:
        """Keep or remove each pending pack, given whether its commit happened, and prune."""
        fs, index, history = self._fs, self.index, self._history
        while index.pending:
            pack = index.pending[0]
            committed = outcomes.get(pack.commit_id)
            with suppress(FileNotFoundError):
                if (
                    committed is None
                    and (committed := history.has_landed(pack, self._locked)) is None
                ):
                    # A gap, which vouches for no key.
                    self._empty(pack.name)
                if committed is not False:
                    kept = structs.replace(pack, name=pack.name.removesuffix("pending") + "pack")
                    fs.replace(self.folder, pack.name, self.folder, kept.name)
                    index.packs.append(kept)
                    index.total_bytes += kept.size
                else:
                    fs.remove(self.folder, pack.name)
            del index.pending[0]
        self.prune(history.limits or _NO_LIMITS)

    def _empty(self, name: str) -> None:
        fs = self._fs
        # Another user's pack reads as a gap already.
        with suppress(PermissionError):
            file = fs.open_file(self.folder, name, write=True)
            try:
                fs.truncate(file, 0)
            except BaseException:
                fs.close(file)
                raise
            barrier(fs, Barrier.GAP, [file])

    def prune(self, limits: HistoryLimits) -> int:
        """Forget the oldest commits until the rest fit. Returns how many were forgotten."""
        index, packs = self.index, self.index.packs
        before = len(packs)
        while packs and (len(packs) > limits.commits or index.total_bytes > limits.total_bytes):
            if packs[0].author and index.has_snapshots:
                self._note_forgotten(packs[0].author, packs[0].sequence)
            with suppress(FileNotFoundError):
                self._fs.remove(self.folder, packs[0].name)
            index.total_bytes -= packs.popleft().size
        self._history.known = index
        return before - len(packs)

    def _note_forgotten(self, author: str, sequence: int) -> None:
        fs, forgotten, name = self._fs, self.index.forgotten, f"{sequence}-{author}.forgotten"
        if author in forgotten:
            fs.replace(self.folder, f"{forgotten[author]}-{author}.forgotten", self.folder, name)
        else:
            write_private(fs, self.folder, name)
        forgotten[author] = sequence

    def before_snapshot(self) -> int:
        """Returns the sequence of the last commit."""
        self._fs.close(open_private_folder(self._fs, self.folder, SNAPSHOTS))
        self.index.has_snapshots, self._history.known = True, self.index
        return self.index.last_sequence

    def drop_forgotten(self, up_to: int) -> None:
        """The notes that no snapshot is old enough to need."""
        for author, sequence in list(self.index.forgotten.items()):
            if sequence <= up_to:
                self._fs.remove(self.folder, f"{sequence}-{author}.forgotten")
                del self.index.forgotten[author]


class PendingPack:
    """One commit's place in the history, or nothing for a `save`. A `with` block closes it."""

    def __init__(
        self, history: History | None, locked: Locked, receipt: ReceiptRecord, summary: Summary
    ) -> None:
        self._history = history
        self._locked = locked
        self._receipt = receipt
        self._summary = summary
        self._open: LockedHistory | None = None
        self.undoable = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._open is not None:
            self._open.__exit__()

    def write(self) -> None:
        """With the history off, one gap stands after the older packs."""
        history, receipt = self._history, self._receipt
        if history is None:
            return
        fs, limits, parts = history.fs, history.limits, []
        whole = limits is not None and fits(self._summary, limits)
        if whole:
            parts = encode_pack(Heading(receipt), self._summary, self._locked)
        elif limits is not None:
            parts = encode_gap(Heading(receipt), limits.total_bytes)
        with state_errors(history.path):
            self._open = opened = LockedHistory(history, self._locked)
            if opened.index.pending:
                opened.settle({})
            packs = opened.index.packs
            if limits is None and not (receipt.author or (packs and packs[-1].size)):
                return
            # The time, unless the clock has gone back.
            sequence = max(receipt.time_ns, opened.index.last_sequence + 1)
            size, author = sum(map(len, parts)), author_hash(receipt.author)
            name = f"{sequence}-{receipt.id}-{size}{author and '-'}{author}.pending"
            opened.index.pending.append(Stored(sequence, receipt.id, size, name, author))
            file = fs.create_file(opened.folder, name, 0o600)
        with suppress(OSError):
            with Closing(fs, file):
                try:
                    write_parts(fs, file, parts)
                except OSError:
                    fs.truncate(file, 0)  # The commit may need the room.
                    raise
            self.undoable = whole

    def for_barrier(self) -> Iterator[Handle]:
        if self._open is not None:
            yield self._locked.fs.open_folder(self._open.folder, ".")

    def settle(self, *, committed: bool) -> None:
        if self._open is not None:
            self._open.settle({self._receipt.id: committed})
