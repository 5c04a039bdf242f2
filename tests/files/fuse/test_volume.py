"""The volume tells each lie when asked to, and only then."""

import ctypes
import os

import pytest

from tests.files.fuse.volume import LIES, lying_volume
from tests.trees import FOLDER, Link, mode_of, plant, tree_of
from txcommit.fs import native


def test_an_honest_volume_passes_everything_through(tmp_path):
    tree = {"big": os.urandom(300_000), "d/link": Link("../big"), "e": FOLDER}
    tree |= {f"many/{'n' * 100}{n}": b"" for n in range(100)}
    with lying_volume(tmp_path / "disk", tmp_path / "point") as point:
        plant(point, tree)
        assert tree_of(point) == tree_of(tmp_path / "disk") == tree
        os.truncate(point / "big", 5)
        os.utime(point / "big", ns=(0, 1234567890123))
        os.chown(point / "big", 7, 8)
        with open(point / "big", "rb") as file:
            (point / "big").unlink()
            status = os.fstat(file.fileno())
            assert (status.st_mtime_ns, status.st_uid, status.st_gid) == (1234567890123, 7, 8)
            assert file.read() == tree["big"][:5]
    assert not os.path.ismount(point)


RENAME_NOREPLACE = 1


@pytest.mark.parametrize("lie", [None, *LIES])
def test_each_lie_is_told_alone(tmp_path, lie):
    fs, disk = native(), tmp_path / "disk"
    mount = disk, tmp_path.resolve() / "point", *filter(None, [lie])
    plant(disk, {name: name.encode() for name in "abcd"})
    with lying_volume(*mount, raced="r") as point:
        folder = fs.open_path(str(point))
        fs.exchange(folder, "a", folder, "b")
        # Not through the seam, which does not trust the flag here.
        ctypes.CDLL(None).renameat2(folder, b"c", folder, b"r", RENAME_NOREPLACE)
        fs.close(folder)
        os.link(point / "d", point / "e")
        (point / "d").chmod(0o701)
        numbers = [(point / "d").stat().st_ino for _ in "12"]
    with lying_volume(*mount) as point:
        remounted = (point / "d").stat().st_ino
    tree = tree_of(disk)
    told = {
        "exchange_renames": (tree.get("a"), tree.get("b")) != (b"b", b"a"),
        "noreplace_replaces": tree["r"] != b"raced",
        "link_copies": "e" in tree and not (disk / "e").samefile(disk / "d"),
        "link_does_nothing": "e" not in tree,
        "inodes_by_lookup": numbers[0] != numbers[1],
        "inodes_by_mount": numbers[0] == numbers[1] != remounted,
        "modes_ignored": mode_of(disk / "d") != 0o701,
    }
    assert [name for name in LIES if told[name]] == ([lie] if lie else [])
