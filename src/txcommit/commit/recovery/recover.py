"""Ends a dead process's commit: by `table`'s verdict, or as the operator says."""

from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from txcommit.commit.cleanup import Trust, secure_siblings, tidy
from txcommit.commit.recovery.decide import Position, Verdict, decide, lacks_original, positions
from txcommit.commit.recovery.finish import force, rewind
from txcommit.commit.recovery.inspect import Finding, examine, look, recognise
from txcommit.commit.rollback import undo_all
from txcommit.commit.routes.exchange import secure_paths, secure_slots
from txcommit.commit.step import BACKUP, CAPTURED, MOVED_OUT, Site, Step, decode_steps
from txcommit.disk.fingerprint import version_in
from txcommit.errors import RecoveryConflict, RecoveryOutsideAuthority, TxCommitError
from txcommit.journal.file import Journal
from txcommit.journal.frames import damaged
from txcommit.journal.ledger import Logged
from txcommit.journal.records import Place, Result
from txcommit.models import RecoveryFile

Guard = Callable[[str], None]
"""Raises unless this host may change the path, which comes from a record and may be anything."""


class Judgement(Struct):
    findings: list[Finding]
    positions: list[Position]
    verdict: Verdict


def checked_steps(commit: Logged, guard: Guard) -> tuple[list[Step], list[Step]]:
    """Its steps, and those that it claimed and never took. Raises unless they can be followed."""
    commit_id = commit.receipt.id
    steps = decode_steps(commit_id, commit.intent.steps) if commit.intent else []
    claimed = decode_steps(commit_id, commit.claim.steps) if commit.claim else []
    used = {step.slot for step in steps}
    unused = [step for step in claimed if step.slot not in used]
    for step in steps:
        respelling = step.place is Place.RESPELL
        if bool(step.spelling) != respelling or (step.old == step.new) != respelling:
            raise damaged(f"its step for {step.path!r} makes no sense")
    for step in [*steps, *unused]:
        # A commit that has ended touches the tree again only to remove a slot from it.
        if commit.result is None or step.place is Place.SIBLING:
            _check_authority(step, guard)
    return steps, unused


class Recovery:
    """For the journal's last commit. Making one, and `judge`, change nothing."""

    def __init__(self, site: Site, journal: Journal, commit: Logged, guard: Guard) -> None:
        self._site = site
        self._journal = journal
        self.commit = commit
        self.steps, self._unused = checked_steps(commit, guard)

    def judge(self) -> Judgement:
        site = self._site
        for step in self.steps:
            # Caught between its two renames, a folder lies in a slot with all that is in it.
            if step.place is Place.RESPELL and site.fs.stat(site.slots, step.slot + MOVED_OUT):
                site.folders.divert(step.path, site.slots, step.slot + MOVED_OUT)
        findings = [examine(site, step) for step in self.steps]
        found = positions([finding.facts for finding in findings], self.commit.prepared)
        return Judgement(findings, found, decide(found, self.commit.undoing))

    def file_states(self, judgement: Judgement) -> tuple[RecoveryFile, ...]:
        files = []
        for step, finding, position in zip(
            self.steps, judgement.findings, judgement.positions, strict=True
        ):
            at_path = finding.facts.at_path
            if at_path == "old" or at_path == "new":
                files.append(RecoveryFile(step.path, at_path))
            else:
                ours = position.begun and position.can_undo
                files.append(RecoveryFile(step.path, "torn" if ours else "changed"))
        return tuple(files)

    def run(self) -> Result:
        """Raises RecoveryConflict, having touched nothing, where only a person can decide."""
        if self.commit.result is not None:
            return self._end(self.commit.result)
        judgement = self.judge()
        if judgement.verdict is Verdict.ASK:
            steps = zip(self.steps, judgement.positions, strict=True)
            raise RecoveryConflict(
                "Files were changed after a commit was cut short, and rolling it back would "
                "overwrite them.",
                paths=[step.path for step, position in steps if not position.can_undo],
            )
        if judgement.verdict is Verdict.FINISH:
            try:
                secure_paths(self._site, self.steps)
            except OSError:
                # The next recovery must roll back: its sync could succeed with nothing written.
                with suppress(OSError):
                    self._journal.mark_undoing()
                raise
            return self._end("committed")
        return self.restore(judgement)

    def restore(self, judgement: Judgement) -> Result:
        steps = zip(self.steps, judgement.findings, strict=True)
        lost = [step.path for step, it in steps if lacks_original(it.facts) and it.facts.stamped]
        if lost:
            raise RecoveryConflict(
                f"The commit cannot be taken back: the original of {lost[0]!r} has been deleted "
                "from its slot. Resolve it with 'keep'.",
                paths=lost,
            )
        resumed = self.commit.undoing
        if self.commit.prepared or resumed or any(each.begun for each in judgement.positions):
            # From this mark on, recovery never finishes the commit, and trusts no slot unchecked.
            landed = any(each.can_finish for each in judgement.positions)
            self._journal.mark_undoing(prepared=self.commit.prepared or landed)
            self.commit.undoing = True
            self._prepare_overwrites(judgement)
            undo_all(self._site, self.steps, resumed=resumed)
        return self._end("aborted")

    def keep(self) -> Result:
        secure_paths(self._site, self.steps)
        return self._end("kept")

    def finish(self, judgement: Judgement) -> Result:
        """Land what has not landed, over whatever is there. A later edit of a landed file stays."""
        site = self._site
        steps = list(zip(self.steps, judgement.findings, judgement.positions, strict=True))
        lost = [each[0].path for each in steps if not self._can_land(*each)]
        if lost or self.commit.intent is None:
            raise RecoveryConflict(
                "The commit cannot be finished: some of its new content never reached the disk, "
                "or a folder or file that it writes into is gone. Resolve it with 'restore' or "
                "'keep'.",
                paths=lost,
            )
        self._journal.secure()
        for step, finding, _ in steps:
            rewind(site, step, finding)
        # As the first barrier: a copy of a workspace has synced none of its slots.
        secure_slots(site, [step for step in self.steps if site.find_slot_folder(step)], "")
        self._prepare_overwrites(judgement)
        for step in self.steps:
            force(site, step)
        secure_paths(site, self.steps)
        return self._end("committed")

    def _prepare_overwrites(self, judgement: Judgement) -> None:
        for step, finding in zip(self.steps, judgement.findings, strict=True):
            if step.place is Place.IN_PLACE and finding.facts.at_path != "missing":
                # It has been decided to write into whichever file had the name just now.
                step.identity = finding.identity
                # The process may have died in its first barrier. Without this one a crash could
                # tear the file and its backup alike.
                secure_slots(self._site, [step], BACKUP)

    def _can_land(self, step: Step, finding: Finding, position: Position) -> bool:
        if not step.new:
            return True
        if self._site.folders.find(step.parent) is None:
            return position.can_finish
        if step.place is Place.IN_PLACE:
            ready = version_in(look(self._site, step, "").fingerprint) == version_in(step.new)
            return ready and finding.facts.at_path != "missing"
        if finding.facts.waiting or finding.facts.captured:
            suffix = "" if finding.facts.waiting else CAPTURED
            ready = recognise(step, look(self._site, step, suffix)).fingerprint == step.new
            return ready or finding.facts.at_path == "new"
        return position.begun and (position.can_finish or bool(step.old))

    def _end(self, result: Result) -> Result:
        self._journal.mark_end(result)
        trust: Trust = "check"
        if result == "kept":
            trust = "keep_all"
        elif result == "aborted" and not self.commit.undoing:
            trust = "never_left"
        elif result == "aborted" and any(
            lacks_original(examine(self._site, step).facts) for step in self.steps
        ):
            trust = "keep_all"
        tidy(self._site, self._unused, "never_left")
        tidy(self._site, self.steps, trust)
        secure_siblings(self._site, [*self._unused, *self.steps])
        return result


def _check_authority(step: Step, guard: Guard) -> None:
    try:
        guard(step.path)
        if step.spelling:
            if "/" in step.spelling:
                raise damaged("a new spelling is a path")
            guard(step.path.removesuffix(step.name) + step.spelling)
    except TxCommitError as error:
        raise RecoveryOutsideAuthority(
            f"An unfinished commit touches a path that this host may not change: {error}",
            paths=[step.path],
        ) from error
