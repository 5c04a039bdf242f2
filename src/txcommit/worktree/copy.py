"""One private copy, which is kept between runs and brought up to date for each.

    tree/<name>/   the copy itself
    index          what each of its paths holds, with the stamps of the original and of the copy
    originals      its text files once more, to merge from if a program and a person both edit one
    spare/         the files that one command needs besides

Nothing here has to survive a crash: whatever differs from the index is made anew. And a process
must find it on the real disk, even under a simulated host. So it does not go through the seam.
"""

import os
import shutil
import time
from contextlib import suppress
from stat import S_IMODE, S_ISDIR, S_ISREG
from typing import BinaryIO, NamedTuple

import msgspec
from xxhash import xxh3_128

from txcommit.disk.ancestors import ancestors_of
from txcommit.disk.files import Closing, split_absolute
from txcommit.disk.fingerprint import hash_file
from txcommit.disk.stamps import Stamp, keeps_stamps, stamp_of
from txcommit.fs import FileSystem, Handle, native
from txcommit.models import Checkpoint
from txcommit.plan import join, split, version_of
from txcommit.worktree.items import Inputs, Item
from txcommit.worktree.matching import WIDE_MARKS
from txcommit.worktree.scanner import UNREADABLE

MAX_ORIGINAL_BYTES = 4 << 20
_CHUNK_BYTES = 8 << 20
_SPARE_ORIGINAL_BYTES = 16 << 20
_LONGEST_TICK_S = 3.0
_NO_STAMP = (0, 0, 0, 0, 0)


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
    booted: float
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
            os.unlink(path)
        return
    shutil.rmtree(path, ignore_errors=True)
    if os.path.lexists(path):
        os.chmod(path, 0o700)
        for folder, folders, files in os.walk(path):
            for inner in (os.path.join(folder, name) for name in folders + files):
                if not os.path.islink(inner) and (os.path.isdir(inner) or os.name == "nt"):
                    os.chmod(inner, 0o700)
        shutil.rmtree(path)


def _booted() -> float:
    return time.time() - time.monotonic()


class Copy:
    """For the holder of its lock."""

    def __init__(self, folder: str, name: str, lock: int) -> None:
        self.lock = lock
        self._folder = folder
        self._name = name
        self.top = f"{folder}/tree/{name}"
        self.spare = f"{folder}/spare"
        self.placed: dict[str, Placed] = {}
        self.has_changed = False
        self.last_survey: Survey | None = None
        """Set by whoever has taken one since the program ended."""
        self._to_restamp: set[str] = set()
        self._newest_ns = 0
        self._may_clone = True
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
            is_lean = (
                os.path.getsize(f"{self._folder}/originals") < 2 * live + _SPARE_ORIGINAL_BYTES
            )
            # A power cut can take a file's content and leave its stamp.
            if (
                is_lean
                and os.fsdecode(index.name) == self._name
                and abs(index.booted - _booted()) < 5
            ):
                self.placed = placed
        remove_all(self.spare if self.placed else self._folder)

    def finish(self) -> None:
        """Leave no trace of the run."""
        self.clean(self.last_survey or self.survey())
        remove_all(self.spare)
        if self.has_changed:
            paths = os.fsencode("\0".join(self.placed))
            index = _Index(os.fsencode(self._name), _booted(), paths, list(self.placed.values()))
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
            if (path and split(path)[0] in gone) or not self._look_at(path, survey):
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
            while chunk := file.read(min(stat.st_size + 1, _CHUNK_BYTES)):
                digest.update(chunk)
        return digest.hexdigest()

    def original(self, path: str) -> bytes | None:
        """What the file held before any program ran, if that was kept."""
        placed = self.placed[path]
        with open(f"{self._folder}/originals", "rb") as file:
            file.seek(max(placed.offset, 0))
            data = file.read(min(placed.stamp[3], MAX_ORIGINAL_BYTES))
        return data if version_of(data) == placed.version else None

    # Changing.

    def clean(self, survey: Survey) -> None:
        """Take away all that differs from the index."""
        for path in survey.added:
            self._remove(path)
        for path, stat in survey.touched.items():
            if stat is not None and S_ISDIR(stat.st_mode):
                os.chmod(self.path(path), S_IMODE(self.placed[path].stamp[4]))
                self._to_restamp.add(path)
            else:
                if stat is not None:
                    self._remove(path)
                del self.placed[path]
            self.has_changed = True
        for name in set(os.listdir(f"{self._folder}/tree")) - {self._name}:
            remove_all(f"{self._folder}/tree/{name}")
        self._restamp()

    def _remove(self, path: str) -> None:
        remove_all(self.path(path))
        self._to_restamp.add(split(path)[0])

    def _restamp(self) -> None:
        while self._to_restamp:
            if placed := self.placed.get(path := self._to_restamp.pop()):
                placed.stamp = self._stamp(os.lstat(self.path(path)))

    def _stamp(self, stat: os.stat_result) -> Stamp:
        self.has_changed, self._newest_ns = True, max(self._newest_ns, stat.st_ctime_ns)
        return stamp_of(stat)

    def update(self, fs: FileSystem, inputs: Inputs, checkpoint: Checkpoint) -> None:
        """Make it hold `inputs`, and correct those to what it then holds."""
        self.clean(self.survey())
        items, placed, due = inputs.items, self.placed, []
        for path, item in items.items():
            known = placed.get(path)
            if known is not None and _is_current(known, item):
                if item.kind == "file":
                    item.version = known.version
            else:
                due.append(path)
        changed_kind = (it for it in due if it in placed and placed[it].kind != items[it].kind)
        for path in sorted([*(placed.keys() - items.keys()), *changed_kind], reverse=True):
            self._remove(path)
            del placed[path]
            self.has_changed = True
        with open(f"{self._folder}/originals", "ab") as originals:
            for path in sorted(due):
                checkpoint()
                self._place(fs, inputs, path, originals)
        self._restamp()
        self._let_the_clock_tick()

    def _place(self, fs: FileSystem, inputs: Inputs, path: str, originals: BinaryIO) -> None:
        item, where = inputs.items[path], self.path(path)
        if path and split(path)[0] not in self.placed:
            del inputs.items[path]
        elif item.kind == "folder":
            if path not in self.placed:
                os.mkdir(where, 0o700)
            is_private = len(path) < len(inputs.base) or not path
            os.chmod(where, 0o700 if is_private else item.mode & 0o777 | 0o700)
            self.placed[path] = Placed("folder", item.mode, "", None, _NO_STAMP)
            self._to_restamp.update((path, split(path)[0]))
        elif item.data is not None:
            self._remove(path)
            if item.kind == "link":
                os.symlink(os.fsdecode(item.data), where)
            else:
                with _create(where, item) as file:
                    file.write(item.data)
            stamp = self._stamp(os.lstat(where))
            self.placed[path] = Placed(item.kind, item.mode, version_of(item.data), None, stamp)
        elif (source := _open_source(fs, item.origin or inputs.real_path(path))) is not None:
            with Closing(fs, source):
                self._copy_file(fs, source, path, item, originals)
        else:
            self._remove(path)
            self.placed.pop(path, None)
            if inputs.items.pop(path).role != "support":
                inputs.left_out[path[len(inputs.base) :]] = "could not be read"

    def _copy_file(
        self, fs: FileSystem, source: Handle, path: str, item: Item, originals: BinaryIO
    ) -> None:
        stat, known, where = fs.fstat(source), self.placed.get(path), self.path(path)
        if known is not None:
            looks_same = (known.mode, *known.stamp[2:4]) == (
                item.mode,
                stat.st_mtime_ns,
                stat.st_size,
            )
            if looks_same and hash_file(fs, source, stat.st_size) == known.version:
                self.has_changed |= known.source != item.stamp
                known.source, item.version = item.stamp, known.version
                return
            os.unlink(where)
        self._to_restamp.add(split(path)[0])
        digest, size, chunk = xxh3_128(), 0, b""
        with _create(where, item) as file:
            # One refusal stands for the rest, since asking costs a call for each file.
            self._may_clone = self._may_clone and fs.clone(source, file.fileno())
            while True:
                wanted = _CHUNK_BYTES if size else min(stat.st_size + 1, _CHUNK_BYTES)
                chunk = file.read(wanted) if self._may_clone else fs.read(source, wanted, size)
                if not self._may_clone:
                    file.write(chunk)
                digest.update(chunk)
                size += len(chunk)
                if len(chunk) < wanted:
                    break
        # A build tool must see that only what is staged is newer.
        os.utime(where, ns=(stat.st_mtime_ns, stat.st_mtime_ns))
        item.version, offset = digest.hexdigest(), -1
        is_text = b"\0" not in chunk or chunk.startswith(WIDE_MARKS)
        if item.role == "source" and size == len(chunk) <= MAX_ORIGINAL_BYTES and is_text:
            offset = originals.tell()
            originals.write(chunk)
        stamp = self._stamp(os.lstat(where))
        self.placed[path] = Placed("file", item.mode, item.version, item.stamp, stamp, offset)

    def _let_the_clock_tick(self) -> None:
        """Until it has, a program's write could leave a stamp as it is."""
        deadline = time.monotonic() + _LONGEST_TICK_S
        while self._trusted and os.stat(self.spare).st_ctime_ns <= self._newest_ns:
            time.sleep(0.001)
            os.utime(self.spare)
            self._trusted = time.monotonic() < deadline


def _is_current(known: Placed, item: Item) -> bool:
    if known.kind != item.kind or known.mode != item.mode:
        return False
    if item.data is None:
        return item.kind == "folder" or (item.stamp is not None and known.source == item.stamp)
    return known.version == (item.version if item.kind == "file" else version_of(item.data))


def _open_source(fs: FileSystem, path: str) -> Handle | None:
    parent, name = split_absolute(path)
    try:
        with Closing(fs, fs.open_path(parent)) as folder:
            stat = fs.stat(folder, name)
            return fs.open_file(folder, name) if stat and S_ISREG(stat.st_mode) else None
    except OSError as error:
        if error.errno not in UNREADABLE:
            raise
        return None


def _create(path: str, item: Item) -> BinaryIO:
    file = open(path, "x+b")  # noqa: SIM115 - the caller closes it
    try:
        os.chmod(path, item.mode & 0o777)
    except BaseException:
        file.close()
        raise
    return file
