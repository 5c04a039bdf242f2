"""The table of tools. Each blocks, so it runs in a worker thread."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, get_type_hints

from mcp.types import ToolAnnotations

from txcommit.mcp.configuration import Strict
from txcommit.mcp.session import Session


@dataclass(frozen=True)
class Tool:
    run: Callable[[Session, Any], object]
    takes: type[Strict]
    annotations: ToolAnnotations
    commits: bool
    is_everyday: bool


TOOLS: dict[str, Tool] = {}
_Run = TypeVar("_Run", bound=Callable[[Session, Any], object])


def tool(
    *,
    read_only: bool = False,
    destructive: bool = False,
    idempotent: bool = False,
    commits: bool = False,
    runs_commands: bool = False,
    everyday: bool = False,
) -> Callable[[_Run], _Run]:
    """A commit is idempotent only with a key, which is optional, so none claims to be."""

    def register(run: _Run) -> _Run:
        hints = get_type_hints(run)
        annotations = ToolAnnotations(
            read_only_hint=read_only,
            destructive_hint=destructive or commits or runs_commands,
            idempotent_hint=idempotent or read_only,
            open_world_hint=runs_commands,
        )
        TOOLS[run.__name__] = Tool(run, hints["asked"], annotations, commits, everyday)
        return run

    return register
