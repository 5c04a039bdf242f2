from pathlib import Path

import pytest

from tests.cli.running import NEW, OLD, PATCH, spawn
from tests.faults import crash
from tests.trees import FOLDER, everything_in, plant, tree_of
from txcommit.cli.exits import Exit

THEIRS = b"theirs\n"


@pytest.fixture
def crashed(root, state, patch):
    """Killed with a new and b old."""
    crash(root, state, f"tx.apply_patch({PATCH!r})")


def test_a_clean_folder_is_left_clean(cli, root, state):
    for name in ("status", "recover", "log", "gc"):
        assert cli(name).code == 0
    assert (everything_in(root), state.exists()) == ({}, False)


def test_only_looking_changes_nothing_and_recover_then_acts(cli, root, crashed, patch):
    plant(root, {"sub": FOLDER})
    before = everything_in(root)
    result = cli("status", "--json")
    (entry,) = result.json["recovery"]
    assert (result.code, entry["state"]) == (Exit.UNFINISHED, "pending")
    assert {file["path"]: file["state"] for file in entry["files"]} == {"a": "new", "b": "old"}
    assert b"Run: txcommit recover" in cli("status").out
    assert cli("-C", "sub", "status").code == Exit.UNFINISHED
    assert cli("apply", "--dry-run", patch).code == Exit.UNFINISHED
    assert cli("resolve", entry["id"], "finish").code == Exit.USAGE
    assert cli("log").code == 0
    assert everything_in(root) == before

    result = cli("recover")
    assert (result.code, tree_of(root)) == (0, OLD | {"sub": FOLDER})
    assert f"Rolled back the commit {entry['id']}".encode() in result.out
    assert cli("status").code == 0


def test_recover_says_when_it_finished_a_commit(cli, root, patch):
    dies_once_all_is_new = (
        "import os, txcommit.host.host, tests.faults, tests.trees\n"
        f"def before(*_): tests.trees.tree_of({str(root)!r}) == {NEW!r} and os._exit(99)\n"
        "txcommit.host.host.native = lambda: tests.faults.Meddled(before)"
    )
    assert spawn(root, "apply", patch, prelude=dies_once_all_is_new).returncode == 99
    (recovered,) = cli("recover", "--json").json["recovered"]
    assert (recovered["outcome"], tree_of(root)) == ("committed", NEW)


def test_a_retry_after_a_crash_commits_once(cli, root, crashed, patch):
    assert cli("apply", "--key", "k", patch).code == 0
    assert (tree_of(root), len(cli("log", "--json").json)) == (NEW, 1)


def test_another_folders_crash_is_mentioned_but_is_no_failure(cli, crashed, tmp_path):
    plant(tmp_path, {"other": FOLDER})
    result = cli("-C", tmp_path / "other", "status")
    assert (result.code, b"Outside this folder: 1 unfinished" in result.out) == (0, True)


@pytest.mark.parametrize(
    ("how", "tree"),
    [("restore", OLD), ("finish", NEW | {"a": THEIRS}), ("keep", OLD | {"a": THEIRS})],
)
def test_resolve_ends_a_conflict_and_loses_nothing(cli, root, crashed, saved, how, tree):
    plant(root, {"a": THEIRS})
    result = cli("recover", "--json")
    (entry,) = result.json["recovery"]
    assert (result.code, entry["state"]) == (Exit.UNFINISHED, "conflict")
    other = saved({"op": "create", "path": "c"})
    assert cli("apply", other).code == cli("apply", "--check", other).code == Exit.UNFINISHED
    assert cli("gc", "--all").code == 0

    preserved = cli("resolve", "--json", entry["id"][:6], how).json["preserved"]
    assert cli("gc", "--all").code == cli("status").code == 0
    assert tree_of(root) == tree
    assert THEIRS in [Path(path).read_bytes() for path in [root / "a", *preserved]]
