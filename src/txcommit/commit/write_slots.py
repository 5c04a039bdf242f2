"""Chooses how each change will reach its path, and writes its new content into a slot."""

import errno
import os
from collections.abc import Hashable, Iterator, Mapping
from stat import S_IMODE
from typing import NamedTuple

from txcommit.commit.revalidate import conflict
from txcommit.commit.routes import in_place
from txcommit.commit.step import BACKUP, Site, Step
from txcommit.disk import fingerprint, inventory
from txcommit.disk.files import Closing, handles_under
from txcommit.errors import IoError
from txcommit.fs import Handle, Stat
from txcommit.journal.records import Place
from txcommit.plan import Change, Entry, join, split


class _Ground(NamedTuple):
    mount: Hashable
    writable: bool


class _OwnerLost(Exception):
    """A new file cannot be given the owner, ACL or attributes of the one that it stands for."""


def overwrites_a_file(change: Change) -> bool:
    old, new = change.old, change.new
    return old is not None and new is not None and old.kind == new.kind == "file"


def _first_mode(step: Step, entry: Entry) -> int:
    if entry.mode is None:
        return 0o777 if entry.executable else 0o666
    # The usual mode needs no second call, where the private slot folder hides the file anyway.
    if entry.mode == 0o644 and entry.origin is not None and step.place is Place.SLOT:
        return entry.mode
    return 0o600  # Private until it has its own permissions.


class Filler:
    def __init__(
        self, site: Site, manifest: Mapping[str, Entry | None], *, saving: bool = False
    ) -> None:
        self._site = site
        self._fs = site.fs
        self._manifest = manifest
        self._saving = saving
        self._grounds: dict[str, _Ground] = {}
        self._listed: list[bytes] = []
        """The inventory of the folder that is being built."""
        self._slots_mount = site.fs.mount(site.slots)

    def _ground(self, parent: str) -> _Ground:
        ground = self._grounds.get(parent)
        if ground is None:
            folder = self._site.folders.get(parent)
            ground = _Ground(self._fs.mount(folder), self._fs.may_write(folder))
            self._grounds[parent] = ground
        return ground

    def step_for(self, commit_id: str, index: int, change: Change, stat: Stat | None) -> Step:
        parent, name = split(change.path)
        place = self._choose(change, parent, stat)
        old = fingerprint.of_entry(change.old)
        step = Step(commit_id, index, change.path, parent, name, place, old, validated=stat)
        if change.old is not None and change.old.kind == "folder":
            self._check_removable(change.path, change.old, top=True)
            step.inventory = b"".join(inventory.of_original(change.old))
        return step

    def _check_removable(self, path: str, entry: Entry, *, top: bool = False) -> None:
        """Its removal comes after the commit point, which is too late to find that it fails."""
        fs, folder = self._fs, self._site.folders.get(path)
        # One of our own, further down, is made writable then. The top one must first be renamed.
        if not fs.may_write(folder) and (
            top or fs.fstat(folder).st_uid != fs.fstat(self._site.slots).st_uid
        ):
            raise IoError(
                f"Cannot move or delete the folder {path!r}: this user may not write to it.",
                paths=[path],
                action="ask_user",
            )
        for name, child in (entry.children or {}).items():
            if child.children:
                self._check_removable(join(path, name), child)

    def _choose(self, change: Change, parent: str, stat: Stat | None) -> Place:
        ground, new = self._ground(parent), change.new
        # An editor's save reaches every name of the file, as a plain write would.
        write_through = self._saving and stat is not None and stat.st_nlink > 1
        if (write_through or not ground.writable) and overwrites_a_file(change):
            return Place.IN_PLACE
        if not ground.writable:
            raise IoError(
                f"Cannot add or remove {change.path!r}: its folder is not writable.",
                paths=[change.path],
                action="ask_user",
            )
        if self._saving or ground.mount != self._slots_mount:
            return Place.SIBLING
        if new is not None and new.origin is None:
            # Only by being made in its folder does a file get exactly what that folder gives.
            wanted = self._fs.inheritance(self._site.folders.get(parent))
            if wanted != self._fs.inheritance(self._site.slots):
                return Place.SIBLING
        return Place.SLOT

    def fill_slot(self, step: Step, change: Change) -> bool:
        """False, with nothing left behind, where the file can only be written in place."""
        new = change.new
        if new is None:
            return True
        if step.place is Place.IN_PLACE:
            return False
        try:
            stat, step.new = self._build(step, new, None, step.slot, change.path)
        except _OwnerLost as lost:
            if overwrites_a_file(change) and new.origin == change.path:
                return False
            raise IoError(
                f"Cannot move {lost.args[0]!r}: this user may not give the moved file its "
                "owner, ACL or attributes.",
                paths=lost.args,
                action="ask_user",
            ) from lost
        step.inode, step.mtime_ns = stat.st_ino, stat.st_mtime_ns
        if self._listed:
            step.inventory += b"".join(self._listed)
            self._listed.clear()
        return True

    def fill_for_overwrite(self, step: Step, change: Change) -> None:
        """Keep both contents: the old for recovery, and the new for `resolve`."""
        assert change.old is not None and change.new is not None
        if not self._saving and step.validated is not None and step.validated.st_nlink > 1:
            raise IoError(
                f"{step.path!r} can only be written in place, which would also change its other "
                "hard links, wherever they are. Nothing was committed. To do that, use `save`.",
                paths=[step.path],
                action="ask_user",
            )
        mode = change.old.mode if change.new.mode is None else change.new.mode
        if (change.old.mode or 0) & ~(mode or 0) & 0o400:
            raise in_place.cannot_write(step)  # No rollback could open it again.
        step.put(Place.IN_PLACE)
        step.unwritten = True
        step.identity = in_place.lasting_identity(self._site, step)
        step.new = fingerprint.of_file(mode or 0, change.new.version)
        for suffix, data in (("", change.new.data), (BACKUP, change.old.data)):
            slot = self._fs.create_file(self._site.slots, step.slot + suffix, 0o600)
            with Closing(self._fs, slot):
                self._fs.write(slot, data)

    def for_barrier(self, step: Step) -> Iterator[Handle]:
        """Handles for all that was written or linked for this step."""
        if step.new.startswith("f") and fingerprint.mode_in(step.new) & 0o400:
            yield self._fs.open_file(self._site.slot_folder(step), step.slot)
        elif step.new:
            yield from handles_under(self._fs, self._site.slot_folder(step), step.slot)
        if step.place is Place.IN_PLACE:
            yield self._fs.open_file(self._site.slots, step.slot + BACKUP)

    def _build(
        self, step: Step, entry: Entry, inside: Handle | None, name: str, path: str
    ) -> tuple[Stat, str]:
        """Make `entry` as `name`, in the step's slot folder or in a folder being built there."""
        fs = self._fs
        original = None if entry.origin is None else self._manifest[entry.origin]
        same_bytes = original is not None and original.version == entry.version
        moved = original is not None and same_bytes and original.mode == entry.mode
        linked = moved and entry.kind != "folder" and self._link(step, entry, inside, name)
        folder = self._site.slot_folder(step) if inside is None else inside
        if entry.kind == "folder":
            return self._build_folder(step, entry, folder, name, path)
        if not linked:
            if entry.kind == "file":
                return self._build_file(step, entry, folder, name, path, same_bytes)
            fs.make_link(folder, name, os.fsdecode(entry.data))
        stat = fs.stat(folder, name)
        if stat is None:
            raise conflict({path: "deleted"})
        if entry.kind == "link" and not linked:
            # Windows gives a target back with other slashes.
            return stat, fingerprint.observe(fs, folder, name).fingerprint
        return stat, fingerprint.of_entry(entry)

    def _source(self, entry: Entry) -> tuple[Handle, str]:
        assert entry.origin is not None
        parent, name = split(entry.origin)
        return self._site.folders.get(parent), name

    def _link(self, step: Step, entry: Entry, inside: Handle | None, name: str) -> bool:
        """A file that only moves stays the same file, with all its metadata, and costs no copy."""
        folder = self._site.slot_folder(step) if inside is None else inside
        # Reaching the source may close a borrowed handle, so the target gets its own.
        with Closing(self._fs, self._fs.open_folder(folder, ".")) as target:
            try:
                self._fs.hard_link(*self._source(entry), target, name)
            except OSError as error:
                if error.errno not in (errno.ENOTSUP, errno.EXDEV):
                    raise
                return False
        return True

    def _build_file(
        self, step: Step, entry: Entry, folder: Handle, name: str, path: str, same_bytes: bool
    ) -> tuple[Stat, str]:
        fs = self._fs
        file = fs.create_file(folder, name, _first_mode(step, entry))
        try:
            fs.write(file, entry.data)
            if entry.origin is not None:
                self._inherit(step, entry, file, path, same_bytes)
            elif entry.mode is not None:
                fs.set_mode(file, self._bring_back(entry, file, entry.mode))
            stat = fs.fstat(file)
            if not stat.st_mode & 0o400:
                # The barrier could not open it again.
                closing, file = file, -1
                fs.sync([closing])
        except _OwnerLost:
            closing, file = file, -1
            fs.close(closing)
            if path == step.path:
                fs.remove(self._site.slot_folder(step), name)
            raise
        finally:
            if file >= 0:
                fs.close(file)
        return stat, fingerprint.of_file(S_IMODE(stat.st_mode), entry.version)

    def _inherit(self, step: Step, entry: Entry, file: Handle, path: str, same_bytes: bool) -> None:
        fs = self._fs
        source = fs.open_file(*self._source(entry))
        try:
            if entry.origin == path and fs.mount(source) != self._ground(step.parent).mount:
                raise _OwnerLost(path)  # A mount point cannot be renamed.
            self._copy_metadata(entry, source, file, entry.mode or 0)
            if same_bytes:
                fs.set_mtime(file, fs.fstat(source).st_mtime_ns)
        finally:
            fs.close(source)

    def _copy_metadata(self, entry: Entry, source: Handle, target: Handle, mode: int) -> None:
        try:
            self._fs.copy_metadata(source, target, mode)
        except PermissionError as error:
            raise _OwnerLost(entry.origin) from error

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
        self, step: Step, entry: Entry, parent: Handle, name: str, path: str
    ) -> tuple[Stat, str]:
        fs = self._fs
        # Private until it has its origin's permissions. Without one, it is its folder's to give.
        mode, private = entry.mode, entry.origin or entry.metadata
        fs.make_folder(parent, name, 0o777 if mode is None else 0o700 if private else mode | 0o700)
        with Closing(fs, fs.open_folder(parent, name)) as folder:
            if entry.origin is not None:
                # Before its files are made, which take their group and ACL from it.
                source = self._site.folders.get(entry.origin)
                self._copy_metadata(entry, source, folder, (mode or 0) | 0o700)
            elif mode is not None:
                mode = self._bring_back(entry, folder, mode | 0o700) & (mode | 0o7077)
            children = [
                (
                    child_name,
                    self._build(step, child, folder, child_name, join(path, child_name))[1],
                )
                for child_name, child in (entry.children or {}).items()
            ]
            self._listed.append(inventory.of_new(path.removeprefix(step.path), children))
            stat = fs.fstat(folder)
            if mode is not None and S_IMODE(stat.st_mode) != mode:
                fs.set_mode(folder, mode)
                stat = fs.fstat(folder)
        return stat, fingerprint.of_folder(S_IMODE(stat.st_mode), children)
