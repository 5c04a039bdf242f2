"""What all routes share: a step's slot, and ways to clear a path without losing what is there."""

import errno
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from stat import S_IFREG
from typing import TYPE_CHECKING, NamedTuple

from txcommit.commit.preserved import Displaced
from txcommit.commit.revalidate import busy, conflict, what_happened
from txcommit.commit.routes.facts import AtPath, Facts, Position
from txcommit.commit.step import CAPTURED, SUFFIXES, Step, WorkArea
from txcommit.disk.barrier import Barrier, barrier
from txcommit.disk.files import copy_tree, handles_under, link
from txcommit.disk.fingerprint import NOTHING, Fingerprint, Kind, Seen, observe, same_inode
from txcommit.fs import Handle, Stat
from txcommit.journal.records import Place
from txcommit.plan import Change

if TYPE_CHECKING:
    from txcommit.commit.write_slots import SlotWriter

SIBLING_PREFIX = ".txcommit-"
RENAMEABLE = frozenset({Kind.FILE, Kind.LINK})
"""A plain rename can put one of these over another."""
_CAPTURES_AGAINST_A_RACE = 2  # Each sets a copy aside.


class Finding(NamedTuple):
    """How far a step got, going by the disk alone."""

    facts: Facts
    here: Seen
    """What is at the path."""
    displaced_suffix: str | None = None
    displaced: Seen = NOTHING
    identity: str = ""
    """Of the file at the path, where it is written in place."""


class Route:
    """One way in which a path changes, bound to one step."""

    validated: Stat | None = None
    """How the original looked under the lock. Known only to the process that is committing."""
    leftovers: tuple[str, ...] = SUFFIXES
    """The suffixes under which this step may have left something."""
    lease: Handle | None = None
    """On the original, once it has been displaced and checked."""

    def __init__(self, area: WorkArea, step: Step) -> None:
        self.area = area
        self.fs = area.fs
        self.step = step
        self.parent, _, self.name = step.path.rpartition("/")
        self.is_sibling = step.place is Place.SIBLING
        self.slot = f"{SIBLING_PREFIX if self.is_sibling else ''}{area.commit_id}-{step.index}"

    def prepare(self, change: Change, writer: "SlotWriter") -> None:
        """Write the new content into the slot. Touches no path."""
        if change.new is not None:
            self.step = writer.fill(self, change.new)

    def apply(self, routes: Sequence["Route"]) -> None:
        """Change the path, and check what that displaced. `routes` is the whole commit."""
        raise NotImplementedError

    def inspect(self) -> Finding:
        raise NotImplementedError

    def take_back(self, finding: Finding, *, resumed: bool) -> None:
        """`resumed`: an earlier attempt may have done this, and then failed to sync it."""
        raise NotImplementedError

    def force(self, finding: Finding) -> None:
        """Apply over whatever is there, for `resolve`. No landed step may look half undone."""
        raise NotImplementedError

    def can_force(self, finding: Finding, position: Position) -> bool:
        facts, step = finding.facts, self.step
        if facts.waiting or facts.captured:
            seen = self.recognise(self.look("" if facts.waiting else CAPTURED))
            return seen.fingerprint == step.new or facts.at_path == "new"
        return position.begun and (position.can_finish or bool(step.old))

    def refill_slot(self, finding: Finding) -> None:
        """Before `force`: put back in its slot what a rollback took from the path."""
        if not (self.step.new and finding.facts.captured):
            return
        if finding.facts.waiting or finding.facts.at_path == "new":
            self.clear_captured()
            return
        if self.fs.stat(self.slot_folder(), self.slot):
            self.set_aside("")
        self.fs.replace(self.slot_folder(), self.slot + CAPTURED, self.slot_folder(), self.slot)

    def secure_backup(self, finding: Finding) -> None:
        """Before recovery takes the step back, or forces it."""

    def for_barrier(self) -> Iterator[Handle]:
        """What it changes at the path, besides the folder above."""
        return iter(())

    # Its slot.

    def folder(self) -> Handle:
        return self.area.folders.get(self.parent)

    def slot_folder(self) -> Handle:
        return self.area.folders.get(self.parent) if self.is_sibling else self.area.slots

    def find_slot_folder(self) -> Handle | None:
        return self.area.folders.find(self.parent) if self.is_sibling else self.area.slots

    def displaced(self, suffix: str) -> Displaced:
        where = self.area.folders.absolute(self.parent) if self.is_sibling else self.area.slots_path
        return Displaced(where, self.slot + suffix, self.step.path)

    def set_aside(self, suffix: str) -> None:
        self.area.preserved.keep(self.area.commit_id, [self.displaced(suffix)])

    # Looking.

    def look(self, suffix: str) -> Seen:
        slots = self.find_slot_folder()
        return (
            NOTHING if slots is None else observe(self.fs, slots, self.slot + suffix, writers=True)
        )

    def look_at_path(self) -> tuple[Seen, AtPath]:
        folder, step = self.area.folders.find(self.parent), self.step
        here = NOTHING if folder is None else self.recognise(observe(self.fs, folder, self.name))
        if here.fingerprint == step.new and (step.new != step.old or self.has_our_inode(here)):
            return here, "new"
        if here.fingerprint == step.old:
            return here, "old"
        return here, "other" if here.stat else "missing"

    def has_our_inode(self, seen: Seen) -> bool:
        return seen.stat is not None and seen.stat.st_ino == self.step.inode

    def recognise(self, seen: Seen) -> Seen:
        """A file that we made unreadable has no fingerprint, and is known by its stamp.

        That is enough to move it, but not to destroy it: a write can leave the stamp as it was.
        """
        stat, step = seen.stat, self.step
        if stat is None or (seen.fingerprint.kind, step.new.kind) != (Kind.OTHER, Kind.FILE):
            return seen
        stamp = (step.inode, step.mtime_ns, S_IFREG | step.new.mode)
        same = (stat.st_ino, stat.st_mtime_ns, stat.st_mode) == stamp
        return Seen(step.new, stat) if same else seen

    def is_stamped(self, here: Seen) -> bool:
        # A rename may change a folder's time, and a file's number may be reused.
        if self.step.new.kind is Kind.FOLDER:
            return self.has_our_inode(here)
        return here.stat is not None and here.stat.st_mtime_ns == self.step.mtime_ns

    def expect_original(self, seen: Seen) -> None:
        if seen.fingerprint != self.step.old:
            raise conflict({self.step.path: what_happened(self.step.old, seen.fingerprint)})
        if seen.busy:
            raise busy(self.step.path)

    def check_original(self) -> None:
        """Look once more before touching the path."""
        self.expect_original(observe(self.fs, self.folder(), self.name, writers=True))

    # Clearing the path. Whatever is in the way goes beside the slot, where `cleanup` finds it.

    def put_over(self, suffix: str, here: Fingerprint, incoming: Fingerprint) -> None:
        """Move a slot to the path, and keep what was there."""
        move = self.fs.rename
        if here and {here.kind, incoming.kind} <= RENAMEABLE and self.capture():
            move = self.fs.replace
        elif here:
            self.move_away()
        move(self.slot_folder(), self.slot + suffix, self.folder(), self.name)

    def move_away(self) -> None:
        self.clear_captured()
        self.fs.replace(self.folder(), self.name, self.slot_folder(), self.slot + CAPTURED)

    def clear_captured(self) -> None:
        earlier, step = self.look(CAPTURED), self.step
        if earlier.stat is None:
            return
        fs, slots = self.fs, self.slot_folder()
        ours = earlier.fingerprint == step.new and step.place is not Place.IN_PLACE
        if not ours or earlier.busy:
            self.set_aside(CAPTURED)
        elif step.new.kind is not Kind.FOLDER:
            fs.remove(slots, self.slot + CAPTURED)
        elif fs.stat(slots, self.slot) is None:
            # With neither name there, a later `finish` would take the folder for landed.
            fs.replace(slots, self.slot + CAPTURED, slots, self.slot)
        else:
            self.set_aside(CAPTURED)

    def capture(self) -> bool:
        """Keep what is at the path, and leave it there. False if another program is still at it."""
        for _ in range(_CAPTURES_AGAINST_A_RACE):
            self.clear_captured()
            before = observe(self.fs, self.folder(), self.name)
            self.duplicate(CAPTURED)
            secure_slots(Barrier.CAPTURE, [self], CAPTURED)
            if self.is_captured(before):
                return True
        return False

    def is_captured(self, before: Seen) -> bool:
        """A barrier takes long enough for the path to change again."""
        kept = self.look(CAPTURED)
        # A program that has the file open keeps it through a write in place, not through a rename.
        renamed_over = self.step.place is not Place.IN_PLACE
        here = observe(self.fs, self.folder(), self.name, writers=renamed_over)
        at_rest = here.fingerprint == before.fingerprint and not here.busy
        copied = here.fingerprint.version == kept.fingerprint.version
        return same_inode(here.stat, kept.stat) or (at_rest and copied)

    def duplicate(self, suffix: str) -> None:
        """Give what is at the path a second name beside the slot or, failing that, a copy."""
        fs, folder, slots, name = self.fs, self.folder(), self.slot_folder(), self.slot + suffix
        in_place = self.step.place is Place.IN_PLACE
        if not in_place and link(fs, folder, self.name, slots, name):
            return
        copy_tree(fs, folder, self.name, slots, name, exact=not in_place)


def is_race(error: OSError) -> bool:
    """Somebody changed the path between our look and what we did there."""
    return error.errno in (errno.EEXIST, errno.ENOENT)


def parents(routes: Iterable[Route]) -> list[str]:
    return list(dict.fromkeys([route.parent for route in routes]))


def slot_folders(routes: Sequence[Route]) -> Iterator[Handle]:
    siblings = [route for route in routes if route.is_sibling]
    if siblings:
        yield from routes[0].area.folders.for_barrier(parents(siblings))
    if len(siblings) < len(routes):
        yield routes[0].fs.open_folder(routes[0].area.slots, ".")


def secure_slots(why: Barrier, routes: Sequence[Route], suffix: str) -> None:
    if routes:
        fs = routes[0].fs
        files = (handles_under(fs, each.slot_folder(), each.slot + suffix) for each in routes)
        barrier(fs, why, chain(chain.from_iterable(files), slot_folders(routes)))


def secure_paths(why: Barrier, area: WorkArea, routes: Sequence[Route]) -> None:
    """One barrier for all that a dead process, or a rollback, did at these steps' paths."""
    files = chain.from_iterable(route.for_barrier() for route in routes)
    barrier(area.fs, why, chain(files, area.folders.for_barrier(parents(routes))))
