from functools import partial

import pytest
from mcp.types import ElicitResult, InputRequiredResult

from tests.checks.helpers import times_run
from tests.mcp.clients import command, replace, write
from tests.trees import everything_in, plant, tree_of


class User:
    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    def __call__(self, message):
        self.asked.append(message)
        return self.answers.pop(0)


@pytest.mark.parametrize("no", ["decline", "cancel"])
def test_a_no_writes_nothing_and_keeps_the_transaction(connect, root, protocol, no):
    user = User(no, "accept")
    client = connect(mode="confirm", protocol=protocol, user=user)
    tx = client.stage(write("a.py"), write("b\ncreated 'c'"))
    assert client.refused("transaction_commit", key="k", **tx)["code"] == "NotApproved"
    assert everything_in(root) == {}
    assert user.asked[0].splitlines() == [
        f"Commit these changes in {str(root)!r}?",
        "  created 'a.py' (+1 -0)",
        "  created \"b\\ncreated 'c'\" (+1 -0)",
    ]
    done = client("transaction_commit", key="k", **tx)
    assert client("transaction_commit", key="k", **tx) == done


def test_a_dry_run_and_a_retry_ask_nothing(connect, protocol):
    client = connect(mode="confirm", protocol=protocol, user=(user := User("accept")))
    for dry_run in (True, False, False):
        client("commit_files", edits=[write("a")], key="k", dry_run=dry_run)
    assert len(user.asked) == 1


def test_a_client_that_cannot_ask_cannot_write(connect, root, protocol):
    error = connect(mode="confirm", protocol=protocol).refused("commit_files", edits=[write("a")])
    assert error["code"] == "NotApproved" and "elicitation" in error["message"]
    assert everything_in(root) == {}


def test_commands_need_their_own_yes(connect, root, protocol, tmp_path):
    tally = tmp_path / "tally"
    user = User("decline", "decline", "accept", "accept")
    config = 'mode = "confirm"\n' + command(f"echo >> {tally}")
    client = connect(config, protocol=protocol, user=user)
    (result,) = client("transaction_validate", **client.stage(write("a")))["results"]
    assert result["state"] == "not_run"
    assert client.refused("commit_files", edits=[write("a")])["code"] == "NotApproved"
    assert times_run(tally) == 0
    client("commit_files", edits=[write("a")])
    assert [message.split()[0] for message in user.asked] == ["Run", "Run", "Run", "Commit"]
    assert f"echo >> {tally}" in user.asked[0] and "'a'" in user.asked[0]
    assert times_run(tally) == 1 and (root / "a").exists()


def test_a_file_that_changes_while_the_user_thinks_is_kept(connect, root, protocol):
    plant(root, {"a": b"1\n"})

    def user(_):
        plant(root, {"a": b"1 and mine\n"})
        return "accept"

    client = connect(mode="confirm", protocol=protocol, user=user)
    client("read_file", path="a")
    assert client.refused("commit_files", edits=[replace("a", "1", "2")])["code"] == "Conflict"
    assert tree_of(root) == {"a": b"1 and mine\n"}


def test_a_yes_counts_once_and_for_what_was_shown(connect, root):
    (root / "sub").mkdir()
    client = connect(mode="confirm", protocol="2026-07-28", user=User())

    def send(state=None, path="a", **arguments):
        call = partial(
            client.sdk.session.call_tool,
            "commit_files",
            {"edits": [write(path)], **arguments},
            input_responses={"approval": ElicitResult(action="accept")},
            request_state=state,
            allow_input_required=True,
        )
        return client.portal.call(call)

    assert isinstance(send("never issued"), InputRequiredResult)
    assert isinstance(send(send().request_state, path="b"), InputRequiredResult)
    assert isinstance(send(send().request_state, workspace="sub"), InputRequiredResult)
    assert not list(root.rglob("[ab]"))
    state = send().request_state
    assert send(state).structured_content["outcome"] == "committed"
    (root / "a").unlink()
    assert isinstance(send(state), InputRequiredResult)
