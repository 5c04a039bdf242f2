import errno
import os
import shutil
import subprocess

import pytest

import txcommit
from tests.trees import FOLDER, Link, git, plant, tree_of
from txcommit.fs import native

EDIT = [{"op": "create", "path": "new"}]


@pytest.fixture(
    params=[
        "checkout",
        "subfolder",
        "worktree",
        "packed",
        "linked head",
        "linked folder",
        "apart",
        "reftable",
        "reftable worktree",
    ]
)
def folder(request, root):
    plant(root, {"sub/f": b""})
    options = ["--ref-format=reftable"] if "reftable" in request.param else []
    if request.param == "apart":  # The layout of a submodule.
        options = [f"--separate-git-dir={root}.git"]
    try:
        git(root, "init", "-b", "main", *options)
    except subprocess.CalledProcessError:
        pytest.skip("reftable needs git 2.45")
    if request.param == "linked head":
        git(root, "config", "core.preferSymlinkRefs", "true")
        (root / ".git/HEAD").unlink()
        (root / ".git/HEAD").symlink_to("refs/heads/main")
    if request.param == "linked folder":
        (root / ".git").symlink_to((root / ".git").rename(f"{root}.git"))
    git(root, "add", ".")
    git(root, "commit", "-m", "first")
    if request.param == "packed":
        git(root, "pack-refs", "--all")
    if "worktree" in request.param:
        git(root, "worktree", "add", "-b", "side", "tree")
        return root / "tree"
    return root / "sub" if request.param == "subfolder" else root


@pytest.mark.parametrize("switch", [("-c", "other"), ("--detach",)])
def test_a_branch_switch_since_begin_is_refused(host, folder, switch):
    tx = host.open(folder).begin()
    tx.create("new")
    git(folder, "switch", *switch)
    with pytest.raises(txcommit.HeadMoved):
        tx.commit()
    assert "new" not in tree_of(folder)
    git(folder, "switch", "-")
    git(folder, "commit", "--allow-empty", "-m", "a commit on the same branch is no switch")
    tx.commit()


def test_expected_head_is_a_commit_or_a_branch(host, folder):
    workspace = host.open(folder)
    earlier = git(folder, "rev-parse", "HEAD").decode().strip()
    branch = git(folder, "branch", "--show-current").decode().strip()
    for expected in (earlier, earlier[:7], branch, f"refs/heads/{branch}"):
        workspace.begin().commit(expected_head=expected)
    git(folder, "commit", "--allow-empty", "-m", "second")
    for expected in (earlier, "elsewhere", ""):
        with pytest.raises(txcommit.HeadMoved):
            workspace.apply(EDIT, expected_head=expected)


def test_expected_head_outside_a_checkout_is_refused(workspace):
    with pytest.raises(txcommit.HeadMoved, match="not a git checkout"):
        workspace.apply(EDIT, expected_head="main")


@pytest.fixture
def checkout(root):
    plant(root, {"sub/f": b""})
    git(root, "init", "-b", "main")
    git(root, "commit", "--allow-empty", "-m", "first")
    return root


def staged(folder):
    tx = txcommit.transaction(folder)
    tx.create("new")
    return tx


def refused(tx, saying, **options):
    with pytest.raises(txcommit.HeadMoved, match=saying):
        tx.commit(**options)


def test_a_repository_that_appears_or_vanishes_is_refused(root):
    before = staged(root)
    git(root, "init", "-b", "main")
    refused(before, "was not a git checkout")
    after = staged(root)
    shutil.rmtree(root / ".git")
    refused(after, "is now not a git checkout")
    before.commit()


def test_a_nearer_repository_that_appears_is_refused(checkout):
    tx = staged(checkout / "sub")
    git(checkout / "sub", "init", "-b", "main")
    refused(tx, "sub/.git")


@pytest.mark.parametrize("marker", [FOLDER, b"", b"gitdir: /nowhere\n", Link("nowhere")])
def test_a_marker_that_is_no_repository_does_not_hide_the_one_above(checkout, marker):
    plant(checkout, {"sub/.git": marker})
    tx = staged(checkout / "sub")
    git(checkout, "switch", "-c", "other")
    refused(tx, "'other'")
    git(checkout, "switch", "main")
    tx.commit()


@pytest.mark.parametrize("content", [b"", b"\0" * 21])
def test_a_damaged_head_is_refused(checkout, content):
    plant(checkout, {".git/HEAD": content})
    refused(staged(checkout), "damaged")


class Forbidding:
    """The native file system, for a user who may not open one path or name."""

    def __init__(self, ending):
        self._fs, self._ending = native(), ending

    def __getattr__(self, name):
        def call(*arguments, **options):
            if name.startswith("open") and str(arguments[-1]).endswith(self._ending):
                raise PermissionError(errno.EACCES, "Permission denied")
            return getattr(self._fs, name)(*arguments, **options)

        return call


@pytest.mark.parametrize("ending", ["HEAD", "project/.git"])
def test_an_unreadable_head_is_refused(checkout, ending):
    refused(txcommit.transaction(checkout, fs=Forbidding(ending)), "may not read")


def test_a_private_repository_further_up_is_refused_only_if_it_was_touched(checkout):
    os.utime(checkout / ".git", (0, 0))
    first, second = (
        txcommit.transaction(checkout / "sub", fs=Forbidding("project/.git")) for _ in "12"
    )
    first.commit()
    git(checkout, "switch", "-c", "other")
    refused(second, "may not read")


def test_the_variables_of_another_repository_do_not_mislead(checkout, tmp_path, monkeypatch):
    git(tmp_path, "init", "-b", "main", "elsewhere")
    monkeypatch.chdir(checkout / "sub")
    with monkeypatch.context() as hook:
        hook.setenv("GIT_DIR", str(tmp_path / "elsewhere/.git"))
        hook.setenv("GIT_CEILING_DIRECTORIES", str(checkout))
        tx = staged(checkout / "sub")
    git(checkout, "switch", "-c", "other")
    refused(tx, "'other'")


def test_a_repository_that_only_the_environment_names_is_watched(checkout, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_DIR", str((checkout / ".git").rename(tmp_path / "apart.git")))
    monkeypatch.setenv("GIT_WORK_TREE", str(checkout))
    tx = staged(checkout / "sub")
    git(checkout, "switch", "-c", "other")
    refused(tx, "'other'")


@pytest.mark.parametrize("broken", [None, "#!/bin/sh\necho no >&2; exit 128\n"])
def test_a_reftable_without_git_is_refused_once_a_reference_changes(
    root, tmp_path, monkeypatch, broken
):
    plant(root, {".git/HEAD": b"ref: refs/heads/.invalid\n", ".git/reftable/tables.list": b"1\n"})
    monkeypatch.setenv("PATH", str(tmp_path))
    if broken:
        (tmp_path / "git").write_text(broken)
        (tmp_path / "git").chmod(0o755)
    txcommit.transaction(root).commit()
    tx = staged(root)
    refused(tx, "reftable", expected_head="main")
    plant(root, {".git/reftable/tables.list": b"1\n2\n"})
    refused(tx, "reftable")
