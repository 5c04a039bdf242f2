"""`txcommit run`."""

import sys

import click

from txcommit import RunResult
from txcommit.cli.committing import commit, rehearse
from txcommit.cli.invocation import (
    Invocation,
    author_option,
    examples,
    message_option,
    shared_options,
)
from txcommit.cli.output import counted, shown
from txcommit.cli.reading import Request

_PATHS_LISTED = 5


@click.command(
    context_settings={"allow_interspersed_args": False},
    epilog=examples(
        "txcommit run --dry-run -- ruff format .",
        "txcommit run --ok 1 -- ruff check --fix",
        "git ls-files '*.py' | txcommit run -- xargs sed -i s/old_name/new_name/g",
    ),
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option("--dry-run", is_flag=True, help="Print the diff, and write nothing.")
@click.option(
    "--ok", type=int, multiple=True, metavar="CODE", help="Take this exit code for good too."
)
@click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True),
    metavar="SECONDS",
    help="Stop the program after this long.",
)
@click.option(
    "--include-ignored",
    multiple=True,
    metavar="PATTERN",
    help="Put these git-ignored files into the copy too.",
)
@message_option
@author_option
@shared_options
@click.pass_obj
def run(
    call: Invocation,
    command: tuple[str, ...],
    dry_run: bool,
    ok: tuple[int, ...],
    timeout: float | None,
    include_ignored: tuple[str, ...],
    message: str | None,
) -> None:
    """Run a program on a copy, and commit its changes: all of them, or nothing.

    The program's output goes to standard error. If it fails, no file changes.
    """
    is_piped = sys.stdin is not None and not sys.stdin.isatty()
    call_as_data = {
        "op": "run",
        "command": command,
        "ok": (0, *ok),
        "timeout": timeout,
        "include_ignored": include_ignored,
        "stdin": 0 if is_piped else None,
        "on_output": call.err.text,
    }
    request = Request([call_as_data], on_staged=lambda result: _tell(call, result))
    if dry_run:
        rehearse(call, request, with_diff=True)
    else:
        commit(call, request._replace(message=message))


def _tell(call: Invocation, result: RunResult) -> None:
    if result.output and not result.output.endswith("\n"):
        call.err.line()
    if result.ignored:
        call.err.line(f"Not kept, because git ignores it: {_listed(result.ignored)}.")
    for path, reason in result.skipped.items():
        call.err.line(f"Not kept: {shown(path)} {reason}.")
    if result.written_through:
        call.err.line(
            f"Changed for real, and beyond undo: {_listed(result.written_through)}.", fg="red"
        )


def _listed(paths: tuple[str, ...]) -> str:
    more = len(paths) - _PATHS_LISTED
    rest = f" and {counted(more, 'other')}" * (more > 0)
    return ", ".join(map(shown, paths[:_PATHS_LISTED])) + rest
