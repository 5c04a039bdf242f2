"""What was private stays private, however it is made again."""

import os
import shutil

import pytest

import txcommit
from tests.trees import mode_of, plant, tree_of


@pytest.fixture(autouse=True)
def start(root):
    plant(root, {"vault/sub/f": b"f", "vault/g": b"g", "open/key": b"key", "open/ssh/id": b"id"})
    for name, mode in {"vault": 0o700, "open/key": 0o600, "open/ssh": 0o750}.items():
        (root / name).chmod(mode)


def modes(root, *names):
    return [mode_of(root / name) for name in names]


def test_a_new_folder_hides_what_it_gets_from_a_private_one(root, workspace):
    with workspace.begin() as tx:
        tx.move("vault/sub/f", "x/f")
        tx.move("open/ssh/id", "y/z/id")
        tx.move("open/key", "public/key")
    assert modes(root, "x", "y", "y/z", "public") == [0o700, 0o755, 0o750, 0o755]


def test_a_folder_that_a_patch_renames_file_by_file_keeps_its_modes(root, workspace):
    rename = "diff --git a/{0} b/{1}\nsimilarity index 100%\nrename from {0}\nrename to {1}\n"
    with workspace.begin() as tx:
        tx.apply_patch("".join(rename.format(f"vault/{n}", f"safe/{n}") for n in ("sub/f", "g")))
    assert modes(root, "safe", "safe/sub") == [0o700, 0o755]
    assert not (root / "vault").exists()


def test_a_move_inside_a_private_folder_makes_ordinary_folders(root, workspace):
    with workspace.begin() as tx:
        tx.move("vault/g", "vault/new/g")
    assert mode_of(root / "vault/new") == 0o755


def test_undo_and_drop_take_the_narrowing_back(root, workspace):
    with workspace.begin() as tx:
        tx.write("x/readme", "")
        tx.move("vault/g", "x/g")
        tx.undo()
        tx.move("vault/g", "y/g")
        tx.drop("y/g")
    assert mode_of(root / "x") == 0o755
    assert not (root / "y").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="gives a folder another group")
def test_the_rights_of_a_group_go_to_that_group_alone(root, workspace):
    plant(root, {"team/h": b""})
    os.chown(root / "team", 0, 61001)
    (root / "team").chmod(0o750)
    with workspace.begin() as tx:
        tx.copy = lambda *paths: tx._stage({"op": "copy"}, lambda tree: tree.copy(*paths))
        tx.copy("team/h", "one/h")
        tx.move("team/h", "both/h")
        tx.move("open/ssh/id", "both/id")
    assert ((root / "one").stat().st_gid, *modes(root, "one", "both")) == (61001, 0o750, 0o700)


@pytest.mark.parametrize("delete_first", [False, True])
def test_what_is_made_again_in_a_moved_folder_stays_private(root, workspace, delete_first):
    with workspace.begin() as tx:
        if not delete_first:
            tx.move("open", "new")
        for name in ("key", "ssh"):
            tx.delete(f"open/{name}" if delete_first else f"new/{name}")
        if delete_first:
            tx.move("open", "new")
        tx.write("new/key", "2")
        tx.write("new/ssh/id", "2")
    assert modes(root, "new/key", "new/ssh") == [0o600, 0o750]


def test_a_new_file_or_folder_that_is_moved_over_a_private_one_is_private(root, workspace):
    with workspace.begin() as tx:
        tx.write("next/key", "2")
        tx.write("next/ssh/id", "2")
        tx.delete("open")
        tx.move("next", "open")
    assert modes(root, "open/key", "open/ssh") == [0o600, 0o750]


def test_a_rebase_follows_what_was_made_private_meanwhile(root, workspace):
    plant(root, {"moved/f": b"", "left/f": b"", "copied": b"", "remade": b"1"})
    tx = workspace.begin()
    tx.move("moved", "a")
    tx.move("left/f", "b/f")
    tx._stage({"op": "copy"}, lambda tree: tree.copy("copied", "c"))
    tx.delete("remade")
    tx.create("remade", "2")
    for name, mode in {"moved": 0o700, "left": 0o700, "copied": 0o600, "remade": 0o600}.items():
        (root / name).chmod(mode)
    tx.rebase()
    tx.commit()
    assert modes(root, "a", "b", "c", "remade") == [0o700, 0o700, 0o600, 0o600]


def test_a_rebase_into_a_private_folder_that_has_gone_makes_it_private(root, workspace):
    tx = workspace.begin()
    tx.create("vault/sub/new", "secret")
    shutil.rmtree(root / "vault")
    tx.rebase()
    tx.commit()
    assert modes(root, "vault", "vault/sub") == [0o700, 0o755]


def test_a_revert_leaves_private_what_was_made_so_after_the_commit(root, workspace):
    plant(root, {"d/f": b"", "remade": b"1"})
    with workspace.begin() as tx:
        tx.move("d", "e")
        tx.delete("remade")
        tx.create("remade", "2")
    (root / "e").chmod(0o700)
    (root / "remade").chmod(0o600)
    workspace.revert(tx.receipt.id).commit()
    assert modes(root, "d", "remade") == [0o700, 0o600]


def test_a_revert_restores_a_replaced_folder_around_a_file_that_stayed(root, workspace):
    before = tree_of(root)
    with workspace.begin() as tx:
        tx.move("vault/g", "open/g")
        tx.delete("vault")
        tx.move("open", "vault")
    workspace.revert(tx.receipt.id).commit()
    assert (tree_of(root), modes(root, "vault", "open")) == (before, [0o700, 0o755])


def test_a_revert_does_not_put_private_files_into_a_folder_that_is_open_now(root, workspace):
    with workspace.begin() as tx:
        tx.delete("vault")
    plant(root, {"vault/later": b""})
    with pytest.raises(txcommit.Conflict, match="open to more users"):
        workspace.revert(tx.receipt.id)
