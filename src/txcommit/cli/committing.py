"""Commits a request, or rehearses it, and tells truthfully how that ended."""

import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from txcommit import (
    NotApproved,
    Preview,
    Receipt,
    RecoveryEntry,
    Transaction,
    TxCommitError,
    Workspace,
)
from txcommit.cli import reports
from txcommit.cli.exits import Interrupted
from txcommit.cli.invocation import Invocation
from txcommit.cli.progress import progress
from txcommit.cli.reading import Request
from txcommit.cli.recovery import refuse_if_unfinished
from txcommit.fs import FileSystem

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_NO_CHANGE = "00000000"
_LAST_LOOK_S = 0.5


def _ignore_stops() -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _stop_once(*_: object) -> None:
    """A second Ctrl-C must not cut the rollback short."""
    _ignore_stops()
    raise KeyboardInterrupt


@contextmanager
def _stoppable() -> Iterator[None]:
    """After this block only the report is left, and no signal may keep it from the user."""
    try:
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, _stop_once)
        yield
    finally:
        _ignore_stops()


@contextmanager
def _in_the_users_terms(request: Request) -> Iterator[None]:
    try:
        yield
    except TxCommitError as error:
        # What was sent was one patch, so its place in a list would only confuse.
        if not request.listed and "index" in error.details and error.__cause__:
            raise error.__cause__ from None
        raise


def _stage(transaction: Transaction, request: Request) -> None:
    if request.listed:
        transaction.apply(request.edits)
    else:
        # Built here and so well formed, it need not wait for the validator to load.
        parameters = dict(request.edits[0])
        result = getattr(transaction, parameters.pop("op"))(**parameters)
        if request.on_staged is not None:
            request.on_staged(result)


def _progress(call: Invocation, request: Request) -> AbstractContextManager[FileSystem | None]:
    """A bar would get in the way of a request that prints."""
    return nullcontext() if request.on_staged else progress(call.err)


def commit(call: Invocation, request: Request, key: str | None = None) -> None:
    started = time.time()
    with (
        _progress(call, request) as fs,
        call.workspace(fs=fs) as workspace,
        _in_the_users_terms(request),
    ):
        transaction = workspace.begin()
        receipt = _commit(call, workspace, transaction, request, key)
    call.has_acted = True
    reports.list_skipped(call.err, transaction.skipped)
    if call.json:
        call.out.json(receipt)
    elif key is not None and receipt.time.timestamp() < started:
        call.out.line(f"Already committed with this key, as {receipt.id}. Nothing more changed.")
    elif receipt.files:
        call.out.line(f"Committed {receipt.id}: {reports.tally(receipt.files)}.")
        reports.list_files(call.out, receipt.files)
        if not receipt.undoable:
            call.out.line("The history could not keep this commit, so it cannot be undone.")
    elif receipt.id.startswith(_NO_CHANGE):
        call.out.line("Done. No file changed.")
    else:
        call.out.line(
            f"Committed {receipt.id}. No file changed{'' if receipt.reverts else ', only folders'}."
        )


def _commit(
    call: Invocation,
    workspace: Workspace,
    transaction: Transaction,
    request: Request,
    key: str | None,
) -> Receipt:
    try:
        with _stoppable():
            if key is not None:
                return workspace.apply(request.edits, key=key, message=request.message)
            _stage(transaction, request)
            return transaction.commit(message=request.message)
    except KeyboardInterrupt as interrupt:
        receipt = transaction.receipt
        # The engine chains the fault that kept it from ending the commit either way.
        unsure = isinstance(interrupt.__cause__, OSError | TxCommitError)
    with call.host(read_only=True, lock_timeout=_LAST_LOOK_S) as host:
        looking = host.open(workspace.root)
        if key is not None:
            state = looking.outcome(key).state
            receipt = looking.replay(key, request.edits) if state == "committed" else None
            unsure = unsure or state != "not_committed"
        return _after_interrupt(receipt, unsure, host.server_status(detail="full").recovery)


def _after_interrupt(
    receipt: Receipt | None, unsure: bool, entries: Sequence[RecoveryEntry]
) -> Receipt:
    """The receipt, if the interrupt came too late to stop the commit."""
    if receipt is None:
        preserved = [path for entry in entries for path in entry.preserved]
        if not unsure:
            raise Interrupted("Nothing was committed.", preserved=preserved)
        message = "It is not known yet whether the commit stands."
        raise Interrupted(message, outcome="unknown", action="recover", preserved=preserved)
    preserved = [path for each in entries if receipt.id in each.id for path in each.preserved]
    if preserved:
        message = "The commit was complete before the interrupt."
        raise Interrupted(message, outcome="committed", action="ask_user", preserved=preserved)
    return receipt


def rehearse(
    call: Invocation, request: Request, key: str | None = None, *, with_diff: bool
) -> None:
    """Take the request as far as a commit goes before it locks or writes anything."""
    refuse_if_unfinished(call)
    with (
        _progress(call, request) as fs,
        call.workspace(fs=fs, approve=lambda _: False) as workspace,
        _in_the_users_terms(request),
    ):
        transaction = workspace.begin()
        earlier = None if key is None else workspace.replay(key, request.edits)
        if earlier is None:
            _stage(transaction, request)
        preview = transaction.preview()
        with suppress(NotApproved):
            transaction.commit()
        diff = preview.diff_bytes if with_diff else b""
    if call.json:
        data = reports.preview_as_data(preview, with_diff=with_diff)
        call.out.json(data | {"already_committed": earlier})
    else:
        call.out.diff(diff)
        _summarise(call, preview, earlier, with_diff)


def _summarise(
    call: Invocation, preview: Preview, earlier: Receipt | None, with_diff: bool
) -> None:
    if call.out.failure is not None:
        return
    stream = call.err if with_diff else call.out
    if earlier is not None:
        stream.line(f"Already committed with this key, as {earlier.id}. Nothing would change.")
        return
    stream.line(f"Would change {reports.tally(preview.files)}. Nothing was written.")
    if not with_diff:
        reports.list_files(stream, preview.files)
    reports.list_unshown(stream, preview, with_diff=with_diff)
    if not preview.undoable:
        stream.line("It is too large for the history, so it could not be undone.")
