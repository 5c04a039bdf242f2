"""Moves out a folder that cannot be renamed, as overlayfs cannot one from a container's image.

Its files move, one at a time, into a durable copy of its folders. Once it is empty and removed,
that copy takes the name that a rename would have given it.
"""

import errno
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from stat import S_IMODE, S_ISDIR

from txcommit.commit.preserved import Displaced
from txcommit.commit.routes.route import Route, secure_slots, slot_folders
from txcommit.commit.step import DRAINED
from txcommit.disk.barrier import Barrier, barrier
from txcommit.disk.files import Closing, handles_under, walk
from txcommit.fs import FileSystem, Handle
from txcommit.plan import split


def move_out(route: Route, suffix: str) -> None:
    fs, part = route.fs, route.slot + DRAINED
    _copy_folders(fs, route.folder(), route.name, route.slot_folder(), part)
    secure_slots(Barrier.DRAIN, [route], DRAINED)
    if not _merge(fs, route.folder(), route.name, route.slot_folder(), part):
        raise OSError(errno.EEXIST, "another program has put something into the folder")
    moves = handles_under(fs, route.slot_folder(), part)
    barrier(fs, Barrier.DRAIN, chain(moves, route.area.folders.for_barrier([route.parent])))
    fs.replace(route.slot_folder(), part, route.slot_folder(), route.slot + suffix)
    barrier(fs, Barrier.DRAIN, slot_folders([route]))


def is_begun(route: Route) -> bool:
    slots = route.find_slot_folder()
    return slots is not None and route.fs.stat(slots, route.slot + DRAINED) is not None


def in_the_way(route: Route) -> list[str]:
    """The paths at which another program has put something, since we moved theirs out."""
    fs, folders, found = route.fs, route.area.folders, []
    for _, _, inner, moved in walk(fs, route.slot_folder(), route.slot + DRAINED):
        parent, name = split(path := route.step.path + inner)
        there = None if (folder := folders.find(parent)) is None else fs.stat(folder, name)
        if there is not None and not (S_ISDIR(moved.st_mode) and S_ISDIR(there.st_mode)):
            found.append(path)
    folders.release(route.step.path)
    return found


def put_back(route: Route) -> None:
    area = route.area
    for path in in_the_way(route):
        parent, name = split(path)
        area.preserved.keep(area.commit_id, [Displaced(area.folders.absolute(parent), name, path)])
    if area.folders.find(route.parent) is not None:
        _merge(route.fs, route.slot_folder(), route.slot + DRAINED, route.folder(), route.name)


def folders_at_path(route: Route) -> Iterator[Handle]:
    fs = route.fs
    with suppress(PermissionError), Closing(fs, fs.open_folder(route.folder(), ".")) as parent:
        for folder, name, _, stat in walk(fs, parent, route.name):
            if S_ISDIR(stat.st_mode):
                yield fs.open_folder(folder, name)


def _is_folder(fs: FileSystem, folder: Handle, name: str) -> bool:
    stat = fs.stat(folder, name)
    return stat is not None and S_ISDIR(stat.st_mode)


def _copy_folders(fs: FileSystem, parent: Handle, name: str, to: Handle, to_name: str) -> None:
    with suppress(FileExistsError):  # An earlier try was cut short.
        fs.make_folder(to, to_name, 0o700)
    with (
        Closing(fs, fs.open_folder(parent, name)) as source,
        Closing(fs, fs.open_folder(to, to_name)) as target,
    ):
        for child in fs.list_folder(source):
            if _is_folder(fs, source, child):
                _copy_folders(fs, source, child, target, child)
        fs.copy_metadata(source, target, S_IMODE(fs.fstat(source).st_mode))


def _merge(fs: FileSystem, parent: Handle, name: str, to: Handle, to_name: str) -> bool:
    """Move an entry, into the folder of that name if there is one. False if any of it is left."""
    if fs.stat(to, to_name) is None:
        fs.rename(parent, name, to, to_name)
        return True
    if not (_is_folder(fs, parent, name) and _is_folder(fs, to, to_name)):
        return False
    with (
        Closing(fs, fs.open_folder(parent, name)) as source,
        Closing(fs, fs.open_folder(to, to_name)) as target,
    ):
        moved = [_merge(fs, source, child, target, child) for child in fs.list_folder(source)]
        if not all(moved) or fs.list_folder(source):
            return False
    fs.remove_folder(parent, name)
    return True
