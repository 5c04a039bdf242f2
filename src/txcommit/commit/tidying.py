"""Empties the slots of a commit that has ended. Only bytes that are known are destroyed."""

import errno
from collections.abc import Sequence
from typing import Literal

from txcommit.commit.files import remove_tree
from txcommit.commit.fingerprint import Seen
from txcommit.commit.inventory import holds_only
from txcommit.commit.records import Place
from txcommit.commit.site import BACKUP, Site, Step, parents
from txcommit.commit.survey import look

Trust = Literal["never_left", "check", "keep_all"]
"""`never_left`: no step was begun, so a slot is ours even if a crash has torn it."""

_CANNOT_REMOVE = frozenset({errno.ENOTEMPTY, errno.EBUSY, errno.EACCES, errno.EPERM})


def tidy(site: Site, steps: Sequence[Step], trust: Trust) -> None:
    for step in steps:
        for suffix in step.leftovers:
            _discard(site, step, suffix, trust)


def secure_siblings(site: Site, steps: Sequence[Step]) -> None:
    siblings = parents(step for step in steps if step.place is Place.SIBLING)
    if siblings:
        # Without this barrier a crash could bring back a slot that no record names any more.
        site.fs.sync(site.folders.for_barrier(siblings))


def _discard(site: Site, step: Step, suffix: str, trust: Trust) -> None:
    fs, slots, name = site.fs, site.find_slot_folder(step), step.slot + suffix
    if slots is None:
        return
    # The second look: a write can slip past the first one while its `open` is under way.
    seen = look(site, step, suffix)
    if seen.stat is None:
        return
    if trust != "keep_all" and (
        is_disposable(step, suffix, seen, trust)
        or (
            seen.fingerprint[0] == "d"
            and not seen.busy
            and holds_only(fs, slots, name, step.inventory)
        )
    ):
        try:
            if seen.fingerprint[0] == "f":
                fs.remove(slots, name)
            else:
                remove_tree(fs, slots, name)
        except OSError as error:
            if error.errno not in _CANNOT_REMOVE:
                raise
        else:
            return
    site.set_aside(step, suffix)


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
