"""Changes only the letter case of a name, on a volume that takes both spellings for one."""

from collections.abc import Sequence

from txcommit.commit.routes.facts import Facts
from txcommit.commit.routes.route import Finding, Route
from txcommit.commit.step import MOVED_OUT
from txcommit.disk.fingerprint import NO_FINGERPRINT, NOTHING


class Respell(Route):
    def apply(self, routes: Sequence[Route]) -> None:
        self.area.folders.release(self.step.path, respelling=True)
        self._respell(self.name, self.step.spelling)

    def _respell(self, present: str, wanted: str) -> None:
        fs, folder, slots = self.fs, self.folder(), self.slot_folder()
        fs.replace(folder, present, folder, wanted)
        if wanted not in fs.list_folder(folder):
            # Linux takes both spellings for one entry, and so does nothing.
            fs.replace(folder, present, slots, self.slot + MOVED_OUT)
            fs.rename(slots, self.slot + MOVED_OUT, folder, wanted)

    def inspect(self) -> Finding:
        folder, moved = self.area.folders.find(self.parent), self.look(MOVED_OUT)
        landed = folder is not None and self.step.spelling in self.fs.list_folder(folder)
        facts = Facts("respell", "new" if landed else "old", False, "none", False, False)
        if moved.stat is None:
            if folder is not None and self.fs.stat(folder, self.name) is None:
                facts = facts._replace(at_path="missing")
            return Finding(facts, NOTHING)
        return Finding(facts._replace(displaced="intact"), NOTHING, MOVED_OUT, moved)

    def take_back(self, finding: Finding, *, resumed: bool) -> None:
        if finding.displaced.stat and self.area.folders.find(self.parent) is None:
            self.set_aside(MOVED_OUT)
        elif finding.displaced.stat:
            self.put_over(MOVED_OUT, NO_FINGERPRINT, finding.displaced.fingerprint)
        elif finding.facts.at_path == "new":
            self._respell(self.step.spelling, self.name)

    def force(self, finding: Finding) -> None:
        fs, spelling = self.fs, self.step.spelling
        if finding.displaced.stat:
            fs.rename(self.slot_folder(), self.slot + MOVED_OUT, self.folder(), spelling)
        elif finding.facts.at_path != "new" and fs.stat(self.folder(), self.name):
            self._respell(self.name, spelling)
