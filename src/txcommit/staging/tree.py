"""File operations on the staged tree. Every path goes through `locate`, and every change
through `put`, so nothing unchecked reaches a plan."""

import os
from collections.abc import Callable, Iterator
from typing import Protocol

from msgspec import structs

from txcommit.edits.tree import Kind
from txcommit.errors import (
    AlreadyExists,
    InvalidEdit,
    InvalidPath,
    LimitExceeded,
    NotAFile,
    NotFound,
)
from txcommit.plan import Entry, join, split, version_of
from txcommit.staging.overlay import Overlay
from txcommit.staging.paths import (
    MAX_DEPTH,
    as_text,
    check_names_a_file,
    names_in,
    outside,
    repository_prefix,
)

_DOTS = ("", ".", "..")
_MAX_LINKS = 40
_MAX_TARGET_BYTES = 4095
NEW_FOLDER = Entry("folder")


class Rules(Protocol):
    """The host's say, on checked paths. Each method raises or returns nothing."""

    @property
    def links_may_leave(self) -> bool: ...
    @property
    def require_read(self) -> bool: ...
    def check_read(self, path: str) -> None: ...
    def check_write(self, path: str) -> None: ...
    def check_known(self, path: str, version: str, whole: bool) -> None:
        """That the reader has seen this version: all of it, or enough to edit a part."""

    def note_read(self, path: str, version: str, whole: bool) -> None: ...


class StagedTree:
    def __init__(self, overlay: Overlay, rules: Rules) -> None:
        self.overlay = overlay
        self.rules = rules
        self._snapshot = overlay.snapshot
        self._asked_for: dict[str, str] = {}
        """The spelling last used for a path, where the file system takes several."""

    def locate(
        self,
        given: str,
        *,
        follow: bool,
        writing: bool = False,
        lookup: Callable[[str], Entry | None] | None = None,
    ) -> str:
        """The path inside the workspace, free of links, `..` and second spellings."""
        fs, root, overlay = self._snapshot.fs, self._snapshot.root, self.overlay
        folder, _, name = as_text(given).rpartition("/")
        # An edit in a folder that an earlier one walked to need not walk there again.
        may_skip = lookup is None and overlay.log is not None and not self._asked_for
        if may_skip and folder in overlay.direct_folders and name not in _DOTS and "\\" not in name:
            path, pending = folder, [name]
        else:
            if writing:
                self._check_expanded(given)
            path, pending = "", names_in(fs, root, given, given)[1][::-1]
        lookup = lookup or overlay.get
        check = self.rules.check_write if writing else self.rules.check_read
        links = 0
        while pending:
            name = pending.pop()
            if name == "..":
                if path:
                    path = split(path)[0]
                else:
                    pending = self._reenter(["..", *reversed(pending)], given)
                    links = self._count_link(links, given)
                continue
            parent, path = path, self._descend(path, name, given)
            if not pending:
                check(path)
                if not follow:
                    break
            entry = lookup(path)
            if entry is not None and entry.kind == "link":
                check(path)
                links = self._count_link(links, given)
                absolute, names = names_in(fs, root, os.fsdecode(entry.data), given)
                path = "" if absolute else parent
                pending += reversed(names)
        if may_skip and folder and not links and path == given and folder[0] != "~":
            overlay.direct_folders.add(folder)
        return path

    def _check_expanded(self, given: str) -> None:
        if given.startswith("~/") and self.overlay.peek("~") is None:
            raise InvalidPath(
                f"The '~' in {given!r} is not expanded. Give the full path, or start with './' "
                "for a folder of that name.",
                paths=[given],
            )

    def _reenter(self, names: list[str], given: str) -> list[str]:
        """A path that climbs above the root may come straight back in."""
        fs, root = self._snapshot.fs, self._snapshot.root
        ups = next((at for at, name in enumerate(names) if name != ".."), len(names))
        top = fs.resolve("/".join([root, *names[:ups]])).rstrip("/")
        if ups == len(names):
            raise outside(given)
        return names_in(fs, root, "/".join([top, *names[ups:]]), given)[1][::-1]

    @staticmethod
    def _count_link(links: int, given: str) -> int:
        if links == _MAX_LINKS:
            raise InvalidPath(f"The links on the way to {given!r} form a loop.", paths=[given])
        return links + 1

    def _descend(self, folder: str, name: str, given: str, *, listed: bool = False) -> str:
        if folder.count("/") >= MAX_DEPTH:
            raise LimitExceeded(f"{given!r} is more than {MAX_DEPTH} folders deep.", paths=[given])
        if reason := self._snapshot.fs.check_name(name):
            self.rules.check_write(join(folder, name))
            raise InvalidPath(f"{name!r} cannot name a file here: {reason}.", paths=[given])
        known = self._snapshot.spell(folder, name)
        path = f"{folder}/{known}" if folder else known
        if not listed and (known != name or path in self._asked_for):
            self._asked_for[path] = name
        return path

    def put(self, path: str, entry: Entry | None) -> None:
        self.rules.check_write(path)
        if entry is not None and self.overlay.get(path) is None:
            self._make_folder(split(path)[0], path)
            entry = self._as_asked(path, entry)
        self.overlay.put(path, entry)

    def _as_asked(self, path: str, entry: Entry) -> Entry:
        asked = self._asked_for.get(path)
        spelling = None if asked == split(path)[1] else asked
        return entry if spelling == entry.spelling else structs.replace(entry, spelling=spelling)

    def _make_folder(self, folder: str, wanted_for: str) -> None:
        if not folder:
            return
        entry = self.overlay.get(folder)
        if entry is None:
            self.put(folder, NEW_FOLDER)
        elif entry.kind != "folder":
            raise NotAFile(
                f"Cannot create {wanted_for!r}: {folder!r} is not a folder.",
                paths=[wanted_for, folder],
            )

    def check_known(self, entry: Entry, whole: bool) -> None:
        if self.rules.require_read and entry.kind == "file" and entry.origin is not None:
            original = self.overlay.base(entry.origin)
            assert original is not None
            self.rules.check_known(entry.origin, original.version, whole)

    def existing(self, path: str, given: str) -> Entry:
        entry = self.overlay.get(path) if path else NEW_FOLDER
        if entry is None:
            raise NotFound(f"{given!r} does not exist.", paths=[path])
        if entry.kind == "other":
            raise NotAFile(f"{given!r} is a FIFO, socket or device.", paths=[path])
        return entry

    def file(self, path: str, given: str) -> Entry:
        entry = self.existing(path, given)
        if entry.kind != "file":
            raise NotAFile(f"{given!r} is a {entry.kind}, not a file.", paths=[path or "."])
        return entry

    def walk(self, path: str) -> Iterator[tuple[str, Entry]]:
        """The entry and all under it, folders before what they hold."""
        self.rules.check_write(path)
        entry = self.existing(path, path)
        yield path, entry
        if entry.kind == "folder":
            for name in self.overlay.names(path):
                yield from self.walk(self._descend(path, name, path, listed=True))

    def vacate(self, path: str) -> Entry | None:
        """What is at the path, once a folder that this transaction emptied has made way."""
        entry = self.overlay.get(path) if path else NEW_FOLDER
        if path and entry is not None and entry.kind == "folder" and self._emptied(path):
            for inner, _ in list(self.walk(path)):
                self.put(inner, None)
            return None
        return entry

    def _emptied(self, folder: str) -> bool:
        prefix = folder + "/"
        direct = self.overlay.staged_names(folder)
        if not direct and not any(path.startswith(prefix) for path in self.overlay.staged):
            return False
        return all(entry.kind == "folder" for _, entry in self.walk(folder))

    def write_at(self, path: str, given: str, data: bytes, *, whole: bool) -> None:
        check_names_a_file(given)
        version = version_of(data)
        old = self.overlay.get(path) if path else NEW_FOLDER
        if old is None or old.kind != "file":
            if self.vacate(path) is None:
                self.put(path, self._new_file(path, data, version))
                return
            old = self.file(path, given)
        self.check_known(old, whole)
        self.rules.check_write(path)
        self.overlay.put(path, structs.replace(old, data=data, version=version))

    def _new_file(self, path: str, data: bytes, version: str) -> Entry:
        """Deleting a private file and writing it again must not show it to anybody new."""
        before = self.overlay.base(path)
        if before is None or before.kind != "file" or (before.mode or 0) & 0o004:
            return Entry("file", None, data, version)
        mode = (before.mode or 0) & 0o660 | 0o600
        return Entry("file", mode, data, version, metadata=self._snapshot.metadata(path))

    # The rest is `edits.tree.Tree`.

    def kind(self, path: str) -> Kind | None:
        located = self.locate(path, follow=False)
        if located and self.overlay.get(located) is None:
            return None
        kind = self.existing(located, path).kind
        assert kind != "other"
        return kind

    def mode(self, path: str) -> int | None:
        entry = self.file(self.locate(path, follow=True), path)
        return 0o755 if entry.mode is None and entry.executable else entry.mode

    def read(self, path: str) -> bytes:
        return self.file(self.locate(path, follow=True), path).data

    def read_link(self, path: str) -> str:
        entry = self.existing(self.locate(path, follow=False), path)
        if entry.kind != "link":
            raise NotAFile(f"{path!r} is a {entry.kind}, not a link.", paths=[path])
        return os.fsdecode(entry.data)

    def same(self, first: str, second: str) -> bool:
        return self.locate(first, follow=False) == self.locate(second, follow=False)

    def write(self, path: str, data: bytes) -> None:
        self.write_at(self.locate(path, follow=True, writing=True), path, data, whole=False)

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
        # A link that only moves is not new, unless the move can change where it points.
        if entry.origin is not None and (
            entry.data.startswith(b"/") or entry.origin.count("/") <= path.count("/")
        ):
            return
        try:
            self.locate(path, follow=True, lookup=self.overlay.peek)
        except InvalidPath:  # It leads nowhere, so not outside either.
            return

    def chmod(self, path: str, mode: int) -> None:
        located = self.locate(path, follow=True, writing=True)
        entry = self.file(located, path)
        self.check_known(entry, whole=False)
        if entry.origin is not None:
            mode = self._snapshot.fs.kept_mode(mode)
        self.put(located, structs.replace(entry, mode=mode))

    def set_executable(self, path: str, executable: bool) -> None:
        located = self.locate(path, follow=True, writing=True)
        entry = self.file(located, path)
        if entry.mode is None:
            self.put(located, structs.replace(entry, executable=executable))
        elif bool(entry.mode & 0o100) != executable:
            readers = (entry.mode & 0o444) >> 2 | 0o100
            self.chmod(path, entry.mode | readers if executable else entry.mode & ~0o111)

    def _movable(self, given: str) -> str:
        path = self.locate(given, follow=False, writing=True)
        if not path:
            raise InvalidPath("The workspace itself cannot be moved or deleted.", paths=["."])
        self.existing(path, given)
        return path

    def delete(self, path: str, *, recursive: bool = True) -> None:
        located = self._movable(path)
        if not recursive and self.kind(path) == "folder" and self.overlay.names(located):
            raise InvalidEdit(f"The folder {path!r} is not empty.", paths=[located])
        self._take(located, whole=True)

    def _take(self, path: str, *, whole: bool) -> list[tuple[str, Entry]]:
        """Remove an entry and all under it."""
        taken = []
        for inner, entry in self.walk(path):
            self.check_known(entry, whole)
            self.overlay.put(inner, None)
            taken.append((inner, entry))
        return taken

    def move(self, source: str, destination: str) -> None:
        start = self._movable(source)
        if self.existing(start, source).kind != "folder":
            check_names_a_file(destination)
        end = self.locate(destination, follow=False, writing=True)
        if end == start and self._respell_folders(start, source, destination):
            end = self.locate(destination, follow=False, writing=True)
        if end.startswith(start + "/") and self.existing(start, source).kind == "folder":
            raise InvalidEdit(f"Cannot move {source!r} into itself.", paths=[start, end])
        if end != start and not start.startswith(end + "/"):
            self._check_free(end, destination)
        self._put_down(self._take(start, whole=False), end, destination)

    def copy(self, source: str, destination: str) -> None:
        check_names_a_file(destination)
        start = self.locate(source, follow=False)
        entry = self.existing(start, source)
        if entry.kind != "link":
            self.file(start, source)
        end = self.locate(destination, follow=False, writing=True)
        self._check_free(end, destination)
        metadata = entry.metadata
        if entry.kind == "file" and entry.origin is not None:
            metadata = self._snapshot.metadata(entry.origin)
        self.put(end, structs.replace(entry, origin=None, links=1, metadata=metadata))
        self.check_link(end)

    def lift(self, path: str) -> Callable[[str], None]:
        taken = self._take(self._movable(path), whole=False)
        return lambda to: self._put_down(taken, self.locate(to, follow=False, writing=True), to)

    def _put_down(self, taken: list[tuple[str, Entry]], end: str, destination: str) -> None:
        self._check_free(end, destination)
        start = taken[0][0]
        placed = {start: end}
        for path, entry in taken:
            if path != start:
                parent, name = split(path)
                placed[path] = self._descend(placed[parent], entry.spelling or name, destination)
            self.put(placed[path], entry)
        for path in placed.values():
            self.check_link(path)

    def _respell_folders(self, path: str, source: str, destination: str) -> bool:
        """A move from `Src/a` to `src/a`, which is how git renames a folder, respells it."""
        fs, root = self._snapshot.fs, self._snapshot.root
        before, after = (names_in(fs, root, each, each)[1] for each in (source, destination))
        names, respelled = path.split("/"), False
        if not len(before) == len(after) == len(names):
            return False
        for depth in range(1, len(names)):
            folder, wanted = "/".join(names[:depth]), after[depth - 1]
            present = self.existing(folder, source).spelling or names[depth - 1]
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
            entry = self.overlay.get(folder)
            if entry is not None:
                if entry.kind != "folder" or not self.overlay.looks_empty(folder):
                    return
                self.put(folder, None)
            folder = split(folder)[0]

    def repository_prefix(self) -> str:
        return repository_prefix(self._snapshot.fs, self._snapshot.root)
