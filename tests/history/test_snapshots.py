"""A snapshot records the tree as it is, and only reads it."""

import mmap
import os
import shutil
import subprocess
import time

import pytest

import txcommit
from tests.faults import Meddled, at_call, crash_applying, dying_when
from tests.files.users import ORDINARY, needs_root
from tests.stores import Unmarked, in_both_places
from tests.trees import FOLDER, Link, everything_in, git, mode_of, plant, tree_of
from txcommit.history import snapshots as store
from txcommit.worktree import snapshotting

TREE = {"a": b"a\r\n", "d/e/f": b"\0\xff", "empty": FOLDER, "link": Link("a"), "caf\udce9": b""}


def changed(workspace, *ends):
    return {file.path: file.kind for file in workspace.changes(*ends).files}


def settle():
    time.sleep(0.03)


def space(state):
    return sum(path.stat().st_size for path in state.glob("projects/*/history/snapshots/*"))


def stamps(root):
    paths = [root, *root.rglob("*")]
    return [(it, it.lstat().st_ctime_ns, os.listxattr(it, follow_symlinks=False)) for it in paths]


@in_both_places
def test_it_only_reads_the_project_and_is_private(root, workspace, state):
    plant(root, TREE)
    git(root, "init")
    before = stamps(root)
    snapshot = workspace.snapshot("first")
    assert (stamps(root), workspace.snapshots()) == (before, [snapshot])
    assert (snapshot.label, snapshot.author, snapshot.skipped) == ("first", None, {})
    assert {mode_of(path) & 0o077 for path in state.rglob("*")} == {0}


def test_everything_comes_back_after_all_is_deleted(root, workspace):
    plant(root, TREE | {".gitignore": b"*.log", "kept.log": b"", "in/f": b"nested"})
    (root / "a").chmod(0o750)
    (root / "d").chmod(0o700)
    for folder in (root, root / "in"):
        git(folder, "init")
    git(root, "add", "--force", "kept.log")
    before, start = tree_of(root), workspace.snapshot()
    settle()
    subprocess.run(["find", root, "-mindepth", "1", "-delete"], check=True)
    workspace.rewind(start.id).commit()
    assert (everything_in(root), mode_of(root / "a"), mode_of(root / "d")) == (before, 0o750, 0o700)


def test_what_is_left_out_is_named(root):
    plant(root, {".gitignore": b"out/\n*.log", "out/f": b"", "d/x.log": b"", "large": bytes(99)})
    os.mkfifo(root / "fifo")
    plant(root, {"busy": b"", "private/f": b"", "key": b""})

    def meddle(name, arguments):
        if name in ("open_file", "open_folder") and arguments[1] in ("private", "key"):
            raise PermissionError(13, "Permission denied")
        if name == "read_whole":
            with open(root / "busy", "ab") as file:
                file.write(b"x")

    host = txcommit.Host([root], limits=txcommit.Limits(file_bytes=50), fs=Meddled(meddle))
    skipped = host.open(root).snapshot().skipped
    assert skipped == txcommit.Host([root]).open(root).snapshots()[0].skipped
    assert skipped == {"out": "ignored", "d/x.log": "ignored", "large": "too_large"} | {
        "fifo": "special",
        "busy": "changing",
        "private": "unreadable",
        "key": "unreadable",
    }


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("restart", [False, True])
def test_a_rewrite_with_the_same_size_and_time_is_seen(root, workspace, is_old, restart):
    plant(root, {"f": b"0"})
    for content in (b"1", b"2", b"3"):
        if is_old:
            settle()
        start, stat = workspace.snapshot(), (root / "f").stat()
        plant(root, {"f": content})
        os.utime(root / "f", ns=(stat.st_atime_ns, stat.st_mtime_ns))
        workspace = txcommit.Host([root]).open(root) if restart else workspace
        assert changed(workspace, start.id, workspace.snapshot().id) == {"f": "modified"}


def test_so_is_a_second_write_through_a_memory_map(root, workspace):
    plant(root, {"f": b"0"})
    with open(root / "f", "r+b") as file, mmap.mmap(file.fileno(), 1) as memory:
        memory[0:1] = b"1"
        settle()
        start = workspace.snapshot()
        memory[0:1] = b"2"
        assert changed(workspace, start.id) == {"f": "modified"}


def test_an_unchanged_tree_is_neither_read_nor_stored_again(root, state, workspace):
    plant(root, {f"d{n % 9}/{n}": os.urandom(2000) for n in range(99)})
    settle()
    workspace.snapshot()
    first, opened = space(state), []
    shutil.copytree(root / "d0", root / "copy")
    fs = Meddled(lambda name, arguments: name == "open_file" and opened.append(arguments[1]))
    txcommit.Host([root], fs=fs).open(root).snapshot()
    assert sorted(name for name in opened if name.isdigit()) == sorted(os.listdir(root / "copy"))
    assert space(state) - first < first / 20


def test_a_read_error_fails_it_whole(root):
    plant(root, TREE)

    def fail():
        raise OSError(5, "Input/output error")

    workspace = txcommit.Host([root], fs=at_call("read_whole", 2, fail)).open(root)
    with pytest.raises(txcommit.IoError):
        workspace.snapshot()
    assert workspace.snapshots() == []


@pytest.fixture
def large(root, monkeypatch):
    monkeypatch.setattr(store, "PACK_BYTES", 1)
    monkeypatch.setattr("txcommit.history.contents.BLOCK_BYTES", 5000)
    plant(root, files := {str(n): os.urandom(2000) for n in range(40)})
    settle()
    return files


def test_a_cancelled_one_resumes(root, workspace, large):
    def cancel(files, _):
        if files == 30:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        workspace.snapshot(progress=cancel)
    again, told = txcommit.Host([root]).open(root), []
    assert again.snapshots() == []
    start = again.snapshot(progress=lambda *numbers: told.append(numbers))
    assert told[-1] == (10, 20_000)
    for name in large:
        (root / name).unlink()
    again.rewind(start.id).commit()
    assert tree_of(root) == large


def test_a_long_one_lets_commits_and_pruning_in_and_holds_none_by_half(root, large, monkeypatch):
    monkeypatch.setattr(snapshotting, "_LOCKED_READING_S", 0)
    other, done = txcommit.Host([root], lock_timeout=0).open(root), []

    def meddle(files, _):
        if files == 20 and not done:
            done.append(other.apply([{"op": "write", "path": it, "data": b"new"} for it in large]))
            other.purge_history()

    workspace = txcommit.Host([root]).open(root)
    start = workspace.snapshot(progress=meddle)
    plant(root, large)
    other.rewind(start.id).commit()
    assert tree_of(root) == dict.fromkeys(large, b"new")


def test_a_crash_is_recovered_first(root, workspace):
    plant(root, old := {"a": b"old", "b": b"old"})
    start = workspace.snapshot()
    edits = [{"op": "write", "path": path, "data": "new"} for path in old]
    assert crash_applying(root, edits, dying_when(lambda: tree_of(root) != old))
    assert changed(workspace, start.id, workspace.snapshot().id) == {}


@pytest.mark.parametrize("fs", [None, Unmarked()])
@pytest.mark.parametrize("commits", [False, True])
def test_snapshots_follow_the_project_and_never_its_path(root, fs, commits):
    plant(root, TREE)
    workspace = txcommit.Host([root], fs=fs).open(root)
    start = workspace.snapshot()
    if commits:
        workspace.apply([{"op": "delete", "path": "a"}])
    moved = root.rename(root.with_name("moved"))
    plant(root, {"stranger": b""})
    assert workspace.snapshots() == []
    with pytest.raises(txcommit.NotFound):
        workspace.rewind(start.id)
    txcommit.Host([moved], fs=fs).open(moved).rewind(start.id).commit()
    assert tree_of(moved) == TREE


def test_a_fresh_clone_into_the_folder_has_none(root, tmp_path, workspace):
    plant(origin := tmp_path / "origin", {"readme": b""})
    for command in (["init"], ["add", "."], ["commit", "-m", "first"]):
        git(origin, *command)
    plant(root, {".env": b"secret"})
    workspace.snapshot()
    (root / ".env").unlink()
    settle()
    git(root, "clone", origin, ".")
    assert workspace.snapshots() == []


@needs_root
def test_roots_are_closed_to_the_owner_of_the_state_directory(root, state, workspace):
    os.chown(state.parent, ORDINARY, ORDINARY)
    plant(root, {"shadow": b"secret"})
    settle()
    workspace.snapshot()
    held = list(state.glob("projects/*/history/snapshots/*"))
    assert {(path.stat().st_uid, mode_of(path)) for path in held} == {(0, 0o600)}


@pytest.mark.parametrize(
    ("options", "label", "error"),
    [
        ({"read_only": True}, None, txcommit.ReadOnlyHost),
        ({"history": None}, None, txcommit.InvalidConfig),
        ({}, 7, txcommit.InvalidEdit),
        ({"history": txcommit.HistoryLimits(snapshot_bytes=9000)}, None, txcommit.LimitExceeded),
    ],
)
def test_what_refuses_it(root, large, options, label, error):
    workspace = txcommit.Host([root], **options).open(root)
    with pytest.raises(error):
        workspace.snapshot(label)
    assert workspace.snapshots() == []
