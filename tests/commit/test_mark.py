"""A project stays itself whatever happens to its mark, its owner or its state directory."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

import txcommit
from tests.faults import Meddled, crash_applying, dying_when
from tests.files.users import ORDINARY, acting_as, needs_root
from tests.stores import in_both_places, store_of
from tests.trees import git, plant, tree_of
from txcommit.disk.lock import Locked
from txcommit.fs import native

OLD = {"notes": b"draft", "token": b"private"}
NEW = {"notes": b"draft!"}
EDITS = [
    {"op": "replace", "path": "notes", "old": "draft", "new": "draft!"},
    {"op": "delete", "path": "token"},
]


def apply(root, edits, key=None, **options):
    with txcommit.Host([root], **options) as host:
        return host.open(root).apply(edits, key=key)


def overwrite_mark(root):
    """As `cp -a template/. project/` does."""
    (template := root.with_name("template")).mkdir()
    apply(template, [{"op": "create", "path": "readme"}])
    os.setxattr(root, "user.txcommit", os.getxattr(template, "user.txcommit"))


def remove_mark(root):
    os.removexattr(root, "user.txcommit")


@pytest.fixture
def marked(root):
    try:
        os.setxattr(root, "user.probe", b"")
    except OSError:
        pytest.skip("needs extended attributes")
    plant(root, OLD)


@in_both_places
@pytest.mark.parametrize("spoil", [overwrite_mark, remove_mark])
def test_history_and_keys_outlive_the_mark(root, marked, spoil):
    receipt = apply(root, EDITS, "k")
    spoil(root)
    with txcommit.Host([root]) as host:
        workspace = host.open(root)
        assert (workspace.history(), workspace.apply(EDITS, key="k")) == ([receipt], receipt)
        workspace.revert(receipt.id).commit()
    assert tree_of(root) == OLD


@in_both_places
@pytest.mark.parametrize("spoil", [overwrite_mark, remove_mark])
def test_a_crash_is_recovered_without_the_mark(root, marked, spoil):
    assert crash_applying(root, EDITS, dying_when(lambda: tree_of(root) != OLD), "k")
    spoil(root)
    with txcommit.Host([root]) as host:
        assert (tree_of(root), host.open(root).outcome("k").state) == (OLD, "not_committed")


def test_a_folder_that_is_swapped_during_the_wait_for_the_lock_gets_nothing(root):
    plant(root, OLD)
    holder = Locked(native(), str(root), 0).__enter__()

    def swap(name, _):
        if name == "sleep":
            root.rename(root.with_name("moved"))
            plant(root, OLD)
            holder.close()

    with pytest.raises(txcommit.Conflict, match="moved or replaced"):
        apply(root, [{"op": "delete", "path": "token"}], fs=Meddled(swap))
    assert (tree_of(root), tree_of(root.with_name("moved"))) == (OLD, OLD)


@in_both_places
def test_a_checkout_that_is_refilled_by_git_init_is_new(root):
    git(root, "init")
    plant(root, OLD)
    apply(root, EDITS, "k")
    subprocess.run(["find", root, "-mindepth", "1", "-delete"], check=True)
    time.sleep(0.02)
    git(root, "init")
    plant(root, {"readme": b""})
    with txcommit.Host([root]) as host:
        workspace = host.open(root)
        assert (workspace.history(), workspace.outcome("k").receipt) == ([], None)


@in_both_places
def test_a_staged_revert_never_lands_in_a_stranger(root, workspace):
    plant(root, OLD)
    tx = workspace.revert(workspace.apply([{"op": "delete", "path": "token"}]).id)
    shutil.rmtree(root)
    time.sleep(0.02)
    root.mkdir()
    with pytest.raises(txcommit.Conflict):
        tx.commit()
    assert tree_of(root) == {}


def test_the_store_follows_to_another_state_directory(root, marked, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    receipt = apply(root, EDITS, "k", state_dir=first)
    apply(root, [{"op": "create", "path": "later"}], state_dir=second)
    assert store_of(root, second).is_relative_to(second)
    shutil.rmtree(first)
    assert apply(root, EDITS, "k", state_dir=second).id == receipt.id


@needs_root
def test_a_project_that_is_given_to_another_user_is_theirs_to_commit_in():
    with tempfile.TemporaryDirectory() as scratch:
        (home := Path(scratch).resolve()).chmod(0o755)
        plant(root := home / "project", OLD)
        apply(root, EDITS, state_dir=home / "roots")
        (home / "theirs").mkdir()
        subprocess.run(["chown", "-R", str(ORDINARY), root, home / "theirs"], check=True)
        with acting_as(ORDINARY):
            apply(root, [{"op": "create", "path": "own"}], state_dir=home / "theirs")
        assert tree_of(root) == NEW | {"own": b""}
