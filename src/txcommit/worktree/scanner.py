"""The one walk over a workspace. It only reads, follows no link, and enters only what is asked for.

It remembers each folder's listing under the folder's stamp, so a second walk lists what changed.
"""

import errno
import os
from collections.abc import Callable, Container, Iterable
from contextlib import suppress

from msgspec import Struct

from txcommit.disk.files import GONE, Closing, folders_above, read_file, split_absolute
from txcommit.disk.folders import open_root
from txcommit.disk.stamps import Stamp, is_settled, keeps_stamps, stamp_of
from txcommit.errors import LimitExceeded
from txcommit.fs import FileSystem, Handle, Listing, Stat
from txcommit.plan import Entry
from txcommit.staging.paths import MAX_DEPTH, below
from txcommit.worktree.ignoring import IGNORE_FILE, Ignores
from txcommit.worktree.layer import Layer
from txcommit.worktree.repository import Repository

UNREADABLE = GONE | {errno.EACCES, errno.EPERM}
_NOTHING = Listing([], [], [], [])
_MAX_REMEMBERED = 200_000
# Git too passes over a larger one.
_MAX_IGNORE_BYTES = 100 << 20


class Names(Struct, gc=False):
    """What is in a folder. Nobody changes these lists, which later walks share."""

    shown: Listing
    ignored: Listing
    by_rule: Container[str]
    """The folders that a rule ignores, also those that show for the tracked files in them."""
    ignores: Ignores


class Folder(Struct, gc=False):
    prefix: str
    """Its path and a slash. Empty for the root."""
    handle: Handle | None
    """None if it is only staged, or may not be read."""
    stat: Stat | None
    keeps_stamps: bool
    names: Names
    staged: dict[str, Entry | None]
    sealed: list[str]
    """What belongs to version control or to txcommit. It is in neither listing."""
    repository: Repository | None
    """Set at the top of a checkout."""


Visitor = Callable[[Folder], Iterable[str]]
"""Returns the names of the folders to enter."""


class _Known(Struct, gc=False):
    stamp: Stamp | None
    listing: Listing
    sealed: list[str]
    names: Names | None = None


class Scanner:
    """`find_sealed` takes a folder's prefix and some of its names. No checkout is looked for above
    `ceiling`.
    """

    def __init__(
        self,
        fs: FileSystem,
        root: str,
        find_sealed: Callable[[str, list[str]], list[str]],
        ceiling: str = "",
    ) -> None:
        self.fs = fs
        self.root = root
        self.find_sealed = find_sealed
        self._tops = [top for top in (root, *folders_above(root)) if len(top) >= len(ceiling)]
        self.versions: dict[str, tuple[Stamp, str]] = {}
        """Of the files that a check has hashed."""
        self._known: dict[str, _Known] = {}
        self._repositories: dict[str, Repository] = {}
        self._ignores: dict[tuple[str, bool], tuple[object, Ignores]] = {}

    def scan(self, layer: Layer, visitor: Visitor, *, with_rules: bool = True) -> None:
        if len(self._known) > _MAX_REMEMBERED:
            self._known.clear()
        above, ignores = self.enclosing() if with_rules else ("", None)
        with Closing(self.fs, open_root(self.fs, self.root)) as root:
            _Walk(self, layer, visitor, above).visit(root, "", ignores, 0)

    def enclosing(self) -> tuple[str, Ignores]:
        """The root's prefix in the checkout above it, and what that ignores in the root."""
        fs, root, nothing = self.fs, self.root, ("", Ignores())
        for top in self._tops:
            if fs.exists(f"{top.rstrip('/')}/.git") and (repository := self.repository(top)):
                break
        else:
            return nothing
        prefix, ignores = "", self.at_top(repository, "")
        for name in filter(None, (below(top, root) or "").split("/")):
            data = b""
            with suppress(PermissionError), Closing(fs, fs.open_path(f"{top}/{prefix}")) as folder:
                data = read_ignore_file(fs, folder)
            ignores = self.with_file(ignores, prefix, data)
            if matching := ignores.matching(prefix, [name], folders=True):
                # Such a workspace is no part of that checkout.
                if ignores.untracked(prefix, matching):
                    return nothing
                ignores = ignores._replace(everything=True)
            prefix += name + "/"
        return prefix, ignores

    def repository(self, top: str) -> Repository | None:
        found = Repository.current(self.fs, top, self._repositories.get(top))
        if found is not None:
            self._repositories[top] = found
        return found

    def at_top(self, repository: Repository, prefix: str) -> Ignores:
        source, ignores = self._ignores.get((prefix, True), (None, None))
        if ignores is None or source is not repository:
            ignores = Ignores.at_top(repository, prefix)
            self._ignores[prefix, True] = repository, ignores
        return ignores

    def with_file(self, above: Ignores, prefix: str, data: bytes) -> Ignores:
        """The same object as last time if nothing has changed, so that listings stay valid."""
        if not data or above.everything:
            return above
        source, ignores = self._ignores.get((prefix, False), (None, None))
        if ignores is None or source != (above, data):
            ignores = above.with_file(prefix, data)
            self._ignores[prefix, False] = (above, data), ignores
        return ignores

    def listed(self, folder: Handle, prefix: str, stat: Stat, trusted: bool, now_ns: int) -> _Known:
        known, stamp = self._known.get(prefix), stamp_of(stat)
        if known is None or known.stamp != stamp:
            listing = self.fs.list_by_kind(folder)
            if sealed := self.find_sealed(prefix, listing.files + listing.folders + listing.links):
                listing = _without(listing, set(sealed))
            lasts = trusted and is_settled(stat, now_ns)
            known = self._known[prefix] = _Known(stamp if lasts else None, listing, sealed)
        return known

    def content(self, entry: Entry, max_bytes: int = 1 << 32) -> bytes:
        """Of a staged file, also one that only moves and was left on disk."""
        if entry.size < 0 or entry.origin is None:
            return entry.data
        parent, name = split_absolute(f"{self.root.rstrip('/')}/{entry.origin}")
        with Closing(self.fs, self.fs.open_path(parent)) as folder:
            return read_file(self.fs, folder, name, max_bytes)


def read_ignore_file(fs: FileSystem, folder: Handle) -> bytes:
    with suppress(FileNotFoundError, PermissionError):
        return read_file(fs, folder, IGNORE_FILE, _MAX_IGNORE_BYTES)
    return b""


def _without(listing: Listing, names: Iterable[str]) -> Listing:
    return Listing(*([name for name in kind if name not in names] for kind in listing))


def _with_staged(listing: Listing, staged: dict[str, Entry | None]) -> Listing:
    listing = _without(listing, staged)
    kinds = {"file": listing.files, "folder": listing.folders, "link": listing.links}
    for name, entry in staged.items():
        if entry is not None:
            kinds[entry.kind].append(name)
    return listing


def sort_out(listing: Listing, ignores: Ignores, prefix: str) -> Names:
    """`prefix` starts at the top of the checkout around the workspace."""
    files, folders, links, others = listing
    if not ignores.may_match("/".join(["", *files, *folders, *links, *others, ""])):
        return Names(listing, _NOTHING, (), ignores)
    by_rule = ignores.matching(prefix, folders, folders=True) if folders else set()
    hidden = ignores.matching(prefix, files + links + others, folders=False) | by_rule
    if not (hidden and (hidden := ignores.untracked(prefix, hidden))):
        return Names(listing, _NOTHING, by_rule, ignores)
    ignored = Listing(*([name for name in kind if name in hidden] for kind in listing))
    return Names(_without(listing, hidden), ignored, by_rule, ignores)


class _Walk:
    def __init__(self, scanner: Scanner, layer: Layer, visitor: Visitor, above: str) -> None:
        self._scanner = scanner
        self._fs = scanner.fs
        self._layer = layer if layer.entries else None
        self._visitor = visitor
        self._above = above
        self._now_ns = scanner.fs.now_ns()
        self._trusted: dict[int, bool] = {}

    def visit(
        self, handle: Handle | None, prefix: str, ignores: Ignores | None, depth: int
    ) -> None:
        """Without `ignores`, everything shows."""
        fs, stat, trusted = self._fs, None, False
        if handle is None:
            known = _Known(None, _NOTHING, [])
        else:
            stat = fs.fstat(handle)
            if stat.st_dev not in self._trusted:
                self._trusted[stat.st_dev] = keeps_stamps(fs, handle)
            trusted = self._trusted[stat.st_dev]
            known = self._scanner.listed(handle, prefix, stat, trusted, self._now_ns)
        staged = self._layer.in_folder(prefix) if self._layer else {}
        listing, repository = known.listing, None
        if staged:
            sealed = self._scanner.find_sealed(prefix, list(staged))
            staged = {name: entry for name, entry in staged.items() if name not in sealed}
            listing = _with_staged(listing, staged)
        if ignores is not None and (known.sealed or IGNORE_FILE in listing.files):
            ignores, repository = self._own_rules(handle, prefix, ignores, known, staged)
        names, rules = known.names, ignores or _NO_RULES
        if names is None or staged or names.ignores != rules:
            names = sort_out(listing, rules, self._above + prefix)
            if not staged:
                known.names = names
        folder = Folder(prefix, handle, stat, trusted, names, staged, known.sealed, repository)
        for name in self._visitor(folder):
            if depth >= MAX_DEPTH:
                raise LimitExceeded(f"{prefix!r} is more than {MAX_DEPTH} folders deep.")
            inner = ignores
            if ignores is not None and name in names.by_rule:
                inner = ignores._replace(everything=True)
            on_disk = name not in staged or name in known.listing.folders
            child = self._open(handle, name) if on_disk else None
            try:
                self.visit(child, f"{prefix}{name}/", inner, depth + 1)
            finally:
                if child is not None:
                    fs.close(child)

    def _open(self, folder: Handle | None, name: str) -> Handle | None:
        try:
            return None if folder is None else self._fs.open_folder(folder, name)
        except OSError as error:
            if error.errno not in UNREADABLE:
                raise
            return None

    def _own_rules(
        self,
        handle: Handle | None,
        prefix: str,
        ignores: Ignores,
        known: _Known,
        staged: dict[str, Entry | None],
    ) -> tuple[Ignores, Repository | None]:
        scanner, repository, data = self._scanner, None, b""
        if ".git" in known.sealed:
            top = os.path.join(scanner.root, prefix[:-1]) if prefix else scanner.root
            if repository := scanner.repository(top.replace(os.sep, "/")):
                ignores = scanner.at_top(repository, self._above + prefix)
        if IGNORE_FILE in staged:
            entry = staged[IGNORE_FILE]
            data = scanner.content(entry) if entry and entry.kind == "file" else b""
        elif handle is not None:
            data = read_ignore_file(self._fs, handle)
        return scanner.with_file(ignores, self._above + prefix, data), repository


_NO_RULES = Ignores()
