"""What the tools return, where the library's own types do not serve."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import txcommit
from txcommit import CheckResult, Match, PreviewFile, Receipt
from txcommit.mcp.configuration import Mode


@dataclass(frozen=True)
class FilePage:
    """`whole`: all of this version has now been read. `lossy`: U+FFFD stands for other bytes."""

    path: str
    version: str
    text: str
    first_line: int
    next_from: int | None
    total_characters: int
    whole: bool
    lossy: bool


@dataclass(frozen=True)
class MediaFile:
    path: str
    version: str
    mime_type: str


@dataclass(frozen=True)
class Media:
    """Its bytes go to the model as an image or a sound."""

    file: MediaFile
    data: bytes


@dataclass(frozen=True)
class FileDetails:
    path: str
    kind: str
    size: int
    mode: str | None
    modified: datetime | None
    target: str | None


@dataclass(frozen=True)
class Files:
    workspace: str
    files: Sequence[str | FileDetails]
    total: int
    next_from: int | None


@dataclass(frozen=True)
class Matches:
    matches: list[Match]
    more: bool


@dataclass(frozen=True)
class EarlierSnapshot:
    id: str
    label: str | None
    time: datetime


@dataclass(frozen=True)
class Taken:
    id: str
    skipped: dict[str, str]
    """Apart from what git ignores."""
    earlier: list[EarlierSnapshot]


@dataclass(frozen=True)
class Changes:
    revision: int
    digest: str
    files: tuple[PreviewFile, ...]
    folders_created: tuple[str, ...]
    folders_deleted: tuple[str, ...]
    diff: str
    next_from: int | None
    skipped: dict[str, str]


@dataclass(frozen=True)
class Committed:
    outcome: Literal["committed", "not_committed"]
    receipt: Receipt | None = None
    preview: Changes | None = None
    diff: str | None = None
    skipped: dict[str, str] | None = None


@dataclass(frozen=True)
class TransactionState:
    transaction_id: str
    workspace: str
    revision: int
    open: bool = True


@dataclass(frozen=True)
class StagedEdit:
    op: str
    paths: list[str]


@dataclass(frozen=True)
class PastCommit:
    receipt_id: str
    key: str | None
    time: datetime
    file_count: int
    first_paths: list[str]


@dataclass(frozen=True)
class History:
    """A transaction's edits, or a workspace's commits. The newest comes first."""

    revision: int | None = None
    edits: list[StagedEdit] | None = None
    commits: list[PastCommit] | None = None


@dataclass(frozen=True)
class Checks:
    """`blocking`: the required checks that would refuse a commit. `uncovered`: changed files
    that no check looks at."""

    run_id: str
    revision: int
    finished: bool
    results: tuple[CheckResult, ...]
    blocking: tuple[str, ...]
    uncovered: tuple[str, ...]


@dataclass(frozen=True)
class Status(txcommit.ServerStatus):
    mode: Mode = "write"
    transactions: tuple[TransactionState, ...] = ()
