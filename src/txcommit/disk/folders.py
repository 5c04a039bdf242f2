"""Handles for the folders under a root, reached one name at a time and never through a link."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Self

from txcommit.disk.files import GONE, Closing
from txcommit.errors import Conflict, OutsideAuthority
from txcommit.fs import FileSystem, Handle
from txcommit.plan import split

# More stay open only while the process has plenty of handles to spare.
_ALWAYS_OPEN = 8


def open_root(fs: FileSystem, path: str) -> Handle:
    try:
        return fs.open_path(path)
    except OSError as error:
        if error.errno in GONE and fs.resolve(path) != path:
            raise OutsideAuthority(
                f"The workspace {path!r} has been replaced by a link, which is never followed.",
                paths=[path],
            ) from error
        raise


class Folders:
    """Lends handles. The last few that were asked for stay valid; the borrower closes none."""

    def __init__(self, fs: FileSystem, root_path: str) -> None:
        self.fs = fs
        self.root_path = root_path
        self.root = open_root(fs, root_path)
        self.handle_limit = fs.handle_limit()
        self._device: int | None = None
        self._open: OrderedDict[str, Handle] = OrderedDict()
        self._inodes: dict[str, int] = {}
        self._children: dict[str, set[str]] = {}
        self._away: dict[str, tuple[Handle, str]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._open:
            self.fs.close(self._open.popitem()[1])
        self.fs.close(self.root)

    @property
    def device(self) -> int:
        if self._device is None:
            self._device = self.fs.fstat(self.root).st_dev
        return self._device

    def divert(self, path: str, folder: Handle, name: str) -> None:
        """Find the folder at this path under another name, until it is released."""
        self._away[path] = folder, name

    def release(self, path: str, *, respelling: bool = False) -> None:
        """Before moving this path: Windows moves no folder while one under it is open."""
        self._away.pop(path, None)
        if path not in self._inodes:
            return
        under = [path]
        for each in under:
            under += self._children.pop(each, ())
            if each in self._open:
                self.fs.close(self._open.pop(each))
        if respelling:
            # A last look, because FUSE numbers a folder anew under each spelling of its path.
            self.check_unmoved(filter(self._inodes.__contains__, under))
        for each in under:
            self._inodes.pop(each, None)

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
            self._children.setdefault(parent, set()).add(path)
        while len(self._open) > _ALWAYS_OPEN and handle > self.handle_limit // 4:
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
        fs = self.fs
        for path in paths:
            expected = self._inodes.get(path, -1) if path else fs.fstat(self.root).st_ino
            try:
                with Closing(fs, fs.open_path(self.absolute(path))) as folder:
                    same = fs.fstat(folder).st_ino == expected or self._renumbers(folder, path)
            except OSError as error:
                if error.errno not in GONE:
                    raise
                if fs.resolve(self.root_path) != self.root_path:
                    fs.close(open_root(fs, self.root_path))
                same = False
            if not same:
                raise Conflict(
                    f"The folder {path or '.'!r} was moved or replaced during the commit.",
                    paths=[path or "."],
                )

    def _renumbers(self, folder: Handle, path: str) -> bool:
        """Whether the volume gives one folder a new number at each look."""
        number = self.fs.fstat(folder).st_ino
        with Closing(self.fs, self.fs.open_path(self.absolute(path))) as again:
            return self.fs.fstat(again).st_ino != number

    def absolute(self, path: str) -> str:
        return f"{self.root_path.rstrip('/')}/{path}" if path else self.root_path
