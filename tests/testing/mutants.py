"""Picks out the events at which the explorer should notice that something is missing."""

import re
from functools import cache

import pytest

from txcommit import TxCommitError
from txcommit.testing import Effort, Violation, explore
from txcommit.testing.catalogue import SCENARIOS

# Each mutant names the events that show it up, so that the explorer need not try all the others.
CUTS = r"^power cut [^(]*(\(\))?, losing (all|\[\d+\]) of \d+ changes$"
EVERY_CUT = "^power cut [^(]*\\(\\), losing"
KILLS = r"^killed [^(]*\([^)]*\)$"


def fault(step, kind="once"):
    return rf"^fault '{kind}' at step \d+, {step}"


def race(step, kind, path):
    return rf"^before step \d+, {step}\(.*does {kind} on '/work/{path}'"


def write_after(crash, step, path, kind="append"):
    return rf"^{crash} after step \d+, {step}(?!.*random).*then .* {kind} on '/work/{path}'"


def second_crash(step):
    killed = rf"killed after step \d+, {step}\([^)]*\)"
    return rf"^{killed}$|^recovery began.*{killed}|{CUTS}"


def creation_after_a_random_cut(path):
    return (
        rf"^power cut after step \d+, (sync_one|write).*at random.*then .* create on '/work/{path}'"
    )


def cleaned(crash, step=""):
    return rf"^{crash} after step \d+, {step}.*then git clean$"


def _play(scenario, events, seed):
    if callable(scenario):
        scenario()
    else:
        explore(SCENARIOS[scenario], Effort(subsets=0, only=events), seed=seed)


# Many mutants share this run, which also sets the scenario up while the engine is whole.
_play_unmutated = cache(_play)


def is_caught(scenario, events, patches):
    """Whether a run that keeps every promise breaks one once these attributes are replaced.

    `scenario` is a name in the catalogue, or one of `stories`, which brings its own events.
    """
    for seed in range(30 if re.search("at random|power cut.*git clean", events) else 1):
        _play_unmutated(scenario, events, seed)
        try:
            with pytest.MonkeyPatch.context() as monkeypatch:
                for patch in patches:
                    monkeypatch.setattr(*patch)
                _play(scenario, events, seed)
        except Violation as violation:
            # A mutant that merely crashes the code shows nothing about the harness.
            if not isinstance(violation.__cause__, OSError | TxCommitError | None):
                raise
            print(violation)
            return True
    return False
