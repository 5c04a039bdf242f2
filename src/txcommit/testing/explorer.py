"""Runs a scenario again and again: crashed, failed, and raced by another program."""

import posixpath
import stat
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from random import Random
from typing import Any

from txcommit import TxCommitError
from txcommit.fs.protocol import FileSystem
from txcommit.testing.crashes import Moment, Moments, random_cut
from txcommit.testing.examiner import Effort, Examiner, Report, attempt
from txcommit.testing.machine import fold
from txcommit.testing.meddling import DECOY, KINDS, Kind, Meddler, Meddling
from txcommit.testing.outside import OtherProgram, tree
from txcommit.testing.promises import Known, Promises, differences, users_files
from txcommit.testing.scenario import Scenario
from txcommit.testing.simulated import SimulatedFileSystem
from txcommit.testing.steps import CHANGES, Fault, FaultKind, Step, stepped

_DEFAULT_EFFORT = Effort()
_WRITES: tuple[Kind, ...] = ("append", "overwrite", "rename_over")
_STALING: tuple[Kind, ...] = (*_WRITES, "remove")


def explore(scenario: Scenario, effort: Effort = _DEFAULT_EFFORT, *, seed: int = 0) -> Report:
    """Raises `Violation` at the first broken promise. The same arguments replay it exactly."""
    return _Explorer(scenario, effort, seed).run()


def _faults_of(
    fs: SimulatedFileSystem, action: Callable[[FileSystem], object]
) -> list[tuple[FaultKind, Step]]:
    faults: list[tuple[FaultKind, Step]] = []

    def note(step: Step) -> Any:
        faults.extend((kind, step) for kind in Fault.kinds_for(step))
        return step.run()

    action(stepped(fs.after_kill(), note))
    return faults


class _Explorer:
    def __init__(self, scenario: Scenario, effort: Effort, seed: int) -> None:
        self._scenario = scenario
        self._effort = effort
        self._random = Random(seed)
        self._known = Known((f"with seed {seed}",))
        self._start = scenario.machine()
        old = users_files(tree(self._start.disk.cached))
        shaky = differences(old, users_files(tree(self._start.disk.stored)))
        if scenario.expected:
            new = scenario.expected(old)
        else:
            scenario.action(fs := self._start.after_kill())
            new = users_files(tree(fs.disk.cached))
        self._changed = differences(old, new)
        self._promises = Promises(scenario, old, new, shaky)
        self._examiner = Examiner(scenario, self._promises, effort, self._random)

    def run(self) -> Report:
        fs = self._start.after_kill()
        moments = Moments(fs)
        after, error = attempt(self._scenario.action, stepped(fs, moments), self._known)
        after.require(error is None, "P1", "the action fails with nothing in its way")
        self._check_live(fs, after)
        self._examiner.crash(moments, self._known, after)
        if self._effort.faults:
            self._fail_steps()
            self._fail_recoveries(moments.for_kills)
        if self._effort.meddling and not self._scenario.unsynced:
            self._meddle_between_steps()
            self._meddle_after_crashes(moments.for_kills)
        return self._examiner.report

    def _check_live(self, fs: SimulatedFileSystem, known: Known) -> None:
        found = tree(fs.disk.cached)
        self._promises.check_settled(found, known)
        self._promises.check_tidy(found, known)

    # Faults.

    def _fail_steps(self) -> None:
        for kind, step in _faults_of(self._start, self._scenario.action):
            # Most steps only look, and fail alike.
            weight = 1 if kind in ("once", "interrupt") and step.name not in CHANGES else 2
            if self._examiner.chance(self._effort.faults * weight):
                self._fail(kind, step)

    def _fail(self, kind: FaultKind, step: Step) -> None:
        self._examiner.report.faults += 1
        fs, known = self._start.after_kill(), self._known.then(f"fault {kind!r} at {step}")
        moments = Moments(fs, Fault(kind, step.number), step.number)
        after, _ = attempt(self._scenario.action, stepped(fs, moments), known)
        found = tree(fs.disk.cached)
        self._promises.check_any_instant(found, after)
        if kind not in ("for_good", "disk_full"):
            # One error or one Ctrl-C is no reason to leave the work to recovery.
            self._promises.check_settled(found, after)
        self._examiner.crash(moments, known, after, share=self._effort.crashes_after)
        self._examiner.retry(fs, after)

    def _fail_recoveries(self, kills: list[Moment]) -> None:
        def restart(fs: FileSystem) -> None:
            self._examiner.restart(fs).close()

        for moment in kills:
            if not self._examiner.chance(self._effort.faults * 2):
                continue
            for kind, step in _faults_of(moment.fs, restart):
                if self._examiner.chance(self._effort.faults):
                    self._examiner.report.faults += 1
                    fs = moment.fs.after_kill()
                    known = self._known.then(f"killed {moment.when}")
                    known = known.then(f"recovery met fault {kind!r} at {step}")
                    moments = Moments(fs, Fault(kind, step.number), step.number)
                    attempt(restart, stepped(fs, moments), known)
                    self._examiner.crash(moments, known, known, share=self._effort.crashes_after)

    # Other programs.

    def _meddlings(self) -> Iterator[Meddling]:
        spellings = Counter(map(fold, self._changed))
        for path in self._changed:
            # A path that is being respelled has two names, so only its bytes can be followed.
            for kind in KINDS if spellings[fold(path)] == 1 else KINDS[:2]:
                if kind != "redirect" or posixpath.dirname(path) != self._scenario.workspace:
                    yield Meddling(kind, path)

    def _with_decoy(self, fs: SimulatedFileSystem, meddling: Meddling) -> SimulatedFileSystem:
        fs = fs.after_kill()
        if meddling.kind == "redirect":
            OtherProgram(fs).make_folders(DECOY)
        return fs

    def _meddle_between_steps(self) -> None:
        first_steps, count = self._first_steps()
        for path in self._scenario.relies_on:
            for kind in _STALING:
                self._meddle(Meddling(kind, path), first_steps[path], is_first=True)
        for meddling in self._meddlings():
            first = first_steps[meddling.path]
            for number in range(first, count):
                if self._examiner.chance(self._effort.meddling * (10 if number == first else 1)):
                    self._meddle(meddling, number, is_first=number == first)

    def _first_steps(self) -> tuple[dict[str, int], int]:
        """For each path, the first step at which the commit has begun and has seen it.

        What is written earlier is simply the old content, which the action may overwrite.
        """
        fs = self._start.after_kill()
        paths = [*self._changed, *self._scenario.relies_on]
        files = {path: fs.find_path(path) for path in paths}
        first_looks: dict[object, int] = {}
        steps: list[Step] = []

        def note(step: Step) -> Any:
            steps.append(step)
            if step.name == "read":
                first_looks.setdefault(fs.serial(step.args[0]), step.number + 1)
            elif step.name == "stat":
                first_looks.setdefault(step.args[1], step.number + 1)
            return step.run()

        self._scenario.action(stepped(fs, note))
        begun = next((step.number for step in steps if step.name in (*CHANGES, "try_lock")), 0)
        return {
            path: max(begun, first_looks.get(serial or path.rpartition("/")[2], 0))
            for path, serial in files.items()
        }, len(steps)

    def _meddle(self, meddling: Meddling, number: int, is_first: bool) -> None:
        fs, (kind, path) = self._with_decoy(self._start, meddling), meddling
        meddler = Meddler(fs, meddling, number, path in self._scenario.in_place)
        # A file that is only held open has none of the other program's bytes yet.
        before = replace(self._known, meddling=None if kind == "hold_open" else meddling)
        before = before.then(f"before step {number}, {meddling}")
        moments = Moments(fs, meddler, number + 1)
        try:
            after, error = attempt(self._scenario.action, stepped(fs, moments), before)
        except Meddler.Pointless:
            return
        if meddler.unseeable:
            return
        self._examiner.report.meddlings += 1
        meddler.finish()
        after = replace(after, meddling=meddling)
        found = tree(fs.disk.cached)
        if after.told is None and isinstance(error, TxCommitError):
            self._promises.check_any_instant(found, after)
        else:
            self._promises.check_settled(found, after)
        if kind in _WRITES and meddler.came_first:
            self._promises.check_stayed(found, after)
        if is_first and (kind in _STALING or self._fills_an_absence(meddling)):
            after.require(after.told == "old", "P5", "a stale commit was not refused")
        if kind == "hold_open":
            moments = Moments(fs)
        self._examiner.crash(moments, before, after, share=self._effort.crashes_after)

    def _fills_an_absence(self, meddling: Meddling) -> bool:
        old = self._promises.trees["old"].get(meddling.path)
        return meddling.kind == "create" and (old is None or stat.S_ISDIR(old.mode))

    def _meddle_after_crashes(self, kills: list[Moment]) -> None:
        for moment in kills:
            for meddling in self._meddlings():
                if meddling.kind not in ("hold_open", "slip_in") and self._examiner.chance(
                    self._effort.meddling * 5
                ):
                    self._meddle_after(moment, meddling)

    def _meddle_after(self, moment: Moment, meddling: Meddling) -> None:
        fs, known = moment.fs, self._known.then(f"killed {moment.when}")
        if "folder_sync" not in fs.platform.lacks and self._random.random() < 0.5:
            cut = random_cut(fs, self._random)
            fs = fs.after_power_cut(cut.surviving, garbage=cut.garbage)
            known = known.then(f"power cut, {cut}")
        fs = self._with_decoy(fs, meddling)
        if Meddler(fs, meddling).meddle_after_crash():
            self._examiner.report.meddlings += 1
            known = replace(known.then(str(meddling)), meddling=meddling)
            self._examiner.examine(fs, known)
            if (
                meddling.kind in (*_WRITES, "create")
                and meddling.path not in self._scenario.in_place
            ):
                self._promises.check_stayed(tree(fs.disk.cached), known)
