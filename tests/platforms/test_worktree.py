"""Searches and runs, with nothing but Python."""

import sys

import pytest

import txcommit
from tests.trees import plant, tree_of

TREE = {
    ".gitignore": b"*.log\r\n",
    "a.txt": b"one\r\ntwo\r\n",
    "d/b.txt": b"two",
    "d/c.log": b"two",
}


def test_a_search_is_relied_on(root, workspace):
    plant(root, TREE)
    (tx := workspace.begin()).move("d", "e")
    assert (tx.glob("**/*.txt"), tx.list("e")) == (["a.txt", "e/b.txt"], ["b.txt"])
    assert [(it.path, it.line) for it in tx.grep("^two$", regex=True)] == [
        ("a.txt", 2),
        ("e/b.txt", 1),
    ]
    plant(root, {"late": b"two"})
    with pytest.raises(txcommit.Conflict):
        tx.commit()


def test_a_programs_changes_are_staged_and_its_copy_is_used_again(root, host, workspace):
    plant(root, TREE)
    script = (
        "import os; open('d/b.txt', 'w').write('2'); os.rename('a.txt', 'z'); print(os.getcwd())"
    )
    tx = workspace.begin()
    with pytest.raises(txcommit.CommandFailed):
        tx.run([sys.executable, "-c", f"{script}; exit(1)"])
    assert tx.run([sys.executable, "-c", script]).output.strip() == str(root)
    with tx.checkout() as folder:
        (folder / "z").unlink()
    assert tree_of(root) == TREE
    tx.commit()
    assert tree_of(root) == {".gitignore": TREE[".gitignore"], "d/b.txt": b"2", "d/c.log": b"two"}
    assert host.remove_copies() == 1


def test_a_turn_is_rewound_and_later_work_stays(root, workspace):
    plant(root, TREE)
    start = workspace.snapshot()
    (root / "a.txt").unlink()
    plant(root, {"d/b.txt": b"TWO", "new/file": b""})
    end = workspace.snapshot()
    plant(root, later := {"later": b"mine"})
    workspace.rewind(start.id, end.id).commit()
    assert (tree_of(root), start.skipped) == (TREE | later, {"d/c.log": "ignored"})
    assert (workspace.purge_history(), workspace.snapshots()) == (3, [])
