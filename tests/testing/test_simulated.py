"""What the simulated file system keeps at a crash, and the odd files that it can hold."""

import errno
from itertools import combinations

import pytest

from txcommit.testing.machine import DEFAULT_ACL, WINDOWS, Platform
from txcommit.testing.outside import OtherProgram, tree
from txcommit.testing.scenario import Scenario
from txcommit.testing.simulated import SimulatedFileSystem
from txcommit.testing.steps import Fault, stepped


def machine(files, platform=None):
    fs = SimulatedFileSystem(platform or Platform())
    for path, data in files.items():
        OtherProgram(fs).write(path, data)
    fs.disk.sync_everything()
    return fs, fs.open_path("/")


def files(fs):
    return {path: file.data for path, file in tree(fs.disk.cached).items() if file.data}


def outcomes(fs, garbage=False):
    """The non-empty files of every state that a power cut could leave."""
    count = len(fs.disk.unsynced)
    subsets = (kept for size in range(count + 1) for kept in combinations(range(count), size))
    found = {
        frozenset(files(fs.after_power_cut(kept, garbage=garbage)).items()) for kept in subsets
    }
    return sorted((dict(state) for state in found), key=lambda state: sorted(state.items()))


def refusal(call, *args):
    with pytest.raises(OSError) as caught:
        call(*args)
    return caught.value.errno


def test_a_files_sync_does_not_secure_its_name():
    fs, root = machine({})
    file = fs.create_file(root, "a", 0o644)
    fs.write(file, b"new")
    fs.sync([file])
    assert outcomes(fs) == [{}, {"/a": b"new"}]


def test_a_folders_sync_secures_neither_its_files_nor_its_own_name():
    fs, root = machine({})
    fs.make_folder(root, "d", 0o755)
    folder = fs.open_folder(root, "d")
    fs.write(fs.create_file(folder, "a", 0o644), b"new")
    fs.sync([folder])
    assert outcomes(fs) == [{}, {"/d/a": b"\0\0\0"}, {"/d/a": b"new"}]
    assert "/d" not in tree(fs.after_power_cut().disk.cached)


def test_a_write_survives_in_pieces_with_zeros_or_garbage_between():
    fs, root = machine({"/a": b"x"})
    fs.write(fs.open_file(root, "a", write=True), b"y" * 8191, 1)
    assert {state["/a"] for state in outcomes(fs)} == {b"x"} | {
        b"x" + first * 4095 + second * 4096 for first in (b"y", b"\0") for second in (b"y", b"\0")
    }
    assert len(set(files(fs.after_power_cut({0}, garbage=True))["/a"])) > 100


def test_sync_data_leaves_the_mode_unsecured():
    fs, root = machine({"/a": b"old"})
    file = fs.open_file(root, "a", write=True)
    fs.write(file, b"newer")
    fs.set_mode(file, 0o600)
    fs.sync_data(file)
    survivor = tree(fs.after_power_cut().disk.cached)["/a"]
    assert (survivor.data, survivor.mode & 0o777) == (b"newer", 0o644)


@pytest.mark.parametrize("synced", ["/d", "/e"])
def test_an_exchange_is_atomic_and_durable_with_either_folder(synced):
    fs, _ = machine({"/d/a": b"1", "/e/b": b"2"})
    fs.exchange(fs.open_path("/d"), "a", fs.open_path("/e"), "b")
    assert outcomes(fs) == [{"/d/a": b"1", "/e/b": b"2"}, {"/d/a": b"2", "/e/b": b"1"}]
    fs.sync([fs.open_path(synced)])
    assert outcomes(fs) == [{"/d/a": b"2", "/e/b": b"1"}]


def test_a_change_survives_only_with_earlier_ones_to_the_same_name():
    fs, root = machine({"/a": b"1", "/b": b"2"})
    fs.rename(root, "a", root, "c")
    fs.rename(root, "b", root, "a")
    assert outcomes(fs) == [
        {"/a": b"1", "/b": b"2"},
        {"/a": b"2", "/c": b"1"},
        {"/b": b"2", "/c": b"1"},
    ]


def test_a_folders_removal_survives_only_with_what_emptied_it():
    fs, root = machine({"/d/a": b"1", "/e/b": b"2"})
    fs.rename(fs.open_path("/d"), "a", fs.open_path("/e"), "a")
    fs.remove_folder(root, "d")
    assert all(b"1" in state.values() for state in outcomes(fs))
    fs.sync([root])
    assert outcomes(fs) == [{"/e/a": b"1", "/e/b": b"2"}]


def test_a_replacement_can_survive_without_the_link_that_backed_it_up():
    fs, root = machine({"/a": b"old", "/slot": b"new"})
    fs.hard_link(root, "a", root, "backup")
    fs.replace(root, "slot", root, "a")
    assert {"/a": b"new"} in outcomes(fs)


def test_a_failed_sync_loses_the_data_until_it_is_written_again():
    fs, root = machine({"/a": b"old"})
    file = fs.open_file(root, "a", write=True)
    fs.write(file, b"new")
    assert refusal(stepped(fs, Fault("once", 0)).sync_data, file) == errno.EIO
    fs.sync_data(file)
    assert (fs.read(file, 9), outcomes(fs)) == (b"new", [{"/a": b"old"}])
    fs.write(file, b"new")
    fs.sync_data(file)
    assert outcomes(fs) == [{"/a": b"new"}]


def test_a_barrier_can_be_cut_short():
    fs, root = machine({"/a": b"old", "/b": b"old"})
    handles = [fs.open_file(root, name, write=True) for name in "ab"]
    for file in handles:
        fs.write(file, b"new")
    assert refusal(stepped(fs, Fault("once", 1)).sync, handles) == errno.EIO
    assert (outcomes(fs), list(fs.handles)) == ([{"/a": b"new", "/b": b"old"}], [root])


def test_an_error_can_follow_the_effect():
    fs, root = machine({"/a": b"1"})
    assert refusal(stepped(fs, Fault("late", 0)).rename, root, "a", root, "b") == errno.EIO
    assert files(fs) == {"/b": b"1"}


@pytest.mark.parametrize(
    ("failing_step", "left"),
    [(0, {"/a": b"old", "/slot": b"new"}), (1, {"/backup": b"old", "/slot": b"new"})],
    ids=["1175-and-1176", "1177"],
)
def test_a_failed_displace_leaves_what_replacefile_does(failing_step, left):
    fs, root = machine({"/a": b"old", "/slot": b"new"}, WINDOWS)
    OtherProgram(fs).set_attribute("/a", "stream", b"kept")
    refusal(stepped(fs, Fault("once", failing_step)).displace, root, "slot", root, "a", "backup")
    assert files(fs) == left
    assert bool(fs.stat(root, "slot").attributes) == (failing_step == 1)


def test_without_exchange_a_rename_can_stop_with_both_names():
    fs, root = machine({"/a": b"1"}, Platform(frozenset({"exchange"})))
    fs.rename(root, "a", root, "b")
    assert outcomes(fs) == [{"/a": b"1"}, {"/a": b"1", "/b": b"1"}, {"/b": b"1"}]


def test_an_inode_number_is_reused_once_no_crash_can_bring_its_file_back():
    fs, root = machine({"/a": b"1"})
    number = fs.stat(root, "a").st_ino
    fs.remove(root, "a")
    assert fs.fstat(fs.create_file(root, "b", 0o644)).st_ino != number
    fs.sync([fs.open_path("/")])
    assert fs.fstat(fs.create_file(root, "c", 0o644)).st_ino == number


def test_a_kill_frees_locks_keeps_unsynced_work_and_spares_the_original():
    fs, root = machine({"/a": b"old"})
    file = fs.open_file(root, "a", write=True)
    fs.write(file, b"new")
    assert fs.try_lock(file)
    killed = fs.after_kill()
    reopened = killed.open_file(killed.open_path("/"), "a", write=True)
    assert killed.try_lock(reopened)
    assert outcomes(killed) == [{"/a": b"new"}, {"/a": b"old"}]
    killed.write(reopened, b"two")
    assert files(fs) == {"/a": b"new"}
    assert killed.token() != fs.token()


def test_odd_files_refuse_what_real_ones_do():
    fs, root = machine({"/mnt/a": b"1", "/bound": b"2", "/shut/a": b"3", "/theirs": b"4"})
    other = OtherProgram(fs)
    other.mount("/mnt")
    other.mount("/bound")
    other.chmod("/shut", 0o555)
    other.chown("/theirs", 0, 0)
    mine = fs.create_file(root, "mine", 0o600)
    assert refusal(fs.rename, root, "mine", fs.open_path("/mnt"), "b") == errno.EXDEV
    assert refusal(fs.exchange, root, "mine", root, "bound") == errno.EBUSY
    assert refusal(fs.create_file, fs.open_path("/shut"), "b", 0o644) == errno.EACCES
    assert refusal(fs.copy_metadata, fs.open_file(root, "theirs"), mine, 0o644) == errno.EPERM
    assert not fs.may_write(fs.open_path("/shut"))
    assert fs.mount(fs.open_file(root, "bound")) != fs.mount(root)


def test_a_new_file_inherits_its_folders_group_and_acl():
    fs, root = machine({"/shared/a": b"1"})
    other = OtherProgram(fs)
    other.chown("/shared", 1000, 50)
    other.chmod("/shared", 0o2775)
    other.set_attribute("/shared", DEFAULT_ACL, b"team")
    folder = fs.open_path("/shared")
    created = fs.fstat(fs.create_file(folder, "b", 0o666))
    assert (created.st_gid, [value for _, value in created.attributes]) == (50, [b"team"])
    assert fs.inheritance(folder) != fs.inheritance(root)


def test_windows_cannot_move_a_file_that_another_program_holds():
    fs, root = machine({"/a": b"1"}, WINDOWS)
    held = OtherProgram(fs).hold_open("/a")
    assert refusal(fs.rename, root, "a", root, "b") == errno.EAGAIN
    OtherProgram(fs).close(held)
    fs.rename(root, "A", root, "caf\u00e9")
    assert fs.stat(root, "CAFE\u0301")


def lying(lie, files):
    return machine(files, Platform(lies=frozenset({lie})))


def test_a_lying_exchange_renames_one_entry_over_the_other():
    fs, root = lying("exchange", {"/a": b"1", "/b": b"2"})
    fs.exchange(root, "a", root, "b")
    assert files(fs) == {"/a": b"2"}


def test_a_lying_rename_replaces():
    fs, root = lying("no_replace", {"/a": b"1", "/b": b"2"})
    fs.rename(root, "a", root, "b")
    assert files(fs) == {"/b": b"1"}


def test_a_lying_hard_link_is_a_copy():
    fs, root = lying("hard_links", {"/a": b"1"})
    fs.hard_link(root, "a", root, "b")
    OtherProgram(fs).append("/a", b"2")
    assert (files(fs), fs.stat(root, "a").st_nlink) == ({"/a": b"12", "/b": b"1"}, 1)


@pytest.mark.parametrize("lies", [set(), {"leases"}])
def test_only_a_lying_lease_is_granted_beside_a_writer_and_survives_a_write(lies):
    fs, root = machine({"/a": b"1", "/b": b"2"}, Platform(lies=frozenset(lies)))
    a, b = (fs.open_file(root, name) for name in "ab")
    OtherProgram(fs).hold_open("/a")
    assert fs.take_lease(b)
    OtherProgram(fs).append("/b", b"3")
    assert fs.take_lease(a) == fs.end_lease(b) == bool(lies)


@pytest.mark.parametrize("lies", [set(), {"identity"}])
def test_only_a_lying_identity_changes_at_a_restart(lies):
    fs, root = machine({}, Platform(lies=frozenset(lies)))
    later = fs.after_power_cut()
    assert (fs.identity(root) != later.identity(later.open_path("/"))) == bool(lies)


def test_a_volume_admits_to_what_it_lacks_and_lies_all_the_same():
    lacks = frozenset({"exchange"})
    fs, root = machine({"/a": b"1", "/b": b"2"}, Platform(lacks, lies=lacks | {"leases"}))
    fs.exchange(root, "a", root, "b")
    assert (fs.volume(root).lacks, files(fs)) == (lacks, {"/a": b"2"})


def test_a_folder_from_an_overlays_image_cannot_be_renamed_but_a_new_one_can():
    fs = Scenario(print, {"d/a": b"1"}, platform=Platform(overlay=True)).machine()
    root = fs.open_path("/work")
    assert refusal(fs.rename, root, "d", root, "e") == errno.EXDEV
    fs.make_folder(root, "new", 0o755)
    fs.rename(fs.open_folder(root, "d"), "a", fs.open_folder(root, "new"), "a")
    fs.rename(root, "new", root, "e")
    assert files(fs) == {"/work/e/a": b"1"}


def test_a_mark_is_durable_with_its_folder_and_comes_with_a_copy():
    fs, root = machine({"/d/a": b"1"})
    fs.write_mark(folder := fs.open_path("/d"), b"mark")
    fs.sync([root])
    assert (fs.after_kill().read_mark("/d"), fs.after_power_cut().read_mark("/d")) == (b"mark", b"")
    fs.sync([folder])
    OtherProgram(fs := fs.after_power_cut()).copy("/d", "/copy")
    assert fs.read_mark("/d") == fs.read_mark("/copy") == b"mark"


def test_a_kill_frees_a_folders_lock():
    fs, root = machine({})
    assert fs.lock_folder(root, "/") is not None
    killed = fs.after_kill()
    assert killed.lock_folder(killed.open_path("/"), "/") is not None
