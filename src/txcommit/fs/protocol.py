"""The one seam between txcommit and the operating system.

Every call works on a name inside an open folder and never follows a link, so that a path that was
checked cannot be redirected afterwards. Failures are `OSError` with a POSIX errno; a feature that
the file system lacks is `ENOTSUP`, and then nothing has changed.

What survives a crash:

1. A file's data, size and metadata, once `sync` has returned for the file.
2. A folder's entries, once `sync` has returned for that folder. A file's sync does not secure its
   name, and a folder's sync does not secure its files or its own name.
3. Of everything else, any subset. `rename`, `replace` and `exchange` survive whole or not at all.
4. After a failed `sync`, the file's unsynced data may be gone for good although reads still
   show it and the next `sync` succeeds. Only writing it again helps.

Where `volume` lists a feature as lacking, its call may still report success, and do something
else. Callers do not use such a feature, or look at what it did.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Literal, NamedTuple, Protocol

Handle = int
Work = Callable[[], None]
Feature = Literal[
    "exchange", "hard_links", "leases", "folder_sync", "ownership", "identity", "folder_identity"
]
"""`identity`: inode numbers outlast a remount. `folder_identity`: those of folders do, too."""


class Stat(Protocol):
    """The part of `os.stat_result` that txcommit uses."""

    @property
    def st_mode(self) -> int: ...
    @property
    def st_ino(self) -> int: ...
    @property
    def st_dev(self) -> int: ...
    @property
    def st_nlink(self) -> int: ...
    @property
    def st_uid(self) -> int: ...
    @property
    def st_gid(self) -> int: ...
    @property
    def st_size(self) -> int: ...
    @property
    def st_mtime_ns(self) -> int: ...
    @property
    def st_ctime_ns(self) -> int: ...


class Volume(NamedTuple):
    """A file system's name, and the features that it lacks or cannot be shown to have."""

    name: str
    lacks: frozenset[Feature]


class Listing(NamedTuple):
    """The names in a folder, by kind and in no order."""

    files: list[str]
    folders: list[str]
    links: list[str]
    others: list[str]


class Metadata(NamedTuple):
    """What a file or folder has besides its content and mode, in a form that can be stored."""

    uid: int
    gid: int
    attributes: dict[bytes, bytes]
    """Extended attributes and the ACL, under names that are the system's own affair."""


class FileSystem(Protocol):
    # Finding and opening. Whoever gets a handle closes it.

    def resolve(self, path: str) -> str:
        """The absolute path with every link followed. Missing parts are kept as written."""

    def exists(self, path: str) -> bool:
        """A quick hint, for an absolute path: False only where there is known to be nothing."""

    def open_path(self, path: str) -> Handle:
        """Open the folder at an absolute path. A link in any part is `ELOOP` or `ENOTDIR`."""

    def open_folder(self, folder: Handle, name: str) -> Handle:
        """Open a folder; `.` opens `folder` again. A link is `ELOOP` or `ENOTDIR`."""

    def open_file(self, folder: Handle, name: str, write: bool = False) -> Handle:
        """Open an existing file, never blocking. A link is `ELOOP`."""

    def create_file(self, folder: Handle, name: str, mode: int) -> Handle:
        """Create a file, open to read and write, as a plain `open` would. Else `EEXIST`."""

    def close(self, handle: Handle) -> None:
        """Close the handle and release its lock."""

    # Looking.

    def stat(self, folder: Handle, name: str) -> Stat | None:
        """The entry itself, or None where there is none."""

    def stat_each(self, folder: Handle, paths: list[bytes]) -> list[Stat]:
        """Only to see that nothing has changed: links above a path's last name may be followed."""

    def fstat(self, handle: Handle) -> Stat: ...

    def list_folder(self, folder: Handle) -> list[str]: ...

    def list_by_kind(self, folder: Handle) -> Listing: ...

    def read_starts(self, folder: Handle, names: list[str], size: int) -> Iterator[bytes | None]:
        """One read of up to `size` bytes from each file. None for one that could not be read."""

    def clone(self, file: Handle, descriptor: int) -> bool:
        """Make an empty file of the real disk share this one's blocks. False if it cannot."""

    def read(self, file: Handle, size: int, offset: int = 0) -> bytes:
        """`size` bytes from `offset`; fewer only at the end of the file."""

    def read_whole(self, file: Handle, size: int) -> bytes:
        """As `read` of `size + 1` bytes, for a file that was last seen to have `size`."""

    def read_link(self, folder: Handle, name: str) -> str: ...

    def read_metadata(self, handle: Handle) -> Metadata: ...

    def has_attributes(self, handle: Handle) -> bool:
        """False only where the owner and the mode are known to be all of its metadata."""

    def has_writer(self, file: Handle) -> bool:
        """Whether anybody has this read-only handle's file open to write. False if unknowable."""

    def take_lease(self, file: Handle) -> bool:
        """Hold off writers until `end_lease`. False if there is one, or it cannot be done."""

    def end_lease(self, file: Handle) -> bool:
        """True if nobody has tried to write since `take_lease`."""

    def read_mark(self, path: str) -> bytes | None:
        """What `write_mark` gave the folder at an absolute path. None where there are no marks."""

    def birth_ns(self, folder: Handle, name: str) -> int:
        """When the entry, or `.`, was made. 0 if there is none, or the volume does not say."""

    def may_write(self, folder: Handle) -> bool:
        """Whether this process may add and remove the folder's entries."""

    def mount(self, handle: Handle) -> Hashable:
        """Equal for two handles when a rename can reach from one to the other."""

    def inheritance(self, folder: Handle) -> Hashable:
        """Equal for two folders when a new file gets the same group and ACL in both."""

    def identity(self, handle: Handle) -> str:
        """Names this inode across restarts. A copy never has it, even with a reused number."""

    def volume(self, folder: Handle) -> Volume: ...

    def mount_points(self, path: str) -> list[str]:
        """What is mounted below an absolute path, as far as this system tells."""

    def name_key(self, folder: Handle) -> Callable[[str], str] | None:
        """Maps all spellings of a name to one key. None where names are compared exactly."""

    def check_name(self, name: str) -> str | None:
        """Why this system cannot give a file that name, or None if it can."""

    def kept_mode(self, mode: int) -> int:
        """The mode that a file shows once it is given this one. Windows keeps one bit."""

    # Changing a file. Nothing is durable before `sync`.

    def write(self, file: Handle, data: bytes, offset: int = 0) -> None:
        """Write all of `data`, or raise having written any part of it."""

    def truncate(self, file: Handle, size: int) -> None: ...

    def set_mode(self, handle: Handle, mode: int) -> None: ...

    def set_owner(self, handle: Handle, uid: int, gid: int) -> None: ...

    def set_mtime(self, handle: Handle, mtime_ns: int) -> None: ...

    def copy_metadata(self, source: Handle, target: Handle, mode: int) -> None:
        """Give `target` the source's owner, ACL and extended attributes, and `mode`.

        `EPERM` means that some of them are not this process's to give.
        """

    def set_metadata(self, target: Handle, metadata: Metadata, mode: int) -> None:
        """As `copy_metadata`, from a file that is gone."""

    # Changing a folder. Nothing is durable before `sync`.

    def write_mark(self, folder: Handle, data: bytes) -> None:
        """Attach a few bytes to the folder itself. They are no part of its `Metadata`."""

    def make_folder(self, folder: Handle, name: str, mode: int) -> None: ...

    def make_link(self, folder: Handle, name: str, target: str) -> None:
        """Create a symbolic link, which is durable with its folder."""

    def hard_link(self, folder: Handle, name: str, to_folder: Handle, to_name: str) -> None: ...

    def rename(self, folder: Handle, name: str, to_folder: Handle, to_name: str) -> None:
        """Move an entry of any kind. Never replaces another: that is `EEXIST`."""

    def replace(self, folder: Handle, name: str, to_folder: Handle, to_name: str) -> None:
        """Move an entry of any kind to a free name or another spelling of its own, or move a
        file or link over a file or link."""

    def exchange(self, folder: Handle, name: str, to_folder: Handle, to_name: str) -> None:
        """Swap two existing entries of any kinds in one step."""

    def displace(
        self, folder: Handle, name: str, to_folder: Handle, to_name: str, backup: str
    ) -> None:
        """Move the file `to_name` to `backup` in `folder`, then the file `name` to `to_name`.

        For systems where this call is what keeps a file's metadata; elsewhere `ENOTSUP`. It is
        two steps: a crash or an error may leave only the first one done.
        """

    def remove(self, folder: Handle, name: str) -> None:
        """Remove a file or link."""

    def remove_folder(self, folder: Handle, name: str) -> None:
        """Remove an empty folder."""

    # Durability.

    def sync(self, handles: Iterable[Handle]) -> None:
        """One barrier: secure these files and folders, in any order, and close each handle.

        Handles are drawn a few at a time, so a generator can open any number of them.
        """

    def sync_data(self, file: Handle) -> None:
        """Secure one file's data and size, and leave it open."""

    # Locks, threads, time and chance, so that a simulation replays exactly.

    def side_by_side(self, ours: Work, theirs: Work) -> None:
        """Do both, `theirs` perhaps in another thread. Neither is still running on return."""

    def try_lock(self, file: Handle) -> bool:
        """Take the file's exclusive lock, held against every other handle until `close`."""

    def lock_folder(self, folder: Handle, path: str) -> Handle | None:
        """A handle that holds the folder's lock, by whatever path. None if another holds it."""

    def unlock(self, file: Handle) -> None:
        """Release the lock if this handle holds it. Unlike `close`, it can be called twice."""

    def handle_limit(self) -> int:
        """A new handle's number nears this as the process runs out of them."""

    def user(self) -> int: ...

    def boot_id(self) -> str:
        """Changes at least whenever the machine starts."""

    def now_ns(self) -> int: ...

    def sleep(self, seconds: float) -> None: ...

    def token(self) -> str:
        """Sixteen random hexadecimal digits."""
