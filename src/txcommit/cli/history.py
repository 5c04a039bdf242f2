"""`txcommit log`, `show`, `undo`, `redo` and `gc`."""

import re
import sys
from dataclasses import replace

import click

from txcommit import HistoryLimits, NotFound, Receipt, Snapshot, Workspace
from txcommit.cli import reports
from txcommit.cli.committing import commit, rehearse
from txcommit.cli.exits import UsageError
from txcommit.cli.invocation import (
    Invocation,
    author_option,
    by_prefix,
    examples,
    message_option,
    shared_options,
    starts_one,
)
from txcommit.cli.output import counted, public_fields
from txcommit.cli.reading import Request

_FILES_IN_LOG = 5
_ANY = sys.maxsize
_SIZE = r"(\d{1,20}(?:\.\d+)?) ?(?:([kmgt])i?)?b?"


def _no_history(call: Invocation, workspace: Workspace) -> str:
    above = next(call.folders_above(), None)
    hint = f" The folder {above!r} has a history of its own: name it with -C." if above else ""
    return f"The history of {workspace.root!r} is empty.{hint}"


def _find(call: Invocation, workspace: Workspace, prefix: str | None) -> Receipt:
    receipts = {receipt.id: receipt for receipt in workspace.history()}
    if (
        prefix
        and not starts_one(prefix, receipts.values())
        and starts_one(prefix, workspace.snapshots())
    ):
        raise NotFound(
            f"{prefix!r} is a snapshot. 'txcommit diff' and 'txcommit rewind' take those."
        )
    if not receipts:
        raise NotFound(_no_history(call, workspace))
    ids = list(receipts)
    return receipts[ids[0] if prefix is None else by_prefix(prefix, ids, "commit", "log")]


@click.command(epilog=examples("txcommit log -n 3"))
@click.option("-n", "most", type=click.IntRange(min=0), metavar="N", help="List only the latest N.")
@shared_options
@click.pass_obj
def log(call: Invocation, most: int | None) -> None:
    """List the commits and snapshots in the history, newest first."""
    with call.workspace(read_only=True) as workspace:
        entries = workspace.timeline()
    if call.json:
        call.out.json([_typed(entry) for entry in entries[:most]])
        return
    if not entries:
        call.err.line(_no_history(call, workspace))
    for entry in entries[:most]:
        if isinstance(entry, Snapshot):
            reports.snapshot_heading(call.out, entry)
        else:
            reports.heading(call.out, entry)
            reports.list_files(call.out, entry.files, _FILES_IN_LOG)


def _typed(entry: Receipt | Snapshot) -> dict[str, object]:
    return ({"type": "snapshot"} if isinstance(entry, Snapshot) else {}) | public_fields(entry)


@click.command(epilog=examples("txcommit show 3f2a"))
@click.argument("prefix", metavar="[ID]", required=False)
@shared_options
@click.pass_obj
def show(call: Invocation, prefix: str | None) -> None:
    """Print a commit's diff.

    ID is a commit's id, or enough of its start to be unique. The default is the latest.
    """
    with call.workspace(read_only=True) as workspace:
        receipt = _find(call, workspace, prefix)
        preview = workspace.show(receipt.id)
    if call.json:
        call.out.json(public_fields(receipt) | reports.preview_as_data(preview, with_diff=True))
        return
    reports.heading(call.out, receipt)
    reports.list_folders(call.out, preview)
    call.out.line()
    call.out.diff(preview.diff_bytes)


@click.command(epilog=examples("txcommit undo --dry-run", "txcommit undo 3f2a"))
@click.argument("prefix", metavar="[ID]", required=False)
@click.option("--dry-run", is_flag=True, help="Print the diff, and write nothing.")
@message_option
@author_option
@shared_options
@click.pass_obj
def undo(call: Invocation, prefix: str | None, dry_run: bool, message: str | None) -> None:
    """Take a commit back, keeping later edits.

    ID is a commit's id, or enough of its start to be unique. Without one, each undo goes one
    commit further back, and 'txcommit redo' goes forward again.
    """
    # Recovery may finish a commit, which is then the latest.
    with call.workspace(read_only=dry_run) as workspace:
        receipt = workspace.next_undo() if prefix is None else _find(call, workspace, prefix)
        if receipt is None:
            is_empty = not workspace.history()
            raise NotFound(_no_history(call, workspace) if is_empty else "Nothing is left to undo.")
    _revert(call, receipt, dry_run, message, f"Undid {receipt.id}.")


@click.command(epilog=examples("txcommit redo"))
@click.option("--dry-run", is_flag=True, help="Print the diff, and write nothing.")
@message_option
@author_option
@shared_options
@click.pass_obj
def redo(call: Invocation, dry_run: bool, message: str | None) -> None:
    """Take the last undo back. Any other commit since then ends that chance."""
    with call.workspace(read_only=dry_run) as workspace:
        receipt = workspace.next_redo()
    if receipt is None:
        raise NotFound("There is nothing to redo. To take any commit back, use 'txcommit undo ID'.")
    _revert(call, receipt, dry_run, message, f"Redid {receipt.reverts}.")


def _revert(
    call: Invocation, receipt: Receipt, dry_run: bool, message: str | None, done: str
) -> None:
    request = Request([{"op": "revert", "receipt_id": receipt.id}], message=message)
    if dry_run:
        rehearse(call, request, with_diff=True)
        return
    commit(call, request)
    if not call.json:
        call.out.line(done)


def _as_bytes(context: click.Context, option: click.Parameter, size: str | None) -> int | None:
    if size is None:
        return None
    match = re.fullmatch(_SIZE, size.strip().lower())
    if match is None:
        raise click.BadParameter(f"{size!r} is not a size such as 500K, 64M or 1G.")
    return int(float(match[1]) * (1 << 10 * " kmgt".index(match[2] or " ")))


@click.command(epilog=examples("txcommit gc --keep 10", "txcommit gc --all"))
@click.option(
    "--keep",
    type=click.IntRange(min=0),
    metavar="N",
    help="Keep at most N commits and N snapshots.",
)
@click.option(
    "--max-size", callback=_as_bytes, metavar="SIZE", help="Keep this much of each, such as 64M."
)
@click.option("--all", "purge", is_flag=True, help="Forget every commit and snapshot.")
@shared_options
@click.pass_obj
def gc(call: Invocation, keep: int | None, max_size: int | None, purge: bool) -> None:
    """Forget the oldest commits and snapshots, to free their space.

    With no option, the default limits apply. It also frees the history of projects that are gone,
    and the private copies that programs ran in. Keys, what recovery needs, and bytes that were set
    aside are never removed.
    """
    limits = None
    if keep is not None or max_size is not None:
        if purge:
            raise UsageError("--all keeps nothing, so it goes with neither --keep nor --max-size.")
        limits = HistoryLimits(*(_ANY if n is None else n for n in (keep, max_size) * 2))
    with call.host() as host:
        workspace = host.open(call.folder)
        copies = host.remove_copies()
        # The commits first, so that the two are counted apart.
        limits = HistoryLimits(0, 0, 0, 0) if purge else limits or HistoryLimits()
        forgotten = workspace.prune_history(replace(limits, snapshots=_ANY, snapshot_bytes=_ANY))
        snapshots = workspace.purge_history() if purge else workspace.prune_history(limits)
        call.has_acted = True
        kept, projects = len(workspace.history()), host.forget_missing_projects()
    if call.json:
        call.out.json(
            {
                "forgotten": forgotten,
                "kept": kept,
                "missing_projects": projects,
                "copies": copies,
                "snapshots": snapshots,
            }
        )
    else:
        call.out.line(f"Forgot {counted(forgotten, 'commit')}, and kept {kept:,}.")
        if snapshots:
            call.out.line(f"Forgot {counted(snapshots, 'snapshot')}.")
        if projects:
            call.out.line(f"Freed the history of {counted(projects, 'missing project')}.")
        if copies:
            call.out.line(f"Removed {copies:,} private {'copy' if copies == 1 else 'copies'}.")
