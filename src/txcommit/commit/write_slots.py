"""Writes a step's new content into its slot, with the permissions that it is to have."""

import os
from collections.abc import Callable, Hashable, Mapping
from stat import S_IMODE

from txcommit.commit.mark import pass_mark_on
from txcommit.commit.revalidate import conflict
from txcommit.commit.routes.route import Route
from txcommit.commit.step import Step, WorkArea
from txcommit.disk import inventory
from txcommit.disk.files import Closing, copy_bytes, link
from txcommit.disk.fingerprint import (
    Fingerprint,
    Kind,
    hash_file,
    observe,
    of_entry,
    of_folder,
    same_inode,
)
from txcommit.fs import Handle, Stat
from txcommit.plan import Entry, join, split

_Built = tuple[Stat, Fingerprint]


class OwnerLost(Exception):
    """A new file cannot be given the owner, ACL or attributes of the one that it stands for."""


class SlotWriter:
    """All that it writes is handed to the work area, for the first barrier."""

    def __init__(
        self,
        area: WorkArea,
        manifest: Mapping[str, Entry | None],
        mount_of: Callable[[str], Hashable],
        *,
        saving: bool = False,
    ) -> None:
        self._area = area
        self._fs = area.fs
        self._manifest = manifest
        self._mount_of = mount_of
        self.saving = saving
        self.overwritten: set[str] = set()
        """Files that are written in place, and so must share their inode with no moved file."""
        self._listed: list[bytes] = []

    def fill(self, route: Route, entry: Entry, suffix: str = "") -> Step:
        """Returns the step, which now knows its new content."""
        step = route.step
        stat, new = self._build(route, entry, None, route.slot + suffix, step.path)
        listed = step.inventory
        if self._listed:
            listed += b"".join(self._listed)
            self._listed.clear()
        return Step(
            step.index, step.path, step.place, step.old, new, stat.st_ino, stat.st_mtime_ns, listed
        )

    def write_copy(self, entry: Entry, folder: Handle, name: str) -> None:
        """The bytes alone, in a private file."""
        file = self._fs.create_file(folder, name, 0o600)
        self._area.unsynced.append(file)
        self._write(entry, file)

    def _build(
        self, route: Route, entry: Entry, inside: Handle | None, name: str, path: str
    ) -> _Built:
        """Make `entry` as `name`, in the step's slot folder or in a folder being built there."""
        fs = self._fs
        original = None if entry.origin is None else self._manifest[entry.origin]
        same_bytes = original is not None and original.version == entry.version
        moved = original is not None and same_bytes and original.mode == entry.mode
        linked = moved and entry.kind != "folder" and self._link(route, entry, inside, name)
        folder = route.slot_folder() if inside is None else inside
        if entry.kind == "folder":
            return self._build_folder(route, entry, folder, name, path)
        if entry.kind == "file" and not linked:
            return self._build_file(route, entry, folder, name, path, same_bytes)
        if not linked:
            fs.make_link(folder, name, os.fsdecode(entry.data))
        stat = fs.stat(folder, name)
        if stat is None:
            raise conflict({path: "deleted"})
        if not linked:  # Windows gives a target back with other slashes.
            return stat, observe(fs, folder, name).fingerprint
        if entry.kind == "file":  # Whoever wrote it may never have synced it.
            self._area.written(fs.open_file(folder, name))
        return stat, of_entry(entry)

    def _source(self, entry: Entry) -> tuple[Handle, str]:
        parent, name = split(entry.origin or entry.copy_of or "")
        return self._area.folders.get(parent), name

    def _link(self, route: Route, entry: Entry, inside: Handle | None, name: str) -> bool:
        """A file that only moves stays the same file, with all its metadata, and costs no copy."""
        fs = self._fs
        if entry.origin in self.overwritten:
            return False
        # An exchange of two names of one file would leave no trace for recovery.
        if route.validated and same_inode(route.validated, fs.stat(*self._source(entry))):
            return False
        folder = route.slot_folder() if inside is None else inside
        # Reaching the source may close a borrowed handle, so the target gets its own.
        with Closing(fs, fs.open_folder(folder, ".")) as target:
            return link(fs, *self._source(entry), target, name)

    def _write(self, entry: Entry, file: Handle) -> None:
        fs = self._fs
        if entry.size < 0:
            fs.write(file, entry.data)
            return
        with Closing(fs, fs.open_file(*self._source(entry))) as source:
            copy_bytes(fs, source, file)
        if hash_file(fs, file, entry.size) != entry.version:
            raise conflict({entry.origin or entry.copy_of or "": "modified"})

    def _build_file(
        self, route: Route, entry: Entry, folder: Handle, name: str, path: str, same_bytes: bool
    ) -> _Built:
        fs, mode = self._fs, 0o600  # Private until it has its own permissions.
        if entry.mode is None:
            mode = 0o777 if entry.executable else 0o666
        elif entry.mode == 0o644 and entry.origin is not None and not route.is_sibling:
            mode = entry.mode  # It needs no second call, and the slots' folder hides the file.
        file = fs.create_file(folder, name, mode)
        try:
            self._write(entry, file)
            if entry.origin is not None:
                stat = self._inherit(route, entry, file, path, same_bytes)
            else:
                if entry.mode is not None:
                    fs.set_mode(file, self._bring_back(entry, file, entry.mode))
                stat = fs.fstat(file)
        except BaseException:
            fs.close(file)
            raise
        self._area.written(file)
        return stat, Fingerprint(Kind.FILE, S_IMODE(stat.st_mode), entry.version)

    def _inherit(
        self, route: Route, entry: Entry, file: Handle, path: str, same_bytes: bool
    ) -> Stat:
        fs, held = self._fs, self._area.originals.get(entry.origin or "")
        source = fs.open_file(*self._source(entry)) if held is None else held
        try:
            if entry.origin == path and fs.mount(source) != self._mount_of(route.parent):
                raise OwnerLost(path)  # A mount point cannot be renamed.
            old = route.validated if held and entry.origin == route.step.path else fs.fstat(source)
            new = fs.fstat(file)
            assert old is not None
            as_made = (new.st_uid, new.st_gid, S_IMODE(new.st_mode))
            plain = as_made == (old.st_uid, old.st_gid, entry.mode) and not same_bytes
            if plain and not (fs.has_attributes(source) or fs.has_attributes(file)):
                return new
            fs.copy_metadata(source, file, entry.mode or 0)
            if same_bytes:
                fs.set_mtime(file, old.st_mtime_ns)
            return fs.fstat(file)
        except PermissionError as error:
            raise OwnerLost(entry.origin) from error
        finally:
            if held is None:
                fs.close(source)

    def _bring_back(self, entry: Entry, target: Handle, mode: int) -> int:
        """Give it the owner and ACL of what was deleted. Returns the mode it may have."""
        if entry.metadata is not None:
            try:
                self._fs.set_metadata(target, entry.metadata, mode | 0o200)
            except PermissionError:
                # Its group is another now, or its group bits were an ACL's mask.
                return mode & (0o1707 | (mode & 0o7) << 3)
        return mode

    def _build_folder(
        self, route: Route, entry: Entry, parent: Handle, name: str, path: str
    ) -> _Built:
        fs, folders = self._fs, self._area.folders
        # In sight, it is private until it has its permissions. Without any, its folder gives them.
        mode, private = entry.mode, route.is_sibling and (entry.origin or entry.metadata)
        fs.make_folder(parent, name, 0o777 if mode is None else 0o700 if private else mode | 0o700)
        with Closing(fs, fs.open_folder(parent, name)) as folder:
            if entry.origin is not None:
                # Before its files are made, which take their group and ACL from it.
                source = folders.get(entry.origin)
                try:
                    fs.copy_metadata(source, folder, (mode or 0) | 0o700)
                except PermissionError as error:
                    raise OwnerLost(entry.origin) from error
                pass_mark_on(
                    fs, source, folders.absolute(entry.origin), folder, folders.absolute(path)
                )
            elif mode is not None:
                mode = self._bring_back(entry, folder, mode | 0o700) & (mode | 0o7077)
            children, within = [], path.removeprefix(route.step.path)
            for child_name, child in (entry.children or {}).items():
                built = self._build(route, child, folder, child_name, join(path, child_name))[1]
                children.append((child_name, built))
                self._listed.append(inventory.item(f"{within}/{child_name}", built))
            for_barrier = fs.open_folder(folder, ".")
            self._area.unsynced.append(for_barrier)
            stat = fs.fstat(folder)
            if mode is not None and S_IMODE(stat.st_mode) != mode:
                fs.set_mode(folder, mode)
                stat = fs.fstat(folder)
        self._area.written(self._area.unsynced.pop())
        return stat, of_folder(S_IMODE(stat.st_mode), children)
