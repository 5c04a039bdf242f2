"""Runs a scenario again and again: crashed, failed, and raced by another program."""

import posixpath
import stat
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from random import Random
from typing import Any

from txcommit import TxCommitError
from txcommit.fs.protocol import FileSystem
from txcommit.testing.crashes import Moment, Moments, names_only, random_cut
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
_RENAMING: tuple[Kind, ...] = ("rename_over", "create")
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
            event = f"fault {kind!r} at {step}"
            if self._examiner.tries(event, self._effort.faults * weight):
                self._fail(kind, step, self._known.then(event))

    def _fail(self, kind: FaultKind, step: Step, known: Known) -> None:
        self._examiner.report.faults += 1
        fs = self._start.after_kill()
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

        examiner, effort = self._examiner, self._effort
        for moment in kills:
            killed = f"killed {moment.when}, and recovery failed"
            if not examiner.tries(killed, effort.faults * 2):
                continue
            for kind, step in _faults_of(moment.fs, restart):
                if examiner.tries(event := f"by fault {kind!r} at {step}", effort.faults):
                    examiner.report.faults += 1
                    fs, known = moment.fs.after_kill(), self._known.then(f"{killed} {event}")
                    moments = Moments(fs, Fault(kind, step.number), step.number)
                    attempt(restart, stepped(fs, moments), known)
                    examiner.crash(moments, known, known, share=effort.crashes_after)

    # Other programs.

    def _meddlings(self) -> Iterator[Meddling]:
        spellings = Counter(map(fold, self._changed))
        inodes = set()
        for path in self._changed:
            if path in self._scenario.in_place:  # The action knows such a file by one name.
                if self._start.find_path(path) in inodes:
                    continue
                inodes.add(self._start.find_path(path))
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
        first_steps, steps = self._first_steps()
        for path in self._scenario.relies_on:
            for kind in _STALING:
                self._meddle(Meddling(kind, path), steps[first_steps[path]], is_first=True)
        for meddling in self._meddlings():
            first = first_steps[meddling.path]
            for step in steps[first:]:
                self._meddle(meddling, step, is_first=step.number == first)

    def _first_steps(self) -> tuple[dict[str, int], list[Step]]:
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
            if step.name == "read_whole":
                first_looks.setdefault(fs.serial(step.args[0]), step.number + 1)
            elif step.name == "stat":
                first_looks.setdefault(step.args[1], step.number + 1)
            return step.run()

        self._scenario.action(stepped(fs, note))
        begun = next((step.number for step in steps if step.name in (*CHANGES, "try_lock")), 0)
        return {
            path: max(begun, first_looks.get(serial or path.rpartition("/")[2], 0))
            for path, serial in files.items()
        }, steps

    def _meddle(self, meddling: Meddling, step: Step, is_first: bool) -> None:
        event = f"before {step}, {meddling}"
        if not self._examiner.tries(event, self._effort.meddling * (10 if is_first else 1)):
            return
        fs, (kind, path) = self._with_decoy(self._start, meddling), meddling
        in_place = path in self._scenario.in_place
        meddler = Meddler(fs, meddling, step.number, in_place)
        # A file that is only held open has none of the other program's bytes yet.
        before = replace(
            self._known.then(event), meddling=None if kind == "hold_open" else meddling
        )
        moments = Moments(fs, meddler, step.number)
        try:
            after, error = attempt(self._scenario.action, stepped(fs, moments), before)
        except Meddler.Pointless:
            return
        if meddler.unseeable:
            return
        self._examiner.report.meddlings += 1
        meddler.finish()
        after = replace(after, meddling=meddling, must_stay=kind in _WRITES and meddler.came_first)
        found = tree(fs.disk.cached)
        if after.told is None and isinstance(error, TxCommitError):
            self._promises.check_any_instant(found, after)
        else:
            self._promises.check_settled(found, after)
        if is_first and (kind in _STALING or self._fills_an_absence(meddling)):
            after.require(after.told == "old", "P5", "a stale commit was not refused")
        if kind == "redirect" and meddler.came_first:
            after.require(after.told != "new", "P6", "it committed into a folder that had moved")
        # Without a journal, or in place, recovery cannot tell who came first.
        must_stay = after.must_stay and bool(self._scenario.key) and not in_place
        self._examiner.crash(
            Moments(fs) if kind == "hold_open" else moments,
            replace(before, must_stay=must_stay),
            replace(after, must_stay=must_stay),
            share=self._effort.crashes_after,
        )

    def _fills_an_absence(self, meddling: Meddling) -> bool:
        old = self._promises.trees["old"].get(meddling.path)
        return meddling.kind == "create" and (old is None or stat.S_ISDIR(old.mode))

    def _meddle_after_crashes(self, kills: list[Moment]) -> None:
        meddlings = [
            each for each in self._meddlings() if each.kind not in ("hold_open", "slip_in")
        ]
        for fs, when in kills:
            crashes = {f"killed {when}": fs}
            if "folder_sync" not in fs.platform.lacks:
                crashes[f"power cut {when}, keeping names"] = names_only(fs).of(fs)
                cut = random_cut(fs, self._random)
                crashes[f"power cut {when}, at random {cut}"] = cut.of(fs)
            for (crash, crashed), meddling in product(crashes.items(), meddlings):
                if self._examiner.tries(
                    event := f"{crash}, then {meddling}", self._effort.meddling
                ):
                    self._meddle_after(self._with_decoy(crashed, meddling), meddling, event)

    def _meddle_after(self, fs: SimulatedFileSystem, meddling: Meddling, event: str) -> None:
        if Meddler(fs, meddling).meddle_after_crash():
            self._examiner.report.meddlings += 1
            must_stay = meddling.path not in self._scenario.in_place or meddling.kind in _RENAMING
            known = replace(self._known.then(event), meddling=meddling, must_stay=must_stay)
            self._examiner.examine(fs, known)
