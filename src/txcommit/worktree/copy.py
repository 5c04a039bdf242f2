"""One private copy, which is kept between runs, and how it differs from its index.

    tree/<name>/   the copy itself
    index          what each of its paths holds, with the stamps of the original and of the copy
    originals      its text files once more, to merge from if a program and a person both edit one
    spare/         the files that one command needs besides

Nothing here has to survive a crash: whatever differs from the index is made anew. And a process
must find it on the real disk, even under a simulated host. So it does not go through the seam.
"""

import os
import time
from contextlib import suppress
from stat import S_IMODE, S_ISDIR, S_ISREG
from typing import BinaryIO, NamedTuple

import msgspec
from xxhash import xxh3_128

from txcommit.disk.ancestors import ancestors_of
from txcommit.disk.files import Closing
from txcommit.disk.stamps import Stamp, keeps_stamps, stamp_of
from txcommit.fs import native
from txcommit.plan import join, split, version_of

MAX_ORIGINAL_BYTES = 4 << 20
CHUNK_BYTES = 8 << 20
_SPARE_ORIGINAL_BYTES = 16 << 20
_LONGEST_TICK_S = 3.0


class Placed(msgspec.Struct, array_like=True, gc=False):
    kind: str
    mode: int
    version: str
    """Of a file's content or a link's target, as the copy has it."""
    source: Stamp | None
    stamp: Stamp
    offset: int = -1
    """In `originals`."""


class _Index(msgspec.Struct, array_like=True):
    name: bytes
    boot_id: str
    paths: bytes
    placed: list[Placed]


class Survey(NamedTuple):
    """How the copy differs from its index."""

    touched: dict[str, os.stat_result | None]
    """In path order. None for what is gone, or is now another kind of thing."""
    added: list[str]
    """Without what is under them."""


def remove_all(path: str) -> None:
    """Also what a program has taken away the right to remove."""
    if os.path.islink(path) or not os.path.isdir(path):
        with suppress(FileNotFoundError):
            _remove_file(path)
        return
    os.chmod(path, 0o700)
    pending, token = [path], os.urandom(8).hex()
    # Each folder is first moved to the top, so that no depth is too much for a path or the stack.
    for folder in pending:
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False) and not _is_junction(entry):
                os.chmod(entry.path, 0o700)
                pending.append(f"{path}/{token}-{len(pending)}")
                os.rename(entry.path, pending[-1])
            else:
                _remove_file(entry.path)
    for folder in reversed(pending):
        os.rmdir(folder)


def _is_junction(entry: os.DirEntry[str]) -> bool:
    return os.name == "nt" and bool(getattr(entry.stat(follow_symlinks=False), "st_reparse_tag", 0))


def _remove_file(path: str) -> None:
    try:
        os.unlink(path)
    except PermissionError:
        if os.name != "nt":
            raise
        os.chmod(path, 0o600)  # Windows removes no read-only file.
        os.unlink(path)


class Copy:
    """For the holder of its lock."""

    def __init__(self, folder: str, name: str, lock: int) -> None:
        self.lock = lock
        self._folder = folder
        self._name = name
        self.top = f"{folder}/tree/{name}"
        self.originals = f"{folder}/originals"
        self.spare = f"{folder}/spare"
        self.placed: dict[str, Placed] = {}
        self.has_changed = False
        self.last_survey: Survey | None = None
        """Set by whoever has taken one since the program ended."""
        self.to_restamp: set[str] = set()
        self._newest_ns = 0
        self._load()
        for each in (folder, f"{folder}/tree", self.spare):
            os.makedirs(each, 0o700, exist_ok=True)
        with Closing(native(), native().open_path(folder)) as handle:
            self._trusted = keeps_stamps(native(), handle)

    def _load(self) -> None:
        with (
            suppress(OSError, msgspec.DecodeError, ValueError),
            open(f"{self._folder}/index", "rb") as file,
        ):
            index = msgspec.msgpack.decode(file.read(), type=_Index)
            placed = dict(zip(os.fsdecode(index.paths).split("\0"), index.placed, strict=True))
            live = sum([each.stamp[3] for each in index.placed if each.offset >= 0])
            is_lean = os.path.getsize(self.originals) < 2 * live + _SPARE_ORIGINAL_BYTES
            # A power cut can take a file's content and leave its stamp.
            if (
                is_lean
                and os.fsdecode(index.name) == self._name
                and index.boot_id == native().boot_id()
            ):
                self.placed = placed
        remove_all(self.spare if self.placed else self._folder)

    def finish(self) -> None:
        """Leave no trace of the run."""
        self.clean(self.last_survey or self.survey())
        remove_all(self.spare)
        if self.has_changed:
            paths = os.fsencode("\0".join(self.placed))
            index = _Index(
                os.fsencode(self._name), native().boot_id(), paths, list(self.placed.values())
            )
            with open(f"{self._folder}/index", "wb") as file:
                file.write(msgspec.msgpack.encode(index))

    def path(self, path: str) -> str:
        return f"{self.top}/{path}" if path else self.top

    # Looking.

    def survey(self) -> Survey:
        prefix, lstat, suspects = self.top + "/", os.lstat, [""] if self.placed else []
        for path, placed in self.placed.items():
            try:
                if path and (not self._trusted or stamp_of(lstat(prefix + path)) != placed.stamp):
                    suspects.append(path)
            except OSError:
                suspects.append(path)
        survey, gone = Survey({}, []), set[str]()
        for path in sorted(suspects):
            # Never by way of a link that stands in a folder's place.
            is_cut_off = bool(gone) and not gone.isdisjoint(ancestors_of([path]))
            if is_cut_off or not self._look_at(path, survey):
                gone.add(path)
        if any(self.placed[path].kind == "folder" for path in gone):
            gone.update(path for path in self.placed if not gone.isdisjoint(ancestors_of([path])))
        survey.touched.update(dict.fromkeys(gone))
        return Survey(dict(sorted(survey.touched.items())), survey.added)

    def _look_at(self, path: str, survey: Survey) -> bool:
        """False if it is gone."""
        placed, where = self.placed[path], self.path(path)
        try:
            stat = os.lstat(where)
        except FileNotFoundError:
            return False
        if stat.st_mode >> 12 != placed.stamp[4] >> 12:
            survey.added.append(path)
            return False
        is_same = stamp_of(stat) == placed.stamp
        if S_ISDIR(stat.st_mode) and not (is_same and self._trusted):
            if ~stat.st_mode & 0o700:
                os.chmod(where, stat.st_mode | 0o700)
            inside = (join(path, name) for name in os.listdir(where))
            survey.added.extend(each for each in inside if each not in self.placed)
        elif is_same and not self._trusted:
            is_same = self.version(path, stat) == placed.version
        if not is_same:
            survey.touched[path] = stat
        return True

    def beside(self) -> list[str]:
        """The absolute paths of what has been put next to the copy."""
        tree = f"{self._folder}/tree"
        return [f"{tree}/{name}" for name in os.listdir(tree) if name != self._name]

    def open(self, path: str, stat: os.stat_result) -> BinaryIO:
        if not stat.st_mode & 0o400:
            os.chmod(self.path(path), stat.st_mode | 0o400)
        return open(self.path(path), "rb")

    def version(self, path: str, stat: os.stat_result) -> str:
        """Of a file or a link, as it is now."""
        if not S_ISREG(stat.st_mode):
            return version_of(os.fsencode(os.readlink(self.path(path))))
        digest = xxh3_128()
        with self.open(path, stat) as file:
            while chunk := file.read(min(stat.st_size + 1, CHUNK_BYTES)):
                digest.update(chunk)
        return digest.hexdigest()

    def original(self, path: str) -> bytes | None:
        """What the file held before any program ran, if that was kept."""
        placed = self.placed[path]
        with open(self.originals, "rb") as file:
            file.seek(max(placed.offset, 0))
            data = file.read(min(placed.stamp[3], MAX_ORIGINAL_BYTES))
        return data if version_of(data) == placed.version else None

    # Changing.

    def clean(self, survey: Survey) -> None:
        """Take away all that differs from the index."""
        for path in survey.added:
            self.remove(path)
        for path, stat in survey.touched.items():
            if stat is not None and S_ISDIR(stat.st_mode):
                os.chmod(self.path(path), S_IMODE(self.placed[path].stamp[4]))
                self.to_restamp.add(path)
            else:
                if stat is not None:
                    self.remove(path)
                del self.placed[path]
            self.has_changed = True
        for path in self.beside():
            remove_all(path)
        self.restamp()

    def remove(self, path: str) -> None:
        remove_all(self.path(path))
        self.to_restamp.add(split(path)[0])

    def restamp(self) -> None:
        while self.to_restamp:
            if placed := self.placed.get(path := self.to_restamp.pop()):
                placed.stamp = self.stamp(os.lstat(self.path(path)))

    def stamp(self, stat: os.stat_result) -> Stamp:
        self.has_changed, self._newest_ns = True, max(self._newest_ns, stat.st_ctime_ns)
        return stamp_of(stat)

    def let_the_clock_tick(self) -> None:
        """Until it has, a program's write could leave a stamp as it is."""
        deadline = time.monotonic() + _LONGEST_TICK_S
        while self._trusted and os.stat(self.spare).st_ctime_ns <= self._newest_ns:
            time.sleep(0.001)
            os.utime(self.spare)
            self._trusted = time.monotonic() < deadline
