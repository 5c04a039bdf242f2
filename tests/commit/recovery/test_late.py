"""Recovery may run long after the crash, when the user has come to rely on what landed."""

import logging
from pathlib import Path

import pytest

import txcommit
from tests.faults import crash_applying, dying_when
from tests.stores import in_both_places
from tests.trees import plant, tree_of

pytestmark = in_both_places

OLD = {"api": b"old api", "x-gone": b"unused", "y-user": b"old user"}
HALF = OLD | {"api": b"new api", "module/made": b"new module"}
EDITS = [
    {"op": "write", "path": "api", "data": "new api"},
    {"op": "create", "path": "module/made", "data": "new module"},
    {"op": "delete", "path": "x-gone"},
    {"op": "write", "path": "y-user", "data": "new user"},
    {"op": "create", "path": "z-made", "data": "new"},
]


@pytest.fixture(autouse=True)
def crashed(root):
    plant(root, OLD)
    assert crash_applying(root, EDITS, dying_when(lambda: HALF.items() <= tree_of(root).items()))


def contents(paths):
    found = (tree_of(it).values() if it.is_dir() else [it.read_bytes()] for it in map(Path, paths))
    return sorted(data for each in found for data in each)


def test_it_keeps_what_it_takes_back_and_says_so_once(root, caplog):
    landed = sorted(data for data in tree_of(root).values() if data.startswith(b"new"))
    with caplog.at_level(logging.INFO, "txcommit"), txcommit.Host([root]) as host:
        status = host.server_status(detail="full")
        (told,) = status.recovered
        assert (tree_of(root), status.recovery) == (OLD, ())
        assert (told.workspace, told.outcome) == (str(root), "not_committed")
        assert (contents(told.preserved), set(status.preserved)) == (landed, set(told.preserved))
        host.open(root).apply([{"op": "create", "path": "later"}])
        host.open(root).purge_history()
        assert txcommit.Host([root]).server_status().recovered == ()
    assert contents(told.preserved) == landed
    assert [(it.name, it.getMessage()) for it in caplog.records] == [("txcommit", str(told))]


@pytest.mark.parametrize(
    "path", ["api", "module/made", "module/theirs", "x-gone", "y-user", "z-made"]
)
def test_it_asks_about_later_work_on_any_of_the_commits_paths(root, path):
    plant(root, {path: b"later work"})
    before = tree_of(root)
    with txcommit.Host([root]) as host:
        status = host.server_status()
        (entry,) = status.recovery
        assert (entry.state, status.recovered, tree_of(root)) == ("conflict", (), before)
        kept = host.resolve(entry.id, "restore")
    assert b"later work" in [*contents(kept), *tree_of(root).values()]


def test_it_asks_where_a_waiting_file_has_been_deleted(root):
    (root / "y-user").unlink()
    before = tree_of(root)
    (entry,) = txcommit.Host([root]).server_status().recovery
    assert (entry.state, tree_of(root)) == ("conflict", before)


def test_it_does_not_ask_about_work_elsewhere(root):
    plant(root, {"unrelated": b"later work"})
    assert txcommit.Host([root]).server_status().recovery == ()
    assert tree_of(root) == OLD | {"unrelated": b"later work"}
