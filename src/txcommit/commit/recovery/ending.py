"""Ends a dead process's commit: by the verdict of `decide`, or as the operator says."""

from collections.abc import Callable, Collection
from contextlib import suppress

from msgspec import Struct

from txcommit.commit.cleanup import Trust, clean_up, secure_siblings
from txcommit.commit.recovery.decide import Verdict, decide, lacks_original, positions
from txcommit.commit.rollback import roll_back
from txcommit.commit.routes.choose import recorded_route
from txcommit.commit.routes.facts import Facts, Position
from txcommit.commit.routes.route import Finding, Route, secure_paths, secure_slots
from txcommit.commit.spare import can_rebuild, rebuild_originals
from txcommit.commit.step import MOVED_OUT, Step, WorkArea, decode_steps
from txcommit.disk.barrier import Barrier
from txcommit.errors import RecoveryConflict, RecoveryOutsideAuthority, TxCommitError
from txcommit.journal.file import Journal
from txcommit.journal.frames import damaged
from txcommit.journal.ledger import Logged
from txcommit.journal.records import Place, Result
from txcommit.models import RecoveryFile
from txcommit.plan import Entry, join, split

Guard = Callable[[str], None]


class Judgement(Struct):
    steps: list[tuple[Route, Finding, Position]]
    verdict: Verdict


def checked_steps(commit: Logged, guard: Guard) -> tuple[list[Step], list[Step]]:
    """Its steps, and those that it claimed and never took. Raises unless they can be followed."""
    steps = decode_steps(commit.intent.steps) if commit.intent else []
    claimed = decode_steps(commit.claim.steps) if commit.claim else []
    used = {step.index for step in steps if step.place is Place.SIBLING}
    unused = [step for step in claimed if step.index not in used]
    for step in steps:
        respelling = step.place is Place.RESPELL
        if bool(step.spelling) != respelling or bool(step.old or step.new) == respelling:
            raise damaged(f"its step for {step.path!r} makes no sense")
    for step in [*steps, *unused]:
        # A commit that has ended touches the tree again only to remove a slot from it.
        if commit.result is None or step.place is Place.SIBLING:
            _check_authority(step, guard)
    return steps, unused


class Unfinished:
    """The journal's last commit, as the disk shows it. Nothing here writes."""

    def __init__(self, area: WorkArea, commit: Logged, guard: Guard) -> None:
        self._area = area
        self.commit = commit
        steps, unused = checked_steps(commit, guard)
        self.routes = [recorded_route(area, step) for step in steps]
        self._unused = [recorded_route(area, step) for step in unused]

    def judge(self) -> Judgement:
        area = self._area
        for route in self.routes:
            # Caught between its two renames, a folder lies in a slot with all that is in it.
            name = route.slot + MOVED_OUT
            if route.step.place is Place.RESPELL and area.fs.stat(area.slots, name):
                area.folders.divert(route.step.path, area.slots, name)
        findings = [route.inspect() for route in self.routes]
        found = positions([finding.facts for finding in findings], self.commit.prepared)
        steps = list(zip(self.routes, findings, found, strict=True))
        return Judgement(steps, decide(found, self.commit.undoing))

    def without_originals(self, judgement: Judgement) -> list[Route]:
        """The steps that may have landed, and whose slots are gone."""
        prepared = self.commit.prepared
        return [it for it, (facts, *_), _ in judgement.steps if _may_be_lost(it, facts, prepared)]


def _may_be_lost(route: Route, facts: Facts, prepared: bool) -> bool:
    if facts.at_path == "old" or facts.displaced != "none":
        return False
    if facts.action == "respell":
        return facts.at_path == "missing" and not prepared
    if facts.action == "replace" and not facts.waiting and not facts.captured:
        # A deletion that has not landed has no slot to lose.
        return bool(route.step.new) or facts.at_path == "new" or route.is_sibling or not prepared
    return facts.action == "overwrite"


def file_states(judgement: Judgement) -> tuple[RecoveryFile, ...]:
    files = []
    for route, finding, position in judgement.steps:
        at_path = finding.facts.at_path
        if at_path == "old" or (at_path == "new" and not position.touched):
            files.append(RecoveryFile(route.step.path, at_path))
        else:
            ours = position.begun and position.can_roll_back
            files.append(RecoveryFile(route.step.path, "torn" if ours else "changed"))
    return tuple(files)


class Ending(Unfinished):
    """The same for the holder of the lock. Each method that ends it returns its result."""

    def __init__(self, area: WorkArea, commit: Logged, guard: Guard, journal: Journal) -> None:
        super().__init__(area, commit, guard)
        self._journal = journal
        self._has_spare = False

    def use_spare(self, originals: dict[str, Entry]) -> bool:
        """Bring back the originals that were deleted with their slots. False if any stays lost."""
        self._has_spare, judgement = True, self.judge()
        lost = self.without_originals(judgement)
        if found := can_rebuild(lost, originals):
            if any(finding.facts.at_path != "new" for _, finding, _ in judgement.steps):
                # A path that has been changed since would now pass for one that had landed.
                self._mark_undoing(self.commit.prepared)
            rebuild_originals(self._area, found, originals)
        return len(found) == len(lost)

    def _mark_undoing(self, prepared: bool) -> None:
        """From this mark on, recovery never finishes the commit, and trusts no slot unchecked."""
        self._journal.mark_undoing(prepared=prepared)
        self.commit.undoing = True

    def recover(self) -> Result:
        """Raises RecoveryConflict, having touched nothing, where only a person can decide."""
        if self.commit.result is not None:
            return self._end(self.commit.result, self.routes if self.commit.undoing else ())
        judgement = self.judge()
        if judgement.verdict is Verdict.ASK:
            raise RecoveryConflict(
                "A commit was cut short, and some of its files have been changed since. Rolling "
                "it back could undo that work.",
                paths=[
                    it.step.path
                    for it, _, at in judgement.steps
                    if at.touched or not at.can_roll_back
                ],
                details={"id": self.commit.receipt.id},
            )
        if judgement.verdict is Verdict.ROLL_BACK:
            return self.restore(judgement)
        try:
            secure_paths(Barrier.RECOVER, self._area, self.routes)
        except OSError:
            # The next recovery must roll back: its sync could succeed with nothing written.
            with suppress(OSError):
                self._journal.mark_undoing()
            raise
        return self._end("committed")

    def restore(self, judgement: Judgement) -> Result:
        steps = judgement.steps
        lost = [
            it.step.path for it, (facts, *_), _ in steps if lacks_original(facts) and facts.stamped
        ]
        if lost:
            raise RecoveryConflict(
                f"The commit cannot be taken back: the original of {lost[0]!r} has been deleted "
                "from its slot. Resolve it with 'keep'.",
                paths=lost,
            )
        resumed = self.commit.undoing
        begun = {route for route, _, position in steps if position.begun}
        if self.commit.prepared or resumed or begun:
            self._mark_undoing(self.commit.prepared or any(at.can_finish for _, _, at in steps))
            for route, finding, _ in steps:
                route.secure_backup(finding)
            roll_back(self._area, self.routes, resumed=resumed)
        # After an earlier attempt, nothing shows any more which steps had landed.
        return self._end("aborted", self.routes if resumed else begun)

    def keep(self) -> Result:
        secure_paths(Barrier.RECOVER, self._area, self.routes)
        return self._end("kept")

    def finish(self, judgement: Judgement) -> Result:
        """Land what has not landed, over whatever is there. A later edit of a landed file stays."""
        area, routes = self._area, self.routes
        lost = [step[0].step.path for step in judgement.steps if not self._can_land(*step)]
        if lost or self.commit.intent is None:
            raise RecoveryConflict(
                "The commit cannot be finished: some of its new content never reached the disk, "
                "or a folder or file that it writes into is gone. Resolve it with 'restore' or "
                "'keep'.",
                paths=lost,
            )
        self._journal.secure()
        for route, finding, _ in judgement.steps:
            route.refill_slot(finding)
        # As the first barrier: a copy of a workspace has synced none of its slots.
        secure_slots(Barrier.RECOVER, [route for route in routes if route.find_slot_folder()], "")
        for route, finding, _ in judgement.steps:
            route.secure_backup(finding)
        for route in routes:
            if area.folders.find(route.parent) is not None:
                area.folders.release(route.step.path)
                route.force(route.inspect())
        secure_paths(Barrier.RECOVER, area, routes)
        return self._end("committed")

    def _can_land(self, route: Route, finding: Finding, position: Position) -> bool:
        facts = finding.facts
        # An original that came from the spare does not show that its step has landed.
        unproven = self._has_spare and self.commit.undoing
        if not route.step.new:
            return not (unproven and facts.at_path == "other" and facts.displaced != "none")
        if self._area.folders.find(route.parent) is None:
            return position.can_finish
        if unproven and facts.at_path != "new" and not (facts.waiting or facts.captured):
            return False
        return route.can_force(finding, position)

    def _end(self, result: Result, relied_on: Collection[Route] = ()) -> Result:
        self._journal.mark_end(result)
        trust: Trust = "check"
        if result == "kept":
            trust = "keep_all"
        elif result == "aborted" and not self.commit.undoing:
            trust = "never_left"
        elif result == "aborted" and any(lacks_original(it.inspect().facts) for it in self.routes):
            trust = "keep_all"
        clean_up(self._area, self._unused, "never_left")
        clean_up(self._area, self.routes, trust, set(relied_on) if result == "aborted" else ())
        secure_siblings(self._area, [*self._unused, *self.routes])
        return result


def _check_authority(step: Step, guard: Guard) -> None:
    try:
        guard(step.path)
        if step.spelling:
            if "/" in step.spelling:
                raise damaged("a new spelling is a path")
            guard(join(split(step.path)[0], step.spelling))
    except TxCommitError as error:
        raise RecoveryOutsideAuthority(
            f"An unfinished commit touches a path that this host may not change: {error}",
            paths=[step.path],
        ) from error
