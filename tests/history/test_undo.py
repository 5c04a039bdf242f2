import os

import pytest

import txcommit
from tests.faults import Meddled
from tests.stores import project_of
from tests.trees import FOLDER, Link, everything_in, mode_of, plant, tree_of
from txcommit.fs import native

START = {"f": b"1\n2\n3\n4\n5\n", "gone/g": b"g", "old": b"o", "l": Link("f"), "empty": FOLDER}


@pytest.fixture
def receipt(root):
    plant(root, START)
    (root / "gone/g").chmod(0o700)
    with txcommit.transaction(root) as tx:
        tx.replace("f", "1", "one")
        tx.delete("gone")
        tx.delete("empty")
        tx.move("old", "new/moved")
        tx.chmod("new/moved", 0o600)
        tx.create("new/made", "m")
        tx.symlink("l", "new/made")
    return tx.receipt


def write(workspace, text):
    return workspace.apply([{"op": "write", "path": "other", "data": text}])


def test_a_commit_is_undone_after_a_restart_and_the_undo_too(root, receipt, workspace):
    committed, later = tree_of(root), write(workspace, "later")
    assert workspace.history() == [later, receipt]
    assert "+one" in workspace.show(receipt.id).diff
    tx = workspace.revert(receipt.id)
    assert tree_of(root) == committed | {"other": b"later"}
    undo = tx.commit()
    assert tree_of(root) == START | {"other": b"later"}
    assert (mode_of(root / "gone/g"), mode_of(root / "old")) == (0o700, mode_of(root / "f"))
    workspace.revert(undo.id).commit()
    assert tree_of(root) == committed | {"other": b"later"}


def test_later_work_elsewhere_is_kept(root, receipt, workspace):
    plant(root, {"f": b"one\n2\n3\n4\nfive\n", "new/moved": b"edited", "new/theirs": b"t"})
    workspace.revert(receipt.id).commit()
    later = {"f": b"1\n2\n3\n4\nfive\n", "old": b"edited", "new/theirs": b"t"}
    assert tree_of(root) == START | later


@pytest.mark.parametrize(
    "later",
    [{"f": b"uno\n2\n3\n4\n5\n"}, {"new/made": b"edited"}, {"gone/g": b"again"}, {"old": b"x"}],
)
def test_later_work_in_the_way_is_a_conflict(root, receipt, workspace, later):
    plant(root, later)
    with pytest.raises(txcommit.Conflict) as caught:
        workspace.revert(receipt.id)
    assert caught.value.paths == tuple(later)


def test_an_undo_can_be_retried_with_its_key(root, receipt, workspace):
    undo = workspace.revert(receipt.id).commit(key="undo")
    assert workspace.apply([{"op": "revert", "receipt_id": receipt.id}], key="undo") == undo


def test_an_undo_obeys_the_host(root, receipt):
    with pytest.raises(txcommit.ProtectedPath):
        txcommit.Host([root], protect=["gone/"]).open(root).revert(receipt.id)


@pytest.mark.parametrize(
    ("limits", "kept"),
    [
        (txcommit.HistoryLimits(commits=3), 3),
        (txcommit.HistoryLimits(total_bytes=50_000), 2),
        (txcommit.HistoryLimits(total_bytes=100), 0),
        (None, 0),
    ],
)
def test_history_is_bounded_or_off(root, limits, kept):
    workspace = txcommit.Host([root], history=limits).open(root)
    receipts = [write(workspace, os.urandom(10_000)) for _ in range(6)]
    assert workspace.history() == receipts[::-1][:kept]
    with pytest.raises(txcommit.NotFound):
        workspace.revert(receipts[0].id)


def test_a_commit_too_large_to_keep_is_listed_and_costs_no_other_its_undo(root):
    workspace = txcommit.Host([root], history=txcommit.HistoryLimits(total_bytes=5000)).open(root)
    small, large = write(workspace, "x"), write(workspace, "x" * 5000)
    assert workspace.history() == [large, small]
    with pytest.raises(txcommit.LimitExceeded):
        workspace.revert(large.id)


def test_two_hosts_share_one_bound(root):
    limits = txcommit.HistoryLimits(commits=3)
    systems = [native(), Meddled(lambda *_: None)]
    workspaces = [txcommit.Host([root], history=limits, fs=fs).open(root) for fs in systems]
    receipts = [write(workspaces[number % 3 % 2], str(number)) for number in range(9)]
    assert workspaces[0].history() == receipts[:-4:-1]


def test_a_purge_leaves_no_old_content(root, state, receipt, workspace):
    def holders():
        return [
            name for name, data in everything_in(state).items() if START["f"] in os.fsencode(data)
        ]

    assert holders()
    assert workspace.purge_history() == 1
    assert (holders(), os.listdir(project_of(root) / "history")) == ([], ["changed"])


def test_history_is_private_and_a_damaged_pack_is_refused(root, receipt, workspace):
    (pack,) = project_of(root).glob("history/*.pack")
    assert mode_of(pack) == 0o600
    pack.write_bytes(pack.read_bytes()[:-1] + b"?")
    with pytest.raises(txcommit.RecoveryCorrupt):
        workspace.revert(receipt.id)


def test_a_refused_commit_leaves_no_history(root, state, workspace):
    plant(root, {"f": b"1"})
    tx = workspace.begin()
    tx.write("f", "2")
    plant(root, {"f": b"3"})
    with pytest.raises(txcommit.Conflict):
        tx.commit()
    assert workspace.history() == []


def test_a_commit_whose_very_list_of_files_is_too_large_costs_no_earlier_undo(root):
    with txcommit.Host([root], history=txcommit.HistoryLimits(100, 10_000)) as host:
        workspace = host.open(root)
        small = workspace.apply([{"op": "create", "path": "a"}])
        wide = workspace.apply([{"op": "create", "path": f"g{n}"} for n in range(300)])
        assert [receipt.id for receipt in workspace.history()] == [wide.id, small.id]


def test_a_commit_carries_its_message_and_author_also_to_a_retry(root, host):
    workspace, edits = host.open(root, author="agent \udce9"), [{"op": "create", "path": "f"}]
    receipt = workspace.apply(edits, key="k", message="Why")
    assert (receipt.message, receipt.author) == ("Why", "agent \udce9")
    assert workspace.history() == [receipt] == [host.open(root).apply(edits, key="k")]
    with pytest.raises(txcommit.InvalidEdit):
        workspace.begin().commit(message=b"bytes")
