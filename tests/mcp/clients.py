"""The SDK's client, for tests that are not coroutines."""

import json
from functools import partial

from mcp import Client
from mcp.types import ElicitResult

EVERYDAY = {
    *("read_file", "list_files", "search_files", "edit_file", "write_file", "apply_patch"),
    *("move_file", "delete_file", "create_folder", "snapshot", "rewind"),
}


class Connection:
    def __init__(self, portal, server, protocol="2025-11-25", user=None, **options):
        """`user` answers each question with "accept", "decline" or "cancel", or a reason."""

        async def elicit(context, params):
            answer = user(params.message)
            if answer in ("accept", "decline", "cancel"):
                return ElicitResult(action=answer, content={})
            return ElicitResult(action="accept", content={"reason": answer})

        self.portal = portal
        self._protocol = protocol
        mode = "legacy" if protocol < "2026" else "auto"
        self.sdk = Client(server, mode=mode, elicitation_callback=user and elicit, **options)
        self._open = portal.wrap_async_context_manager(self.sdk)

    def __enter__(self):
        self._open.__enter__()
        assert self.sdk.protocol_version == self._protocol
        return self

    def __exit__(self, *_):
        self._open.__exit__(None, None, None)

    def start(self, tool, **arguments):
        """A future, whose `cancel` sends the protocol's cancellation."""
        return self.portal.start_task_soon(partial(self.sdk.call_tool, tool, arguments))

    def _data(self, tool, arguments, is_error):
        result = self.start(tool, **arguments).result()
        assert result.is_error == is_error, result.content[0].text
        assert json.loads(result.content[0].text) == result.structured_content
        return result.structured_content

    def __call__(self, tool, **arguments):
        return self._data(tool, arguments, is_error=False)

    def refused(self, tool, **arguments):
        return self._data(tool, arguments, is_error=True)

    def stage(self, *edits, **arguments):
        """The arguments that name a new transaction with these edits."""
        tx = {"transaction_id": self("transaction_start", **arguments)["transaction_id"]}
        self("transaction_stage", edits=list(edits), **tx)
        return tx

    def tools(self):
        return {tool.name: tool for tool in self.portal.call(self.sdk.list_tools).tools}


def write(path, data="new\n"):
    return {"op": "write", "path": path, "data": data}


def replace(path, old, new):
    return {"op": "replace", "path": path, "old": old, "new": new}


def command(script, name="command", more=""):
    words = json.dumps(["/bin/sh", "-c", script] if isinstance(script, str) else script)
    return f'[[checks]]\nname = "{name}"\ncommand = {words}\n{more}\n'
