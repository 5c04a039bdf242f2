"""The macOS back end: on macOS for real, and on Linux its choices, against a stand-in for libc."""

import ctypes
import errno
import importlib.util
import os
import stat
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import pytest

import txcommit
from tests.platforms.systems import macos_only, store_of
from tests.trees import plant, tree_of
from txcommit.fs import native

SWAP, EXCL = 2, 4
ENOATTR = 93


@pytest.fixture
def mac(root, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("the stand-in is for Linux")
    libc = mock.Mock(**{"renameatx_np.return_value": 0})
    spec = importlib.util.find_spec("txcommit.fs.macos")
    module = importlib.util.module_from_spec(spec)
    with mock.patch("sys.platform", "darwin"), mock.patch("ctypes.CDLL", return_value=libc):
        spec.loader.exec_module(module)
    plant(root, {"a": b"A", "b": b"B"})
    found = SimpleNamespace(fs=module.MacFileSystem(), libc=libc, kind=b"apfs", calls=[])

    def fstatfs(_, buffer):
        buffer[72 : 72 + len(found.kind)] = found.kind
        return 0

    found.full_flush = mock.Mock(side_effect=lambda *_: found.calls.append("F_FULLFSYNC"))
    module._fstatfs, module.fcntl = fstatfs, mock.Mock(fcntl=found.full_flush)
    monkeypatch.setattr(os, "fsync", lambda _: found.calls.append("fsync"))
    found.root = found.fs.open_path(str(root))
    yield found
    found.fs.close(found.root)


def test_a_barrier_syncs_each_file_and_then_flushes_each_device_once(mac):
    open_before = os.listdir("/proc/self/fd")
    files = [mac.fs.open_file(mac.root, name) for name in "aba"]
    mac.fs.sync([*files, os.open(os.devnull, os.O_RDONLY)])
    assert mac.calls == ["fsync"] * 4 + ["F_FULLFSYNC"] * 2
    assert os.listdir("/proc/self/fd") == open_before


def test_a_failed_flush_is_an_error_and_a_missing_one_is_not(mac):
    mac.fs.sync_data(mac.root)
    assert mac.calls == ["fsync", "F_FULLFSYNC"]
    mac.full_flush.side_effect = OSError(errno.ENOTSUP, "not on a share")
    mac.fs.sync_data(mac.root)
    mac.full_flush.side_effect = OSError(errno.EIO, "the drive failed")
    with pytest.raises(OSError, match="the drive failed"):
        mac.fs.sync([mac.fs.open_file(mac.root, "a")])


def test_apfs_is_given_the_flags(mac):
    mac.fs.exchange(mac.root, "a", mac.root, "b")
    mac.fs.rename(mac.root, "a", mac.root, "c")
    assert [call.args[4] for call in mac.libc.renameatx_np.call_args_list] == [SWAP, EXCL]


@pytest.mark.parametrize("kind", [b"apfs", b"smbfs"])
def test_without_the_flags_exchange_is_refused_and_rename_still_never_replaces(mac, root, kind):
    mac.kind = kind
    mac.libc.renameatx_np.side_effect = failing_with(errno.ENOTSUP)
    with pytest.raises(OSError) as caught:
        mac.fs.exchange(mac.root, "a", mac.root, "b")
    assert caught.value.errno == errno.ENOTSUP
    with pytest.raises(FileExistsError):
        mac.fs.rename(mac.root, "a", mac.root, "b")
    mac.fs.rename(mac.root, "a", mac.root, "c")
    assert tree_of(root) == {"b": b"B", "c": b"A"}
    assert mac.libc.renameatx_np.called == (kind == b"apfs")


def failing_with(number):
    return lambda *_: (ctypes.set_errno(number), -1)[1]


def test_a_mark_is_written_and_read_at_position_zero_with_no_options(mac):
    def getxattr(path, name, buffer, size, position, options):
        assert (path, name, size.value) == (b"/folder", b"user.txcommit", len(buffer))
        assert (position, options) == (0, 0)
        buffer[:3] = b"a\0b"
        return 3

    mac.libc.getxattr.side_effect, mac.libc.fsetxattr.return_value = getxattr, 0
    assert mac.fs.read_mark("/folder") == b"a\0b"
    mac.fs.write_mark(mac.root, b"a\0b")
    folder, name, data, size, *rest = mac.libc.fsetxattr.call_args.args
    assert (folder, name, data) == (mac.root, b"user.txcommit", b"a\0b")
    assert (size.value, rest) == (3, [0, 0])


@pytest.mark.parametrize(
    ("number", "mark"), [(ENOATTR, b""), (errno.ENOENT, b""), (errno.ENOTSUP, None)]
)
def test_a_missing_mark_is_told_from_a_volume_without_marks(mac, number, mark):
    mac.libc.getxattr.side_effect = failing_with(number)
    assert mac.fs.read_mark("/folder") == mark


@pytest.mark.parametrize("number", [errno.EIO, errno.ETIMEDOUT, errno.ESTALE])
def test_a_mark_that_cannot_be_read_is_not_taken_for_none(mac, number):
    mac.libc.getxattr.side_effect = failing_with(number)
    with pytest.raises(OSError) as caught:
        mac.fs.read_mark("/folder")
    assert caught.value.errno == number


def output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def acl_of(path):
    return output("ls", "-lde", path).splitlines()[1:]


@macos_only
def test_attributes_acl_and_flags_are_kept(root, state):
    plant(root, {"a": b"old"})
    output("xattr", "-w", "org.example.note", "kept", root / "a")
    output("chmod", "+a", "everyone allow read", root / "a")
    os.chflags(root / "a", stat.UF_HIDDEN)
    before = acl_of(root / "a")
    txcommit.save(root / "a", b"new", state_dir=state)
    assert output("xattr", "-p", "org.example.note", root / "a") == "kept\n"
    assert (acl_of(root / "a"), os.stat(root / "a").st_flags) == (before, stat.UF_HIDDEN)


@macos_only
def test_new_files_inherit_the_acl_and_the_store_does_not(root, state):
    output("chmod", "+a", "everyone allow read,file_inherit,directory_inherit", root)
    (root / "plain").touch()
    with txcommit.transaction(root, state_dir=state) as tx:
        tx.create("new", b"")
    assert acl_of(root / "new") == acl_of(root / "plain") != []
    assert acl_of(store_of(root, state)) == []


@macos_only
def test_a_folder_has_one_path_in_any_spelling(root):
    if not os.path.exists(str(root).upper()):
        pytest.skip("this volume is case-sensitive")
    assert native().resolve(str(root).upper() + "/Missing") == f"{root}/Missing"
