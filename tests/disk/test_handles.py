import gc
import os
from contextlib import suppress
from itertools import count

import pytest

import txcommit
from tests.faults import Meddled
from tests.stores import in_both_places
from tests.trees import plant

pytestmark = in_both_places


def open_handles():
    return len(os.listdir("/dev/fd"))


def test_a_host_keeps_none_for_the_workspaces_that_it_has_used(root, host):
    counts = []
    for name in map(str, range(8)):
        (root / name).mkdir()
        workspace = host.open(root / name)
        workspace.revert(workspace.apply([{"op": "create", "path": "f"}], key="k").id).commit()
        workspace.outcome("k")
        counts.append(open_handles())
    assert counts[-1] <= counts[0]


def commit(root, fs):
    with txcommit.transaction(root, fs=fs, lock_timeout=0) as tx:
        tx.write("d/f", os.urandom(8))
        tx.write("d/g", os.urandom(8))


def save(root, fs):
    txcommit.save(root / "d/f", os.urandom(8), fs=fs)


@pytest.mark.parametrize("action", [commit, save])
def test_ctrl_c_before_any_call_leaks_none(root, action):
    calls, leaks = [], []

    def interrupt(name, _):
        if name != "close":
            calls.append(name)
            if len(calls) == number:
                raise KeyboardInterrupt

    plant(root, {"d/f": b"old", "d/g": b"old"})
    action(root, None)
    for number in count(1):
        calls.clear()
        before = open_handles()
        with suppress(KeyboardInterrupt):
            action(root, Meddled(interrupt))
        if open_handles() > before:
            gc.collect()
        if open_handles() > before:
            leaks.append(calls[max(0, number - 4) : number])
        txcommit.Host([root], lock_timeout=0).close()
        if len(calls) < number:
            break
    assert (leaks, number > 20) == ([], True)


def test_a_child_that_is_forked_during_a_commit_holds_none_of_its_files(root):
    plant(root, {"d/f": b"old", "d/g": b"old"})
    inodes, held = {(root / name).stat().st_ino for name in ("d/f", "d/g")}, []

    def fork(name, _):
        if name == "exchange":
            if (child := os.fork()) == 0:
                stats = (os.stat(it.path) for it in os.scandir("/dev/fd") if it.is_file())
                os._exit(any(each.st_ino in inodes for each in stats))
            held.append(os.waitpid(child, 0)[1])

    commit(root, Meddled(fork))
    assert held == [0, 0]
