"""A key whose evidence is gone is `unknown` and is never applied again. New keys still commit."""

import shutil
import time

import pytest

import txcommit
from tests.faults import crash_applying, dying_when
from tests.stores import in_both_places, project_of, store_of
from tests.trees import plant, tree_of
from txcommit.fs import native
from txcommit.journal import receipts

pytestmark = in_both_places

OLD = {"tally": b"|", "total": b"|"}
ADD_ONE = [{"op": "replace", "path": name, "old": "|", "new": "x|"} for name in OLD]
YEAR_NS = 365 * 24 * 3600 * 10**9


class FastClock(type(native())):
    def now_ns(self):
        return super().now_ns() + YEAR_NS


@pytest.fixture(autouse=True)
def files(root):
    plant(root, OLD)


def commit_keys(root, keys, **options):
    with txcommit.Host([root], history=None, **options) as host:
        workspace = host.open(root)
        for key in keys:
            workspace.apply(ADD_ONE if key == "first" else [], key=str(key))


def assert_only_the_first_is_unknown(root):
    with txcommit.Host([root]) as host:
        workspace = host.open(root)
        for new_key, tally in [("second", b"xx|"), ("third", b"xxx|")]:
            assert workspace.outcome("first").state == "unknown"
            with pytest.raises(txcommit.KeyReused) as caught:
                workspace.apply(ADD_ONE, key="first")
            assert caught.value.outcome == "unknown"
            receipt = workspace.apply(ADD_ONE, key=new_key)
            assert workspace.outcome(new_key).receipt == receipt
            assert tree_of(root) == dict.fromkeys(OLD, tally)


@pytest.mark.parametrize("lost", ["store", "journal", "store of a renamed project"])
def test_its_store_was_deleted(root, lost):
    commit_keys(root, ["first"])
    if lost == "journal":
        (store_of(root) / "journal").unlink()
    else:
        shutil.rmtree(store_of(root))
    assert_only_the_first_is_unknown(root.rename(f"{root}-2") if "renamed" in lost else root)


@pytest.mark.parametrize("clock", [native, FastClock])
def test_its_receipt_was_dropped(root, monkeypatch, clock):
    monkeypatch.setattr(receipts, "RECEIPTS_KEPT", 10)
    commit_keys(root, ["first", *range(200)], fs=clock())
    assert_only_the_first_is_unknown(root)
    assert txcommit.Host([root]).open(root).outcome("never").state == "not_committed"


def test_its_store_was_deleted_after_a_commit_by_a_fast_clock(root):
    commit_keys(root, ["first"], fs=FastClock())
    shutil.rmtree(store_of(root))
    workspace = txcommit.Host([root]).open(root)
    assert workspace.outcome("first", sent_at=time.time() + 3600).state == "unknown"
    assert_only_the_first_is_unknown(root)


def test_a_key_is_never_denied_after_the_whole_state_directory_is_deleted(root, state):
    commit_keys(root, ["first"])
    shutil.rmtree(state)
    with txcommit.Host([root]) as host:
        workspace = host.open(root)
        assert workspace.outcome("first").state in ("committed", "unknown")
        workspace.apply(ADD_ONE, key="second")
        assert workspace.outcome("first").state in ("committed", "unknown")


def test_a_key_that_was_rolled_back_is_not_used_up_by_a_compaction(root):
    assert crash_applying(root, ADD_ONE, dying_when(lambda: tree_of(root) != OLD), "again")
    commit_keys(root, range(150))
    assert list(store_of(root).glob("keys/*.receipts"))
    workspace = txcommit.Host([root]).open(root)
    assert workspace.outcome("again").state == "not_committed"
    workspace.apply(ADD_ONE, key="again")
    assert tree_of(root) == dict.fromkeys(OLD, b"x|")


def test_a_torn_end_of_the_key_log_hides_no_key(root):
    commit_keys(root, ["earlier"])
    with (project_of(root) / "key-log").open("ab") as log:
        log.write(b"torn")
    commit_keys(root, ["first"])
    shutil.rmtree(store_of(root))
    assert_only_the_first_is_unknown(root)
