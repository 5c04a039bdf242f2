"""`txcommit snapshot`, `diff` and `rewind`."""

import click

from txcommit import NotFound, Workspace
from txcommit.cli import reports
from txcommit.cli.committing import commit, rehearse
from txcommit.cli.invocation import (
    Invocation,
    author_option,
    by_prefix,
    examples,
    message_option,
    shared_options,
    starts_one,
)
from txcommit.cli.output import counted, shown
from txcommit.cli.progress import progress, progress_bar
from txcommit.cli.reading import Request
from txcommit.cli.recovery import refuse_if_unfinished

_PATHS_LISTED = 10


def _find(workspace: Workspace, since: str | None, until: str | None) -> tuple[str, str | None]:
    snapshots = workspace.snapshots()
    ids = [snapshot.id for snapshot in snapshots]
    if since and not starts_one(since, snapshots) and starts_one(since, workspace.history()):
        raise NotFound(f"{since!r} is a commit. 'txcommit show' and 'txcommit undo' take those.")
    if not ids:
        raise NotFound(
            f"There is no snapshot of {workspace.root!r}. 'txcommit snapshot' takes one."
        )
    first = ids[0] if since is None else by_prefix(since, ids, "snapshot", "log")
    return first, None if until is None else by_prefix(until, ids, "snapshot", "log")


@click.command(epilog=examples('start=$(txcommit snapshot "before the refactoring")'))
@click.argument("label", required=False)
@author_option
@shared_options
@click.pass_obj
def snapshot(call: Invocation, label: str | None) -> None:
    """Record the files as they are, and print the snapshot's id.

    It changes nothing in the folder. What git ignores is left out.
    """
    read = "Looking"

    def note(files: int, size: int) -> None:
        nonlocal read
        read = f"Read {counted(files, 'file')}, {size / 1e6:,.0f} MB"

    with progress_bar(call.err, lambda: read), call.workspace() as workspace:
        taken = workspace.snapshot(label, progress=note)
    if call.json:
        call.out.json(taken)
        return
    call.out.line(taken.id)
    others = [(path, reason) for path, reason in taken.skipped.items() if reason != "ignored"]
    for path, reason in others[:_PATHS_LISTED]:
        call.err.line(f"Left out {shown(path)}: {reason.replace('_', ' ')}.")
    if len(others) > _PATHS_LISTED:
        call.err.line(f"Left out {counted(len(others) - _PATHS_LISTED, 'other path')}.")


@click.command(epilog=examples("txcommit diff", "txcommit diff 3f2a 9c41"))
@click.argument("since", metavar="[ID]", required=False)
@click.argument("until", metavar="[UNTIL]", required=False)
@shared_options
@click.pass_obj
def diff(call: Invocation, since: str | None, until: str | None) -> None:
    """Print what has changed since a snapshot, whoever changed it.

    ID is a snapshot's id, or enough of its start to be unique. The default is the latest. With a
    second id, UNTIL, it prints what changed between the two.
    """
    refuse_if_unfinished(call)
    with progress(call.err) as fs, call.workspace(fs=fs, read_only=True) as workspace:
        preview = workspace.changes(*_find(workspace, since, until))
    if call.json:
        call.out.json(reports.preview_as_data(preview, with_diff=True))
        return
    call.out.diff(preview.diff_bytes)
    reports.list_unshown(call.err, preview)


@click.command(epilog=examples("txcommit rewind --dry-run 3f2a", "txcommit rewind 3f2a --path src"))
@click.argument("since", metavar="ID")
@click.argument("until", metavar="[UNTIL]", required=False)
@click.option("--dry-run", is_flag=True, help="Print the diff, and write nothing.")
@click.option(
    "--path",
    "paths",
    multiple=True,
    metavar="PATH",
    help="Only this file or folder of the workspace.",
)
@click.option("--all-authors", is_flag=True, help="Take back other authors' commits too.")
@message_option
@author_option
@shared_options
@click.pass_obj
def rewind(
    call: Invocation,
    since: str,
    until: str | None,
    dry_run: bool,
    paths: tuple[str, ...],
    all_authors: bool,
    message: str | None,
) -> None:
    """Take back what has happened since a snapshot, as one commit.

    With a second id, UNTIL, only what happened between the two is taken back, and later edits stay.
    'txcommit undo' takes the rewind back.
    """
    with call.workspace(read_only=dry_run) as workspace:
        since, until = _find(workspace, since, until)
    options = {"until": until, "paths": list(paths) or None, "all_authors": all_authors}
    told = f"Rewind to {since}" if message is None else message
    request = Request([{"op": "rewind", "since": since, **options}], message=told)
    if dry_run:
        rehearse(call, request, with_diff=True)
    else:
        commit(call, request)
