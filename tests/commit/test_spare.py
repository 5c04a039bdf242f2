"""What recovery needs outlives `git clean`, and git never sees it."""

import os
from itertools import count
from pathlib import Path

import pytest

import txcommit
from tests.faults import crash_applying, dying_before_write, dying_when
from tests.stores import Unmarked, in_both_places, in_the_tree, project_of
from tests.trees import everything_in, git, plant, tree_of
from txcommit.fs import native

TRACKED = {"a.txt": b"in git", "lib/b.txt": b"in git", "z.txt": b"in git"}
OLD = dict.fromkeys(TRACKED, b"an hour's work")
NEW = {"a.txt": b"an hour's work+", "z.txt": b"an hour's work+"}
EDITS = [
    {"op": "replace", "path": "a.txt", "old": "work", "new": "work+"},
    {"op": "delete", "path": "lib"},
    {"op": "replace", "path": "z.txt", "old": "work", "new": "work+"},
]


def check_out(root, inside):
    plant(root / inside, TRACKED)
    git(root, "init", "--template=")
    git(root, "add", ".")
    plant(root / inside, OLD)
    return root / inside


@in_both_places
@pytest.mark.parametrize("renamed", [False, True])
@pytest.mark.parametrize("inside", ["", "app"])
def test_git_clean_after_a_crash_at_any_call_loses_nothing(root, inside, renamed):
    folder, seen = check_out(root, inside), set()
    for number in count(1):
        plant(folder, OLD)
        killed = crash_applying(folder, EDITS, dying_before_write(number), key := str(number))
        assert b"txcommit" not in git(root, "add", "--all", "--dry-run"), number
        git(root, "clean", "-fdx")
        if renamed:
            root = root.rename(root.with_name(f"name {number}"))
            folder = root / inside
        with txcommit.Host([folder]) as host:
            workspace, found = host.open(folder), tree_of(folder)
            assert (found in (OLD, NEW), host.server_status().recovery) == (True, ()), number
            seen.add(state := workspace.outcome(key).state)
            assert state in ("unknown", "committed" if found == NEW else "not_committed"), number
            if state == "unknown":
                with pytest.raises(txcommit.KeyReused):
                    workspace.apply(EDITS, key=key)
            else:
                workspace.apply(EDITS, key=key)
                assert tree_of(folder) == NEW, number
        if not killed:
            break
    assert seen >= {"committed", "not_committed"}


@in_both_places
@pytest.mark.parametrize("fs", [native, Unmarked])
def test_later_work_after_git_clean_is_asked_about_and_kept(root, fs):
    folder = check_out(root, "app")
    assert crash_applying(folder, EDITS, dying_when(lambda: tree_of(folder) != OLD, fs()), "k")
    git(root, "clean", "-fdx")
    plant(folder, {"a.txt": b"later"})
    with txcommit.Host([folder], fs=fs()) as host:
        (entry,) = host.server_status().recovery
        assert (entry.state, tree_of(folder)) == ("conflict", OLD | {"a.txt": b"later"})
        kept = host.resolve(entry.id, "restore")
    assert tree_of(folder) == OLD
    assert b"later" in [Path(path).read_bytes() for path in kept]


def test_nothing_of_ours_is_in_the_tree_where_the_state_directory_is_on_its_mount(root, workspace):
    plant(root, OLD)
    workspace.apply(EDITS, key="k")
    assert everything_in(root) == NEW


@in_the_tree
@pytest.mark.parametrize("checkout", [".git", ".hg"])
def test_a_checkout_hides_the_store_in_its_own_folder(root, workspace, checkout):
    plant(root, OLD)
    (root / checkout).mkdir()
    workspace.apply(EDITS, key="k")
    assert (tree_of(root, skip=[checkout]), os.listdir(root / checkout)) == (NEW, ["txcommit"])


@in_the_tree
def test_the_spare_lasts_only_as_long_as_its_commit(root, workspace):
    plant(root, OLD)
    workspace.apply(EDITS)
    assert not (project_of(root) / "spare").exists()


@in_the_tree
def test_a_damaged_spare_that_outlived_its_journal_is_kept_and_shown(root):
    folder = check_out(root, "app")
    assert crash_applying(folder, EDITS, dying_when(lambda: tree_of(folder) != OLD), "k")
    spare = project_of(folder) / "spare"
    mode = spare.stat().st_mode
    spare.chmod(0o600)
    spare.write_bytes(damaged := b"?" + spare.read_bytes()[1:])
    spare.chmod(mode)
    git(root, "clean", "-fdx")
    with txcommit.Host([folder]) as host:
        kept = host.server_status(detail="full").preserved
        assert host.open(folder).outcome("k").state == "unknown"
    assert {Path(path).read_bytes() for path in kept} == {damaged}
