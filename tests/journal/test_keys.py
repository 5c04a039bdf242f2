import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import txcommit
from tests.stores import in_both_places, store_of
from tests.trees import plant, tree_of
from txcommit.journal import receipts as kept_receipts

pytestmark = in_both_places

GROW = [{"op": "replace", "path": "f", "old": "end", "new": "+end"}]
ONCE = [{"op": "replace", "path": "f", "old": "end", "new": "done"}]


@pytest.fixture(autouse=True)
def file(root):
    plant(root, {"f": b"end"})


def test_a_retry_after_a_restart_gets_the_first_receipt(root):
    receipts = []
    for _ in range(2):
        with txcommit.Host([root]) as host:
            receipts.append(host.open(root).apply(GROW, key="k"))
            receipts.append(host.open(root).outcome("k").receipt)
        tx = txcommit.transaction(root)
        tx.replace("f", "end", "+end", count=1)
        receipts += [tx.commit(key="k", digest="of the first try"), tx.commit(key="k")]
    assert len(set(receipts)) == 1
    assert tree_of(root) == {"f": b"+end"}


def test_a_key_with_another_request_is_refused(root, workspace):
    workspace.apply(GROW, key="k")
    with pytest.raises(txcommit.KeyReused):
        workspace.apply(ONCE, key="k")
    assert tree_of(root) == {"f": b"+end"}


def test_a_refused_commit_does_not_use_up_its_key(root, workspace):
    tx = workspace.begin()
    tx.write("f", "ours")
    plant(root, {"f": b"the end"})
    with pytest.raises(txcommit.Conflict):
        tx.commit(key="k")
    assert workspace.outcome("k").state == "not_committed"
    workspace.apply(ONCE, key="k")


def test_matching_content_is_no_proof(root, workspace):
    plant(root, {"f": b"done"})
    assert workspace.outcome("k").state == "not_committed"
    with pytest.raises(txcommit.NoMatch):
        workspace.apply(ONCE, key="k")


@pytest.mark.parametrize("edits", [GROW, ONCE])
def test_racing_retries_make_one_commit(root, host, edits):
    for key in map(str, range(10)):
        plant(root, {"f": b"end"})
        with ThreadPoolExecutor(6) as pool:
            tries = [pool.submit(host.open(root).apply, edits, key=key) for _ in range(6)]
        assert len({each.result() for each in tries}) == 1
        assert tree_of(root)["f"] in (b"+end", b"done")


def test_the_latest_keys_are_remembered_and_the_journal_stays_bounded(root, workspace, monkeypatch):
    assert kept_receipts.RECEIPTS_KEPT >= 10_000
    monkeypatch.setattr(kept_receipts, "RECEIPTS_KEPT", 100)
    receipts = [workspace.begin().commit(key=str(number)) for number in range(400)]
    assert [workspace.outcome(each.key).receipt for each in receipts[-100:]] == receipts[-100:]
    forgotten = [each for each in receipts if workspace.outcome(each.key).receipt is None]
    assert len(forgotten) > 150
    for receipt in forgotten:
        assert workspace.outcome(receipt.key, sent_at=receipt.time).state == "unknown"
    since = workspace.outcome("never").since
    assert forgotten[-1].time < since <= receipts[-100].time
    assert workspace.outcome("never", sent_at=since).state == "not_committed"
    assert workspace.outcome("never", sent_at=since - timedelta(seconds=1)).state == "unknown"
    assert sum(path.stat().st_size for path in (store_of(root)).rglob("*")) < 120 << 10


def test_a_journal_deleted_under_a_live_host_makes_outcomes_unknown(root):
    workspace, sent_at = txcommit.Host([root], history=None).open(root), time.time()
    workspace.apply(GROW, key="k")
    shutil.rmtree(store_of(root))
    assert workspace.outcome("k").state == "unknown"
    workspace.apply(GROW, key="later")
    assert workspace.outcome("k").state == "unknown"
    assert workspace.outcome("k", sent_at=sent_at).state == "unknown"
    assert workspace.outcome("never", sent_at=time.time()).state == "not_committed"


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("first", ["apply", "commit", "another commit", "another host"])
def test_a_retry_after_git_clean_is_answered_from_the_history(root, host, restart, first):
    receipt = host.open(root).apply(GROW, key="k")
    once = tree_of(root)
    if restart:
        host.close()
        host = txcommit.Host([root])
    shutil.rmtree(store_of(root))
    workspace = host.open(root)
    assert workspace.outcome("k").receipt == receipt
    if first == "commit":
        tx = workspace.begin()
        tx.apply(GROW)
        assert tx.commit(key="k") == receipt
    elif first == "another commit":
        workspace.begin().commit(key="another")
    elif first == "another host":
        txcommit.transaction(root, state_dir=root.with_name("elsewhere")).commit(key="another")
    assert workspace.apply(GROW, key="k") == receipt
    assert tree_of(root) == once


def test_a_new_folder_at_the_same_path_inherits_no_keys(root):
    edits = [{"op": "create", "path": "new"}]
    with txcommit.Host([root]) as host:
        first = host.open(root).apply(edits, key="k")
    root.rename(root.with_name("gone"))
    root.mkdir()
    with txcommit.Host([root]) as host:
        assert host.open(root).apply(edits, key="k") != first
    assert (root / "new").exists()


def test_a_journal_deleted_between_hosts_does_not_reach_back(root):
    sent_at = time.time()
    txcommit.transaction(root).commit(key="k")
    shutil.rmtree(store_of(root))
    assert txcommit.Host([root]).open(root).outcome("k", sent_at=sent_at).state == "unknown"


@pytest.mark.parametrize("suffix", ["index", "receipts"])
def test_damaged_keys_are_unknown_and_never_applied_twice(root, host, workspace, suffix):
    workspace.apply(GROW, key="k")
    for number in range(70):
        workspace.begin().commit(key=str(number))
    (path,) = (store_of(root) / "keys").glob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[:-1])
    assert workspace.outcome("k").state == "unknown"
    with pytest.raises(txcommit.RecoveryCorrupt):
        workspace.apply(GROW, key="k")
    (entry,) = host.server_status().recovery
    workspace.resolve(entry.id, "keep")
    assert (tree_of(root), host.server_status().recovery) == ({"f": b"+end"}, ())


@pytest.mark.parametrize("key", ["", 7, "k" * 2000])
def test_a_bad_key_is_a_typed_error(workspace, key):
    with pytest.raises(txcommit.TxCommitError) as caught:
        workspace.apply(GROW, key=key)
    assert caught.value.action == "new_key"
