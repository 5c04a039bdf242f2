"""A 20-file change and a search through each integration, beside the framework's own file tools.

The model is scripted and takes no time. The Agents SDK and Anthropic's ship no file tools of this
kind, so there the peer is the plain one that their documents have a host write.
"""

import asyncio
import json
import shutil
from contextlib import ExitStack, nullcontext
from functools import cache, partial

import agents
import anthropic
import httpx2
from agents.testing import ScriptedModel, assistant_message
from anyio.from_thread import start_blocking_portal
from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from mcp import Client, StdioServerParameters

from benchmarks.disks import available, disk
from benchmarks.django_trees import NEW, release
from benchmarks.interfaces import COMMAND, reference_server
from benchmarks.timing import Table, in_turns, means, ms, times_as_fast
from benchmarks.workload import Project
from benchmarks.worktree import WORD, check_in
from txcommit.integrations.anthropic import TextEditor
from txcommit.integrations.deepagents import Backend
from txcommit.integrations.openai_agents import PatchEditor

FILES = 20


def next_round(project):
    """For each file: its name, its first line, and what that is to become."""
    old = [project.content(number).decode().partition("\n")[0] for number in range(FILES)]
    new = [data.decode().partition("\n")[0] for data in project.next_contents()]
    return list(zip(project.names, old, new, strict=True))


class PlainPatchEditor:
    def __init__(self, root):
        self._root = root

    def update_file(self, operation):
        path = self._root / operation.path
        path.write_text(agents.apply_diff(path.read_text(), operation.diff))


def openai_turn(editor, changes):
    calls = [
        {
            "type": "apply_patch_call",
            "id": name,
            "call_id": name,
            "status": "completed",
            "operation": {"type": "update_file", "path": name, "diff": f"@@\n-{old}\n+{new}\n"},
        }
        for name, old, new in changes
    ]
    model = ScriptedModel([calls, [assistant_message("Done.")]])
    agent = agents.Agent(name="coder", model=model, tools=[agents.ApplyPatchTool(editor)])
    asyncio.run(agents.Runner.run(agent, "Go.", run_config=agents.RunConfig(tracing_disabled=True)))


class PlainTextEditor(anthropic.lib.tools.BetaBuiltinFunctionTool):
    def __init__(self, root):
        self._root = root

    def to_dict(self):
        return {"type": "text_editor_20250728", "name": "str_replace_based_edit_tool"}

    def call(self, input):
        path = self._root / input["path"]
        text = path.read_text()
        assert text.count(input["old_str"]) == 1
        path.write_text(text.replace(input["old_str"], input["new_str"]))
        return "Replaced."


def anthropic_turn(editor, changes):
    uses = [
        {
            "type": "tool_use",
            "id": name,
            "name": editor.name,
            "input": {"command": "str_replace", "path": name, "old_str": old, "new_str": new},
        }
        for name, old, new in changes
    ]
    script = iter([(uses, "tool_use"), ([{"type": "text", "text": "Done."}], "end_turn")])

    def model(_):
        content, stop = next(script)
        message = {"id": "m", "type": "message", "role": "assistant", "model": "scripted"}
        usage = {"input_tokens": 1, "output_tokens": 1}
        return httpx2.Response(
            200, json=message | {"content": content, "stop_reason": stop, "usage": usage}
        )

    http = httpx2.Client(transport=httpx2.MockTransport(model))
    anthropic.Anthropic(api_key="none", http_client=http).beta.messages.tool_runner(
        model="scripted",
        max_tokens=9,
        tools=[editor],
        messages=[{"role": "user", "content": "Go."}],
    ).until_done()


class DeepAgent:
    """Built once, as a host would."""

    class Model(GenericFakeChatModel):
        def bind_tools(self, *_, **__):
            return self

    def __init__(self, backend):
        self._script = []
        model = self.Model(messages=iter(self._script.pop, None))
        self._agent = create_deep_agent(model, backend=backend)

    def __call__(self, tool, calls):
        asked = [{"name": tool, "args": each, "id": str(n)} for n, each in enumerate(calls)]
        self._script += ["Done.", AIMessage("", tool_calls=asked)]
        return self._agent.invoke({"messages": "Go."})["messages"][-2].text


deep_agent = cache(DeepAgent)


def deep_turn(backend, changes):
    calls = [{"file_path": f"/{name}", "old_string": a, "new_string": b} for name, a, b in changes]
    deep_agent(backend)("edit_file", calls)


def race(table, work, peer_name, actions):
    mean = means(in_turns(actions, turns=6, each_turn=4))
    peer = mean.pop("peer")
    for way, seconds in mean.items():
        table.add(f"{work}{way}", ms(seconds), peer_name, ms(peer), times_as_fast(seconds, peer))


def changes(table, folder):
    frameworks = [
        ("Agents SDK", openai_turn, PatchEditor, PlainPatchEditor, "`apply_diff` and a write"),
        ("Anthropic", anthropic_turn, TextEditor, PlainTextEditor, "`replace` and a write"),
        ("deepagents", deep_turn, Backend, FilesystemBackend, "`FilesystemBackend`"),
    ]
    for name, take_turn, ours, theirs, peer_name in frameworks:
        projects = [Project(folder / f"{name} {number}", FILES) for number in range(3)]
        tools = [
            ours(it.root, state_dir=folder / "state", require_read=False) for it in projects[:2]
        ]
        tools.append(theirs(projects[2].root))

        def action(number, tools=tools, projects=projects, take_turn=take_turn):
            with tools[number].turn() if number == 0 else nullcontext():
                take_turn(tools[number], next_round(projects[number]))

        ways = [", as one turn", ", each at once", "peer"]
        race(
            table,
            f"{name}: 20 edits",
            peer_name,
            {way: partial(action, n) for n, way in enumerate(ways)},
        )
        for project in projects:
            project.verify()


def deep_searches(table, root, state):
    ours, theirs = DeepAgent(Backend(root, state_dir=state)), DeepAgent(FilesystemBackend(root))
    peer_name = "`FilesystemBackend`"
    for tool, call in (("grep", {"pattern": WORD}), ("glob", {"pattern": "**/*.html"})):
        assert ours(tool, [call]).count("/django/") == theirs(tool, [call]).count("/django/") > 0
        actions = {"": partial(ours, tool, [call]), "peer": partial(theirs, tool, [call])}
        with_what = ", with ripgrep" * (tool == "grep" and bool(shutil.which("rg")))
        race(table, f"deepagents: `{tool}`", peer_name + with_what, actions)


def over_mcp(table, folder, django):
    projects = [Project(folder / f"mcp {number}", FILES) for number in range(3)]
    roots = [str(it) for it in (django, *(project.root for project in projects))]
    serve = ["serve", "--state-dir", str(folder / "state"), *(f"--root={it}" for it in roots)]
    commands = {COMMAND: serve, str(reference_server()): roots}
    with start_blocking_portal() as portal, ExitStack() as stack:
        ours, theirs = (
            stack.enter_context(
                portal.wrap_async_context_manager(
                    Client(StdioServerParameters(command=it, args=args))
                )
            )
            for it, args in commands.items()
        )

        def call(client, tool, **arguments):
            result = portal.call(client.call_tool, tool, arguments)
            assert not result.is_error, result
            return result.content[0].text

        def commit_files():
            edits = [
                {"op": "replace", "path": name, "old": old, "new": new}
                for name, old, new in next_round(projects[0])
            ]
            call(ours, "commit_files", edits=edits, workspace=roots[1])

        def edit_files():
            for name, old, new in next_round(projects[1]):
                call(ours, "edit_file", path=f"{roots[2]}/{name}", old=old, new=new)

        def their_edit_files():
            for name, old, new in next_round(projects[2]):
                call(
                    theirs,
                    "edit_file",
                    path=f"{roots[3]}/{name}",
                    edits=[{"oldText": old, "newText": new}],
                )

        for path in projects[0].paths + projects[1].paths:
            call(ours, "read_file", path=path)
        ways = {", by `commit_files`": commit_files, ", by `edit_file`": edit_files}
        race(table, "MCP: 20 edits", "The reference server", ways | {"peer": their_edit_files})
        find = {"path": f"{django}/django", "pattern": "**/*.html"}
        ways = {
            "": partial(call, ours, "list_files", **find),
            "peer": partial(call, theirs, "search_files", **find),
        }
        assert json.loads(ways[""]())["total"] == len(ways["peer"]().splitlines())
        race(table, "MCP: finding files by a glob", "The reference server", ways)
    for project in projects:
        project.verify()


def measure():
    table = Table(
        f"Agent hosts, on {(kind := available()[0])}",
        "Means, through each framework's own loop with a scripted model. No peer syncs or keeps a "
        f"history. Searches are in Django {NEW}.",
        ["Work", "Time", "Beside", "Its time", "Speed"],
    )
    with disk(kind) as folder:
        changes(table, folder)
        check_in(root := folder / "django", release(NEW))
        deep_searches(table, root, folder / "state")
        over_mcp(table, folder, root)
    return [table]
