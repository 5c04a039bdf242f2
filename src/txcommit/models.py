"""The public types. Plain frozen dataclasses, so that msgspec and pydantic both read them."""

import enum
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal, TypeVar

T = TypeVar("T")

Checkpoint = Callable[[], None]
"""Called again and again during long work. Whatever it raises ends that work."""

ChangeKind = Literal["created", "modified", "deleted", "moved", "mode_changed"]
Resolution = Literal["restore", "finish", "keep"]
SkipReason = Literal["ignored", "too_large", "unreadable", "special", "changing"]
CheckState = Literal["passed", "cached", "failed", "skipped", "not_run", "unknown"]
RecoveryState = Literal[
    "in_progress",
    "pending",
    "conflict",
    "corrupt",
    "foreign",
    "outside_authority",
    "version_unsupported",
    "unreadable",
    "journal_missing",
    "preserved",
]


class Absent(enum.Enum):
    ABSENT = "absent"

    def __repr__(self) -> str:
        return "txcommit.ABSENT"


ABSENT = Absent.ABSENT
"""For `expected=`: the path must not exist."""


def moment(time_ns: int) -> datetime:
    # Not with a timedelta, which crashes Python 3.13.0 in a finaliser at exit.
    seconds, microseconds = divmod(time_ns // 1000, 1_000_000)
    return datetime.fromtimestamp(seconds, UTC).replace(microsecond=microseconds)


def with_lazy(value: T, **functions: object) -> T:
    """Give it what its lazy properties call. As fields, these would stop it being serialised."""
    vars(value).update(functions)
    return value


def _lazy(value: object, name: str) -> Any:
    if name not in vars(value):
        raise TypeError(f"Only the {type(value).__name__} that txcommit returned can {name} this.")
    return vars(value)[name]


def changed(value: T, **fields: object) -> T:
    """As `dataclasses.replace`, keeping what is lazy."""
    return with_lazy(copy(value), **fields)


@dataclass(frozen=True)
class Limits:
    """Past any of these, a call raises `LimitExceeded`."""

    file_bytes: int = 256 << 20
    transaction_bytes: int = 1 << 30
    paths: int = 200_000
    matches: int = 100_000
    search_seconds: float = 30.0
    copy_bytes: int = 8 << 30


@dataclass(frozen=True)
class HistoryLimits:
    """For each workspace. The oldest commits and snapshots are forgotten first."""

    commits: int = 100
    total_bytes: int = 256 << 20
    """Of the commits."""
    snapshots: int = 500
    snapshot_bytes: int = 4 << 30


@dataclass(frozen=True)
class Document:
    """A file as it was read. `version` depends on the bytes alone."""

    path: str
    data: bytes = field(repr=False)
    version: str

    @cached_property
    def text(self) -> str:
        decode: Callable[[bytes], str] = _lazy(self, "decode")
        return decode(self.data)


@dataclass(frozen=True)
class FileInfo:
    """What is at a path."""

    path: str
    kind: Literal["file", "folder", "link", "other"]
    size: int
    """Of a file. 0 for anything else."""
    mode: int | None
    """None for a link, and for something new that will get the default permissions."""
    target: str | None = None
    modified: datetime | None = field(default=None, compare=False)
    """None for what is staged."""


@dataclass(frozen=True, slots=True)
class Match:
    """A line that a search found."""

    path: str
    line: int
    """From 1."""
    text: str
    """The whole line, without its ending."""


@dataclass(frozen=True)
class RunResult:
    """What a program did in the copy."""

    exit_code: int
    output: str
    """Standard output and standard error together."""
    changed: tuple[str, ...]
    """The paths at which something was staged."""
    ignored: tuple[str, ...]
    """What it wrote that git ignores, which is not staged. A folder's path ends in a slash."""
    skipped: Mapping[str, str]
    """Its other changes that are not staged, each with the reason."""
    written_through: tuple[str, ...] = ()
    """Real folders of installed packages that changed while it ran."""


@dataclass(frozen=True)
class Check:
    """A command to run on a copy or, with none, the built-in check "python", "json" or "toml"."""

    name: str
    command: Sequence[str] = ()
    """The program and its arguments. No shell reads them."""
    patterns: Sequence[str] = ()
    """The files whose change affects it, as in .gitignore. By default, all that it can check."""
    required: bool = True
    timeout: float = 300.0
    """In seconds."""
    env: Mapping[str, str] = field(default_factory=dict, hash=False, repr=False)
    """Added to the host's. Here and in `command`, {copy} and {workspace} become those folders."""
    include_ignored: Sequence[str] = ()
    """Patterns for the git-ignored files that the copy needs all the same."""


@dataclass(frozen=True)
class CheckResult:
    """What one check says of one revision."""

    name: str
    state: CheckState
    required: bool
    reason: str | None = None
    stale: bool = False
    """The revision or an input has changed since, or the transaction has ended."""
    ran_at: datetime | None = None
    """When it really ran, which for `cached` was in an earlier run."""
    seconds: float | None = None
    exit_code: int | None = None
    log_tail: str = ""
    log_length: int = 0
    failed_before: bool = False
    """The command fails without the change too."""
    improved: bool = False
    """It reports fewer failures than without the change, and no new one. It then blocks nothing."""


@dataclass(frozen=True)
class CheckReport:
    """One run, with a result for every configured check."""

    id: str
    key: str | None
    revision: int
    digest: str
    finished: bool
    results: tuple[CheckResult, ...]
    uncovered: tuple[str, ...]
    """The changed files that no configured check covers."""
    blocking: tuple[str, ...]
    """The required checks that would refuse a commit now, going by all the transaction's runs."""

    def result(self, name: str) -> CheckResult:
        return {result.name: result for result in self.results}[name]


@dataclass(frozen=True)
class LogPage:
    """A part of a check's output."""

    text: str
    next_from: int | None
    """Where the next page starts. None at the end of a log that will not grow."""


@dataclass(frozen=True)
class Hunk:
    """One part of a file's change, which can be rejected by itself."""

    id: str
    kind: Literal["lines", "file", "mode", "move"]
    """`file` is all of one that is created, deleted, binary or a link."""
    text: str
    """As in a unified diff, from its `@@` line. Otherwise a sentence."""


@dataclass(frozen=True)
class PreviewFile:
    """One file or link that a commit would change."""

    path: str
    kind: ChangeKind
    added: int
    removed: int
    old_path: str | None = None
    binary: bool = False
    link: bool = False
    old_mode: int | None = None
    new_mode: int | None = None
    other_hard_links: int = 0
    """How many other names share the old file. They keep the old content."""
    hidden: bool = False
    """The host hides its content."""

    @cached_property
    def hunks(self) -> tuple[Hunk, ...]:
        split: Callable[[], tuple[Hunk, ...]] = _lazy(self, "split")
        return split()


@dataclass(frozen=True)
class Preview:
    """What a commit would do. `diff` is computed when it is first used."""

    files: tuple[PreviewFile, ...]
    folders_created: tuple[str, ...]
    folders_deleted: tuple[str, ...]
    digest: str
    revision: int
    commands: tuple[Check, ...] = ()
    """Set where an approver is asked to let these run on the change, and not to commit it."""
    undoable: bool = True
    """False where the history is off, or too small to keep this commit."""
    skipped: Mapping[str, str] = field(default_factory=dict, hash=False)
    """For a rewind or `changes`: the paths that may have changed and are left out, with why."""

    @cached_property
    def diff_bytes(self) -> bytes:
        render: Callable[[], bytes] = _lazy(self, "render")
        return render()

    @property
    def diff(self) -> str:
        return self.diff_bytes.decode("utf-8", "surrogateescape")


@dataclass(frozen=True)
class CommittedFile:
    """One file or link that a commit changed."""

    path: str
    kind: ChangeKind
    version: str | None
    """None for a deleted file."""
    old_path: str | None = None


@dataclass(frozen=True)
class Receipt:
    """Proof of one commit. A retry with its key gets an equal one."""

    id: str
    key: str | None
    files: tuple[CommittedFile, ...]
    time: datetime
    undoable: bool = field(default=True, compare=False)
    """Whether the history held what `revert` needs, when this receipt was given."""
    message: str | None = None
    author: str | None = None
    reverts: str | None = None
    """The id of the commit that it takes back, if it does nothing else."""


@dataclass(frozen=True)
class Snapshot:
    """The tree as it was at one time."""

    id: str
    label: str | None
    time: datetime
    author: str | None
    skipped: Mapping[str, SkipReason] = field(hash=False, repr=False)
    """The paths that it does not cover. A folder stands for all that is in it."""


@dataclass(frozen=True)
class Outcome:
    """Whether a key's commit happened."""

    state: Literal["committed", "not_committed", "pending", "unknown"]
    receipt: Receipt | None = None
    since: datetime | None = None
    """How far back keys are remembered."""


@dataclass(frozen=True)
class RecoveryFile:
    """One path of an unfinished commit, as it is now."""

    path: str
    state: Literal["old", "new", "changed", "torn", "preserved"]


@dataclass(frozen=True)
class RecoveryEntry:
    """Something unfinished, and what to do about it."""

    id: str
    state: RecoveryState
    code: str
    workspace: str | None
    """None outside the host's authority."""
    action: str
    next_step: str | None = None
    files: tuple[RecoveryFile, ...] = ()
    preserved: tuple[str, ...] = ()


@dataclass(frozen=True)
class Recovered:
    """A commit that was cut short, and that this host has ended."""

    id: str
    workspace: str
    outcome: Literal["committed", "not_committed"]
    paths: tuple[str, ...]
    preserved: tuple[str, ...]
    """The files that hold whatever it took out of the workspace."""

    def __str__(self) -> str:
        done = "Finished" if self.outcome == "committed" else "Rolled back"
        text = f"{done} the commit {self.id}, which was cut short in {self.workspace!r}."
        if not self.preserved:
            return text
        shown, more = ", ".join(map(repr, self.preserved[:10])), len(self.preserved) - 10
        return f"{text} What it took out is kept in {shown}{f' and {more} more' * (more > 0)}."


@dataclass(frozen=True)
class PolicySummary:
    """What a host was allowed when it started."""

    roots: tuple[str, ...]
    protect: tuple[str, ...]
    allow: tuple[str, ...]
    read_only: bool
    require_read: bool
    approval: bool
    checks: tuple[str, ...]
    limits: Limits
    history: HistoryLimits | None
    hide: tuple[str, ...] = ()


@dataclass(frozen=True)
class LiveHost:
    """Another running host that shares the state directory."""

    id: str
    pid: int
    workspaces: tuple[str, ...]
    """Those inside this host's authority."""


@dataclass(frozen=True)
class VolumeStatus:
    """A file system that holds a workspace, or part of one."""

    path: str
    file_system: str
    weaker: tuple[str, ...]
    """The promises that may be weaker here, each with its reason."""


@dataclass(frozen=True)
class ServerStatus:
    """A host, and all that it knows to be unfinished."""

    version: str
    format_version: int
    host_id: str
    policy: PolicySummary
    live_hosts: tuple[LiveHost, ...]
    volumes: tuple[VolumeStatus, ...]
    recovery: tuple[RecoveryEntry, ...]
    preserved: tuple[str, ...] = ()
    """At full detail: every file that holds bytes set aside, also those already resolved."""
    recovered: tuple[Recovered, ...] = ()
    """The latest commits that this host has finished or rolled back for a dead process."""
