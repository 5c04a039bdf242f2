import os
import shutil

import pytest

import txcommit
from tests.trees import Link, git, mode_of, plant, tree_of


def test_git_applies_the_diff(root, tmp_path, workspace):
    start = {"text": b"a\nb", "gone": b"x\n", "old": b"1\n2\n", "run": b"sh\n", "bin": b"\0\1"}
    plant(root, start | {"link": Link("text")})
    copy = shutil.copytree(root, tmp_path / "copy", symlinks=True)
    tx = workspace.begin()
    tx.replace("text", "b", "c")
    tx.delete("gone")
    tx.move("old", 'new "q"\té')
    tx.replace('new "q"\té', "2", "3")
    tx.chmod("run", 0o755)
    tx.write("bin", b"\0\2")
    tx.symlink("link", "run")
    tx.create("empty")
    preview = tx.preview()
    assert [(file.path, file.kind, file.added, file.removed) for file in preview.files] == [
        ("bin", "modified", 0, 0),
        ("empty", "created", 0, 0),
        ("gone", "deleted", 0, 1),
        ("link", "modified", 1, 1),
        ('new "q"\té', "moved", 1, 1),
        ("run", "mode_changed", 0, 0),
        ("text", "modified", 1, 1),
    ]
    git(copy, "apply", stdin=preview.diff.encode())
    tx.commit(digest=preview.digest)
    assert tree_of(copy) == tree_of(root)
    assert mode_of(copy / "run") == 0o755


def test_the_diff_is_computed_only_when_asked_for(root, workspace, monkeypatch):
    monkeypatch.setattr("txcommit.edits.diff.FileDiff.render", lambda _: 1 / 0)
    tx = workspace.begin()
    tx.write("f", "text\n")
    preview = tx.preview()
    tx.commit(digest=preview.digest)
    with pytest.raises(ZeroDivisionError):
        preview.diff  # noqa: B018


@pytest.mark.parametrize(
    "later",
    [
        lambda tx: tx.write("f", "3"),
        lambda tx: tx.chmod("f", 0o600),
        lambda tx: tx.move("f", "g"),
        lambda tx: tx.create("other"),
        lambda tx: tx.delete("empty"),
        lambda tx: tx.undo(),
    ],
)
def test_commit_refuses_anything_but_what_was_previewed(root, workspace, later):
    plant(root, {"f": b"1"})
    (root / "empty").mkdir()
    tx = workspace.begin()
    tx.write("f", "2")
    digest = tx.preview().digest
    later(tx)
    with pytest.raises(txcommit.DigestMismatch):
        tx.commit(digest=digest)
    assert sorted(os.listdir(root)) == ["empty", "f"]


def test_the_digest_covers_what_is_replaced(root, workspace):
    digests = set()
    for old in (b"1", b"0"):
        plant(root, {"f": old})
        tx = workspace.begin()
        tx.write("f", "2")
        digests.add(tx.preview().digest)
    assert len(digests) == 2
