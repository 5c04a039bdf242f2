"""A workspace's past: its commits and snapshots, and the calls that go back through them."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from txcommit.disk.files import typed_errors
from txcommit.disk.lock import Locked
from txcommit.history.store import LockedHistory
from txcommit.host.context import Context
from txcommit.host.git_head import HeadGuard
from txcommit.host.keys import checked_text
from txcommit.host.transaction import Transaction
from txcommit.models import HistoryLimits, Preview, Receipt, Snapshot
from txcommit.staging.paths import StrPath
from txcommit.staging.previewing import make_preview

if TYPE_CHECKING:
    from txcommit.host.snapshots import WorkspaceSnapshots

_NOTHING = HistoryLimits(0, 0, 0, 0)


class Timeline:
    _context: Context
    _guard: HeadGuard

    def begin(self) -> Transaction:
        raise NotImplementedError

    def _snapshots(self) -> "WorkspaceSnapshots":
        # Imported here so that a plain commit never loads the scanner.
        from txcommit.host.snapshots import WorkspaceSnapshots

        return WorkspaceSnapshots(self._context, self._guard)

    def history(self) -> list[Receipt]:
        """The retained commits, newest first. One that cannot be reverted is not `undoable`."""
        with typed_errors("read the history"):
            return self._context.engine.config.history().receipts()

    def snapshots(self) -> list[Snapshot]:
        """The retained snapshots, newest first."""
        return [snapshot for _, snapshot in self._snapshots().listed()]

    def timeline(self) -> list[Receipt | Snapshot]:
        """Both together, newest first."""
        with typed_errors("read the history"):
            history = self._context.engine.config.history()
            packs = history.index().packs
            sequences = {pack.commit_id: pack.sequence for pack in packs}
            commits = [(sequences[each.id], each) for each in history.receipts(packs)]
        entries: list[tuple[int, Receipt | Snapshot]] = [*self._snapshots().listed(), *commits]
        # The sort is stable, so a snapshot stays ahead of the commit that it followed.
        return [each for _, each in sorted(entries, key=lambda entry: -entry[0])]

    def show(self, receipt_id: str) -> Preview:
        """What a retained commit did."""
        with typed_errors("read the history"):
            summary = self._context.engine.config.history().load(receipt_id)
        return make_preview(summary, revision=0, is_hidden=self._context.rules.is_hidden)

    def revert(self, receipt_id: str) -> Transaction:
        """A transaction in which the inverse of a retained commit is staged."""
        transaction = self.begin()
        transaction.revert(receipt_id)
        return transaction

    def next_undo(self) -> Receipt | None:
        """The commit to revert to go one step back, as an editor's undo does."""
        return next(reversed(_stacks(self.history())[0].values()), None)

    def next_redo(self) -> Receipt | None:
        """The undo to revert to go one step forward again. A new commit ends that."""
        return next(reversed(_stacks(self.history())[1].values()), None)

    def snapshot(
        self, label: str | None = None, *, progress: Callable[[int, int], None] | None = None
    ) -> Snapshot:
        """Record the tree as it is, durably.

        `progress` is given the numbers of files and bytes read so far, and may raise to cancel.
        """
        return self._snapshots().take(checked_text(label, "A label"), progress or (lambda *_: None))

    def changes(self, since: str, until: str | None = None) -> Preview:
        """What happened since a snapshot, or between two, whoever did it."""
        return self._snapshots().changes(since, until)

    def rewind(
        self,
        since: str,
        until: str | None = None,
        *,
        paths: StrPath | Iterable[StrPath] | None = None,
        all_authors: bool = False,
    ) -> Transaction:
        """A transaction in which the inverse of those changes is staged."""
        transaction = self.begin()
        transaction.rewind(since, until, paths=paths, all_authors=all_authors)
        return transaction

    def prune_history(self, limits: HistoryLimits | None = None) -> int:
        """Forget the oldest commits and snapshots until the rest fit. Returns how many."""
        context, config = self._context, self._context.engine.config
        context.check_host_open()
        context.policy.check_may_write()
        limits, commits = limits or context.history or _NOTHING, 0
        with typed_errors("prune the history"):
            if config.history().index().packs:
                with (
                    Locked(config.fs, config.root, config.lock_s) as locked,
                    LockedHistory(config.history(), locked) as history,
                ):
                    commits = history.prune(limits)
        return commits + self._snapshots().prune(limits)

    def purge_history(self) -> int:
        """Forget them all. The private copies go too, since they hold old contents as well."""
        from txcommit.worktree.pool import remove_copies

        forgotten = self.prune_history(_NOTHING)
        with typed_errors("remove the private copies"):
            remove_copies(self._context.policy.state_dir, self._context.engine.config.root)
        return forgotten


def _stacks(newest_first: list[Receipt]) -> tuple[dict[str, Receipt], dict[str, Receipt]]:
    """The commits in effect, and the undos that can be redone. The next of each is last."""
    done: dict[str, Receipt] = {}
    undos: dict[str, Receipt] = {}
    ended: set[str] = set()
    for receipt in reversed(newest_first):
        if receipt.reverts is None:
            ended.update(undos)
            undos.clear()
            done[receipt.id] = receipt
        elif undos.pop(receipt.reverts, None) or receipt.reverts in ended:
            done[receipt.id] = receipt
        else:
            done.pop(receipt.reverts, None)
            undos[receipt.id] = receipt
    return done, undos
