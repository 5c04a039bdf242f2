"""A rewind takes back what happened in a span, and nothing else."""

import os
import shutil
import subprocess

import pytest

import txcommit
from tests.files.users import ORDINARY, STRANGER, TEAM, needs_root, run_or_skip
from tests.trees import FOLDER, Link, everything_in, git, mode_of, plant, tree_of

LINES = b"1\n2\n3\n4\n5\n6\n7\n"
TREE = {"a": LINES, "b": b"b", "d/e/f": b"f", "d/g": b"g", "link": Link("a"), "empty": FOLDER}


def sh(root, script):
    subprocess.run(["sh", "-ec", script], cwd=root, check=True)


def state_of(root):
    paths = (path for path in root.rglob("*") if not path.is_symlink())
    return everything_in(root), {path: mode_of(path) for path in paths}


@pytest.fixture
def start(root, workspace):
    plant(root, TREE)
    return workspace.snapshot().id


@pytest.mark.parametrize("with_end", [False, True])
@pytest.mark.parametrize(
    "script",
    [
        "sed -i s/3/three/ a; echo > new; rm b; mkdir -p n/m; rmdir empty",
        "chmod 755 a; chmod 700 d; chmod 750 d/e; echo > d/new",
        "mv d n; mv a n/a; chmod 600 n/g",
        "mv a t; mv b a; mv t b",
        "rm a; mkdir a; mv b a/b; rm -r d; echo > d",
        "ln -sf b link; rm b; ln -s d b; mv d e; ln -s e d",
        "rm link; echo > link; cp a copy; chmod 444 a",
    ],
)
def test_any_change_is_taken_back_and_so_is_the_rewind(root, workspace, start, script, with_end):
    before = state_of(root)
    sh(root, script)
    after, end = state_of(root), workspace.snapshot().id if with_end else None
    tx = workspace.rewind(start, end)
    assert state_of(root) == after
    receipt = tx.commit()
    assert state_of(root) == before
    workspace.revert(receipt.id).commit()
    assert state_of(root) == after


def test_changes_is_a_diff_that_git_applies(root, tmp_path, workspace, start):
    plant(twin := tmp_path / "twin", TREE)
    sh(root, "sed -i s/3/three/ a; mv b moved; printf '\\0' > new; rm d/g; mkdir n")
    preview = workspace.changes(start)
    kinds = {file.path: file.kind for file in preview.files}
    assert kinds == {"a": "modified", "d/g": "deleted", "moved": "moved", "new": "created"}
    assert (preview.folders_created, len(workspace.snapshots())) == (("n",), 1)
    git(twin, "apply", stdin=preview.diff_bytes)
    assert tree_of(twin) | {"n": FOLDER} == tree_of(root)


def test_only_the_files_that_differ_are_written(root, workspace, start):
    sh(root, "echo >> a; touch b")
    before = {name: (root / name).stat().st_ctime_ns for name in ("b", "d/g")}
    assert [file.path for file in workspace.rewind(start).commit().files] == ["a"]
    assert {name: (root / name).stat().st_ctime_ns for name in before} == before


def test_later_edits_stay_and_follow_a_file_back(root, workspace, start):
    sh(root, "sed -i s/1/one/ a; mv d/g moved; mkdir n; echo > n/ours")
    end = workspace.snapshot().id
    sh(root, "sed -i s/7/seven/ a; echo later > moved; echo > n/later")
    workspace.rewind(start, end).commit()
    later = {"a": LINES.replace(b"7", b"seven"), "d/g": b"later\n", "n/later": b"\n"}
    assert tree_of(root) == TREE | later


@pytest.mark.parametrize(
    "later", ["sed -i s/one/uno/ a", "echo more >> new", "echo > b", "rm a", "mv d n; ln -s n d"]
)
def test_an_overlap_is_a_conflict(root, workspace, start, later):
    sh(root, "sed -i s/1/one/ a; echo > new; rm b; echo >> d/g")
    end = workspace.snapshot().id
    sh(root, later)
    with pytest.raises(txcommit.Conflict):
        workspace.rewind(start, end)


def test_an_edit_between_the_rewind_and_its_commit_is_a_conflict(root, workspace, start):
    sh(root, "echo > new")
    tx = workspace.rewind(start)
    sh(root, "echo work > new")
    with pytest.raises(txcommit.Conflict):
        tx.commit()


@pytest.mark.parametrize(
    ("before", "during", "after"),
    [
        ("echo 'data*' > .gitignore; mkdir data; echo x > data/x", "rm .gitignore", ""),
        ("", "echo 'data*' > .gitignore; mkdir data; echo x > data/x", ""),
        ("", "mkdir data; echo x > data/x", "echo 'data*' > .gitignore"),
        ("echo 'x' > .gitignore", "mkdir data; echo x > data/x; echo > data/y", ""),
        ("mkdir data; seq 99 > data/x", "echo x > data/x", ""),
    ],
)
def test_nothing_is_deleted_that_an_end_did_not_cover(root, before, during, after):
    plant(root, TREE)
    workspace = txcommit.Host([root], limits=txcommit.Limits(file_bytes=99)).open(root)
    sh(root, before)
    start = workspace.snapshot().id
    sh(root, during)
    end = workspace.snapshot().id
    sh(root, after)
    workspace.rewind(start, end).commit()
    assert tree_of(root / "data") == {"x": b"x\n"}


def test_paths_choose_files_and_folders(root, workspace, start):
    sh(root, "echo > a; echo > b; rm -r d; echo > new")
    workspace.rewind(start, paths=["a", root / "d/e/"]).commit()
    workspace.apply([{"op": "rewind", "since": start, "paths": ["new"]}])
    assert tree_of(root) | {"d/g": b"g"} == TREE | {"b": b"\n"}
    for paths, error in [("typo", txcommit.NotFound), ("../a", txcommit.OutsideAuthority)]:
        with pytest.raises(error):
            workspace.rewind(start, paths=paths)


def test_a_read_only_file_is_put_back(root, workspace):
    plant(root, {"f": b"old"})
    (root / "f").chmod(0o444)
    start = workspace.snapshot().id
    sh(root, "sed -i s/old/new/ f")
    workspace.revert(workspace.rewind(start).commit().id).commit()
    workspace.rewind(start).commit()
    assert (tree_of(root), mode_of(root / "f")) == ({"f": b"old"}, 0o444)


@needs_root
def test_owner_group_and_acl_come_back(root, workspace):
    plant(root, {"d/key": b"secret"})
    os.chown(root / "d/key", ORDINARY, TEAM)
    run_or_skip("setfacl", "-m", f"u:{STRANGER}:rwx,g::-,o::-", root / "d/key", root / "d")
    before = subprocess.check_output(["getfacl", "-Rn", "d"], cwd=root)
    start = workspace.snapshot().id
    shutil.rmtree(root / "d")
    workspace.rewind(start).commit()
    assert subprocess.check_output(["getfacl", "-Rn", "d"], cwd=root) == before


def test_git_is_left_alone_and_another_branch_is_refused(root, workspace):
    plant(root, TREE)
    for command in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "first"]):
        git(root, *command)
    start = workspace.snapshot().id
    sh(root, "echo > a")
    git(root, "commit", "-am", "the agent's")
    git(root, "switch", "-c", "other")
    elsewhere = workspace.snapshot().id
    with pytest.raises(txcommit.HeadMoved, match="'main'"):
        workspace.rewind(start)
    git(root, "switch", "main")
    with pytest.raises(txcommit.HeadMoved, match="'other'"):
        workspace.rewind(start, elsewhere)
    before = everything_in(root / ".git")
    workspace.rewind(start).commit()
    assert (tree_of(root), everything_in(root / ".git")) == (TREE, before)


def test_the_hosts_rules_hold(root, start):
    sh(root, "echo > a; echo > b")
    workspace = txcommit.Host([root], protect=["b"], require_read=True).open(root)
    with pytest.raises(txcommit.ProtectedPath):
        workspace.rewind(start)
    workspace.rewind(start, paths="a").commit()


def test_it_removes_nothing_that_could_not_be_brought_back(root, start):
    plant(root, {"large": os.urandom(9000)})
    workspace = txcommit.Host([root], history=txcommit.HistoryLimits(total_bytes=5000)).open(root)
    with pytest.raises(txcommit.LimitExceeded, match="until"):
        workspace.rewind(start)
    end = workspace.snapshot().id
    workspace.rewind(start, end).commit()
    workspace.rewind(end, start).commit()
    assert len(tree_of(root)["large"]) == 9000


# Two authors.


def replace(path, old, new):
    return {"op": "replace", "path": path, "old": old, "new": new}


@pytest.mark.parametrize("first", ["ours", "theirs"])
@pytest.mark.parametrize(
    "edits",
    [
        [replace("a", "7", "seven")],
        [{"op": "create", "path": "n/theirs", "data": "x"}, {"op": "delete", "path": "d"}],
        [{"op": "chmod", "path": "a", "mode": "755"}, {"op": "mkdir", "path": "m"}],
        [
            {"op": "move", "source": "d", "destination": "n"},
            {"op": "symlink", "path": "link", "target": "n"},
        ],
    ],
)
def test_another_authors_commit_stays(root, tmp_path, host, edits, first):
    plant(root, TREE)
    plant(twin := tmp_path / "twin", TREE)
    txcommit.Host([twin]).open(twin).apply(edits)
    ours, theirs = host.open(root, author="ours"), host.open(root, author="theirs")
    start = ours.snapshot().id
    for who in sorted(["ours", "theirs"], key=lambda it: it != first):
        if who == "theirs":
            theirs.apply(edits)
        else:
            ours.apply([replace("a", "1", "one")])
            sh(root, "rm b; echo > new")
    ours.rewind(start, ours.snapshot().id).commit()
    assert (tree_of(root), mode_of(root / "a")) == (tree_of(twin), mode_of(twin / "a"))
    ours.rewind(start, all_authors=True).commit()
    assert tree_of(root) == TREE


def test_our_edit_is_taken_out_of_a_file_that_they_moved(root, host, start):
    ours = host.open(root, author="ours")
    sh(root, "sed -i s/1/one/ a")
    host.open(root, author="theirs").apply([{"op": "move", "source": "a", "destination": "z"}])
    ours.rewind(start).commit()
    assert (tree_of(root)["z"], ours.exists("a")) == (LINES, False)


@pytest.mark.parametrize("edit", [replace("a", "one", "uno"), replace("new", "x", "y")])
def test_their_commit_on_top_of_our_work_is_a_conflict(root, host, start, edit):
    ours = host.open(root, author="ours")
    sh(root, "sed -i s/1/one/ a; echo x > new; rm b")
    host.open(root, author="theirs").apply([edit])
    with pytest.raises(txcommit.Conflict, match="'theirs'") as caught:
        ours.rewind(start)
    assert caught.value.paths == (edit["path"],)
    ours.rewind(start, paths="b").commit()


@pytest.mark.parametrize(
    "history", [None, txcommit.HistoryLimits(1), txcommit.HistoryLimits(9, 600)]
)
def test_so_is_one_that_the_history_has_lost(root, start, history):
    host = txcommit.Host([root], history=history)
    ours, theirs = host.open(root, author="ours"), host.open(root, author="theirs")
    theirs.apply([{"op": "write", "path": "a", "data": os.urandom(999)}])
    for number in range(2):
        ours.apply([{"op": "create", "path": str(number)}])
    with pytest.raises(txcommit.Conflict, match="another author"):
        txcommit.Host([root]).open(root, author="ours").rewind(start)


def test_our_own_forgotten_commits_stop_nothing(root, start):
    ours = txcommit.Host([root], history=txcommit.HistoryLimits(1)).open(root, author="ours")
    for number in range(3):
        ours.apply([{"op": "create", "path": str(number)}])
    ours.rewind(start).commit()
    assert tree_of(root) == TREE


def test_a_person_rewinds_an_agents_snapshot_as_that_agent(root, host, workspace):
    agent = host.open(root, author="agent")
    start = agent.snapshot().id
    agent.apply([{"op": "create", "path": "f"}])
    workspace.rewind(start).commit()
    assert tree_of(root) == {}
