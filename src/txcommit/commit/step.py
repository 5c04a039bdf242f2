"""One step of a commit, and the folders in which its steps happen."""

import os
from collections.abc import Iterable

from msgspec import Raw, Struct, field

from txcommit.commit.preserved import Preserved
from txcommit.disk.barrier import Barrier, barrier
from txcommit.disk.fingerprint import NO_FINGERPRINT, Fingerprint
from txcommit.disk.folders import Folders
from txcommit.fs import FileSystem, Handle
from txcommit.fs.protocol import Feature
from txcommit.journal.records import Place, StepRecord, decode, encode

_LEAST_BATCH, _LARGEST_BATCH = 8, 1024

# A step's slot holds its new content and, after an exchange, what that displaced. Beside it:
MOVED_OUT = ".old"  # what was moved away from the path, where no exchange did it
BACKUP = ".bak"  # a link to the original or a copy of it, made before the path is touched
CAPTURED = ".out"  # what a rollback found at the path
DRAINED = ".part"  # a folder that is being moved out one file at a time
REBUILDING = ".tmp"  # an original that is being copied back from the spare
SUFFIXES = ("", MOVED_OUT, BACKUP, CAPTURED, DRAINED, REBUILDING)


class Step(Struct, frozen=True, gc=False):
    """What the journal records of one path's change."""

    index: int
    path: str
    place: Place
    old: Fingerprint
    new: Fingerprint = NO_FINGERPRINT
    inode: int = 0
    """With `mtime_ns`, tells the file that we wrote from another with the same bytes."""
    mtime_ns: int = 0
    inventory: bytes = b""
    """Of the folders that it removes or creates."""
    identity: str = ""
    """Of a file that is written in place. Tells it from one that has taken its name."""
    spelling: str = ""


def encode_steps(steps: Iterable[Step]) -> Raw:
    records = [
        StepRecord(
            step.index,
            os.fsencode(step.path),
            step.place,
            str(step.old),
            str(step.new),
            step.inode,
            step.mtime_ns,
            os.fsencode(step.spelling) if step.spelling else b"",
            step.inventory,
            step.identity,
        )
        for step in steps
    ]
    return Raw(encode(records))


def decode_steps(raw: Raw | bytes) -> list[Step]:
    return [
        Step(
            each.index,
            os.fsdecode(each.path),
            each.place,
            Fingerprint.parse(each.old),
            Fingerprint.parse(each.new),
            each.inode,
            each.mtime_ns,
            each.inventory,
            each.identity,
            os.fsdecode(each.spelling),
        )
        for each in decode(raw, list[StepRecord])
    ]


class WorkArea(Struct):
    """The workspace's folders, and the one that holds the slots."""

    fs: FileSystem
    folders: Folders
    slots: Handle
    slots_path: str
    preserved: Preserved
    commit_id: str
    originals: dict[str, Handle] = field(default_factory=dict)
    """Files that are to be replaced, held open from the first look so as to be opened once."""
    unsynced: list[Handle] = field(default_factory=list)
    """What has been written for the first barrier."""
    exchanged_in: set[str] = field(default_factory=set)
    """The folders in which an exchange has been seen to work."""
    lacks: frozenset[Feature] = frozenset()
    """What the slots' volume cannot be trusted with."""

    def __post_init__(self) -> None:
        self.lacks = self.fs.volume(self.slots).lacks

    def written(self, handle: Handle) -> None:
        """Takes the handle over. The barrier comes early where there are too many to hold."""
        self.unsynced.append(handle)
        if (count := len(self.unsynced)) % _LEAST_BATCH == 0 and (
            count >= _LARGEST_BATCH or handle > self.folders.handle_limit // 2
        ):
            barrier(self.fs, Barrier.PREPARE, self.take_unsynced())

    def take_unsynced(self) -> Iterable[Handle]:
        self.unsynced.reverse()
        while self.unsynced:
            yield self.unsynced.pop()

    def close_handles(self) -> None:
        while self.originals or self.unsynced:
            self.fs.close(self.unsynced.pop() if self.unsynced else self.originals.popitem()[1])
