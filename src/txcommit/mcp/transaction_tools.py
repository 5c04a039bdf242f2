"""The tools for keys, transactions and checks."""

from typing import Any

import msgspec
from anyio.from_thread import check_cancelled

from txcommit import (
    CheckReport,
    InvalidEdit,
    LimitExceeded,
    LogPage,
    NotFound,
    Outcome,
    Receipt,
    TransactionClosed,
)
from txcommit.mcp import arguments, results
from txcommit.mcp.committing import ask_about, changes, commit, committed
from txcommit.mcp.registry import tool
from txcommit.mcp.session import Ended, Open, Session, closed

# What undo keeps for a small edit, beyond the edit itself.
_BYTES_AN_EDIT = 2048
_PATHS_A_COMMIT = 5


def _checks(report: CheckReport) -> results.Checks:
    return results.Checks(
        report.id,
        report.revision,
        report.finished,
        report.results,
        report.blocking,
        report.uncovered,
    )


@tool(commits=True, runs_commands=True)
def commit_files(session: Session, asked: arguments.CommitFiles) -> results.Committed:
    return commit(session.workspace(asked.workspace), asked, asked.edits, asked.message)


@tool()
def transaction_start(
    session: Session, asked: arguments.TransactionStart
) -> results.TransactionState:
    return session.begin(session.workspace(asked.workspace)).state


@tool()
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


@tool(read_only=True)
def transaction_preview(session: Session, asked: arguments.TransactionPreview) -> results.Changes:
    entry = session.find(asked.transaction_id, asked.workspace)
    return changes(entry.transaction.preview(), asked.start)


@tool(runs_commands=True)
def transaction_validate(session: Session, asked: arguments.TransactionValidate) -> results.Checks:
    entry = session.find(asked.transaction_id, asked.workspace)
    if asked.cancel:
        if (run := entry.last_run) is None:
            raise NotFound("This transaction has no run to cancel.", action="validate")
        run.cancel()
    else:
        ask_about(entry.workspace)
        run = entry.last_run = entry.transaction.start_validation(
            asked.checks, key=asked.key, fresh=asked.fresh
        )
    return _checks(run.wait(asked.wait_seconds, checkpoint=check_cancelled))


@tool()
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


@tool(destructive=True)
def transaction_rebase(
    session: Session, asked: arguments.TransactionRebase
) -> results.TransactionState:
    entry = session.find(asked.transaction_id, asked.workspace)
    entry.transaction.rebase()
    return entry.state


@tool(commits=True)
def transaction_commit(session: Session, asked: arguments.TransactionCommit) -> results.Committed:
    known = session.lookup(asked.transaction_id)
    if not isinstance(known, Open):
        receipt = _first_receipt(session, asked, known)
        return committed(session.workspace_of(asked.transaction_id, asked.workspace), receipt)
    # Here the library looks the key up itself, and refuses one that names other edits.
    entry = session.find(asked.transaction_id, asked.workspace)
    ask_about(entry.workspace)
    try:
        receipt = entry.transaction.commit(
            key=asked.key,
            digest=asked.digest,
            expected_head=asked.expected_head,
            message=asked.message,
        )
    except TransactionClosed:
        raise closed(session.end(entry)) from None
    finally:
        if entry.transaction.receipt is not None:
            session.end(entry)
    return committed(entry.workspace, receipt)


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


@tool(destructive=True, idempotent=True)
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
@tool(idempotent=True)
def commit_outcome(session: Session, asked: arguments.CommitOutcome) -> Outcome:
    return session.workspace(asked.workspace).outcome(asked.key, sent_at=asked.sent_at)


@tool(commits=True, runs_commands=True)
def commit_revert(session: Session, asked: arguments.CommitRevert) -> results.Committed:
    edits = [{"op": "revert", "receipt_id": asked.receipt_id}]
    return commit(session.workspace(asked.workspace), asked, edits)


@tool(read_only=True)
def check_status(session: Session, asked: arguments.CheckStatus) -> results.Checks:
    run = session.check_run(asked.run_id, asked.workspace)
    # Whoever only watches a run does not cancel it by leaving.
    return _checks(run.wait(asked.wait_seconds, checkpoint=check_cancelled, cancel=False))


@tool(read_only=True)
def check_log(session: Session, asked: arguments.CheckLog) -> LogPage:
    return session.check_run(asked.run_id, asked.workspace).log(asked.check, asked.start)


@tool(read_only=True)
def server_status(session: Session, asked: arguments.ServerStatus) -> results.Status:
    return results.Status(
        **vars(session.host.server_status(asked.detail)),
        mode=session.settings.mode,
        transactions=session.transactions(),
    )
