"""The store stays within its limits, beside other processes, and never restores damage."""

import multiprocessing
import os
from itertools import count

import pytest

import txcommit
from tests.faults import at_call, dying_before_write, is_killed
from tests.trees import plant, tree_of
from txcommit import HistoryLimits


def packs(state, suffix=""):
    return sorted(state.glob(f"projects/*/history/snapshots/*-*-*{suffix}"))


def space(state):
    return sum(path.stat().st_size for path in packs(state))


def turn(root, workspace, size=20_000):
    plant(root, {"f": os.urandom(size)})
    return workspace.snapshot().id, tree_of(root)


def assert_whole(root, trees):
    workspace = txcommit.Host([root]).open(root)
    for snapshot in workspace.snapshots():
        tx = workspace.rewind(snapshot.id)
        if snapshot.id in trees:
            assert {path: tx.read(path).data for path in tx.glob("**")} == trees[snapshot.id]
    return [snapshot.id for snapshot in workspace.snapshots()]


@pytest.mark.parametrize(
    ("limits", "kept"),
    [
        (HistoryLimits(snapshots=3), [3]),
        (HistoryLimits(snapshot_bytes=200_000), range(4, 9)),
        (HistoryLimits(snapshot_bytes=65_000), [2]),
    ],
)
def test_the_oldest_are_forgotten_and_their_space_is_freed(root, state, limits, kept):
    plant(root, {"steady": os.urandom(30_000)})
    workspace = txcommit.Host([root], history=limits).open(root)
    trees = dict(turn(root, workspace) for _ in range(70))
    ids = assert_whole(root, trees)
    assert (len(ids) in kept, ids) == (True, list(trees)[::-1][: len(ids)])
    assert space(state) < min(limits.snapshot_bytes + 20_000, 40 * 20_000)
    with pytest.raises(txcommit.NotFound):
        workspace.changes(next(iter(trees)))


def test_pruning_by_hand_frees_every_byte(root, state, workspace):
    plant(root, {"steady": os.urandom(2 << 20), "secret": (secret := os.urandom(99))})
    workspace.snapshot("first label")
    (root / "secret").unlink()
    trees = dict([turn(root, workspace)])
    assert workspace.prune_history(HistoryLimits(snapshots=1)) == 1
    held = b"".join(path.read_bytes() for path in packs(state))
    assert (secret in held, b"first label" in held, assert_whole(root, trees)) == (
        False,
        False,
        [*trees],
    )
    assert (workspace.purge_history(), list(state.glob("projects/*/history/snapshots/*"))) == (
        1,
        [],
    )


def test_a_reader_follows_contents_that_are_moved_under_it(root, workspace):
    plant(root, {"steady": b"steady"})
    turn(root, workspace)
    last, tree = turn(root, workspace)
    (root / "steady").unlink()
    for number in count(1):
        pruned = []

        def prune():
            pruned.append(workspace.prune_history(HistoryLimits(snapshots=2)))  # noqa: B023

        end = workspace.snapshot().id
        reader = txcommit.Host([root], fs=at_call("open_file", number, prune)).open(root)
        assert "-steady" in reader.changes(last, end).diff
        if not pruned:
            break
        plant(root, tree)
        last = workspace.snapshot().id
        (root / "steady").unlink()
    assert number > 3


def take_and_check(root, name):
    workspace = txcommit.Host([root], history=HistoryLimits(snapshot_bytes=99_000)).open(root)
    for number in range(15):
        txcommit.save(root / name, data := os.urandom(9000), state_dir=f"{root}-saves")
        taken = workspace.snapshot()
        txcommit.save(root / name, b"", state_dir=f"{root}-saves")
        try:
            assert workspace.rewind(taken.id, paths=name).read(name).data == data
        except txcommit.NotFound:
            assert taken.id not in [each.id for each in workspace.snapshots()]
        if number % 5 == 0:
            workspace.prune_history(HistoryLimits(snapshots=3))


def test_processes_take_read_and_prune_side_by_side(root):
    with multiprocessing.get_context("fork").Pool(3) as pool:
        pool.starmap(take_and_check, [(root, name) for name in "abc"])
    assert assert_whole(root, {})


def test_a_kill_at_any_call_leaves_every_listed_snapshot_whole(root, state, workspace):
    plant(root, {"steady": os.urandom(9000)})
    limits = HistoryLimits(snapshots=2, snapshot_bytes=50_000)
    for number in count(1):
        trees = dict(turn(root, workspace) for _ in range(2))
        plant(root, {"f": os.urandom(20_000)})
        host = txcommit.Host([root], history=limits, fs=dying_before_write(number))
        killed = is_killed(host.open(root).snapshot)
        assert list(trees)[-1] in assert_whole(root, trees), number
        workspace.prune_history(limits)
        assert not list(state.glob("projects/*/history/snapshots/*.draft"))
        if not killed:
            break
    assert number > 10


@pytest.mark.parametrize("keeps_time", [False, True])
def test_damage_anywhere_is_named_never_restored_and_mended(root, state, keeps_time):
    plant(root, tree := {"d/a": os.urandom(99), "b": b"text " * 99})
    start = txcommit.Host([root]).open(root).snapshot().id
    (pack,) = packs(state)
    sound, stat = pack.read_bytes(), pack.stat()
    for path in tree:
        (root / path).unlink()
    for at in [*range(0, len(sound), 7), None]:
        pack.write_bytes(
            sound[:-9] if at is None else sound[:at] + bytes([sound[at] ^ 4]) + sound[at + 1 :]
        )
        if keeps_time:
            os.utime(pack, ns=(stat.st_atime_ns, stat.st_mtime_ns))
        workspace = txcommit.Host([root]).open(root)
        assert [each.id for each in workspace.snapshots()] == [start]
        try:
            tx = workspace.rewind(start)
        except txcommit.RecoveryPending as error:
            assert start in error.message or set(error.paths) <= {".", "d", *tree}, at
        else:
            assert {path: tx.read(path).data for path in tree} == tree, at
    plant(root, tree)
    later = workspace.snapshot().id
    (root / "b").unlink()
    workspace.rewind(later).commit()
    assert tree_of(root) == tree


def test_a_commits_contents_are_compressed_and_held_once(root, state, workspace):
    data = os.urandom(5000).hex() * 9
    workspace.apply([{"op": "create", "path": str(n), "data": data} for n in range(99)])
    (pack,) = state.glob("projects/*/history/*.pack")
    assert pack.stat().st_size < len(data) / 2


@pytest.mark.parametrize("pack_bytes", [1, 1 << 20])
def test_no_retry_gets_a_snapshot_past_the_quota(root, state, monkeypatch, pack_bytes):
    monkeypatch.setattr("txcommit.history.snapshots.PACK_BYTES", pack_bytes)
    monkeypatch.setattr("txcommit.history.contents.BLOCK_BYTES", 1000)
    limits = txcommit.HistoryLimits(snapshot_bytes=30_000)
    workspace = txcommit.Host([root], history=limits).open(root)
    small = workspace.snapshot()
    plant(root, {str(number): os.urandom(10_000) for number in range(5)})
    for _ in range(3):
        with pytest.raises(txcommit.LimitExceeded):
            workspace.snapshot()
    assert (workspace.snapshots(), len(packs(state))) == ([small], 1)


def test_pruning_keeps_a_snapshot_that_only_just_fits(root):
    limits = txcommit.HistoryLimits(snapshot_bytes=100_000)
    workspace = txcommit.Host([root], history=limits).open(root)
    for name, size in (("a", 30_000), ("a", 85_000)):
        plant(root, {name: os.urandom(size)})
        latest = workspace.snapshot()
    assert (workspace.prune_history(), workspace.snapshots()) == (1, [latest])
