"""`txcommit serve`."""

from importlib import import_module
from typing import Literal

import click

from txcommit import NotAFile, NotFound
from txcommit.cli.exits import UsageError
from txcommit.cli.invocation import Invocation, author_option, examples, json_option, state_option


@click.command(epilog=examples("txcommit serve --root ~/code --mode confirm"))
@click.option(
    "--root",
    "roots",
    type=click.Path(readable=False),
    metavar="DIR",
    multiple=True,
    required=True,
    help="A folder that clients may work in. Repeat it for several.",
)
@click.option(
    "--config",
    type=click.Path(readable=False),
    metavar="FILE",
    help="The configuration file: protected paths, limits and checks.",
)
@click.option(
    "--mode",
    type=click.Choice(["write", "confirm", "read-only"]),
    help="Commit when asked, ask the user first, or never write.",
)
@click.option(
    "--tools",
    type=click.Choice(["all", "files"]),
    help="Offer every tool, or only the everyday ones.",
)
@author_option
@state_option
@json_option
@click.pass_obj
def serve(
    call: Invocation,
    roots: tuple[str, ...],
    config: str | None,
    mode: Literal["write", "confirm", "read-only"] | None,
    tools: Literal["all", "files"] | None,
) -> None:
    """Run an MCP server on standard input and output."""
    if call.folder != ".":
        raise UsageError("serve takes its folders from --root, not from -C.")
    if "" in roots:
        raise UsageError("--root is empty. Name a folder.")
    try:
        import_module("mcp")
        from txcommit.mcp import serve as run_server

        run_server(
            list(roots),
            state_dir=call.state_dir,
            config=config,
            mode=mode,
            tools=tools,
            author=call.author,
        )
    except (NotFound, NotAFile) as error:
        raise UsageError(error.message, paths=error.paths) from error
    except ImportError as error:
        if (error.name or "").startswith("txcommit"):
            raise
        raise UsageError(
            f"serve needs the 'mcp' extra ({error}). Install it with: pip install 'txcommit[mcp]'"
        ) from error
