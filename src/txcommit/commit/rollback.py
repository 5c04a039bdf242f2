"""Takes steps back, going by the disk alone, so that a live failure and a recovery do the same.

Whatever is in the way is moved beside the slot, where `tidying` finds it.
"""

import errno
from collections.abc import Sequence
from contextlib import suppress

from txcommit.commit.recovery.decide import has_lost_its_name
from txcommit.commit.recovery.inspect import Finding, examine, look
from txcommit.commit.routes import in_place
from txcommit.commit.routes.exchange import (
    duplicate,
    respell,
    secure_paths,
    secure_slots,
    slot_folders,
)
from txcommit.commit.step import CAPTURED, SUFFIXES, Site, Step
from txcommit.disk.files import read_file
from txcommit.disk.fingerprint import Seen, observe, same_file, version_in
from txcommit.journal.records import Place
from txcommit.plan import version_of

_ATTEMPTS_AGAINST_A_RACE = 20
_CAPTURES_AGAINST_A_RACE = 2  # Each sets a copy aside.


def undo_all(site: Site, steps: Sequence[Step], *, resumed: bool) -> None:
    """`resumed`: an earlier attempt may have restored a file and then failed to sync it."""
    for step in reversed(steps):
        step.leftovers = SUFFIXES
        site.folders.release(step.path)
        for attempts_left in reversed(range(_ATTEMPTS_AGAINST_A_RACE)):
            try:
                _undo(site, step, examine(site, step), resumed)
                break
            except OSError as error:
                # Somebody changed the path between our look and what we did there.
                if error.errno not in (errno.EEXIST, errno.ENOENT) or not attempts_left:
                    raise
    # Without this barrier a crash could bring a step back after the commit was reported undone.
    secure_paths(site, steps)


def _undo(site: Site, step: Step, finding: Finding, resumed: bool) -> None:
    facts, suffix = finding.facts, finding.displaced_suffix
    if facts.action == "create":
        if not facts.waiting and not facts.captured and finding.here.stat:
            move_away(site, step)
    elif facts.action == "respell":
        if suffix is not None:
            _put_back(site, step, finding, suffix)
        elif facts.at_path == "new":
            respell(site, step, step.spelling, step.name)
    elif suffix is None or step.unwritten:
        return
    elif facts.action == "replace":
        if facts.at_path != "old":
            theirs = _changed_bytes(site, step, finding, suffix)
            _put_back(site, step, finding, suffix)
            if theirs:
                # Their writer may have read our version meanwhile, and now write over its own.
                with suppress(OSError):
                    site.attic.keep_copy(theirs, step.path)
    elif (facts.at_path != "old" or resumed) and not _restored(site, step, finding):
        # The file, under this name or another, stays half written.
        site.set_aside(step, suffix)


def _restored(site: Site, step: Step, finding: Finding) -> bool:
    """Write the old bytes in place, unless that would destroy somebody's work."""
    if has_lost_its_name(finding.facts):
        return False
    if finding.facts.at_path == "other" and not capture(site, step):
        return False
    in_place.write_old(site, step, finding.identity)
    return True


def _changed_bytes(site: Site, step: Step, finding: Finding, suffix: str) -> bytes | None:
    """What another program wrote to the file that we displaced."""
    # Only a live rollback: that is when the writer is at work, and our version was there briefly.
    if step.validated is None:
        return None
    if finding.facts.displaced != "foreign" or not finding.displaced.fingerprint.startswith("f"):
        return None
    data = read_file(site.fs, site.slot_folder(step), step.slot + suffix)
    return None if version_of(data) == version_in(step.old) else data


def _put_back(site: Site, step: Step, finding: Finding, suffix: str) -> None:
    fs, folder = site.fs, site.folders.find(step.parent)
    if folder is None:
        site.set_aside(step, suffix)
        return
    if finding.here.stat and not suffix:
        try:
            fs.exchange(site.slot_folder(step), step.slot, folder, step.name)
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
        else:
            return
    put_over(site, step, suffix, finding.here.fingerprint, finding.displaced.fingerprint)


def put_over(site: Site, step: Step, suffix: str, here: str, incoming: str) -> None:
    """Move a slot to the path, given the two fingerprints, and keep what was there."""
    move = site.fs.rename
    if here and {here[0], incoming[0]} <= {"f", "l"} and capture(site, step):
        move = site.fs.replace
    elif here:
        move_away(site, step)
    move(site.slot_folder(step), step.slot + suffix, site.folders.get(step.parent), step.name)


def clear_captured(site: Site, step: Step) -> None:
    earlier = look(site, step, CAPTURED)
    if earlier.stat is None:
        return
    fs, slots = site.fs, site.slot_folder(step)
    ours = earlier.fingerprint == step.new and step.place is not Place.IN_PLACE and not earlier.busy
    if ours and not step.new.startswith("d"):
        fs.remove(slots, step.slot + CAPTURED)
    elif ours and fs.stat(slots, step.slot) is None:
        # With neither name there, a later `finish` would take the folder for landed.
        fs.replace(slots, step.slot + CAPTURED, slots, step.slot)
    else:
        site.set_aside(step, CAPTURED)


def move_away(site: Site, step: Step) -> None:
    clear_captured(site, step)
    folder = site.folders.get(step.parent)
    site.fs.replace(folder, step.name, site.slot_folder(step), step.slot + CAPTURED)


def capture(site: Site, step: Step) -> bool:
    """Keep what is at the path, and leave it there. False if another program is still at it."""
    for _ in range(_CAPTURES_AGAINST_A_RACE):
        clear_captured(site, step)
        before = observe(site.fs, site.folders.get(step.parent), step.name)
        # Without this barrier a crash could keep the overwrite and lose the bytes it covered.
        if duplicate(site, step, CAPTURED):
            site.fs.sync(slot_folders(site, [step]))
        else:
            secure_slots(site, [step], CAPTURED)
        if is_captured(site, step, before):
            return True
    return False


def is_captured(site: Site, step: Step, before: Seen) -> bool:
    """A barrier takes long enough for the path to change again."""
    kept = look(site, step, CAPTURED)
    # A program that has the file open keeps it through a write in place, but not through a rename.
    renamed_over = step.place is not Place.IN_PLACE
    here = observe(site.fs, site.folders.get(step.parent), step.name, writers=renamed_over)
    at_rest = here.fingerprint == before.fingerprint and not here.busy
    copied = version_in(here.fingerprint) == version_in(kept.fingerprint)
    return same_file(here, kept) or (at_rest and copied)
