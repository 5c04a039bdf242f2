"""Through the Agents SDK's own runner, with a scripted model."""

import asyncio

import pytest

import txcommit
from tests.trees import plant, tree_of

OLD = {"a.py": b"one\r\ntwo\r\n", "gone": b"", ".env": b"KEY=hunter2\n"}
UPDATE = {"type": "update_file", "path": "a.py", "diff": "@@\n one\n-two\n+2\n"}
CREATE = {"type": "create_file", "path": "d/new", "diff": "+new\n"}
DELETE = {"type": "delete_file", "path": "gone"}
NEW = {"a.py": b"one\r\n2\r\n", "d/new": b"new\n", ".env": OLD[".env"]}


@pytest.fixture
def make(root):
    pytest.importorskip("agents")
    from txcommit.integrations.openai_agents import PatchEditor

    plant(root, OLD)
    return lambda **options: PatchEditor(root, **options)


async def run(editor, *calls):
    """Returns what the model was told."""
    from agents import Agent, ApplyPatchTool, RunConfig, Runner
    from agents.testing import ScriptedModel, assistant_message

    def item(number, call):
        return {
            "type": "apply_patch_call",
            "id": f"i{number}",
            "call_id": f"c{number}",
            "status": "completed",
            "operation": call,
        }

    model = ScriptedModel(
        [*([item(*each)] for each in enumerate(calls)), [assistant_message("Done.")]]
    )
    agent = Agent(name="coder", model=model, tools=[ApplyPatchTool(editor)])
    await Runner.run(agent, "Go.", run_config=RunConfig(tracing_disabled=True))
    outputs = (it for it in model.last_call.input if it.get("type") == "apply_patch_call_output")
    return [(it["status"], it["output"]) for it in outputs]


def test_each_operation_is_committed_at_once(root, make):
    told = asyncio.run(run(editor := make(), UPDATE, CREATE, DELETE))
    assert told[0] == ("completed", "Updated 'a.py'.")
    assert (tree_of(root), len(editor.workspace.history())) == (NEW, 3)


def test_a_turn_is_one_commit_with_one_review(root, make):
    seen = []

    async def approve(preview):
        seen.append(len(preview.files))
        return True

    async def main():
        async with (editor := make(approve=approve)).turn(message="Turn 1") as tx:
            await run(editor, UPDATE, CREATE, DELETE)
            assert tree_of(root) == OLD
        return tx.receipt

    assert (asyncio.run(main()).message, seen, tree_of(root)) == ("Turn 1", [3], NEW)


def test_a_turn_that_raises_or_is_rolled_back_writes_nothing(root, make):
    editor = make()
    with pytest.raises(KeyError), editor.turn():
        asyncio.run(run(editor, UPDATE))
        raise KeyError
    with editor.turn() as tx:
        asyncio.run(run(editor, UPDATE))
        tx.rollback()
    assert tree_of(root) == OLD


def test_a_refused_turn_can_be_rebased(root, make):
    with pytest.raises(txcommit.Conflict), (editor := make()).turn() as tx:
        asyncio.run(run(editor, UPDATE))
        plant(root, {"a.py": b"zero\r\n" + OLD["a.py"]})
    tx.rebase()
    tx.commit()
    assert tree_of(root)["a.py"] == b"zero\r\n" + NEW["a.py"]


def test_a_strict_turn_commits_no_part_of_a_patch_that_failed(root, make):
    with pytest.raises(txcommit.NoMatch), (editor := make()).turn(strict=True):
        asyncio.run(run(editor, CREATE, UPDATE | {"diff": "-three\n"}, DELETE))
    assert tree_of(root) == OLD
    with editor.turn():
        asyncio.run(run(editor, CREATE, UPDATE | {"diff": "-three\n"}, UPDATE, DELETE))
    assert tree_of(root) == NEW


@pytest.mark.parametrize(
    ("operation", "cause"),
    [
        (UPDATE | {"diff": "-three\n"}, "NoMatch: "),
        (UPDATE | {"diff": "-two\n*** Delete File: gone\n"}, "just one file's lines"),
        (UPDATE | {"path": ".env", "diff": "-KEY=\n"}, "hidden"),
        (DELETE | {"path": "gone\n*** Delete File: a.py"}, "on one line"),
        (CREATE | {"path": "../out"}, "OutsideAuthority: "),
        (CREATE | {"path": "a.py"}, "AlreadyExists: "),
    ],
)
def test_an_error_is_text_for_the_model(root, make, operation, cause):
    ((status, output),) = asyncio.run(run(make(), operation))
    assert (status, tree_of(root)) == ("failed", OLD)
    assert cause in output and "hunter2" not in output
