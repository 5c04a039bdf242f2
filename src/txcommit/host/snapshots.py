"""A workspace's snapshots, as its calls and those of its transactions use them."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from txcommit.commit.location import Location
from txcommit.commit.recovery.recover import recover
from txcommit.disk.files import typed_errors
from txcommit.disk.lock import Locked
from txcommit.errors import (
    HeadMoved,
    InvalidConfig,
    InvalidEdit,
    LimitExceeded,
    NotFound,
    RecoveryCorrupt,
    RecoveryPending,
    RecoveryVersionUnsupported,
)
from txcommit.history.packs import fits
from txcommit.history.snapshots import Pack, SnapshotRecord, Snapshots
from txcommit.history.trees import Node, Trees
from txcommit.host.context import Context
from txcommit.host.git_head import HeadGuard
from txcommit.journal.records import decode_text, encode_text
from txcommit.models import HistoryLimits, Preview, SkipReason, Snapshot, changed, moment
from txcommit.plan import Summary
from txcommit.staging.paths import names_in, outside
from txcommit.staging.planning import summarise
from txcommit.staging.previewing import make_preview
from txcommit.staging.tree import StagedTree
from txcommit.worktree.recording import Progress
from txcommit.worktree.rewinding import leave_out_others, rewind
from txcommit.worktree.snapshotting import own_history
from txcommit.worktree.span import Span


class Rewound(NamedTuple):
    project_id: str
    summary: Summary
    """What is taken back."""
    author: str | None
    skipped: dict[str, str]


class WorkspaceSnapshots:
    def __init__(self, context: Context, guard: HeadGuard) -> None:
        context.check_host_open()
        self._context = context
        self._config = context.engine.config
        self._guard = guard
        self._snapshotter = context.snapshotter()

    @contextmanager
    def _opened(self) -> Iterator[tuple[Location, Snapshots]]:
        with self._snapshotter.mutex, typed_errors("read the snapshots"):
            location = self._config.locate()
            yield location, self._snapshotter.open(location)

    def take(self, label: str | None, progress: Progress) -> Snapshot:
        context, fs = self._context, self._config.fs
        context.policy.check_may_write()
        limits = context.history
        if limits is None or limits.snapshots < 1:
            raise InvalidConfig("This host keeps no history, and so no snapshots. See history=.")

        def describe(root: Node, after: int, authors: list[str]) -> SnapshotRecord:
            if self._guard.branch() != branch:
                raise HeadMoved("The branch was switched during the snapshot.", action="retry")
            told = encode_text(label), encode_text(context.author), encode_text(branch)
            return SnapshotRecord(fs.token(), fs.now_ns(), root, after, *told, authors)

        with self._snapshotter.mutex, typed_errors("take the snapshot"):
            branch = self._guard.branch()
            record, skipped = self._snapshotter.take(limits, describe, progress)
        return Snapshot(record.id, label, moment(record.time_ns), context.author, skipped)

    def listed(self) -> list[tuple[int, Snapshot]]:
        """Newest first, each with the sequence of the last commit before it."""
        with self._opened() as (_, store):
            trees = Trees(store.read)
            return [_listed(pack, trees) for pack in reversed(store.listed())]

    def _record(self, store: Snapshots, snapshot_id: object) -> SnapshotRecord:
        pack = store.packs.get(snapshot_id) if isinstance(snapshot_id, str) else None
        if not isinstance(snapshot_id, str):
            raise InvalidEdit("A snapshot is named by its id, which is a string.")
        if pack is None or not pack.is_snapshot:
            raise NotFound(
                f"There is no snapshot {snapshot_id!r}. It was never taken here, or is no longer "
                "retained."
            )
        if pack.is_newer:
            raise RecoveryVersionUnsupported(f"A later release took the snapshot {pack.id!r}.")
        if pack.record is None:
            raise RecoveryCorrupt(f"The snapshot {pack.id!r} is damaged.", action="ask_user")
        return pack.record

    @contextmanager
    def _span(
        self, since: str, until: str | None, paths: Sequence[str]
    ) -> Iterator[tuple[Span, Location, list[SnapshotRecord], int]]:
        """Also the snapshots at its ends, and the sequence of the last commit in it."""
        context, config = self._context, self._config
        if until is None and not context.policy.read_only:
            with suppress(OSError, RecoveryPending):
                recover(config, config.lock_s)
        with self._opened() as (location, store), ExitStack() as lock:
            ends = [self._record(store, each) for each in (since, until)[: 1 + (until is not None)]]
            if until is None:
                # So that no commit is half in the tree, and nothing that it holds is pruned.
                lock.enter_context(Locked(config.fs, config.root, config.lock_s))
                end, contents = self._snapshotter.look()
                last, read = own_history(location).index().last_sequence, contents.read
            else:
                end, last, read = ends[1].root, ends[1].after, store.read
            try:
                most = 2 * context.limits.transaction_bytes
                yield Span(Trees(read), ends[0].root, end, paths, most), location, ends, last
            except RecoveryCorrupt:
                for each in ends:  # It may only have been pruned meanwhile.
                    self._record(store, each.id)
                raise

    def changes(self, since: str, until: str | None) -> Preview:
        with self._span(since, until, [""]) as (span, *_):
            summary = span.summary()
        # As a commit would show it: the folder makes way for one with the other mode.
        summary.folders_created += summary.folder_modes
        summary.folders_deleted += (
            (path, mode or 0) for path, mode in summary.folder_modes.items()
        )
        preview = make_preview(summary, revision=0, is_hidden=self._context.rules.is_hidden)
        return changed(preview, skipped=span.skipped)

    def rewind(
        self,
        tree: StagedTree,
        since: str,
        until: str | None,
        paths: Sequence[str] | None,
        *,
        all_authors: bool,
    ) -> Rewound:
        context = self._context
        context.policy.check_may_write()
        chosen = [""] if paths is None else [self._as_recorded(path) for path in paths]
        with self._span(since, until, chosen) as (span, location, ends, last):
            for each in ends:
                self._guard.check_branch(decode_text(each.head), f"the snapshot {each.id}")
            listed = self._snapshotter.store.listed()
            ids = [pack.id for pack in listed]
            author = encode_text(context.author) or ends[0].author
            if not all_authors:
                authors = None
                if until in ids and since in ids:
                    authors = _authors(listed[ids.index(since) + 1 : ids.index(until) + 1])
                leave_out_others(span, own_history(location), author, ends[0].after, last, authors)
            summary = span.summary()
        rewind(tree, context.scanner(), span, summary)
        if until is None and not fits(summarise(tree.overlay), context.history):
            raise LimitExceeded(
                "This rewind is too large for the history, so what it removes could not be brought "
                "back. Nothing was staged. Take a snapshot, and pass it as until."
            )
        return Rewound(location.id, summary, decode_text(author), span.skipped)

    def _as_recorded(self, given: str) -> str:
        """By its text alone: what is there now may be a link that is to be taken back."""
        names = names_in(self._config.fs, self._config.root, given, given)[1]
        path = posixpath.normpath("/".join(names) or ".")
        if f"{path}/".startswith("../"):
            raise outside(given)
        return "" if path == "." else path

    def prune(self, limits: HistoryLimits) -> int:
        config = self._config
        with self._opened() as (location, store):
            if not config.fs.exists(store.path):
                return 0
            with Locked(config.fs, config.root, config.lock_s) as locked:
                return self._snapshotter.prune(locked, location, limits, thorough=True)


def _authors(packs: list[Pack]) -> set[str] | None:
    """None if a damaged one does not say."""
    records = [pack.record for pack in packs if pack.record]
    return {by for it in records for by in it.authors} if len(records) == len(packs) else None


def _listed(pack: Pack, trees: Trees) -> tuple[int, Snapshot]:
    """One that is damaged is still listed, or "the latest" would be the one before."""
    record = pack.record
    if record is not None:
        with suppress(RecoveryCorrupt):
            label, author = decode_text(record.label), decode_text(record.author)
            skipped: dict[str, SkipReason] = {".": "unreadable"}
            with suppress(RecoveryCorrupt):
                skipped = dict(trees.skipped(record.root))
            snapshot = Snapshot(pack.id, label, moment(record.time_ns), author, skipped)
            # A commit's sequence is about its time.
            return record.after or record.time_ns, snapshot
    time = moment(min(pack.sequence, (1 << 63) - 1))
    return pack.sequence, Snapshot(pack.id, None, time, None, {".": "unreadable"})
