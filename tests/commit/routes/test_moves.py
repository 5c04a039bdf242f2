import errno
import os
import sys
import tracemalloc
from collections import Counter

import pytest

import txcommit
from tests.faults import Meddled
from tests.stores import in_both_places
from tests.trees import plant, tree_of

pytestmark = in_both_places

SAME = b"equal bytes\n"
CALLS = {
    "a move, and the source made again": [("move", "a", "c"), ("create", "a", SAME)],
    "two creations for a deletion": [("delete", "a"), ("create", "c", SAME), ("create", "d", SAME)],
    "a swap": [("move", "a", "t"), ("move", "b", "a"), ("move", "t", "b")],
    "a chain": [("move", "b", "c"), ("move", "a", "b")],
    "a move over its equal": [("delete", "b"), ("move", "a", "b"), ("create", "a", SAME)],
    "a folder, and its file again": [("move", "e", "g"), ("create", "e/f", SAME)],
    "a file out of its folder, and again": [("move", "e/f", "c"), ("create", "e/f", SAME)],
}


@pytest.mark.parametrize("name", CALLS)
def test_equal_bytes_never_leave_two_names_on_one_file(root, workspace, name):
    def links():
        return {(root / path).stat().st_nlink for path in tree_of(root)}

    plant(root, start := dict.fromkeys(["a", "b", "e/f"], SAME))
    with workspace.begin() as tx:
        for op, *arguments in CALLS[name]:
            getattr(tx, op)(*arguments)
    assert (set(tree_of(root).values()), links()) == ({SAME}, {1})
    workspace.revert(tx.receipt.id).commit()
    assert (tree_of(root), links()) == (start, {1})


def refuse_hard_links(name, _):
    if name == "hard_link":
        raise OSError(errno.ENOTSUP, "no hard links")


@pytest.mark.parametrize(("source", "now"), [("d", "e/video"), ("d/video", "e")])
def test_a_large_file_moves_without_hard_links_and_without_being_loaded(root, source, now):
    plant(root, {"d/video": (data := os.urandom(40 << 20))})
    limits = txcommit.Limits(1000, 1000)
    tx = txcommit.transaction(root, limits=limits, fs=Meddled(refuse_hard_links))
    tracemalloc.start()
    try:
        tx.move(source, "e")
        tx.commit()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert ((root / now).read_bytes() == data, (root / "d/video").exists()) == (True, False)
    assert peak < len(data) / 2


def work_of_deleting(root, folders):
    """The calls on the file system, and the lines of the library that the commit runs."""
    plant(root, {f"d{number}/e/f": b"" for number in range(folders)})
    work = Counter()

    def trace(frame, event, _):
        work["lines"] += 1
        return trace if "txcommit" in frame.f_globals.get("__name__", "") else None

    tx = txcommit.transaction(root, fs=Meddled(lambda *_: work.update(["calls"])))
    for number in range(folders):
        tx.delete(f"d{number}")
    work.clear()
    sys.settrace(trace)
    try:
        tx.commit()
    finally:
        sys.settrace(None)
    assert tree_of(root) == {}
    return work


def test_committing_the_deletion_of_many_folders_is_linear(root):
    few, many = work_of_deleting(root / "few", 60), work_of_deleting(root / "many", 360)
    assert many["calls"] < 6.5 * few["calls"]
    assert many["lines"] < 6.5 * few["lines"]
