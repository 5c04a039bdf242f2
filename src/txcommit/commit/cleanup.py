"""Empties the slots of a commit that has ended. Only bytes that are known are destroyed."""

import errno
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from txcommit.commit.recovery.inspect import look
from txcommit.commit.step import BACKUP, WORTH_A_THREAD, Site, Step, parents
from txcommit.disk.files import remove_tree
from txcommit.disk.fingerprint import Seen
from txcommit.disk.inventory import holds_only
from txcommit.fs import Handle
from txcommit.journal.records import Place

Trust = Literal["never_left", "check", "keep_all"]
"""`never_left`: no step was begun, so a slot is ours even if a crash has torn it."""

_CANNOT_REMOVE = frozenset({errno.ENOTEMPTY, errno.EBUSY, errno.EACCES, errno.EPERM})


def tidy(site: Site, steps: Sequence[Step], trust: Trust) -> None:
    files: list[tuple[Step, str]] = []
    for step in steps:
        for suffix in step.leftovers:
            slots = site.find_slot_folder(step)
            # The second look: a write can slip past the first one while its `open` is under way.
            seen = look(site, step, suffix)
            if slots is None or seen.stat is None:
                continue
            if trust == "keep_all" or not _is_known(site, slots, step, suffix, seen, trust):
                site.set_aside(step, suffix)
            elif _can_wait(step, seen):
                files.append((step, suffix))
            elif not _removed(partial(remove_tree, site.fs), slots, step.slot + suffix):
                site.set_aside(step, suffix)
    for step, suffix in _remove_files(site, files):
        site.set_aside(step, suffix)


def secure_siblings(site: Site, steps: Sequence[Step]) -> None:
    siblings = parents(step for step in steps if step.place is Place.SIBLING)
    if siblings:
        # Without this barrier a crash could bring back a slot that no record names any more.
        site.fs.sync(site.folders.for_barrier(siblings))


def _is_known(site: Site, slots: Handle, step: Step, suffix: str, seen: Seen, trust: Trust) -> bool:
    return is_disposable(step, suffix, seen, trust) or (
        seen.fingerprint[0] == "d"
        and not seen.busy
        and holds_only(site.fs, slots, step.slot + suffix, step.inventory)
    )


def _can_wait(step: Step, seen: Seen) -> bool:
    """Not a file with other names: the look at each of them must find this one gone."""
    assert seen.stat is not None
    alone = seen.fingerprint[0] == "f" and seen.stat.st_nlink == 1
    return alone and step.place is not Place.SIBLING


def _removed(remove: Callable[[Handle, str], None], folder: Handle, name: str) -> bool:
    try:
        remove(folder, name)
    except OSError as error:
        if error.errno not in _CANNOT_REMOVE:
            raise
        return False
    return True


def _remove_files(site: Site, files: list[tuple[Step, str]]) -> list[tuple[Step, str]]:
    """Returns those that cannot be removed. Freeing their blocks is work for two cores."""
    remaining, left = iter(files), []

    def remove() -> None:
        for step, suffix in remaining:
            if not _removed(site.fs.remove, site.slots, step.slot + suffix):
                left.append((step, suffix))

    if len(files) < WORTH_A_THREAD:
        remove()
    else:
        site.fs.side_by_side(remove, remove)
    return left


def is_disposable(step: Step, suffix: str, seen: Seen, trust: Trust) -> bool:
    assert seen.stat is not None
    if step.place is Place.IN_PLACE:
        return suffix in ("", BACKUP)
    if seen.fingerprint in (step.old, step.new) and not seen.busy:
        return True
    if trust == "never_left" and suffix in ("", BACKUP):
        return True
    # A second name that we gave to a file which still has its own.
    our_link = suffix == BACKUP or seen.stat.st_ino == step.inode
    return our_link and seen.fingerprint[0] == "f" and seen.stat.st_nlink > 1
