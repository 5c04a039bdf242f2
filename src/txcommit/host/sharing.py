"""Transactions of a workspace that several readers share, as conversations share a connection.

Nobody knows which reader sent an edit. So once the readers have met a file in two states, an
overwrite, a deletion or an edit by position has to show by itself which version its sender saw.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from txcommit.errors import UnreadFile
from txcommit.host.context import Context
from txcommit.host.git_head import HeadGuard
from txcommit.host.policy import WorkspaceRules
from txcommit.host.transaction import Transaction
from txcommit.plan import Entry
from txcommit.staging.overlay import Overlay
from txcommit.staging.request import Edit
from txcommit.staging.tree import StagedTree

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


class _SenderRules:
    """The workspace's rules, and what the one sender of a transaction is known to have seen."""

    def __init__(self, rules: WorkspaceRules) -> None:
        self._rules = rules
        self.seen: set[tuple[str, str]] = set()
        self.touched: list[tuple[str, str, bool]] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rules, name)

    def note_read(self, path: str, version: str, whole: bool) -> None:
        self._rules.note_read(path, version, whole)
        if whole:
            self.seen.add((path, version))

    def check_known(self, path: str, version: str, whole: bool) -> None:
        self._rules.check_known(path, version, whole)
        self.touched.append((path, version, whole))


class SharedTransaction(Transaction):
    def __init__(
        self, context: Context, guard: HeadGuard, loop: "AbstractEventLoop | None"
    ) -> None:
        super().__init__(context, guard, loop)
        self._sender = self._rules = self._tree.rules = _SenderRules(context.rules)

    def _stage(self, edit: Edit, change: Callable[[StagedTree], None]) -> None:
        def checked(tree: StagedTree) -> None:
            self._sender.touched.clear()
            change(tree)
            if unproven := self._unproven(edit, tree):
                named = edit["op"] == "delete" and tree.locate(edit["path"], follow=False)
                raise _ambiguous(edit, unproven, [named] == unproven)

        super()._stage(edit, checked)

    def _expect(self, path: str, entry: Entry | None, expected: object) -> None:
        super()._expect(path, entry, expected)
        if entry and entry.origin and (original := self._tree.overlay.base(entry.origin)):
            self._sender.seen.add((entry.origin, original.version))

    def _unproven(self, edit: Edit, tree: StagedTree) -> list[str]:
        """The files that the edit changes unseen, although its sender may know an older one."""
        ambiguous, sender = self._context.rules.ambiguous, self._sender
        # The name that the sender knew may have become a link to another file.
        relinked = edit["op"] == "write" and tree.locate(edit["path"], follow=False) in ambiguous
        by_position: set[str] = set()
        if edit["op"] in ("apply_workspace_edit", "insert"):
            by_position = _rewritten(tree.overlay)
            relinked = not ambiguous.isdisjoint(_links_met(tree.overlay))
        paths = dict.fromkeys(
            path
            for path, version, whole in sender.touched
            if (whole or path in by_position)
            and (relinked or path in ambiguous)
            and (path, version) not in sender.seen
        )
        if not paths or "patch" not in edit:
            return list(paths)
        patch = edit["patch"]
        if isinstance(patch, str):
            patch = patch.encode("utf-8", "surrogatepass")
        patch = b"\n".join(patch.splitlines())
        return [path for path in paths if not _quotes(patch, tree.overlay.base(path))]


def _rewritten(overlay: Overlay) -> set[str]:
    """Of the files on disk that the current call has staged, those that do not only move."""
    assert overlay.log is not None
    staged = (overlay.staged.get(path) for path in overlay.log.before)
    return {
        entry.origin
        for entry in staged
        if entry and entry.origin and (original := overlay.base(entry.origin))
        if entry.version != original.version
    }


def _links_met(overlay: Overlay) -> list[str]:
    """The links on disk that the current call was the first to meet."""
    assert overlay.log is not None
    return [
        path for path in overlay.log.relied if (met := overlay.base(path)) and met.kind == "link"
    ]


def _quotes(patch: bytes, file: Entry | None) -> bool:
    """Whether the patch spells out all the lines that it deletes, as a unified diff does."""
    return file is None or b"".join(b"\n-" + line for line in file.data.splitlines()) in patch


def _ambiguous(edit: Edit, paths: list[str], names_it: bool) -> UnreadFile:
    advice = "Pass `expected`"
    if edit["op"] == "apply_workspace_edit":
        advice = "Pass `expected`, an object with this for each such path"
    elif edit["op"] not in ("write", "insert") and not names_it:
        advice = "Give each such file a `delete` edit of its own first, and pass `expected`"
    return UnreadFile(
        f"{paths[0]!r} has changed during this session, perhaps in another conversation, and this "
        f"edit does not say which version it is for. Nothing was written. {advice}: the version "
        "from your own last read_file of it, or from your own receipt.",
        paths=paths,
        action="fix_edit",
    )
