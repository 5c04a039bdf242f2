"""Turns Django 4.2 into 5.2 in one transaction: timed, checked byte for byte, and killed.

python -m benchmarks.django_upgrade
"""

import os
import random
import signal
import time
from collections import Counter

from atomicwrites import atomic_write

import txcommit
from benchmarks.disks import available, disk
from benchmarks.django_trees import NEW, OLD, Upgrade, holds_exactly, release, unpack
from benchmarks.timing import Table, means, ms, timed, times_as_fast

KILLS = 20
ROUNDS = 5


def commit(root, upgrade, key=None, staged=lambda: None):
    tx = upgrade.stage(txcommit.transaction(root, state_dir=root.with_name("state")))
    staged()
    tx.commit(key=key)


def by_hand(root, upgrade):
    for name in upgrade.deletions:
        (root / name).unlink()
    for name in upgrade.emptied:
        (root / name).rmdir()
    for name, data in upgrade.writes.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(root / name, mode="wb", overwrite=True) as file:
            file.write(data)


def commit_in_a_child(root, upgrade, key, kill_after_s):
    """Returns how long the commit ran, and whether the kill caught it."""
    ready, signal_ready = os.pipe()
    child = os.fork()
    if not child:
        try:
            commit(root, upgrade, key, staged=lambda: os.write(signal_ready, b"!"))
        finally:
            os._exit(0)
    os.close(signal_ready)
    os.read(ready, 1)
    os.close(ready)
    start = time.perf_counter()
    if kill_after_s is not None:
        time.sleep(kill_after_s)
        os.kill(child, signal.SIGKILL)
    status = os.waitpid(child, 0)[1]
    return time.perf_counter() - start, os.WIFSIGNALED(status)


def kill_at_random(root, old, new):
    forth, back = Upgrade(old, new), Upgrade(new, old)
    duration_s, _ = commit_in_a_child(root, forth, "unhurt", None)
    commit(root, back)
    chance, endings, tries = random.Random(0), Counter(), 0
    while sum(endings.values()) < KILLS:
        key = f"try {(tries := tries + 1)}"
        _, killed = commit_in_a_child(root, forth, key, chance.uniform(0, duration_s))
        with txcommit.Host([root], state_dir=root.with_name("state")) as host:
            committed = host.open(root).outcome(key).state == "committed"
            assert holds_exactly(root, new if committed else old), f"{key} left a mixed tree"
            assert not host.server_status().recovery
        endings["all new" if committed else "all old"] += killed
        if committed:
            commit(root, back)
    return endings


def measure():
    old, new = release(OLD), release(NEW)
    forth, back, kind = Upgrade(old, new), Upgrade(new, old), available()[0]
    table = Table(
        f"Django {OLD} to {NEW}, on {kind}",
        f"{forth.changed:,} changed files in one transaction, checked byte for byte.",
        ["Mean", "atomicwrites loop", "Speed", f"After {KILLS} kills at random moments"],
    )
    with disk(kind) as folder:
        times = {commit: [], by_hand: []}
        for way in times:
            unpack(old, folder / way.__name__)
        for _ in range(ROUNDS):
            for way, samples in times.items():
                root = folder / way.__name__
                os.sync()
                samples.append(timed(lambda: way(root, forth)))  # noqa: B023
                assert holds_exactly(root, new)
                way(root, back)
        endings = kill_at_random(folder / commit.__name__, old, new)
    ours, theirs = means(times).values()
    told = f"{endings['all old']} all old, {endings['all new']} all new"
    table.add(ms(ours), ms(theirs), times_as_fast(ours, theirs), told)
    return table


if __name__ == "__main__":
    print(measure().markdown())
