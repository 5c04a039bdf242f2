import contextlib
import os
import shutil
import time

import pytest

import txcommit
from tests.faults import crash
from tests.stores import in_both_places, project_of
from tests.trees import everything_in, plant, tree_of

pytestmark = in_both_places

EDITS = [{"op": "delete", "path": "letter"}]


@pytest.fixture
def gone(tmp_path):
    """A project whose history holds a deleted letter."""
    plant(folder := tmp_path / "old/gone", {"letter": b"Dear diary"})
    return folder


def commit(folder, key=None):
    with txcommit.Host([folder]) as host:
        return host.open(folder).apply(EDITS, key=key)


def holds_the_letter(state):
    return any(b"Dear diary" in os.fsencode(data) for data in everything_in(state).values())


@pytest.mark.parametrize("replaced", [False, True])
def test_a_deleted_project_leaves_nothing(host, state, gone, replaced):
    commit(gone)
    assert (host.forget_missing_projects(), holds_the_letter(state)) == (0, True)
    shutil.rmtree(gone)
    if replaced:
        gone.mkdir()
    assert (host.forget_missing_projects(), os.listdir(state / "projects")) == (1, [])


def test_a_project_that_was_renamed_in_its_folder_is_not_gone(host, gone):
    receipt = commit(gone)
    renamed = gone.rename(gone.with_name("renamed"))
    assert host.forget_missing_projects() == 0
    assert txcommit.Host([renamed]).open(renamed).history() == [receipt]


def test_one_that_was_only_moved_away_never_applies_a_key_twice(host, tmp_path, gone):
    commit(gone, "k")
    moved = gone.rename(tmp_path / "moved")
    assert host.forget_missing_projects() == 1
    plant(moved, {"letter": b"another"})
    workspace = txcommit.Host([moved]).open(moved)
    assert workspace.outcome("k").state in ("committed", "unknown")
    with contextlib.suppress(txcommit.KeyReused):
        workspace.apply(EDITS, key="k")
    assert tree_of(moved) == {"letter": b"another"}
    workspace.apply(EDITS, key="new")


def test_an_unfinished_commit_is_never_collected(host, state, tmp_path, gone):
    plant(gone, {"z": b""})
    old = tree_of(gone)
    crash(gone, state, "tx.write('letter', 'new'); tx.write('z', 'new')")
    moved = gone.rename(tmp_path / "moved")
    host.forget_missing_projects()
    txcommit.Host([moved])
    assert tree_of(moved) == old


@pytest.mark.parametrize(("days", "kept"), [(29, True), (31, False)])
def test_a_new_project_collects_those_unused_for_a_month(workspace, state, gone, days, kept):
    commit(gone)
    os.utime(project_of(gone) / "history", (time.time() - days * 86_400,) * 2)
    shutil.rmtree(gone)
    workspace.apply([{"op": "create", "path": "first"}])
    assert holds_the_letter(state) == kept
