"""The group of subcommands, and how each way of ending becomes a message and an exit code."""

from collections.abc import Sequence

import click

from txcommit import CommandFailed, IoError, TxCommitError, __version__
from txcommit.cli.apply import apply
from txcommit.cli.exits import MEANINGS, Exit, InternalError, Interrupted, UsageError, exit_for
from txcommit.cli.history import gc, log, redo, show, undo
from txcommit.cli.invocation import Invocation, examples, shared_options
from txcommit.cli.recovery import recover, resolve, status
from txcommit.cli.run import run as run_command
from txcommit.cli.serve import serve
from txcommit.cli.snapshots import diff, rewind, snapshot

_EXAMPLES = examples(
    "txcommit apply --dry-run fix.patch", "txcommit apply fix.patch", "txcommit undo"
)
_EXIT_CODES = "\n".join(f"{code:5d}  {meaning}" for code, meaning in MEANINGS.items())


@click.group(
    commands=[
        apply,
        run_command,
        status,
        recover,
        resolve,
        log,
        show,
        undo,
        redo,
        snapshot,
        diff,
        rewind,
        gc,
        serve,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=f"{_EXAMPLES}\n\n\b\nExit codes:\n{_EXIT_CODES}",
)
@shared_options
@click.version_option(__version__, message="%(prog)s %(version)s")
def txcommit() -> None:
    """Change many files as one durable transaction: all of them, or none."""


def run(arguments: Sequence[str]) -> int:
    call = Invocation()
    try:
        with txcommit.make_context("txcommit", list(arguments), obj=call) as context:
            code = txcommit.invoke(context) or Exit.OK
    except click.exceptions.Exit as ended:
        code = ended.exit_code
    except click.UsageError as error:
        # Parsing may have stopped before it came to the option.
        call.json = "--json" in arguments
        return _misused(call, error)
    except TxCommitError as error:
        return _fail(call, error)
    except KeyboardInterrupt:
        return _fail(call, Interrupted("Nothing was committed."))
    except BrokenPipeError:
        call.out.line()
        return Exit.BROKEN_PIPE
    except Exception as error:
        return _crashed(call, error)
    return _after_output(call, code)


def _after_output(call: Invocation, code: int) -> int:
    failure = call.out.failure
    if failure is None:
        return code
    lost: int = Exit.BROKEN_PIPE
    if not isinstance(failure, BrokenPipeError):
        lost = _fail(call, IoError(f"Could not write the output: {failure.strerror}."), json=False)
    return code if code or call.has_acted else lost


def _misused(call: Invocation, error: click.UsageError) -> Exit:
    if isinstance(error, click.exceptions.NoArgsIsHelpError):
        call.err.line(error.format_message())
        return Exit.USAGE
    command = error.ctx.command_path if error.ctx else "txcommit"
    problem = " ".join(error.format_message().split())
    problem += "" if problem.endswith((".", "?", "?)")) else "."
    return _fail(call, UsageError(f"{problem} See '{command} --help'."))


def _crashed(call: Invocation, error: Exception) -> Exit:
    """Python's own exit code, 1, would tell a script that nothing was committed."""
    import traceback

    call.err.line(traceback.format_exc())
    message = f"txcommit itself failed with {error!r}. Please report this."
    return _fail(call, InternalError(message, outcome="unknown"))


def _fail(call: Invocation, error: TxCommitError, *, json: bool = True) -> Exit:
    code = exit_for(error)
    if call.json and json:
        call.out.json(error.as_dict())
        return code
    # A program's output has been shown as it came.
    told = error.details["summary"] if isinstance(error, CommandFailed) else error
    call.err.line(f"txcommit: {error.code}: {told}", fg="red")
    if "position_encoding=" in error.message:
        call.err.line("Here, position_encoding= is a field of an 'apply_workspace_edit' edit.")
    elif "encoding=" in error.message:
        call.err.line("Here, encoding= is the option --encoding, or an edit's field 'encoding'.")
    if "paths=" in error.message:
        call.err.line("Here, paths= is the option --path, and all_authors= is --all-authors.")
    if error.preserved or code in (Exit.UNFINISHED, Exit.UNKNOWN):
        call.err.line("'txcommit status' shows the state of the folder, and what to do next.")
    return code
