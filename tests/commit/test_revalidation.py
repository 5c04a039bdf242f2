import os
import shutil

import pytest

import txcommit
from tests.faults import at_call
from tests.stores import in_both_places, store_of
from tests.trees import Link, plant, tree_of

START = {"a": b"A", "b": b"B", "read": b"R", "d/x": b"X", "l": Link("a")}


@pytest.fixture
def tx(root, workspace):
    plant(root, START)
    return workspace.begin()


def test_a_conflict_names_every_stale_path_and_what_happened(root, tx):
    tx.read("read")
    with pytest.raises(txcommit.NotFound):
        tx.read("absent")
    tx.write("l", "ours")
    tx.write("b", "ours")
    tx.delete("d")
    tx.create("new")
    (root / "read").unlink()
    (root / "l").unlink()
    (root / "b").chmod(0o600)
    plant(root, {"absent": b"", "l": Link("b"), "a": b"theirs", "d/y": b"", "new": b""})
    before, digest = tree_of(root), tx.preview().digest
    with pytest.raises(txcommit.Conflict) as caught:
        tx.commit()
    assert caught.value.details["changes"] == {
        "a": "modified",
        "absent": "created",
        "b": "given another mode",
        "d": "given other entries",
        "l": "retargeted",
        "new": "created",
        "read": "deleted",
    }
    assert caught.value.paths == tuple(caught.value.details["changes"])
    assert (tree_of(root), tx.preview().digest) == (before, digest)


def test_a_touched_file_is_no_conflict(root, tx):
    tx.write("a", "ours")
    (root / "a").unlink()
    plant(root, {"a": b"A"})
    tx.commit()
    assert tree_of(root)["a"] == b"ours"


def test_a_change_with_the_old_size_and_time_is_a_conflict(root, tx):
    tx.write("a", "ours")
    before = (root / "a").stat()
    plant(root, {"a": b"Z"})
    os.utime(root / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(txcommit.Conflict):
        tx.commit()


def test_an_empty_commit_checks_what_was_read(root, tx):
    tx.read("a")
    plant(root, {"a": b"theirs"})
    with pytest.raises(txcommit.Conflict):
        tx.commit()


def test_two_transactions_can_create_files_in_one_new_folder(root, workspace):
    first, second, third = (workspace.begin() for _ in range(3))
    first.create("n/e/1")
    second.create("n/e/2")
    third.create("n/e/1", "other")
    first.commit()
    second.commit()
    with pytest.raises(txcommit.Conflict) as caught:
        third.commit()
    assert caught.value.paths == ("n/e/1",)
    assert tree_of(root) == {"n/e/1": b"", "n/e/2": b""}


@in_both_places
@pytest.mark.parametrize("files", [["b"], ["a", "b"]])
def test_a_write_in_the_instant_before_the_exchange_stays_in_its_file(root, files):
    plant(root, START)
    fs = at_call("exchange", len(files), lambda: plant(root, {"b": b"theirs"}))
    tx = txcommit.transaction(root, fs=fs)
    for name in files:
        tx.write(name, "ours")
    with pytest.raises(txcommit.Conflict) as caught:
        tx.commit()
    assert (caught.value.outcome, tree_of(root)) == ("not_committed", START | {"b": b"theirs"})
    # And in a copy, since its writer may have read our version in the meantime.
    assert [(root / path).read_bytes() for path in caught.value.preserved] == [b"theirs"]
    status = txcommit.Host([root]).server_status(detail="full")
    assert (status.recovery, status.preserved) == ((), caught.value.preserved)


@in_both_places
def test_a_write_in_the_way_of_a_rollback_is_set_aside_and_named(root, host):
    plant(root, START)
    fs = at_call("exchange", 2, lambda: plant(root, {"a": b"on top", "b": b"theirs"}))
    tx = txcommit.transaction(root, fs=fs)
    tx.write("a", "ours")
    tx.write("b", "ours")
    with pytest.raises(txcommit.Conflict) as caught:
        tx.commit()
    copy, kept = caught.value.preserved
    assert tree_of(root) == START | {"b": b"theirs"}
    assert (root / kept).read_bytes() == b"on top"
    (entry,) = host.server_status(detail="full").recovery
    assert (entry.code, entry.preserved, entry.files[0].path) == ("BytesPreserved", (kept,), "a")
    tx.drop("b")
    tx.commit()
    assert host.open(root).resolve(entry.id, "keep") == (kept,)
    status = host.server_status(detail="full")
    assert (status.recovery, set(status.preserved)) == ((), {copy, kept})


def test_a_creation_never_replaces(root):
    fs = at_call("rename", 2, lambda: plant(root, {"b": b"theirs"}))
    with pytest.raises(txcommit.Conflict), txcommit.transaction(root, fs=fs) as tx:
        tx.create("a")
        tx.create("b")
    assert tree_of(root) == {"b": b"theirs"}


@pytest.mark.parametrize("at", [("has_attributes", 1), ("exchange", 1), ("exchange", 2)])
def test_a_link_made_during_the_commit_is_not_followed(root, tmp_path, at):
    plant(root, START)
    plant(outside := tmp_path / "outside", {"x": b"X"})

    def swap():
        (root / "d").rename(root / "moved")
        (root / "d").symlink_to(outside)

    with pytest.raises(txcommit.Conflict), txcommit.transaction(root, fs=at_call(*at, swap)) as tx:
        tx.write("a", "ours")
        tx.write("d/x", "ours")
    assert tree_of(outside) == {"x": b"X"}
    assert (tree_of(root)["a"], tree_of(root)["moved/x"]) == (b"A", b"X")


@in_both_places
def test_losing_the_store_during_a_commit_is_not_called_a_rollback(root):
    plant(root, START)
    fs = at_call("exchange", 2, lambda: shutil.rmtree(store_of(root)))
    with pytest.raises(txcommit.TxCommitError) as caught, txcommit.transaction(root, fs=fs) as tx:
        tx.write("a", "ours")
        tx.write("b", "ours")
    assert caught.value.outcome == "unknown"
