"""Somebody deletes a part of what a crashed commit left, before it is recovered."""

import shutil
from pathlib import Path

import pytest

import txcommit
from tests.faults import crash
from tests.stores import in_both_places, in_the_tree, store_of
from tests.trees import plant, tree_of

OLD = {"a": b"old a", "source": b"the only copy", "z": b"old z"}
STAGING = "tx.write('a', 'new'); tx.move('source', 'moved'); tx.write('z', 'new')"


def crash_and_lose(root, state, lost):
    if lost == "slots":
        crash(root, state, STAGING, at=("exchange", 2))
        shutil.rmtree(store_of(root) / "slots")
    else:
        crash(root, state, STAGING, at=("replace", 4))
        (root / "source").unlink()


@pytest.mark.parametrize("lost", ["slots", "source"])
def test_a_rollback_never_removes_the_last_copy_of_a_moved_file(root, state, lost):
    plant(root, OLD)
    crash_and_lose(root, state, lost)
    left = tree_of(root)
    assert left == {"a": b"new", "moved": OLD["source"], "z": b"old z"}
    with txcommit.Host([root]) as host:
        (entry,) = host.server_status().recovery
        assert (entry.code, tree_of(root)) == ("RecoveryConflict", left)
        assert host.open(root).outcome("k").state == "pending"
        if lost == "slots":
            with pytest.raises(txcommit.RecoveryConflict, match="'keep'"):
                host.resolve(entry.id, "restore")
            host.resolve(entry.id, "keep")
            assert tree_of(root) == left
        else:
            kept = host.resolve(entry.id, "restore")
            assert OLD["source"] in [Path(path).read_bytes() for path in kept]


@in_the_tree
@pytest.mark.parametrize("lost", ["slots", "source"])
def test_a_spare_stands_in_for_the_last_copy_of_a_moved_file(root, state, lost):
    plant(root, OLD)
    crash_and_lose(root, state, lost)
    with txcommit.Host([root]) as host:
        assert (host.server_status().recovery, tree_of(root)) == ((), OLD)
        assert host.open(root).outcome("k").state == "not_committed"


@in_both_places
def test_a_creation_whose_slot_is_lost_does_not_count_as_landed(root, state):
    crash(root, state, "tx.create('a'); tx.create('b')", at=("rename", 2))
    assert tree_of(root) == {"a": b""}
    shutil.rmtree(store_of(root) / "slots")
    with txcommit.Host([root]) as host:
        assert (host.open(root).outcome("k").state, tree_of(root)) == ("not_committed", {})


@in_both_places
def test_slots_without_their_journal_are_reported_and_kept(root, state):
    plant(root, OLD)
    crash(root, state, STAGING)
    (store_of(root) / "journal").unlink()
    with txcommit.Host([root]) as host:
        workspace = host.open(root)
        (entry,) = host.server_status().recovery
        assert (entry.code, workspace.outcome("k").state) == ("RecoveryCorrupt", "unknown")
        with pytest.raises(txcommit.RecoveryCorrupt):
            workspace.apply([{"op": "create", "path": "later"}])
        *_, slots = workspace.resolve(entry.id, "keep")
        assert b"old a" in tree_of(slots).values()
        workspace.apply([{"op": "create", "path": "later"}])
        assert host.server_status().recovery == ()


@in_both_places
def test_a_retry_is_not_put_to_the_approver_again_after_the_journal_is_deleted(root):
    asked, edits = [], [{"op": "write", "path": "a", "data": "new"}]
    with txcommit.Host([root], approve=lambda preview: asked.append(preview) is None) as host:
        receipt = host.open(root).apply(edits, key="k")
        shutil.rmtree(store_of(root))
        (root / "a").write_bytes(b"later")
        assert host.open(root).apply(edits, key="k") == receipt
    assert (len(asked), tree_of(root)) == (1, {"a": b"later"})
