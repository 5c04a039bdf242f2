"""The entry points: a `Host` that acts for a tool, and `transaction` that acts for the user."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, Literal, Self

from txcommit.commit.config import BUSY_TIMEOUT_S, LOCK_TIMEOUT_S
from txcommit.commit.mark import may_have_a_store
from txcommit.disk.files import state_errors, typed_errors
from txcommit.errors import (
    InvalidConfig,
    NotAFile,
    NotFound,
    OutsideAuthority,
    ProtectedPath,
    TransactionClosed,
)
from txcommit.fs import FileSystem, native
from txcommit.host import status
from txcommit.host.approval import Approver
from txcommit.host.collect import collect
from txcommit.host.context import Context
from txcommit.host.keys import checked_text
from txcommit.host.path_guard import way_to
from txcommit.host.policy import PROJECT_FILES, Policy, WorkspaceRules
from txcommit.host.state import state_directory
from txcommit.host.supervisor import Supervisor
from txcommit.host.transaction import Transaction
from txcommit.host.workspace import Workspace
from txcommit.models import (
    Check,
    HistoryLimits,
    Limits,
    PolicySummary,
    RecoveryEntry,
    Resolution,
    ServerStatus,
)
from txcommit.staging.paths import StrPath, as_text, as_texts, below, on_another_server

if TYPE_CHECKING:
    from txcommit.checks.checker import Checker
    from txcommit.worktree.scanner import Scanner
    from txcommit.worktree.snapshotting import Snapshotter

_DEFAULT_LIMITS = Limits()
_DEFAULT_HISTORY = HistoryLimits()
_SCANNERS_KEPT = 16


def _check_option(name: str, value: object, *kinds: type) -> None:
    if not isinstance(value, kinds):
        raise InvalidConfig(f"{name} takes {kinds[0].__name__}, not {value!r}.")
    if isinstance(value, Limits | HistoryLimits):
        for field, number in vars(value).items():
            _check_option(f"{name}.{field}", number, int, float)


def _outside(given: str) -> OutsideAuthority:
    return OutsideAuthority(f"{given!r} is outside this host's roots.", paths=[given])


class Host:
    """The authority to change files under `roots`. Startup recovery has run when it returns."""

    def __init__(
        self,
        roots: StrPath | Iterable[StrPath],
        *,
        state_dir: StrPath | None = None,
        protect: Iterable[str] = (),
        allow: Iterable[str] = (),
        protect_always: Iterable[StrPath] = (),
        hide: Iterable[str] = (),
        read_only: bool = False,
        require_read: bool = False,
        approve: Approver | None = None,
        checks: Iterable[Check | str] = (),
        for_user: bool = False,
        limits: Limits = _DEFAULT_LIMITS,
        history: HistoryLimits | bool | None = _DEFAULT_HISTORY,
        lock_timeout: float = LOCK_TIMEOUT_S,
        busy_timeout: float = BUSY_TIMEOUT_S,
        fs: FileSystem | None = None,
    ) -> None:
        _check_option("limits", limits, Limits)
        _check_option("history", history, HistoryLimits, bool, type(None))
        _check_option("lock_timeout", lock_timeout, float, int)
        _check_option("busy_timeout", busy_timeout, float, int)
        self._fs = fs = fs or native()
        self._limits = limits
        self._history = _DEFAULT_HISTORY if history is True else history or None
        self._approve = approve
        self._closed = False
        self._scanner = lru_cache(_SCANNERS_KEPT)(self._new_scanner)
        self._snapshotter = lru_cache(_SCANNERS_KEPT)(self._new_snapshotter)
        self._checkers: list[Checker] = []
        with typed_errors("start the host"):
            resolved = tuple(dict.fromkeys(map(fs.resolve, as_texts(roots))))
            if not resolved:
                raise InvalidConfig("A host needs at least one root.")
            for root in resolved:
                self._check_folder(root)
            self._policy = Policy(
                resolved,
                state_directory(fs, state_dir),
                tuple(as_texts(protect)),
                tuple(as_texts(allow)),
                tuple(each for path in as_texts(protect_always) for each in way_to(fs, path)),
                read_only,
                require_read,
                for_user,
                tuple(as_texts(hide)),
            )
            given = [checks] if isinstance(checks, Check | str) else list(checks or ())
            self._checks = self._load_checker(given).checks if given else ()
            self._supervisor = Supervisor(
                fs, self._policy, self._history, lock_timeout, busy_timeout
            )
        with state_errors(self._policy.state_dir):
            self._supervisor.recover_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the host. Its checks are stopped, and its transactions can no longer be used."""
        self._closed = True
        self._scanner.cache_clear()
        self._snapshotter.cache_clear()
        for checker in self._checkers:
            checker.close()
        self._supervisor.release()

    def _load_checker(self, checks: Iterable[Check | str] = ()) -> "Checker":
        # Imported here so that a host without checks never loads parsers or subprocess.
        from txcommit.checks.checker import Checker

        if not self._checkers:  # With no mutex, which a fork could leave held. The first one stays.
            self._checkers.append(Checker(checks, read_only=self._policy.read_only))
        return self._checkers[0]

    def _check_open(self) -> None:
        if self._closed:
            raise TransactionClosed("This host is closed. Start a new one.")

    def _check_folder(self, path: str) -> None:
        try:
            self._fs.close(self._fs.open_path(path))
        except FileNotFoundError:
            raise NotFound(f"The folder {path!r} does not exist.", paths=[path]) from None
        except NotADirectoryError:
            raise NotAFile(f"{path!r} is not a folder.", paths=[path]) from None

    def open(self, root: StrPath, *, author: str | None = None) -> Workspace:
        """A new reader of a folder under the roots. A crash found there is recovered first.

        Its commits and snapshots carry the name `author`.
        """
        self._check_open()
        given = as_text(root)
        if all(on_another_server(each, given) for each in self._policy.roots):
            raise _outside(given)
        with typed_errors("open", given):
            resolved = self._fs.resolve(given)
            self._check_authority(resolved, given)
            self._check_folder(resolved)
        if not self._policy.read_only:
            with suppress(OSError):
                self._supervisor.recover_saves()
        self._supervisor.recover_one(resolved)
        return self._workspace(resolved, author, after_commit=lambda: None)

    def _check_authority(self, resolved: str, given: str) -> None:
        if all(below(root, resolved) is None for root in self._policy.roots):
            raise _outside(given)
        if not self._policy.covers(resolved):
            raise ProtectedPath(
                f"{given!r} belongs to version control or to txcommit.", paths=[given]
            )

    def _workspace(
        self, root: str, author: str | None, after_commit: Callable[[], None]
    ) -> Workspace:
        context = Context(
            self._supervisor.engine(root),
            self._policy,
            WorkspaceRules(self._policy, root),
            self._limits,
            self._history,
            self._approve,
            self._check_open,
            self._supervisor.recover_saves,
            after_commit,
            self._load_checker,
            partial(self._scanner, root),
            partial(self._snapshotter, root),
            checked_text(author, "An author") or None,
            any(check.required for check in self._checks),
        )
        return Workspace(context, partial(self._resolve, only_in=root))

    def _new_scanner(self, root: str) -> "Scanner":
        from txcommit.worktree.scanner import Scanner

        return Scanner(self._fs, root, partial(self._policy.find_sealed, root.rstrip("/")))

    def _new_snapshotter(self, root: str) -> "Snapshotter":
        from txcommit.worktree.snapshotting import Snapshotter

        return Snapshotter(self._supervisor.engine(root).config, self._scanner(root), self._limits)

    def recover(self) -> tuple[RecoveryEntry, ...]:
        """Run startup recovery again. Returns what is still unfinished."""
        self._check_open()
        self._policy.check_may_write()
        with typed_errors("recover"):
            self._supervisor.recover_all()
        return self.server_status(detail="full").recovery

    def forget_missing_projects(self) -> int:
        """Free the history of projects that are no longer where they were. Returns how many."""
        self._check_open()
        self._policy.check_may_write()
        with state_errors(self._policy.state_dir):
            return collect(self._fs, self._policy.state_dir, at_once=True)

    def remove_copies(self) -> int:
        """Free the private copies that no program is running in. Returns how many."""
        from txcommit.worktree.pool import remove_copies

        self._check_open()
        self._policy.check_may_write()
        with state_errors(self._policy.state_dir):
            return remove_copies(self._policy.state_dir)

    def resolve(self, entry_id: str, how: Resolution) -> tuple[str, ...]:
        """As `Workspace.resolve`, for any entry in this host's status."""
        return self._resolve(entry_id, how, only_in=None)

    def _resolve(self, entry_id: str, how: Resolution, only_in: str | None) -> tuple[str, ...]:
        self._check_open()
        with typed_errors("resolve the entry"):
            return self._supervisor.resolve(entry_id, how, only_in)

    def server_status(self, detail: Literal["summary", "full"] = "summary") -> ServerStatus:
        if detail not in ("summary", "full"):
            raise InvalidConfig(f"detail is 'summary' or 'full', not {detail!r}.")
        policy = self._policy
        summary = PolicySummary(
            policy.roots,
            policy.protect if policy.for_user else (*PROJECT_FILES, *policy.protect),
            policy.allow,
            policy.read_only,
            policy.require_read,
            self._approve is not None,
            tuple(check.name for check in self._checks),
            self._limits,
            self._history,
            policy.hide,
        )
        with typed_errors("read the status"):
            return status.server_status(self._fs, self._supervisor, summary, full=detail == "full")


def is_workspace(folder: StrPath, *, fs: FileSystem | None = None) -> bool:
    """Whether txcommit has committed with this folder as its workspace, or it is a copy of one."""
    fs, given = fs or native(), as_text(folder)
    with typed_errors("look at", given):
        return may_have_a_store(fs, fs.resolve(given))


def transaction(root: StrPath = ".", *, author: str | None = None, **options: Any) -> Transaction:
    """A transaction that acts for the user, with a host of its own. `options` are `Host`'s."""
    host = Host([root], for_user=True, **options)
    (resolved,) = host._policy.roots
    host._check_authority(resolved, os.fspath(root))
    # Nobody will close this host, so it holds its owner record only while it commits.
    return host._workspace(resolved, author, after_commit=host._supervisor.release).begin()
