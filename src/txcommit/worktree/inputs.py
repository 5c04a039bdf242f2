"""Chooses what goes into a copy: the staged tree, and what programs need around it."""

import os
from collections.abc import Callable
from contextlib import suppress
from stat import S_IMODE, S_ISREG

from txcommit.disk.ancestors import ancestors_of
from txcommit.disk.files import Closing
from txcommit.disk.stamps import keeps_stamps
from txcommit.fs import Handle, Stat
from txcommit.models import Checkpoint
from txcommit.plan import Entry, split, version_of
from txcommit.worktree.dependencies import NAMES, VENV_FILE, Dependencies, holds_dependencies
from txcommit.worktree.items import Inputs, Item, Role, Source, file_item
from txcommit.worktree.layer import Layer
from txcommit.worktree.links import add_link_targets, confine_links
from txcommit.worktree.private_git import private_git, without_credentials
from txcommit.worktree.repository import Repository
from txcommit.worktree.scanner import UNREADABLE, Folder

MAX_LOOSE_FILE_BYTES, MAX_LOOSE_BYTES = 16 << 20, 256 << 20
_LEAST_BYTES = 4096
Wanted = Callable[[str], bool] | None
"""Whether an ignored path is asked for. A folder's ends in a slash."""


def gather(
    source: Source, layer: Layer, wanted: Wanted, checkpoint: Checkpoint, *, loose_files: bool
) -> Inputs:
    """`loose_files`: also ignored files such as `.env`, and small ignored folders."""
    gatherer = _Gatherer(source, layer, wanted, checkpoint, loose_files)
    source.scanner.scan(layer, gatherer.visit)
    gatherer.add_folders_above()
    gatherer.add_staged()
    add_link_targets(source, gatherer.inputs, gatherer.dependencies)
    if source.is_hidden is not None:
        _leave_out_hidden(gatherer.inputs, source.is_hidden, wanted)
    confine_links(source, gatherer.inputs)
    return gatherer.inputs


def _leave_out_hidden(inputs: Inputs, is_hidden: Callable[[str], bool], wanted: Wanted) -> None:
    """Or staged code could print them. The copy's own `.git` is not the hidden one."""
    for path, item in list(inputs.items.items()):
        own = path.removeprefix(inputs.base)
        if item.kind == "folder" or (wanted is not None and wanted(own)):
            continue
        # A link may lead to one that is outside the workspace.
        target = os.fsdecode(item.data or b"") if item.kind == "link" else ""
        if "/.git/" in f"/{own}/":
            if own.endswith(("/config", "/config.worktree")) and item.data and is_hidden(own):
                inputs.items[path] = without_credentials(item.data)
        elif is_hidden(own) or (target and is_hidden(target.rpartition("/")[2] or ".")):
            del inputs.items[path]
            inputs.left_out[own] = "is hidden by the host"


class _Gatherer:
    def __init__(
        self, source: Source, layer: Layer, wanted: Wanted, checkpoint: Checkpoint, loose: bool
    ) -> None:
        self._scanner = scanner = source.scanner
        self._fs = fs = scanner.fs
        self._layer = layer
        self._wanted = wanted
        self._checkpoint = checkpoint
        self._loose = loose
        self._room_bytes = min(MAX_LOOSE_BYTES, source.limits.copy_bytes // 4)
        self._now_ns = fs.now_ns()
        base, ignores = scanner.enclosing()
        repository = ignores.repository if base else None
        self.inputs = Inputs(
            repository.top if repository else scanner.root, base, {}, {}, repository
        )
        staged_ways = ancestors_of(base + path for path in layer.entries)
        self.dependencies = Dependencies(fs, self.inputs, staged_ways)
        self._ignored_folders: set[str] = set()

    def visit(self, folder: Folder) -> list[str]:
        self._checkpoint()
        inputs, handle, (shown, ignored) = (
            self.inputs,
            folder.handle,
            (folder.names.shown, folder.names.ignored),
        )
        prefix, path = folder.prefix, (inputs.base + folder.prefix)[:-1]
        if handle is None or folder.stat is None:
            if prefix[:-1] not in self._layer.entries:
                inputs.left_out[prefix[:-1]] = "may not be read"
            return shown.folders
        # A virtual environment may ignore its own files, and not itself.
        if prefix and VENV_FILE in ignored.files and not (any(shown) or self._is_wanted(prefix)):
            self.dependencies.add(path)
            inputs.left_out[prefix[:-1]] = None
            return []
        is_ignored = prefix in self._ignored_folders
        if not is_ignored or self._is_wanted(prefix):
            role: Role = "included" if is_ignored else "source"
            inputs.items[path] = Item("folder", role, S_IMODE(folder.stat.st_mode))
        self._add(folder, handle, shown.files, shown.links, "source")
        if folder.sealed:
            inputs.left_out.update(dict.fromkeys(prefix + name for name in folder.sealed))
            if folder.repository is not None:
                inputs.items.update(private_git(self._fs, folder.repository, inputs.base + prefix))
        if not any(ignored):
            return shown.folders
        return shown.folders + self._add_ignored(folder, handle, is_ignored)

    def _is_wanted(self, path: str) -> bool:
        return self._wanted is not None and self._wanted(path)

    def _add_ignored(self, folder: Folder, handle: Handle, is_ignored: bool) -> list[str]:
        """Returns the folders in which to look for what is wanted."""
        inputs, prefix, (files, folders, links, _) = (
            self.inputs,
            folder.prefix,
            folder.names.ignored,
        )
        wanted = {name for name in files + links if self._is_wanted(prefix + name)}
        self._add(
            folder, handle, [*wanted.intersection(files)], [*wanted.intersection(links)], "included"
        )
        # A folder of packages shows if a file in it is not ignored, such as `.gitkeep`.
        is_packages = VENV_FILE in files or split(prefix[:-1])[1] in NAMES
        inner = []
        for name in folders:
            path = inputs.base + prefix + name
            if not self._is_wanted(f"{prefix}{name}/"):
                if not is_ignored:
                    inputs.left_out[prefix + name] = None
                if not is_ignored and (
                    is_packages or holds_dependencies(self._fs, inputs.real_path(path))
                ):
                    self.dependencies.add(path)
                    continue
                if self._loose and not is_ignored:
                    self.dependencies.add_other(path)
            if self._wanted is not None:
                self._ignored_folders.add(f"{prefix}{name}/")
                inner.append(name)
        if not is_ignored:
            files, links = (
                [name for name in kind if name not in wanted] for kind in (files, links)
            )
            inputs.left_out.update(dict.fromkeys(prefix + name for name in files + links))
            if not (self._loose or is_packages):
                real = inputs.real_path(inputs.base + prefix).rstrip("/")
                files, links = (
                    [],
                    [it for it in links if holds_dependencies(self._fs, f"{real}/{it}")],
                )
            self._add(folder, handle, files, links, "support")
        return inner

    def _add(
        self, folder: Folder, handle: Handle, files: list[str], links: list[str], role: Role
    ) -> None:
        fs, items, at, staged = (
            self._fs,
            self.inputs.items,
            self.inputs.base + folder.prefix,
            folder.staged,
        )
        now_ns, trusted = self._now_ns, folder.keeps_stamps
        try:
            for name in files:
                stat = None if name in staged else fs.stat(handle, name)
                if stat and S_ISREG(stat.st_mode) and (role != "support" or self._has_room(stat)):
                    items[at + name] = file_item(stat, role, now_ns, trusted=trusted)
        except PermissionError:
            self.inputs.left_out[folder.prefix[:-1]] = "may not be read"
        for name in links:
            # Other programs go on working. What they remove meanwhile is not copied.
            with suppress(FileNotFoundError, PermissionError):
                if name not in staged:
                    target = os.fsencode(fs.read_link(handle, name))
                    items[at + name] = Item("link", role, version=version_of(target), data=target)

    def _has_room(self, stat: Stat) -> bool:
        """Ignored data must not fill the copy."""
        size = max(stat.st_size, _LEAST_BYTES)
        if fits := size <= min(MAX_LOOSE_FILE_BYTES, self._room_bytes):
            self._room_bytes -= size
        return fits

    def add_folders_above(self) -> None:
        """In a checkout's subfolder, tools find their settings and packages further up."""
        fs, inputs = self._fs, self.inputs
        if inputs.repository is None:
            return
        inputs.items.update(private_git(fs, inputs.repository, ""))
        for path in ancestors_of([inputs.base[:-1]]):
            inputs.items[path] = Item("folder", "support", 0o700)
            try:
                with Closing(fs, fs.open_path(inputs.real_path(path))) as folder:
                    self._add_loose_entries(inputs.repository, folder, path and path + "/")
            except OSError as error:
                if error.errno not in UNREADABLE:
                    raise

    def _add_loose_entries(self, repository: Repository, folder: Handle, prefix: str) -> None:
        fs, inputs = self._fs, self.inputs
        listing, trusted = fs.list_by_kind(folder), keeps_stamps(fs, folder)
        for name in set(listing.files).difference(self._scanner.find_sealed("", listing.files)):
            if (stat := fs.stat(folder, name)) and self._has_room(stat):
                inputs.items[prefix + name] = file_item(
                    stat, "support", self._now_ns, trusted=trusted
                )
        for path in (prefix + name for name in listing.folders):
            is_source = inputs.base.startswith(path + "/") or repository.tracks(path)
            if not is_source and holds_dependencies(fs, inputs.real_path(path)):
                self.dependencies.add(path)

    def add_staged(self) -> None:
        """Also what git ignores."""
        inputs = self.inputs
        for path, entry in self._layer.entries.items():
            if entry is None:
                inputs.items.pop(inputs.base + path, None)
            else:
                inputs.items[inputs.base + path] = self._staged_item(entry)
        # A folder on the way may be ignored, or another program may have put a link in its place.
        needed = [inputs.base + path for path, entry in self._layer.entries.items() if entry]
        if self._wanted is not None:
            needed += (path for path, item in inputs.items.items() if item.role == "included")
        for path in ancestors_of(needed):
            if path not in inputs.items or inputs.items[path].kind != "folder":
                inputs.items[path] = Item("folder", "included", 0o755)

    def _staged_item(self, entry: Entry) -> Item:
        if entry.kind == "folder":
            return Item("folder", "source", 0o755 if entry.mode is None else entry.mode)
        if entry.kind == "link":
            return Item("link", "source", version=entry.version, data=entry.data)
        mode = (0o755 if entry.executable else 0o644) if entry.mode is None else entry.mode
        source = entry.origin or entry.copy_of
        origin = self.inputs.real_path(self.inputs.base + source) if source else ""
        size, data = (len(entry.data), entry.data) if entry.size < 0 else (entry.size, None)
        return Item("file", "source", mode, size, None, entry.version, data, origin)
