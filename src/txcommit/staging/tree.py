"""File operations on the staged tree. Every path goes through the resolver, and every change
past the host's rules, so nothing unchecked reaches a plan."""

import os
import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from msgspec import structs

from txcommit.disk.files import GONE, Closing
from txcommit.edits.tree import Kind
from txcommit.errors import AlreadyExists, InvalidEdit, InvalidPath, NotAFile, NotFound
from txcommit.plan import Entry, join, split, version_of
from txcommit.staging import privacy
from txcommit.staging.paths import (
    above_store,
    as_text,
    below,
    check_names_a_file,
    checkout_top,
    names_in,
)
from txcommit.staging.resolver import ROOT, Lookup, Resolver

_MAX_TARGET_BYTES = 4095
NEW_FOLDER = Entry("folder")

_Taken = list[tuple[str, Entry]]


def require_existing(entry: Entry | None, path: str, given: str) -> Entry:
    if entry is None:
        raise NotFound(f"{given!r} does not exist.", paths=[path])
    if entry.kind == "other":
        raise NotAFile(f"{given!r} is a FIFO, socket or device.", paths=[path])
    return entry


def require_file(entry: Entry | None, path: str, given: str) -> Entry:
    if entry is None or entry.kind != "file":
        kind = require_existing(entry, path, given).kind
        raise NotAFile(f"{given!r} is a {kind}, not a file.", paths=[path or "."])
    return entry


class StagedTree(Resolver):
    is_known = False
    """Whoever makes the present edit has seen the very files that it changes."""
    restored_links: frozenset[tuple[str, bytes]] = frozenset()
    """Those that the history shows to have been there, each with its target."""

    @contextmanager
    def as_known(self) -> Iterator[None]:
        self.is_known = True
        try:
            yield
        finally:
            self.is_known = False

    def put(self, path: str, entry: Entry | None) -> None:
        self.rules.check_write(above_store(path)[0])
        if entry is not None and self.overlay.look(path) is None:
            self._make_folder(split(path)[0], path)
            entry = self._as_asked(path, entry)
            if entry.mode is None:
                entry = privacy.as_private_as_before(self.overlay, path, entry)
        self.overlay.put(path, entry)

    def _make_folder(self, folder: str, wanted_for: str) -> None:
        if not folder:
            return
        entry = self.overlay.look(folder)
        if entry is None:
            self.put(folder, NEW_FOLDER)
        elif entry.kind != "folder":
            raise NotAFile(
                f"Cannot create {wanted_for!r}: {folder!r} is not a folder.",
                paths=[wanted_for, folder],
            )

    def check_known(self, entry: Entry, whole: bool) -> None:
        if (
            self.rules.require_read
            and not self.is_known
            and entry.kind == "file"
            and entry.origin is not None
        ):
            original = self.overlay.base(entry.origin)
            assert original is not None
            self.rules.check_known(entry.origin, original.version, whole)

    def _existing(self, path: str, given: str, lookup: Lookup | None = None) -> Entry:
        return require_existing((lookup or self.overlay.look)(path) if path else ROOT, path, given)

    def file(
        self, given: str, *, writing: bool = False, lookup: Lookup | None = None
    ) -> tuple[str, Entry]:
        """The file that the path leads to, and where it is."""
        path, entry = self.resolve(as_text(given), writing=writing, lookup=lookup)
        return path, require_file(entry, path, given)

    def _walk(self, path: str, lookup: Lookup | None = None) -> Iterator[tuple[str, Entry]]:
        """The entry and all under it, folders before what they hold."""
        self.rules.check_write(above_store(path)[0])
        entry = self._existing(path, path, lookup)
        yield path, entry
        if entry.kind == "folder":
            for name in self.overlay.names(path):
                yield from self._walk(self._descend(path, name, path, listed=True), lookup)

    def vacate(self, path: str) -> Entry | None:
        """What is at the path, once a folder that this transaction emptied has made way."""
        entry = self.overlay.look(path) if path else ROOT
        if path and entry is not None and entry.kind == "folder" and self._emptied(path):
            for inner, _ in list(self._walk(path)):
                self.put(inner, None)
            return None
        return entry

    def _emptied(self, folder: str) -> bool:
        touched = any(path in self.overlay.staged for path in self.overlay.relied_under(folder))
        return touched and all(entry.kind == "folder" for _, entry in self._walk(folder))

    def write_at(self, path: str, given: str, old: Entry | None, data: bytes, whole: bool) -> None:
        """`old` is what `resolve` found at the path, when it cleared the path for writing."""
        check_names_a_file(given)
        if old is None or old.kind != "file":
            if self.vacate(path) is None:
                self.put(path, Entry("file", None, data, version_of(data)))
                return
            old = require_file(old, path, given)
        if self.rules.require_read:
            self.check_known(old, whole)
        self.overlay.put(path, structs.replace(old, data=data, version=version_of(data)))

    # The rest is `edits.tree.Tree`.

    def kind(self, path: str) -> Kind | None:
        located = self.locate(path, follow=False)
        if located and self.overlay.look(located) is None:
            return None
        kind = self._existing(located, path).kind
        assert kind != "other"
        return kind

    def mode(self, path: str) -> int | None:
        entry = self.file(path, lookup=self.overlay.look)[1]
        return 0o755 if entry.mode is None and entry.executable else entry.mode

    def read(self, path: str) -> bytes:
        return self.file(path)[1].data

    def read_link(self, path: str) -> str:
        entry = self._existing(self.locate(path, follow=False), path)
        if entry.kind != "link":
            raise NotAFile(f"{path!r} is a {entry.kind}, not a link.", paths=[path])
        return os.fsdecode(entry.data)

    def same(self, first: str, second: str) -> bool:
        return self.locate(first, follow=False) == self.locate(second, follow=False)

    def write(self, path: str, data: bytes) -> None:
        located, old = self.resolve(as_text(path), writing=True)
        self.write_at(located, path, old, data, whole=False)

    def symlink(self, path: str, target: str) -> None:
        located = self.locate(path, follow=False, writing=True)
        data = os.fsencode(as_text(target))
        if len(data) > _MAX_TARGET_BYTES:
            raise InvalidPath(f"A link's target has at most {_MAX_TARGET_BYTES} bytes.")
        old = self.vacate(located)
        if old is not None and old.kind != "link":
            raise AlreadyExists(
                f"{path!r} exists and is not a link. Delete it first.", paths=[path]
            )
        if old is None or old.data != data:
            spelling = old.spelling if old else None
            self.put(located, Entry("link", 0, data, version_of(data), spelling=spelling))
        self.check_link(located)

    def check_link(self, path: str) -> None:
        entry = self.overlay.staged.get(path)
        if entry is None or entry.kind != "link" or self.rules.links_may_leave:
            return
        if (path, entry.data) in self.restored_links:
            return
        # A link that only moves is not new, unless the move can change where it points.
        if entry.origin is not None and (
            entry.data.startswith(b"/") or entry.origin.count("/") <= path.count("/")
        ):
            return
        with suppress(InvalidPath):  # It leads nowhere, so not outside either.
            self.locate(path, follow=True, lookup=self.overlay.peek)

    def chmod(self, path: str, mode: int) -> None:
        located, entry = self.file(path, writing=True)
        self.check_known(entry, whole=False)
        if entry.origin is not None:
            mode = self._baseline.fs.kept_mode(mode)
        self.put(located, structs.replace(entry, mode=mode))

    def remake_folder(self, path: str, mode: int) -> bool:
        """A commit changes a folder's mode by putting another in its place, with all in it.

        False, with nothing staged, if it holds too much for that.
        """
        room = max(1, (self._baseline.limits.paths - len(self.overlay.staged)) // 2)
        (_, folder), *inside = islice(self._walk(path), room + 1)
        if len(inside) == room:
            return False
        if folder.origin is not None:
            folder = Entry("folder", metadata=self._baseline.metadata(folder.origin))
        self.overlay.put(path, structs.replace(folder, mode=mode))
        for inner, entry in inside:
            self.overlay.put(inner, entry)
        return True

    def set_executable(self, path: str, executable: bool) -> None:
        located, entry = self.file(path, writing=True, lookup=self.overlay.look)
        if entry.mode is None:
            self.put(located, structs.replace(entry, executable=executable))
        elif bool(entry.mode & 0o100) != executable:
            readers = (entry.mode & 0o444) >> 2 | 0o100
            self.chmod(path, entry.mode | readers if executable else entry.mode & ~0o111)

    def _movable(self, given: str, lookup: Lookup | None = None) -> str:
        path = self.locate(given, follow=False, writing=True)
        if not path:
            raise InvalidPath("The workspace itself cannot be moved or deleted.", paths=["."])
        self._existing(path, given, lookup)
        return path

    def delete(self, path: str, *, recursive: bool = True) -> None:
        located = self._movable(path, self.overlay.get_if_it_fits)
        if not recursive and self.kind(path) == "folder" and self.overlay.names(located):
            raise InvalidEdit(f"The folder {path!r} is not empty.", paths=[located])
        self._take(located, deleting=True)

    def _take(self, path: str, *, deleting: bool = False) -> _Taken:
        """Remove an entry and all under it."""
        taken = []
        for inner, entry in self._walk(path, self.overlay.get_if_it_fits if deleting else None):
            # A file that moves with its folder stays as it is, so it need not have been read.
            if deleting or inner == path:
                self.check_known(entry, whole=deleting)
            self.overlay.put(inner, None)
            taken.append((inner, entry))
        return taken

    def move(self, source: str, destination: str) -> None:
        start = self._movable(source)
        if self._existing(start, source).kind != "folder":
            check_names_a_file(destination)
        end = self.locate(destination, follow=False, writing=True)
        if end == start and self._respell_folders(start, source, destination):
            end = self.locate(destination, follow=False, writing=True)
        if end.startswith(start + "/") and self._existing(start, source).kind == "folder":
            raise InvalidEdit(f"Cannot move {source!r} into itself.", paths=[start, end])
        if end != start and not start.startswith(end + "/"):
            self._check_free(end, destination)
        left = privacy.private_folders_above(start, self.overlay.look)
        self._put_down(self._take(start), left, end, destination)

    def copy(self, source: str, destination: str, *, recursive: bool = False) -> None:
        start = self.locate(source, follow=False)
        entry = self._existing(start, source, self.overlay.get)
        if entry.kind != "link" and not (recursive and entry.kind == "folder"):
            require_file(entry, start, source)
        if entry.kind != "folder":
            check_names_a_file(destination)
        end = self.locate(destination, follow=False, writing=True)
        if entry.kind == "folder" and (not start or end.startswith(start + "/")):
            raise InvalidEdit(f"Cannot copy {source!r} into itself.", paths=[start or ".", end])
        left = privacy.private_folders_above(start, self.overlay.look)
        self._put_down(list(self._copies(start)), left, end, destination)

    def _copies(self, path: str) -> Iterator[tuple[str, Entry]]:
        """Of the entry and all under it. A nested workspace's store stays behind."""
        self.rules.check_read(path)
        entry = self._existing(path, path, self.overlay.get)
        if entry.kind != "link" and entry.origin is not None:
            metadata = self._baseline.metadata(entry.origin)
            entry = structs.replace(entry, metadata=metadata, copy_of=entry.origin)
        if entry.kind == "folder" and entry.mode is not None:
            # A folder that its owner may not write could not be renamed into its place.
            entry = structs.replace(entry, mode=entry.mode | 0o700)
        yield path, structs.replace(entry, origin=None, links=1)
        for name in self.overlay.names(path) if entry.kind == "folder" else ():
            if not above_store(join(path, name))[1]:
                yield from self._copies(self._descend(path, name, path, listed=True))

    def mkdir(self, path: str, mode: int | None) -> None:
        located, entry = self.resolve(path, writing=True, lookup=self.overlay.look)
        if entry is None:
            self.put(located, Entry("folder", mode))
        elif entry.kind != "folder":
            raise AlreadyExists(f"{path!r} exists and is not a folder.", paths=[located])

    def lift(self, path: str) -> Callable[[str], None]:
        start = self._movable(path)
        left = privacy.private_folders_above(start, self.overlay.look)
        taken = self._take(start)
        return lambda to: self._put_down(
            taken, left, self.locate(to, follow=False, writing=True), to
        )

    def _put_down(self, taken: _Taken, left: privacy.Folders, end: str, destination: str) -> None:
        """`left` has the folders above the place that it was taken from."""
        self._check_free(end, destination)
        start = taken[0][0]
        placed = {start: end}
        for path, entry in taken:
            if path != start:
                parent, name = split(path)
                placed[path] = self._descend(placed[parent], entry.spelling or name, destination)
            if entry.origin is None and entry.copy_of is None and privacy.is_private(entry):
                # It is new, and what it replaces here may be more private than it is.
                entry = privacy.as_private_as_before(self.overlay, placed[path], entry)
            self.put(placed[path], entry)
        privacy.narrow_new_folders(self.overlay, end, left)
        for path in placed.values():
            self.check_link(path)

    def _respell_folders(self, path: str, source: str, destination: str) -> bool:
        """A move from `Src/a` to `src/a`, which is how git renames a folder, respells it."""
        fs, root = self._baseline.fs, self._baseline.root
        before, after = (names_in(fs, root, each, each)[1] for each in (source, destination))
        names, respelled = path.split("/"), False
        if not len(before) == len(after) == len(names):
            return False
        for depth in range(1, len(names)):
            folder, wanted = "/".join(names[:depth]), after[depth - 1]
            present = self._existing(folder, source).spelling or names[depth - 1]
            asked = join(split(folder)[0], wanted)
            if wanted not in (before[depth - 1], present) and self.same(folder, asked):
                self.move(folder, asked)
                respelled = True
        return respelled

    def _check_free(self, path: str, given: str) -> None:
        if self.vacate(path) is not None:
            raise AlreadyExists(
                f"{given!r} already exists. Delete it first, or choose another name.",
                paths=[path or "."],
            )

    def prune(self, path: str) -> None:
        folder = split(self.locate(path, follow=False))[0]
        while folder:
            entry = self.overlay.look(folder)
            if entry is not None:
                if entry.kind != "folder" or not self.overlay.looks_empty(folder):
                    return
                self.put(folder, None)
            folder = split(folder)[0]

    def repository_prefix(self) -> str:
        root = self._baseline.root
        return below(checkout_top(self._baseline.fs, root), root) or ""

    def size_at_top(self, path: str) -> int | None:
        fs, root = self._baseline.fs, self._baseline.root
        names = names_in(fs, root, path, path)[1]
        if not names or ".." in names:  # Git writes no such path.
            return None
        try:
            parent = fs.open_path(posixpath.join(checkout_top(fs, root), *names[:-1]))
        except OSError as error:
            if error.errno in GONE:
                return None
            raise
        with Closing(fs, parent):
            stat = fs.stat(parent, names[-1])
        return None if stat is None else stat.st_size
