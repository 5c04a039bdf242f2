"""Runs a scenario again and again: crashed, failed, and raced by another program."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from txcommit import InvalidConfig
from txcommit.fs.protocol import FileSystem
from txcommit.testing.crashes import Moment, Moments, random_cut
from txcommit.testing.examiner import Effort, Report, attempt
from txcommit.testing.outside import OtherProgram, tree
from txcommit.testing.promises import Known
from txcommit.testing.races import Races
from txcommit.testing.scenario import ROOT, Scenario
from txcommit.testing.simulated import SimulatedFileSystem
from txcommit.testing.steps import CHANGES, Fault, FaultKind, Step, stepped
from txcommit.testing.trials import Trials

_DEFAULT_EFFORT = Effort()


@contextmanager
def _quiet() -> Iterator[None]:
    """Each of thousands of recoveries would log what it did."""
    logger = logging.getLogger("txcommit")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


@_quiet()
def explore(scenario: Scenario, effort: Effort = _DEFAULT_EFFORT, *, seed: int = 0) -> Report:
    """Raises `Violation` at the first broken promise. The same arguments replay it exactly."""
    if effort.only is not None:
        effort = replace(effort, faults=1, meddling=1, combined=1)
    trials = Trials(scenario, effort, seed)
    kills = _crash_an_undisturbed_run(trials)
    _clean_after_crashes(trials, kills)
    if effort.faults:
        _fail_steps(trials)
        _fail_recoveries(trials, kills)
    if effort.meddling and not scenario.unsynced:
        Races(trials).run(kills)
    if effort.only is not None and not trials.examiner.has_matched:
        raise InvalidConfig(f"No event matches only={effort.only!r}, so nothing was tried.")
    return trials.examiner.report


def _crash_an_undisturbed_run(trials: Trials) -> list[Moment]:
    fs = trials.start.after_kill()
    moments = Moments(fs)
    after, error = attempt(trials.scenario.action, stepped(fs, moments), trials.known)
    after.require(error is None, "P1", "the action fails with nothing in its way")
    found = tree(fs.disk.cached)
    trials.promises.check_settled(found, after)
    trials.promises.check_tidy(found, after)
    trials.examiner.crash(moments, trials.known, after)
    return moments.for_kills


def _clean_after_crashes(trials: Trials, kills: list[Moment]) -> None:
    """`git clean` takes all that txcommit keeps in the workspace, before recovery can run."""
    platform = trials.scenario.platform
    if not platform.marks and "identity" in platform.lacks:
        return  # Nothing is left there by which to know the project.
    for fs, when in kills:
        crashes = {f"killed {when}": fs.after_kill()}
        if "folder_sync" not in platform.lacks:
            crashes[f"power cut {when}"] = random_cut(fs, trials.random).of(fs)
        for crash, crashed in crashes.items():
            exposed = any(
                path.startswith(ROOT) and "/.txcommit" in path for path in tree(crashed.disk.cached)
            )
            if exposed and trials.examiner.tries(event := f"{crash}, then git clean", 1):
                OtherProgram(crashed).clean(ROOT)
                trials.examiner.examine(crashed, replace(trials.known.then(event), cleaned=True))


def _faults_of(
    fs: SimulatedFileSystem, action: Callable[[FileSystem], object]
) -> list[tuple[FaultKind, Step]]:
    faults: list[tuple[FaultKind, Step]] = []

    def note(step: Step) -> Any:
        faults.extend((kind, step) for kind in Fault.kinds_for(step))
        return step.run()

    action(stepped(fs.after_kill(), note))
    return faults


def _fail_steps(trials: Trials) -> None:
    for kind, step in _faults_of(trials.start, trials.scenario.action):
        # Most steps only look, and fail alike.
        weight = 1 if kind in ("once", "interrupt") and step.name not in CHANGES else 2
        event = f"fault {kind!r} at {step}"
        if trials.examiner.tries(event, trials.effort.faults * weight):
            _fail(trials, Fault(kind, step.number), trials.known.then(event))


def _fail(trials: Trials, fault: Fault, known: Known) -> None:
    examiner = trials.examiner
    examiner.report.faults += 1
    fs = trials.start.after_kill()
    moments = Moments(fs, fault, fault.number)
    after, _ = attempt(trials.scenario.action, stepped(fs, moments), known)
    found = tree(fs.disk.cached)
    trials.promises.check_any_instant(found, after)
    if fault.kind in Fault.PASSING:
        # One error or one Ctrl-C is no reason to leave the work to recovery.
        trials.promises.check_settled(found, after)
    examiner.crash(moments, known, after, share=trials.effort.crashes_after)
    examiner.retry(fs, after)


def _fail_recoveries(trials: Trials, kills: list[Moment]) -> None:
    examiner, effort = trials.examiner, trials.effort
    for moment in kills:
        killed = f"killed {moment.when}, and recovery failed"
        if not examiner.tries(killed, effort.faults * 2):
            continue
        for kind, step in _faults_of(moment.fs, trials.restart):
            if examiner.tries(event := f"by fault {kind!r} at {step}", effort.faults):
                known = trials.known.then(f"{killed} {event}")
                _fail_recovery(trials, moment.fs.after_kill(), Fault(kind, step.number), known)


def _fail_recovery(trials: Trials, fs: SimulatedFileSystem, fault: Fault, known: Known) -> None:
    trials.examiner.report.faults += 1
    moments = Moments(fs, fault, fault.number)
    attempt(trials.restart, stepped(fs, moments), known)
    trials.examiner.crash(moments, known, known, share=trials.effort.crashes_after)
