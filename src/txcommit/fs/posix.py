"""The seam on any POSIX system. Linux and macOS add what they have beyond it."""

import errno
import functools
import os
import stat
import sys
import time
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import ModuleType

assert sys.platform != "win32"

from txcommit.fs.descriptors import close, open_at, open_each, open_guarded  # noqa: E402
from txcommit.fs.parallel import flush_all, side_by_side  # noqa: E402
from txcommit.fs.protocol import Handle, Listing, Metadata, Stat, Volume, Work  # noqa: E402

NAME_MAX_BYTES = 255
# How file systems say that they lack a feature. rename(2) and fsync(2) use EINVAL for it.
LACKING = frozenset({errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL})

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_FILE = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
# Passing through a folder should need no right to list it.
_PASSAGE = _FOLDER | getattr(os, "O_PATH", 0)

_MOST_HANDLES = 8192


@functools.cache
def _filelock() -> ModuleType:
    # Imported here because it loads asyncio, which a program that only reads never needs.
    import filelock

    return filelock


MARK = "user.txcommit"


def unsupported(feature: str) -> OSError:
    return OSError(errno.ENOTSUP, f"The file system lacks {feature}")


def as_refusal(error: OSError) -> OSError:
    """The seam has one errno for metadata that cannot be given."""
    refused = error.errno in LACKING or error.errno == errno.EACCES
    return OSError(errno.EPERM, error.strerror) if refused else error


def fold_name(name: str) -> str:
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).casefold())


def fold_case(name: str) -> str:
    """The least that a volume which ignores case does. Folding more would join two files."""
    return "".join(each.upper() if each.upper().lower() == each else each for each in name)


class PosixFileSystem:
    def resolve(self, path: str) -> str:
        return os.path.realpath(path)

    def exists(self, path: str) -> bool:
        try:
            os.lstat(path)
        except OSError as error:
            return error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG)
        return True

    def open_path(self, path: str) -> Handle:
        folder = open_at(None, "/", _PASSAGE)
        try:
            for name in filter(None, path.split("/")):
                parent, folder = folder, open_at(folder, name, _PASSAGE)
                close(parent)
            return self.open_folder(folder, ".")
        finally:
            close(folder)

    def open_folder(self, folder: Handle, name: str) -> Handle:
        return open_at(folder, name, _FOLDER)

    def open_file(self, folder: Handle, name: str, write: bool = False) -> Handle:
        return open_guarded(folder, name, _FILE | os.O_RDWR if write else _FILE)

    def create_file(self, folder: Handle, name: str, mode: int) -> Handle:
        return open_guarded(folder, name, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)

    close = staticmethod(close)

    def stat(self, folder: Handle, name: str) -> Stat | None:
        try:
            return os.lstat(name, dir_fd=folder)
        except FileNotFoundError:
            return None

    def stat_each(self, folder: Handle, paths: list[bytes]) -> list[Stat]:
        return [os.lstat(path, dir_fd=folder) for path in paths]

    def fstat(self, handle: Handle) -> Stat:
        return os.fstat(handle)

    def list_folder(self, folder: Handle) -> list[str]:
        return os.listdir(folder)

    def list_by_kind(self, folder: Handle) -> Listing:
        found = files, folders, links, others = Listing([], [], [], [])
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_symlink():
                    links.append(entry.name)
                elif entry.is_file():
                    files.append(entry.name)
                else:
                    (folders if entry.is_dir() else others).append(entry.name)
        return found

    def read_starts(self, folder: Handle, names: list[str], size: int) -> Iterator[bytes | None]:
        files, pread = open_each(folder, names, _FILE), os.pread
        for _ in names:
            try:
                file = next(files)
                try:
                    data = pread(file, size, 0)
                finally:
                    close(file)
            except OSError:
                yield None
            else:
                yield data

    def clone(self, file: Handle, descriptor: int) -> bool:
        return False

    def read(self, file: Handle, size: int, offset: int = 0) -> bytes:
        data = os.pread(file, size, offset)
        while len(data) < size and (more := os.pread(file, size - len(data), offset + len(data))):
            data += more
        return data

    def read_whole(self, file: Handle, size: int) -> bytes:
        # A read that stops just where the file was seen to end needs no second one to confirm it.
        data = os.pread(file, size + 1, 0)
        return data if len(data) >= size else self.read(file, size + 1)

    def read_metadata(self, handle: Handle) -> Metadata:
        status = os.fstat(handle)
        try:
            return Metadata(status.st_uid, status.st_gid, self._attributes(handle))
        except OSError as error:
            raise as_refusal(error) from None

    def has_attributes(self, handle: Handle) -> bool:
        return True

    def _attributes(self, handle: Handle) -> dict[bytes, bytes]:
        return {}

    def read_link(self, folder: Handle, name: str) -> str:
        return os.readlink(name, dir_fd=folder)

    def has_writer(self, file: Handle) -> bool:
        return False

    def take_lease(self, file: Handle) -> bool:
        return False

    def end_lease(self, file: Handle) -> bool:
        return False

    def read_mark(self, path: str) -> bytes | None:
        return None

    def write_mark(self, folder: Handle, data: bytes) -> None:
        raise unsupported("extended attributes")

    def birth_ns(self, folder: Handle, name: str) -> int:
        return round(getattr(self.stat(folder, name), "st_birthtime", 0) * 1e9)

    def may_write(self, folder: Handle) -> bool:
        return os.access(".", os.W_OK | os.X_OK, dir_fd=folder, effective_ids=True)

    def mount(self, handle: Handle) -> Hashable:
        return os.fstat(handle).st_dev

    def inheritance(self, folder: Handle) -> Hashable:
        # The BSDs give a new file its folder's group, setgid or not.
        return os.fstat(folder).st_gid

    def identity(self, handle: Handle) -> str:
        status = os.fstat(handle)
        return f"{status.st_ino}:{getattr(status, 'st_birthtime', '')}"

    def volume(self, folder: Handle) -> Volume:
        return Volume("posix", frozenset({"exchange", "leases"}))

    def mount_points(self, path: str) -> list[str]:
        return []

    def name_key(self, folder: Handle) -> Callable[[str], str] | None:
        """Ask for an existing name in the other case, here or further up this file system."""
        names = set(os.listdir(folder))
        for name in names:
            other = name.swapcase()
            if name.isascii() and other != name:
                return fold_case if other not in names and self.stat(folder, other) else None
        if not os.access("..", os.R_OK, dir_fd=folder, effective_ids=True):
            return None
        parent = self.open_folder(folder, "..")
        try:
            here, above = os.fstat(folder), os.fstat(parent)
            at_top = here.st_dev != above.st_dev or here.st_ino == above.st_ino
            return None if at_top else self.name_key(parent)
        finally:
            close(parent)

    def check_name(self, name: str) -> str | None:
        try:
            size = len(name if name.isascii() else os.fsencode(name))
        except UnicodeEncodeError:
            return "the system cannot encode it"
        return f"it is longer than {NAME_MAX_BYTES} bytes" if size > NAME_MAX_BYTES else None

    def kept_mode(self, mode: int) -> int:
        return mode

    def write(self, file: Handle, data: bytes, offset: int = 0) -> None:
        written = os.pwrite(file, data, offset)
        while written < len(data):
            written += os.pwrite(file, memoryview(data)[written:], offset + written)

    def truncate(self, file: Handle, size: int) -> None:
        os.ftruncate(file, size)

    def set_mode(self, handle: Handle, mode: int) -> None:
        os.fchmod(handle, mode)

    def set_owner(self, handle: Handle, uid: int, gid: int) -> None:
        os.fchown(handle, uid, gid)

    def set_mtime(self, handle: Handle, mtime_ns: int) -> None:
        os.utime(handle, ns=(time.time_ns(), mtime_ns))

    def copy_metadata(self, source: Handle, target: Handle, mode: int) -> None:
        self.set_metadata(target, self.read_metadata(source), mode)

    def set_metadata(self, target: Handle, metadata: Metadata, mode: int) -> None:
        found = os.fstat(target)
        try:
            # In this order: a change of owner clears setuid, and an ACL changes the mode.
            if metadata.uid != found.st_uid or metadata.gid != found.st_gid:
                os.fchown(target, metadata.uid, metadata.gid)
            touched = self._set_attributes(target, metadata.attributes)
            if touched or stat.S_IMODE(found.st_mode) != mode:
                os.fchmod(target, mode)
        except OSError as error:
            raise as_refusal(error) from None
        found = os.fstat(target)
        if (found.st_uid, found.st_gid, found.st_mode & 0o777) != (*metadata[:2], mode & 0o777):
            raise OSError(errno.EPERM, "The file system did not keep the owner or the mode")

    def _set_attributes(self, target: Handle, attributes: dict[bytes, bytes]) -> bool:
        """Give it just this ACL, and these extended attributes. True if any was touched."""
        return False

    def make_folder(self, folder: Handle, name: str, mode: int) -> None:
        os.mkdir(name, mode, dir_fd=folder)

    def make_link(self, folder: Handle, name: str, target: str) -> None:
        os.symlink(target, name, dir_fd=folder)

    def hard_link(self, folder: Handle, name: str, to_folder: Handle, to_name: str) -> None:
        try:
            os.link(name, to_name, src_dir_fd=folder, dst_dir_fd=to_folder, follow_symlinks=False)
        except OSError as error:
            # link(2) says EPERM both where there are none and where this user may not make one.
            if error.errno in LACKING or error.errno in (errno.EPERM, errno.EMLINK):
                raise unsupported("hard links") from error
            raise

    def rename(self, folder: Handle, name: str, to_folder: Handle, to_name: str) -> None:
        # Without a rename that refuses to replace, a hard link is the call that does refuse.
        try:
            self.hard_link(folder, name, to_folder, to_name)
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
        else:
            old, new = self.stat(folder, name), self.stat(to_folder, to_name)
            if old and new and old.st_ino == new.st_ino:
                return self.remove(folder, name)
            if old and new and (old.st_mode, old.st_size) == (new.st_mode, new.st_size):
                self.remove(to_folder, to_name)  # The volume made a copy, which is not durable.
        return self._rename_if_vacant(folder, name, to_folder, to_name)

    def _rename_if_vacant(self, folder: Handle, name: str, to_folder: Handle, to_name: str) -> None:
        if not self.stat(to_folder, to_name):
            try:
                return self.replace(folder, name, to_folder, to_name)
            except OSError as error:
                # rename(2): a folder replaces neither a file nor a folder that has entries.
                if error.errno not in (errno.ENOTDIR, errno.ENOTEMPTY, errno.EISDIR):
                    raise
        raise OSError(errno.EEXIST, os.strerror(errno.EEXIST), to_name)

    def replace(self, folder: Handle, name: str, to_folder: Handle, to_name: str) -> None:
        os.rename(name, to_name, src_dir_fd=folder, dst_dir_fd=to_folder)

    def exchange(self, folder: Handle, name: str, to_folder: Handle, to_name: str) -> None:
        raise unsupported("exchange")

    def displace(
        self, folder: Handle, name: str, to_folder: Handle, to_name: str, backup: str
    ) -> None:
        raise unsupported("a replacement with a backup")

    def remove(self, folder: Handle, name: str) -> None:
        os.unlink(name, dir_fd=folder)

    def remove_folder(self, folder: Handle, name: str) -> None:
        os.rmdir(name, dir_fd=folder)

    def sync(self, handles: Iterable[Handle]) -> None:
        limit = self.handle_limit()
        flush_all(handles, self._flush, close, limit // 8, self._start_writing, limit * 3 // 4)

    def _start_writing(self, handle: Handle) -> None:
        pass

    def _flush(self, handle: Handle) -> None:
        try:
            os.fsync(handle)
        except OSError as error:
            # Some file systems cannot sync a folder; `volume` says so.
            if error.errno not in LACKING or not stat.S_ISDIR(os.fstat(handle).st_mode):
                raise

    def sync_data(self, file: Handle) -> None:
        os.fsync(file)

    def side_by_side(self, ours: Work, theirs: Work) -> None:
        side_by_side(ours, theirs)

    def try_lock(self, file: Handle) -> bool:
        return bool(_filelock().lock_descriptor(file, blocking=False))

    def lock_folder(self, folder: Handle, path: str) -> Handle | None:
        lock, held = open_guarded(folder, ".", _FOLDER), False
        try:
            held = self.try_lock(lock)
        finally:
            if not held:
                close(lock)
        return lock if held else None

    def unlock(self, file: Handle) -> None:
        _filelock().unlock_descriptor(file)

    def handle_limit(self) -> int:
        return min(os.sysconf("SC_OPEN_MAX") % sys.maxsize, _MOST_HANDLES)

    def user(self) -> int:
        return os.geteuid()

    def boot_id(self) -> str:
        return str((time.time() - time.monotonic()) // 10)

    def now_ns(self) -> int:
        return time.time_ns()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def token(self) -> str:
        return os.urandom(8).hex()
