"""Follows a path through the staged tree, links included, under the host's rules."""

import os
from collections.abc import Callable
from typing import Protocol

from msgspec import structs

from txcommit.errors import InvalidPath, LimitExceeded
from txcommit.plan import Entry, join, split
from txcommit.staging.overlay import Overlay
from txcommit.staging.paths import MAX_DEPTH, as_text, names_in, outside

_DOTS = ("", ".", "..")
_MAX_LINKS = 40
ROOT = Entry("folder")

Lookup = Callable[[str], Entry | None]


class Rules(Protocol):
    """The host's say, on checked paths. Each method raises or returns nothing."""

    @property
    def links_may_leave(self) -> bool: ...
    @property
    def require_read(self) -> bool: ...
    def is_hidden(self, path: str) -> bool: ...
    def check_look(self, path: str) -> None:
        """For a call that gives out no content."""

    def check_read(self, path: str) -> None: ...
    def check_write(self, path: str) -> None: ...
    def check_known(self, path: str, version: str, whole: bool) -> None:
        """That the reader has seen this version: all of it, or enough to edit a part."""

    def note_read(self, path: str, version: str, whole: bool) -> None: ...


class Resolver:
    def __init__(self, overlay: Overlay, rules: Rules, *, only_looks: bool = False) -> None:
        self._only_looks = only_looks
        self.overlay = overlay
        self.rules = rules
        self._baseline = overlay.baseline
        self._asked_for: dict[str, str] = {}
        """The spelling last used for a path, where the file system takes several."""

    def locate(
        self, given: str, *, follow: bool, writing: bool = False, lookup: Lookup | None = None
    ) -> str:
        """The path inside the workspace, free of links, `..` and second spellings."""
        return self.resolve(as_text(given), follow=follow, writing=writing, lookup=lookup)[0]

    def resolve(
        self,
        given: str,
        *,
        follow: bool = True,
        writing: bool = False,
        lookup: Lookup | None = None,
    ) -> tuple[str, Entry | None]:
        """As `locate`, for text that `as_text` has passed. With `follow`, also what is there."""
        fs, root, overlay = self._baseline.fs, self._baseline.root, self.overlay
        folder, _, name = given.rpartition("/")
        # An edit in a folder that an earlier one walked to need not walk there again.
        may_skip = lookup is None and overlay.log is not None and not self._asked_for
        if may_skip and folder in overlay.direct_folders and name not in _DOTS and "\\" not in name:
            path, pending = folder, [name]
        else:
            if writing:
                self._check_expanded(given)
            path, pending = "", names_in(fs, root, given, given)[1][::-1]
        lookup = lookup or overlay.get
        rules = self.rules
        check = rules.check_write if writing else rules.check_read
        if self._only_looks:
            check = rules.check_look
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
            entry = lookup(path) if pending or follow else None
            if entry is not None and entry.kind == "link":
                check(path)
                links = self._count_link(links, given)
                absolute, names = names_in(fs, root, os.fsdecode(entry.data), given)
                path = "" if absolute else parent
                pending += reversed(names)
            elif not pending:
                if may_skip and folder and not links and path == given and folder[0] != "~":
                    overlay.direct_folders.add(folder)
                return path, entry
        # It ends in `..` or names the root, so its last name has not been checked.
        if not path:
            return path, ROOT
        check(path)
        return path, lookup(path) if follow else None

    def _check_expanded(self, given: str) -> None:
        if given.startswith("~/") and self.overlay.peek("~") is None:
            raise InvalidPath(
                f"The '~' in {given!r} is not expanded. Give the full path, or start with './' "
                "for a folder of that name.",
                paths=[given],
            )

    def _reenter(self, names: list[str], given: str) -> list[str]:
        """A path that climbs above the root may come straight back in."""
        fs, root = self._baseline.fs, self._baseline.root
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
        if reason := self._baseline.fs.check_name(name):
            self.rules.check_write(join(folder, name))
            raise InvalidPath(f"{name!r} cannot name a file here: {reason}.", paths=[given])
        is_exact = self._baseline.name_keys.get(folder, True) is None
        known = name if is_exact else self._baseline.spell(folder, name)
        path = f"{folder}/{known}" if folder else known
        if not listed and (known != name or path in self._asked_for):
            self._asked_for[path] = name
        return path

    def _as_asked(self, path: str, entry: Entry) -> Entry:
        asked = self._asked_for.get(path)
        spelling = None if asked == split(path)[1] else asked
        return entry if spelling == entry.spelling else structs.replace(entry, spelling=spelling)
