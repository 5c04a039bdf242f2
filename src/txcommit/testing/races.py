"""Puts another program's write into a commit, into a rollback, and before and into a recovery."""

import posixpath
import stat
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from txcommit.testing.crashes import Moment, Moments, names_only, random_cut
from txcommit.testing.examiner import attempt
from txcommit.testing.machine import fold
from txcommit.testing.meddling import (
    DECOY,
    KINDS,
    SECOND_MARK,
    TAKE_THE_NAME,
    Kind,
    Meddler,
    Meddling,
)
from txcommit.testing.outside import OtherProgram, tree
from txcommit.testing.promises import Known
from txcommit.testing.simulated import SimulatedFileSystem
from txcommit.testing.steps import CHANGES, SYNCS, Fault, Step, stepped, within
from txcommit.testing.trials import Trials

_BYTES_ALONE: tuple[Kind, ...] = ("append", "overwrite", "rewrite")
_WRITES: tuple[Kind, ...] = (*_BYTES_ALONE, "chmod", *TAKE_THE_NAME)
_STALING: tuple[Kind, ...] = (*_WRITES, "remove")
_NEED_A_LIVE_COMMIT: tuple[Kind, ...] = ("hold_open", "slip_in")


def _acts(step: Step) -> bool:
    """Only these are disturbed a second time: just before one, every look is already over."""
    return step.name in CHANGES or step.name in SYNCS or step.opens_to_write


def _locks_in(steps: list[Step]) -> int:
    return sum(step.name == "lock_folder" for step in steps)


class Races:
    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._scenario = trials.scenario
        self._effort = trials.effort
        self._examiner = trials.examiner
        self._meddlings = list(self._all_meddlings())
        self._after_a_crash = [it for it in self._meddlings if it.kind not in _NEED_A_LIVE_COMMIT]
        self._firsts, self._steps = self._first_steps()
        self._usual_locks = _locks_in(self._steps)

    def run(self, kills: list[Moment]) -> None:
        self._between_steps()
        self._after_crashes(kills)
        if self._effort.combined:
            self._in_recoveries(kills)
            if self._effort.faults:
                self._after_faults()

    def _all_meddlings(self) -> Iterator[Meddling]:
        start, changed = self._trials.start, self._trials.changed
        spellings = Counter(map(fold, changed))
        inodes = set()
        for path in changed:
            if path in self._scenario.in_place:  # The action knows such a file by one name.
                if start.find_path(path) in inodes:
                    continue
                inodes.add(start.find_path(path))
            # A path that is being respelled has two names, so only its bytes can be followed.
            for kind in KINDS if spellings[fold(path)] == 1 else _BYTES_ALONE:
                if kind != "redirect" or posixpath.dirname(path) != self._scenario.workspace:
                    yield Meddling(kind, path)

    def _first_steps(self) -> tuple[dict[str, int], list[Step]]:
        """For each path, the first step at which the action has seen it.

        What is written earlier is simply the old content, which the action may overwrite.
        """
        start = self._trials.start
        paths = [*self._trials.changed, *self._scenario.relies_on]
        first_looks: dict[object, int] = {}

        def note(step: Step) -> Any:
            if step.name == "read_whole":
                first_looks.setdefault(step.fs.serial(step.args[0]), step.number + 1)
            elif step.name in ("stat", "read_link"):
                first_looks.setdefault(step.args[1], step.number + 1)
            return step.run()

        steps = self._trials.steps_of(self._scenario.action, start, note)
        begun = next((step.number for step in steps if step.name in (*CHANGES, "lock_folder")), 0)
        # A name alone may have been looked up in another folder, so that counts only in the commit.
        return {
            path: first_looks.get(start.find_path(path))
            or max(begun, first_looks.get(posixpath.basename(path), 0))
            for path in paths
        }, steps

    def _meddler(self, fs: SimulatedFileSystem, meddling: Meddling, number: int = 0) -> Meddler:
        """On a copy of the machine."""
        fs = fs.after_kill()
        if meddling.kind == "redirect":
            OtherProgram(fs).make_folders(DECOY)
        return Meddler(fs, meddling, number, meddling.path in self._scenario.in_place)

    # In a commit.

    def _between_steps(self) -> None:
        for path in self._scenario.relies_on:
            for kind in _STALING:
                self._before(self._steps[self._firsts[path]], Meddling(kind, path), is_first=True)
        for meddling in self._meddlings:
            first = self._firsts[meddling.path]
            for step in self._steps[first:]:
                self._before(step, meddling, is_first=step.number == first)

    def _before(self, step: Step, meddling: Meddling, *, is_first: bool) -> None:
        event = f"before {step}, {meddling}"
        if not self._examiner.tries(event, 1 if is_first else self._effort.meddling):
            return
        known = self._trials.known.then(event)
        if raced := self._race(meddling, step.number, known):
            after, steps = raced
            if is_first and (meddling.kind in _STALING or self._fills_an_absence(meddling)):
                retried = _locks_in(steps) > self._usual_locks
                after.require(
                    after.told == "old" or retried, "P5", "a stale commit was not refused"
                )
            if self._effort.faults and _acts(step):
                self._then_fail(meddling, step.number, steps, known)

    def _then_fail(self, meddling: Meddling, number: int, steps: list[Step], known: Known) -> None:
        for step, kind in product(filter(_acts, steps[number:]), Fault.PASSING):
            if self._examiner.tries(event := f"then {kind!r} at {step}", self._effort.combined):
                self._race(meddling, number, known.then(event), Fault(kind, step.number))

    def _after_faults(self) -> None:
        trials = self._trials
        for failing in filter(_acts, self._steps):
            fault, failed = Fault("once", failing.number), f"an error at {failing}"
            if not self._examiner.tries(failed, self._effort.combined * 20):
                continue
            rest = trials.steps_of(self._scenario.action, trials.start, fault)[fault.number + 1 :]
            for step, meddling in product(filter(_acts, rest), self._meddlings):
                event = f"then before {step}, {meddling}"
                seen = step.number >= self._firsts[meddling.path]
                if seen and self._examiner.tries(event, self._effort.combined * 5):
                    self._race(meddling, step.number, trials.known.then(failed).then(event), fault)

    def _race(
        self, meddling: Meddling, number: int, known: Known, fault: Fault | None = None
    ) -> tuple[Known, list[Step]] | None:
        """What the caller was told, and the steps taken. None where there is nothing to judge."""
        meddler, kind = self._meddler(self._trials.start, meddling, number), meddling.kind
        fs, promises = meddler.fs, self._trials.promises
        # A file that is only held open has none of the other program's bytes yet.
        before = replace(
            known, meddling=None if kind == "hold_open" else meddling, failed=bool(fault)
        )
        moments = Moments(fs, within(meddler, fault) if fault else meddler, number)
        try:
            after, error = attempt(self._scenario.action, stepped(fs, moments), before)
        except Meddler.Pointless:
            return None
        if meddler.unseeable:
            return None
        self._examiner.report.meddlings += 1
        self._examiner.report.faults += fault is not None
        meddler.finish()
        after = replace(after, meddling=meddling, must_stay=kind in _WRITES and meddler.came_first)
        if after.told is None and error is not None:
            promises.check_any_instant(tree(fs.disk.cached), after)
        else:
            promises.check_settled(tree(fs.disk.cached), after)
        if kind == "redirect" and meddler.came_first:
            after.require(after.told != "new", "P6", "it committed into a folder that had moved")
        # Without a journal, or in place, recovery cannot tell who came first.
        must_stay = after.must_stay and bool(self._scenario.key) and not meddler.in_place
        self._examiner.crash(
            Moments(fs) if kind == "hold_open" else moments,
            replace(before, must_stay=must_stay),
            replace(after, must_stay=must_stay),
            share=self._effort.crashes_after,
        )
        return after, meddler.steps

    def _fills_an_absence(self, meddling: Meddling) -> bool:
        old = self._trials.promises.trees["old"].get(meddling.path)
        return meddling.kind == "create" and (old is None or stat.S_ISDIR(old.mode))

    # After a crash.

    def _after_crashes(self, kills: list[Moment]) -> None:
        for fs, when in kills:
            crashes = {f"killed {when}": fs}
            if "folder_sync" not in fs.platform.lacks:
                crashes[f"power cut {when}, keeping names"] = names_only(fs).of(fs)
                cut = random_cut(fs, self._trials.random)
                crashes[f"power cut {when}, at random {cut}"] = cut.of(fs)
            for (crash, crashed), meddling in product(crashes.items(), self._after_a_crash):
                event = f"{crash}, then {meddling}"
                if self._examiner.tries(event, self._effort.meddling):
                    known = self._trials.known.then(event)
                    if self._before_recovery(crashed, meddling, known):
                        self._beside_another(crashed, meddling, known)

    def _beside_another(self, fs: SimulatedFileSystem, meddling: Meddling, known: Known) -> None:
        """One later change makes recovery ask, so that `resolve` meets the other."""
        if meddling.kind == "redirect":
            return
        for other in self._meddlings:
            apart = other.kind == "append" and fold(other.path) != fold(meddling.path)
            if apart and self._examiner.tries(event := f"and {other}", self._effort.combined * 20):
                meddler = self._meddler(fs, other)
                meddler.forget_the_original()
                meddler.mark = SECOND_MARK
                if meddler.meddle():
                    self._before_recovery(meddler.fs, meddling, known.then(event))

    def _before_recovery(self, fs: SimulatedFileSystem, meddling: Meddling, known: Known) -> bool:
        meddler = self._meddler(fs, meddling)
        meddler.forget_the_original()
        if not meddler.meddle():
            return False
        self._examiner.report.meddlings += 1
        # Where two paths are names of one file, the second write can undo the first.
        twice = any(SECOND_MARK in file.data for file in tree(meddler.fs.disk.cached).values())
        known = replace(known, meddling=meddling, must_stay=self._shows(meddling), twice=twice)
        self._examiner.examine(meddler.fs, known)
        return True

    def _shows(self, meddling: Meddling) -> bool:
        """Whether recovery can tell the result from the commit's own work."""
        if meddling.path in self._scenario.in_place:
            return meddling.kind in TAKE_THE_NAME
        new = self._trials.promises.trees["new"].get(meddling.path)
        return meddling.kind != "overwrite" or new is None or bool(new.mode & stat.S_IRUSR)

    def _in_recoveries(self, kills: list[Moment]) -> None:
        trials = self._trials
        for fs, when in kills:
            killed = f"killed {when}, and recovery was raced"
            if not self._examiner.tries(killed, self._effort.combined * 20):
                continue
            steps = trials.steps_of(trials.restart, fs)
            for step, meddling in product(filter(_acts, steps), self._after_a_crash):
                event = f"in recovery before {step}, {meddling}"
                if self._examiner.tries(event, self._effort.combined * 5):
                    known = replace(trials.known.then(killed).then(event), meddling=meddling)
                    self._in_recovery(self._meddler(fs, meddling, step.number), step.number, known)

    def _in_recovery(self, meddler: Meddler, number: int, known: Known) -> None:
        meddler.forget_the_original()
        moments = Moments(meddler.fs, meddler, number)
        try:
            attempt(self._trials.restart, stepped(meddler.fs, moments), known)
        except Meddler.Pointless:
            return
        if not meddler.unseeable:
            self._examiner.report.meddlings += 1
            self._examiner.crash(moments, known, known, share=self._effort.crashes_after)
