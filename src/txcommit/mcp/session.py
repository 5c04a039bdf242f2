"""What one connection holds: its readers and its transactions."""

import os
import secrets
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePath
from urllib.parse import quote, unquote_to_bytes

from txcommit import (
    CheckRun,
    Host,
    InvalidEdit,
    LimitExceeded,
    NotFound,
    Transaction,
    TransactionClosed,
    Workspace,
)
from txcommit.mcp.configuration import Settings
from txcommit.mcp.consent import Consent
from txcommit.mcp.pages import Pages
from txcommit.mcp.results import TransactionState

IDLE_S = 3600
MAX_ENDED_KEPT = 1000


@dataclass
class Open:
    id: str
    workspace: Workspace
    transaction: Transaction
    used_at: float = field(default_factory=time.monotonic)
    sent_bytes: int = 0
    """Every edit is kept for undo, also one that a later edit overwrote."""
    last_run: CheckRun | None = None

    @property
    def state(self) -> TransactionState:
        return TransactionState(self.id, self.workspace.root, self.transaction.revision)


@dataclass(frozen=True)
class Ended:
    committed: bool
    key: str | None


class Session:
    def __init__(self, host: Host, roots: tuple[str, ...], settings: Settings) -> None:
        self.host = host
        self.settings = settings
        self.consent = Consent()
        self.pages = Pages()
        self._roots = roots
        self._mutex = threading.RLock()
        self._workspaces: dict[str, Workspace] = {}
        self._open: dict[str, Open] = {}
        self._ended: dict[str, Ended] = {}

    def workspace(self, given: str | None, path: str | None = None) -> Workspace:
        """One reader for each folder, however it is spelt. An absolute `path` can pick the root."""
        if given is None and path is not None:
            holding = [root for root in self._roots if PurePath(path).is_relative_to(root)]
            given = min(holding, key=len, default=None)
        if given is None or not os.path.isabs(given):
            if len(self._roots) > 1:
                raise InvalidEdit(
                    f"Give 'workspace' as an absolute path. The roots are {list(self._roots)!r}."
                )
            given = os.path.join(self._roots[0], given) if given else self._roots[0]
        if given in self._workspaces:
            return self._workspaces[given]
        opened = self.host.open(given, author=self.settings.author)
        # A client may carry any number of conversations over one connection.
        opened.note_shared()
        return self._workspaces.setdefault(opened.root, opened)

    def workspace_of(self, transaction_id: str, given: str | None) -> Workspace:
        """An id names its workspace, so that a restarted server looks for its key there."""
        named = os.fsdecode(unquote_to_bytes(transaction_id.partition("@")[2]))
        workspace = self.workspace(named or given)
        if given is not None and self.workspace(given) is not workspace:
            raise InvalidEdit(f"That transaction belongs to {workspace.root!r}, not to {given!r}.")
        return workspace

    def begin(self, workspace: Workspace) -> Open:
        name = f"{secrets.token_hex(6)}@{quote(os.fsencode(workspace.root))}"
        entry = Open(name, workspace, workspace.begin())
        with self._mutex:
            if len(self._open) >= (limit := self.settings.open_transactions):
                oldest = min(self._open.values(), key=lambda each: each.used_at)
                if time.monotonic() - oldest.used_at < IDLE_S:
                    raise LimitExceeded(
                        f"{limit} transactions are open, which is the limit. Commit or roll back "
                        "one of them.",
                        action="retry",
                        details={"transaction_ids": list(self._open)},
                    )
                self.end(oldest)
            self._open[name] = entry
        return entry

    def lookup(self, transaction_id: str) -> Open | Ended | None:
        with self._mutex:
            return self._open.get(transaction_id) or self._ended.get(transaction_id)

    def find(self, transaction_id: str, workspace: str | None) -> Open:
        entry = self.lookup(transaction_id)
        if not isinstance(entry, Open):
            raise closed(entry)
        if workspace is not None:
            self.workspace_of(transaction_id, workspace)
        entry.used_at = time.monotonic()
        return entry

    def end(self, entry: Open) -> Ended:
        """Roll it back, unless it has committed, and keep only how it ended."""
        entry.transaction.rollback()
        receipt = entry.transaction.receipt
        ended = Ended(receipt is not None, receipt.key if receipt else None)
        with self._mutex:
            self._open.pop(entry.id, None)
            self._ended[entry.id] = ended
            if len(self._ended) > MAX_ENDED_KEPT:
                del self._ended[next(iter(self._ended))]
        return ended

    def transactions(self) -> tuple[TransactionState, ...]:
        with self._mutex:
            return tuple(entry.state for entry in self._open.values())

    def check_run(self, run_id: str, given: str | None) -> CheckRun:
        workspaces = list(self._workspaces.values()) if given is None else [self.workspace(given)]
        for workspace in workspaces:
            with suppress(NotFound):
                return workspace.check_run(run_id)
        raise NotFound(
            f"There is no run {run_id!r}. Only recent ones are kept, and none across a restart.",
            action="validate",
        )


def closed(ended: Ended | None) -> TransactionClosed:
    if ended is None:
        return TransactionClosed(
            "This server does not know that transaction; a restart forgets them all. If a commit "
            "was sent, ask commit_outcome with its key. Otherwise start a new transaction.",
            outcome="unknown",
            action="check_outcome",
        )
    if ended.committed:
        return TransactionClosed("That transaction was committed.", outcome="committed")
    return TransactionClosed(
        "That transaction was rolled back, or lay idle and made way for another. Start a new one."
    )
