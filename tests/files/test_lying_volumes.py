"""No ability of a volume is relied on because a call returned 0.

Results are read from the folder behind the mount, where nothing lies.
"""

import itertools
import os
import signal
from contextlib import suppress

import pytest

import txcommit
from tests.faults import Meddled
from tests.files.fuse.volume import LIES, lying_volume
from tests.trees import Link, mode_of, plant, tree_of

OLD = {"a": b"old a", "b": b"old b", "d/c": b"old c", "d/e/f": b"old f", "link": Link("a")}
CHANGING = {"exchange", "rename", "replace", "hard_link", "remove", "remove_folder", "write"}


def write(path, data):
    return {"op": "write", "path": path, "data": data}


def move(source, destination):
    return {"op": "move", "source": source, "destination": destination}


def delete(path):
    return {"op": "delete", "path": path}


def after(changes):
    return {name: content for name, content in (OLD | changes).items() if content is not None}


FOLDER_GONE = {"d/c": None, "d/e/f": None}
CASES = {
    "one file": ([write("a", "new")], {"a": b"new"}),
    "many": (
        [write("a", "1"), write("b", "2"), write("d/c", "3")],
        {"a": b"1", "b": b"2", "d/c": b"3"},
    ),
    "create": ([write("n", "new")], {"n": b"new"}),
    "create in a new folder": ([write("m/n", "new")], {"m/n": b"new"}),
    "move": ([move("b", "d/n")], {"b": None, "d/n": b"old b"}),
    "swap": ([move("a", "t"), move("b", "a"), move("t", "b")], {"a": b"old b", "b": b"old a"}),
    "delete": ([delete("b")], {"b": None}),
    "delete a folder": ([delete("d")], FOLDER_GONE),
    "move a folder": ([move("d", "m")], FOLDER_GONE | {"m/c": b"old c", "m/e/f": b"old f"}),
    "a file for a folder": ([delete("d"), write("d", "new")], FOLDER_GONE | {"d": b"new"}),
    "retarget": ([{"op": "symlink", "path": "link", "target": "b"}], {"link": Link("b")}),
}
MIXED = [write("a", "new"), move("b", "m"), delete("d/e"), write("n", "new")]
AFTER_MIXED = after({"a": b"new", "b": None, "m": b"old b", "d/e/f": None, "n": b"new"})


@pytest.fixture
def disk(tmp_path):
    plant(tmp_path / "disk/project", OLD)
    return tmp_path / "disk/project"


@pytest.fixture(params=["honest", *LIES, "exchange_renames+link_copies+inodes_by_mount"])
def mount(request, disk, root):
    lies = [] if request.param == "honest" else request.param.split("+")
    return lambda **options: lying_volume(disk.parent, root, *lies, **options)


@pytest.fixture
def project(root):
    """Below the top of the mount, which the kernel never looks up."""
    return root / "project"


def apply(project, edits, key=None, **options):
    with txcommit.Host([project], **options) as host:
        return host.open(project).apply(edits, key=key)


def unfinished(project):
    with txcommit.Host([project]) as host:
        return host.server_status("full").recovery


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("case", CASES)
def test_a_commit_and_its_revert_give_the_right_files(mount, disk, project, case, key):
    edits, changes = CASES[case]
    with mount():
        receipt = apply(project, edits, key)
        assert tree_of(disk) == after(changes)
        if key:
            assert apply(project, edits, key) == receipt
        apply(project, [{"op": "revert", "receipt_id": receipt.id}])
        assert (tree_of(disk), unfinished(project)) == (OLD, ())


def test_save_gives_the_right_files(mount, disk, project):
    with mount():
        version = txcommit.save(project / "a", "first")
        txcommit.save(project / "a", "second", expected=version)
        txcommit.save(project / "n", "new", expected=txcommit.ABSENT)
    assert tree_of(disk) == after({"a": b"second", "n": b"new"})


@pytest.mark.parametrize("mode", [0o600, 0o755])
@pytest.mark.parametrize("saving", [False, True])
def test_a_file_keeps_its_mode_and_owner(mount, disk, project, mode, saving):
    (disk / "a").chmod(mode)
    os.chown(disk / "a", 7, 8)
    with mount():
        txcommit.save(project / "a", "new") if saving else apply(project, [write("a", "new")])
    status = (disk / "a").stat()
    assert (mode_of(disk / "a"), status.st_uid, status.st_gid) == (mode, 7, 8)
    assert tree_of(disk) == after({"a": b"new"})


def test_a_chmod_is_made_or_refused(mount, disk, project):
    with mount(), suppress(txcommit.ReadOnlyFile, txcommit.IoError):
        apply(project, [{"op": "chmod", "path": "a", "mode": "700"}])
        assert mode_of(disk / "a") == 0o700
    assert tree_of(disk) == OLD


def test_a_conflict_half_way_is_rolled_back(mount, disk, project):
    def meddle(name, arguments):
        if (disk / "z").read_bytes() == b"old z" and tree_of(disk).get("a") == b"new":
            (disk / "z").write_bytes(b"theirs")

    plant(disk, {"z": b"old z"})
    with mount():
        with pytest.raises(txcommit.Conflict):
            apply(project, [*MIXED, write("z", "ours")], fs=Meddled(meddle))
        assert (tree_of(disk), unfinished(project)) == (OLD | {"z": b"theirs"}, ())


@pytest.mark.parametrize("how", ["alone", "with others", "move", "move a folder", "save"])
def test_a_racing_creation_is_never_replaced(mount, disk, project, how):
    edits = {"with others": MIXED, "move": [move("a", "n")], "move a folder": [move("d", "n")]}
    with mount(raced="n"), pytest.raises(txcommit.Conflict):
        if how == "save":
            txcommit.save(project / "n", "new", expected=txcommit.ABSENT)
        else:
            apply(project, edits.get(how, [write("n", "new")]))
    assert tree_of(disk) == OLD | {"n": b"raced"}


def killed(work, disk, calls):
    """Whether a process died in `work`, that many changing calls after the first change."""
    before, left = tree_of(disk), itertools.count(calls, -1)

    def meddle(name, arguments):
        if name in CHANGING and tree_of(disk) != before and next(left) == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    if (child := os.fork()) == 0:
        code = 1
        try:
            work(Meddled(meddle))
            code = 0
        finally:
            os._exit(code)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


@pytest.mark.parametrize("calls", range(6))
def test_a_killed_commit_is_recovered_after_a_remount(mount, disk, project, calls):
    with mount():
        assert killed(lambda fs: apply(project, MIXED, "k", fs=fs), disk, calls)
    with mount():
        assert unfinished(project) == ()
        with txcommit.Host([project]) as host:
            state = host.open(project).outcome("k").state
        assert tree_of(disk) == {"committed": AFTER_MIXED, "not_committed": OLD}[state]
        apply(project, MIXED, "k")
    assert tree_of(disk) == AFTER_MIXED
