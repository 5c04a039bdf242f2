"""Commits on this system's own back end, using only what every system has."""

import errno
import os

import pytest

import txcommit
from tests.faults import Meddled, at_call
from tests.platforms.systems import REPLACEMENT, needs_pydantic, store_of
from tests.trees import FOLDER, plant, tree_of
from txcommit import errors

FILES = {"a": b"A\r\n", "b": b"B\n", "d/x": b"X\n", "d/e/y": b"Y\n", "d/empty": FOLDER}


@pytest.fixture(autouse=True)
def planted(root):
    plant(root, FILES)


def is_writable(path):
    return bool(os.stat(path).st_mode & 0o200)


def edit_create_and_delete(tx):
    tx.replace("a", "A\n", "one\ntwo\n")
    tx.create("n/m/né", b"N")
    tx.delete("d/x")
    return {"a": b"one\r\ntwo\r\n", "n/m/né": b"N", "d/x": None}


def swap(tx):
    for source, destination in ("at", "ba", "tb"):
        tx.move(source, destination)
    return {"a": FILES["b"], "b": FILES["a"]}


def move_a_folder(tx):
    tx.move("d", "n")
    tx.write("n/x", b"edited")
    moved = {"n/x": b"edited", "n/e/y": b"Y\n", "n/empty": FOLDER}
    return moved | {"d/x": None, "d/e/y": None, "d/empty": None}


def trade_kinds(tx):
    tx.delete("a")
    tx.write("a/inner", b"I")
    tx.delete("d")
    tx.write("d", b"D")
    return {"a": None, "a/inner": b"I", "d": b"D", "d/x": None, "d/e/y": None, "d/empty": None}


STAGINGS = [edit_create_and_delete, swap, move_a_folder, trade_kinds]


@pytest.mark.parametrize("stage", STAGINGS)
def test_a_commit_lands_and_can_be_reverted(root, state, workspace, stage):
    tx = workspace.begin()
    wanted = {path: data for path, data in (FILES | stage(tx)).items() if data is not None}
    receipt = tx.commit(key="key")
    assert tree_of(root) == wanted
    assert os.listdir(store_of(root, state) / "slots") == []
    assert workspace.outcome("key").receipt == receipt
    workspace.revert(receipt.id).commit()
    assert tree_of(root) == FILES


@pytest.mark.parametrize("stage", STAGINGS)
def test_an_error_after_the_last_replacement_takes_all_back(root, state, stage):
    failed = []

    def fail_once_changed(name, arguments):
        if name == "sync" and not failed and tree_of(root).items() >= wanted.items():
            failed.append(True)
            raise OSError(errno.EIO, "injected")

    with txcommit.Host([root], state_dir=state, fs=Meddled(fail_once_changed)) as host:
        tx = host.open(root).begin()
        wanted = {path: data for path, data in stage(tx).items() if data is not None}
        with pytest.raises(errors.IoError) as caught:
            tx.commit()
    assert (caught.value.outcome, caught.value.preserved) == ("not_committed", ())
    assert tree_of(root) == FILES


def test_a_change_that_keeps_size_and_time_is_a_conflict(root, workspace):
    tx = workspace.begin()
    tx.write("b", b"ours")
    before = os.stat(root / "b")
    (root / "b").write_bytes(b"b\n")
    os.utime(root / "b", ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(errors.Conflict):
        tx.commit()
    assert tree_of(root) == FILES | {"b": b"b\n"}


def test_a_write_in_the_instant_before_the_replacement_stays(root, state):
    fs = at_call(REPLACEMENT, 2, lambda: (root / "b").write_bytes(b"theirs"))
    tx = txcommit.transaction(root, state_dir=state, fs=fs)
    tx.write("a", b"ours")
    tx.write("b", b"ours")
    with pytest.raises(errors.Conflict):
        tx.commit()
    assert tree_of(root) == FILES | {"b": b"theirs"}


def test_a_read_only_file_is_changed_only_with_its_mode(root, workspace):
    os.chmod(root / "a", 0o444)
    tx = workspace.begin()
    tx.write("a", b"new")
    with pytest.raises(errors.ReadOnlyFile):
        tx.commit()
    tx.chmod("a", 0o644)
    tx.chmod("b", 0o444)
    receipt = tx.commit()
    assert (is_writable(root / "a"), is_writable(root / "b")) == (True, False)
    workspace.revert(receipt.id).commit()
    assert (is_writable(root / "a"), is_writable(root / "b")) == (False, True)
    assert tree_of(root) == FILES


def test_a_read_only_file_can_be_moved_deleted_and_brought_back(root, workspace):
    for name in "ab":
        os.chmod(root / name, 0o444)
    tx = workspace.begin()
    tx.move("a", "d/a")
    tx.delete("b")
    receipt = tx.commit()
    assert not is_writable(root / "d/a")
    workspace.revert(receipt.id).commit()
    assert tree_of(root) == FILES
    assert not any(is_writable(root / name) for name in "ab")


def test_a_preview_shows_a_mode_change_only_if_the_disk_will(root, workspace):
    before = os.stat(root / "b").st_mode
    tx = workspace.begin()
    tx.apply_patch("diff --git a/b b/b\nold mode 100644\nnew mode 100755\n")
    shown = [file.kind for file in tx.preview().files]
    tx.commit()
    assert shown == ([] if os.stat(root / "b").st_mode == before else ["mode_changed"])


def test_a_moved_file_keeps_its_time(root, workspace):
    os.utime(root / "a", (10**9, 10**9))
    os.utime(root / "b", (10**9, 10**9))
    tx = workspace.begin()
    tx.move("a", "d/a")
    tx.chmod("b", 0o444)
    tx.commit()
    assert os.stat(root / "d/a").st_mtime == os.stat(root / "b").st_mtime == 10**9


def test_save_creates_replaces_and_writes_through_a_hard_link(root, state):
    os.link(root / "b", root / "also b")
    version = txcommit.save(root / "n/new", b"1", expected=txcommit.ABSENT, state_dir=state)
    txcommit.save(root / "n/new", b"2", expected=version, state_dir=state)
    with pytest.raises(errors.Conflict):
        txcommit.save(root / "n/new", b"3", expected=version, state_dir=state)
    txcommit.save(root / "b", b"", state_dir=state)
    assert tree_of(root, skip=()) == FILES | {"n/new": b"2", "b": b"", "also b": b""}


def test_keys_outlive_a_new_journal_and_a_restart(root, state):
    receipts = []
    with txcommit.Host([root], state_dir=state) as host:
        workspace = host.open(root)
        while not (receipts and (store_of(root, state) / "keys").exists()):
            receipts.append(workspace.begin().commit(key=f"{len(receipts):01000}"))
    with txcommit.Host([root], state_dir=state) as host:
        assert host.open(root).outcome(receipts[0].key).receipt == receipts[0]


@needs_pydantic
def test_edits_as_data_apply_once(root, workspace):
    edits = [{"op": "replace", "path": "b", "old": "B", "new": "BB"}]
    assert workspace.apply(edits, key="key") == workspace.apply(edits, key="key")
    assert tree_of(root) == FILES | {"b": b"BB\n"}
