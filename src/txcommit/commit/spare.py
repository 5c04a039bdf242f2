"""A second copy of a commit's intent and originals, for when its slots are in the user's folders.

`git clean` takes such slots, and people run it right after a failure. The spare is a history pack
in the state directory, and lasts from the first barrier until the commit has ended.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec import Raw, Struct, structs

from txcommit.commit.location import Location
from txcommit.commit.preserved import Displaced
from txcommit.commit.routes.route import Route, secure_slots
from txcommit.commit.step import BACKUP, MOVED_OUT, REBUILDING, WorkArea
from txcommit.commit.write_slots import SlotWriter
from txcommit.disk.ancestors import ancestors_of
from txcommit.disk.barrier import Barrier, barrier
from txcommit.disk.files import (
    Closing,
    handles_under,
    is_there,
    remove_tree,
    stat_path,
    state_errors,
    write_parts,
)
from txcommit.disk.fingerprint import of_entry, walk_entry
from txcommit.errors import RecoveryCorrupt
from txcommit.fs import FileSystem, Handle
from txcommit.history.packs import Heading, PackReader, encode_pack
from txcommit.journal.ledger import Ledger
from txcommit.journal.records import Intent, Place
from txcommit.plan import Entry, FileChange, Plan, Summary, split

SPARE = "spare"


class Spare(Struct):
    journal_id: str
    intent: Intent
    originals: dict[str, Entry]

    def outlived(self, ledger: Ledger | None) -> bool:
        """Whether its journal has been deleted, and this one does not yet know its commit."""
        if ledger is None:
            return True
        known = ledger.last is not None and ledger.last.receipt.id == self.intent.receipt.id
        return not (known or ledger.unfinished or ledger.checkpoint.journal_id == self.journal_id)


def spare_as_displaced(location: Location) -> Displaced:
    return Displaced(location.folder, SPARE, SPARE)


def needs_spare(location: Location, routes: Sequence[Route]) -> bool:
    if not location.folder or not routes:
        return False
    return location.exposed or any(route.is_sibling and route.step.old for route in routes)


def write_spare(
    area: WorkArea, location: Location, journal_id: str, intent: Intent, plan: Plan
) -> None:
    fs, originals = area.fs, Summary([], [], [])
    entries = {path: it for each in plan.changes for path, it in walk_entry(each.path, each.old)}
    # Between the two renames of a respelling, all that is under its path lies in a slot.
    if respelled := {path for path, _ in plan.respellings}:
        for path, seen in plan.manifest.items():
            if seen and not respelled.isdisjoint([path, *ancestors_of([path])]):
                entries[path] = seen
    for path, entry in entries.items():
        if entry.kind == "folder":
            originals.folders_deleted.append((path, entry.mode or 0))
        elif entry.size < 0:  # A file that is too large to load is too large to copy.
            originals.files.append(FileChange(path, "deleted", entry, None))
    heading = Heading(intent.receipt, journal_id=journal_id, steps=bytes(intent.steps))
    parts = encode_pack(heading, originals, area.folders)
    with state_errors(location.folder), Closing(fs, fs.open_path(location.folder)) as folder:
        remove_tree(fs, folder, SPARE)
        area.unsynced.append(file := fs.create_file(folder, SPARE, 0o600))
        write_parts(fs, file, parts)
        area.written(fs.open_folder(folder, "."))


def has_spare(fs: FileSystem, location: Location) -> bool:
    return bool(location.folder) and is_there(fs, f"{location.folder}/{SPARE}")


def seal_spare(fs: FileSystem, location: Location) -> None:
    """Once it is durable it is made read-only, so that damage is not taken for a torn write."""
    with (
        suppress(OSError),
        Closing(fs, fs.open_path(location.folder)) as folder,
        Closing(fs, fs.open_file(folder, SPARE)) as file,
    ):
        fs.set_mode(file, 0o400)


def is_sealed(fs: FileSystem, location: Location) -> bool:
    stat = stat_path(fs, f"{location.folder}/{SPARE}")
    return stat is not None and not stat.st_mode & 0o200


def spare_for_barrier(fs: FileSystem, location: Location) -> Iterator[Handle]:
    with Closing(fs, fs.open_path(location.folder)) as folder:
        yield from handles_under(fs, folder, SPARE)
        yield fs.open_folder(folder, ".")


def remove_spare(fs: FileSystem, location: Location) -> None:
    with Closing(fs, fs.open_path(location.folder)) as folder:
        remove_tree(fs, folder, SPARE)
        barrier(fs, Barrier.CLEAN_UP, [fs.open_folder(folder, ".")])


def read_spare(fs: FileSystem, location: Location) -> Spare | None:
    """None also for one that is damaged, or that a crash tore before it counted."""
    if not has_spare(fs, location):
        return None
    with (
        suppress(RecoveryCorrupt),
        Closing(fs, fs.open_path(location.folder)) as folder,
        Closing(fs, fs.open_file(folder, SPARE)) as file,
    ):
        reader = PackReader(fs, file)
        intent = Intent(reader.heading.receipt, Raw(reader.heading.steps))
        return Spare(reader.heading.journal_id, intent, _as_trees(reader.summary()))
    return None


def _as_trees(originals: Summary) -> dict[str, Entry]:
    children: dict[str, dict[str, Entry]] = {path: {} for path, _ in originals.folders_deleted}
    flat = {file.path: file.old for file in originals.files if file.old}
    for path, mode in originals.folders_deleted:
        flat[path] = Entry("folder", mode, children=children[path])
    for path, entry in flat.items():
        parent, name = split(path)
        flat[path] = structs.replace(entry, metadata=originals.metadata.get(path))
        children.get(parent, {})[name] = flat[path]
    return flat


def can_rebuild(routes: Sequence[Route], originals: dict[str, Entry]) -> list[Route]:
    found = [(it, of_entry(originals.get(it.step.path))) for it in routes]
    whole = [it for it, kept in found if kept and (kept == it.step.old or it.step.spelling)]
    return [route for route in whole if route.find_slot_folder() is not None]


def rebuild_originals(area: WorkArea, whole: Sequence[Route], originals: dict[str, Entry]) -> None:
    """Put these steps' originals back beside their slots."""
    fs, writer = area.fs, SlotWriter(area, {}, str)
    try:
        for route in whole:
            remove_tree(fs, route.slot_folder(), route.slot + REBUILDING)
            writer.fill(route, originals[route.step.path], REBUILDING)
        barrier(fs, Barrier.BACKUP, area.take_unsynced())
    finally:
        area.close_handles()
    for route in whole:
        name = route.slot + (BACKUP if route.step.place is Place.IN_PLACE else MOVED_OUT)
        fs.replace(route.slot_folder(), route.slot + REBUILDING, route.slot_folder(), name)
    secure_slots(Barrier.BACKUP, whole, REBUILDING)
