"""Several conversations on one connection, which the server cannot tell apart."""

import pytest

from tests.mcp.clients import replace, write
from tests.trees import plant, tree_of


def delete(path, **more):
    return {"op": "delete", "path": path, **more}


def patch(text):
    return {"op": "apply_patch", "patch": text}


def lsp(**step):
    return {"op": "apply_workspace_edit", "edit": {"documentChanges": [step]}}


def insertion(path):
    """An LSP edit that puts `!` after the first three characters of the file."""
    at = {"line": 0, "character": 3}
    edits = [{"range": {"start": at, "end": at}, "newText": "!"}]
    return lsp(textDocument={"uri": path.as_uri()}, edits=edits)


@pytest.fixture
def first(client, root):
    """The version of d/f that the first conversation read."""
    plant(root, {"d/f": b"one\n", "g": b"g\n"})
    client("read_file", path="g")
    return client("read_file", path="d/f")["version"]


MOVE_OVER = [delete("d/f"), {"op": "move", "source": "g", "destination": "d/f"}]
STALE = {
    "write": lambda root: [write("d/f")],
    "delete": lambda root: [delete("d/f")],
    "folder": lambda root: [delete("d")],
    "move over": lambda root: MOVE_OVER,
    "move, then write": lambda root: [
        {"op": "move", "source": "d", "destination": "e"},
        write("e/f"),
    ],
    "replace, then write": lambda root: [replace("d/f", "one", "1"), write("d/f")],
    "envelope": lambda root: [patch("*** Begin Patch\n*** Delete File: d/f\n*** End Patch\n")],
    "lsp delete": lambda root: [lsp(kind="delete", uri=(root / "d/f").as_uri())],
    "lsp position": lambda root: [insertion(root / "d/f")],
    "move, then lsp position": lambda root: [
        {"op": "move", "source": "d", "destination": "e"},
        insertion(root / "e/f"),
    ],
    "lsp create": lambda root: [
        lsp(kind="create", uri=(root / "d/f").as_uri(), options={"overwrite": True})
    ],
}


@pytest.mark.parametrize("second", ["commits", "commits and reads", "reads another program's"])
def test_one_conversation_licenses_no_overwrite_by_another(client, root, first, second):
    if "commits" in second:
        client("commit_files", edits=[replace("d/f", "one", "one\ntwo")])
    else:
        plant(root, {"d/f": b"one\ntwo\n"})
    if "reads" in second:
        client("read_file", path="d/f")
    tx = client.stage()
    for edits in STALE.values():
        for tool, more in (("commit_files", {}), ("transaction_stage", tx)):
            error = client.refused(tool, edits=edits(root), **more)
            assert (error["paths"], "`expected`" in error["message"]) == (["d/f"], True)
    error = client.refused("commit_files", edits=[write("d/f") | {"expected": first}])
    assert error["code"] == "Conflict"
    assert tree_of(root) == {"d/f": b"one\ntwo\n", "g": b"g\n"}


@pytest.mark.parametrize(
    "second",
    [
        [delete("d/f"), write("d/f", "two\n")],
        MOVE_OVER,
        [delete("d/f"), {"op": "symlink", "path": "d/f", "target": "../g"}],
    ],
)
def test_a_file_that_another_conversation_put_in_its_place_is_spared(client, root, first, second):
    client("commit_files", edits=second)
    before = tree_of(root)
    for edit in (write("d/f"), insertion(root / "d/f")):
        client.refused("commit_files", edits=[edit])
    assert tree_of(root) == before


@pytest.mark.parametrize("as_uri", [False, True])
def test_an_edit_by_position_rests_on_the_version_that_it_names(client, root, first, as_uri):
    edit, name = insertion(root / "d/f"), (root / "d/f").as_uri() if as_uri else "d/f"
    receipt = client("commit_files", edits=[replace("d/f", "one", "two\none")])["receipt"]
    other = {"g": client("read_file", path="g")["version"]}
    for expected, code in (({name: first}, "Conflict"), (other, "UnreadFile")):
        assert client.refused("commit_files", edits=[edit | {"expected": expected}])["code"] == code
    client("commit_files", edits=[edit | {"expected": {name: receipt["files"][0]["version"]}}])
    assert tree_of(root)["d/f"] == b"two!\none\n"


def test_a_position_in_the_only_version_and_any_lsp_rename_need_no_proof(client, root, first):
    client("commit_files", edits=[insertion(root / "d/f")])
    rename = lsp(kind="rename", oldUri=(root / "d").as_uri(), newUri=(root / "e").as_uri())
    client("commit_files", edits=[rename])
    assert tree_of(root)["e/f"] == b"one!\n"


def test_a_file_that_another_conversation_created_is_spared(client, first):
    client("commit_files", edits=[write("d/new")])
    for edit in (write("d/new", "other"), delete("d")):
        assert client.refused("commit_files", edits=[edit])["paths"] == ["d/new"]


def test_a_write_that_was_staged_earlier_is_a_conflict(client, first):
    tx = client.stage(write("d/f"))
    client("commit_files", edits=[replace("d/f", "one", "two")])
    assert client.refused("transaction_commit", **tx)["code"] == "Conflict"


@pytest.mark.parametrize("proof", ["receipt", "folder", "diff", "read in the transaction"])
def test_an_edit_that_shows_what_its_sender_saw_goes_through(client, root, first, proof):
    receipt = client("commit_files", edits=[write("d/f", "one\r\ntwo")])["receipt"]
    version, tx = receipt["files"][0]["version"], client.stage()
    diff = "--- a/d/f\n+++ /dev/null\n@@ -1,2 +0,0 @@\n-one\n-two\n\\ No newline at end of file\n"
    edits = {
        "receipt": [write("d/f") | {"expected": version}, delete("d/f")],
        "folder": [delete("d/f", expected=version), delete("d")],
        "diff": [patch(diff)],
    }.get(proof)
    if edits is None:
        client("read_file", path="d/f", **tx)
    client("transaction_stage", edits=edits or [delete("d/f")], **tx)
    client("transaction_commit", **tx)
    assert "d/f" not in tree_of(root)


def test_a_chmod_makes_no_second_version_and_a_retry_gets_its_receipt(client, first):
    client("commit_files", edits=[{"op": "chmod", "path": "d/f", "mode": "755"}])
    request = {"edits": [write("d/f")], "key": "k"}
    assert client("commit_files", **request) == client("commit_files", **request)


def test_parallel_replaces_and_reads_all_succeed(client, root):
    plant(root, {"f": "".join(f"old {n};\n" for n in range(60)).encode()})
    client("read_file", path="f")
    calls = []
    for n in range(60):
        calls.append(client.start("commit_files", edits=[replace("f", f"old {n};", "new")]))
        calls.append(client.start("read_file", path="f"))
    assert [call.result().content for call in calls if call.result().is_error] == []
    assert tree_of(root) == {"f": b"new\n" * 60}


def test_parallel_replaces_are_each_confirmed_about_twice(connect, root, protocol):
    asked = []
    client = connect(mode="confirm", protocol=protocol, user=lambda q: asked.append(q) or "accept")
    plant(root, {"f": "".join(f"old {n};\n" for n in range(25)).encode()})
    client("read_file", path="f")
    edits = [[replace("f", f"old {n};", "new")] for n in range(25)]
    calls = [client.start("commit_files", edits=each) for each in edits]
    assert not any(call.result().is_error for call in calls)
    assert tree_of(root) == {"f": b"new\n" * 25}
    assert 25 <= len(asked) < 75
