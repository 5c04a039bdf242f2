"""The seam's calls on a whole folder, for a back end that has no quicker way than one by one."""

from collections.abc import Iterator
from stat import S_IFDIR, S_IFLNK, S_IFMT, S_IFREG

from txcommit.fs.protocol import FileSystem, Handle, Listing


class OneByOne:
    def list_by_kind(self: FileSystem, folder: Handle) -> Listing:
        found = Listing([], [], [], [])
        kinds = {S_IFREG: found.files, S_IFDIR: found.folders, S_IFLNK: found.links}
        for name in self.list_folder(folder):
            if stat := self.stat(folder, name):
                kinds.get(S_IFMT(stat.st_mode), found.others).append(name)
        return found

    def read_starts(
        self: FileSystem, folder: Handle, names: list[str], size: int
    ) -> Iterator[bytes | None]:
        for name in names:
            try:
                file = self.open_file(folder, name)
                try:
                    data = self.read(file, size)
                finally:
                    self.close(file)
            except OSError:
                yield None
            else:
                yield data

    def clone(self, file: Handle, descriptor: int) -> bool:
        return False
