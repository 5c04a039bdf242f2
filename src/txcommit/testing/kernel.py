"""The checks that a kernel makes before it lets a call through."""

import errno
import stat
from collections.abc import Hashable

from txcommit.fs.protocol import Feature, Handle
from txcommit.testing.disk import Inode, Serial
from txcommit.testing.machine import UMASK, USER, Machine, OpenFile, refusal

READ, WRITE = 4, 2


class Kernel(Machine):
    def serial(self, handle: Handle) -> Serial:
        try:
            return self.handles[handle].serial
        except KeyError:
            # Not EBADF, which a caller might swallow: a real handle may name another file by now.
            raise AssertionError(f"Handle {handle} is not open.") from None

    def _open(self, serial: Serial, writable: bool) -> Handle:
        self._last_handle += 1
        self.handles[self._last_handle] = OpenFile(serial, writable)
        return self._last_handle

    def _open_folder(self, serial: Serial) -> Handle:
        if not stat.S_ISDIR(self.disk.cached[serial].st_mode):
            raise refusal(errno.ENOTDIR)
        self._need(serial, READ)
        return self._open(serial, writable=False)

    def _may(self, serial: Serial, access: int) -> bool:
        inode = self.disk.cached[serial]
        shift = 6 if inode.st_uid == USER else 3 if inode.st_gid == USER else 0
        return inode.st_mode >> shift & access == access

    def _need(self, serial: Serial, access: int) -> None:
        if not self._may(serial, access):
            raise refusal(errno.EACCES)

    def _need_feature(self, feature: Feature) -> None:
        if feature in self.platform.lacks and feature not in self.platform.lies:
            raise refusal(errno.ENOTSUP)

    def _writable(self, file: Handle) -> Serial:
        serial = self.serial(file)
        if not self.handles[file].writable:
            raise refusal(errno.EBADF)
        return serial

    def _owned(self, handle: Handle) -> Serial:
        if self._inode(handle).st_uid != USER:
            raise refusal(errno.EPERM)
        return self.serial(handle)

    def _existing(self, folder: Serial, name: str) -> Serial:
        serial = self.find(folder, name)
        if serial is None:
            raise refusal(errno.ENOENT)
        return serial

    def _vacant(self, folder: Handle, name: str) -> Serial:
        serial = self.serial(folder)
        if self.find(serial, name) is not None:
            raise refusal(errno.EEXIST)
        if not self._inode(folder).st_nlink:
            raise refusal(errno.ENOENT)
        self._need(serial, WRITE)
        return serial

    def _create(self, folder: Handle, name: str, kind: int, mode: int) -> Serial:
        return self.add_inode(self._vacant(folder, name), name, kind | mode & ~UMASK)

    def _removable(self, folder: Handle, name: str) -> Serial:
        serial = self._existing(self.serial(folder), name)
        self._need(self.serial(folder), WRITE)
        if self.platform.windows and self._is_held(serial):
            raise refusal(errno.EAGAIN)
        if self.disk.cached[serial].mount != self._mount(folder):
            raise refusal(errno.EBUSY)
        return serial

    def _movable(self, folder: Handle, name: str, to_folder: Handle) -> Serial:
        if self._mount(folder) != self._mount(to_folder):
            raise refusal(errno.EXDEV)
        serial, target = self._removable(folder, name), self.serial(to_folder)
        if serial in self.lower:
            raise refusal(errno.EXDEV)
        if not self._inode(to_folder).st_nlink:
            raise refusal(errno.ENOENT)
        self._need(target, WRITE)
        if stat.S_ISDIR(self.disk.cached[serial].st_mode) and target != self.serial(folder):
            self._need(serial, WRITE)  # Its `..` entry changes.
            if self._holds(serial, target):
                raise refusal(errno.EINVAL)
        return serial

    def _is_held(self, serial: Serial) -> bool:
        if serial in self.held_by_others:
            return True
        if not self.disk.cached[serial].entries:
            return False
        in_use = self.held_by_others | {file.serial for file in self.handles.values()}
        return any(each != serial and self._holds(serial, each) for each in in_use)

    def _holds(self, folder: Serial, serial: Serial) -> bool:
        children = self.disk.cached[folder].entries.values()
        return folder == serial or any(self._holds(child, serial) for _, child in children)

    def _move(
        self, serial: Serial, folder: Handle, name: str, to_folder: Handle, to_name: str
    ) -> None:
        source = self.place(self.serial(folder), name)
        self.relink({source: None, self.place(self.serial(to_folder), to_name): (to_name, serial)})

    def _inode(self, handle: Handle) -> Inode:
        return self.disk.cached[self.serial(handle)]

    def _mount(self, handle: Handle) -> Hashable:
        return self._inode(handle).mount
