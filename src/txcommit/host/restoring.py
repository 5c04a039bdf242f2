"""A transaction's calls that bring back what the history holds."""

import re
from collections.abc import Iterable

from txcommit.commit.revalidate import conflict
from txcommit.history.store import NO_CHANGE_PREFIX
from txcommit.host.context import Context
from txcommit.host.git_head import HeadGuard
from txcommit.models import Preview, changed
from txcommit.plan import Summary
from txcommit.staging.draft import Draft
from txcommit.staging.paths import StrPath, as_texts
from txcommit.staging.reapply import revert
from txcommit.staging.request import Edit, as_edit
from txcommit.staging.tree import StagedTree


class Restoring(Draft):
    def __init__(self, context: Context, guard: HeadGuard) -> None:
        config = context.engine.config
        super().__init__(config.fs, config.root, context.rules, context.limits)
        self._context = context
        self._guard = guard
        self._reverted: tuple[str, str] | None = None
        self._restored: set[str] = set()
        self._skipped: list[tuple[Edit, dict[str, str]]] = []
        self._author = context.author

    def revert(self, receipt_id: str) -> None:
        """Stage the inverse of an earlier commit. Later edits elsewhere in its files stay."""

        def change(tree: StagedTree) -> None:
            location = self._context.engine.config.locate()
            assert location.history is not None
            revert(tree, commit := location.history.load(receipt_id))
            self._note_restored(location.id, receipt_id, commit)

        self._stage(as_edit("revert", receipt_id=receipt_id), change)

    def rewind(
        self,
        since: str,
        until: str | None = None,
        *,
        paths: StrPath | Iterable[StrPath] | None = None,
        all_authors: bool = False,
    ) -> None:
        """Stage the inverse of what happened since a snapshot, or between two."""
        from txcommit.host.snapshots import WorkspaceSnapshots

        given = None if paths is None else as_texts(paths)

        def change(tree: StagedTree) -> None:
            snapshots = WorkspaceSnapshots(self._context, self._guard)
            done = snapshots.rewind(tree, since, until, given, all_authors=all_authors)
            self._note_restored(done.project_id, since, done.summary)
            self._author = done.author
            self._skipped.append((edit, done.skipped))

        edit = as_edit("rewind", since=since, until=until, paths=given, all_authors=all_authors)
        self._stage(edit, change)

    @property
    def skipped(self) -> dict[str, str]:
        """What its rewinds leave as it is, with the reasons."""
        staged = set(map(id, self._edits)) if self._skipped else ()
        return dict(
            it for edit, found in self._skipped if id(edit) in staged for it in found.items()
        )

    def preview(self) -> Preview:
        with self._mutex:
            preview, skipped = super().preview(), self.skipped
            return changed(preview, skipped=skipped) if skipped else preview

    def _note_restored(self, project_id: str, source_id: str, summary: Summary) -> None:
        self._reverted = project_id, source_id
        # Not a file that somebody has made read-only since.
        was_read_only = (it for it in summary.files if it.old and not (it.old.mode or 0) & 0o222)
        self._restored.update(file.old_path or file.path for file in was_read_only)

    def _sole_revert(self) -> str | None:
        # A loaded transaction's edits can say anything.
        found = self._edits[0].get("receipt_id") if len(self._edits) == 1 else None
        is_id = isinstance(found, str) and re.fullmatch("[0-9a-f]{16}", found)
        return found if found and is_id and not found.startswith(NO_CHANGE_PREFIX) else None

    def _check_same_project(self) -> None:
        """What is brought back must not land in a stranger that has taken the path."""
        if self._reverted is not None:
            config, (project_id, receipt_id) = self._context.engine.config, self._reverted
            if config.locate().id != project_id and not config.can_undo(receipt_id):
                raise conflict({".": "replaced"})
