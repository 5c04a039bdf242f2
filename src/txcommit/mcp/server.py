"""Connects the tools to the SDK's low-level server, which leaves their arguments to us."""

import inspect
import logging
import os
import signal
import sys
import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import anyio
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError

import txcommit
from txcommit import InvalidEdit, TxCommitError
from txcommit.mcp import consent, file_tools, transaction_tools  # noqa: F401 - they fill the table
from txcommit.mcp.configuration import Mode, Settings, ToolSet, explain, load
from txcommit.mcp.registry import TOOLS, Tool
from txcommit.mcp.replies import reply
from txcommit.mcp.schemas import as_meant, input_schema
from txcommit.mcp.session import Session

CALLS_AT_ONCE = 32

_INSTRUCTIONS = (
    "Reads and changes files under {roots!r}, in {mode} mode. Paths are relative to `workspace`, "
    "which is a root or a folder under one, and is optional with one root. Read a file before you "
    "change it. Each call is durable, and all or none. `dry_run` only shows the diff. `key` is any "
    "new string: sent again with it, a call changes nothing twice. An error's `outcome` says "
    "whether files were changed, and its `action` what to do next."
)
_MORE_INSTRUCTIONS = (
    " Use a transaction to build a change in steps, or to run slow checks. `digest`, from a "
    "preview, refuses any other change. `expected_head` refuses any other git branch or commit."
)
_log = logging.getLogger(__name__)


class InternalError(TxCommitError):
    """A fault in txcommit itself."""


def serve(
    roots: Sequence[str],
    *,
    state_dir: str | None,
    config: str | None,
    mode: Mode | None,
    tools: ToolSet | None = None,
    author: str | None = None,
) -> None:
    """Serve one client on standard input and output, until it hangs up."""
    # No shell reads a client's configuration, so `~` arrives as it was typed.
    settings = load(config and os.path.expanduser(config), mode, tools, author)
    folders = [os.path.expanduser(root) for root in roots]
    with start_host(folders, state_dir and os.path.expanduser(state_dir), settings) as host:
        anyio.run(_over_stdio, host, make_server(host, settings))


def start_host(roots: Sequence[str], state_dir: str | None, settings: Settings) -> txcommit.Host:
    return txcommit.Host(
        roots,
        state_dir=state_dir,
        read_only=settings.mode == "read-only",
        require_read=True,
        approve=consent.approve if settings.mode == "confirm" else None,
        limits=settings.limits,
        **settings.host_options,
    )


async def _over_stdio(host: txcommit.Host, server: Server[Session]) -> None:
    received: list[int] = []

    async def stop_at_signal(serving: anyio.CancelScope) -> None:
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            received.append(await anext(signals))
            # Cancelling waits for a commit that has begun. A second signal does not.
            serving.cancel()
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    async with stdio_server() as (incoming, outgoing):
        async with anyio.create_task_group() as group:
            if sys.platform != "win32" and threading.current_thread() is threading.main_thread():
                group.start_soon(stop_at_signal, group.cancel_scope)
            await server.run(incoming, outgoing, server.create_initialization_options())
            group.cancel_scope.cancel()
        if received:
            # The transport would wait for a line that may never come, so end as the signal asked.
            host.close()
            signal.raise_signal(received[0])


def make_server(host: txcommit.Host, settings: Settings) -> Server[Session]:
    roots = host.server_status().policy.roots
    # The transport reads and writes in the default pool, which waiting calls must not use up.
    threads = anyio.CapacityLimiter(CALLS_AT_ONCE)
    has_commands = any(check.command for check in settings.host_options["checks"])
    is_small = settings.tools == "files"
    offered = {name: tool for name, tool in TOOLS.items() if tool.is_everyday or not is_small}

    @asynccontextmanager
    async def connection(_: Server[Session]) -> AsyncIterator[Session]:
        yield Session(host, roots, settings)

    async def list_tools(*_: object) -> types.ListToolsResult:
        return await anyio.to_thread.run_sync(_listing, offered, has_commands, is_small)

    async def call_tool(
        context: ServerRequestContext[Session], params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        if params.name not in offered:
            raise MCPError(types.INVALID_PARAMS, f"There is no tool {params.name[:100]!r}.")
        session = context.lifespan_context
        answers = session.consent.resume(params)
        asking = None
        try:
            while asking is None:
                done = await anyio.to_thread.run_sync(
                    _call, session, params, answers, limiter=threads
                )
                if not isinstance(done, consent.Question):
                    return done
                if not await session.consent.take_turn(answers, done):
                    asking = await session.consent.ask(context, answers, done)
            return asking
        except TxCommitError as error:
            return reply(error.as_dict(), is_error=True)
        finally:
            if asking is None:  # Otherwise the client repeats the call, which keeps its turn.
                session.consent.end_turn(answers)

    return Server(
        "txcommit",
        version=txcommit.__version__,
        instructions=_INSTRUCTIONS.format(roots=list(roots), mode=settings.mode)
        + ("" if is_small else _MORE_INSTRUCTIONS),
        lifespan=connection,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _listing(offered: dict[str, Tool], has_commands: bool, is_small: bool) -> types.ListToolsResult:
    """With no output schemas, which would be most of it."""

    def describe(name: str, tool: Tool) -> types.Tool:
        annotations = tool.annotations
        if annotations.open_world_hint and not has_commands:
            harmless = {"open_world_hint": False, "destructive_hint": tool.commits}
            annotations = annotations.model_copy(update=harmless)
        return types.Tool(
            name=name,
            description=" ".join((inspect.getdoc(tool.takes) or "").split()),
            input_schema=input_schema(tool.takes, ["transaction_id"] if is_small else ()),
            annotations=annotations,
        )

    return types.ListToolsResult(tools=[describe(*each) for each in offered.items()])


def _call(
    session: Session, params: types.CallToolRequestParams, answers: consent.Answers
) -> types.CallToolResult | consent.Question:
    tool = TOOLS[params.name]
    consent.answers.set(answers)
    try:
        return reply(tool.run(session, _parse(tool, as_meant(params.arguments or {}))))
    except consent.Question as question:
        return question
    except TxCommitError as error:
        return reply(error.as_dict(), is_error=True)
    except Exception as error:
        _log.exception("%s failed", params.name)
        fault = InternalError(
            f"txcommit failed with {error!r}. The server's log has the details.",
            outcome="unknown" if tool.commits else "not_committed",
            action="check_outcome" if tool.commits else "ask_user",
        )
        return reply(fault.as_dict(), is_error=True)


def _parse(tool: Tool, given: dict[str, Any]) -> object:
    try:
        return tool.takes.model_validate(given)
    except ValidationError as error:
        names = [field.alias or name for name, field in tool.takes.model_fields.items()]
        raise InvalidEdit(
            f"{explain(error, 'argument')} Nothing was done. The arguments are {names!r}."
        ) from None
