"""Real processes on this system's own back end: killed, and in each other's way."""

import os
from pathlib import Path

import pytest

import txcommit
from tests.platforms import killing
from tests.platforms.killing import FILES, killed_at_every_step, start
from tests.platforms.systems import store_of
from tests.trees import plant, tree_of
from txcommit import errors


def check_recovery(killed, new, also=lambda root, state: None):
    outcomes = []
    for root, state in killed:
        with txcommit.Host([root], state_dir=state) as host:
            status = host.server_status(detail="full")
            assert status.recovery == ()
            outcomes.append(host.open(root).outcome("key").state)
        # Only a rollback keeps anything, and only the new content that it took back.
        taken_back = set(new.values()) - set(FILES.values())
        for path in map(Path, status.preserved):
            assert outcomes[-1] == "not_committed" and ".seen-" in path.name
            kept = tree_of(path).values() if path.is_dir() else [path.read_bytes()]
            assert taken_back.intersection(kept), path
        assert tree_of(root) == (new if outcomes[-1] == "committed" else FILES), root
        assert os.listdir(store_of(root, state) / "slots") == []
        also(root, outcomes[-1])
    assert outcomes == sorted(outcomes, reverse=True)
    assert set(outcomes) == {"not_committed", "committed"}


def test_a_commit_killed_at_any_step_ends_all_old_or_all_new(root, state):
    killed = killed_at_every_step(root, state, killing.edit_and_move)
    check_recovery(killed, {"a": b"new a", "n/e/c": b"old c"})


def test_so_does_a_case_only_rename(folding_root, state):
    killed = killed_at_every_step(folding_root, state, killing.respell)
    check_recovery(killed, {"a": b"old a", "NAME": b"old name", "D/e/c": b"new c"})


def test_so_do_modes_that_the_system_may_not_keep(root, state):
    def check_mode(root, outcome):
        assert bool(os.stat(root / "a").st_mode & 0o200) == (outcome == "not_committed")

    killed = killed_at_every_step(root, state, killing.set_executable)
    check_recovery(killed, FILES | {"a": b"new a", "run": b"x\n"}, check_mode)


HOLDER = """
import sys, txcommit
from tests.faults import at_call
from tests.platforms.systems import REPLACEMENT
fs = at_call(REPLACEMENT, 2, lambda: (print(flush=True), sys.stdin.read()))
tx = txcommit.Host([sys.argv[1]], state_dir=sys.argv[2], fs=fs).open(sys.argv[1]).begin()
tx.write("a", b"theirs")
tx.write("b", b"theirs")
tx.commit()
"""


def test_a_live_process_keeps_its_lock_and_a_dead_one_loses_it(root, state):
    plant(root, {"a": b"old", "b": b"old"})
    with txcommit.Host([root], state_dir=state, lock_timeout=0.05) as host:
        tx = host.open(root).begin()
        tx.write("c", b"ours")
        with start(HOLDER, root, state) as child:
            try:
                assert child.stdout.readline(), child.stderr.read().decode()
                with pytest.raises(errors.WorkspaceBusy):
                    tx.commit()
                assert len(host.server_status().live_hosts) == 1
                assert tree_of(root) == {"a": b"theirs", "b": b"old"}
            finally:
                child.kill()
    with txcommit.transaction(root, state_dir=state) as tx:
        tx.write("c", b"ours")
    assert tree_of(root) == {"a": b"old", "b": b"old", "c": b"ours"}
    assert os.listdir(state / "owners") == []


COUNTER = """
import sys, txcommit
root, state, how = sys.argv[1:]
def by_commit():
    with txcommit.transaction(root, state_dir=state) as tx:
        value = str(int(tx.read("a").text) + 1)
        tx.write("a", value)
        tx.write("b", value)
def by_save():
    document = txcommit.read(root + "/a", state_dir=state)
    txcommit.save(root + "/a", str(int(document.text) + 1), expected=document.version,
                  state_dir=state)
print(flush=True)
sys.stdin.readline()
done = 0
while done < 5:
    try:
        globals()[how]()
        done += 1
    except txcommit.TxCommitError as error:
        # On Windows a path is missing for an instant while it is replaced.
        passing = ("Conflict", "NotFound", "FileBusy") if sys.platform == "win32" else ("Conflict",)
        if error.code not in passing or error.preserved:
            raise
"""


@pytest.mark.parametrize(("how", "b"), [("by_commit", b"10"), ("by_save", b"0")])
def test_two_processes_lose_no_update(root, state, how, b):
    plant(root, {"a": b"0", "b": b"0"})
    with start(COUNTER, root, state, how) as one, start(COUNTER, root, state, how) as two:
        for child in (one, two):
            child.stdout.readline()
        for child in (one, two):
            child.stdin.close()
        assert [child.stderr.read().decode() for child in (one, two)] == ["", ""]
    assert tree_of(root) == {"a": b"10", "b": b}
