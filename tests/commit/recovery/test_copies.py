"""A copy of a workspace holds what its original had committed, or begun to."""

import os
import shutil
import time
from pathlib import Path

import pytest

import txcommit
from tests.faults import crash
from tests.stores import in_both_places, in_the_tree, store_of
from tests.trees import everything_in, plant, tree_of

OLD = {"a": b"old a", "b": b"old b", "c": b"old c"}
NEW = dict.fromkeys(OLD, b"new")
ONE_EDIT = [{"op": "create", "path": "later"}]


@in_both_places
@pytest.mark.parametrize("copy_function", [shutil.copy2, os.link])
@pytest.mark.parametrize(
    ("how", "tree"), [("restore", OLD), ("finish", NEW), ("keep", OLD | {"a": b"new"})]
)
def test_a_record_that_came_with_a_copy_waits(root, tmp_path, state, how, tree, copy_function):
    plant(root, OLD)
    crash(root, state, "for name in 'abc': tx.write(name, 'new')")
    copy = shutil.copytree(root, tmp_path / "copy", copy_function=copy_function)
    before, evidence = everything_in(copy), everything_in(store_of(root, state))
    with txcommit.Host([copy], state_dir=tmp_path / "their state") as host:
        workspace, (entry,) = host.open(copy), host.server_status().recovery
        with pytest.raises(txcommit.RecoveryForeign):
            workspace.apply(ONE_EDIT)
        assert (entry.code, tree_of(copy)) == ("RecoveryForeign", tree_of(root))
        assert before.items() <= everything_in(copy).items()
        workspace.resolve(entry.id, how)
        assert tree_of(copy) == tree
        workspace.apply(ONE_EDIT)
    assert (everything_in(root), everything_in(store_of(root, state))) == (before, evidence)


@in_the_tree
def test_a_clean_copy_opens_untouched_and_keeps_its_keys(root, tmp_path, workspace):
    receipt = workspace.apply(ONE_EDIT, key="k")
    copy = shutil.copytree(root, tmp_path / "copy")
    (copy / ".txcommit").chmod(0o755)
    with txcommit.Host([copy]) as host:
        theirs = host.open(copy)
        assert everything_in(copy) == everything_in(root)
        theirs.apply([{"op": "delete", "path": "later"}])
        assert theirs.outcome("k").receipt == receipt
    assert (copy / ".txcommit").stat().st_mode & 0o077 == 0


GROW = [{"op": "replace", "path": "a", "old": "old", "new": "old old"}]


def assert_not_applied_again(folder):
    with txcommit.Host([folder]) as host:
        workspace = host.open(folder)
        for later in ("one", "two"):
            assert workspace.outcome("k").state == "unknown"
            with pytest.raises(txcommit.KeyReused):
                workspace.apply(GROW, key="k")
            workspace.apply([{"op": "create", "path": later}], key=later)
    assert (folder / "a").read_bytes() == b"old old a"


def test_a_key_is_not_applied_again_after_a_move_by_copying(root, tmp_path, workspace):
    plant(root, OLD)
    workspace.apply(GROW, key="k")
    first = shutil.copytree(root, tmp_path / "first")
    second = shutil.copytree(first, tmp_path / "second")
    shutil.rmtree(root)
    assert_not_applied_again(second)
    with txcommit.transaction(first) as tx:
        tx.write("b", "newer")
    assert_not_applied_again(shutil.copytree(first, tmp_path / "third"))


def test_a_key_is_not_applied_again_after_git_init_and_a_save_of_every_file(root, workspace):
    plant(root, {"a": OLD["a"]})
    workspace.apply(GROW, key="k")
    (root / ".git").mkdir()
    time.sleep(0.02)
    (root / "draft").write_bytes(b"old old a")
    (root / "draft").replace(root / "a")
    assert_not_applied_again(root)


def test_a_copy_may_use_a_key_that_its_original_used_later(root, tmp_path, workspace):
    plant(root, OLD)
    workspace.apply(ONE_EDIT, key="first")
    copy = shutil.copytree(root, tmp_path / "copy")
    time.sleep(0.02)
    workspace.apply(GROW, key="k")
    with txcommit.Host([copy]) as host:
        host.open(copy).apply(GROW, key="k")
    assert tree_of(copy) == tree_of(root)


def test_a_crash_after_the_copy_is_none_of_its_business(root, tmp_path, state, workspace):
    plant(root, OLD)
    workspace.apply(ONE_EDIT)
    copy = shutil.copytree(root, tmp_path / "copy")
    time.sleep(0.02)
    crash(root, state, "for name in 'abc': tx.write(name, 'new')")
    with txcommit.Host([copy]) as host:
        assert [it.state for it in host.server_status().recovery] == ["outside_authority"]


@in_the_tree
def test_what_recovery_set_aside_outlives_git_clean(root, state):
    plant(root, OLD)
    crash(root, state, "for name in 'abc': tx.write(name, 'new')")
    with txcommit.Host([root]) as host:
        assert len(host.server_status(detail="full").preserved) == 1
        shutil.rmtree(root / ".txcommit")
        (kept,) = host.server_status(detail="full").preserved
    assert Path(kept).read_bytes() == b"new"
