"""The calls that only a patch makes."""

import os

import pytest

import txcommit
from tests.trees import mode_of, plant, tree_of


def copy(tx, source, destination):
    tx._stage({"op": "copy"}, lambda tree: tree.copy(source, destination))


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o400, 0o755])
def test_a_copy_is_another_file_with_the_same_permissions(root, workspace, mode):
    plant(root, {"a": b"1"})
    (root / "a").chmod(mode)
    with workspace.begin() as tx:
        copy(tx, "a", "d/b")
    assert tree_of(root) == {"a": b"1", "d/b": b"1"}
    assert mode_of(root / "d/b") == mode
    assert not os.path.samefile(root / "a", root / "d/b")


def test_a_copy_never_overwrites_and_takes_no_folder(root, workspace):
    plant(root, {"a": b"1", "d/b": b"2"})
    tx = workspace.begin()
    with pytest.raises(txcommit.AlreadyExists):
        copy(tx, "a", "d/b")
    with pytest.raises(txcommit.NotAFile):
        copy(tx, "d", "e")


@pytest.mark.parametrize("make", ["mkdir", "touch"])
def test_the_prefix_starts_at_the_nearest_checkout(root, host, make):
    (root / "inner/src/app").mkdir(parents=True)

    def prefix(path):
        return host.open(root / path).begin()._tree.repository_prefix()

    (root / ".git").mkdir()
    assert (prefix("."), prefix("inner/src")) == ("", "inner/src")
    getattr(root / "inner/.git", make)()
    assert (prefix("inner"), prefix("inner/src/app")) == ("", "src/app")
