"""The copy is private, reused, repaired and bounded."""

import os
import shutil
import subprocess
import time

import pytest

import txcommit
from tests.faults import Meddled
from tests.files.users import ORDINARY, mounted, needs_root, run_or_skip
from tests.trees import everything_in, mode_of, plant
from txcommit.worktree import copy

TREE = {"a": b"a", "d/b": b"b", "d/e/c": b"c"}


def where(tx):
    with tx.checkout() as folder:
        return folder


def copies(state):
    return sorted(path.name for path in state.glob("copies/*/tree/*"))


def test_a_later_run_reads_and_copies_only_what_differs(root, state):
    plant(root, TREE)
    time.sleep(0.03)
    folder, opened = where(txcommit.transaction(root)), []
    assert (folder.is_relative_to(state), mode_of(folder), (root / "a").stat().st_nlink) == (
        True,
        0o700,
        1,
    )
    stat = (root / "d/b").stat()
    plant(root, {"d/b": b"B"})
    os.utime(root / "d/b", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    shutil.rmtree(root / "d/e")
    fs = Meddled(lambda name, arguments: name == "open_file" and opened.append(arguments[1]))
    with txcommit.transaction(root, fs=fs).checkout() as again:
        assert (again, everything_in(again)) == (folder, {"a": b"a", "d/b": b"B"})
    assert set(opened) & {"a", "b"} == {"b"}


@pytest.mark.parametrize("trusted", [True, False])
@pytest.mark.parametrize(
    "harm",
    [
        "echo x > a; rm d/b; touch d/e/new",
        "rm -r d; ln -s {root}/d d",
        "mv d moved; ln -s moved d",
        "rm a; mkdir a; chmod 0 d",
        "rm -r $PWD",
        "rm -r $PWD; ln -s {root} $PWD",
        "echo junk > ../../index",
        "rm -r ../../tree ../../originals",
    ],
)
def test_whatever_happens_to_an_idle_copy_is_repaired(root, tx, harm, trusted, monkeypatch):
    monkeypatch.setattr(copy, "keeps_stamps", lambda *_: trusted)
    plant(root, TREE)
    subprocess.run(["sh", "-c", harm.format(root=root)], cwd=where(tx), check=True)
    with tx.checkout() as folder:
        assert everything_in(folder) == everything_in(root) == TREE
    assert tx.preview().files == ()


def test_a_copy_is_not_trusted_after_a_restart_of_the_machine(root, tx, monkeypatch):
    plant(root, TREE)
    os.link(where(tx).parents[1] / "originals", witness := root.with_name("witness"))
    monkeypatch.setattr(type(copy.native()), "boot_id", lambda _: "another")
    where(tx)
    assert witness.stat().st_nlink == 1


def test_parallel_runs_each_get_a_copy_and_gc_leaves_those_in_use(root, host, workspace, state):
    plant(root, TREE)
    one, other = workspace.begin(), workspace.begin()
    with one.checkout() as first:
        with other.checkout() as second:
            plant(first, {"a": b"one"})
            plant(second, {"d/b": b"other"})
        assert (len(copies(state)), host.remove_copies(), len(copies(state))) == (2, 1, 1)
    one.commit()
    other.commit()
    assert everything_in(root) == TREE | {"a": b"one", "d/b": b"other"}
    workspace.purge_history()
    assert os.listdir(state / "copies") == []


def test_the_oldest_copies_go_when_the_quota_is_passed_or_their_project_is_gone(root, state):
    limits = txcommit.Limits(copy_bytes=250_000)
    for name in ("first", "second", "third", "gone"):
        plant(root / name, {"f": bytes(0 if name == "gone" else 100_000)})
        where(txcommit.transaction(root / name, limits=limits))
    assert copies(state) == ["gone", "second", "third"]
    shutil.rmtree(root / "gone")
    (root / "empty").mkdir()
    where(txcommit.transaction(root / "empty", limits=limits))
    assert copies(state) == ["empty", "second", "third"]


@needs_root
def test_root_makes_no_copy_in_another_users_state_directory(root, state, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    os.chown(state.parent, ORDINARY, ORDINARY)
    assert where(txcommit.transaction(root)).is_relative_to(tmp_path)


@needs_root
def test_a_volume_with_reflinks_holds_each_file_once(tmp_path):
    (volume := tmp_path / "volume").mkdir()
    with open(image := tmp_path / "image", "wb") as file:
        file.truncate(320 << 20)
    run_or_skip("mkfs.xfs", "-q", "-m", "reflink=1", image)
    with mounted("mount", "-o", "loop", image, volume):
        plant(root := volume / "project", {"large": (data := os.urandom(20 << 20))})
        free = shutil.disk_usage(volume).free
        with txcommit.transaction(root, state_dir=volume / "state").checkout() as folder:
            assert (folder / "large").read_bytes() == data
            assert free - shutil.disk_usage(volume).free < 5 << 20
