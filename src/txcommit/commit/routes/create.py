"""Puts something where there was nothing, by a rename that never replaces."""

import errno
from collections.abc import Sequence

from txcommit.commit.routes import drain
from txcommit.commit.routes.facts import Facts, Position
from txcommit.commit.routes.route import Finding, Route
from txcommit.commit.step import CAPTURED
from txcommit.disk.fingerprint import Kind, same_inode


class Create(Route):
    def apply(self, routes: Sequence[Route]) -> None:
        self.fs.rename(self.slot_folder(), self.slot, self.folder(), self.name)
        self.leftovers = ()

    def inspect(self) -> Finding:
        here, at_path = self.look_at_path()
        slot, stamped = self.look("").stat, self.is_stamped(here)
        # Where a creation is a link and an unlink, a crash can leave both names.
        waiting = slot is not None and not same_inode(slot, here.stat)
        if drain.is_begun(self):  # A rollback is taking it away, one file at a time.
            return Finding(Facts("drain", at_path, False, "none", False, False), here)
        # With our own file at the path, what was captured there is what it replaced.
        taken_back = self.look(CAPTURED).stat is not None and not (at_path == "new" and stamped)
        return Finding(Facts("create", at_path, waiting, "none", taken_back, stamped), here)

    def take_back(self, finding: Finding, *, resumed: bool) -> None:
        if not finding.facts.waiting and not finding.facts.captured and finding.here.stat:
            try:
                self.move_away()
            except OSError as error:
                # Since the crash, an image has been made of the container.
                if error.errno != errno.EXDEV or finding.here.fingerprint.kind is not Kind.FOLDER:
                    raise
                drain.move_out(self, CAPTURED)

    def can_force(self, finding: Finding, position: Position) -> bool:
        return finding.facts.action != "drain" and super().can_force(finding, position)

    def force(self, finding: Finding) -> None:
        if finding.facts.at_path != "new" and finding.facts.waiting:
            if finding.here.stat:
                # Beside the slot, it would say that the creation had been taken back.
                self.move_away()
                self.clear_captured()
            self.fs.rename(self.slot_folder(), self.slot, self.folder(), self.name)
