"""Small whole-file operations on the seam, for txcommit's own files."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import suppress
from stat import S_IMODE, S_ISDIR, S_ISLNK, S_ISREG

from txcommit.errors import ErrorOutcome, FileBusy, IoError, TxCommitError
from txcommit.fs import FileSystem, Handle, Metadata, Stat

USING_STATE_DIR = "use the state directory (option state_dir=)"
GONE = frozenset({errno.ENOENT, errno.ENOTDIR, errno.ELOOP})
# Below the size from which malloc maps fresh pages for each piece.
_WRITE_BYTES = 120_000
_COPY_BYTES = 8 << 20
_SMALL_FILE_BYTES = 1 << 20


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


class typed_errors:
    """A `with` block whose OSError becomes one of ours."""

    def __init__(self, doing: str, *paths: str) -> None:
        self._what = doing, *paths

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, OSError):
            raise typed(error, *self._what) from error


def state_errors(path: str) -> typed_errors:
    """So that the fault is not taken for one in the user's file."""
    return typed_errors(USING_STATE_DIR, path)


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
    """What root creates goes to the folder's owner, whom one run under sudo must not lock out.

    Never for a file that holds content, which that owner may have no right to read.
    """
    if fs.user() == 0 and (owner := fs.fstat(folder).st_uid) != 0:
        with suppress(OSError):  # No owners here, or root is not trusted, as on NFS.
            fs.set_owner(created, owner, fs.fstat(created).st_gid)


def create_private(fs: FileSystem, folder: Handle, name: str) -> Handle:
    file = fs.create_file(folder, name, 0o600)
    try:
        hand_over(fs, folder, file)
    except BaseException:
        fs.close(file)
        raise
    return file


def open_or_create(fs: FileSystem, folder: Handle, name: str) -> Handle:
    """To write."""
    try:
        return fs.open_file(folder, name, write=True)
    except FileNotFoundError:
        return create_private(fs, folder, name)


def write_private(fs: FileSystem, folder: Handle, name: str, *parts: bytes) -> None:
    """Create a file for the owner's eyes only. It is not yet durable."""
    with Closing(fs, create_private(fs, folder, name)) as file:
        write_parts(fs, file, parts)


def write_parts(fs: FileSystem, file: Handle, parts: Iterable[bytes]) -> None:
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
    parent, slash, name = path.rpartition("/")
    return (parent + slash if parent.endswith(":") or not parent.strip("/") else parent), name


def folders_above(path: str) -> tuple[str, ...]:
    """Nearest first."""
    parent, name = split_absolute(path)
    return (parent, *folders_above(parent)) if name else ()


def stat_path(fs: FileSystem, path: str) -> Stat | None:
    above, name = split_absolute(path)
    try:
        with Closing(fs, fs.open_path(above)) as folder:
            return fs.stat(folder, name)
    except OSError as error:
        if error.errno in GONE:
            return None
        raise


def is_there(fs: FileSystem, path: str, *, if_hidden: bool = False) -> bool:
    """`if_hidden` is the answer where this user may not look."""
    try:
        return fs.exists(path) and stat_path(fs, path) is not None
    except PermissionError:
        return if_hidden


def read_path(fs: FileSystem, path: str) -> bytes:
    """One of txcommit's small files. Empty if it is missing, or another user's."""
    above, name = split_absolute(path)
    with (
        suppress(FileNotFoundError, NotADirectoryError, PermissionError),
        Closing(fs, fs.open_path(above)) as folder,
    ):
        return read_file(fs, folder, name, _SMALL_FILE_BYTES)
    return b""


def list_path(fs: FileSystem, path: str) -> list[str]:
    """The names in one of txcommit's folders, which need not exist yet."""
    try:
        with Closing(fs, fs.open_path(path)) as folder:
            return fs.list_folder(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def walk(
    fs: FileSystem, parent: Handle, name: str, path: str = ""
) -> Iterator[tuple[Handle, str, str, Stat]]:
    """All under an entry, then the entry: the folder, the name, the path from it, and the stat."""
    stat = fs.stat(parent, name)
    if stat is not None and S_ISDIR(stat.st_mode):
        with Closing(fs, fs.open_folder(parent, name)) as folder:
            for child in fs.list_folder(folder):
                yield from walk(fs, folder, child, f"{path}/{child}")
    if stat is not None:
        yield parent, name, path, stat


def remove_tree(fs: FileSystem, parent: Handle, name: str) -> None:
    for folder, child, path, stat in walk(fs, parent, name):
        if path and not (mode := fs.fstat(folder).st_mode) & 0o200:
            fs.set_mode(folder, S_IMODE(mode) | 0o700)
        (fs.remove_folder if S_ISDIR(stat.st_mode) else fs.remove)(folder, child)


def handles_under(fs: FileSystem, parent: Handle, name: str) -> Iterator[Handle]:
    """For a barrier: a handle for this file, or for this folder and all in it."""
    for folder, child, _, stat in walk(fs, parent, name):
        if S_ISDIR(stat.st_mode):
            yield fs.open_folder(folder, child)
        elif S_ISREG(stat.st_mode):
            # A file that its owner may not read was synced when it was written.
            with suppress(PermissionError):
                yield fs.open_file(folder, child)


def copy_bytes(fs: FileSystem, source: Handle, target: Handle) -> None:
    offset = 0
    while chunk := fs.read(source, _COPY_BYTES, offset):
        fs.write(target, chunk, offset)
        offset += len(chunk)


def copy_tree(
    fs: FileSystem, folder: Handle, name: str, to_folder: Handle, to_name: str, exact: bool = False
) -> None:
    """A copy of a file, a link or a folder. It is private unless it is to be `exact`."""
    stat = fs.stat(folder, name)
    if stat is not None and S_ISLNK(stat.st_mode):
        fs.make_link(to_folder, to_name, fs.read_link(folder, name))
        return
    is_folder = stat is not None and S_ISDIR(stat.st_mode)
    with Closing(fs, (fs.open_folder if is_folder else fs.open_file)(folder, name)) as source:
        if is_folder:
            fs.make_folder(to_folder, to_name, 0o700)
            target = fs.open_folder(to_folder, to_name)
        else:
            target = fs.create_file(to_folder, to_name, 0o600)
        with Closing(fs, target):
            if not is_folder:
                copy_bytes(fs, source, target)
            for child in fs.list_folder(source) if is_folder else ():
                copy_tree(fs, source, child, target, child, exact)
            if exact and stat is not None:
                with suppress(PermissionError):  # Then it is not the original, and fails its check.
                    fs.copy_metadata(source, target, S_IMODE(stat.st_mode))
                    fs.set_mtime(target, stat.st_mtime_ns)


def link(fs: FileSystem, folder: Handle, name: str, to_folder: Handle, to_name: str) -> bool:
    """Give a file a second name. False, with nothing made, unless it is seen to have one."""
    try:
        fs.hard_link(folder, name, to_folder, to_name)
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.EXDEV):
            raise
        return False
    first, second = fs.stat(folder, name), fs.stat(to_folder, to_name)
    if second is None:
        return False
    if first is not None and first.st_ino == second.st_ino:
        return True
    fs.remove(to_folder, to_name)
    return False
