"""The steps of a commit, and the place where they happen."""

import os
from collections.abc import Iterable

from msgspec import Raw, Struct

from txcommit.commit.preserved import Attic
from txcommit.disk.folders import Folders
from txcommit.fs import FileSystem, Handle, Stat
from txcommit.journal.records import Place, StepRecord, decode, encode
from txcommit.plan import split

SIBLING_PREFIX = ".txcommit-"
# With fewer steps, handing work to another thread costs more than it saves.
WORTH_A_THREAD = 8

# A step's slot holds its new content and, after an exchange, what that displaced. Beside it:
MOVED_OUT = ".old"  # what was moved away from the path, where no exchange did it
BACKUP = ".bak"  # a link to the original or a copy of it, made before the path is touched
CAPTURED = ".out"  # what a rollback found at the path
SUFFIXES = ("", MOVED_OUT, BACKUP, CAPTURED)


class Step(Struct, gc=False):
    commit_id: str
    index: int
    path: str
    parent: str
    name: str
    place: Place
    old: str
    new: str = ""
    inode: int = 0
    """With `mtime_ns`, tells the file that we wrote from another with the same bytes."""
    mtime_ns: int = 0
    spelling: str = ""
    inventory: bytes = b""
    """Of the folders that it removes or creates."""
    identity: str = ""
    """Of a file that is written in place. Tells it from one that has taken its name."""
    slot: str = ""
    # The rest is known only to the process that is committing.
    validated: Stat | None = None
    backed_up: bool = False
    unwritten: bool = False
    """It is to be written in place and has not been, so whatever is there is not ours."""
    leftovers: tuple[str, ...] = SUFFIXES
    """The suffixes under which this step may have left something."""

    def __post_init__(self) -> None:
        self.put(self.place)

    def put(self, place: Place) -> None:
        self.place = place
        prefix = SIBLING_PREFIX if place is Place.SIBLING else ""
        self.slot = f"{prefix}{self.commit_id}-{self.index}"


def encode_steps(steps: Iterable[Step]) -> Raw:
    records = [
        StepRecord(
            step.index,
            os.fsencode(step.path),
            step.place,
            step.old,
            step.new,
            step.inode,
            step.mtime_ns,
            os.fsencode(step.spelling) if step.spelling else b"",
            step.inventory,
            step.identity,
        )
        for step in steps
    ]
    return Raw(encode(records))


def decode_steps(commit_id: str, raw: Raw) -> list[Step]:
    steps = []
    for record in decode(raw, list[StepRecord]):
        path = os.fsdecode(record.path)
        step = Step(commit_id, record.index, path, *split(path), record.place, record.old)
        step.new, step.inode, step.mtime_ns = record.new, record.inode, record.mtime_ns
        step.spelling, step.inventory = os.fsdecode(record.spelling), record.inventory
        step.identity = record.identity
        steps.append(step)
    return steps


def parents(steps: Iterable[Step]) -> list[str]:
    return list(dict.fromkeys(step.parent for step in steps))


class Site(Struct):
    """Made only for the holder of the lock, or for a look that changes nothing."""

    fs: FileSystem
    folders: Folders
    slots: Handle
    slots_path: str
    attic: Attic

    def slot_folder(self, step: Step) -> Handle:
        return self.folders.get(step.parent) if step.place is Place.SIBLING else self.slots

    def find_slot_folder(self, step: Step) -> Handle | None:
        return self.folders.find(step.parent) if step.place is Place.SIBLING else self.slots

    def set_aside(self, step: Step, suffix: str) -> None:
        beside = step.place is Place.SIBLING
        where = self.folders.absolute(step.parent) if beside else self.slots_path
        self.attic.keep(
            self.slot_folder(step), where, step.slot + suffix, step.commit_id, step.path
        )
