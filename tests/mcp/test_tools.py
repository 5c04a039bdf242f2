import json
import os

import jsonschema
import pytest
from mcp.shared.exceptions import MCPError

import txcommit
from tests.checks.helpers import is_dead, lingering, until
from tests.mcp.clients import EVERYDAY, command, replace, write
from tests.trees import everything_in, git, plant, tree_of
from txcommit.mcp import session

READ_ONLY = {
    "list_files",
    "search_files",
    "read_file",
    "transaction_preview",
    "check_status",
    "check_log",
    "server_status",
}
TRANSACTION = ["start", "stage", "validate", "history", "rebase", "commit", "rollback"]


def test_every_tool_has_schemas_and_true_annotations(connect, protocol):
    tools = connect(protocol=protocol).tools()
    assert set(tools) == READ_ONLY | EVERYDAY | {f"transaction_{name}" for name in TRANSACTION} | {
        "commit_files",
        "commit_outcome",
        "commit_revert",
    }
    assert {name for name, tool in tools.items() if tool.annotations.read_only_hint} == READ_ONLY
    for tool in tools.values():
        assert tool.description and not tool.annotations.open_world_hint
        assert tool.input_schema["additionalProperties"] is False
        jsonschema.Draft202012Validator.check_schema(tool.input_schema)
    jsonschema.validate({"edits": [write("a")]}, tools["commit_files"].input_schema)
    assert not tools["transaction_validate"].annotations.destructive_hint
    with_command = connect(command("true"), protocol=protocol).tools()["transaction_validate"]
    assert with_command.annotations.open_world_hint and with_command.annotations.destructive_hint


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"dryrun": True}, "'dryrun' is unknown"),
        ({"dry_run": "true"}, "'dry_run' is not valid"),
        ({"edits": [write("a"), write("b") | {"expect": "x"}]}, "Edit 1: The field 'expect'"),
        ({"edits": json.dumps([write("a")])}, "list of objects"),
        ({"edits": None}, "'edits' is missing"),
    ],
)
def test_a_misspelt_argument_is_refused_and_writes_nothing(client, root, arguments, cause):
    error = client.refused("commit_files", **{"edits": [write("a")], **arguments})
    assert cause in error["message"]
    assert [error[name] for name in ("code", "outcome", "action")] == [
        "InvalidEdit",
        "not_committed",
        "fix_edit",
    ]
    assert everything_in(root) == {}


def test_a_refusal_is_a_result_and_an_unknown_tool_is_not(client):
    error = client.refused("read_file", path="../outside")
    assert error["code"] == "OutsideAuthority"
    with pytest.raises(MCPError, match="no tool 'resolve'"):
        client("resolve")


def test_a_fault_in_a_commit_does_not_claim_to_know_the_outcome(client, monkeypatch):
    monkeypatch.setattr(txcommit.Workspace, "apply", lambda *_, **__: 1 / 0)
    error = client.refused("commit_files", edits=[])
    assert (error["code"], error["outcome"]) == ("InternalError", "unknown")


def test_a_dry_run_shows_the_diff_and_its_digest_binds_the_commit(client, root):
    preview = client("commit_files", edits=[write("a")], dry_run=True, key="k")["preview"]
    assert "+new" in preview["diff"] and everything_in(root) == {}
    bound = {"digest": preview["digest"], "key": "k"}
    assert client.refused("commit_files", edits=[write("b")], **bound)["code"] == "DigestMismatch"
    done = client("commit_files", edits=[write("a")], **bound)
    assert done == client("commit_files", edits=[write("a")], **bound)
    assert client("commit_outcome", key="k")["receipt"] == done["receipt"]
    assert client.refused("commit_files", edits=[write("b")], key="k")["code"] == "KeyReused"


def test_a_dry_run_looks_its_key_up(client, root):
    edits = [{"op": "create", "path": "a"}]
    done = client("commit_files", edits=edits, key="k")
    assert client("commit_files", edits=edits, key="k", dry_run=True) == done
    error = client.refused("commit_files", edits=[write("b")], key="k", dry_run=True)
    assert error["code"] == "KeyReused"


def test_a_dry_run_compares_the_digest_and_the_head(connect, root):
    git(root, "init", "--initial-branch=main")
    client = connect(command("false"), mode="confirm")
    before, dry = everything_in(root), {"edits": [write("a")], "dry_run": True}
    done = client("commit_files", **dry)
    right = {"digest": done["preview"]["digest"], "expected_head": "main", "key": "k"}
    assert client("commit_files", **dry, **right) == done
    assert client.refused("commit_files", **dry, digest="0" * 64)["code"] == "DigestMismatch"
    assert client.refused("commit_files", **dry, expected_head="other")["code"] == "HeadMoved"
    assert everything_in(root) == before


def test_a_whole_number_may_have_a_point(client, root):
    plant(root, {"a": b"1\n2\n3\n"})
    assert client("read_file", path="a", line=2.0, limit=2.0)["text"] == "2\n"
    assert client("read_file", path="a", **{"from": 4.0})["text"] == "3\n"
    assert "'line'" in client.refused("read_file", path="a", line=0.0)["message"]


def test_the_expected_head_is_checked(client, root):
    git(root, "init", "--initial-branch=main")
    error = client.refused("commit_files", edits=[write("a")], expected_head="other")
    assert error["code"] == "HeadMoved"
    assert client("commit_files", edits=[write("a")], expected_head="main")["receipt"]


def test_each_connection_must_read_for_itself(connect, root):
    plant(root, {"a": b"old\n"})
    reader, other = connect(), connect()
    reader("read_file", path="a", workspace=f"{root}/../project")
    assert other.refused("commit_files", edits=[write("a")])["code"] == "UnreadFile"
    reader("commit_files", edits=[write("a")])


LONG = "".join(f"line {n} é\n" for n in range(9000))


@pytest.mark.parametrize("staged", [False, True])
def test_a_file_is_whole_once_every_page_of_one_version_is_read(client, root, staged):
    plant(root, {"a": LONG.encode()})
    where = {"path": "a", **(client.stage() if staged else {})}
    pages = [client("read_file", **where)]
    while pages[-1]["next_from"] is not None:
        assert not pages[-1]["whole"] and pages[-1]["text"].endswith("\n")
        assert client.refused("commit_files", edits=[write("a")])["code"] == "UnreadFile"
        pages.append(client("read_file", **where, **{"from": pages[-1]["next_from"]}))
    assert len(pages) == 3 and "".join(page["text"] for page in pages) == LONG
    client("commit_files", edits=[write("a")])


def test_pages_with_a_gap_or_of_two_versions_license_only_a_partial_edit(client, root):
    plant(root, {"a": b"1\n2\n3\n"})
    assert client("read_file", path="a", limit=2)["text"] == "1\n"
    last = client("read_file", path="a", line=3)
    assert (last["text"], last["first_line"], last["whole"]) == ("3\n", 3, False)
    plant(root, {"a": b"0\n2\n3\n"})
    assert not client("read_file", path="a", line=2)["whole"]
    assert client.refused("commit_files", edits=[write("a")])["code"] == "UnreadFile"
    client("commit_files", edits=[replace("a", "3", "4")])
    for beyond in ({"line": 9}, {"from": 99}, {"from": 1, "line": 1}):
        assert client.refused("read_file", path="a", **beyond)["code"] == "InvalidEdit"


def test_undecodable_bytes_are_marked_and_never_written_back_wrong(client, root):
    plant(root, {"d/a": b"caf\xe9 1\n"})
    page = client("read_file", path="d/a")
    assert (page["text"], page["lossy"]) == ("caf\ufffd 1\n", True)
    error = client.refused("commit_files", edits=[write("d/a", page["text"])])
    assert error["code"] == "EncodingError"
    tx = client.stage(replace("d/a", "1", "2"))
    assert "+caf\ufffd 2" in client("transaction_preview", **tx)["diff"]
    client("transaction_commit", **tx)
    assert tree_of(root) == {"d/a": b"caf\xe9 2\n"}
    assert client("read_file", path="d/a", encoding="cp1252")["text"] == "café 2\n"
    plant(root, {os.fsdecode(b"d/\xff"): b""})
    error = client.refused("commit_files", edits=[{"op": "delete", "path": "d"}])
    assert error["paths"] == ["d/\ufffd"]


def test_large_replies_are_cut_and_say_so(client, root):
    edits = [write(f"folder/file-{n}", "text\n" * 5) for n in range(600)]
    tx = client.stage(*edits)
    first = client("transaction_preview", **tx)
    second = client("transaction_preview", **tx, **{"from": first["next_from"]})
    assert first["cut"] == {"files": 600} and first["diff"] != second["diff"]
    done = client("commit_files", edits=edits)
    assert done["cut"] == {"receipt.files": 600} and len(json.dumps(done)) < 30_000
    plant(root, {"long": b"x" * 1_000_000})
    assert client("read_file", path="long", limit=10**9)["next_from"] == 40_000


def test_undo_redo_rebase_and_revert(client, root):
    plant(root, {"a": b"1\n2\n3\n4\n5\n"})
    client("read_file", path="a")
    tx = client.stage(replace("a", "1", "one"), write("b"))
    undone = client("transaction_history", action="undo", **tx)
    assert undone["edits"] == [{"op": "replace", "paths": ["a"]}]
    assert client("transaction_history", action="redo", **tx)["revision"] == 2
    assert client.refused("transaction_history", action="redo", **tx)["code"] == "InvalidEdit"
    plant(root, {"a": b"1\n2\n3\n4\nfive\n"})
    assert client.refused("transaction_commit", **tx)["code"] == "Conflict"
    client("transaction_rebase", **tx)
    client("transaction_commit", **tx)
    assert tree_of(root) == {"a": b"one\n2\n3\n4\nfive\n", "b": b"new\n"}
    (past,) = client("transaction_history")["commits"]
    revert = {"receipt_id": past["receipt_id"], "key": "undo"}
    assert client("commit_revert", **revert) == client("commit_revert", **revert)
    assert tree_of(root) == {"a": b"1\n2\n3\n4\nfive\n"}


def test_a_known_transaction_never_gets_another_requests_receipt(client, root):
    first, second, third = (client.stage(write(name)) for name in "abc")
    done = client("transaction_commit", key="k", **first)
    assert client("transaction_commit", key="k", **first) == done
    assert client.refused("transaction_commit", key="k", **second)["code"] == "KeyReused"
    client("transaction_commit", key="other", **second)
    assert client("transaction_rollback", **third) == client("transaction_rollback", **third)
    for tx, outcome in ((second, "committed"), (third, "not_committed")):
        error = client.refused("transaction_commit", key="k", **tx)
        assert (error["code"], error["outcome"]) == ("TransactionClosed", outcome)
    assert client.refused("transaction_rollback", **first)["outcome"] == "committed"
    assert set(tree_of(root)) == {"a", "b"}


def test_a_forgotten_transactions_key_is_looked_up_in_its_own_workspace(connect, root):
    (root / "sub").mkdir()
    before, after = connect(), connect()
    tx = before.stage(write("a"), workspace="sub")
    assert after.refused("transaction_commit", key="k", **tx)["outcome"] == "not_committed"
    done = before("transaction_commit", key="k", **tx)
    assert after("transaction_commit", key="k", **tx) == done
    assert after.refused("transaction_commit", **tx)["outcome"] == "unknown"


def test_with_several_roots_the_workspace_is_named(connect, root, tmp_path):
    (other := tmp_path / "other").mkdir()
    client = connect(roots=[root, other])
    assert str(other) in client.refused("commit_files", edits=[write("a")])["message"]
    error = client.refused("transaction_start", workspace=str(tmp_path))
    assert error["code"] == "OutsideAuthority"
    tx = client.stage(write("a"), workspace=str(other))
    assert client.refused("transaction_commit", workspace=str(root), **tx)["code"] == "InvalidEdit"
    client("transaction_commit", **tx)
    assert (tree_of(root), tree_of(other)) == ({}, {"a": b"new\n"})


def test_open_transactions_and_their_memory_are_bounded(connect, monkeypatch):
    client = connect("[limits]\nopen_transactions = 2\ntransaction_bytes = 30000")
    idle, busy = client.stage(), client.stage(write("a", "x" * 20_000))
    error = client.refused("transaction_stage", edits=[write("a", "y" * 20_000)], **busy)
    assert error["code"] == client.refused("transaction_start")["code"] == "LimitExceeded"
    monkeypatch.setattr(session, "IDLE_S", 0)
    client("transaction_start")
    assert client.refused("transaction_preview", **idle)["code"] == "TransactionClosed"
    assert len(client("server_status")["transactions"]) == 2


def test_read_only_mode_reads_and_refuses_the_rest(connect, root, state, tmp_path):
    client = connect('mode = "write"\n' + command(f"touch {tmp_path}/ran"), mode="read-only")
    assert client("server_status", detail="full")["mode"] == "read-only"
    client("read_file", path="txcommit.toml")
    assert client.refused("commit_files", edits=[write("a")])["code"] == "ReadOnlyHost"
    assert client("transaction_validate", **client.stage())["results"][0]["state"] == "not_run"
    assert list(everything_in(root)) == ["txcommit.toml"]
    assert not state.exists() and not (tmp_path / "ran").exists()


def test_a_failed_check_refuses_commit_files_and_its_log_can_be_read(connect, root):
    client = connect(command("seq 10000; exit 1"))
    error = client.refused("commit_files", edits=[write("a")])
    assert (error["code"], error["action"]) == ("ValidationFailed", "fix_edit")
    where = {"run_id": error["details"]["checks"][0]["run_id"], "check": "command"}
    first = client("check_log", **where)
    rest = client("check_log", **where, **{"from": first["next_from"]})
    assert (first["text"] + rest["text"]).split() == [str(n) for n in range(1, 10001)]
    assert rest["next_from"] is None and not (root / "a").exists()
    error = client.refused("transaction_validate", command=["true"], **client.stage())
    assert "'command' is unknown" in error["message"]


def test_a_slow_check_goes_on_while_other_calls_are_served(connect, tmp_path):
    client = connect(command(list(lingering(pid_file := tmp_path / "pid").command)))
    tx = client.stage(write("a"))
    run = client("transaction_validate", wait_seconds=0, key="v", **tx)
    watcher = client.start("check_status", run_id=run["run_id"], wait_seconds=60)
    until(pid_file.exists)
    assert client.refused("transaction_commit", **tx)["code"] == "ValidationFailed"
    watcher.cancel()
    again = client("transaction_validate", wait_seconds=0.2, key="v", **tx)
    assert (again["run_id"], again["finished"]) == (run["run_id"], False)
    client("transaction_validate", cancel=True, **tx)
    (result,) = client("check_status", run_id=run["run_id"])["results"]
    assert (result["state"], result["log_tail"]) == ("unknown", "started\n")
    until(lambda: is_dead(pid_file))
