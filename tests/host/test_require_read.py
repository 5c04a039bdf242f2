import pytest

import txcommit
from tests.trees import plant, tree_of


@pytest.fixture
def host(root):
    plant(root, {"f": b"one\ntwo\nthree\n", "d/g": b"g"})
    with txcommit.Host([root], require_read=True) as host:
        yield host


def write(workspace, text, path="f", key=None):
    return workspace.apply([{"op": "write", "path": path, "data": text}], key=key)


@pytest.mark.parametrize(
    "call",
    [
        lambda tx: tx.write("f", "x"),
        lambda tx: tx.replace("f", "absent", "x"),
        lambda tx: tx.delete("f"),
        lambda tx: tx.delete("d"),
        lambda tx: tx.move("f", "n"),
        lambda tx: tx.chmod("f", 0o600),
        lambda tx: tx.apply_patch("--- a/f\n+++ b/f\n@@ -1 +1 @@\n-one\n+1\n"),
    ],
)
def test_an_unread_file_cannot_be_changed(workspace, call):
    with pytest.raises(txcommit.UnreadFile):
        call(workspace.begin())


def test_reads_and_own_commits_license_a_write(root, workspace):
    workspace.read("f")
    for text in "12":
        write(workspace, text)
        write(workspace, text, "new")
    with workspace.begin() as tx:
        tx.read("d/g")
        tx.move("d/g", "h")
    write(workspace, "2", "h")
    assert set(tree_of(root, skip=(".txcommit", "d")).values()) == {b"2"}


def test_a_file_that_changed_since_must_be_read_again(root, workspace):
    workspace.read("f")
    plant(root, {"f": b"theirs"})
    with pytest.raises(txcommit.Conflict):
        write(workspace, "ours")
    workspace.read("f")
    write(workspace, "ours")


def test_one_readers_work_never_licenses_another(root, host, workspace):
    workspace.read("f")
    receipt = write(workspace, "1", key="k")
    other = host.open(root)
    assert write(other, "1", key="k") == receipt
    with pytest.raises(txcommit.UnreadFile):
        write(other, "2")


def test_a_partial_read_licenses_only_a_partial_edit(workspace):
    workspace.read("f", whole=False)
    workspace.apply([{"op": "replace", "path": "f", "old": "one", "new": "1"}])
    for edit in ({"op": "write", "data": ""}, {"op": "delete"}):
        with pytest.raises(txcommit.UnreadFile, match="part"):
            workspace.apply([edit | {"path": "f"}])


def test_lines_that_came_by_a_merge_have_not_been_read(root, workspace):
    with workspace.begin() as tx:
        tx.read("f")
        tx.replace("f", "one", "1")
        plant(root, {"f": b"one\ntwo\ntheirs\n"})
        tx.rebase()
    with pytest.raises(txcommit.UnreadFile):
        write(workspace, "1\ntwo\nthree\n")
