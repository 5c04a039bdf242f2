"""One suite for the seam, run on the simulated file system and on this machine's own."""

import errno
import stat
import sys
from contextlib import contextmanager, suppress

import pytest

from tests.platforms.systems import WINE
from txcommit.fs import native
from txcommit.testing.machine import LINUX, MACOS, WINDOWS, Platform
from txcommit.testing.simulated import SimulatedFileSystem

PLATFORMS = {
    "linux": LINUX,
    "macos": MACOS,
    "windows": WINDOWS,
    "no-exchange": Platform(frozenset({"exchange", "leases"})),
    "no-links": Platform(frozenset({"exchange", "hard_links", "ownership"})),
    "no-marks": Platform(marks=False),
}
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes or links")


class Volume:
    """A file system with an empty folder, `root`, open on it."""

    def __init__(self, fs, path):
        self.fs, self.path = fs, path
        self.opened = []
        self.root = self.keep(fs.open_path(path))

    def keep(self, handle):
        self.opened.append(handle)
        return handle

    def put(self, name, data, folder=None):
        file = self.fs.create_file(folder or self.root, name, 0o644)
        self.fs.write(file, data)
        self.fs.close(file)

    def get(self, name, folder=None):
        file = self.fs.open_file(folder or self.root, name)
        data = self.fs.read(file, 1 << 20)
        self.fs.close(file)
        return data

    def open(self, name, write=False):
        return self.keep(self.fs.open_file(self.root, name, write))

    def folder(self, name):
        self.fs.make_folder(self.root, name, 0o755)
        return self.keep(self.fs.open_folder(self.root, name))

    def names(self):
        return sorted(self.fs.list_folder(self.root))

    @contextmanager
    def feature(self, name):
        """Leave the block where the volume says that it lacks the feature, and does."""
        try:
            yield
        except OSError as error:
            if error.errno != errno.ENOTSUP or name not in self.fs.volume(self.root).lacks:
                raise


@pytest.fixture(params=["real", *PLATFORMS])
def v(request, tmp_path):
    if request.param == "real":
        fs = native()
        volume = Volume(fs, fs.resolve(str(tmp_path)))
    else:
        fs = SimulatedFileSystem(PLATFORMS[request.param])
        fs.make_folder(fs.open_path("/"), "top", 0o755)
        volume = Volume(fs, "/top")
    yield volume
    for handle in volume.opened:
        fs.close(handle)


@contextmanager
def refused(*codes):
    with pytest.raises(OSError) as caught:
        yield
    assert caught.value.errno in codes


def test_writes_land_at_their_offset_and_gaps_read_as_zeros(v):
    file = v.keep(v.fs.create_file(v.root, "a", 0o644))
    v.fs.write(file, b"x" * 5000)
    v.fs.write(file, b"yy", 4095)
    v.fs.write(file, b"z", 5002)
    assert v.fs.read(file, 4, 4094) == b"xyyx"
    assert v.fs.read(file, 100, 4999) == b"x\0\0z"
    assert v.fs.read(file, 100, 6000) == b""
    v.fs.truncate(file, 1)
    v.fs.truncate(file, 3)
    v.fs.sync_data(file)
    assert v.fs.read(file, 100) == b"x\0\0"
    assert v.fs.fstat(file).st_size == v.fs.stat(v.root, "a").st_size == 3


def test_a_handle_opened_to_read_cannot_write(v):
    v.put("a", b"one")
    with pytest.raises(OSError):
        v.fs.write(v.open("a"), b"two")
    assert v.get("a") == b"one"


def test_creation_never_replaces(v):
    v.put("a", b"one")
    with refused(errno.EEXIST):
        v.fs.create_file(v.root, "a", 0o644)
    with refused(errno.EEXIST):
        v.fs.make_folder(v.root, "a", 0o755)
    assert v.get("a") == b"one"


def test_a_missing_name_is_none_to_stat_and_enoent_to_the_rest(v):
    assert v.fs.stat(v.root, "a") is None
    for call in (v.fs.open_file, v.fs.open_folder, v.fs.remove, v.fs.remove_folder):
        with refused(errno.ENOENT):
            call(v.root, "a")
    for move in (v.fs.rename, v.fs.replace):
        with refused(errno.ENOENT):
            move(v.root, "a", v.root, "b")
    with refused(errno.ENOENT):
        v.fs.open_path(f"{v.path}/a/b")


def test_a_file_is_not_a_folder(v):
    v.put("a", b"")
    v.folder("d")
    for call in (v.fs.open_folder, v.fs.remove_folder):
        with refused(errno.ENOTDIR):
            call(v.root, "a")
    with refused(errno.EISDIR, errno.EPERM, errno.EACCES):
        v.fs.remove(v.root, "d")
    with refused(errno.EISDIR, errno.EACCES):
        v.fs.replace(v.root, "a", v.root, "d")
    assert v.names() == ["a", "d"]


@posix_only
def test_links_are_never_followed(v):
    v.put("a", b"one", v.folder("d"))
    v.fs.make_link(v.root, "to-folder", "d")
    v.fs.make_link(v.root, "to-file", "d/a")
    v.fs.make_link(v.root, "dangling", "nowhere")
    assert stat.S_ISLNK(v.fs.stat(v.root, "to-file").st_mode)
    assert v.fs.read_link(v.root, "to-file") == "d/a"
    with refused(errno.EINVAL):
        v.fs.read_link(v.root, "d")
    with refused(errno.ELOOP):
        v.fs.open_file(v.root, "to-file")
    with refused(errno.ELOOP, errno.ENOTDIR):
        v.fs.open_folder(v.root, "to-folder")
    with refused(errno.ELOOP, errno.ENOTDIR):
        v.fs.open_path(f"{v.path}/to-folder")
    with refused(errno.EEXIST):
        v.fs.create_file(v.root, "dangling", 0o644)
    v.fs.rename(v.root, "to-file", v.root, "moved")
    v.fs.remove(v.root, "to-folder")
    assert v.names() == ["d", "dangling", "moved"]
    assert v.fs.read_link(v.root, "moved") == "d/a"


@posix_only
def test_resolve_follows_every_link_and_keeps_missing_parts(v):
    folder = v.folder("d")
    v.fs.make_link(v.root, "absolute", f"{v.path}/d")
    v.fs.make_link(folder, "up", "../e")
    assert v.fs.resolve(f"{v.path}/absolute/./up/x") == f"{v.path}/e/x"
    assert v.fs.resolve(f"{v.path}//absolute/../y/") == f"{v.path}/y"


def test_rename_moves_the_inode_and_never_replaces(v):
    folder = v.folder("d")
    v.put("a", b"one")
    v.put("b", b"two")
    number = v.fs.stat(v.root, "a").st_ino
    with refused(errno.EEXIST):
        v.fs.rename(v.root, "a", v.root, "b")
    v.fs.rename(v.root, "a", folder, "c")
    assert v.names() == ["b", "d"]
    assert (v.get("b"), v.get("c", folder)) == (b"two", b"one")
    assert (v.fs.stat(folder, "c").st_ino, v.fs.stat(folder, "c").st_nlink) == (number, 1)


@posix_only
def test_handles_follow_what_is_moved_or_removed(v):
    folder = v.folder("d")
    v.put("a", b"one")
    file = v.open("a")
    v.fs.rename(v.root, "d", v.root, "e")
    v.fs.remove(v.root, "a")
    v.put("b", b"two", folder)
    assert (v.fs.read(file, 9), v.fs.fstat(file).st_nlink) == (b"one", 0)
    assert v.get("b", v.keep(v.fs.open_path(f"{v.path}/e"))) == b"two"


def test_a_folder_cannot_move_into_itself(v):
    with pytest.raises(OSError):
        v.fs.rename(v.root, "d", v.folder("d"), "e")
    assert v.names() == ["d"]


def test_replace_takes_the_name_and_respells(v):
    v.put("a", b"one")
    v.put("b", b"two")
    v.fs.replace(v.root, "a", v.root, "b")
    if WINE and v.fs is native():
        pytest.skip("under Wine 8, a rename to another spelling does nothing")
    v.fs.replace(v.root, "b", v.root, "B")
    assert (v.names(), v.get("B")) == (["B"], b"one")


def test_exchange_swaps_any_kinds_or_changes_nothing(v):
    v.put("a", b"one")
    v.fs.make_folder(v.root, "d", 0o755)
    file_at = "a"
    with v.feature("exchange"):
        v.fs.exchange(v.root, "a", v.root, "d")
        file_at = "d"
        with refused(errno.ENOENT):
            v.fs.exchange(v.root, "a", v.root, "missing")
    assert (v.names(), v.get(file_at)) == (["a", "d"], b"one")


def test_displace_keeps_the_original_or_changes_nothing(v):
    slots = v.folder("slots")
    v.put("a", b"old")
    v.put("new", b"new", slots)
    try:
        v.fs.displace(slots, "new", v.root, "a", "backup")
    except OSError as error:
        assert error.errno == errno.ENOTSUP
        assert (v.get("a"), v.fs.list_folder(slots)) == (b"old", ["new"])
    else:
        assert (v.get("a"), v.get("backup", slots)) == (b"new", b"old")
        assert v.fs.list_folder(slots) == ["backup"]


def test_a_hard_link_is_a_second_name_for_one_file(v):
    v.put("a", b"one")
    with v.feature("hard_links"):
        v.fs.hard_link(v.root, "a", v.root, "b")
        with refused(errno.EEXIST):
            v.fs.hard_link(v.root, "a", v.root, "b")
        file = v.fs.open_file(v.root, "b", write=True)
        v.fs.write(file, b"two")
        v.fs.close(file)
        assert (v.get("a"), v.fs.stat(v.root, "a").st_nlink) == (b"two", 2)
        v.fs.remove(v.root, "b")
    assert (v.names(), v.fs.stat(v.root, "a").st_nlink) == (["a"], 1)


@posix_only
def test_replacing_one_name_of_a_file_with_another_leaves_both(v):
    v.put("a", b"one")
    with v.feature("hard_links"):
        v.fs.hard_link(v.root, "a", v.root, "b")
        v.fs.replace(v.root, "a", v.root, "b")
        assert v.names() == ["a", "b"]


def test_only_an_empty_folder_can_be_removed(v):
    v.fs.make_folder(v.root, "d", 0o755)
    folder = v.fs.open_folder(v.root, "d")
    v.put("a", b"", folder)
    with refused(errno.ENOTEMPTY, errno.EEXIST):
        v.fs.remove_folder(v.root, "d")
    v.fs.remove(folder, "a")
    v.fs.close(folder)
    v.fs.remove_folder(v.root, "d")
    assert v.names() == []


@posix_only
def test_metadata_is_set_and_copied(v):
    source = v.keep(v.fs.create_file(v.root, "a", 0o600))
    target = v.keep(v.fs.create_file(v.root, "b", 0o600))
    assert v.fs.fstat(source).st_mode == stat.S_IFREG | 0o600
    v.fs.set_mode(source, 0o640)
    v.fs.set_mtime(source, 10**18)
    v.fs.copy_metadata(source, target, 0o751)
    was, now = v.fs.fstat(source), v.fs.fstat(target)
    assert (was.st_mode, was.st_mtime_ns) == (stat.S_IFREG | 0o640, 10**18)
    assert (now.st_mode, now.st_uid, now.st_gid) == (stat.S_IFREG | 0o751, was.st_uid, was.st_gid)
    v.fs.write(source, b"later")
    assert v.fs.fstat(source).st_mtime_ns > 10**18


def test_a_writer_is_seen_where_there_are_leases(v):
    v.put("a", b"")
    reader = v.open("a")
    writer = v.fs.open_file(v.root, "a", write=True)
    seen = v.fs.has_writer(reader)
    v.fs.close(writer)
    assert seen or "leases" in v.fs.volume(v.root).lacks
    assert not v.fs.has_writer(reader)


def test_a_lock_excludes_every_other_handle_until_it_is_closed(v):
    first = v.fs.create_file(v.root, "lock", 0o600)
    second = v.open("lock", write=True)
    assert v.fs.try_lock(first)
    v.fs.close(v.fs.open_file(v.root, "lock"))
    assert not v.fs.try_lock(second)
    v.fs.close(first)
    assert v.fs.try_lock(second)


def test_a_barrier_takes_any_number_of_handles_and_closes_them(v):
    locked = v.fs.create_file(v.root, "lock", 0o600)
    assert v.fs.try_lock(locked)

    def handles():
        yield locked
        for _ in range(150):
            yield v.fs.open_folder(v.root, ".")

    v.fs.sync(handles())
    assert v.fs.try_lock(v.open("lock", write=True))


def test_a_barrier_closes_what_it_drew_when_drawing_fails(v):
    locked = v.fs.create_file(v.root, "lock", 0o600)
    assert v.fs.try_lock(locked)

    def handles():
        yield locked
        yield v.fs.open_file(v.root, "missing")

    with refused(errno.ENOENT):
        v.fs.sync(handles())
    assert v.fs.try_lock(v.open("lock", write=True))


def test_identity_follows_the_inode_and_not_its_name_or_number(v):
    def identity(name):
        file = v.fs.open_file(v.root, name)
        found = v.fs.identity(file)
        v.fs.close(file)
        return found

    v.put("a", b"one")
    first = identity("a")
    v.fs.rename(v.root, "a", v.root, "b")
    assert identity("b") == first
    v.fs.remove(v.root, "b")
    v.fs.sync([v.fs.open_folder(v.root, ".")])
    v.fs.sleep(0.02)  # Birth times are as coarse as the kernel's tick.
    v.put("b", b"one")
    assert identity("b") != first or "identity" in v.fs.volume(v.root).lacks


def test_neighbouring_folders_share_a_mount_and_an_inheritance(v):
    first, second = v.folder("d"), v.folder("e")
    assert v.fs.mount(first) == v.fs.mount(second)
    assert v.fs.inheritance(first) == v.fs.inheritance(second)
    assert v.fs.may_write(first)


def test_name_key_agrees_with_how_names_are_found(v):
    v.put("Name", b"")
    key = v.fs.name_key(v.root) or str
    assert (key("Name") == key("nAME")) == (v.fs.stat(v.root, "nAME") is not None)
    assert v.names() == ["Name"]


def test_a_name_is_usable_unless_check_name_says_why_not(v):
    assert v.fs.check_name("x" * 255) is None
    assert v.fs.check_name("x" * 256)
    v.put("x" * 255, b"long")
    with pytest.raises(OSError):
        v.put("x" * 256, b"too long")
    assert v.names() == ["x" * 255]


def test_tokens_differ_and_time_moves_on(v):
    first, second = v.fs.token(), v.fs.token()
    assert first != second and len(bytes.fromhex(first)) == 8
    before = v.fs.now_ns()
    v.fs.sleep(0.02)
    assert v.fs.now_ns() > before


def test_stored_metadata_can_be_given_to_another_file(v):
    stored = v.fs.read_metadata(v.keep(v.fs.create_file(v.root, "a", 0o600)))
    target = v.keep(v.fs.create_file(v.root, "b", 0o666))
    v.fs.set_metadata(target, stored, 0o400)
    assert v.fs.read_metadata(target)[:2] == stored[:2]
    assert stat.S_IMODE(v.fs.fstat(target).st_mode) == v.fs.kept_mode(0o400)


@pytest.mark.parametrize("seen_size", range(6))
def test_reading_a_whole_file_shows_that_it_has_grown_or_shrunk(v, seen_size):
    v.put("a", b"abc")
    assert v.fs.read_whole(v.open("a"), seen_size) == b"abc"[: seen_size + 1]


def test_a_lease_is_refused_beside_a_writer_and_ends_unbroken_without_one(v):
    v.put("a", b"one")
    reader, writer = v.open("a"), v.fs.open_file(v.root, "a", write=True)
    assert not v.fs.take_lease(reader)
    v.fs.close(writer)
    assert not v.fs.end_lease(reader)
    if v.fs.take_lease(reader):
        assert v.get("a") == b"one"
        assert v.fs.end_lease(reader)
    assert not v.fs.end_lease(reader)
    v.open("a", write=True)


def test_a_writer_breaks_a_lease(v):
    v.put("a", b"one")
    reader = v.open("a")
    if not v.fs.take_lease(reader):
        assert "leases" in v.fs.volume(v.root).lacks or sys.platform == "win32"
        return
    with suppress(BlockingIOError):  # A real one is held off, and the seam never waits.
        v.open("a", write=True)
    assert not v.fs.end_lease(reader)


def test_a_mark_stays_with_its_folder_or_is_refused(v):
    v.fs.make_folder(v.root, "d", 0o755)
    if v.fs.read_mark(f"{v.path}/d") is None:
        with refused(errno.ENOTSUP):
            v.fs.write_mark(v.root, b"mark")
        return
    folder = v.keep(v.fs.open_folder(v.root, "d"))
    assert v.fs.read_mark(f"{v.path}/d") == v.fs.read_mark(f"{v.path}/missing") == b""
    v.fs.write_mark(folder, b"the first, which is longer")
    v.fs.write_mark(folder, b"\0second\xff")
    v.fs.rename(v.root, "d", v.root, "e")
    v.fs.make_folder(v.root, "d", 0o755)
    v.fs.make_folder(folder, "inner", 0o755)
    marks = [v.fs.read_mark(f"{v.path}/{name}") for name in ("e", "d", "e/inner")]
    assert marks == [b"\0second\xff", b"", b""]


def test_a_mark_is_no_part_of_the_metadata(v):
    source, target = v.folder("d"), v.folder("e")
    before = v.fs.read_metadata(source)
    if v.fs.read_mark(v.path) is None:
        pytest.skip("this volume takes no marks")
    v.fs.write_mark(source, b"d's")
    v.fs.write_mark(target, b"e's")
    assert v.fs.read_metadata(source) == before
    assert v.fs.inheritance(source) == v.fs.inheritance(v.folder("unmarked"))
    v.fs.copy_metadata(source, target, 0o755)
    v.fs.set_metadata(target, before, 0o755)
    assert v.fs.read_mark(f"{v.path}/e") == b"e's"


def test_a_birth_time_outlasts_changes_and_renames_and_orders_entries(v):
    v.fs.make_folder(v.root, "d", 0o755)
    born = v.fs.birth_ns(v.root, "d")
    v.fs.sleep(0.02)
    v.fs.rename(v.root, "d", v.root, "e")
    folder = v.keep(v.fs.open_folder(v.root, "e"))
    v.put("a", b"one", folder)
    assert v.fs.birth_ns(v.root, "e") == v.fs.birth_ns(folder, ".") == born
    later = v.fs.birth_ns(folder, "a")
    assert later > born > 0 or later == born == 0
    assert v.fs.birth_ns(v.root, "d") == 0


def test_a_folders_lock_excludes_every_other_handle_until_it_is_closed(v):
    first, other = v.folder("d"), v.folder("other")
    second, path = v.keep(v.fs.open_path(f"{v.path}/d")), f"{v.path}/d"
    lock = v.fs.lock_folder(first, path)
    assert lock is not None
    v.fs.close(v.fs.open_folder(first, "."))
    assert v.fs.lock_folder(first, path) is v.fs.lock_folder(second, path) is None
    assert v.keep(v.fs.lock_folder(other, f"{v.path}/other")) is not None
    assert v.fs.list_folder(first) == []
    v.fs.unlock(lock)
    v.fs.unlock(lock)
    v.fs.close(lock)
    assert v.keep(v.fs.lock_folder(second, path)) is not None


def test_a_folders_lock_follows_a_rename(v):
    v.fs.make_folder(v.root, "d", 0o755)
    folder = v.fs.open_folder(v.root, "d")
    v.keep(v.fs.lock_folder(folder, f"{v.path}/d"))
    v.fs.close(folder)
    v.fs.rename(v.root, "d", v.root, "e")
    assert v.fs.lock_folder(v.keep(v.fs.open_folder(v.root, "e")), f"{v.path}/e") is None
    assert v.keep(v.fs.lock_folder(v.folder("d"), f"{v.path}/d")) is not None


def test_a_new_file_is_the_users_and_its_handle_is_below_the_limit(v):
    file = v.keep(v.fs.create_file(v.root, "a", 0o644))
    assert v.fs.fstat(file).st_uid == v.fs.user()
    assert file < v.fs.handle_limit()


@posix_only
def test_a_real_handle_that_is_dropped_closes_itself_but_never_twice(tmp_path):
    fs = native()
    path = fs.resolve(str(tmp_path))
    folder = fs.open_path(path)
    assert fs.lock_folder(folder, path) is not None
    closed = fs.lock_folder(folder, path)
    assert closed is not None
    fs.close(closed)
    successor = fs.open_folder(folder, ".")
    assert successor == closed
    del closed
    assert stat.S_ISDIR(fs.fstat(successor).st_mode)
