"""What a copy is to hold. Paths start at the top of the checkout around the workspace."""

import hashlib
from collections.abc import Callable
from stat import S_IMODE
from typing import Literal

from msgspec import Struct, field

from txcommit.disk.files import Closing, split_absolute
from txcommit.disk.fingerprint import hash_file
from txcommit.disk.stamps import Stamp, is_settled, stamp_of
from txcommit.fs import FileSystem, Stat
from txcommit.models import Checkpoint, Limits
from txcommit.worktree.repository import Repository
from txcommit.worktree.scanner import UNREADABLE, Scanner

Role = Literal["source", "included", "support"]
"""A change to `source` is staged. `included` is ignored by git, but asked for, and like `source`
is an input of a check. `support` is only there to make programs work."""


class Source(Struct, frozen=True):
    """A workspace, and where its copies go."""

    scanner: Scanner
    host_roots: tuple[str, ...]
    state_dir: str
    limits: Limits
    is_hidden: Callable[[str], bool] | None


class Item(Struct, gc=False):
    kind: Literal["file", "link", "folder"]
    role: Role
    mode: int = 0
    size: int = 0
    stamp: Stamp | None = None
    """Of the file to copy, if a change would show in it, or that a link leads out to."""
    version: str = ""
    """Of a file once it has been read, and of a link's target in the workspace."""
    data: bytes | None = None
    """A file's content if that is in memory, or a link's target in the copy."""
    origin: str = ""
    """The absolute path of the file that it comes from, if that is not its own."""
    link_use: Literal["own", "package", "bridge"] = "own"
    """A `package` link was found among installed packages. A `bridge` stands for a real folder."""


def file_item(stat: Stat, role: Role, now_ns: int, *, trusted: bool) -> Item:
    stamp = stamp_of(stat) if trusted and is_settled(stat, now_ns) else None
    return Item("file", role, S_IMODE(stat.st_mode), stat.st_size, stamp)


class Inputs(Struct):
    top: str
    base: str
    """The workspace's prefix."""
    items: dict[str, Item] = field(default_factory=dict)
    left_out: dict[str, str | None] = field(default_factory=dict)
    """By their paths in the workspace, with the reason unless they are ignored."""
    repository: Repository | None = None
    """Of a checkout above the workspace."""
    watched: dict[str, Stamp] = field(default_factory=dict)
    """The real folders that bridges lead to, and those that hold them."""

    def real_path(self, path: str) -> str:
        return f"{self.top.rstrip('/')}/{path}" if path else self.top

    def fingerprint(self, scanner: Scanner, checkpoint: Checkpoint) -> str:
        """Of all that counts as a check's input. Only files that have changed are read."""
        digest, known, versions = hashlib.sha256(), scanner.versions, {}
        for path, item in sorted(self.items.items()):
            if item.role == "support":
                continue
            if item.kind == "file" and not item.version:
                stamp, item.version = known.get(path, (None, ""))
                if stamp is None or stamp != item.stamp:
                    checkpoint()
                    item.version = _version(scanner.fs, self.real_path(path))
            if item.stamp is not None:
                versions[path] = item.stamp, item.version
            detail = {"file": item.mode, "link": item.stamp}.get(item.kind)
            if item.version or item.kind != "file":
                digest.update(ascii((path, item.kind, detail, item.version)).encode())
        scanner.versions = known | versions if len(known) < 2 * len(versions) else versions
        return digest.hexdigest()


def _version(fs: FileSystem, path: str) -> str:
    """Empty for a file that has gone or may not be read, which the copy lacks too."""
    parent, name = split_absolute(path)
    try:
        with (
            Closing(fs, fs.open_path(parent)) as folder,
            Closing(fs, fs.open_file(folder, name)) as file,
        ):
            return hash_file(fs, file, fs.fstat(file).st_size)
    except OSError as error:
        if error.errno not in UNREADABLE:
            raise
        return ""
