import pytest

import txcommit
from tests.trees import git, plant, tree_of

EDIT = [{"op": "create", "path": "new"}]


@pytest.fixture(params=["checkout", "subfolder", "worktree", "packed"])
def folder(request, root):
    plant(root, {"sub/f": b""})
    git(root, "init", "-b", "main")
    git(root, "add", ".")
    git(root, "commit", "-m", "first")
    if request.param == "packed":
        git(root, "pack-refs", "--all")
    if request.param == "worktree":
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
