"""A file that can only be written in place, when its mode or another program is in the way."""

import os
from pathlib import Path

import pytest

import txcommit
from tests.faults import Meddled, crash
from tests.files.users import STRANGER, TEAM, acting_as, mounted, needs_root
from tests.trees import mode_of, plant, tree_of

ordinary = pytest.mark.parametrize("user", ["ordinary"], indirect=True)


def assert_refused(folder, stage):
    with pytest.raises(txcommit.ReadOnlyFile) as caught, txcommit.transaction(folder) as tx:
        stage(tx)
    assert caught.value.outcome == "not_committed"
    with txcommit.transaction(folder) as tx:
        tx.write("later", "the workspace is not blocked")


@needs_root
@ordinary
@pytest.mark.parametrize(
    ("mode", "stage"),
    [
        (0o666, lambda tx: tx.chmod("f", 0o777)),
        (0o2777, lambda tx: tx.chmod("f", 0o777)),
        (0o2777, lambda tx: tx.write("f", "new")),
        (0o4777, lambda tx: tx.write("f", "new")),
    ],
)
def test_another_users_file_is_untouched_where_its_mode_could_not_be_set(folder, mode, stage):
    (path := folder / "f").write_bytes(b"old")
    with acting_as(0):
        os.chown(path, STRANGER, TEAM)
        path.chmod(mode)
        os.utime(path, (1, 1))
    assert_refused(folder, stage)
    assert (path.read_bytes(), mode_of(path), path.stat().st_mtime) == (b"old", mode, 1)


@ordinary
@pytest.mark.parametrize("mode", [0o200, pytest.param(0o2755, marks=needs_root)])
def test_a_mode_that_would_shut_us_out_or_not_stick_is_refused(folder, mode):
    plant(folder, {"d/f": b"old"})
    if mode & 0o2000:
        with acting_as(0):
            os.chown(folder / "d/f", -1, STRANGER)
    before = mode_of(folder / "d/f")
    (folder / "d").chmod(0o555)
    assert_refused(folder, lambda tx: (tx.write("d/f", "new"), tx.chmod("d/f", mode)))
    assert ((folder / "d/f").read_bytes(), mode_of(folder / "d/f")) == (b"old", before)


def test_a_program_that_never_stops_appending_loses_nothing_and_blocks_nothing(root):
    plant(root, {"f": b"old\n"})
    os.link(root / "f", root / "twin")
    lines = []

    def append(name, _):
        if name in ("sync", "fstat") and (root / "f").read_bytes().startswith(b"new"):
            lines.append(b"line %d\n" % len(lines))
            with (root / "f").open("ab") as file:
                file.write(lines[-1])

    with pytest.raises(txcommit.Conflict) as caught:
        txcommit.save(root / "f", "new\n", fs=Meddled(append))
    assert (root / "f").read_bytes() == b"new\n" + b"".join(lines)
    assert b"old\n" in [Path(path).read_bytes() for path in caught.value.preserved]
    assert len(caught.value.preserved) <= 3
    txcommit.save(root / "other", "not blocked")


@needs_root
def test_recovery_asks_before_it_writes_into_a_file_that_was_made_anew(root, state):
    plant(root.parent, {"project/f": b"", "project/z": b"old", "source": b"old"})
    with mounted("mount", "--bind", root.parent / "source", root / "f"):
        crash(root, state, "tx.write('f', 'new'); tx.write('z', 'new')", at=("exchange", 1))
    plant(root.parent, {"another": b"theirs"})
    with (
        mounted("mount", "--bind", root.parent / "another", root / "f"),
        txcommit.Host(root) as host,
    ):
        (entry,) = host.server_status().recovery
        assert (entry.code, tree_of(root)) == ("RecoveryConflict", {"f": b"theirs", "z": b"old"})
        kept = {Path(path).read_bytes() for path in host.resolve(entry.id, "restore")}
        assert (tree_of(root), kept) == ({"f": b"old", "z": b"old"}, {b"theirs", b"new"})
