"""The permissions of new files and folders that take over from private ones.

Something is private if its group or other users may not read it. What is new normally gets the
default permissions, and those could show it to more users than could see it before.
"""

from collections.abc import Iterator
from itertools import takewhile

from msgspec import structs

from txcommit.plan import Entry
from txcommit.staging.overlay import Overlay
from txcommit.staging.paths import parents
from txcommit.staging.resolver import Lookup

Folders = list[tuple[str, Entry | None]]
"""The folders above a path, nearest first, each with its entry if it is private."""

_PUBLIC_BITS = {"file": 0o044, "folder": 0o055}
_GROUP_BITS = 0o070
_NOT_ACCESS_BITS = 0o7700


def is_private(entry: Entry) -> bool:
    return entry.mode is not None and bool(_PUBLIC_BITS.get(entry.kind, 0) & ~entry.mode)


def no_more_open(entry: Entry, other: Entry | None) -> Entry:
    """`entry`, without the rights that `other` denies to its group and to other users."""
    if entry.mode is None or other is None or other.mode is None or other.kind != entry.kind:
        return entry
    return structs.replace(entry, mode=entry.mode & (other.mode | _NOT_ACCESS_BITS))


def stand_in(folder: Entry) -> Entry:
    """For a folder that another program has removed. Its group can no longer be found out."""
    if folder.mode is None or not is_private(folder):
        return Entry("folder")
    return Entry("folder", folder.mode & ~_GROUP_BITS)


def _narrowed(overlay: Overlay, entry: Entry, model: Entry) -> Entry:
    """The new `entry`, open to nobody whom the private `model` shuts out."""
    assert model.mode is not None
    metadata = model.metadata if model.origin is None else overlay.baseline.metadata(model.origin)
    if entry.mode is None:
        mode = model.mode
        if entry.kind == "file":
            mode = mode & 0o664 | (0o700 if entry.executable else 0o600)
        return structs.replace(entry, mode=mode, metadata=metadata, executable=False)
    if metadata != entry.metadata:  # The group bits of the two may be meant for different users.
        model = structs.replace(model, mode=model.mode & ~_GROUP_BITS)
    return no_more_open(entry, model)


def _predecessors(overlay: Overlay, path: str) -> Iterator[Entry | None]:
    """What was at the path on disk, also from before a folder above it was moved here."""
    yield overlay.base(path)
    for folder in parents(path) if overlay.moved_to else ():
        above = overlay.staged.get(folder)
        if above is not None and above.origin not in (None, folder):
            yield overlay.baseline.entries.get(f"{above.origin}{path.removeprefix(folder)}")


def as_private_as_before(overlay: Overlay, path: str, entry: Entry) -> Entry:
    """For a new entry, which may take the place of one that was deleted or moved away."""
    for before in _predecessors(overlay, path):
        if before is not None and before.kind == entry.kind and is_private(before):
            entry = _narrowed(overlay, entry, before)
    return entry


def private_folders_above(path: str, lookup: Lookup) -> Folders:
    found = ((folder, lookup(folder)) for folder in parents(path))
    return [(folder, entry if entry and is_private(entry) else None) for folder, entry in found]


def narrow_new_folders(overlay: Overlay, path: str, left: Folders) -> None:
    """Something has come to `path` out of the folders `left`. New folders above it hide it too.

    They pair up from the bottom, so that renaming a folder file by file keeps each folder's mode.
    The topmost new folder answers for all the rest.
    """

    def is_new(folder: str) -> bool:
        entry = overlay.staged.get(folder)
        return entry is not None and entry.origin is None

    new = list(takewhile(is_new, parents(path)))
    for depth, (folder, model) in enumerate(left):
        if new and model is not None and not path.startswith(folder + "/"):
            partner = new[min(depth, len(new) - 1)]
            entry = overlay.staged[partner]
            assert entry is not None
            overlay.put(partner, _narrowed(overlay, entry, model))
