"""What the tools that commit share."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from anyio.from_thread import check_cancelled

from txcommit import DigestMismatch, Preview, Receipt, TxCommitError, Workspace
from txcommit.mcp import arguments, consent, results
from txcommit.mcp.pages import page_of

DIFF_CHARACTERS = 4000


def ask_about(workspace: Workspace) -> None:
    consent.answers.get().workspace = workspace.root


def changes(preview: Preview, start: int) -> results.Changes:
    return results.Changes(
        preview.revision,
        preview.digest,
        preview.files,
        preview.folders_created,
        preview.folders_deleted,
        *page_of(preview.diff, start),
        dict(preview.skipped),
    )


def _parts(preview: Preview) -> Iterator[str]:
    for file in preview.files:
        yield f"{file.kind} {file.path!r}\n"
        yield from (hunk.text for hunk in file.hunks)


def committed(workspace: Workspace, receipt: Receipt) -> results.Committed:
    """The diff comes from the history, so that a retry gets the same reply."""
    diff = ""
    with suppress(TxCommitError):
        for part in _parts(workspace.show(receipt.id)):
            if len(diff := diff + part[: DIFF_CHARACTERS + 1]) > DIFF_CHARACTERS:
                diff = page_of(diff, 0, DIFF_CHARACTERS)[0] + "[The diff is cut short.]\n"
                break
    return results.Committed("committed", receipt, diff=diff or None)


def commit(
    workspace: Workspace, asked: arguments.Committing, edits: Any, message: str | None = None
) -> results.Committed:
    guards = asked if isinstance(asked, arguments.Guarded) else arguments.Guarded()
    if asked.dry_run:
        return _dry_run(workspace, asked.key, guards, edits)
    ask_about(workspace)
    receipt = workspace.apply(
        edits,
        key=asked.key,
        digest=guards.digest,
        expected_head=guards.expected_head,
        message=message,
        checkpoint=check_cancelled,
    )
    return committed(workspace, receipt)


def _dry_run(
    workspace: Workspace, key: str | None, guards: arguments.Guarded, edits: Any
) -> results.Committed:
    if key is not None and (earlier := workspace.replay(key, edits)):
        return committed(workspace, earlier)
    transaction = workspace.begin()
    transaction.apply(edits)
    preview = transaction.preview()
    if guards.digest not in (None, preview.digest):
        raise DigestMismatch(
            "These edits do not make the change that has that digest. Nothing was committed. "
            "Leave `digest` out to see what they make now."
        )
    if guards.expected_head is not None:
        # A commit of nothing, with no key, compares the head and writes nothing.
        workspace.begin().commit(expected_head=guards.expected_head)
    return results.Committed("not_committed", preview=changes(preview, 0))
