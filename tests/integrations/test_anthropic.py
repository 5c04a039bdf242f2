"""Through the SDK's own tool runner, with a scripted model behind a mock transport."""

import asyncio
import json

import pytest

from tests.trees import plant, tree_of

OLD = {"a.py": b"one\r\ntwo\r\nf\xe9e\r\n", "d/e/deep": b"", "bin": b"\0", ".env": b"hunter2"}
VIEW = {"command": "view", "path": "a.py"}
REPLACE = {"command": "str_replace", "path": "a.py", "old_str": "one\ntwo", "new_str": "1\n2"}
INSERT = {"command": "insert", "path": "a.py", "insert_line": 0, "insert_text": "zero\n"}
CREATE = {"command": "create", "path": "d/new", "file_text": "new\n"}
NEW = OLD | {"a.py": b"zero\r\n1\r\n2\r\nf\xe9e\r\n", "d/new": b"new\n"}


@pytest.fixture
def tools(root):
    pytest.importorskip("anthropic")
    from txcommit.integrations import anthropic

    plant(root, OLD)
    return anthropic


def run(editor, *inputs):
    """Returns each result's text, and whether it was an error."""
    import anthropic
    import httpx2

    requests = []

    def model(request):
        requests.append(json.loads(request.content))
        number = len(requests) - 1
        block, stop = {"type": "text", "text": "Done."}, "end_turn"
        if number < len(inputs):
            block = {
                "type": "tool_use",
                "id": f"t{number}",
                "name": editor.name,
                "input": inputs[number],
            }
            stop = "tool_use"
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": "m", "type": "message", "role": "assistant", "model": "scripted"}
        return httpx2.Response(
            200, json=message | {"content": [block], "stop_reason": stop, "usage": usage}
        )

    is_async = asyncio.iscoroutinefunction(editor.call)
    kinds = (
        (anthropic.AsyncAnthropic, httpx2.AsyncClient)
        if is_async
        else (anthropic.Anthropic, httpx2.Client)
    )
    client = kinds[0](api_key="none", http_client=kinds[1](transport=httpx2.MockTransport(model)))
    done = client.beta.messages.tool_runner(
        model="scripted",
        max_tokens=9,
        tools=[editor],
        messages=[{"role": "user", "content": "Go."}],
    ).until_done()
    if is_async:
        asyncio.run(done)
    assert requests[0]["tools"][0]["type"] == "text_editor_20250728"
    results = (request["messages"][-1]["content"][0] for request in requests[1:])
    return [(it["content"], it.get("is_error", False)) for it in results]


@pytest.mark.parametrize("kind", ["TextEditor", "AsyncTextEditor"])
def test_each_command_is_committed_at_once(root, tools, kind):
    told = run(editor := getattr(tools, kind)(root), VIEW, REPLACE, INSERT, CREATE)
    assert told[0] == ("1: one\n2: two\n3: f\ufffde", False)
    assert (tree_of(root), len(editor.workspace.history())) == (NEW, 3)


def test_a_turn_sees_what_it_has_staged(root, tools):
    with (editor := tools.TextEditor(root)).turn():
        looks = VIEW | {"view_range": [2, 3]}, {"command": "view", "path": str(root)}
        *_, lines, listing = run(editor, VIEW, REPLACE, INSERT, CREATE, *looks)
        assert tree_of(root) == OLD
    assert (lines[0], listing[0].split()) == (
        "2: 1\n3: 2",
        [".env", "a.py", "bin", "d/", "d/e", "d/new"],
    )
    assert (tree_of(root), len(editor.workspace.history())) == (NEW, 1)


def test_a_file_is_overwritten_only_as_it_was_seen_whole(root, tools):
    overwrite, editor = CREATE | {"path": "a.py"}, tools.TextEditor(root, max_characters=10)
    (cut, _), (refusal, is_error) = run(editor, VIEW, overwrite)
    assert cut.startswith("1: one\n2: \n[Cut short in line 2") and is_error and "part" in refusal
    pages = (VIEW | {"view_range": [number, number]} for number in (2, 3))
    assert not run(editor, *pages, overwrite)[-1][1]
    run(editor := tools.TextEditor(root), VIEW)
    plant(root, {"a.py": b"the user's"})
    assert run(editor, overwrite)[0][0].startswith("Conflict: ")
    assert not run(editor, VIEW, overwrite)[1][1]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (REPLACE | {"old_str": "o"}, "lines [1, 2]"),
        (REPLACE | {"old_str": "twp"}, "NoMatch: "),
        (INSERT | {"insert_line": 9}, "3 lines"),
        (INSERT | {"insert_text": None}, "needs insert_text"),
        (VIEW | {"view_range": [4, -1]}, "3 lines"),
        (VIEW | {"path": "bin"}, "not text"),
        (VIEW | {"path": ".env"}, "hidden"),
        (VIEW | {"path": "/"}, "OutsideAuthority: "),
        ({"command": "undo_edit", "path": "a.py"}, "The commands are"),
        ({"command": "create", "path": "x"}, "file_text"),
    ],
)
def test_an_error_is_text_for_the_model(root, tools, given, cause):
    _, (text, is_error) = run(tools.TextEditor(root), VIEW, given)
    assert is_error and cause in text and tree_of(root) == OLD
