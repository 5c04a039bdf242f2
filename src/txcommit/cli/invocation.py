"""One run of the command: the options that every subcommand shares, and where it writes."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from txcommit import Host, NotAFile, NotFound, Receipt, Snapshot, Workspace, is_workspace
from txcommit.cli.exits import UsageError
from txcommit.cli.output import Stream

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Invocation:
    def __init__(self) -> None:
        self.folder = "."
        self.state_dir: str | None = None
        self.author = os.environ.get("TXCOMMIT_AUTHOR") or None
        self.json = False
        self.out = Stream(sys.stdout)
        self.err = Stream(sys.stderr)
        self.has_acted = False
        """Once set, the exit code tells what happened to the files, even if nobody reads on."""

    def host(self, folder: str | None = None, **options: Any) -> Host:
        try:
            return Host([folder or self.folder], state_dir=self.state_dir, for_user=True, **options)
        except (NotFound, NotAFile) as error:
            raise UsageError(error.message, paths=error.paths) from error

    @contextmanager
    def workspace(self, **options: Any) -> Iterator[Workspace]:
        with self.host(**options) as host:
            yield host.open(self.folder, author=self.author)

    def folders_above(self) -> Iterator[str]:
        """The enclosing folders that txcommit has committed to, nearest first."""
        folder = os.path.realpath(self.folder)
        while folder != (folder := os.path.dirname(folder)):
            if is_workspace(folder):
                yield folder


def _shared(*names: str, **attributes: Any) -> Callable[[_Function], _Function]:
    """An option that goes before or after the subcommand."""

    def remember(context: click.Context, option: click.Parameter, value: str | bool | None) -> None:
        # A script's unset variable must not come to mean the current folder.
        if value == "":
            raise click.BadParameter("it is empty.")
        if value:
            setattr(context.obj, str(option.name), value)

    return click.option(*names, callback=remember, expose_value=False, **attributes)


json_option = _shared("--json", is_flag=True, help="Print the result, or the error, as JSON.")
state_option = _shared(
    "--state-dir",
    type=click.Path(readable=False, file_okay=False),
    metavar="DIR",
    help="Keep journals, keys and history here, not in the user's state directory.",
)
_folder_option = _shared(
    "-C",
    "folder",
    type=click.Path(readable=False),
    metavar="DIR",
    help="Work on this folder, not the current one.",
)


author_option = _shared(
    "--author", metavar="NAME", help="Who does this. The default is $TXCOMMIT_AUTHOR."
)
message_option = click.option("-m", "--message", metavar="TEXT", help="Say what the commit is for.")


def shared_options(function: _Function) -> _Function:
    return _folder_option(state_option(json_option(function)))


def examples(*lines: str) -> str:
    """An epilog that click does not wrap."""
    return "\n  ".join(["\b\nExamples:" if len(lines) > 1 else "\b\nExample:", *lines])


def starts_one(prefix: str, entries: Iterable[Receipt | Snapshot]) -> bool:
    return any(entry.id.startswith(prefix.lower()) for entry in entries)


def by_prefix(prefix: str, ids: Sequence[str], noun: str, listed_by: str) -> str:
    matches = [each for each in dict.fromkeys(ids) if prefix and each.startswith(prefix.lower())]
    if not matches:
        raise NotFound(f"There is no {noun} {prefix!r} here. 'txcommit {listed_by}' lists them.")
    if len(matches) > 1:
        raise UsageError(
            f"{prefix!r} begins more than one {noun}: {', '.join(matches[:10])}. Give more of it.",
            details={"matches": matches},
        )
    return matches[0]
