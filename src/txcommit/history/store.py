"""What undo needs: one pack for each commit, in the state directory.

A pack is written as `.pending` before its commit and renamed after it. No barrier protects it:
a power cut may cost the undo of the last commits, and the checksum then says so.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import takewhile

from txcommit.disk.files import (
    Closing,
    list_path,
    open_private_path,
    read_metadata,
    write_private,
)
from txcommit.disk.folders import Folders
from txcommit.errors import LimitExceeded, NotFound, RecoveryPending
from txcommit.fs import FileSystem, Metadata, Work
from txcommit.history.index import Shelf, Stored, borrow, give_back, peek
from txcommit.history.packs import Heading, PackReader, encode_pack
from txcommit.journal.records import KeyRecord, ReceiptRecord, to_receipt
from txcommit.models import HistoryLimits, Receipt
from txcommit.plan import Summary, split


def _metadata_that_goes(folders: Folders, summary: Summary) -> dict[str, Metadata]:
    """Without it, an undo would give what it brings back to other people than had it."""
    fs, found = folders.fs, {}
    for path, _ in summary.folders_deleted:
        with suppress(OSError):
            found[path] = fs.read_metadata(folders.get(path))
    for file in summary.files:
        if file.old and file.old.kind == "file" and (file.new is None or file.new.kind != "file"):
            parent, name = split(file.path)
            with suppress(OSError):
                found[file.path] = read_metadata(fs, folders.get(parent), name)
    return found


class History:
    """One workspace's packs. `writer` and `settle` run under the workspace lock."""

    def __init__(self, fs: FileSystem, path: str, limits: HistoryLimits | None) -> None:
        self._fs = fs
        self._path = path
        self._limits = limits

    def writer(self, receipt: ReceiptRecord, summary: Summary | None, folders: Folders) -> Work:
        """What writes the pending pack. It uses no borrowed handle, so any thread may run it."""
        if summary is None or self._limits is None or not self._limits.commits:
            return lambda: None
        heading = Heading(receipt, self._fs.identity(folders.root))
        metadata = _metadata_that_goes(folders, summary)
        return partial(self._write, heading, summary, metadata, self._limits.total_bytes)

    def _write(
        self, heading: Heading, summary: Summary, metadata: dict[str, Metadata], max_bytes: int
    ) -> None:
        """A commit does not fail for want of its undo, so errors are dropped."""
        fs, receipt = self._fs, heading.receipt
        with suppress(OSError), Closing(fs, open_private_path(fs, self._path)) as folder:
            parts = encode_pack(heading, summary, metadata, max_bytes)
            shelf = borrow(fs, folder)
            name = shelf.add_pending(receipt.id, sum(map(len, parts)), receipt.time_ns)
            write_private(fs, folder, name, *parts)
            give_back(fs, folder, shelf)

    def unsettled(self) -> bool:
        """Whether a pack still waits for its commit's outcome."""
        if self._limits is not None:
            with suppress(OSError):
                return ".pending" in "".join(list_path(self._fs, self._path))
        return False

    def settle(self, commit_id: str, committed: bool) -> None:
        if self._limits is None:
            return
        fs = self._fs
        with suppress(OSError), Closing(fs, fs.open_path(self._path)) as folder:
            shelf = borrow(fs, folder)
            shelf.settle(fs, folder, commit_id if committed else None)
            shelf.prune(fs, folder, self._limits)
            give_back(fs, folder, shelf)

    def _packs(self) -> deque[Stored]:
        return Shelf(list_path(self._fs, self._path)).packs

    def prune(self, limits: HistoryLimits) -> int:
        """Forget the oldest commits until the rest fit. Returns how many were forgotten."""
        fs = self._fs
        with suppress(FileNotFoundError), Closing(fs, fs.open_path(self._path)) as folder:
            return Shelf(fs.list_folder(folder)).prune(fs, folder, limits)
        return 0

    def _headings(self, packs: Iterable[Stored]) -> Iterator[Heading]:
        """A pack that a power cut has spoilt is left out."""
        fs = self._fs
        for pack in packs:
            with (
                suppress(FileNotFoundError, RecoveryPending),
                Closing(fs, fs.open_path(self._path)) as folder,
                Closing(fs, fs.open_file(folder, pack.name)) as file,
            ):
                yield PackReader(fs, file).heading

    def receipts(self) -> list[Receipt]:
        """Newest first."""
        found = []
        for heading in self._headings(reversed(self._packs())):
            with suppress(RecoveryPending):
                found.append(to_receipt(heading.receipt))
        return found

    def find_key(self, root: str, key: bytes, before_ns: int) -> KeyRecord | None:
        """Among commits older than the journal, whose forerunner `git clean -x` may have taken."""
        fs = self._fs
        if not self._path or not fs.exists(self._path):
            return None
        with suppress(OSError):
            with Closing(fs, fs.open_path(self._path)) as folder:
                older = list(takewhile(lambda pack: pack.sequence < before_ns, peek(fs, folder)))
            for heading in self._headings(older):
                if heading.receipt.key == key:
                    with Closing(fs, fs.open_path(root)) as folder:
                        if heading.workspace == fs.identity(folder):
                            return KeyRecord(heading.receipt, "committed")
        return None

    def load(self, commit_id: str) -> Summary:
        fs = self._fs
        name = next((pack.name for pack in self._packs() if pack.commit_id == commit_id), None)
        try:
            if name is None:
                raise FileNotFoundError
            with (
                Closing(fs, fs.open_path(self._path)) as folder,
                Closing(fs, fs.open_file(folder, name)) as file,
            ):
                summary = PackReader(fs, file).summary()
        except FileNotFoundError:
            raise NotFound(
                f"The history has no commit {commit_id!r}. It was never made here, or is no "
                "longer retained."
            ) from None
        if summary is None:
            raise LimitExceeded(
                f"The commit {commit_id!r} was larger than the history's limit, so its contents "
                "were not kept and it cannot be undone.",
                action="ask_user",
            )
        return summary
