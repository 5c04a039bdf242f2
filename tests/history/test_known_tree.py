"""A snapshot that passes over unchanged folders is the same as one that reads everything."""

import random
import shutil
import subprocess
import time
from contextlib import suppress

import pytest

import txcommit
from tests.faults import Meddled
from tests.trees import plant
from txcommit.fs import native
from txcommit.history.snapshots import Snapshots

FOLDERS = ["", "a/", "a/b/", "a/b/c/", "d/", "d/b/"]
RULES = [b"", b"*.log\n", b"b/\n", b"*\n", b"!x.log\n", b"c\n.gitignore\n"]


class Cancelled(Exception):
    pass


def settle():
    time.sleep(0.03)


def root_of_the_last(state):
    (folder,) = state.glob("projects/*/history/snapshots")
    (store := Snapshots(native(), folder.as_posix())).refresh()
    return store.listed()[-1].record.root.version


def change(root, chance):
    folder, other = (root / chance.choice(FOLDERS) for _ in range(2))
    file = folder / chance.choice(["x", "x.log"])

    def git(*arguments):
        subprocess.run(["git", "-C", folder, *arguments], capture_output=True)

    folder.mkdir(parents=True, exist_ok=True)
    chance.choice(
        [
            *[lambda: file.write_bytes(chance.randbytes(4))] * 3,
            *[lambda: (folder / ".gitignore").write_bytes(chance.choice(RULES))] * 3,
            lambda: (root / ".git/info/exclude").write_bytes(chance.choice(RULES)),
            lambda: file.unlink(),
            lambda: file.chmod(chance.choice([0o600, 0o755])),
            lambda: folder.chmod(chance.choice([0o700, 0o755])),
            lambda: (folder / "link").symlink_to("x"),
            lambda: folder != root and shutil.rmtree(folder),
            lambda: folder.rename(other),
            lambda: git("init"),
            lambda: git("add", "-f", file.name),
            lambda: git("rm", "--cached", file.name),
        ]
    )()


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed.")
@pytest.mark.parametrize("seed", range(3))
def test_after_random_changes_cancels_restarts_and_pruning(root, state, tmp_path, seed):
    chance, workspace = random.Random(seed), txcommit.Host([root]).open(root)
    plant(root, {folder + name: b"first" for folder in FOLDERS for name in ("x", "x.log")})
    subprocess.run(["git", "init", "-q", root], check=True)

    def cancel(*_):
        if chance.random() < 0.3:
            raise Cancelled

    for number in range(25):
        for _ in range(chance.randint(1, 3)):
            with suppress(OSError):
                change(root, chance)
        settle()
        if chance.random() < 0.3:
            with suppress(Cancelled):
                workspace.snapshot(progress=cancel)
        if chance.random() < 0.1:
            workspace.prune_history(txcommit.HistoryLimits(snapshots=chance.randint(0, 1)))
        if chance.random() < 0.4:
            workspace = txcommit.Host([root]).open(root)
        fresh = txcommit.Host([root], state_dir=tmp_path / str(number)).open(root).snapshot()
        assert workspace.snapshot().skipped == fresh.skipped, number
        assert root_of_the_last(state) == root_of_the_last(tmp_path / str(number)), number


def test_a_new_host_enters_only_the_folders_that_lead_to_a_change(root):
    plant(root, {f"{folder}x": b"first" for folder in FOLDERS})
    settle()
    start = txcommit.Host([root]).open(root).snapshot().id
    plant(root, {"d/b/x": b"later"})
    calls = []
    workspace = txcommit.Host([root], fs=Meddled(lambda *call: calls.append(call))).open(root)
    end = workspace.snapshot().id
    assert {"a", "d"} & {given[1] for name, given in calls if name == "open_folder"} == {"d"}
    assert [file.path for file in workspace.changes(start, end).files] == ["d/b/x"]


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed.")
def test_rules_that_change_no_stamp_are_seen(root, workspace):
    plant(root, {"a/.gitignore": b"*\n", "a/x": b"", "b/.gitignore": b"x\n", "b/x": b""})
    subprocess.run(["git", "init", "-q", root / "b"], check=True)
    settle()
    assert set(workspace.snapshot().skipped) == {"a/.gitignore", "a/x", "b/x"}
    (root / "a/.gitignore").write_bytes(b".*\n")
    subprocess.run(["git", "-C", root / "b", "add", "-f", "x"], check=True)
    assert set(workspace.snapshot().skipped) == {"a/.gitignore"}
