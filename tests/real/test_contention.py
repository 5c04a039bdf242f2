"""Many processes and threads on one workspace, and what their deaths leave behind."""

import os
import random
import select
import signal
import subprocess
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from functools import partial
from itertools import count
from queue import SimpleQueue

import pytest

import txcommit
from tests.faults import Meddled
from tests.real.processes import CHANGING_CALLS, PATIENCE_S, Child, shared_numbers, stop_self
from tests.real.workloads import MANY_FILES, planted
from tests.trees import plant, tree_of

ACCOUNTS = [f"folder-{number % 2}/account-{number}" for number in range(6)]
OPENING_BALANCE = 1000
TOTAL = OPENING_BALANCE * len(ACCOUNTS)
PROCESSES = THREADS = 8
KILLS, COMMITS = 30, 100


def keep_moving(host, root, chance, tally):
    workspace = host.open(root)
    while True:
        transaction = workspace.begin()
        # An audit reads every account, and its commit vouches that all held at one moment.
        audit = chance.random() < 0.3
        names = chance.sample(ACCOUNTS, len(ACCOUNTS) if audit else 2)
        balances = [int(transaction.read(name).data) for name in names]
        amount = chance.randint(1, 50)
        transaction.write(names[0], str(balances[0] - amount))
        transaction.write(names[1], str(balances[1] + amount))
        with suppress(txcommit.Conflict, txcommit.WorkspaceBusy):
            transaction.commit(key=chance.choice([None, f"{chance.getrandbits(64)}"]))
            assert not audit or sum(balances) == TOTAL
            tally(audit)


def bank_clerk(root, state, threads, seed, tallies, pipe):
    """Works until it is killed: from outside, or by itself in the middle of a commit."""
    chance, calls = random.Random(seed), count()
    last_call = chance.randint(1, 200)

    def fuse(name, _):
        if name in CHANGING_CALLS and next(calls) == last_call:
            os.kill(os.getpid(), signal.SIGKILL)

    def tally(audit):
        tallies["threads" if threads > 1 else "processes"][0] += 1
        tallies["audits"][0] += audit

    failed = SimpleQueue()
    threading.excepthook = lambda event: failed.put(event.exc_value)
    host = txcommit.Host([root], state_dir=state, fs=Meddled(fuse))
    for number in range(threads):
        arguments = host, root, random.Random(f"{seed} {number}"), tally
        threading.Thread(target=keep_moving, args=arguments).start()
    raise failed.get()


def test_counts_moved_by_dying_processes_and_threads_keep_their_total(root, state):
    plant(root, dict.fromkeys(ACCOUNTS, b"%d" % OPENING_BALANCE))
    chance, seeds = random.Random(0), count()
    # Increments may be lost between processes, which makes these lower bounds.
    tallies = {name: shared_numbers(1) for name in ("processes", "threads", "audits")}
    sizes = [1] * PROCESSES + [THREADS]

    def hire(threads):
        return Child(partial(bank_clerk, root, state, threads, next(seeds), tallies))

    def enough():
        processes, threads, audits = (each[0] for each in tallies.values())
        return kills >= KILLS and processes + threads >= COMMITS and min(threads, audits) >= 10

    clerks, kills, deadline = [hire(threads) for threads in sizes], 0, time.monotonic() + PATIENCE_S
    try:
        while not enough():
            assert time.monotonic() < deadline, "commits have stopped"
            time.sleep(0.01)
            if chance.random() < 0.1:
                chance.choice(clerks).kill()
            for seat, clerk in enumerate(clerks):
                if clerk.pipe.poll():
                    with clerk:
                        assert clerk.receive() is None and clerk.wait() == -signal.SIGKILL
                    clerks[seat], kills = hire(sizes[seat]), kills + 1
    finally:
        for clerk in clerks:
            clerk.kill()
    assert not any(clerk.messages() for clerk in clerks)
    with txcommit.Host([root], state_dir=state, lock_timeout=0) as host:
        status = host.server_status()
        assert (status.recovery, status.live_hosts) == ((), ())
        found = tree_of(root)
        assert sorted(found) == sorted(ACCOUNTS)
        assert sum(map(int, found.values())) == TOTAL
        host.open(root).apply([{"op": "create", "path": "closed", "data": ""}])


def write_both(root, state, text, **options):
    with txcommit.transaction(root, state_dir=state, **options) as transaction:
        transaction.write("a", text)
        transaction.write("b", text)


class Lingerer:
    """Starts processes that outlive their parent, and end when the test does."""

    def __init__(self):
        self._wait, self._release = os.pipe()
        self._hear, self._tell = os.pipe()

    def fork(self):
        if not os.fork():
            os.close(self._release)
            os.write(self._tell, b"running")
            os.read(self._wait, 1)
            os._exit(0)

    def spawn(self):
        self._process = subprocess.Popen(["cat"], stdin=self._wait, close_fds=False)
        os.write(self._tell, b"running")

    def wait_until_running(self):
        assert select.select([self._hear], [], [], PATIENCE_S)[0]

    def close(self):
        for descriptor in (self._wait, self._release, self._hear, self._tell):
            os.close(descriptor)


@pytest.fixture
def lingerer():
    with closing(Lingerer()) as lingerer:
        yield lingerer


def at_calls(actions):
    seen = Counter()

    def before(name, _):
        seen[name] += 1
        if (name, seen[name]) in actions:
            actions[name, seen[name]]()

    return Meddled(before)


# Another thread may start a process at any moment of a commit.
MOMENTS = {
    "before_the_workspace_lock": ("lock_folder", 1),
    "before_the_host_lock": ("try_lock", 1),
    "before_the_owner_lock": ("try_lock", 2),
    "with_a_slot_open": ("has_attributes", 1),
    "with_both_locks": ("exchange", 1),
}


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_no_lock_outlives_a_holder_that_had_started_a_child(root, state, lingerer, start, moment):
    plant(root, {"a": b"old", "b": b"old"})
    fs = at_calls({MOMENTS[moment]: getattr(lingerer, start), ("exchange", 2): stop_self})
    with Child(lambda _: write_both(root, state, "lost", fs=fs)) as holder:
        assert holder.wait_until_stopped(), holder.messages()
        lingerer.wait_until_running()
        with pytest.raises(txcommit.WorkspaceBusy):
            write_both(root, state, "early", lock_timeout=0)
    with txcommit.Host([root], state_dir=state, lock_timeout=0) as host:
        status = host.server_status()
    assert (status.recovery, status.live_hosts) == ((), ())
    assert tree_of(root) == {"a": b"old", "b": b"old"}
    write_both(root, state, "new", lock_timeout=0)


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_child_forked_during_a_commit_does_not_block_the_next(root, state, lingerer, moment):
    plant(root, {"a": b"old", "b": b"old"})

    def fork():
        lingerer.fork()
        lingerer.wait_until_running()

    fs = at_calls({MOMENTS[moment]: fork})
    with Child(lambda _: write_both(root, state, "first", fs=fs)) as child:
        assert child.wait() == 0, child.receive()
    write_both(root, state, "second", lock_timeout=0, busy_timeout=0)
    assert tree_of(root) == {"a": b"second", "b": b"second"}


def test_two_processes_racing_with_one_key_get_one_commit_and_the_same_receipt(tmp_path):
    place, rounds = planted(tmp_path.resolve(), MANY_FILES), range(1, 26)

    def send_each(pipe):
        with place.host() as host:
            workspace = host.open(place.project)
            for generation in rounds:
                time.sleep(pipe.recv())
                edits = MANY_FILES.edits(generation)
                pipe.send(workspace.apply(edits, key=MANY_FILES.key(generation)))

    chance, receipts = random.Random(0), []
    with Child(send_each) as first, Child(send_each) as second:
        for generation in rounds:
            first.pipe.send(0)
            second.pipe.send(chance.choice([0, chance.uniform(0, 0.01)]))
            receipts.append(first.receive())
            assert second.receive() == receipts[-1]
            MANY_FILES.generation_in(place, [generation], "one commit")
    with place.host() as host:
        assert host.open(place.project).history() == receipts[::-1]
