"""The simulated machine from outside the process: laying out files, other programs, looking."""

import os
import posixpath
import stat
from collections.abc import Mapping
from typing import NamedTuple

from txcommit.testing.disk import ROOT, Inode, Serial
from txcommit.testing.machine import USER, Machine


class File(NamedTuple):
    """What a path holds, as far as the promises go. For a link, `data` is the target."""

    data: bytes
    mode: int = stat.S_IFREG | 0o644
    uid: int = USER
    gid: int = USER
    attributes: tuple[tuple[str, bytes], ...] = ()

    def __repr__(self) -> str:
        data = self.data if len(self.data) < 50 else self.data[:24] + b"..." + self.data[-24:]
        return f"<{stat.filemode(self.mode)} {self.uid}:{self.gid} {data!r} {self.attributes}>"


Tree = dict[str, File]


def tree(inodes: Mapping[Serial, Inode]) -> Tree:
    """Every file, link and folder, by absolute path."""
    found: Tree = {}
    folders = [("", inodes[ROOT])]
    for parent, folder in folders:
        for name, serial in folder.entries.values():
            path, inode = f"{parent}/{name}", inodes[serial]
            found[path] = File(
                inode.data, inode.st_mode, inode.st_uid, inode.st_gid, inode.attributes
            )
            if inode.entries:
                folders.append((path, inode))
    return found


class OtherProgram:
    """Acts on absolute paths, with every permission. It syncs only when told to."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def read(self, path: str) -> bytes | None:
        serial = self._machine.find_path(path)
        return None if serial is None else self._machine.disk.cached[serial].data

    def make_folders(self, path: str) -> Serial:
        folder = ROOT
        for name in filter(None, path.split("/")):
            folder = self._machine.find(folder, name) or self._machine.add_inode(
                folder, name, stat.S_IFDIR | 0o755
            )
        return folder

    def write(self, path: str, data: bytes) -> None:
        """Truncate and rewrite the file, or create it and its folders."""
        folder, name = self._parent(path)
        serial = self._machine.find(folder, name)
        if serial is None:
            serial = self._machine.add_inode(folder, name, stat.S_IFREG | 0o644)
        else:
            self._machine.put_size(serial, 0)
        self._machine.put_data(serial, data, 0)

    def overwrite(self, path: str, data: bytes, offset: int = 0) -> None:
        """Change bytes in place and put the file's time back."""
        serial = self._serial(path)
        mtime_ns = self._machine.disk.cached[serial].st_mtime_ns
        self._machine.put_data(serial, data, offset)
        self._machine.put_metadata(serial, st_mtime_ns=mtime_ns)

    def append(self, file: str | Serial, data: bytes) -> None:
        """Append by path, or to what `hold_open` gave, wherever that file is by now."""
        serial = self._serial(file) if isinstance(file, str) else file
        self._machine.put_data(serial, data, self._machine.disk.cached[serial].st_size)

    def rename_over(self, path: str, data: bytes) -> None:
        """Save as an editor does: a new, synced file takes the name."""
        temporary = posixpath.join(posixpath.dirname(path), "~saving")
        self.write(temporary, data)
        self.sync(temporary)
        self.move(temporary, path)

    def move(self, path: str, to_path: str) -> None:
        machine, serial = self._machine, self._serial(path)
        source, (folder, name) = machine.place(*self._parent(path)), self._parent(to_path)
        machine.relink({source: None, machine.place(folder, name): (name, serial)})

    def copy(self, path: str, to_path: str) -> None:
        """As `cp -a`: the same names, bytes, modes and marks in new inodes."""
        for each, file in tree(self._machine.disk.cached).items():
            if each == path or each.startswith(path + "/"):
                folder, name = self._parent(to_path + each.removeprefix(path))
                if stat.S_ISREG(file.mode):
                    serial = self._machine.add_inode(folder, name, file.mode)
                    self._machine.put_data(serial, file.data, 0)
                else:
                    serial = self._machine.add_inode(folder, name, file.mode, file.data)
                    mark = self._machine.disk.cached[self._serial(each)].mark
                    self._machine.put_metadata(serial, mark=mark)

    def remove(self, path: str) -> None:
        self._machine.relink({self._machine.place(*self._parent(path)): None})

    def clean(self, folder: str) -> None:
        """As `git clean -fdx` does to txcommit's own files there. It is synced."""
        for path in reversed(tree(self._machine.disk.cached)):
            if path.startswith(folder + "/") and "/.txcommit" in path:
                self.remove(path)
                self.sync(posixpath.dirname(path))

    def symlink(self, path: str, target: str) -> None:
        self._machine.add_inode(*self._parent(path), stat.S_IFLNK | 0o777, os.fsencode(target))

    def hard_link(self, path: str, to_path: str) -> None:
        folder, name = self._parent(to_path)
        self._machine.relink({self._machine.place(folder, name): (name, self._serial(path))})

    def chmod(self, path: str, mode: int) -> None:
        self._machine.put_mode(self._serial(path), mode)

    def chown(self, path: str, uid: int, gid: int) -> None:
        self._machine.put_metadata(self._serial(path), st_uid=uid, st_gid=gid)

    def set_attribute(self, path: str, name: str, value: bytes) -> None:
        serial = self._serial(path)
        attributes = {**dict(self._machine.disk.cached[serial].attributes), name: value}
        self._machine.put_metadata(serial, attributes=tuple(sorted(attributes.items())))

    def mount(self, path: str) -> None:
        """Make a file or folder a mount point, which puts all that it holds on that mount."""
        disk, below = self._machine.disk, [self._serial(path)]
        for serial in below:
            below += (child for _, child in disk.cached[serial].entries.values())
            for inodes in (disk.cached, disk.stored):
                inodes[serial] = inodes[serial].changed(mount=below[0])

    def hold_open(self, path: str) -> Serial:
        """Open the file for writing until `close`, or until the power fails."""
        serial = self._serial(path)
        self._machine.held_by_others |= {serial}
        return serial

    def close(self, file: Serial) -> None:
        self._machine.held_by_others -= {file}

    def sync(self, file: str | Serial) -> None:
        self._machine.disk.sync(self._serial(file) if isinstance(file, str) else file)

    def _parent(self, path: str) -> tuple[Serial, str]:
        folder, name = posixpath.split(path)
        return self.make_folders(folder), name

    def _serial(self, path: str) -> Serial:
        serial = self._machine.find_path(path)
        if serial is None:
            raise FileNotFoundError(path)
        return serial
