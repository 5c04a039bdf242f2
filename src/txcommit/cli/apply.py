"""`txcommit apply`."""

import sys

import click

from txcommit.cli.committing import commit, rehearse
from txcommit.cli.exits import UsageError
from txcommit.cli.invocation import (
    Invocation,
    author_option,
    examples,
    message_option,
    shared_options,
)
from txcommit.cli.reading import as_request, read_input


@click.command(
    epilog=examples(
        "txcommit apply --dry-run fix.patch",
        "git diff main feature | txcommit -C ../other apply",
        """echo '{"op": "move", "source": "a.py", "destination": "b.py"}' | txcommit apply""",
    )
)
@click.argument("file", type=click.Path(readable=False, allow_dash=True), required=False)
@click.option("--dry-run", is_flag=True, help="Print the diff, and write nothing.")
@click.option("--check", is_flag=True, help="Say whether it would apply, and write nothing.")
@click.option(
    "-p",
    "--strip",
    type=click.IntRange(min=0),
    metavar="N",
    help="Remove N leading folders from the paths in a patch.",
)
@click.option("-R", "--reverse", is_flag=True, help="Apply a patch backwards.")
@click.option("--key", metavar="KEY", help="Name the request, so that a retry never commits twice.")
@click.option(
    "--encoding", metavar="CODEC", help="The encoding of edited files that are not UTF-8."
)
@message_option
@author_option
@shared_options
@click.pass_obj
def apply(
    call: Invocation,
    file: str | None,
    dry_run: bool,
    check: bool,
    strip: int | None,
    reverse: bool,
    key: str | None,
    encoding: str | None,
    message: str | None,
) -> None:
    """Commit a patch or JSON edits: all of it, or nothing.

    FILE holds a unified or git diff, a '*** Begin Patch' envelope, SEARCH/REPLACE blocks, an LSP
    WorkspaceEdit, or a JSON list of edits. Without FILE, or with -, standard input is read.
    """
    typed_in = file in (None, "-") and sys.stdin is not None and sys.stdin.isatty()
    if typed_in and file is None:
        raise UsageError("Name a file to apply, pipe one in, or give - to paste it.")
    if typed_in:
        call.err.line("Paste the patch or JSON, then press Ctrl-D on a line of its own.")
    data = read_input("-" if file is None else file)
    request = as_request(data, strip=strip, reverse=reverse, encoding=encoding)
    if dry_run or check:
        rehearse(call, request, key, with_diff=dry_run)
    else:
        commit(call, request._replace(message=message), key)
