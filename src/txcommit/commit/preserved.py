"""Where bytes that are not ours to destroy are set aside. txcommit never deletes from it.

<commit>-<token>-<path>   what was set aside; the path has %2F for / and may lack its start
<the same>.at             for bytes on another mount: a file that holds their path
<commit>.seen             somebody has been told, so status no longer lists it as unfinished
"""

import errno
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from txcommit.disk.ancestors import StateAnchors
from txcommit.disk.files import (
    Closing,
    list_path,
    open_private_path,
    read_file,
    split_absolute,
    write_private,
)
from txcommit.fs import FileSystem, Handle

_MAX_LABEL_BYTES = 180
_POINTER, _SEEN = ".at", ".seen"


def label(path: str, max_bytes: int = _MAX_LABEL_BYTES) -> str:
    """The end of a path, as part of one file name."""
    quoted = path.replace("%", "%25").replace("/", "%2F").replace(":", "%3A")[-max_bytes:]
    while len(os.fsencode(quoted)) > max_bytes:
        quoted = quoted[1:]
    return quoted


def unlabel(text: str) -> str:
    return text.replace("%2F", "/").replace("%3A", ":").replace("%2E", ".").replace("%25", "%")


class Attic:
    def __init__(self, fs: FileSystem, path: str, *, in_state_dir: bool) -> None:
        self._fs = fs
        self.path = path
        self._in_state_dir = in_state_dir
        self.kept: dict[str, str] = {}
        """Where this object has set bytes aside, and the path that each came from."""
        self.in_doubt = False
        """Something was set aside, or may have been, and is not known to be durable."""

    def keep(self, folder: Handle, folder_path: str, name: str, commit_id: str, path: str) -> None:
        """Durably set aside `name`, which came from `path`.

        It is renamed, never copied, so that a program that still has it open loses nothing.
        """
        fs = self._fs
        token = fs.token()
        kept_name = self._name(commit_id, token, path)
        with Closing(fs, open_private_path(fs, self.path)) as attic:
            # Without this barrier a crash could take the attic away, with all that is in it.
            fs.sync(self._folders_above())
            doubt, self.in_doubt = self.in_doubt, True
            try:
                with self._arriving(attic, self.path, kept_name, path):
                    fs.replace(folder, name, attic, kept_name)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                beside = f".txcommit-preserved-{token}"
                pointer = os.fsencode(f"{folder_path}/{beside}")
                write_private(fs, attic, kept_name + _POINTER, pointer)
                # Without this barrier a crash could leave the bytes where no status names them.
                fs.sync([fs.open_file(attic, kept_name + _POINTER), fs.open_folder(attic, ".")])
                with self._arriving(folder, folder_path, beside, path):
                    fs.replace(folder, name, folder, beside)
            # Without this barrier a crash could put the bytes back among the slots, to be swept.
            fs.sync(fs.open_folder(each, ".") for each in (attic, folder))
            self.in_doubt = doubt

    @contextmanager
    def _arriving(self, folder: Handle, folder_path: str, name: str, path: str) -> Iterator[None]:
        """Notes where the bytes are, even if their rename fails after it has taken effect."""
        self.kept[f"{folder_path}/{name}"] = path
        try:
            yield
        except BaseException:
            if self._fs.stat(folder, name) is None:
                del self.kept[f"{folder_path}/{name}"]
            raise

    def _folders_above(self) -> Iterator[Handle]:
        parent = split_absolute(self.path)[0]
        yield self._fs.open_path(parent)
        if self._in_state_dir:
            # The state directory may be new, and an ordinary save never syncs it.
            yield from StateAnchors(self._fs, parent).for_barrier()

    def keep_copy(self, data: bytes, path: str) -> None:
        """Keep bytes that are also in their file. So nobody need act, and no entry asks them to."""
        fs, token = self._fs, self._fs.token()
        with Closing(fs, open_private_path(fs, self.path)) as attic:
            write_private(fs, attic, token + _SEEN)
            write_private(fs, attic, name := self._name(token, token, path), data)
            self.kept[f"{self.path}/{name}"] = path

    @staticmethod
    def _name(commit_id: str, token: str, path: str) -> str:
        name = f"{commit_id}-{token}-{label(path)}"
        return name.removesuffix(_POINTER) + "%2Eat" if name.endswith(_POINTER) else name

    def acknowledge(self, commit_id: str) -> None:
        with Closing(self._fs, self._fs.open_path(self.path)) as attic, suppress(FileExistsError):
            write_private(self._fs, attic, commit_id + _SEEN)

    def contents(self) -> dict[tuple[str, bool], list[tuple[str, str]]]:
        """For each commit and whether it was acknowledged: each path, and where its bytes are."""
        names = set(list_path(self._fs, self.path))
        found = defaultdict(list)
        for name in sorted(names):
            parts = name.split("-", 2)
            where = self._follow(name) if name.endswith(_POINTER) else f"{self.path}/{name}"
            if len(parts) == 3 and where:
                path = unlabel(parts[2].removesuffix(_POINTER))
                found[parts[0], parts[0] + _SEEN in names].append((path, where))
        return found

    def _follow(self, pointer: str) -> str | None:
        fs = self._fs
        with suppress(OSError, ValueError):
            with Closing(fs, fs.open_path(self.path)) as attic:
                where = os.fsdecode(read_file(fs, attic, pointer, 1 << 16))
            parent, name = split_absolute(where)
            with Closing(fs, fs.open_path(parent)) as folder:
                if name.startswith(".txcommit-preserved-") and fs.stat(folder, name):
                    return where
        return None
