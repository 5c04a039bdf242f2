"""Small whole-file operations on the seam, for txcommit's own files."""

import errno
import functools
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from stat import S_IMODE, S_ISDIR, S_ISREG

from txcommit.errors import ErrorOutcome, FileBusy, IoError, TxCommitError
from txcommit.fs import FileSystem, Handle, Metadata

_WRITE_BYTES = 1 << 20


class Closing:
    """`with Closing(fs, handle) as handle`, at a third of a generator's cost."""

    __slots__ = ("_fs", "_handle")

    def __init__(self, fs: FileSystem, handle: Handle) -> None:
        self._fs = fs
        self._handle = handle

    def __enter__(self) -> Handle:
        return self._handle

    def __exit__(self, *_: object) -> None:
        self._fs.close(self._handle)


def typed(
    error: OSError, doing: str, *paths: str, outcome: ErrorOutcome = "not_committed"
) -> TxCommitError:
    """The operating system's error as one of ours."""
    reason = error.strerror or str(error)
    where = f" {paths[0]!r}" if paths else ""
    busy = error.errno in (errno.EAGAIN, errno.ETXTBSY) and outcome == "not_committed"
    lasting = error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY, errno.ENOTDIR)
    return (FileBusy if busy else IoError)(
        f"Could not {doing}{where}: {reason}.",
        paths=paths,
        outcome=outcome,
        action="check_outcome" if outcome == "unknown" else "ask_user" if lasting else "retry",
        details={"errno": errno.errorcode.get(error.errno or 0)},
    )


@contextmanager
def typed_errors(doing: str, *paths: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise typed(error, doing, *paths) from error


def read_file(fs: FileSystem, folder: Handle, name: str, max_bytes: int = 1 << 32) -> bytes:
    """A regular file's bytes, up to `max_bytes`. Anything else in its place reads as empty."""
    stat = fs.stat(folder, name)
    if stat is not None and not S_ISREG(stat.st_mode):
        return b""
    with Closing(fs, fs.open_file(folder, name)) as file:
        return fs.read(file, min(fs.fstat(file).st_size, max_bytes))


def read_metadata(fs: FileSystem, folder: Handle, name: str) -> Metadata:
    with Closing(fs, fs.open_file(folder, name)) as file:
        return fs.read_metadata(file)


def hand_over(fs: FileSystem, folder: Handle, created: Handle) -> None:
    """What root creates goes to the folder's owner, whom one run under sudo must not lock out."""
    made = fs.fstat(created)
    if made.st_uid == 0 and (owner := fs.fstat(folder).st_uid) != 0:
        with suppress(OSError):  # No owners here, or root is not trusted, as on NFS.
            fs.set_owner(created, owner, made.st_gid)


def create_private(fs: FileSystem, folder: Handle, name: str) -> Handle:
    file = fs.create_file(folder, name, 0o600)
    try:
        hand_over(fs, folder, file)
    except BaseException:
        fs.close(file)
        raise
    return file


def write_private(fs: FileSystem, folder: Handle, name: str, *parts: bytes) -> None:
    """Create a file for the owner's eyes only. It is not yet durable."""
    with Closing(fs, create_private(fs, folder, name)) as file:
        offset = 0
        for piece in _joined(parts):
            fs.write(file, piece, offset)
            offset += len(piece)


def _joined(parts: Iterable[bytes]) -> Iterator[bytes]:
    """Small parts together, for fewer calls, and large ones as they are, for no copy."""
    batch: list[bytes] = []
    size = 0
    for part in parts:
        size += len(part)
        if size > _WRITE_BYTES and batch:
            yield b"".join(batch)
            batch, size = [], len(part)
        batch.append(part)
    if batch:
        yield b"".join(batch)


def open_private_folder(fs: FileSystem, parent: Handle, name: str) -> Handle:
    """Open one of txcommit's folders, making it if it is missing."""
    try:
        return fs.open_folder(parent, name)
    except FileNotFoundError:
        with suppress(FileExistsError):
            fs.make_folder(parent, name, 0o700)
    with Closing(fs, fs.open_folder(parent, name)) as folder:
        hand_over(fs, parent, folder)
        return fs.open_folder(folder, ".")


def open_private_path(fs: FileSystem, path: str) -> Handle:
    """The same for an absolute path and all that is missing above it."""
    try:
        return fs.open_path(path)
    except FileNotFoundError:
        parent, name = split_absolute(path)
        if not name:
            raise
    with Closing(fs, open_private_path(fs, parent)) as above:
        return open_private_folder(fs, above, name)


def split_absolute(path: str) -> tuple[str, str]:
    """The parent and name of a resolved path. At the top the name is empty."""
    parent, name = posixpath.split(path)
    return (parent + "/" if parent.endswith(":") else parent), name


@functools.lru_cache(maxsize=256)
def folders_above(path: str) -> tuple[str, ...]:
    """Nearest first."""
    parent, name = split_absolute(path)
    return (parent, *folders_above(parent)) if name else ()


def list_path(fs: FileSystem, path: str) -> list[str]:
    """The names in one of txcommit's folders, which need not exist yet."""
    try:
        with Closing(fs, fs.open_path(path)) as folder:
            return fs.list_folder(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def remove_tree(fs: FileSystem, parent: Handle, name: str) -> None:
    stat = fs.stat(parent, name)
    if stat is None:
        return
    if not S_ISDIR(stat.st_mode):
        fs.remove(parent, name)
        return
    with Closing(fs, fs.open_folder(parent, name)) as folder:
        if not stat.st_mode & 0o200:
            fs.set_mode(folder, S_IMODE(stat.st_mode) | 0o700)
        for child in fs.list_folder(folder):
            remove_tree(fs, folder, child)
    fs.remove_folder(parent, name)


def handles_under(fs: FileSystem, parent: Handle, name: str) -> Iterator[Handle]:
    """For a barrier: a handle for this file, or for this folder and all in it."""
    stat = fs.stat(parent, name)
    if stat is not None and S_ISDIR(stat.st_mode):
        with Closing(fs, fs.open_folder(parent, name)) as folder:
            for child in fs.list_folder(folder):
                yield from handles_under(fs, folder, child)
            yield fs.open_folder(folder, ".")
    elif stat is not None and S_ISREG(stat.st_mode):
        # A file that its owner may not read was synced when it was written.
        with suppress(PermissionError):
            yield fs.open_file(parent, name)
