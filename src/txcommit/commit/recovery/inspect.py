"""Finds out from the disk alone how far a step got. Changes nothing."""

from stat import S_IFREG
from typing import Literal, NamedTuple

from txcommit.commit.recovery.decide import Facts
from txcommit.commit.routes.in_place import identify, may_be_same
from txcommit.commit.step import BACKUP, CAPTURED, MOVED_OUT, Site, Step
from txcommit.disk.fingerprint import NOTHING, Seen, mode_in, observe, same_file, version_in
from txcommit.journal.records import Place


class Finding(NamedTuple):
    facts: Facts
    here: Seen
    """What is at the path."""
    displaced_suffix: str | None
    displaced: Seen
    identity: str = ""
    """Of the file at the path, where it is written in place."""


def look(site: Site, step: Step, suffix: str) -> Seen:
    slots = site.find_slot_folder(step)
    return NOTHING if slots is None else observe(site.fs, slots, step.slot + suffix, writers=True)


def recognise(step: Step, seen: Seen) -> Seen:
    """A file that we made unreadable has no fingerprint, and is known by its stamp.

    That is enough to move it, but not to destroy it: a write can leave the stamp as it was.
    """
    stat = seen.stat
    if stat is None or seen.fingerprint[0] != "x" or not step.new.startswith("f"):
        return seen
    stamp = (step.inode, step.mtime_ns, S_IFREG | mode_in(step.new))
    return Seen(step.new, stat) if (stat.st_ino, stat.st_mtime_ns, stat.st_mode) == stamp else seen


def examine(site: Site, step: Step) -> Finding:
    folder = site.folders.find(step.parent)
    if step.place is Place.RESPELL:
        moved = look(site, step, MOVED_OUT)
        respelled = folder is not None and step.spelling in site.fs.list_folder(folder)
        state: Literal["none", "intact"] = "intact" if moved.stat else "none"
        facts = Facts("respell", "new" if respelled else "old", False, state, False, False)
        return Finding(facts, NOTHING, MOVED_OUT if moved.stat else None, moved)

    # Before the content, so that a file which takes the name in between is not written into.
    identity = identify(site, step) if step.place is Place.IN_PLACE else ""
    here = NOTHING if folder is None else recognise(step, observe(site.fs, folder, step.name))
    at_path = _classify(step, here)
    if step.place is Place.IN_PLACE:
        backup = look(site, step, BACKUP)
        usable = version_in(backup.fingerprint) == version_in(step.old)
        # Only a file can be what our write left.
        if not here.fingerprint.startswith("f"):
            at_path = "missing"
        same = at_path != "missing" and may_be_same(step.identity, identity)
        facts = Facts("overwrite", at_path, True, "intact" if usable else "none", False, same)
        return Finding(facts, here, BACKUP if usable else None, backup, identity)

    slot = recognise(step, look(site, step, ""))
    captured = look(site, step, CAPTURED).stat is not None
    if not step.old:
        # Where a creation is a link and an unlink, a crash can leave both names.
        waiting = slot.stat is not None and not same_file(slot, here)
        stamped = _stamped(step, here)
        # With our own file at the path, what was captured there is what it replaced.
        taken_back = captured and not (at_path == "new" and stamped)
        facts = Facts("create", at_path, waiting, "none", taken_back, stamped)
        return Finding(facts, here, None, NOTHING)

    waiting = _is_ours(step, slot, at_path)
    suffix, displaced = MOVED_OUT, look(site, step, MOVED_OUT)
    if displaced.stat is None and not waiting:
        suffix, displaced = ("", slot) if slot.stat else (BACKUP, look(site, step, BACKUP))
    if displaced.stat is None:
        facts = Facts("replace", at_path, waiting, "none", captured, _stamped(step, here))
        return Finding(facts, here, None, NOTHING)
    intact = displaced.fingerprint == step.old and not displaced.busy
    facts = Facts("replace", at_path, waiting, "intact" if intact else "foreign", captured, False)
    return Finding(facts, here, suffix, displaced)


def _classify(step: Step, here: Seen) -> Literal["old", "new", "missing", "other"]:
    if here.fingerprint == step.new:
        return "new"
    if here.fingerprint == step.old:
        return "old"
    return "other" if here.stat else "missing"


def _is_ours(step: Step, slot: Seen, at_path: str) -> bool:
    if slot.stat is None:
        return False
    # Some file systems number their files anew at each mount, so the plain case comes first.
    exchanged = slot.fingerprint == step.old and at_path == "new"
    return slot.fingerprint == step.new or (slot.stat.st_ino == step.inode and not exchanged)


def _stamped(step: Step, here: Seen) -> bool:
    if here.stat is None:
        return False
    # A rename may change a folder's time, and a file's number may be reused.
    if step.new.startswith("d"):
        return here.stat.st_ino == step.inode
    return here.stat.st_mtime_ns == step.mtime_ns
