"""Lands steps over whatever is at their paths, when the operator has said `finish`.

It may crash too, and then be resolved the other way. So no landed step may look half undone.
"""

import errno

from txcommit.commit.recovery.inspect import Finding, examine
from txcommit.commit.revalidate import busy
from txcommit.commit.rollback import capture, clear_captured, move_away, put_over
from txcommit.commit.routes import in_place
from txcommit.commit.routes.exchange import back_up, respell, swap_in
from txcommit.commit.step import CAPTURED, Site, Step
from txcommit.disk.fingerprint import same_file
from txcommit.journal.records import Place


def rewind(site: Site, step: Step, finding: Finding) -> None:
    """Put back in its slot what a rollback took from the path. A barrier must follow."""
    facts = finding.facts
    if not (step.new and facts.captured):
        return
    if facts.waiting or facts.at_path == "new":
        clear_captured(site, step)
        return
    slots = site.slot_folder(step)
    if site.fs.stat(slots, step.slot):
        site.set_aside(step, "")
    site.fs.replace(slots, step.slot + CAPTURED, slots, step.slot)


def force(site: Site, step: Step) -> None:
    fs, folder = site.fs, site.folders.find(step.parent)
    if folder is None:
        return
    site.folders.release(step.path)
    finding = examine(site, step)
    facts = finding.facts
    if step.place is Place.RESPELL:
        if finding.displaced_suffix is not None:
            fs.rename(site.slots, step.slot + finding.displaced_suffix, folder, step.spelling)
        elif facts.at_path != "new" and fs.stat(folder, step.name):
            respell(site, step, step.name, step.spelling)
    elif step.place is Place.IN_PLACE:
        if facts.at_path == "other" and not capture(site, step):
            raise busy(step.path)
        in_place.write_new(site, step)
    elif not step.new:
        if finding.here.stat and facts.displaced == "none":
            swap_in(site, step)
        elif facts.at_path == "old" or same_file(finding.here, finding.displaced):
            # Where a rename is a link and an unlink, a rollback can stop with both names.
            move_away(site, step)
    elif facts.at_path != "new" and facts.waiting:
        _land_over(site, step, finding)


def _land_over(site: Site, step: Step, finding: Finding) -> None:
    here = finding.here.fingerprint
    if here and not step.old:
        # Beside the slot, it would say that the creation had been taken back.
        move_away(site, step)
        clear_captured(site, step)
        here = ""
    if not here or here[0] != step.old[0] or finding.facts.displaced != "none":
        put_over(site, step, "", here, step.new)
    elif swap_in(site, step) is None:
        try:
            back_up(site, [step])
        except OSError as error:
            if error.errno != errno.EEXIST:
                raise
            # An earlier backup, which may be older than what is at the path now.
            put_over(site, step, "", here, step.new)
        else:
            swap_in(site, step)
