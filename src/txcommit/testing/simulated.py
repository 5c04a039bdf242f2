"""The whole file-system seam in memory, keeping no more promises than the seam makes."""

import errno
import os
import posixpath
import re
import stat
from collections.abc import Callable, Hashable, Iterable
from itertools import islice

from txcommit.fs.bulk import OneByOne
from txcommit.fs.protocol import Handle, Metadata, Stat, Volume, Work
from txcommit.testing.disk import ROOT, Inode
from txcommit.testing.kernel import READ, WRITE, Kernel
from txcommit.testing.machine import DEFAULT_ACL, USER, fold, refusal

_MAX_LINKS = 40
_SYNC_BATCH = 64
_NOT_ON_WINDOWS = re.compile(r'[<>:"\\|?*\x00-\x1f]|[. ]$|^(con|prn|aux|nul)(\.|$)', re.IGNORECASE)


def sync_each(
    handles: Iterable[Handle], sync: Callable[[Handle], None], close: Callable[[Handle], None]
) -> None:
    """A barrier as what it is, one sync after another. Every handle drawn is closed."""
    remaining = iter(handles)
    while True:
        drawn: list[Handle] = []
        try:
            drawn.extend(islice(remaining, _SYNC_BATCH))
            for handle in drawn:
                sync(handle)
        finally:
            for handle in drawn:
                close(handle)
        if len(drawn) < _SYNC_BATCH:
            return


class SimulatedFileSystem(Kernel, OneByOne):
    """Pass it as `fs=` to `Host`, `transaction`, `read` or `save`. Paths are POSIX-style."""

    @property
    def renames_by_link(self) -> bool:
        lacks = self.platform.lacks
        return "exchange" in lacks and "hard_links" not in lacks and not self.platform.windows

    # Finding and opening.

    def resolve(self, path: str) -> str:
        resolved, links = "/", 0
        remaining = path.split("/")[::-1]
        while remaining:
            resolved = posixpath.normpath(posixpath.join(resolved, remaining.pop()))
            serial = self.find_path(resolved)
            if serial and stat.S_ISLNK(self.disk.cached[serial].st_mode) and links < _MAX_LINKS:
                links += 1
                target = os.fsdecode(self.disk.cached[serial].data)
                resolved = "/" if target.startswith("/") else posixpath.dirname(resolved)
                remaining += target.split("/")[::-1]
        return resolved

    def exists(self, path: str) -> bool:
        return self.find_path(self.resolve(path)) is not None

    def open_path(self, path: str) -> Handle:
        serial = ROOT
        for name in filter(None, path.split("/")):
            serial = self._existing(serial, name)
        return self._open_folder(serial)

    def open_folder(self, folder: Handle, name: str) -> Handle:
        return self._open_folder(self._existing(self.serial(folder), name))

    def open_file(self, folder: Handle, name: str, write: bool = False) -> Handle:
        serial = self._existing(self.serial(folder), name)
        mode = self.disk.cached[serial].st_mode
        if stat.S_ISLNK(mode):
            raise refusal(errno.ELOOP)
        if write and stat.S_ISDIR(mode):
            raise refusal(errno.EISDIR)
        self._need(serial, READ | WRITE if write else READ)
        return self._open(serial, write)

    def create_file(self, folder: Handle, name: str, mode: int) -> Handle:
        return self._open(self._create(folder, name, stat.S_IFREG, mode), writable=True)

    def close(self, handle: Handle) -> None:
        self.unlock(handle)
        del self.handles[handle]

    # Looking.

    def stat(self, folder: Handle, name: str) -> Inode | None:
        serial = self.find(self.serial(folder), name)
        return None if serial is None else self._numbered(self.disk.cached[serial])

    def stat_each(self, folder: Handle, paths: list[bytes]) -> list[Stat]:
        found: list[Stat] = []
        for path in paths:
            serial = self.serial(folder)
            for name in os.fsdecode(path).split("/"):
                if (inner := self.find(serial, name)) is None:
                    raise refusal(errno.ENOENT)
                serial = inner
            found.append(self._numbered(self.disk.cached[serial]))
        return found

    def fstat(self, handle: Handle) -> Inode:
        return self._numbered(self._inode(handle))

    def _numbered(self, inode: Inode) -> Inode:
        if "identity" not in self.platform.lies:
            return inode
        return inode.changed(st_ino=inode.st_ino + self._restarts)

    def boot_id(self) -> str:
        return ""

    def list_folder(self, folder: Handle) -> list[str]:
        # Backwards, because no caller may count on an order.
        return sorted((name for name, _ in self.fstat(folder).entries.values()), reverse=True)

    def read(self, file: Handle, size: int, offset: int = 0) -> bytes:
        inode = self.fstat(file)
        if stat.S_ISDIR(inode.st_mode):
            raise refusal(errno.EISDIR)
        return inode.data[offset : offset + size]

    def read_whole(self, file: Handle, size: int) -> bytes:
        return self.read(file, size + 1)

    def read_metadata(self, handle: Handle) -> Metadata:
        inode = self.fstat(handle)
        attributes = {os.fsencode(name): value for name, value in inode.attributes}
        return Metadata(inode.st_uid, inode.st_gid, attributes)

    def has_attributes(self, handle: Handle) -> bool:
        return bool(self.fstat(handle).attributes)

    def read_link(self, folder: Handle, name: str) -> str:
        inode = self.disk.cached[self._existing(self.serial(folder), name)]
        if not stat.S_ISLNK(inode.st_mode):
            raise refusal(errno.EINVAL)
        return os.fsdecode(inode.data)

    def has_writer(self, file: Handle) -> bool:
        serial = self.serial(file)
        if "leases" in self.platform.lacks or self.fstat(file).st_uid != USER:
            return False
        return serial in self.held_by_others or (serial, True) in self.handles.values()

    def take_lease(self, file: Handle) -> bool:
        if "leases" in self.platform.lies:
            return True
        if (
            "leases" in self.platform.lacks
            or self.fstat(file).st_uid != USER
            or self.has_writer(file)
        ):
            return False
        self.leases[file] = self.fstat(file).data
        return True

    def end_lease(self, file: Handle) -> bool:
        unwritten = self.leases.pop(file, None) == self.fstat(file).data and not self.has_writer(
            file
        )
        return unwritten or "leases" in self.platform.lies

    def read_mark(self, path: str) -> bytes | None:
        serial = self.find_path(path)
        mark = b"" if serial is None else self.disk.cached[serial].mark
        return mark if self.platform.marks else None

    def write_mark(self, folder: Handle, data: bytes) -> None:
        if not self.platform.marks:
            raise refusal(errno.ENOTSUP)
        self._need(self.serial(folder), WRITE)
        self.put_metadata(self.serial(folder), mark=data)

    def birth_ns(self, folder: Handle, name: str) -> int:
        inode = self.stat(folder, name)
        return 0 if inode is None or "identity" in self.platform.lacks else inode.birth_ns

    def may_write(self, folder: Handle) -> bool:
        return self._may(self.serial(folder), WRITE)

    def mount(self, handle: Handle) -> Hashable:
        return self._mount(handle)

    def inheritance(self, folder: Handle) -> Hashable:
        inode = self.fstat(folder)
        group = inode.st_gid if inode.st_mode & stat.S_ISGID else None
        return group, dict(inode.attributes).get(DEFAULT_ACL)

    def identity(self, handle: Handle) -> str:
        birth = "" if "identity" in self.platform.lies else self.serial(handle)
        return f"{self.fstat(handle).st_ino}:{birth}"

    def volume(self, folder: Handle) -> Volume:
        return Volume("simulated", self.platform.lacks)

    def mount_points(self, path: str) -> list[str]:
        return []  # Every simulated mount has the same features.

    def name_key(self, folder: Handle) -> Callable[[str], str] | None:
        return fold if self.platform.folds_names else None

    def check_name(self, name: str) -> str | None:
        if len(os.fsencode(name)) > 255:
            return "it is longer than 255 bytes"
        if self.platform.windows and _NOT_ON_WINDOWS.search(name):
            return "this system reserves it or one of its characters"
        return None

    def kept_mode(self, mode: int) -> int:
        return mode

    # Changing a file.

    def write(self, file: Handle, data: bytes, offset: int = 0) -> None:
        self.put_data(self._writable(file), data, offset)

    def truncate(self, file: Handle, size: int) -> None:
        self.put_size(self._writable(file), size)

    def set_mode(self, handle: Handle, mode: int) -> None:
        self.put_mode(self._owned(handle), mode)

    def set_owner(self, handle: Handle, uid: int, gid: int) -> None:
        self._need_feature("ownership")
        if uid != USER:
            raise refusal(errno.EPERM)
        self.put_metadata(self._owned(handle), st_gid=gid)

    def set_mtime(self, handle: Handle, mtime_ns: int) -> None:
        self.put_metadata(self._owned(handle), st_mtime_ns=mtime_ns)

    def copy_metadata(self, source: Handle, target: Handle, mode: int) -> None:
        self.set_metadata(target, self.read_metadata(source), mode)

    def set_metadata(self, target: Handle, metadata: Metadata, mode: int) -> None:
        found, owner = self.fstat(target), (metadata.uid, metadata.gid)
        attributes = tuple((os.fsdecode(name), each) for name, each in metadata.attributes.items())
        if owner != (found.st_uid, found.st_gid):
            if "ownership" in self.platform.lacks:
                raise refusal(errno.EPERM)
            self.set_owner(target, *owner)
        if attributes != found.attributes:
            self.put_metadata(self._owned(target), attributes=attributes)
        self.set_mode(target, mode)

    # Changing a folder.

    def make_folder(self, folder: Handle, name: str, mode: int) -> None:
        self._create(folder, name, stat.S_IFDIR, mode)

    def make_link(self, folder: Handle, name: str, target: str) -> None:
        self.add_inode(self._vacant(folder, name), name, stat.S_IFLNK | 0o777, os.fsencode(target))

    def hard_link(self, folder: Handle, name: str, to_folder: Handle, to_name: str) -> None:
        self._need_feature("hard_links")
        serial = self._existing(self.serial(folder), name)
        to = self._vacant(to_folder, to_name)
        if self.disk.cached[serial].mount != self.mount(to_folder):
            raise refusal(errno.EXDEV)
        if stat.S_ISDIR(self.disk.cached[serial].st_mode):
            raise refusal(errno.EPERM)
        if "hard_links" in self.platform.lies:
            inode = self.disk.cached[serial]
            self.put_data(self.add_inode(to, to_name, inode.st_mode), inode.data, 0)
        else:
            self.relink({self.place(to, to_name): (to_name, serial)})

    def rename(self, folder: Handle, name: str, to_folder: Handle, to_name: str) -> None:
        self.begin_rename(folder, name, to_folder, to_name)()

    def begin_rename(
        self, folder: Handle, name: str, to_folder: Handle, to_name: str
    ) -> Callable[[], None]:
        """Check a rename and return the rest of it.

        A POSIX volume without exchange also lacks a rename that refuses to replace, so there a
        file is linked to its new name first, and a crash can leave it with both.
        """
        if "no_replace" in self.platform.lies:
            self.replace(folder, name, to_folder, to_name)
            return lambda: None
        serial = self._movable(folder, name, to_folder)
        self._vacant(to_folder, to_name)
        if self.renames_by_link and not stat.S_ISDIR(self.disk.cached[serial].st_mode):
            self.hard_link(folder, name, to_folder, to_name)
            source = self.place(self.serial(folder), name)
            target = self.place(self.serial(to_folder), to_name)
            # Restating the new name, as it is by then, makes the unlink rest on the link.
            return lambda: self.relink(
                {source: None, target: self.fstat(to_folder).entries.get(target[1])}
            )

        def move() -> None:
            self._vacant(to_folder, to_name)  # A folder replaces nothing that holds any bytes.
            self._move(serial, folder, name, to_folder, to_name)

        return move

    def replace(self, folder: Handle, name: str, to_folder: Handle, to_name: str) -> None:
        serial = self._movable(folder, name, to_folder)
        source, target = self.serial(folder), self.serial(to_folder)
        there = self.find(target, to_name)
        if there is not None and self.place(source, name) != self.place(target, to_name):
            if there == serial:
                return  # POSIX leaves both names of one file alone.
            if stat.S_ISDIR(self.disk.cached[self._removable(to_folder, to_name)].st_mode):
                raise refusal(errno.EISDIR)
            if stat.S_ISDIR(self.disk.cached[serial].st_mode):
                raise refusal(errno.ENOTDIR)
        self._move(serial, folder, name, to_folder, to_name)

    def exchange(self, folder: Handle, name: str, to_folder: Handle, to_name: str) -> None:
        self._need_feature("exchange")
        if "exchange" in self.platform.lies:
            self.replace(to_folder, to_name, folder, name)
            return
        serial = self._movable(folder, name, to_folder)
        other = self._movable(to_folder, to_name, folder)
        here, there = (
            self.place(self.serial(folder), name),
            self.place(self.serial(to_folder), to_name),
        )
        # Only the inodes change places: each entry keeps its spelling.
        spelling = self.fstat(folder).entries[here[1]][0]
        to_spelling = self.fstat(to_folder).entries[there[1]][0]
        self.relink({here: (spelling, other), there: (to_spelling, serial)})

    def displace(
        self, folder: Handle, name: str, to_folder: Handle, to_name: str, backup: str
    ) -> None:
        self.begin_displace(folder, name, to_folder, to_name, backup)
        self.rename(folder, name, to_folder, to_name)

    def begin_displace(
        self, folder: Handle, name: str, to_folder: Handle, to_name: str, backup: str
    ) -> None:
        """Stop where `ReplaceFileW` does with error 1177; 1175 and 1176 change no name.

        The replacement keeps its name but has the target's attributes, and the target has the
        backup name.
        """
        if not self.platform.windows:
            raise refusal(errno.ENOTSUP)
        serial = self._movable(folder, name, to_folder)
        target = self.disk.cached[self._movable(to_folder, to_name, folder)]
        if not (stat.S_ISREG(target.st_mode) and stat.S_ISREG(self.disk.cached[serial].st_mode)):
            raise refusal(errno.EACCES)
        if target.attributes != self.disk.cached[serial].attributes:
            self.put_metadata(serial, attributes=target.attributes)
        self.replace(to_folder, to_name, folder, backup)

    def remove(self, folder: Handle, name: str) -> None:
        if stat.S_ISDIR(self.disk.cached[self._removable(folder, name)].st_mode):
            raise refusal(errno.EISDIR)
        self.relink({self.place(self.serial(folder), name): None})

    def remove_folder(self, folder: Handle, name: str) -> None:
        serial = self._removable(folder, name)
        if not stat.S_ISDIR(self.disk.cached[serial].st_mode):
            raise refusal(errno.ENOTDIR)
        if self.disk.cached[serial].entries:
            raise refusal(errno.ENOTEMPTY)
        self.relink({self.place(self.serial(folder), name): None}, removed_folder=serial)

    # Durability and locks.

    def side_by_side(self, ours: Work, theirs: Work) -> None:
        theirs()
        ours()

    def sync(self, handles: Iterable[Handle]) -> None:
        sync_each(handles, self.sync_one, self.close)

    def sync_one(self, handle: Handle) -> None:
        if "folder_sync" not in self.platform.lacks or stat.S_ISREG(self.fstat(handle).st_mode):
            self.disk.sync(self.serial(handle))

    def sync_data(self, file: Handle) -> None:
        self.disk.sync(self.serial(file), metadata=False)

    def try_lock(self, file: Handle) -> bool:
        return self.locks.setdefault(self.serial(file), file) == file

    def lock_folder(self, folder: Handle, path: str) -> Handle | None:
        if self.try_lock(lock := self.open_folder(folder, ".")):
            return lock
        self.close(lock)
        return None

    def handle_limit(self) -> int:
        return 1 << 60

    def user(self) -> int:
        return USER

    def unlock(self, file: Handle) -> None:
        if self.locks.get(self.serial(file)) == file:
            del self.locks[self.serial(file)]
