"""`txcommit status`, `recover` and `resolve`."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

import click

from txcommit import Host, RecoveryEntry, RecoveryPending, ServerStatus
from txcommit.cli.exits import Exit, Interrupted, UsageError
from txcommit.cli.invocation import Invocation, by_prefix, examples, shared_options
from txcommit.cli.output import Stream, counted, shown
from txcommit.cli.progress import progress

_FILES_LISTED = 20
_RECOVER = "A commit was cut short. Recover it, once any disk fault is gone."
_BLOCKS_NOTHING = ("in_progress", "preserved", "journal_missing")
_ENDINGS = {"committed": "Finished", "not_committed": "Rolled back"}


def _is_within(path: str, folder: str) -> bool:
    return os.path.commonpath([path, folder]) == folder


def _look(call: Invocation) -> ServerStatus:
    """The status, changing nothing. A crash in an enclosing folder may concern these files too."""
    with call.host(read_only=True) as host:
        status = host.server_status(detail="full")
    entries = list(status.recovery)
    for folder in call.folders_above():
        with call.host(folder, read_only=True) as host:
            entries += [
                entry
                for entry in host.server_status(detail="full").recovery
                if entry.workspace == folder and entry.state in ("pending", "conflict", "foreign")
            ]
    entries = [
        dataclasses.replace(entry, next_step=_RECOVER) if entry.state == "pending" else entry
        for entry in entries
    ]
    return dataclasses.replace(status, recovery=tuple(entries))


def refuse_if_unfinished(call: Invocation) -> None:
    """For a command that must not write: starting a host that can stage would recover."""
    status = _look(call)
    (root,) = status.policy.roots
    for entry in status.recovery:
        if entry.workspace is None or entry.id.startswith("owner-"):
            continue
        encloses = _is_within(root, entry.workspace)
        if entry.state == "pending" or (encloses and entry.state not in _BLOCKS_NOTHING):
            raise RecoveryPending(
                f"{entry.workspace!r} has an unfinished commit, so its files may be half old and "
                f"half new. Nothing was written. Run: {_next_command(entry)}",
                action="recover" if entry.state == "pending" else "resolve",
            )


def _next_command(entry: RecoveryEntry) -> str:
    import shlex

    here = entry.workspace in (None, os.path.realpath("."))
    command = "txcommit" if here else f"txcommit -C {shlex.quote(entry.workspace or '')}"
    if entry.action != "resolve":
        return f"{command} {'recover' if entry.state == 'pending' else 'status'}"
    choices = "restore|finish|keep" if entry.state in ("conflict", "foreign") else "keep"
    return f"{command} resolve {entry.id} {choices}"


def _describe(stream: Stream, entry: RecoveryEntry) -> None:
    where = "the state directory" if entry.workspace is None else shown(entry.workspace)
    stream.line(f"{entry.id}  {entry.state.replace('_', ' ')}  in {where}", fg="yellow")
    # Those that need a decision come first, and are never left out.
    unusual = [file for file in entry.files if file.state not in ("old", "new")]
    usual = [file for file in entry.files if file.state in ("old", "new")]
    for file in unusual + usual[:_FILES_LISTED]:
        stream.line(f"  {file.state:<9}  {shown(file.path)}")
    if len(usual) > _FILES_LISTED:
        stream.line(f"  and {len(usual) - _FILES_LISTED:,} more that are old or new")
    _list_set_aside(stream, entry.preserved)
    stream.line(f"  {entry.next_step}")
    if entry.action == "resolve" or entry.state == "pending":
        stream.line(f"  Run: {_next_command(entry)}", bold=True)


def _list_set_aside(stream: Stream, paths: Sequence[str]) -> None:
    for path in paths:
        stream.line(f"  set aside in {shown(path)}")


def _exit_for(status: ServerStatus) -> Exit:
    waiting = any(each.workspace and each.state != "in_progress" for each in status.recovery)
    return Exit.UNFINISHED if waiting else Exit.OK


def _report(stream: Stream, status: ServerStatus) -> None:
    (root,) = status.policy.roots
    if not any(entry.workspace for entry in status.recovery):
        stream.line(f"Nothing is unfinished in {shown(root)}.")
    elsewhere = 0
    for entry in status.recovery:
        if entry.workspace is None and entry.state == "outside_authority":
            elsewhere += 1
        else:
            _describe(stream, entry)
    if elsewhere:
        stream.line(f"Outside this folder: {counted(elsewhere, 'unfinished commit')}.")


@click.command(epilog=examples("txcommit status || txcommit recover"))
@shared_options
@click.pass_obj
def status(call: Invocation) -> Exit:
    """Show unfinished commits, and change nothing.

    The exit code is 7 if something in this folder needs attention.
    """
    found = _look(call)
    if call.json:
        call.out.json(found)
        return _exit_for(found)
    _report(call.out, found)
    listed = {path for entry in found.recovery for path in entry.preserved}
    if earlier := [path for path in found.preserved if path not in listed]:
        call.out.line("Resolved earlier, and yours to delete:")
        _list_set_aside(call.out, earlier)
    for host in found.live_hosts:
        for folder in host.workspaces:
            call.out.line(f"Process {host.pid} is working in {shown(folder)}.")
    for volume in found.volumes:
        for weakness in volume.weaker:
            call.out.line(f"On {volume.file_system}, at {shown(volume.path)}: {weakness}")
    return _exit_for(found)


@contextmanager
def _repairing(call: Invocation) -> Iterator[Host]:
    try:
        with progress(call.err) as fs, call.host(fs=fs) as host:
            yield host
    except KeyboardInterrupt:
        message = "It is safe to run the command again."
        raise Interrupted(message, outcome="unknown", action="recover") from None
    call.has_acted = True


@click.command(epilog=examples("txcommit recover"))
@shared_options
@click.pass_obj
def recover(call: Invocation) -> Exit:
    """Finish or roll back commits that were cut short.

    It overwrites nobody's later work. Where it would have to, it says so and the exit code is 7:
    then use resolve.
    """
    with _repairing(call) as host:
        recovered = host.server_status().recovered
    after = dataclasses.replace(_look(call), recovered=recovered)
    if call.json:
        call.out.json(after)
    else:
        for each in recovered:
            call.out.line(f"{_ENDINGS[each.outcome]} the commit {each.id}.")
        _report(call.out, after)
    return _exit_for(after)


@click.command(epilog=examples("txcommit status", "txcommit resolve 3f2a restore"))
@click.argument("prefix", metavar="ID")
@click.argument("how", type=click.Choice(["restore", "finish", "keep"]), metavar="HOW")
@shared_options
@click.pass_obj
def resolve(call: Invocation, prefix: str, how: Literal["restore", "finish", "keep"]) -> None:
    """Decide what recovery could not.

    ID comes from status; enough of its start to be unique will do. Whatever is displaced is set
    aside, never lost. HOW is one of:

    \b
      restore  make every file of the commit old
      finish   complete the commit; a later edit of a file that it had reached stays
      keep     leave the files as they are
    """
    found = _look(call)
    (root,) = found.policy.roots
    entries = {entry.id: entry for entry in found.recovery}
    entry = entries[by_prefix(prefix, list(entries), "recovery entry", "status")]
    outside = not _is_within(entry.workspace or root, root)
    # A host recovers such a commit as it starts, whichever way the user asked for.
    if entry.state == "pending" or outside:
        reason = "belongs to an enclosing folder" if outside else "needs no decision"
        raise UsageError(
            f"The entry {entry.id} {reason}. Nothing was changed. Run: {_next_command(entry)}",
            action="recover",
        )
    with _repairing(call) as host:
        preserved = host.resolve(entry.id, how)
    if call.json:
        call.out.json({"id": entry.id, "resolution": how, "preserved": preserved})
    else:
        call.out.line(f"Resolved {entry.id} with '{how}'.")
        _list_set_aside(call.out, preserved)
