"""Chooses each step's route, and where its slot lies."""

from collections.abc import Hashable
from typing import NamedTuple

from txcommit.commit.routes.create import Create
from txcommit.commit.routes.exchange import Exchange
from txcommit.commit.routes.in_place import InPlace
from txcommit.commit.routes.no_exchange import NoExchange
from txcommit.commit.routes.respell import Respell
from txcommit.commit.routes.route import Route
from txcommit.commit.step import Step, WorkArea
from txcommit.disk import inventory
from txcommit.disk.ancestors import ancestors_of
from txcommit.disk.fingerprint import NO_FINGERPRINT, of_entry, walk_entry
from txcommit.errors import IoError
from txcommit.fs import Handle, Stat
from txcommit.journal.records import Place
from txcommit.plan import Change, Entry


class FolderTraits(NamedTuple):
    """What a folder allows."""

    mount: Hashable
    writable: bool
    exchanges: bool
    reaches_slots: bool


def overwrites_a_file(change: Change) -> bool:
    old, new = change.old, change.new
    return old is not None and new is not None and old.kind == new.kind == "file"


def recorded_route(area: WorkArea, step: Step) -> Route:
    """For recovery."""
    if step.place is Place.RESPELL:
        return Respell(area, step)
    if step.place is Place.IN_PLACE:
        return InPlace(area, step)
    if not step.old:
        return Create(area, step)
    # The slots may be on another volume than the path, so only their own can vouch for it.
    trusted = step.place is Place.SLOT and "exchange" not in area.lacks
    return (Exchange if trusted else NoExchange)(area, step)


class Chooser:
    def __init__(self, area: WorkArea, *, may_exchange: bool, saving: bool) -> None:
        self._area = area
        self._fs = fs = area.fs
        self._saving = saving
        self._may_exchange = may_exchange
        self._traits: dict[str, FolderTraits] = {}
        self._slots_mount = fs.mount(area.slots)
        self._exchanges = {self._slots_mount: "exchange" not in area.lacks}
        self._slots_owner = fs.fstat(area.slots).st_uid if fs.user() == 0 else 0

    def traits(self, parent: str) -> FolderTraits:
        traits = self._traits.get(parent)
        if traits is None:
            fs, folder = self._fs, self._area.folders.get(parent)
            mount = fs.mount(folder)
            if mount not in self._exchanges:
                self._exchanges[mount] = "exchange" not in fs.volume(folder).lacks
            traits = self._traits[parent] = FolderTraits(
                mount,
                fs.may_write(folder),
                self._may_exchange and self._exchanges[mount],
                mount == self._slots_mount and not self._is_hidden_from_owner(parent),
            )
        return traits

    def _is_hidden_from_owner(self, parent: str) -> bool:
        """Root must not lay files from somebody else's folder where the store's owner looks."""
        fs, owner, folders = self._fs, self._slots_owner, self._area.folders
        way = [parent, *ancestors_of([parent])] if owner else ()
        return any(fs.fstat(folders.get(path)).st_uid != owner for path in way)

    def route(self, index: int, change: Change, validated: Stat | None) -> Route:
        path, old, new = change.path, change.old, change.new
        parent = path.rpartition("/")[0]
        traits = self.traits(parent)
        # An editor's save reaches every name of the file, as a plain write would.
        write_through = self._saving and validated is not None and validated.st_nlink > 1
        if (write_through or not traits.writable) and overwrites_a_file(change):
            return self.in_place(index, change, validated)
        if not traits.writable:
            raise IoError(
                f"Cannot add or remove {path!r}: its folder is not writable.",
                paths=[path],
                action="ask_user",
            )
        is_sibling = not traits.reaches_slots or (
            new is not None and new.origin is None and self._gives_more(parent)
        )
        listed = self._inventory(path, old) if old is not None and old.kind == "folder" else b""
        step = Step(
            index,
            path,
            Place.SIBLING if is_sibling else Place.SLOT,
            of_entry(old),
            inventory=listed,
        )
        kind = Create if old is None else Exchange if traits.exchanges else NoExchange
        route = kind(self._area, step)
        route.validated = validated
        return route

    def in_place(self, index: int, change: Change, validated: Stat | None) -> Route:
        route = InPlace(self._area, Step(index, change.path, Place.IN_PLACE, of_entry(change.old)))
        route.validated = validated
        return route

    def respelling(self, index: int, path: str, spelling: str) -> Route:
        return Respell(
            self._area, Step(index, path, Place.RESPELL, NO_FINGERPRINT, spelling=spelling)
        )

    def _gives_more(self, parent: str) -> bool:
        """Only by being made in its folder does a file get exactly what that folder gives."""
        fs, area = self._fs, self._area
        return fs.inheritance(area.folders.get(parent)) != fs.inheritance(area.slots)

    def _inventory(self, top: str, folder: Entry) -> bytes:
        items = []
        for path, entry in walk_entry(top, folder):
            if path == top or entry.children:
                self._check_removable(path, self._area.folders.get(path), top=path == top)
            if path != top:
                found = inventory.A_FOLDER if entry.kind == "folder" else of_entry(entry)
                items.append(inventory.item(path.removeprefix(top), found))
        return b"".join(items)

    def _check_removable(self, path: str, folder: Handle, *, top: bool) -> None:
        """Its removal comes after the commit point, which is too late to find that it fails."""
        fs = self._fs
        # One of our own, further down, is made writable then. The top one must first be renamed.
        if not fs.may_write(folder) and (top or fs.fstat(folder).st_uid != fs.user()):
            raise IoError(
                f"Cannot move or delete the folder {path!r}: this user may not write to it.",
                paths=[path],
                action="ask_user",
            )
