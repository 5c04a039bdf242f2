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


def test_a_folder_from_a_lower_layer_is_refused_with_a_way_round(tmp_path):
    plant(tmp_path, {"lower/project/d/f": b"old", "lower/project/a": b"old"})
    for name in ("upper", "work", "merged"):
        (tmp_path / name).mkdir()
    layers = ",".join(f"{name}dir={tmp_path / name}" for name in ("lower", "upper", "work"))
    options, root = f"{layers},redirect_dir=off", tmp_path / "merged/project"
    with mounted("mount", "-t", "overlay", "-o", options, "none", tmp_path / "merged"):
        tx = txcommit.transaction(root)
        tx.write("a", "new")
        tx.move("d", "n")
        with pytest.raises(txcommit.IoError, match="one by one") as caught:
            tx.commit()
        assert (caught.value.action, tree_of(root)) == ("fix_edit", {"d/f": b"old", "a": b"old"})
        tx.undo()
        tx.move("d/f", "n/f")
        tx.commit()
        assert (root / "n/f").read_bytes() == b"old"
