"""Exchanges the path with its slot, or for a deletion moves it beside the slot.

Nobody can then reach the original by its path, so a look at it misses no write that came before.
"""

import errno
from collections.abc import Iterator, Sequence
from contextlib import suppress

from txcommit.commit.routes import drain
from txcommit.commit.routes.facts import AtPath, Facts
from txcommit.commit.routes.route import Finding, Route
from txcommit.commit.step import BACKUP, CAPTURED, DRAINED, MOVED_OUT
from txcommit.disk.fingerprint import Kind, Seen, observe_file, same_inode
from txcommit.fs import Handle


class CannotExchange(Exception):
    """The volume refused an exchange, or did something else. The commit starts again without."""


class Exchange(Route):
    exchanges = True

    def apply(self, routes: Sequence[Route]) -> None:
        if self.step.old.kind is Kind.FOLDER:
            self.area.folders.release(self.step.path)
        self.check_before()
        suffix = self.swap_in(routes)
        self.check_displaced(suffix)
        self.leftovers = (suffix,)

    def check_before(self) -> None:
        """Before an exchange the stamp will do: the exact check comes after it."""
        then, now = self.validated, self.fs.stat(self.folder(), self.name)
        if not (then and now and now.st_ctime_ns == then.st_ctime_ns and now.st_ino == then.st_ino):
            self.check_original()

    def swap_in(self, routes: Sequence[Route]) -> str:
        """Returns the suffix under which the original now lies."""
        if not self.step.new:
            return self.move_out()
        folder = self.folder()
        try:
            self.fs.exchange(self.slot_folder(), self.slot, folder, self.name)
        except OSError as error:
            if error.errno == errno.ENOTSUP:
                raise CannotExchange from error
            if error.errno != errno.EXDEV:
                raise
            return self.move_out()
        # A volume that ignores the flag has renamed the original over the slot.
        if self.parent not in self.area.exchanged_in:
            if self.fs.stat(folder, self.name) is None:
                raise CannotExchange
            self.area.exchanged_in.add(self.parent)
        return ""

    def move_out(self) -> str:
        """In two renames, between which the path is missing."""
        try:
            self.fs.replace(self.folder(), self.name, self.slot_folder(), self.slot + MOVED_OUT)
        except OSError as error:
            if error.errno != errno.EXDEV or self.step.old.kind is not Kind.FOLDER:
                raise
            drain.move_out(self, MOVED_OUT)
        if self.step.new:
            self.fs.rename(self.slot_folder(), self.slot, self.folder(), self.name)
        return MOVED_OUT

    def check_displaced(self, suffix: str) -> None:
        fs, file = self.fs, self.area.originals.get(self.step.path)
        stat = None if file is None else fs.stat(self.slot_folder(), self.slot + suffix)
        # The lease stays until the removal, and so spares the second look there. It would hold up
        # a program that opens the file by another name, so only a file with none gets one.
        if file and stat and stat.st_nlink == 1 and same_inode(stat, self.validated):
            if fs.take_lease(file):
                self.lease = file
            self.expect_original(observe_file(fs, file, stat, writers=self.lease is None))
        else:
            self.expect_original(self.look(suffix))

    def inspect(self) -> Finding:
        here, at_path = self.look_at_path()
        slot = self.recognise(self.look(""))
        waiting, captured = self._is_ours(slot, at_path), self.look(CAPTURED).stat is not None
        suffix, displaced = MOVED_OUT, self.look(MOVED_OUT)
        if displaced.stat is None and self.step.old.kind is Kind.FOLDER and drain.is_begun(self):
            blocked = bool(drain.in_the_way(self))
            facts = Facts("drain", at_path, waiting, "foreign" if blocked else "none", False, False)
            return Finding(facts, here)
        if displaced.stat is None and not waiting:
            suffix, displaced = ("", slot) if slot.stat else (BACKUP, self.look(BACKUP))
        if displaced.stat is None:
            facts = Facts("replace", at_path, waiting, "none", captured, self.is_stamped(here))
            return Finding(facts, here)
        intact = displaced.fingerprint == self.step.old and not displaced.busy
        facts = Facts(
            "replace", at_path, waiting, "intact" if intact else "foreign", captured, False
        )
        return Finding(facts, here, suffix, displaced)

    def _is_ours(self, slot: Seen, at_path: AtPath) -> bool:
        step = self.step
        if step.new == step.old:  # The same bytes, from another file.
            return self.has_our_inode(slot)
        # Some file systems number their files anew at each mount, so the plain case comes first.
        exchanged = slot.fingerprint == step.old and at_path == "new"
        ours = slot.fingerprint == step.new or (self.has_our_inode(slot) and not exchanged)
        if slot.stat is None:
            return False
        # Such a volume never exchanges, so a slot that matches neither side was torn by a crash.
        unknown = not ours and at_path != "new" and slot.fingerprint != step.old
        return ours or (
            unknown and {"identity", "exchange"} <= self.fs.volume(self.slot_folder()).lacks
        )

    def take_back(self, finding: Finding, *, resumed: bool) -> None:
        suffix = finding.displaced_suffix
        if finding.facts.action == "drain":
            drain.put_back(self)
        elif suffix is not None and finding.facts.at_path != "old":
            self._keep_their_write(finding, suffix)
            self._put_back(finding, suffix)

    def _keep_their_write(self, finding: Finding, suffix: str) -> None:
        """Its writer may have read our version meanwhile, and be about to write over its own."""
        theirs, old = finding.displaced.fingerprint, self.step.old
        # Only in a live rollback: then the writer is at work, and our version was there briefly.
        if self.validated and theirs.kind is Kind.FILE and theirs.version != old.version:
            area = self.area
            with suppress(OSError):
                name = self.slot + suffix
                area.preserved.keep_copy(area.commit_id, self.slot_folder(), name, self.step.path)

    def _put_back(self, finding: Finding, suffix: str) -> None:
        if self.area.folders.find(self.parent) is None:
            self.set_aside(suffix)
        elif finding.here.stat and not suffix and self.exchanges:
            self.fs.exchange(self.slot_folder(), self.slot, self.folder(), self.name)
        else:
            self.put_over(suffix, finding.here.fingerprint, finding.displaced.fingerprint)

    def for_barrier(self) -> Iterator[Handle]:
        """A folder that was drained is put back one file at a time."""
        if self.step.old.kind is Kind.FOLDER and self.area.folders.find(self.parent) is not None:
            yield from drain.folders_at_path(self)

    def refill_slot(self, finding: Finding) -> None:
        if finding.facts.action == "drain":
            drain.put_back(self)
            if drain.is_begun(self):
                self.set_aside(DRAINED)
        super().refill_slot(finding)

    def force(self, finding: Finding) -> None:
        facts, here, step = finding.facts, finding.here.fingerprint, self.step
        if not step.new:
            if here and facts.displaced == "none":
                self.move_out()
            elif facts.at_path == "old" or same_inode(finding.here.stat, finding.displaced.stat):
                # Where a rename is a link and an unlink, a rollback can stop with both names.
                self.move_away()
        elif facts.at_path != "new" and facts.waiting:
            # An earlier backup may be older than what is at the path now.
            untouched = facts.displaced == "none" and self.look(BACKUP).stat is None
            if untouched and here.kind is step.old.kind:
                try:
                    self.swap_in([self])
                    return
                except CannotExchange:
                    pass
            self.put_over("", here, step.new)
