import errno
import os

import pytest

import txcommit
from tests.faults import at_call, crash
from tests.files.users import mounted, needs_root
from tests.trees import mode_of, plant, tree_of

pytestmark = needs_root

OLD = {"a": b"old", "m/b": b"old", "m/c": b"old", "m/d/e": b"old", "z": b"old z"}
NEW = {"a": b"new", "m/b": b"new", "m/n/e": b"old", "m/z": b"old z", "m/made": b"new"}
STAGING = """
    tx.write("a", "new"); tx.write("m/b", "new"); tx.delete("m/c")
    tx.move("m/d", "m/n"); tx.move("z", "m/z"); tx.create("m/made", "new")
"""


def mount_of(kind, source, point):
    source.mkdir()
    point.mkdir(exist_ok=True)
    return mounted(
        *{
            "tmpfs": ["mount", "-t", "tmpfs", "-o", "mode=777", "none"],
            "bind": ["mount", "--bind", source],
            "fuse": ["bindfs", source],
            "bare fuse": ["bindfs", "--chown-deny", "--chgrp-deny", "--xattr-none", source],
        }[kind],
        point,
    )


def stage(tx):
    exec(STAGING.replace("\n    ", "\n"), {"tx": tx})


def test_a_file_that_is_a_mount_point_is_written_in_place(folder, change):
    plant(folder.parent, {"project/f": b"", "source": b"the old content"})
    with mounted("mount", "--bind", folder.parent / "source", folder / "f"):
        change("f", "new")
        assert tree_of(folder) == {"f": b"new"}
    assert (folder.parent / "source").read_bytes() == b"new"


@pytest.mark.parametrize("kind", ["tmpfs", "bind", "fuse", "bare fuse"])
def test_another_mount_is_committed_in_the_same_transaction(folder, kind):
    with mount_of(kind, folder.parent / "source", folder / "m"):
        plant(folder, OLD)
        (folder / "z").chmod(0o750)
        with txcommit.transaction(folder) as tx:
            stage(tx)
        assert (tree_of(folder), mode_of(folder / "m/z")) == (NEW, 0o750)


@pytest.mark.parametrize("kind", ["tmpfs", "fuse"])
@pytest.mark.parametrize("at", [("copy_metadata", 2), ("copy_metadata", 3), ("rename", 2)])
def test_a_crash_leaves_nothing_on_the_other_mount(root, tmp_path, state, kind, at):
    with mount_of(kind, tmp_path / "source", root / "m"):
        plant(root, OLD)
        crash(root, state, STAGING, at=at)
        assert tree_of(root) != OLD
        assert txcommit.Host([root]).server_status().recovery == ()
        assert tree_of(root) == OLD


def test_bytes_set_aside_on_another_mount_are_named(root, tmp_path, host):
    def fail():
        plant(root, {"m/b": b"theirs"})
        raise OSError(errno.EIO, "Input/output error")

    with mount_of("tmpfs", tmp_path / "source", root / "m"):
        plant(root, OLD)
        tx = txcommit.transaction(root, fs=at_call("rename", 1, fail))
        stage(tx)
        with pytest.raises(txcommit.IoError) as caught:
            tx.commit()
        (kept,) = caught.value.preserved
        assert tree_of(root) == OLD | {os.path.relpath(kept, root): b"theirs"}
        assert host.server_status().recovery[0].preserved == (kept,)


def test_a_mount_point_is_never_moved_or_emptied(root, tmp_path):
    (root / "d").mkdir()
    with mount_of("tmpfs", tmp_path / "source", root / "d/m"):
        plant(root, {"d/m/f": b"on the mount"})
        with pytest.raises(txcommit.IoError, match="mount point"), txcommit.transaction(root) as tx:
            tx.delete("d")
        assert tree_of(root) == {"d/m/f": b"on the mount"}


@pytest.mark.parametrize("kind", ["fuse", "bare fuse"])
def test_a_workspace_on_fuse_commits_and_says_what_is_weaker(folder, change, kind):
    with mount_of(kind, folder.parent / "source", folder):
        change("d/f", "created")
        (folder / "d/f").chmod(0o750)
        change("d/f", "replaced")
        assert (tree_of(folder), mode_of(folder / "d/f")) == ({"d/f": b"replaced"}, 0o750)
        status = txcommit.Host([folder]).server_status()
    assert (status.recovery, status.volumes[0].file_system) == ((), "fuse")
    assert "without exchange" in status.volumes[0].weaker[0]


def test_a_crash_on_fuse_is_recovered(root, tmp_path, state):
    with mount_of("fuse", tmp_path / "source", root):
        plant(root, OLD)
        crash(root, state, STAGING, at=("rename", 2))
        assert tree_of(root) not in (OLD, NEW)
        txcommit.Host([root])
        assert tree_of(root) == OLD


def test_status_covers_a_mount_inside_the_workspace(root, tmp_path, host, workspace):
    with mount_of("fuse", tmp_path / "source", root / "m"):
        workspace.apply([{"op": "create", "path": "m/f"}])
        volumes = {each.path: each.file_system for each in host.server_status().volumes}
    assert volumes[str(root / "m")] == "fuse"


def overlay(tmp_path, upper=None):
    upper = upper or tmp_path
    for folder in (upper / "upper", upper / "work", tmp_path / "merged"):
        folder.mkdir(exist_ok=True)
    layers = f"lowerdir={tmp_path}/lower,upperdir={upper}/upper,workdir={upper}/work"
    options = f"{layers},redirect_dir=off,xino=off"
    return mounted("mount", "-t", "overlay", "-o", options, "none", tmp_path / "merged")


IMAGE = {"a": b"old", "d/f": b"old f\n", "d/e/g": b"old g", "k/only": b"1\n"}
FOLDER_EDITS = {
    "move": ("tx.move('d', 'n')", {"n/f": IMAGE["d/f"], "n/e/g": IMAGE["d/e/g"]}, "d/"),
    "delete": ("tx.delete('d')", {}, "d/"),
    "to a file": ("tx.delete('d'); tx.write('d', 'file')", {"d": b"file"}, "d/"),
    "over another": ("tx.delete('d'); tx.move('k', 'd')", {"d/only": b"1\n"}, ("d/", "k/")),
    "last file": (r"tx.apply_patch('--- a/k/only\n+++ /dev/null\n@@ -1 +0,0 @@\n-1\n')", {}, "k/"),
}


@pytest.mark.parametrize("state_in_overlay", [False, True])
@pytest.mark.parametrize("edit", FOLDER_EDITS)
def test_a_folder_of_a_containers_image_changes_and_comes_back(tmp_path, edit, state_in_overlay):
    plant(tmp_path / "lower/project", IMAGE)
    (tmp_path / "lower/project/d/e").chmod(0o750)
    staging, added, gone = FOLDER_EDITS[edit]
    root, state = tmp_path / "merged/project", tmp_path / ("merged/s" if state_in_overlay else "s")
    with overlay(tmp_path), txcommit.Host([root], state_dir=state) as host:
        tx = host.open(root).begin()
        exec(staging, {"tx": tx})
        receipt = tx.commit()
        assert tree_of(root) == {p: it for p, it in IMAGE.items() if not p.startswith(gone)} | added
        host.open(root).revert(receipt.id).commit()
        assert (tree_of(root), mode_of(root / "d/e")) == (IMAGE, 0o750)
        assert host.server_status(detail="full").preserved == ()


@pytest.mark.parametrize("at", [("rename", 1), ("rename", 2), ("remove_folder", 2), ("rename", 3)])
def test_a_crash_on_overlayfs_is_recovered_after_a_remount(tmp_path, state, at):
    plant(tmp_path / "lower/project", IMAGE)
    root = tmp_path / "merged/project"
    # With its layers on two file systems, a folder has a new number at each mount.
    with mount_of("tmpfs", tmp_path / "source", tmp_path / "other"):
        with overlay(tmp_path, tmp_path / "other"):
            crash(root, state, "tx.write('a', 'new'); tx.move('d', 'n')", at=at)
            assert tree_of(root) != IMAGE
        with overlay(tmp_path, tmp_path / "other"):
            tree_of(tmp_path / "merged")
            assert txcommit.Host([root]).server_status().recovery == ()
            assert tree_of(root) == IMAGE


def test_a_crash_that_was_built_into_an_image_is_rolled_back(tmp_path):
    plant(lower := tmp_path / "lower/project", IMAGE)
    at = "exchange", 1
    crash(lower, tmp_path / "lower/s", "tx.write('0/new', 'new'); tx.write('a', 'new')", at=at)
    assert tree_of(lower) == IMAGE | {"0/new": b"new"}
    root = tmp_path / "merged/project"
    with overlay(tmp_path), txcommit.Host([root], state_dir=tmp_path / "merged/s") as host:
        for entry in host.server_status().recovery:
            if entry.workspace == str(root):
                host.resolve(entry.id, "restore")
        assert tree_of(root) == IMAGE
