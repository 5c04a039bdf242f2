"""Twice the folders take twice the work. Work is counted in lines run and in names listed."""

import os
import sys

import pytest

from tests.trees import plant

DELETION = "--- a/{0}\n+++ /dev/null\n@@ -1 +0,0 @@\n-x\n"


def each(call):
    return lambda tx, folders: [call(tx, folder) for folder in folders]


def in_turn(*steps):
    return lambda tx, folders: [step(tx, folders) for step in steps]


def patch(tx, folders):
    tx.apply_patch("".join(DELETION.format(f"{folder}/sub/f") for folder in folders))


delete = each(lambda tx, folder: tx.delete(folder))
move = each(lambda tx, folder: tx.move(folder, f"new/{folder}"))
drop = each(lambda tx, folder: tx.drop(folder))
WORK = {
    "delete": delete,
    "move": move,
    "prune": patch,
    "prune backwards": lambda tx, folders: patch(tx, folders[::-1]),
    "drop deletions": in_turn(delete, drop),
    "drop moves": in_turn(move, drop),
    "drop creations": in_turn(
        each(lambda tx, folder: tx.create(f"new/{folder}/f")),
        each(lambda tx, folder: tx.drop(f"new/{folder}")),
    ),
    "vacate": in_turn(
        each(lambda tx, folder: tx.delete(f"{folder}/sub/f")),
        each(lambda tx, folder: tx.write(folder, "")),
    ),
    "undo": in_turn(move, each(lambda tx, _: tx.undo())),
    "rebase": in_turn(move, lambda tx, _: tx.rebase()),
    "rebase deletions": in_turn(patch, lambda tx, _: tx.rebase()),
}


@pytest.fixture
def work_of(monkeypatch):
    def count(run):
        total = 0

        def trace(*_):
            nonlocal total
            total += 1
            return trace

        def listdir(folder, real=os.listdir):
            nonlocal total
            total += len(names := real(folder))
            return names

        with monkeypatch.context() as patches:
            patches.setattr(os, "listdir", listdir)
            previous = sys.gettrace()
            sys.settrace(trace)
            try:
                run()
            finally:
                sys.settrace(previous)
        return total

    return count


def assert_linear(root, host, measure):
    counts = []
    for size in (2, 40, 80, 120):  # The first one pays for the imports.
        folders = [f"top/{n:03}" for n in range(size)]
        plant(root / str(size), {f"{folder}/sub/f": b"x\n" for folder in folders})
        counts.append(measure(host.open(root / str(size)), folders))
    assert counts[3] - counts[2] < 1.01 * (counts[2] - counts[1])


@pytest.mark.parametrize("name", WORK)
def test_staging_and_planning(root, host, work_of, name):
    def measure(workspace, folders):
        tx = workspace.begin()
        return work_of(lambda: (WORK[name](tx, folders), tx._plan()))

    assert_linear(root, host, measure)


@pytest.mark.parametrize("work", [delete, move], ids=["delete", "move"])
def test_reverting(root, host, work_of, work):
    def measure(workspace, folders):
        with workspace.begin() as tx:
            work(tx, folders)
        return work_of(lambda: workspace.revert(tx.receipt.id)._plan())

    assert_linear(root, host, measure)
