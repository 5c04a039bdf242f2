"""Picks out the events at which the explorer should notice that something is missing."""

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
    return rf"^power cut .*at random.*then .* create on '/work/{path}'"


def is_caught(scenario, events):
    try:
        for seed in range(30 if "at random" in events else 1):
            explore(SCENARIOS[scenario], Effort(subsets=0, only=events), seed=seed)
    except Violation:
        return True
    return False
