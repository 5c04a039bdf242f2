"""The tools. Each blocks, so it runs in a worker thread."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, get_type_hints

import msgspec
from anyio.from_thread import check_cancelled
from mcp.types import ToolAnnotations

from txcommit import (
    CheckReport,
    DigestMismatch,
    InvalidEdit,
    LimitExceeded,
    LogPage,
    NotFound,
    Outcome,
    Preview,
    Receipt,
    TransactionClosed,
    Workspace,
)
from txcommit.mcp import arguments, consent, results
from txcommit.mcp.configuration import Strict
from txcommit.mcp.pages import page_of
from txcommit.mcp.session import Ended, Open, Session, closed

# What undo keeps for a small edit, beyond the edit itself.
_BYTES_AN_EDIT = 2048
_PATHS_A_COMMIT = 5


@dataclass(frozen=True)
class Tool:
    run: Callable[[Session, Any], object]
    takes: type[Strict]
    returns: type
    annotations: ToolAnnotations
    commits: bool


TOOLS: dict[str, Tool] = {}
_Run = TypeVar("_Run", bound=Callable[[Session, Any], object])


def _tool(
    *,
    read_only: bool = False,
    destructive: bool = False,
    idempotent: bool = False,
    commits: bool = False,
    runs_commands: bool = False,
) -> Callable[[_Run], _Run]:
    """A commit is idempotent only with a key, which is optional, so none claims to be."""

    def register(run: _Run) -> _Run:
        hints = get_type_hints(run)
        annotations = ToolAnnotations(
            read_only_hint=read_only,
            destructive_hint=destructive or commits or runs_commands,
            idempotent_hint=idempotent or read_only,
            open_world_hint=runs_commands,
        )
        TOOLS[run.__name__] = Tool(run, hints["asked"], hints["return"], annotations, commits)
        return run

    return register


def _ask_about(workspace: Workspace) -> None:
    consent.answers.get().workspace = workspace.root


def _changes(preview: Preview, start: int) -> results.Changes:
    return results.Changes(
        preview.revision,
        preview.digest,
        preview.files,
        preview.folders_created,
        preview.folders_deleted,
        *page_of(preview.diff, start),
    )


def _checks(report: CheckReport) -> results.Checks:
    return results.Checks(
        report.id,
        report.revision,
        report.finished,
        report.results,
        report.blocking,
        report.uncovered,
    )


@_tool(read_only=True)
def read_file(session: Session, asked: arguments.ReadFile) -> results.FilePage:
    if asked.transaction_id is None:
        workspace = session.workspace(asked.workspace)
        document = workspace.read(asked.path, encoding=asked.encoding, whole=False)
        page = session.pages.show(workspace.root, document, asked)
        if page.whole:
            workspace.note_shown(document)
        return page
    entry = session.find(asked.transaction_id, asked.workspace)
    document = entry.transaction.read(asked.path, encoding=asked.encoding, whole=False)
    page = session.pages.show(entry.workspace.root, document, asked)
    if page.whole:
        entry.transaction.read(asked.path)
    return page


def _dry_run(workspace: Workspace, asked: arguments.Committing, edits: Any) -> results.Committed:
    if asked.key is not None and (earlier := workspace.replay(asked.key, edits)):
        return results.Committed("committed", earlier)
    transaction = workspace.begin()
    transaction.apply(edits)
    preview = transaction.preview()
    if asked.digest not in (None, preview.digest):
        raise DigestMismatch(
            "These edits do not make the change that has that digest. Nothing was committed. "
            "Leave `digest` out to see what they make now."
        )
    if asked.expected_head is not None:
        # A commit of nothing, with no key, compares the head and writes nothing.
        workspace.begin().commit(expected_head=asked.expected_head)
    return results.Committed("not_committed", preview=_changes(preview, 0))


def _commit(session: Session, asked: arguments.Committing, edits: Any) -> results.Committed:
    workspace = session.workspace(asked.workspace)
    if asked.dry_run:
        return _dry_run(workspace, asked, edits)
    _ask_about(workspace)
    receipt = workspace.apply(
        edits,
        key=asked.key,
        digest=asked.digest,
        expected_head=asked.expected_head,
        checkpoint=check_cancelled,
    )
    return results.Committed("committed", receipt)


@_tool(commits=True, runs_commands=True)
def commit_files(session: Session, asked: arguments.CommitFiles) -> results.Committed:
    return _commit(session, asked, asked.edits)


@_tool()
def transaction_start(
    session: Session, asked: arguments.TransactionStart
) -> results.TransactionState:
    return session.begin(session.workspace(asked.workspace)).state


@_tool()
def transaction_stage(
    session: Session, asked: arguments.TransactionStage
) -> results.TransactionState:
    entry = session.find(asked.transaction_id, asked.workspace)
    edits: Any = asked.edits
    size = len(msgspec.json.encode(edits))
    size += _BYTES_AN_EDIT * len(edits) if isinstance(edits, list) else 0
    if entry.sent_bytes + size > (limit := session.settings.limits.transaction_bytes):
        raise LimitExceeded(
            f"The edits sent to this transaction would pass {limit} bytes. Nothing was staged. "
            "Commit it, and go on in a new one.",
            action="new_transaction",
        )
    entry.transaction.apply(edits)
    entry.sent_bytes += size
    return entry.state


@_tool(read_only=True)
def transaction_preview(session: Session, asked: arguments.TransactionPreview) -> results.Changes:
    entry = session.find(asked.transaction_id, asked.workspace)
    return _changes(entry.transaction.preview(), asked.start)


@_tool(runs_commands=True)
def transaction_validate(session: Session, asked: arguments.TransactionValidate) -> results.Checks:
    entry = session.find(asked.transaction_id, asked.workspace)
    if asked.cancel:
        if (run := entry.last_run) is None:
            raise NotFound("This transaction has no run to cancel.", action="validate")
        run.cancel()
    else:
        _ask_about(entry.workspace)
        run = entry.last_run = entry.transaction.start_validation(
            asked.checks, key=asked.key, fresh=asked.fresh
        )
    return _checks(run.wait(asked.wait_seconds, checkpoint=check_cancelled))


@_tool()
def transaction_history(session: Session, asked: arguments.TransactionHistory) -> results.History:
    if asked.transaction_id is None:
        if asked.action != "list":
            raise InvalidEdit(
                f"{asked.action!r} needs a transaction_id. To undo a commit, use commit_revert."
            )
        receipts = session.workspace(asked.workspace).history()
        return results.History(commits=[_past(receipt) for receipt in receipts])
    transaction = session.find(asked.transaction_id, asked.workspace).transaction
    step = {"undo": transaction.undo, "redo": transaction.redo}.get(asked.action)
    if step is not None and not step():
        raise InvalidEdit(f"There is nothing to {asked.action}.")
    edits = [
        results.StagedEdit(
            edit["op"], [edit[n] for n in ("path", "source", "destination") if n in edit]
        )
        for edit in reversed(transaction.edits)
    ]
    return results.History(transaction.revision, edits)


def _past(receipt: Receipt) -> results.PastCommit:
    paths = [file.path for file in receipt.files[:_PATHS_A_COMMIT]]
    return results.PastCommit(receipt.id, receipt.key, receipt.time, len(receipt.files), paths)


@_tool(destructive=True)
def transaction_rebase(
    session: Session, asked: arguments.TransactionRebase
) -> results.TransactionState:
    entry = session.find(asked.transaction_id, asked.workspace)
    entry.transaction.rebase()
    return entry.state


@_tool(commits=True)
def transaction_commit(session: Session, asked: arguments.TransactionCommit) -> results.Committed:
    known = session.lookup(asked.transaction_id)
    if not isinstance(known, Open):
        return results.Committed("committed", _first_receipt(session, asked, known))
    # Here the library looks the key up itself, and refuses one that names other edits.
    entry = session.find(asked.transaction_id, asked.workspace)
    _ask_about(entry.workspace)
    try:
        receipt = entry.transaction.commit(
            key=asked.key, digest=asked.digest, expected_head=asked.expected_head
        )
    except TransactionClosed:
        raise closed(session.end(entry)) from None
    finally:
        if entry.transaction.receipt is not None:
            session.end(entry)
    return results.Committed("committed", receipt)


def _first_receipt(
    session: Session, asked: arguments.TransactionCommit, ended: Ended | None
) -> Receipt:
    """For a transaction that is gone. One that ended under another key, or none, has none."""
    if asked.key is None or (ended is not None and ended.key != asked.key):
        raise closed(ended)
    outcome = session.workspace_of(asked.transaction_id, asked.workspace).outcome(asked.key)
    if outcome.receipt is not None:
        return outcome.receipt
    if ended is not None:
        raise closed(ended)
    if outcome.state == "not_committed":
        raise TransactionClosed(
            "That key has not committed, and a restart has forgotten the transaction. Read the "
            "files, stage the edits in a new transaction, and commit it with the same key."
        )
    raise TransactionClosed(
        f"This server does not know that transaction, and its key's outcome is {outcome.state!r}. "
        "See server_status.",
        outcome="unknown",
        action="check_outcome",
    )


@_tool(destructive=True, idempotent=True)
def transaction_rollback(
    session: Session, asked: arguments.TransactionRollback
) -> results.TransactionState:
    ended = session.lookup(asked.transaction_id)
    if isinstance(ended, Open):
        ended = session.end(session.find(asked.transaction_id, asked.workspace))
    if ended is None or ended.committed:
        raise closed(ended)
    workspace = session.workspace_of(asked.transaction_id, asked.workspace)
    return results.TransactionState(asked.transaction_id, workspace.root, 0, open=False)


# Not read-only: to answer, it may have to finish the recovery of a commit that was cut short.
@_tool(idempotent=True)
def commit_outcome(session: Session, asked: arguments.CommitOutcome) -> Outcome:
    return session.workspace(asked.workspace).outcome(asked.key, sent_at=asked.sent_at)


@_tool(commits=True, runs_commands=True)
def commit_revert(session: Session, asked: arguments.CommitRevert) -> results.Committed:
    return _commit(session, asked, [{"op": "revert", "receipt_id": asked.receipt_id}])


@_tool(read_only=True)
def check_status(session: Session, asked: arguments.CheckStatus) -> results.Checks:
    run = session.check_run(asked.run_id, asked.workspace)
    # Whoever only watches a run does not cancel it by leaving.
    return _checks(run.wait(asked.wait_seconds, checkpoint=check_cancelled, cancel=False))


@_tool(read_only=True)
def check_log(session: Session, asked: arguments.CheckLog) -> LogPage:
    return session.check_run(asked.run_id, asked.workspace).log(asked.check, asked.start)


@_tool(read_only=True)
def server_status(session: Session, asked: arguments.ServerStatus) -> results.Status:
    return results.Status(
        **vars(session.host.server_status(asked.detail)),
        mode=session.settings.mode,
        transactions=session.transactions(),
    )
