"""What each tool takes. A class's docstring is its tool's description."""

from typing import Annotated, Any, Literal

from pydantic import Field

from txcommit.edits.vocabulary import WHOLE
from txcommit.mcp.configuration import Strict

PAGE_CHARACTERS = 40_000

_From = Annotated[int, Field(alias="from", ge=0), WHOLE]
_Positive = Annotated[int, Field(ge=1), WHOLE]
_Wait = Annotated[float, Field(ge=0, le=300)]


class InWorkspace(Strict):
    workspace: str | None = None


class InTransaction(InWorkspace):
    transaction_id: str


class Committing(InWorkspace):
    key: str | None = None
    dry_run: bool = False


class Guarded(Strict):
    digest: str | None = None
    expected_head: str | None = None


# The everyday tools.


class ReadFile(InWorkspace):
    """Read a page of a text file, or an image, with its version. For the next page, pass
    `next_from` as `from`. Read a file before you change it, and to its end before you overwrite or
    delete it."""

    path: str
    start: _From = 0
    line: Annotated[int, WHOLE] | None = Field(None, description="First line. -5: the last five.")
    lines: _Positive | None = Field(None, description="At most this many.")
    limit: _Positive = Field(PAGE_CHARACTERS, description="Characters.")
    encoding: str | None = None
    transaction_id: str | None = None


class ListFiles(InWorkspace):
    """List a folder, or the files under it that match a glob such as `**/*.py`. Folders end in /.
    `details` adds size, mode and time. `ignored` adds what git ignores."""

    path: str = "."
    pattern: str | None = None
    details: bool = False
    ignored: bool = False
    start: _From = 0
    transaction_id: str | None = None


class SearchFiles(InWorkspace):
    """Find the lines that hold `pattern`, which is literal text unless `regex`. `path` is a file
    or folder to search, and `glob` picks files under it, such as `*.ts`. `ignored` adds
    what git ignores."""

    pattern: str
    path: str = "."
    glob: str | None = None
    regex: bool = False
    ignore_case: bool = False
    ignored: bool = False
    limit: _Positive = 100
    transaction_id: str | None = None


class EditFile(Committing):
    """Replace the text `old` with `new`. It must occur exactly once, unless `replace_all`. Line
    endings and encoding are kept."""

    path: str
    old: str
    new: str
    replace_all: bool = False
    encoding: str | None = None


class WriteFile(Committing):
    """Create a file and its folders, or overwrite one. To overwrite, pass `expected`: its version
    from your last read or receipt."""

    path: str
    content: str
    expected: str | None = None
    encoding: str | None = None


class ApplyPatch(Committing):
    """Change several files at once, all or none. Takes a unified or git diff, a `*** Begin Patch`
    envelope, or SEARCH/REPLACE blocks that each follow their file's path."""

    patch: str
    encoding: str | None = None


class MoveFile(Committing):
    """Move or rename a file or folder, or with `copy` copy it. It never overwrites."""

    source: str
    destination: str
    keep_source: bool = Field(False, alias="copy")


class DeleteFile(Committing):
    """Delete a file or folder that you have read. `expected` is as in write_file."""

    path: str
    expected: str | None = None


class CreateFolder(Committing):
    """Make an empty folder."""

    path: str


class Snapshot(InWorkspace):
    """Record all files that git does not ignore, for a later rewind."""

    label: str | None = None


class Rewind(Committing):
    """Take back all changes since the snapshot `since`, however they were made, except to what git
    ignores. With the snapshot `until`, later edits stay. `paths` limits it."""

    since: str
    until: str | None = None
    paths: list[str] | None = None


# The rest.


class CommitFiles(Guarded, Committing):
    """Make any edits to any number of files in one step, after the required checks. To overwrite
    or delete a file, pass `expected`."""

    # The library checks them itself, and names the edit that is wrong.
    edits: Any
    message: str | None = None


class CommitRevert(Guarded, Committing):
    """Undo a commit with a new one. Later edits elsewhere in its files stay."""

    receipt_id: str


class CommitOutcome(InWorkspace):
    """After a lost reply: whether a key committed. `sent_at` is when it was first sent, in seconds
    since 1970."""

    key: str
    sent_at: float | None = Field(None, ge=0, le=1e11)


class TransactionStart(InWorkspace):
    """Begin a change that is built over several calls. Nothing is written before its commit."""


class TransactionStage(InTransaction):
    """Add edits to a transaction."""

    edits: Any = Field(description="As in commit_files.")


class TransactionPreview(InTransaction):
    """The files, the digest and a page of the diff of what is staged."""

    start: _From = 0


class TransactionValidate(InTransaction):
    """Run the operator's checks, or those named, on what is staged. If not `finished`, ask
    check_status. `fresh` reuses no pass. `cancel` stops the last run."""

    checks: list[str] | None = None
    key: str | None = None
    fresh: bool = False
    wait_seconds: _Wait = 30
    cancel: bool = False


class TransactionHistory(InWorkspace):
    """List, undo or redo a transaction's edits. Without `transaction_id`, list the commits."""

    transaction_id: str | None = None
    action: Literal["list", "undo", "redo"] = "list"


class TransactionRebase(InTransaction):
    """After a Conflict, carry the staged work over other people's changes."""


class TransactionCommit(Guarded, InTransaction):
    """Write all that is staged, or none of it. Required checks need a current pass."""

    key: str | None = None
    message: str | None = None


class TransactionRollback(InTransaction):
    """Discard a transaction."""


class CheckStatus(InWorkspace):
    """A run's results. Only `passed` or `cached`, and not `stale`, means verified."""

    run_id: str
    wait_seconds: _Wait = 0


class CheckLog(InWorkspace):
    """A page of one check's output."""

    run_id: str
    check: str
    start: _From = 0


class ServerStatus(Strict):
    """The roots, mode, checks, limits, open transactions and unfinished commits."""

    detail: Literal["summary", "full"] = "summary"
