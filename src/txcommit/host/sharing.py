"""Transactions of a workspace that several readers share, as conversations share a connection.

Nobody knows which reader sent an edit. So once the readers have met a file in two states, an
overwrite or deletion has to show by itself which version its sender saw.
"""

import os
from collections.abc import Callable
from typing import Any

from txcommit.errors import UnreadFile
from txcommit.host.git_head import HeadGuard
from txcommit.host.policy import WorkspaceRules
from txcommit.host.transaction import Context, Transaction
from txcommit.staging.request import Edit
from txcommit.staging.tree import StagedTree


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
        self.seen.add((path, version))

    def check_known(self, path: str, version: str, whole: bool) -> None:
        self._rules.check_known(path, version, whole)
        self.touched.append((path, version, whole))


class SharedTransaction(Transaction):
    def __init__(self, context: Context, guard: HeadGuard, loop: Any) -> None:
        super().__init__(context, guard, loop)
        self._sender = self._rules = self._tree.rules = _SenderRules(context.rules)

    def _stage(self, edit: Edit, change: Callable[[StagedTree], None]) -> None:
        def checked(tree: StagedTree) -> None:
            sender, ambiguous = self._sender, self._context.rules.ambiguous
            sender.touched.clear()
            change(tree)
            unproven = []
            for path, version, whole in sender.touched:
                if edit.get("expected"):
                    sender.seen.add((path, version))
                elif whole and path in ambiguous and (path, version) not in sender.seen:
                    original = tree.overlay.base(path)
                    if not (original and _quotes(edit.get("patch", b""), original.data)):
                        unproven.append(path)
            if unproven:
                raise _ambiguous(edit, list(dict.fromkeys(unproven)))

        super()._stage(edit, checked)


def _quotes(patch: str | bytes, data: bytes) -> bool:
    """Whether the patch spells out all the lines that it deletes, as a unified diff does."""
    lines = b"\n".join(b"-" + line for line in data.splitlines())
    return bool(patch) and b"\n" + lines in b"\n".join(os.fsencode(patch).splitlines())


def _ambiguous(edit: Edit, paths: list[str]) -> UnreadFile:
    advice = "Pass `expected`"
    if edit["op"] != "write":
        advice = "Delete each such file with a `delete` edit of its own, and pass `expected`"
    return UnreadFile(
        f"{paths[0]!r} has changed during this session, perhaps in another conversation, and this "
        f"edit does not say which version it replaces. Nothing was written. {advice}: the version "
        "that your own last read of the file, or your own receipt, gave.",
        paths=paths,
        action="fix_edit",
    )
