"""What each tool takes. A class's docstring is its tool's description."""

from typing import Annotated, Literal

from pydantic import Field, SkipValidation

from txcommit.edits.vocabulary import WHOLE, AnyEdit
from txcommit.mcp.configuration import Strict

PAGE_CHARACTERS = 40_000

_Workspace = Annotated[
    str | None,
    Field(description="A root, or a folder under one. Optional when there is one root."),
]
# The library checks them itself, and names the edit that is wrong.
_Edits = Annotated[
    SkipValidation[list[AnyEdit]], Field(description="Applied in order, all or none.")
]
_Key = Annotated[
    str | None,
    Field(
        description="A new unique string for each change. Sent again with the same request, it "
        "returns the first receipt and changes nothing."
    ),
]
_Head = Annotated[
    str | None, Field(description="Refuse unless git's HEAD is this branch or commit.")
]
_Digest = Annotated[
    str | None, Field(description="From a preview: refuse unless the change is exactly that one.")
]
_DryRun = Annotated[
    bool,
    Field(description="Only show the diff, or the receipt if `key` has committed. No check runs."),
]
_From = Annotated[
    int, Field(alias="from", ge=0, description="The `next_from` of the page before."), WHOLE
]
_Positive = Annotated[int, Field(ge=1), WHOLE]
_Wait = Annotated[
    float, Field(ge=0, le=300, description="How long to wait for the checks to finish.")
]


class InTransaction(Strict):
    transaction_id: str
    workspace: _Workspace = None


class ReadFile(Strict):
    """Read a page of a file, with its version. A file must be read before it is changed, and read
    to its end before it is overwritten or deleted."""

    path: str
    start: _From = 0
    line: _Positive | None = Field(None, description="Start at this line, in place of `from`.")
    limit: _Positive = Field(PAGE_CHARACTERS, description="At most this many characters.")
    encoding: str | None = Field(None, description="A Python codec, if it is not UTF-8.")
    transaction_id: str | None = Field(None, description="Read the file as staged there.")
    workspace: _Workspace = None


class Committing(Strict):
    key: _Key = None
    dry_run: _DryRun = False
    digest: _Digest = None
    expected_head: _Head = None
    workspace: _Workspace = None


class CommitFiles(Committing):
    """Change any number of files in one durable step: all of them, or none. Required checks run
    first. This is the usual way to edit. Read the files beforehand, and pass a key. To overwrite
    or delete a file, pass `expected`: its version from your read_file or your last receipt."""

    edits: _Edits


class CommitRevert(Committing):
    """Undo an earlier commit with a new one. Later edits elsewhere in its files are kept."""

    receipt_id: str = Field(description="A receipt's id. transaction_history lists them.")


class CommitOutcome(Strict):
    """Find out whether a key's commit happened, after a lost reply or a restart."""

    key: str
    sent_at: float | None = Field(
        None, ge=0, le=1e11, description="When the key was first sent, in seconds since 1970."
    )
    workspace: _Workspace = None


class TransactionStart(Strict):
    """Begin a change that is built over several calls. Nothing is written before its commit."""

    workspace: _Workspace = None


class TransactionStage(InTransaction):
    """Add edits to a transaction. Each is one revision; if one fails, none is added. To overwrite
    or delete a file, pass `expected`, as in commit_files."""

    edits: _Edits


class TransactionPreview(InTransaction):
    """The files, the digest and a page of the diff of what is staged."""

    start: _From = 0


class TransactionValidate(InTransaction):
    """Run the operator's checks on what is staged. If the reply is not `finished`, they go on:
    ask check_status. Commands run the staged code, on a copy."""

    checks: list[str] | None = Field(None, description="Names from server_status. Default: all.")
    key: str | None = Field(None, description="The same key gives the same run again.")
    fresh: bool = Field(False, description="Reuse no earlier pass.")
    wait_seconds: _Wait = 30
    cancel: bool = Field(False, description="Start nothing, and stop the last run.")


class TransactionHistory(Strict):
    """List a transaction's edits, or undo or redo its last one. Without `transaction_id`, list
    the commits that commit_revert can undo."""

    transaction_id: str | None = None
    action: Literal["list", "undo", "redo"] = "list"
    workspace: _Workspace = None


class TransactionRebase(InTransaction):
    """After a Conflict, carry the staged work over other people's changes. Where they overlap it
    names the lines and changes nothing."""


class TransactionCommit(InTransaction):
    """Write all that is staged, durably, or none of it. Required checks need a current pass. A
    refusal keeps the transaction. With its key, it can be sent again even after a restart."""

    key: _Key = None
    digest: _Digest = None
    expected_head: _Head = None


class TransactionRollback(InTransaction):
    """Discard a transaction, and stop its checks."""


class CheckStatus(Strict):
    """A run's results, with each log's tail. Only `passed` or `cached`, and not `stale`, means
    that something was verified."""

    run_id: str
    wait_seconds: _Wait = 0
    workspace: _Workspace = None


class CheckLog(Strict):
    """A page of one check's output."""

    run_id: str
    check: str
    start: _From = 0
    workspace: _Workspace = None


class ServerStatus(Strict):
    """The roots, mode, checks and limits, the open transactions, and any unfinished commit."""

    detail: Literal["summary", "full"] = "summary"
