import os
import shutil
from pathlib import Path

import pytest

import txcommit
from tests.faults import crash, crash_applying, dying_when
from tests.stores import in_both_places, project_of, store_of
from tests.trees import Link, everything_in, plant, tree_of

pytestmark = in_both_places

OLD = {"a": b"old a", "b": b"old b", "c": b"old c"}
NEW = {"a": b"new", "b": b"new", "c": b"new"}
WRITE_ALL = "for name in 'abc': tx.write(name, 'new')"
ONE_EDIT = [{"op": "create", "path": "later"}]


@pytest.fixture
def crashed(root, state):
    """Killed with `a` replaced, and `b` and `c` not."""
    plant(root, OLD)
    crash(root, state, WRITE_ALL)
    assert tree_of(root) == OLD | {"a": b"new"}


def only_entry(host):
    (entry,) = host.server_status(detail="full").recovery
    return entry


def contents(paths):
    return sorted(Path(path).read_bytes() for path in paths)


def test_a_host_returns_only_after_rolling_back(root, state, crashed):
    with txcommit.Host([root]) as host:
        assert tree_of(root) == OLD
        assert host.server_status().recovery == ()
        assert host.open(root).outcome("k").state == "not_committed"
    assert os.listdir(state / "owners") == os.listdir(store_of(root) / "slots") == []


def test_a_commit_that_had_landed_is_finished_and_can_be_undone(root, state):
    plant(root, OLD)
    edits = [{"op": "write", "path": name, "data": "new"} for name in OLD]
    assert crash_applying(root, edits, dying_when(lambda: tree_of(root) == NEW), key="k")
    plant(root, {"b": b"edited since"})
    with txcommit.Host([root]) as host:
        workspace = host.open(root)
        outcome = workspace.outcome("k")
        assert (outcome.state, workspace.history()) == ("committed", [outcome.receipt])
    assert tree_of(root) == NEW | {"b": b"edited since"}


def test_a_mode_only_change_is_rolled_back(root, state):
    plant(root, OLD)
    crash(root, state, "for name in 'abc': tx.chmod(name, 0o700)")
    txcommit.Host([root])
    assert len({(root / name).stat().st_mode for name in "abc"}) == 1
    assert not os.access(root / "a", os.X_OK)


def test_startup_follows_the_owner_record_to_a_nested_workspace(root, state):
    plant(root / "deep/app", OLD)
    crash(root, state, WRITE_ALL, workspace=root / "deep/app")
    txcommit.Host([root])
    assert tree_of(root / "deep/app") == OLD


@pytest.mark.parametrize("by", ["open", "commit", "recover"])
def test_a_live_host_recovers_another_processes_crash(root, tmp_path, host, workspace, by):
    plant(root, OLD)
    crash(root, tmp_path / "another state", WRITE_ALL)
    assert only_entry(host).state == "pending"
    {
        "open": lambda: host.open(root),
        "commit": lambda: workspace.apply(ONE_EDIT),
        "recover": host.recover,
    }[by]()
    assert tree_of(root, skip=(".txcommit", "later")) == OLD


@pytest.mark.parametrize("key", ["k", None])
def test_edits_never_meet_half_of_a_crashed_commit(root, tmp_path, workspace, key):
    plant(root, OLD)
    crash(root, tmp_path / "another state", WRITE_ALL)
    workspace.apply([{"op": "replace", "path": "a", "old": "old", "new": "our"}], key=key)
    assert tree_of(root) == OLD | {"a": b"our a"}


def test_a_read_only_host_reports_and_writes_nothing(root, tmp_path, state, crashed):
    before = everything_in(root), everything_in(state)
    with txcommit.Host([root], read_only=True) as host:
        assert host.open(root).outcome("k").state == "pending"
        entry = only_entry(host)
        summary = host.server_status().recovery[0]
    assert [(file.path, file.state) for file in entry.files] == [
        ("a", "new"),
        ("b", "old"),
        ("c", "old"),
    ]
    assert (summary.id, summary.code, summary.files) == (entry.id, "RecoveryPending", ())
    assert (everything_in(root), everything_in(state)) == before


def test_a_later_change_to_a_file_that_was_not_replaced_stays(root, crashed):
    plant(root, {"c": b"theirs"})
    with txcommit.Host([root]) as host:
        entry = only_entry(host)
        assert [file.state for file in entry.files] == ["new", "old", "changed"]
        assert tree_of(root) == OLD | {"a": b"new", "c": b"theirs"}
        host.resolve(entry.id, "restore")
        assert host.server_status().recovery == ()
    assert tree_of(root) == OLD | {"c": b"theirs"}


@pytest.mark.parametrize(
    ("how", "tree", "set_aside", "outcome"),
    [
        ("restore", OLD | {"c": b"their c"}, [b"their a"], "not_committed"),
        ("finish", NEW | {"a": b"their a"}, [b"their c"], "committed"),
        ("keep", OLD | {"a": b"their a", "c": b"their c"}, [b"new", b"new", b"old a"], "unknown"),
    ],
)
def test_a_conflict_touches_nothing_until_it_is_resolved(
    root, crashed, how, tree, set_aside, outcome
):
    plant(root, {"a": b"their a", "c": b"their c"})
    before = everything_in(root)
    with txcommit.Host([root]) as host:
        workspace, entry = host.open(root), only_entry(host)
        assert (entry.code, entry.workspace) == ("RecoveryConflict", str(root))
        assert [file.state for file in entry.files] == ["changed", "old", "changed"]
        with pytest.raises(txcommit.RecoveryPending) as caught:
            workspace.apply(ONE_EDIT)
        assert (caught.value.code, caught.value.action) == ("RecoveryPending", "resolve")
        assert workspace.outcome("k").state == "pending"
        assert everything_in(root) == before

        assert contents(workspace.resolve(entry.id, how)) == set_aside
        assert tree_of(root) == tree
        assert host.server_status().recovery == ()
        assert workspace.outcome("k").state == outcome
        workspace.apply(ONE_EDIT)
        with pytest.raises(txcommit.NotFound):
            workspace.resolve(entry.id, how)


def test_an_entry_outside_the_authority_has_no_path_and_waits(root, tmp_path, state, crashed):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (dead_hosts_lock,) = state.glob("owners/*.host")
    dead_hosts_lock.unlink()
    before = everything_in(root), everything_in(state)
    with txcommit.Host([elsewhere]) as host:
        entry = only_entry(host)
        assert (entry.code, entry.workspace) == ("RecoveryOutsideAuthority", None)
        assert str(root) not in repr(host.server_status(detail="full"))
        with pytest.raises(txcommit.RecoveryOutsideAuthority):
            host.resolve(entry.id, "keep")
    assert (everything_in(root), everything_in(state)) == before
    txcommit.Host([tmp_path])
    assert tree_of(root) == OLD


def test_recovery_respects_protected_paths(root, crashed):
    with txcommit.Host([root], protect=["a"]) as host:
        assert only_entry(host).code == "RecoveryOutsideAuthority"
    assert tree_of(root)["a"] == b"new"


def test_recovery_follows_no_link_made_since_the_crash(root, tmp_path, state):
    plant(root / "d", OLD)
    crash(root, state, "for name in 'abc': tx.write('d/' + name, 'new')")
    (root / "d").rename(outside := tmp_path / "outside")
    plant(root, {"d": Link(str(outside))})
    with txcommit.Host([root]) as host:
        assert contents(host.resolve(only_entry(host).id, "restore")) == [b"old a"]
    assert tree_of(outside) == OLD | {"a": b"new"}


@pytest.mark.parametrize(
    ("offset", "code"),
    [(16, "RecoveryVersionUnsupported"), (3, "RecoveryCorrupt"), (1100, "RecoveryCorrupt")],
)
def test_a_record_that_cannot_be_read_is_kept_and_blocks_only_its_own(
    root, tmp_path, crashed, offset, code
):
    journal = bytearray((store_of(root) / "journal").read_bytes())
    journal[offset] ^= 2
    (store_of(root) / "journal").write_bytes(journal)
    (other := tmp_path / "other").mkdir()
    before = everything_in(root)
    with txcommit.Host([root, other]) as host:
        workspace, entry = host.open(root), only_entry(host)
        with pytest.raises(txcommit.RecoveryPending) as caught:
            workspace.apply(ONE_EDIT)
        assert entry.code == caught.value.code == code
        assert workspace.outcome("k").state == "unknown"
        host.open(other).apply(ONE_EDIT)
        with pytest.raises(txcommit.RecoveryPending):
            workspace.resolve(entry.id, "restore")
        assert everything_in(root) == before

        *_, slots, kept = workspace.resolve(entry.id, "keep")
        assert contents([kept]) == [journal]
        assert b"old a" in tree_of(slots).values()
        workspace.apply(ONE_EDIT)
        assert workspace.outcome("k").state == "unknown"
        assert host.server_status().recovery == ()


@pytest.mark.parametrize(
    ("offset", "code"), [(8, "RecoveryVersionUnsupported"), (30, "RecoveryCorrupt")]
)
def test_an_owner_record_that_cannot_be_read_is_kept_and_shown(root, state, crashed, offset, code):
    (path,) = state.glob("owners/*.owner")
    record = bytearray(path.read_bytes())
    record[offset] ^= 2
    path.write_bytes(record)
    with txcommit.Host([root]) as host:
        entry = only_entry(host)
        assert (entry.code, path.read_bytes()) == (code, record)
        assert contents(host.resolve(entry.id, "keep")) == [record]
        assert host.server_status().recovery == ()


def test_a_moved_workspace_is_recovered(root, tmp_path, crashed):
    txcommit.Host([root.rename(tmp_path / "renamed")])
    assert tree_of(tmp_path / "renamed") == OLD


@pytest.mark.parametrize("link", [".", "slots", "journal"])
def test_a_link_in_place_of_our_state_is_never_followed(root, tmp_path, link):
    with txcommit.transaction(root) as tx:
        tx.create("first")
    path = store_of(root) / link
    path.rename(outside := tmp_path / "outside")
    path.symlink_to(outside)
    before = everything_in(tmp_path)
    with pytest.raises(txcommit.TxCommitError), txcommit.transaction(root) as tx:
        tx.create("a")
        tx.create("b")
    assert everything_in(tmp_path) == before


@pytest.mark.parametrize(("crashed_in", "commit_in"), [("sub", "."), (".", "sub")])
def test_an_overlapping_workspaces_crash_holds_a_commit_up(root, tmp_path, crashed_in, commit_in):
    plant(root, OLD)
    plant(root / "sub", OLD)
    crash(root, tmp_path / "another state", WRITE_ALL, workspace=root / crashed_in)
    tx = txcommit.transaction(root / commit_in, busy_timeout=0)
    tx.create(root / "sub/later")
    with pytest.raises(txcommit.RecoveryPending):
        tx.commit()
    txcommit.Host([root / crashed_in])
    tx.commit()


def test_a_store_that_vanished_under_a_dead_host_is_reported_until_resolved(root, crashed):
    exposed = (store := store_of(root)).parent == root
    shutil.rmtree(store)
    with txcommit.Host([root]) as host:
        workspace = host.open(root)
        if exposed:  # Its spare stands in for it.
            assert (tree_of(root), host.recover()) == (OLD, ())
            return
        entry = only_entry(host)
        assert (entry.code, workspace.outcome("k").state) == ("JournalMissing", "unknown")
        workspace.apply(ONE_EDIT)
        assert host.recover() == (entry,)
        host.resolve(entry.id, "keep")
        assert (host.recover(), workspace.outcome("k").state) == ((), "unknown")


def test_a_key_is_unknown_once_its_store_and_spare_are_gone(root, crashed):
    shutil.rmtree(store_of(root))
    (project_of(root) / "spare").unlink(missing_ok=True)
    with txcommit.Host([root]) as host:
        workspace = host.open(root)
        assert workspace.outcome("k").state == "unknown"
        workspace.apply(ONE_EDIT)
        assert workspace.outcome("k").state == "unknown"
