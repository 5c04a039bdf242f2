"""What a host lends to the transactions of one workspace."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct

from txcommit.commit.engine import Engine
from txcommit.host.approval import Approver
from txcommit.host.policy import Policy, WorkspaceRules
from txcommit.models import HistoryLimits, Limits

if TYPE_CHECKING:
    from txcommit.checks.checker import Checker
    from txcommit.worktree.items import Source
    from txcommit.worktree.scanner import Scanner
    from txcommit.worktree.snapshotting import Snapshotter


class Context(Struct, frozen=True):
    engine: Engine
    policy: Policy
    rules: WorkspaceRules
    limits: Limits
    history: HistoryLimits | None
    approve: Approver | None
    check_host_open: Callable[[], None]
    before_commit: Callable[[], None]
    after_commit: Callable[[], None]
    checker: Callable[[], "Checker"]
    scanner: Callable[[], "Scanner"]
    snapshotter: Callable[[], "Snapshotter"]
    author: str | None
    gated: bool
    """Whether any check is required."""

    def source(self) -> "Source":
        from txcommit.worktree.items import Source

        policy, is_hidden = self.policy, self.rules.is_hidden if self.policy.hide else None
        return Source(self.scanner(), policy.roots, policy.state_dir, self.limits, is_hidden)
