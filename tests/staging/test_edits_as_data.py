import json

import pytest

import txcommit
from tests.trees import Link, everything_in, mode_of, plant, tree_of

START = {"a": b"one\n", "b": b"two\n", "c": b"three\n"}


def test_a_transactions_edits_apply_elsewhere_with_the_same_result(root, tmp_path, workspace):
    plant(root, START)
    plant(other := tmp_path / "other", START)
    tx = workspace.begin()
    tx.replace("a", "o", "0", count="all", expected=workspace.read("a").version)
    tx.write("n/new", "text", expected=txcommit.ABSENT, newline="\r\n")
    tx.create("empty", "")
    tx.move("b", "d")
    tx.chmod("d", 0o700)
    tx.symlink("l", "d")
    tx.apply_patch("--- a/d\n+++ b/d\n@@ -1 +1 @@\n-two\n+2\n")
    tx.delete("c")
    tx.drop("empty")
    edits = json.loads(json.dumps(tx.edits))
    receipt = tx.commit(key="k")
    with txcommit.Host([other]) as host:
        host.open(other).apply(edits)
    assert tree_of(other) == {"a": b"0ne\n", "n/new": b"text", "d": b"2\n", "l": Link("d")}
    assert tree_of(root) == tree_of(other)
    assert workspace.apply(edits, key="k") == receipt


def test_json_can_carry_bytes_and_octal_modes(root, workspace):
    workspace.apply(
        [
            {"op": "create", "path": "f", "base64": "AP8="},
            {"op": "chmod", "path": "f", "mode": "755"},
        ]
    )
    assert (tree_of(root), mode_of(root / "f")) == ({"f": b"\0\xff"}, 0o755)


@pytest.mark.parametrize(
    ("edit", "code", "words"),
    [
        ({"op": "delete", "path": "a", "force": True}, "InvalidEdit", "'force' is unknown"),
        ({"op": "replace", "path": "a", "old": "x"}, "InvalidEdit", "'new' is missing"),
        ({"op": "write", "path": "a"}, "InvalidEdit", "'data' is missing"),
        ({"op": "write", "path": "a", "data": 1}, "InvalidEdit", "'data'"),
        ({"op": "write", "path": "a", "base64": "!"}, "InvalidEdit", "base64"),
        ({"op": "chmod", "path": "a", "mode": 755}, "InvalidEdit", "octal"),
        ({"op": "chmod", "path": "a", "mode": "rwx"}, "InvalidEdit", "'mode'"),
        ({"op": "commit"}, "InvalidEdit", "'replace'"),
        ({"path": "a"}, "InvalidEdit", "'op' is missing"),
        ("delete a", "InvalidEdit", "Input"),
        ({"op": "replace", "path": "a", "old": "x", "new": "y"}, "NoMatch", "'a'"),
    ],
)
def test_an_error_names_the_edit_and_nothing_is_written(root, workspace, edit, code, words):
    plant(root, START)
    with pytest.raises(txcommit.TxCommitError) as caught:
        workspace.apply([{"op": "delete", "path": "b"}, edit])
    error = caught.value
    assert (error.code, error.details["index"]) == (code, 1)
    assert str(error).startswith("Edit 1: ")
    assert words in str(error)
    assert everything_in(root) == START


def test_text_with_undecodable_bytes_passes_as_data(root, workspace):
    plant(root, {"n\udcff": b"\xfc=1\n"})
    text = workspace.read("n\udcff").text
    workspace.apply([{"op": "write", "path": "n\udcff", "data": text.replace("1", "2")}], key="k")
    assert tree_of(root) == {"n\udcff": b"\xfc=2\n"}


def test_a_batch_is_staged_whole_or_not_at_all(root, workspace):
    plant(root, START)
    tx = workspace.begin()
    with pytest.raises(txcommit.NotFound):
        tx.apply([{"op": "delete", "path": "a"}, {"op": "delete", "path": "a"}])
    assert (tx.revision, tx.preview().files, tx.redo()) == (0, (), False)
