"""Every commit is in the history, or a gap stands in its place."""

import errno
import os
from itertools import count
from types import SimpleNamespace

import pytest

import txcommit
from tests.faults import Meddled, crash_applying, dying_before_write
from tests.stores import in_both_places
from tests.trees import plant, tree_of
from txcommit.fs import native

pytestmark = in_both_places


def write(text):
    return [{"op": "write", "path": "page", "data": text}]


def assert_is_a_gap(workspace, receipt, before):
    listed = workspace.history()
    assert [(it.id, it.undoable) for it in listed] == [(receipt.id, False), (before.id, True)]
    assert not receipt.undoable
    with pytest.raises(txcommit.LimitExceeded):
        workspace.revert(receipt.id)


@pytest.mark.parametrize("key", [None, "k"])
def test_a_disk_that_is_too_full_for_the_pack(root, workspace, key):
    def refuse(name, arguments):
        if name == "write" and os.readlink(f"/proc/self/fd/{arguments[0]}").endswith(".pending"):
            raise OSError(errno.ENOSPC, "full")

    before = workspace.apply(write("before"))
    receipt = txcommit.Host([root], fs=Meddled(refuse)).open(root).apply(write("after"), key=key)
    assert tree_of(root) == {"page": b"after"}
    assert_is_a_gap(workspace, receipt, before)


@pytest.mark.parametrize("limits", [None, txcommit.HistoryLimits(total_bytes=4000)])
def test_a_host_that_keeps_too_little_says_so_first(root, workspace, limits):
    before = workspace.apply(write("before"))
    tx = txcommit.transaction(root, history=limits)
    tx.write("page", "long " * 1000)
    assert not tx.preview().undoable
    receipt = tx.commit(key="k")
    assert_is_a_gap(workspace, receipt, before)
    assert not workspace.outcome("k").receipt.undoable


def test_an_ordinary_commit_says_that_it_can_be_undone(workspace):
    tx = workspace.begin()
    tx.write("page", "text")
    assert tx.preview().undoable
    assert tx.commit(key="k").undoable
    assert workspace.outcome("k").receipt.undoable


@pytest.mark.parametrize("edited", [False, True])
@pytest.mark.parametrize("edits", [write("after"), [{"op": "delete", "path": "page"}]])
def test_a_commit_of_one_step_that_is_killed_at_any_call(root, edits, edited):
    seen = set()
    for number in count(1):
        with txcommit.Host([root]) as host:
            before = host.open(root).apply(write(f"before {number}"))
        old = tree_of(root)
        killed = crash_applying(root, edits, dying_before_write(number))
        seen.add(landed := tree_of(root) != old)
        if edited:
            plant(root, {"page": b"by hand"})
        with txcommit.Host([root]) as host:
            workspace = host.open(root)
            newest, *earlier = workspace.history()
            if landed:
                assert earlier[0] == before, number
            else:
                assert newest == before or (earlier[0] == before and not newest.undoable), number
            if landed and not edited:
                workspace.revert(newest.id).commit()
                assert tree_of(root) == old, number
        if not killed:
            break
    assert seen == {False, True}


class FrozenTimes(type(native())):
    """A volume whose clock is too coarse to tell two changes apart."""

    def stat(self, folder, name):
        return (found := super().stat(folder, name)) and self._frozen(found)

    def fstat(self, handle):
        return self._frozen(super().fstat(handle))

    def _frozen(self, stat):
        fields = {name: getattr(stat, name) for name in dir(stat) if name.startswith("st_")}
        return SimpleNamespace(**fields | {"st_ctime_ns": 1, "st_mtime_ns": 1})


def test_hosts_see_each_others_commits_though_no_time_changes(root):
    limits = txcommit.HistoryLimits(commits=2)
    hosts = [txcommit.Host([root], history=limits, fs=FrozenTimes()) for _ in range(2)]
    receipts = []
    for number, turn in enumerate([0, 0, 1, 0, 1, 1, 0, 0]):
        receipts.insert(0, hosts[turn].open(root).apply(write(str(number))))
        assert [host.open(root).history() for host in hosts] == [receipts[:2]] * 2


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("edits", [[], write("same")])
def test_reverting_a_commit_that_changed_nothing_changes_nothing(root, workspace, edits, key):
    workspace.apply(write("same"))
    receipt = workspace.apply(edits, key=key)
    assert (receipt.files, receipt.undoable, workspace.show(receipt.id).files) == ((), True, ())
    assert txcommit.Host([root]).open(root).revert(receipt.id).commit().files == ()
    assert tree_of(root) == {"page": b"same"}


def test_a_commit_with_another_state_directory_leaves_a_gap(root, tmp_path, workspace):
    first = workspace.apply([{"op": "create", "path": "first"}])
    with txcommit.transaction(root, state_dir=tmp_path / "another state") as tx:
        tx.write("theirs", "x")
    gap, _ = listed = workspace.history()
    assert (gap.undoable, listed[1]) == (False, first)
    with pytest.raises(txcommit.LimitExceeded):
        workspace.revert(gap.id)
    later = [workspace.apply([{"op": "create", "path": name}]) for name in "ab"]
    assert workspace.history() == [*reversed(later), *listed]
