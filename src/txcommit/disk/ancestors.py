"""The folders above something durable, which whoever made them may never have synced."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from weakref import WeakKeyDictionary

from txcommit.disk.files import Closing, split_absolute
from txcommit.disk.folders import Folders
from txcommit.fs import FileSystem, Handle
from txcommit.plan import split

_MAX_REMEMBERED = 100_000
_SECOND_NS = 1_000_000_000
_FINE_TICK_NS = 20_000_000

# A folder's change time moves with its entries, so one that this process has synced at the same
# change time needs no second sync.
_synced: WeakKeyDictionary[FileSystem, dict[tuple[int, int], int]] = WeakKeyDictionary()


class _Anchors:
    def __init__(self, fs: FileSystem) -> None:
        self._fs = fs
        self._times: dict[tuple[int, int], int] = {}

    def _unless_synced(self, folder: Handle) -> Iterator[Handle]:
        fs = self._fs
        stat = fs.fstat(folder)
        if _synced.get(fs, {}).get((stat.st_dev, stat.st_ino)) != stat.st_ctime_ns:
            # Within one tick of the file system's clock, a further change would not show.
            tick_ns = _FINE_TICK_NS if stat.st_ctime_ns % _SECOND_NS else 2 * _SECOND_NS
            if fs.now_ns() - stat.st_ctime_ns > tick_ns:
                self._times[stat.st_dev, stat.st_ino] = stat.st_ctime_ns
            yield fs.open_folder(folder, ".")

    def barrier_passed(self) -> None:
        if self._times:
            known = _synced.setdefault(self._fs, {})
            if len(known) > _MAX_REMEMBERED:
                known.clear()
            known.update(self._times)


class Anchors(_Anchors):
    """From the workspace's root down to the parents of these folders."""

    def __init__(self, folders: Folders, below: Iterable[str]) -> None:
        super().__init__(folders.fs)
        self._folders = folders
        self._paths: dict[str, None] = {}
        for path in below:
            while path and (path := split(path)[0]) not in self._paths:
                self._paths[path] = None

    def for_barrier(self) -> Iterator[Handle]:
        for path in self._paths:
            yield from self._unless_synced(self._folders.get(path))


class StateAnchors(_Anchors):
    """Above a folder in the state directory, as far up as txcommit may have made them."""

    def __init__(self, fs: FileSystem, path: str) -> None:
        super().__init__(fs)
        self._path = path

    def for_barrier(self) -> Iterator[Handle]:
        fs = self._fs
        self._times.clear()
        path, name = split_absolute(self._path)
        while name:
            with suppress(PermissionError), Closing(fs, fs.open_path(path)) as folder:
                yield from self._unless_synced(folder)
                # txcommit's folders are private, so this one was there before.
                if fs.fstat(folder).st_mode & 0o077:
                    return
            path, name = split_absolute(path)
