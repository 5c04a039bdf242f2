"""What only the Windows back end has to deal with."""

import ctypes
import errno
import os
import stat
import sys
import threading

import pytest

import txcommit
from tests.faults import at_call
from tests.platforms.systems import not_under_wine
from tests.trees import plant, tree_of
from txcommit import errors
from txcommit.fs import native

if sys.platform != "win32":
    pytest.skip("needs Windows", allow_module_level=True)

from txcommit.fs.windows import nt, security

FILES = {"a": b"old a", "b": b"old b", "d/c": b"old c"}
EVERYONE = ";;;WD)"
fs = native()


@pytest.fixture
def folder(root):
    plant(root, FILES)
    handle = fs.open_path(root.as_posix())
    yield handle
    fs.close(handle)


def commit_both(root, state, fs=None):
    with txcommit.transaction(root, state_dir=state, fs=fs, busy_timeout=0) as tx:
        tx.write("a", b"new a")
        tx.write("b", b"new b")


def opened(path, access=0):
    return nt.closing(nt.open_object(None, f"\\??\\{path}", access))


def access_list(path):
    with opened(path) as handle:
        return security.access_list(handle)


def give_list(path, entries):
    with opened(path) as handle:
        ours = security.access_list(handle).partition("(")[2]
        security.assign(handle, security.from_text(f"D:P{entries}({ours}"))


@pytest.mark.parametrize("how", ["rb", "ab"])
def test_a_file_that_another_program_holds_is_busy_and_all_is_taken_back(root, state, folder, how):
    with open(root / "b", how), pytest.raises(errors.FileBusy) as caught:
        commit_both(root, state)
    assert (caught.value.paths, caught.value.outcome) == (("b",), "not_committed")
    assert tree_of(root) == FILES


def test_a_brief_hold_is_waited_out(root, state, folder, monkeypatch):
    with open(root / "b", "rb") as held:
        monkeypatch.setattr(nt.time, "sleep", lambda _: held.close())
        commit_both(root, state)
        assert held.closed
    assert tree_of(root) == FILES | {"a": b"new a", "b": b"new b"}


def test_a_writer_that_shares_everything_is_still_seen(root, state, folder):
    writers = []
    late = at_call("displace", 2, lambda: writers.append(fs.open_file(folder, "b", write=True)))
    with pytest.raises(errors.FileBusy):
        commit_both(root, state, late)
    fs.write(writers[0], b"their")
    fs.close(writers[0])
    assert tree_of(root) == FILES | {"b": b"their"}


@pytest.mark.parametrize(
    ("code", "times", "error"),
    [(1175, 2, None), (1176, 2, None), (1177, 1, None), (1175, 99, "FileBusy"), (87, 1, "IoError")],
)
def test_each_failure_of_replacefile_ends_all_old_or_all_new(
    root, state, folder, monkeypatch, code, times, error
):
    """Each leaves the names as Microsoft's page on `ReplaceFileW` says."""
    real, failures = nt.kernel32.ReplaceFileW, []

    def failing(replaced, replacement, backup, *rest):
        if not replaced.endswith("\\b") or len(failures) == times:
            return real(replaced, replacement, backup, *rest)
        failures.append(code)
        if code == 1177:
            os.rename(replaced, backup)
        ctypes.set_last_error(code)
        return 0

    monkeypatch.setattr(nt.kernel32, "ReplaceFileW", failing)
    monkeypatch.setattr(nt.time, "sleep", lambda _: None)
    if error is None:
        commit_both(root, state)
        assert tree_of(root) == FILES | {"a": b"new a", "b": b"new b"}
    else:
        with pytest.raises(getattr(errors, error)):
            commit_both(root, state)
        assert tree_of(root) == FILES
    assert failures
    assert os.listdir(root / ".txcommit/slots") == []


def test_a_locked_file_can_be_read_renamed_and_removed_and_its_holder_can_tell(folder):
    holder = fs.open_file(folder, "a", write=True)
    assert fs.try_lock(holder)
    fs.replace(folder, "a", folder, "moved")
    reader = fs.open_file(folder, "moved")
    assert (fs.read(reader, 99), fs.fstat(holder).st_nlink) == (b"old a", 1)
    fs.close(reader)
    fs.remove(folder, "moved")
    assert fs.fstat(holder).st_nlink == 0
    assert sorted(fs.list_folder(folder)) == ["b", "d"]
    fs.close(fs.create_file(folder, "moved", 0o600))
    fs.close(holder)


def test_a_barrier_flushes_files_and_folders_through_handles_that_may_write(folder, monkeypatch):
    real, flushed, mutex = nt.flush, set(), threading.Lock()

    def flush(handle):
        real(handle)
        with mutex:
            flushed.add(fs.fstat(handle).st_ino)

    monkeypatch.setattr(nt, "flush", flush)
    locked = fs.create_file(folder, "read-only", 0o666)
    fs.set_mode(locked, 0o444)
    fs.close(locked)
    names = ("a", "read-only", "d")
    fs.sync([*(fs.open_file(folder, name) for name in names[:2]), fs.open_folder(folder, "d")])
    assert flushed == {fs.stat(folder, name).st_ino for name in names}


def test_a_name_is_never_taken_for_a_path_or_a_stream(folder):
    for name in ("d\\c", "..", "a:stream"):
        assert fs.stat(folder, name) is None
        with pytest.raises(OSError) as caught:
            fs.create_file(folder, name, 0o666)
        assert caught.value.errno == errno.EINVAL


def test_a_long_listing_and_a_large_file_come_whole(root, folder):
    names = {f"{number:0150}" for number in range(250)}
    for name in names:
        fs.close(fs.create_file(folder, name, 0o666))
    assert set(fs.list_folder(folder)) == names | {"a", "b", "d"}
    data, file = os.urandom(17 << 20), fs.open_file(folder, "a", write=True)
    fs.write(file, data, 1)
    assert fs.read(file, 18 << 20) == b"o" + data
    fs.close(file)


def test_the_control_folder_is_private_and_new_files_are_not(root, state, folder):
    give_list(root, f"(A;OICI;FR{EVERYONE}")
    (root / "plain").touch()
    with txcommit.transaction(root, state_dir=state) as tx:
        tx.create("new", b"")
    assert EVERYONE in access_list(root / "plain")
    assert access_list(root / "new") == access_list(root / "plain")
    for name in (".txcommit", ".txcommit/journal", ".txcommit/slots"):
        assert EVERYONE not in access_list(root / name)


def test_each_file_keeps_its_own_access_list(root, workspace, folder):
    give_list(root / "b", f"(A;;FR{EVERYONE}")
    with opened(root / "a") as handle:
        security.assign(handle, security.private(folder=False))
    secret, public = access_list(root / "a"), access_list(root / "b")
    assert secret != public
    tx = workspace.begin()
    tx.write("a", b"new a")
    tx.write("b", b"new b")
    tx.commit()
    assert (access_list(root / "a"), access_list(root / "b")) == (secret, public)
    tx = workspace.begin()
    tx.delete("b")
    tx.move("a", "b")
    tx.write("b", b"still secret")
    tx.commit()
    assert access_list(root / "b") == secret


def test_a_hidden_file_stays_hidden(root, state, folder):
    assert nt.kernel32.SetFileAttributesW(str(root / "a"), stat.FILE_ATTRIBUTE_HIDDEN)
    if not os.stat(root / "a").st_file_attributes & stat.FILE_ATTRIBUTE_HIDDEN:
        pytest.skip("this volume keeps no such attribute")
    commit_both(root, state)
    assert os.stat(root / "a").st_file_attributes & stat.FILE_ATTRIBUTE_HIDDEN


@not_under_wine("there are no streams")
def test_streams_go_with_a_file_that_is_edited_or_moved(root, workspace, folder):
    for name in "ab":
        with open(f"{root / name}:note", "w") as stream:
            stream.write(name)
    tx = workspace.begin()
    tx.write("a", b"new a")
    tx.move("b", "moved")
    tx.write("moved", b"new b")
    tx.commit()
    for name, note in (("a", "a"), ("moved", "b")):
        with open(f"{root / name}:note") as stream:
            assert stream.read() == note


@not_under_wine("a folder moves although a file in it is open")
def test_a_folder_in_which_a_file_is_open_is_busy(root, workspace, folder):
    tx = workspace.begin()
    tx.delete("d")
    with open(root / "d/c", "rb"), pytest.raises(errors.FileBusy):
        tx.commit()
    assert tree_of(root) == FILES


def test_the_volume_never_claims_exchange(folder):
    assert "exchange" in fs.volume(folder).lacks
