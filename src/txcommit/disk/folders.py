"""Handles for the folders under a root, reached one name at a time and never through a link."""

import errno
from collections import OrderedDict
from collections.abc import Iterable, Iterator

from txcommit.errors import Conflict
from txcommit.fs import FileSystem, Handle
from txcommit.plan import split

# Few enough that several threads can commit under `ulimit -n 256`.
MAX_OPEN = 8
GONE = frozenset({errno.ENOENT, errno.ENOTDIR, errno.ELOOP})


def _is_under(path: str, top: str) -> bool:
    return path == top or path.startswith(top + "/")


class Folders:
    """Lends handles. The last few that were asked for stay valid; the borrower closes none."""

    def __init__(self, fs: FileSystem, root_path: str) -> None:
        self.fs = fs
        self.root_path = root_path
        self.root = fs.open_path(root_path)
        self._open: OrderedDict[str, Handle] = OrderedDict()
        self._inodes: dict[str, int] = {}
        self._away: dict[str, tuple[Handle, str]] = {}

    def close(self) -> None:
        self._forget()
        self.fs.close(self.root)

    def _forget(self) -> None:
        while self._open:
            self.fs.close(self._open.popitem()[1])

    def divert(self, path: str, folder: Handle, name: str) -> None:
        """Find the folder at this path under another name, until it is released."""
        self._away[path] = folder, name

    def release(self, path: str, *, respelling: bool = False) -> None:
        """Before moving this path: Windows moves no folder while one under it is open."""
        self._away.pop(path, None)
        if path not in self._inodes:
            return
        for each in [each for each in self._open if _is_under(each, path)]:
            self.fs.close(self._open.pop(each))
        under = [each for each in self._inodes if _is_under(each, path)]
        if respelling:
            # A last look, because FUSE numbers a folder anew under each spelling of its path.
            self.check_unmoved(under)
        for each in under:
            del self._inodes[each]

    def get(self, path: str) -> Handle:
        if not path:
            return self.root
        handle = self._open.get(path)
        if handle is not None:
            self._open.move_to_end(path)
            return handle
        parent, name = split(path)
        place = self._away.get(path) or (self.get(parent), name)
        handle = self._open[path] = self.fs.open_folder(*place)
        if path not in self._inodes:
            self._inodes[path] = self.fs.fstat(handle).st_ino
        if len(self._open) > MAX_OPEN:
            self.fs.close(self._open.popitem(last=False)[1])
        return handle

    def find(self, path: str) -> Handle | None:
        """The folder, or None where it is missing or a file or link is in its way."""
        try:
            return self.get(path)
        except OSError as error:
            if error.errno in GONE:
                return None
            raise

    def for_barrier(self, paths: Iterable[str]) -> Iterator[Handle]:
        """A fresh handle for each of these folders that exists."""
        for path in paths:
            folder = self.find(path)
            if folder is not None:
                yield self.fs.open_folder(folder, ".")

    def check_unmoved(self, paths: Iterable[str]) -> None:
        """Refuse if one of these is no longer the folder that was first opened by that path."""
        for path in paths:
            expected = self._inodes.get(path, -1) if path else self.fs.fstat(self.root).st_ino
            try:
                handle = self.fs.open_path(self.absolute(path))
            except OSError as error:
                if error.errno not in GONE:
                    raise
                found = None
            else:
                try:
                    found = self.fs.fstat(handle).st_ino
                finally:
                    self.fs.close(handle)
            if found != expected:
                raise Conflict(
                    f"The folder {path or '.'!r} was moved or replaced during the commit.",
                    paths=[path or "."],
                )

    def absolute(self, path: str) -> str:
        return f"{self.root_path.rstrip('/')}/{path}" if path else self.root_path
