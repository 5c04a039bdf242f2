"""A workspace is a project: its history and keys follow the folder, and never its path."""

import errno
import shutil
import subprocess
import time

import pytest

import txcommit
from tests.faults import Meddled, crash_applying, dying_when
from tests.files.users import mounted, needs_root
from tests.stores import Unmarked, in_both_places, store_of
from tests.trees import everything_in, git, plant, tree_of
from txcommit.fs import native

pytestmark = in_both_places

OLD = {"notes": b"draft", "src/token": b"private"}
NEW = {"notes": b"draft!"}
EDITS = [
    {"op": "replace", "path": "notes", "old": "draft", "new": "draft!"},
    {"op": "delete", "path": "src"},
]


@pytest.fixture(params=[native, Unmarked])
def fs(request):
    return request.param()


@pytest.fixture
def open_(fs):
    hosts = []

    def open_(folder):
        hosts.append(txcommit.Host([folder], fs=fs))
        return hosts[-1].open(folder)

    yield open_
    for host in hosts:
        host.close()


@pytest.fixture
def receipt(root, fs):
    plant(root, OLD)
    with txcommit.Host([root], fs=fs) as host:
        return host.open(root).apply(EDITS, key="k")


def assert_remembers(workspace, receipt):
    assert (workspace.history(), workspace.apply(EDITS, key="k")) == ([receipt], receipt)
    workspace.revert(receipt.id).commit()
    assert tree_of(workspace.root) == OLD


def assert_is_new(workspace, receipt):
    assert (workspace.history(), workspace.outcome("k").receipt) == ([], None)
    with pytest.raises(txcommit.NotFound):
        workspace.revert(receipt.id)
    own = workspace.apply([{"op": "create", "path": "own"}], key="k")
    assert workspace.history() == [own]


def let_the_clock_tick():
    time.sleep(0.02)


def test_it_follows_a_move_and_leaves_nothing_at_the_old_path(root, tmp_path, open_, receipt):
    (tmp_path / "archive").mkdir()
    moved = root.rename(tmp_path / "archive/2020")
    root.mkdir()
    assert_is_new(open_(root), receipt)
    assert_remembers(open_(moved), receipt)


def test_two_projects_that_swap_names_keep_their_own(root, tmp_path, open_, receipt):
    (other := tmp_path / "other").mkdir()
    workspace = open_(other)
    theirs = workspace.apply([{"op": "create", "path": "theirs"}])
    root.rename(tmp_path / "between")
    other.rename(root)
    (tmp_path / "between").rename(other)
    assert open_(root).history() == [theirs]
    assert_remembers(workspace, receipt)


def test_a_crash_is_recovered_after_a_rename_though_the_old_path_is_taken(root, open_, fs):
    plant(root, OLD)
    assert crash_applying(
        root, [*EDITS, {"op": "create", "path": "z"}], dying_halfway(root, fs), "k"
    )
    moved = root.rename(root.with_name("moved"))
    plant(root, NEW)
    open_(root).apply([{"op": "create", "path": "own"}], key="k")
    assert tree_of(root) == NEW | {"own": b""}
    assert (open_(moved).outcome("k").state, tree_of(moved)) == ("not_committed", OLD)


def dying_halfway(root, fs):
    return dying_when(lambda: tree_of(root) != OLD, fs)


@pytest.mark.parametrize("live", [False, True])
def test_a_folder_that_is_deleted_and_made_again_is_new(root, open_, receipt, live):
    earlier = open_(root)
    earlier.begin().commit(key="another")
    shutil.rmtree(root)
    let_the_clock_tick()
    root.mkdir()
    assert_is_new(earlier if live else open_(root), receipt)


@pytest.mark.parametrize("checkout", [False, True])
def test_a_fresh_clone_into_the_emptied_folder_is_new(root, tmp_path, fs, open_, checkout):
    plant(origin := tmp_path / "origin", {"readme": b""})
    for command in (["init"], ["add", "."], ["commit", "-m", "first"]):
        git(origin, *command)
    if checkout:
        git(root, "init")
    plant(root, OLD)
    with txcommit.Host([root], fs=fs) as host:
        receipt = host.open(root).apply(EDITS, key="k")
    subprocess.run(["find", root, "-mindepth", "1", "-delete"], check=True)
    let_the_clock_tick()
    git(root, "clone", origin, ".")
    workspace = open_(root)
    assert_is_new(workspace, receipt)


def test_git_init_among_its_files_changes_nothing(root, open_, receipt):
    let_the_clock_tick()
    git(root, "init")
    assert_remembers(open_(root), receipt)


def test_a_copy_with_all_attributes_has_a_history_of_its_own(root, tmp_path, open_, receipt):
    subprocess.run(["cp", "-a", root, copy := tmp_path / "copy"], check=True)
    theirs = open_(copy)
    assert theirs.history() == []
    own = theirs.apply([{"op": "create", "path": "own"}], key="theirs")
    assert (theirs.history(), open_(root).outcome("theirs").state) == ([own], "not_committed")
    assert_remembers(open_(root), receipt)


def test_an_enclosing_workspace_moves_it_and_moves_it_back(
    request, root, tmp_path, fs, open_, receipt
):
    if isinstance(fs, Unmarked):
        reason = "a moved folder is made anew, and only a mark can tell that it is the same project"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
    (outer := tmp_path / "outer").mkdir()
    inner = root.rename(outer / "inner")
    enclosing = open_(outer)
    with enclosing.begin() as tx:
        tx.move("inner", "packages/inner")
    assert tree_of(outer) == {"packages/inner/notes": NEW["notes"]}
    assert open_(outer / "packages/inner").history() == [receipt]
    enclosing.revert(tx.receipt.id).commit()
    assert not (outer / "packages").exists()
    assert_remembers(open_(inner), receipt)


def test_an_enclosing_workspace_deletes_it_and_brings_it_back(root, tmp_path, open_, receipt):
    (outer := tmp_path / "outer").mkdir()
    inner = root.rename(outer / "inner")
    enclosing = open_(outer)
    deletion = enclosing.apply([{"op": "delete", "path": "inner"}])
    assert not inner.exists()
    enclosing.revert(deletion.id).commit()
    assert tree_of(inner) == NEW
    open_(inner).apply([{"op": "create", "path": "own"}], key="own")
    assert tree_of(inner) == NEW | {"own": b""}


def test_an_enclosing_workspace_leaves_an_unfinished_one_where_it_is(root, tmp_path, fs):
    plant(inner := root / "inner", OLD)
    with txcommit.Host([root], fs=fs, busy_timeout=0) as host:
        assert crash_applying(inner, EDITS, dying_halfway(inner, fs))
        before = everything_in(inner)
        with pytest.raises(txcommit.RecoveryPending):
            host.open(root).apply([{"op": "delete", "path": "inner"}])
        assert everything_in(inner) == before


def assert_share_one_lock(root, spelling, tmp_path, fs):
    plant(root, OLD)
    codes = []

    def commit_through_the_other(name, _):
        if name == "exchange":
            tx = txcommit.transaction(
                spelling, state_dir=tmp_path / "theirs", lock_timeout=0, fs=fs
            )
            tx.create("second")
            with pytest.raises(txcommit.TxCommitError) as caught:
                tx.commit()
            codes.append(caught.value.code)

    with txcommit.transaction(root, fs=Meddled(commit_through_the_other, fs)) as tx:
        tx.apply(EDITS)
    assert (codes, tree_of(root)) == (["WorkspaceBusy"], NEW)
    with txcommit.Host([spelling], fs=fs) as host:
        assert host.open(spelling).history() == [tx.receipt]


def test_a_link_to_it_shares_its_lock_and_history(root, tmp_path, fs):
    (tmp_path / "link").symlink_to(root)
    assert_share_one_lock(root, tmp_path / "link", tmp_path, fs)


@needs_root
def test_a_bind_mount_of_it_shares_its_lock_and_history(root, tmp_path, fs):
    (view := tmp_path / "view").mkdir()
    with mounted("mount", "--bind", root, view):
        assert_share_one_lock(root, view, tmp_path, fs)
        with txcommit.transaction(view, fs=fs) as tx:
            tx.write("notes", "through the view")
            tx.create("second")
    assert tree_of(root) == {"notes": b"through the view", "second": b""}


@pytest.mark.parametrize("when", ["begin", "commit"])
def test_a_root_that_is_swapped_for_a_link_is_outside(root, tmp_path, open_, receipt, when):
    workspace = open_(root)
    tx = workspace.begin()
    tx.create("staged")
    root.symlink_to(moved := root.rename(tmp_path / "moved"))
    before = everything_in(moved)
    with pytest.raises(txcommit.OutsideAuthority):
        tx.commit() if when == "commit" else workspace.apply([{"op": "create", "path": "f"}])
    assert everything_in(moved) == before


def test_a_disk_error_never_turns_the_guard_for_an_inner_workspace_off(root):
    plant(inner := root / "inner", OLD)
    assert crash_applying(inner, EDITS, dying_halfway(inner, None))
    before, store = everything_in(inner), str(store_of(inner))

    def fail(name, arguments):
        if (name, arguments) == ("open_path", (store,)):
            raise OSError(errno.EIO, "Input/output error")

    tx = txcommit.transaction(root, state_dir=root.with_name("theirs"), fs=Meddled(fail))
    tx.create("inner/later")
    with pytest.raises(txcommit.IoError):
        tx.commit()
    assert everything_in(inner) == before
