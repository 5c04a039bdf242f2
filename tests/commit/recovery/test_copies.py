"""A store in the tree travels with every copy of the tree."""

import os
import shutil

import pytest

import txcommit
from tests.faults import crash
from tests.stores import in_the_tree
from tests.trees import everything_in, plant, tree_of

pytestmark = in_the_tree

OLD = {"a": b"old a", "b": b"old b", "c": b"old c"}
NEW = dict.fromkeys(OLD, b"new")
ONE_EDIT = [{"op": "create", "path": "later"}]


@pytest.mark.parametrize("copy_function", [shutil.copy2, os.link])
@pytest.mark.parametrize(
    ("how", "tree"), [("restore", OLD), ("finish", NEW), ("keep", OLD | {"a": b"new"})]
)
def test_a_record_that_came_with_a_copy_waits(root, tmp_path, state, how, tree, copy_function):
    plant(root, OLD)
    crash(root, state, "for name in 'abc': tx.write(name, 'new')")
    copy = shutil.copytree(root, tmp_path / "copy", copy_function=copy_function)
    before = everything_in(copy)
    with txcommit.Host([copy], state_dir=tmp_path / "their state") as host:
        workspace, (entry,) = host.open(copy), host.server_status().recovery
        with pytest.raises(txcommit.RecoveryForeign):
            workspace.apply(ONE_EDIT)
        assert (entry.code, everything_in(copy)) == ("RecoveryForeign", before)
        workspace.resolve(entry.id, how)
        assert tree_of(copy) == tree
        workspace.apply(ONE_EDIT)
    assert everything_in(root) == before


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
