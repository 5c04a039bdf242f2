"""Empties the slots of a commit that has ended. Only bytes that are known are destroyed."""

import errno
from collections.abc import Callable, Collection, Sequence
from functools import partial
from stat import S_ISDIR
from typing import Literal

from txcommit.commit.routes.route import Route, parents
from txcommit.commit.step import BACKUP, DRAINED, REBUILDING, WorkArea
from txcommit.disk.barrier import Barrier, barrier
from txcommit.disk.files import remove_tree, walk
from txcommit.disk.fingerprint import Kind, Seen
from txcommit.disk.inventory import holds_only
from txcommit.fs import FileSystem, Handle
from txcommit.journal.records import Place

Trust = Literal["never_left", "check", "keep_all"]
"""`never_left`: no step was begun, so a slot is ours even if a crash has torn it."""

# With fewer files, handing work to another thread costs more than it saves.
_WORTH_A_THREAD = 8
_CANNOT_REMOVE = frozenset({errno.ENOTEMPTY, errno.EBUSY, errno.EACCES, errno.EPERM})


def clean_up(
    area: WorkArea, routes: Sequence[Route], trust: Trust, relied_on: Collection[Route] = ()
) -> None:
    """The new content of the steps in `relied_on` has been in use, and is set aside too."""
    if not routes:
        return
    files, theirs, ours, used = [], [], [], []
    for route in routes:
        if route.lease is not None and not route.is_sibling:
            files.append((route, route.leftovers[0]))
            continue
        for suffix in route.leftovers:
            slots, name = route.find_slot_folder(), route.slot + suffix
            # The second look: a write can slip past the first one while its `open` is under way.
            seen = route.look(suffix)
            if slots is None or seen.stat is None:
                continue
            if trust == "keep_all" or not _is_known(route, slots, suffix, seen, trust):
                theirs.append(route.displaced(suffix))
            elif route in relied_on and _may_be_new(route, seen):
                used.append((route, slots, suffix))
            # A hard-linked file goes at once, so that the count is right for its other names.
            elif (
                seen.fingerprint.kind is Kind.FILE
                and seen.stat.st_nlink == 1
                and not route.is_sibling
            ):
                files.append((route, suffix))
            elif not _removed(partial(remove_tree, area.fs), slots, name):
                theirs.append(route.displaced(suffix))
    theirs += [route.displaced(suffix) for route, suffix in _remove_files(area, files)]
    # Last, so that a name which was about to go does not pass for another copy.
    for route, slots, suffix in used:
        if _is_only_copy(route, slots, suffix, route.look(suffix)):
            ours.append(route.displaced(suffix))
        elif not _removed(partial(remove_tree, area.fs), slots, route.slot + suffix):
            theirs.append(route.displaced(suffix))
    if theirs:
        area.preserved.keep(area.commit_id, theirs)
    if ours:
        area.preserved.keep(area.commit_id, ours, ours=True)


def secure_siblings(area: WorkArea, routes: Sequence[Route]) -> None:
    if siblings := parents([route for route in routes if route.is_sibling]):
        barrier(area.fs, Barrier.CLEAN_UP, area.folders.for_barrier(siblings))


def _is_known(route: Route, slots: Handle, suffix: str, seen: Seen, trust: Trust) -> bool:
    fs, name = route.fs, route.slot + suffix
    if suffix == DRAINED:
        return all(S_ISDIR(stat.st_mode) for *_, stat in walk(fs, slots, name))
    return is_disposable(route, suffix, seen, trust) or (
        seen.fingerprint.kind is Kind.FOLDER
        and not seen.busy
        and holds_only(fs, slots, name, route.step.inventory)
    )


def is_disposable(route: Route, suffix: str, seen: Seen, trust: Trust) -> bool:
    step = route.step
    assert seen.stat is not None
    if step.place is Place.IN_PLACE or suffix == REBUILDING:
        return suffix in ("", BACKUP, REBUILDING)
    if seen.fingerprint in (step.old, step.new) and not seen.busy:
        return True
    if trust == "never_left" and suffix in ("", BACKUP):
        return True
    # A second name that we gave to a file which still has its own.
    our_link = suffix == BACKUP or route.has_our_inode(seen)
    return our_link and seen.fingerprint.kind is Kind.FILE and seen.stat.st_nlink > 1


def _may_be_new(route: Route, seen: Seen) -> bool:
    if seen.fingerprint.kind is Kind.FOLDER:
        return seen.fingerprint != route.step.old
    return seen.fingerprint.version == route.step.new.version


def _is_only_copy(route: Route, slots: Handle, suffix: str, seen: Seen) -> bool:
    """Files that only moved are back, so their second names go."""
    if seen.fingerprint.kind is Kind.FOLDER:
        return _unlink_shared(route.fs, slots, route.slot + suffix)
    is_back = seen.fingerprint.version == route.look_at_path()[0].fingerprint.version
    return not is_back and seen.stat is not None and seen.stat.st_nlink == 1


def _unlink_shared(fs: FileSystem, parent: Handle, name: str) -> bool:
    """Returns whether any file is left."""
    left = False
    for folder, child, _, stat in walk(fs, parent, name):
        if not S_ISDIR(stat.st_mode):
            left |= stat.st_nlink == 1 or not _removed(fs.remove, folder, child)
    return left


def _removed(remove: Callable[[Handle, str], None], folder: Handle, name: str) -> bool:
    try:
        remove(folder, name)
    except OSError as error:
        if error.errno not in _CANNOT_REMOVE:
            raise
        return False
    return True


def _remove_files(area: WorkArea, files: list[tuple[Route, str]]) -> list[tuple[Route, str]]:
    """Returns those that must stay. Freeing their blocks is work for two cores."""
    fs, remaining, left = area.fs, iter(files), []

    def remove() -> None:
        for route, suffix in remaining:
            unwritten = True
            if route.lease is not None:
                route.lease = None
                file = area.originals.pop(route.step.path)
                try:
                    unwritten = fs.end_lease(file)
                finally:
                    fs.close(file)
            if not (unwritten and _removed(fs.remove, area.slots, route.slot + suffix)):
                left.append((route, suffix))

    if len(files) < _WORTH_A_THREAD:
        remove()
    else:
        fs.side_by_side(remove, remove)
    return left
