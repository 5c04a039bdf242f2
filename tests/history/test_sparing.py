"""What a rewind leaves as it is, and that it says so."""

import os
import stat

import pytest

import txcommit
from tests.trees import plant, tree_of


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(
    ("source", "destination", "kept"),
    [(".env", "env.bak", "env.bak"), ("app/data", "out", "out"), ("app", "app2", "app2/data")],
)
@pytest.mark.parametrize("with_end", [False, True])
def test_ignored_data_that_was_renamed_stays(root, workspace, source, destination, kept, with_end):
    rules = b".env\n/app/data/\n"
    plant(root, {".gitignore": rules, ".env": b"1", "app/data/db": b"2", "app/main": b"3"})
    start = workspace.snapshot().id
    (root / source).rename(root / destination)
    tx = workspace.rewind(start, workspace.snapshot().id if with_end else None)
    assert "was moved from" in tx.preview().skipped[kept]
    tx.commit()
    assert sorted(tree_of(root).values()) == sorted([rules, b"1", b"2", b"3"])
    assert (root / "app/main").exists() and (root / kept).exists()


def test_a_new_file_is_not_taken_for_a_deleted_one_that_was_ignored(root, workspace):
    plant(root, {".gitignore": b".env\n", ".env": b"1"})
    start = workspace.snapshot().id
    (root / ".env").unlink()
    plant(root, {"new": b""})
    (tx := workspace.rewind(start)).commit()
    assert tx.skipped == {".env": "is gone, and was left out of the snapshot: ignored"}
    assert list(tree_of(root)) == [".gitignore"]


def test_a_file_that_is_no_longer_covered_is_named(root, workspace):
    plant(root, {"n": b"old"})
    start = workspace.snapshot().id
    plant(root, {".gitignore": b"n\n", "n": b"new"})
    tx = workspace.rewind(start)
    assert list(workspace.changes(start).skipped) == list(tx.skipped) == ["n"]
    assert (tx.undo(), tx.preview().skipped) == (True, {})


def test_a_folder_keeps_a_later_mode_and_what_is_ignored_in_it(root, workspace):
    plant(root, {".gitignore": b"*.log\n", "a/f": b"", "b/f.log": b"", "c/f": b""})
    for name in "abc":
        (root / name).chmod(0o755)
    start = workspace.snapshot().id
    for name in "abc":
        (root / name).chmod(0o775)
    end, before = workspace.snapshot().id, (root / "b/f.log").stat()
    (root / "a").chmod(0o700)
    (tx := workspace.rewind(start, end)).commit()
    assert [mode_of(root / name) for name in "abc"] == [0o700, 0o775, 0o755]
    assert (sorted(tx.skipped), (root / "b/f.log").stat()) == (["a", "b"], before)


def test_a_link_that_led_outside_comes_back_and_no_other_may_be_made(root, workspace):
    (root / "python").symlink_to("/usr/bin/python3")
    start = workspace.snapshot().id
    (root / "python").unlink()
    tx = workspace.rewind(start)
    with pytest.raises(txcommit.OutsideAuthority):
        tx.symlink("other", "/usr/bin/python3")
    tx.rebase()
    tx.commit()
    assert os.readlink(root / "python") == "/usr/bin/python3"


def test_a_rewind_is_its_snapshots_authors_work(root, host, workspace):
    plant(root, {"a": b"good"})
    first = host.open(root, author="first").snapshot().id
    plant(root, {"a": b"bad"})
    second = host.open(root, author="second").snapshot().id
    assert workspace.rewind(first).commit().author == "first"
    workspace.rewind(second).commit()
    assert tree_of(root) == {"a": b"good"}


def test_forgotten_commits_after_the_end_are_no_obstacle(root):
    host = txcommit.Host([root], history=txcommit.HistoryLimits(commits=2))
    first, second = (host.open(root, author=name) for name in ("first", "second"))
    start = first.snapshot().id
    plant(root, {"mistake": b""})
    end = first.snapshot().id
    for name in "abcd":
        second.apply([{"op": "create", "path": name}])
    with pytest.raises(txcommit.Conflict):
        first.rewind(start, first.snapshot().id)
    first.rewind(start, end).commit()
    assert sorted(tree_of(root)) == list("abcd")


def test_a_snapshot_is_named_by_its_id(workspace):
    with pytest.raises(txcommit.InvalidEdit):
        workspace.rewind(workspace.snapshot())
